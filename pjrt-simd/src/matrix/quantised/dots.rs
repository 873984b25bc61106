//! One input times weights whose words follow each other along the sum. Each lane sums the terms of its own words.
//!
//! It has no zeros and no rounding, since preparing those for each vector of words costs more than transposing them.

use super::decode::{Decoder, Masks, Scaled};
use super::{Block, QUAD};
use crate::target::{Bits, Routine, Target, Vector};

/// How far ahead the words are prefetched, if rows are shorter than this.
const BYTES_AHEAD: usize = 2048;
const LINE_FLOATS: usize = 16;

/// The arguments of one sum for each row of a block, which overwrite its `out`.
#[derive(Clone, Copy, Debug)]
pub struct Dots {
    /// Each row of its words and of its scales is one result's. For each vector of words in a row, its input has a vector
    /// for each field.
    pub block: Block,
    /// The vectors of words in a row.
    pub vectors: usize,
    /// The group of each [`QUAD`] words of a row.
    pub groups: *const u32,
}

pub struct Dotting<const FIELDS: usize>;

impl<const FIELDS: usize> Routine for Dotting<FIELDS> {
    type Arguments = Dots;

    #[inline(always)]
    unsafe fn run<T: Target>(&Dots { block, vectors, groups }: &Dots) {
        let lanes = T::F32::LANES;
        let ahead = block.row_bytes * BYTES_AHEAD.div_ceil(vectors * size_of::<T::F32>());
        // SAFETY: the caller passes all that the arguments describe.
        unsafe {
            let masks = Masks::<T, FIELDS>::new(&block);
            for row in 0..block.rows {
                let scales = block.scales.add(row * block.group_step);
                for at in (0..block.group_step).step_by(LINE_FLOATS) {
                    crate::prefetch(scales.wrapping_add(2 * block.group_step + at).cast());
                }
                let mut total = T::F32::splat(0.0);
                for vector in 0..vectors {
                    let words = block.words.byte_add(row * block.row_bytes).add(vector * lanes);
                    crate::prefetch(words.wrapping_byte_add(ahead).cast());
                    let words = T::F32::load(words.cast());
                    let halves = [masks.half(words, false, true), masks.half(words, true, true)];
                    let scales = T::F32::by_quads(scales, groups.add(vector * lanes / QUAD));
                    let decoder = Decoder::<T, Scaled, FIELDS, 1>::with(&block, [scales], None);

                    // Adding to -0 compiles to a plain multiplication.
                    let mut sums = [T::F32::splat(-0.0); 2];
                    for within in 0..FIELDS / 2 {
                        for (half, sum) in sums.iter_mut().enumerate() {
                            let field = half * FIELDS / 2 + within;
                            let factor = decoder.factor(masks.field(halves[half], field), field, false);
                            *sum = sum
                                .add_product(factor, T::F32::load(block.input.add((vector * FIELDS + field) * lanes)));
                        }
                    }
                    total = total.add_product(sums[0].add(sums[1]), scales);
                }
                block.out.add(row).write(T::F32::sums([total; 4])[0]);
            }
        }
    }
}
