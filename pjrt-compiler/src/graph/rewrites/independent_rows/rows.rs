//! Along which dimension each node of a loop's body is cut.

use std::collections::{BTreeMap, BTreeSet};

use super::total::Total;
use crate::graph::dims::{gcd, size_of};
use crate::graph::node::{Graph, Kind, Node, NodeId, Program};
use crate::graph::rewrites::tiling::cut::{self, Cut, OperandCuts, Part};
use crate::target::LoopQuery;

#[derive(Clone)]
pub struct Rows {
    /// All that a block computes or reads, each after its operands and with their cuts.
    pub parts: BTreeMap<Part, OperandCuts>,
    /// The cut of each carried value.
    pub carried: BTreeMap<usize, Option<usize>>,
    /// The carried values that each block has a share of.
    pub totals: BTreeSet<usize>,
    /// The fewest terms along the cut in any of their sums.
    pub fewest_terms: usize,
    /// The most blocks that divide every cut dimension.
    units: usize,
}

/// Whether a block of the node differs from block to block, though it has no operands. It then comes from outside.
pub fn is_table(node: &Node, dimension: Option<usize>) -> bool {
    match node.kind {
        Kind::Constant(_) | Kind::Ids => dimension.is_some(),
        Kind::Iota(along) => dimension == Some(along),
        _ => false,
    }
}

impl Rows {
    /// The cuts that follow from that of one carried value, unless rows meet.
    pub fn along(
        body: &Graph,
        program: &Program,
        totals: &[Option<Total>],
        first: usize,
        dimension: usize,
    ) -> Option<Self> {
        let empty = Self {
            parts: BTreeMap::new(),
            carried: BTreeMap::new(),
            totals: BTreeSet::new(),
            fewest_terms: usize::MAX,
            units: 0,
        };
        let mut rows = empty.with(body, program, first, Some(dimension))?;
        for (carried, &result) in body.results.iter().enumerate() {
            if rows.carried.contains_key(&carried) {
                continue;
            }
            let dims = &body[result].dims;
            let cuts = (0..dims.len()).filter(|&d| gcd(rows.units, dims[d]) > 1).map(Some).chain([None]);
            let options = cuts.filter_map(|cut| rows.clone().with(body, program, carried, cut));
            rows = match options.min_by_key(|option| std::cmp::Reverse(option.units)) {
                Some(best) => best,
                None => rows.with_total(body, program, carried, totals[carried].as_ref()?)?,
            };
        }
        Some(rows)
    }

    /// Adds a total, if each of its sums runs over the rows.
    fn with_total(mut self, body: &Graph, program: &Program, carried: usize, total: &Total) -> Option<Self> {
        self.carried.insert(carried, None);
        self.totals.insert(carried);
        for &link in &total.links {
            self.parts.insert((link, None), OperandCuts::from_elem(None, body[link].operands.len()));
        }
        for &sum in &total.sums {
            let node = &body[sum];
            let terms = &body[node.operands[0]].dims;
            let with_cut = |d: usize| {
                let cuts = match node.kind {
                    Kind::Matmul { .. } => cut::of_matmul(body, sum, Cut::Total(d))?,
                    _ => cut::of_operands(body, program, sum, Cut::Total(d))?,
                };
                let mut rows = self.clone();
                rows.fewest_terms = rows.fewest_terms.min(terms[d]);
                rows.parts.insert((sum, None), cuts.clone());
                rows.with_parts(body, program, node.operands.iter().copied().zip(cuts).collect())
            };
            self = (node.dims.len()..terms.len()).find_map(with_cut)?;
        }
        Some(self)
    }

    /// Adds a carried value, and all that its next value needs.
    fn with(mut self, body: &Graph, program: &Program, carried: usize, dimension: Option<usize>) -> Option<Self> {
        self.carried.insert(carried, dimension);
        self.with_parts(body, program, vec![(body.results[carried], dimension)])
    }

