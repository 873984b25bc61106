//! Writes out elementary functions as the plain ops that `pjrt-simd` traces from its routines.

use pjrt_compiler::plan::{ExprId, Op, Scalar};
use pjrt_core::Result;
use pjrt_simd::formula::{Formula, Term, sin_cos};
use smallvec::{SmallVec, smallvec};

use super::builder::{Angle, Builder, Vectors};
use super::x86::{Address, Function, Spacing, Value};

/// `operand` is the type of the last operand.
pub fn apply(function: &mut Function, op: Op, operand: Scalar, result: Scalar, operands: &[&Vectors]) -> Vectors {
    let on_vector = |number: usize| {
        let values: SmallVec<[Value; 3]> = operands.iter().map(|all| all[number.min(all.len() - 1)]).collect();
        function.apply(op, operand, result, &values)
    };
    (0..operands.iter().map(|all| all.len()).max().unwrap_or(1)).map(on_vector).collect()
}

/// Every term. Each is computed for all vectors before the next, so that they wait for their results together.
pub fn expand(function: &mut Function, formula: &Formula, argument: &Vectors) -> Vec<Vectors> {
    let mut terms = Vec::<Vectors>::with_capacity(formula.len());
    for (term, scalar) in formula {
        terms.push(match term {
            Term::Argument => argument.clone(),
            Term::Constant(bits) => smallvec![[function.constant(*scalar, *bits); 2]],
            Term::Apply(op, operands) => {
                let values: SmallVec<[&Vectors; 3]> = operands.iter().map(|&operand| &terms[operand]).collect();
                apply(function, *op, formula[operands[operands.len() - 1]].1, *scalar, &values)
            }
        });
    }
    terms
}

impl Builder<'_> {
    /// The formula's result, unless a lane of this turn has a huge angle, for which the routine is called.
    pub fn sine_or_cosine(&mut self, id: ExprId, op: Op, angle: ExprId) -> Result<Vectors> {
        let piece = self.function.current;
        self.angles.retain(|known| known.piece == piece);
        let known = self.angles.iter().position(|known| known.id == angle).unwrap_or_else(|| self.add_angle(angle));
        let Angle { sine, cosine, has_huge, .. } = &self.angles[known];
        let usual = if op == Op::Sin { sine.clone() } else { cosine.clone() };
        self.call_if(*has_huge, id, op, angle, &usual)
    }

    fn add_angle(&mut self, id: ExprId) -> usize {
        let formula = sin_cos(self.expr(id).scalar);
        let argument = self.values[id.index()].as_ref().expect("operands are computed first");
        let terms = expand(&mut self.function, &formula.terms, argument);

        let either = |function: &mut Function, a, b| function.apply(Op::Or, Scalar::Pred, Scalar::Pred, &[a, b]);
        let is_huge = terms[formula.is_huge].iter().copied().reduce(|a, b| either(&mut self.function, a, b));
        let any_is_huge = self.function.fold(Scalar::Pred, is_huge.expect("a value has a vector"), either);
        let has_huge = self.function.reserve(1);
        self.function.store(Scalar::Pred, any_is_huge, Spacing::dense(Address::Frame(has_huge), Scalar::Pred, 1));

        let (sine, cosine) = (terms[formula.sine].clone(), terms[formula.cosine].clone());
        self.angles.push(Angle { id, piece: self.function.current, sine, cosine, has_huge });
        self.angles.len() - 1
    }
}
