//! From sorted tiles to sorted rows.

use pjrt_compiler::plan::Place;
use pjrt_core::Result;

use super::{End, Network, Sort};
use crate::render::source::Signature;
use crate::render::{Renderer, THREADS};

impl Renderer<'_> {
    /// Doubles the runs with one kernel. A block makes one tile of the merged run: it finds where the merge path enters and
    /// leaves the tile, loads the items between, and ranks each among those of the other run. No two items get one rank
    /// only if the order is total, which a program's comparator need not be.
    pub(super) fn merge_by_rank(&mut self, network: &Network, mut from: Place) -> Result<()> {
        let &Network { sort: &Sort { rows, .. }, length, index, .. } = network;
        let (item, must_swap) = (&network.item.name, &network.must_swap);
        let tile = network.tile();
        let tiles = length.div_ceil(tile);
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
            signature.share(format!("{item} tile[{tile}]"));
            signature.share("u32 taken[2]".to_owned());
            let body = format!(
                "const {index} row = blockIdx.x / {tiles};\n\
                 const u32 first = blockIdx.x % {tiles} * {tile}, size = (u32)run, start = first & ~(2 * size - 1);\n\
                 const u32 left = {length} - start, a_count = left < size ? left : size;\n\
                 const u32 b_count = left - a_count < size ? left - a_count : size;\n\
                 const u32 count = {length} - first < {tile} ? {length} - first : {tile};\n\
                 const {item}* const a = {items} + row * {length} + start, * const b = a + a_count;\n\
                 if (threadIdx.x < 2) {{\n\
                 const u32 merged = first - start + threadIdx.x * count;\n\
                 u32 low = merged > b_count ? merged - b_count : 0, high = merged < a_count ? merged : a_count;\n\
                 while (low < high) {{\n\
                 const u32 middle = low + (high - low) / 2;\n\
                 if ({must_swap}(a[middle], b[merged - 1 - middle])) high = middle; else low = middle + 1;\n\
                 }}\n\
                 taken[threadIdx.x] = low;\n\
                 }}\n\
                 __syncthreads();\n\
                 const u32 of_a = taken[1] - taken[0], b_first = first - start - taken[0];\n\
                 for (u32 k = threadIdx.x; k < count; k += {THREADS}) {{\n\
                 tile[k] = k < of_a ? a[taken[0] + k] : b[b_first + k - of_a];\n\
                 }}\n\
                 __syncthreads();\n\
                 for (u32 k = threadIdx.x; k < count; k += {THREADS}) {{\n\
                 const {item} own = tile[k];\n\
                 u32 low = k < of_a ? of_a : 0, high = k < of_a ? count : of_a;\n\
                 while (low < high) {{\n\
                 const u32 middle = (low + high) / 2;\n\
                 if ({must_swap}(own, tile[middle])) low = middle + 1; else high = middle;\n\
                 }}\n\
                 const u32 rank = first + k + low - of_a;\n\
                 {store}\n\
                 }}\n"
            );
            self.launch(signature, &body, rows * tiles, THREADS)?;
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
