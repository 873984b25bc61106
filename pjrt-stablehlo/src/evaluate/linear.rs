//! Products, convolution, Fourier transforms and triangular systems.

use std::f64::consts::TAU;

use num_complex::Complex64 as C;
use pjrt_core::{ElementType, Result, Shape};

use super::array::{Array, Index, indices, origin, other_dimensions, pick, place, with};
use super::complex::divide;
use super::reduction::{tap_index, window_sizes};
use super::scalar::Scalar;
use crate::ir::{Convolution, DotGeneral, FftKind, RaggedAxis, RaggedDot, Transposition, accumulation_type};

/// A sum of products, which is converted to `result` only at the end. Floats are summed in `f64`.
fn sum_of_products(operand: ElementType, result: ElementType, pairs: impl Iterator<Item = (Scalar, Scalar)>) -> Scalar {
    let working = accumulation_type(&[operand], result);
    if working.is_complex() {
        Scalar::from_complex(result, pairs.map(|(x, y)| x.complex() * y.complex()).sum())
    } else if working.is_float() {
        Scalar::from_float(result, pairs.fold(0.0, |sum, (x, y)| sum + x.float() * y.float()))
    } else {
        let products = pairs.map(|(x, y)| x.integer().wrapping_mul(y.integer()));
        Scalar::from_integer(working, products.fold(0, i128::wrapping_add)).convert(result)
    }
}

pub(super) fn dot_general(lhs: &Array, rhs: &Array, dot: &DotGeneral, shape: &Shape) -> Result<Array> {
    let lhs_free = other_dimensions(lhs.dims().len(), &[&dot.lhs_batching, &dot.lhs_contracting]);
    let rhs_free = other_dimensions(rhs.dims().len(), &[&dot.rhs_batching, &dot.rhs_contracting]);
    let contracted = pick(lhs.dims(), &dot.lhs_contracting);
    Array::from_indices(shape, |index| {
        let (batch, free) = index.split_at(dot.lhs_batching.len());
        let (mut left, mut right) = (origin(lhs.dims().len()), origin(rhs.dims().len()));
        place(&mut left, &dot.lhs_batching, batch);
        place(&mut right, &dot.rhs_batching, batch);
        place(&mut left, &lhs_free, free);
        place(&mut right, &rhs_free, &free[lhs_free.len()..]);
        let pairs = indices(&contracted).map(|inner| {
            place(&mut left, &dot.lhs_contracting, &inner);
            place(&mut right, &dot.rhs_contracting, &inner);
            (lhs.get(&left), rhs.get(&right))
        });
        sum_of_products(lhs.shape.element(), shape.element(), pairs)
    })
}

/// Each element sums over the groups, if the result has no dimension for them, and over the contracted axes. A term
/// counts if its position along the ragged axis is in its group.
pub(super) fn ragged_dot([lhs, rhs, sizes]: [&Array; 3], product: &RaggedDot, shape: &Shape) -> Result<Array> {
    let axes = product.axes([lhs, rhs, sizes].map(|array| array.dims().len()));
    let ragged = product.ragged_axis(&axes);
    let groups = sizes.dims()[sizes.dims().len() - 1];
    let (kept, summed): (Vec<usize>, Vec<usize>) = (0..axes.len()).partition(|&axis| axes[axis].result.is_some());
    let summed_dims: Index = summed.iter().map(|&axis| axes[axis].lhs.map_or(groups, |d| lhs.dims()[d])).collect();
    let element = |array: &Array, dimension: fn(&RaggedAxis) -> Option<usize>, position: &[usize]| {
        let mut index = origin(array.dims().len());
        for (axis, &along) in axes.iter().zip(position) {
            if let Some(d) = dimension(axis) {
                index[d] = along;
            }
        }
        array.get(&index)
    };
    Array::from_indices(shape, |index| {
        let mut position = origin(axes.len());
        place(&mut position, &kept, index);
        let pairs = indices(&summed_dims).filter_map(|inner| {
            place(&mut position, &summed, &inner);
            let size = |group| element(sizes, |axis| axis.sizes, &with(&position, 0, group)).integer().max(0);
            let start: i128 = (0..position[0]).map(size).sum();
            let is_own = (start..start + size(position[0])).contains(&(position[ragged] as i128));
            is_own.then(|| (element(lhs, |axis| axis.lhs, &position), element(rhs, |axis| axis.rhs, &position)))
        });
        sum_of_products(lhs.shape.element(), shape.element(), pairs)
    })
}

