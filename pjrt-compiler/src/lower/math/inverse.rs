//! Inverse trigonometric functions of `F64` complex numbers, after Kahan, "Branch Cuts for Complex Elementary
//! Functions".

use std::f64::consts::{FRAC_PI_2, FRAC_PI_4, LN_2};

use super::complex::{HUGE, ln_size, norm_squared_plus, sqrt};
use super::real::{asinh, cathetus, hypot};
use crate::graph::Value;
use crate::lower::tensor::Tensor;

/// Whether either part is, even if the other is NaN.
fn is_huge(z: Tensor<'_>) -> Value<'_> {
    z.re.abs().gt(HUGE) | z.imag().abs().gt(HUGE)
}

/// `sqrt(1 - z)` and `sqrt(1 + z)`, keeping the sign of a zero imaginary part.
fn roots(z: Tensor<'_>) -> (Tensor<'_>, Tensor<'_>) {
    (sqrt(Tensor::complex(-z.re + 1, -z.imag())), sqrt(Tensor::complex(z.re + 1, z.imag())))
}

pub fn asin(z: Tensor<'_>) -> Tensor<'_> {
    let (x, y, (minus, plus)) = (z.re, z.imag(), roots(z));
    // The real part is still the adjacent side of its angle.
    let usual = Tensor::complex(
        minus.re.fma(plus.re, -(minus.imag() * plus.imag())),
        asinh(minus.re.fma(plus.imag(), -(minus.imag() * plus.re))),
    );
    let result = usual
        .except(x.abs().lt(1) & y.abs().lt(HUGE.recip()), Tensor::complex(cathetus(x), y / cathetus(x)))
        .except(is_huge(z), Tensor::complex(y.abs(), (ln_size(z) + LN_2).copysign(y)));
    Tensor::complex(x.atan2(result.re), result.imag())
}

pub fn acos(z: Tensor<'_>) -> Tensor<'_> {
    let ((minus, plus), is_huge) = (roots(z), is_huge(z));
    let angle = is_huge.select(z.imag().abs(), minus.re).atan2(is_huge.select(z.re, plus.re));
    Tensor::complex(is_huge.select(angle, angle * 2), -asin(z).imag())
}

pub fn acosh(z: Tensor<'_>) -> Tensor<'_> {
    let acos = acos(z);
    Tensor::complex(acos.imag().abs(), acos.re.copysign(z.imag()))
}

pub fn atanh(z: Tensor<'_>) -> Tensor<'_> {
    let (x, y) = (z.re.abs(), z.imag().abs());
    let usual = Tensor::complex(
        (x * 4 / (x - 1).fma(x - 1, y * y)).ln_1p() * 0.25,
        (y * 2).atan2(-norm_squared_plus(z, x.like(-1))) * 0.5,
    );
    let pole = Tensor::complex((-y.ln() + LN_2) * 0.5, y.eq(0).select(0, y.like(FRAC_PI_4)));
    let (half_size, is_infinite) = (hypot(x * 0.5, y * 0.5), x.is_infinite() | y.is_infinite());
    let far = Tensor::complex(is_infinite.select(0, x * 0.25 / half_size / half_size), y.like(FRAC_PI_2));
    usual.except(x.eq(1) & y.lt(HUGE.recip()), pole).except(is_huge(z), far).zip(z, |part, sign| part.copysign(sign))
}
