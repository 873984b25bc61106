//! The special functions of CHLO that `libm` lacks, from their series.

use std::f64::consts::{FRAC_2_SQRT_PI, PI};

/// The Bernoulli numbers B2, B4 and so on.
const BERNOULLI: [f64; 8] =
    [1.0 / 6.0, -1.0 / 30.0, 1.0 / 42.0, -1.0 / 30.0, 5.0 / 66.0, -691.0 / 2730.0, 7.0 / 6.0, -3617.0 / 510.0];

/// From here on, an asymptotic series is as exact as `f64`.
const ASYMPTOTIC: f64 = 25.0;

pub(super) fn digamma(mut x: f64) -> f64 {
    if x < 0.0 {
        return if x == x.floor() { f64::NAN } else { digamma(1.0 - x) - PI / libm::tan(PI * (x - x.round())) };
    }
    let mut sum = 0.0;
    while x < ASYMPTOTIC {
        sum -= 1.0 / x;
        x += 1.0;
    }
    let series: f64 = BERNOULLI.iter().zip(1..).map(|(b, k)| b / (f64::from(2 * k) * x.powi(2 * k))).sum();
    sum + libm::log(x) - 0.5 / x - series
}

/// The Hurwitz zeta function, by Euler-Maclaurin summation.
pub(super) fn zeta(s: f64, q: f64) -> f64 {
    if s == 1.0 {
        return f64::INFINITY;
    }
    if s.is_nan() || q.is_nan() || s < 1.0 || (q <= 0.0 && s != s.floor()) {
        return f64::NAN;
    }
    if q <= 0.0 && q == q.floor() {
        return if s % 2.0 == 0.0 { f64::INFINITY } else { f64::NAN };
    }
    if q < 0.0 {
        // The terms with a negative base are a difference of two such sums.
        return zeta(s, q - q.floor()) + libm::pow(-1.0, s) * (zeta(s, q.ceil() - q) - zeta(s, 1.0 - q));
    }
    const TERMS: u8 = 64;
    let head: f64 = (0..TERMS).rev().map(|k| libm::pow(q + f64::from(k), -s)).sum();
    let end = q + f64::from(TERMS);
    let integral = libm::pow(end, 1.0 - s);
    if integral == 0.0 {
        return head;
    }
    let mut tail = 1.0 / (s - 1.0) + 0.5 / end;
    let mut factor = s / (2.0 * end * end);
    for (b, k) in BERNOULLI.iter().zip(1..) {
        tail += b * factor;
        let n = f64::from(2 * k);
        factor *= (s + n - 1.0) * (s + n) / ((n + 1.0) * (n + 2.0) * end * end);
    }
    head + integral * tail
}

pub(super) fn polygamma(n: f64, x: f64) -> f64 {
    if n == 0.0 {
        digamma(x)
    } else if n < 0.0 || n != n.floor() {
        f64::NAN
    } else {
        libm::pow(-1.0, n + 1.0) * libm::tgamma(n + 1.0) * zeta(n + 1.0, x)
    }
}

/// Newton's method: on `erf` near zero, and on the logarithm of `erfc` in the tails.
pub(super) fn erf_inv(y: f64) -> f64 {
    let size = y.abs();
    if size >= 1.0 {
        return if size == 1.0 { y * f64::INFINITY } else { f64::NAN };
    }
    let mut x = if size < 0.5 { size } else { (-libm::log(1.0 - size)).sqrt() };
    for _ in 0..10 {
        let slope = FRAC_2_SQRT_PI * libm::exp(-x * x);
        let excess = match size {
            ..0.5 => libm::erf(x) - size,
            _ => libm::erfc(x) * libm::log((1.0 - size) / libm::erfc(x)),
        };
        x -= excess / slope;
    }
    x.copysign(y)
}

/// `exp(-|x|)` times the modified Bessel function of order one.
pub(super) fn bessel_i1e(x: f64) -> f64 {
    let size = x.abs();
    let series =
        |terms: u8, ratio: &dyn Fn(f64) -> f64| (1..terms).rev().fold(1.0, |sum, k| 1.0 + ratio(k.into()) * sum);
    let value = if size < ASYMPTOTIC {
        size / 2.0 * series(64, &|k| size * size / (4.0 * k * (k + 1.0))) * libm::exp(-size)
    } else {
        series(30, &|k| ((2.0 * k - 1.0).powi(2) - 4.0) / (8.0 * k * size)) / ((2.0 * PI).sqrt() * size.sqrt())
    };
    value.copysign(x)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn closed_forms() {
        let euler = 0.577_215_664_901_532_9;
        for (got, expected) in [
            (digamma(1.0), -euler),
            (digamma(-0.5), 2.0 - euler - 4f64.ln()),
            (zeta(2.0, 1.0), PI * PI / 6.0),
            (zeta(2.0, -1.5), PI * PI / 2.0 + 4.0 + 4.0 / 9.0),
            (polygamma(3.0, 0.5), PI.powi(4)),
            (erf_inv(libm::erf(0.3)), 0.3),
            (erf_inv(libm::erf(-1.5)), -1.5),
            (bessel_i1e(ASYMPTOTIC.next_down()), bessel_i1e(ASYMPTOTIC)),
        ] {
            assert!((got - expected).abs() <= 1e-14 * expected.abs().max(1.0), "{got} is not {expected}");
        }
    }
}
