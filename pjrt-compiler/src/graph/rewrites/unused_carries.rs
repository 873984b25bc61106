//! A loop does not carry the values that nothing reads, such as its own counter, and a branch does not give them.
//!
//! ```text
//! before   y = f(x);  repeat 9 { i = i + 1;  x = x × 2;  y = y + x };  return x
//! after    repeat 9 { x = x × 2 };  return x
//! ```
//!
//! A value is needed if it feeds a result of the program, an effect, a condition or another needed value. One search finds
//! those in all graphs at once. Where several nodes share a compound, it keeps what any of them needs.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use crate::config::Config;
use crate::graph::node::{CompoundKind, Graph, Kind, NodeId, Program, Trips};
use crate::rewrite::Rewrite;

/// One of the program's graphs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Scope {
    Entry,
    Block { compound: usize, block: usize },
}

/// What is needed of a loop or a branch, by position.
#[derive(Default)]
struct Needed {
    results: BTreeSet<usize>,
    operands: BTreeSet<usize>,
    /// The live nodes that apply it.
    nodes: Vec<(Scope, NodeId)>,
}

struct Search<'a> {
    program: &'a Program,
    live: FxHashMap<Scope, Vec<bool>>,
    needed: FxHashMap<usize, Needed>,
    pending: Vec<(Scope, NodeId)>,
}

pub(in crate::graph) fn apply(program: &mut Program, config: &Config) {
    if !config.allows(Rewrite::UnusedCarries)
        || program.compounds.iter().all(|compound| compound.kind.blocks().is_empty())
    {
        return;
    }
    let Search { live, needed, .. } = Search::run(program);
    let kept: FxHashMap<usize, Kept> =
        needed.into_iter().map(|(compound, needed)| (compound, Kept::of(needed))).collect();
    remove_dead_nodes(&mut program.graph, &live[&Scope::Entry], &kept);
    for (&index, own) in &kept {
        let compound = &mut program.compounds[index];
        let carried = compound.updated_operands();
        compound.results = own.results.iter().map(|&result| compound.results[result].clone()).collect();
        let new_carried = compound.updated_operands();
        let has_condition = matches!(compound.kind, CompoundKind::Loop { trips: Trips::While(_), .. });
        for (number, block) in compound.kind.blocks_mut().into_iter().enumerate() {
            let first_capture = block.captures.start;
            block.captures = own.operand(first_capture)..own.operand(block.captures.end);
            for node in &mut block.graph.nodes {
                if let Kind::Parameter(parameter) = &mut node.kind {
                    *parameter = match parameter.checked_sub(carried) {
                        Some(capture) => new_carried + own.operand(first_capture + capture) - block.captures.start,
                        None => own.operand(*parameter),
                    };
                }
            }
            if number > 0 || !has_condition {
                block.graph.results = own.results.iter().map(|&result| block.graph.results[result]).collect();
            }
            remove_dead_nodes(&mut block.graph, &live[&Scope::Block { compound: index, block: number }], &kept);
        }
    }
}

/// The old positions of a compound's results and operands that stay, in ascending order.
struct Kept {
    results: Vec<usize>,
    operands: Vec<usize>,
}

impl Kept {
    fn of(needed: Needed) -> Self {
        Self { results: Vec::from_iter(needed.results), operands: Vec::from_iter(needed.operands) }
    }

    /// The new position of an operand, or of the next one that stays.
    fn operand(&self, old: usize) -> usize {
        self.operands.partition_point(|&operand| operand < old)
    }
}

fn remove_dead_nodes(graph: &mut Graph, live: &[bool], kept: &FxHashMap<usize, Kept>) {
    let kept_of = |kind: &Kind| if let Kind::Compound(index) = kind { kept.get(index) } else { None };
    for id in graph.ids().filter(|id| live[id.index()]) {
        if let Some(own) = kept_of(&graph[id].kind) {
            graph.nodes[id.index()].operands =
                own.operands.iter().map(|&operand| graph[id].operands[operand]).collect();
        } else if let Kind::Result(old) = graph[id].kind
            && let Some(own) = kept_of(&graph[graph[id].operands[0]].kind)
        {
            graph.nodes[id.index()].kind = Kind::Result(own.results.partition_point(|&result| result < old));
        }
    }
    if live.contains(&false) {
        *graph = graph.only(live);
    }
}

