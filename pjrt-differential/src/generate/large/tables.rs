//! Tables that are read and updated at computed positions.

use pjrt_core::ElementType::{F32, S32};
use pjrt_stablehlo::builder::Tensor;

use super::SMALL;
use crate::agreement::Agreement::{Bits, Ulps};
use crate::generate::{Generator, Value, data};

impl<'b> Generator<'b> {
    /// A function of many rows of a small table, which NumPy's `//` or `%` chooses.
    pub(super) fn table_lookup(&self) -> Option<Vec<Value<'b>>> {
        let width = self.random.between(1, 9);
        let keys = self.fresh(&data::shape(S32, &[self.budget.min(20_000).div_ceil(width)]), false).tensor;
        let divisor = self.random.pick(&[2, 4, 8, 8, 6]);
        let remainder = keys % divisor;
        let rows = if self.random.percent(50) {
            (remainder.lt(0) & remainder.ne(0)).select(remainder + divisor, remainder)
        } else {
            let quotient = keys / divisor;
            (keys.sign().ne(1) & remainder.ne(0)).select(quotient - 1, quotient)
        };
        let table = self.small(F32, &[self.random.between(4, 9), width]) + 0;
        Some(vec![self.value(rows, Bits), self.value(table.take(rows, 0).tanh(), Ulps(3))])
    }

    /// A branch that writes a row of a table or leaves it alone, once or in a loop.
    pub(super) fn guarded_update(&self) -> Option<Vec<Value<'b>>> {
        let width = self.random.between(1, 40);
        let length = self.budget.div_ceil(width);
        let element = self.roomy_element();
        let row = self.small(element, &[width]);
        let update = |table: Tensor<'b>, position: Tensor<'b>| {
            let written = || match self.random.percent(50) {
                true => vec![self.write_slice(table, position, row, 1)],
                false => vec![self.write_slice(table, position, -self.read_slice(table, position + 1, &[width]), 1)],
            };
            self.builder.if_else((position % 3).ne(1), written, || vec![table])[0]
        };
        let table = -self.small(element, &[length, width]);
        let updated = match self.random.percent(50) {
            true => update(table, self.positions(&[], length - 1)),
            false => self.counted(3, &[table], |counter, carried| vec![update(carried[0], counter)])[0],
        };
        // If the old table is still needed, it cannot be updated in place.
        let result = if self.random.percent(30) { updated + table } else { updated };
        Some(vec![self.bounded(result, 2.0 * SMALL)])
    }
}
