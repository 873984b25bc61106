//! The Hermitian eigenproblem by Jacobi's method.
//!
//! Step `t` of a sweep rotates all pairs of rows whose numbers add up to `t`, modulo the order. Those pairs are
//! disjoint, so a step is element-wise work on whole matrices.

use pjrt_core::Result;

use super::matrix::{epsilon, magnitude, over_matrix};
use super::panels::{assemble, repeat};
use crate::graph::{Coordinate, IndexMap, Value};
use crate::lower::order::unsigned_key;
use crate::lower::tensor::{self, Tensor};
use crate::plan::{Op, Scalar};

/// Convergence is quadratic, and takes about ten.
pub const MOST_SWEEPS: i64 = 100;

/// The diagonal as a real column, the matrix without it, and the conjugates of the eigenvectors as rows.
type State<'g> = [Tensor<'g>; 3];

/// Vectors, values and `info`. Only the lower triangle is read. If it is not finite, `info` is 1 and the others NaN.
pub fn eigh<'g>(a: Tensor<'g>) -> Result<[Tensor<'g>; 3]> {
    let (graph, [batch, order, _]) = (a.re.graph, a.extents());
    let unit = magnitude(a.zero_where(a.rows().lt(a.columns())));
    let below = a.zero_where(a.rows().le(a.columns())).map(|part| part / unit);
    let first: State = [Tensor::of(a.diagonal().re / unit, None), below + below.adjoint(), a.identity()];

    let epsilon = epsilon(a.re);
    let energy = |x: Tensor<'g>| over_matrix(x.norm_squared(), Op::Add);
    let settled = (energy(first[0]) + energy(first[1])) * (epsilon * epsilon / 16.0);
    let counter = tensor::parts(&first).len();
    let last = graph.while_loop(
        &[tensor::parts(&first), vec![a.position(0)]].concat(),
        |parts| Ok(energy(assemble(first, parts)[1]).gt(settled).reduce(Op::Or, 0) & parts[counter].lt(MOST_SWEEPS)),
        |parts| {
            let swept = repeat(order, assemble(first, parts), |sum, state| Ok(step(sum, state, epsilon.powi(4))))?;
            Ok([tensor::parts(&swept), vec![parts[counter] + 1]].concat())
        },
    )?;

    let [values, _, vectors] = assemble(first, &last);
    let ascending = Value::argsort(&[unsigned_key(values.re.reshape(&[batch, order]))], None, order).with_unit(2);
    let fails = unit.is_infinite();
    let [vectors, values] =
        [vectors, values.scale(unit)].map(|x| x.take(1, ascending).map(|part| fails.select(f64::NAN, part)));
    Ok([vectors.adjoint(), values, Tensor::integers(fails.convert(Scalar::I32))])
}

/// For a column of row numbers, the rows with which they add up to `sum`, modulo the order.
pub fn partners<'g>(own: Value<'g>, sum: Value<'g>) -> Value<'g> {
    own.gt(sum).select(sum + own.dims()[1] as i64, sum) - own
}

/// The rotations of all pairs of rows, as columns with an element for each row.
pub struct Rotation<'g> {
    partner: Value<'g>,
    /// The tangent, over the coupling.
    slope: Value<'g>,
    sine: Tensor<'g>,
    /// 1 less the cosine. Adding a small change keeps rounding from stretching the rows.
    shrink: Tensor<'g>,
}

impl<'g> Rotation<'g> {
    /// Diagonalises Hermitian 2 × 2 matrices, given the element off the diagonal and the `difference` of those on it.
    pub fn new(
        coupling: Tensor<'g>,
        difference: Value<'g>,
        own: Value<'g>,
        partner: Value<'g>,
        skips: Value<'g>,
    ) -> Self {
        let gap = difference * 0.5;
        let spread = gap.abs() + gap.fma(gap, coupling.norm_squared()).sqrt();
        let is_higher = gap.gt(0) | (gap.eq(0) & own.gt(partner));
        let slope = skips.select(0, is_higher.select(1, gap.like(-1)) / spread);
        let tangent = coupling.scale(slope);
        let secant = (tangent.norm_squared() + 1).sqrt();
        let shrink = Tensor::of(tangent.norm_squared() / secant.fma(secant, secant), None);
        Self { partner, slope, sine: tangent.map(|part| part / secant), shrink }
    }

    pub fn of_rows(&self, x: Tensor<'g>) -> Tensor<'g> {
        x + (x.take(1, self.partner) * self.sine - x * self.shrink)
    }
}

/// Clears the elements whose row and column add up to `sum`. Squares below `negligible` are just dropped.
fn step<'g>(sum: Value<'g>, [diagonal, rest, vectors]: State<'g>, negligible: f64) -> State<'g> {
    let ([batch, order, _], own) = (rest.extents(), diagonal.rows());
    let partner = partners(own, sum);
    let per_matrix = IndexMap(vec![Coordinate::axis(0), Coordinate::default(), Coordinate::default()]);
    let starts = [(1, own.max(partner)), (2, own.min(partner))];
    let coupling = rest.map(|part| part.view_at(&[batch, order, 1], per_matrix.clone(), &starts));
    let coupling = coupling.except(own.lt(partner), coupling.conj());

    let strength = coupling.norm_squared();
    let difference = diagonal.re - diagonal.take(1, partner).re;
    let rotation = Rotation::new(coupling, difference, own, partner, strength.lt(negligible));
    let half = rotation.of_rows(rest);
    let beside = half.take(2, partner.transpose(&[0, 2, 1]));
    let rotated = half + (beside * rotation.sine.adjoint() - half * rotation.shrink.transposed());
    let is_cleared = rest.columns().eq(rest.rows()) | rest.columns().eq(partner);
    let diagonal = Tensor::of(strength.fma(rotation.slope, diagonal.re), None);
    [diagonal, rotated.zero_where(is_cleared), rotation.of_rows(vectors)]
}
