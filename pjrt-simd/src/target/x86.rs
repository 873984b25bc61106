//! AVX2, with 16 registers of 256 bits, and AVX-512, with 32 of 512.

use std::arch::x86_64::*;
use std::mem::transmute;
use std::sync::LazyLock;

use super::{Target, Window, entries, vector};

pub struct Avx2;
pub struct Avx512;
/// With the instruction that multiplies [`Pairs`].
pub struct Avx512Pairs;

/// As a factor each lane is two `bf16`, and as a sum one `f32`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Pairs(__m512);

impl Target for Avx2 {
    type F32 = __m256;
    type F64 = __m256d;
    const PANEL_VECTORS: usize = 2;
    const HAS_SHUFFLES: bool = true;

    entries!(#[target_feature(enable = "avx2,fma,f16c,bmi2,lzcnt,popcnt")]);

    #[inline(always)]
    unsafe fn load_halves(from: *const u16) -> __m256 {
        // SAFETY: the caller has F16C, and passes eight.
        unsafe { _mm256_cvtph_ps(_mm_loadu_si128(from.cast())) }
    }

    #[inline(always)]
    unsafe fn transpose(sources: [*const u32; 8], out: *mut u8, stride: isize) {
        for half in 0..2 {
            // SAFETY: the caller has AVX2, and passes eight rows of eight on both sides.
            unsafe {
                let mut pairs = [_mm256_setzero_ps(); 4];
                for (i, pair) in pairs.iter_mut().enumerate() {
                    *pair = _mm256_loadu2_m128(sources[i + 4].add(4 * half).cast(), sources[i].add(4 * half).cast());
                }
                let [a, b, c, d] = pairs;
                let (low, high) = (
                    [_mm256_unpacklo_ps(a, b), _mm256_unpacklo_ps(c, d)],
                    [_mm256_unpackhi_ps(a, b), _mm256_unpackhi_ps(c, d)],
                );
                let first = out.offset(4 * half as isize * stride);
                _mm256_storeu_ps(first.cast(), _mm256_shuffle_ps::<0x44>(low[0], low[1]));
                _mm256_storeu_ps(first.offset(stride).cast(), _mm256_shuffle_ps::<0xee>(low[0], low[1]));
                _mm256_storeu_ps(first.offset(2 * stride).cast(), _mm256_shuffle_ps::<0x44>(high[0], high[1]));
                _mm256_storeu_ps(first.offset(3 * stride).cast(), _mm256_shuffle_ps::<0xee>(high[0], high[1]));
            }
        }
    }

    #[inline(always)]
    unsafe fn shuffle_rows<const COUNT: usize>(
        windows: [Window; COUNT],
        from: *const u32,
        rows: &[isize],
        out: *mut u32,
        stride: usize,
    ) {
        // SAFETY: the caller has AVX2, and passes all words of each window and room for each row.
        unsafe {
            for (row, &offset) in rows.iter().enumerate() {
                let mut strip = _mm256_setzero_ps();
                for window in &windows {
                    let lanes = transmute::<[i32; 8], __m256i>(window.lanes);
                    let words = _mm256_loadu_ps(from.offset(offset + window.offset).cast());
                    // The sign of an unused lane keeps what the strip has.
                    strip = _mm256_blendv_ps(_mm256_permutevar8x32_ps(words, lanes), strip, _mm256_castsi256_ps(lanes));
                }
                _mm256_storeu_ps(out.add(row * stride).cast(), strip);
            }
        }
    }
}

impl Target for Avx512 {
    type F32 = __m512;
    type F64 = __m512d;
    const PANEL_VECTORS: usize = 4;
    const HAS_SHUFFLES: bool = true;

    entries!(#[target_feature(enable = "avx512f,avx512vl,avx512bw,avx512dq,avx2,fma,f16c,bmi2,lzcnt,popcnt")]);

    #[inline(always)]
    unsafe fn load_halves(from: *const u16) -> __m512 {
        // SAFETY: the caller has AVX-512, and passes sixteen.
        unsafe { _mm512_cvtph_ps(_mm256_loadu_si256(from.cast())) }
    }

    #[inline(always)]
    unsafe fn transpose(sources: [*const u32; 8], out: *mut u8, stride: isize) {
        // SAFETY: AVX-512 includes AVX2, and the caller makes the same promises.
        unsafe { Avx2::transpose(sources, out, stride) }
    }

    #[inline(always)]
    unsafe fn shuffle_rows<const COUNT: usize>(
        windows: [Window; COUNT],
        from: *const u32,
        rows: &[isize],
        out: *mut u32,
        stride: usize,
    ) {
        // SAFETY: AVX-512 includes AVX2, and the caller makes the same promises.
        unsafe { Avx2::shuffle_rows(windows, from, rows, out, stride) }
    }
}

impl Avx512Pairs {
    /// Intel's processors have the instruction too, but issue it no faster than the two that it stands for.
    pub fn is_quick() -> bool {
        static IS_QUICK: LazyLock<bool> =
            LazyLock::new(|| is_x86_feature_detected!("avx512bf16") && __cpuid(0).ebx.to_le_bytes() == *b"Auth");
        *IS_QUICK
    }
}

impl Target for Avx512Pairs {
    type F32 = __m512;
    type F64 = __m512d;
    const PANEL_VECTORS: usize = Avx512::PANEL_VECTORS;

