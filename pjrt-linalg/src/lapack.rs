//! The public routines.
//!
//! Generic code is compiled by the crate that uses it, with that crate's optimisation. So each routine goes through
//! [`Precision`], whose four implementations are not generic and are compiled here, once.

use num_complex::Complex;
use pjrt_simd::Isa;

use crate::context::Context;
use crate::{Diagonal, Element, Result, Side, SingularVectors, Threads, Transpose, Triangle};

/// The routines for one element type.
#[derive(Clone, Copy)]
pub struct Lapack<'a, T: Precision>(Context<'a, T>);

impl<'a, T: Precision> Lapack<'a, T> {
    /// Looks up the kernels. It allocates nothing, and one value serves a whole batch.
    pub fn new(isa: Isa, threads: &'a dyn Threads) -> Self {
        Self(T::context(isa, threads))
    }
}

macro_rules! routines {
    ($($(#[$doc:meta])* fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        /// LAPACK's `s`, `d`, `c` and `z`: `f32`, `f64`, `Complex<f32>` and `Complex<f64>`.
        pub trait Precision: Element {
            #[doc(hidden)]
            const ROUTINES: &'static Routines<Self>;

            #[doc(hidden)]
            fn context(isa: Isa, threads: &dyn Threads) -> Context<'_, Self>;
        }

        #[allow(clippy::type_complexity)]
        pub struct Routines<T: Element> {
            $($name: fn(&Context<T>, $($type),*) -> $result,)*
        }

        impl<T: Element> Routines<T> {
            const ALL: Self = Self { $($name: |context, $($argument),*| context.$name($($argument),*),)* };
        }

        #[allow(clippy::too_many_arguments)]
        impl<T: Precision> Lapack<'_, T> {
            $(
                $(#[$doc])*
                pub fn $name(&self, $($argument: $type),*) -> $result {
                    (T::ROUTINES.$name)(&self.0, $($argument),*)
                }
            )*
        }
    };
}

macro_rules! precisions {
    ($($type:ty),*) => {$(
        impl Precision for $type {
            const ROUTINES: &'static Routines<Self> = {
                static ROUTINES: Routines<$type> = Routines::ALL;
                &ROUTINES
            };

            #[inline(never)]
            fn context(isa: Isa, threads: &dyn Threads) -> Context<'_, Self> {
                Context::new(isa, threads)
            }
        }
    )*};
}

precisions!(f32, f64, Complex<f32>, Complex<f64>);

