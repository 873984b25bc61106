//! Takes a formula apart into a code, a scale and a zero point or an offset.

use super::formula::{Formula, Place, Term};
use super::simplify;
use crate::graph::range::IntegerRange;
use crate::plan::{Op, Scalar, Zeros};

/// A term that does not depend on the packed weights.
#[derive(Clone, Copy)]
pub struct Addend {
    pub term: usize,
    pub is_subtracted: bool,
}

/// `(code + shift) × scale / divisor + offset`, each a term of the formula.
pub struct Parts {
    /// It depends only on the packed weights and on constants.
    pub code: usize,
    pub shift: Option<Addend>,
    pub scale: Option<usize>,
    /// A constant of at least 1 that divides the product, before or after the scale.
    pub divisor: Option<usize>,
    pub offset: Option<Addend>,
    /// The type that the product is rounded to.
    pub weight: Scalar,
    /// The types through which the code passes, alone or with its shift, on its way to the product.
    types: Vec<Scalar>,
}

impl Parts {
    pub fn of(formula: &Formula) -> Option<Self> {
        let terms = &formula.terms;
        // The operand of an op that has the codes, and the other one.
        let sides = |term: usize, wanted: Op| match &terms[term] {
            Term::Apply(op, _, operands) if *op == wanted && !formula.reads_codes(operands[1]) => {
                Some([operands[0], operands[1]])
            }
            Term::Apply(op, _, operands)
                if *op == wanted && matches!(op, Op::Add | Op::Mul) && !formula.reads_codes(operands[0]) =>
            {
                Some([operands[1], operands[0]])
            }
            _ => None,
        };
        let addition = |term: usize| {
            let added = sides(term, Op::Add);
            let [rest, term] = added.or(sides(term, Op::Sub))?;
            Some((rest, Addend { term, is_subtracted: added.is_none() }))
        };

        let mut at = terms.len() - 1;
        // Weights of 16 bits may be widened for an input of 32.
        if let Some(narrow) = formula.converted(at)
            && matches!(formula.scalar(narrow), Scalar::BF16 | Scalar::F16)
        {
            at = narrow;
        }
        let mut parts = Self {
            code: at,
            shift: None,
            scale: None,
            divisor: None,
            offset: None,
            weight: Scalar::F32,
            types: Vec::new(),
        };
        if let Some(wide) = formula.converted(at)
            && formula.scalar(at) != Scalar::F32
            && sides(wide, Op::Mul).is_some()
        {
            parts.weight = formula.scalar(at);
            at = wide;
        } else if let Some((product, offset)) = addition(at)
            && sides(product, Op::Mul).is_some()
        {
            parts.offset = Some(offset);
            at = product;
        }
        while formula.scalar(at) == Scalar::F32 {
            if let Some([rest, scale]) = sides(at, Op::Mul)
                && parts.scale.is_none()
            {
                parts.scale = Some(scale);
                at = rest;
            } else if let Some([rest, divisor]) = sides(at, Op::Div)
                && matches!(terms[divisor], Term::Splat(_, bits) if Scalar::F32.float(bits) >= 1.0)
                && parts.divisor.is_none()
                && parts.weight == Scalar::F32
            {
                parts.divisor = Some(divisor);
                at = rest;
            } else {
                break;
            }
        }

        if formula.reads_scales(at) {
            while let Some(source) = formula.converted(at) {
                parts.types.push(formula.scalar(at));
                at = source;
            }
            parts.types.push(formula.scalar(at));
            let (code, shift) = addition(at)?;
            parts.shift = Some(shift);
            at = code;
        }
        parts.code = at;
        (!formula.reads_scales(at)).then_some(parts)
    }

    /// Whether the scale, the shift and the offset stay the same along an axis.
    pub fn is_within_group(&self, formula: &Formula, axis: usize) -> bool {
        let addends = [self.shift, self.offset].map(|addend| addend.map(|addend| addend.term));
        !addends.into_iter().chain([self.scale]).flatten().any(|term| formula.changes_along(term, axis))
    }

    /// What the zeros are, for codes in this range. `None` if the formula would round or wrap where the op does not.
    pub fn zeros(&self, formula: &Formula, codes: IntegerRange) -> Option<Zeros> {
        let is_rounded = self.weight != Scalar::F32;
        let scale_type = self.scale.and_then(|scale| formula.converted(scale)).map(|narrow| formula.scalar(narrow));
        if is_rounded && scale_type != Some(self.weight) {
            return None;
        }
        let Some(shift) = self.shift else {
            let zeros = if self.offset.is_some() { Zeros::Offsets } else { Zeros::None };
            return simplify::holds(self.weight, codes).then_some(zeros);
        };
        if self.offset.is_some() {
            return None;
        }

        let extents: Vec<usize> = formula.axes.iter().map(|axis| axis.extent).collect();
        let places: Vec<Place> = (0..extents.len()).map(Place::Along).collect();
        let shifts = formula.build_term(shift.term, &extents, &places, None);
        let range =
            if shifts.scalar().is_float() { simplify::whole_numbers(shifts) } else { Some(shifts.integer_range()) };
        let Some(range) = range.filter(|range| range.fits(Scalar::I16)) else {
            return (!is_rounded && self.types == [Scalar::F32]).then_some(Zeros::Any);
        };
        let [low, high] = if shift.is_subtracted { [-range.high, -range.low] } else { [range.low, range.high] };
        let shifted = IntegerRange { low: codes.low + low, high: codes.high + high };
        self.types.iter().chain([&self.weight]).all(|&scalar| simplify::holds(scalar, shifted)).then_some(Zeros::Whole)
    }
}
