//! `chlo.ragged_dot`, as a `dot_general` for each group, of which only the group's own part is kept.

use pjrt_core::{ElementType, Result, Shape};

use super::fields::Fields;
use super::{Draft, Lowering, dimensions};
use crate::fault::{ensure, invalid};
use crate::ir::{BinaryOp, Direction, DotGeneral, OpKind, ValueId, WindowDimension};

const RAGGED: &str = "lhs_ragged_dimensions";
const GROUP: &str = "rhs_group_dimensions";

impl Lowering<'_> {
    pub(super) fn ragged_dot(&mut self, op: &mut Draft) -> Result<OpKind> {
        ensure!(op.operands.len() == 3, "expected 3 operands, but got {}", op.operands.len());
        let fields = Fields(&op.attributes);
        let names = [&DotGeneral::FIELDS[..], &[RAGGED, GROUP]].concat();
        let record = fields.record("ragged_dot_dimension_numbers", "ragged_dot", &names)?;
        let mut dot = dimensions::product(record, fields)?;
        let (lhs_rank, rhs_rank, sizes) =
            (self.operand(op, 0)?.rank(), self.operand(op, 1)?.rank(), self.operand(op, 2)?);
        ensure!(
            sizes.rank() > 0 && sizes.element().is_integer(),
            "the group sizes must list integers, but are {sizes}"
        );
        let ragged = match record.sizes_or_empty(RAGGED)?[..] {
            [ragged] if ragged < lhs_rank => ragged,
            _ => return Err(invalid!("`{RAGGED}` must name one dimension of the left operand")),
        };
        let position = |list: &[usize]| list.iter().position(|&d| d == ragged);
        match (position(&dot.lhs_batching), position(&dot.lhs_contracting), &record.sizes_or_empty(GROUP)?[..]) {
            // Each batch element is a product of its own, whatever its group.
            (Some(i), _, []) => self.check_group_sizes(op, 0, &dot.lhs_batching[..i])?,
            (None, Some(i), []) => {
                ensure!(i < dot.rhs_contracting.len(), "the operands must have as many contracting dimensions");
                let sides = [(&dot.lhs_batching, &dot.lhs_contracting), (&dot.rhs_batching, &dot.rhs_contracting)];
                for (index, (batching, contracting)) in sides.into_iter().enumerate() {
                    self.split_by_group(op, index, contracting[i], &[batching, &contracting[..i]].concat())?;
                }
                dot.lhs_batching.insert(0, lhs_rank);
                dot.rhs_batching.insert(0, rhs_rank);
            }
            (None, None, &[group]) => {
                let free = (0..ragged).filter(|d| !dot.lhs_batching.contains(d) && !dot.lhs_contracting.contains(d));
                let outer: Vec<usize> = dot.lhs_batching.iter().copied().chain(free).collect();
                self.repeat_for_groups(op, 0, &outer)?;
                dot.lhs_batching.insert(0, lhs_rank);
                dot.rhs_batching.insert(0, group);
                return self.rows_of_own_group(op, dot, outer.len());
            }
            (None, None, _) => return Err(invalid!("`{GROUP}` must name one dimension")),
            _ => return Err(invalid!("`{GROUP}` must be empty if the ragged dimension is a batch or contracting one")),
        }
        op.operands.truncate(2);
        Ok(OpKind::DotGeneral(dot))
    }

    /// There is one list of sizes, or one for each position in the `outer` dimensions of an operand.
    fn check_group_sizes(&self, op: &Draft, index: usize, outer: &[usize]) -> Result<()> {
        let (operand, sizes) = (self.operand(op, index)?, self.operand(op, 2)?);
        let lists = sizes.dims()[..sizes.rank() - 1].iter().map(Some);
        ensure!(
            sizes.rank() == 1 || lists.eq(outer.iter().map(|&d| operand.dims().get(d))),
            "the group sizes are {sizes}, which is not a list per position in the dimensions {outer:?} of {operand}"
        );
        Ok(())
    }

    /// Multiplies by every group's matrix, and keeps each row of the result's `ragged` dimension from its own group.
    /// Zeroing rows before the product would spread one group's infinity to the others, as NaN.
    fn rows_of_own_group(&mut self, op: &mut Draft, dot: Box<DotGeneral>, ragged: usize) -> Result<OpKind> {
        let (result, sizes) = (self.result(op)?.clone(), self.operand(op, 2)?.clone());
        let last = sizes.rank() - 1;
        let shape = Shape::new(result.element(), &[&sizes.dims()[last..], result.dims()].concat()[..])?;
        let products = self.emit(op, OpKind::DotGeneral(dot), op.operands[..2].to_vec(), shape);
        let kept = self.zero_outside_groups(op, products, ragged + 1, (1..=last).chain([0]).collect())?;
        op.operands = vec![kept, self.emit_splat(op, &Shape::scalar(result.element()), 0)?];
        op.regions = vec![self.addition(op, result.element())];
        Ok(OpKind::Reduce { dimensions: vec![0] })
    }

    /// Gives an operand a last dimension over the groups.
    fn repeat_for_groups(&mut self, op: &mut Draft, index: usize, outer: &[usize]) -> Result<()> {
        self.check_group_sizes(op, index, outer)?;
        let (operand, sizes) = (self.operand(op, index)?.clone(), self.operand(op, 2)?);
        let dims = [operand.dims(), &sizes.dims()[sizes.rank() - 1..]].concat();
        self.broadcast_operand(op, index, &dims, Some((0..operand.rank()).collect()))
    }

    /// Repeats an operand for each group, and keeps only each group's own part of `ragged`.
    fn split_by_group(&mut self, op: &mut Draft, index: usize, ragged: usize, outer: &[usize]) -> Result<()> {
        let (groups, lists) = (self.operand(op, index)?.rank(), self.operand(op, 2)?.rank() - 1);
        self.repeat_for_groups(op, index, outer)?;
        let dimensions = [&outer[..lists], &[groups]].concat();
        op.operands[index] = self.zero_outside_groups(op, op.operands[index], ragged, dimensions)?;
        Ok(())
    }

    /// `dimensions` says where the dimensions of the group sizes lie in `value`.
    fn zero_outside_groups(
        &mut self,
        op: &Draft,
        value: ValueId,
        ragged: usize,
        dimensions: Vec<usize>,
    ) -> Result<ValueId> {
        let (values, sizes) = (self.shape("operand", &[value], 0)?.clone(), self.operand(op, 2)?.clone());
        let positions = Shape::new(ElementType::S64, values.dims())?;
        let flags = Shape::new(ElementType::Pred, values.dims())?;
        let position = self.emit(op, OpKind::Iota { dimension: ragged }, Vec::new(), positions.clone());
        let (starts, ends) = self.group_bounds(op, &sizes)?;
        let sides = [(starts, Direction::Ge), (ends, Direction::Lt)].map(|(bounds, direction)| {
            let broadcast = OpKind::BroadcastInDim { dimensions: dimensions.clone() };
            let bounds = self.emit(op, broadcast, vec![bounds], positions.clone());
            self.emit(op, OpKind::Compare { direction, total_order: false }, vec![position, bounds], flags.clone())
        });
        let is_within = self.emit_binary(op, BinaryOp::And, sides)?;
        let zero = self.emit_splat(op, &values, 0)?;
        Ok(self.emit(op, OpKind::Select, vec![is_within, value, zero], values))
    }

    /// Where each group starts and ends.
    fn group_bounds(&mut self, op: &Draft, sizes: &Shape) -> Result<(ValueId, ValueId)> {
        let (wide, scalar) = (Shape::new(ElementType::S64, sizes.dims())?, Shape::scalar(ElementType::S64));
        let window = |size: usize| WindowDimension {
            size,
            stride: 1,
            padding_low: size as i64 - 1,
            padding_high: 0,
            base_dilation: 1,
            window_dilation: 1,
            reversed: false,
        };
        let mut window_of_prefixes = vec![window(1); sizes.rank() - 1];
        window_of_prefixes.push(window(sizes.dims()[sizes.rank() - 1].max(1)));
        let operands = vec![self.converted(op, op.operands[2], ElementType::S64)?, self.emit_splat(op, &scalar, 0)?];
        let ends = self.emit_sum(op, OpKind::ReduceWindow { window: window_of_prefixes }, operands.clone(), wide);
        Ok((self.emit_binary(op, BinaryOp::Subtract, [ends, operands[0]])?, ends))
    }
}
