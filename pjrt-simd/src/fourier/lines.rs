//! Copies lines of an array into the lanes of a tile, and back.

use std::array::from_fn;
use std::ops::Range;

use crate::target::{MOST_LANES, Target, Vector};

/// The side of the squares that [`Target::transpose`] takes, and the rows whose parts fill one.
const SQUARE: usize = 8;
const SQUARE_ROWS: usize = SQUARE / 2;

/// Some lines along the middle dimension of `[outer, rows, inner]`, an array of pairs. In a tile each row is two vectors:
/// the first parts of its pairs, then the second.
pub struct Lines {
    /// In elements, not pairs. Spare lanes repeat the first line, and so compute and write the same numbers as its own lane.
    starts: [usize; MOST_LANES],
    count: usize,
    rows: usize,
    inner: usize,
    /// Whether each line ends with half a pair, after its rows.
    is_odd: bool,
}

impl Lines {
    #[inline(always)]
    pub fn new(lines: Range<usize>, rows: usize, inner: usize) -> Self {
        let (mut outer, mut within) = (lines.start / inner, lines.start % inner);
        let mut starts = [2 * (outer * rows * inner + within); MOST_LANES];
        for start in &mut starts[..lines.len()] {
            *start = 2 * (outer * rows * inner + within);
            (outer, within) = if within + 1 == inner { (outer + 1, 0) } else { (outer, within + 1) };
        }
        Self { starts, count: lines.len(), rows, inner, is_odd: false }
    }

    /// Real lines of an odd `length`, one after another. In a tile each element is a vector.
    #[inline(always)]
    pub fn odd(lines: Range<usize>, length: usize) -> Self {
        let starts = from_fn(|lane| (lines.start + if lane < lines.len() { lane } else { 0 }) * length);
        Self { starts, count: lines.len(), rows: length / 2, inner: 1, is_odd: true }
    }

    /// Where a row of one line is.
    #[inline(always)]
    fn pair<E>(&self, array: *const [E; 2], lane: usize, row: usize) -> *mut [E; 2] {
        array.cast::<E>().wrapping_add(self.starts[lane] + 2 * row * self.inner).cast_mut().cast()
    }

    /// Whether each row of them is two whole vectors in memory.
    #[inline(always)]
    fn are_adjacent<V: Vector>(&self) -> bool {
        !self.is_odd && self.count == V::LANES && self.starts[self.count - 1] == self.starts[0] + 2 * (self.count - 1)
    }

    /// The first rows, which can be moved as squares.
    #[inline(always)]
    fn rows_in_squares<V: Vector>(&self) -> usize {
        let can = size_of::<V::Element>() == 4 && V::LANES >= SQUARE && self.count == V::LANES && self.inner == 1;
        if can { self.rows / SQUARE_ROWS * SQUARE_ROWS } else { 0 }
    }

    /// # Safety
    /// The processor has `T`, the lines lie within the array, and the tile has two vectors for each row.
    #[inline(always)]
    pub unsafe fn load<T: Target, V: Vector>(&self, array: *const [V::Element; 2], tile: *mut V) {
        // SAFETY: each access is to a row and a line that the caller passes.
        unsafe {
            if self.are_adjacent::<V>() {
                for row in 0..self.rows {
                    let first = self.pair(array, 0, row);
                    separate(|lane| first.add(lane).read(), tile.add(2 * row));
                }
                return;
            }
            let in_squares = self.rows_in_squares::<V>();
            for lane in (0..V::LANES).step_by(SQUARE) {
                for row in (0..in_squares).step_by(SQUARE_ROWS) {
                    let sources = from_fn(|i| self.pair(array, lane + i, row).cast_const().cast());
                    let to = tile.add(2 * row).cast::<V::Element>().add(lane);
                    T::transpose(sources, to.cast(), size_of::<V>() as isize);
                }
            }
            for row in in_squares..self.rows {
                separate(|lane| self.pair(array, lane, row).read(), tile.add(2 * row));
            }
            if self.is_odd {
                let mut last = [V::Element::default(); MOST_LANES];
                for (lane, element) in last[..V::LANES].iter_mut().enumerate() {
                    *element = self.pair(array, lane, self.rows).cast::<V::Element>().read();
                }
                *tile.add(2 * self.rows) = V::load(last.as_ptr());
            }
        }
    }

    /// Writes part `p` of row `r` from the vector of the tile at `place(2 × r + p)`.
    ///
    /// # Safety
    /// As for [`load`](Self::load), and nothing else uses these lines.
    #[inline(always)]
    pub unsafe fn store<T: Target, V: Vector>(
        &self,
        array: *mut [V::Element; 2],
        tile: *const V,
        place: impl Fn(usize) -> usize,
    ) {
        // SAFETY: each access is to a row and a line that the caller passes.
        unsafe {
            let parts = |row: usize| [*tile.add(place(2 * row)), *tile.add(place(2 * row + 1))];
            if self.are_adjacent::<V>() {
                for row in 0..self.rows {
                    let first = self.pair(array, 0, row);
                    join(parts(row), |lane, pair| first.add(lane).write(pair));
                }
                return;
            }
            let in_squares = self.rows_in_squares::<V>();
            for lane in (0..V::LANES).step_by(SQUARE) {
                for row in (0..in_squares).step_by(SQUARE_ROWS) {
                    let sources = from_fn(|i| tile.add(place(2 * row + i)).cast::<V::Element>().add(lane).cast());
                    let stride = (2 * self.rows + usize::from(self.is_odd)) * size_of::<V::Element>();
                    T::transpose(sources, self.pair(array, lane, row).cast(), stride as isize);
                }
            }
            for row in in_squares..self.rows {
                join(parts(row), |lane, pair| self.pair(array, lane, row).write(pair));
            }
            if self.is_odd {
                let last = tile.add(place(2 * self.rows)).cast::<V::Element>();
                for lane in 0..V::LANES {
                    self.pair(array, lane, self.rows).cast::<V::Element>().write(last.add(lane).read());
                }
            }
        }
    }
}

/// Writes the first parts of each lane's pair to one vector, and the second parts to the next.
#[inline(always)]
unsafe fn separate<V: Vector>(pair: impl Fn(usize) -> [V::Element; 2], to: *mut V) {
    let [mut first, mut second] = [[V::Element::default(); MOST_LANES]; 2];
    for lane in 0..V::LANES {
        [first[lane], second[lane]] = pair(lane);
    }
    // SAFETY: the caller has the vectors, and passes room for two.
    unsafe {
        *to = V::load(first.as_ptr());
        *to.add(1) = V::load(second.as_ptr());
    }
}

/// The inverse of [`separate`].
#[inline(always)]
unsafe fn join<V: Vector>(vectors: [V; 2], write: impl Fn(usize, [V::Element; 2])) {
    let [mut first, mut second] = [[V::Element::default(); MOST_LANES]; 2];
    // SAFETY: the caller has the vectors, and no vector has more lanes than that.
    unsafe {
        vectors[0].store(first.as_mut_ptr());
        vectors[1].store(second.as_mut_ptr());
    }
    for lane in 0..V::LANES {
        write(lane, [first[lane], second[lane]]);
    }
}
