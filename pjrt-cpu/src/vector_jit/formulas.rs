//! Writes out elementary functions as the plain ops that `pjrt-simd` traces from its routines.

use pjrt_compiler::plan::{ExprId, ExprKind, Op, Scalar};
use pjrt_core::Result;
use pjrt_simd::formula::{Elementary, Formula, Term, elementary, sin_cos};
use smallvec::{SmallVec, smallvec};

use super::builder::{Angle, Builder, Vectors, computed};
use super::x86::{Function, Value};

/// An `f64` holds every integer below this.
const EXACT_INTEGERS: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

/// `operand` is the type of the last operand.
pub fn apply(function: &mut Function, op: Op, operand: Scalar, result: Scalar, operands: &[&Vectors]) -> Vectors {
    let on_vector = |number: usize| {
        let values: SmallVec<[Value; 3]> = operands.iter().map(|all| all[number.min(all.len() - 1)]).collect();
        function.apply(op, operand, result, &values)
    };
    (0..operands.iter().map(|all| all.len()).max().unwrap_or(1)).map(on_vector).collect()
}

/// Every term. Each is computed for all vectors before the next, so that they wait for their results together.
fn expand(function: &mut Function, formula: &Formula, arguments: &[&Vectors]) -> Vec<Vectors> {
    let mut terms = Vec::<Vectors>::with_capacity(formula.len());
    for (term, scalar) in formula {
        terms.push(match term {
            Term::Argument => arguments[terms.len()].clone(),
            Term::Constant(bits) => smallvec![[function.constant(*scalar, *bits); 2]],
            Term::Apply(op, operands) => {
                let values: SmallVec<[&Vectors; 3]> = operands.iter().map(|&operand| &terms[operand]).collect();
                apply(function, *op, formula[operands[operands.len() - 1]].1, *scalar, &values)
            }
        });
    }
    terms
}

fn result(function: &mut Function, formula: &Formula, arguments: &[&Vectors]) -> Vectors {
    expand(function, formula, arguments).pop().expect("a formula has a result")
}

impl Builder<'_> {
    /// The formula's result, unless a lane of this turn has rare arguments, for which the routine is called.
    pub fn elementary(&mut self, id: ExprId, op: Op, elementary: &Elementary, operands: &[ExprId]) -> Result<Vectors> {
        let arguments = computed(&self.values, operands);
        let usual = result(&mut self.function, &elementary.usual, &arguments);
        let Some(rare) = &elementary.rare else { return Ok(usual) };
        let is_rare = result(&mut self.function, &rare.test, &arguments);
        drop(arguments);
        let flag = self.flag(id, &is_rare);
        self.call_if(flag, id, op, operands, &usual)
    }

    /// Computes the first of `exprs` together, if they are one elementary function for several rows, and says how many.
    /// One after the other, each would wait for its own long chain of ops.
    pub fn elementary_of_rows(&mut self, exprs: &[ExprId]) -> usize {
        let first = self.expr(exprs[0]);
        let ExprKind::Apply(op, _) = first.kind else { return 0 };
        let Some(Elementary { usual, rare: None }) = elementary(op, first.scalar) else { return 0 };
        let mut arguments = Vectors::new();
        let mut counts = Vec::new();
        for &id in exprs {
            let expr = self.expr(id);
            let ExprKind::Apply(own, operands) = &expr.kind else { break };
            let &[operand] = &operands[..] else { break };
            let is_alike = *own == op && expr.scalar == first.scalar;
            let has_level = self.levels[id.index()] == self.levels[exprs[0].index()];
            if !is_alike || !has_level || exprs[..counts.len()].contains(&operand) {
                break;
            }
            let vectors = computed(&self.values, operands)[0];
            arguments.extend_from_slice(vectors);
            counts.push(vectors.len());
        }
        if counts.len() < 2 {
            return 0;
        }
        let mut results = result(&mut self.function, usual, &[&arguments]).into_iter();
        for (id, &count) in exprs.iter().zip(&counts) {
            self.values[id.index()] = Some(results.by_ref().take(count).collect());
        }
        counts.len()
    }

    /// Divides `I64`s as floats, unless a dividend of this turn is too large for that to be exact, or a divisor is zero.
    pub fn long_division(&mut self, id: ExprId, op: Op, operands: &[ExprId]) -> Result<Vectors> {
        use Scalar::{F64, I64, Pred};
        let [a, b] = [0, 1].map(|at| computed(&self.values, operands)[at].clone());
        let function = &mut self.function;
        let [zero, limit] = [0.0, EXACT_INTEGERS].map(|x: f64| smallvec![[function.constant(F64, x.to_bits()); 2]]);
        let [dividend, divisor] = [&a, &b].map(|value| apply(function, Op::Convert, I64, F64, &[value]));

        let exact = apply(function, Op::Div, F64, F64, &[&dividend, &divisor]);
        let mut usual = apply(function, Op::Convert, F64, I64, &[&exact]);
        if op == Op::Rem {
            let product = apply(function, Op::Mul, I64, I64, &[&usual, &b]);
            usual = apply(function, Op::Sub, I64, I64, &[&a, &product]);
        }

        let size = apply(function, Op::Abs, F64, F64, &[&dividend]);
        let is_large = apply(function, Op::Le, F64, Pred, &[&limit, &size]);
        let is_zero = apply(function, Op::Eq, F64, Pred, &[&divisor, &zero]);
        let is_rare = apply(function, Op::Or, Pred, Pred, &[&is_large, &is_zero]);
        let flag = self.flag(id, &is_rare);
        self.call_if(flag, id, op, operands, &usual)
    }

    /// The formula's result, unless a lane of this turn has a huge angle, for which the routine is called.
    pub fn sine_or_cosine(&mut self, id: ExprId, op: Op, angle: ExprId) -> Result<Vectors> {
        let piece = self.function.current;
        self.angles.retain(|known| known.piece == piece);
        let known = self.angles.iter().position(|known| known.id == angle).unwrap_or_else(|| self.add_angle(angle));
        let Angle { sine, cosine, has_huge, .. } = &self.angles[known];
        let usual = if op == Op::Sin { sine.clone() } else { cosine.clone() };
        self.call_if(*has_huge, id, op, &[angle], &usual)
    }

    fn add_angle(&mut self, id: ExprId) -> usize {
        let formula = sin_cos(self.expr(id).scalar);
        let terms = expand(&mut self.function, &formula.terms, &computed(&self.values, &[id]));
        let has_huge = self.flag(id, &terms[formula.is_huge]);
        let (sine, cosine) = (terms[formula.sine].clone(), terms[formula.cosine].clone());
        self.angles.push(Angle { id, piece: self.function.current, sine, cosine, has_huge });
        self.angles.len() - 1
    }
}
