//! Hermitian eigenvalues and singular values: reduce to two diagonals, divide and conquer, and transform back.
//!
//! The two diagonals are real, and are held in `f64` for every element type. Only vectors have the type's precision.

mod bidiagonal;
mod bisection;
mod divide;
mod eigh;
mod iteration;
mod merge;
mod secular;
mod svd;
mod tridiagonal;

pub use svd::SingularVectors;

use crate::Real;
use crate::element::hypot;
use crate::matrix::Matrix;

/// A symmetric tridiagonal or upper bidiagonal matrix. A bidiagonal one with as many `e` as `d` has one more column
/// than it has rows.
#[derive(Clone, Copy)]
struct Diagonals<'a> {
    d: Matrix<'a, f64>,
    e: Matrix<'a, f64>,
}

impl Diagonals<'_> {
    /// The square block of rows `start..end`.
    fn block(self, start: usize, end: usize) -> Self {
        Self { d: self.d.slice(start..end), e: self.e.slice(start..end - 1) }
    }

    fn largest(self) -> f64 {
        largest(self.d).max(largest(self.e))
    }

    /// Scales by a power of two so that the largest element is about 1, and returns the factor that undoes it.
    fn normalise(self) -> f64 {
        const EXPONENT: u64 = 0x7ff << 52;
        let scale = f64::from_bits(self.largest().to_bits() & EXPONENT).max(f64::MIN_POSITIVE);
        let inverse = scale.recip();
        self.d.update(|value| value * inverse);
        self.e.update(|value| value * inverse);
        scale
    }

    fn reverse(self) {
        self.d.reverse_rows();
        self.e.reverse_rows();
    }
}

/// The rotation for which `cosine × f + sine × g = length` and `cosine × g - sine × f = 0`.
#[derive(Clone, Copy)]
struct Givens {
    cosine: f64,
    sine: f64,
    length: f64,
}

impl Givens {
    #[inline(always)]
    fn new(f: f64, g: f64) -> Self {
        let length = hypot(f, g);
        if length > f64::tiny() { Self { cosine: f / length, sine: g / length, length } } else { Self::of_tiny(f, g) }
    }

    /// A subnormal length has too few digits to divide by.
    #[cold]
    fn of_tiny(f: f64, g: f64) -> Self {
        if g == 0.0 {
            return Self { cosine: 1.0, sine: 0.0, length: f };
        }
        let scaled = Self::new(f / f64::tiny(), g / f64::tiny());
        Self { length: scaled.length * f64::tiny(), ..scaled }
    }
}

/// The greatest magnitude in a finite vector.
fn largest(x: Matrix<f64>) -> f64 {
    (0..x.rows()).fold(0.0, |largest, i| if x.at(i).abs() > largest { x.at(i).abs() } else { largest })
}

/// The greatest relative error of rounding.
fn roundoff<R: Real>() -> f64 {
    R::epsilon().wide() / 2.0
}

/// Sorts values, and with them the columns of the matrices.
fn sort<R: Real>(values: Matrix<f64>, vectors: &[Matrix<R>], comes_before: impl Fn(f64, f64) -> bool) {
    // Selection moves each column once, which outweighs its comparisons.
    for i in 0..values.rows() {
        let mut best = i;
        let mut best_value = values.at(i);
        for j in i + 1..values.rows() {
            if comes_before(values.at(j), best_value) {
                best = j;
                best_value = values.at(j);
            }
        }
        if best != i {
            values.swap_rows(i, best);
            for matrix in vectors {
                matrix.swap_columns(i, best);
            }
        }
    }
}
