//! Other bodies for a loop with a known number of trips.

use crate::graph::{Graph, Kind, Node, NodeId, Program};
use crate::plan::{Action, Step};

/// Smaller copies are not worth compiling the body again.
const LEAST_BYTES: usize = 16 << 10;
const MOST_NODES: usize = 1024;
const LEAST_TRIPS: u64 = 4;

pub fn copied_bytes(steps: &[Step]) -> usize {
    let bytes = |step: &Step| if let Action::Copy { bytes, .. } = step.action { bytes } else { 0 };
    steps.iter().map(bytes).fold(0, usize::saturating_add)
}

/// `steps` are those of one trip.
pub fn may_unroll(body: &Graph, steps: &[Step], trips: u64) -> bool {
    let is_plain = |step: &Step| step.action.blocks().is_empty() && !matches!(step.action, Action::Effect(_));
    trips >= LEAST_TRIPS
        && body.nodes.len() <= MOST_NODES
        && copied_bytes(steps) >= LEAST_BYTES
        && steps.iter().all(is_plain)
}

/// Two trips as one. A body that cannot overwrite a carried array in place ends by copying it back, but in two trips
/// the array goes there and back.
pub fn twice(body: &Graph) -> Graph {
    let mut both = Graph { nodes: body.nodes.clone(), origins: body.origins.clone(), results: Vec::new() };
    let mut between = body.results.clone();
    // Without these the first trip would be fused into the second.
    for result in between.iter_mut().filter(|result| body[**result].bytes() >= LEAST_BYTES) {
        if matches!(body[*result].kind, Kind::Apply(_) | Kind::Reduce(_) | Kind::View(_) | Kind::Reshape) {
            let copy = Node { kind: Kind::Copy, operands: [*result].into_iter().collect(), ..body[*result].clone() };
            *result = both.push(copy, body.origins[result.index()]);
        }
    }
    let mut second = Vec::<NodeId>::with_capacity(body.nodes.len());
    for id in body.ids() {
        second.push(match body[id].kind {
            Kind::Parameter(index) => between.get(index).copied().unwrap_or(id),
            _ => both.push(body[id].renamed(&second), body.origins[id.index()]),
        });
    }
    Graph { results: body.results.iter().map(|result| second[result.index()]).collect(), ..both }
}

/// The body without the work for carried values that nothing reads, such as a counter, if there are any. `used` says
/// which are read after the loop.
pub fn pruned(body: &Graph, program: &Program, used: &[bool]) -> Option<Graph> {
    let mut pending: Vec<NodeId> = body.ids().filter(|&id| program.is_ordered(&body[id])).collect();
    pending.extend(body.results.iter().zip(used).filter(|pair| *pair.1).map(|pair| *pair.0));
    let (mut live, mut used) = (vec![false; body.nodes.len()], used.to_vec());
    while let Some(id) = pending.pop() {
        if std::mem::replace(&mut live[id.index()], true) {
            continue;
        }
        pending.extend(&body[id].operands);
        if let Kind::Parameter(index) = body[id].kind
            && index < used.len()
        {
            used[index] = true;
            pending.push(body.results[index]);
        }
    }
    if !used.contains(&false) {
        return None;
    }
    let (mut kept, mut names) = (Graph::default(), vec![NodeId(0); body.nodes.len()]);
    for id in body.ids().filter(|id| live[id.index()]) {
        names[id.index()] = kept.push(body[id].renamed(&names), body.origins[id.index()]);
    }
    for (index, &result) in body.results.iter().enumerate() {
        let unchanged = Node { kind: Kind::Parameter(index), operands: Default::default(), ..body[result].clone() };
        let result =
            if used[index] { names[result.index()] } else { kept.push(unchanged, body.origins[result.index()]) };
        kept.results.push(result);
    }
    Some(kept)
}
