//! Calls to other programs and to a backend's own ops.

use pjrt_core::Shape;

use super::{Builder, Tensor, invalid};
use crate::ir::{Attributes, CustomCall, Module, OpKind, Region, Type};

impl Builder {
    /// Calls the entry function of another program, built or read, which is copied into this one.
    #[track_caller]
    pub fn call<'b>(&'b self, program: &Module, arguments: &[Tensor<'b>]) -> Vec<Tensor<'b>> {
        let (callee, results) = self.import(program, arguments);
        self.emit_many(OpKind::Call { callee }, arguments, Vec::new(), &results, results.len())
    }

    /// A named op, such as `my.gelu`, that means the same as calling `decomposition`.
    #[track_caller]
    pub fn composite<'b>(
        &'b self,
        name: &str,
        attributes: Attributes,
        decomposition: &Module,
        arguments: &[Tensor<'b>],
    ) -> Vec<Tensor<'b>> {
        let (decomposition, results) = self.import(decomposition, arguments);
        let kind = OpKind::Composite { name: name.to_owned(), decomposition, attributes };
        self.emit_many(kind, arguments, Vec::new(), &results, results.len())
    }

    /// An op that the backend defines.
    #[track_caller]
    pub fn custom_call<'b>(&'b self, call: CustomCall, arguments: &[Tensor<'b>], results: &[Shape]) -> Vec<Tensor<'b>> {
        let results: Vec<Type> = results.iter().cloned().map(Type::Tensor).collect();
        self.emit_many(OpKind::CustomCall(Box::new(call)), arguments, Vec::new(), &results, results.len())
    }

    /// Copies in a program's functions under fresh names. Gives its entry's new name and result types.
    #[track_caller]
    fn import(&self, program: &Module, arguments: &[Tensor<'_>]) -> (String, Vec<Type>) {
        let entry =
            crate::verify(program).and_then(|()| program.entry().ok_or_else(|| invalid("it has no entry function")));
        let Some(entry) = self.keep("call", arguments, entry) else {
            let count = program.entry().map_or(0, |entry| entry.body.results.len());
            return (String::new(), vec![Type::Tensor(Shape::token()); count]);
        };
        let parameters: Vec<&Type> = entry.body.parameters.iter().map(|&value| entry.type_of(value)).collect();
        if !parameters.iter().copied().cloned().eq(arguments.iter().map(|argument| argument.value_type())) {
            let shapes: Vec<&Shape> = parameters.into_iter().flat_map(Type::leaves).collect();
            let _ = self.fail("call", arguments, format!("the program takes {shapes:?}"));
        }
        let callees = &mut self.state.borrow_mut().callees;
        let prefix = format!("call{}_", callees.len());
        for mut function in program.functions.iter().cloned() {
            function.name.insert_str(0, &prefix);
            function.public = false;
            rename_callees(&mut function.body, &prefix);
            callees.push(function);
        }
        (prefix + &entry.name, entry.body.results.iter().map(|&value| entry.type_of(value).clone()).collect())
    }
}

fn rename_callees(region: &mut Region, prefix: &str) {
    for op in &mut region.ops {
        match &mut op.kind {
            OpKind::Call { callee } | OpKind::Composite { decomposition: callee, .. } => callee.insert_str(0, prefix),
            OpKind::CustomCall(call) => call.called_computations.iter_mut().for_each(|name| name.insert_str(0, prefix)),
            _ => {}
        }
        op.regions.iter_mut().for_each(|inner| rename_callees(inner, prefix));
    }
}
