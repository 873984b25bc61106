//! Elementary functions of complex numbers, arranged so that neither part suffers cancellation or early overflow.
//! The thresholds are those of `F64`.

use super::pair::Pair;
use super::precise::{LN_2_PARTS, Precise, Precision, two_sum};
use super::real::{self, hypot};
use crate::graph::Value;
use crate::lower::tensor::Tensor;
use crate::plan::{Op, Scalar};

/// Beside a part this large, 1 is negligible, and its square is near overflow.
pub const HUGE: f64 = 1e150;

/// The one of `x` and `y` that `beats` the other, by real parts first. NaN wins.
pub fn extreme<'g>(x: Tensor<'g>, y: Tensor<'g>, beats: fn(Value<'g>, Value<'g>) -> Value<'g>) -> Tensor<'g> {
    let by_imaginary = (x.re.eq(y.re) & beats(x.imag(), y.imag())) | (x.imag().is_nan() & !beats(y.re, x.re));
    y.except(beats(x.re, y.re) | x.re.is_nan() | by_imaginary, x)
}

pub fn square(z: Tensor<'_>) -> Tensor<'_> {
    let (x, y) = (z.re, z.imag());
    let cancels = x.abs().eq(y.abs()) & !x.is_infinite();
    Tensor::complex(cancels.select(0, (x - y) * (x + y)), x * y * 2)
}

pub fn sign(z: Tensor<'_>) -> Tensor<'_> {
    let size = hypot(z.re, z.imag());
    let size = z.largest_part().is_nan().select(f64::NAN, size.eq(0).select(1, size));
    z.map(|part| part / size)
}

/// A product in which an exact zero beats an overflowed factor.
fn times<'g>(large: Precise<'g>, factor: Precise<'g>) -> Precise<'g> {
    large.except(factor.value.eq(0), large.like(large.value.like(1).copysign(large.value))) * factor
}

fn polar<'g>(size: Precise<'g>, angle: Precise<'g>) -> Pair<'g> {
    let (sine, cosine) = angle.sin_cos();
    Pair { re: times(size, cosine), im: times(size, sine) }
}

/// Whether the exponential of `x` is near overflow, and `x`, halved if so. The exponential then comes in as a factor
/// twice, since a sine or cosine may bring the result back into range.
fn halved_if_large(x: Precise<'_>) -> (Value<'_>, Precise<'_>) {
    let is_large = x.value.gt(700);
    (is_large, x.except(is_large, x.scaled(0.5)))
}

pub fn exp(z: Pair<'_>) -> Pair<'_> {
    let (is_large, exponent) = halved_if_large(z.re);
    let size = exponent.exp();
    polar(size, z.im).map(|part| part.except(is_large, times(size, part)))
}

/// [`exp`] of `F32` parts, whose products cannot overflow in `F64`.
pub fn exp_single(z: Tensor<'_>) -> Tensor<'_> {
    // Even the sine of the least angle leaves the exponential of this too large for an `F32`.
    const OVERFLOWS: f64 = 256.0;
    let size = z.re.min(OVERFLOWS).convert(Scalar::F64).exp();
    let angle = z.imag().convert(Scalar::F64);
    let [re, im] = [angle.cos(), angle.sin()].map(|part| (size * part).convert(Scalar::F32));
    Tensor::complex(re, z.imag().eq(0).select(z.imag(), im))
}

pub fn exp2(z: Pair<'_>) -> Pair<'_> {
    polar(z.re.like(z.re.value.unary(Op::Exp2)), z.im * z.im.constant(LN_2_PARTS))
}

/// `exp z + unit`, where that is 1 or -1.
pub fn exp_plus(z: Pair<'_>, unit: i64) -> Pair<'_> {
    let (power, (sine, cosine), unit) = (exp(z), z.im.sin_cos(), z.re.like(unit));
    let moved = (cosine + unit).except((cosine.value * unit.value).lt(0), sine * sine / (unit - cosine));
    let near = z.re.exp_m1() * cosine + moved;
    Pair { re: near.except(z.re.value.abs().gt(700), power.re + unit), ..power }
}

/// `sinh x` and `cosh x`, given `exp |x| - 1`.
fn hyperbolic<'g>(x: Value<'g>, excess: Precise<'g>) -> (Precise<'g>, Precise<'g>) {
    let power = excess + excess.like(1);
    let sinh = (excess + excess / power).scaled(x.like(0.5).copysign(x));
    (sinh, (power + power.like(1) / power).scaled(0.5))
}

/// `sinh z` and `cosh z`.
pub fn sinh_cosh(z: Pair<'_>) -> (Pair<'_>, Pair<'_>) {
    let (x, (sine, cosine)) = (z.re.value, z.im.sin_cos());
    let (is_large, exponent) = halved_if_large(z.re.like(x.abs()));
    let excess = exponent.exp_m1();
    let (sinh, cosh) = hyperbolic(x, excess);
    let sinh = sinh.except(is_large, excess.scaled(x.like(0.5).copysign(x)));
    let combine = |re, im| {
        Pair { re: times(re, cosine), im: times(im, sine) }.map(|part| part.except(is_large, times(excess, part)))
    };
    let cosh = cosh.except(is_large, excess.scaled(0.5));
    (combine(sinh, cosh), combine(cosh, sinh))
}

pub fn tanh(z: Pair<'_>) -> Pair<'_> {
    let (x, (sine, cosine)) = (z.re.value, z.im.sin_cos());
    let excess = z.re.like(x.abs().min(400)).exp_m1();
    let (sinh, cosh) = hyperbolic(x, excess);
    let (turn, size) = (sine * cosine, sinh * sinh + cosine * cosine);
    let fading = turn.like(0).except(z.im.value.abs().lt(f64::INFINITY), turn.scaled(4)) / excess / excess;
    let far = Pair { re: z.re.like(x.like(1).copysign(x)), im: fading };
    // An angle that is not finite gives NaN, unless the real part is infinite.
    let is_far = (x.abs().gt(45) & z.im.value.abs().lt(f64::INFINITY)) | x.is_infinite();
    Pair { re: sinh * cosh / size, im: turn / size }.except(is_far, far)
}

/// `huge` where a part is huge, `tiny` where both are tiny, otherwise `usual`.
fn by_size(z: Tensor<'_>, [tiny, usual, huge]: [f64; 3]) -> Value<'_> {
    let size = z.largest_part();
    size.gt(HUGE).select(huge, size.lt(1e-140).select(tiny, size.like(usual)))
}

fn plain_sqrt(z: Tensor<'_>) -> Tensor<'_> {
    let (scaled, y) = (z.scale(by_size(z, [2f64.powi(200), 1.0, 0.25])), z.imag());
    let larger = ((scaled.re.abs() + hypot(scaled.re, scaled.imag())) * 0.5).sqrt();
    let larger = larger * by_size(z, [2f64.powi(-100), 1.0, 2.0]);
    let smaller = larger.eq(0).select(0, y.abs() / (larger * 2));
    let root =
        Tensor::complex(smaller, larger.copysign(y)).except(z.re.ge(0), Tensor::complex(larger, smaller.copysign(y)));
    root.except(y.is_infinite(), Tensor::complex(y.abs(), y))
}

pub fn sqrt(z: Pair<'_>) -> Pair<'_> {
    z.root(2, plain_sqrt(z.plain()))
}

pub fn cbrt(z: Pair<'_>) -> Pair<'_> {
    let plain = z.plain();
    let (size, angle) = (hypot(plain.re, plain.imag()).unary(Op::Cbrt), plain.imag().atan2(plain.re) / 3);
    z.root(3, polar(Precision::Plain.of(size), Precision::Plain.of(angle)).plain())
}

/// `|z|² + offset`, right even when nearly all of it cancels. It ignores the errors of `z`.
pub fn norm_squared_plus<'g>(z: Pair<'g>, offset: Value<'g>) -> Precise<'g> {
    let (x, y) = (z.re.value, z.im.value);
    let mut terms = [x.fma(x, -(x * x)), y.fma(y, -(y * y)), x * x, y * y, offset];
    for _ in 0..2 {
        for i in 1..terms.len() {
            (terms[i], terms[i - 1]) = two_sum(terms[i], terms[i - 1]);
        }
    }
    z.re.like(terms[1..4].iter().fold(terms[0], |sum, &term| sum + term)) + z.re.like(terms[4])
}

/// `ln |z|`, with a small absolute error.
pub fn ln_size(z: Pair<'_>) -> Precise<'_> {
    let by_size = |choices| by_size(z.plain(), choices);
    let Pair { re, im } = z.map(|part| part.scaled(by_size([2f64.powi(600), 1.0, 2f64.powi(-600)])));
    let is_infinite = re.value.is_infinite() | im.value.is_infinite();
    let square = (re * re + im * im).except(is_infinite, re.like(f64::INFINITY));
    square.ln().scaled(0.5) + re.like(by_size([-600.0, 0.0, 600.0])) * re.constant(LN_2_PARTS)
}

/// `ln z`, given `|z|² - 1` for use near the unit circle.
fn ln_with<'g>(z: Pair<'g>, excess: Precise<'g>) -> Pair<'g> {
    let is_near = excess.value.gt(-0.6) & excess.value.lt(100);
    Pair { re: ln_size(z).except(is_near, excess.ln_1p().scaled(0.5)), im: z.im.atan2(z.re) }
}

pub fn ln(z: Pair<'_>) -> Pair<'_> {
    ln_with(z, norm_squared_plus(z, z.re.value.like(-1)))
}

pub fn ln_1p(z: Pair<'_>) -> Pair<'_> {
    ln_with(z.plus_one(), norm_squared_plus(z, z.re.value * 2))
}

pub fn power<'g>(base: Tensor<'g>, exponent: Tensor<'g>, precision: Precision) -> Tensor<'g> {
    let is_one = exponent.largest_part().eq(0) | (base.re.eq(1) & base.imag().eq(0));
    let is_zero = base.largest_part().eq(0) & exponent.re.gt(0);
    let logarithm = Pair::new(exponent, precision) * ln(Pair::new(base, precision));
    let usual = exp(logarithm.map(Precise::normalised)).rounded();
    usual.zero_where(is_zero).except(is_one, Tensor::of(base.re.like(1), None))
}

pub fn atan2<'g>(y: Tensor<'g>, x: Tensor<'g>) -> Tensor<'g> {
    let direction = (x + y.conj().swap()) / plain_sqrt(x * x + y * y);
    ln(Pair::new(direction, Precision::Plain)).plain().swap().conj()
}

pub fn remainder<'g>(x: Tensor<'g>, y: Tensor<'g>) -> Tensor<'g> {
    x - y * (x / y).map(real::truncate)
}
