//! Which attention the CPU wants in blocks, and of what size.
//!
//! To measure a threshold again, time `benchmarks/attention.py` with and without the rewrite `fused_attention`.

use pjrt_compiler::{AttentionForm, AttentionQuery};

/// From this many scores on, their memory matters more than a few per cent of time.
const HUGE_SCORES: usize = 1 << 25;
/// Skipping masked keys repays the blocks from this many scores and keys on. A backward pass needs longer rows, since it
/// computes the scores again.
const FEWEST_MASKED_SCORES: usize = 1 << 18;
const FEWEST_MASKED_KEYS: usize = 192;
const FEWEST_MASKED_KEYS_BACKWARD: usize = 256;
/// With nothing to skip, a block saves only traffic. That takes scores which outgrow the caches and the other arrays.
const FEWEST_UNMASKED_SCORES: usize = 1 << 21;
const UNMASKED_SCORES_PER_OPERAND: usize = 2;
/// With fewer queries, as in decoding, the scores are no larger than the keys and values.
const FEWEST_QUERIES: usize = 32;

/// Each block packs the keys and values again, so it wants many queries. It gets fewer if its scores would not fit the
/// cache, or if there would be too few blocks for a large machine: the size never depends on the number of threads.
const QUERIES: [usize; 4] = [192, 128, 64, FEWEST_QUERIES];
const CACHED_SCORES: usize = 1 << 19;
const QUERIES_FOR_LONG_ROWS: usize = 64;
const WANTED_BLOCKS: usize = 32;
const FEWEST_BLOCKS: usize = 8;
/// A masked block computes about as many hidden keys as it has queries, so those should be a small share of the keys.
const KEYS_PER_MASKED_QUERY: usize = 16;

pub fn form(query: &AttentionQuery) -> AttentionForm {
    let &AttentionQuery { batch, queries, keys, is_masked, .. } = query;
    if queries < FEWEST_QUERIES || batch * queries.div_ceil(FEWEST_QUERIES) < FEWEST_BLOCKS || !pays(query) {
        return AttentionForm::Plain;
    }
    let mut most = CACHED_SCORES / keys;
    if is_masked {
        most = most.min(keys / KEYS_PER_MASKED_QUERY);
    }
    let suits =
        |&size: &usize| size <= most.max(QUERIES_FOR_LONG_ROWS) && batch * queries.div_ceil(size) >= WANTED_BLOCKS;
    let size = QUERIES.into_iter().find(suits).unwrap_or(FEWEST_QUERIES);
    // Equal blocks avoid a very short last one, but masks are skipped best at round numbers.
    AttentionForm::Step { queries: if is_masked { size } else { queries.div_ceil(queries.div_ceil(size)) } }
}

fn pays(query: &AttentionQuery) -> bool {
    let &AttentionQuery { keys, operand_elements, has_softmax, is_masked, passes, .. } = query;
    let scores = query.scores();
    if scores >= HUGE_SCORES && scores / UNMASKED_SCORES_PER_OPERAND >= operand_elements {
        return true;
    }
    // Without a softmax the chain may be an MLP, whose wide matmuls are quicker whole.
    if !has_softmax {
        return false;
    }
    if is_masked {
        let fewest_keys = if passes == 1 { FEWEST_MASKED_KEYS } else { FEWEST_MASKED_KEYS_BACKWARD };
        return scores >= FEWEST_MASKED_SCORES && keys >= fewest_keys;
    }
    passes == 1 && scores >= FEWEST_UNMASKED_SCORES && scores / UNMASKED_SCORES_PER_OPERAND >= operand_elements
}
