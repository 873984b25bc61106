//! Norms that neither overflow nor underflow, and the scaling of a matrix into a safe range.

use num_traits::{Float, One, Zero};

use crate::matrix::Matrix;
use crate::{Context, Element, Real};

/// The greatest magnitude of a real or imaginary part, or `None` if one is NaN or infinite.
pub fn largest<T: Element>(a: Matrix<T>) -> Option<T::Real> {
    let mut largest = T::Real::zero();
    let mut is_finite = true;
    for column in 0..a.columns() {
        for row in 0..a.rows() {
            let value = a.get(row, column);
            for part in &[value.re(), value.im()][..T::PARTS] {
                is_finite &= part.is_finite();
                if part.abs() > largest {
                    largest = part.abs();
                }
            }
        }
    }
    is_finite.then_some(largest)
}

/// Scales a matrix by a power of two, if products of its elements could leave the range. Returns the factor, or `None`
/// if an element is not finite.
pub fn scale_into_range<T: Element>(a: Matrix<T>) -> Option<T::Real> {
    let largest = largest(a)?;
    let low = T::Real::min_positive_value().sqrt() / T::Real::epsilon();
    let target = largest.max(low).min(low.recip());
    if largest.is_zero() || target == largest {
        return Some(One::one());
    }
    let factor = (target / largest).log2().round().exp2();
    a.update(|value| value.times(factor));
    Some(factor)
}

/// NaN in every part.
pub fn nan<T: Element>() -> T {
    T::from_parts(Float::nan(), Float::nan())
}

impl<T: Element> Context<'_, T> {
    /// The Euclidean norm of a vector. It is NaN if an element is not finite.
    pub(crate) fn norm(&self, x: Matrix<T>) -> T::Real {
        let square = self.kernels.sum_of_squares(x);
        if square > Real::tiny() && square.is_finite() {
            return square.sqrt();
        }
        let Some(largest) = largest(x) else { return Float::nan() };
        if largest.is_zero() {
            return largest;
        }
        let mut sum = T::Real::zero();
        for index in 0..x.rows() {
            sum += x.at(index).over(largest).abs2();
        }
        largest * sum.sqrt()
    }
}
