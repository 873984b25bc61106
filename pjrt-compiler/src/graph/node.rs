//! The nodes of a graph, and the graphs of a program.

use std::ops::Range;
use std::sync::Arc;

use pjrt_core::AlignedVec;
use smallvec::SmallVec;

use super::dims::{Dims, size_of};
use super::index::{Coordinate, IndexMap};
use crate::plan::{EffectKind, Function, LibraryOp, Op, Origin, Scalar};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodeId(pub u32);

impl NodeId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub kind: Kind,
    pub operands: SmallVec<[NodeId; 3]>,
    pub scalar: Scalar,
    pub dims: Dims,
}

impl Node {
    /// The same, with each operand replaced by its entry in `names`.
    pub fn renamed(&self, names: &[NodeId]) -> Self {
        Self { operands: self.operands.iter().map(|operand| names[operand.index()]).collect(), ..self.clone() }
    }

    /// Whether a nested graph does better to make this node again than to read it from memory.
    pub fn is_free_to_repeat(&self) -> bool {
        match &self.kind {
            Kind::Splat(_) | Kind::Iota(_) | Kind::Constant(_) | Kind::Ids | Kind::MovedView(_) => true,
            Kind::View(map) => map.is_static(),
            _ => false,
        }
    }

    pub fn size(&self) -> usize {
        size_of(&self.dims)
    }

    pub fn bytes(&self) -> usize {
        self.size().saturating_mul(self.scalar.bytes())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Parameter(usize),
    /// The replica id and the partition id.
    Ids,
    /// One of [`Program::constants`].
    Constant(usize),
    /// These bits everywhere. Every empty array is a splat.
    Splat(u64),
    /// The position along a dimension.
    Iota(usize),
    /// Memory that updates are about to fill.
    Uninit,
    /// The operand in memory of its own.
    Copy,
    Apply(Op),
    /// Reads operand 0 through a map. The other operands are the map's dynamic values, and have the view's dimensions.
    View(IndexMap),
    /// Reads operand 0 through a static map, moved along one of its dimensions by operand 1, an `I64` number of elements
    /// in memory. Unlike a dynamic view, a matmul reads it where it lies.
    MovedView(IndexMap),
    /// The same bytes with other dimensions, or another type.
    Reshape,
    /// Reduces the operand's trailing dimensions.
    Reduce(Op),
    /// Operand 0 with operand 1 written into it through a map. Dynamic values have operand 1's dimensions.
    Update(IndexMap),
    /// Sums the product of two operands of one rank over their trailing dimensions. An operand lacks the dimensions
    /// in which its extent is 1.
    Matmul {
        full_precision: bool,
    },
    /// One of [`Program::compounds`]. It is used only through `Result`s.
    Compound(usize),
    Result(usize),
}

/// A primitive with a function or graphs inside, and any number of results.
#[derive(Debug)]
pub struct Compound {
    pub kind: CompoundKind,
    pub results: Vec<(Scalar, Dims)>,
    /// See [`Program::is_ordered`].
    pub(super) is_ordered: bool,
    /// Whether it is an effect, or has one inside.
    pub(super) has_effect: bool,
}

impl Compound {
    /// Whether it may be shared with an equal one, or moved.
    pub fn is_pure(&self) -> bool {
        !self.has_effect && !matches!(self.kind, CompoundKind::Barrier)
    }

    /// How many leading operands become the results of the same positions, in place.
    pub fn updated_operands(&self) -> usize {
        match self.kind {
            CompoundKind::Scatter { .. } | CompoundKind::Loop { .. } => self.results.len(),
            _ => 0,
        }
    }
}

#[derive(Debug)]
pub enum CompoundKind {
    /// Operands: the inputs, then the first state.
    Scan { extents: [usize; 3], only_last: bool, combine: Function },
    /// Operands: the targets, the starts, then the updates.
    Scatter { window: Vec<(usize, usize)>, unique: bool, combine: Function },
    /// Operands: the keys, to be ordered along their last dimension.
    Argsort { comparator: Option<Function> },
    /// Operands: the inputs.
    Library(LibraryOp),
    /// Operands: the carried values, then the blocks' captures.
    Loop { trips: Trips, body: Block },
    /// Operands: the selector, then the blocks' captures.
    Case { branches: Vec<Block> },
    /// Operands: the inputs.
    Effect(EffectKind),
    /// Operands: the values that it passes on. Each result is the operand of its position, in the same memory.
    Barrier,
}

impl CompoundKind {
    /// A loop's condition comes before its body.
    pub fn blocks(&self) -> Vec<&Block> {
        match self {
            Self::Loop { trips: Trips::Known(_), body } => vec![body],
            Self::Loop { trips: Trips::While(condition), body } => vec![condition, body],
            Self::Case { branches } => branches.iter().collect(),
            _ => Vec::new(),
        }
    }

