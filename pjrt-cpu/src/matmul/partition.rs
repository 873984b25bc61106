//! Cuts a matmul into blocks for the caches and the threads, which never changes its bits.
//!
//! To tune the constants for another processor, compare `pjrt bench --random` on square, tall and wide matmuls of 64 to
//! 1024 a side, with one thread and with all.

use pjrt_simd::matrix::MAX_ROWS;

use super::caches::BLOCK_BYTES;
use super::cut::Cut;
use super::epilogue::{ResultAxes, STRIP};
use super::multiplication::{
    Element, INTERLEAVED_ROWS, Method, Multiplication, ROW_BLOCK, SKINNY_ROWS, STREAMED_WIDTH,
};
use crate::compiler::Compiler;

/// More blocks than threads even out their speeds.
const BLOCKS_PER_THREAD: usize = 4;
/// A thread gets a further block for each so many cycles. Shorter ones cost more to start than they even out.
const EXTRA_BLOCK_CYCLES: f64 = 4e5;
const MOST_TASKS_PER_THREAD: usize = 32;
/// The most columns in a packed block, and in one whose sums wait in the cache for an epilogue.
const WIDEST: usize = 1024;
const WIDEST_WITH_EPILOGUE: usize = 512;
/// With no more rows, the next block of a large `rhs` is prefetched all through this one, so both must fit the cache.
const BRIEF_ROWS: usize = 256;
/// The sums that an epilogue takes at once, and all those of a block.
const BOX_BYTES: usize = 24 << 10;
const SUMS_BYTES: usize = 1 << 20;
/// The fewest rows in a block, even if a thread is left idle.
const FEWEST_ROWS: usize = 2 * MAX_ROWS;
/// A block is tall, and so cut across its rows first, if it has twice as many rows as columns. A narrower block than
/// this counts as this wide.
const NARROW_COLUMNS: usize = 64;
/// The fewest rows or columns that repay packing or reading the other operand again, once every thread has a block.
const EFFICIENT_SIDE: usize = 96;
/// The same for the columns, if each block copies its `lhs`.
const EFFICIENT_COPYING_COLUMNS: usize = 256;
/// The same for the rows, if the threads share one packed `rhs`.
const EFFICIENT_SHARED_ROWS: usize = 4 * MAX_ROWS;
/// The most bytes of a packed `rhs` that threads share. For blocks of many rows, packing it again costs less than the
/// wait for each other.
const MOST_SHARED_BYTES: usize = 6 << 20;
const MANY_ROWS: usize = 512;
/// An `rhs` with few columns and bytes is shared even if `lhs` is smaller still.
const FEW_COLUMNS: usize = 256;
const FEW_BYTES: usize = 1 << 20;

impl<E: Element> Multiplication<E> {
    /// Cuts `n` into blocks that fit the cache, and then `n` and `m` further until the threads have enough. For an
    /// epilogue, the cuts make boxes in its `axes`.
    pub(super) fn divide(&mut self, axes: Option<&ResultAxes>, compiler: &Compiler) {
        let threads = compiler.settings.threads;
        let cycles = [self.batch.count, self.m.count + MAX_ROWS, self.n.count, self.k.count].map(|count| count as f64);
        let cycles = cycles.iter().product::<f64>() / (2 * self.kernels.lanes) as f64;
        let is_skinny = self.method == Method::Direct && self.m.count <= SKINNY_ROWS;
        let rounds = (cycles / EXTRA_BLOCK_CYCLES) as usize / threads;
        let rounds = if is_skinny { 1 } else { rounds.clamp(1, BLOCKS_PER_THREAD) };
        let wanted = compiler.wanted_tasks(cycles / 2.0).min(rounds * threads);
        let rhs_bytes = self.batch.count * self.n.count.next_multiple_of(self.width()) * self.k.count * size_of::<E>();
        let may_share = self.method == Method::Packed && self.parts.k == 1 && rhs_bytes <= MOST_SHARED_BYTES;
        // A thread packs a small `rhs` as quickly as it would read the others' parts of a shared copy. It then takes rows,
        // which are those that it wrote in the step before.
        let is_small = rhs_bytes <= BLOCK_BYTES && self.batch.count == 1;
        let is_narrow = self.n.count <= self.m.count || self.n.count <= FEW_COLUMNS && rhs_bytes <= FEW_BYTES;
        let shares_rhs = may_share && (is_narrow || is_small && self.m.count >= threads * EFFICIENT_SIDE);
        let is_brief = !self.copies_lhs(self.n.count)
            && !shares_rhs
            && self.m.count <= BRIEF_ROWS
            && self.n.count * self.k.count * size_of::<E>() > 2 * BLOCK_BYTES;
        let block_bytes = if is_brief { BLOCK_BYTES / 2 } else { BLOCK_BYTES };
        let widest = match self.method {
            Method::Direct => STREAMED_WIDTH,
            _ if axes.is_some() => (block_bytes / (self.depth * size_of::<E>())).min(WIDEST_WITH_EPILOGUE),
            _ => (block_bytes / (self.depth * size_of::<E>())).min(WIDEST),
        };

        self.parts.m = if self.is_interleaved { self.m.count.div_ceil(INTERLEAVED_ROWS) } else { 1 };
        // A block that is a little too wide costs less than reading `lhs` twice.
        let fits_one_block = self.method != Method::Direct && self.n.count <= widest + widest / 4;
        self.parts.n = if fits_one_block { 1 } else { self.n.count.div_ceil(widest).min(self.columns.units()) };
        self.add_parts(wanted, threads, shares_rhs);
        if let Some(axes) = axes {
            self.cut_into_boxes(axes);
        }
        if may_share && self.parts.m > 1 && is_small {
            self.method = Method::Private;
        } else if may_share && self.parts.m > 1 && self.m.count / self.parts.m < MANY_ROWS {
            self.method = Method::Shared;
        }
        self.tasks = if wanted > 1 { self.blocks().min(MOST_TASKS_PER_THREAD * threads) } else { 1 };
    }

