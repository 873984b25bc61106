//! Kernels on a matrix and vectors. Each needs a processor that has the instruction set.
//!
//! They take several columns at once, so that a vector is loaded once for all of them.

use pjrt_simd::Target;

use super::simd::{Dot, Factor, Simd, for_registers, for_strips};
use crate::Element;
use crate::matrix::{Matrix, Operand};

/// Runs the body for groups of `$width` columns: of each size in turn, for as long as so many are left.
macro_rules! for_groups {
    ($first:ident, $width:ident in $columns:expr, [$($size:literal),*] => $body:block) => {{
        let mut $first = 0;
        $(while $columns - $first >= $size {
            const $width: usize = $size;
            $body
            $first += $size;
        })*
    }};
}

/// `y += Σ factors[j] × a[.., first + j]`. `a` has those columns, and `y` as many rows.
#[inline(always)]
unsafe fn add_columns<T: Element, A: Target, const N: usize>(a: Matrix<T>, first: usize, factors: [T; N], y: *mut T) {
    // SAFETY: the caller has checked the shapes.
    unsafe {
        let factors = spread::<T, A, N>(factors);
        for_registers!(at, count in 0..a.rows() => {
            let mut sum = Simd::load(y.add(at), count);
            for (j, &factor) in factors.iter().enumerate() {
                sum = sum.add_product(factor, Simd::load(a.address(at, first + j), count));
            }
            sum.store(y.add(at), count);
        });
    }
}

/// `a[.., first + j] += factors[j] × x`. `a` has those columns, and `x` as many rows.
#[inline(always)]
unsafe fn add_to_columns<T: Element, A: Target, const N: usize>(
    a: Matrix<T>,
    first: usize,
    factors: [T; N],
    x: *const T,
) {
    // SAFETY: the caller has checked the shapes.
    unsafe {
        let factors = spread::<T, A, N>(factors);
        for_registers!(at, count in 0..a.rows() => {
            let x = Simd::load(x.add(at), count);
            // All loads come first: one that overlaps the unused lanes of a masked store would wait for it.
            let mut sums = [x; N];
            for (j, sum) in sums.iter_mut().enumerate() {
                *sum = Simd::load(a.address(at, first + j), count).add_product(factors[j], x);
            }
            for (j, sum) in sums.iter().enumerate() {
                sum.store(a.address(at, first + j), count);
            }
        });
    }
}

/// `a[.., first + j]ᴴ x`. `a` has those columns, and `x` as many rows.
#[inline(always)]
unsafe fn dots<T: Element, A: Target, const N: usize>(a: Matrix<T>, first: usize, x: *const T) -> [T; N] {
    // SAFETY: the caller has checked the shapes.
    unsafe {
        let mut dots = [Dot::<T, A>::new(); N];
        for_registers!(at, count in 0..a.rows() => {
            let x = Simd::load(x.add(at), count);
            for (j, dot) in dots.iter_mut().enumerate() {
                dot.add(Simd::load(a.address(at, first + j), count), x);
            }
        });
        let mut totals = [T::zero(); N];
        for (total, dot) in totals.iter_mut().zip(dots) {
            *total = dot.total();
        }
        totals
    }
}

#[inline(always)]
unsafe fn spread<T: Element, A: Target, const N: usize>(values: [T; N]) -> [Factor<T, A>; N] {
    // SAFETY: the caller has the instruction set.
    unsafe {
        let mut factors = [Factor::new(T::zero()); N];
        for (factor, value) in factors.iter_mut().zip(values) {
            *factor = Factor::new(value);
        }
        factors
    }
}

/// `std::array::from_fn`, but certain to be inlined.
#[inline(always)]
fn array<T: Element, const N: usize>(element: impl Fn(usize) -> T) -> [T; N] {
    let mut values = [T::zero(); N];
    for (index, value) in values.iter_mut().enumerate() {
        *value = element(index);
    }
    values
}

/// Up to so many columns, [`gemv`] takes all of them at once. More would be too many streams to prefetch.
const NARROW: usize = 64;

/// The shapes are those of [`gemv`].
#[inline(always)]
unsafe fn narrow_gemv<T: Element, A: Target>(alpha: T, a: Matrix<T>, x: Operand<T>, y: Matrix<T>) {
    let length = Simd::<T, A>::LENGTH;
    let step = if x.is_transposed() { x.stored.stride() } else { 1 };
    // SAFETY: the caller has checked the shapes.
    unsafe {
        for_strips!(top, N, count in a.rows() => {
            let mut sums = [Simd::<T, A>::zero(); N];
            for k in 0..a.columns() {
                let value = x.stored.address(k * step, 0).read();
                let factor = Factor::new(if x.is_conjugated() { value.conj() } else { value });
                for (i, sum) in sums.iter_mut().enumerate() {
                    *sum = sum.add_product(factor, Simd::load(a.address(top + i * length, k), count(i)));
                }
            }
            for (i, &sum) in sums.iter().enumerate() {
                let to = y.address(top + i * length, 0);
                Simd::load(to, count(i)).add_product(Factor::new(alpha), sum).store(to, count(i));
            }
        });
    }
}

