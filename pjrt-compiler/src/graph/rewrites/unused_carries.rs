//! A counted loop does not compute the carried values that nothing reads, such as its own counter.
//!
//! ```text
//! before   repeat 9 { i = i + 1;  x = x × 2 }
//! after    repeat 9 { x = x × 2 }
//! ```
//!
//! A carried value is needed if it is read after the loop, or feeds an effect or another needed value. The others are
//! passed through unchanged, which nobody can observe.

use crate::graph::node::{Graph, Kind, Node, NodeId, Program};

/// The body without the work for such values, if there are any. `is_read_after` has an entry for each carried value.
pub fn pruned(body: &Graph, program: &Program, is_read_after: &[bool]) -> Option<Graph> {
    let mut is_needed = is_read_after.to_vec();
    let mut pending: Vec<NodeId> = body.ids().filter(|&id| program.is_ordered(&body[id])).collect();
    pending.extend((0..is_needed.len()).filter(|&carried| is_needed[carried]).map(|carried| body.results[carried]));
    let mut live = vec![false; body.nodes.len()];
    while let Some(id) = pending.pop() {
        if std::mem::replace(&mut live[id.index()], true) {
            continue;
        }
        pending.extend(&body[id].operands);
        if let Kind::Parameter(carried) = body[id].kind
            && carried < is_needed.len()
        {
            is_needed[carried] = true;
            pending.push(body.results[carried]);
        }
    }
    if !is_needed.contains(&false) {
        return None;
    }

    let mut kept = Graph::default();
    let mut names = vec![NodeId(0); body.nodes.len()];
    for id in body.ids().filter(|id| live[id.index()]) {
        names[id.index()] = kept.push(body[id].renamed(&names), body.origins[id.index()]);
    }
    for (carried, &result) in body.results.iter().enumerate() {
        let result = if is_needed[carried] {
            names[result.index()]
        } else {
            let unchanged =
                Node { kind: Kind::Parameter(carried), operands: Default::default(), ..body[result].clone() };
            kept.push(unchanged, body.origins[result.index()])
        };
        kept.results.push(result);
    }
    Some(kept)
}
