//! What every way of sorting shares: integer keys, and reading rows in the order that was found.

use pjrt_core::ElementType;

use super::elementwise::total_order_key;
use super::tensor::Tensor;
use crate::graph::{Coordinate, IndexMap, Value};
use crate::plan::Scalar;

/// The elements at `positions` along the last dimension.
pub fn take<'g>(rows: Value<'g>, positions: Value<'g>) -> Value<'g> {
    let last = rows.rank() - 1;
    if rows.is_iota(last) {
        return positions.convert(rows.scalar());
    }
    let map: IndexMap = (0..last).map(Coordinate::axis).chain([Coordinate::default()]).collect();
    rows.view_at(&positions.dims(), map, &[(last, positions)])
}

/// An unsigned integer in the same order as a wide value. The zeros are equal, and NaNs go to the ends.
pub fn unsigned_key(value: Value<'_>) -> Value<'_> {
    let scalar = value.scalar();
    if scalar.is_float() {
        let element = if scalar == Scalar::F32 { ElementType::F32 } else { ElementType::F64 };
        unsigned_key(total_order_key(Tensor::real(element, value + 0.0)))
    } else if scalar.is_signed() {
        value.bits() ^ (1 << (scalar.bits() - 1))
    } else if scalar == Scalar::Pred {
        value.convert(Scalar::U32)
    } else {
        value
    }
}
