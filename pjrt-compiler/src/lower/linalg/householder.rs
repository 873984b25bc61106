//! QR by Householder reflections `I - scale × v × vᴴ`, with LAPACK's conventions.
//!
//! Matrices here are transposed, so that the vectors lie along memory, as rows.

use pjrt_core::Result;

use super::matrix::{magnitude, over_matrix};
use super::panels::runs;
use super::triangular;
use crate::graph::Value;
use crate::lower::tensor::Tensor;
use crate::plan::Op;

/// The packed factors and a column of scales, for a matrix whose diagonal starts at column `first`.
pub fn factor<'g>(mut a: Tensor<'g>, first: Value<'g>) -> Result<[Tensor<'g>; 2]> {
    let ([_, rows, columns], zero) = (a.extents(), a.position(0));
    if rows == 1 {
        return Ok(reflector(a, first));
    }
    let mut scales = a.zeros().block([zero; 2], [rows.min(columns), 1]);
    for run in runs(rows.min(columns)) {
        let start = a.position(run.start);
        [a, scales] = run.each([a, scales], |at, [a, scales]| {
            let within = at - start;
            let [panel, own] = factor(a.block([at, start], [run.width, columns - run.start]), first + within)?;
            let rest = a.block([start; 2], [rows - run.start, columns - run.start]);
            let reflected = reflect(rest, vectors(panel, first + within), own.conj())?;
            let a = a.with_block([start; 2], rest.except(rest.rows().gt(within), reflected));
            Ok([a.with_block([at, start], panel), scales.with_block([at, zero], own)])
        })?;
    }
    Ok([a, scales])
}

/// The rows that the product of the reflections makes of the identity.
pub fn expand<'g>(packed: Tensor<'g>, scales: Tensor<'g>) -> Result<Tensor<'g>> {
    let ([_, rows, columns], zero) = (packed.extents(), packed.position(0));
    let mut product = packed.identity();
    for run in runs(scales.extents()[1]).into_iter().rev() {
        let start = packed.position(run.start);
        [product] = run.each([product], |ascending, [product]| {
            let within = packed.position(run.last()) - ascending;
            let panel = vectors(packed.block([start + within, start], [run.width, columns - run.start]), within);
            let own = scales.block([start + within, zero], [run.width, 1]);
            let [panel, own] = [panel, own].map(|x| x.map(|part| part.reverse(&[1])));
            let rest = product.block([start; 2], [rows - run.start, columns - run.start]);
            Ok([product.with_block([start; 2], reflect(rest, panel, own)?)])
        })?;
    }
    Ok(product)
}

/// Multiplies each of `rows`, as a column, by the product of the reflections or by its adjoint.
pub fn apply<'g>(packed: Tensor<'g>, scales: Tensor<'g>, mut rows: Tensor<'g>, adjoint: bool) -> Result<Tensor<'g>> {
    let zero = packed.position(0);
    let length = packed.extents()[2];
    let mut runs = runs(scales.extents()[1]);
    if !adjoint {
        runs.reverse();
    }
    for run in runs {
        [rows] = run.each([rows], |ascending, [rows]| {
            let at = if adjoint { ascending } else { packed.position(run.start + run.last()) - ascending };
            let panel = vectors(packed.block([at, zero], [run.width, length]), at);
            let own = scales.block([at, zero], [run.width, 1]);
            let [panel, own] =
                if adjoint { [panel, own.conj()] } else { [panel, own].map(|x| x.map(|part| part.reverse(&[1]))) };
            Ok([reflect(rows, panel, own)?])
        })?;
    }
    Ok(rows)
}

/// The reflection that clears a row after column `pivot`: the row, packed, and the scale.
fn reflector<'g>(row: Tensor<'g>, pivot: Value<'g>) -> [Tensor<'g>; 2] {
    let (zero, is_after) = (row.position(0), row.columns().gt(pivot));
    let unit = magnitude(row.zero_where(row.columns().lt(pivot)));
    let scaled = row.map(|part| part / unit);
    let head = row.block([zero, pivot], [1, 1]).map(|part| part / unit);
    let tail = over_matrix(scaled.zero_where(!is_after).norm_squared(), Op::Add);
    let is_clear = tail.eq(0) & head.imag().eq(0);
    let image = Tensor::of(is_clear.select(head.re, -(head.norm_squared() + tail).sqrt().copysign(head.re)), None);
    let gap = head - image;
    let vector = (scaled * (Tensor::of(tail.like(1), None) / gap).zero_where(is_clear)).zero_where(is_clear);
    let packed = row.except(is_after, vector).except(row.columns().eq(pivot), image.scale(unit));
    [packed, (-gap / image).zero_where(is_clear)]
}

/// The vectors in a packed panel whose diagonal starts at column `first`.
fn vectors<'g>(panel: Tensor<'g>, first: Value<'g>) -> Tensor<'g> {
    let (diagonal, one) = (panel.rows() + first, Tensor::of(panel.re.like(1), None));
    panel.zero_where(panel.columns().lt(diagonal)).except(panel.columns().eq(diagonal), one)
}

/// Applies the reflections in order to each of `rows`. How much of each vector a row loses is a triangular system.
fn reflect<'g>(rows: Tensor<'g>, vectors: Tensor<'g>, scales: Tensor<'g>) -> Result<Tensor<'g>> {
    let project = |x: Tensor<'g>| vectors.conj().times(x.transposed()) * scales;
    let amounts = triangular::solve(project(vectors), project(rows), true)?;
    Ok(rows - amounts.transposed().times(vectors))
}
