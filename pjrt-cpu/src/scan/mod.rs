//! Runs a function along one dimension.

mod lines;
mod narrow;

use lines::{Lines, VECTOR_LANES};
use narrow::Narrow;
use pjrt_compiler::plan::Scan;
use pjrt_core::Result;
use smallvec::SmallVec;

use crate::compiler::Compiler;
use crate::engine::Engine;
use crate::leaf::Leaf;
use crate::memory::{Context, Location};

pub struct Scanning {
    /// The inputs, the first states and the outputs.
    arrays: Vec<Location>,
    /// They scan the arrays themselves, or else the chunks that `narrow` widens.
    lines: Lines,
    narrow: Option<Narrow>,
    count: usize,
    /// The lines that stay together in one task.
    unit: usize,
    tasks: usize,
}

pub fn compile(scan: &Scan, compiler: &mut Compiler) -> Result<Scanning> {
    let [outer, length, inner] = scan.extents;
    let narrow = Narrow::new(scan, compiler.settings.isa);
    let lines = match &narrow {
        Some(narrow) => Lines::new(&narrow.chunk_of(scan), compiler)?,
        None => Lines::new(scan, compiler)?,
    };
    let buffers = scan.inputs.iter().map(|input| &input.buffer).chain(&scan.initial).chain(&scan.outputs);
    let arrays = buffers.map(|&buffer| compiler.location(buffer)).collect();
    let count = outer * inner;
    let unit = inner.min(4 * VECTOR_LANES);
    let tasks = compiler.tasks(count.div_ceil(unit), count as f64 * length as f64 * lines.cycles);
    Ok(Scanning { arrays, lines, narrow, count, unit, tasks })
}

impl Leaf for Scanning {
    fn engine(&self) -> Engine {
        self.lines.engine()
    }

    unsafe fn run(&self, context: &Context) -> Result<()> {
        context.split(self.count.div_ceil(self.unit), self.tasks, |units| {
            let arrays: SmallVec<[*mut u8; 6]> = self.arrays.iter().map(|&array| context.address(array)).collect();
            let scans = units.start * self.unit..(units.end * self.unit).min(self.count);
            // SAFETY: the caller makes the same promise, and each line has its own outputs.
            unsafe {
                match &self.narrow {
                    Some(narrow) => narrow.run(context, &self.lines, &arrays, scans)?,
                    None => self.lines.run(context, &arrays, scans),
                }
            }
            Ok(())
        })
    }
}
