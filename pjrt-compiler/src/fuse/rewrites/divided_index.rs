//! Elements of a reshaped array are found by dividing their positions, so that the array is never stored.
//!
//! ```text
//! before   t = transpose(x) as [m, n];  y[j] = reshape(t)[start + j]      r = repeat(x, 3);  z[i, j] = f(r[i, j])
//! after    p = start + j;  y[j] = x[p % n, p / n]                         z[i, j] = f(x[i / 3, j])
//! ```
//!
//! That pays for a few elements of any array. For one that only repeats a smaller array it also pays if one division
//! serves a whole row, or if the array would outweigh the program's data.
//!
//! A position within the reshaped array is not negative, and its digits are a position within the operand.

use crate::fuse::draft::{Definition, Draft, Slot};
use crate::fuse::{Fuser, MAX_REQUESTS, Request};
use crate::graph::{Coordinate, IndexMap, Kind, NodeId, gcd, position_type, size_of};
use crate::plan::Op;
use crate::rewrite::Rewrite;

/// Finding an element takes about as long as copying this many.
const DIVISION_COST: usize = 8;
/// A smaller array is as quick to store.
const LEAST_ELEMENTS: usize = 1024;
/// Shorter rows, each with its own start, fill no vectors.
const SHORTEST_ROW: usize = 16;
/// A smaller array is not worth a division for each element to save its memory.
const LEAST_SAVED_BYTES: usize = 2 << 20;

impl Fuser<'_> {
    /// Whether `id` is a reshape of an array that nothing else needs in memory, and dividing pays.
    pub(in crate::fuse) fn should_divide(&self, id: NodeId, requests: &[Request]) -> bool {
        let node = &self.graph[id];
        if node.kind != Kind::Reshape || node.size() < LEAST_ELEMENTS || !self.config.allows(Rewrite::DividedIndex) {
            return false;
        }
        let source = node.operands[0];
        let can_be_inlined = matches!(self.graph[source].kind, Kind::View(_) | Kind::Apply(_))
            || self.analysis.assemblies.contains_key(&source);
        can_be_inlined
            && self.graph[source].scalar == node.scalar
            && [id, source].iter().all(|id| self.analysis.needed_at[id.index()].is_none())
            && requests.len() <= MAX_REQUESTS
            && requests.iter().all(|request| self.has_room(request))
            && self.dividing_pays(id, requests)
    }

    fn dividing_pays(&self, id: NodeId, requests: &[Request]) -> bool {
        let node = &self.graph[id];
        let source = &self.graph[node.operands[0]];
        let mut elements = 0usize;
        let mut divisions = 0usize;
        for request in requests {
            let draft = &self.drafts[request.draft];
            let (row_start, _) = split_off_row(draft, request.index.linear(&node.dims), &source.dims);
            elements = elements.saturating_add(draft.evaluations(request.slot, &request.index));
            divisions = divisions.saturating_add(draft.evaluations(request.slot, &IndexMap(vec![row_start])));
        }
        if elements <= node.size() / DIVISION_COST {
            return true;
        }
        let repeats = self.graph[self.graph.strided_source(node.operands[0]).0].size() <= node.size() / 2;
        let has_rows = divisions <= node.size() / SHORTEST_ROW;
        let outweighs_data = node.bytes() >= self.analysis.data_bytes.max(LEAST_SAVED_BYTES);
        repeats && (has_rows || outweighs_data && divisions <= node.size())
    }

    pub(in crate::fuse) fn inline_divided(&mut self, id: NodeId, request: &Request) {
        let node = &self.graph[id];
        let source = node.operands[0];
        let index = reshaped(&mut self.drafts[request.draft], request, &node.dims, &self.graph[source].dims);
        let element = self.request_for(request, source, index);
        self.drafts[request.draft].define(request.slot, Definition::Same(element));
        self.drafts[request.draft].origins.push(self.graph.origins[id.index()]);
    }
}

/// The index in an array of `to` of what is requested of one of `from`. Each shortest run of dimensions that both have is
/// converted by itself, so that the others keep their strides.
fn reshaped(draft: &mut Draft, request: &Request, from: &[usize], to: &[usize]) -> IndexMap {
    let mut result = IndexMap::default();
    let mut first = 0;
    for end in 0..=from.len() {
        let size = size_of(&from[first..end]);
        let rest = &to[result.0.len()..];
        if let Some(count) = (0..=rest.len()).rfind(|&count| size_of(&rest[..count]) == size) {
            let linear = IndexMap(request.index.0[first..end].to_vec()).linear(&from[first..end]);
            result.0.extend(digits(draft, request.slot, linear, &rest[..count]));
            first = end;
        }
    }
    result
}

/// The index in an array of `dims` that has the row-major position `linear`.
fn digits(draft: &mut Draft, slot: Slot, linear: Coordinate, dims: &[usize]) -> Vec<Coordinate> {
    if let Some(index) = draft.index_at(slot, &linear, dims) {
        return index.0;
    }
    let mut digits = vec![Coordinate::default(); dims.len()];
    let Some(leading) = dims.iter().position(|&dim| dim > 1) else { return digits };
    let (mut rest, row_axis) = split_off_row(draft, linear, dims);
    for d in (leading + 1..dims.len()).rev().filter(|&d| dims[d] > 1) {
        let position = draft.add_position(position_type(size_of(dims)), &rest);
        let quotient = match dims[d].is_power_of_two() {
            true => draft.add_with_number(Op::Shr, position, dims[d].ilog2().into()),
            false => draft.add_with_number(Op::Div, position, dims[d] as i64),
        };
        digits[d].add_dynamic(position, 1);
        digits[d].add_dynamic(quotient, -(dims[d] as i64));
        rest = Coordinate::default();
        rest.add_dynamic(quotient, 1);
    }
    digits[leading] = rest;
    if let Some(axis) = row_axis {
        let last = dims.iter().rposition(|&dim| dim > 1).unwrap_or(leading);
        digits[last].add_scaled(&Coordinate::axis(axis), 1);
    }
    digits
}

/// The position of the first element of a row of the kernel, and that row's axis, if each such row lies within a row of
/// an array of `dims`. Otherwise `linear` as it is.
fn split_off_row(draft: &Draft, linear: Coordinate, dims: &[usize]) -> (Coordinate, Option<usize>) {
    let (Some((&(axis, 1), outer)), Some(&row)) = (linear.axes.split_last(), dims.iter().rfind(|&&dim| dim > 1)) else {
        return (linear, None);
    };
    // The array's rows start at multiples of this, and the kernel's at a fixed distance from them.
    let period =
        outer.iter().chain(&linear.dynamic).fold(row, |period, term| gcd(period, term.1.unsigned_abs() as usize));
    if linear.offset.rem_euclid(period as i64) as usize + draft.extents[axis] > period {
        return (linear, None);
    }
    (linear.plus_axis(axis, -1), Some(axis))
}
