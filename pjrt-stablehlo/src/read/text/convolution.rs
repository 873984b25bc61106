//! The syntax of a convolution's layouts and window.

use super::Parser;
use crate::fault::{Located, invalid};
use crate::ir::{Attribute, Attributes, Convolution};
use crate::read::dense::padding_table;
use crate::read::syntax::{Op, check_distinct};

/// What one position of a layout such as `[b, 0, 1, f]` holds.
#[derive(PartialEq)]
enum Label<'a> {
    Letter(&'a str),
    Spatial(usize),
    Unused,
}

impl<'a> Parser<'a> {
    /// What follows `#stablehlo.conv`.
    pub(super) fn convolution_attribute(&mut self) -> Located<Attribute> {
        self.at.expect("<")?;
        if self.at.eat_word("raw") {
            return self.fields_to_close().map(|fields| Attribute::record("conv", fields));
        }
        let layouts = self.layouts()?;
        self.at.expect(">").map(|()| layouts)
    }

    /// `(%lhs, %rhs) dim_numbers = …, window = {…}`.
    pub(super) fn convolution(&mut self, op: &mut Op<'a>) -> Located<()> {
        op.operands = self.list("(", ")", Self::operand)?;
        self.at.expect_key("dim_numbers")?;
        op.attributes.push("dimension_numbers", self.layouts()?);
        self.at.expect(",")?;
        self.at.expect_key("window")?;
        let start = self.at;
        self.at.expect("{")?;
        while !self.at.eat("}") {
            self.window_field(&mut op.attributes)?;
            self.at.eat(",");
        }
        check_distinct(&op.attributes).map_err(|error| start.fault(error))
    }

    fn window_field(&mut self, attributes: &mut Attributes) -> Located<()> {
        const KEYS: &str = "`stride`, `pad`, `lhs_dilate`, `rhs_dilate` or `reverse`";
        let start = self.at;
        let key = self.at.word(KEYS)?;
        self.at.expect("=")?;
        let (name, value) = match key {
            "stride" => ("window_strides", self.integers()?),
            "lhs_dilate" => ("lhs_dilation", self.integers()?),
            "rhs_dilate" => ("rhs_dilation", self.integers()?),
            "reverse" => ("window_reversal", self.attribute()?),
            "pad" => {
                let pairs = self.list("[", "]", |parser| parser.list("[", "]", Self::integer))?;
                ("padding", padding_table(&pairs).map_err(|error| start.fault(error))?)
            }
            _ => return Err(start.expected(KEYS)),
        };
        attributes.push(name, value);
        Ok(())
    }

    /// `[b, 0, f]x[0, i, o]->[b, 0, f]`.
    fn layouts(&mut self) -> Located<Attribute> {
        let [input, kernel, output] = Convolution::FIELDS;
        let mut fields = Attributes::default();
        self.layout(["b", "f"], input, &mut fields)?;
        self.at.expect("x")?;
        self.layout(["i", "o"], kernel, &mut fields)?;
        self.at.expect("->")?;
        self.layout(["b", "f"], output, &mut fields)?;
        Ok(Attribute::record("conv", fields))
    }

    fn layout(&mut self, letters: [&str; 2], names: [&str; 3], fields: &mut Attributes) -> Located<()> {
        let start = self.at;
        let labels = self.list("[", "]", |parser| match parser.at.peek() {
            b'0'..=b'9' => parser.at.size().map(Label::Spatial),
            _ if parser.at.eat("?") => Ok(Label::Unused),
            _ => parser.at.word("a letter or a spatial dimension").map(Label::Letter),
        })?;
        let [first, second] = letters;
        let fault = || start.fault(invalid!("a layout must name `{first}`, `{second}` and 0, 1, ... once each"));
        let used = labels.iter().filter(|label| **label != Label::Unused).count();
        if !(2..=pjrt_core::Shape::MAX_RANK).contains(&used) {
            return Err(fault());
        }
        let position = |label| labels.iter().position(|other| *other == label).map(|i| i as i64).ok_or_else(fault);
        fields.push(names[0], Attribute::Integer(position(Label::Letter(first))?));
        fields.push(names[1], Attribute::Integer(position(Label::Letter(second))?));
        let spatial = (0..used - 2).map(|i| position(Label::Spatial(i))).collect::<Located<Vec<_>>>()?;
        fields.push(names[2], Attribute::integers(spatial));
        Ok(())
    }
}
