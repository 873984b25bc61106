//! Gathering a strided array into a dense one.

use std::mem::MaybeUninit;

use smallvec::SmallVec;

use crate::{Layout, Result, Shape};

/// The side of the squares that a transpose is done in, so that both arrays are walked within the first-level cache.
const TILE: usize = 32;

#[derive(Clone, Copy)]
struct Axis {
    len: usize,
    source_stride: isize,
    destination_stride: usize,
}

impl Axis {
    const SINGLE: Self = Self { len: 1, source_stride: 0, destination_stride: 0 };

    fn step(self, (source, destination): Cursor, index: usize) -> Cursor {
        let source = source.wrapping_offset(self.source_stride.wrapping_mul(index.cast_signed()));
        (source, destination.wrapping_add(self.destination_stride * index))
    }
}

type Cursor = (*const u8, *mut u8);

/// A walk over an array's elements, reduced to as few axes as possible.
pub(crate) struct Strided {
    /// The slowest first.
    axes: SmallVec<[Axis; 4]>,
    /// The bytes that are contiguous in both arrays.
    run: usize,
}

impl Strided {
    /// The walk in row-major order. No strides means dense.
    pub fn new(shape: &Shape, byte_strides: &[isize]) -> Self {
        if byte_strides.is_empty() {
            return Self::reduced(shape.host_bytes(), std::iter::empty());
        }
        let axes = shape.dims().iter().copied().zip(byte_strides.iter().copied());
        Self::reduced(shape.element().host_bytes(), axes.rev())
    }

    /// The walk over a dense row-major array that yields its elements as `layout` orders them.
    pub fn in_order_of(layout: &Layout, shape: &Shape) -> Result<Self> {
        layout.byte_strides(shape)?;
        let strides = Layout::row_major(shape.rank()).byte_strides(shape)?;
        let axes = layout.minor_to_major().iter().map(|&dim| (shape.dims()[dim], strides[dim]));
        Ok(Self::reduced(shape.element().host_bytes(), axes))
    }

    fn reduced(mut run: usize, fastest_first: impl Iterator<Item = (usize, isize)>) -> Self {
        let mut axes = SmallVec::<[Axis; 4]>::new();
        let mut destination_stride = run;
        for (len, source_stride) in fastest_first.filter(|&(len, _)| len != 1) {
            match axes.last_mut() {
                None if source_stride == run.cast_signed() => run *= len,
                Some(inner) if inner.source_stride.checked_mul(inner.len.cast_signed()) == Some(source_stride) => {
                    inner.len *= len;
                }
                _ => axes.push(Axis { len, source_stride, destination_stride }),
            }
            destination_stride *= len;
        }
        axes.reverse();
        Self { axes, run }
    }

    pub fn is_dense(&self) -> bool {
        self.axes.is_empty()
    }

    /// Reads only the addressed bytes, at any alignment.
    ///
    /// # Safety
    /// The array is not empty, every addressed byte is readable, and `destination` is apart from them and has room.
    pub unsafe fn gather(&self, source: *const u8, destination: *mut u8) {
        let mut outer = self.axes.clone();
        let columns = outer.pop().unwrap_or(Axis::SINGLE);
        let distance = |axis: &Axis| axis.source_stride.unsigned_abs();
        let closer = (0..outer.len()).filter(|&at| (1..distance(&columns)).contains(&distance(&outer[at])));
        let closest = closer.min_by_key(|&at| distance(&outer[at]));
        let rows = closest.map(|at| outer.remove(at)).or_else(|| outer.pop()).unwrap_or(Axis::SINGLE);
        let plane = Plane { rows, columns, run: self.run, is_transposed: closest.is_some() };
        let copy = match self.run {
            1 => Plane::copy::<1>,
            2 => Plane::copy::<2>,
            4 => Plane::copy::<4>,
            8 => Plane::copy::<8>,
            16 => Plane::copy::<16>,
            _ => Plane::copy_runs,
        };
        // SAFETY: each cursor is at an element of both arrays, and the plane's axes stay within them.
        for_each(&outer, (source, destination), &|start| unsafe { copy(&plane, start) });
    }
}

fn for_each(axes: &[Axis], start: Cursor, visit: &impl Fn(Cursor)) {
    match axes {
        [] => visit(start),
        [axis, inner @ ..] => (0..axis.len).for_each(|index| for_each(inner, axis.step(start, index), visit)),
    }
}

/// The two axes that are walked innermost. Its methods need a cursor from which both stay within the arrays.
struct Plane {
    rows: Axis,
    /// The fastest in the destination.
    columns: Axis,
    run: usize,
    /// Whether the source is closer together along the rows.
    is_transposed: bool,
}

