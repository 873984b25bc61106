//! The order in which a kernel's expressions are computed.

use pjrt_compiler::plan::{ExprId, ExprKind, Kernel};

use super::tiling::{Span, Tiling};

/// Expressions of one span that are computed together.
pub struct Group {
    pub span: Span,
    /// Whether they are one piece of generated code, and not an instruction each.
    pub is_fused: bool,
    pub exprs: Vec<ExprId>,
}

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
    is_done: impl Fn(ExprId) -> bool,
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

/// Gathers ops that can be fused into few groups, each op as late as it can be, so that few values wait in memory.
pub fn groups(kernel: &Kernel, tiling: &Tiling, exprs: &[ExprId], can_fuse: impl Fn(ExprId) -> bool) -> Vec<Group> {
    let span = |id: ExprId| tiling.span(kernel.exprs[id.index()].axes);
    // Counted back from the end of each span. Even depths are fused.
    let mut depths = vec![0usize; kernel.exprs.len()];
    for &id in exprs.iter().rev() {
        let depth = depths[id.index()] + usize::from(depths[id.index()].is_multiple_of(2) != can_fuse(id));
        depths[id.index()] = depth;
        for operand in kernel.exprs[id.index()].kind.operands().into_iter().filter(|&operand| span(operand) == span(id))
        {
            depths[operand.index()] = depths[operand.index()].max(depth);
        }
    }
    let key = |id: &ExprId| (span(*id), std::cmp::Reverse(depths[id.index()]));
    let mut ordered = exprs.to_vec();
    ordered.sort_by_key(key);
    let group = |exprs: &[ExprId]| Group { span: span(exprs[0]), is_fused: can_fuse(exprs[0]), exprs: exprs.to_vec() };
    ordered.chunk_by(|a, b| key(a) == key(b)).map(group).collect()
}
