//! Arg-max and arg-min become two plain reductions, which run on vectors and fuse.
//!
//! ```text
//! before   value, index = fold over i of (x[i], i), by a function that keeps the better pair
//! after    value = reduce max x[i];  index = reduce min (x[i] is value ? i : none)
//! ```
//!
//! The function must be exactly the one in which NaN wins, and then the lower index. It picks the first position of the
//! best value, and so does the second reduction. `max` gives NaN if any element is NaN, and then the NaNs are the matches.

use pjrt_core::{ElementType, Result};
use pjrt_stablehlo::ir::{BinaryOp, Direction};

use crate::graph::Value;
use crate::lower::convert::wide;
use crate::lower::elementwise::{compare, primitive_binary};
use crate::lower::tensor::{self, Tensor};
use crate::plan::{Function, Op};
use crate::rewrite::Rewrite;

fn holds<'g>(direction: Direction, x: Tensor<'g>, y: Tensor<'g>) -> Value<'g> {
    compare(direction, false, x, y).re
}

/// `Maximum` or `Minimum`, if `combine` keeps that of two values with its index: NaN wins, and then the lower index.
pub fn recognise(combine: &Function, inputs: &[Tensor]) -> Result<Option<BinaryOp>> {
    let &[values @ Tensor { im: None, .. }, indices] = inputs else { return Ok(None) };
    if !indices.element.is_integer() || !values.re.graph.allows(Rewrite::Argmax) {
        return Ok(None);
    }
    let elements = [values.element, indices.element].repeat(2);
    let mut found = None;
    values.re.graph.function(elements.iter().map(|&element| tensor::storage(element)), |parts| {
        let [x, i, y, j] = [0, 1, 2, 3].map(|k| Tensor::real(elements[k], parts[k]));
        // Equal expressions are shared, so building the idiom gives the very nodes that the function does.
        let results = Value::call(combine, parts);
        let is_idiom = |&(_, direction): &(BinaryOp, Direction)| {
            let wins = holds(direction, x, y) | holds(Direction::Ne, x, x);
            let keeps_index = wins | (holds(Direction::Eq, x, y) & holds(Direction::Lt, i, j));
            results[0].is(wins.select(x.re, y.re)) && results[1].is(keeps_index.select(i.re, j.re))
        };
        let idioms = [(BinaryOp::Maximum, Direction::Gt), (BinaryOp::Minimum, Direction::Lt)];
        found = idioms.into_iter().find(is_idiom).map(|(op, _)| op);
        Ok(Vec::new())
    })?;
    Ok(found)
}

/// Reduces the ascending `dimensions` of values and indices.
pub fn reduce<'g>(
    op: BinaryOp,
    inputs: &[Tensor<'g>],
    initial: &[Tensor<'g>],
    dimensions: &[usize],
) -> Vec<Tensor<'g>> {
    let [values, indices] = [0, 1].map(|i| inputs[i].map(|part| part.move_to_end(dimensions)));
    let dims = values.dims();
    let kept = dims.len() - dimensions.len();
    let op = primitive_binary(op, values.element).expect("real values have extremes");
    let best = values.wide().reduce(op, kept).binary(op, initial[0].wide());
    let none = Op::Min.identity(wide(indices.element)).expect("an op that reduces") as i64;
    let candidate = |value: Tensor<'g>, best: Value<'g>, index: Tensor<'g>| {
        let x = value.wide();
        let loses = match value.element {
            ElementType::Pred => x ^ best,
            element if element.is_float() => x.ne(best) & x.eq(x),
            _ => x.ne(best),
        };
        loses.select(none, index.wide())
    };
    let index = candidate(values, best.spread(&dims), indices).reduce(Op::Min, kept);
    vec![values.narrowed(best), indices.narrowed(index.min(candidate(initial[0], best, initial[1])))]
}
