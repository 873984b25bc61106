//! Runs a [`BlockLoop`]: each thread takes a block at a time, and runs that block's plan alone, in its own memory.

mod body;
mod queue;

use std::sync::Arc;

pub use body::Body;
use pjrt_compiler::plan::{BlockLoop, BlockOutput, LibraryCall, Scalar, Window};
use pjrt_core::Result;
use queue::Queue;
use smallvec::SmallVec;

use crate::compiler::Compiler;
use crate::leaf::Leaf;
use crate::memory::{Context, Location};
use crate::scratch::Scratch;

/// The bytes that one task clears.
const CLEARED_BYTES: usize = 256 << 10;

struct Blocks {
    step: Arc<BlockLoop>,
    inputs: Vec<Location>,
    outputs: Vec<Location>,
    whole: Arc<Body>,
    last: Option<Arc<Body>>,
    /// One for each narrow plan.
    narrow: Vec<Arc<Body>>,
    /// Enough for any of the bodies.
    arena_bytes: usize,
    threads: usize,
}

pub fn compile(step: &Arc<BlockLoop>, call: &LibraryCall, compiler: &mut Compiler) -> Result<Box<dyn Leaf>> {
    let whole = compiler.body(&step.whole)?;
    let last = step.last.as_ref().map(|plan| compiler.body(plan)).transpose()?;
    let narrow_plans = step.narrowing.iter().flat_map(|narrowing| &narrowing.plans);
    let narrow = narrow_plans.map(|narrow| compiler.body(&narrow.plan)).collect::<Result<Vec<_>>>()?;
    let arena_bytes =
        narrow.iter().chain(&last).fold(whole.plan.arena_bytes, |most, body| most.max(body.plan.arena_bytes));
    Ok(Box::new(Blocks {
        step: step.clone(),
        inputs: call.inputs.iter().map(|&buffer| compiler.location(buffer)).collect(),
        outputs: call.outputs.iter().map(|&buffer| compiler.location(buffer)).collect(),
        whole,
        last,
        narrow,
        arena_bytes,
        threads: compiler.settings.threads.min(step.blocks()),
    }))
}

impl Leaf for Blocks {
    unsafe fn run(&self, context: &Context) -> Result<()> {
        for (BlockOutput { window, .. }, &location) in self.sums() {
            let bytes = window.array.bytes();
            context.split(bytes, bytes.div_ceil(CLEARED_BYTES), |part| {
                // SAFETY: the output has that many bytes, and the parts are apart.
                unsafe { context.address::<u8>(location).add(part.start).write_bytes(0, part.len()) };
                Ok(())
            })?;
        }
        let queue = Queue::new(&self.step, self.threads);
        // SAFETY: the caller makes the same promise.
        context.split(self.threads, self.threads, |_| unsafe { self.work(context, &queue) })
    }
}

/// One thread's memory.
struct Workspace {
    arena: *mut u8,
    /// For each output that is a sum, room for a block's part of it.
    parts: SmallVec<[*mut u8; 4]>,
}

/// A body, and the columns that it runs on.
#[derive(Clone, Copy)]
struct Choice<'a> {
    body: &'a Body,
    first_column: usize,
    columns: usize,
}

impl Blocks {
    fn sums(&self) -> impl Iterator<Item = (&BlockOutput, &Location)> {
        self.step.outputs.iter().zip(&self.outputs).filter(|(output, _)| output.is_sum)
    }

    /// Runs blocks until none is left.
    unsafe fn work(&self, context: &Context, queue: &Queue) -> Result<()> {
        // A short or narrow block's results are no larger than a whole one's.
        let results = self.step.outputs.iter().zip(&self.whole.plan.results);
        let part_bytes = results.map(|(output, shape)| if output.is_sum { shape.device_bytes() } else { 0 });
        let mut scratch = Scratch::new(part_bytes.clone().chain([self.arena_bytes]).map(Scratch::room::<u8>).sum())?;
        let workspace = Workspace {
            arena: scratch.take(self.arena_bytes),
            parts: part_bytes.map(|bytes| scratch.take(bytes)).collect(),
        };

        while let Some(turn) = queue.next() {
            // SAFETY: the verifier has shown that each block's windows lie inside the arrays. No other block writes this
            // one's part of a plain output, and blocks with a part of a sum in common take turns.
            unsafe {
                let mut choice = self.choose(context, &turn.position);
                if !self.run_block(context, &turn.position, choice, &workspace)? {
                    choice = self.all_columns(&self.whole);
                    self.run_block(context, &turn.position, choice, &workspace)?;
                }
                if !turn.wait(context)? {
                    break;
                }
                self.add_parts(context, &turn.position, choice, &workspace);
            }
            turn.end();
        }
        Ok(())
    }

