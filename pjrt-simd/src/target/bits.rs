//! Vectors of `f32` whose lanes are also taken as 32 bits.

use super::{MOST_LANES, Vector};

/// All its functions need a processor that has the register.
#[allow(missing_docs, clippy::missing_safety_doc)]
pub trait Bits: Vector<Element = f32> {
    #[inline(always)]
    unsafe fn sub(self, other: Self) -> Self {
        // SAFETY: the caller has the register.
        unsafe { by_lanes(self, other, |a, b| a - b) }
    }

    #[inline(always)]
    unsafe fn mul(self, other: Self) -> Self {
        // SAFETY: the caller has the register.
        unsafe { by_lanes(self, other, |a, b| a * b) }
    }

    #[inline(always)]
    unsafe fn div(self, other: Self) -> Self {
        // SAFETY: the caller has the register.
        unsafe { by_lanes(self, other, |a, b| a / b) }
    }

    #[inline(always)]
    unsafe fn and(self, other: Self) -> Self {
        // SAFETY: the caller has the register.
        unsafe { by_lanes(self, other, |a, b| f32::from_bits(a.to_bits() & b.to_bits())) }
    }

    #[inline(always)]
    unsafe fn xor(self, other: Self) -> Self {
        // SAFETY: the caller has the register.
        unsafe { by_lanes(self, other, |a, b| f32::from_bits(a.to_bits() ^ b.to_bits())) }
    }

    /// Reads it where it is used. Held through a loop, it could push a sum out of its register.
    #[inline(always)]
    unsafe fn reloaded(&self) -> Self {
        *self
    }

    /// The same vector, which is computed before any later one. A compiler that starts many at once runs out of registers.
    #[inline(always)]
    unsafe fn in_order(self) -> Self {
        self
    }

    /// Fills each four lanes with one element of `from`, at the next of the `positions`.
    #[inline(always)]
    unsafe fn by_quads(from: *const f32, positions: *const u32) -> Self {
        let mut lanes = [0.0; MOST_LANES];
        // SAFETY: the caller has the register, and passes those positions and elements.
        unsafe {
            for (quad, lanes) in lanes[..Self::LANES].chunks_exact_mut(4).enumerate() {
                lanes.fill(from.add(positions.add(quad).read() as usize).read());
            }
            Self::load(lanes.as_ptr())
        }
    }

    /// Shifts each lane right by 16 bits.
    #[inline(always)]
    unsafe fn upper_halves(self) -> Self {
        // SAFETY: the caller has the register.
        unsafe { by_lanes(self, self, |a, _| f32::from_bits(a.to_bits() >> 16)) }
    }

    /// Keeps the lanes whose magnitude is below `limit`, and sets the others to zero.
    #[inline(always)]
    unsafe fn zero_from(self, limit: f32) -> Self {
        // SAFETY: the caller has the register.
        unsafe { by_lanes(self, self, |a, _| if a.abs() < limit { a } else { 0.0 }) }
    }
}

/// Applies a function to each pair of lanes, which the compiler turns into vector instructions.
///
/// # Safety
/// The processor has the register.
#[inline(always)]
pub unsafe fn by_lanes<V: Vector<Element = f32>>(a: V, b: V, apply: impl Fn(f32, f32) -> f32) -> V {
    let mut left = [0.0; MOST_LANES];
    let mut right = [0.0; MOST_LANES];
    // SAFETY: the caller has the register, and no vector has more lanes than that.
    unsafe {
        a.store(left.as_mut_ptr());
        b.store(right.as_mut_ptr());
        for lane in 0..V::LANES {
            left[lane] = apply(left[lane], right[lane]);
        }
        V::load(left.as_ptr())
    }
}

impl Bits for [f32; 4] {}

#[cfg(target_arch = "aarch64")]
impl Bits for std::arch::aarch64::float32x4_t {}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::Bits;

    #[inline]
    #[target_feature(enable = "avx2")]
    fn through_register(mut vector: __m256) -> __m256 {
        // SAFETY: it has no instruction.
        unsafe { std::arch::asm!("/* {} */", inout(ymm_reg) vector, options(nomem, nostack, preserves_flags)) };
        vector
    }

    macro_rules! bits {
        ($register:ty, $(fn $method:ident($($parameters:tt)*) $body:block),*) => {
            impl Bits for $register {$(
                #[inline(always)]
                unsafe fn $method($($parameters)*) -> Self {
                    // SAFETY: the caller has the instruction set.
                    unsafe { $body }
                }
            )*}
        };
    }

    bits!(
        __m256,
        fn sub(self, other: Self) {
            _mm256_sub_ps(self, other)
        },
        fn mul(self, other: Self) {
            _mm256_mul_ps(self, other)
        },
        fn and(self, other: Self) {
            _mm256_and_ps(self, other)
        },
        fn xor(self, other: Self) {
            _mm256_xor_ps(self, other)
        },
        fn reloaded(&self) {
            std::ptr::read_volatile(self)
        },
        fn by_quads(from: *const f32, positions: *const u32) {
            let low = _mm256_set1_ps(from.add(positions.read() as usize).read());
            _mm256_blend_ps::<0xf0>(low, _mm256_set1_ps(from.add(positions.add(1).read() as usize).read()))
        },
        fn in_order(self) {
            through_register(self)
        },
        fn upper_halves(self) {
            _mm256_castsi256_ps(_mm256_srli_epi32::<16>(_mm256_castps_si256(self)))
        },
        fn zero_from(self, limit: f32) {
            let magnitude = _mm256_andnot_ps(_mm256_set1_ps(-0.0), self);
            _mm256_and_ps(self, _mm256_cmp_ps::<_CMP_LT_OQ>(magnitude, _mm256_set1_ps(limit)))
        }
    );
    bits!(
        __m512,
        fn sub(self, other: Self) {
            _mm512_sub_ps(self, other)
        },
        fn mul(self, other: Self) {
            _mm512_mul_ps(self, other)
        },
        fn and(self, other: Self) {
            _mm512_and_ps(self, other)
        },
        fn xor(self, other: Self) {
            _mm512_xor_ps(self, other)
        },
        fn reloaded(&self) {
            std::ptr::read_volatile(self)
        },
        fn by_quads(from: *const f32, positions: *const u32) {
            let low = _mm512_castps256_ps512(__m256::by_quads(from, positions));
            _mm512_insertf32x8::<1>(low, __m256::by_quads(from, positions.add(2)))
        },
        fn upper_halves(self) {
            _mm512_castsi512_ps(_mm512_srli_epi32::<16>(_mm512_castps_si512(self)))
        },
        fn zero_from(self, limit: f32) {
            let magnitude = _mm512_andnot_ps(_mm512_set1_ps(-0.0), self);
            _mm512_maskz_mov_ps(_mm512_cmp_ps_mask::<_CMP_LT_OQ>(magnitude, _mm512_set1_ps(limit)), self)
        }
    );
}
