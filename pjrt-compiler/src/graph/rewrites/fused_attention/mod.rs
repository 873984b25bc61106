//! Attention runs on a block of queries at a time, so that its scores are never stored whole.
//!
//! ```text
//! before   s = matmul(q, k);  p = softmax(mask(s));  o = matmul(p, v)
//! after    for each head, for each block of queries i:  o[i] = matmul(softmax(mask(matmul(q[i], k))), v)
//! ```
//!
//! No sequence of ops is matched. The *scores* are a matmul's result and all that is made of it element by element, in
//! any shape or order of dimensions. If only reductions and other matmuls, the *sinks*, use them, then a block of the
//! sinks can be computed from a block of the scores by the program's own ops. A sink that sums over queries or heads,
//! as the gradient of the keys does, adds up its blocks in order. Sinks that need an earlier sink's result, as those of
//! the backward pass do, form a pass of their own, which computes the scores again.
//!
//! Every element goes through the same ops as before, so results differ only by the order of the terms in sums.
//!
//! | File | Job |
//! |---|---|
//! | `scope.rs` | The nodes to search, with each matmul as the program wrote it |
//! | `notes.rs` | What the builder remembers |
//! | `region.rs` | Finds the scores and their sinks, and names their axes |
//! | `chain.rs`, `trace.rs` | One pass as terms over those axes, and how it is read from the nodes |
//! | `block.rs` | Builds the values of one block of a chain |
//! | `step.rs`, `in_loop.rs` | Run the blocks: as one step of the backend's, or as a loop of ordinary steps |
//! | `replace.rs` | Puts the passes in the place of their sinks |

mod block;
pub(super) mod chain;
mod in_loop;
pub(in crate::graph) mod notes;
mod region;
mod replace;
mod scope;
mod step;
mod trace;

use pjrt_core::Result;
use region::Region;
use replace::Fusion;
use rustc_hash::FxHashSet;
use scope::Scope;
use trace::Pass;

use super::masked_keys;
use crate::graph::builder::{Builder, Value};
use crate::graph::node::{Kind, NodeId};
use crate::rewrite::Rewrite;
use crate::target::{AttentionForm, AttentionQuery};

/// The most nodes that move ahead of a pass because it reads them.
const MOST_MOVED_NODES: usize = 64;

impl Builder {
    /// Rewrites the attention among the nodes from `start` on, which are a whole scope. Returns its new results.
    pub fn fuse_attention<'g>(&'g self, start: usize, results: &[Value<'g>]) -> Result<Vec<Value<'g>>> {
        let products = self.take_products(start);
        if products.is_empty() || self.state.borrow().attention.is_replacing {
            return Ok(results.to_vec());
        }
        let fusions = {
            let state = self.state.borrow();
            self.choose_fusions(&Scope::new(&state, start, products, results))
        };
        if fusions.is_empty() {
            return Ok(results.to_vec());
        }
        self.state.borrow_mut().attention.is_replacing = true;
        let results = replace::sinks(self, start, fusions, results);
        self.state.borrow_mut().attention.is_replacing = false;
        self.take_products(start);
        results
    }

    fn choose_fusions(&self, scope: &Scope) -> Vec<Fusion> {
        let regions = region::find_all(scope);
        let mut claimed = FxHashSet::default();
        for region in &regions {
            claimed.extend(region.scores.keys().copied());
            claimed.extend(&region.sinks);
        }
        let mut fusions = Vec::new();
        for region in &regions {
            let Some(passes) = passes(scope, region, &claimed) else { continue };
            let form = self.config.target.attention_form(&AttentionQuery {
                batch: region.extents[..region.axes.query].iter().product(),
                queries: region.extents[region.axes.query],
                keys: region.key_count(),
                operand_elements: region.operand_elements,
                has_softmax: region.has_softmax,
                is_masked: masked_keys::is_likely_to_skip(&passes[0].chain),
                passes: passes.len(),
            });
            if form != AttentionForm::Plain {
                fusions.extend(passes.into_iter().map(|pass| Fusion { pass, form }));
            }
        }
        fusions
    }

    fn wants_products(&self) -> bool {
        self.config.fuses && self.allows(Rewrite::FusedAttention)
    }
}

/// Groups the sinks. A pass runs in the place of its first sink, and takes the later ones whose inputs can be ready there.
fn passes(scope: &Scope, region: &Region, claimed: &FxHashSet<NodeId>) -> Option<Vec<Pass>> {
    let mut groups: Vec<Vec<NodeId>> = Vec::new();
    for &sink in &region.sinks {
        let alone = trace::pass(scope, region, &[sink])?;
        match groups.last_mut() {
            Some(group) if can_precede(scope, alone.input_nodes(), group[0], claimed) => group.push(sink),
            _ => groups.push(vec![sink]),
        }
    }
    // Scores that the forward pass must store anyway are quicker to read than to compute again. Those of a later pass,
    // such as the gradient of a bias, are only one of several arrays of that size.
    if groups.first()?.iter().any(|sink| region.scores.contains_key(sink)) {
        return None;
    }
    groups.iter().map(|sinks| trace::pass(scope, region, sinks)).collect()
}

/// Whether `nodes` can all be computed before `place`, without the `claimed` nodes that come after it.
fn can_precede(scope: &Scope, mut nodes: Vec<NodeId>, place: NodeId, claimed: &FxHashSet<NodeId>) -> bool {
    let mut moved = FxHashSet::default();
    while let Some(id) = nodes.pop() {
        if id < place || !moved.insert(id) {
            continue;
        }
        let node = scope.node(id);
        if claimed.contains(&id) || matches!(node.kind, Kind::Compound(_)) || moved.len() > MOST_MOVED_NODES {
            return false;
        }
        nodes.extend(&node.operands);
    }
    true
}
