//! A matmul takes over the element-wise kernel that is the only reader of its result.
//!
//! ```text
//! before   t = matmul(x, w);  y = kernel max(t[i, j] + bias[j], 0)
//! after    y = matmul(x, w) then max(sum + bias[j], 0)
//! ```
//!
//! Any such kernel is offered to the target, which takes the epilogues that it can run. If the kernel is also the last
//! reader of another array with the result's layout, the first offer is to overwrite that array, as in `total += x @ w`.
//!
//! The epilogue has the kernel's own ops and sees whole sums, so the bits stay the same. It runs at the matmul's place,
//! which is safe because every other array that it reads has been written by then, and nothing else reads `t`.

use rustc_hash::FxHashMap;

use crate::memory::{Buffers, Pending};
use crate::plan::{
    Access, Action, Array, Axes, BufferId, Epilogue, EpilogueInput, Expr, ExprId, ExprKind, Function, Index, Kernel,
    Matmul, Op, Scalar,
};
use crate::target::Target;

/// Returns the `steps` of one block without the kernels that matmuls take over. The buffers in `preserved` are read
/// after the block, or belong to someone else.
pub fn apply(
    steps: Vec<Pending>,
    preserved: impl Iterator<Item = BufferId>,
    buffers: &Buffers,
    target: &dyn Target,
) -> Vec<Pending> {
    if !steps.iter().any(|pending| matches!(pending.step.action, Action::Matmul(_))) {
        return steps;
    }
    let mut readers = FxHashMap::default();
    let read = steps.iter().flat_map(|step| step.reads.iter().copied().chain(step.ties.iter().map(|tie| tie.0)));
    for buffer in read.chain(preserved) {
        *readers.entry(buffer).or_default() += 1;
    }

    let mut block = Block { buffers, target, readers, writers: FxHashMap::default(), steps: Vec::new() };
    for step in steps {
        let writes = step.writes.clone();
        let position = block.join(&step).unwrap_or_else(|| {
            block.steps.push(step);
            block.steps.len() - 1
        });
        block.writers.extend(writes.into_iter().map(|buffer| (buffer, position)));
    }
    block.steps
}

/// The epilogue that only rounds sums of type `from` to `to`.
pub fn rounding(from: Scalar, to: Scalar) -> Epilogue {
    let mut exprs = Vec::new();
    let sum = push(&mut exprs, ExprKind::Parameter(0), from);
    let rounded = push(&mut exprs, ExprKind::Apply(Op::Convert, [sum].into_iter().collect()), to);
    Epilogue { function: Function { exprs, results: vec![rounded] }, inputs: Vec::new() }
}

struct Block<'a> {
    buffers: &'a Buffers,
    target: &'a dyn Target,
    /// How many loads and other uses each buffer has.
    readers: FxHashMap<BufferId, usize>,
    /// The position in `steps` of the step that writes each buffer.
    writers: FxHashMap<BufferId, usize>,
    steps: Vec<Pending>,
}

impl Block<'_> {
    /// Makes `pending` the epilogue of an earlier matmul if it can, and gives that matmul's position.
    fn join(&mut self, pending: &Pending) -> Option<usize> {
        let Action::Kernel(kernel) = &pending.step.action else { return None };
        if !pending.ties.is_empty() || !self.fills_one_array(kernel) {
            return None;
        }
        // Only at the last of the steps that feed the kernel do all of its inputs exist.
        let position = *pending.reads.iter().filter_map(|buffer| self.writers.get(buffer)).max()?;
        let feeder = &self.steps[position];
        let Action::Matmul(matmul) = &feeder.step.action else { return None };
        if !feeder.ties.is_empty() || self.readers[&matmul.out.buffer] > 1 {
            return None;
        }

        let apart = with_epilogue(matmul, kernel)?;
        let out = apart.out.buffer;
        let (joined, ties) = match self.overwriting_an_input(&apart) {
            Some((in_place, old)) if self.target.takes_epilogue(&in_place) => (in_place, vec![(old, out)]),
            _ if self.target.takes_epilogue(&apart) => (apart, Vec::new()),
            _ => return None,
        };
        let feeder = &mut self.steps[position];
        let inputs = joined.epilogue_inputs().iter().map(|input| input.array.buffer);
        feeder.reads.extend(inputs.filter(|&buffer| buffer != out));
        feeder.writes = vec![out];
        feeder.ties = ties;
        feeder.step.action = Action::Matmul(joined);
        feeder.step.origins.extend(pending.step.origins.iter().cloned());
        Some(position)
    }

    /// Whether the kernel has no reduction, and stores one element of a whole array at each of its points.
    fn fills_one_array(&self, kernel: &Kernel) -> bool {
        let [store] = &kernel.stores[..] else { return false };
        let stored_bytes = kernel.points().saturating_mul(kernel.exprs[store.value.index()].scalar.bytes());
        kernel.outer == kernel.extents.len()
            && store.access.index.offset == 0
            && store.access.index.terms.is_empty()
            && stored_bytes == self.buffers.bytes(store.access.buffer)
    }

    /// The same matmul in the memory of an input that nothing else reads, and that input's buffer.
    fn overwriting_an_input(&self, matmul: &Matmul) -> Option<(Matmul, BufferId)> {
        let out_strides: Vec<i64> = matmul.result_axes().map(|axis| axis.out).collect();
        let can_be_overwritten = |input: &EpilogueInput| {
            self.readers[&input.array.buffer] == 1
                && input.array.scalar == matmul.out.scalar
                && input.offset == 0
                && input.strides == out_strides
                && self.buffers.bytes(input.array.buffer) == self.buffers.bytes(matmul.out.buffer)
        };
        let chosen = matmul.epilogue_inputs().iter().position(can_be_overwritten)?;
        let mut in_place = matmul.clone();
        let input = &mut in_place.epilogue.as_mut()?.inputs[chosen];
        let old = std::mem::replace(&mut input.array.buffer, matmul.out.buffer);
        Some((in_place, old))
    }
}

