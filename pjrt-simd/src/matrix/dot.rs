//! Inner products of a few vectors with a few rows, for a matrix that is contiguous along the sum.

use std::marker::PhantomData;

use super::stored::Stored;
use crate::target::{Routine, Target, Vector};

/// The rows that one call takes.
pub const DOT_ROWS: usize = 4;

/// The arguments of `out[vector][row] = Σ vectors[vector][k] × rows[row][k]`.
///
/// A vector is dense. A row consists of runs of adjacent elements, as a window of a convolution does.
#[derive(Clone, Copy, Debug)]
pub struct Dot<E> {
    /// The start of each.
    pub vectors: *const [*const E],
    /// The start of each, in the type of `rhs`.
    pub rows: [*const E; DOT_ROWS],
    /// Where each run starts within a row.
    pub run_offsets: *const [isize],
    /// The elements in each run.
    pub run: usize,
    /// Room for the sums of each vector.
    pub out: *mut [E; DOT_ROWS],
}

pub struct Dotting<S>(PhantomData<S>);

impl<S: Stored> Routine for Dotting<S> {
    type Arguments = Dot<S::Wide>;

    #[inline(always)]
    unsafe fn run<T: Target>(call: &Self::Arguments) {
        // SAFETY: the caller passes the vectors, and room for their sums.
        unsafe {
            for (index, vectors) in (*call.vectors).chunks(T::PANEL_VECTORS).enumerate() {
                let out = call.out.add(index * T::PANEL_VECTORS);
                match *vectors {
                    [a] => Self::tile::<T, 1>(call, [a], out),
                    [a, b] => Self::tile::<T, 2>(call, [a, b], out),
                    [a, b, c] if T::PANEL_VECTORS > 2 => Self::tile::<T, 3>(call, [a, b, c], out),
                    [a, b, c, d] if T::PANEL_VECTORS > 2 => Self::tile::<T, 4>(call, [a, b, c, d], out),
                    _ => unreachable!("a panel has up to four vectors"),
                }
            }
        }
    }
}

impl<S: Stored> Dotting<S> {
    #[inline(always)]
    unsafe fn tile<T: Target, const COUNT: usize>(
        call: &Dot<S::Wide>,
        mut vectors: [*const S::Wide; COUNT],
        out: *mut [S::Wide; DOT_ROWS],
    ) {
        let lanes = S::Vector::<T>::LANES;
        let (whole, rest) = (call.run / lanes * lanes, call.run % lanes);
        // SAFETY: the caller passes every run of each row, and as many elements in each vector.
        unsafe {
            let zero = S::Vector::<T>::splat(Default::default());
            let (mut sums, mut factors) = ([[zero; DOT_ROWS]; COUNT], [zero; COUNT]);
            for &offset in &*call.run_offsets {
                let rows = call.rows.map(|row| row.cast::<S>().wrapping_offset(offset));
                for k in (0..whole).step_by(lanes) {
                    for index in 0..COUNT {
                        factors[index] = Vector::load(vectors[index].add(k));
                    }
                    for (row, start) in rows.into_iter().enumerate() {
                        add_products(&mut sums, row, factors, S::load::<T>(start.add(k)));
                    }
                }
                if rest > 0 {
                    for index in 0..COUNT {
                        factors[index] = Vector::load_first(vectors[index].add(whole), rest);
                    }
                    for (row, start) in rows.into_iter().enumerate() {
                        add_products(&mut sums, row, factors, S::load_first::<T>(start.add(whole), rest));
                    }
                }
                vectors = vectors.map(|vector| vector.wrapping_add(call.run));
            }
            for (index, sums) in sums.into_iter().enumerate() {
                out.add(index).write(Vector::sums(sums));
            }
        }
    }
}

#[inline(always)]
unsafe fn add_products<V: Vector, const COUNT: usize>(
    sums: &mut [[V; DOT_ROWS]; COUNT],
    row: usize,
    factors: [V; COUNT],
    elements: V,
) {
    for index in 0..COUNT {
        // SAFETY: the caller has the vector.
        sums[index][row] = unsafe { sums[index][row].add_product(factors[index], elements) };
    }
}
