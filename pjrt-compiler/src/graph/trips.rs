//! Recognises loops whose number of trips is known.

use super::{Graph, Kind, NodeId, Value};
use crate::plan::{Op, Scalar};

/// An op on a carried value and a constant.
struct WithConstant {
    op: Op,
    carried: usize,
    constant: i128,
    is_constant_first: bool,
}

/// The number of trips of a loop that compares an integer with a constant and moves it by a constant, from a constant.
/// Nothing if the counter would wrap around.
pub(super) fn trip_count(condition: &Graph, body: &Graph, initial: &[Value]) -> Option<u64> {
    let test = with_constant(condition, condition.results[0])?;
    let next = with_constant(body, before_conversion(body, *body.results.get(test.carried)?))?;
    let scalar = initial[test.carried].scalar();
    let step = match next.op {
        _ if next.carried != test.carried || scalar == Scalar::Pred => return None,
        Op::Add => next.constant,
        Op::Sub if !next.is_constant_first => -next.constant,
        _ => return None,
    };
    // An unsigned counter too goes down when all ones are added.
    let spare_bits = 128 - scalar.bits();
    let (start, step) = (scalar.integer(initial[test.carried].as_splat()?), step << spare_bits >> spare_bits);

    // `limit < i` is `-i < -limit`.
    let sign = if test.is_constant_first { -1 } else { 1 };
    let (distance, speed) = (sign * (test.constant - start), sign * step);
    let trips = match test.op {
        Op::Lt => trips_to_pass(distance, speed)?,
        Op::Le => trips_to_pass(distance + 1, speed)?,
        Op::Ne => distance.checked_div(speed).filter(|&trips| trips >= 0 && trips * speed == distance)?,
        _ => return None,
    };
    let end = start + trips * step;
    (scalar.integer(end as u64 & scalar.mask()) == end).then_some(trips as u64)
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
