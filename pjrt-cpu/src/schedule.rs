//! The order in which a kernel's expressions are computed.

use pjrt_compiler::plan::{ExprId, ExprKind, Kernel, Store};

/// Per expression, how many levels of reductions must end before it.
pub fn stages(kernel: &Kernel) -> Vec<usize> {
    let mut stages: Vec<usize> = Vec::with_capacity(kernel.exprs.len());
    for expr in &kernel.exprs {
        let latest = expr.kind.operands().iter().map(|operand| stages[operand.index()]).max().unwrap_or(0);
        stages.push(latest + usize::from(matches!(expr.kind, ExprKind::Reduce(..))));
    }
    stages
}

/// What must be computed to have `roots`, each after its operands.
pub fn missing(
    kernel: &Kernel,
    roots: impl IntoIterator<Item = ExprId>,
    mut is_done: impl FnMut(ExprId) -> bool,
) -> Vec<ExprId> {
    let mut needed = vec![false; kernel.exprs.len()];
    roots.into_iter().for_each(|root| needed[root.index()] = true);
    let mut found = Vec::new();
    for id in (0..kernel.exprs.len() as u32).rev().map(ExprId) {
        if needed[id.index()] && !is_done(id) {
            kernel.exprs[id.index()].kind.operands().iter().for_each(|operand| needed[operand.index()] = true);
            found.push(id);
        }
    }
    found.reverse();
    found
}

pub fn operands_of_store(store: &Store) -> impl Iterator<Item = ExprId> {
    store.access.index.terms.iter().map(|term| term.0).chain([store.value])
}
