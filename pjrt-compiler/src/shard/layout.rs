//! What the partitioner does with axes and layouts.

use pjrt_core::{Result, Shape, Sharding};
use pjrt_stablehlo::ir::Type;
use pjrt_stablehlo::sharding::{Annotation, Axis, Layout, groups, parts};

/// The type of one tile.
pub(super) fn tile(whole: &Type, layout: &Layout) -> Result<Type> {
    let Some(shape) = whole.shape().filter(|_| layout.iter().any(|axes| !axes.is_empty())) else {
        return Ok(whole.clone());
    };
    let dims: Vec<_> = shape.dims().iter().zip(layout).map(|(size, axes)| size / parts(axes)).collect();
    Shape::new(shape.element(), dims).map(Type::Tensor)
}

/// The same digit of the partition id as several, with a border at each of the descending `strides` that can be one.
pub(super) fn split_axis(mut axis: Axis, strides: &[usize]) -> Vec<Axis> {
    let mut pieces = Vec::new();
    for &stride in strides {
        let span = axis.stride * axis.size;
        if axis.stride < stride && stride < span && stride.is_multiple_of(axis.stride) && span.is_multiple_of(stride) {
            pieces.push(Axis { stride, size: span / stride });
            axis.size = stride / axis.stride;
        }
    }
    pieces.push(axis);
    pieces
}

/// The axes that make up `count` positions together with these, outermost first.
pub(super) fn other_axes(axes: &[Axis], count: usize) -> Vec<Axis> {
    let mut taken = axes.to_vec();
    let mut end = count;
    let mut gaps = Vec::new();
    taken.sort_by_key(|axis| std::cmp::Reverse(axis.stride));
    for axis in taken.into_iter().chain([Axis { stride: 1, size: 1 }]) {
        let stride = axis.stride * axis.size;
        if end > stride {
            gaps.push(Axis { stride, size: end / stride });
        }
        end = axis.stride;
    }
    gaps
}

/// What a caller needs to know of a parameter or result with this layout, of which the program says `stated`.
pub(super) fn sharding(layout: &Layout, stated: &Annotation, partitions: usize) -> Result<Sharding> {
    let axes = [layout.concat(), stated.unreduced.clone()].concat();
    let copies = groups(&axes, partitions);
    let positions = (0..parts(&axes)).flat_map(|part| copies.iter().map(move |copy| copy[part]));
    let holders: Vec<_> = positions.map(|position| stated.mesh.device(position)).collect();
    Sharding::new(layout.iter().map(|axes| parts(axes)).collect::<Vec<_>>(), holders)?
        .with_terms(parts(&stated.unreduced))
}
