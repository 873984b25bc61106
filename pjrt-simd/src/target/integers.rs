//! Multiplying pairs of 16-bit integers on x86-64. Sums wrap, as the instructions' do.

use std::arch::x86_64::*;
use std::mem::transmute;
use std::num::Wrapping;

use super::{Avx2, Avx512, Target, Vector, entries};

/// AVX2 with the instruction that multiplies pairs and adds them to a sum.
pub struct Avx2Vnni;
/// The same for AVX-512.
pub struct Avx512Vnni;

/// As a factor each lane is two `i16`, and as a sum one `i32`. `VNNI` says whether one instruction does both steps.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct IntegerPairs<R, const VNNI: bool>(R);

pub type Avx2Integers<const VNNI: bool> = IntegerPairs<__m256i, VNNI>;
pub type Avx512Integers<const VNNI: bool> = IntegerPairs<__m512i, VNNI>;

macro_rules! vnni_target {
    ($target:ty, $plain:ty, $features:literal) => {
        impl Target for $target {
            type F32 = <$plain as Target>::F32;
            type F64 = <$plain as Target>::F64;
            const PANEL_VECTORS: usize = <$plain>::PANEL_VECTORS;

            entries!(#[target_feature(enable = $features)]);
        }
    };
}

vnni_target!(Avx2Vnni, Avx2, "avxvnni,avx2,fma");
vnni_target!(Avx512Vnni, Avx512, "avx512vnni,avx512f,avx512vl,avx512bw,avx512dq,avx2,fma");

macro_rules! integer_pairs {
    ($register:ty, $floats:ty, $splat:ident, $add:ident, $multiply:ident, $fused:ident) => {
        impl<const VNNI: bool> Vector for IntegerPairs<$register, VNNI> {
            type Element = Wrapping<i32>;
            const LANES: usize = <$floats>::LANES;

            #[inline(always)]
            unsafe fn splat(value: Wrapping<i32>) -> Self {
                // SAFETY: the caller has the instruction set.
                Self(unsafe { $splat(value.0) })
            }

            #[inline(always)]
            unsafe fn add(self, other: Self) -> Self {
                // SAFETY: the caller has the instruction set.
                Self(unsafe { $add(self.0, other.0) })
            }

            #[inline(always)]
            unsafe fn add_product(self, a: Self, b: Self) -> Self {
                // SAFETY: the caller has the instruction set, which includes VNNI if the type says so.
                Self(unsafe { if VNNI { $fused(self.0, a.0, b.0) } else { $add(self.0, $multiply(a.0, b.0)) } })
            }

            #[inline(always)]
            unsafe fn load_first(from: *const Wrapping<i32>, count: usize) -> Self {
                // SAFETY: the caller makes the same promises, and any bits are valid in both registers.
                Self(unsafe { transmute::<$floats, $register>(Vector::load_first(from.cast(), count)) })
            }

            #[inline(always)]
            unsafe fn store_first(self, to: *mut Wrapping<i32>, count: usize) {
                // SAFETY: the caller makes the same promises, and any bits are valid in both registers.
                unsafe { transmute::<$register, $floats>(self.0).store_first(to.cast(), count) }
            }
        }
    };
}

integer_pairs!(__m256i, __m256, _mm256_set1_epi32, _mm256_add_epi32, _mm256_madd_epi16, _mm256_dpwssd_avx_epi32);
integer_pairs!(__m512i, __m512, _mm512_set1_epi32, _mm512_add_epi32, _mm512_madd_epi16, _mm512_dpwssd_epi32);
