//! How the rows or the columns of a matmul are cut into ranges.

use std::ops::Range;

use pjrt_simd::matrix::MAX_ROWS;

/// Cuts `0..count` into *units*: first into periods, and each of those into pieces of `size` and a shorter rest.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Cut {
    pub count: usize,
    pub period: usize,
    pub size: usize,
}

impl Cut {
    pub fn even(count: usize, size: usize) -> Self {
        Self { count, period: count, size }
    }

    /// Units of about `wanted` that are boxes in an array of these `extents`. Few lanes of `granule` are left idle.
    pub fn boxes(extents: &[usize], wanted: usize, granule: usize) -> Self {
        let count = extents.iter().product();
        let mut inner = 1;
        for &extent in extents.iter().rev() {
            let period = inner * extent;
            if period > wanted + wanted / 4 {
                let least = extent.div_ceil(period.div_ceil(wanted));
                let padded = |size: &usize| {
                    period / size * size.next_multiple_of(granule) + (period % size).next_multiple_of(granule)
                };
                let sizes = (least..=extent.min(least + least / 2)).map(|steps| steps * inner);
                return Self { count, period, size: sizes.min_by_key(padded).unwrap_or(period) };
            }
            inner = period;
        }
        Self::even(count, count)
    }

    /// The same cut of an index that has `factor` times as many elements in each of its own.
    pub fn scaled(self, factor: usize) -> Self {
        Self { count: self.count * factor, period: self.period * factor, size: self.size * factor }
    }

    pub fn units(&self) -> usize {
        self.count / self.period * self.period.div_ceil(self.size)
    }

    fn start(&self, unit: usize) -> usize {
        let per_period = self.period.div_ceil(self.size);
        unit / per_period * self.period + unit % per_period * self.size
    }

    pub fn unit(&self, unit: usize) -> Range<usize> {
        self.unit_at(self.start(unit))
    }

    /// The unit that begins at `start`.
    pub fn unit_at(&self, start: usize) -> Range<usize> {
        start..start + self.size.min(self.period - start % self.period)
    }

    /// Part `index` when the units are shared out among `parts`. The longer parts are spread evenly, so that a
    /// thread's run of parts is no longer than another's.
    pub fn part(&self, parts: usize, index: usize) -> Range<usize> {
        let units = self.units();
        let start = |index: usize| self.start(units / parts * index + units % parts * index / parts);
        start(index)..start(index + 1)
    }

    /// No part is longer.
    pub fn longest_part(&self, parts: usize) -> usize {
        self.count.min(self.units().div_ceil(parts) * self.size)
    }

    /// The one or two lengths that units have.
    pub fn lengths(&self) -> impl Iterator<Item = usize> + use<> {
        let whole = self.size.min(self.period);
        [whole, self.period % whole].into_iter().filter(|&length| length > 0)
    }
}

/// Cuts a range into pieces of at most `longest`. The last three share what is left, so that none is very short.
pub fn pieces(mut rest: Range<usize>, longest: usize) -> impl Iterator<Item = Range<usize>> {
    std::iter::from_fn(move || {
        let count = match rest.len() {
            left if left > longest && left < 3 * longest => left.div_ceil(left.div_ceil(longest)),
            left => left.min(longest),
        };
        rest.start += count;
        (count > 0).then_some(rest.start - count..rest.start)
    })
}

/// Tiles of one height that follow each other from the row `top` on.
#[derive(Clone, Copy)]
pub struct Run {
    pub top: usize,
    pub height: usize,
    pub tiles: usize,
}

/// Cuts so many rows into the fewest tiles of the micro-kernel, whose heights differ by one at most. A very short tile
/// would wait on its own sums.
pub fn runs_of_tiles(rows: usize) -> impl Iterator<Item = Run> {
    let tiles = rows.div_ceil(MAX_ROWS).max(1);
    let height = rows / tiles;
    let taller = Run { top: 0, height: height + 1, tiles: rows % tiles };
    let others = Run { top: taller.tiles * taller.height, height, tiles: tiles - taller.tiles };
    [taller, others].into_iter().filter(|run| run.tiles * run.height > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_thread_has_as_many_units_in_its_run_of_parts() {
        let cut = Cut::even(14 * 56, 56);
        assert_eq!(cut.part(8, 3).end, 7 * 56);
        assert!((0..8).flat_map(|part| cut.part(8, part)).eq(0..cut.count));
    }

    #[test]
    fn boxes_cover_every_index_once_and_stay_inside_their_period() {
        for extents in [&[197][..], &[3, 14, 14], &[2, 5, 7, 27], &[4, 1000]] {
            for wanted in [1, 24, 100, 160, 5000] {
                let cut = Cut::boxes(extents, wanted, 16);
                assert!((0..cut.units()).flat_map(|unit| cut.unit(unit)).eq(0..cut.count));
                for unit in (0..cut.units()).map(|unit| cut.unit(unit)) {
                    assert_eq!(unit.start / cut.period, (unit.end - 1) / cut.period);
                    assert!(cut.lengths().any(|length| length == unit.len()));
                }
            }
        }
    }
}
