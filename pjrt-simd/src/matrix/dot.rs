//! Inner products of one vector with several, for a matrix that is contiguous along the sum.

use std::marker::PhantomData;

use crate::target::{Routine, Target, Vector};

/// The rows that one call takes.
pub const DOT_ROWS: usize = 4;

/// The arguments of `out[row] = Σ vector[k] × rows[row][k]`, for `k` below `depth`.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Dot<E> {
    pub vector: *const E,
    pub rows: [*const E; DOT_ROWS],
    pub depth: usize,
    pub out: *mut [E; DOT_ROWS],
}

pub struct Dotting<V>(PhantomData<V>);

impl<V: Vector> Routine for Dotting<V> {
    type Arguments = Dot<V::Element>;

    #[inline(always)]
    unsafe fn run<T: Target>(&Dot { vector, rows, depth, out }: &Self::Arguments) {
        // SAFETY: the caller passes `depth` elements in the vector and in each row.
        unsafe {
            let (mut sums, mut k) = ([[V::splat(Default::default()); 2]; DOT_ROWS], 0);
            while k + 2 * V::LANES <= depth {
                for half in 0..2 {
                    let factor = V::load(vector.add(k));
                    for (sums, row) in sums.iter_mut().zip(rows) {
                        sums[half] = sums[half].add_product(factor, V::load(row.add(k)));
                    }
                    k += V::LANES;
                }
            }
            for (index, [low, high]) in sums.into_iter().enumerate() {
                let mut sum = low.add(high).sum();
                for k in k..depth {
                    sum = sum + vector.add(k).read() * rows[index].add(k).read();
                }
                (*out)[index] = sum;
            }
        }
    }
}
