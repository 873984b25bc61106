//! How closely every correct backend must agree with the reference evaluator on a value.
//!
//! The generator tracks this for each value, and never feeds a value to an op that could magnify what it leaves open.
//! So most results are compared exactly, and no tolerance depends on the length of the program.

use pjrt_core::{ElementType, Error, ErrorCode, Result};
use pjrt_stablehlo::ir::Literal;
use pjrt_stablehlo::number::FloatFormat;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Agreement {
    /// The same bits. All integers and booleans are of this kind.
    Bits,
    /// The same number, with the same sign if it is zero. Any NaN matches any other.
    Exact,
    /// The same whole number, of at most this size, with any sign if it is zero. Sums and products of such numbers do
    /// not round, so they are the same in any order.
    Whole(f64),
    /// Within this many units in the last place.
    Ulps(u64),
    /// Within this many times the type's epsilon, as a share of the array's largest magnitude.
    Epsilons(f64),
}

impl Agreement {
    pub fn is_approximate(self) -> bool {
        matches!(self, Self::Ulps(_) | Self::Epsilons(_))
    }

    /// The largest magnitude of a whole value. Integers wrap, so they have no need of one.
    pub fn bound(self) -> f64 {
        if let Self::Whole(bound) = self { bound } else { 0.0 }
    }

    /// That of a maximum or a minimum, which may give any NaN.
    pub fn after_choosing(self) -> Self {
        if self == Self::Bits { Self::Exact } else { self }
    }

    pub fn check(self, actual: &Literal, expected: &Literal) -> Result<()> {
        let (shape, mismatch) = (expected.shape(), |message| Err(Error::new(ErrorCode::FailedPrecondition, message)));
        if actual.shape() != shape {
            return mismatch(format!("expected {shape}, but got {}", actual.shape()));
        }
        let (got, wanted) = (parts(actual), parts(expected));
        let format = FloatFormat::of(shape.element().real());
        let largest = format.map_or(0.0, |f| wanted.iter().map(|&bits| f.decode(bits).abs()).fold(0.0, f64::max));
        let holds = |i: usize| got[i] == wanted[i] || format.is_some_and(|f| self.holds(f, got[i], wanted[i], largest));
        let mut wrong = (0..got.len()).filter(|&i| !holds(i));
        let Some(first) = wrong.next() else { return Ok(()) };
        let position = first / part_count(shape.element());
        let [wanted, got] = [expected, actual].map(|array| array.format_element(position).unwrap_or_default());
        let count = 1 + wrong.count();
        mismatch(format!("element {position} of {shape}: expected {wanted} ({self:?}), but got {got}; {count} differ"))
    }

    fn holds(self, format: FloatFormat, got: u64, wanted: u64, largest: f64) -> bool {
        let (x, y) = (format.decode(got), format.decode(wanted));
        let steps_from_zero = |bits: u64| {
            let magnitude = i128::from(bits & format.magnitude_mask());
            if bits & format.sign_mask() == 0 { magnitude } else { -magnitude }
        };
        match self {
            Self::Bits => false,
            _ if x.is_nan() || y.is_nan() => x.is_nan() && y.is_nan(),
            Self::Exact => false,
            Self::Whole(_) => x == y,
            Self::Ulps(ulps) => steps_from_zero(got).abs_diff(steps_from_zero(wanted)) <= ulps.into(),
            Self::Epsilons(count) => (x - y).abs() <= count * largest.max(1.0) / (1u64 << format.mantissa_bits) as f64,
        }
    }
}

pub(crate) fn part_count(element: ElementType) -> usize {
    if element.is_complex() { 2 } else { 1 }
}

/// The bits of each element, or of each part of each complex one.
fn parts(array: &Literal) -> Vec<u64> {
    let size = array.shape().element().real().host_bytes();
    let parts = (0..array.shape().element_count()).flat_map(|position| array.element_bytes(position).chunks(size));
    parts.map(|bytes| bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_forgives_only_what_it_says() {
        let kinds =
            [Agreement::Bits, Agreement::Exact, Agreement::Whole(1.0), Agreement::Ulps(1), Agreement::Epsilons(4.0)];
        for (got, wanted, verdicts) in [
            (-f32::NAN, f32::NAN, [false, true, true, true, true]),
            (-0.0, 0.0, [false, false, true, true, true]),
            (1f32.next_up(), 1.0, [false, false, false, true, true]),
            (1.0 + 4.0 * f32::EPSILON, 1.0, [false, false, false, false, true]),
            (1.0 + 5.0 * f32::EPSILON, 1.0, [false; 5]),
            (f32::NAN, f32::INFINITY, [false; 5]),
        ] {
            let [got, wanted] = [got, wanted].map(|value| Literal::from_elements(&[value], []).unwrap());
            assert_eq!(kinds.map(|kind| kind.check(&got, &wanted).is_ok()), verdicts, "{got:?} {wanted:?}");
        }
    }
}
