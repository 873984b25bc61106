//! Puts the tests of indices and the fills of fresh memory before each step.

use rustc_hash::FxHashSet;

use super::indices::index_tests;
use crate::plan::{Access, Action, Axes, BufferId, Expr, ExprId, ExprKind, Index, Kernel, Plan, Scalar, Step, Store};
use crate::verify::{Mode, StepPath, uses};

/// The plan has been verified.
pub fn add_checks(plan: &mut Plan) {
    let mut steps = std::mem::take(&mut plan.steps);
    Rewriter { plan, path: StepPath::default(), started: FxHashSet::default() }.block(&mut steps);
    plan.steps = steps;
}

struct Rewriter<'p> {
    plan: &'p mut Plan,
    path: StepPath,
    /// The buffers that an earlier step has written or taken over.
    started: FxHashSet<BufferId>,
}

impl Rewriter<'_> {
    fn block(&mut self, steps: &mut Vec<Step>) {
        for (position, mut step) in std::mem::take(steps).into_iter().enumerate() {
            steps.extend(index_tests(self.plan, &step, || self.path.describe(position, &step)));
            self.started.extend(step.before.iter().map(|handover| handover.to));
            steps.extend(self.fills(&step.action).into_iter().map(|fill| Step::new(Action::Kernel(fill))));
            for (number, block) in step.action.blocks_mut().into_iter().enumerate() {
                self.path.enter(position, number);
                self.block(block);
                self.path.leave();
            }
            steps.push(step);
        }
    }

    /// One kernel per buffer whose life begins at this action.
    fn fills(&mut self, action: &Action) -> Vec<Kernel> {
        let uses = uses(self.plan, action).expect("the plan has been verified");
        let reads = uses.iter().filter(|read| read.mode != Mode::Write);
        let needed: FxHashSet<_> = reads.map(|read| self.plan.place(read.buffer)).collect();
        let mut fills = Vec::new();
        for write in uses.iter().filter(|write| write.mode == Mode::Write) {
            let is_fresh = self.started.insert(write.buffer) && !needed.contains(&self.plan.place(write.buffer));
            if is_fresh && !matches!(action, Action::Copy { .. }) {
                let bytes = self.plan.buffers[write.buffer.index()].bytes;
                fills.push(fill(write.buffer, bytes, write.footprint.element_bytes));
            }
        }
        fills
    }
}

/// Sets every bit of a buffer, which is NaN in each float type and so spreads to whatever is computed from it.
fn fill(buffer: BufferId, bytes: usize, element_bytes: usize) -> Kernel {
    let is_suitable = |scalar: &Scalar| scalar.bytes() <= element_bytes && bytes.is_multiple_of(scalar.bytes());
    let scalar = [Scalar::U64, Scalar::U32, Scalar::U16].into_iter().find(is_suitable).unwrap_or(Scalar::U8);
    let count = bytes / scalar.bytes();
    let extents = if count > 1 { vec![count] } else { Vec::new() };
    let index = Index { strides: extents.iter().map(|_| 1).collect(), ..Index::default() };
    Kernel {
        outer: extents.len(),
        extents,
        exprs: vec![Expr { kind: ExprKind::Constant(scalar.mask()), scalar, axes: Axes::default() }],
        stores: vec![Store { access: Access { buffer, index }, value: ExprId(0) }],
    }
}
