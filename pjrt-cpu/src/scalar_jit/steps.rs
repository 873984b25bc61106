//! Tiny steps and the loops around them as one function. Each kernel is written out element by element, and what one
//! stores reaches the next in a register.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, BlockArg, InstBuilder, MemFlagsData, Value, types};
use pjrt_compiler::plan::{Access, Action, Axes, BufferId, ExprId, ExprKind, Index, Kernel, Plan, Scalar, Step};
use pjrt_core::{Error, Result};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::clamps;
use super::emitter::{Address, Emitter};
use super::generator::Generator;
use super::registers::{Key, Registers};
use crate::code::{CodeBuilder, Entry};
use crate::engine::Engine;
use crate::leaf::Leaf;
use crate::memory::{Context, Location};

/// Above this many scalar operations plus three per expression, tiles are quicker.
const TINY_KERNEL: usize = 160;
/// The same limit for a kernel that the vector JIT could take, unless that would break up a loop of tiny steps.
const TINY_BESIDE_VECTORS: usize = 32;
const TINY_COPY_BYTES: usize = 128;
/// The most scalar operations in one function, which bounds the time to compile it.
const LARGEST_FUNCTION: usize = 6000;
/// What a function returns in place of zero if it has not run to its end.
const STOPPED: usize = 1;

/// How many of the first steps can become one function.
pub fn tiny_prefix(steps: &[Step], has_vector_jit: bool) -> usize {
    let mut total = 0;
    let mut fits = |step: &Step| {
        let is_loop = matches!(step.action, Action::Repeat { .. } | Action::While { .. });
        let limit = if has_vector_jit && !is_loop { TINY_BESIDE_VECTORS } else { TINY_KERNEL };
        total += size(&step.action, limit).unwrap_or(LARGEST_FUNCTION + 1);
        total <= LARGEST_FUNCTION
    };
    steps.iter().take_while(|step| fits(step)).count()
}

/// The scalar operations that a tiny action is written out as. `limit` is for each kernel.
fn size(action: &Action, limit: usize) -> Option<usize> {
    match action {
        Action::Kernel(kernel) => {
            let (mut size, mut heavy) = (0usize, 0usize);
            for expr in &kernel.exprs {
                let is_reduction = matches!(expr.kind, ExprKind::Reduce(..));
                let count = point_count(kernel, if is_reduction { expr.axes | kernel.inner_axes() } else { expr.axes });
                size = size.saturating_add(count);
                heavy = heavy.max(if matches!(expr.kind, ExprKind::Apply(op, _) if op.cost() > 6) { count } else { 0 });
            }
            size = size.saturating_add(point_count(kernel, Axes((1 << kernel.outer) - 1)));
            (size <= limit + 3 * kernel.exprs.len() && heavy < 16 && kernel.points() <= TINY_KERNEL).then_some(size)
        }
        Action::Copy { bytes, .. } => (*bytes <= TINY_COPY_BYTES).then_some(bytes / 4 + 1),
        Action::Repeat { .. } | Action::While { .. } | Action::Case { .. } => {
            let mut inner = action.blocks().into_iter().flatten();
            inner.try_fold(4, |total, step| {
                Some(total + size(&step.action, limit)?).filter(|&total| total <= LARGEST_FUNCTION)
            })
        }
        _ => None,
    }
}

fn point_count(kernel: &Kernel, axes: Axes) -> usize {
    kernel
        .extents
        .iter()
        .enumerate()
        .filter(|(axis, _)| axes.contains(*axis))
        .fold(1, |count, (_, &extent)| count.saturating_mul(extent))
}

type Position = SmallVec<[usize; 4]>;

/// `start` with each combination of positions along `axes`, in row-major order.
fn positions<'k>(kernel: &'k Kernel, axes: Axes, start: &'k [usize]) -> impl Iterator<Item = Position> + 'k {
    (0..point_count(kernel, axes)).map(move |mut number| {
        let mut position = Position::from_slice(start);
        for axis in (0..position.len()).rev().filter(|&axis| axes.contains(axis)) {
            (position[axis], number) = (number % kernel.extents[axis], number / kernel.extents[axis]);
        }
        position
    })
}

