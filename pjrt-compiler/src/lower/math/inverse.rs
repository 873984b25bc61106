//! Inverse trigonometric functions of `F64` complex numbers, after Kahan, "Branch Cuts for Complex Elementary
//! Functions".

use std::f64::consts::{FRAC_PI_2, FRAC_PI_4, LN_2};

use super::complex::{HUGE, ln_size, norm_squared_plus, sqrt};
use super::pair::Pair;
use super::precise::{LN_2_PARTS, Precise};
use super::real::{asinh, cathetus, hypot};
use crate::graph::Value;
use crate::lower::tensor::Tensor;

/// Whether either part is, even if the other is NaN.
fn is_huge(z: Pair<'_>) -> Value<'_> {
    z.re.value.abs().gt(HUGE) | z.im.value.abs().gt(HUGE)
}

/// `sqrt(1 - z)` and `sqrt(1 + z)`, keeping the sign of a zero imaginary part.
fn roots(z: Pair<'_>) -> (Pair<'_>, Pair<'_>) {
    (sqrt((-z).plus_one()), sqrt(z.plus_one()))
}

fn copysign<'g>(size: Precise<'g>, sign: Precise<'g>) -> Precise<'g> {
    size.like(size.rounded().copysign(sign.value))
}

pub fn asin(z: Pair<'_>) -> Pair<'_> {
    let (x, y, (minus, plus)) = (z.re.value, z.im.value, roots(z));
    let (like, sinh) = (|value| z.re.like(value), (minus.conj() * plus).im);
    // The real part is still the adjacent side of its angle.
    let usual = Pair {
        re: (minus * plus).re,
        im: like(asinh(sinh.value)).lacking(|| sinh.error() / sinh.value.fma(sinh.value, 1).sqrt()),
    };
    let on_axis = Pair { re: like(cathetus(x)), im: like(y / cathetus(x)) };
    let far = Pair { re: like(y.abs()), im: copysign(ln_size(z) + z.re.constant(LN_2_PARTS), z.im) };
    let result = usual.except(x.abs().lt(1) & y.abs().lt(HUGE.recip()), on_axis).except(is_huge(z), far);
    Pair { re: z.re.atan2(result.re), ..result }
}

pub fn acos(z: Pair<'_>) -> Pair<'_> {
    let ((minus, plus), is_huge) = (roots(z), is_huge(z));
    let angle = minus.re.except(is_huge, z.im.like(z.im.value.abs())).atan2(plus.re.except(is_huge, z.re));
    Pair { re: angle.scaled(2).except(is_huge, angle), im: -asin(z).im }
}

pub fn acosh(z: Pair<'_>) -> Pair<'_> {
    let acos = acos(z);
    Pair { re: z.re.like(acos.im.rounded().abs()), im: copysign(acos.re, z.im) }
}

pub fn atanh(z: Pair<'_>) -> Pair<'_> {
    let Pair { re, im } = z.map(|part| part.like(part.value.abs()));
    let (x, y, from_one) = (re.value, im.value, re - re.like(1));
    let usual = Pair {
        re: (re.scaled(4) / (from_one * from_one + im * im)).ln_1p().scaled(0.25),
        im: im.scaled(2).atan2(-norm_squared_plus(z, x.like(-1))).scaled(0.5),
    };
    let pole = Tensor::complex((-y.ln() + LN_2) * 0.5, y.eq(0).select(0, y.like(FRAC_PI_4)));
    let (half_size, is_infinite) = (hypot(x * 0.5, y * 0.5), x.is_infinite() | y.is_infinite());
    let far = Tensor::complex(is_infinite.select(0, x * 0.25 / half_size / half_size), y.like(FRAC_PI_2));
    let size = usual.rounded().except(x.eq(1) & y.lt(HUGE.recip()), pole).except(is_huge(z), far);
    Pair::new(size.zip(z.plain(), Value::copysign), re.precision)
}
