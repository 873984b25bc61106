//! A `while` whose number of iterations is known becomes a counted loop, which tests no condition.
//!
//! ```text
//! before   i = 0;  while i < 10 { …;  i = i + 3 }
//! after    i = 0;  repeat 4 times { …;  i = i + 3 }
//! ```
//!
//! The counter must start at a constant, move by a constant and be compared with a constant. The count is worked out in
//! 128 bits, and a loop whose counter would wrap around is left alone, as is one whose condition has effects.
//!
//! The ranges of counters, which `index_bounds` and `uninitialised_outputs` rely on, are found here too.

use super::index_bounds::{Bounds, fit, whole};
use crate::graph::builder::Value;
use crate::graph::node::{Graph, Kind, NodeId};
use crate::plan::{Op, Scalar};

/// An op on a carried value and a constant.
struct WithConstant {
    op: Op,
    carried: usize,
    constant: i128,
    is_constant_first: bool,
}

/// The number of iterations of a loop that compares an integer with a constant and moves it by a constant, from a constant.
/// Nothing if the counter would wrap around.
pub(in crate::graph) fn trip_count(condition: &Graph, body: &Graph, initial: &[Value]) -> Option<u64> {
    let test = with_constant(condition, condition.results[0])?;
    let (start, step) = counter(body, initial, test.carried)?;

    // `limit < i` is `-i < -limit`.
    let sign = if test.is_constant_first { -1 } else { 1 };
    let distance = sign * (test.constant - start);
    let speed = sign * step;
    let trips = match test.op {
        Op::Lt => trips_to_pass(distance, speed)?,
        Op::Le => trips_to_pass(distance + 1, speed)?,
        Op::Ne => distance.checked_div(speed).filter(|&trips| trips >= 0 && trips * speed == distance)?,
        _ => return None,
    };
    fit((start, start + trips * step), initial[test.carried].scalar()).map(|_| trips as u64)
}

/// A guess at the number of iterations before the body is known: that the counter moves by 1.
pub(in crate::graph) fn likely_count(condition: &Graph, initial: &[Value]) -> Option<usize> {
    let test = with_constant(condition, condition.results[0])?;
    let first = initial.get(test.carried)?;
    usize::try_from(test.constant.abs_diff(first.scalar().integer(first.as_splat()?))).ok()
}

/// The values that a carried value has at the start of any of `trips` iterations, if it is a counter.
pub(in crate::graph) fn counter_bounds(body: &Graph, initial: &[Value], carried: usize, trips: u64) -> Option<Bounds> {
    let (start, step) = counter(body, initial, carried)?;
    let last = start.checked_add(step.checked_mul(i128::from(trips) - 1)?)?;
    fit((start.min(last), start.max(last)), initial[carried].scalar())
}

/// What a condition that has just held says of each carried value.
pub(in crate::graph) fn tested_bounds(condition: &Graph, initial: &[Value]) -> Vec<Option<Bounds>> {
    let mut all: Vec<_> = initial.iter().map(|value| whole(value.scalar())).collect();
    let mut holds = vec![false; condition.nodes.len()];
    holds[condition.results[0].index()] = true;
    for id in condition.ids().rev() {
        if !holds[id.index()] {
            continue;
        }
        if condition[id].kind == Kind::Apply(Op::And) {
            for operand in &condition[id].operands {
                holds[operand.index()] = true;
            }
        } else if let Some(test @ WithConstant { op: Op::Lt | Op::Le, .. }) = with_constant(condition, id)
            && let Some(Some((least, most))) = all.get_mut(test.carried)
        {
            let gap = i128::from(test.op == Op::Lt);
            match test.is_constant_first {
                true => *least = (test.constant + gap).max(*least),
                false => *most = (test.constant - gap).min(*most),
            }
        }
    }
    all.into_iter().map(|bounds| bounds.filter(|(least, most)| least <= most)).collect()
}

/// The first value and the step of a carried integer that moves by a constant, from a constant.
pub(in crate::graph) fn counter(body: &Graph, initial: &[Value], carried: usize) -> Option<(i128, i128)> {
    let next = with_constant(body, before_conversion(body, *body.results.get(carried)?))?;
    let scalar = initial[carried].scalar();
    let step = match next.op {
        _ if next.carried != carried || scalar == Scalar::Pred => return None,
        Op::Add => next.constant,
        Op::Sub if !next.is_constant_first => -next.constant,
        _ => return None,
    };
    // An unsigned counter too goes down when all ones are added.
    let spare_bits = 128 - scalar.bits();
    Some((scalar.integer(initial[carried].as_splat()?), step << spare_bits >> spare_bits))
}

fn trips_to_pass(distance: i128, speed: i128) -> Option<i128> {
    if distance <= 0 { Some(0) } else { (speed > 0).then(|| (distance + speed - 1) / speed) }
}

fn with_constant(graph: &Graph, id: NodeId) -> Option<WithConstant> {
    let (&Kind::Apply(op), &[a, b]) = (&graph[id].kind, &graph[id].operands[..]) else { return None };
    let is_constant_first = matches!(graph[a].kind, Kind::Splat(_));
    let (variable, constant) = if is_constant_first { (b, &graph[a]) } else { (a, &graph[b]) };
    let source = &graph[before_conversion(graph, variable)];
    match (&source.kind, &constant.kind) {
        (&Kind::Parameter(carried), &Kind::Splat(bits))
            if !source.scalar.is_float() && source.scalar.wide() == constant.scalar =>
        {
            Some(WithConstant { op, carried, constant: constant.scalar.integer(bits), is_constant_first })
        }
        _ => None,
    }
}

/// Narrow integers are widened for each op, and its result is narrowed again.
fn before_conversion(graph: &Graph, id: NodeId) -> NodeId {
    if graph[id].kind == Kind::Apply(Op::Convert) { graph[id].operands[0] } else { id }
}
