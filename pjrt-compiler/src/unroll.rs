//! Two trips of a loop as one graph.
//!
//! A body that cannot overwrite a carried array in place ends by copying it back. In two trips it goes there and back.

use crate::graph::{Graph, Kind, Node, NodeId};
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
pub fn may_gain(body: &Graph, steps: &[Step], trips: u64) -> bool {
    let is_plain = |step: &Step| step.action.blocks().is_empty() && !matches!(step.action, Action::Effect(_));
    trips >= LEAST_TRIPS && body.nodes.len() <= MOST_NODES && copied_bytes(steps) >= LEAST_BYTES && steps.iter().all(is_plain)
}

pub fn twice(body: &Graph) -> Graph {
    let mut both = Graph { nodes: body.nodes.clone(), origins: body.origins.clone(), results: Vec::new() };
    let mut second = Vec::<NodeId>::with_capacity(body.nodes.len());
    for id in body.ids() {
        second.push(match body[id].kind {
            Kind::Parameter(index) => body.results.get(index).copied().unwrap_or(id),
            _ => {
                let operands = body[id].operands.iter().map(|operand| second[operand.index()]).collect();
                both.nodes.push(Node { operands, ..body[id].clone() });
                both.origins.push(body.origins[id.index()]);
                NodeId(both.nodes.len() as u32 - 1)
            }
        });
    }
    Graph { results: body.results.iter().map(|result| second[result.index()]).collect(), ..both }
}