    fn with_parts(mut self, body: &Graph, program: &Program, mut pending: Vec<Part>) -> Option<Self> {
        while let Some((id, dimension)) = pending.pop() {
            if self.parts.contains_key(&(id, dimension)) {
                continue;
            }
            let node = &body[id];
            if let Some(d) = dimension {
                self.units = gcd(self.units, node.dims[d]);
            }
            if let Kind::Parameter(other) = node.kind
                && let Some(&next) = body.results.get(other)
            {
                if *self.carried.entry(other).or_insert(dimension) != dimension {
                    return None;
                }
                pending.push((next, dimension));
            }
            let cuts = operand_cuts(body, program, id, dimension).filter(|_| self.units != 1)?;
            pending.extend(node.operands.iter().copied().zip(cuts.iter().copied()));
            self.parts.insert((id, dimension), cuts);
        }
        Some(self)
    }

    /// `is_blank` says of each of the loop's operands whether its contents do not matter.
    pub fn query(&self, body: &Graph, trips: u64, is_blank: &[bool]) -> LoopQuery {
        let mut query = LoopQuery {
            trips,
            units: self.units,
            work: 0,
            repeated_work: 0,
            ops: 0,
            elements: 0,
            matmul_rows: None,
            weight_bytes: 0,
            copied_bytes: 0,
        };
        for (&(id, dimension), cuts) in &self.parts {
            let node = &body[id];
            let work = work(body, node);
            // A total's sum is whole in each block, but has only that block's terms.
            if dimension.is_none() && cuts.iter().all(Option::is_none) {
                query.repeated_work = query.repeated_work.saturating_add(work);
                continue;
            }
            query.work = query.work.saturating_add(work);
            if work > 0 {
                query.ops += 1;
                query.elements = query.elements.saturating_add(elements(body, node));
            }
            let Some(d) = dimension else {
                if let Kind::Matmul { .. } = node.kind {
                    query.matmul_rows =
                        Some(query.matmul_rows.map_or(self.fewest_terms, |fewest| fewest.min(self.fewest_terms)));
                    query.weight_bytes = query.weight_bytes.saturating_add(node.bytes());
                }
                continue;
            };
            let is_interleaved = size_of(&node.dims[..d]) > 1;
            let is_copied = match node.kind {
                Kind::Parameter(index) => is_interleaved || index < body.results.len() && !is_blank[index],
                _ => is_table(node, dimension),
            };
            if is_copied {
                query.copied_bytes = query.copied_bytes.saturating_add(node.bytes());
            }
            if let Kind::Matmul { .. } = node.kind
                && let Some(shared) = (0..2).find(|&side| cuts[side].is_none())
            {
                let weights = &body[node.operands[shared]];
                let rows = (0..node.dims.len()).filter(|&d| weights.dims[d] == 1).map(|d| node.dims[d]).product();
                query.matmul_rows = Some(query.matmul_rows.map_or(rows, |fewest| fewest.min(rows)));
                query.weight_bytes = query.weight_bytes.saturating_add(weights.bytes());
            }
        }
        query
    }
}

fn operand_cuts(body: &Graph, program: &Program, id: NodeId, dimension: Option<usize>) -> Option<OperandCuts> {
    let node = &body[id];
    let Some(d) = dimension.filter(|_| !node.operands.is_empty()) else {
        return Some(OperandCuts::from_elem(None, node.operands.len()));
    };
    match &node.kind {
        Kind::Update(_) => cut::of_update(body, id, d),
        Kind::Matmul { .. } => cut::of_matmul(body, id, Cut::Along(d)),
        Kind::MovedView(_) => cut::of_moved_view(body, id, d),
        // A block does not know its own position, so it cannot move through a whole array.
        Kind::View(map) => {
            let moves = map.0.iter().any(|coordinate| coordinate.stride(d) != 0);
            cut::of_operands(body, program, id, Cut::Along(d)).filter(|cuts| cuts[0].is_some() || !moves)
        }
        _ => cut::of_operands(body, program, id, Cut::Along(d)),
    }
}

/// The elements that the node's op runs over.
fn elements(body: &Graph, node: &Node) -> usize {
    match node.kind {
        Kind::Reduce(_) => body[node.operands[0]].size(),
        Kind::Update(_) => body[node.operands[1]].size(),
        _ => node.size(),
    }
}

/// Counted in additions.
fn work(body: &Graph, node: &Node) -> usize {
    match node.kind {
        Kind::Apply(op) => node.size().saturating_mul(op.cost() as usize),
        Kind::Reduce(_) | Kind::Update(_) | Kind::Copy => elements(body, node),
        Kind::Matmul { .. } => node.size().saturating_mul(size_of(&body[node.operands[0]].dims[node.dims.len()..])),
        _ => 0,
    }
}
