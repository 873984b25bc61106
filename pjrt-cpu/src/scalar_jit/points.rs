//! The points of a kernel that is written out.

use pjrt_compiler::plan::{Axes, Kernel};
use smallvec::SmallVec;

pub fn point_count(kernel: &Kernel, axes: Axes) -> usize {
    kernel
        .extents
        .iter()
        .enumerate()
        .filter(|(axis, _)| axes.contains(*axis))
        .fold(1, |count, (_, &extent)| count.saturating_mul(extent))
}

pub type Position = SmallVec<[usize; 4]>;

/// `start` with each combination of positions along `axes`, in row-major order.
pub fn positions<'k>(kernel: &'k Kernel, axes: Axes, start: &'k [usize]) -> impl Iterator<Item = Position> + 'k {
    (0..point_count(kernel, axes)).map(move |mut number| {
        let mut position = Position::from_slice(start);
        for axis in (0..position.len()).rev().filter(|&axis| axes.contains(axis)) {
            (position[axis], number) = (number % kernel.extents[axis], number / kernel.extents[axis]);
        }
        position
    })
}
