//! Finds a connected set of scores, and the sinks that use them.
//!
//! All scores of a region have the same *axes*, however their own dimensions merge, split or order them. A node's
//! *layout* is its row-major position as a function of those axes.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashSet;

use super::chain::{Roles, set_of};
use super::notes::Product;
use super::scope::Scope;
use crate::graph::dims::size_of;
use crate::graph::index::{Coordinate, IndexMap};
use crate::graph::node::{Kind, NodeId};
use crate::plan::{Axes, Op};

/// These bound the time and the stack that one region takes.
const MOST_SCORES: usize = 256;
const MOST_SINKS: usize = 16;
const MOST_AXES: usize = 12;
/// How many nodes are searched for a use of a reduction outside the scores.
const MOST_ROW_VALUES: usize = 64;

pub struct Region {
    pub extents: Vec<usize>,
    pub axes: Roles,
    /// Each with its layout.
    pub scores: BTreeMap<NodeId, Coordinate>,
    /// What something else needs, in the order of the graph: matmuls and reductions of scores, and scores themselves.
    pub sinks: Vec<NodeId>,
    /// The reductions over keys, which each block can compute for itself, each with its layout.
    pub row_reductions: BTreeMap<NodeId, Coordinate>,
    /// What is made of those element by element.
    pub row_values: FxHashSet<NodeId>,
    /// Whether the scores have an exponential and a reduction over keys.
    pub has_softmax: bool,
    /// The elements of all that its matmuls read and write, apart from scores.
    pub operand_elements: usize,
}

impl Region {
    pub fn key_count(&self) -> usize {
        size_of(&self.extents[self.axes.keys.clone()])
    }

    /// A position in each of `dims`, which have this `layout`.
    pub fn index(&self, layout: &Coordinate, dims: &[usize]) -> Option<IndexMap> {
        split(layout, &row_major(dims), dims, &self.extents).ok()
    }

    /// A position in each dimension of the result of a matmul whose node has this `layout`.
    pub fn product_index(&self, layout: &Coordinate, product: &Product) -> Option<IndexMap> {
        split(layout, &product.layout, &product.dims[..product.kept], &self.extents).ok()
    }
}

/// The axes along which any of the coordinates moves.
pub fn axes_of<'c>(coordinates: impl IntoIterator<Item = &'c Coordinate>) -> Axes {
    set_of(coordinates.into_iter().flat_map(|coordinate| &coordinate.axes).map(|term| term.0))
}

pub fn find_all(scope: &Scope) -> Vec<Region> {
    let mut regions = Vec::new();
    let mut seen = FxHashSet::default();
    for seed in scope.ids() {
        let Some(product) = scope.product(seed) else { continue };
        if !scope.may_be_scores(seed) || seen.contains(&seed) {
            continue;
        }
        let mut by_stride = product.layout.axes.clone();
        by_stride.sort_by_key(|&(_, stride)| -stride);
        let extents = by_stride.iter().map(|&(d, _)| product.dims[d]).collect();
        let mut search =
            Search { scope, extents, scores: BTreeMap::new(), users: BTreeSet::new(), needed: BTreeSet::new() };
        let is_found = search.run(seed);
        seen.extend(search.scores.keys().copied());
        if is_found {
            regions.extend(search.into_region(seed));
        }
    }
    regions
}

enum Obstacle {
    /// A node has a dimension that ends inside this axis, after `inner` positions.
    Split {
        axis: usize,
        inner: usize,
    },
    Unsuitable,
}

struct Search<'a, 's> {
    scope: &'a Scope<'s>,
    extents: Vec<usize>,
    scores: BTreeMap<NodeId, Coordinate>,
    /// The reductions and matmuls of scores.
    users: BTreeSet<NodeId>,
    /// The scores that something else uses.
    needed: BTreeSet<NodeId>,
}

impl Search<'_, '_> {
    /// Returns whether all scores can be described by one set of axes.
    fn run(&mut self, seed: NodeId) -> bool {
        while self.extents.len() <= MOST_AXES {
            self.scores.clear();
            self.users.clear();
            self.needed.clear();
            match self.spread_from(seed) {
                Ok(()) => return true,
                Err(Obstacle::Unsuitable) => break,
                Err(Obstacle::Split { axis, inner }) => {
                    self.extents[axis] /= inner;
                    self.extents.insert(axis + 1, inner);
                }
            }
        }
        false
    }

