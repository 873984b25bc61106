//! One row times transposed words, which are then read in order and not transposed back.

use std::ops::Range;

use pjrt_compiler::plan::{QuantisedMatmul, Scalar, Zeros};
use pjrt_simd::matrix::quantised::{Dots, QUAD};

use super::method::Method;
use super::task::Arrays;

/// With fewer vectors in a row, adding up their lanes takes longer than transposing.
const FEWEST_VECTORS: usize = 4;

/// The group of each quad of words in a row, if the op suits this path.
pub fn groups(op: &QuantisedMatmul, lanes: usize) -> Option<Vec<u32>> {
    let words = op.depth / op.word_terms();
    let group_words = op.group / op.word_terms();
    let fills_vectors =
        words.is_multiple_of(lanes) && words >= FEWEST_VECTORS * lanes && group_words.is_multiple_of(QUAD);
    let is_only_scaled = op.zeros == Zeros::None && op.weight == Scalar::F32;
    if op.rows != 1 || !op.is_transposed || !is_only_scaled || !fills_vectors {
        return None;
    }
    (0..words).step_by(QUAD).map(|word| u32::try_from(word / group_words).ok()).collect()
}

/// The input as [`Dots`] takes it, for words of so many `terms`.
pub fn arranged(input: &[f32], terms: usize, lanes: usize) -> Vec<f32> {
    let mut arranged = vec![0.0; input.len()];
    for (words, vectors) in input.chunks_exact(terms * lanes).zip(arranged.chunks_exact_mut(terms * lanes)) {
        for (lane, word) in words.chunks_exact(terms).enumerate() {
            for (field, &number) in word.iter().enumerate() {
                vectors[field * lanes + lane] = number;
            }
        }
    }
    arranged
}

/// Writes some `columns` of one product, whose input is [`arranged`].
///
/// # Safety
/// The arrays and `output` are as the op describes them, and nothing else uses these columns.
pub unsafe fn run(method: &Method, arrays: &Arrays, groups: &[u32], columns: Range<usize>, output: *mut f32) {
    let op = &method.op;
    let mut block = arrays.block(op);
    block.rows = columns.len();
    block.group_step = op.depth / op.group;
    block.words = block.words.wrapping_add(columns.start * op.stride);
    block.scales = block.scales.wrapping_add(columns.start * block.group_step);
    block.out = output.wrapping_add(columns.start);
    let vectors = op.depth / op.word_terms() / method.routines.lanes;
    // SAFETY: the caller's promise.
    unsafe { (method.routines.dots)(&Dots { block, vectors, groups: groups.as_ptr() }) }
}
