//! The elementary functions as C, from the formulas that `pjrt-simd` traces of the CPU's routines. They use only exactly
//! rounded ops, so both backends give the same bits.

use pjrt_compiler::plan::{Op, Scalar};
use pjrt_simd::formula::{Formula, Term, formula, sin_cos};

use super::scalar::{apply, c_type, constant, own_function};
use super::source::emit;

const WITH_A_FORMULA: [Op; 8] = [Op::Exp, Op::Exp2, Op::Expm1, Op::Tanh, Op::Log, Op::Log2, Op::Log1p, Op::Erf];

/// The definitions of those that `text` calls.
pub(super) fn definitions(text: &str) -> String {
    let mut definitions = String::new();
    for scalar in [Scalar::F32, Scalar::F64] {
        for op in WITH_A_FORMULA.into_iter().chain([Op::Sin, Op::Cos]) {
            let Some(name) = own_function(op, scalar).filter(|name| text.contains(&format!("{name}("))) else {
                continue;
            };
            emit!(definitions, "\nHELPER {scalar} {name}(const {scalar} x) {{\n{}}}", body(op, scalar));
        }
    }
    definitions
}

fn body(op: Op, scalar: Scalar) -> String {
    if let Some(formula) = formula(op, scalar) {
        return format!("{}  return t{};\n", statements(formula), formula.len() - 1);
    }
    let both = sin_cos(scalar);
    let (of_huge_angle, result) = if op == Op::Sin { ("sin", both.sine) } else { ("cos", both.cosine) };
    format!("{}  return t{} ? ({scalar}){of_huge_angle}((f64)x) : t{result};\n", statements(&both.terms), both.is_huge)
}

fn statements(formula: &Formula) -> String {
    let mut text = String::new();
    for (index, (term, scalar)) in formula.iter().enumerate() {
        let value = match term {
            Term::Argument => "x".to_owned(),
            Term::Constant(bits) => constant(*scalar, bits & scalar.mask()),
            Term::Apply(op, operands) => {
                let names: Vec<_> = operands.iter().map(|operand| format!("t{operand}")).collect();
                apply(*op, formula[operands[0]].1, *scalar, &names.iter().map(String::as_str).collect::<Vec<_>>())
            }
        };
        emit!(text, "  const {} t{index} = {value};", c_type(*scalar));
    }
    text
}
