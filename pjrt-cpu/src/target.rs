//! What the CPU tells the compiler about itself.

use pjrt_compiler::plan::{LibraryOp, Matmul, Op, Scalar, Scatter, WindowAxes};
use pjrt_compiler::{
    AttentionForm, AttentionQuery, Costs, Dequantisation, LoopQuery, MatmulForm, MatmulLayout, MatmulQuery,
    ReductionQuery, Rewrite, Target,
};
use pjrt_simd::Isa;

use crate::library::{self, attention, fft, independent_rows};
use crate::matmul::{forms, winograd};
use crate::scatter;

/// The fewest points in the mean cell of a kernel that repay compiling and starting each cell by itself.
const LEAST_CELL_ELEMENTS: usize = 4096;
/// The smallest grid for which the steps that fill a halo cost less than the rotated copies that they save.
const LEAST_HALO_ELEMENTS: usize = 4096;
/// The smallest inside of a padded array that takes longer to fill than the steps for its border take to start.
const LEAST_BORDERED_ELEMENTS: usize = 1 << 14;
/// The fewest multiplications in a whole matmul that take longer than choosing and placing a tile of it.
const LEAST_RAGGED_WORK: usize = 1 << 13;

/// The least work in one part of a reduction, in elements and in elements for each result.
const PART_ELEMENTS: usize = 1 << 14;
const PART_LENGTH: usize = 8;
/// A reduction with the work for fewer parts than this stays on one thread.
const FEWEST_PARTS: usize = 8;
const MOST_PARTS: usize = 64;
/// Threads have enough to share with this many results: whole rows, or else columns, which go by vectors.
const ENOUGH_ROWS: usize = 8;
const ENOUGH_COLUMNS: usize = 256;
/// Long columns of an array with the work for this many parts are cut all the same, as for the gradient of a bias. The
/// processor prefetches a few rows side by side, but not a walk down a column.
const UNCACHED_PARTS: usize = 32;
const ROWS_PER_PART: usize = 16;
/// With more columns, the totals of the parts would take much memory.
const MOST_SPLIT_COLUMNS: usize = 4096;

pub struct Cpu {
    pub isa: Isa,
}

impl Target for Cpu {
    fn costs(&self) -> Costs {
        Costs {
            alignment: 64,
            cached_access: 3.0,
            uncached_access: 18.0,
            cached_elements: 4_000_000,
            kernel_start: 4096.0,
            // A dearer one takes longer on one vector than a step takes to start.
            dearest_repeated_op: Op::Sin.cost(),
            longest_serial_row: 1 << 16,
            parallel_rows: ENOUGH_ROWS,
            tile_bytes: 8 << 20,
            least_tile_bytes: 512 << 10,
        }
    }

    fn takes_library_op(&self, op: &LibraryOp) -> bool {
        library::takes(op, self.isa)
    }

    fn matmul_form(&self, matmul: &MatmulQuery) -> MatmulForm {
        forms::choose(matmul, self.isa)
    }

    fn dequantisation(&self, rows: usize, weights: usize, scalar: Scalar) -> Option<Dequantisation> {
        forms::dequantisation(rows, weights, scalar)
    }

    fn matmul_layout(&self) -> MatmulLayout {
        MatmulLayout::Strided { efficient_row: forms::EFFICIENT_ROW }
    }

    fn wants_channels_last(&self, channels: usize, pixels: usize, weights: usize) -> bool {
        forms::wants_channels_last(channels, pixels, weights)
    }

    fn takes_epilogue(&self, matmul: &Matmul) -> bool {
        forms::takes_epilogue(matmul)
    }

    fn takes_winograd(&self, matmul: &Matmul, axes: WindowAxes) -> bool {
        winograd::pays(matmul, axes)
    }

    fn attention_form(&self, query: &AttentionQuery) -> AttentionForm {
        attention::form(query)
    }

    fn extra_steps_pay(&self, rewrite: Rewrite, elements: usize) -> bool {
        match rewrite {
            Rewrite::FusedConcatenation => elements >= LEAST_CELL_ELEMENTS,
            Rewrite::Halo => elements >= LEAST_HALO_ELEMENTS,
            Rewrite::PadBorder | Rewrite::StencilUpdate => elements >= LEAST_BORDERED_ELEMENTS,
            Rewrite::RaggedTiles => elements >= LEAST_RAGGED_WORK,
            // A step starts in nanoseconds.
            _ => true,
        }
    }

    fn takes_prologue(&self, scatter: &Scatter) -> bool {
        scatter::takes_prologue(scatter)
    }

    fn loop_blocks(&self, query: &LoopQuery) -> usize {
        independent_rows::blocks(query)
    }

    fn reduction_parts(&self, &ReductionQuery { results, length, is_contiguous, columns }: &ReductionQuery) -> usize {
        let parts = results.saturating_mul(length) / PART_ELEMENTS;
        let has_long_rows = columns >= ENOUGH_COLUMNS && results <= MOST_SPLIT_COLUMNS;
        if !is_contiguous && has_long_rows && parts >= UNCACHED_PARTS {
            return (length / ROWS_PER_PART).min(MOST_PARTS);
        }
        let enough_results = if is_contiguous { ENOUGH_ROWS } else { ENOUGH_COLUMNS };
        if results >= enough_results || parts < FEWEST_PARTS {
            return 1;
        }
        parts.min(MOST_PARTS).min(length / PART_LENGTH)
    }

    fn unpacks_words(&self) -> bool {
        true
    }

    fn fft_factor(&self, length: usize, lines: usize) -> Option<usize> {
        Some(fft::factor(length, lines))
    }
}
