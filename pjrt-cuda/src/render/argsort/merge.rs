//! From sorted tiles to sorted rows.

use pjrt_compiler::plan::Place;
use pjrt_core::Result;

use super::{End, Network, Sort};
use crate::render::Renderer;
use crate::render::source::Signature;

impl Renderer<'_> {
    /// Doubles the runs with one kernel, in which each item searches for its rank in the other run. No two items get
    /// one rank only if the order is total, which a program's comparator need not be.
    pub(super) fn merge_by_rank(&mut self, network: &Network, mut from: Place) -> Result<()> {
        let &Network { sort: &Sort { rows, .. }, length, index, .. } = network;
        let (item, must_swap) = (&network.item.name, &network.must_swap);
        let mut to = if network.padded() > 2 * network.tile() {
            self.scratch(rows * length, network.item.bytes())?
        } else {
            from
        };
        for run in (network.tile().ilog2()..network.padded().ilog2()).map(|power| 1 << power) {
            let mut signature = Signature::default();
            let items = signature.pointer(from, item, false);
            let store = if 2 * run == network.padded() {
                network.store_position(&mut signature, "rank", "own")
            } else {
                format!("{}[row * {length} + rank] = own;", signature.pointer(to, item, true))
            };
            signature.number("run", run);
            let body = format!(
                "const {index} row = i / {length};\n\
                 const u32 k = i % {length}, size = (u32)run, other = (k & ~(size - 1)) ^ size;\n\
                 const {item}* const items = {items} + row * {length};\n\
                 const {item} own = items[k];\n\
                 u32 low = other, high = other + size < {length} ? other + size : {length};\n\
                 while (low < high) {{\n\
                 const u32 middle = low + (high - low) / 2;\n\
                 if ({must_swap}(own, items[middle])) low = middle + 1; else high = middle;\n\
                 }}\n\
                 const u32 rank = (k & ~size) + (low - other);\n\
                 {store}\n"
            );
            self.launch_each(signature, index, rows * length, &body)?;
            (from, to) = (to, from);
        }
        Ok(())
    }

    /// Goes on with the bitonic network, in place.
    pub(super) fn merge_by_swaps(&mut self, network: &Network, items: Place) -> Result<()> {
        let (tile, padded) = (network.tile(), network.padded());
        for run in (tile.ilog2() + 1..=padded.ilog2()).map(|power| 1 << power) {
            for gap in (tile.ilog2()..usize::ilog2(run)).rev() {
                self.swap_across_tiles(network, items, run, 1 << gap)?;
            }
            let output = if run == padded { End::Arrays } else { End::Items(items) };
            self.sort_tiles(network, [run, run], End::Items(items), output)?;
        }
        Ok(())
    }

    /// Does one step of making runs of length `run`, between the halves of each `2 * gap` items.
    fn swap_across_tiles(&mut self, network: &Network, items: Place, run: usize, gap: usize) -> Result<()> {
        let &Network { sort: &Sort { rows, .. }, length, index, .. } = network;
        let (item, must_swap, half) = (&network.item.name, &network.must_swap, network.padded() / 2);
        let mut signature = Signature::default();
        let items = signature.pointer(items, item, true);
        signature.number("gap", gap);
        signature.number("partner", if gap == run / 2 { run - 1 } else { gap });
        let body = format!(
            "const {index} t = i % {half}, low = 2 * t - (t & ({index})(gap - 1)), high = low ^ ({index})partner;\n\
             if (high >= {length}) return;\n\
             {item}* const row = {items} + i / {half} * {length};\n\
             const {item} a = row[low], b = row[high];\n\
             if ({must_swap}(a, b)) row[low] = b, row[high] = a;\n"
        );
        self.launch_each(signature, index, rows.saturating_mul(half), &body)
    }
}
