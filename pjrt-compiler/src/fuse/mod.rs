//! Decides which nodes are stored, and builds the kernels that compute the rest on the fly.
//!
//! One pass runs from the last node to the first. A kernel *requests* each operand at an index made of its own axes.
//! By the time a node is reached all its requests are in, and it is either inlined into them all, or stored and loaded.
//! A stored node becomes a further output of its first user where that visits each element once, and otherwise the
//! root of a new kernel. The pass runs once more if that stores [too much](recomputation).

mod analysis;
mod barriers;
mod cells;
mod cuts;
mod draft;
mod finish;
mod recomputation;
pub mod rewrites;

use analysis::Analysis;
use draft::{CellId, Definition, Draft, Slot, WHOLE};
pub use finish::Fused;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use crate::config::Config;
use crate::graph::{Coordinate, Graph, IndexMap, Kind, NodeId, Program};
use crate::target::Costs;

/// Bounds the code that one node can give rise to.
const MAX_REQUESTS: usize = 32;
/// Bounds the size of a kernel, for backends whose compilers are slower than linear.
const MAX_SLOTS: usize = 4096;
/// Each piece of a concatenation that a kernel writes is another stream through memory.
const MAX_PIECES: usize = 8;
/// Below this many elements an expression costs as much as if it had them.
const MIN_EVALUATIONS: f32 = 64.0;
/// How often an element may be computed to save memory.
const MAX_RECOMPUTATIONS: f32 = 4.0;

/// What to do at each node, in the order of the graph.
pub struct Fusion {
    /// Whether the node is in memory.
    pub stored: Vec<bool>,
    /// The last node at which it must be there.
    pub last_needed_at: Vec<NodeId>,
    /// The kernel that runs at this node, or one for each of its cells. Those all store to the same nodes.
    pub kernels: Vec<Vec<Fused>>,
    /// For a stored node that only shares its operand's memory.
    pub shares_operand: Vec<bool>,
    /// For a matmul that writes straight into its only user, a transposition.
    pub written_through: FxHashMap<NodeId, NodeId>,
}

struct Request {
    draft: usize,
    slot: Slot,
    index: IndexMap,
}

struct Fuser<'a> {
    graph: &'a Graph,
    config: &'a Config,
    analysis: Analysis,
    /// Per node, the barrier that it must not be inlined past, if any.
    deadlines: Vec<Option<NodeId>>,
    costs: Costs,
    drafts: Vec<Draft>,
    requests: Vec<Vec<Request>>,
    requested: FxHashMap<(NodeId, usize, CellId, IndexMap), Slot>,
    /// Per node, whether it would build an array that is read from its pieces instead.
    is_dropped: Vec<bool>,
    /// Updates that join the kernel of the next one, each with that draft and the index of its current element.
    joining: FxHashMap<NodeId, (usize, IndexMap)>,
    /// The nodes that are computed again whatever they cost.
    recomputed: FxHashSet<NodeId>,
}

pub fn fuse(graph: &Graph, program: &Program, config: &Config) -> Fusion {
    let mut fuser = Fuser::run(graph, program, config, FxHashSet::default());
    let recomputed = fuser.nodes_to_recompute();
    if !recomputed.is_empty() {
        fuser = Fuser::run(graph, program, config, recomputed);
    }
    let mut kernels: Vec<_> = graph.ids().map(|_| Vec::new()).collect();
    for draft in fuser.drafts {
        let root = draft.root;
        kernels[root.index()] = cells::split(draft).into_iter().map(finish::finish).collect();
    }
    let Analysis { needed_at, last_needed_at, shares_operand, written_through, .. } = fuser.analysis;
    Fusion {
        stored: needed_at.iter().map(Option::is_some).collect(),
        last_needed_at,
        kernels,
        shares_operand,
        written_through,
    }
}

impl<'a> Fuser<'a> {
    fn run(graph: &'a Graph, program: &Program, config: &'a Config, recomputed: FxHashSet<NodeId>) -> Self {
        let mut fuser = Self {
            graph,
            config,
            is_dropped: vec![false; graph.nodes.len()],
            deadlines: barriers::deadlines(graph, program),
            analysis: Analysis::of(graph, program, config),
            costs: config.target.costs(),
            drafts: Vec::new(),
            requests: graph.ids().map(|_| Vec::new()).collect(),
            requested: FxHashMap::default(),
            joining: FxHashMap::default(),
            recomputed,
        };
        for id in graph.ids().rev() {
            fuser.visit(id);
        }
        fuser
    }

