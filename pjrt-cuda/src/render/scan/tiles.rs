//! Scanning contiguous lines with a block to each chunk. The chunk passes through shared memory, so that a warp's
//! reads and writes are adjacent although each thread takes consecutive elements.

use pjrt_core::Result;

use super::states::States;
use super::{Carries, Levels};
use crate::render::fused::WARP;
use crate::render::source::{Signature, emit};
use crate::render::{Renderer, THREADS};

/// A thread's share is odd, which puts neighbouring threads in different banks.
const MOST_PER_THREAD: usize = 7;
/// As wide as lets a tile fit in static shared memory.
const WIDEST_STATE: usize = 16;

#[derive(Clone, Copy)]
pub(super) struct Tile {
    threads: usize,
    per_thread: usize,
}

impl Tile {
    pub fn for_lines(levels: &Levels, length: usize) -> Option<Self> {
        let threads = length.div_ceil(MOST_PER_THREAD).clamp(WARP, THREADS).next_power_of_two();
        let per_thread = length.div_ceil(threads).min(MOST_PER_THREAD) | 1;
        (levels.scan.extents[2] == 1 && levels.state.bytes() <= WIDEST_STATE).then_some(Self { threads, per_thread })
    }

    pub fn length(self) -> usize {
        self.threads * self.per_thread
    }
}

/// What a kernel over tiles starts from, and what it writes.
pub(super) enum Pass<'a> {
    /// The total of each tile alone.
    Totals,
    /// The scan's own outputs, from its initial state or from the element of these carries for the tile before.
    Outputs(Option<&'a Carries<'a>>),
}

impl Renderer<'_> {
    pub(super) fn scan_tiles(
        &mut self,
        levels: &Levels,
        (length, tile): (usize, Tile),
        pass: Pass,
        [inputs, outputs]: [&States; 2],
    ) -> Result<()> {
        let (Levels { combine, index, .. }, state) = (levels, &levels.state.name);
        let (Tile { threads, per_thread }, size, tiles) = (tile, tile.length(), length.div_ceil(tile.length()));
        let mut signature = Signature::default();
        signature.share(format!("{state} tile[{size}]"));
        signature.share(format!("{state} totals[{threads}]"));
        let load = inputs.load(&mut signature, "at + t", "tile[t]");
        let mut body = format!(
            "const {index} skipped = ({index})(blockIdx.x % {tiles}) * {size};\n\
             const {index} at = ({index})(blockIdx.x / {tiles}) * {length} + skipped;\n\
             const u32 present = {length} - skipped < {size} ? {length} - skipped : {size};\n\
             for (u32 t = threadIdx.x; t < present; t += {threads}) {{\n{load}\n}}\n\
             const u32 begin = threadIdx.x * {per_thread};\n\
             const u32 end = begin + {per_thread} < present ? begin + {per_thread} : present;\n\
             {state} state, earlier;\n"
        );
        // Sklansky's scan of the threads' totals: the upper half of each group takes in the last total of the lower
        // half. Sums of non-negative numbers stay in order that way.
        emit!(
            body,
            "__syncthreads();\n\
             if (begin < end) {{\n\
             state = tile[begin];\n\
             for (u32 t = begin + 1; t < end; t++) {combine}(state, tile[t]), tile[t] = state;\n\
             totals[threadIdx.x] = state;\n\
             }}\n\
             #pragma unroll 1\n\
             for (u32 gap = 1; gap * {per_thread} < present; gap *= 2) {{\n\
             const bool takes = begin < end && (threadIdx.x & gap) != 0;\n\
             const u32 lower = (threadIdx.x & ~(gap - 1)) - 1;\n\
             __syncthreads();\n\
             if (takes) {combine}(earlier = totals[lower], state), totals[threadIdx.x] = state = earlier;\n\
             }}"
        );
        match pass {
            Pass::Totals => {
                let store = outputs.store(&mut signature, "blockIdx.x", "state");
                emit!(body, "if (begin < end && end == present) {{\n{store}\n}}");
            }
            Pass::Outputs(carries) if levels.scan.only_last => {
                let start = levels.start(&mut signature, carries, "skipped == 0", "blockIdx.x - 1");
                let store = outputs.store(&mut signature, "blockIdx.x", "state");
                emit!(
                    body,
                    "if (begin < end && end == present) {{\n\
                     const {state} local = state;\n\
                     {start}\n{combine}(state, local);\n{store}\n\
                     }}"
                );
            }
            Pass::Outputs(carries) => {
                let start = levels.start(&mut signature, carries, "skipped == 0", "blockIdx.x - 1");
                let [limits, cap_in_line] = levels.cap_by_carries(&mut signature, carries, "blockIdx.x");
                let owners_end = format!("(owner + 1) * {per_thread}");
                let owners_total = format!("tile[({owners_end} < present ? {owners_end} : present) - 1]");
                let cap_in_tile = levels.cap(&owners_total, "totals[owner]");
                let store = outputs.store(&mut signature, "at + t", "state");
                emit!(
                    body,
                    "{start}\n{limits}\
                     earlier = state;\n\
                     __syncthreads();\n\
                     for (u32 t = threadIdx.x; t < present; t += {threads}) {{\n\
                     const u32 owner = t / {per_thread};\n\
                     {state} local = tile[t];\n\
                     if (owner > 0) {{\n\
                     state = totals[owner - 1];\n{combine}(state, local);\n{cap_in_tile}local = state;\n\
                     }}\n\
                     state = earlier;\n{combine}(state, local);\n{cap_in_line}{store}\n\
                     }}"
                );
            }
        }
        self.launch(signature, &body, levels.scan.extents[0] * tiles, threads)
    }
}