/// The values of a kernel's expressions, by the position along the axes that each varies on.
#[derive(Default)]
struct Values(FxHashMap<(ExprId, Position), Value>);

impl Values {
    fn get(&self, kernel: &Kernel, id: ExprId, position: &[usize]) -> Value {
        let axes = kernel.exprs[id.index()].axes;
        self.0[&(id, position.iter().enumerate().map(|(axis, &at)| if axes.contains(axis) { at } else { 0 }).collect())]
    }
}

fn static_part(index: &Index, position: &[usize]) -> i64 {
    index.strides.iter().zip(position).fold(index.offset, |sum, (stride, &at)| sum + stride * at as i64)
}

struct Sequence<'a, 'f> {
    emitter: &'a mut Emitter<'f>,
    plan: &'a Plan,
    registers: Registers,
    /// The address of the byte that is set when the launch is to stop.
    stop_flag: Value,
}

/// Several tiny steps, or a loop of them, as one function of a launch's bases and of the address of its stop flag.
/// It returns [`STOPPED`] if it left a loop because the flag was set.
pub struct TinySteps(Entry);

impl Generator {
    pub fn steps(&mut self, plan: &Plan, steps: &[Step], code: &mut CodeBuilder) -> Result<TinySteps> {
        let entry = self.function(code, |emitter, [stop_flag, ..]| {
            Sequence { emitter, plan, registers: Registers::default(), stop_flag }.steps(steps);
            None
        })?;
        Ok(TinySteps(entry))
    }
}

impl Leaf for TinySteps {
    fn engine(&self) -> Engine {
        Engine::ScalarJit
    }

    unsafe fn run(&self, context: &Context) -> Result<()> {
        let stop_flag = context.launch.stop_flag().as_ptr().expose_provenance();
        // SAFETY: the function was generated for these bases, and it only reads the flag, atomically.
        if unsafe { context.call(self.0, context.bases.as_ptr(), [stop_flag, 0, 0]) } == STOPPED {
            context.check_stop()?;
            return Err(Error::internal("a launch was told to stop, with no cause"));
        }
        Ok(())
    }
}

impl Sequence<'_, '_> {
    fn steps(&mut self, steps: &[Step]) {
        for step in steps {
            match &step.action {
                Action::Kernel(kernel) => self.kernel(kernel),
                &Action::Copy { from, to, bytes } => self.copy(from, to, bytes),
                Action::Repeat { count, body } => self.repeat(&step.action, *count, body),
                Action::While { condition, flag, body } => self.in_loop(&step.action, None, |inner, _, end| {
                    inner.steps(condition);
                    let goes_on = inner.load(Scalar::Pred, *flag, 0);
                    let at_end = inner.leave_unless(goes_on, end);
                    inner.steps(body);
                    (at_end, None)
                }),
                Action::Case { selector, branches } => self.case(&step.action, *selector, branches),
                _ => unreachable!("only tiny steps are compiled"),
            }
        }
    }

    /// All that the steps inside an action write, each as its first byte and its length.
    fn written(&self, action: &Action) -> Vec<(Key, usize)> {
        let whole = |buffer: BufferId| (self.key(buffer, 0), self.plan.buffers[buffer.index()].bytes);
        match action {
            Action::Kernel(kernel) => kernel.stores.iter().map(|store| whole(store.access.buffer)).collect(),
            Action::Copy { to, .. } => vec![whole(*to)],
            _ => action.blocks().into_iter().flatten().flat_map(|step| self.written(&step.action)).collect(),
        }
    }

