//! From a vector of words to the weights in their fields.

use std::hint::black_box;
use std::marker::PhantomData;

use super::{Block, Weight};
use crate::target::{Bits, MOST_LANES, Target, Vector};

const EXPONENT: u32 = 0x7f80_0000;
const SIGNIFICAND_BITS: usize = 23;
const EXPONENT_BIAS: usize = 127;
/// Products with a smaller scale than this cannot overflow while they are rounded.
const HUGE_SCALE: f32 = 1e30;
/// The whole part of a smaller zero than this can join the bias exactly.
const HUGE_ZERO: f32 = 65536.0;
/// Adding and subtracting this rounds to a whole number.
const ROUNDER: f32 = (3 << 22) as f32;

/// A [`Weight`] as a type.
pub trait Form {
    const WEIGHT: Weight;
}

macro_rules! forms {
    ($($name:ident),*) => {$(
        pub struct $name;

        impl Form for $name {
            const WEIGHT: Weight = Weight::$name;
        }
    )*};
}
forms!(Scaled, Shifted, Offset, Rounded);

/// Makes a float of each field, which exceeds its code by a constant.
pub struct Masks<T: Target, const FIELDS: usize> {
    /// The exponent's bits, and the sign bit of each signed field in half a word.
    pattern: T::F32,
    low_half: T::F32,
    /// For each field in half a word.
    masks: [T::F32; 4],
}

/// All its functions need a processor that has the target.
impl<T: Target, const FIELDS: usize> Masks<T, FIELDS> {
    const BITS: usize = 32 / FIELDS;
    const ONES: u32 = (1 << Self::BITS) - 1;

    /// The lowest bit of a field in its half of the word.
    const fn place(field: usize) -> usize {
        field * Self::BITS % 16
    }

    /// The float in which that bit has the value 1, with no bit of its significand set.
    const fn leading_one(field: usize) -> u32 {
        ((EXPONENT_BIAS + SIGNIFICAND_BITS - Self::place(field)) << SIGNIFICAND_BITS) as u32
    }

    /// What a field gains when its sign bit, if it has one, is flipped.
    fn half_range(block: &Block) -> u32 {
        u32::from(block.is_signed) << (Self::BITS - 1)
    }

    #[inline(always)]
    pub unsafe fn new(block: &Block) -> Self {
        // SAFETY: the caller has the instruction set.
        unsafe {
            let pattern = splat_bits(EXPONENT | (Self::half_range(block) * (0xffff / Self::ONES)));
            let mut masks = [pattern; 4];
            for (field, mask) in masks.iter_mut().enumerate() {
                *mask = splat_bits(Self::leading_one(field) | Self::ONES << Self::place(field));
            }
            // Constants would be loaded again for each row.
            black_box(Self { pattern, low_half: splat_bits(0xffff), masks })
        }
    }

    /// The lower or the upper half of each word, under an exponent of all ones.
    #[inline(always)]
    pub unsafe fn half(&self, words: T::F32, is_upper: bool, lacks_registers: bool) -> T::F32 {
        // SAFETY: the caller has the instruction set.
        unsafe {
            let read = |constant: &T::F32| if lacks_registers { constant.reloaded() } else { *constant };
            let half = if is_upper { words.upper_halves() } else { words.and(read(&self.low_half)) };
            half.xor(read(&self.pattern))
        }
    }

    /// A field of that [`half`](Self::half).
    #[inline(always)]
    pub unsafe fn field(&self, half: T::F32, field: usize) -> T::F32 {
        // SAFETY: the caller has the instruction set.
        unsafe { half.and(self.masks[field % (FIELDS / 2)]) }
    }
}

/// What turns the fields of one vector of words into weights, through one group.
pub struct Decoder<T: Target, F, const FIELDS: usize, const COLUMNS: usize> {
    /// For each field.
    biases: [T::F32; FIELDS],
    /// For each column.
    scales: [T::F32; COLUMNS],
    /// For each column: what is left of its offset or its zero, or the part of its scale that rounds.
    seconds: [T::F32; COLUMNS],
    form: PhantomData<F>,
}

/// All its functions need a processor that has the target.
impl<T: Target, F: Form, const FIELDS: usize, const COLUMNS: usize> Decoder<T, F, FIELDS, COLUMNS> {
    /// The fields of one column.
    const TERMS: usize = FIELDS / COLUMNS;

