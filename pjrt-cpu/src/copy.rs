//! Copies one buffer to another.

use pjrt_compiler::plan::BufferId;
use pjrt_core::Result;

use crate::compiler::Compiler;
use crate::leaf::{Leaf, Shortcut};
use crate::memory::{Context, Location};

const BYTES_PER_CYCLE: f64 = 16.0;

pub struct Copying {
    from: Location,
    to: Location,
    bytes: usize,
    tasks: usize,
}

pub fn compile(from: BufferId, to: BufferId, bytes: usize, compiler: &Compiler) -> Copying {
    let tasks = compiler.tasks(bytes, bytes as f64 / BYTES_PER_CYCLE);
    Copying { from: compiler.location(from), to: compiler.location(to), bytes, tasks }
}

impl Leaf for Copying {
    fn shortcut(&self) -> Option<Shortcut> {
        let &Self { from, to, bytes, tasks } = self;
        (tasks <= 1).then_some(Shortcut::Copy { from, to, bytes })
    }

    unsafe fn run(&self, context: &Context) -> Result<()> {
        context.split(self.bytes, self.tasks, |part| {
            let from = context.address::<u8>(self.from);
            let to = context.address::<u8>(self.to);
            // SAFETY: both buffers have `bytes` bytes, and they are apart.
            unsafe { to.add(part.start).copy_from_nonoverlapping(from.add(part.start), part.len()) };
            Ok(())
        })
    }
}
