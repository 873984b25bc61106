//! The logarithm of the gamma function, for positive arguments.

use super::logarithm::log;
use super::series;

/// From here on, Stirling's series is as exact as an `f64`.
const ASYMPTOTIC: f64 = 8.0;
/// `B₂ₖ / (2k (2k - 1))`, for the Bernoulli numbers `B`.
const STIRLING: [f64; 8] = [
    1.0 / 12.0,
    -1.0 / 360.0,
    1.0 / 1260.0,
    -1.0 / 1680.0,
    1.0 / 1188.0,
    -691.0 / 360_360.0,
    1.0 / 156.0,
    -3617.0 / 122_400.0,
];
/// `(ln 2π - 1) / 2`.
const STIRLING_CONSTANT: f64 = 0.418_938_533_204_672_7;
/// The steps of `Γ(x) = (x - 1) Γ(x - 1)` from below [`ASYMPTOTIC`] to below 2.5. A loop over an array is unrolled, which
/// the loop around it needs in order to be vectorised.
const STEPS: [f64; 6] = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];

/// A Chebyshev fit of `ln Γ(1 + t) / t`, from -0.25 to 0.5.
const NEAR_ONE: [f64; 22] = [
    -0.5772156649015329,
    0.8224670334241131,
    -0.4006856343865304,
    0.27058080842783183,
    -0.20738555102909395,
    0.1695571769891583,
    -0.14404989670121374,
    0.1255096701225694,
    -0.11133427134128401,
    0.10009943889128511,
    -0.09095377585749281,
    0.0833539229301034,
    -0.07693834399295793,
    0.07144286096823818,
    -0.06660002797561868,
    0.06224250004458276,
    -0.058977697054169845,
    0.05790211255423161,
    -0.056518139297869995,
    0.04671230819605673,
    -0.025986773971407036,
    0.006837511584303814,
];
/// A Chebyshev fit of `ln Γ(2 + t) / t`, from -0.5 to 0.5.
const NEAR_TWO: [f64; 18] = [
    0.42278433509846713,
    0.3224670334241132,
    -0.06735230105319563,
    0.02058080842778338,
    -0.007385551028935545,
    0.002890510330865901,
    -0.0011927539009983087,
    0.0005096695196526673,
    -0.00022315497746292723,
    9.945761692157133e-05,
    -4.4923727564247656e-05,
    2.050601970174762e-05,
    -9.45628851510172e-06,
    4.3828545383846665e-06,
    -1.9743106888421067e-06,
    9.242852225162277e-07,
    -5.811277768921246e-07,
    2.7475390051909663e-07,
];

/// Whether [`lgamma`] cannot take this.
#[inline(always)]
pub fn is_special_gamma(x: f64) -> bool {
    !((x > 0.0) & (x < f64::INFINITY))
}

/// Below the asymptotic range the argument is moved next to one of the roots, 1 and 2, which are factored out of the
/// polynomials. So the error is relative there too.
#[inline(always)]
pub fn lgamma(x: f64) -> f64 {
    let mut factors = 1.0;
    let mut reduced = x;
    for step in STEPS {
        let lower = x - step;
        factors = if lower >= 1.5 { factors * lower } else { factors };
        reduced = if lower >= 1.5 { lower } else { reduced };
    }
    // A small argument takes a step up instead, by `Γ(x) = Γ(x + 1) / x`.
    let is_small = x < 0.75;
    let is_near_one = if is_small { x < 0.5 } else { x < 1.5 };
    let root = if is_near_one { 1.0 } else { 2.0 };
    let t = if is_small { x - (root - 1.0) } else { reduced - root };
    let near_one = series(t, &NEAR_ONE, 0, 1, NEAR_ONE.len());
    let near_two = series(t, &NEAR_TWO, 0, 1, NEAR_TWO.len());

    let is_large = x >= ASYMPTOTIC;
    let logarithm = log(if is_small | is_large { x } else { factors });
    let near = t.mul_add(if is_near_one { near_one } else { near_two }, if is_small { -logarithm } else { logarithm });
    let inverse = 1.0 / x;
    let tail = inverse.mul_add(series(inverse * inverse, &STIRLING, 0, 1, STIRLING.len()), STIRLING_CONSTANT);
    if is_large { (x - 0.5).mul_add(logarithm - 1.0, tail) } else { near }
}