    /// A cut across `n` reads `lhs` again, and one across `m` packs `rhs` again unless threads share it.
    fn add_parts(&mut self, wanted: usize, threads: usize, shares_rhs: bool) {
        let efficient_columns = if self.copies_lhs(self.n.count) { EFFICIENT_COPYING_COLUMNS } else { EFFICIENT_SIDE };
        // If no cut gives every thread as many blocks, the one that leaves them idle least is taken.
        let mut evenest = self.parts;
        let mut best_share = 0.0;
        loop {
            let blocks = self.blocks();
            let busy_share = blocks as f64 / blocks.next_multiple_of(threads) as f64;
            if busy_share >= best_share {
                evenest = self.parts;
                best_share = busy_share;
            }
            let is_uneven = wanted > 1 && !blocks.is_multiple_of(threads) && blocks < 2 * BLOCKS_PER_THREAD * threads;
            if blocks >= wanted && !is_uneven {
                return;
            }
            let is_needed = blocks < threads;
            let rows = self.m.count / (self.parts.m + 1);
            let columns = self.n.count / (self.parts.n + 1);
            let has_rows = self.parts.m < self.rows.units();
            let has_columns = self.parts.n < self.columns.units();
            let is_tall = rows >= 2 * columns.max(if is_needed { FEWEST_ROWS } else { NARROW_COLUMNS });
            if has_rows && (is_tall || shares_rhs && rows >= EFFICIENT_SHARED_ROWS) {
                self.parts.m += 1;
            } else if has_columns
                && (is_needed || columns >= if is_uneven { NARROW_COLUMNS } else { efficient_columns })
            {
                self.parts.n += 1;
            } else if has_rows && (is_needed && rows >= FEWEST_ROWS || is_uneven && rows >= EFFICIENT_SIDE) {
                self.parts.m += 1;
            } else {
                self.parts = evenest;
                return;
            }
        }
    }

    /// Keeps about the same blocks. Each is then one unit wide, and some units tall.
    fn cut_into_boxes(&mut self, axes: &ResultAxes) {
        self.columns = Cut::boxes(&axes.column_extents(), self.n.count.div_ceil(self.parts.n), self.width());
        self.parts.n = self.columns.units();

        let row_bytes = self.columns.size * size_of::<E>();
        let granule = if axes.transposes() { ROW_BLOCK / 2 } else { MAX_ROWS };
        let tallest = (BOX_BYTES / row_bytes).max(4 * MAX_ROWS).next_multiple_of(granule);
        // Several units in each part keep the parts equal.
        let part = self.m.count.div_ceil(self.parts.m);
        let wanted = part.div_ceil(part.div_ceil(tallest));
        let whole_tiles = if self.parts.m == 1 { MAX_ROWS } else { 1 };
        self.rows = Cut::boxes(&axes.row_extents(), wanted, if axes.transposes() { STRIP } else { whole_tiles });
        if self.k.count > self.depth {
            self.parts.m = self.parts.m.max((self.m.count * row_bytes).div_ceil(SUMS_BYTES));
        }
        self.parts.m = self.parts.m.min(self.rows.units());
    }
}
