//! The types in which an `rhs` may lie in memory. The short ones are widened as they are read.

use crate::convert::{from_bfloat, from_half};
use crate::target::{MOST_LANES, Target, Vector};

pub trait Stored: Copy + Default {
    type Wide: Copy + Default;
    type Vector<T: Target>: Vector<Element = Self::Wide>;

    fn widened(self) -> Self::Wide;

    /// # Safety
    /// The processor has `T`, and there is an element for each lane.
    #[inline(always)]
    unsafe fn load<T: Target>(from: *const Self) -> Self::Vector<T> {
        let mut lanes = [Self::Wide::default(); MOST_LANES];
        // SAFETY: the caller's promise.
        unsafe {
            for (index, lane) in lanes[..Self::Vector::<T>::LANES].iter_mut().enumerate() {
                *lane = from.add(index).read().widened();
            }
            Vector::load(lanes.as_ptr())
        }
    }

    /// See [`Vector::load_first`].
    ///
    /// # Safety
    /// The processor has `T`, and there are `count` elements, fewer than it has lanes.
    #[inline(always)]
    unsafe fn load_first<T: Target>(from: *const Self, count: usize) -> Self::Vector<T> {
        let mut lanes = [Self::default(); MOST_LANES];
        // SAFETY: the caller's promise.
        unsafe {
            lanes.as_mut_ptr().copy_from_nonoverlapping(from, count);
            Self::load::<T>(lanes.as_ptr())
        }
    }
}

macro_rules! wide {
    ($float:ty, $vector:ident) => {
        impl Stored for $float {
            type Wide = Self;
            type Vector<T: Target> = T::$vector;

            #[inline(always)]
            fn widened(self) -> Self {
                self
            }

            #[inline(always)]
            unsafe fn load<T: Target>(from: *const Self) -> T::$vector {
                // SAFETY: the caller makes the same promise.
                unsafe { Vector::load(from) }
            }

            #[inline(always)]
            unsafe fn load_first<T: Target>(from: *const Self, count: usize) -> T::$vector {
                // SAFETY: the caller makes the same promise.
                unsafe { Vector::load_first(from, count) }
            }
        }
    };
}

wide!(f32, F32);
wide!(f64, F64);

#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct Bfloat(u16);

#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct Half(u16);

macro_rules! short {
    ($short:ty, $widened:expr $(, $load:item)?) => {
        impl Stored for $short {
            type Wide = f32;
            type Vector<T: Target> = T::F32;

            #[inline(always)]
            fn widened(self) -> f32 {
                $widened(self)
            }

            $($load)?
        }
    };
}

short!(i8, f32::from);
short!(u8, f32::from);
short!(Bfloat, |Bfloat(bits)| from_bfloat(bits));
short!(
    Half,
    |Half(bits)| from_half(bits),
    #[inline(always)]
    unsafe fn load<T: Target>(from: *const Self) -> T::F32 {
        // SAFETY: the caller makes the same promise.
        unsafe { T::load_halves(from.cast()) }
    }
);
