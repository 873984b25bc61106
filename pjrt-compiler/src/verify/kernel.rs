//! The rules of a fused kernel.

use super::fault::{Checked, require};
use super::footprint::{Axis, Footprint, Mode, Start, Use};
use super::types::{check_expr, is_index};
use crate::plan::{Access, Axes, ExprKind, Index, Kernel, Plan, Scalar, Store};

pub fn uses<'p>(plan: &Plan, kernel: &'p Kernel) -> Checked<Vec<Use<'p>>> {
    let rank = kernel.extents.len();
    require!(kernel.outer <= rank && rank < u128::BITS as usize, Form, "it has too few or too many axes");
    require!(kernel.extents.iter().all(|&extent| extent >= 2), Form, "an axis is shorter than 2");
    let reduces = kernel.exprs.iter().any(|expr| matches!(expr.kind, ExprKind::Reduce(..)));
    require!(reduces || kernel.outer == rank, Form, "it has inner axes, but no reduction");

    let mut uses = Vec::new();
    for (position, expr) in kernel.exprs.iter().enumerate() {
        check_expr(&kernel.exprs, position)?;
        require!(!matches!(expr.kind, ExprKind::Parameter(_)), Form, "a kernel has no parameters");
        if let ExprKind::Position(index) | ExprKind::Load(Access { index, .. }) = &expr.kind {
            check_strides(kernel, index)?;
        }
        let axes = kernel.axes_of_expr(&expr.kind);
        require!(includes(expr.axes, axes), Form, "expression {position} varies along an axis that it does not name");
        if let ExprKind::Load(access) = &expr.kind {
            uses.push(access_use(plan, kernel, access, expr.scalar, Mode::Read)?);
        }
    }
    for store in &kernel.stores {
        uses.push(store_use(plan, kernel, store)?);
    }
    Ok(uses)
}

fn includes(set: Axes, subset: Axes) -> bool {
    set | subset == set
}

fn first_axes(count: usize) -> Axes {
    Axes((1 << count) - 1)
}

fn check_strides(kernel: &Kernel, index: &Index) -> Checked {
    require!(index.strides.len() == kernel.extents.len(), Form, "an index does not have one stride per axis");
    Ok(())
}

fn store_use<'p>(plan: &Plan, kernel: &Kernel, Store { access, value }: &'p Store) -> Checked<Use<'p>> {
    let name = || plan.name_of(access.buffer);
    require!(value.index() < kernel.exprs.len(), Form, "the store to {} has no value", name());
    for (term, _) in &access.index.terms {
        let is_typed = kernel.exprs.get(term.index()).is_some_and(|term| is_index(term.scalar));
        require!(is_typed, Types, "a term of the store to {} is not an index", name());
    }
    let value = &kernel.exprs[value.index()];
    check_strides(kernel, &access.index)?;
    let axes = kernel.axes_of(&access.index);
    let stored = access_use(plan, kernel, access, value.scalar, Mode::Write)?;
    let follows_axes = axes == first_axes(kernel.extents.len()) || axes == first_axes(kernel.outer);
    require!(
        follows_axes && includes(axes, value.axes) && stored.footprint.is_distinct,
        Aliasing,
        "it stores to an element of {} more than once",
        name()
    );
    Ok(stored)
}

fn access_use<'p>(plan: &Plan, kernel: &Kernel, access: &'p Access, scalar: Scalar, mode: Mode) -> Checked<Use<'p>> {
    let Access { buffer, index } = access;
    let start = if index.terms.is_empty() { Start::At(index.offset.into()) } else { Start::Dynamic };
    let axes = kernel.extents.iter().zip(&index.strides).map(|(&extent, &stride)| Axis { extent, stride });
    let footprint = Footprint::strided(plan, *buffer, scalar.bytes(), start, axes)?;
    // An element that several points of the kernel visit cannot be updated in place.
    let is_visited_once = index.strides.iter().all(|&stride| stride != 0);
    Ok(Use { buffer: *buffer, mode, footprint, index: is_visited_once.then_some(index) })
}
