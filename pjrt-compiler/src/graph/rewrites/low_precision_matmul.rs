//! A matmul reads `bf16`, `f16` or 8-bit operands directly, without converting them first.
//!
//! ```text
//! before   wide = kernel f32(w);  y = matmul(x, wide)
//! after    y = matmul(x, w)
//! ```
//!
//! The target chooses among the [`OperandTypes`]. Only conversions that keep every value are skipped, and sums are still
//! formed in `f32`, so results differ at most by the order of the terms.

use crate::graph::builder::Value;
use crate::graph::node::Kind;
use crate::plan::{Op, Scalar};
use crate::rewrite::Rewrite;
use crate::target::OperandTypes;

/// The most values on the way from a byte through a 16-bit float to an `F32`.
const LONGEST_CONVERSION: usize = 6;

impl Value<'_> {
    /// The two operands in the `types` that the target asks for, unless those are the wide ones.
    pub(in crate::graph) fn low_precision_operands(
        self,
        other: Self,
        types: OperandTypes,
        last_summed: usize,
    ) -> Option<[Self; 2]> {
        if !self.graph.allows(Rewrite::LowPrecisionMatmul) {
            return None;
        }
        match types {
            OperandTypes::Wide | OperandTypes::IntegerPairs => None,
            OperandTypes::Unchanged => Some([self, other]),
            OperandTypes::Pairs => {
                let has_pairs = self.has_pairs(last_summed) && other.has_pairs(last_summed);
                has_pairs.then(|| [self, other].map(|operand| operand.pairs(last_summed, Scalar::U32)))
            }
            OperandTypes::LowPrecisionLhs => Some([self.in_low_precision()?, other.widened()]),
            OperandTypes::LowPrecisionRhs => {
                let rhs = other.in_low_precision()?;
                Some([self.widened(), rhs])
            }
        }
    }

    /// If this only rearranges a matmul of two 16-bit operands: the same, with the matmul rounding to their type.
    /// That rounding is an epilogue, so it has the switch of `matmul_epilogue`.
    pub fn narrow_matmul(self) -> Option<Self> {
        if !self.graph.allows(Rewrite::MatmulEpilogue) {
            return None;
        }
        let operands = match self.kind() {
            Kind::Matmul { .. } => self.operands(),
            Kind::View(map) if !map.is_static() => return None,
            Kind::View(_) | Kind::Reshape => vec![self.operand(0).narrow_matmul()?],
            _ => return None,
        };
        let scalar = operands[0].scalar();
        let is_narrow =
            matches!(scalar, Scalar::BF16 | Scalar::F16) && operands.iter().all(|operand| operand.scalar() == scalar);
        is_narrow.then(|| self.graph.add(self.kind(), &operands, scalar, &self.dims()))
    }

    pub(in crate::graph) fn has_pairs(self, along: usize) -> bool {
        self.scalar() == Scalar::BF16 && self.can_be_paired(along)
    }

    fn in_low_precision(self) -> Option<Self> {
        let source = self.low_precision_source()?;
        Some(self.under_static_view().1.map_or(source, |map| source.view(&self.dims(), map)))
    }

    /// The array under any view as `BF16`, `F16`, `I8` or `U8`, if it has such a type or was converted from it to `F32`.
    pub(in crate::graph) fn low_precision_source(self) -> Option<Self> {
        if self.scalar().wide() != Scalar::F32 || self.repeats_elements() {
            return None;
        }
        let is_byte = |value: &Self| matches!(value.scalar(), Scalar::I8 | Scalar::U8);
        let before_conversion =
            |value: &Self| (value.kind() == Kind::Apply(Op::Convert) && !is_byte(value)).then(|| value.operand(0));
        let whole = self.under_static_view().0;
        let chain: Vec<Self> = std::iter::successors(Some(whole), before_conversion).take(LONGEST_CONVERSION).collect();

        let (origin, converted) = chain.split_last()?;
        let holds_every_byte = |value: &Self| match value.scalar() {
            Scalar::U32 => origin.scalar() == Scalar::U8,
            scalar => scalar.is_float() || scalar == Scalar::I32,
        };
        if is_byte(origin) && converted.iter().all(holds_every_byte) {
            return Some(*origin);
        }
        chain.into_iter().take(2).find(|value| matches!(value.scalar(), Scalar::BF16 | Scalar::F16))
    }
}