    fn spread_from(&mut self, seed: NodeId) -> Result<(), Obstacle> {
        let mut found = vec![(seed, row_major(&self.extents))];
        while let Some((id, layout)) = found.pop() {
            match self.scores.get(&id) {
                Some(known) if *known == layout => continue,
                None if self.scores.len() < MOST_SCORES => {}
                _ => return Err(Obstacle::Unsuitable),
            }
            self.scores.insert(id, layout.clone());
            if self.scope.is_result(id) {
                self.needed.insert(id);
            }
            self.visit_operands(id, &layout, &mut found)?;
            for &user in self.scope.users(id) {
                self.visit_user(id, &layout, user, &mut found)?;
            }
        }
        Ok(())
    }

    fn visit_operands(
        &self,
        id: NodeId,
        layout: &Coordinate,
        found: &mut Vec<(NodeId, Coordinate)>,
    ) -> Result<(), Obstacle> {
        let node = self.scope.node(id);
        if let Some(product) = self.scope.product(id) {
            split(layout, &product.layout, &product.dims[..product.kept], &self.extents)?;
        } else if let Kind::View(map) = &node.kind {
            let index = split(layout, &row_major(&node.dims), &node.dims, &self.extents)?;
            let source = node.operands[0];
            found.push((source, map.after(&index, |value| value).linear(&self.scope.node(source).dims)));
        } else {
            for &operand in &node.operands {
                if self.scope.may_be_scores(operand) {
                    found.push((operand, layout.clone()));
                }
            }
        }
        Ok(())
    }

    fn visit_user(
        &mut self,
        id: NodeId,
        layout: &Coordinate,
        user: NodeId,
        found: &mut Vec<(NodeId, Coordinate)>,
    ) -> Result<(), Obstacle> {
        let dims = &self.scope.node(id).dims;
        let node = self.scope.node(user);
        match &node.kind {
            Kind::Apply(_) => found.push((user, layout.clone())),
            Kind::Reshape if self.scope.only_rearranges(user) => found.push((user, layout.clone())),
            Kind::View(map) if self.scope.only_rearranges(user) => {
                let index = split(layout, &map.linear(dims), &node.dims, &self.extents)?;
                found.push((user, index.linear(&node.dims)));
            }
            kind if matches!(kind, Kind::Reduce(_)) || self.scope.product(user).is_some() => {
                split(layout, &row_major(dims), dims, &self.extents)?;
                self.users.insert(user);
            }
            _ => _ = self.needed.insert(id),
        }
        Ok(())
    }

    fn into_region(mut self, seed: NodeId) -> Option<Region> {
        let scope = self.scope;
        let is_chained = self.users.iter().any(|user| self.scores.contains_key(user));
        if is_chained || !self.users.iter().any(|&user| scope.product(user).is_some()) {
            return None;
        }
        let axes = self.assign_roles(seed)?;
        let mut row_reductions = BTreeMap::new();
        let mut row_values = FxHashSet::default();
        let mut sinks: Vec<NodeId> = self.needed.iter().copied().collect();
        for &user in &self.users {
            let (kept, summed) = self.kept_and_summed(user)?;
            if scope.product(user).is_none() && axes_of(&summed).0 & !axes.key_set().0 == 0 {
                row_reductions.insert(user, IndexMap(kept).linear(&scope.node(user).dims));
                if self.only_scores_use(user, &mut row_values) {
                    continue;
                }
            }
            sinks.push(user);
        }
        sinks.sort();
        let is_exponential = |&id: &NodeId| matches!(scope.node(id).kind, Kind::Apply(Op::Exp | Op::Exp2));
        let has_softmax = !row_reductions.is_empty() && self.scores.keys().any(is_exponential);
        let operand_elements = self.operand_elements();
        let Self { extents, scores, .. } = self;
        let region = Region { extents, axes, scores, sinks, row_reductions, row_values, has_softmax, operand_elements };
        (region.sinks.len() <= MOST_SINKS).then_some(region)
    }

