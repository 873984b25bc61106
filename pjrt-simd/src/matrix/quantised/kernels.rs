//! The loops over a block. A tile is `WIDTH` vectors of words, each with `FIELDS` fields for `COLUMNS` results.

use std::hint::black_box;
use std::marker::PhantomData;
use std::mem::MaybeUninit;

use super::Block;
use super::decode::{Decoder, Form, Masks};
use crate::target::{Bits, Routine, Target, Vector};

const LINE_BYTES: usize = 64;
/// The sums that stay in registers. A tile with more takes several passes, each for some of its results.
const SUMS: usize = 8;
/// The number of inputs with which the weights are stored, and not multiplied.
pub const UNPACKING: usize = 0;

/// Goes down each tile of a block, and multiplies its weights by so many `INPUTS`.
pub struct Walk<F, const FIELDS: usize, const COLUMNS: usize, const WIDTH: usize, const INPUTS: usize>(PhantomData<F>);

impl<F: Form, const FIELDS: usize, const COLUMNS: usize, const WIDTH: usize, const INPUTS: usize> Routine
    for Walk<F, FIELDS, COLUMNS, WIDTH, INPUTS>
{
    type Arguments = Block;

    #[inline(always)]
    unsafe fn run<T: Target>(&block: &Block) {
        let vector_results = COLUMNS * T::F32::LANES;
        // SAFETY: the caller passes all that the block describes.
        unsafe {
            let masks = Masks::new(&block);
            for tile in 0..block.tiles {
                let first = tile * WIDTH * vector_results;
                let mut decoders = [const { MaybeUninit::uninit() }; WIDTH];
                for (vector, decoder) in decoders.iter_mut().enumerate() {
                    decoder.write(Decoder::<T, F, FIELDS, COLUMNS>::new(&block, first + vector * vector_results));
                }
                // They stay in aligned memory, which leaves the registers to the sums.
                let decoders: &[Decoder<T, F, FIELDS, COLUMNS>; WIDTH] = &*black_box(decoders.as_ptr()).cast();
                let scale_bytes = WIDTH * vector_results * size_of::<f32>();
                prefetch(block.scales.wrapping_add(first + block.group_step).cast(), scale_bytes);
                if !block.zeros.is_null() {
                    prefetch(block.zeros.wrapping_add(first + block.group_step).cast(), scale_bytes);
                }

                let words = block.words.add(tile * WIDTH * T::F32::LANES);
                let tile = Block { words, out: block.out.add(first), ..block };
                Self::pass::<T, 0>(&tile, &masks, decoders);
                if const { Self::PASSES > 1 } {
                    Self::pass::<T, 1>(&tile, &masks, decoders);
                }
                if const { Self::PASSES > 2 } {
                    Self::pass::<T, 2>(&tile, &masks, decoders);
                    Self::pass::<T, 3>(&tile, &masks, decoders);
                }
            }
        }
    }
}

/// A *place* is one vector of a tile's results: `vector × COLUMNS + column`. All its functions need a processor that has
/// the target, and a block of one tile.
impl<F: Form, const FIELDS: usize, const COLUMNS: usize, const WIDTH: usize, const INPUTS: usize>
    Walk<F, FIELDS, COLUMNS, WIDTH, INPUTS>
{
    const PLACES: usize = WIDTH * COLUMNS;
    /// 1, 2 or 4.
    const PASSES: usize = if INPUTS == UNPACKING { 1 } else { (Self::PLACES * INPUTS).div_ceil(SUMS) };
    const PASS_PLACES: usize = Self::PLACES / Self::PASSES;

    #[inline(always)]
    unsafe fn pass<T: Target, const PASS: usize>(
        tile: &Block,
        masks: &Masks<T, FIELDS>,
        decoders: &[Decoder<T, F, FIELDS, COLUMNS>; WIDTH],
    ) {
        let prefetched = WIDTH * size_of::<T::F32>() / Self::PASSES;
        // SAFETY: the caller passes all that the block describes.
        unsafe {
            let mut sums = [T::F32::splat(0.0); SUMS];
            let mut words = tile.words;
            let mut row = 0;
            // A branch within the inner loop would make the compiler spill the sums.
            while row < tile.rows {
                let (mut upcoming, count) = (*tile.upcoming).take(tile.rows - row, prefetched);
                for _ in 0..count {
                    prefetch(upcoming, prefetched);
                    Self::half::<T, PASS, 0>(tile, row, words, masks, decoders, &mut sums);
                    Self::half::<T, PASS, 1>(tile, row, words, masks, decoders, &mut sums);
                    upcoming = upcoming.wrapping_add(prefetched);
                    words = words.wrapping_byte_add(tile.row_bytes);
                    row += 1;
                }
            }

            for input in 0..INPUTS {
                for own in 0..Self::PASS_PLACES {
                    let place = PASS * Self::PASS_PLACES + own;
                    let out = tile.out.add(input * tile.out_step + place * T::F32::LANES);
                    let sum = sums[own * INPUTS + input];
                    let sum =
                        decoders[place / COLUMNS].finish(place % COLUMNS, sum, Vector::splat(tile.input_sums[input]));
                    T::F32::load(out).add(sum).store(out);
                }
            }
        }
    }

    /// Takes the fields of this pass in the lower or the upper half of the `words`, which are those of that `row`.
    #[inline(always)]
    unsafe fn half<T: Target, const PASS: usize, const HALF: usize>(
        tile: &Block,
        row: usize,
        words: *const u32,
        masks: &Masks<T, FIELDS>,
        decoders: &[Decoder<T, F, FIELDS, COLUMNS>; WIDTH],
        sums: &mut [T::F32; SUMS],
    ) {
        let lanes = T::F32::LANES;
        let terms = FIELDS / COLUMNS;
        let fields = HALF * FIELDS / 2..(HALF + 1) * FIELDS / 2;
        let place = |vector: usize, field: usize| vector * COLUMNS + field / terms;
        let pass = |vector: usize, field: usize| place(vector, field) / Self::PASS_PLACES;
        let lacks_registers = INPUTS == 1 && Self::PLACES == SUMS;
        // SAFETY: the caller passes all that the block describes.
        unsafe {
            let mut halves = [T::F32::splat(0.0); WIDTH];
            for (vector, half) in halves.iter_mut().enumerate() {
                *half = masks.half(Vector::load(words.add(vector * lanes).cast()), HALF == 1, lacks_registers);
            }
            for field in fields {
                let term = row * terms + field % terms;
                for (vector, decoder) in decoders.iter().enumerate() {
                    if pass(vector, field) != PASS {
                        continue;
                    }
                    let place = place(vector, field);
                    let factor = decoder.factor(masks.field(halves[vector], field), field, true);
                    if INPUTS == UNPACKING {
                        let weight = decoder.finish(place % COLUMNS, factor, Vector::splat(1.0));
                        weight.store(tile.out.add((term * Self::PLACES + place) * lanes));
                    }
                    for input in 0..INPUTS {
                        let number = Vector::splat(tile.input.add(input * tile.input_step + term).read());
                        let sum = &mut sums[place % Self::PASS_PLACES * INPUTS + input];
                        *sum = sum.add_product(factor, number).in_order();
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn prefetch(start: *const u8, bytes: usize) {
    for line in 0..bytes.div_ceil(LINE_BYTES) {
        crate::prefetch(start.wrapping_add(line * LINE_BYTES));
    }
}