routines! {
    /// Overwrites a triangle of a positive definite matrix with `L` of `A = L Lᴴ`, or with `U` of `A = Uᴴ U`.
    /// The other triangle is not touched.
    ///
    /// Returns 0, or the order of the first leading minor whose pivot is not positive and finite.
    fn potrf(triangle: Triangle, n: usize, a: &mut [T]) -> Result<i32>;

    /// Overwrites the `m × n` matrix `b` with the solution of `op(A) X = B` (left) or `X op(A) = B` (right).
    fn trsm(
        side: Side,
        triangle: Triangle,
        transpose: Transpose,
        diagonal: Diagonal,
        m: usize,
        n: usize,
        a: &[T],
        b: &mut [T]
    ) -> Result;

    /// Overwrites an `m × n` matrix with `L` and `U` of `P A = L U`. Step `i` exchanged rows `i + 1` and `pivots[i]`,
    /// counted from 1. There are `min(m, n)` steps.
    ///
    /// Returns 0, or the first step, from 1, whose pivot is exactly zero. The factors are complete then too.
    fn getrf(m: usize, n: usize, a: &mut [T], pivots: &mut [i32]) -> Result<i32>;

    /// Overwrites an `m × n` matrix with `R` of `A = Q R`, and below it the `min(m, n)` reflectors that make up `Q`.
    fn geqrf(m: usize, n: usize, a: &mut [T], tau: &mut [T]) -> Result;

    /// As [`geqrf`](Self::geqrf), for `A P = Q R` with a diagonal of decreasing magnitude.
    ///
    /// Columns whose entry in `pivots` is not zero are moved to the front, and take no part in the pivoting.
    /// Afterwards column `j` of `A P` is column `pivots[j]` of `A`, counted from 1.
    fn geqp3(m: usize, n: usize, a: &mut [T], pivots: &mut [i32], tau: &mut [T]) -> Result;

    /// Overwrites an `m × n` matrix, whose first `tau.len()` columns hold reflectors, with the first `n` columns of
    /// their product `Q`. It needs `m ≥ n ≥ tau.len()`. This is also `ungqr`.
    fn orgqr(m: usize, n: usize, a: &mut [T], tau: &[T]) -> Result;

    /// Multiplies the `m × n` matrix `c` by `Q`, or else by its adjoint, from one side. This is also `unmqr`.
    ///
    /// `a` has `m` (left) or `n` (right) rows, and its first `tau.len()` columns hold the reflectors. A complex type
    /// does not take [`Transpose::Yes`].
    fn ormqr(side: Side, transpose: Transpose, m: usize, n: usize, a: &[T], tau: &[T], c: &mut [T]) -> Result;

    /// Overwrites `b`, of `n = d.len()` rows and `nrhs` columns, with the solution of a tridiagonal system.
    /// The subdiagonal `dl` and the superdiagonal `du` have `n - 1` elements. All three are overwritten by `U`.
    ///
    /// Returns 0, or the first step, from 1, whose pivot is exactly zero. There is no solution in `b` then.
    fn gtsv(nrhs: usize, dl: &mut [T], d: &mut [T], du: &mut [T], b: &mut [T]) -> Result<i32>;

    /// As [`gtsv`](Self::gtsv), but a pivot that would cause overflow is moved away from zero by about `ε max |U|`,
    /// so that a singular system has the finite solution that inverse iteration needs. It follows LAPACK's `lagtf`
    /// and `lagts`, and is JAX's `tridiagonal_solve` with `perturb_singular`.
    fn gtsv_perturbed(nrhs: usize, dl: &[T], d: &[T], du: &[T], b: &mut [T]) -> Result;

    /// Writes the eigenvalues of a Hermitian matrix, given by one triangle, to `w` in increasing order. This is also
    /// `heevd`. All of `a` is overwritten: with the orthonormal eigenvectors, if they are wanted.
    ///
    /// Returns 0, or 1 if the triangle is not finite or the iteration does not converge. The results are NaN then.
    fn syevd(wants_vectors: bool, triangle: Triangle, n: usize, a: &mut [T], w: &mut [T::Real]) -> Result<i32>;

    /// Computes `A = U diag(s) Vᴴ` for an `m × n` matrix, with the `min(m, n)` values in decreasing order, and destroys
    /// `a`. It serves `gesvd` too.
    ///
    /// Returns 0, or 1 if the matrix is not finite or the iteration does not converge. The results are NaN then.
    fn gesdd(
        vectors: SingularVectors,
        m: usize,
        n: usize,
        a: &mut [T],
        s: &mut [T::Real],
        u: &mut [T],
        vt: &mut [T]
    ) -> Result<i32>;

    /// Writes the eigenvalues of an `n × n` matrix to `w`, and destroys `a`. For a real type the two of a conjugate
    /// pair are adjacent, and the one with the positive imaginary part comes first.
    ///
    /// Column `j` of `right` satisfies `A v = w[j] v`, and of `left` `uᴴ A = w[j] uᴴ`. They are complex for every type.
    /// Each has norm 1, and its largest element is real.
    ///
    /// Returns 0, or 1 if the matrix is not finite or the iteration does not converge. The results are NaN then.
    fn geev(
        n: usize,
        a: &mut [T],
        w: &mut [Complex<T::Real>],
        left: Option<&mut [Complex<T::Real>]>,
        right: Option<&mut [Complex<T::Real>]>
    ) -> Result<i32>;

    /// Overwrites an `n × n` matrix with `T` of `A = Z T Zᴴ`, and writes `Z` if it is wanted. `w` takes the eigenvalues
    /// in the order of the diagonal, which is not sorted.
    ///
    /// For a real type `T` has a 2 × 2 block for each conjugate pair, with equal diagonal elements and off-diagonal
    /// ones of opposite signs. The eigenvalue with the positive imaginary part comes first.
    ///
    /// Returns 0, or 1 if the matrix is not finite or the iteration does not converge. The results are NaN then.
    fn gees(n: usize, a: &mut [T], w: &mut [Complex<T::Real>], z: Option<&mut [T]>) -> Result<i32>;

    /// Overwrites an `n × n` matrix with `H` of `A = Q H Qᴴ`, and below its subdiagonal the `n - 1` reflectors of `Q`.
    ///
    /// The matrix is taken to be triangular already outside rows and columns `low..=high`, counted from 1. For the
    /// whole of it pass 1 and `n`.
    fn gehrd(n: usize, low: usize, high: usize, a: &mut [T], tau: &mut [T]) -> Result;

    /// Reduces a Hermitian matrix, given by one triangle, to `T = Qᴴ A Q`. This is also `hetrd`.
    ///
    /// `d` takes the `n` elements of the diagonal, and `e` the `n - 1` beside it. The triangle takes them too, and
    /// beyond them the `n - 1` reflectors of `Q`. The other triangle is not touched.
    fn sytrd(triangle: Triangle, n: usize, a: &mut [T], d: &mut [T::Real], e: &mut [T::Real], tau: &mut [T]) -> Result;
}
