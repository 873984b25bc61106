//! Kernels on vectors. Each needs a processor that has the instruction set.

use num_traits::{Float, One, Zero};
use pjrt_simd::Target;

use super::simd::{Factor, Simd, for_registers};
use crate::Element;
use crate::matrix::Matrix;

/// Independent sums, which hide the latency of an addition.
const CHAINS: usize = 4;

#[inline(always)]
pub unsafe fn scale<T: Element, A: Target>(factor: T, x: Matrix<T>) {
    assert!(x.columns() == 1);
    // SAFETY: it stays within the vector.
    unsafe {
        let factor = Factor::<T, A>::new(factor);
        for_registers!(at, count in 0..x.rows() => {
            Simd::load(x.address(at, 0), count).times(factor).store(x.address(at, 0), count);
        });
    }
}

/// With no care for overflow or underflow.
#[inline(always)]
pub unsafe fn sum_of_squares<T: Element, A: Target>(x: Matrix<T>) -> T::Real {
    assert!(x.columns() == 1);
    let length = Simd::<T, A>::LENGTH;
    let whole = x.rows() - x.rows() % (CHAINS * length);
    // SAFETY: it stays within the vector.
    unsafe {
        let mut sums = [Simd::<T, A>::zero(); CHAINS];
        for at in (0..whole).step_by(CHAINS * length) {
            for (chain, sum) in sums.iter_mut().enumerate() {
                let values = Simd::load(x.address(at + chain * length, 0), length);
                *sum = sum.add_lane_products(values, values);
            }
        }
        let mut sum = sums[0].add(sums[1]).add(sums[2].add(sums[3]));
        for_registers!(at, count in whole..x.rows() => {
            let values = Simd::load(x.address(at, 0), count);
            sum = sum.add_lane_products(values, values);
        });
        sum.sum()
    }
}

/// The first element with the greatest `abs1`. NaNs are passed over.
#[inline(always)]
#[allow(clippy::extra_unused_type_parameters)]
pub unsafe fn argmax<T: Element, A: Target>(x: Matrix<T>) -> usize {
    const GROUP: usize = 16;
    assert!(x.columns() == 1);
    // SAFETY: a column is contiguous, and nothing writes it during this call.
    let elements = unsafe { std::slice::from_raw_parts(x.address(0, 0), x.rows()) };
    let mut best = 0;
    let mut greatest = T::Real::zero();
    for (index, group) in elements.chunks(GROUP).enumerate() {
        // Few groups hold a new maximum, and this test is vectorised.
        if let Ok(whole) = <&[T; GROUP]>::try_from(group)
            && !whole.iter().fold(false, |any, value| any | (value.abs1() > greatest))
        {
            continue;
        }
        for (within, value) in group.iter().enumerate() {
            let is_greater = value.abs1() > greatest;
            best = std::hint::select_unpredictable(is_greater, index * GROUP + within, best);
            greatest = if is_greater { value.abs1() } else { greatest };
        }
    }
    best
}

/// `x, y = c x + s y, c y - s x`.
#[inline(always)]
pub unsafe fn rotate<T: Element, A: Target>(cosine: T::Real, sine: T::Real, x: Matrix<T>, y: Matrix<T>) {
    assert!(x.columns() == 1 && y.columns() == 1 && x.rows() == y.rows());
    let whole = x.rows() - x.rows() % Simd::<T, A>::LENGTH;
    // SAFETY: it stays within the vectors.
    unsafe {
        let [c, s, minus_s] = [Simd::<T, A>::splat(cosine), Simd::splat(sine), Simd::splat(-sine)];
        for_registers!(at, count in 0..whole => {
            let first = Simd::load(x.address(at, 0), count);
            let second = Simd::load(y.address(at, 0), count);
            Simd::zero().add_lane_products(c, first).add_lane_products(s, second).store(x.address(at, 0), count);
            Simd::zero().add_lane_products(c, second).add_lane_products(minus_s, first).store(y.address(at, 0), count);
        });
    }
    // The next rotation reads these at once, and would wait for a masked store.
    for at in whole..x.rows() {
        let first = x.at(at);
        x.put(at, first.times(cosine) + y.at(at).times(sine));
        y.put(at, y.at(at).times(cosine) - first.times(sine));
    }
}

/// `Σ weight / (pole - at)` and its derivative.
#[derive(Clone, Copy, Default)]
pub struct SecularSums<R> {
    pub value: R,
    pub slope: R,
}

#[inline(always)]
pub unsafe fn secular_sums<T: Element, A: Target>(
    poles: Matrix<T::Real>,
    weights: Matrix<T::Real>,
    at: T::Real,
) -> SecularSums<T::Real> {
    assert!(poles.columns() == 1 && weights.columns() == 1 && poles.rows() == weights.rows());
    let length = Simd::<T::Real, A>::LENGTH;
    let whole = poles.rows() - poles.rows() % length;
    // SAFETY: it stays within the vectors.
    let mut sums = unsafe {
        let mut value = Simd::<T::Real, A>::zero();
        let mut slope = value;
        for first in (0..whole).step_by(length) {
            let distance = Simd::load(poles.address(first, 0), length).add(Simd::splat(-at));
            let inverse = Simd::splat(T::Real::one()).zip(distance, |a, b| a / b);
            let term = Simd::zero().add_lane_products(Simd::load(weights.address(first, 0), length), inverse);
            value = value.add(term);
            slope = slope.add_lane_products(term, inverse);
        }
        SecularSums { value: value.sum(), slope: slope.sum() }
    };
    for index in whole..poles.rows() {
        let inverse = T::Real::one() / (poles.at(index) - at);
        sums.value += weights.at(index) * inverse;
        sums.slope += weights.at(index) * inverse * inverse;
    }
    sums
}

/// The shifts that [`count_below`] takes: enough to hide the latency of a division.
pub const COUNTED_SHIFTS: usize = 32;

/// Replaces each shift by the number of squared singular values below it. The columns of `squares` are the squares of
/// a bidiagonal matrix's two diagonals.
#[inline(always)]
#[allow(clippy::extra_unused_type_parameters)]
pub unsafe fn count_below<T: Element, A: Target>(squares: Matrix<T::Real>, shifts: Matrix<T::Real>) {
    let one = T::Real::one();
    let zero = T::Real::zero();
    let negated: [_; COUNTED_SHIFTS] = std::array::from_fn(|lane| -shifts.at(lane));
    let mut carried = negated;
    let mut counts = [zero; COUNTED_SHIFTS];
    for i in 0..squares.rows() {
        let [diagonal, beside] = [squares.get(i, 0), squares.get(i, 1)];
        for lane in 0..COUNTED_SHIFTS {
            let pivot = diagonal + carried[lane];
            counts[lane] += if pivot < zero { one } else { zero };
            // After a zero pivot comes an infinite one, and the limit of the quotient is 1.
            let quotient = carried[lane] / pivot;
            carried[lane] = if quotient.is_nan() { one } else { quotient } * beside + negated[lane];
        }
    }
    for (lane, count) in counts.into_iter().enumerate() {
        shifts.put(lane, count);
    }
}
