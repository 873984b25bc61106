//! A carried value to which each iteration only adds sums, as the gradient of a recurrent layer's weights is.
//!
//! If those sums run over the rows, each block can keep a total of its own.

use crate::graph::node::{Graph, Kind, NodeId};
use crate::plan::{Op, Scalar};

#[derive(Clone)]
pub struct Total {
    /// The carried value, and the additions and views between it, the sums and its next value.
    pub links: Vec<NodeId>,
    /// Matmuls and reductions.
    pub sums: Vec<NodeId>,
}

impl Total {
    /// `None` if anything else reads the value or a part of its next one.
    pub fn of(body: &Graph, users: &[u32], carried: usize) -> Option<Self> {
        let next = body.results[carried];
        if !matches!(body[next].scalar, Scalar::F32 | Scalar::F64) {
            return None;
        }
        let mut total = Self { links: Vec::new(), sums: Vec::new() };
        let mut has_old_value = false;
        // Each with whether no view has moved its elements.
        let mut pending = vec![(next, true)];
        while let Some((id, is_in_step)) = pending.pop() {
            let node = &body[id];
            match &node.kind {
                // A sum starts from +0.
                Kind::Splat(0) => {}
                _ if users[id.index()] > 1 => return None,
                Kind::Matmul { .. } | Kind::Reduce(Op::Add) => {
                    total.sums.push(id);
                    continue;
                }
                &Kind::Parameter(index) if index == carried && is_in_step => has_old_value = true,
                Kind::Apply(Op::Add) => pending.extend(node.operands.iter().map(|&operand| (operand, is_in_step))),
                Kind::View(map) if map.is_static() => pending.push((node.operands[0], false)),
                Kind::Reshape if body[node.operands[0]].scalar == node.scalar => {
                    pending.push((node.operands[0], false))
                }
                _ => return None,
            }
            total.links.push(id);
        }
        (has_old_value && !total.sums.is_empty()).then_some(total)
    }
}
