//! The pretty form of ops without regions.
//!
//! Nearly all follow one pattern: operands and `key = value` clauses with commas between them, then a dictionary, then
//! types. A clause is a short spelling of an attribute of the generic form.

use pjrt_core::Error;

use super::Parser;
use super::regions::op_fault;
use crate::fault::{Fault, Located, invalid};
use crate::ir::{Attribute, Attributes, DotGeneral, Type};
use crate::read::syntax::{Op, check_distinct};
use crate::read::types::TypeId;

impl<'a> Parser<'a> {
    /// `is_bound` says whether names were given to results.
    pub(super) fn pretty_op(&mut self, op: &mut Op<'a>, is_bound: bool) -> Located<()> {
        match (op.dialect, op.name) {
            ("stablehlo", "while") => self.while_loop(op),
            ("stablehlo", "reduce") => self.reduce(op),
            ("sdy", "manual_computation" | "named_computation") => self.sharded_computation(op),
            ("chlo", "scan") => self.scan(op),
            ("stablehlo" | "chlo" | "func" | "check" | "sdy" | "builtin", _) => self.plain_op(op, is_bound),
            // Another dialect's op may well be right in a syntax that we do not know.
            _ => self.plain_op(op, is_bound).map_err(|_| {
                Fault::new(Error::unimplemented(format!("{} is not supported", op.full_name())), &op.location)
            }),
        }
    }

    fn plain_op(&mut self, op: &mut Op<'a>, is_bound: bool) -> Located<()> {
        match (op.dialect, op.name) {
            (_, "constant") => return self.constant(op),
            ("check", "expect_eq_const" | "expect_almost_eq_const") => return self.check_against_constant(op),
            ("stablehlo", "convolution") => self.convolution(op)?,
            ("stablehlo", "compare") => self.compare(op)?,
            ("stablehlo", "slice") => self.slice(op)?,
            ("stablehlo", "get_tuple_element") => self.get_tuple_element(op)?,
            ("stablehlo", "composite") => {
                op.attributes.push("name", Attribute::String(self.at.string()?));
                self.clauses(op)?;
            }
            ("stablehlo", "custom_call") => {
                op.attributes.push("call_target_name", Attribute::String(self.at.symbol()?.into_bytes()));
                op.operands = self.list("(", ")", Self::operand)?;
            }
            ("func", "call") => {
                op.attributes.push("callee", Attribute::Symbol(self.at.symbol()?));
                op.operands = self.list("(", ")", Self::operand)?;
            }
            ("sdy", name) if name != "return" => self.sharding_op(op)?,
            ("stablehlo", "optimization_barrier") => {
                self.optional_dictionary(&mut op.attributes)?;
                self.clauses(op)?;
            }
            _ => self.clauses(op)?,
        }
        self.optional_dictionary(&mut op.attributes)?;
        if op.operands.is_empty() && self.at.peek() != b':' && !is_bound {
            return Ok(());
        }
        self.at.expect(":")?;
        self.op_types(op, is_bound)
    }

    /// Operands and `key = value` clauses, perhaps in parentheses.
    fn clauses(&mut self, op: &mut Op<'a>) -> Located<()> {
        if self.at.peek() == b'(' {
            self.each("(", ")", |parser| parser.clause(op))?;
        } else if self.at.peek() == b'%' || self.at.at_word() && op.name != "return" {
            self.clause(op)?;
            while self.at.eat(",") {
                self.clause(op)?;
            }
        }
        check_distinct(&op.attributes).map_err(|error| op_fault(op, error))
    }

