//! Two 16-bit neighbours as one 32-bit element, which is what instructions that multiply pairs take.

use super::builder::Value;
use super::dims::Dims;
use super::index::{Coordinate, IndexMap};
use crate::plan::Scalar;

impl Value<'_> {
    /// Overlapping windows cannot, since their pairs would be stored many times over.
    pub(super) fn can_be_paired(self, along: usize) -> bool {
        let extent = self.dims()[along];
        extent > 2 && extent.is_multiple_of(2) && !self.repeats_elements()
    }

    /// The pairs along a dimension as `scalar`, stored in the order in which the array lies in memory.
    pub(super) fn pairs(self, along: usize, scalar: Scalar) -> Self {
        let mut dims = self.dims();
        let linear = self.layout().1;
        let mut order: Dims = (0..self.rank()).filter(|&d| dims[d] > 1).collect();
        order.sort_by_key(|&d| std::cmp::Reverse(linear.stride(d).abs()));
        let mut map = IndexMap(vec![Coordinate::constant(0); dims.len()]);
        for (axis, &d) in order.iter().enumerate() {
            map.0[d] = Coordinate::axis(axis);
        }
        let stored = self.view(&order.iter().map(|&d| dims[d]).collect::<Dims>(), map);
        let paired_axis = order.iter().position(|&d| d == along).expect("a dimension with pairs is longer than 1");
        dims[along] /= 2;
        stored.paired_along(paired_axis, scalar).broadcast(&dims, &order)
    }

    /// The pairs along a dimension as `scalar`, in row-major order.
    pub(super) fn paired_along(self, along: usize, scalar: Scalar) -> Self {
        let mut halved = self.dims();
        halved[along] /= 2;
        if halved[along + 1..].iter().all(|&extent| extent == 1) {
            return self.reinterpret(scalar, &halved);
        }
        let half = |first| {
            let mut map = IndexMap::identity(halved.len());
            map.0[along] = Coordinate::constant(first).plus_axis(along, 2);
            self.view(&halved, map).bits().convert(Scalar::U32)
        };
        (half(0) | half(1) << 16).bitcast(scalar)
    }
}
