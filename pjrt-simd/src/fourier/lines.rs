//! Copies lines of an array into the lanes of a tile, and back.

use std::array::from_fn;
use std::ops::Range;

use crate::target::{MOST_LANES, Target, Vector};

/// The side of the squares that [`Target::transpose`] takes.
const SQUARE: usize = 8;

/// Some lines along the middle dimension of `[outer, rows, inner]`.
pub struct Lines {
    starts: [usize; MOST_LANES],
    count: usize,
    rows: usize,
    inner: usize,
}

impl Lines {
    #[inline(always)]
    pub fn new(lines: Range<usize>, rows: usize, inner: usize) -> Self {
        let (mut starts, mut outer, mut within) = ([0; MOST_LANES], lines.start / inner, lines.start % inner);
        for start in &mut starts[..lines.len()] {
            *start = outer * rows * inner + within;
            (outer, within) = if within + 1 == inner { (outer + 1, 0) } else { (outer, within + 1) };
        }
        Self { starts, count: lines.len(), rows, inner }
    }

    /// Whether each row of them is one whole vector in memory.
    #[inline(always)]
    fn are_adjacent<V: Vector>(&self) -> bool {
        self.count == V::LANES && self.starts[self.count - 1] == self.starts[0] + self.count - 1
    }

    /// The lanes and the rows that can be moved as squares.
    #[inline(always)]
    fn squares<V: Vector>(&self) -> (usize, usize) {
        let can = size_of::<V::Element>() == 4 && self.inner == 1;
        if can { (self.count / SQUARE * SQUARE, self.rows / SQUARE * SQUARE) } else { (0, 0) }
    }

    /// Fills every `step`th vector of the tile with a row. Spare lanes get zeros, which are quick to compute with.
    ///
    /// # Safety
    /// The processor has `T`, the lines lie within the array, and the tile has those vectors.
    #[inline(always)]
    pub unsafe fn load<T: Target, V: Vector>(&self, array: *const V::Element, tile: *mut V, step: usize) {
        let at = |row: usize, lane| tile.wrapping_add(row * step).cast::<V::Element>().wrapping_add(lane);
        // SAFETY: each access is to a row and a line that the caller passes.
        unsafe {
            if self.are_adjacent::<V>() {
                let first = array.add(self.starts[0]);
                return (0..self.rows).for_each(|row| *tile.add(row * step) = V::load(first.add(row * self.inner)));
            }
            if self.count < V::LANES {
                (0..self.rows).for_each(|row| tile.add(row * step).write_bytes(0, 1));
            }
            let (lanes, rows) = self.squares::<V>();
            for lane in (0..lanes).step_by(SQUARE) {
                for row in (0..rows).step_by(SQUARE) {
                    let sources = from_fn(|i| array.add(self.starts[lane + i] + row).cast());
                    T::transpose(sources, at(row, lane).cast(), (step * size_of::<V>()) as isize);
                }
            }
            for row in if lanes == self.count { rows } else { 0 }..self.rows {
                for lane in if row < rows { lanes } else { 0 }..self.count {
                    *at(row, lane) = *array.add(self.starts[lane] + row * self.inner);
                }
            }
        }
    }

    /// Writes each row from the vector of the tile that `place` names.
    ///
    /// # Safety
    /// As for [`load`](Self::load), and nothing else uses these lines.
    #[inline(always)]
    pub unsafe fn store<T: Target, V: Vector>(
        &self,
        array: *mut V::Element,
        tile: *const V,
        place: impl Fn(usize) -> usize,
    ) {
        let at = |row, lane| tile.wrapping_add(place(row)).cast::<V::Element>().wrapping_add(lane);
        // SAFETY: each access is to a row and a line that the caller passes.
        unsafe {
            if self.are_adjacent::<V>() {
                let first = array.add(self.starts[0]);
                return (0..self.rows).for_each(|row| (*tile.add(place(row))).store(first.add(row * self.inner)));
            }
            let (lanes, rows) = self.squares::<V>();
            for lane in (0..lanes).step_by(SQUARE) {
                for row in (0..rows).step_by(SQUARE) {
                    let (sources, stride) = (from_fn(|i| at(row + i, lane).cast()), self.rows * size_of::<u32>());
                    T::transpose(sources, array.add(self.starts[lane] + row).cast(), stride as isize);
                }
            }
            for row in if lanes == self.count { rows } else { 0 }..self.rows {
                let first = at(row, 0);
                for lane in if row < rows { lanes } else { 0 }..self.count {
                    *array.add(self.starts[lane] + row * self.inner) = *first.add(lane);
                }
            }
        }
    }
}
