//! The singular value decomposition: QR, and then one-sided Jacobi on the rows of `R`.
//!
//! Rotating rows until they are orthogonal never forms `aᴴ × a`, so small singular values keep their accuracy.

use pjrt_core::Result;

use super::householder;
use super::jacobi::{MOST_SWEEPS, Rotation, partners};
use super::matrix::{epsilon, magnitude, over_matrix};
use super::panels::{assemble, repeat};
use crate::graph::Value;
use crate::lower::order::unsigned_key;
use crate::lower::tensor::{self, Tensor};
use crate::plan::{Op, Scalar};

pub struct Svd<'g> {
    pub u: Tensor<'g>,
    pub values: Tensor<'g>,
    pub vh: Tensor<'g>,
    /// 1 if the matrix is not finite or the sweeps ran out. The others are NaN then.
    pub info: Tensor<'g>,
}

/// The rows, the product of the rotations so far, and a real column that is 1 where this sweep has rotated a row.
type State<'g> = [Tensor<'g>; 3];

pub fn svd(a: Tensor<'_>, is_full: bool) -> Result<Svd<'_>> {
    let [batch, rows, order] = a.extents();
    if rows < order {
        let tall = svd(a.adjoint(), is_full)?;
        return Ok(Svd { u: tall.vh.adjoint(), vh: tall.u.adjoint(), ..tall });
    }
    let zero = a.position(0);
    let unit = magnitude(a);
    let scaled = a.map(|part| part / unit).zero_where(unit.is_infinite());
    let [packed, scales] = householder::factor(scaled.transposed(), zero)?;
    let r = packed.block([zero; 2], [order; 2]).transposed();
    let [orthogonal, rotations, unsettled] = orthogonalise(r.zero_where(r.is_outside_triangle(false)))?;

    let lengths = over_rows(orthogonal.norm_squared()).sqrt();
    let descending = Value::argsort(&[unsigned_key(-lengths.reshape(&[batch, order]))], None, order).with_unit(2);
    let values = Tensor::of(lengths * unit, None).take(1, descending);

    let columns = a.map(|part| part.graph.splat(part.scalar(), 0, &[batch, if is_full { rows } else { order }, rows]));
    let columns = columns.identity().with_block([zero; 2], rotations.take(1, descending).conj());
    let u = householder::apply(packed, scales, columns, false)?.transposed();

    // A second QR normalises the rows, and completes the basis where they are zero.
    let [packed, scales] = householder::factor(orthogonal.take(1, descending), zero)?;
    let basis = householder::expand(packed, scales)?;
    let vh = basis.except(packed.diagonal().re.lt(0), -basis);

    let fails = unit.is_infinite() | over_matrix(unsettled.re, Op::Max).gt(0);
    let [u, values, vh] = [u, values, vh].map(|x| x.map(|part| fails.select(f64::NAN, part)));
    Ok(Svd { u, values, vh, info: Tensor::integers(fails.convert(Scalar::I32)) })
}

fn over_rows(elements: Value<'_>) -> Value<'_> {
    elements.reduce(Op::Add, 2).with_unit(2)
}

fn orthogonalise<'g>(r: Tensor<'g>) -> Result<State<'g>> {
    let order = r.extents()[1];
    let first: State = [r, r.identity(), Tensor::of(r.diagonal().re.like(1), None)];
    let counter = tensor::parts(&first).len();
    let last = r.re.graph.while_loop(
        &[tensor::parts(&first), vec![r.position(0)]].concat(),
        |parts| Ok(assemble(first, parts)[2].re.gt(0).reduce(Op::Or, 0) & parts[counter].lt(MOST_SWEEPS)),
        |parts| {
            let [rows, rotations, rotated] = assemble(first, parts);
            let swept = repeat(order, [rows, rotations, rotated.zeros()], |sum, state| Ok(step(sum, state)))?;
            Ok([tensor::parts(&swept), vec![parts[counter] + 1]].concat())
        },
    )?;
    Ok(assemble(first, &last))
}

/// Makes the rows whose numbers add up to `sum` orthogonal.
fn step<'g>(sum: Value<'g>, [rows, rotations, rotated]: State<'g>) -> State<'g> {
    let order = rows.extents()[1];
    let own = rotated.rows();
    let partner = partners(own, sum);
    let epsilon = epsilon(rows.re);

    let square = over_rows(rows.norm_squared());
    let other_square = Tensor::of(square, None).take(1, partner).re;
    // Both rows of a pair use one product, so that they agree on the rotation to the last bit.
    let product = (rows * rows.take(1, partner).conj()).map(over_rows).take(1, own.max(partner));
    let product = product.except(own.lt(partner), product.conj());

    let noise = square.sqrt() * other_square.sqrt() * (2.0 * epsilon * (order as f64).sqrt());
    let is_negligible = square.min(other_square).lt(epsilon.powi(4));
    let is_settled = own.eq(partner) | is_negligible | product.largest_part().le(noise);
    // Dividing by the pair's size keeps the squares of small rows' products from underflowing.
    let size = is_settled.select(1, square + other_square);
    let rotation =
        Rotation::new(product.map(|part| part / size), (square - other_square) / size, own, partner, is_settled);
    [rotation.of_rows(rows), rotation.of_rows(rotations), rotated.map(|part| (!is_settled).select(1, part))]
}
