//! How a quantised matmul is cut. Cuts of the sum depend on the shapes alone, so the bits do not depend on the threads.
//!
//! A *row* is a row of words, as if the words were not transposed. A *segment* is some rows of one group, a *chunk* some
//! segments that are read together, and a *part* some chunks that have their own sums. A *strip* is some tiles side by side.

use std::ops::Range;

use pjrt_compiler::plan::QuantisedMatmul;

/// The most rows of the input that multiply the codes as they are unpacked. More of them share a panel of weights.
pub const MOST_DIRECT_ROWS: usize = 8;
/// The terms in such a panel.
const PANEL_TERMS: usize = 256;
/// The most terms of a word column that a segment has, if a word has one, and if it has several.
const SEGMENT_TERMS: usize = 64;
const DEEP_SEGMENT_TERMS: usize = 128;
/// The rows that are transposed at once.
const TRANSPOSED_ROWS: usize = 64;
/// The most words of a column in a part, if they are transposed. A strip's are then prefetched during the one before.
const TRANSPOSED_PART_ROWS: usize = 1024;
/// Parts let threads read whole rows. Each has sums to store and to add up.
const MOST_PARTS: usize = 8;
const MOST_PART_ROWS: usize = 32;
const LEAST_PART_TERMS: usize = 256;
/// A strip's chunk of words and the next one stay in the second-level cache, and so do its sums.
const CHUNK_BYTES: usize = 160 << 10;
const SUM_BYTES: usize = 128 << 10;

/// Some tiles side by side.
pub struct Strip {
    /// Its first word of a row. The last tile is moved back to end with the row.
    pub word: usize,
    pub tiles: Range<usize>,
}

pub struct Geometry {
    pub segment_rows: usize,
    pub group_segments: usize,
    pub chunk_segments: usize,
    /// The segments of each part.
    pub parts: Vec<Range<usize>>,
    pub strips: Vec<Strip>,
}

/// The rows in a segment, which divide those of a group.
pub fn segment_rows(op: &QuantisedMatmul) -> usize {
    let terms = op.word_terms();
    let most = match op.bits {
        _ if op.word_columns == 1 => DEEP_SEGMENT_TERMS,
        4 => SEGMENT_TERMS,
        _ => SEGMENT_TERMS / 2,
    };
    (1..=most / terms).rfind(|rows| (op.group / terms).is_multiple_of(*rows)).unwrap_or(1)
}

impl Geometry {
    pub fn new(op: &QuantisedMatmul, tile_words: usize, wanted_tasks: usize) -> Self {
        let segment_rows = segment_rows(op);
        let segment_terms = segment_rows * op.word_terms();
        let segments = op.depth / segment_terms;
        let chunk_terms = if op.rows > MOST_DIRECT_ROWS {
            PANEL_TERMS
        } else if op.is_transposed {
            TRANSPOSED_ROWS * op.word_terms()
        } else {
            segment_terms
        };
        let chunk_segments = chunk_terms.div_ceil(segment_terms);
        let chunks = segments.div_ceil(chunk_segments);

        let count = if op.is_transposed {
            (segments * segment_rows).div_ceil(TRANSPOSED_PART_ROWS)
        } else {
            ((MOST_PART_ROWS / op.rows).min(MOST_PARTS) / op.batch).min(op.depth / LEAST_PART_TERMS)
        };
        let count = count.clamp(1, chunks);
        let start = |part: usize| (part * chunks / count * chunk_segments).min(segments);
        let parts = (0..count).map(|part| start(part)..start(part + 1)).collect();

        let words = op.columns / op.word_columns;
        let whole_tiles = words / tile_words;
        let tile_bytes = size_of::<u32>() * tile_words;
        let most_tiles = (CHUNK_BYTES / (tile_bytes * segment_rows * chunk_segments))
            .min(SUM_BYTES / (tile_bytes * op.word_columns * op.rows));
        let most_tiles = if op.is_transposed { 1 } else { most_tiles.max(1) };
        let count = whole_tiles.div_ceil(most_tiles).max(wanted_tasks / count / op.batch).min(whole_tiles);
        let start = |strip: usize| strip * whole_tiles / count;
        let mut strips: Vec<_> = (0..count)
            .map(|strip| Strip { word: start(strip) * tile_words, tiles: start(strip)..start(strip + 1) })
            .collect();
        if !words.is_multiple_of(tile_words) {
            strips.push(Strip { word: words - tile_words, tiles: whole_tiles..whole_tiles + 1 });
        }
        Self { segment_rows, group_segments: op.group / segment_terms, chunk_segments, parts, strips }
    }
}