/// As in XLA, taps on padding and holes are skipped, which differs from adding zeros only for a non-finite kernel.
pub(super) fn convolution(input: &Array, kernel: &Array, conv: &Convolution, shape: &Shape) -> Result<Array> {
    let (sizes, input_extent) = (window_sizes(&conv.window), pick(input.dims(), &conv.input_spatial));
    let (batches, features) = (shape.dims()[conv.output_batch], shape.dims()[conv.output_feature]);
    let channels = kernel.dims()[conv.kernel_input_feature];
    Array::from_indices(shape, |index| {
        let (position, feature) = (pick(index, &conv.output_spatial), index[conv.output_feature]);
        let first_channel = feature / (features / conv.feature_group_count) * channels;
        let batch = feature / (features / conv.batch_group_count) * batches + index[conv.output_batch];
        let mut left = with(&origin(index.len()), conv.input_batch, batch);
        let mut right = with(&origin(index.len()), conv.kernel_output_feature, feature);
        let mut pairs = Vec::new();
        for tap in indices(&sizes) {
            let Some(source) = tap_index(&conv.window, &position, &tap, &input_extent) else { continue };
            let flipped = conv.window.iter().zip(&tap).map(|(w, &at)| if w.reversed { w.size - 1 - at } else { at });
            place(&mut left, &conv.input_spatial, &source);
            place(&mut right, &conv.kernel_spatial, &flipped.collect::<Index>());
            for channel in 0..channels {
                (left[conv.input_feature], right[conv.kernel_input_feature]) = (first_channel + channel, channel);
                pairs.push((input.get(&left), kernel.get(&right)));
            }
        }
        sum_of_products(input.shape.element(), shape.element(), pairs.into_iter())
    })
}

/// The discrete Fourier transform by its definition, one dimension after another.
pub(super) fn fft(x: &Array, kind: FftKind, lengths: &[usize], shape: &Shape) -> Result<Array> {
    let inverse = matches!(kind, FftKind::Ifft | FftKind::Irfft);
    let mut current = x.clone();
    for (dimension, &length) in (shape.rank() - lengths.len()..).zip(lengths) {
        let stored = current.dims()[dimension];
        let next = Shape::new(ElementType::C128, with(current.dims(), dimension, shape.dims()[dimension]))?;
        current = Array::from_indices(&next, |index| {
            let at = |i: usize| current.get(&with(index, dimension, i)).complex();
            let term = |i: usize| {
                // The spectrum of a real signal stores only its first half.
                let value = if i < stored { at(i) } else { at(length - i).conj() };
                let angle = TAU * (i as u128 * index[dimension] as u128 % length as u128) as f64 / length as f64;
                value * C::cis(if inverse { angle } else { -angle })
            };
            let sum: C = (0..length).map(term).sum();
            Scalar::from_complex(ElementType::C128, if inverse { sum / length as f64 } else { sum })
        })?;
    }
    Array::from_positions(shape, |i| current.at(i).convert(shape.element()))
}

/// The index of one entry of one matrix in a batch, with row and column exchanged if `transposed`.
fn entry(batch: &[usize], row: usize, column: usize, transposed: bool) -> Index {
    batch.iter().copied().chain(if transposed { [column, row] } else { [row, column] }).collect()
}

/// The other triangle is zero. A matrix that is not positive definite gives a triangle of NaN.
pub(super) fn cholesky(a: &Array, lower: bool) -> Result<Array> {
    let (batches, size) = (&a.dims()[..a.dims().len() - 2], a.dims()[a.dims().len() - 1]);
    let mut result = Array::filled(&a.shape, Scalar::from_bool(false))?;
    let triangle = || (0..size).flat_map(|row| (0..=row).map(move |column| (row, column)));
    for batch in indices(batches) {
        let mut factor = vec![vec![C::ZERO; size]; size];
        for (i, j) in triangle() {
            let known: C = (0..j).map(|k| factor[i][k] * factor[j][k].conj()).sum();
            let rest = a.get(&entry(&batch, i, j, !lower)).complex() - known;
            factor[i][j] = if i == j { rest.re.sqrt().into() } else { rest / factor[j][j].re };
        }
        let definite = (0..size).all(|i| factor[i][i].re > 0.0);
        for (i, j) in triangle() {
            let value = if definite { factor[i][j] } else { C::new(f64::NAN, f64::NAN) };
            result.set(&entry(&batch, i, j, !lower), Scalar::from_complex(a.shape.element(), value));
        }
    }
    Ok(result)
}

/// Substitution. A system with the matrix on the right is the transpose of one with it on the left.
pub(super) fn triangular_solve(
    a: &Array,
    b: &Array,
    left_side: bool,
    lower: bool,
    unit_diagonal: bool,
    transpose_a: Transposition,
) -> Result<Array> {
    let rank = b.dims().len();
    let (size, columns) = (a.dims()[rank - 1], b.dims()[if left_side { rank - 1 } else { rank - 2 }]);
    let transposed = (transpose_a != Transposition::None) == left_side;
    let rows: Vec<usize> = if lower != transposed { (0..size).collect() } else { (0..size).rev().collect() };
    let real = !b.shape.element().is_complex();
    let mut result = b.clone();
    for (batch, column) in
        indices(&b.dims()[..rank - 2]).flat_map(|batch| (0..columns).map(move |c| (batch.clone(), c)))
    {
        let coefficient = |i: usize, j: usize| {
            let value = a.get(&entry(&batch, i, j, transposed)).complex();
            if transpose_a == Transposition::Adjoint { value.conj() } else { value }
        };
        let mut solved: Vec<C> = Vec::new();
        for &row in &rows {
            let index = entry(&batch, row, column, !left_side);
            let known: C = rows.iter().zip(&solved).map(|(&j, x)| coefficient(row, j) * x).sum();
            let rest = b.get(&index).complex() - known;
            let diagonal = if unit_diagonal { C::ONE } else { coefficient(row, row) };
            let value = if real { (rest.re / diagonal.re).into() } else { divide(rest, diagonal) };
            result.set(&index, Scalar::from_complex(b.shape.element(), value));
            solved.push(value);
        }
    }
    Ok(result)
}
