//! Which parameters a program ignores. A shape-polymorphic JAX export keeps them all in its signature.

use rustc_hash::FxHashMap;

use super::stored::{Function, Op, Program, Region};
use crate::ir::Attribute;
use crate::limits::MAX_NESTING;

/// For each of the program's values, whether `function` or what it calls does more with it than hand it on.
pub(super) fn used_values(program: &Program, function: &Function) -> Vec<bool> {
    let mut usage = Usage { program, used: vec![false; program.values.len()], is_finished: FxHashMap::default() };
    usage.region(&function.body, 0);
    usage.used
}

struct Usage<'a> {
    program: &'a Program,
    used: Vec<bool>,
    /// Has the functions that have been entered.
    is_finished: FxHashMap<&'a str, bool>,
}

impl<'a> Usage<'a> {
    fn region(&mut self, region: &Region, depth: usize) {
        for op in region.ops.iter().rev() {
            for inner in &op.regions {
                self.region(inner, depth + 1);
            }
            let callee = self.callee(op, depth);
            let is_unused_cast = &*op.name == "convert" && op.results.clone().all(|result| !self.used[result as usize]);
            for (position, operand) in op.operands.iter().enumerate() {
                let parameter = callee.and_then(|callee| callee.body.parameters.clone().nth(position));
                let is_used = parameter.map_or(!is_unused_cast, |parameter| self.used[parameter as usize]);
                self.used[operand.index()] |= is_used;
            }
        }
    }

    /// The function that the op calls, once it has been walked. Lowering reports a call that is not valid.
    fn callee(&mut self, op: &Op, depth: usize) -> Option<&'a Function> {
        let ("func", "call", Some(Attribute::Symbol(name))) = (&*op.dialect, &*op.name, op.attributes.get("callee"))
        else {
            return None;
        };
        let callee = self.program.function(name).filter(|_| depth < MAX_NESTING)?;
        if !self.is_finished.contains_key(name.as_str()) {
            self.is_finished.insert(&callee.name, false);
            self.region(&callee.body, depth + 1);
            self.is_finished.insert(&callee.name, true);
        }
        self.is_finished[name.as_str()].then_some(callee)
    }
}
