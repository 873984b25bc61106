//! The vector JIT: runs a fused kernel as generated AVX2 or AVX-512 code, a nest of loops of which one goes by vectors.
//!
//! Values stay in registers from the loads to the stores, and each is computed outside the loops that it does not
//! depend on. Ops without instructions of their own call the precompiled routines, on a few vectors at a time. A *turn*
//! is one iteration of a loop, which along the vectors' axis takes several vectors.
//!
//! ```text
//! before: out[i, j] = a[i, j] * exp(s[i])       over 100 × 70 points
//!
//! after:  for i in this task's rows:
//!             e = broadcast(exp(s[i]))
//!             for j in 0, 32:  out[i, j..j + 32] = a[i, j..j + 32] * e      four vectors a turn
//!             out[i, 64..70] = a[i, 64..70] * e                             a short turn of six lanes
//! ```
//!
//! It stays in bounds because extents are known when it is generated. The short turn is code of its own, whose loads
//! and stores take only the lanes that count: by a mask with AVX-512, and in pieces with AVX2. So each address is one
//! that the kernel's index gives for a point within its extents, or lies between two of those, and the plan keeps
//! those inside their buffers. Only prefetches go further, and they cannot fault.
//!
//! Short rows of a reduction go through the loops in blocks; see [`row_block`].
//!
//! [`costs`] chooses the [`Layout`], [`build`] walks the loops, and [`x86`] selects and encodes the instructions.

mod access;
mod build;
mod builder;
mod call;
mod costs;
mod cycles;
mod formulas;
mod frame;
mod idioms;
mod interleaving;
mod jam;
mod layout;
mod order;
mod reduce;
mod routine;
mod row_block;
mod rows;
mod staging;
mod stream;
mod unroll;
mod x86;

use std::borrow::Cow;
use std::mem::MaybeUninit;
use std::ops::Range;

use frame::{SHARES_AT, STAGED_AT, STOP_FLAG_AT, Share};
pub use layout::Layout;
use pjrt_compiler::plan::Kernel;
use pjrt_core::Result;
use pjrt_simd::Isa;
use routine::Routine;

use crate::code::Entry;
use crate::compiler::{Compiler, LONGEST_TASK};
use crate::engine::Engine;
use crate::leaf::{Leaf, Shortcut, SmallFrame};
use crate::memory::Context;
use crate::scratch::Scratch;

pub struct Nest {
    entry: Entry,
    frame_bytes: usize,
    /// The leading loops, whose turns are dealt out to tasks: each one's whole turns, and all its turns.
    shared: Vec<(usize, usize)>,
    tasks: usize,
    /// Whether it runs to its end without looking at the stop flag.
    is_short: bool,
    /// These run first, and fill memory that `entry` reads.
    copies: Vec<Nest>,
    staged_bytes: usize,
    /// The generated code holds their addresses.
    #[allow(clippy::vec_box)]
    _routines: Vec<Box<Routine>>,
}

/// The quickest way to run a kernel: itself or an equal one, and its layout. `None` if no axis can be that of the vectors.
pub fn choose(kernel: &Kernel, isa: Isa) -> Option<(Cow<'_, Kernel>, Layout)> {
    let shorter = unroll::with_wide_elements(kernel).or_else(|| unroll::unrolled(kernel));
    let forms = [Cow::Borrowed(kernel)].into_iter().chain(shorter.map(Cow::Owned));
    let choices = forms.filter_map(|form| costs::best_layout(&form, isa).map(|layout| (form, layout)));
    choices.min_by(|a, b| a.1.cycles.total_cmp(&b.1.cycles))
}

pub fn compile(kernel: &Kernel, mut layout: Layout, compiler: &mut Compiler) -> Result<Nest> {
    let mut staged = staging::stage(kernel, &layout);
    if compiler.settings.isa.has_avx512() {
        costs::widen(&mut layout, &staged.kernel);
    }
    if let Some((jammed, narrower)) = jam::jammed(&staged.kernel, &layout) {
        staged.kernel = Cow::Owned(jammed);
        layout = narrower;
    }
    layout.share_among(&staged.kernel, compiler.settings.threads);
    let mut nest = generate(&staged.kernel, &layout, compiler)?;
    for copy in &staged.copies {
        nest.copies.push(generate(copy, &Layout::in_order(copy), compiler)?);
    }
    Ok(Nest { staged_bytes: staged.bytes, ..nest })
}

