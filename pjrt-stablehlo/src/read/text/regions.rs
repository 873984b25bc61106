//! Regions, the names of values, and the generic form of ops.

use std::ops::Range;

use pjrt_core::Error;

use super::Parser;
use super::cursor::Cursor;
use crate::fault::{Fault, Located, invalid};
use crate::ir::ValueId;
use crate::read::syntax::{Op, Region};
use crate::read::types::TypeId;

/// A parameter of a region.
#[derive(Clone, Copy)]
pub(super) struct Parameter<'a> {
    pub name: &'a str,
    pub value_type: TypeId,
    pub at: Cursor<'a>,
}

/// `%name` or `%name:count`, to the left of an op.
struct Binding<'a> {
    name: &'a str,
    count: usize,
    at: Cursor<'a>,
}

impl<'a> Parser<'a> {
    /// `{…}`, whose parameters are either given or follow a label inside it.
    pub(super) fn region(&mut self, parameters: &[Parameter<'a>]) -> Located<Region<'a>> {
        self.nested(|parser| {
            let outer = parser.names.mark();
            let mut region = Region { parameters: parser.open_region(parameters)?, ops: Vec::new() };
            let mut bindings = Vec::new();
            while !parser.at.eat("}") {
                parser.bindings(&mut bindings)?;
                region.ops.push(parser.op(&bindings)?);
            }
            parser.names.forget_since(outer);
            Ok(region)
        })
    }

    fn open_region(&mut self, given: &[Parameter<'a>]) -> Located<Range<u32>> {
        self.at.expect("{")?;
        let labelled = if given.is_empty() { self.block_label()? } else { Vec::new() };
        let first = self.program.values.len() as u32;
        for parameter in given.iter().chain(&labelled) {
            let value = self.program.add_values(&[parameter.value_type]);
            self.define(parameter.name, value, &parameter.at)?;
        }
        Ok(first..self.program.values.len() as u32)
    }

    /// `^name(parameters):`, if that is next.
    pub(super) fn block_label(&mut self) -> Located<Vec<Parameter<'a>>> {
        if self.at.peek() != b'^' {
            return Ok(Vec::new());
        }
        self.at.prefixed(b'^', "a label")?;
        let parameters = if self.at.peek() == b'(' { self.parameters()? } else { Vec::new() };
        self.at.expect(":").map(|()| parameters)
    }

    /// `(%name: type, …)`.
    pub(super) fn parameters(&mut self) -> Located<Vec<Parameter<'a>>> {
        self.list("(", ")", |parser| {
            let at = parser.at;
            let parameter = Parameter { name: parser.parameter_name()?, value_type: parser.value_type()?, at };
            parser.at.skip_location().map(|()| parameter)
        })
    }

    /// `%name:`.
    pub(super) fn parameter_name(&mut self) -> Located<&'a str> {
        let name = self.at.prefixed(b'%', "a parameter")?;
        self.at.expect(":").map(|()| name)
    }

    fn define(&mut self, name: &'a str, values: Range<u32>, at: &Cursor) -> Located<()> {
        if self.names.define(name, values) { Ok(()) } else { Err(at.fault(invalid!("{name} is already defined"))) }
    }

    pub(super) fn operand(&mut self) -> Located<ValueId> {
        let start = self.at;
        let name = self.at.prefixed(b'%', "a value")?;
        let index = if self.at.eat("#") { self.at.size()? } else { 0 };
        let values = self.names.get(name).ok_or_else(|| start.fault(invalid!("{name} is not defined")))?;
        let value = values.clone().nth(index);
        value.map(ValueId).ok_or_else(|| start.fault(invalid!("{name} has only {} results", values.len())))
    }

    fn bindings(&mut self, bindings: &mut Vec<Binding<'a>>) -> Located<()> {
        bindings.clear();
        if self.at.peek() != b'%' {
            return Ok(());
        }
        loop {
            let at = self.at;
            let name = self.at.prefixed(b'%', "a result's name")?;
            bindings.push(Binding { name, count: if self.at.eat(":") { self.at.size()? } else { 1 }, at });
            if !self.at.eat(",") {
                return self.at.expect("=");
            }
        }
    }

