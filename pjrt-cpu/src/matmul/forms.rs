//! Which matmuls the CPU wants as steps, and with which operands and epilogues.
//!
//! To measure a threshold again, time `pjrt bench` on both sides of it, with and without the rewrite that it feeds:
//! `matmul_as_kernel`, `low_precision_matmul`, `dequantised_matmul`, `weight_layout`, `matmul_epilogue` or
//! `channels_last`.

use pjrt_compiler::plan::{Matmul, MatmulAxis, Op, Scalar};
use pjrt_compiler::{Dequantisation, MatmulForm, MatmulQuery, OperandTypes};
use pjrt_simd::Isa;
use pjrt_simd::matrix::Kernels;

/// A matmul with no more results than this, and a long sum, is summed in parts.
pub const FEW_RESULTS: usize = 4096;

/// The micro-kernel writes rows of this length as quickly as any longer ones.
pub const EFFICIENT_ROW: usize = 16;

/// With no more multiplications than this in each matrix, a fused kernel is quicker than a step.
const TINY_WORK: usize = 512;
/// A matrix-vector product uses no element twice, so a fused kernel is as quick while the matrix stays in the cache.
const CACHED_MATRIX: usize = 1 << 18;
/// A fused kernel writes out a sum of up to this many terms, and is then quicker at any size.
const SHORT_SUM: usize = 4;
/// Many rows times a matrix of at most this many elements and rows, as when points are rotated, is a fused kernel.
const THIN_ELEMENTS: usize = 128;
const THIN_DEPTH: usize = 12;

/// A matmul with fewer multiplications gains less from `bf16` pairs than it takes to make them.
const LEAST_PAIRED_WORK: usize = 1 << 19;
/// A low-precision matrix with this many elements is bound by memory, so it is converted as it is read.
const LEAST_STREAMED_ELEMENTS: usize = 1 << 17;
/// If more rows than this multiply such a matrix, converting it once is quicker. Pairs overtake it far sooner.
const MOST_STREAMED_ROWS: usize = 128;
const MOST_UNPAIRED_ROWS: usize = 12;

/// The most rows whose sums a kernel forms while it unpacks quantised weights. Integers have quicker steps.
const MOST_FUSED_ROWS: usize = 8;
const MOST_FUSED_INTEGER_ROWS: usize = 4;
/// The weights that are unpacked at once for more rows, which stay in the last-level cache.
const UNPACKED_ELEMENTS: usize = 1 << 20;
/// With more rows, the sums that each block adds to are larger than the block.
const MOST_ROWS_FOR_BLOCKS: usize = 512;

/// With more rows than this, a matmul wants `rhs` to be contiguous along the rows of the result.
const FEW_ROWS: usize = 4;
/// A sum must be whole before it is added to the result. A longer one would not fit one block, and dwarfs the addition.
const LONGEST_ACCUMULATED_SUM: usize = 256;
/// A matmul with fewer rows or columns has quicker methods than the one that runs any epilogue.
const LEAST_BOXED_SIDE: usize = 16;

/// With few pixels and many weights, channels come first: the pixels are then packed, and the weights read in place.
const FEW_PIXELS: usize = 256;
const MANY_WEIGHTS: usize = 1 << 18;

pub fn choose(query: &MatmulQuery, isa: Isa) -> MatmulForm {
    if suits_a_kernel(query) {
        return MatmulForm::Kernel;
    }
    MatmulForm::Step { operands: operand_types(query, isa), wants_contiguous_rhs: query.m > FEW_ROWS }
}

pub fn wants_channels_last(channels: usize, pixels: usize, weights: usize) -> bool {
    channels >= EFFICIENT_ROW && (pixels > FEW_PIXELS || weights < MANY_WEIGHTS)
}