/// `y += alpha A x`.
#[inline(always)]
pub unsafe fn gemv<T: Element, A: Target>(alpha: T, a: Matrix<T>, x: Operand<T>, y: Matrix<T>) {
    assert!(y.columns() == 1 && y.rows() == a.rows() && x.rows() == a.columns() && x.columns() == 1);
    if (1..=NARROW).contains(&a.columns()) {
        // SAFETY: the shapes were checked.
        return unsafe { narrow_gemv::<T, A>(alpha, a, x, y) };
    }
    for_groups!(first, N in a.columns(), [4, 2, 1] => {
        let factors = array(#[inline(always)] |j| alpha * x.get(first + j, 0));
        // SAFETY: the shapes were checked.
        unsafe { add_columns::<T, A, N>(a, first, factors, y.address(0, 0)) };
    });
}

/// `y = Aᴴ x`.
#[inline(always)]
pub unsafe fn gemv_adjoint<T: Element, A: Target>(a: Matrix<T>, x: Matrix<T>, y: Matrix<T>) {
    assert!(x.columns() == 1 && x.rows() == a.rows() && y.rows() == a.columns());
    for_groups!(first, N in a.columns(), [6, 2, 1] => {
        // SAFETY: the shapes were checked.
        let totals = unsafe { dots::<T, A, N>(a, first, x.address(0, 0)) };
        for (j, total) in totals.into_iter().enumerate() {
            y.put(first + j, total);
        }
    });
}

/// Adds to `y` the share of `A x` that comes from the first columns of a Hermitian matrix's lower triangle.
#[inline(always)]
pub unsafe fn hemv<T: Element, A: Target>(a: Matrix<T>, x: Matrix<T>, y: Matrix<T>) {
    assert!(x.columns() == 1 && y.columns() == 1);
    assert!(x.rows() == a.rows() && y.rows() == a.rows() && a.columns() <= a.rows());
    for_groups!(first, N in a.columns(), [4, 1] => {
        let xs: [T; N] = array(#[inline(always)] |j| x.at(first + j));
        // SAFETY: the shapes were checked.
        unsafe {
            let factors = spread::<T, A, N>(xs);
            let mut dots = [Dot::<T, A>::new(); N];
            for_registers!(at, count in first + N..a.rows() => {
                let x = Simd::load(x.address(at, 0), count);
                let mut sum = Simd::load(y.address(at, 0), count);
                for j in 0..N {
                    let column = Simd::load(a.address(at, first + j), count);
                    sum = sum.add_product(factors[j], column);
                    dots[j].add(column, x);
                }
                sum.store(y.address(at, 0), count);
            });
            let mut sums = [T::zero(); N];
            for j in 0..N {
                sums[j] += xs[j].times(a.address(first + j, first + j).read().re());
                for i in j + 1..N {
                    let value = a.address(first + i, first + j).read();
                    sums[i] += value * xs[j];
                    sums[j] += value.conj() * xs[i];
                }
                *y.address(first + j, 0) += sums[j] + dots[j].total();
            }
        }
    });
}

/// `C = (I - tau v vᴴ) C`.
#[inline(always)]
pub unsafe fn reflect_left<T: Element, A: Target>(tau: T, v: Matrix<T>, c: Matrix<T>) {
    assert!(v.columns() == 1 && v.rows() == c.rows());
    for_groups!(first, N in c.columns(), [4, 2, 1] => {
        // SAFETY: the shapes were checked.
        unsafe {
            let totals = dots::<T, A, N>(c, first, v.address(0, 0));
            add_to_columns::<T, A, N>(c, first, array(#[inline(always)] |j| -tau * totals[j].conj()), v.address(0, 0));
        }
    });
}

/// `C = C (I - tau v vᴴ)`.
#[inline(always)]
pub unsafe fn reflect_right<T: Element, A: Target>(tau: T, v: Matrix<T>, c: Matrix<T>) {
    const STRIP: usize = 128;
    assert!(v.columns() == 1 && v.rows() == c.columns());
    let mut buffer = [const { std::mem::MaybeUninit::<T>::uninit() }; STRIP];
    let product = buffer.as_mut_ptr().cast::<T>();
    for top in (0..c.rows()).step_by(STRIP) {
        let c = c.slice(top..c.rows().min(top + STRIP));
        // SAFETY: the shapes were checked, and the buffer is zeroed for the rows of the strip.
        unsafe {
            product.write_bytes(0, c.rows());
            for_groups!(first, N in c.columns(), [4, 1] => {
                add_columns::<T, A, N>(c, first, array(#[inline(always)] |j| v.at(first + j)), product);
            });
            for_groups!(first, N in c.columns(), [4, 1] => {
                add_to_columns::<T, A, N>(c, first, array(#[inline(always)] |j| -tau * v.at(first + j).conj()), product);
            });
        }
    }
}