    fn all_columns<'a>(&self, body: &'a Body) -> Choice<'a> {
        Choice { body, first_column: 0, columns: self.step.columns }
    }

    /// The narrowest body that has all the columns which the block needs.
    unsafe fn choose(&self, context: &Context, position: &[usize]) -> Choice<'_> {
        let step = &*self.step;
        let is_last = position.last().map(|last| last + 1) == step.grid.last().copied();
        if let Some(last) = self.last.as_ref().filter(|_| is_last) {
            return self.all_columns(last);
        }
        let Some(narrowing) = &step.narrowing else { return self.all_columns(&self.whole) };
        let range = address(context, self.inputs[step.inputs.len()], &narrowing.needed, position, 0);
        // SAFETY: the caller promises that the window lies inside its array.
        let [first, end] = unsafe { range.cast::<[u32; 2]>().read() }.map(|column| column as usize);
        for (narrow, body) in narrowing.plans.iter().zip(&self.narrow) {
            if narrow.columns >= end.saturating_sub(first) {
                return Choice {
                    body,
                    first_column: first.min(step.columns - narrow.columns),
                    columns: narrow.columns,
                };
            }
        }
        self.all_columns(&self.whole)
    }

    /// Returns whether the results are right, which those of a narrow body may not be.
    unsafe fn run_block(
        &self,
        context: &Context,
        position: &[usize],
        choice: Choice,
        workspace: &Workspace,
    ) -> Result<bool> {
        let mut arrays = SmallVec::<[*mut u8; 16]>::new();
        for (window, &location) in self.step.inputs.iter().zip(&self.inputs) {
            arrays.push(address(context, location, window, position, choice.first_column));
        }
        for ((output, &location), &part) in self.step.outputs.iter().zip(&self.outputs).zip(&workspace.parts) {
            arrays.push(if output.is_sum { part } else { address(context, location, &output.window, position, 0) });
        }
        let mut is_right = 1u8;
        if choice.columns < self.step.columns {
            arrays.push(&raw mut is_right);
        }
        // SAFETY: the caller promises that those are the plan's arguments and results, and the arena is large enough.
        unsafe { choice.body.run(context, workspace.arena, &arrays)? };
        Ok(is_right != 0)
    }

    unsafe fn add_parts(&self, context: &Context, position: &[usize], choice: Choice, workspace: &Workspace) {
        for (number, BlockOutput { window, is_sum }) in self.step.outputs.iter().enumerate() {
            if !is_sum {
                continue;
            }
            let total = address(context, self.outputs[number], window, position, choice.first_column);
            let elements = choice.body.plan.results[number].device_bytes() / window.array.scalar.bytes();
            let row = if window.column_stride == 0 { elements } else { choice.columns };
            let rows = Rows { count: elements / row, length: row, stride: self.step.columns };
            // SAFETY: the body has written its part, and the caller promises that the rows lie inside the output.
            unsafe {
                match window.array.scalar {
                    Scalar::F32 => rows.add::<f32>(total.cast(), workspace.parts[number].cast()),
                    _ => rows.add::<f64>(total.cast(), workspace.parts[number].cast()),
                }
            }
        }
    }
}

fn address(context: &Context, array: Location, window: &Window, position: &[usize], column: usize) -> *mut u8 {
    context.address::<u8>(array).wrapping_add(window.start(position, column) * window.array.scalar.bytes())
}

/// Rows that are dense in a block's part, and `stride` apart in the total.
struct Rows {
    count: usize,
    length: usize,
    stride: usize,
}

impl Rows {
    unsafe fn add<E: Copy + std::ops::AddAssign>(&self, total: *mut E, part: *const E) {
        for row in 0..self.count {
            // SAFETY: the caller promises that the rows exist, and that nothing else uses them.
            let sums = unsafe { std::slice::from_raw_parts_mut(total.add(row * self.stride), self.length) };
            // SAFETY: as above.
            let terms = unsafe { std::slice::from_raw_parts(part.add(row * self.length), self.length) };
            for (sum, &term) in sums.iter_mut().zip(terms) {
                *sum += term;
            }
        }
    }
}
