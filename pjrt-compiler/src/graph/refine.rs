//! Applies the rewrites that must know every user of a node, and so wait until its graph is finished.

use super::node::{Graph, Program};
use super::rewrites::{sliced_concatenation, tiling};
use crate::config::Config;

impl Program {
    /// Rewrites the entry graph and every nested one, including those that the rewrites add.
    pub fn refine(&mut self, config: &Config) {
        let entry = std::mem::take(&mut self.graph);
        self.graph = self.refined(entry, config);
        let mut compound = 0;
        while compound < self.compounds.len() {
            for block in 0..self.compounds[compound].kind.blocks_mut().len() {
                let graph = std::mem::take(&mut self.compounds[compound].kind.blocks_mut()[block].graph);
                let graph = self.refined(graph, config);
                self.compounds[compound].kind.blocks_mut()[block].graph = graph;
            }
            compound += 1;
        }
    }

    fn refined(&mut self, graph: Graph, config: &Config) -> Graph {
        let graph = sliced_concatenation::apply(graph, self, config);
        tiling::apply(graph, self, config)
    }
}