    fn visit(&mut self, id: NodeId) {
        let node = &self.graph[id];
        let requests = std::mem::take(&mut self.requests[id.index()]);
        match &node.kind {
            _ if node.size() == 0 || self.is_dropped[id.index()] => {}
            Kind::Update(_) if self.inline_assembly(id, &requests) => {}
            Kind::Splat(_) | Kind::Iota(_) | Kind::View(_) | Kind::MovedView(_) | Kind::Reshape => {
                self.visit_movement(id, &requests)
            }
            Kind::Apply(_) | Kind::Reduce(_) => self.visit_arithmetic(id, &requests),
            kind => {
                requests.iter().for_each(|request| self.load(id, request));
                match kind {
                    Kind::Copy => self.add_copy(id),
                    Kind::Update(map) => self.add_update(id, map),
                    _ => {}
                }
            }
        }
    }

    fn visit_movement(&mut self, id: NodeId, requests: &[Request]) {
        let moved_on =
            |request: &Request| self.analysis.is_overwritten_before(self.graph, id, self.drafts[request.draft].root);
        if self.analysis.is_written_through(self.graph, id) {
            return requests.iter().for_each(|request| self.load(id, request));
        }
        // Static views fold into each other, but each dynamic one would repeat the whole chain before it.
        let is_dynamic = matches!(&self.graph[id].kind, Kind::View(map) if !map.is_static());
        let is_shared = self.analysis.needed_at[id.index()].is_some() || requests.len() > MAX_REQUESTS;
        if is_dynamic && is_shared || self.analysis.set_aside.contains(&id) || requests.iter().any(moved_on) {
            requests.iter().for_each(|request| self.load(id, request));
        } else if self.should_divide(id, requests) {
            requests.iter().for_each(|request| self.inline_divided(id, request));
        } else {
            requests.iter().for_each(|request| self.inline(id, request));
        }
        match self.analysis.needed_at[id.index()] {
            Some(at) if self.analysis.shares_operand[id.index()] => self.analysis.need(self.graph[id].operands[0], at),
            Some(_) => self.add_root(id),
            None => {}
        }
    }

    fn visit_arithmetic(&mut self, id: NodeId, requests: &[Request]) {
        if let Some(barrier) = self.deadlines[id.index()]
            && requests.iter().any(|request| self.drafts[request.draft].root > barrier)
        {
            self.analysis.need(id, barrier);
        }
        let is_needed = self.analysis.needed_at[id.index()].is_some();
        if !is_needed && self.should_inline(id, requests) {
            return requests.iter().for_each(|request| self.inline(id, request));
        }
        let host = self.host(id, requests);
        for (i, request) in requests.iter().enumerate() {
            if host == Some(i) {
                self.compute_and_store(id, request);
            } else {
                self.load(id, request);
                self.drafts[request.draft].saved.extend((!is_needed).then_some(id));
            }
        }
        if host.is_none() {
            self.add_root(id);
        }
    }

    fn has_room(&self, request: &Request) -> bool {
        self.has_room_in(request.draft)
    }

    fn has_room_in(&self, draft: usize) -> bool {
        self.config.fuses && self.drafts[draft].slots.len() < MAX_SLOTS
    }

