//! The secular equation `1 + Σ weight[j] / (pole[j] - λ) = 0`, whose roots are the eigenvalues of a diagonal matrix
//! plus one of rank one.
//!
//! A root is found as an offset from its nearer pole, so that its distance to every pole has full relative accuracy.

use crate::matrix::Matrix;
use crate::{Context, Result};

/// After so many steps of interpolation only bisection is used. Three or four are usual.
const INTERPOLATIONS: usize = 24;
/// Bisection then reaches any `f64` within so many steps in all.
const MOST_STEPS: usize = 200;
/// A term of the equation, over all steps, takes about as long as so many multiply-adds of a matmul.
const TERM_COST: usize = 100;

#[derive(Clone, Copy)]
pub struct Secular<'a> {
    /// Increasing.
    pub values: Matrix<'a, f64>,
    /// Positive.
    pub weights: Matrix<'a, f64>,
    /// Whether the poles are the squares of the values, as for singular values.
    pub is_squared: bool,
}

impl Secular<'_> {
    /// A difference of two poles.
    #[inline(always)]
    fn gap(self, value: f64, origin: f64) -> f64 {
        if self.is_squared { (value - origin) * (value + origin) } else { value - origin }
    }
}

/// The root of `c x² - a x + b` that lies between the two poles of the model, or else beyond both.
fn model_root(a: f64, b: f64, c: f64, is_beyond: bool) -> f64 {
    let root = (a * a - 4.0 * b * c).abs().sqrt();
    let root = if is_beyond { root } else { -root };
    if (a >= 0.0) == is_beyond { (a + root) / (2.0 * c) } else { 2.0 * b / (a - root) }
}

impl Context<'_, f64> {
    /// Writes the roots, or their square roots if the poles are squares, and `distances[j, i] = pole[j] - root[i]`.
    ///
    /// Then sets `numerators` to the square roots of the weights for which those roots are exact. Gu and Eisenstat
    /// showed that vectors made from them are orthogonal.
    pub(super) fn solve_secular(
        &self,
        equation: Secular,
        roots: Matrix<f64>,
        distances: Matrix<f64>,
        numerators: Matrix<f64>,
    ) -> Result {
        let values = equation.values;
        let k = values.rows();
        self.split(k, 1, TERM_COST * k * k, |context, range| {
            for i in range {
                roots.put(i, context.secular_root(equation, i, distances.column(.., i)));
            }
            Ok(())
        })?;
        for j in 0..k {
            numerators.put(j, distances.get(j, j));
        }
        for i in 0..k {
            let origin = values.at(i);
            for range in [0..i, i + 1..k] {
                let [products, distances, values] =
                    [numerators.slice(range.clone()), distances.column(range.clone(), i), values.slice(range)];
                for j in 0..products.rows() {
                    products.put(j, products.at(j) * (distances.at(j) / equation.gap(values.at(j), origin)));
                }
            }
        }
        numerators.update(|product| product.abs().sqrt());
        Ok(())
    }

    fn secular_root(&self, equation: Secular, i: usize, poles: Matrix<f64>) -> f64 {
        let Secular { values, weights, .. } = equation;
        let k = values.rows();
        let centre_on = |origin: usize| {
            let origin = values.at(origin);
            poles.map_from(values, |value| equation.gap(value, origin));
        };
        let finish = |origin: usize, offset: f64| {
            poles.update(|pole| pole - offset);
            let value = values.at(origin);
            if equation.is_squared { (value * value + offset).sqrt() } else { value + offset }
        };
        centre_on(i);
        if k == 1 {
            return finish(0, weights.at(0));
        }

        // Each step models the equation by a constant and the two poles nearest to the root.
        let is_last = i + 1 == k;
        let right = if is_last { i } else { i + 1 };
        let left = right - 1;
        let evaluate = |at: f64| {
            let below = self.kernels.secular_sums(poles.slice(..right), weights.slice(..right), at);
            [below, self.kernels.secular_sums(poles.slice(right..), weights.slice(right..), at)]
        };
        let width = if is_last { (0..k).map(|j| weights.at(j)).sum() } else { poles.at(right) };
        let middle = width / 2.0;
        let [below, above] = evaluate(middle);
        let at_middle = 1.0 + below.value + above.value;
        let constant =
            at_middle - weights.at(left) / (poles.at(left) - middle) - weights.at(right) / (poles.at(right) - middle);
        let mut origin = i;
        let [mut low, mut high] = [0.0, middle];
        if at_middle < 0.0 && is_last {
            [low, high] = [middle, width * (1.0 + 4.0 * f64::EPSILON)];
        } else if at_middle < 0.0 {
            origin = right;
            centre_on(origin);
            [low, high] = [-middle, 0.0];
        }
        let a = constant * (poles.at(left) + poles.at(right)) + weights.at(left) + weights.at(right);
        let b = weights.at(left) * poles.at(right) + weights.at(right) * poles.at(left);
        let mut offset = model_root(a, b, constant, is_last);
        if !(low <= offset && offset <= high) || offset == 0.0 {
            offset = (low + high) / 2.0;
        }

        // Li's two models: one keeps the nearer pole's true weight, and the "middle way" fits both weights.
        let mut fits_both = is_last;
        let mut previous = 0.0_f64;
        for step in 0..MOST_STEPS {
            let [below, above] = evaluate(offset);
            let value = 1.0 + below.value + above.value;
            let slope = below.slope + above.slope;
            let noise = 1.0 + 4.0 * (below.value.abs() + above.value.abs()) + offset.abs() * slope;
            if value.abs() <= f64::EPSILON / 2.0 * noise {
                break;
            }
            *(if value < 0.0 { &mut low } else { &mut high }) = offset;
            if !is_last && value * previous > 0.0 && value.abs() > previous.abs() / 10.0 {
                fits_both = !fits_both;
            }
            previous = value;
            let to_left = poles.at(left) - offset;
            let to_right = poles.at(right) - offset;
            let constant = if fits_both {
                value - to_left * below.slope - to_right * above.slope
            } else {
                let [near, far] = if origin == left { [to_left, to_right] } else { [to_right, to_left] };
                value - far * slope - (near - far) * weights.at(origin) / (near * near)
            };
            let a = (to_left + to_right) * value - to_left * to_right * slope;
            let mut next = offset + model_root(a, to_left * to_right * value, constant, is_last);
            if next == offset {
                break;
            }
            if step >= INTERPOLATIONS || !(low < next && next < high) {
                next = bisect(low, high);
            }
            if !(low < next && next < high) {
                break;
            }
            offset = next;
        }
        finish(origin, offset)
    }
}

/// A root can be very close to its pole, at 0, so a wide interval is halved in its exponent.
fn bisect(low: f64, high: f64) -> f64 {
    let near = low.abs().min(high.abs());
    let far = low.abs().max(high.abs());
    let magnitude = if near == 0.0 {
        far / 16.0
    } else if far > 4.0 * near {
        near.sqrt() * far.sqrt()
    } else {
        (near + far) / 2.0
    };
    magnitude.copysign(low + high)
}
