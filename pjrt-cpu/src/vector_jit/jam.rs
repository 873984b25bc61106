//! Unroll and jam: a turn takes a few neighbouring rows at once, which share their loads.
//!
//! ```text
//! before   for x in 0..56:      for c:  y[x, c] = a[x, c] × w[0, c] + a[x + 1, c] × w[1, c]
//! after    for x in 0, 4, …:    for c:  the same for x to x + 3, from 5 loads of a and 2 of w, and not 8 and 8
//! ```
//!
//! Values of the outer loops wait in memory, so this is how the weights of a depthwise convolution, or the statistics of a
//! batch normalisation, come to serve several results from one register. Every result has the same ops in the same order.

use pjrt_compiler::plan::{Access, Expr, ExprId, ExprKind, Index, Kernel, Store};
use rustc_hash::FxHashMap;

use super::layout::{Layout, TOTAL_REGISTERS};
use super::routine::is_call;

/// The rows in a turn, with the best number first. It must divide the axis.
const ROWS: [usize; 6] = [4, 5, 6, 7, 3, 2];
/// The most vectors of all its rows that a turn of fewer rows is widened to.
const VECTORS: usize = 6;
/// With fewer shared loads than this, a kernel is bound by something else, unless it only multiplies and sums.
const FEWEST_SHARED_LOADS: usize = 4;
/// A shorter kernel does not repay the longer code.
const FEWEST_POINTS: usize = 512;

/// The kernel with several rows in each turn, and its layout. `None` if the rows share too little.
pub fn jammed(kernel: &Kernel, layout: &Layout) -> Option<(Kernel, Layout)> {
    // Along an inner axis, the width of a turn would decide the order of a sum.
    let vector = layout.vector.filter(|&axis| axis < kernel.outer && layout.columns.is_none())?;
    let is_reduction = kernel.outer < kernel.extents.len();
    let calls = kernel.exprs.iter().any(|expr| is_call(kernel, expr));
    if calls || kernel.points() < FEWEST_POINTS {
        return None;
    }
    let totals = kernel.exprs.iter().filter(|expr| matches!(expr.kind, ExprKind::Reduce(..))).count();
    let is_innermost_load = |expr: &&Expr| {
        matches!(expr.kind, ExprKind::Load(_))
            && layout.is_vector(expr.axes)
            && layout.level(expr.axes) == layout.order.len()
    };
    let loads: Vec<&Expr> = kernel.exprs.iter().filter(is_innermost_load).collect();
    for &axis in layout.order[..kernel.outer].iter().rev().filter(|&&axis| axis != vector) {
        let shared = loads.iter().filter(|load| !load.axes.contains(axis)).count();
        let sums_products = is_reduction && shared > 0 && 2 * shared >= loads.len();
        let fits = |rows: &usize| kernel.extents[axis].is_multiple_of(*rows) && rows * totals <= TOTAL_REGISTERS;
        if let Some(rows) = ROWS.into_iter().find(fits)
            && (shared >= FEWEST_SHARED_LOADS || sums_products)
        {
            let vectors = (VECTORS / rows / totals.max(1)).max(1);
            let width = layout.width.min(vectors * layout.lanes());
            return Some((with_rows(kernel, axis, rows), Layout { width, is_jammed: true, ..layout.clone() }));
        }
    }
    None
}

/// Each expression is followed by its copies for the other rows, so that they wait for their results together.
pub fn with_rows(kernel: &Kernel, axis: usize, rows: usize) -> Kernel {
    let mut jammed = Kernel { extents: kernel.extents.clone(), outer: kernel.outer, ..Kernel::default() };
    jammed.extents[axis] /= rows;
    // For each row, the new names of the expressions so far.
    let mut names = vec![Vec::<ExprId>::new(); rows];
    let index = |index: &Index, row: usize, names: &[ExprId]| {
        let mut moved = index.clone();
        moved.offset = index.offset.wrapping_add(index.strides[axis].wrapping_mul(row as i64));
        moved.strides[axis] = index.strides[axis].wrapping_mul(rows as i64);
        for (term, _) in &mut moved.terms {
            *term = names[term.index()];
        }
        moved
    };
    let access =
        |own: &Access, row, names: &[ExprId]| Access { buffer: own.buffer, index: index(&own.index, row, names) };

    let mut known = FxHashMap::<Expr, ExprId>::default();
    for expr in &kernel.exprs {
        for (row, names) in names.iter_mut().enumerate() {
            let kind = match &expr.kind {
                ExprKind::Position(own) => ExprKind::Position(index(own, row, names)),
                ExprKind::Load(own) => ExprKind::Load(access(own, row, names)),
                ExprKind::Apply(op, operands) => {
                    ExprKind::Apply(*op, operands.iter().map(|id| names[id.index()]).collect())
                }
                ExprKind::Reduce(op, value) => ExprKind::Reduce(*op, names[value.index()]),
                ExprKind::Constant(_) | ExprKind::Parameter(_) => expr.kind.clone(),
            };
            names.push(*known.entry(Expr { kind, ..*expr }).or_insert_with_key(|new| {
                jammed.exprs.push(new.clone());
                ExprId(jammed.exprs.len() as u32 - 1)
            }));
        }
    }
    for (row, names) in names.iter().enumerate() {
        for store in &kernel.stores {
            jammed.stores.push(Store { access: access(&store.access, row, names), value: names[store.value.index()] });
        }
    }
    jammed
}