pub fn dequantisation(rows: usize, weights: usize, scalar: Scalar) -> Option<Dequantisation> {
    let most_fused = if scalar.is_float() { MOST_FUSED_ROWS } else { MOST_FUSED_INTEGER_ROWS };
    if weights < LEAST_STREAMED_ELEMENTS || rows == 0 {
        None
    } else if rows <= most_fused {
        Some(Dequantisation::Fused)
    } else if !scalar.is_float() || rows > MOST_ROWS_FOR_BLOCKS {
        None
    } else if weights > 2 * UNPACKED_ELEMENTS {
        Some(Dequantisation::Blocks { elements: UNPACKED_ELEMENTS })
    } else {
        Some(Dequantisation::OnlyAsStep)
    }
}

fn work(query: &MatmulQuery) -> usize {
    query.m.saturating_mul(query.n).saturating_mul(query.k)
}

fn suits_a_kernel(query: &MatmulQuery) -> bool {
    let &MatmulQuery { m, n, k, lhs, rhs, .. } = query;
    let matrix = if m == 1 { rhs } else { lhs };
    // Storing a computed matrix for a step that reads it once would only add to the traffic.
    let streams = m.min(n) == 1 && (work(query) <= CACHED_MATRIX || k <= SHORT_SUM || matrix.is_computed);
    let is_thin = m >= n && n.saturating_mul(k) <= THIN_ELEMENTS && k <= THIN_DEPTH;
    // A tiny matrix along one axis of a large array, as a quantum gate is, leaves rows too short for a step.
    let is_gate = m <= SHORT_SUM && k <= SHORT_SUM;
    work(query) <= TINY_WORK || streams || is_thin || is_gate
}

fn operand_types(query: &MatmulQuery, isa: Isa) -> OperandTypes {
    let &MatmulQuery { m, n, lhs, rhs, scalar, .. } = query;
    if !scalar.is_float() {
        return if Kernels::integer_pairs(isa).is_some() { OperandTypes::IntegerPairs } else { OperandTypes::Wide };
    }
    let rows = m.min(n);
    let wants_pairs =
        scalar == Scalar::BF16 && work(query) >= LEAST_PAIRED_WORK && rows > 1 && Kernels::paired(isa).is_some();
    let (matrix, streamed) =
        if m > n { (lhs, OperandTypes::LowPrecisionLhs) } else { (rhs, OperandTypes::LowPrecisionRhs) };
    let most_rows = if wants_pairs { MOST_UNPAIRED_ROWS } else { MOST_STREAMED_ROWS };
    if matrix.has_low_precision_source && matrix.elements >= LEAST_STREAMED_ELEMENTS && rows <= most_rows {
        streamed
    } else if wants_pairs && lhs.has_pairs && rhs.has_pairs {
        OperandTypes::Pairs
    } else {
        OperandTypes::Wide
    }
}

pub fn takes_epilogue(matmul: &Matmul) -> bool {
    accumulates(matmul) || suits_boxes(matmul)
}

/// Whether the matmul is large enough to form its sums in working memory, from where any epilogue takes them by boxes.
/// The results of a smaller or thinner one are few beside its operands, or stay in the cache anyway.
pub fn suits_boxes(matmul: &Matmul) -> bool {
    let [m, n] = [&matmul.m, &matmul.n].map(|axes| MatmulAxis::count(axes));
    let minor = |axes: &[MatmulAxis]| axes.iter().map(|axis| axis.out).min().unwrap_or(i64::MAX);
    let has_rows = minor(&matmul.m).min(minor(&matmul.n)) < minor(&matmul.batch);
    m.min(n) >= LEAST_BOXED_SIDE && m.saturating_mul(n) > FEW_RESULTS && has_rows
}

/// Whether the matmul has the epilogue that the micro-kernel runs itself: adding each sum to what `out` holds.
pub fn accumulates(matmul: &Matmul) -> bool {
    let Some(epilogue) = &matmul.epilogue else { return false };
    let [addend] = &epilogue.inputs[..] else { return false };
    addend.array == matmul.out
        && matmul.out_offset == 0
        && epilogue.function.as_reduction() == Some(Op::Add)
        && MatmulAxis::count(&matmul.k) <= LONGEST_ACCUMULATED_SUM
}
