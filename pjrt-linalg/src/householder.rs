//! Householder reflectors `H = I - tau v vᴴ` in LAPACK's form: making one, and applying one or a block of them.

use num_traits::{Float, Zero};

use crate::context::blocks;
use crate::matmul::{COLUMN_UNIT, LEVEL2_COST, ROW_UNIT};
use crate::matrix::{Matrix, Operand};
use crate::scaling::{largest, nan};
use crate::scratch::scratch;
use crate::{Context, Element, Real, Result, Side, Transpose};

/// Reflectors are applied one at a time to fewer vectors than this, or to fewer elements than the next.
const BLOCKED_VECTORS: usize = 12;
const BLOCKED_ELEMENTS: usize = 48 * 48;
/// Vectors up to this length are handled by plain loops.
const SCALAR: usize = 4;

/// How many reflectors to gather for a matrix with so many vectors to reflect.
pub fn block_size(vectors: usize) -> usize {
    match vectors {
        0..96 => 16,
        96..768 => 32,
        _ => 64,
    }
}

/// Whether to gather reflectors into blocks, for so many vectors of this length.
pub fn repays_blocks(length: usize, vectors: usize) -> bool {
    vectors >= BLOCKED_VECTORS && length * vectors >= BLOCKED_ELEMENTS
}

/// The scalars of the reflector for which `Hᴴ x = beta e₁`.
pub struct Reflection<T: Element> {
    pub beta: T::Real,
    pub tau: T,
    /// What turns the tail of `x` into that of `v`.
    pub factor: T,
}

impl<T: Element> Reflection<T> {
    /// From the first element of `x` and its norm.
    #[inline(always)]
    pub fn new(alpha: T, norm: T::Real) -> Self {
        let beta = -norm.copysign(alpha.re());
        let difference = alpha - T::from_real(beta);
        Self { beta, tau: -difference.over(beta), factor: T::one().divide(difference) }
    }
}

/// Writes out the reflectors that lie below the diagonal of `stored`, with their ones and zeros.
pub fn unpack<T: Element>(v: Matrix<T>, stored: Matrix<T>) {
    for j in 0..v.columns() {
        v.column(..j, j).fill(T::zero());
        v.set(j, j, T::one());
        v.column(j + 1.., j).copy_from(stored.column(j + 1.., j));
    }
}

