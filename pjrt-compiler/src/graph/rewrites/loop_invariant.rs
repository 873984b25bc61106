//! Work that is the same in every iteration of a loop is done once, before it.
//!
//! ```text
//! before   loop { h = h @ sort(w @ w) }
//! after    t = sort(w @ w);  loop { h = h @ t }
//! ```
//!
//! A node may move if nothing that it depends on is a parameter of the loop, an effect or a barrier. No op traps, and
//! indices are in range whether or not the loop runs. Work that may take long or never end, such as an inner loop, is put
//! in a branch that runs only if the loop's condition holds at first.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::graph::builder::{Builder, State, Value};
use crate::graph::node::{CompoundKind, Kind, Node, NodeId};
use crate::plan::{Op, Scalar};

/// What is moved out stays in memory for the whole loop. A larger array than this must fit the loop's
/// [room](Invariants::room).
const LARGE_ELEMENTS: usize = 1 << 22;
/// An array of this size may be larger than all that it is made of.
const FEW_ELEMENTS: usize = 1024;
/// The cost of an element, in additions, above which loading it from main memory is quicker than computing it.
const COSTLY: u32 = 8;

/// A kernel in a loop takes this many times as long for an element as one kernel for the whole array does.
const SLICE_COST: usize = 8;

/// What is known of a loop before its body.
#[derive(Clone, Copy)]
pub(in crate::graph) struct Hoisting {
    /// Whether a boolean tells that the body runs at all.
    pub can_guard: bool,
    pub likely_count: Option<usize>,
}

/// A node that has left its scope, with its name and the names of its operands as they were.
pub(in crate::graph) struct Moved {
    pub id: NodeId,
    pub node: Node,
    pub origin: u32,
}

/// How the nodes that stay in a loop use a node. Updating it in place is no use of this kind: that would need a copy
/// in every iteration.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Use {
    None,
    /// This many elements, by the largest view.
    Part(usize),
    Whole,
    /// A step reads it from memory.
    Stored,
}

/// The updated arrays, such as concatenations, that a node is computed from and that are no smaller than it.
#[derive(Clone, Copy, PartialEq)]
enum Held {
    None,
    One(usize),
    Several,
}

impl Held {
    fn with(self, other: Self) -> Self {
        match (self, other) {
            (Self::None, only) | (only, Self::None) => only,
            _ if self == other => self,
            _ => Self::Several,
        }
    }
}

/// The nodes of a loop that are the same in every iteration.
struct Invariants<'a> {
    state: &'a State,
    start: usize,
    likely_count: Option<usize>,
    /// Per node from `start` on, if it is invariant: the cost of the longest chain of element-wise ops that ends in it.
    costs: Vec<Option<u32>>,
    /// Per node from `start` on.
    held: Vec<Held>,
}

impl State {
    /// Per node of the loop from `start` on, whether to move it out. A node's operands go with it.
    pub(in crate::graph) fn hoisted(&self, start: usize, live: &[bool], hoisting: Hoisting) -> Vec<bool> {
        let invariants = Invariants::find(self, start, hoisting);
        let mut room = invariants.room(live);
        let mut hoisted = vec![false; live.len()];
        let mut uses = vec![Use::None; live.len()];
        for (inner, node) in self.nodes[start..].iter().enumerate().rev().filter(|node| live[node.0]) {
            if !hoisted[inner] && invariants.saves_work(inner, uses[inner]) {
                let bytes = if node.size() > LARGE_ELEMENTS { node.bytes() } else { 0 };
                hoisted[inner] = bytes <= room;
                room = room.checked_sub(bytes).unwrap_or(room);
            }
            for (position, &operand) in node.operands.iter().enumerate() {
                let (source, usage) = self.use_of(node, position, uses[inner]);
                if hoisted[inner] && operand.index() >= start {
                    hoisted[operand.index() - start] = true;
                } else if let Some(known) = source.index().checked_sub(start).map(|inner| &mut uses[inner])
                    && usage > *known
                {
                    *known = usage;
                }
            }
        }
        // A result is found through its compound, so even an unused one must be in the same graph.
        for (inner, node) in self.nodes[start..].iter().enumerate() {
            if let Kind::Result(_) = node.kind {
                hoisted[inner] = node.operands[0].index().checked_sub(start).is_some_and(|compound| hoisted[compound]);
            }
        }
        hoisted
    }