impl Plane {
    unsafe fn copy_runs(&self, start: Cursor) {
        // SAFETY: the axes address these runs.
        let copy = |(source, destination): Cursor| unsafe { source.copy_to_nonoverlapping(destination, self.run) };
        for_each(&[self.rows, self.columns], start, &copy);
    }

    unsafe fn copy<const RUN: usize>(&self, start: Cursor) {
        let Self { rows, columns, .. } = *self;
        if !self.is_transposed {
            // SAFETY: the axes address these runs.
            let copy_row = |row| unsafe { copy_line::<RUN>(row, columns.source_stride, columns.len) };
            return for_each(&[rows], start, &copy_row);
        }
        // Strides that are powers of two make lines evict each other, so each is used up at once, through this tile.
        let mut tile = MaybeUninit::<[[[u8; RUN]; TILE]; TILE]>::uninit();
        let tile = tile.as_mut_ptr().cast::<u8>();
        for first_row in (0..rows.len).step_by(TILE) {
            for first_column in (0..columns.len).step_by(TILE) {
                let corner = columns.step(rows.step(start, first_row), first_column);
                let (height, width) = (TILE.min(rows.len - first_row), TILE.min(columns.len - first_column));
                // SAFETY: the axes address these runs, and the part of the tile that is read has just been written.
                unsafe {
                    for column in 0..width {
                        let line = (columns.step(corner, column).0, tile.add(column * TILE * RUN));
                        copy_line::<RUN>(line, rows.source_stride, height);
                    }
                    for row in 0..height {
                        let line = (tile.add(row * RUN).cast_const(), rows.step(corner, row).1);
                        copy_line::<RUN>(line, (TILE * RUN).cast_signed(), width);
                    }
                }
            }
        }
    }
}

/// Copies `count` runs that are `stride` apart to where they are adjacent.
#[inline(always)]
unsafe fn copy_line<const RUN: usize>((source, destination): Cursor, stride: isize, count: usize) {
    // SAFETY: the caller addresses these runs, and arrays of bytes need no alignment.
    unsafe {
        let line = std::slice::from_raw_parts_mut(destination.cast::<MaybeUninit<[u8; RUN]>>(), count);
        let read = |index: usize| source.offset(stride * index.cast_signed()).cast::<MaybeUninit<[u8; RUN]>>().read();
        match stride {
            0 => line.fill(read(0)),
            _ if stride == RUN.cast_signed() => source.copy_to_nonoverlapping(destination, count * RUN),
            _ => line.iter_mut().enumerate().for_each(|(index, run)| *run = read(index)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ElementType;

    #[test]
    fn any_strides_give_what_indexing_gives() {
        let source: Vec<u8> = (0..400_000u32).map(|at| (at.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
        let origin = source.len() / 2;
        for element in [ElementType::U8, ElementType::F16, ElementType::F32, ElementType::F64, ElementType::C128] {
            let (size, dims) = (element.host_bytes(), [3, 1, 35, 33]);
            let shape = Shape::new(element, dims).unwrap();
            let choices = [0, 3, 1, -1, 33, 35, 35 * 33].map(|step| if step == 3 { 3 } else { step * size as isize });
            for code in 0..choices.len().pow(3) {
                let pick = |digit| choices[code / choices.len().pow(digit) % choices.len()];
                let strides = [pick(0), 7, pick(1), pick(2)];
                let offsets = (0..shape.element_count() as isize)
                    .map(|at| at / (35 * 33) * strides[0] + at / 33 % 35 * strides[2] + at % 33 * strides[3]);
                let starts: Option<Vec<_>> = offsets
                    .map(|offset| origin.checked_add_signed(offset).filter(|start| start + size <= source.len()))
                    .collect();
                let Some(starts) = starts else { continue };
                let expected: Vec<u8> = starts.iter().flat_map(|&at| &source[at..at + size]).copied().collect();
                let mut gathered = vec![0; shape.host_bytes()];
                // SAFETY: every addressed byte has just been read through the slice.
                unsafe { Strided::new(&shape, &strides).gather(source.as_ptr().add(origin), gathered.as_mut_ptr()) };
                assert!(gathered == expected, "{shape} with strides {strides:?}");
            }
        }
    }

    #[test]
    fn the_stride_of_a_single_element_does_not_matter() {
        let shape = Shape::new(ElementType::F32, [2, 1, 3]).unwrap();
        assert!(Strided::new(&shape, &[12, -5, 4]).is_dense());
        assert!(!Strided::new(&shape, &[16, 12, 4]).is_dense());
    }
}
