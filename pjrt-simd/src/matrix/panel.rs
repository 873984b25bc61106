//! How the vectors of a panel, and their sums, lie in memory.

use std::marker::PhantomData;

use super::stored::Stored;
use crate::target::{Target, Vector};

/// Its functions need valid pointers, and a processor that has the vector.
pub trait Panel {
    type Stored;
    type Vector: Vector;

    unsafe fn load(&self, from: *const Self::Stored, is_last: bool) -> Self::Vector;

    #[inline(always)]
    unsafe fn write(&self, sum: Self::Vector, out: *mut <Self::Vector as Vector>::Element, adds: bool, _is_last: bool) {
        // SAFETY: the caller passes a whole vector.
        unsafe { if adds { sum.add(Vector::load(out)) } else { sum }.store(out) }
    }
}

pub struct Whole<V>(pub PhantomData<V>);
/// The last vector has only so many lanes.
pub struct Partial<V>(pub usize, pub PhantomData<V>);
pub struct Short<T, S>(pub PhantomData<(T, S)>);

impl<V: Vector> Panel for Whole<V> {
    type Stored = V::Element;
    type Vector = V;

    #[inline(always)]
    unsafe fn load(&self, from: *const V::Element, _: bool) -> V {
        // SAFETY: the caller passes a whole vector.
        unsafe { V::load(from) }
    }
}

impl<V: Vector> Panel for Partial<V> {
    type Stored = V::Element;
    type Vector = V;

    #[inline(always)]
    unsafe fn load(&self, from: *const V::Element, is_last: bool) -> V {
        // SAFETY: the caller passes those lanes.
        unsafe { if is_last { V::load_first(from, self.0) } else { V::load(from) } }
    }

    #[inline(always)]
    unsafe fn write(&self, sum: V, out: *mut V::Element, adds: bool, is_last: bool) {
        // SAFETY: the caller passes those lanes.
        unsafe {
            let sum = if adds { sum.add(self.load(out, is_last)) } else { sum };
            if is_last { sum.store_first(out, self.0) } else { sum.store(out) }
        }
    }
}

impl<T: Target, S: Stored> Panel for Short<T, S> {
    type Stored = S;
    type Vector = S::Vector<T>;

    #[inline(always)]
    unsafe fn load(&self, from: *const S, _: bool) -> Self::Vector {
        // SAFETY: the caller passes a whole vector.
        unsafe { S::load::<T>(from) }
    }
}
