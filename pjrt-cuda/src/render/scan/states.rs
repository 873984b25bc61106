//! Arrays of a scan's states. Those of the program may have a narrower type than the state.

use pjrt_compiler::plan::{Op, Place, Scalar};

use crate::render::record::Record;
use crate::render::scalar::apply;
use crate::render::source::Signature;

pub(super) struct States<'a> {
    pub record: &'a Record,
    /// Per field of the record, its array and the type of that array's elements.
    pub arrays: Vec<(Place, Scalar)>,
}

impl States<'_> {
    /// Statements that read element `index` into the variable `into`.
    pub fn load(&self, signature: &mut Signature, index: &str, into: &str) -> String {
        let mut statements = Vec::new();
        for ((&(place, stored), &wide), field) in
            self.arrays.iter().zip(&self.record.scalars).zip(self.record.fields(into))
        {
            let element = signature.load(place, stored, index);
            statements.push(format!("{field} = {};", converted(&element, stored, wide)));
        }
        statements.join("\n")
    }

    /// Statements that write the variable `from` to element `index`.
    pub fn store(&self, signature: &mut Signature, index: &str, from: &str) -> String {
        let mut statements = Vec::new();
        for ((&(place, stored), &wide), field) in
            self.arrays.iter().zip(&self.record.scalars).zip(self.record.fields(from))
        {
            statements.push(signature.store(place, stored, index, &converted(&field, wide, stored)));
        }
        statements.join("\n")
    }
}

fn converted(value: &str, from: Scalar, to: Scalar) -> String {
    if from == to { value.to_owned() } else { apply(Op::Convert, from, to, &[value]) }
}
