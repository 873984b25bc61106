//! `result_accuracy`, which is met or refused.
//!
//! A result `y` meets a tolerance if `|y - exact| <= max(atol, |exact| * max(rtol, ulps * epsilon))`. If the backends'
//! usual error is too large for that, the function is computed in `f64` and rounded once. The modes `DEFAULT` and
//! `HIGHEST` state no bound, and get the one implementation that each function has for each type.

use pjrt_core::{ElementType, Error, Result, Shape};

use super::fields::{Fields, missing};
use super::{Draft, Lowering};
use crate::fault::{ensure, invalid};
use crate::ir::{Attribute, OpKind, UnaryOp};
use crate::number::FloatFormat;

/// The tests hold every backend to 3 ULPs from a reference that may itself be 1 off.
const USUAL_ULPS: f64 = 4.0;
/// The error of a result that is rounded from one with many more digits.
const WIDENED_ULPS: f64 = 1.0;
const CORRECTLY_ROUNDED_ULPS: f64 = 0.5;

struct Tolerance {
    absolute: f64,
    relative: f64,
    ulps: usize,
}

impl Lowering<'_> {
    /// The op that ends a computation of `kind` which is as accurate as `op` asks.
    pub(super) fn with_accuracy(&mut self, kind: OpKind, op: &mut Draft) -> Result<OpKind> {
        let OpKind::Unary(function) = kind else { return Ok(kind) };
        let Some(tolerance) = tolerance(Fields(&op.attributes))? else { return Ok(kind) };
        let operand = self.operand(op, 0)?.clone();
        let element = operand.element();
        // The verifier refuses an op that fails these conditions.
        let Some(format) = FloatFormat::of(element.real()) else { return Ok(kind) };
        if op.operands.len() != 1 || *self.result(op)? != operand {
            return Ok(kind);
        }

        let allowed = tolerance.in_ulps(function, element, format);
        let is_correctly_rounded = function == UnaryOp::Sqrt && element.is_float();
        let usual = if is_correctly_rounded { CORRECTLY_ROUNDED_ULPS } else { USUAL_ULPS };
        if allowed >= usual {
            return Ok(kind);
        }
        let wide = if element.is_complex() { ElementType::C128 } else { ElementType::F64 };
        let best = if element == wide { usual } else { usual.min(WIDENED_ULPS) };
        if allowed < best {
            return Err(Error::unimplemented(format!(
                "this `result_accuracy` is not supported: the error in {element} may be {best} ULPs"
            )));
        }
        self.convert_operand(op, 0, wide)?;
        op.operands[0] = self.emit(op, kind, op.operands.clone(), Shape::new(wide, operand.dims())?);
        Ok(OpKind::Convert)
    }
}

impl Tolerance {
    /// The error that it allows for every argument.
    fn in_ulps(&self, function: UnaryOp, element: ElementType, format: FloatFormat) -> f64 {
        let epsilon = 0.5_f64.powi(format.mantissa_bits as i32);
        // An absolute tolerance helps only a function whose results are at most 1 in magnitude.
        let is_bounded = element.is_float()
            && matches!(function, UnaryOp::Sine | UnaryOp::Cosine | UnaryOp::Tanh | UnaryOp::Logistic);
        let relative = if is_bounded { self.relative.max(self.absolute) } else { self.relative };
        (relative / epsilon).max(self.ulps as f64)
    }
}

/// Checks the attribute, and gives its tolerance if it has one.
fn tolerance(fields: Fields) -> Result<Option<Tolerance>> {
    const NAME: &str = "result_accuracy";
    if fields.0.get(NAME).is_none() {
        return Ok(None);
    }
    let record = fields.record(NAME, NAME, &["atol", "rtol", "ulps", "mode"])?;
    let absolute = record.optional_float("atol")?.unwrap_or(0.0);
    let relative = record.optional_float("rtol")?.unwrap_or(0.0);
    let ulps = record.size_or("ulps", 0)?;
    ensure!(absolute >= 0.0 && relative >= 0.0, "the tolerances of `{NAME}` cannot be negative");
    let has_bound = absolute > 0.0 || relative > 0.0 || ulps > 0;
    let mode = match record.0.get("mode").ok_or_else(|| missing("mode").context(NAME))? {
        Attribute::Opaque(text) => text.strip_prefix("#stablehlo.result_accuracy_mode"),
        _ => None,
    };
    match mode.map(|mode| mode.trim_matches(|c: char| c == '<' || c == '>' || c.is_whitespace())) {
        Some("TOLERANCE") => {
            ensure!(has_bound, "a `{NAME}` of the mode TOLERANCE needs `atol`, `rtol` or `ulps`");
            Ok(Some(Tolerance { absolute, relative, ulps }))
        }
        Some(mode @ ("DEFAULT" | "HIGHEST")) => {
            ensure!(!has_bound, "a `{NAME}` of the mode {mode} cannot have `atol`, `rtol` or `ulps`");
            Ok(None)
        }
        _ => Err(invalid!("the mode of `{NAME}` must be one of DEFAULT, HIGHEST, TOLERANCE")),
    }
}
