//! Copies and matmuls as fused kernels. Unlike a copy by the driver, a kernel takes pinned and device memory alike.

use std::borrow::Cow;

use pjrt_compiler::plan::{
    Access, Action, Axes, BufferId, Epilogue, Expr, ExprId, ExprKind, Index, Kernel, Matmul, MatmulAxis, Op, Scalar,
    Store,
};

/// The action as a kernel, if it can be one.
pub(super) fn as_kernel(action: &Action) -> Option<Cow<'_, Kernel>> {
    match action {
        Action::Kernel(kernel) => Some(Cow::Borrowed(kernel)),
        &Action::Copy { from, to, bytes } if bytes > 0 => Some(Cow::Owned(copy(from, to, bytes))),
        Action::Matmul(matmul) => Some(Cow::Owned(reduction(matmul))),
        _ => None,
    }
}

fn push(kernel: &mut Kernel, kind: ExprKind, scalar: Scalar) -> ExprId {
    let own = if let ExprKind::Load(access) = &kind { access.index.strided_axes() } else { Axes::default() };
    let mut axes = kind.operands().iter().fold(own, |axes, operand| axes | kernel.exprs[operand.index()].axes);
    if matches!(kind, ExprKind::Reduce(..)) {
        axes.0 &= !kernel.inner_axes().0;
    }
    kernel.exprs.push(Expr { kind, scalar, axes });
    ExprId(kernel.exprs.len() as u32 - 1)
}

fn copy(from: BufferId, to: BufferId, bytes: usize) -> Kernel {
    let word =
        [Scalar::U32, Scalar::U16].into_iter().find(|word| bytes.is_multiple_of(word.bytes())).unwrap_or(Scalar::U8);
    let extents: Vec<_> = Some(bytes / word.bytes()).filter(|&words| words > 1).into_iter().collect();
    let index = Index { strides: extents.iter().map(|_| 1).collect(), ..Index::default() };
    let mut kernel = Kernel { outer: extents.len(), extents, ..Kernel::default() };
    let value = push(&mut kernel, ExprKind::Load(Access { buffer: from, index: index.clone() }), word);
    kernel.stores.push(Store { access: Access { buffer: to, index }, value });
    kernel
}

fn apply(kernel: &mut Kernel, op: Op, operands: &[ExprId], scalar: Scalar) -> ExprId {
    push(kernel, ExprKind::Apply(op, operands.into()), scalar)
}

/// A kernel over the axes of a matmul's result, and then over `summed`.
struct MatmulLoops<'a> {
    matmul: &'a Matmul,
    axes: Vec<MatmulAxis>,
    kernel: Kernel,
}

impl<'a> MatmulLoops<'a> {
    fn new(matmul: &'a Matmul, summed: &[MatmulAxis]) -> Self {
        let axes = [&matmul.batch[..], &matmul.m, &matmul.n, summed].concat();
        let extents = axes.iter().map(|axis| axis.extent).collect();
        Self { matmul, kernel: Kernel { extents, outer: axes.len() - summed.len(), ..Kernel::default() }, axes }
    }

    fn access(&self, buffer: BufferId, offset: usize, stride: fn(&MatmulAxis) -> i64) -> Access {
        let strides = self.axes.iter().map(stride).collect();
        Access { buffer, index: Index { offset: offset as i64, strides, ..Index::default() } }
    }

    fn result(&self) -> Access {
        self.access(self.matmul.out.buffer, 0, |axis| axis.out)
    }

    /// Loads an operand, in the type of the sums.
    fn factor(&mut self, side: usize, stride: fn(&MatmulAxis) -> i64) -> ExprId {
        let array = [self.matmul.lhs, self.matmul.rhs][side];
        let mut access = self.access(array.buffer, self.matmul.offsets[side], stride);
        if let Some(buffer) = self.matmul.starts[side] {
            let start = ExprKind::Load(self.access(buffer, 0, |_| 0));
            access.index.terms.push((push(&mut self.kernel, start, Scalar::I64), 1));
        }
        let loaded = push(&mut self.kernel, ExprKind::Load(access), array.scalar);
        apply(&mut self.kernel, Op::Convert, &[loaded], array.scalar.wide())
    }

    /// Does the epilogue, if any, on a wide sum, and stores.
    fn finish(mut self, sum: ExprId) -> Kernel {
        let value = self.matmul.epilogue.as_ref().map_or(sum, |epilogue| self.epilogue(epilogue, sum));
        self.kernel.stores.push(Store { access: self.result(), value });
        self.kernel
    }

    fn epilogue(&mut self, Epilogue { function, inputs }: &Epilogue, sum: ExprId) -> ExprId {
        let mut places = Vec::<ExprId>::new();
        for Expr { kind, scalar, .. } in &function.exprs {
            let place = match kind {
                ExprKind::Parameter(0) => sum,
                ExprKind::Parameter(index) => {
                    let input = &inputs[index - 1];
                    let mut access = self.access(input.array.buffer, input.offset, |_| 0);
                    access.index.strides[..input.strides.len()].copy_from_slice(&input.strides);
                    push(&mut self.kernel, ExprKind::Load(access), *scalar)
                }
                ExprKind::Apply(op, operands) => {
                    let operands: Vec<_> = operands.iter().map(|operand| places[operand.index()]).collect();
                    apply(&mut self.kernel, *op, &operands, *scalar)
                }
                constant => push(&mut self.kernel, constant.clone(), *scalar),
            };
            places.push(place);
        }
        places[function.results[0].index()]
    }
}

fn reduction(matmul: &Matmul) -> Kernel {
    let mut loops = MatmulLoops::new(matmul, &matmul.k);
    let factors = [loops.factor(0, |axis| axis.lhs), loops.factor(1, |axis| axis.rhs)];
    let kernel = &mut loops.kernel;
    let wide = matmul.lhs.scalar.wide();
    let term = apply(kernel, Op::Mul, &factors, wide);
    // A sum starts from +0, so it is never -0.
    let parts = [ExprKind::Reduce(Op::Add, term), ExprKind::Constant(0)].map(|part| push(kernel, part, wide));
    let sum = apply(kernel, Op::Add, &parts, wide);
    loops.finish(sum)
}
