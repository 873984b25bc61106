//! One block of a matmul, on the micro-kernel of `pjrt-simd`.
//!
//! That kernel is row-major, so it computes `Cᵀ = Bᵀ Aᵀ`: `A` is packed into panels and `B` is read where it lies.
//! A complex product is a real one of twice the depth: each column `a` is packed as `a` and `i a`, which the real and
//! imaginary parts of an element of `B` then multiply.

use std::mem::MaybeUninit;
use std::ops::Range;

use num_traits::{One, Zero};
use pjrt_simd::matrix::{Lines, MAX_ROWS, Multiply};
use pjrt_simd::{Target, prefetch};

use super::Kernels;
use super::simd::{Factor, Simd, for_registers};
use crate::context::blocks;
use crate::matrix::{Matrix, Operand};
use crate::scratch::scratch;
use crate::{Element, Result};

/// The most floats in a sum of one pass.
const DEPTH: usize = 256;
/// A transposed `B` whose columns are at least so many bytes apart is copied, since it would crowd few cache sets.
const FAR_STRIDE: usize = 1024;

/// What a product does to its result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Update {
    Overwrite,
    Add,
    /// Adds to the lower triangle, and does not touch the rest.
    AddToLower,
}

/// `alpha A B`, and where it goes.
#[derive(Clone, Copy)]
pub struct Product<'a, T: Element> {
    pub alpha: T,
    pub a: Operand<'a, T>,
    pub b: Operand<'a, T>,
    pub c: Matrix<'a, T>,
    pub update: Update,
}

/// Sets `to` to the transpose of `from`, which it does not overlap. The processor must have the instruction set.
#[inline(always)]
pub unsafe fn transpose<T: Element, A: Target>(to: Matrix<T>, from: Matrix<T>) {
    assert!(to.rows() == from.columns() && to.columns() == from.rows());
    let side = if size_of::<T>() == size_of::<u32>() { 8 } else { 4 };
    if to.rows() < side || to.columns() < side {
        return to.transpose_from(from, |value| value);
    }
    // The last square in each direction overlaps the one before it.
    for i in (0..to.rows()).step_by(side) {
        let i = i.min(to.rows() - side);
        for j in (0..to.columns()).step_by(side) {
            let j = j.min(to.columns() - side);
            // SAFETY: the square is within both matrices.
            unsafe {
                if size_of::<T>() == size_of::<u32>() {
                    let sources = std::array::from_fn(|k| from.address(j, i + k).cast_const().cast());
                    A::transpose(sources, to.address(i, j).cast(), (to.stride() * size_of::<T>()) as isize);
                } else {
                    let square: [[T; 4]; 4] = std::array::from_fn(|k| from.address(j, i + k).cast::<[T; 4]>().read());
                    let [a, b, c, d] = square;
                    for k in 0..4 {
                        to.address(i, j + k).cast::<[T; 4]>().write([a[k], b[k], c[k], d[k]]);
                    }
                }
            }
        }
    }
}

