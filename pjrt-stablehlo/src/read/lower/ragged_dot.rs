//! `chlo.ragged_dot`. With a ragged batch dimension it is a plain `dot_general`.

use pjrt_core::Result;

use super::fields::Fields;
use super::{Draft, Lowering, dimensions};
use crate::fault::{ensure, invalid};
use crate::ir::{DotGeneral, OpKind, RaggedDot};

const RAGGED: &str = RaggedDot::FIELDS[0];
const GROUP: &str = RaggedDot::FIELDS[1];

impl Lowering<'_> {
    pub(super) fn ragged_dot(&mut self, op: &mut Draft) -> Result<OpKind> {
        ensure!(op.operands.len() == 3, "expected 3 operands, but got {}", op.operands.len());
        let fields = Fields(&op.attributes);
        let names = [&DotGeneral::FIELDS[..], &RaggedDot::FIELDS].concat();
        let record = fields.record("ragged_dot_dimension_numbers", "ragged_dot", &names)?;
        let dot = dimensions::product(record, fields)?;
        let lhs = self.operand(op, 0)?;
        let sizes = self.operand(op, 2)?;
        ensure!(
            sizes.rank() > 0 && sizes.element().is_integer(),
            "the group sizes must list integers, but are {sizes}"
        );
        let [ragged] = record.sizes_or_empty(RAGGED)?[..] else {
            return Err(invalid!("`{RAGGED}` must name one dimension of the left operand"));
        };
        let group = match record.sizes_or_empty(GROUP)?[..] {
            [] => None,
            [group] => Some(group),
            _ => return Err(invalid!("`{GROUP}` must name at most one dimension")),
        };
        let Some(position) = dot.lhs_batching.iter().position(|&d| d == ragged).filter(|_| group.is_none()) else {
            return Ok(OpKind::RaggedDot(Box::new(RaggedDot { dot: *dot, ragged, group })));
        };

        // Each batch element is a product of its own, whatever its group.
        let outer = &dot.lhs_batching[..position];
        let lists = sizes.dims()[..sizes.rank() - 1].iter().map(Some);
        ensure!(
            sizes.rank() == 1 || lists.eq(outer.iter().map(|&d| lhs.dims().get(d))),
            "the group sizes are {sizes}, which is not a list per position in the dimensions {outer:?} of {lhs}"
        );
        op.operands.truncate(2);
        Ok(OpKind::DotGeneral(dot))
    }
}
