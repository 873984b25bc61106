//! What the compiler gives a backend: steps to run in order, and where every buffer lies.

mod collective;
mod cost;
mod effect;
mod explain;
mod kernel;
mod library;
mod matmul;
mod primitives;

use std::ops::Range;
use std::sync::Arc;

pub use collective::{Collective, Pattern};
pub use cost::Work;
pub use effect::{Effect, EffectKind, fresh_seed};
pub use kernel::{Access, Axes, Expr, ExprId, ExprKind, Function, Index, Kernel, Store};
pub use library::*;
pub use matmul::{Epilogue, EpilogueInput, Product, ProductAxis};
use pjrt_core::backend::ProgramInfo;
use pjrt_core::{Alias, AlignedVec, Cost, MemoryKind, Shape, Sharding};
pub use pjrt_scalar::{Op, Scalar};
use pjrt_stablehlo::ir::Location;
pub use primitives::{Array, Order, Scan, Scatter};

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
        [info.parameter_shardings, info.result_shardings] = self.shardings.clone();
        (info.replicas, info.partitions) = (self.replicas, self.partitions);
        self.effects().iter().for_each(|effect| effect.kind.declare(&mut info));
        info
    }
}

/// A position in [`Plan::buffers`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BufferId(pub u32);

impl BufferId {
    /// The position.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A range of memory. Two buffers of one step overlap only if their places are equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Buffer {
    /// Where it starts.
    pub place: Place,
    /// Its size.
    pub bytes: usize,
}

/// Where a buffer starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    /// An argument, which is never written. An aliased argument is always called by its result's name.
    Argument(usize),
    /// A result.
    Result(usize),
    /// One of [`Plan::constants`], which is never written.
    Constant(usize),
    /// This many bytes into the arena, a multiple of [`Costs::alignment`](crate::Costs).
    Arena(usize),
    /// Two `U32`s that the backend supplies: the replica id, then the partition id.
    Ids,
}

/// An action, and the ops of the program that it stands for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Step {
    /// What to do.
    pub action: Action,
    /// In program order.
    pub origins: Vec<Arc<Origin>>,
    /// The arrays that it updates in place. A kernel's loads still use their old names.
    pub before: Vec<Handover>,
    /// At the end of a list of steps: the values that were computed in the memory of its results.
    pub after: Vec<Handover>,
}

impl Step {
    /// A step that stands for no op of the program.
    pub(crate) fn new(action: Action) -> Self {
        Self { action, origins: Vec::new(), before: Vec::new(), after: Vec::new() }
    }
}

/// One buffer takes over the memory and the contents of another, whose life ends.
///
/// It asks nothing of a backend. It tells the [verifier](crate::verify()) which buffers share memory on purpose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Handover {
    pub from: BufferId,
    pub to: BufferId,
}

/// An op of the source program.
#[derive(Debug, PartialEq, Eq)]
pub struct Origin {
    /// Such as `stablehlo.add`.
    pub name: String,
    /// Where it was written.
    pub location: Location,
}

/// What a step does.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub enum Action {
    Kernel(Kernel),
    Product(Product),
    Scan(Scan),
    Scatter(Scatter),
    Order(Order),
    Library(LibraryCall),
    Effect(Effect),
    /// Copies all of a buffer to another that it does not overlap.
    Copy {
        from: BufferId,
        to: BufferId,
        bytes: usize,
    },
    /// Runs `body` this many times.
    Repeat {
        count: u64,
        body: Vec<Step>,
    },
    /// Runs `condition`, and while that leaves the `Pred` in `flag` true, `body` and `condition` again.
    While {
        condition: Vec<Step>,
        flag: BufferId,
        body: Vec<Step>,
    },
    /// Runs the branch named by the `I32` in `selector`, or the last if that is out of range.
    Case {
        selector: BufferId,
        branches: Vec<Vec<Step>>,
    },
}

impl Action {
    /// The lists of steps inside this one.
    pub fn blocks(&self) -> Vec<&[Step]> {
        match self {
            Self::Repeat { body, .. } => vec![body],
            Self::While { condition, body, .. } => vec![condition, body],
            Self::Case { branches, .. } => branches.iter().map(Vec::as_slice).collect(),
            _ => Vec::new(),
        }
    }

    /// As [`blocks`](Self::blocks), to be changed.
    pub fn blocks_mut(&mut self) -> Vec<&mut Vec<Step>> {
        match self {
            Self::Repeat { body, .. } => vec![body],
            Self::While { condition, body, .. } => vec![condition, body],
            Self::Case { branches, .. } => branches.iter_mut().collect(),
            _ => Vec::new(),
        }
    }

    /// Visits the buffers that this action names itself, leaving out those of the steps inside it.
    pub fn for_each_buffer(&self, mut visit: impl FnMut(BufferId)) {
        let buffers = |arrays: &[Array]| arrays.iter().map(|array| array.buffer).collect::<Vec<_>>();
        match self {
            Self::Kernel(kernel) => {
                kernel.loads().for_each(|(access, _)| visit(access.buffer));
                kernel.stores.iter().for_each(|store| visit(store.access.buffer));
            }
            Self::Product(product) => {
                let inputs = product.epilogue_inputs().iter().map(|input| input.array.buffer);
                let optional = product.starts.into_iter().flatten().chain(inputs);
                buffers(&[product.lhs, product.rhs, product.out]).into_iter().chain(optional).for_each(visit)
            }
            Self::Scan(scan) => {
                buffers(&scan.inputs).iter().chain(&scan.initial).chain(&scan.outputs).copied().for_each(visit)
            }
            Self::Scatter(scatter) => {
                visit(scatter.starts.buffer);
                buffers(&scatter.targets).iter().chain(&scatter.updates).copied().for_each(visit);
            }
            Self::Order(order) => buffers(&order.keys).into_iter().chain([order.positions]).for_each(visit),
            Self::Library(call) => call.inputs.iter().chain(&call.outputs).copied().for_each(visit),
            Self::Effect(effect) => effect.inputs.iter().chain(&effect.outputs).copied().for_each(visit),
            Self::Copy { from, to, .. } => [*from, *to].into_iter().for_each(visit),
            Self::Repeat { .. } => {}
            Self::While { flag: buffer, .. } | Self::Case { selector: buffer, .. } => visit(*buffer),
        }
    }
}