    /// The keys are what the first reduction runs over, or else the first matmul. The queries are the longest axis that
    /// only the seed's other operand has. Numbers the axes anew.
    fn assign_roles(&mut self, seed: NodeId) -> Option<Roles> {
        let scope = self.scope;
        let first = self.users.iter().find(|&&user| scope.product(user).is_none()).or(self.users.first())?;
        let keys = axes_of(&self.kept_and_summed(*first)?.1);
        let product = scope.product(seed)?;
        let index = split(&self.scores[&seed], &product.layout, &product.dims[..product.kept], &self.extents).ok()?;
        let [lhs, rhs] = product.operands.map(|operand| {
            axes_of(index.0.iter().zip(&scope.node(operand).dims).filter(|pair| *pair.1 > 1).map(|pair| pair.0))
        });
        let key_operand = match (lhs.intersects(keys), rhs.intersects(keys)) {
            (true, false) => lhs,
            (false, true) => rhs,
            _ => return None,
        };
        let all = 0..self.extents.len();
        let query = all.clone().filter(|&axis| !key_operand.contains(axis)).max_by_key(|&axis| self.extents[axis])?;

        let mut order: Vec<usize> = all.collect();
        order.sort_by_key(|&axis| (keys.contains(axis), axis == query, !key_operand.contains(axis)));
        let mut renumbering = IndexMap::identity(order.len());
        for (new, &old) in order.iter().enumerate() {
            renumbering.0[old] = Coordinate::axis(new);
        }
        for layout in self.scores.values_mut() {
            *layout = IndexMap(vec![layout.clone()]).after(&renumbering, |value| value).0.remove(0);
        }
        self.extents = order.iter().map(|&old| self.extents[old]).collect();
        let first_key = order.len() - keys.0.count_ones() as usize;
        Some(Roles { query: first_key - 1, keys: first_key..order.len() })
    }

    /// The positions in the scores that a reduction or a matmul reads: along the dimensions that it keeps, and the others.
    fn kept_and_summed(&self, user: NodeId) -> Option<(Vec<Coordinate>, Vec<Coordinate>)> {
        let node = self.scope.node(user);
        let (operand, kept) = match self.scope.product(user) {
            Some(product) => (*product.operands.iter().find(|id| self.scores.contains_key(id))?, product.kept),
            None => (node.operands[0], node.dims.len()),
        };
        let dims = &self.scope.node(operand).dims;
        let mut index = split(&self.scores[&operand], &row_major(dims), dims, &self.extents).ok()?.0;
        let summed = index.split_off(kept);
        Some((index, summed))
    }

    /// Adds what is made of `reduction` to `values`, and returns whether all of that ends in scores.
    fn only_scores_use(&self, reduction: NodeId, values: &mut FxHashSet<NodeId>) -> bool {
        let mut found = vec![reduction];
        let mut stays_inside = true;
        let mut next = 0;
        while let Some(&id) = found.get(next) {
            next += 1;
            stays_inside &= !self.scope.is_result(id);
            for &user in self.scope.users(id) {
                let is_elementwise = match &self.scope.node(user).kind {
                    Kind::Apply(_) => true,
                    Kind::View(map) => map.is_static(),
                    _ => self.scope.only_rearranges(user),
                };
                if self.scores.contains_key(&user) && is_elementwise || found.contains(&user) {
                    continue;
                }
                if is_elementwise && found.len() < MOST_ROW_VALUES {
                    found.push(user);
                } else {
                    stays_inside = false;
                }
            }
        }
        values.extend(found);
        stays_inside
    }

    fn operand_elements(&self) -> usize {
        let mut elements = 0usize;
        for &id in self.scores.keys().chain(&self.users) {
            let Some(product) = self.scope.product(id) else { continue };
            for array in product.operands.into_iter().chain([id]) {
                if !self.scores.contains_key(&array) {
                    elements = elements.saturating_add(self.scope.node(array).size());
                }
            }
        }
        elements
    }
}

fn row_major(dims: &[usize]) -> Coordinate {
    IndexMap::identity(dims.len()).without_unit_axes(dims).linear(dims)
}

/// Turns a `layout` over axes of `extents` into a position in each of `dims`, which have `strides` in the same array.
/// Both name each element of that array once.
fn split(layout: &Coordinate, strides: &Coordinate, dims: &[usize], extents: &[usize]) -> Result<IndexMap, Obstacle> {
    let mut index = IndexMap(vec![Coordinate::default(); dims.len()]);
    for &(axis, step) in &layout.axes {
        let end_of = |d: usize, stride: i64| stride.saturating_mul(dims[d] as i64);
        let within = strides.axes.iter().find(|&&(d, stride)| (stride..end_of(d, stride)).contains(&step));
        let Some(&(d, stride)) = within else { return Err(Obstacle::Unsuitable) };
        if step % stride != 0 || end_of(d, stride) % step != 0 {
            return Err(Obstacle::Unsuitable);
        }
        let inner = (end_of(d, stride) / step) as usize;
        if extents[axis] > inner {
            let divides = extents[axis].is_multiple_of(inner);
            return Err(if divides { Obstacle::Split { axis, inner } } else { Obstacle::Unsuitable });
        }
        index.0[d].add_scaled(&Coordinate::axis(axis), step / stride);
    }
    Ok(index)
}
