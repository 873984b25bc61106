//! The inner loops, compiled for each instruction set. Everything above them is compiled once for each element type.
//!
//! A kernel checks the shapes of its arguments, so its only condition is that the processor has the instruction set.

mod block;
mod level1;
mod level2;
mod sequence;
mod simd;

use std::marker::PhantomData;

pub use block::{Product, Update};
pub use level1::{COUNTED_SHIFTS, SecularSums};
use pjrt_simd::matrix::{MAX_ROWS, Multiply};
use pjrt_simd::{Entry, Isa, Lookup, Routine, Target};
pub use sequence::ShortReflector;

use crate::matrix::{Matrix, Operand};
use crate::{Element, Real};

/// The kernels of an instruction set that the processor has.
#[derive(Clone, Copy)]
pub struct Kernels<T: Element> {
    table: &'static Table<T>,
    matmul: MicroKernels<T::Real>,
}

#[derive(Clone, Copy)]
struct MicroKernels<R> {
    lanes: usize,
    panel_vectors: usize,
    multiply: [[Entry<Multiply<R>>; 4]; MAX_ROWS],
}

impl<T: Element> Kernels<T> {
    pub fn new(isa: Isa) -> Self {
        let pjrt_simd::matrix::Kernels { lanes, panel_vectors, multiply, .. } = T::Real::matmul_kernels(isa);
        Self { table: isa.find(TableOf(PhantomData)), matmul: MicroKernels { lanes, panel_vectors, multiply } }
    }
}

struct TableOf<T>(PhantomData<T>);

/// Inlines a closure into code for an instruction set.
struct Inlined<F>(PhantomData<F>);

impl<F: Fn()> Routine for Inlined<F> {
    type Arguments = F;

    #[inline(always)]
    unsafe fn run<A: Target>(closure: &F) {
        closure();
    }
}

/// # Safety
/// The processor has the instruction set.
#[inline(always)]
unsafe fn enter<A: Target, F: Fn()>(closure: F) {
    // SAFETY: the caller has the instruction set.
    unsafe { A::enter::<Inlined<F>>(&closure) }
}

/// Makes the table of entries, and a safe method of [`Kernels`] for each.
macro_rules! kernels {
    ($($module:ident::$name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        #[allow(clippy::type_complexity)]
        struct Table<T: Element> {
            $($name: unsafe fn($(&$type),*) -> $result,)*
        }

        impl<T: Element> Lookup for TableOf<T> {
            type Found = &'static Table<T>;

            fn find<A: Target>(self) -> Self::Found {
                &const {
                    Table {
                        $($name: |$($argument),*| {
                            let result = std::cell::Cell::new(<$result>::default());
                            // SAFETY: an `Isa` stands for an instruction set that the processor has.
                            unsafe {
                                enter::<A, _>(#[inline(always)] || result.set($module::$name::<T, A>($(*$argument),*)));
                            }
                            result.into_inner()
                        },)*
                    }
                }
            }
        }

        impl<T: Element> Kernels<T> {
            $(
                #[inline(always)]
                pub fn $name(&self, $($argument: $type),*) -> $result {
                    // SAFETY: the table came from an `Isa`.
                    unsafe { (self.table.$name)($(&$argument),*) }
                }
            )*
        }
    };
}

kernels! {
    level1::scale(factor: T, x: Matrix<T>) -> ();
    level1::sum_of_squares(x: Matrix<T>) -> T::Real;
    level1::argmax(x: Matrix<T>) -> usize;
    level1::rotate(cosine: T::Real, sine: T::Real, x: Matrix<T>, y: Matrix<T>) -> ();
    level1::secular_sums(poles: Matrix<T::Real>, weights: Matrix<T::Real>, at: T::Real) -> SecularSums<T::Real>;
    level1::count_below(squares: Matrix<T::Real>, shifts: Matrix<T::Real>) -> ();
    level2::gemv(alpha: T, a: Matrix<T>, x: Operand<T>, y: Matrix<T>) -> ();
    level2::gemv_adjoint(a: Matrix<T>, x: Matrix<T>, y: Matrix<T>) -> ();
    level2::hemv(a: Matrix<T>, x: Matrix<T>, y: Matrix<T>) -> ();
    level2::reflect_left(tau: T, v: Matrix<T>, c: Matrix<T>) -> ();
    level2::reflect_right(tau: T, v: Matrix<T>, c: Matrix<T>) -> ();
    sequence::reflect_columns(reflectors: &[ShortReflector<T>], first: usize, c: Matrix<T>) -> ();
    sequence::reflect_rows(reflector: &ShortReflector<T>, c: Matrix<T>) -> ();
    sequence::substitute(triangle: Matrix<T>, is_forward: bool, x: Matrix<T>) -> ();
    block::transpose(to: Matrix<T>, from: Matrix<T>) -> ();
    block::pack(factors: [T; 2], a: Operand<T>, panels: Matrix<T>) -> ();
}