    entries!(#[target_feature(enable = "avx512bf16,avx512f,avx512vl,avx512bw,avx512dq,avx2,fma")]);
}

#[inline(always)]
unsafe fn splat_pair(pair: f32) -> Pairs {
    // SAFETY: the caller has the instruction set.
    Pairs(unsafe { _mm512_set1_ps(pair) })
}

#[inline(always)]
unsafe fn add_sums(a: Pairs, b: Pairs) -> Pairs {
    // SAFETY: the caller has the instruction set.
    Pairs(unsafe { _mm512_add_ps(a.0, b.0) })
}

/// An AVX2 mask of the first `count` words.
#[inline(always)]
unsafe fn first_words(count: usize) -> __m256i {
    // SAFETY: the caller has the instruction set.
    unsafe { _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)) }
}

/// An AVX-512 mask of the first `count` lanes.
#[inline(always)]
fn first_lanes(count: usize) -> u32 {
    (1 << count) - 1
}

/// Given the sums of `a` and `b` interleaved and those of `c` and `d`: the four whole sums.
#[inline(always)]
unsafe fn four_sums(ab: __m256, cd: __m256) -> [f32; 4] {
    // SAFETY: the caller has the instruction set.
    unsafe {
        let all = _mm256_add_ps(_mm256_shuffle_ps::<0x44>(ab, cd), _mm256_shuffle_ps::<0xee>(ab, cd));
        transmute(_mm_add_ps(_mm256_castps256_ps128(all), _mm256_extractf128_ps::<1>(all)))
    }
}

vector!(
    Pairs,
    f32,
    splat_pair,
    add_sums,
    |sum, a, b| {
        let [a, b] = transmute::<[Pairs; 2], [__m512bh; 2]>([a, b]);
        Pairs(_mm512_dpbf16_ps(sum.0, a, b))
    },
    fn load_first(from: *const f32, count: usize) -> Self {
        Pairs(__m512::load_first(from, count))
    },
    fn store_first(self, to: *mut f32, count: usize) {
        self.0.store_first(to, count)
    }
);
vector!(
    __m256,
    f32,
    _mm256_set1_ps,
    _mm256_add_ps,
    |sum, a, b| _mm256_fmadd_ps(a, b, sum),
    fn load_first(from: *const f32, count: usize) -> Self {
        _mm256_maskload_ps(from, first_words(count))
    },
    fn store_first(self, to: *mut f32, count: usize) {
        _mm256_maskstore_ps(to, first_words(count), self)
    },
    fn sums(vectors: [Self; 4]) -> [f32; 4] {
        let [a, b, c, d] = vectors;
        four_sums(
            _mm256_unpacklo_ps(a, b).add(_mm256_unpackhi_ps(a, b)),
            _mm256_unpacklo_ps(c, d).add(_mm256_unpackhi_ps(c, d)),
        )
    }
);
vector!(
    __m256d,
    f64,
    _mm256_set1_pd,
    _mm256_add_pd,
    |sum, a, b| _mm256_fmadd_pd(a, b, sum),
    fn load_first(from: *const f64, count: usize) -> Self {
        _mm256_maskload_pd(from, first_words(2 * count))
    },
    fn store_first(self, to: *mut f64, count: usize) {
        _mm256_maskstore_pd(to, first_words(2 * count), self)
    }
);
vector!(
    __m512,
    f32,
    _mm512_set1_ps,
    _mm512_add_ps,
    |sum, a, b| _mm512_fmadd_ps(a, b, sum),
    fn load_first(from: *const f32, count: usize) -> Self {
        _mm512_maskz_loadu_ps(first_lanes(count) as u16, from)
    },
    fn store_first(self, to: *mut f32, count: usize) {
        _mm512_mask_storeu_ps(to, first_lanes(count) as u16, self)
    },
    fn sums(vectors: [Self; 4]) -> [f32; 4] {
        let [a, b, c, d] = vectors;
        let ab = _mm512_unpacklo_ps(a, b).add(_mm512_unpackhi_ps(a, b));
        let cd = _mm512_unpacklo_ps(c, d).add(_mm512_unpackhi_ps(c, d));
        let [[ab, more_ab], [cd, more_cd]] = transmute::<[Self; 2], [[__m256; 2]; 2]>([ab, cd]);
        four_sums(ab.add(more_ab), cd.add(more_cd))
    }
);
vector!(
    __m512d,
    f64,
    _mm512_set1_pd,
    _mm512_add_pd,
    |sum, a, b| _mm512_fmadd_pd(a, b, sum),
    fn load_first(from: *const f64, count: usize) -> Self {
        _mm512_maskz_loadu_pd(first_lanes(count) as u8, from)
    },
    fn store_first(self, to: *mut f64, count: usize) {
        _mm512_mask_storeu_pd(to, first_lanes(count) as u8, self)
    }
);
