//! Turns fused graphs into steps over buffers.

use std::collections::BTreeMap;
use std::sync::Arc;

use pjrt_core::AlignedVec;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::config::Config;
use crate::fuse::rewrites::{matmul_epilogue, scatter_prologue, transposed_matmul, winograd};
use crate::fuse::{self, Fused, Fusion};
use crate::graph::rewrites::{branch_in_place, unroll_twice};
use crate::graph::{Block, Compound, CompoundKind, Graph, Kind, NodeId, Program, Trips, dense_strides, size_of};
use crate::memory::{self, Buffers, Pending};
use crate::plan::{
    Action, Argsort, Array, BufferId, Effect, EffectKind, ExprKind, LibraryCall, Matmul, MatmulAxis, Place, Scan,
    Scatter, Step,
};
use crate::rewrite::Rewrite;

pub struct Emitter<'a> {
    program: &'a Program,
    config: &'a Config,
    pub buffers: Buffers,
    /// The constants that steps use, in the order of [`Place::Constant`].
    pub constants: Vec<Arc<AlignedVec<u8>>>,
    constant_buffers: FxHashMap<usize, BufferId>,
}

/// The buffers of one graph's nodes.
struct Homes<'a> {
    graph: &'a Graph,
    buffers: Vec<Option<BufferId>>,
    compound_results: FxHashMap<NodeId, Vec<BufferId>>,
    /// What comes from outside and is no destination.
    read_only: FxHashSet<BufferId>,
    last_needed_at: Vec<NodeId>,
}

impl Homes<'_> {
    fn of(&self, id: NodeId) -> BufferId {
        self.buffers[id.index()].expect("what is read from memory is stored")
    }

    fn array(&self, id: NodeId) -> Array {
        Array { buffer: self.of(id), scalar: self.graph[id].scalar }
    }
}

impl<'a> Emitter<'a> {
    pub fn new(program: &'a Program, config: &'a Config) -> Self {
        Self {
            program,
            config,
            buffers: Buffers::default(),
            constants: Vec::new(),
            constant_buffers: FxHashMap::default(),
        }
    }

    /// The steps of a graph, and the buffers of its results. Those that have a destination end in it.
    pub fn graph(
        &mut self,
        graph: &Graph,
        parameters: &[BufferId],
        destinations: &[BufferId],
    ) -> (Vec<Step>, Vec<BufferId>) {
        let mut fusion = fuse::fuse(graph, self.program, self.config);
        let mut homes = self.homes(graph, &mut fusion, parameters);
        destinations.iter().for_each(|destination| _ = homes.read_only.remove(destination));
        let mut pending = Vec::new();
        let mut cut_kernels = Vec::new();
        for id in graph.ids() {
            let cells = self.kernels(&homes, id, std::mem::take(&mut fusion.kernels[id.index()]));
            if cells.len() > 1 {
                cut_kernels.push(pending.len()..pending.len() + cells.len());
            }
            pending.extend(cells);
            match graph[id].kind {
                Kind::Matmul { .. } => pending.push(self.matmul(&homes, id, fusion.written_through.get(&id).copied())),
                Kind::Compound(_) if self.program.is_barrier(&graph[id]) => {}
                Kind::Compound(index) => pending.push(self.compound(&homes, id, &self.program.compounds[index])),
                _ => {}
            }
        }
        let results: Vec<BufferId> = graph.results.iter().map(|&result| homes.of(result)).collect();
        memory::update_in_place(&mut pending, &cut_kernels, &results, destinations);
        if self.config.fuses && self.config.allows(Rewrite::MatmulEpilogue) {
            let preserved = results.iter().chain(&homes.read_only).copied();
            pending = matmul_epilogue::apply(pending, preserved, &self.buffers, &*self.config.target);
        }
        if self.config.fuses && self.config.allows(Rewrite::ScatterPrologue) {
            pending = scatter_prologue::apply(pending, &results, &*self.config.target);
        }
        if self.config.allows(Rewrite::Winograd) {
            winograd::apply(&mut pending, &*self.config.target);
        }
        let placed: Vec<_> =
            results.iter().enumerate().map(|(i, &result)| (result, destinations.get(i).copied())).collect();
        (memory::bind(&mut self.buffers, pending, &placed), results)
    }

