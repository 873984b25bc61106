//! `optimization_barrier`: values that pass unchanged, while no simplification sees through.
//!
//! A barrier is a compound whose results share the memory of its operands, so it has no step and copies nothing. It
//! is never shared or moved out of a loop, it runs after all its operands, and its results are new
//! nodes. Work on them therefore stays apart from the same work on the operands, and comes later. `jax.checkpoint`
//! relies on that to compute values again in the backward pass, instead of keeping them.

use super::builder::{Builder, Value};
use super::node::{CompoundKind, Kind, Node, Program};

/// How many views, reshapes and earlier barriers are looked through.
const SEARCH_DEPTH: usize = 8;

impl Builder {
    /// The same values, each of which now depends on all of them.
    pub fn barrier<'g>(&'g self, values: &[Value<'g>]) -> Vec<Value<'g>> {
        let mut stored = Vec::new();
        for value in values {
            value.map_sources(SEARCH_DEPTH, &mut |source| {
                stored.push(source);
                source
            });
        }
        let types = stored.iter().map(|source| (source.scalar(), source.dims())).collect();
        let mut passed = self.compound(CompoundKind::Barrier, &stored, types).into_iter();
        let mut next = |_| passed.next().expect("a result for each operand");
        values.iter().map(|value| value.map_sources(SEARCH_DEPTH, &mut next)).collect()
    }
}

impl<'g> Value<'g> {
    /// Rebuilds this value from other sources. The sources are what a barrier holds in memory: storing a view itself
    /// would be a copy, so the arrays under it pass instead.
    fn map_sources(self, depth: usize, replace: &mut dyn FnMut(Self) -> Self) -> Self {
        let dims = self.dims();
        match self.kind() {
            _ if self.size() == 0 => self,
            Kind::Splat(bits) => replace(self.graph.splat(self.scalar(), bits, &[])).spread(&dims),
            Kind::Iota(d) => replace(self.graph.iota(self.scalar(), &[dims[d]], 0)).broadcast(&dims, &[d]),
            _ if depth == 0 || !self.is_kept_as_view() => replace(self),
            Kind::View(map) if map.is_static() => self.operand(0).map_sources(depth - 1, replace).view(&dims, map),
            kind => {
                let operands = self.node().operands.clone();
                let mut rebuilt = vec![self.operand(0).map_sources(depth - 1, replace)];
                for &start in &operands[1..] {
                    rebuilt.push(replace(self.graph.value(start).trailing_element(0, 0)).spread(&dims));
                }
                self.graph.add(kind, &rebuilt, self.scalar(), &dims)
            }
        }
    }

    /// Whether this is a view or a reshape that costs less memory than its elements would. A gather does not, since it
    /// needs its indices, and nor does a slice that would keep a larger temporary alive.
    fn is_kept_as_view(self) -> bool {
        if !matches!(self.kind(), Kind::View(_) | Kind::Reshape) {
            return false;
        }
        let operand_count = self.node().operands.len();
        let is_gather = (1..operand_count).any(|start| !self.operand(start).layout().1.axes.is_empty());
        let source = self.operand(0);
        let is_slice = source.node().bytes() > self.node().bytes();
        !is_gather && (!is_slice || source.is_long_lived())
    }

    /// Whether this stays in memory whether or not a barrier holds it.
    fn is_long_lived(self) -> bool {
        let mut source = self;
        for _ in 0..SEARCH_DEPTH {
            source = match source.kind() {
                Kind::Constant(_) => return true,
                _ if source.is_before_loop() => return true,
                // A loop's parameter may be updated in place, and a later read would then force a copy of all of it.
                Kind::Parameter(_) => return self.graph.state.borrow().loop_start.is_none(),
                Kind::View(_) | Kind::Reshape if source.node().operands.len() == 1 => source.operand(0),
                _ => match source.before_barrier() {
                    Some(operand) => operand,
                    None => return false,
                },
            };
        }
        false
    }

    /// If this is a barrier's result: the operand whose memory it shares.
    pub(super) fn before_barrier(self) -> Option<Self> {
        let Kind::Result(position) = self.kind() else { return None };
        let compound = self.operand(0);
        let is_barrier = self.graph.state.borrow().program.is_barrier(&compound.node());
        is_barrier.then(|| compound.operand(position))
    }
}

impl Program {
    pub fn is_barrier(&self, node: &Node) -> bool {
        matches!(node.kind, Kind::Compound(index) if matches!(self.compounds[index].kind, CompoundKind::Barrier))
    }
}
