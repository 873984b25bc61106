//! What compiling the steps of one plan shares.

use std::sync::Arc;

use pjrt_compiler::plan::{BufferId, Kernel, Plan};
use rustc_hash::FxHashMap;

use crate::code::CodeBuilder;
use crate::leaf::Leaf;
use crate::library::block_loop::Body;
use crate::matmul::kept::Keeper;
use crate::memory::Location;
use crate::pool::task_count;
use crate::scalar_jit::Generator;
use crate::settings::Settings;

/// The most cycles in a task, some milliseconds. A launch that is to stop first ends the tasks that it has begun.
pub const LONGEST_TASK: f64 = 1e7;

pub struct Compiler<'a> {
    pub plan: &'a Plan,
    pub settings: &'a Settings,
    pub code: CodeBuilder,
    pub generator: Generator,
    /// The plans of blocks that have been compiled.
    pub bodies: FxHashMap<*const Plan, Arc<Body>>,
    /// The kernels of matmuls' epilogues that have been compiled.
    pub box_kernels: FxHashMap<Kernel, Arc<dyn Leaf>>,
    pub keeper: Keeper,
}

impl<'a> Compiler<'a> {
    pub fn new(plan: &'a Plan, settings: &'a Settings) -> Self {
        Self {
            plan,
            settings,
            code: CodeBuilder::default(),
            generator: Generator::new(settings.isa),
            bodies: FxHashMap::default(),
            box_kernels: FxHashMap::default(),
            keeper: Keeper::default(),
        }
    }

    pub fn location(&self, buffer: BufferId) -> Location {
        Location::of(self.plan, buffer)
    }

    /// Into how many tasks to cut `count` items that take `cycles` in all.
    pub fn tasks(&self, count: usize, cycles: f64) -> usize {
        let short_enough = (cycles / LONGEST_TASK) as usize;
        task_count(self.settings.threads, count, cycles).max(short_enough.min(count))
    }

    /// How many tasks would keep the threads busy, for a step that can choose its items to suit.
    pub fn wanted_tasks(&self, cycles: f64) -> usize {
        task_count(self.settings.threads, usize::MAX, cycles)
    }
}