    /// One of its [`blocks`](Self::blocks).
    pub fn block(&self, position: usize) -> &Block {
        match self {
            Self::Loop { trips: Trips::While(condition), .. } if position == 0 => condition,
            Self::Loop { body, .. } => body,
            Self::Case { branches } => &branches[position],
            _ => unreachable!("it has no blocks"),
        }
    }

    pub fn blocks_mut(&mut self) -> Vec<&mut Block> {
        match self {
            Self::Loop { trips: Trips::Known(_), body } => vec![body],
            Self::Loop { trips: Trips::While(condition), body } => vec![condition, body],
            Self::Case { branches } => branches.iter_mut().collect(),
            _ => Vec::new(),
        }
    }
}

#[derive(Debug)]
pub enum Trips {
    Known(u64),
    While(Block),
}

/// A nested graph, whose parameters are the carried values, if any, and then the values that it captures.
#[derive(Debug)]
pub struct Block {
    pub graph: Graph,
    /// The compound's operands that it captures.
    pub captures: Range<usize>,
}

/// Nodes in the order in which they run, all of them live.
#[derive(Debug, Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    /// Per node, a position in [`Program::origins`].
    pub origins: Vec<u32>,
    pub results: Vec<NodeId>,
}

impl Graph {
    pub fn ids(&self) -> impl DoubleEndedIterator<Item = NodeId> + use<> {
        (0..self.nodes.len() as u32).map(NodeId)
    }

    pub fn push(&mut self, node: Node, origin: u32) -> NodeId {
        self.nodes.push(node);
        self.origins.push(origin);
        NodeId(self.nodes.len() as u32 - 1)
    }

    /// How often each node is an operand or a result.
    pub fn users(&self) -> Vec<u32> {
        let mut users = vec![0; self.nodes.len()];
        for id in self.nodes.iter().flat_map(|node| &node.operands).chain(&self.results) {
            users[id.index()] += 1;
        }
        users
    }

    /// The bytes of its parameters, constants and results, which no plan can do without.
    pub fn data_bytes(&self) -> usize {
        let given = self.nodes.iter().filter(|node| matches!(node.kind, Kind::Parameter(_) | Kind::Constant(_)));
        let results = self.results.iter().map(|&result| &self[result]);
        given.chain(results).fold(0, |bytes, node| node.bytes().saturating_add(bytes))
    }

    /// The array under any static view, and the view's position in it.
    pub fn strided_source(&self, id: NodeId) -> (NodeId, Coordinate) {
        let node = &self[id];
        match &node.kind {
            Kind::View(map) if map.is_static() => (node.operands[0], map.linear(&self[node.operands[0]].dims)),
            _ => (id, IndexMap::identity(node.dims.len()).without_unit_axes(&node.dims).linear(&node.dims)),
        }
    }

    /// Where a matmul finds one of its operands.
    pub fn operand_in_memory(&self, id: NodeId) -> OperandInMemory {
        if let (Kind::MovedView(map), &[source, distance]) = (&self[id].kind, &self[id].operands[..]) {
            return OperandInMemory { source, position: map.linear(&self[source].dims), distance: Some(distance) };
        }
        let (source, position) = self.strided_source(id);
        OperandInMemory { source, position, distance: None }
    }

    /// A node and, for as long as that is an update, the array that it updates.
    pub fn versions(&self, id: NodeId) -> impl Iterator<Item = &Node> {
        let earlier = |node: &&Node| matches!(node.kind, Kind::Update(_)).then(|| &self[node.operands[0]]);
        std::iter::successors(Some(&self[id]), earlier)
    }
}

pub struct OperandInMemory {
    pub source: NodeId,
    pub position: Coordinate,
    /// An `I64` to add to the position.
    pub distance: Option<NodeId>,
}

impl std::ops::Index<NodeId> for Graph {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.index()]
    }
}

/// The entry graph, and the tables that its nodes and those of nested graphs refer to.
#[derive(Debug, Default)]
pub struct Program {
    pub graph: Graph,
    pub compounds: Vec<Compound>,
    pub constants: Vec<Arc<AlignedVec<u8>>>,
    pub origins: Vec<Arc<Origin>>,
}

impl Program {
    /// The number of iterations and the body, if the node is a counted loop.
    pub(super) fn counted_loop(&self, node: &Node) -> Option<(u64, &Block)> {
        let Kind::Compound(index) = node.kind else { return None };
        match &self.compounds[index].kind {
            CompoundKind::Loop { trips: Trips::Known(count), body } => Some((*count, body)),
            _ => None,
        }
    }

    pub(super) fn add_compound(&mut self, compound: Compound) -> usize {
        self.compounds.push(compound);
        self.compounds.len() - 1
    }
}
