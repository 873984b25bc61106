//! Tiny steps and the loops around them as one function. What one step stores reaches the next in a register.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, BlockArg, InstBuilder, MemFlagsData, Value, types};
use pjrt_compiler::plan::{Action, BufferId, Plan, Scalar, Step};
use pjrt_core::{Error, Result};

use super::emitter::{Emitter, Piece};
use super::generator::Generator;
use super::kernel;
use super::registers::{Extent, Registers, key};
use crate::code::{CodeBuilder, Entry};
use crate::engine::Engine;
use crate::leaf::Leaf;
use crate::memory::Context;

/// What a function returns in place of zero if it has not run to its end.
const STOPPED: usize = 1;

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
                Action::Kernel(kernel) => kernel::write_out(kernel, self.plan, self.emitter, &mut self.registers),
                &Action::Copy { from, to, bytes } => self.copy(from, to, bytes),
                Action::Repeat { count, body } => self.repeat(&step.action, *count, body),
                Action::While { condition, flag, body } => self.in_loop(&step.action, None, |inner, _, end| {
                    inner.steps(condition);
                    let goes_on = inner.load(Scalar::Pred, *flag);
                    let at_end = inner.leave_unless(goes_on, end);
                    inner.steps(body);
                    (at_end, None)
                }),
                Action::Case { selector, branches } => self.case(&step.action, *selector, branches),
                _ => unreachable!("only tiny steps are compiled"),
            }
        }
    }

    fn whole(&self, buffer: BufferId) -> Extent {
        (key(self.plan, buffer, 0), self.plan.buffers[buffer.index()].bytes)
    }

    /// All that the steps inside an action write. With `at_run_time`, only what they write at positions from the data.
    fn written(&self, action: &Action, at_run_time: bool) -> Vec<Extent> {
        match action {
            Action::Kernel(kernel) => {
                let stores = kernel.stores.iter().filter(|store| !at_run_time || !store.access.index.terms.is_empty());
                stores.map(|store| self.whole(store.access.buffer)).collect()
            }
            Action::Copy { to, .. } if !at_run_time => vec![self.whole(*to)],
            _ => {
                action.blocks().into_iter().flatten().flat_map(|step| self.written(&step.action, at_run_time)).collect()
            }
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
        let [entry, head, end] = [(); 3].map(|()| self.emitter.builder.create_block());
        let written = self.written(action, false);
        let counter = first_counter.map(|_| self.emitter.builder.append_block_param(head, types::I64));
        self.emitter.builder.ins().jump(entry, &[]);
        self.emitter.builder.switch_to_block(head);
        let inner = self.registers.inside(head, &written, &self.written(action, true));
        let outer = std::mem::replace(&mut self.registers, inner);
        let (at_end, next_counter) = iteration(self, counter, end);
        self.return_if_stopped();

        // What the loop carries is known only now, so the way into it comes last.
        let carried = self.registers.carried();
        let jump = |sequence: &mut Self, counter: Option<Value>| {
            let values = carried.iter().map(|&(key, piece)| sequence.registers.load(sequence.emitter, piece, key));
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
        let (selector, end) = (self.load(Scalar::I32, selector), self.emitter.builder.create_block());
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
        self.registers.after(&self.written(action, false), None);
    }

    /// Moves pieces of the sizes in which they were stored, if known, since a load of two recent stores is slow.
    fn copy(&mut self, from: BufferId, to: BufferId, bytes: usize) {
        let mut at = 0;
        while at < bytes {
            let source = key(self.plan, from, at as i64);
            let stored = self.registers.piece_at(source).filter(|piece| piece.bytes() <= bytes - at);
            let unknown = Piece::single(if bytes - at >= 4 { Scalar::U32 } else { Scalar::U8 });
            let piece = stored.filter(|piece| piece.scalar != Scalar::Pred).unwrap_or(unknown);
            let value = self.registers.load(self.emitter, piece, source);
            self.registers.store(self.emitter, piece, value, key(self.plan, to, at as i64));
            at += piece.bytes();
        }
    }

    fn load(&mut self, scalar: Scalar, buffer: BufferId) -> Value {
        self.registers.load(self.emitter, Piece::single(scalar), key(self.plan, buffer, 0))
    }
}
