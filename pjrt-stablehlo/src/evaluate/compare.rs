//! Whether two arrays are as near as a check demands.

use pjrt_core::{Error, ErrorCode, Result};

use super::scalar::Scalar;
use crate::ir::{Check, Literal};

/// Compares every element. NaN matches NaN, the two zeros match, and integers must be equal under any check.
///
/// A mismatch is an error with the code `FailedPrecondition` that counts the wrong elements and shows the first.
pub fn compare(check: Check, actual: &Literal, expected: &Literal) -> Result<()> {
    let mismatch = |message: String| Err(Error::new(ErrorCode::FailedPrecondition, message));
    if actual.shape() != expected.shape() {
        return mismatch(format!("expected {}, but got {}", expected.shape(), actual.shape()));
    }
    let count = actual.shape().element_count();
    let pair = |i: usize| (Scalar::from_literal(actual, i), Scalar::from_literal(expected, i));
    let mut wrong = (0..count).filter(|&i| !holds(check, pair(i)));
    let Some(first) = wrong.next() else { return Ok(()) };
    let (got, wanted) = pair(first);
    let bound = match check {
        Check::Equal => String::new(),
        Check::AlmostEqual { tolerance } => format!(" within {tolerance}"),
        Check::Close { min_ulps: 0, max_ulps } => format!(" within {max_ulps} ULPs"),
        Check::Close { min_ulps, max_ulps } => format!(" off by {min_ulps} to {max_ulps} ULPs"),
    };
    let (shape, wrong) = (actual.shape(), 1 + wrong.count());
    mismatch(format!(
        "element {first} of {shape}: expected {wanted}{bound}, but got {got} ({wrong} of {count} are wrong)"
    ))
}

fn holds(check: Check, (actual, expected): (Scalar, Scalar)) -> bool {
    if actual.element.is_complex() {
        return actual.parts().into_iter().zip(expected.parts()).all(|parts| holds(check, parts));
    }
    if !actual.element.is_float() {
        return actual.bits == expected.bits;
    }
    let (x, y) = (actual.float(), expected.float());
    let same = x == y || (x.is_nan() && y.is_nan());
    match check {
        Check::Equal => same,
        Check::AlmostEqual { tolerance } => same || (x - y).abs() <= tolerance,
        Check::Close { min_ulps, max_ulps } => {
            let ulps = if same {
                0
            } else if x.is_finite() && y.is_finite() {
                actual.steps_from_zero().abs_diff(expected.steps_from_zero()) as u64
            } else {
                u64::MAX
            };
            (min_ulps..=max_ulps).contains(&ulps)
        }
    }
}
