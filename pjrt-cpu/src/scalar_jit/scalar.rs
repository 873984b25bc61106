//! The plan's ops on scalars. One without a short machine sequence calls its precompiled routine.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{AbiParam, InstBuilder, InstructionData, MemFlagsData, Signature, Type, Value};
use pjrt_compiler::plan::{ExprKind, Function, Op, Scalar};
use smallvec::SmallVec;

use super::emitter::{Emitter, bits_type, machine_type};

impl Emitter<'_> {
    pub fn constant(&mut self, scalar: Scalar, bits: u64) -> Value {
        match scalar {
            // Cranelift would build a plain float anew on every trip of a loop, but it keeps a vector in a register.
            Scalar::F32 | Scalar::F64 => {
                let lanes = machine_type(scalar).by(16 / scalar.bytes() as u32).expect("a vector of 16 bytes");
                let bytes = self.builder.func.dfg.constants.insert(u128::from(bits).to_le_bytes()[..].into());
                let vector = self.builder.ins().vconst(lanes, bytes);
                self.builder.ins().extractlane(vector, 0)
            }
            _ => self.builder.ins().iconst(bits_type(scalar), (bits & scalar.mask()) as i64),
        }
    }

    pub fn inline(&mut self, function: &Function, arguments: &[Value]) -> Vec<Value> {
        let mut values: Vec<Value> = Vec::with_capacity(function.exprs.len());
        for expr in &function.exprs {
            values.push(match &expr.kind {
                ExprKind::Parameter(index) => arguments[*index],
                ExprKind::Constant(bits) => self.constant(expr.scalar, *bits),
                ExprKind::Apply(op, operands) => {
                    let sources: SmallVec<[Value; 3]> =
                        operands.iter().map(|operand| values[operand.index()]).collect();
                    self.apply(*op, function.exprs[operands[operands.len() - 1].index()].scalar, expr.scalar, &sources)
                }
                _ => unreachable!("a function only applies ops"),
            });
        }
        function.results.iter().map(|result| values[result.index()]).collect()
    }

    /// `scalar` is the type of the last operand.
    pub fn apply(&mut self, op: Op, scalar: Scalar, result: Scalar, operands: &[Value]) -> Value {
        let padded = [0, 1, 2].map(|i| operands[i.min(operands.len() - 1)]);
        let inline = match (op, padded) {
            (Op::Select, [condition, yes, no]) => Some(self.builder.ins().select(condition, yes, no)),
            (Op::Bitcast, [value, ..]) => Some(self.reinterpret(value, machine_type(result))),
            (Op::Convert, [value, ..]) => self.convert(scalar, result, value),
            _ if scalar.is_float() => self.float(op, padded),
            (_, [a, b, _]) => self.integer(op, scalar, a, b),
        };
        inline.unwrap_or_else(|| self.call_routine(op, scalar, result, operands))
    }

    pub fn reinterpret(&mut self, value: Value, to: Type) -> Value {
        if self.builder.func.dfg.value_type(value) == to {
            value
        } else {
            self.builder.ins().bitcast(to, MemFlagsData::new(), value)
        }
    }

    pub fn resize(&mut self, value: Value, to: Type, is_signed: bool) -> Value {
        match self.builder.func.dfg.value_type(value).bits().cmp(&to.bits()) {
            std::cmp::Ordering::Equal => value,
            std::cmp::Ordering::Greater => self.builder.ins().ireduce(to, value),
            std::cmp::Ordering::Less if is_signed => self.builder.ins().sextend(to, value),
            std::cmp::Ordering::Less => self.builder.ins().uextend(to, value),
        }
    }

    fn call_routine(&mut self, op: Op, scalar: Scalar, result: Scalar, operands: &[Value]) -> Value {
        let routine =
            pjrt_simd::elementwise(self.isa, op, scalar, result).expect("a routine for every op of a plan").call;
        let parameter = |own: Type| if own.bits() < 32 { AbiParam::new(own).uext() } else { AbiParam::new(own) };
        let signature = Signature {
            params: operands.iter().map(|&operand| parameter(self.builder.func.dfg.value_type(operand))).collect(),
            returns: vec![AbiParam::new(machine_type(result))],
            call_conv: self.builder.func.signature.call_conv,
        };
        let (signature, address) = (self.builder.import_signature(signature), self.word(routine as i64));
        let call = self.builder.ins().call_indirect(signature, address, operands);
        self.builder.inst_results(call)[0]
    }

    fn convert(&mut self, from: Scalar, to: Scalar, value: Value) -> Option<Value> {
        let target = machine_type(to);
        Some(match (from, to) {
            (Scalar::F16 | Scalar::BF16, _) | (_, Scalar::F16 | Scalar::BF16) => return None,
            (Scalar::F32, Scalar::F64) => self.builder.ins().fpromote(target, value),
            (Scalar::F64, Scalar::F32) => self.builder.ins().fdemote(target, value),
            _ if from.is_float() && to.is_signed() => self.builder.ins().fcvt_to_sint_sat(target, value),
            _ if from.is_float() => self.builder.ins().fcvt_to_uint_sat(target, value),
            _ if to.is_float() && from.is_signed() => self.builder.ins().fcvt_from_sint(target, value),
            _ if to.is_float() => self.builder.ins().fcvt_from_uint(target, value),
            _ => self.resize(value, target, from.is_signed()),
        })
    }

    fn float(&mut self, op: Op, [a, b, c]: [Value; 3]) -> Option<Value> {
        let is_modern = self.isa.has_avx2() || cfg!(target_arch = "aarch64");
        let ins = self.builder.ins();
        Some(match op {
            Op::Neg => ins.fneg(a),
            Op::Abs => ins.fabs(a),
            Op::Sqrt => ins.sqrt(a),
            Op::Add => ins.fadd(a, b),
            Op::Sub => ins.fsub(a, b),
            Op::Mul => ins.fmul(a, b),
            Op::Div => ins.fdiv(a, b),
            Op::Max => ins.fmax(a, b),
            Op::Min => ins.fmin(a, b),
            Op::Eq => ins.fcmp(FloatCC::Equal, a, b),
            Op::Ne => ins.fcmp(FloatCC::NotEqual, a, b),
            Op::Lt => ins.fcmp(FloatCC::LessThan, a, b),
            Op::Le => ins.fcmp(FloatCC::LessThanOrEqual, a, b),
            Op::Fma if is_modern => ins.fma(a, b, c),
            Op::Floor if is_modern => ins.floor(a),
            Op::Ceil if is_modern => ins.ceil(a),
            Op::RoundEven if is_modern => ins.nearest(a),
            _ => return None,
        })
    }

    fn integer(&mut self, op: Op, scalar: Scalar, a: Value, b: Value) -> Option<Value> {
        let signed = scalar.is_signed();
        match op {
            Op::Shl | Op::Shr => return Some(self.shift(op, scalar, a, b)),
            Op::Div | Op::Rem => return Some(self.divide(op, scalar, a, b)),
            _ => {}
        }
        let ins = self.builder.ins();
        Some(match op {
            Op::Neg => ins.ineg(a),
            Op::Abs => ins.iabs(a),
            Op::Popcnt => ins.popcnt(a),
            Op::Clz => ins.clz(a),
            Op::Add => ins.iadd(a, b),
            Op::Sub => ins.isub(a, b),
            Op::Mul => ins.imul(a, b),
            Op::And => ins.band(a, b),
            Op::Or => ins.bor(a, b),
            Op::Xor => ins.bxor(a, b),
            Op::Max if signed => ins.smax(a, b),
            Op::Max => ins.umax(a, b),
            Op::Min if signed => ins.smin(a, b),
            Op::Min => ins.umin(a, b),
            Op::Eq => ins.icmp(IntCC::Equal, a, b),
            Op::Ne => ins.icmp(IntCC::NotEqual, a, b),
            Op::Lt => ins.icmp(if signed { IntCC::SignedLessThan } else { IntCC::UnsignedLessThan }, a, b),
            Op::Le => {
                ins.icmp(if signed { IntCC::SignedLessThanOrEqual } else { IntCC::UnsignedLessThanOrEqual }, a, b)
            }
            _ => return None,
        })
    }

    fn known_integer(&self, value: Value) -> Option<i64> {
        let graph = &self.builder.func.dfg;
        match graph.insts[graph.value_def(value).inst()?] {
            InstructionData::UnaryImm { imm, .. } => Some(imm.bits()),
            _ => None,
        }
    }

    /// The machine traps on a divisor of 0, and may on one of -1.
    fn divide(&mut self, op: Op, scalar: Scalar, a: Value, b: Value) -> Value {
        let divide = |emitter: &mut Self, [a, b]: [Value; 2]| match (op, scalar.is_signed()) {
            (Op::Div, true) => emitter.builder.ins().sdiv(a, b),
            (Op::Div, false) => emitter.builder.ins().udiv(a, b),
            (_, true) => emitter.builder.ins().srem(a, b),
            (_, false) => emitter.builder.ins().urem(a, b),
        };
        if self.known_integer(b).is_some_and(|b| ![0, scalar.mask()].contains(&(b as u64 & scalar.mask()))) {
            return divide(self, [a, b]);
        }
        let [usual, rare, end] = [(); 3].map(|()| self.builder.create_block());
        let (result, next) =
            (self.builder.append_block_param(end, bits_type(scalar)), self.builder.ins().iadd_imm_s(b, 1));
        let is_usual =
            if scalar.is_signed() { self.builder.ins().icmp_imm_s(IntCC::UnsignedGreaterThan, next, 1) } else { b };
        self.builder.ins().brif(is_usual, usual, &[], rare, &[]);
        self.builder.switch_to_block(usual);
        let value = divide(self, [a, b]);
        self.builder.ins().jump(end, &[value.into()]);

        self.builder.switch_to_block(rare);
        self.builder.set_cold_block(rare);
        let [zero, ones] = [0, u64::MAX].map(|bits| self.constant(scalar, bits));
        let (by_minus_one, by_zero) = if op == Op::Div { (self.builder.ins().ineg(a), ones) } else { (zero, a) };
        let value = self.builder.ins().select(b, by_minus_one, by_zero);
        self.builder.ins().jump(end, &[value.into()]);
        self.builder.switch_to_block(end);
        result
    }

    /// The machine takes a count modulo the width.
    fn shift(&mut self, op: Op, scalar: Scalar, value: Value, count: Value) -> Value {
        let is_short = self.known_integer(count).is_some_and(|count| (0..scalar.bits().into()).contains(&count));
        let longest = self.constant(scalar, u64::from(scalar.bits() - 1));
        if op == Op::Shr && scalar.is_signed() {
            let count = if is_short { count } else { self.builder.ins().umin(count, longest) };
            return self.builder.ins().sshr(value, count);
        }
        let shifted =
            if op == Op::Shl { self.builder.ins().ishl(value, count) } else { self.builder.ins().ushr(value, count) };
        if is_short {
            return shifted;
        }
        let (is_short, zero) =
            (self.builder.ins().icmp(IntCC::UnsignedLessThanOrEqual, count, longest), self.constant(scalar, 0));
        self.builder.ins().select(is_short, shifted, zero)
    }
}
