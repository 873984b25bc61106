//! Spreads layouts from the annotated values to the others, as Shardy does, so that results are laid out alike.

use pjrt_stablehlo::ir::OpKind;
use pjrt_stablehlo::sharding::Axis;

use super::flat::{Action, Block, Flat, Node};
use super::rules::{Factor, Role};

/// A layout only ever grows, and each sweep carries it along a whole path, so few sweeps find all that matters.
const MOST_SWEEPS: usize = 8;

pub(super) fn propagate(flat: &mut Flat) {
    let body = std::mem::take(&mut flat.body);
    let mut nodes = Vec::new();
    collect(&body, &mut nodes);
    // Ops that keep their elements apart go first: following them costs nothing.
    let simple: Vec<_> = nodes.iter().copied().filter(|node| is_simple(node)).collect();
    for nodes in [simple, nodes] {
        for _ in 0..MOST_SWEEPS {
            if nodes.iter().chain(nodes.iter().rev()).filter(|node| spread(flat, node)).count() == 0 {
                break;
            }
        }
    }
    flat.body = body;
}

fn collect<'a>(block: &'a Block, nodes: &mut Vec<&'a Node>) {
    for node in &block.nodes {
        nodes.extend((!node.factors.is_empty()).then_some(node));
        node.blocks.iter().for_each(|inner| collect(inner, nodes));
    }
}

fn is_simple(node: &Node) -> bool {
    !matches!(node.action, Action::Compute(OpKind::BroadcastInDim { .. } | OpKind::DotGeneral(_)))
        && node.factors.iter().all(|factor| factor.role == Role::Parallel)
}

/// Tells whether a layout has changed.
fn spread(flat: &mut Flat, node: &Node) -> bool {
    let mut proposals: Vec<_> = node.factors.iter().map(|factor| (factor, proposal(flat, node, factor))).collect();
    // Where two factors want one axis, the larger array has its way.
    proposals.sort_by_key(|&(_, (_, weight))| std::cmp::Reverse(weight));
    let mut has_changed = false;
    for (factor, (axes, _)) in proposals {
        for &(end, d) in &factor.dimensions {
            let (value, axes) = (node.ends[end], [manual_cuts(node, end, d), &axes].concat());
            let size = flat.dims(value)[d];
            has_changed |= flat.slots[flat.slot_of[value.index()]].extend(d, size, &axes);
        }
    }
    has_changed
}

/// The longest list of axes that the factor's dimensions agree on, and the size of the array that has it.
fn proposal(flat: &Flat, node: &Node, factor: &Factor) -> (Vec<Axis>, usize) {
    let manual = if let Action::Cross(border) = &node.action { &border.manual[..] } else { &[] };
    let (mut best, mut weight): (&[Axis], _) = (&[], 0);
    for &(end, d) in &factor.dimensions {
        let value = node.ends[end];
        let axes = flat.layout(value)[d].strip_prefix(manual_cuts(node, end, d)).unwrap_or_default();
        let axes = &axes[..axes.iter().take_while(|axis| axis.is_apart_from_all(manual)).count()];
        let size = flat.dims(value).iter().fold(1_usize, |size, &along| size.saturating_mul(along));
        if !best.starts_with(axes) && (axes.starts_with(best) || size > weight) {
            (best, weight) = (axes, size);
        }
    }
    (best.to_vec(), weight)
}

fn manual_cuts(node: &Node, end: usize, d: usize) -> &[Axis] {
    match &node.action {
        Action::Cross(border) if border.outside == end => &border.cuts[d],
        _ => &[],
    }
}