/// `matmul` followed by `kernel`, if that reads each sum at the element which it stores.
fn with_epilogue(matmul: &Matmul, kernel: &Kernel) -> Option<Matmul> {
    let store = &kernel.stores[0];
    if kernel.points() != matmul.result_axes().map(|axis| axis.extent).product::<usize>() {
        return None;
    }
    let Epilogue { function: Function { mut exprs, results }, mut inputs } =
        matmul.epilogue.clone().unwrap_or_else(|| identity(matmul.out.scalar));

    // Where each of the kernel's expressions is in `exprs`.
    let mut places = Vec::<ExprId>::with_capacity(kernel.exprs.len());
    for Expr { kind, scalar, .. } in &kernel.exprs {
        let place = match kind {
            ExprKind::Load(load) if load.buffer == matmul.out.buffer => {
                if load.index != store.access.index || *scalar != matmul.out.scalar {
                    return None;
                }
                results[0]
            }
            ExprKind::Load(load) => {
                inputs.push(input(load, *scalar, matmul, kernel)?);
                push(&mut exprs, ExprKind::Parameter(inputs.len()), *scalar)
            }
            ExprKind::Apply(op, operands) => {
                let operands = operands.iter().map(|operand| places[operand.index()]).collect();
                push(&mut exprs, ExprKind::Apply(*op, operands), *scalar)
            }
            ExprKind::Constant(_) => push(&mut exprs, kind.clone(), *scalar),
            ExprKind::Position(_) | ExprKind::Reduce(..) | ExprKind::Parameter(_) => return None,
        };
        places.push(place);
    }
    let out = Array { buffer: store.access.buffer, scalar: kernel.exprs[store.value.index()].scalar };
    let function = Function { exprs, results: vec![places[store.value.index()]] };
    Some(Matmul { out, epilogue: Some(Epilogue { function, inputs }), ..matmul.clone() })
}

/// One of the kernel's loads, in terms of the matmul's axes.
fn input(load: &Access, scalar: Scalar, matmul: &Matmul, kernel: &Kernel) -> Option<EpilogueInput> {
    if !load.index.terms.is_empty() {
        return None;
    }
    let stride = |extent: usize, out_stride: i64| {
        let (axis, steps) = enclosing_axis(&kernel.stores[0].access.index, &kernel.extents, extent, out_stride)?;
        Some(load.index.strides[axis] * steps)
    };
    Some(EpilogueInput {
        array: Array { buffer: load.buffer, scalar },
        offset: usize::try_from(load.index.offset).ok()?,
        strides: matmul.result_axes().map(|axis| stride(axis.extent, axis.out)).collect::<Option<_>>()?,
    })
}

/// The kernel's axis that an axis of the result is part of, and how many of its steps one step of that part is. A
/// kernel merges the axes that all of its arrays run through as one.
fn enclosing_axis(stored: &Index, extents: &[usize], extent: usize, stride: i64) -> Option<(usize, i64)> {
    let axis = (0..extents.len()).find(|&axis| {
        let own = stored.strides[axis];
        own > 0 && stride % own == 0 && stride * extent as i64 <= own * extents[axis] as i64
    })?;
    Some((axis, stride / stored.strides[axis]))
}

fn identity(scalar: Scalar) -> Epilogue {
    let mut exprs = Vec::new();
    let sum = push(&mut exprs, ExprKind::Parameter(0), scalar);
    Epilogue { function: Function { exprs, results: vec![sum] }, inputs: Vec::new() }
}

fn push(exprs: &mut Vec<Expr>, kind: ExprKind, scalar: Scalar) -> ExprId {
    exprs.push(Expr { kind, scalar, axes: Axes::default() });
    ExprId(exprs.len() as u32 - 1)
}
