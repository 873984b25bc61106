//! Ops that move elements without changing them.

use pjrt_core::{Result, Shape};

use super::array::{Array, Index, indices, origin, place, with};
use super::scalar::{Scalar, width};

pub(super) fn bitcast(x: &Array, shape: &Shape) -> Result<Array> {
    let (from, to) = (width(x.shape.element()), width(shape.element()));
    Array::from_positions(shape, |i| {
        let bits = if to <= from {
            x.at(i / (from / to)).bits >> (i % (from / to) * to)
        } else {
            (0..to / from).map(|part| x.at(i * (to / from) + part).bits << (part * from)).sum()
        };
        Scalar::from_bits(shape.element(), bits)
    })
}

pub(super) fn broadcast(x: &Array, dimensions: &[usize], shape: &Shape) -> Result<Array> {
    Array::from_indices(shape, |index| {
        let source = dimensions.iter().zip(x.dims()).map(|(&d, &size)| if size == 1 { 0 } else { index[d] });
        x.get(&source.collect::<Index>())
    })
}

pub(super) fn transpose(x: &Array, permutation: &[usize], shape: &Shape) -> Result<Array> {
    Array::from_indices(shape, |index| {
        let mut source = origin(index.len());
        place(&mut source, permutation, index);
        x.get(&source)
    })
}

pub(super) fn reverse(x: &Array, dimensions: &[usize]) -> Result<Array> {
    Array::from_indices(&x.shape, |index| {
        let mut source = Index::from_slice(index);
        for &d in dimensions {
            source[d] = x.dims()[d] - 1 - index[d];
        }
        x.get(&source)
    })
}

pub(super) fn slice(x: &Array, start: &[usize], strides: &[usize], shape: &Shape) -> Result<Array> {
    Array::from_indices(shape, |index| {
        x.get(&(0..index.len()).map(|d| start[d] + index[d] * strides[d]).collect::<Index>())
    })
}

pub(super) fn concatenate(parts: &[&Array], dimension: usize, shape: &Shape) -> Result<Array> {
    Array::from_indices(shape, |index| {
        let (mut part, mut coordinate) = (0, index[dimension]);
        while coordinate >= parts[part].dims()[dimension] {
            coordinate -= parts[part].dims()[dimension];
            part += 1;
        }
        parts[part].get(&with(index, dimension, coordinate))
    })
}

/// Where a coordinate of a padded and dilated dimension lies in the original, unless it lies in padding or a hole.
pub(super) fn unpadded(coordinate: i128, low: i64, dilation: usize, size: usize) -> Option<usize> {
    let (shifted, dilation) = (coordinate - i128::from(low), dilation as i128);
    (shifted >= 0 && shifted % dilation == 0 && shifted / dilation < size as i128)
        .then(|| (shifted / dilation) as usize)
}

pub(super) fn pad(x: &Array, padding: Scalar, low: &[i64], interior: &[usize], shape: &Shape) -> Result<Array> {
    Array::from_indices(shape, |index| {
        let source = (0..index.len()).map(|d| unpadded(index[d] as i128, low[d], interior[d] + 1, x.dims()[d]));
        source.collect::<Option<Index>>().map_or(padding, |source| x.get(&source))
    })
}

/// The start of a slice, moved as far as needed for the slice to fit.
fn clamped_start(starts: &[&Array], whole: &[usize], part: &[usize]) -> Index {
    (0..whole.len()).map(|d| starts[d].at(0).integer().clamp(0, (whole[d] - part[d]) as i128) as usize).collect()
}

pub(super) fn dynamic_slice(x: &Array, starts: &[&Array], shape: &Shape) -> Result<Array> {
    slice(x, &clamped_start(starts, x.dims(), shape.dims()), &vec![1; shape.rank()], shape)
}

pub(super) fn dynamic_update_slice(x: &Array, update: &Array, starts: &[&Array]) -> Array {
    let (mut result, start) = (x.clone(), clamped_start(starts, x.dims(), update.dims()));
    for index in indices(update.dims()) {
        result.set(
            &start.iter().zip(&index).map(|(start, offset)| start + offset).collect::<Index>(),
            update.get(&index),
        );
    }
    result
}
