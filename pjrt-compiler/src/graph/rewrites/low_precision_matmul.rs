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
use crate::graph::dims::Dims;
use crate::graph::index::{Coordinate, IndexMap};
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
            OperandTypes::Wide => None,
            OperandTypes::Unchanged => Some([self, other]),
            OperandTypes::Pairs => Some([self.pairs(last_summed)?, other.pairs(last_summed)?]),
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
        let is_narrow = matches!(scalar, Scalar::BF16 | Scalar::F16)
            && operands.iter().take(2).all(|operand| operand.scalar() == scalar);
        is_narrow.then(|| self.graph.add(self.kind(), &operands, scalar, &self.dims()))
    }

    /// Overlapping windows have none, since their pairs would be stored many times over.
    pub(in crate::graph) fn has_pairs(self, along: usize) -> bool {
        let extent = self.dims()[along];
        self.scalar() == Scalar::BF16 && extent > 2 && extent.is_multiple_of(2) && !self.repeats_elements()
    }

    /// Each two neighbours along a dimension as one `U32`, in the order in which the array lies in memory.
    fn pairs(self, along: usize) -> Option<Self> {
        if !self.has_pairs(along) {
            return None;
        }
        let mut dims = self.dims();
        let linear = self.layout().1;
        let mut order: Dims = (0..self.rank()).filter(|&d| dims[d] > 1).collect();
        order.sort_by_key(|&d| std::cmp::Reverse(linear.stride(d).abs()));
        let mut map = IndexMap(vec![Coordinate::constant(0); dims.len()]);
        for (axis, &d) in order.iter().enumerate() {
            map.0[d] = Coordinate::axis(axis);
        }
        let stored = self.view(&order.iter().map(|&d| dims[d]).collect::<Dims>(), map);

        dims[along] /= 2;
        let halved: Dims = order.iter().map(|&d| dims[d]).collect();
        let paired_axis = order.iter().position(|&d| d == along)?;
        let paired = if paired_axis + 1 == order.len() {
            stored.reinterpret(Scalar::U32, &halved)
        } else {
            let half = |first| {
                let mut map = IndexMap::identity(order.len());
                map.0[paired_axis] = Coordinate::constant(first).plus_axis(paired_axis, 2);
                stored.view(&halved, map).bits().convert(Scalar::U32)
            };
            half(0) | half(1) << 16
        };
        Some(paired.broadcast(&dims, &order))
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
