//! Applies the rewrites that must know every user of a node, and so wait until its graph is finished.

use pjrt_core::Result;
use rustc_hash::FxHashSet;

use super::node::{Graph, Kind, Program};
use super::rewrites::{independent_rows, sliced_concatenation, stencil_update, sunk_producer, tiling, unused_carries};
use crate::config::Config;

impl Program {
    /// Rewrites the entry graph and every nested one.
    pub fn refine(&mut self, config: &Config) -> Result<()> {
        unused_carries::apply(self, config);
        let large_bytes = tiling::large_bytes(&self.graph, config);
        self.rewrite_graphs(|graph, program, is_added| {
            let graph = sunk_producer::apply(graph, program, config);
            let graph = sliced_concatenation::apply(graph, program, config);
            // A tile has the size that it needs, and is cut again only if that is huge.
            let large_bytes = if is_added { tiling::huge_bytes(config) } else { large_bytes };
            let graph = tiling::apply(graph, program, config, large_bytes);
            Ok(stencil_update::apply(graph, program, config))
        })?;
        // This one plans the bodies of loops, so they must be finished.
        self.rewrite_graphs(|graph, program, _| independent_rows::apply(graph, program, config))
    }

    /// Works from the outside in, and so skips the compounds that have been replaced. It includes the graphs which
    /// `rewrite` adds, for which its last argument is true.
    fn rewrite_graphs(&mut self, rewrite: impl Fn(Graph, &mut Self, bool) -> Result<Graph>) -> Result<()> {
        let given = self.compounds.len();
        let entry = std::mem::take(&mut self.graph);
        self.graph = rewrite(entry, self, false)?;
        let mut pending: Vec<usize> = compounds_of(&self.graph).collect();
        let mut done = FxHashSet::default();
        while let Some(compound) = pending.pop() {
            if !done.insert(compound) {
                continue;
            }
            for block in 0..self.compounds[compound].kind.blocks_mut().len() {
                let graph = std::mem::take(&mut self.compounds[compound].kind.blocks_mut()[block].graph);
                let graph = rewrite(graph, self, compound >= given)?;
                pending.extend(compounds_of(&graph));
                self.compounds[compound].kind.blocks_mut()[block].graph = graph;
            }
        }
        Ok(())
    }
}

fn compounds_of(graph: &Graph) -> impl Iterator<Item = usize> {
    graph.nodes.iter().filter_map(|node| if let Kind::Compound(index) = node.kind { Some(index) } else { None })
}
