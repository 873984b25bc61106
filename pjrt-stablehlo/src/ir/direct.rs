//! Handing a module to a compiler without printing it.

use std::any::Any;

use pjrt_core::{ElementType, Program, ProgramModule};

use super::{Attributes, Function, Module, Op, OpKind, Region, Rules, ValueId};

impl ProgramModule for Module {
    fn format(&self) -> &str {
        Program::MLIR
    }

    fn to_code(&self) -> Vec<u8> {
        self.to_string().into_bytes()
    }
}

impl Module {
    /// The module behind `program`, if it is valid and reading its text would neither rewrite nor refuse any of it.
    ///
    /// A compiler may take such a module as it is. Any other must go through its text.
    #[doc(hidden)]
    pub fn as_read(program: &dyn ProgramModule) -> Option<&Self> {
        let module = (program as &dyn Any).downcast_ref::<Self>()?;
        let is_plain = |function: &Function| {
            function.parameter_attributes.iter().chain(&function.result_attributes).all(are_plain)
                && has_plain_ops(function, &function.body)
        };
        let is_as_read = module.rules == Rules::Current
            && module.meshes.is_empty()
            && are_plain(&module.attributes)
            && crate::verify(module).is_ok()
            && module.functions.iter().all(is_plain);
        is_as_read.then_some(module)
    }
}

fn are_plain(attributes: &Attributes) -> bool {
    attributes.0.iter().all(|(name, _)| !name.starts_with("sdy.") && name != "mhlo.input_output_alias")
}

fn has_plain_ops(function: &Function, region: &Region) -> bool {
    region.ops.iter().all(|op| is_plain(function, op) && op.regions.iter().all(|inner| has_plain_ops(function, inner)))
}

fn is_plain(function: &Function, op: &Op) -> bool {
    let element = |&value: &ValueId| function.type_of(value).shape().map(|shape| shape.element());
    match &op.kind {
        // The reader clears the spare bits.
        OpKind::Constant(literal) => {
            let element = literal.shape().element();
            let bits = if element == ElementType::Pred { 1 } else { element.bits() };
            bits >= 8 || literal.stored_bytes().iter().all(|byte| byte >> bits == 0)
        }
        // It converts the operands of a body that works in a wider type.
        OpKind::Reduce { .. } | OpKind::ReduceWindow { .. } | OpKind::Scatter { .. } => {
            op.operands.iter().zip(&op.results).all(|(operand, result)| element(operand) == element(result))
        }
        // It checks or normalises attributes of these that the verifier does not see.
        OpKind::CustomCall(_)
        | OpKind::Composite { .. }
        | OpKind::Collective(_)
        | OpKind::HostTransfer(_)
        | OpKind::ShardingConstraint(_)
        | OpKind::ManualComputation(_)
        | OpKind::Other { .. } => false,
        _ => true,
    }
}
