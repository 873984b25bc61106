//! Lets a product do the kernel after it, where that only adds a bias to its result or narrows it.

use super::Buffers;
use crate::plan::{Access, Action, Array, BufferId, ExprId, ExprKind, Kernel, Op, Product, ProductAxis, Scalar, Step};

/// For plain products, whose results are dense.
pub fn fold_epilogues(buffers: &mut Buffers, steps: &mut Vec<Step>) {
    let mut uses = vec![0; buffers.bytes.len()];
    count_uses(buffers, steps, &mut uses);
    fold(buffers, steps, &uses);
}

/// How often each root is named.
fn count_uses(buffers: &mut Buffers, steps: &[Step], uses: &mut [usize]) {
    for step in steps {
        step.action.for_each_buffer(|buffer| uses[buffers.root(buffer).index()] += 1);
        step.action.blocks().into_iter().for_each(|block| count_uses(buffers, block, uses));
    }
}

fn fold(buffers: &mut Buffers, steps: &mut Vec<Step>, uses: &[usize]) {
    steps.dedup_by(|second, first| {
        let (Action::Product(product), Action::Kernel(kernel)) = (&mut first.action, &second.action) else {
            return false;
        };
        let Some((out, bias)) = epilogue(product, kernel) else { return false };
        let (sum, destination) = (buffers.root(product.out.buffer), buffers.root(out.buffer));
        let is_sum_dead = sum == destination || (uses[sum.index()] == 2 && buffers.fixed[sum.index()].is_none());
        let mut operands = [product.lhs.buffer, product.rhs.buffer].into_iter().chain(bias);
        if !is_sum_dead || operands.any(|operand| [sum, destination].contains(&buffers.root(operand))) {
            return false;
        }
        (product.out, product.bias) = (out, bias);
        first.origins.append(&mut second.origins);
        true
    });
    for step in steps {
        match &mut step.action {
            Action::Repeat { body, .. } => fold(buffers, body, uses),
            Action::While { condition, body, .. } => {
                [condition, body].into_iter().for_each(|block| fold(buffers, block, uses))
            }
            Action::Case { branches, .. } => branches.iter_mut().for_each(|branch| fold(buffers, branch, uses)),
            _ => {}
        }
    }
}

/// Where the product would write, and the bias that it would add.
fn epilogue(product: &Product, kernel: &Kernel) -> Option<(Array, Option<BufferId>)> {
    let [store] = &kernel.stores[..] else { return None };
    let [batch, m, n] = [&product.batch, &product.m, &product.n].map(|axes| ProductAxis::count(axes));
    let is_dense = kernel.points() == batch * m * n && steps_through(kernel, &store.access, batch * m * n);
    if !is_dense || kernel.outer < kernel.extents.len() || product.out.scalar != Scalar::F32 || product.bias.is_some() {
        return None;
    }
    let load = |id: ExprId| match &kernel.exprs[id.index()] {
        crate::plan::Expr { kind: ExprKind::Load(access), scalar: Scalar::F32, .. } => Some(access),
        _ => None,
    };
    let is_sum =
        |id| load(id).is_some_and(|load| load.buffer == product.out.buffer && load.index == store.access.index);
    let value = &kernel.exprs[store.value.index()];
    let out = Array { buffer: store.access.buffer, scalar: value.scalar };
    match &value.kind {
        ExprKind::Apply(Op::Convert, operands) if is_sum(operands[0]) && value.scalar == product.lhs.scalar => {
            Some((out, None))
        }
        ExprKind::Apply(Op::Add, operands) if batch == 1 && n > 1 => {
            let sum = operands.iter().position(|&operand| is_sum(operand))?;
            let bias = load(operands[1 - sum]).filter(|bias| steps_through(kernel, bias, n))?;
            Some((out, Some(bias.buffer)))
        }
        _ => None,
    }
}

/// Whether the kernel's points, in row-major order, go through the first `count` elements again and again.
fn steps_through(kernel: &Kernel, Access { index, .. }: &Access, count: usize) -> bool {
    let mut covered = 1;
    let is_in_order = kernel.extents.iter().zip(&index.strides).rev().all(|(&extent, &stride)| {
        let expected = if covered < count { covered } else { 0 };
        covered *= if covered < count { extent } else { 1 };
        stride == expected as i64
    });
    is_in_order && covered == count && index.offset == 0 && index.terms.is_empty()
}
