//! Whatever the compiler's baseline for the architecture has.

use std::ops::{Add, Mul};

use super::{Target, Vector, entries};

pub struct Portable;

impl Target for Portable {
    type F32 = [f32; 4];
    type F64 = [f64; 2];
    const PANEL_VECTORS: usize = 2;

    entries!();
}

impl<E: Copy + Default + Add<Output = E> + Mul<Output = E>, const N: usize> Vector for [E; N] {
    type Element = E;
    const LANES: usize = N;

    #[inline(always)]
    unsafe fn splat(value: E) -> Self {
        [value; N]
    }

    #[inline(always)]
    unsafe fn add(self, other: Self) -> Self {
        std::array::from_fn(|lane| self[lane] + other[lane])
    }

    #[inline(always)]
    unsafe fn add_product(self, a: Self, b: Self) -> Self {
        std::array::from_fn(|lane| self[lane] + a[lane] * b[lane])
    }
}
