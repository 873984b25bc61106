//! The pretty form of ops with regions.

use super::Parser;
use super::regions::{Parameter, op_fault};
use crate::fault::{Located, invalid};
use crate::ir::{Attribute, ValueId};
use crate::read::syntax::{Op, Region};

impl<'a> Parser<'a> {
    /// `(%name = %initial, …) : types cond {…} do {…}`.
    pub(super) fn while_loop(&mut self, op: &mut Op<'a>) -> Located<()> {
        let parameters = self.loop_header(op)?;
        for keyword in ["cond", "do"] {
            self.at.expect_word(keyword)?;
            op.regions.push(self.region(&parameters)?);
        }
        Ok(())
    }

    fn loop_header(&mut self, op: &mut Op<'a>) -> Located<Vec<Parameter<'a>>> {
        let names = self.list("(", ")", |parser| {
            let at = parser.at;
            let name = parser.at.prefixed(b'%', "a parameter")?;
            parser.at.expect("=")?;
            op.operands.push(parser.operand()?);
            Ok((name, at))
        })?;
        let types = if self.at.eat(":") { self.value_types()? } else { Vec::new() };
        self.set_types(op, &types, &types)?;
        op.attributes = self.keyword_dictionary()?;
        Ok(names.into_iter().zip(types).map(|((name, at), value_type)| Parameter { name, value_type, at }).collect())
    }

    /// `(%input init: %initial), … [applies op] across dimensions = […] : signature [reducer(…) (…) {…}]`.
    pub(super) fn reduce(&mut self, op: &mut Op<'a>) -> Located<()> {
        let body = match self.reduce_header(op)? {
            Some(name) => self.applied_op(op, name)?,
            None => {
                let parameters = self.reducer_parameters()?;
                self.region(&parameters)?
            }
        };
        op.regions.push(body);
        Ok(())
    }

    /// Gives the name after `applies`, if any.
    fn reduce_header(&mut self, op: &mut Op<'a>) -> Located<Option<&'a str>> {
        let mut initial = Vec::new();
        while self.at.eat("(") {
            op.operands.push(self.operand()?);
            self.at.expect_word("init")?;
            self.at.expect(":")?;
            initial.push(self.operand()?);
            self.at.expect(")")?;
            self.at.eat(",");
        }
        op.operands.append(&mut initial);
        let applied = if self.at.eat_word("applies") { Some(self.at.word("an op")?) } else { None };
        self.at.expect_word("across")?;
        self.at.expect_key("dimensions")?;
        op.attributes.push("dimensions", self.integers()?);
        self.attributes_and_signature(op).map(|()| applied)
    }

    /// They are written in pairs, but all first members come before all second ones.
    fn reducer_parameters(&mut self) -> Located<Vec<Parameter<'a>>> {
        self.at.expect_word("reducer")?;
        let (mut firsts, mut seconds) = (Vec::new(), Vec::new());
        while self.at.peek() == b'(' {
            let start = self.at;
            let [first, second] = self.parameters()?[..] else {
                return Err(start.fault(invalid!("a reducer's parameters come in pairs")));
            };
            firsts.push(first);
            seconds.push(second);
        }
        Ok([firsts, seconds].concat())
    }

    /// The body that `applies` abbreviates.
    fn applied_op(&mut self, reduce: &Op<'a>, name: &'a str) -> Located<Region<'a>> {
        let commutative = |name: &&str| ["add", "multiply", "minimum", "maximum", "and", "or", "xor"].contains(name);
        let (Some(name), &[_, initial]) = (name.strip_prefix("stablehlo.").filter(commutative), &reduce.operands[..])
        else {
            return Err(op_fault(
                reduce,
                invalid!("`applies` takes one input and a commutative binary op, not {name}"),
            ));
        };
        let scalar = self.program.values[initial.index()];
        let parameters = self.program.add_values(&[scalar; 2]);
        let mut applied = Op::new("stablehlo", name, reduce.location.clone());
        applied.operands = parameters.clone().map(ValueId).collect();
        applied.results = self.program.add_values(&[scalar]);
        let mut terminator = Op::new("stablehlo", "return", reduce.location.clone());
        terminator.operands.push(ValueId(applied.results.start));
        Ok(Region { parameters, ops: vec![applied, terminator] })
    }

    /// `(inputs) inits (initial) dimension=… [attributes {…}] {…} : signature`.
    pub(super) fn scan(&mut self, op: &mut Op<'a>) -> Located<()> {
        self.scan_header(op)?;
        op.regions.push(self.region(&[])?);
        self.attributes_and_signature(op)
    }

    fn scan_header(&mut self, op: &mut Op<'a>) -> Located<()> {
        let inputs = self.list("(", ")", Self::operand)?;
        self.at.expect_word("inits")?;
        let initial = self.list("(", ")", Self::operand)?;
        op.attributes.push("operandSegmentSizes", Attribute::integers([inputs.len() as i64, initial.len() as i64]));
        op.operands = [inputs, initial].concat();
        self.at.expect_key("dimension")?;
        op.attributes.push("dimension", self.untyped_number()?);
        if self.at.eat_word("attributes") { self.optional_dictionary(&mut op.attributes) } else { Ok(()) }
    }

    /// `[<"name">](operands) shardings (parameters) {…} : signature`.
    pub(super) fn sharded_computation(&mut self, op: &mut Op<'a>) -> Located<()> {
        if self.at.peek() == b'<' {
            self.at.skip_group()?;
        }
        op.operands = self.list("(", ")", Self::operand)?;
        while self.at.at_word() {
            let name = self.at.word("a keyword")?;
            self.at.expect("=")?;
            let text = match (name, self.at.group()?) {
                ("manual_axes", axes) => format!("#sdy<manual_axes{axes}>"),
                (_, shardings) => format!("#sdy.sharding_per_value<{shardings}>"),
            };
            op.attributes.take(name);
            op.attributes.push(name, Attribute::Opaque(text));
        }
        let parameters = self.parameters()?;
        op.regions.push(self.region(&parameters)?);
        self.attributes_and_signature(op)
    }
}