/// Copies `a` into panels of `panels.rows()` rows that lie side by side, each column once for each of its factors.
/// The processor must have the instruction set.
#[inline(always)]
pub unsafe fn pack<T: Element, A: Target>(factors: [T; 2], a: Operand<T>, panels: Matrix<T>) {
    let height = A::PANEL_VECTORS * Simd::<T, A>::LENGTH;
    let depth = a.columns();
    assert!(panels.rows() == height && panels.stride() == height);
    assert!(panels.columns() >= a.rows().div_ceil(height) * depth * T::PARTS);
    let stored = a.stored;
    // SAFETY: the shapes were checked.
    unsafe {
        if a.is_transposed() && !T::IS_COMPLEX {
            for (index, rows) in blocks(0..a.rows(), height).enumerate() {
                let panel = panels.part(.., index * depth..(index + 1) * depth);
                transpose::<T, A>(panel.slice(..rows.len()), stored.part(.., rows));
                if factors[0] != T::one() {
                    for_registers!(at, count in 0..height * depth => {
                        let to = panel.address(at, 0);
                        Simd::<T, A>::load(to, count).times(Factor::new(factors[0])).store(to, count);
                    });
                }
            }
            return;
        }
        if a.is_transposed() {
            for (index, rows) in blocks(0..a.rows(), height).enumerate() {
                for k in 0..depth {
                    let copy = |i: usize| {
                        let value = stored.address(k, rows.start + i).read();
                        let value = if a.is_conjugated() { value.conj() } else { value };
                        for (part, &factor) in factors[..T::PARTS].iter().enumerate() {
                            panels.address(i, (index * depth + k) * T::PARTS + part).write(value * factor);
                        }
                    };
                    // A whole panel's loop is unrolled.
                    if rows.len() == height { (0..height).for_each(copy) } else { (0..rows.len()).for_each(copy) }
                }
            }
            return;
        }
        let factors = [Factor::<T, A>::new(factors[0]), Factor::new(factors[1])];
        for k in 0..depth {
            for_registers!(at, count in 0..stored.rows() => {
                let values = Simd::load(stored.address(at, k), count);
                for (part, &factor) in factors[..T::PARTS].iter().enumerate() {
                    let to = panels.address(at % height, (at / height * depth + k) * T::PARTS + part);
                    values.times(factor).store(to, Simd::<T, A>::LENGTH);
                }
            });
        }
    }
}

/// A few columns of `B`, as the micro-kernel reads them.
struct Strip<'a, R> {
    starts: [*const R; MAX_ROWS],
    offsets: &'a [isize],
}

impl<T: Element> Kernels<T> {
    /// The elements in a register.
    pub fn register_length(&self) -> usize {
        self.matmul.lanes / T::PARTS
    }

    /// The rows of a panel, a power of two.
    pub fn panel_rows(&self) -> usize {
        self.matmul.lanes * self.matmul.panel_vectors / T::PARTS
    }