    /// # Safety
    /// The block has scales, and zeros if any, for a vector of words from element `at` on.
    #[inline(always)]
    pub unsafe fn new(block: &Block, at: usize) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            let zeros = if block.zeros.is_null() { None } else { Some(by_columns::<T, COLUMNS>(block.zeros.add(at))) };
            Self::with(block, by_columns::<T, COLUMNS>(block.scales.add(at)), zeros)
        }
    }

    /// With these scales and zeros in place of the block's.
    #[inline(always)]
    pub unsafe fn with(block: &Block, scales: [T::F32; COLUMNS], zeros: Option<[T::F32; COLUMNS]>) -> Self {
        let half_range = Masks::<T, FIELDS>::half_range(block);
        // SAFETY: the caller's promise.
        unsafe {
            let mut decoder = Self {
                biases: [Vector::splat(0.0); FIELDS],
                scales,
                seconds: [Vector::splat(0.0); COLUMNS],
                form: PhantomData,
            };
            for field in 0..FIELDS {
                let bias = f32::from_bits(Masks::<T, FIELDS>::leading_one(field)) + half_range as f32 + block.bias;
                decoder.biases[field] = Vector::splat(bias);
            }
            if let Some(mut zeros) = zeros {
                // No code is nearer to a zero than its nearest whole number is, so that and the rest cancel little.
                for (column, zero) in zeros.iter_mut().enumerate() {
                    if F::WEIGHT == Weight::Shifted {
                        let whole = nearest_whole(*zero);
                        decoder.seconds[column] = whole.sub(*zero);
                        *zero = whole;
                    } else if F::WEIGHT == Weight::Offset {
                        let scale = scales[column].zero_from(HUGE_SCALE);
                        let whole = nearest_whole(T::F32::splat(0.0).sub(*zero).div(scale));
                        decoder.seconds[column] = zero.add_product(whole, scale);
                        *zero = whole;
                    }
                }
                for field in 0..FIELDS {
                    decoder.biases[field] = decoder.biases[field].add(zeros[field / Self::TERMS]);
                }
            }
            if F::WEIGHT == Weight::Rounded {
                for (scale, lowered) in decoder.scales.iter_mut().zip(&mut decoder.seconds) {
                    *lowered = scale.zero_from(HUGE_SCALE).mul(Vector::splat(-block.dropped));
                    *scale = scale.sub(*lowered);
                }
            }
            decoder
        }
    }

    /// What the input is multiplied by, for a field that [`Masks::field`] gave.
    #[inline(always)]
    pub unsafe fn factor(&self, masked: T::F32, field: usize, is_in_memory: bool) -> T::F32 {
        let column = field / Self::TERMS;
        // SAFETY: the caller has the instruction set.
        unsafe {
            let read = |vector: &T::F32| if is_in_memory { vector.reloaded() } else { *vector };
            let code = masked.sub(read(&self.biases[field]));
            if F::WEIGHT != Weight::Rounded {
                return code;
            }
            // Rounding `code × scale × (2ᵈ + 1)` to `f32` drops the last `d` bits of the product, with ties to even.
            // Subtracting `code × scale × 2ᵈ` is then exact.
            code.mul(read(&self.scales[column])).add_product(code, read(&self.seconds[column]))
        }
    }

    /// The sum of a column's weights times an input, from that of its [factors](Self::factor) and that of the input.
    #[inline(always)]
    pub unsafe fn finish(&self, column: usize, sum: T::F32, input_sum: T::F32) -> T::F32 {
        let scale = self.scales[column];
        let second = self.seconds[column];
        // SAFETY: the caller has the instruction set.
        unsafe {
            match F::WEIGHT {
                Weight::Scaled => sum.mul(scale),
                Weight::Shifted => sum.add(second.mul(input_sum)).mul(scale),
                Weight::Offset => sum.mul(scale).add(second.mul(input_sum)),
                Weight::Rounded => sum,
            }
        }
    }
}

/// Gives 0 for a zero point that is huge or not finite.
#[inline(always)]
unsafe fn nearest_whole<V: Bits>(zero: V) -> V {
    // SAFETY: the caller has the instruction set.
    unsafe { zero.zero_from(HUGE_ZERO).add(V::splat(ROUNDER)).sub(V::splat(ROUNDER)) }
}

#[inline(always)]
unsafe fn splat_bits<V: Bits>(bits: u32) -> V {
    // SAFETY: the caller has the instruction set.
    unsafe { V::splat(f32::from_bits(bits)) }
}

/// Reads `COLUMNS` floats for each lane, and gives a vector for each column.
#[inline(always)]
unsafe fn by_columns<T: Target, const COLUMNS: usize>(from: *const f32) -> [T::F32; COLUMNS] {
    let lanes = T::F32::LANES;
    // SAFETY: the caller has the instruction set, and passes that many.
    unsafe {
        let mut columns = [T::F32::splat(0.0); COLUMNS];
        if COLUMNS == 1 {
            columns[0] = Vector::load(from);
        } else if COLUMNS == 8 && lanes >= 8 {
            for first in (0..lanes).step_by(8) {
                let sources = std::array::from_fn(|lane| from.add((first + lane) * COLUMNS).cast());
                let out = columns.as_mut_ptr().cast::<f32>().add(first);
                T::transpose(sources, out.cast(), size_of::<T::F32>() as isize);
            }
        } else {
            for (column, vector) in columns.iter_mut().enumerate() {
                let mut elements = [0.0; MOST_LANES];
                for (lane, element) in elements[..lanes].iter_mut().enumerate() {
                    *element = from.add(lane * COLUMNS + column).read();
                }
                *vector = Vector::load(elements.as_ptr());
            }
        }
        columns
    }
}
