//! Of a concatenation or a padded array that is read only in part, no more is built than is read.
//!
//! ```text
//! before   c = concatenate(a, b);              y = f(c)[90:110]      z = c[i]
//! after    c = concatenate(a[90:], b[:10]);    y = f(c)              z = i < 100 ? a[min(i, 99)] : b[max(i - 100, 0)]
//! ```
//!
//! Slices at known positions crop the array to the box around them. Where that does not help, a few elements are read
//! from each piece instead, at positions that are clamped to it, and the piece that holds the element is selected.

mod assembly;
mod crop;
mod select;

use assembly::{Assemblies, assemblies};

use crate::config::Config;
use crate::graph::node::{Graph, Program};
use crate::rewrite::Rewrite;

/// Each round reaches one level further into concatenations of concatenations.
const MOST_ROUNDS: usize = 4;

pub(in crate::graph) fn apply(mut graph: Graph, program: &Program, config: &Config) -> Graph {
    for _ in 0..MOST_ROUNDS {
        let found =
            if config.allows(Rewrite::SlicedConcatenation) { assemblies(&graph) } else { Assemblies::default() };
        if found.is_empty() {
            break;
        }
        let Some(rewritten) = crop::apply(&graph, &found).or_else(|| select::apply(&graph, &found)) else { break };
        graph = rewritten.only(&rewritten.live_nodes(program));
    }
    graph
}