    fn op(&mut self, bindings: &[Binding<'a>]) -> Located<Op<'a>> {
        let is_generic = self.at.peek() == b'"';
        let mut op = self.op_name()?;
        if is_generic {
            self.generic_op(&mut op)?;
        } else {
            self.pretty_op(&mut op, !bindings.is_empty())?;
        }
        self.at.skip_location()?;
        self.bind(&op, bindings)?;
        Ok(op)
    }

    fn op_name(&mut self) -> Located<Op<'a>> {
        let (start, location) = (self.at, self.location());
        self.program.count_op().map_err(|error| start.fault(error))?;
        let name = match self.at.peek() {
            b'"' => self.at.raw_string()?,
            b'^' => return Err(start.fault(invalid!("a region must be a single block"))),
            _ => self.at.word("an op or `}`")?,
        };
        match name.split_once('.') {
            Some((dialect, rest)) if !dialect.is_empty() && !name.contains('\\') => {
                Ok(Op::new(dialect, rest, location))
            }
            None if matches!(name, "return" | "call") => Ok(Op::new("func", name, location)),
            _ => Err(start.expected("an op's name with its dialect")),
        }
    }

    fn bind(&mut self, op: &Op, bindings: &[Binding<'a>]) -> Located<()> {
        let named = bindings.iter().fold(0usize, |total, binding| total.saturating_add(binding.count));
        if !bindings.is_empty() && named != op.results.len() {
            return Err(op_fault(op, invalid!("there are {named} names for {} results", op.results.len())));
        }
        let mut first = op.results.start;
        for binding in bindings {
            self.define(binding.name, first..first + binding.count as u32, &binding.at)?;
            first += binding.count as u32;
        }
        Ok(())
    }

    /// `(operands) <{properties}> (regions) {attributes} : signature`.
    fn generic_op(&mut self, op: &mut Op<'a>) -> Located<()> {
        op.operands = self.list("(", ")", Self::operand)?;
        if self.at.eat("<") {
            op.attributes = self.entries("{", "}")?;
            self.at.expect(">")?;
        }
        if self.at.peek() == b'(' {
            op.regions = self.list("(", ")", |parser| parser.region(&[]))?;
        }
        self.attributes_and_signature(op)
    }

    /// `{attributes} : (…) -> …`.
    pub(super) fn attributes_and_signature(&mut self, op: &mut Op<'a>) -> Located<()> {
        self.optional_dictionary(&mut op.attributes)?;
        self.at.expect(":")?;
        let signature = self.signature()?;
        self.set_types(op, &signature.parameters, &signature.results)
    }

    /// Checks the types written for the operands, and makes the results.
    pub(super) fn set_types(&mut self, op: &mut Op<'a>, operands: &[TypeId], results: &[TypeId]) -> Located<()> {
        if operands.len() != op.operands.len() {
            return Err(op_fault(
                op,
                invalid!("there are {} types for {} operands", operands.len(), op.operands.len()),
            ));
        }
        operands.iter().enumerate().try_for_each(|(index, &written)| self.check_operand(op, index, written))?;
        op.results = self.program.add_values(results);
        Ok(())
    }

    pub(super) fn check_operand(&self, op: &Op, index: usize, written: TypeId) -> Located<()> {
        let actual = self.program.values[op.operands[index].index()];
        if actual == written {
            return Ok(());
        }
        let (actual, written) = (self.program.types.entry(actual), self.program.types.entry(written));
        Err(op_fault(op, invalid!("operand {index} is {actual}, but is used as {written}")))
    }
}

#[cold]
pub(super) fn op_fault(op: &Op, error: Error) -> Box<Fault> {
    Fault::new(error.context(op.full_name()), &op.location)
}
