//! Braman, Byers and Mathias's aggressive early deflation.
//!
//! The Schur form of a window at the end of the block turns the one element that ties it to the rest into a column, the
//! spike. Where that is negligible an eigenvalue has converged, and the window's other eigenvalues are good shifts.

use std::ops::Range;

use num_traits::{Float, Zero};

use super::{Schur, Shifts, block_order_before, eigenvalue};
use crate::matrix::Matrix;
use crate::scratch::scratch;
use crate::{Context, Element, Result, Side, Transpose};

#[derive(Default)]
pub struct Found {
    pub deflated: usize,
    pub shift_pairs: usize,
}

impl<T: Element> Context<'_, T> {
    /// The window is smaller than the block. Fills the front of `shifts`.
    pub(super) fn deflate_early(
        &self,
        schur: Schur<T>,
        block: &Range<usize>,
        window: usize,
        floor: T::Real,
        shifts: &mut [Shifts<T::Real>],
    ) -> Result<Found> {
        let h = schur.h;
        let top = block.end - window;
        let inside = top..block.end;
        let tie = h.get(top, top - 1);
        // The window is bordered by the spike's column, and a row of zeros to make it square.
        scratch!(bordered: T, window + 1, window + 1);
        scratch!(v: T, window, window);
        let t = bordered.part(1.., 1..);
        bordered.fill(T::zero());
        t.copy_from(h.part(inside.clone(), inside.clone()));
        v.set_identity();
        let inner = Schur { h: t, z: v, wants_form: true };
        if !self.hessenberg_qr(inner, 0..window)? {
            return Ok(Found::default());
        }
        let kept = self.sort_out_converged(inner, tie.abs1(), floor)?;
        let found = Found { deflated: window - kept, shift_pairs: pair_shifts(t.part(..kept, ..kept), shifts) };
        if found.deflated == 0 {
            return Ok(found);
        }

        for i in 0..kept {
            bordered.set(i + 1, 0, tie * v.get(0, i).conj());
        }
        scratch!(tau: T, window, 1);
        self.hessenberg(bordered, 0..kept + 1, tau)?;
        self.apply_q(
            Side::Right,
            Transpose::No,
            bordered.part(1..=kept, ..kept),
            tau.slice(..kept),
            v.part(.., ..kept),
        )?;
        bordered.clear_below(1);
        h.part(inside.clone(), top - 1..block.end).copy_from(bordered.slice(1..));

        let reach = schur.reach(block);
        for columns in [h.part(reach.start..top, inside.clone()), schur.z.part(.., inside.clone())] {
            scratch!(old: T, columns.rows(), window);
            old.copy_from(columns);
            self.multiply(columns, old.plain(), v.plain())?;
        }
        let rows = h.part(inside, block.end..reach.end);
        scratch!(old: T, window, rows.columns());
        old.copy_from(rows);
        self.multiply(rows, v.adjoint(), old.plain())?;
        Ok(found)
    }

    /// Moves the blocks that have not converged to the top of the window, and returns their rows.
    fn sort_out_converged(&self, window: Schur<T>, tie: T::Real, floor: T::Real) -> Result<usize> {
        let Schur { h: t, z: v, .. } = window;
        let mut kept = 0;
        let mut end = t.rows();
        while kept < end {
            let order = block_order_before(t, end);
            let mut start = end - order;
            let spike = tie * v.get(0, start).abs1().max(v.get(0, end - 1).abs1());
            let size = eigenvalue(t, start).abs1();
            if spike <= floor.max(T::Real::epsilon() * if size.is_zero() { tie } else { size }) {
                end = start;
                continue;
            }
            while start > kept {
                let above = block_order_before(t, start);
                if !self.exchange_blocks(window, start - above, above, order)? {
                    return Ok(end);
                }
                start -= above;
            }
            kept += order;
        }
        Ok(end)
    }
}

/// Pairs up the eigenvalues of a Schur form, from the top, and returns the number of pairs.
fn pair_shifts<T: Element>(t: Matrix<T>, shifts: &mut [Shifts<T::Real>]) -> usize {
    let mut count = 0;
    let mut single = None;
    let mut k = 0;
    while k < t.rows() && count < shifts.len() {
        let value = eigenvalue(t, k);
        k += 1;
        let partner = if !T::IS_COMPLEX && !value.im.is_zero() {
            k += 1;
            value.conj()
        } else if let Some(earlier) = single.take() {
            earlier
        } else {
            single = Some(value);
            continue;
        };
        shifts[count] = [value, partner];
        count += 1;
    }
    count
}
