//! One block of a product, as inner products that read `rhs` once and in order.

use pjrt_simd::matrix::{DOT_ROWS, Dot};

use super::axes::{LHS, OUT, RHS};
use super::{Block, Element, Multiplication};
use crate::scratch::Scratch;

impl<E: Element> Multiplication<E> {
    /// # Safety
    /// The block's addresses are valid, it spans all of `k`, and nothing else uses its part of the result.
    pub(super) unsafe fn dots(&self, block: &Block<E>) {
        let dot = self.kernels.dot.expect("the method has its routine");
        let (depth, step) = (self.k.count, self.k.minor_stride(LHS));
        let mut scratch = Scratch::new(if step == 1 { 0 } else { block.m.len() * Scratch::room::<E>(depth) });
        // SAFETY: the offsets stay within the arrays, and the scratch memory has room for each row.
        unsafe {
            let mut vectors = [(block.lhs, block.out); DOT_ROWS];
            for (vector, row) in vectors.iter_mut().zip(block.m.clone()) {
                *vector = (block.lhs.offset(self.m.offset(LHS, row)), block.out.offset(self.m.offset(OUT, row)));
                if step != 1 {
                    let copy = scratch.take::<E>(depth);
                    (0..depth).for_each(|k| copy.add(k).write(vector.0.offset(k as isize * step).read()));
                    vector.0 = copy;
                }
            }
            // Each of the rows in a call runs through its own part of the block, which makes long streams.
            let quarter = block.n.len().div_ceil(DOT_ROWS);
            for first in block.n.start..block.n.start + quarter {
                let columns: [usize; DOT_ROWS] = std::array::from_fn(|i| (first + i * quarter).min(block.n.end - 1));
                let rows = columns.map(|column| block.rhs.offset(self.n.offset(RHS, column)));
                for &(vector, out) in &vectors[..block.m.len()] {
                    let mut sums = [E::default(); DOT_ROWS];
                    dot(&Dot { vector, rows, depth, out: &raw mut sums });
                    columns
                        .into_iter()
                        .zip(sums)
                        .for_each(|(column, sum)| out.offset(self.n.offset(OUT, column)).write(sum));
                }
            }
        }
    }
}
