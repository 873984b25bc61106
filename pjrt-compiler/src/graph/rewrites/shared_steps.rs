//! Equal scans, scatters, sorts, library steps, loops and branches of the same operands run once.
//!
//! ```text
//! before   a = sort(x)[0];  b = sort(x)[9]
//! after    t = sort(x);  a = t[0];  b = t[9]
//! ```
//!
//! Equal compounds get one entry in the program's table, and their nodes are then shared like any others. That is safe
//! for those whose results depend on their operands alone, so an effect, anything around one, and a barrier are left out.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use crate::graph::builder::State;
use crate::graph::node::{Block, Compound, CompoundKind, Kind, Node, NodeId, Trips};
use crate::plan::{Function, LibraryOp};

/// All that the results of a pure compound depend on, other than its operands and their types.
#[derive(PartialEq, Hash)]
enum Meaning<'a> {
    Scan([usize; 3], bool, &'a Function),
    Scatter(&'a [(usize, usize)], bool, &'a Function),
    Argsort(Option<&'a Function>),
    Library(&'a LibraryOp),
    Repeat(u64, BlockMeaning<'a>),
    While([BlockMeaning<'a>; 2]),
    Case(Vec<BlockMeaning<'a>>),
}

#[derive(PartialEq, Hash)]
struct BlockMeaning<'a> {
    nodes: &'a [Node],
    results: &'a [NodeId],
    first_capture: usize,
}

fn of_block(block: &Block) -> BlockMeaning<'_> {
    BlockMeaning { nodes: &block.graph.nodes, results: &block.graph.results, first_capture: block.captures.start }
}

fn meaning(compound: &Compound) -> Option<Meaning<'_>> {
    Some(match &compound.kind {
        _ if !compound.is_pure() => return None,
        CompoundKind::Scan { extents, only_last, combine } => Meaning::Scan(*extents, *only_last, combine),
        CompoundKind::Scatter { window, unique, combine } => Meaning::Scatter(window, *unique, combine),
        CompoundKind::Argsort { comparator } => Meaning::Argsort(comparator.as_ref()),
        CompoundKind::Library(op) => Meaning::Library(op),
        CompoundKind::Loop { trips: Trips::Known(count), body } => Meaning::Repeat(*count, of_block(body)),
        CompoundKind::Loop { trips: Trips::While(condition), body } => Meaning::While([condition, body].map(of_block)),
        CompoundKind::Case { branches } => Meaning::Case(branches.iter().map(of_block).collect()),
        CompoundKind::Effect(_) | CompoundKind::Barrier => return None,
    })
}

impl State {
    /// The position of an equal compound in the program's table. If there is none, the caller must add this one next.
    pub(in crate::graph) fn equal_compound(&mut self, compound: &Compound) -> Option<usize> {
        let own = meaning(compound)?;
        let hash = FxBuildHasher.hash_one((&own, &compound.results));
        let index = *self.compound_by_hash.entry(hash).or_insert(self.program.compounds.len());
        let known = self.program.compounds.get(index)?;
        (meaning(known) == Some(own) && known.results == compound.results).then_some(index)
    }

    /// What `node` is shared under, if it may be shared.
    pub(in crate::graph) fn sharing_key(&self, node: &Node) -> Option<Node> {
        match node.kind {
            Kind::Parameter(_) | Kind::Uninit | Kind::Copy => None,
            Kind::Compound(index) if !self.program.compounds[index].is_pure() => None,
            Kind::Compound(_) => {
                // Each writer has its own copy of an array that it starts from.
                let original = |&id: &NodeId| match &self.nodes[id.index()] {
                    Node { kind: Kind::Copy, operands, .. } => operands[0],
                    _ => id,
                };
                Some(Node { operands: node.operands.iter().map(original).collect(), ..node.clone() })
            }
            _ => Some(node.clone()),
        }
    }
}
