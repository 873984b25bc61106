//! Scatters with a thread for each update, in which atomics settle the windows that coincide.

use pjrt_compiler::plan::{ExprId, ExprKind, Function, Op, Scalar, Scatter};
use pjrt_core::Result;

use super::Windows;
use crate::render::Renderer;
use crate::render::scalar::{from_bits, to_bits};
use crate::render::source::{Signature, emit};

/// The table of claims may be this many times as long as the list of windows. Beyond that, sorting takes less memory.
const MOST_CLAIMS_PER_WINDOW: usize = 64;
/// The GPU's atomic sum of `f32` flushes subnormal operands and results to zero. An update of at least this size
/// absorbs any such operand, and cancels only to zero or a normal number.
const LEAST_ATOMIC_ADDEND: &str = "0x1p-100f";

/// The op that combines, if atomics can apply it. Sums and products of floats depend on their order.
pub(super) fn op(scatter: &Scatter, is_deterministic: bool) -> Option<Op> {
    let scalar = scatter.targets[0].scalar;
    if matches!(scalar, Scalar::F16 | Scalar::BF16) {
        return (is_rounded_sum(&scatter.combine) && !is_deterministic).then_some(Op::Add);
    }
    let op = scatter.combine.as_reduction()?;
    let rounds = scalar.is_float() && matches!(op, Op::Add | Op::Mul);
    (scalar.bytes() >= 4 && !(rounds && is_deterministic)).then_some(op)
}

/// Whether a function widens its two parameters, adds them, and rounds the sum.
fn is_rounded_sum(function: &Function) -> bool {
    let kind = |id: ExprId| &function.exprs[id.index()].kind;
    let converted = |id: ExprId| match kind(id) {
        ExprKind::Apply(Op::Convert, operands) => Some(kind(operands[0])),
        _ => None,
    };
    let &[result] = &function.results[..] else { return false };
    let Some(ExprKind::Apply(Op::Add, terms)) = converted(result) else { return false };
    matches!(
        [converted(terms[0]), converted(terms[1])],
        [Some(ExprKind::Parameter(one)), Some(ExprKind::Parameter(other))] if one + other == 1
    )
}

/// If the scatter only assigns, and a table of claims is small enough: how far apart any two different starts are.
pub(super) fn spacing_of_claims(scatter: &Scatter) -> Option<usize> {
    // Different windows do not overlap, and so neither do their contiguous beginnings.
    let extend = |run: usize, &(extent, stride): &(usize, usize)| if stride == run { run * extent } else { run };
    let spacing = scatter.window.iter().rev().fold(1, extend);
    let is_small = scatter.target_elements / spacing <= scatter.count.saturating_mul(MOST_CLAIMS_PER_WINDOW);
    (scatter.combine.is_assignment() && is_small).then_some(spacing)
}

impl Renderer<'_> {
    pub(super) fn scatter_atomically(&mut self, windows: &Windows, op: Op) -> Result<()> {
        let &Windows { scatter, size, index, .. } = windows;
        let (scalar, mut signature, mut body) = (scatter.targets[0].scalar, Signature::default(), windows.locate());
        let unsigned = scalar.unsigned().to_string();
        let targets = signature.pointer(windows.targets.places[0], &unsigned, true);
        emit!(body, "const {index} window = i / {size};\n{}", windows.define_start(&mut signature));
        emit!(body, "if (start < 0) return;\n{}", windows.load_next(&mut signature));
        emit!(body, "{unsigned}* const target = {targets} + ({});", windows.target());

        let call = |name: &str, scalar: Scalar| format!("atomic{name}(({scalar}*)target, ({scalar})next.f0);");
        let compare_and_swap = format!(
            "for ({unsigned} old = *(volatile {unsigned}*)target, assumed;;) {{\n\
             value.f0 = {};\n\
             {}(value, next);\n\
             assumed = old;\n\
             if ({new} == old || (old = atomicCAS(target, assumed, {new})) == assumed) break;\n\
             }}",
            from_bits(scalar, "old"),
            windows.combine,
            new = to_bits(scalar, "value.f0"),
        );
        let update = match op {
            Op::Add if scalar == Scalar::F32 => {
                let add = call("Add", scalar);
                format!("if (fabsf(next.f0) >= {LEAST_ATOMIC_ADDEND}) {add}\nelse {compare_and_swap}")
            }
            Op::Add if scalar.bytes() == 2 => format!("atomic_add_{scalar}(target, next.f0);"),
            Op::Add if scalar == Scalar::F64 => call("Add", scalar),
            Op::Min | Op::Max if !scalar.is_float() => call(&format!("{op:?}"), scalar),
            Op::Add | Op::And | Op::Or | Op::Xor => call(&format!("{op:?}"), scalar.unsigned()),
            _ => compare_and_swap,
        };
        self.launch_each(signature, index, scatter.count * size, &format!("{body}{update}\n"))
    }

    /// Each window claims its start with its number, and only the one with the highest is written.
    pub(super) fn scatter_last_claims(&mut self, windows: &Windows, spacing: usize) -> Result<()> {
        let &Windows { scatter, size, index, .. } = windows;
        let claims = self.scratch(scatter.target_elements / spacing, Scalar::U32.bytes())?;
        let find_claim = |signature: &mut Signature, window: &str, is_written| {
            let (start, claims) = (windows.define_start(signature), signature.pointer(claims, "u32", is_written));
            format!(
                "const {index} window = {window};\n{start}\nif (start < 0) return;\n\
                 auto* const claim = {claims} + ({index})start / {spacing};\n"
            )
        };
        for statement in ["atomicExch(claim, 0u);", "atomicMax(claim, (u32)window);"] {
            let mut signature = Signature::default();
            let body = format!("{}{statement}\n", find_claim(&mut signature, "i", true));
            self.launch_each(signature, index, scatter.count, &body)?;
        }
        let mut signature = Signature::default();
        let mut body = windows.locate() + &find_claim(&mut signature, &format!("i / {size}"), false);
        emit!(body, "if (*claim != window) return;\n{}", windows.load_next(&mut signature));
        emit!(body, "{}", windows.targets.store(&mut signature, &windows.target(), "next"));
        self.launch_each(signature, index, scatter.count * size, &body)
    }
}