impl<'a> Search<'a> {
    fn run(program: &'a Program) -> Self {
        let mut search =
            Self { program, live: FxHashMap::default(), needed: FxHashMap::default(), pending: Vec::new() };
        search.enter(Scope::Entry, &program.graph.results);
        while let Some((scope, id)) = search.pending.pop() {
            let live = search.live.get_mut(&scope).expect("a graph is entered before its nodes are visited");
            if !std::mem::replace(&mut live[id.index()], true) {
                search.visit(scope, id);
            }
        }
        search
    }

    fn graph(&self, scope: Scope) -> &'a Graph {
        match scope {
            Scope::Entry => &self.program.graph,
            Scope::Block { compound, block } => &self.program.compounds[compound].kind.block(block).graph,
        }
    }

    /// Starts on a graph, from its effects and these `results`.
    fn enter(&mut self, scope: Scope, results: &[NodeId]) {
        let graph = self.graph(scope);
        self.live.insert(scope, vec![false; graph.nodes.len()]);
        let effects = graph.ids().filter(|&id| self.program.is_ordered(&graph[id]));
        self.pending.extend(effects.chain(results.iter().copied()).map(|id| (scope, id)));
    }

    /// Its position among the compounds, if the node is a loop or a branch.
    fn with_blocks(&self, scope: Scope, id: NodeId) -> Option<usize> {
        let Kind::Compound(index) = self.graph(scope)[id].kind else { return None };
        let has_blocks =
            matches!(self.program.compounds[index].kind, CompoundKind::Loop { .. } | CompoundKind::Case { .. });
        has_blocks.then_some(index)
    }

    fn visit(&mut self, scope: Scope, id: NodeId) {
        let node = &self.graph(scope)[id];
        if let Some(compound) = self.with_blocks(scope, id) {
            let needed = self.needed_of(compound);
            needed.nodes.push((scope, id));
            let operands: Vec<_> = needed.operands.iter().map(|&operand| (scope, node.operands[operand])).collect();
            return self.pending.extend(operands);
        }
        self.pending.extend(node.operands.iter().map(|&operand| (scope, operand)));
        match (&node.kind, scope) {
            (&Kind::Result(position), _) => {
                if let Some(compound) = self.with_blocks(scope, node.operands[0]) {
                    self.need_result(compound, position);
                }
            }
            (&Kind::Parameter(position), Scope::Block { compound, block }) => {
                let own = &self.program.compounds[compound];
                match position.checked_sub(own.updated_operands()) {
                    Some(capture) => self.need_operand(compound, own.kind.block(block).captures.start + capture),
                    None => self.need_result(compound, position),
                }
            }
            _ => {}
        }
    }

    /// The first call for a compound enters its graphs.
    fn needed_of(&mut self, compound: usize) -> &mut Needed {
        if !self.needed.contains_key(&compound) {
            let kind = &self.program.compounds[compound].kind;
            let has_condition = matches!(kind, CompoundKind::Loop { trips: Trips::While(_), .. });
            for (block, own) in kind.blocks().into_iter().enumerate() {
                self.enter(
                    Scope::Block { compound, block },
                    if has_condition && block == 0 { &own.graph.results } else { &[] },
                );
            }
        }
        let selector = matches!(self.program.compounds[compound].kind, CompoundKind::Case { .. }).then_some(0);
        self.needed
            .entry(compound)
            .or_insert_with(|| Needed { operands: selector.into_iter().collect(), ..Needed::default() })
    }

    fn need_result(&mut self, compound: usize, position: usize) {
        if !self.needed_of(compound).results.insert(position) {
            return;
        }
        let kind = &self.program.compounds[compound].kind;
        let blocks = kind.blocks();
        let is_loop = matches!(kind, CompoundKind::Loop { .. });
        let first_with_results = if is_loop { blocks.len() - 1 } else { 0 };
        for (block, own) in blocks.into_iter().enumerate().skip(first_with_results) {
            self.pending.push((Scope::Block { compound, block }, own.graph.results[position]));
        }
        if is_loop {
            self.need_operand(compound, position);
        }
    }

    fn need_operand(&mut self, compound: usize, position: usize) {
        if self.needed_of(compound).operands.insert(position) {
            for &(scope, id) in &self.needed[&compound].nodes {
                self.pending.push((scope, self.graph(scope)[id].operands[position]));
            }
        }
    }
}