    /// Computes some rows and columns of a product of nonzero depth. An element's sum has the same order in any block.
    pub fn multiply_block(&self, product: &Product<T>, rows: Range<usize>, columns: Range<usize>) -> Result {
        let &Product { alpha, a, b, c, update } = product;
        assert!(a.rows() == c.rows() && b.columns() == c.columns() && a.columns() == b.rows());
        assert!(columns.end <= c.columns());
        let height = self.panel_rows();
        let depth = a.columns().div_ceil(a.columns().div_ceil(DEPTH / T::PARTS));
        let panel_columns = rows.len().div_ceil(height) * depth * T::PARTS;
        scratch!(space: T, height, panel_columns + MAX_ROWS);
        let panels = space.part(.., ..panel_columns);
        let tile = space.part(.., panel_columns..);

        let imaginary = T::from_parts(Zero::zero(), One::one());
        let factors = [alpha, alpha * if b.is_conjugated() { -imaginary } else { imaginary }];
        let copies_b = b.is_transposed() && b.stored.stride() * size_of::<T>() >= FAR_STRIDE && rows.len() > height;
        let mut copy = [const { MaybeUninit::<[T; MAX_ROWS]>::uninit() }; DEPTH];
        let step = match (copies_b, b.is_transposed()) {
            (true, _) => MAX_ROWS,
            (false, true) => b.stored.stride(),
            (false, false) => 1,
        };
        let mut offsets = [const { MaybeUninit::<isize>::uninit() }; DEPTH];
        let offsets = &mut offsets[..depth * T::PARTS];
        for (index, offset) in offsets.iter_mut().enumerate() {
            offset.write((index / T::PARTS * step * T::PARTS + index % T::PARTS) as isize);
        }
        // SAFETY: they were all just written.
        let offsets = unsafe { offsets.assume_init_ref() };

        for ks in blocks(0..a.columns(), depth) {
            self.pack(factors, a.part(rows.clone(), ks.clone()), panels);
            let accumulates = update != Update::Overwrite || ks.start > 0;
            let panel_length = ks.len() * T::PARTS;
            for js in blocks(columns.clone(), MAX_ROWS) {
                let stored = b.part(ks.clone(), js.clone()).stored;
                let mut strip = Strip { starts: [std::ptr::null(); MAX_ROWS], offsets: &offsets[..panel_length] };
                let mut first = stored.address(0, 0);
                if copies_b && js.len() == MAX_ROWS {
                    for (k, row) in copy[..ks.len()].iter_mut().enumerate() {
                        prefetch(stored.address(3 * MAX_ROWS, k).cast());
                        // SAFETY: a whole strip has so many adjacent elements for each `k`.
                        row.write(unsafe { stored.address(0, k).cast::<[T; MAX_ROWS]>().read() });
                    }
                    first = copy.as_mut_ptr().cast();
                } else if copies_b {
                    for (k, row) in copy[..ks.len()].iter_mut().enumerate() {
                        row.write(std::array::from_fn(|j| stored.get(j.min(js.len() - 1), k)));
                    }
                    first = copy.as_mut_ptr().cast();
                }
                let column_step = if b.is_transposed() { 1 } else { stored.stride() };
                for (j, start) in strip.starts.iter_mut().enumerate() {
                    *start = first.wrapping_add(j * column_step).cast_const().cast();
                }

                // Panels above the diagonal are skipped. Those that cross it go through a tile.
                let mut top = rows.start;
                let mut panel = 0;
                while update == Update::AddToLower && top < rows.end && top + 1 < js.end {
                    let bottom = rows.end.min(top + height);
                    if bottom > js.start {
                        let tile = tile.part(..bottom - top, ..js.len());
                        // SAFETY: the strip has the tile's columns, and the panel was packed to the strip's depth.
                        unsafe { self.multiply_strip(panels.part(.., panel * panel_length..), &strip, tile, false) };
                        for j in js.clone() {
                            let first = j.clamp(top, bottom);
                            c.column(first..bottom, j).add_from(tile.column(first - top.., j - js.start));
                        }
                    }
                    top = bottom;
                    panel += 1;
                }
                if top < rows.end {
                    let panels = panels.part(.., panel * panel_length..);
                    // SAFETY: the strip has these columns, and these rows were packed to the strip's depth.
                    unsafe { self.multiply_strip(panels, &strip, c.part(top..rows.end, js), accumulates) };
                }
            }
        }
        Ok(())
    }

    /// # Safety
    /// The strip is valid for the columns of `c`, and the panels hold the rows of `c` to the strip's depth.
    #[inline(always)]
    unsafe fn multiply_strip(&self, panels: Matrix<T>, strip: &Strip<T::Real>, c: Matrix<T>, accumulates: bool) {
        let lanes = self.matmul.lanes;
        let width = lanes * self.matmul.panel_vectors;
        let whole = (c.rows() * T::PARTS) >> width.trailing_zeros();
        let rest = c.rows() * T::PARTS - whole * width;
        let kernels = &self.matmul.multiply[c.columns() - 1];
        let depth = strip.offsets.len();
        let mut call = Multiply {
            lhs: strip.starts,
            lhs_offsets: strip.offsets.as_ptr(),
            depth,
            rhs: panels.address(0, 0).cast_const().cast(),
            rhs_step: width as isize,
            rhs_panel_step: (width * depth) as isize,
            panels: whole,
            last_lanes: lanes,
            out: std::array::from_fn(|j| c.address(0, j).cast()),
            accumulates,
            upcoming: Lines::NONE,
        };
        if whole > 0 {
            // SAFETY: the caller vouches for the operands, and the kernels came from an `Isa`.
            unsafe { kernels[self.matmul.panel_vectors - 1](&call) };
        }
        if rest > 0 {
            let full_vectors = (rest - 1) >> lanes.trailing_zeros();
            call.rhs = call.rhs.wrapping_add(whole * width * depth);
            call.out = call.out.map(|out| out.wrapping_add(whole * width));
            call.panels = 1;
            call.last_lanes = rest - full_vectors * lanes;
            // SAFETY: as above.
            unsafe { kernels[full_vectors](&call) };
        }
    }
}
