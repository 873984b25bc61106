//! Steps that fail the launch if a run-time index of the next step is out of range.

use std::ops::RangeInclusive;

use smallvec::SmallVec;

use crate::plan::{
    Access, Action, Array, Axes, Buffer, BufferId, Effect, EffectKind, Expr, ExprId, ExprKind, Index, Kernel, Matmul,
    Op, Place, Plan, Scalar, Scatter, Step, Store,
};

/// The steps to run before `step`, which `name` describes. Their buffers are added to the plan, with no place yet.
pub fn index_tests(plan: &mut Plan, step: &Step, name: impl Fn() -> String) -> Vec<Step> {
    let tests = match &step.action {
        Action::Kernel(kernel) => kernel_tests(plan, kernel),
        Action::Matmul(matmul) => matmul_tests(plan, matmul),
        Action::Scatter(scatter) => {
            let loads = scatter.prologue.iter().flat_map(|prologue| kernel_tests(plan, &prologue.kernel));
            loads.chain([scatter_test(plan, scatter)]).collect()
        }
        _ => Vec::new(),
    };
    let mut steps = Vec::new();
    for test in tests {
        let buffers: Vec<String> = test.buffers.iter().map(|&buffer| plan.name_of(buffer)).collect();
        let message =
            format!("the checking mode stopped {}: an index into {} is out of range", name(), buffers.join(" or "));
        let failure = Effect { kind: EffectKind::Fail(message.into()), inputs: Vec::new(), outputs: Vec::new() };
        let selector = test.finish(plan, &mut steps);
        let branches = vec![Vec::new(), vec![Step::new(Action::Effect(failure))]];
        steps.push(Step::new(Action::Case { selector, branches }));
    }
    steps
}

/// An index may itself be loaded through an index. Each test loads only through those that earlier tests have passed.
fn kernel_tests(plan: &Plan, kernel: &Kernel) -> Vec<Test> {
    // Per expression, the longest chain of dynamic loads that it needs.
    let mut depths = Vec::<usize>::with_capacity(kernel.exprs.len());
    let mut accesses = Vec::<(&Access, Scalar)>::new();
    for expr in &kernel.exprs {
        let mut depth = expr.kind.operands().iter().map(|operand| depths[operand.index()]).max().unwrap_or(0);
        if let ExprKind::Load(access) = &expr.kind {
            depth += usize::from(!access.index.terms.is_empty());
            accesses.push((access, expr.scalar));
        }
        depths.push(depth);
    }
    accesses.extend(kernel.stores.iter().map(|store| (&store.access, kernel.exprs[store.value.index()].scalar)));

    let mut tests = Vec::new();
    for (access, scalar) in accesses {
        let Some(depth) = access.index.terms.iter().map(|(term, _)| depths[term.index()]).max() else { continue };
        while tests.len() <= depth {
            tests.push(Test::new(Kernel { stores: Vec::new(), ..kernel.clone() }));
        }
        tests[depth].require_inside(access, elements(plan, access.buffer, scalar));
    }
    tests
}

fn matmul_tests(plan: &Plan, matmul: &Matmul) -> Vec<Test> {
    let mut tests = Vec::new();
    for (side, operand) in [matmul.lhs, matmul.rhs].into_iter().enumerate() {
        let Some(start) = matmul.starts[side] else { continue };
        let mut lowest = matmul.offsets[side] as i64;
        let mut highest = lowest;
        for axis in [&matmul.batch, &matmul.m, &matmul.n, &matmul.k].into_iter().flatten() {
            let reach = [axis.lhs, axis.rhs][side] * (axis.extent as i64 - 1);
            lowest += reach.min(0);
            highest += reach.max(0);
        }
        let allowed = -lowest..=elements(plan, operand.buffer, operand.scalar) - 1 - highest;
        tests.push(Test::of_array(Array { buffer: start, scalar: Scalar::I64 }, 1, allowed, operand.buffer));
    }
    tests
}

fn scatter_test(plan: &Plan, scatter: &Scatter) -> Test {
    let target = scatter.targets[0];
    let reach: usize = scatter.window.iter().map(|&(extent, stride)| (extent - 1) * stride).sum();
    let end = elements(plan, target.buffer, target.scalar).min(scatter.target_elements as i64);
    // A negative start skips its window.
    Test::of_array(scatter.starts, scatter.count, i64::MIN..=end - 1 - reach as i64, target.buffer)
}

fn elements(plan: &Plan, buffer: BufferId, scalar: Scalar) -> i64 {
    i64::try_from(plan.buffers[buffer.index()].bytes / scalar.bytes()).unwrap_or(i64::MAX)
}

/// A kernel without stores, to which conditions are added.
struct Test {
    kernel: Kernel,
    /// `Pred`s that are true where an index is out of range.
    failures: Vec<ExprId>,
    /// The buffers that those indices lead into.
    buffers: Vec<BufferId>,
}

impl Test {
    fn new(kernel: Kernel) -> Self {
        Self { kernel, failures: Vec::new(), buffers: Vec::new() }
    }

    /// Tests each of `count` indices into `target`.
    fn of_array(indices: Array, count: usize, allowed: RangeInclusive<i64>, target: BufferId) -> Self {
        let extents = if count > 1 { vec![count] } else { Vec::new() };
        let index = dense_index(&extents, extents.len());
        let mut test = Self::new(Kernel { outer: extents.len(), extents, ..Kernel::default() });
        let value = test.push(ExprKind::Load(Access { buffer: indices.buffer, index }), indices.scalar);
        let value = test.widened(value);
        test.require_within(value, allowed);
        test.buffers.push(target);
        test
    }