    fn should_inline(&self, id: NodeId, requests: &[Request]) -> bool {
        if requests.len() > MAX_REQUESTS || !requests.iter().all(|request| self.has_room(request)) {
            return false;
        }
        if let Kind::Reduce(_) = self.graph[id].kind {
            return match requests {
                [] => true,
                [only] => self.can_compute_once(id, only),
                _ => false,
            };
        }
        let size = self.graph[id].size() as f32;
        let evaluations =
            |request: &Request| self.drafts[request.draft].evaluations(request.slot, &request.index) as f32;
        let times = if self.recomputed.contains(&id) { MAX_RECOMPUTATIONS } else { 1.0 };
        if requests.iter().map(evaluations).sum::<f32>() <= size * times {
            return true;
        }
        let is_dear = matches!(self.graph[id].kind, Kind::Apply(op) if op.cost() > self.costs.dearest_repeated_op);
        if is_dear && self.graph[id].size() <= self.costs.cached_elements {
            return false;
        }
        let evaluations: f32 = requests.iter().map(|request| evaluations(request).max(MIN_EVALUATIONS)).sum();
        let Costs { cached_access, uncached_access, cached_elements, kernel_start, .. } = self.costs;
        let access = if self.graph[id].size() > cached_elements { uncached_access } else { cached_access };
        let cost = self.analysis.cost[id.index()];
        let size = size.max(MIN_EVALUATIONS);
        evaluations * cost <= size * cost + (size + evaluations) * access + kernel_start
    }

    /// Whether the request's kernel could compute each element of the node exactly once.
    fn can_compute_once(&self, id: NodeId, request: &Request) -> bool {
        let (node, draft) = (&self.graph[id], &self.drafts[request.draft]);
        let linear = request.index.linear(&node.dims);
        draft.slots[request.slot].cell == WHOLE
            && linear.covers_once(&draft.extents, node.size())
            && match node.kind {
                Kind::Reduce(_) => {
                    draft.can_reduce(&linear, &self.graph[node.operands[0]].dims[node.dims.len()..], &self.costs)
                }
                _ => draft.can_store(&linear),
            }
    }

    /// The request whose kernel can store the node before anything else needs it.
    fn host(&self, id: NodeId, requests: &[Request]) -> Option<usize> {
        let (first, request) =
            requests.iter().enumerate().min_by_key(|(_, request)| self.drafts[request.draft].root)?;
        let is_first = self.analysis.needed_at[id.index()].is_none_or(|at| self.drafts[request.draft].root < at);
        let is_alone = requests.iter().filter(|other| other.draft == request.draft).count() == 1;
        (is_first && is_alone && self.has_room(request) && self.can_compute_once(id, request)).then_some(first)
    }

    fn new_draft(&mut self, root: NodeId, dims: &[usize]) -> (usize, IndexMap) {
        let (draft, index) = Draft::new(root, dims);
        self.drafts.push(draft);
        (self.drafts.len() - 1, index)
    }

    fn add_root(&mut self, id: NodeId) {
        let (draft, index) = self.new_draft(id, &self.graph[id].dims);
        let slot = self.drafts[draft].add_slot(self.graph[id].scalar, &index, WHOLE);
        self.compute_and_store(id, &Request { draft, slot, index });
    }

    fn compute_and_store(&mut self, id: NodeId, request: &Request) {
        self.inline(id, request);
        self.store(request.draft, id, &request.index, request.slot);
    }

    fn add_copy(&mut self, id: NodeId) {
        let (draft, index) = self.new_draft(id, &self.graph[id].dims);
        let value = self.request(self.graph[id].operands[0], draft, index.clone());
        self.store(draft, id, &index, value);
    }

    fn add_update(&mut self, id: NodeId, map: &IndexMap) {
        let operands = &self.graph[id].operands;
        let joined = self
            .joining
            .remove(&id)
            .filter(|&(draft, _)| self.has_room_in(draft) && self.drafts[draft].stores.len() < MAX_PIECES);
        let (draft, index) = joined.unwrap_or_else(|| self.new_draft(id, &self.graph[operands[1]].dims));
        let value = self.request(operands[1], draft, index.clone());
        let target = map.after(&index, |operand| self.request(operands[operand], draft, index.clone()));
        self.store(draft, self.drafts[draft].root, &target, value);
        self.drafts[draft].updated = Some(operands[0]).filter(|&base| self.graph[base].kind != Kind::Uninit);
        self.drafts[draft].reads_what_it_updates |= self.analysis.users[operands[0].index()] > 1;
        if self.analysis.is_next_piece[id.index()] {
            self.joining.insert(operands[0], (draft, index));
        }
    }

    fn store(&mut self, draft: usize, id: NodeId, index: &IndexMap, value: Slot) {
        let draft = &mut self.drafts[draft];
        draft.stores.push((id, index.linear(&self.graph[id].dims), value));
        draft.origins.push(self.graph.origins[id.index()]);
        self.analysis.need(id, draft.root);
    }

