//! The Hermitian eigenproblem by Jacobi's method.
//!
//! Step `t` of a sweep rotates all pairs of rows whose numbers add up to `t`, modulo the order. Those pairs are
//! disjoint, so a step is element-wise work on whole matrices.

use pjrt_core::Result;

use super::matrix::{magnitude, over_matrix};
use super::panels::{assemble, repeat};
use crate::graph::{Coordinate, IndexMap, Value};
use crate::lower::order::unsigned_key;
use crate::lower::tensor::{self, Tensor};
use crate::plan::{Op, Scalar};

/// Convergence is quadratic, and takes about ten.
const MOST_SWEEPS: i64 = 100;

/// The diagonal as a real column, the matrix without it, and the conjugates of the eigenvectors as rows.
type State<'g> = [Tensor<'g>; 3];

/// Vectors and values. Only the lower triangle is read, and if it is not finite all results are NaN.
pub fn eigh<'g>(a: Tensor<'g>, sort: bool) -> Result<[Tensor<'g>; 2]> {
    let (graph, [batch, order, _]) = (a.re.graph, a.extents());
    let unit = magnitude(a.zero_where(a.rows().lt(a.columns())));
    let below = a.zero_where(a.rows().le(a.columns())).map(|part| part / unit);
    let first: State = [Tensor::of(a.diagonal() / unit, None), below + below.adjoint(), a.identity()];

    let epsilon = if a.re.scalar() == Scalar::F32 { f32::EPSILON.into() } else { f64::EPSILON };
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
    let mut results = [vectors, values.scale(unit)];
    if sort {
        let positions = Value::order(&[unsigned_key(values.re.reshape(&[batch, order]))], None, order);
        results = results.map(|x| take(x, 1, positions.with_unit(2)));
    }
    let [vectors, values] = results.map(|x| x.except(unit.is_infinite(), x.map(|part| part.like(f64::NAN))));
    Ok([vectors.adjoint(), values])
}

/// The rows (`dimension` 1) or columns (2) at `positions`.
fn take<'g>(x: Tensor<'g>, dimension: usize, positions: Value<'g>) -> Tensor<'g> {
    let mut map = IndexMap::identity(3);
    map.0[dimension] = Coordinate::default();
    x.map(|part| part.view_at(&x.dims(), map.clone(), &[(dimension, positions)]))
}

/// Clears the elements whose row and column add up to `sum`. Squares below `negligible` are just dropped.
fn step<'g>(sum: Value<'g>, [diagonal, rest, vectors]: State<'g>, negligible: f64) -> State<'g> {
    let ([batch, order, _], own) = (rest.extents(), diagonal.rows());
    let partner = own.gt(sum).select(sum + order as i64, sum) - own;
    let per_matrix = IndexMap(vec![Coordinate::axis(0), Coordinate::default(), Coordinate::default()]);
    let starts = [(1, own.max(partner)), (2, own.min(partner))];
    let coupling = rest.map(|part| part.view_at(&[batch, order, 1], per_matrix.clone(), &starts));
    let coupling = coupling.except(own.lt(partner), coupling.conj());

    let (strength, gap) = (coupling.norm_squared(), (diagonal.re - take(diagonal, 1, partner).re) * 0.5);
    let spread = gap.abs() + gap.fma(gap, strength).sqrt();
    let is_higher = gap.gt(0) | (gap.eq(0) & own.gt(partner));
    let slope = strength.lt(negligible).select(0, is_higher.select(1, gap.like(-1)) / spread);
    let tangent = coupling.scale(slope);
    let secant = (tangent.norm_squared() + 1).sqrt();
    // Adding a small change, with the cosine less 1, keeps rounding from stretching the vectors.
    let (sine, shrink) = (tangent.map(|part| part / secant), tangent.norm_squared() / secant.fma(secant, secant));
    let shrink = Tensor::of(shrink, None);

    let rotate_rows = |x: Tensor<'g>| x + (take(x, 1, partner) * sine - x * shrink);
    let half = rotate_rows(rest);
    let beside = take(half, 2, partner.transpose(&[0, 2, 1]));
    let rotated = half + (beside * sine.adjoint() - half * shrink.transposed());
    let is_cleared = rest.columns().eq(rest.rows()) | rest.columns().eq(partner);
    [Tensor::of(strength.fma(slope, diagonal.re), None), rotated.zero_where(is_cleared), rotate_rows(vectors)]
}
