//! The values of small integer arrays that are known when reading, which may be the shapes that ops take as operands.

use pjrt_core::Shape;

use super::Lowering;
use super::emit::filled;
use crate::evaluate::evaluate;
use crate::ir::{Function, Literal, Module, Op, OpKind, Type, ValueId};
use crate::read::syntax;

/// Whether any op in the region takes a shape as an operand. Few programs have one, and the rest skip all of this.
pub(super) fn has_shape_operands(region: &syntax::Region) -> bool {
    region.ops.iter().any(|op| {
        let is_dynamic = op.name.starts_with("dynamic_") && !op.name.ends_with("slice");
        is_dynamic
            || matches!(op.name, "real_dynamic_slice" | "set_dimension_size" | "rng")
            || op.regions.iter().any(has_shape_operands)
    })
}

impl Lowering<'_> {
    /// The op's one result, if that could be part of a shape and follows from what is known.
    pub(super) fn known_result(&self, op: &Op) -> Option<Literal> {
        let ([result], []) = (&op.results[..], &op.regions[..]) else { return None };
        let shape = self.function.type_of(*result).shape()?;
        if !shape.element().is_integer() || shape.element_count() > 2 * Shape::MAX_RANK {
            return None;
        }
        match &op.kind {
            OpKind::Constant(literal) => Some(literal.clone()).filter(|literal| literal.shape() == shape),
            OpKind::GetDimensionSize { dimension } => {
                let size = self.shape("operand", &op.operands, 0).ok()?.dims().get(*dimension)?;
                filled(shape, *size as u64).ok()
            }
            OpKind::Unary(_) | OpKind::Binary(_) | OpKind::Convert | OpKind::Clamp | OpKind::Iota { .. } => {
                self.evaluated(op, shape)
            }
            OpKind::Reshape | OpKind::BroadcastInDim { .. } | OpKind::Concatenate { .. } | OpKind::Slice { .. } => {
                self.evaluated(op, shape)
            }
            _ => None,
        }
    }

    /// Runs the op as a program of its own, which also verifies it.
    fn evaluated(&self, op: &Op, result: &Shape) -> Option<Literal> {
        let arguments: Vec<Literal> =
            op.operands.iter().map(|&value| self.known(value).cloned()).collect::<Option<_>>()?;
        let mut function = Function::default();
        let mut declare = |shape: &Shape| function.add_value(Type::Tensor(shape.clone()));
        let operands: Vec<ValueId> = arguments.iter().map(|argument| declare(argument.shape())).collect();
        let results = vec![declare(result)];
        function.parameter_attributes.resize_with(operands.len(), Default::default);
        function.result_attributes.push(Default::default());
        (function.body.parameters, function.body.results) = (operands.clone(), results.clone());
        function.body.ops.push(Op { operands, results, ..op.clone() });
        evaluate(&Module { functions: vec![function], ..Module::default() }, "", &arguments).ok()?.pop()
    }

    pub(super) fn known(&self, value: ValueId) -> Option<&Literal> {
        self.known_values.as_ref()?.get(&value)
    }
}
