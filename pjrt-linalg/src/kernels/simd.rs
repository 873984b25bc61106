//! A register of real or interleaved complex elements.
//!
//! Every function needs a processor that has the instruction set, and pointers to as many elements as it is told.

use num_traits::{One, Zero};
use pjrt_simd::{MOST_LANES, Target, Vector};

use crate::{Element, Real};

type Register<T, A> = <<T as Element>::Real as Real>::Vector<A>;

pub struct Simd<T: Element, A: Target>(Register<T, A>);

/// A scalar, laid out to multiply a register.
pub struct Factor<T: Element, A: Target> {
    re: Simd<T, A>,
    /// Negated in the lanes of the real parts.
    im: Simd<T, A>,
}

/// The partial sums of `Σ conj(a) × x`.
pub struct Dot<T: Element, A: Target> {
    direct: Simd<T, A>,
    crossed: Simd<T, A>,
}

// Deriving would ask that the instruction set's marker be `Copy` too.
macro_rules! copy {
    ($($name:ident),*) => {$(
        impl<T: Element, A: Target> Copy for $name<T, A> {}

        impl<T: Element, A: Target> Clone for $name<T, A> {
            fn clone(&self) -> Self {
                *self
            }
        }
    )*};
}
copy!(Simd, Factor, Dot);

/// Runs the body for each whole register of `$range`, and then for the rest. `$count` is the elements to take.
macro_rules! for_registers {
    ($at:ident, $count:ident in $range:expr => $body:block) => {{
        let range: std::ops::Range<usize> = $range;
        let mut $at = range.start;
        let $count = Simd::<T, A>::LENGTH;
        for _ in 0..range.len() / $count {
            $body
            $at += $count;
        }
        let $count = range.len() % $count;
        if $count > 0 $body
    }};
}
pub(super) use for_registers;

/// Runs the body for strips of `$registers` registers that cover `$rows` from `$top`, to keep a strip's sums in
/// registers. `$count(i)` is the elements to take for register `i`: only the very last is partial.
macro_rules! for_strips {
    ($top:ident, $registers:ident, $count:ident in $rows:expr => $body:block) => {{
        const MOST: usize = 6;
        let length = Simd::<T, A>::LENGTH;
        let mut $top = 0;
        while $rows - $top >= MOST * length {
            const $registers: usize = MOST;
            let $count = |_: usize| length;
            $body
            $top += MOST * length;
        }
        let registers = ($rows - $top).div_ceil(length);
        let last = $rows - $top + length - registers * length;
        for_strips!(@last registers, last, length, $registers, $count, $body, 1, 2, 3, 4, 5, 6);
    }};
    (@last $actual:ident, $last:ident, $length:ident, $registers:ident, $count:ident, $body:block, $($case:literal),*) => {
        match $actual {
            $($case => {
                const $registers: usize = $case;
                let $count = |register: usize| if register + 1 == $case { $last } else { $length };
                $body
            })*
            _ => {}
        }
    };
}
pub(super) use for_strips;

impl<T: Element, A: Target> Simd<T, A> {
    const LANES: usize = <Register<T, A>>::LANES;
    /// The elements in a register.
    pub const LENGTH: usize = Self::LANES / T::PARTS;

    /// The same float in every lane.
    #[inline(always)]
    pub unsafe fn splat(value: T::Real) -> Self {
        // SAFETY: see the module's comment.
        Self(unsafe { Vector::splat(value) })
    }

    #[inline(always)]
    pub unsafe fn zero() -> Self {
        // SAFETY: see the module's comment.
        unsafe { Self::splat(Zero::zero()) }
    }

    /// The elements past `count` are zero.
    #[inline(always)]
    pub unsafe fn load(from: *const T, count: usize) -> Self {
        let from = from.cast();
        // SAFETY: see the module's comment.
        Self(unsafe {
            if count == Self::LENGTH { Vector::load(from) } else { Vector::load_first(from, count * T::PARTS) }
        })
    }

    #[inline(always)]
    pub unsafe fn store(self, to: *mut T, count: usize) {
        let to = to.cast();
        // SAFETY: see the module's comment.
        unsafe { if count == Self::LENGTH { self.0.store(to) } else { self.0.store_first(to, count * T::PARTS) } }
    }

    #[inline(always)]
    unsafe fn lanes(self) -> [T::Real; MOST_LANES] {
        let mut lanes = [Zero::zero(); MOST_LANES];
        // SAFETY: no register has more lanes.
        unsafe { self.0.store(lanes.as_mut_ptr()) };
        lanes
    }

