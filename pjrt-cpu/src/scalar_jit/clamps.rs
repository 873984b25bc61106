//! Clamps of indices as branches. An index is nearly always in range, and a load then need not wait for its clamp.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstBuilder, Value};
use pjrt_compiler::plan::{ExprId, ExprKind, Kernel, Op};
use rustc_hash::FxHashMap;

use super::emitter::Emitter;

/// An expression that equals `index` whenever that is from 0 to `last`.
pub struct Clamp {
    pub index: ExprId,
    pub last: i64,
}

/// The clamps of the single indices at which a kernel loads.
pub fn of_indices(kernel: &Kernel) -> FxHashMap<ExprId, Clamp> {
    let terms = kernel.loads().flat_map(|(access, _)| &access.index.terms).map(|term| term.0);
    let single = terms.filter(|term| kernel.exprs[term.index()].axes == Default::default());
    single.filter_map(|term| Some((term, clamp(kernel, term)?))).collect()
}

fn clamp(kernel: &Kernel, id: ExprId) -> Option<Clamp> {
    let operands = |id: ExprId, wanted| match &kernel.exprs[id.index()].kind {
        ExprKind::Apply(op, operands) if *op == wanted => Some(&operands[..]),
        _ => None,
    };
    let constant = |id: ExprId| match kernel.exprs[id.index()].kind {
        ExprKind::Constant(bits) => i64::try_from(kernel.exprs[id.index()].scalar.integer(bits)).ok(),
        _ => None,
    };
    let with_constant = |id, op| {
        let &[a, b] = operands(id, op)? else { return None };
        constant(b).map(|b| (a, b)).or(constant(a).map(|a| (b, a)))
    };
    let (raised, last) = with_constant(id, Op::Min).filter(|pair| pair.1 >= 0)?;
    let (index, 0) = with_constant(raised, Op::Max)? else { return None };
    // NumPy's indexing first counts a negative index from the end.
    if let Some(&[is_negative, _, plain]) = operands(index, Op::Select)
        && operands(is_negative, Op::Lt).is_some_and(|pair| pair[0] == plain && constant(pair[1]) == Some(0))
    {
        return Some(Clamp { index: plain, last });
    }
    Some(Clamp { index, last })
}

impl Emitter<'_> {
    /// `index` if it is from 0 to `last`, else `clamped`, which Cranelift computes only then.
    pub fn unless_within(&mut self, index: Value, last: i64, clamped: Value) -> Value {
        let [rare, end] = [(); 2].map(|()| self.builder.create_block());
        let result = self.builder.append_block_param(end, self.builder.func.dfg.value_type(index));
        let is_outside = self.builder.ins().icmp_imm_s(IntCC::UnsignedGreaterThan, index, last);
        self.builder.ins().brif(is_outside, rare, &[], end, &[index.into()]);
        self.builder.switch_to_block(rare);
        self.builder.set_cold_block(rare);
        self.builder.ins().jump(end, &[clamped.into()]);
        self.builder.switch_to_block(end);
        result
    }
}
