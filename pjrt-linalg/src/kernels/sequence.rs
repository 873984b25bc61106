//! Kernels that apply a sequence of steps to a strip of rows while it is in the first cache.
//!
//! Each needs a processor that has the instruction set. A row's result does not depend on where its strip begins.

use bytemuck::{Pod, Zeroable};
use pjrt_simd::Target;

use super::simd::{Factor, Simd, for_registers, for_strips};
use crate::Element;
use crate::matrix::Matrix;

/// `I - tau v vᴴ`, where `v` is 1 at `position`, then `tail`, and zero elsewhere. In the last two rows or columns of
/// a matrix `tail[1]` is not used.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ShortReflector<T> {
    pub tau: T,
    pub tail: [T; 2],
    pub position: u32,
    /// 2 or 3.
    pub length: u32,
}

// SAFETY: all its fields are plain numbers.
unsafe impl<T: Element> Zeroable for ShortReflector<T> {}
// SAFETY: no element is aligned to more than the 8 bytes of the two integers, so there is no padding.
unsafe impl<T: Element> Pod for ShortReflector<T> {}

/// `C = C H` for each reflector in turn. The columns of `c` begin at position `first`.
#[inline(always)]
pub unsafe fn reflect_columns<T: Element, A: Target>(reflectors: &[ShortReflector<T>], first: usize, c: Matrix<T>) {
    const STRIP_BYTES: usize = 512;
    let strip = if reflectors.len() == 1 { usize::MAX } else { STRIP_BYTES / size_of::<T>() };
    let mut rest = c;
    while rest.rows() > 0 {
        let rows = strip.min(rest.rows());
        for &ShortReflector { tau, tail, position, length } in reflectors {
            let position = position as usize - first;
            let is_long = length == 3;
            let c = rest.part(..rows, position..position + 2 + usize::from(is_long));
            // SAFETY: it stays within `c`.
            unsafe {
                let v = [Factor::<T, A>::new(tail[0]), Factor::new(tail[1])];
                let w = [Factor::new(-tau), Factor::new(-tau * tail[0].conj()), Factor::new(-tau * tail[1].conj())];
                for_registers!(at, count in 0..rows => {
                    let x = Simd::load(c.address(at, 0), count);
                    let y = Simd::load(c.address(at, 1), count);
                    let mut sum = x.add_product(v[0], y);
                    if is_long {
                        let z = Simd::load(c.address(at, 2), count);
                        sum = sum.add_product(v[1], z);
                        z.add_product(w[2], sum).store(c.address(at, 2), count);
                    }
                    x.add_product(w[0], sum).store(c.address(at, 0), count);
                    y.add_product(w[1], sum).store(c.address(at, 1), count);
                });
            }
        }
        rest = rest.slice(rows..);
    }
}

/// `C = Hᴴ C`, where `c` has only the reflector's rows.
#[inline(always)]
#[allow(clippy::extra_unused_type_parameters)]
pub unsafe fn reflect_rows<T: Element, A: Target>(reflector: &ShortReflector<T>, c: Matrix<T>) {
    let [v1, v2] = reflector.tail;
    let w0 = reflector.tau.conj();
    let w1 = w0 * v1;
    let w2 = w0 * v2;
    if c.rows() == 3 {
        for j in 0..c.columns() {
            let [x, y, z] = [c.get(0, j), c.get(1, j), c.get(2, j)];
            let sum = x + v1.conj() * y + v2.conj() * z;
            c.set(0, j, x - sum * w0);
            c.set(1, j, y - sum * w1);
            c.set(2, j, z - sum * w2);
        }
    } else {
        for j in 0..c.columns() {
            let sum = c.get(0, j) + v1.conj() * c.get(1, j);
            c.subtract(0, j, sum * w0);
            c.subtract(1, j, sum * w1);
        }
    }
}

/// Sets column `j` of `x` to `(x[j] + Σ x[k] × triangle[k, j]) × triangle[j, j]`, over the `k` before `j`. The columns
/// are taken from the first, or else from the last.
#[inline(always)]
pub unsafe fn substitute<T: Element, A: Target>(triangle: Matrix<T>, is_forward: bool, x: Matrix<T>) {
    assert!(triangle.rows() == x.columns() && triangle.columns() == x.columns());
    let length = Simd::<T, A>::LENGTH;
    let n = x.columns();
    let column = |step: usize| if is_forward { step } else { n - 1 - step };
    // SAFETY: the shapes were checked, and each strip is within `x`.
    unsafe {
        for_strips!(top, N, count in x.rows() => {
            for step in 0..n {
                let j = column(step);
                let mut sums = [Simd::<T, A>::zero(); N];
                for (i, sum) in sums.iter_mut().enumerate() {
                    *sum = Simd::load(x.address(top + i * length, j), count(i));
                }
                for k in (0..step).map(column) {
                    let factor = Factor::new(triangle.address(k, j).read());
                    for (i, sum) in sums.iter_mut().enumerate() {
                        *sum = sum.add_product(factor, Simd::load(x.address(top + i * length, k), count(i)));
                    }
                }
                let inverse = Factor::new(triangle.address(j, j).read());
                for (i, sum) in sums.iter().enumerate() {
                    sum.times(inverse).store(x.address(top + i * length, j), count(i));
                }
            }
        });
    }
}