    /// The array that `user` reads as one of its operands, and how, given its `own` use.
    fn use_of(&self, user: &Node, position: usize, own: Use) -> (NodeId, Use) {
        let operand = user.operands[position];
        match user.kind {
            Kind::Update(_) if position == 0 => (operand, Use::None),
            Kind::Compound(index) if position < self.program.compounds[index].updated_operands() => {
                (operand, Use::None)
            }
            Kind::Compound(_) | Kind::Matmul { .. } | Kind::MovedView(_) => (self.under_view(operand), Use::Stored),
            Kind::Apply(_) | Kind::View(_) if matches!(own, Use::Part(_)) => (operand, own),
            Kind::View(_) if user.size() < self.nodes[operand.index()].size() => (operand, Use::Part(user.size())),
            _ => (operand, Use::Whole),
        }
    }

    /// A loop makes a static view again, so only the array under it can move.
    fn under_view(&self, id: NodeId) -> NodeId {
        match &self.nodes[id.index()] {
            Node { kind: Kind::View(map), operands, .. } if map.is_static() => operands[0],
            _ => id,
        }
    }

    /// Whether a node may take far longer than a pass over its arrays.
    fn needs_guard(&self, node: &Node) -> bool {
        let Kind::Compound(index) = node.kind else { return false };
        !matches!(self.program.compounds[index].kind, CompoundKind::Scan { .. } | CompoundKind::Scatter { .. })
    }
}

impl<'a> Invariants<'a> {
    fn find(state: &'a State, start: usize, Hoisting { can_guard, likely_count }: Hoisting) -> Self {
        let mut costs = Vec::<Option<u32>>::with_capacity(state.nodes.len() - start);
        let mut held = Vec::<Held>::with_capacity(costs.capacity());
        for (node, &horizon) in state.nodes[start..].iter().zip(&state.horizons[start..]) {
            let may_move = horizon as usize <= start && (can_guard || !state.needs_guard(node));
            let mut longest = may_move.then_some(0);
            let mut sources = Held::None;
            for inner in node.operands.iter().filter_map(|operand| operand.index().checked_sub(start)) {
                if state.nodes[start + inner].size() >= node.size() {
                    sources = sources.with(held[inner]);
                }
                longest = longest.zip(costs[inner]).map(|(one, other)| other.max(one));
            }
            held.push(if matches!(node.kind, Kind::Update(_)) { Held::One(held.len()) } else { sources });
            let own = match node.kind {
                Kind::Apply(op) => op.cost(),
                Kind::View(_) if is_gather(state, node) => COSTLY,
                _ => 0,
            };
            costs.push(longest.map(|longest| longest.saturating_add(own)));
        }
        Self { state, start, likely_count, costs, held }
    }

    /// The bytes of large arrays that may move out: the largest one that every iteration would store anyway, and twice
    /// what the invariant work reads from outside.
    fn room(&self, live: &[bool]) -> usize {
        let mut largest = 0;
        let mut sources = FxHashSet::default();
        for (inner, node) in self.state.nodes[self.start..].iter().enumerate() {
            if !live[inner] || self.costs[inner].is_none() {
                continue;
            }
            if is_always_stored(node) {
                largest = node.bytes().max(largest);
            }
            let read = node.operands.iter().map(|&operand| self.state.under_view(operand));
            sources.extend(read.filter(|source| source.index() < self.start));
        }
        let bytes =
            |source: &NodeId| self.data(*source).saturating_mul(self.state.nodes[source.index()].scalar.bytes());
        sources.iter().map(bytes).fold(largest, |room, bytes| room.saturating_add(bytes.saturating_mul(2)))
    }

    /// The elements that memory holds for a node.
    fn data(&self, id: NodeId) -> usize {
        match &self.state.nodes[self.state.under_view(id).index()] {
            Node { kind: Kind::Splat(_) | Kind::Iota(_), .. } => 0,
            source => source.size(),
        }
    }