impl<T: Element> Context<'_, T> {
    /// LAPACK's `larfg`. Overwrites `x` with the real `beta` and then the tail of `v`, and returns `tau`.
    pub(crate) fn make_reflector(&self, x: Matrix<T>) -> T {
        let tail = x.slice(1..);
        let is_short = x.rows() <= SCALAR;
        let tail_square = if is_short {
            (0..tail.rows()).fold(T::Real::zero(), |sum, i| sum + tail.at(i).abs2())
        } else {
            self.kernels.sum_of_squares(tail)
        };
        let square = tail_square + x.at(0).abs2();
        if !(tail_square > Real::tiny() && square.is_finite()) {
            return self.make_scaled_reflector(x);
        }
        let Reflection { beta, tau, factor } = Reflection::new(x.at(0), square.sqrt());
        x.put(0, T::from_real(beta));
        if is_short {
            tail.update(|value| value * factor);
        } else {
            self.kernels.scale(factor, tail);
        }
        tau
    }

    /// For a vector whose tail is zero, or whose squares leave the range.
    fn make_scaled_reflector(&self, x: Matrix<T>) -> T {
        if x.at(0).im().is_zero() && (1..x.rows()).all(|i| x.at(i).is_zero()) {
            return T::zero();
        }
        let Some(scale) = largest(x) else {
            x.fill(nan());
            return nan();
        };
        x.update(|value| value.over(scale));
        let Reflection { beta, tau, factor } = Reflection::new(x.at(0), self.kernels.sum_of_squares(x).sqrt());
        x.put(0, T::from_real(beta * scale));
        x.slice(1..).update(|value| value * factor);
        tau
    }

    /// `C = H C` or `C = C H`. The first element of `v` stands for a one: it is replaced, and then put back.
    pub(crate) fn reflect(&self, side: Side, tau: T, v: Matrix<T>, c: Matrix<T>) -> Result {
        if tau.is_zero() || c.is_empty() {
            return Ok(());
        }
        let first = v.at(0);
        v.put(0, T::one());
        let work = 2 * LEVEL2_COST * c.rows() * c.columns();
        match side {
            Side::Left if c.rows() <= SCALAR => {
                for j in 0..c.columns() {
                    let factor = tau * (1..c.rows()).fold(c.get(0, j), |sum, i| sum + v.at(i).conj() * c.get(i, j));
                    for i in 0..c.rows() {
                        c.subtract(i, j, factor * v.at(i));
                    }
                }
            }
            Side::Left => self.split(c.columns(), COLUMN_UNIT, work, |context, columns| {
                context.kernels.reflect_left(tau, v, c.part(.., columns));
                Ok(())
            })?,
            Side::Right => self.split(c.rows(), ROW_UNIT, work, |context, rows| {
                context.kernels.reflect_right(tau, v, c.slice(rows));
                Ok(())
            })?,
        }
        v.put(0, first);
        Ok(())
    }

    /// Fills column `j` of the upper triangular `T` of `H₀ H₁ … = I - V T Vᴴ`, given `V[.., ..j]ᴴ v`.
    pub(crate) fn extend_block_factor(&self, t: Matrix<T>, j: usize, tau: T, overlaps: Operand<T>) {
        t.column(.., j).fill(T::zero());
        self.kernels.gemv(-tau, t.part(.., ..j), overlaps, t.column(.., j));
        t.set(j, j, tau);
    }

    /// Applies `H₀ H₁ …` or its adjoint, for reflectors that have been unpacked.
    pub(crate) fn reflect_block(
        &self,
        side: Side,
        transpose: Transpose,
        v: Matrix<T>,
        tau: Matrix<T>,
        c: Matrix<T>,
    ) -> Result {
        if c.is_empty() {
            return Ok(());
        }
        let k = v.columns();
        scratch!(t: T, k, k);
        scratch!(gram: T, k, k);
        self.multiply(gram, v.adjoint(), v.plain())?;
        for j in 0..k {
            self.extend_block_factor(t, j, tau.at(j), gram.column(..j, j).plain());
        }
        self.apply_block(side, transpose, v, t, c)
    }

    /// Applies `I - V T Vᴴ` or its adjoint.
    pub(crate) fn apply_block(
        &self,
        side: Side,
        transpose: Transpose,
        v: Matrix<T>,
        t: Matrix<T>,
        c: Matrix<T>,
    ) -> Result {
        self.check_stop()?;
        let k = v.columns();
        let t = t.read_as(transpose);
        let work = (c.rows() * c.columns()).saturating_mul(2 * k);
        match side {
            Side::Left => self.split(c.columns(), COLUMN_UNIT, work, |context, columns| {
                let c = c.part(.., columns);
                scratch!(overlaps: T, k, c.columns());
                scratch!(weights: T, k, c.columns());
                context.multiply(overlaps, v.adjoint(), c.plain())?;
                context.multiply(weights, t, overlaps.plain())?;
                context.subtract_product(c, v.plain(), weights.plain())
            }),
            Side::Right => self.split(c.rows(), ROW_UNIT, work, |context, rows| {
                let c = c.slice(rows);
                scratch!(overlaps: T, c.rows(), k);
                scratch!(weights: T, c.rows(), k);
                context.multiply(overlaps, c.plain(), v.plain())?;
                context.multiply(weights, overlaps.plain(), t)?;
                context.subtract_product(c, weights.plain(), v.adjoint())
            }),
        }
    }

    /// Applies `Q = H₀ H₁ …` or its adjoint, for the reflectors below the diagonal of `stored`.
    pub(crate) fn apply_q(
        &self,
        side: Side,
        transpose: Transpose,
        stored: Matrix<T>,
        tau: Matrix<T>,
        c: Matrix<T>,
    ) -> Result {
        if c.is_empty() {
            return Ok(());
        }
        let length = stored.rows();
        let vectors = if side == Side::Left { c.columns() } else { c.rows() };
        let size = if repays_blocks(length, vectors) { block_size(vectors) } else { 1 };
        scratch!(space: T, length, size);
        let apply = |block: std::ops::Range<usize>| {
            let v = space.part(block.start.., ..block.len());
            unpack(v, stored.part(block.start.., block.clone()));
            let c = if side == Side::Left { c.slice(block.start..) } else { c.part(.., block.start..) };
            if block.len() > 1 {
                return self.reflect_block(side, transpose, v, tau.slice(block), c);
            }
            let tau = tau.at(block.start);
            self.reflect(side, if transpose == Transpose::No { tau } else { tau.conj() }, v, c)
        };
        let mut order = blocks(0..tau.rows(), size);
        if (side == Side::Left) == (transpose == Transpose::No) {
            order.rev().try_for_each(apply)
        } else {
            order.try_for_each(apply)
        }
    }
}