    /// Builds a loop whose `iteration` takes a counter and the block after the loop. It returns what is known on the way
    /// there, and the next counter.
    fn in_loop(
        &mut self,
        action: &Action,
        first_counter: Option<Value>,
        iteration: impl FnOnce(&mut Self, Option<Value>, Block) -> (Registers, Option<Value>),
    ) {
        let ([entry, head, end], written) =
            ([(); 3].map(|()| self.emitter.builder.create_block()), self.written(action));
        let counter = first_counter.map(|_| self.emitter.builder.append_block_param(head, types::I64));
        self.emitter.builder.ins().jump(entry, &[]);
        self.emitter.builder.switch_to_block(head);
        let inner = self.registers.inside(head, &written);
        let outer = std::mem::replace(&mut self.registers, inner);
        let (at_end, next_counter) = iteration(self, counter, end);
        self.return_if_stopped();

        // What the loop carries is known only now, so the way into it comes last.
        let carried = self.registers.carried();
        let jump = |sequence: &mut Self, counter: Option<Value>| {
            let values = carried.iter().map(|&(key, scalar)| sequence.registers.load(sequence.emitter, scalar, key));
            let arguments: Vec<BlockArg> = counter.into_iter().chain(values).map(BlockArg::Value).collect();
            sequence.emitter.builder.ins().jump(head, &arguments);
        };
        jump(self, next_counter);
        self.registers = outer;
        self.emitter.builder.switch_to_block(entry);
        jump(self, first_counter);
        self.emitter.builder.switch_to_block(end);
        self.registers.after(&written, Some(at_end));
    }

    fn return_if_stopped(&mut self) {
        let builder = &mut self.emitter.builder;
        let stopped = builder.create_block();
        let next = builder.create_block();
        // Cranelift may replace a plain load by the value of an earlier one, but not an atomic load.
        let is_set = builder.ins().atomic_load(types::I8, MemFlagsData::trusted(), self.stop_flag);
        builder.ins().brif(is_set, stopped, &[], next, &[]);

        builder.switch_to_block(stopped);
        builder.set_cold_block(stopped);
        let outcome = builder.ins().iconst(types::I64, STOPPED as i64);
        builder.ins().return_(&[outcome]);
        builder.switch_to_block(next);
    }

    /// Goes to `end` if a flag is false. Returns what is known there.
    fn leave_unless(&mut self, goes_on: Value, end: Block) -> Registers {
        let next = self.emitter.builder.create_block();
        // Cranelift lays out the second target first, and the loop should stay in one piece.
        let stops = self.emitter.builder.ins().icmp_imm_s(IntCC::Equal, goes_on, 0);
        self.emitter.builder.ins().brif(stops, end, &[], next, &[]);
        self.emitter.builder.switch_to_block(next);
        self.registers.clone()
    }

    fn repeat(&mut self, action: &Action, count: u64, body: &[Step]) {
        let count = self.emitter.word(count as i64);
        self.in_loop(action, Some(count), |inner, left, end| {
            inner.steps(body);
            let left = inner.emitter.builder.ins().iadd_imm_s(left.expect("the loop has a counter"), -1);
            (inner.leave_unless(left, end), Some(left))
        });
    }

    fn case(&mut self, action: &Action, selector: BufferId, branches: &[Vec<Step>]) {
        let (selector, end) = (self.load(Scalar::I32, selector, 0), self.emitter.builder.create_block());
        let before = self.registers.clone();
        for (index, branch) in branches.iter().enumerate() {
            let next = if index + 1 < branches.len() { self.emitter.builder.create_block() } else { end };
            if next != end {
                let is_chosen = self.emitter.builder.ins().icmp_imm_s(IntCC::Equal, selector, index as i64);
                self.leave_unless(is_chosen, next);
            }
            self.steps(branch);
            self.emitter.builder.ins().jump(end, &[]);
            self.emitter.builder.switch_to_block(next);
            self.registers.go_back_to(&before);
        }
        self.registers.after(&self.written(action), None);
    }

    /// Moves pieces of the sizes in which they were stored, if known, since a load of two recent stores is slow.
    fn copy(&mut self, from: BufferId, to: BufferId, bytes: usize) {
        let mut at = 0;
        while at < bytes {
            let stored =
                self.registers.type_at(self.key(from, at as i64)).filter(|scalar| scalar.bytes() <= bytes - at);
            let unknown = if bytes - at >= 4 { Scalar::U32 } else { Scalar::U8 };
            let scalar = stored.filter(|&scalar| scalar != Scalar::Pred).unwrap_or(unknown);
            let value = self.load(scalar, from, at as i64);
            self.store(scalar, value, to, at as i64);
            at += scalar.bytes();
        }
    }