    fn require_inside(&mut self, Access { buffer, index }: &Access, elements: i64) {
        let mut sum = match index.strided_axes() == Axes::default() {
            true => self.constant(index.offset),
            false => self.push(ExprKind::Position(Index { terms: SmallVec::new(), ..index.clone() }), Scalar::I64),
        };
        for &(term, factor) in &index.terms {
            let term = self.widened(term);
            // A term that is far out of range could wrap the sum back into it.
            let limit = i64::MAX / (index.terms.len() as i64 + 1) / factor.saturating_abs().max(1);
            self.require_within(term, -limit..=limit);
            let factor = self.constant(factor);
            let scaled = self.apply(Op::Mul, Scalar::I64, &[term, factor]);
            sum = self.apply(Op::Add, Scalar::I64, &[sum, scaled]);
        }
        self.require_within(sum, 0..=elements - 1);
        if !self.buffers.contains(buffer) {
            self.buffers.push(*buffer);
        }
    }

    fn require_within(&mut self, value: ExprId, allowed: RangeInclusive<i64>) {
        let least = self.constant(*allowed.start());
        let most = self.constant(*allowed.end());
        for operands in [[value, least], [most, value]] {
            let failure = self.apply(Op::Lt, Scalar::Pred, &operands);
            self.failures.push(failure);
        }
    }

    /// Adds the kernels to `steps`, and returns the `I32` in which they leave 1 if an index is out of range, or else 0.
    fn finish(mut self, plan: &mut Plan, steps: &mut Vec<Step>) -> BufferId {
        let mut failure = self.failures[0];
        for position in 1..self.failures.len() {
            failure = self.apply(Op::Or, Scalar::Pred, &[failure, self.failures[position]]);
        }
        let [one, zero] = [1, 0].map(|bits| self.push(ExprKind::Constant(bits), Scalar::I32));
        let flag = self.apply(Op::Select, Scalar::I32, &[failure, one, zero]);
        let mut flag = self.keep_only(flag);

        // An index that comes from a reduction, such as an argmax, needs the kernel's rows. Each then has its own flag.
        if !self.kernel.exprs.iter().any(|expr| matches!(expr.kind, ExprKind::Reduce(..))) {
            self.kernel.outer = 0;
        }
        if self.kernel.outer < self.kernel.extents.len() {
            flag = self.push(ExprKind::Reduce(Op::Max, flag), Scalar::I32);
        }
        let rows: usize = self.kernel.extents[..self.kernel.outer].iter().product();
        let flags = BufferId(plan.buffers.len() as u32);
        plan.buffers.push(Buffer { place: Place::Arena(0), bytes: rows.saturating_mul(Scalar::I32.bytes()) });
        let index = dense_index(&self.kernel.extents, self.kernel.outer);
        self.kernel.stores.push(Store { access: Access { buffer: flags, index }, value: flag });
        steps.push(Step::new(Action::Kernel(self.kernel)));
        if rows == 1 {
            return flags;
        }
        Self::of_array(Array { buffer: flags, scalar: Scalar::I32 }, rows, 0..=0, flags).finish(plan, steps)
    }

    /// Drops the expressions that `root` does not need, among them the loads under test. Returns its new position.
    fn keep_only(&mut self, root: ExprId) -> ExprId {
        let exprs = std::mem::take(&mut self.kernel.exprs);
        let mut is_needed = vec![false; exprs.len()];
        is_needed[root.index()] = true;
        for (position, expr) in exprs.iter().enumerate().rev() {
            if is_needed[position] {
                for operand in expr.kind.operands() {
                    is_needed[operand.index()] = true;
                }
            }
        }
        let mut names = Vec::with_capacity(exprs.len());
        for (mut expr, is_needed) in exprs.into_iter().zip(is_needed) {
            names.push(ExprId(self.kernel.exprs.len() as u32));
            if is_needed {
                expr.kind.rename_operands(|operand| names[operand.index()]);
                self.kernel.exprs.push(expr);
            }
        }
        names[root.index()]
    }

    fn widened(&mut self, index: ExprId) -> ExprId {
        let is_wide = self.kernel.exprs[index.index()].scalar == Scalar::I64;
        if is_wide { index } else { self.apply(Op::Convert, Scalar::I64, &[index]) }
    }

    fn constant(&mut self, value: i64) -> ExprId {
        self.push(ExprKind::Constant(value as u64), Scalar::I64)
    }

    fn apply(&mut self, op: Op, scalar: Scalar, operands: &[ExprId]) -> ExprId {
        self.push(ExprKind::Apply(op, SmallVec::from_slice(operands)), scalar)
    }

    fn push(&mut self, kind: ExprKind, scalar: Scalar) -> ExprId {
        let axes = self.kernel.axes_of_expr(&kind);
        self.kernel.exprs.push(Expr { kind, scalar, axes });
        ExprId(self.kernel.exprs.len() as u32 - 1)
    }
}

/// The row-major index over the first `count` axes.
fn dense_index(extents: &[usize], count: usize) -> Index {
    let mut index = Index::dense(&extents[..count]);
    index.strides.resize(extents.len(), 0);
    index
}
