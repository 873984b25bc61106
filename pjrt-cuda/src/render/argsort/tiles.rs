//! A bitonic network within a tile of shared memory.
//!
//! A network only swaps, so it gives a permutation whatever the comparator says. In the form used here every swap moves
//! the lesser item to the lower place. So the items that would pad a row to a power of two stay at its end, and need
//! not exist.

use pjrt_compiler::plan::Scalar;
use pjrt_core::Result;

use super::{End, Network, Sort};
use crate::render::record::Columns;
use crate::render::source::{Signature, emit};
use crate::render::{MOST_THREADS, Renderer};

impl Renderer<'_> {
    /// Does the steps within tiles that make sorted runs of each length from `runs[0]` to `runs[1]`.
    pub(super) fn sort_tiles(&mut self, network: &Network, runs: [usize; 2], input: End, output: End) -> Result<()> {
        let (&Network { sort: &Sort { rows, keep, .. }, length, index, .. }, item) = (network, &network.item.name);
        let (padded, tile, threads) = (network.padded(), network.tile(), network.threads());
        // Only a kernel that starts from unsorted items, and does not write them all, may drop some.
        let drops = runs[0] == 2 && !matches!(output, End::Items(_));
        let whole_run = if drops { runs[1].min(keep.next_power_of_two()) } else { runs[1] };

        let mut signature = Signature::default();
        let (load, store) = (network.load(&mut signature, input), network.store(&mut signature, output));
        signature.share(format!("{item} tile[{tile}]"));
        signature.number("first_run", runs[0]);
        signature.number("last_run", whole_run);
        let (half, swap) = (tile / 2, network.swap());
        let mut body = format!(
            "const {index} first = ({index})blockIdx.x * {tile};\n\
             if (first % {padded} >= {length}) return;\n\
             {load}\n\
             for (u64 run = first_run; run <= last_run; run *= 2) {{\n\
             for (u32 gap = run < {tile} ? (u32)run / 2 : {half}; gap > 0; gap /= 2) {{\n\
             const u32 partner = gap == run / 2 ? 2 * gap - 1 : gap;\n\
             __syncthreads();\n\
             for (u32 t = threadIdx.x; t < {half}; t += {threads}) {{\n\
             const u32 low = 2 * t - (t & (gap - 1)), high = low ^ partner;\n\
             {swap}\n\
             }}\n}}\n}}\n"
        );
        if whole_run < runs[1] {
            emit!(body, "{}", network.merge_heads(whole_run, runs[1]));
        }
        emit!(body, "__syncthreads();\n{store}");
        self.launch(signature, &body, rows.saturating_mul(padded).div_ceil(tile), threads)
    }
}

impl Network<'_> {
    fn threads(&self) -> usize {
        MOST_THREADS.min(self.tile() / 2)
    }

    /// Statements that put the items at `low` and `high` in order.
    fn swap(&self) -> String {
        let (Self { length, must_swap, .. }, rows, padded) = (self, self.sort.rows, self.padded());
        format!(
            "if ((first + high) / {padded} >= {rows} || (first + high) % {padded} >= {length}) continue;\n\
             const {} a = tile[low], b = tile[high];\n\
             if ({must_swap}(a, b)) tile[low] = b, tile[high] = a;",
            self.item.name
        )
    }

    /// Goes on from sorted runs of `head` items to runs of `last_run`, in which only the first `head` are right. The
    /// lesser of each pair from two heads, one of them reversed, are the least of both and bitonic.
    fn merge_heads(&self, head: usize, last_run: usize) -> String {
        let (tile, threads, swap) = (self.tile(), self.threads(), self.swap());
        format!(
            "for (u32 run = 2 * {head}; run <= {last_run}; run *= 2) {{\n\
             for (u32 gap = {head}; gap > 0; gap /= 2) {{\n\
             __syncthreads();\n\
             for (u32 t = threadIdx.x; t < {tile} / run * {head}; t += {threads}) {{\n\
             const u32 in_head = t % {head}, low = t / {head} * run + in_head;\n\
             const u32 high = gap == {head} ? low ^ (run / 2 + {head} - 1) : low + gap;\n\
             if (in_head & gap) continue;\n\
             {swap}\n\
             }}\n}}\n}}"
        )
    }

    fn load(&self, signature: &mut Signature, input: End) -> String {
        let at = format!("row * {} + k", self.length);
        self.for_each_item(match input {
            End::Items(items) | End::Selected(items) => {
                format!("tile[t] = {}[{at}];", signature.pointer(items, &self.item.name, false))
            }
            End::Arrays => {
                let keys = Columns { record: &self.item, places: self.sort.keys.iter().map(|key| key.0).collect() };
                format!("{}\ntile[t].f{} = (i32)k;", keys.load(signature, &at, "tile[t]"), self.sort.keys.len())
            }
        })
    }

    fn store(&self, signature: &mut Signature, output: End) -> String {
        let (item, keep, tile) = (&self.item.name, self.sort.keep, self.tile());
        self.for_each_item(match output {
            End::Items(items) => {
                format!("{}[row * {} + k] = tile[t];", signature.pointer(items, item, true), self.length)
            }
            End::Selected(items) => {
                let (items, length) = (signature.pointer(items, item, true), self.selected_length());
                format!("if (t < {keep}) {items}[row * {length} + k / {tile} * {keep} + t] = tile[t];")
            }
            End::Arrays => self.store_position(signature, "k", "tile[t]"),
        })
    }

    /// A statement that gives `item` the place `rank` in the result's `row`.
    pub(super) fn store_position(&self, signature: &mut Signature, rank: &str, item: &str) -> String {
        let Sort { positions, keep, keys, .. } = self.sort;
        let (at, position) = (format!("row * {keep} + {rank}"), format!("{item}.f{}", keys.len()));
        format!("if ({rank} < {keep}) {}", signature.store(*positions, Scalar::I32, &at, &position))
    }

    fn for_each_item(&self, statements: String) -> String {
        let (Self { length, index, .. }, rows) = (self, self.sort.rows);
        let (padded, tile, threads) = (self.padded(), self.tile(), self.threads());
        format!(
            "for (u32 t = threadIdx.x; t < {tile}; t += {threads}) {{\n\
             const {index} row = (first + t) / {padded}, k = (first + t) % {padded};\n\
             if (row >= {rows} || k >= {length}) continue;\n\
             {statements}\n\
             }}"
        )
    }
}
