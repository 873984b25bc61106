//! What each pass over a row does, and which values are kept from one pass for a later one.

use pjrt_compiler::plan::{ExprId, ExprKind, Kernel};

use super::layout::{Layout, elements};
use crate::schedule;

/// A value that takes more additions than this is kept, and not computed again.
const CHEAP: u32 = 3;
const MOST_KEPT_BYTES: f64 = 256e3;

/// One run through the inner axes.
#[derive(Default)]
pub struct Pass {
    /// Each with the value that it reduces.
    pub reductions: Vec<(ExprId, ExprId)>,
    pub stores: Vec<usize>,
}

impl Pass {
    pub fn roots(&self, kernel: &Kernel) -> impl Iterator<Item = ExprId> {
        let stored = self.stores.iter().flat_map(|&store| schedule::operands_of_store(&kernel.stores[store]));
        self.reductions.iter().map(|pair| pair.1).chain(stored)
    }
}

/// The passes of the reductions, then that of the stores along the row. Also returns the other stores.
pub fn passes(kernel: &Kernel) -> (Vec<Pass>, Pass) {
    let mut passes = Vec::<Pass>::new();
    for ((id, expr), stage) in (0..).map(ExprId).zip(&kernel.exprs).zip(schedule::stages(kernel)) {
        if let ExprKind::Reduce(_, value) = expr.kind {
            passes.resize_with(passes.len().max(stage), Pass::default);
            passes[stage - 1].reductions.push((id, value));
        }
    }
    let is_inner = |&store: &usize| kernel.stores[store].access.index.strided_axes().intersects(kernel.inner_axes());
    let (inner, outer): (Vec<usize>, _) = (0..kernel.stores.len()).partition(is_inner);
    passes.extend((!inner.is_empty()).then(|| Pass { stores: inner, ..Pass::default() }));
    (passes, Pass { stores: outer, ..Pass::default() })
}

/// The pass that is the first to need the most arithmetic, if there are several.
pub fn slowest(kernel: &Kernel, passes: &[Pass]) -> Option<usize> {
    let mut is_done = vec![false; kernel.exprs.len()];
    let cost = |pass: &Pass| {
        let mut sum = 0;
        for id in schedule::missing(kernel, pass.roots(kernel), |id| is_done[id.index()]) {
            let expr = &kernel.exprs[id.index()];
            is_done[id.index()] = true;
            sum += if let (ExprKind::Apply(op, _), true) = (&expr.kind, expr.axes.intersects(kernel.inner_axes())) {
                op.cost()
            } else {
                0
            };
        }
        sum
    };
    passes.iter().filter(|_| passes.len() > 1).map(cost).enumerate().max_by_key(|pass| pass.1).map(|pass| pass.0)
}

/// Per expression that is kept, the pass that computes it.
pub fn kept(kernel: &Kernel, layout: &Layout, passes: &[Pass]) -> Vec<Option<usize>> {
    let mut kept = vec![None; kernel.exprs.len()];
    let Some(axis) = layout.vector.filter(|_| passes.len() > 1) else { return kept };
    let lane_axis = if layout.columns.is_some() { kernel.extents.len() - 1 } else { axis };
    let is_innermost = |id: ExprId| layout.level(kernel.exprs[id.index()].axes) == layout.order.len();
    let mut costs = Vec::<u32>::with_capacity(kernel.exprs.len());
    for expr in &kernel.exprs {
        let own = match &expr.kind {
            ExprKind::Apply(op, _) => op.cost(),
            ExprKind::Load(access) if access.index.strides[lane_axis].abs() > 1 || !access.index.terms.is_empty() => 8,
            _ => 0,
        };
        let operands = expr.kind.operands().into_iter().filter(|&operand| is_innermost(operand));
        costs.push(operands.fold(own, |sum, operand| sum.saturating_add(costs[operand.index()])));
    }
    let row = elements(kernel, kernel.inner_axes()) * if axis < kernel.outer { layout.width as f64 } else { 1.0 };
    let (mut first_passes, mut bytes) = (vec![None; kernel.exprs.len()], 0.0);
    for (number, pass) in passes.iter().enumerate() {
        let is_at_hand = |id: ExprId| {
            let (expr, at) = (&kernel.exprs[id.index()], id.index());
            let more = bytes + row * expr.scalar.bytes() as f64;
            if kept[at].is_none() && costs[at] > CHEAP && layout.is_vector(expr.axes) && more <= MOST_KEPT_BYTES {
                kept[at] = first_passes[at];
                bytes = if kept[at].is_some() { more } else { bytes };
            }
            kept[at].is_some() || !is_innermost(id)
        };
        for id in schedule::missing(kernel, pass.roots(kernel), is_at_hand) {
            first_passes[id.index()].get_or_insert(number);
        }
    }
    kept
}
