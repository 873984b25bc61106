//! Lets a product do the kernel after it, where that only adds a bias to its result, applies a ReLU or narrows it.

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
        let Some(Epilogue { out, bias, relu }) = epilogue(product, kernel) else { return false };
        let (sum, destination) = (buffers.root(product.out.buffer), buffers.root(out.buffer));
        let is_sum_dead = sum == destination || (uses[sum.index()] == 2 && buffers.fixed[sum.index()].is_none());
        let mut operands = [product.lhs.buffer, product.rhs.buffer].into_iter().chain(bias);
        if !is_sum_dead || operands.any(|operand| [sum, destination].contains(&buffers.root(operand))) {
            return false;
        }
        (product.out, product.bias, product.relu) = (out, bias, relu);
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

/// What a product would take over.
struct Epilogue {
    out: Array,
    bias: Option<BufferId>,
    relu: bool,
}

/// Matches `narrow(max(sum + bias, 0))`, in which each op may be absent. Only a wide result takes a bias. A ReLU gives
/// the same before and after rounding, so a sum that is narrow already may be widened for it.
fn epilogue(product: &Product, kernel: &Kernel) -> Option<Epilogue> {
    let [store] = &kernel.stores[..] else { return None };
    let [batch, m, n] = [&product.batch, &product.m, &product.n].map(|axes| ProductAxis::count(axes));
    let is_dense = kernel.points() == batch * m * n && steps_through(kernel, &store.access, batch * m * n);
    if !is_dense || kernel.outer < kernel.extents.len() || product.bias.is_some() || product.relu {
        return None;
    }
    let expr = |id: ExprId| &kernel.exprs[id.index()];
    let operands = |id, wanted: Op| match &expr(id).kind {
        ExprKind::Apply(op, operands) if *op == wanted => Some(&operands[..]),
        _ => None,
    };
    // Both orders of a binary op's operands.
    let pairs = |id, op| operands(id, op).into_iter().flat_map(|pair| [(pair[0], pair[1]), (pair[1], pair[0])]);
    let load = |id| if let ExprKind::Load(access) = &expr(id).kind { Some(access) } else { None };
    let is_sum = |id| {
        let is_own = |load: &Access| load.buffer == product.out.buffer && load.index == store.access.index;
        load(id).is_some_and(is_own) && expr(id).scalar == product.out.scalar
    };

    let out = Array { buffer: store.access.buffer, scalar: expr(store.value).scalar };
    let is_wide = out.scalar == Scalar::F32;
    let value = if is_wide { store.value } else { operands(store.value, Op::Convert)?[0] };
    if expr(value).scalar != Scalar::F32 || !(is_wide || out.scalar == product.lhs.scalar) {
        return None;
    }
    let is_zero = |id| expr(operands(id, Op::Convert).map_or(id, |narrow| narrow[0])).kind == ExprKind::Constant(0);
    let rectified = pairs(value, Op::Max).find(|&(_, zero)| batch == 1 && is_zero(zero));
    let (value, relu) = rectified.map_or((value, false), |(value, _)| (value, true));
    let is_widened_sum = !is_wide && operands(value, Op::Convert).is_some_and(|narrow| is_sum(narrow[0]));
    if (is_sum(value) || is_widened_sum) && (relu || !is_wide) {
        return Some(Epilogue { out, bias: None, relu });
    }
    let (_, bias) = pairs(value, Op::Add).find(|&(sum, _)| is_sum(sum) && is_wide && batch == 1 && n > 1)?;
    let bias = load(bias).filter(|bias| steps_through(kernel, bias, n))?;
    Some(Epilogue { out, bias: Some(bias.buffer), relu })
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
