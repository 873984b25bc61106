//! The `algorithm` of a `dot_general`, spelt out as conversions around a plain one.
//!
//! Each operand is rounded to its precision type, the product is taken in the accumulation type, and that is converted
//! to the result. So the evaluator, the partitioner and every backend follow an algorithm without knowing of it.

use pjrt_core::{ElementType, Error, Result, Shape};

use super::fields::{Fields, missing};
use super::{Draft, Lowering};
use crate::fault::{ensure, invalid};
use crate::ir::{Attribute, OpKind, Precision, Rules, ValueId, accumulation_type};

const FIELDS: [&str; 7] = [
    "lhs_precision_type",
    "rhs_precision_type",
    "accumulation_type",
    "lhs_component_count",
    "rhs_component_count",
    "num_primitive_operations",
    "allow_imprecise_accumulation",
];

const TF32_MANTISSA_BITS: u32 = 10;

/// A way to approach the precision of `f32` by splitting each operand into narrower components. One product in `f32`
/// stands in for it, which is never less accurate.
struct Emulation {
    precision: Format,
    components: usize,
    products: usize,
}

const EMULATIONS: [Emulation; 6] = [
    Emulation { precision: Format::Element(ElementType::BF16), components: 2, products: 3 },
    Emulation { precision: Format::Element(ElementType::BF16), components: 3, products: 6 },
    Emulation { precision: Format::Element(ElementType::BF16), components: 3, products: 9 },
    Emulation { precision: Format::Tf32, components: 2, products: 3 },
    Emulation { precision: Format::Element(ElementType::F8E4M3FN), components: 2, products: 3 },
    Emulation { precision: Format::Element(ElementType::F8E4M3FN), components: 2, products: 4 },
];

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Element(ElementType),
    /// The exponent of `f32` with the mantissa of `f16`. No array has this type.
    Tf32,
}

/// What is left of an algorithm once it is checked. `allow_imprecise_accumulation` is a permission that we never use.
struct Algorithm {
    /// Of the left and the right operand.
    precisions: [Format; 2],
    accumulation: ElementType,
}

impl Algorithm {
    fn read(op: Fields) -> Result<Option<Self>> {
        // VHLO puts the fields among the op's attributes, and makes them `none` if there is no algorithm.
        let is_given =
            |name| op.0.get(name).is_some_and(|value| !matches!(value, Attribute::Opaque(text) if text == "none"));
        let fields = match op.0.get("algorithm") {
            Some(_) => op.record("algorithm", "dot_algorithm", &FIELDS)?,
            None if FIELDS.into_iter().any(is_given) => op,
            None => return Ok(None),
        };
        let components = [count(fields, "lhs_component_count")?, count(fields, "rhs_component_count")?];
        let products = count(fields, "num_primitive_operations")?;
        let precisions = [format(fields, "lhs_precision_type")?, format(fields, "rhs_precision_type")?];
        let imprecise = "allow_imprecise_accumulation";
        fields.optional_flag(imprecise)?.ok_or_else(|| missing(imprecise))?;
        let Format::Element(accumulation) = format(fields, "accumulation_type")? else {
            return Err(Error::unimplemented("an algorithm whose `accumulation_type` is tf32 is not supported"));
        };
        if components == [1, 1] && products == 1 {
            return Ok(Some(Self { precisions, accumulation }));
        }
        // JAX gives a component count of 1 for all of these.
        let is_meant = |known: &Emulation| {
            precisions == [known.precision; 2]
                && products == known.products
                && (components == [1, 1] || components == [known.components; 2])
        };
        if accumulation == ElementType::F32 && EMULATIONS.iter().any(is_meant) {
            return Ok(Some(Self { precisions: [Format::Element(ElementType::F32); 2], accumulation }));
        }
        Err(Error::unimplemented(format!(
            "an algorithm of these types with the component counts {components:?} and `num_primitive_operations` = \
             {products} is not supported"
        )))
    }
}

fn count(fields: Fields, name: &str) -> Result<usize> {
    let count = fields.size(name)?;
    ensure!(count > 0, "`{name}` must be positive");
    Ok(count)
}

