//! The axes of a matmul, as tables of offsets.

use std::ops::Range;

use pjrt_compiler::plan::MatmulAxis;
use smallvec::SmallVec;

pub const LHS: usize = 0;
pub const RHS: usize = 1;
pub const OUT: usize = 2;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Axis {
    extent: usize,
    strides: [isize; 3],
}

/// Axes that act as one index, the last one fastest.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Group {
    axes: SmallVec<[Axis; 3]>,
    pub count: usize,
}

impl Group {
    /// Orders the axes by their strides in one array, and merges what it can. `swap` exchanges the operands.
    pub fn new(axes: &[MatmulAxis], ordered_by: usize, swap: bool) -> Self {
        let strides =
            |axis: &MatmulAxis| if swap { [axis.rhs, axis.lhs, axis.out] } else { [axis.lhs, axis.rhs, axis.out] };
        let mut sorted: Vec<_> = axes
            .iter()
            .map(|axis| Axis { extent: axis.extent, strides: strides(axis).map(|stride| stride as isize) })
            .collect();
        sorted.sort_by_key(|axis| std::cmp::Reverse(axis.strides[ordered_by].abs()));
        let mut merged = SmallVec::<[Axis; 3]>::new();
        for axis in sorted {
            match merged.last_mut() {
                Some(last) if last.strides == axis.strides.map(|stride| stride * axis.extent as isize) => {
                    *last = Axis { extent: last.extent * axis.extent, ..axis };
                }
                _ => merged.push(axis),
            }
        }
        Self { axes: merged, count: MatmulAxis::count(axes) }
    }

    /// The same axes with their strides in one array alone.
    pub fn only_in(&self, array: usize) -> Self {
        let axes = self.axes.iter().map(|axis| Axis { extent: axis.extent, strides: [axis.strides[array]; 3] });
        Self { axes: axes.collect(), count: self.count }
    }

    /// The stride in an array, if one stride is all that it takes.
    pub fn stride(&self, array: usize) -> Option<isize> {
        (self.axes.len() <= 1).then(|| self.minor_stride(array))
    }

    /// How many successive indices, from the first, are adjacent in an array.
    pub fn run(&self, array: usize) -> usize {
        let mut run = 1;
        for axis in self.axes.iter().rev() {
            if axis.strides[array] != run as isize {
                break;
            }
            run *= axis.extent;
        }
        run
    }

    /// Whether every index is at the same element of an array.
    pub fn is_constant_in(&self, array: usize) -> bool {
        self.axes.iter().all(|axis| axis.strides[array] == 0)
    }

    pub fn minor_stride(&self, array: usize) -> isize {
        self.axes.last().map_or(1, |axis| axis.strides[array])
    }

    #[inline]
    pub fn offset(&self, array: usize, mut index: usize) -> isize {
        let Some((first, rest)) = self.axes.split_first() else { return 0 };
        let mut offset = 0;
        for axis in rest.iter().rev() {
            offset += (index % axis.extent) as isize * axis.strides[array];
            index /= axis.extent;
        }
        offset + index as isize * first.strides[array]
    }

    pub fn all_offsets(&self, array: usize) -> Vec<isize> {
        (0..self.count).map(|index| self.offset(array, index)).collect()
    }

    /// Writes the offsets of a range of indices.
    ///
    /// # Safety
    /// `table` has room for them, and nothing else uses it while the result lives.
    #[inline]
    pub unsafe fn offsets<'t>(&self, array: usize, indices: Range<usize>, table: *mut isize) -> &'t [isize] {
        let (extent, stride) = (self.axes.last().map_or(1, |axis| axis.extent), self.minor_stride(array));
        let (mut done, mut run) =
            (0, extent - if indices.start < extent { indices.start } else { indices.start % extent });
        while done < indices.len() {
            let (mut offset, end) = (self.offset(array, indices.start + done), (done + run).min(indices.len()));
            for at in done..end {
                // SAFETY: the caller passes room for the whole range.
                unsafe { table.add(at).write(offset) };
                offset += stride;
            }
            (done, run) = (end, extent);
        }
        // SAFETY: that many were just written.
        unsafe { std::slice::from_raw_parts(table, done) }
    }
}
