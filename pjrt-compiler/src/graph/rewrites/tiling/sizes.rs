//! Which arrays would be in memory without tiling, and which of them are worth avoiding.

use smallvec::SmallVec;

use crate::config::Config;
use crate::fuse::{self, Fusion};
use crate::graph::node::{CompoundKind, Graph, Kind, NodeId, Program};

/// An array is large if it would fill this many tiles.
pub const FEWEST_TILES: usize = 4;

/// What is known of a node from one loop to the next.
#[derive(Clone, Copy, Default)]
pub struct History {
    /// Whether it has memory of its own.
    pub is_stored: bool,
    /// Whether no loop was found around it.
    pub is_refused: bool,
    /// How many loops have computed it and left it for later users to compute again.
    pub recomputations: u8,
}

impl History {
    /// Of a loop and its results.
    pub const OF_LOOP: Self = Self { is_stored: true, is_refused: true, recomputations: 0 };

    pub fn of(graph: &Graph, program: &Program, config: &Config) -> Vec<Self> {
        let Fusion { stored, shares_operand, .. } = fuse::fuse(graph, program, config);
        let is_stored = |id: NodeId| match graph[id].kind {
            Kind::Uninit | Kind::Compound(_) => false,
            Kind::Matmul { .. } | Kind::Result(_) => true,
            _ => stored[id.index()] && !shares_operand[id.index()],
        };
        graph.ids().map(|id| Self { is_stored: is_stored(id), ..Self::default() }).collect()
    }
}

pub struct Sizes<'a> {
    pub graph: &'a Graph,
    pub program: &'a Program,
    pub history: &'a [History],
    pub large_bytes: usize,
    /// Of a full tile.
    pub tile_bytes: usize,
    pub users: Vec<SmallVec<[NodeId; 2]>>,
    pub is_result: Vec<bool>,
    /// Per node, whether it is a large temporary, or is nearly as large and computed from one. Each of its users must be
    /// in its loop, or else that temporary is needed whole after all.
    pub is_heavy: Vec<bool>,
}

impl<'a> Sizes<'a> {
    pub fn new(
        graph: &'a Graph,
        program: &'a Program,
        history: &'a [History],
        large_bytes: usize,
        tile_bytes: usize,
    ) -> Self {
        let count = graph.nodes.len();
        let mut sizes = Self {
            graph,
            program,
            history,
            large_bytes,
            tile_bytes,
            users: vec![SmallVec::new(); count],
            is_result: vec![false; count],
            is_heavy: vec![false; count],
        };
        for result in &graph.results {
            sizes.is_result[result.index()] = true;
        }
        for id in graph.ids() {
            let node = &graph[id];
            for operand in &node.operands {
                sizes.users[operand.index()].push(id);
            }
            let follows_heavy = node.operands.iter().any(|operand| sizes.is_heavy[operand.index()]);
            sizes.is_heavy[id.index()] = match node.kind {
                Kind::Parameter(_) | Kind::Constant(_) => false,
                Kind::Compound(index) => match &program.compounds[index].kind {
                    CompoundKind::Scan { .. } | CompoundKind::Argsort { .. } => true,
                    CompoundKind::Scatter { .. } => sizes.is_heavy[node.operands[0].index()],
                    CompoundKind::Library(op) => op.lines().is_some(),
                    _ => false,
                },
                Kind::Result(_) => sizes.is_large(id) && follows_heavy,
                // The real part of a complex array has half its bytes.
                Kind::View(_) | Kind::Apply(_) if follows_heavy && !sizes.is_result[id.index()] => {
                    node.bytes() >= large_bytes / 2
                }
                _ => sizes.is_large(id) && (sizes.is_stored(id) || follows_heavy),
            };
        }
        sizes
    }

    pub fn is_large(&self, id: NodeId) -> bool {
        self.graph[id].bytes() >= self.large_bytes
    }

    /// Whether a temporary of this size is worth some time to avoid.
    pub fn is_huge(&self, bytes: usize) -> bool {
        bytes / FEWEST_TILES >= self.tile_bytes
    }

    pub fn is_stored(&self, id: NodeId) -> bool {
        self.history[id.index()].is_stored
    }

    /// The large temporaries that are half as large again as any stored array that they are computed from.
    pub fn seeds(&self) -> Vec<NodeId> {
        let mut seeds = Vec::new();
        let mut held = Vec::<usize>::with_capacity(self.graph.nodes.len());
        for id in self.graph.ids() {
            let source = self.graph[id].operands.iter().map(|operand| held[operand.index()]).max().unwrap_or(0);
            let bytes = self.graph[id].bytes();
            held.push(if self.is_stored(id) { bytes } else { source });
            let is_temporary = self.is_stored(id) && self.is_heavy[id.index()] && !self.is_result[id.index()];
            if is_temporary
                && !self.is_left_to_scatter(id)
                && bytes / 3 >= source / 2
                && !self.history[id.index()].is_refused
            {
                seeds.push(id);
            }
        }
        seeds
    }

    /// Whether a node is only the updates of a scatter, which may compute them itself, and is not huge.
    fn is_left_to_scatter(&self, id: NodeId) -> bool {
        let &[user] = &self.users[id.index()][..] else { return false };
        let Kind::Compound(index) = self.graph[user].kind else { return false };
        matches!(self.program.compounds[index].kind, CompoundKind::Scatter { .. })
            && self.graph[user].operands.last() == Some(&id)
            && matches!(self.graph[id].kind, Kind::Apply(_) | Kind::View(_))
            && !self.is_huge(self.graph[id].bytes())
    }

    /// Whether some of a node's elements have not been written, as in the middle of a concatenation.
    pub fn is_partial(&self, id: NodeId) -> bool {
        let mut written = 0usize;
        for version in self.graph.versions(id) {
            match version.kind {
                Kind::Update(_) => written = written.saturating_add(self.graph[version.operands[1]].size()),
                Kind::Uninit => return written < version.size(),
                _ => {}
            }
        }
        false
    }
}
