//! Lets a product add its sums to another array in place, where a kernel would do nothing else with them.

use rustc_hash::FxHashMap;

use super::{Buffers, Pending};
use crate::plan::{Action, BufferId, ExprKind, Kernel, Op, ProductAxis, Scalar};

/// A longer sum takes far more time than the addition, and a backend would have to cut it up.
const LONGEST_SUM: usize = 256;

/// Returns `steps` without the kernels that products take over. The buffers in `preserved` may not be overwritten.
pub fn fold_additions(
    buffers: &Buffers,
    steps: Vec<Pending>,
    preserved: impl Iterator<Item = BufferId>,
) -> Vec<Pending> {
    if !steps.iter().any(|step| matches!(step.step.action, Action::Product(_))) {
        return steps;
    }
    let mut uses = FxHashMap::<BufferId, usize>::default();
    let read = steps.iter().flat_map(|step| step.reads.iter().copied().chain(step.ties.iter().map(|tie| tie.0)));
    read.chain(preserved).for_each(|buffer| *uses.entry(buffer).or_default() += 1);

    let (mut kept, mut writers) = (Vec::<Pending>::with_capacity(steps.len()), FxHashMap::default());
    for mut step in steps {
        let mut at = kept.len();
        if let Action::Kernel(kernel) = &step.step.action
            && let Some((addends, scalar)) = addends(kernel, buffers, step.writes[0])
            && step.ties.is_empty()
            && addends.iter().all(|addend| uses[addend] == 1)
            // The other one has to exist when the product runs.
            && let Some((&writer, sum)) = (0..2).filter_map(|i| Some((writers.get(&addends[i])?, i))).max()
            && let Pending { step: earlier, writes, ties, .. } = &mut kept[writer]
            && let Action::Product(product) = &mut earlier.action
            && !product.accumulates
            && product.out.scalar == scalar
            && ProductAxis::count(&product.k) <= LONGEST_SUM
        {
            (product.out.buffer, product.accumulates, at) = (step.writes[0], true, writer);
            (*writes, *ties) = (step.writes.clone(), vec![(addends[1 - sum], step.writes[0])]);
            earlier.origins.append(&mut step.step.origins);
        }
        writers.extend(step.writes.iter().map(|&buffer| (buffer, at)));
        if at == kept.len() {
            kept.push(step);
        }
    }
    kept
}

/// The two arrays and their type, if the kernel only adds the whole of them to make the whole of `out`.
fn addends(kernel: &Kernel, buffers: &Buffers, out: BufferId) -> Option<([BufferId; 2], Scalar)> {
    let ([store], &[count], 1) = (&kernel.stores[..], &kernel.extents[..], kernel.outer) else { return None };
    let (sum, index) = (&kernel.exprs[store.value.index()], &store.access.index);
    let ExprKind::Apply(Op::Add, operands) = &sum.kind else { return None };
    let is_whole = |buffer| buffers.bytes(buffer) == count * sum.scalar.bytes();
    let array = |side: usize| match &kernel.exprs[operands[side].index()].kind {
        ExprKind::Load(access) if access.index == *index && is_whole(access.buffer) => Some(access.buffer),
        _ => None,
    };
    let addends = [array(0)?, array(1)?];
    (is_whole(out) && index.terms.is_empty() && addends[0] != addends[1]).then_some((addends, sum.scalar))
}