    fn saves_work(&self, inner: usize, usage: Use) -> bool {
        let Some(cost) = self.costs[inner] else { return false };
        let node = &self.state.nodes[self.start + inner];
        let data = node.operands.iter().map(|&operand| self.data(operand)).fold(FEW_ELEMENTS, usize::max);
        let is_read_enough = match (usage, self.likely_count) {
            // One array then stays in memory in the place of several.
            _ if self.held[inner] == Held::Several => true,
            (Use::Part(elements), Some(count)) => elements.saturating_mul(count) >= node.size() / SLICE_COST,
            _ => true,
        };
        let repays_memory = node.size() <= LARGE_ELEMENTS || usage == Use::Whole && cost >= COSTLY;
        let pays = node.size() <= data && repays_memory && (is_read_enough || node.size() <= FEW_ELEMENTS);
        match node.kind {
            _ if usage == Use::Stored => true,
            // Reading the narrower of two types is what is quick.
            Kind::Apply(Op::Convert | Op::Bitcast) => {
                pays && node.bytes() < self.state.nodes[node.operands[0].index()].bytes()
            }
            Kind::Apply(_) => pays,
            Kind::View(_) => pays && is_gather(self.state, node),
            Kind::Reduce(_) | Kind::Matmul { .. } => true,
            Kind::Result(_) if !self.is_scatter(node.operands[0]) => true,
            _ => is_always_stored(node) && usage != Use::None,
        }
    }

    fn is_scatter(&self, id: NodeId) -> bool {
        let Kind::Compound(index) = self.state.nodes[id.index()].kind else { return false };
        matches!(self.state.program.compounds[index].kind, CompoundKind::Scatter { .. })
    }
}

/// Whether reading even one element of the node takes all of it in memory.
fn is_always_stored(node: &Node) -> bool {
    matches!(node.kind, Kind::Update(_) | Kind::Copy | Kind::Reshape | Kind::Matmul { .. } | Kind::Result(_))
}

/// Whether a view has a start for each element, unlike a slice.
fn is_gather(state: &State, view: &Node) -> bool {
    view.operands[1..].iter().any(|&start| state.nodes[state.under_view(start).index()].size() > 1)
}

impl Builder {
    /// Adds the nodes that have left a loop, and gives their new names. `is_entered` is whether the loop's body runs.
    pub(in crate::graph) fn add_moved(
        &self,
        moved: Vec<Moved>,
        is_entered: Option<Value>,
    ) -> FxHashMap<NodeId, NodeId> {
        let mut names = FxHashMap::<NodeId, NodeId>::default();
        let mut guarded = FxHashMap::<NodeId, Vec<Value>>::default();
        let outer_origin = self.state.borrow().origin;
        for Moved { id, node, origin } in moved {
            self.resume(origin);
            let operands: Vec<_> = node.operands.iter().map(|id| self.value(*names.get(id).unwrap_or(id))).collect();
            let needs_guard = self.state.borrow().needs_guard(&node);
            match (&node.kind, is_entered) {
                (&Kind::Compound(index), Some(is_entered)) if needs_guard => {
                    guarded.insert(id, self.guarded(index, &operands, is_entered));
                }
                (&Kind::Result(position), _) if guarded.contains_key(&node.operands[0]) => {
                    names.insert(id, guarded[&node.operands[0]][position].id);
                }
                _ => {
                    names.insert(id, self.add(node.kind, &operands, node.scalar, &node.dims).id);
                }
            }
        }
        self.resume(outer_origin);
        names
    }

    /// The results of a compound if `runs`, and else zeros.
    fn guarded<'g>(&'g self, compound: usize, operands: &[Value], runs: Value) -> Vec<Value<'g>> {
        let types = self.state.borrow().program.compounds[compound].results.clone();
        let branch = |index| match index {
            0 => Ok(types.iter().map(|(scalar, dims)| self.splat(*scalar, 0, dims)).collect()),
            _ => Ok(self.results_of(compound, operands)),
        };
        self.case(self.value(runs.id).convert(Scalar::I32), 2, branch).expect("neither branch fails")
    }
}

impl Value<'_> {
    /// Whether a loop is being built, and this was built before it.
    pub(in crate::graph) fn is_before_loop(self) -> bool {
        self.graph.state.borrow().loop_start.is_some_and(|start| self.id.index() < start)
    }

    /// Whether a loop is being built, in whose every iteration this is the same.
    pub(in crate::graph) fn is_loop_invariant(self) -> bool {
        let state = self.graph.state.borrow();
        state.loop_start.is_some_and(|start| state.horizons[self.id.index()] as usize <= start)
    }
}
