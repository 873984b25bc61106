//! Products, transforms and factorisations.

use pjrt_core::{ElementType, Result, Shape};

use super::elementwise::complex_of;
use super::inputs::{Accepted, DimensionSet, Inputs, check_length, same_element};
use super::reduction::window_count;
use crate::fault::{ensure, invalid};
use crate::ir::{Convolution, DotGeneral, FftKind};

pub(super) fn product_element(op: &Inputs, lhs: &Shape, rhs: &Shape) -> Result<ElementType> {
    same_element("the operands", lhs, rhs)?;
    Ok(if op.wanted.is_empty() { lhs } else { op.wanted(0)? }.element())
}

pub(super) fn dot_general(op: &Inputs, dot: &DotGeneral) -> Result<Shape> {
    let [lhs, rhs] = op.arrays()?;
    let lhs_used = DimensionSet::new("lhs", &[&dot.lhs_batching, &dot.lhs_contracting], lhs.rank())?;
    let rhs_used = DimensionSet::new("rhs", &[&dot.rhs_batching, &dot.rhs_contracting], rhs.rank())?;
    check_pairs(lhs, rhs, dot)?;
    let from_lhs = dot.lhs_batching.iter().copied().chain(lhs_used.others()).map(|d| lhs.dims()[d]);
    let dims: Vec<usize> = from_lhs.chain(rhs_used.others().map(|d| rhs.dims()[d])).collect();
    Shape::new(product_element(op, lhs, rhs)?, dims)
}

/// Its dimensions are known to exist.
pub(super) fn check_pairs(lhs: &Shape, rhs: &Shape, dot: &DotGeneral) -> Result<()> {
    for (role, left, right) in [
        ("batching", &dot.lhs_batching, &dot.rhs_batching),
        ("contracting", &dot.lhs_contracting, &dot.rhs_contracting),
    ] {
        ensure!(left.len() == right.len(), "lhs has {} {role} dimensions, but rhs has {}", left.len(), right.len());
        for (&l, &r) in left.iter().zip(right) {
            ensure!(lhs.dims()[l] == rhs.dims()[r], "{role} dimension {l} of {lhs} must match dimension {r} of {rhs}");
        }
    }
    Ok(())
}

pub(super) fn convolution(op: &Inputs, conv: &Convolution) -> Result<Shape> {
    let [lhs, rhs] = op.arrays()?;
    let rank = lhs.rank();
    ensure!(rank >= 2 && rhs.rank() == rank, "the operands must have one rank of at least 2, but are {lhs} and {rhs}");
    for (name, singles, spatial) in [
        ("the input's layout", [conv.input_batch, conv.input_feature], &conv.input_spatial),
        ("the kernel's layout", [conv.kernel_input_feature, conv.kernel_output_feature], &conv.kernel_spatial),
        ("the output's layout", [conv.output_batch, conv.output_feature], &conv.output_spatial),
    ] {
        ensure!(spatial.len() == rank - 2, "{name} must have {} spatial dimensions, not {}", rank - 2, spatial.len());
        DimensionSet::new(name, &[&singles, spatial], rank)?;
    }
    check_length("the window", &conv.window, rank - 2)?;
    check_groups(lhs, rhs, conv)?;

    let mut dims = vec![0; rank];
    dims[conv.output_batch] = lhs.dims()[conv.input_batch] / conv.batch_group_count;
    dims[conv.output_feature] = rhs.dims()[conv.kernel_output_feature];
    for (i, window) in conv.window.iter().enumerate() {
        let extent = rhs.dims()[conv.kernel_spatial[i]];
        ensure!(window.size == extent, "the window's size {} is not the kernel's extent {extent}", window.size);
        ensure!(extent > 0, "the kernel's spatial dimensions must be positive, but it is {rhs}");
        dims[conv.output_spatial[i]] = window_count(lhs.dims()[conv.input_spatial[i]], window)?;
    }
    Shape::new(product_element(op, lhs, rhs)?, dims)
}

fn check_groups(lhs: &Shape, rhs: &Shape, conv: &Convolution) -> Result<()> {
    let (features, batches) = (conv.feature_group_count, conv.batch_group_count);
    ensure!(features > 0 && batches > 0, "feature_group_count and batch_group_count must be positive");
    ensure!(features == 1 || batches == 1, "feature_group_count and batch_group_count cannot both be over 1");
    let (inputs, outputs) = (lhs.dims()[conv.input_feature], rhs.dims()[conv.kernel_output_feature]);
    for (what, size, name, groups) in [
        ("the input's batch", lhs.dims()[conv.input_batch], "batch_group_count", batches),
        ("the input's feature", inputs, "feature_group_count", features),
        ("the kernel's output feature", outputs, "batch_group_count", batches),
        ("the kernel's output feature", outputs, "feature_group_count", features),
    ] {
        ensure!(size.is_multiple_of(groups), "{what} dimension, {size}, must be a multiple of {name}, {groups}");
    }
    let (expected, actual) = (inputs / features, rhs.dims()[conv.kernel_input_feature]);
    ensure!(actual == expected, "the kernel's input feature dimension must be {expected}, but is {actual}");
    Ok(())
}

pub(super) fn fft(op: &Inputs, kind: FftKind, lengths: &[usize]) -> Result<Shape> {
    let [operand] = op.arrays()?;
    ensure!((1..=3).contains(&lengths.len()), "fft_length must have 1 to 3 entries, but has {}", lengths.len());
    if kind != FftKind::Rfft {
        Accepted::COMPLEX.check("the operand", operand)?;
    }
    let mut halved = lengths.to_vec();
    let last = &mut halved[lengths.len() - 1];
    *last = if *last == 0 { 0 } else { *last / 2 + 1 };
    let (from, to, element) = match kind {
        FftKind::Fft | FftKind::Ifft => (lengths, lengths, operand.element()),
        FftKind::Rfft => (lengths, &halved[..], complex_of(operand)?),
        FftKind::Irfft => (&halved[..], lengths, operand.element().real()),
    };
    let batch = operand.dims().strip_suffix(from);
    let batch =
        batch.ok_or_else(|| invalid!("for fft_length {lengths:?}, the shape of {operand} must end in {from:?}"))?;
    Shape::new(element, [batch, to].concat())
}

/// The batch dimensions and the order of a batch of square matrices.
fn square_matrices(a: &Shape) -> Result<(&[usize], usize)> {
    Accepted::INEXACT.check("a", a)?;
    match a.dims() {
        [batch @ .., rows, columns] if rows == columns => Ok((batch, *rows)),
        _ => Err(invalid!("a must be square in its last two dimensions, but is {a}")),
    }
}

pub(super) fn cholesky(op: &Inputs) -> Result<Shape> {
    let [a] = op.arrays()?;
    square_matrices(a).map(|_| a.clone())
}

pub(super) fn triangular_solve(op: &Inputs, left_side: bool) -> Result<Shape> {
    let [a, b] = op.arrays()?;
    same_element("a and b", a, b)?;
    let (batch, order) = square_matrices(a)?;
    ensure!(b.rank() == a.rank() && b.dims().starts_with(batch), "{a} and {b} must have the same batch dimensions");
    let (side, shared) = if left_side { ("rows", b.rank() - 2) } else { ("columns", b.rank() - 1) };
    ensure!(b.dims()[shared] == order, "b must have {order} {side}, but is {b}");
    Ok(b.clone())
}