fn format(fields: Fields, name: &str) -> Result<Format> {
    let not_a_float = || invalid!("`{name}` must be a floating-point type");
    let Attribute::Opaque(text) = fields.0.get(name).ok_or_else(|| missing(name))? else { return Err(not_a_float()) };
    match text.as_str() {
        "tf32" => Ok(Format::Tf32),
        "f80" | "f128" | "f8E5M3FNU" => {
            Err(Error::unimplemented(format!("an algorithm whose `{name}` is {text} is not supported")))
        }
        _ => {
            let element = ElementType::ALL.iter().find(|element| element.is_float() && element.name() == text);
            element.map(|&element| Format::Element(element)).ok_or_else(not_a_float)
        }
    }
}

/// The type that holds numbers like `example`, real or complex, in `format`.
fn holding(example: ElementType, format: Format) -> Result<ElementType> {
    match (format, example.is_complex()) {
        (Format::Element(element), false) => Ok(element),
        (Format::Tf32, false) => Ok(ElementType::F32),
        (Format::Element(ElementType::F32), true) => Ok(ElementType::C64),
        (Format::Element(ElementType::F64), true) => Ok(ElementType::C128),
        _ => Err(Error::unimplemented("an algorithm for complex operands is supported only in f32 and f64")),
    }
}

impl Lowering<'_> {
    /// Gives the kind of the op that is left to make the result. Any other op than a `dot_general` stays as it is.
    pub(super) fn expand_algorithm(&mut self, kind: OpKind, op: &mut Draft) -> Result<OpKind> {
        let OpKind::DotGeneral(mut dot) = kind else { return Ok(kind) };
        let algorithm = match self.checked_algorithm(op) {
            Ok(Some(algorithm)) => algorithm,
            Ok(None) => return Ok(OpKind::DotGeneral(dot)),
            // That release took any algorithm, and its executables must still load.
            Err(_) if self.rules == Rules::FirstRelease => {
                dot.precision = [Precision::Highest; 2];
                return Ok(OpKind::DotGeneral(dot));
            }
            Err(error) => return Err(error),
        };
        ensure!(dot.precision == [Precision::Default; 2], "with an algorithm, the precision must be DEFAULT");
        ensure!(op.operands.len() == 2, "expected 2 operands, but got {}", op.operands.len());

        for (index, precision) in algorithm.precisions.into_iter().enumerate() {
            op.operands[index] = self.rounded_operand(op, index, precision)?;
        }
        let elements = [self.operand(op, 0)?.element(), self.operand(op, 1)?.element()];
        let common =
            if elements[0] == elements[1] { elements[0] } else { accumulation_type(&elements, algorithm.accumulation) };
        self.convert_operand(op, 0, common)?;
        self.convert_operand(op, 1, common)?;

        // The default precision lets a backend round `f32` to TF32, which changes no operand of a narrower format.
        if algorithm.precisions.iter().any(|format| matches!(format, Format::Element(element) if element.bits() >= 32))
        {
            dot.precision = [Precision::Highest; 2];
        }
        let result = self.result(op)?;
        let sum = Shape::new(holding(common, Format::Element(algorithm.accumulation))?, result.dims())?;
        if sum == *result {
            return Ok(OpKind::DotGeneral(dot));
        }
        op.operands = vec![self.emit(op, OpKind::DotGeneral(dot), op.operands.clone(), sum)];
        Ok(OpKind::Convert)
    }

    /// The op's algorithm, if it has one, once it is known to suit the operands.
    fn checked_algorithm(&self, op: &Draft) -> Result<Option<Algorithm>> {
        let Some(algorithm) = Algorithm::read(Fields(&op.attributes))? else { return Ok(None) };
        for (index, precision) in algorithm.precisions.into_iter().enumerate() {
            let element = self.operand(op, index)?.element();
            holding(element, precision)?;
            holding(element, Format::Element(algorithm.accumulation))?;
        }
        Ok(Some(algorithm))
    }

    fn rounded_operand(&mut self, op: &Draft, index: usize, format: Format) -> Result<ValueId> {
        let element = self.operand(op, index)?.element();
        let rounded = holding(element, format)?;
        let mut value = op.operands[index];
        if format == Format::Tf32 {
            // An `f64` loses its mantissa first, so that it is rounded only once.
            let (source, exponent_bits) =
                if element == ElementType::F64 { (ElementType::F64, 11) } else { (ElementType::F32, 8) };
            value = self.converted(op, value, source)?;
            let shape = self.shape("operand", &[value], 0)?.clone();
            let kind = OpKind::ReducePrecision { exponent_bits, mantissa_bits: TF32_MANTISSA_BITS };
            value = self.emit(op, kind, vec![value], shape);
        }
        self.converted(op, value, rounded)
    }
}