    fn clause(&mut self, op: &mut Op<'a>) -> Located<()> {
        if self.at.peek() == b'%' {
            return self.operand().map(|operand| op.operands.push(operand));
        }
        let start = self.at;
        let key = self.at.word("a value or a keyword")?;
        self.at.expect("=")?;
        let (name, value) = match (op.name, key) {
            ("broadcast_in_dim" | "dynamic_broadcast_in_dim", "dims") => ("broadcast_dimensions", self.integers()?),
            ("dynamic_broadcast_in_dim", "known_expanding_dimensions" | "known_nonexpanding_dimensions") => {
                (key, self.integers()?)
            }
            ("transpose", "dims") => ("permutation", self.integers()?),
            ("reverse", "dims") => ("dimensions", self.integers()?),
            ("broadcast", "sizes") => ("broadcast_sizes", self.integers()?),
            ("dynamic_slice", "sizes") => ("slice_sizes", self.integers()?),
            ("pad", "low") => ("edge_padding_low", self.integers()?),
            ("pad", "high") => ("edge_padding_high", self.integers()?),
            ("pad", "interior") => ("interior_padding", self.integers()?),
            ("fft", "length") => ("fft_length", self.integers()?),
            ("iota" | "dynamic_iota", "dim") => ("iota_dimension", self.untyped_number()?),
            ("concatenate" | "get_dimension_size" | "set_dimension_size", "dim") => {
                ("dimension", self.untyped_number()?)
            }
            ("fft", "type") => ("fft_type", self.case("fft_type")?),
            ("rng_bit_generator", "algorithm") => ("rng_algorithm", self.case("rng_algorithm")?),
            ("rng", "distribution") => ("rng_distribution", self.case("rng_distribution")?),
            ("einsum" | "unary_einsum", "config") => ("einsum_config", self.attribute()?),
            ("cholesky", "lower") => (key, self.attribute()?),
            ("dot" | "dot_general", "precision") => {
                ("precision_config", Attribute::Array(self.list("[", "]", |parser| parser.case("precision"))?))
            }
            ("dot_general", "algorithm") => (key, Attribute::record("dot_algorithm", self.record_fields()?)),
            ("dot_general", "batching_dims") => return self.dimension_pairs(&DotGeneral::FIELDS[..2], op),
            ("dot_general", "contracting_dims") => return self.dimension_pairs(&DotGeneral::FIELDS[2..], op),
            ("reduce_precision", "format") => return self.float_format(&mut op.attributes),
            _ if op.dialect == "stablehlo" => return Err(start.fault(invalid!("{} has no `{key}`", op.full_name()))),
            _ if matches!(self.at.peek(), b'0'..=b'9' | b'-') => (key, self.untyped_number()?),
            _ => (key, self.attribute()?),
        };
        op.attributes.push(name, value);
        Ok(())
    }

    fn case(&mut self, enumeration: &str) -> Located<Attribute> {
        Ok(Attribute::case(enumeration, self.at.word(enumeration)?))
    }

    /// `[…] x […]`.
    fn dimension_pairs(&mut self, names: &[&str], op: &mut Op<'a>) -> Located<()> {
        let start = self.at;
        let mut fields = match op.attributes.take("dot_dimension_numbers") {
            Some(Attribute::Record { fields, .. }) => fields,
            _ => Attributes::default(),
        };
        if fields.get(names[0]).is_some() {
            return Err(start.fault(invalid!("these dimensions are given twice")));
        }
        fields.push(names[0], self.integers()?);
        self.at.expect("x")?;
        fields.push(names[1], self.integers()?);
        op.attributes.push("dot_dimension_numbers", Attribute::record("dot", fields));
        Ok(())
    }

    /// `e5m10`.
    fn float_format(&mut self, attributes: &mut Attributes) -> Located<()> {
        for (letter, name) in [("e", "exponent_bits"), ("m", "mantissa_bits")] {
            self.at.expect(letter)?;
            attributes.push(name, Attribute::Integer(self.integer()?));
        }
        Ok(())
    }

    fn constant(&mut self, op: &mut Op<'a>) -> Located<()> {
        self.optional_dictionary(&mut op.attributes)?;
        let value_type = self.constant_value(op)?;
        self.set_types(op, &[], &[value_type])
    }

    fn check_against_constant(&mut self, op: &mut Op<'a>) -> Located<()> {
        op.operands.push(self.operand()?);
        self.at.expect(",")?;
        self.constant_value(op)?;
        while self.at.eat(",") {
            self.clause(op)?;
        }
        self.optional_dictionary(&mut op.attributes)
    }

