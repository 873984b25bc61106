//! A whole compiled program.

use std::ops::Range;
use std::sync::Arc;

use pjrt_core::backend::{ProgramInfo, RunTime};
use pjrt_core::{Alias, AlignedVec, Cost, MemoryKind, Shape, Sharding};

use super::buffer::{Buffer, BufferId, Place};
use super::effect::Effect;
use super::library::{LibraryCall, LibraryOp};
use super::step::{Action, Step};

/// A compiled program. Its `Display` is the text that `pjrt explain` prints.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Plan {
    /// The module's name.
    pub name: String,
    /// With tuples flattened.
    pub parameters: Vec<Shape>,
    /// With tuples flattened.
    pub results: Vec<Shape>,
    /// The memory kind that the program asks for each result, if any.
    pub result_memory_kinds: Vec<Option<String>>,
    /// Pairs of a parameter and a result that must be given the same memory.
    pub aliases: Vec<(usize, usize)>,
    /// The number of replicas that the program declares.
    pub replicas: usize,
    /// The number of partitions that the program declares.
    pub partitions: usize,
    /// Those of the parameters and those of the results, if the program has been partitioned.
    pub shardings: [Vec<Sharding>; 2],
    /// The contents of [`Place::Constant`].
    pub constants: Vec<Arc<AlignedVec<u8>>>,
    /// The size of the one block of temporary memory that a launch needs.
    pub arena_bytes: usize,
    /// Only in the [checking mode](crate::Checks): the parts of the arena in ascending order, each of which holds one
    /// temporary. A backend may give each an allocation of its own.
    pub temporaries: Vec<Range<usize>>,
    /// Indexed by [`BufferId`]. The results come first, in their order.
    pub buffers: Vec<Buffer>,
    /// To be run in order.
    pub steps: Vec<Step>,
    /// The graph that it was made from, if the option `explain_graph` is on.
    pub graph_text: Option<String>,
}

impl Plan {
    /// Where a buffer lies.
    pub fn place(&self, buffer: BufferId) -> Place {
        self.buffers[buffer.index()].place
    }

    /// What core needs to know in order to launch it.
    pub fn info(&self) -> ProgramInfo {
        let mut info = ProgramInfo::new(&self.name, self.parameters.clone(), self.results.clone());
        info.result_memory_kinds =
            self.result_memory_kinds.iter().map(|kind| kind.as_ref().map(MemoryKind::new)).collect();
        info.aliases = self.aliases.iter().map(|&(parameter, result)| Alias::new(parameter, result)).collect();
        info.temporary_bytes = self.arena_bytes;
        let work = self.work_of_all(&self.steps);
        info.cost = Cost::new(work.operations as _, work.bytes as _);
        info.run_time = run_time(&self.steps);
        [info.parameter_shardings, info.result_shardings] = self.shardings.clone();
        (info.replicas, info.partitions) = (self.replicas, self.partitions);
        self.effects().iter().for_each(|effect| effect.kind.declare(&mut info));
        info
    }
}

impl Plan {
    /// All effects, those in loops and branches too.
    pub fn effects(&self) -> Vec<&Effect> {
        fn gather<'p>(steps: &'p [Step], effects: &mut Vec<&'p Effect>) {
            for step in steps {
                match &step.action {
                    Action::Effect(effect) => effects.push(effect),
                    action => action.blocks().into_iter().for_each(|block| gather(block, effects)),
                }
            }
        }
        let mut effects = Vec::new();
        gather(&self.steps, &mut effects);
        effects
    }
}

/// How far the time of these steps depends on their data.
fn run_time(steps: &[Step]) -> RunTime {
    let of_step = |step: &Step| {
        let own = match &step.action {
            Action::While { .. } => RunTime::Unknown,
            Action::Case { .. } => RunTime::AtMostCost,
            Action::Library(LibraryCall { op: LibraryOp::BlockLoop(_), .. }) => RunTime::AtMostCost,
            _ => RunTime::Fixed,
        };
        step.action.blocks().into_iter().map(run_time).fold(own, RunTime::max)
    };
    steps.iter().map(of_step).fold(RunTime::Fixed, RunTime::max)
}