    fn homes<'g>(&mut self, graph: &'g Graph, fusion: &mut Fusion, parameters: &[BufferId]) -> Homes<'g> {
        let mut homes = Homes {
            graph,
            buffers: Vec::with_capacity(graph.nodes.len()),
            compound_results: FxHashMap::default(),
            read_only: parameters.iter().copied().collect(),
            last_needed_at: std::mem::take(&mut fusion.last_needed_at),
        };
        for id in graph.ids() {
            let node = &graph[id];
            let is_transposed_matmul =
                node.operands.first().is_some_and(|source| fusion.written_through.get(source) == Some(&id));
            let buffer = match node.kind {
                Kind::Compound(_) if self.program.is_barrier(node) => {
                    homes.compound_results.insert(id, node.operands.iter().map(|&operand| homes.of(operand)).collect());
                    None
                }
                Kind::Compound(index) => {
                    let results = self.program.compounds[index].results.iter();
                    let results = results
                        .map(|(scalar, dims)| self.buffers.add(size_of(dims).saturating_mul(scalar.bytes()), None));
                    homes.compound_results.insert(id, results.collect());
                    None
                }
                Kind::Matmul { .. } => Some(self.buffers.add(node.bytes(), None)),
                _ if !fusion.stored[id.index()] => None,
                _ if fusion.shares_operand[id.index()] || is_transposed_matmul => Some(homes.of(node.operands[0])),
                Kind::Parameter(index) => Some(parameters[index]),
                Kind::Ids => Some(self.buffers.add(node.bytes(), Some(Place::Ids))),
                Kind::Constant(index) => Some(self.constant(index)),
                Kind::Result(index) => Some(homes.compound_results[&node.operands[0]][index]),
                _ => Some(self.buffers.add(node.bytes(), None)),
            };
            homes.buffers.push(buffer);
        }
        homes
    }

    fn constant(&mut self, index: usize) -> BufferId {
        *self.constant_buffers.entry(index).or_insert_with(|| {
            let bytes = &self.program.constants[index];
            self.constants.push(bytes.clone());
            self.buffers.add(bytes.len(), Some(Place::Constant(self.constants.len() - 1)))
        })
    }

    fn step(&self, action: Action, origins: &[u32]) -> Step {
        let origins = origins.iter().map(|&origin| self.program.origins[origin as usize].clone()).collect();
        Step { origins, ..Step::new(action) }
    }

    /// The steps for the cells of one kernel. Each takes over the arrays that the one before has begun to fill.
    fn kernels(&mut self, homes: &Homes, root: NodeId, cells: Vec<Fused>) -> Vec<Pending> {
        let count = cells.len();
        let mut pending = Vec::with_capacity(count);
        let mut begun = BTreeMap::<NodeId, BufferId>::new();
        begun.extend(cells.first().and_then(|first| first.updated).map(|old| (root, homes.of(old))));
        for Fused { mut kernel, origins, .. } in cells {
            let mut reads = Vec::new();
            for expr in &mut kernel.exprs {
                if let ExprKind::Load(access) = &mut expr.kind {
                    access.buffer = homes.of(NodeId(access.buffer.0));
                    reads.push(access.buffer);
                }
            }
            let is_last = pending.len() + 1 == count;
            let mut written = BTreeMap::new();
            for store in &mut kernel.stores {
                let node = NodeId(store.access.buffer.0);
                let buffer =
                    || if is_last { homes.of(node) } else { self.buffers.add(homes.graph[node].bytes(), None) };
                store.access.buffer = *written.entry(node).or_insert_with(buffer);
            }
            let writes = kernel.stores.iter().map(|store| store.access.buffer).collect();
            let ties = begun.iter().map(|(node, &old)| (old, written[node])).collect();
            pending.push(Pending { step: self.step(Action::Kernel(kernel), &origins), reads, writes, ties });
            begun = written;
        }
        pending
    }

    fn matmul(&self, homes: &Homes, id: NodeId, transposed: Option<NodeId>) -> Pending {
        let (graph, node) = (homes.graph, &homes.graph[id]);
        let [lhs, rhs] = [0, 1].map(|side| graph.operand_in_memory(node.operands[side]));
        let Kind::Matmul { full_precision } = node.kind else { unreachable!("a matmul") };
        let sums = node.scalar.wide();
        let mut matmul = Matmul {
            starts: [lhs.distance, rhs.distance].map(|distance| Some(homes.of(distance?))),
            lhs: homes.array(lhs.source),
            rhs: homes.array(rhs.source),
            out: homes.array(id),
            out_offset: 0,
            epilogue: (node.scalar != sums).then(|| matmul_epilogue::rounding(sums, node.scalar)),
            offsets: [lhs.position.offset as usize, rhs.position.offset as usize],
            batch: Vec::new(),
            m: Vec::new(),
            n: Vec::new(),
            k: Vec::new(),
            full_precision,
            is_winograd: false,
        };
        let out_strides = transposed.map_or_else(
            || dense_strides(&node.dims).to_vec(),
            |view| transposed_matmul::strides_through(&graph[view]),
        );
        for (d, (&in_lhs, &in_rhs)) in
            graph[node.operands[0]].dims.iter().zip(&graph[node.operands[1]].dims).enumerate()
        {
            let axes = match (in_lhs > 1, in_rhs > 1) {
                (false, false) => continue,
                _ if d >= node.dims.len() => &mut matmul.k,
                (true, true) => &mut matmul.batch,
                (true, false) => &mut matmul.m,
                (false, true) => &mut matmul.n,
            };
            let out = out_strides.get(d).copied().unwrap_or(0);
            axes.push(MatmulAxis {
                extent: in_lhs.max(in_rhs),
                lhs: lhs.position.stride(d),
                rhs: rhs.position.stride(d),
                out,
            });
        }
        let reads = [matmul.lhs.buffer, matmul.rhs.buffer].into_iter().chain(matmul.starts.into_iter().flatten());
        let (reads, writes) = (reads.collect(), vec![matmul.out.buffer]);
        Pending {
            step: self.step(Action::Matmul(matmul), &[graph.origins[id.index()]]),
            reads,
            writes,
            ties: Vec::new(),
        }
    }

    fn compound(&mut self, homes: &Homes, id: NodeId, compound: &Compound) -> Pending {
        let (graph, ids) = (homes.graph, &homes.graph[id].operands);
        let arrays: Vec<Array> = ids.iter().map(|&operand| homes.array(operand)).collect();
        let operands: Vec<BufferId> = arrays.iter().map(|array| array.buffer).collect();
        let results = homes.compound_results[&id].clone();
        let count = results.len();
        let mut block = |block: &Block, carried: &[BufferId], destinations: &[BufferId]| {
            self.graph(&block.graph, &[carried, &operands[block.captures.clone()]].concat(), destinations)
        };
        let action = match &compound.kind {
            CompoundKind::Scan { extents, only_last, combine } => Action::Scan(Scan {
                inputs: arrays[..count].to_vec(),
                initial: operands[count..].to_vec(),
                outputs: results.clone(),
                extents: *extents,
                only_last: *only_last,
                combine: combine.clone(),
            }),
            CompoundKind::Scatter { window, unique, combine } => Action::Scatter(Scatter {
                targets: arrays.iter().zip(&results).map(|(old, &buffer)| Array { buffer, ..*old }).collect(),
                target_elements: graph[ids[0]].size(),
                starts: arrays[count],
                updates: operands[count + 1..].to_vec(),
                prologue: None,
                count: graph[ids[count]].size(),
                window: window.clone(),
                unique: *unique,
                combine: combine.clone(),
            }),
            CompoundKind::Argsort { comparator } => {
                let (&length, rows) = graph[ids[0]].dims.split_last().expect("a dimension to order");
                let (keep, rows) = (compound.results[0].1[rows.len()], size_of(rows));
                Action::Argsort(Argsort {
                    keys: arrays,
                    comparator: comparator.clone(),
                    positions: results[0],
                    rows,
                    length,
                    keep,
                })
            }
            CompoundKind::Library(op) => {
                Action::Library(LibraryCall { op: op.clone(), inputs: operands.clone(), outputs: results.clone() })
            }
            CompoundKind::Loop { trips: Trips::Known(count), body } => {
                let parameters = [&results, &operands[body.captures.clone()]].concat();
                self.repeat(*count, &body.graph, &parameters, &results)
            }
            CompoundKind::Loop { trips: Trips::While(condition), body } => {
                let (condition, flag) = block(condition, &results, &[]);
                Action::While { condition, flag: flag[0], body: block(body, &results, &results).0 }
            }
            CompoundKind::Case { branches } => {
                return self.case(homes, id, branches, operands);
            }
            CompoundKind::Effect(kind) => return self.effect(kind, operands, results, graph.origins[id.index()]),
            CompoundKind::Barrier => unreachable!("a barrier has no step"),
        };
        let (updated, read) = operands.split_at(compound.updated_operands());
        let is_blank = |i: usize| matches!(action, Action::Scatter(_)) && graph[ids[i]].kind == Kind::Uninit;
        let kept = (0..updated.len()).filter(|&i| self.buffers.bytes(results[i]) > 0 && !is_blank(i));
        let ties = kept.map(|i| (updated[i], results[i])).collect();
        Pending { step: self.step(action, &[graph.origins[id.index()]]), reads: read.to_vec(), writes: results, ties }
    }

    /// A result that continues an operand which may be written starts as that operand, and stands for it in every branch.
    fn case(&mut self, homes: &Homes, id: NodeId, blocks: &[Block], mut operands: Vec<BufferId>) -> Pending {
        let (results, origin) = (homes.compound_results[&id].clone(), homes.graph.origins[id.index()]);
        let (mut ties, mut replaced) = (Vec::new(), FxHashMap::default());
        for (index, &result) in results.iter().enumerate() {
            // Otherwise a copy would come first, which a branch that makes a new array does not need.
            let is_last_use = |&operand: &usize| homes.last_needed_at[homes.graph[id].operands[operand].index()] == id;
            let continued = branch_in_place::advice(self.config, blocks, self.program, index).filter(is_last_use);
            let old = continued.map(|operand| operands[operand]).filter(|old| !homes.read_only.contains(old));
            if let Some(old) = old.filter(|&old| *replaced.entry(old).or_insert(result) == result) {
                ties.push((old, result));
            }
        }
        let reads = operands.iter().copied().filter(|operand| !replaced.contains_key(operand)).collect();
        operands.iter_mut().for_each(|operand| *operand = replaced.get(operand).copied().unwrap_or(*operand));
        let branch = |block: &Block| self.graph(&block.graph, &operands[block.captures.clone()], &results).0;
        let action = Action::Case { selector: operands[0], branches: blocks.iter().map(branch).collect() };
        Pending { step: self.step(action, &[origin]), reads, writes: results, ties }
    }

    fn repeat(&mut self, count: u64, body: &Graph, parameters: &[BufferId], carried: &[BufferId]) -> Action {
        let once = self.graph(body, parameters, carried).0;
        if self.config.allows(Rewrite::UnrollTwice) && unroll_twice::may_unroll(body, &once, count) {
            let twice = self.graph(&unroll_twice::twice(body), parameters, carried).0;
            if unroll_twice::copied_bytes(&twice) / 2 < unroll_twice::copied_bytes(&once) {
                let pairs = Action::Repeat { count: count / 2, body: twice };
                if count.is_multiple_of(2) {
                    return pairs;
                }
                return Action::Repeat { count: 1, body: [vec![self.step(pairs, &[])], once].concat() };
            }
        }
        Action::Repeat { count, body: once }
    }

    fn effect(&self, kind: &EffectKind, mut inputs: Vec<BufferId>, outputs: Vec<BufferId>, origin: u32) -> Pending {
        let in_place = kind.in_place().iter().filter(|&&(_, output)| self.buffers.bytes(outputs[output]) > 0);
        let replace = |&(input, output): &(usize, usize)| {
            (std::mem::replace(&mut inputs[input], outputs[output]), outputs[output])
        };
        let ties = in_place.map(replace).collect();
        let reads = inputs.iter().copied().filter(|input| !outputs.contains(input)).collect();
        let effect = Effect { kind: kind.clone(), inputs, outputs: outputs.clone() };
        Pending { step: self.step(Action::Effect(effect), &[origin]), reads, writes: outputs, ties }
    }
}
