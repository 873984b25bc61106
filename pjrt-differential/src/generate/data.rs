//! Random element types, dimensions and contents.

use pjrt_core::ElementType::{self, BF16, F16, F32, F64, Pred, S32, Token};
use pjrt_core::Shape;
use pjrt_stablehlo::ir::Literal;
use pjrt_stablehlo::number::{FloatFormat, Specials};

use super::Generator;
use crate::agreement::{Agreement, part_count};
use crate::random::Random;

/// Sizes on both sides of every vector width and of likely tile sizes.
const AWKWARD_SIZES: &[usize] =
    &[7, 8, 9, 15, 16, 17, 31, 32, 33, 48, 63, 64, 65, 100, 127, 129, 255, 256, 257, 513, 1025, 4099];

/// Any element type, the common ones more often.
pub(super) fn element(random: &Random) -> ElementType {
    match random.pick(ElementType::ALL) {
        element if element != Token && random.percent(45) => element,
        _ => random.pick(&[F32, F32, F32, F32, S32, S32, F64, BF16, F16, Pred]),
    }
}

pub(super) fn is_inexact(element: ElementType) -> bool {
    element.is_float() || element.is_complex()
}

/// Whether the type has room for [`Agreement::Whole`] arithmetic.
pub(super) fn is_wide_inexact(element: ElementType) -> bool {
    is_inexact(element) && element.bits() >= 16
}

/// Whether sums of the type can be made independent of their order.
pub(super) fn is_summable(element: ElementType) -> bool {
    element.is_integer() || is_wide_inexact(element)
}

/// Such a type stores NaN as a zero whose sign depends on the NaN's, which processors do not agree on.
pub(super) fn lacks_nan(element: ElementType) -> bool {
    FloatFormat::of(element).is_some_and(|format| format.specials == Specials::FiniteOnly)
}

/// The size up to which the type holds every whole number.
pub(super) fn whole_limit(element: ElementType) -> f64 {
    FloatFormat::of(element.real()).map_or(f64::INFINITY, |format| f64::from(2u32 << format.mantissa_bits.min(23)))
}

pub(super) fn literal(shape: &Shape, mut part: impl FnMut() -> u64) -> Literal {
    let (element, real) = (shape.element(), shape.element().real());
    let mask = if element == Pred { 1 } else { u64::MAX >> (64 - real.bits()) };
    let parts = (0..shape.element_count() * part_count(element)).map(|_| (part() & mask).to_le_bytes());
    let bytes = parts.flat_map(|bytes| bytes.into_iter().take(real.host_bytes())).collect();
    Literal::new(shape.clone(), bytes).expect("there are bytes for each element")
}

pub(super) fn shape(element: ElementType, dims: &[usize]) -> Shape {
    Shape::new(element, dims).expect("generated shapes are small")
}

impl Generator<'_> {
    /// A type that is `accepted`, from the program's palette if it can be.
    pub(super) fn element(&self, accepted: impl Fn(ElementType) -> bool) -> ElementType {
        let favoured = (0..3).map(|_| self.random.pick(&self.palette));
        let mut candidates = favoured.chain(std::iter::repeat_with(|| element(&self.random)));
        candidates.find(|&element| accepted(element)).expect("the candidates never end")
    }

    /// The size of one dimension. It is at most `most`, or else 1.
    pub(super) fn size(&self, most: usize) -> usize {
        let awkward = &AWKWARD_SIZES[..AWKWARD_SIZES.partition_point(|&size| size <= most)];
        match self.random.between(0, 99) {
            0 => 0,
            1..10 => 1,
            chance if awkward.is_empty() || chance < if self.budget > 300 { 30 } else { 65 } => {
                self.random.between(2, 6).min(most.max(1))
            }
            _ => self.random.pick(&awkward[if self.budget > 3000 { awkward.len() / 2 } else { 0 }..]),
        }
    }

    /// `rank` dimensions whose product is at most `most`.
    pub(super) fn sizes(&self, rank: usize, mut most: usize) -> Vec<usize> {
        let mut dims = vec![0; rank];
        for dimension in self.random.permutation(rank) {
            dims[dimension] = self.size(most);
            most /= dims[dimension].max(1);
        }
        dims
    }

    pub(super) fn dims(&self) -> Vec<usize> {
        self.sizes(self.random.weighted(&[(1, 0), (4, 1), (7, 2), (5, 3), (2, 4), (1, 5)]), self.budget)
    }

    /// Small whole numbers, or else ordinary numbers with a share of the awkward ones.
    pub(super) fn contents(&self, shape: &Shape, whole: bool) -> (Literal, Agreement) {
        let (random, element) = (&self.random, shape.element().real());
        let awkward = random.pick(&[0, 10, 50]);
        match FloatFormat::of(element) {
            Some(format) if whole && is_wide_inexact(element) => {
                let bound = random.pick(&[1, 3, 8]);
                (literal(shape, || format.encode(random.signed(-bound, bound) as f64)), Agreement::Whole(bound as f64))
            }
            Some(format) => (literal(shape, || float(random, format, random.percent(awkward))), Agreement::Bits),
            None => (literal(shape, || integer(random, element.bits(), random.percent(awkward))), Agreement::Bits),
        }
    }
}

/// The only NaN is the usual one, because nothing promises that the others survive.
fn float(random: &Random, format: FloatFormat, awkward: bool) -> u64 {
    let sign = if random.percent(50) { format.sign_mask() } else { 0 };
    let bits = match random.between(0, 3) {
        0 | 1 if awkward => random.bits() & format.magnitude_mask(),
        2 if awkward => random.pick(&[0, 1, format.max_finite_bits(), 1 << format.mantissa_bits]),
        _ if awkward => format.encode(random.pick(&[f64::NAN, f64::INFINITY, 0.0, 1.0, 2f64.powi(31), 2f64.powi(63)])),
        0 => format.encode(random.between(0, 8) as f64 / 2.0),
        _ => format.encode(random.fraction() * random.pick(&[1.0, 4.0, 100.0])),
    };
    if format.decode(sign | bits).is_nan() { format.encode(f64::NAN) } else { sign | bits }
}

fn integer(random: &Random, width: usize, awkward: bool) -> u64 {
    let top = 1 << (width - 1);
    match awkward {
        true if random.percent(50) => random.bits(),
        true => random.pick(&[0, u64::MAX, top, top - 1, width as u64, width as u64 - 1]),
        false => random.signed(-9, 9) as u64,
    }
}