    fn constant_value(&mut self, op: &mut Op<'a>) -> Located<TypeId> {
        let start = self.at;
        let Attribute::Dense(literal) = self.attribute()? else { return Err(start.expected("`dense<...>`")) };
        let value_type = self.program.types.supported(Type::Tensor(literal.shape().clone()));
        op.attributes.push("value", Attribute::Dense(literal));
        Ok(value_type)
    }

    /// `LT, %lhs, %rhs, SIGNED`.
    fn compare(&mut self, op: &mut Op<'a>) -> Located<()> {
        op.attributes.push("comparison_direction", self.case("comparison_direction")?);
        for _ in 0..2 {
            self.at.expect(",")?;
            op.operands.push(self.operand()?);
        }
        if self.at.eat(",") {
            op.attributes.push("compare_type", self.case("comparison_type")?);
        }
        Ok(())
    }

    /// `%operand [start:limit:stride, …]`.
    fn slice(&mut self, op: &mut Op<'a>) -> Located<()> {
        op.operands.push(self.operand()?);
        let ranges = self.list("[", "]", |parser| {
            let start = parser.integer()?;
            parser.at.expect(":")?;
            Ok([start, parser.integer()?, if parser.at.eat(":") { parser.integer()? } else { 1 }])
        })?;
        for (i, name) in ["start_indices", "limit_indices", "strides"].into_iter().enumerate() {
            op.attributes.push(name, Attribute::integers(ranges.iter().map(|range| range[i])));
        }
        Ok(())
    }

    fn get_tuple_element(&mut self, op: &mut Op<'a>) -> Located<()> {
        op.operands.push(self.operand()?);
        self.at.expect("[")?;
        op.attributes.push("index", Attribute::Integer(self.integer()?));
        self.at.expect("]")
    }

    /// One operand among shardings, which do not change its value.
    fn sharding_op(&mut self, op: &mut Op<'a>) -> Located<()> {
        while self.at.peek() != b':' {
            match self.at.peek() {
                b'%' => op.operands.push(self.operand()?),
                b'<' if op.attributes.0.is_empty() => {
                    op.attributes.push("sharding", Attribute::Opaque(format!("#sdy.sharding{}", self.at.group()?)));
                }
                b'<' | b'[' | b'{' => self.at.skip_group()?,
                b'0'..=b'9' => drop(self.at.number()?),
                b'=' => self.at.advance(1),
                _ => drop(self.at.word("`:`")?),
            }
        }
        Ok(())
    }

    /// What follows the colon: a whole signature, or the op's own abbreviation of it.
    fn op_types(&mut self, op: &mut Op<'a>, is_bound: bool) -> Located<()> {
        if self.at.peek() == b'(' {
            let signature = self.signature()?;
            return self.set_types(op, &signature.parameters, &signature.results);
        }
        let written = self.value_types()?;
        if self.at.eat("->") {
            let results = self.result_types()?;
            return self.set_types(op, &written, &results);
        }
        if op.name.ends_with("cast") && self.at.eat_word("to") {
            let results = self.value_types()?;
            return self.set_types(op, &written, &results);
        }
        match (op.name, &written[..]) {
            ("return", _) => self.set_types(op, &written, &[]),
            ("optimization_barrier", _) => self.set_types(op, &written, &written),
            ("select", &[pred, value]) => self.set_types(op, &[pred, value, value], &[value]),
            // The verifier checks these operands against the result.
            ("complex" | "tuple", &[_]) => {
                op.results = self.program.add_values(&written);
                Ok(())
            }
            (_, &[only]) => {
                (0..op.operands.len()).try_for_each(|index| self.check_operand(op, index, only))?;
                let has_result = is_bound || matches!(op.dialect, "stablehlo" | "chlo");
                op.results = self.program.add_values(if has_result { &written } else { &[] });
                Ok(())
            }
            _ if !is_bound => self.set_types(op, &written, &[]),
            _ => Err(op_fault(op, invalid!("expected one type, or a signature with `->`"))),
        }
    }
}