    /// Does all loads before any store.
    fn kernel(&mut self, kernel: &Kernel) {
        let (mut values, origin) = (Values::default(), Position::from_elem(0, kernel.extents.len()));
        let clamps = clamps::of_indices(kernel);
        for (id, expr) in (0..).map(ExprId).zip(&kernel.exprs) {
            for position in positions(kernel, expr.axes, &origin) {
                let mut value = self.expr(kernel, id, &position, &values);
                if let Some(clamp) = clamps.get(&id) {
                    value = self.emitter.unless_within(values.get(kernel, clamp.index, &position), clamp.last, value);
                }
                values.0.insert((id, position), value);
            }
        }
        for store in &kernel.stores {
            let (access, scalar) = (&store.access, kernel.exprs[store.value.index()].scalar);
            for position in positions(kernel, access.index.strided_axes(), &origin) {
                let value = values.get(kernel, store.value, &position);
                if access.index.terms.is_empty() {
                    self.store(
                        scalar,
                        value,
                        access.buffer,
                        static_part(&access.index, &position) * scalar.bytes() as i64,
                    );
                } else {
                    let (flags, address) = self.dynamic_address(kernel, access, scalar, &position, &values);
                    self.emitter.store_with(flags, value, address);
                    self.registers.forget(self.key(access.buffer, 0), self.plan.buffers[access.buffer.index()].bytes);
                }
            }
        }
    }

    fn expr(&mut self, kernel: &Kernel, id: ExprId, position: &[usize], values: &Values) -> Value {
        let scalar = kernel.exprs[id.index()].scalar;
        match &kernel.exprs[id.index()].kind {
            ExprKind::Constant(bits) => self.emitter.constant(scalar, *bits),
            ExprKind::Position(index) => self.emitter.constant(scalar, static_part(index, position) as u64),
            ExprKind::Load(access) if access.index.terms.is_empty() => {
                self.load(scalar, access.buffer, static_part(&access.index, position) * scalar.bytes() as i64)
            }
            ExprKind::Load(access) => {
                let (flags, address) = self.dynamic_address(kernel, access, scalar, position, values);
                self.emitter.load_with(flags, scalar, address)
            }
            ExprKind::Apply(op, operands) => {
                let sources: SmallVec<[Value; 3]> =
                    operands.iter().map(|&operand| values.get(kernel, operand, position)).collect();
                self.emitter.apply(*op, kernel.exprs[operands[operands.len() - 1].index()].scalar, scalar, &sources)
            }
            ExprKind::Reduce(op, value) => {
                let mut row: Vec<Value> = positions(kernel, kernel.inner_axes(), position)
                    .map(|at| values.get(kernel, *value, &at))
                    .collect();
                let mut combine = |pair: &[Value]| match pair {
                    [odd] => *odd,
                    _ => self.emitter.apply(*op, scalar, scalar, pair),
                };
                while row.len() > 1 {
                    row = row.chunks(2).map(&mut combine).collect();
                }
                row[0]
            }
            ExprKind::Parameter(_) => unreachable!("a kernel has no parameters"),
        }
    }

    fn key(&self, buffer: BufferId, byte: i64) -> Key {
        let Location { base, offset } = Location::of(self.plan, buffer);
        (base, offset as i64 + byte)
    }

    fn dynamic_address(
        &mut self,
        kernel: &Kernel,
        access: &Access,
        scalar: Scalar,
        position: &[usize],
        values: &Values,
    ) -> (MemFlagsData, Address) {
        let size = scalar.bytes() as i64;
        let key = self.key(access.buffer, static_part(&access.index, position) * size);
        let mut base = self.emitter.base(key.0);
        for &(term, factor) in &access.index.terms {
            let term = self.emitter.resize(values.get(kernel, term, position), types::I64, true);
            base = self.emitter.advanced(base, term, (factor * size) as usize);
        }
        (self.emitter.only_through(key.0), (base, key.1))
    }

    fn load(&mut self, scalar: Scalar, buffer: BufferId, byte: i64) -> Value {
        let key = self.key(buffer, byte);
        self.registers.load(self.emitter, scalar, key)
    }

    fn store(&mut self, scalar: Scalar, value: Value, buffer: BufferId, byte: i64) {
        let key = self.key(buffer, byte);
        self.registers.store(self.emitter, scalar, value, key);
    }
}