    /// Requests a node for all points of a kernel.
    fn request(&mut self, id: NodeId, draft: usize, index: IndexMap) -> Slot {
        self.request_in(WHOLE, id, draft, index)
    }

    /// Requests a node for the points at which its `user` is needed.
    fn request_for(&mut self, user: &Request, id: NodeId, index: IndexMap) -> Slot {
        self.request_in(self.drafts[user.draft].slots[user.slot].cell, id, user.draft, index)
    }

    /// Requests one of the dynamic values of the view that `user` asks for. Most are the same along some axes.
    fn request_start(&mut self, user: &Request, id: NodeId) -> Slot {
        let slot = self.request_for(user, id, user.index.clone());
        if let Kind::View(map) = &self.graph[id].kind
            && map.is_static()
        {
            self.drafts[user.draft].limit_depth(slot, &map.after(&user.index, |value| value));
        }
        slot
    }

    fn request_in(&mut self, cell: CellId, id: NodeId, draft: usize, index: IndexMap) -> Slot {
        let node = &self.graph[id];
        if let Kind::Splat(bits) = node.kind {
            let slot = self.drafts[draft].add_defined(node.scalar, Definition::Constant(bits));
            self.drafts[draft].slots[slot].cell = cell;
            return slot;
        }
        *self.requested.entry((id, draft, cell, index)).or_insert_with_key(|(.., index)| {
            let slot = self.drafts[draft].add_slot(node.scalar, index, cell);
            self.requests[id.index()].push(Request { draft, slot, index: index.clone() });
            slot
        })
    }

    fn load(&mut self, id: NodeId, request: &Request) {
        self.load_at(id, request, request.index.linear(&self.graph[id].dims));
    }

    fn load_at(&mut self, id: NodeId, request: &Request, linear: Coordinate) {
        let draft = &mut self.drafts[request.draft];
        draft.define(request.slot, Definition::Load(id, linear));
        self.analysis.need(id, draft.root);
    }

    /// Defines the request's slot in terms of the node's operands.
    fn inline(&mut self, id: NodeId, request: &Request) {
        let (node, draft, index) = (&self.graph[id], request.draft, &request.index);
        let definition = match &node.kind {
            Kind::Splat(bits) => Definition::Constant(*bits),
            Kind::Iota(dimension) => self.drafts[draft].position(node.scalar, &index.0[*dimension]),
            Kind::Apply(op) => {
                let operands: SmallVec<_> =
                    node.operands.iter().map(|&operand| self.request_for(request, operand, index.clone())).collect();
                Definition::Apply(*op, operands)
            }
            Kind::View(map) => {
                let source = map.after(index, |operand| self.request_start(request, node.operands[operand]));
                Definition::Same(self.request_for(request, node.operands[0], source))
            }
            Kind::MovedView(map) => {
                let mut linear = map.after(index, |value| value).linear(&self.graph[node.operands[0]].dims);
                linear.add_dynamic(self.request_for(request, node.operands[1], IndexMap::default()), 1);
                return self.load_at(node.operands[0], request, linear);
            }
            Kind::Reshape => {
                let (source, linear) = (&self.graph[node.operands[0]], index.linear(&node.dims));
                match self.drafts[draft].index_at(request.slot, &linear, &source.dims) {
                    Some(split) if source.scalar == node.scalar => {
                        Definition::Same(self.request_for(request, node.operands[0], split))
                    }
                    _ => return self.load_at(id, request, linear),
                }
            }
            Kind::Reduce(op) => {
                let reduced = &self.graph[node.operands[0]].dims[node.dims.len()..];
                let along = self.drafts[draft].reduce_over(&index.linear(&node.dims), reduced);
                Definition::Reduce(
                    *op,
                    self.request(node.operands[0], draft, index.0.iter().cloned().chain(along).collect()),
                )
            }
            other => unreachable!("{other:?} is always stored"),
        };
        self.drafts[draft].define(request.slot, definition);
        if !matches!(node.kind, Kind::Splat(_)) {
            self.drafts[draft].origins.push(self.graph.origins[id.index()]);
        }
    }
}