    /// The compiler turns the uses of this function into single instructions.
    #[inline(always)]
    unsafe fn from_lanes(lane: impl Fn(usize) -> T::Real) -> Self {
        let mut lanes = [Zero::zero(); MOST_LANES];
        for (index, value) in lanes[..Self::LANES].iter_mut().enumerate() {
            *value = lane(index);
        }
        // SAFETY: no register has more lanes.
        Self(unsafe { Vector::load(lanes.as_ptr()) })
    }

    /// A function of the floats in each lane.
    #[inline(always)]
    pub unsafe fn zip(self, other: Self, function: impl Fn(T::Real, T::Real) -> T::Real) -> Self {
        // SAFETY: see the module's comment.
        unsafe {
            let ours = self.lanes();
            let theirs = other.lanes();
            Self::from_lanes(
                #[inline(always)]
                |lane| function(ours[lane], theirs[lane]),
            )
        }
    }

    /// With real and imaginary parts exchanged.
    #[inline(always)]
    unsafe fn swapped(self) -> Self {
        // SAFETY: see the module's comment.
        unsafe {
            let lanes = self.lanes();
            Self::from_lanes(
                #[inline(always)]
                |lane| lanes[lane ^ 1],
            )
        }
    }

    #[inline(always)]
    unsafe fn negate_real_parts(self) -> Self {
        let one = T::Real::one();
        // SAFETY: see the module's comment.
        unsafe {
            self.zip(
                Self::from_lanes(
                    #[inline(always)]
                    |lane| if lane % 2 == 0 { -one } else { one },
                ),
                |a, b| a * b,
            )
        }
    }

    #[inline(always)]
    pub unsafe fn add(self, other: Self) -> Self {
        // SAFETY: see the module's comment.
        Self(unsafe { self.0.add(other.0) })
    }

    /// `self + a × b`, float by float.
    #[inline(always)]
    pub unsafe fn add_lane_products(self, a: Self, b: Self) -> Self {
        // SAFETY: see the module's comment.
        Self(unsafe { self.0.add_product(a.0, b.0) })
    }

    /// `self + factor × x`.
    #[inline(always)]
    pub unsafe fn add_product(self, factor: Factor<T, A>, x: Self) -> Self {
        // SAFETY: see the module's comment.
        unsafe {
            let sum = self.add_lane_products(factor.re, x);
            if T::IS_COMPLEX { sum.add_lane_products(factor.im, x.swapped()) } else { sum }
        }
    }

    #[inline(always)]
    pub unsafe fn times(self, factor: Factor<T, A>) -> Self {
        // SAFETY: see the module's comment. Adding to -0 keeps the sign of a product that is zero.
        unsafe { Self::splat(-T::Real::zero()).add_product(factor, self) }
    }

    /// The sum of all floats.
    #[inline(always)]
    pub unsafe fn sum(self) -> T::Real {
        // SAFETY: see the module's comment.
        let mut lanes = unsafe { self.lanes() };
        let mut width = Self::LANES;
        while width > 1 {
            width /= 2;
            for lane in 0..width {
                lanes[lane] += lanes[lane + width];
            }
        }
        lanes[0]
    }
}

impl<T: Element, A: Target> Factor<T, A> {
    #[inline(always)]
    pub unsafe fn new(value: T) -> Self {
        // SAFETY: see the module's comment.
        unsafe { Self { re: Simd::splat(value.re()), im: Simd::splat(value.im()).negate_real_parts() } }
    }
}

impl<T: Element, A: Target> Dot<T, A> {
    #[inline(always)]
    pub unsafe fn new() -> Self {
        // SAFETY: see the module's comment.
        unsafe { Self { direct: Simd::zero(), crossed: Simd::zero() } }
    }

    #[inline(always)]
    pub unsafe fn add(&mut self, a: Simd<T, A>, x: Simd<T, A>) {
        // SAFETY: see the module's comment.
        unsafe {
            self.direct = self.direct.add_lane_products(a, x);
            if T::IS_COMPLEX {
                self.crossed = self.crossed.add_lane_products(a, x.swapped());
            }
        }
    }

    #[inline(always)]
    pub unsafe fn total(self) -> T {
        // SAFETY: see the module's comment.
        unsafe { T::from_parts(self.direct.sum(), -self.crossed.negate_real_parts().sum()) }
    }
}
