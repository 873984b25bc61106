//! Drops the clamps and the tests of indices that cannot matter, given the range of a loop's counters.
//!
//! ```text
//! before   for i in 0..100 { x[min(max(i, 0), 99)] += 1 }
//! after    for i in 0..100 { x[i] += 1 }
//! ```
//!
//! Kernels check no bounds, so a range here must hold in every iteration. Ranges start from the counters, or from the
//! condition that has just held, and go through each op by interval arithmetic in 128 bits. An interval that leaves its
//! type might have wrapped around, and is replaced by the whole type. An op is dropped only if it is certain to give one
//! of its operands.

use crate::graph::node::{Graph, Kind, Node, NodeId, Program};
use crate::plan::{Op, Scalar};

/// The least and the greatest value of any element of an integer or `Pred` array.
pub(in crate::graph) type Bounds = (i128, i128);

const TRUE: Option<Bounds> = Some((1, 1));
const FALSE: Option<Bounds> = Some((0, 0));

pub(in crate::graph) fn whole(scalar: Scalar) -> Option<Bounds> {
    match scalar {
        _ if scalar.is_float() => None,
        Scalar::Pred => Some((0, 1)),
        _ if scalar.is_signed() => Some((-1 << (scalar.bits() - 1), (1 << (scalar.bits() - 1)) - 1)),
        _ => Some((0, scalar.mask().into())),
    }
}

/// The same bounds if the type holds both, so that nothing has wrapped around.
pub(in crate::graph) fn fit(bounds: Bounds, scalar: Scalar) -> Option<Bounds> {
    let (least, most) = whole(scalar)?;
    [bounds.0, bounds.1].iter().all(|bound| (least..=most).contains(bound)).then_some(bounds)
}

/// The body, given the bounds of its first parameters. `None` if they change nothing.
pub(in crate::graph) fn simplified(body: &Graph, program: &Program, parameters: &[Option<Bounds>]) -> Option<Graph> {
    // Element-wise ops and the pieces of updates take any node. Other users were built for the kind of node that they
    // have, so only another computed array may replace it: a view under a view, say, should have been folded.
    let mut takes_any = vec![true; body.nodes.len()];
    for node in body.nodes.iter().filter(|node| !matches!(node.kind, Kind::Apply(_))) {
        for (position, operand) in node.operands.iter().enumerate() {
            takes_any[operand.index()] &= position == 1 && matches!(node.kind, Kind::Update(_));
        }
    }

    let mut bounds = Vec::<Option<Bounds>>::new();
    let mut names = Vec::<NodeId>::new();
    for id in body.ids() {
        let node = body[id].renamed(&names);
        let of_operand = |operand: usize| bounds[node.operands[operand].index()];
        let same = same_as(&node, of_operand).map(|operand| node.operands[operand]);
        let range = match (same, &node.kind) {
            (Some(same), _) => bounds[same.index()],
            (None, &Kind::Parameter(index)) => parameters.get(index).copied().flatten(),
            (None, _) => range(&node, of_operand).and_then(|range| fit(range, node.scalar)),
        };
        bounds.push(range.or(whole(node.scalar)));
        let may_replace =
            |other: &NodeId| takes_any[id.index()] || matches!(body[*other].kind, Kind::Apply(_) | Kind::Parameter(_));
        names.push(same.filter(may_replace).unwrap_or(id));
    }
    body.ids().any(|id| names[id.index()] != id).then(|| without_dead_nodes(body, program, &names))
}

/// The operand that an op is certain to give.
fn same_as(node: &Node, bounds: impl Fn(usize) -> Option<Bounds>) -> Option<usize> {
    let greater = || {
        let (a, b) = (bounds(0)?, bounds(1)?);
        (a.0 >= b.1).then_some(0).or((b.0 >= a.1).then_some(1))
    };
    let other_than = |neutral| (0..2).find(|&operand| bounds(1 - operand) == neutral);
    match node.kind {
        Kind::Apply(Op::Select) => bounds(0).filter(|known| known.0 == known.1).map(|known| 2 - known.0 as usize),
        Kind::Apply(Op::Max) => greater(),
        Kind::Apply(Op::Min) => greater().map(|operand| 1 - operand),
        Kind::Apply(Op::And) if node.scalar == Scalar::Pred => other_than(TRUE),
        Kind::Apply(Op::Or) if node.scalar == Scalar::Pred => other_than(FALSE),
        _ => None,
    }
}

/// The bounds of a node if it does not wrap around.
fn range(node: &Node, bounds: impl Fn(usize) -> Option<Bounds>) -> Option<Bounds> {
    let op = match node.kind {
        Kind::Splat(bits) if !node.scalar.is_float() => return Some([node.scalar.integer(bits); 2].into()),
        Kind::Iota(dimension) => return Some((0, node.dims[dimension] as i128 - 1)),
        Kind::View(_) | Kind::Apply(Op::Convert) => return bounds(0),
        Kind::Apply(Op::Eq) if node.operands[0] == node.operands[1] => return bounds(0).and(TRUE),
        Kind::Apply(Op::Select) => return bounds(1).zip(bounds(2)).map(|(a, b)| (a.0.min(b.0), a.1.max(b.1))),
        Kind::Apply(op) if node.operands.len() == 2 => op,
        _ => return None,
    };
    let (a, b) = (bounds(0)?, bounds(1)?);
    let truth = |always: bool, never: bool| if always { TRUE } else { FALSE.filter(|_| never) };
    match op {
        Op::Add => Some((a.0 + b.0, a.1 + b.1)),
        Op::Sub => Some((a.0 - b.1, a.1 - b.0)),
        Op::Mul if a.0 >= 0 && b.0 >= 0 => Some((a.0.checked_mul(b.0)?, a.1.checked_mul(b.1)?)),
        Op::Div if a.0 >= 0 && b.0 > 0 => Some((a.0 / b.1, a.1 / b.0)),
        Op::Rem if a.0 >= 0 && b.0 > 0 => Some((0, a.1.min(b.1 - 1))),
        Op::And => [a, b].into_iter().filter(|mask| mask.0 >= 0).map(|mask| (0, mask.1)).min(),
        Op::Max => Some((a.0.max(b.0), a.1.max(b.1))),
        Op::Min => Some((a.0.min(b.0), a.1.min(b.1))),
        Op::Lt => truth(a.1 < b.0, a.0 >= b.1),
        Op::Le => truth(a.1 <= b.0, a.0 > b.1),
        _ => None,
    }
}

/// `names` says which node stands for each.
fn without_dead_nodes(body: &Graph, program: &Program, names: &[NodeId]) -> Graph {
    let mut live = vec![false; body.nodes.len()];
    for result in &body.results {
        live[names[result.index()].index()] = true;
    }
    for id in body.ids().rev() {
        live[id.index()] |= program.is_ordered(&body[id]);
        if live[id.index()] {
            for operand in &body[id].operands {
                live[names[operand.index()].index()] = true;
            }
        }
    }
    let mut kept = Graph::default();
    let mut places = Vec::<NodeId>::with_capacity(body.nodes.len());
    for id in body.ids() {
        let place = if live[id.index()] {
            kept.push(body[id].renamed(&places), body.origins[id.index()])
        } else {
            places.get(names[id.index()].index()).copied().unwrap_or(id)
        };
        places.push(place);
    }
    Graph { results: body.results.iter().map(|result| places[result.index()]).collect(), ..kept }
}