fn generate(kernel: &Kernel, layout: &Layout, compiler: &mut Compiler) -> Result<Nest> {
    let (mut shared, mut count) = (Vec::new(), 1usize);
    let wanted = compiler.tasks(usize::MAX, layout.cycles);
    for &axis in &layout.order[..kernel.outer] {
        // Several turns to a task make up for a number that the tasks do not divide.
        if wanted > 1 && count < 4 * wanted {
            let (extent, step) = (kernel.extents[axis], layout.step(axis));
            shared.push((extent / step, extent.div_ceil(step)));
            count *= extent.div_ceil(step);
        }
    }
    let (function, routines) = build::build(kernel, layout, shared.len(), compiler)?;
    let (entry, frame_bytes) = function.link(&mut compiler.code);
    let tasks = compiler.tasks(count, layout.cycles);
    let is_short = layout.cycles <= LONGEST_TASK;
    Ok(Nest { entry, frame_bytes, shared, tasks, is_short, copies: Vec::new(), staged_bytes: 0, _routines: routines })
}

impl Leaf for Nest {
    fn engine(&self) -> Engine {
        Engine::VectorJit
    }

    fn shortcut(&self) -> Option<Shortcut> {
        let reads_header = !self.is_short || !self.shared.is_empty() || !self.copies.is_empty();
        (!reads_header && self.frame_bytes <= size_of::<SmallFrame>()).then_some(Shortcut::Call(self.entry))
    }

    unsafe fn run(&self, context: &Context) -> Result<()> {
        let mut scratch = (self.staged_bytes > 0).then(|| Scratch::new(self.staged_bytes)).transpose()?;
        let staged = scratch.as_mut().map_or(0, |scratch| scratch.take::<u8>(self.staged_bytes).expose_provenance());
        for nest in self.copies.iter().chain([self]) {
            let turns = nest.shared.iter().map(|turns| turns.1).product();
            // SAFETY: the caller makes the same promise, and different turns store to different elements.
            context.split(turns, nest.tasks, |turns| unsafe { nest.run_turns(context, staged, turns) })?;
        }
        Ok(())
    }
}

impl Nest {
    /// The turns of all shared loops are numbered together.
    #[inline]
    unsafe fn run_turns(&self, context: &Context, staged: usize, mut turns: Range<usize>) -> Result<()> {
        let mut on_stack = MaybeUninit::<SmallFrame>::uninit();
        let mut scratch =
            (self.frame_bytes > size_of_val(&on_stack)).then(|| Scratch::new(self.frame_bytes)).transpose()?;
        let frame = scratch.as_mut().map_or(on_stack.as_mut_ptr().cast(), |heap| heap.take::<u8>(self.frame_bytes));
        while !turns.is_empty() {
            let (mut number, mut taken) = (turns.start, None);
            // SAFETY: the frame has room for its header and for the code's own use, and the turns exist.
            unsafe {
                frame.add(STAGED_AT).cast::<usize>().write(staged);
                frame.add(STOP_FLAG_AT).cast::<*mut bool>().write(context.launch.stop_flag().as_ptr());
                for (index, &(whole, all)) in self.shared.iter().enumerate().rev() {
                    let first_turn = number % all;
                    let count = if taken.is_none() { *taken.insert(turns.len().min(all - first_turn)) } else { 1 };
                    let short_turns = usize::from(first_turn + count > whole);
                    let share = Share { first_turn, whole_turns: count - short_turns, short_turns };
                    frame.add(SHARES_AT).cast::<Share>().add(index).write(share);
                    number /= all;
                }
                context.call(self.entry, context.bases.as_ptr(), [frame.expose_provenance(), 0, 0]);
            }
            turns.start += taken.unwrap_or(1);
        }
        // The code may have left a long loop because the flag was set, and the flag stays set.
        context.check_stop()
    }
}
