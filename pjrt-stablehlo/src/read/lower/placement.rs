//! The `dynamic_*` ops whose result has a known shape, but whose paddings or starts are known only at run time. Each
//! becomes a gather per dimension.

use pjrt_core::{ElementType, Result, Shape};

use super::{Draft, Lowering};
use crate::fault::{ensure, invalid};
use crate::ir::BinaryOp::{Add, And, Divide, Multiply, Remainder, Subtract};
use crate::ir::{Convolution, Direction, IndexDimensions, OpKind, ValueId};

impl Lowering<'_> {
    pub(super) fn slice_at_run_time(&mut self, op: &mut Draft) -> Result<OpKind> {
        for (d, size) in self.sizes_of_result(op, 1)?.into_iter().enumerate() {
            let [start, stride] = [1, 3].map(|index| self.entry(op, index, &[d], size));
            let steps = [self.positions(op, size)?, stride?];
            let offsets = self.emit_binary(op, Multiply, steps)?;
            let positions = self.emit_binary(op, Add, [start?, offsets])?;
            self.take(op, d, positions)?;
        }
        Ok(OpKind::Reshape)
    }

    pub(super) fn pad_at_run_time(&mut self, op: &mut Draft) -> Result<OpKind> {
        let scalar = Shape::scalar(self.operand(op, 0)?.element());
        ensure!(self.operand(op, 1)? == &scalar, "the padding value must be {scalar}");
        for (d, size) in self.sizes_of_result(op, 2)?.into_iter().enumerate() {
            let [low, interior] = [2, 4].map(|index| self.entry(op, index, &[d], size));
            let one = self.repeated(op, 1, size)?;
            let step = self.emit_binary(op, Add, [interior?, one])?;
            self.spread(op, d, [low?, step], op.operands[1])?;
        }
        Ok(OpKind::Reshape)
    }

    /// Pads and dilates the input to just what the windows of the result cover.
    pub(super) fn convolution_at_run_time(
        &mut self,
        op: &mut Draft,
        mut convolution: Box<Convolution>,
    ) -> Result<OpKind> {
        let zero = self.emit_splat(op, &Shape::scalar(self.operand(op, 0)?.element()), 0)?;
        for (i, window) in convolution.window.iter_mut().enumerate() {
            let (result, d) = (self.result(op)?, convolution.output_spatial[i]);
            let count = result.dims().get(d).ok_or_else(|| invalid!("{result} has no dimension {d}"))?;
            let reach = window.size.saturating_sub(1).saturating_mul(window.window_dilation).saturating_add(1);
            let size = count.checked_sub(1).map_or(0, |last| last.saturating_mul(window.stride).saturating_add(reach));
            let step = self.repeated(op, std::mem::replace(&mut window.base_dilation, 1), size)?;
            let low = self.entry(op, 2, &[i, 0], size)?;
            self.spread(op, convolution.input_spatial[i], [low, step], zero)?;
        }
        Ok(OpKind::Convolution(convolution))
    }

    /// Checks that the result, and the lists from operand `first` on, go with the rank of the first operand.
    fn sizes_of_result(&self, op: &Draft, first: usize) -> Result<Vec<usize>> {
        let (operand, result) = (self.operand(op, 0)?, self.result(op)?);
        ensure!(operand.rank() == result.rank(), "the result must have the rank of {operand}, but is {result}");
        for index in first..op.operands.len() {
            ensure!(
                self.operand(op, index)?.dims() == [operand.rank()],
                "operand {index} must list one number per dimension"
            );
        }
        Ok(result.dims().to_vec())
    }

    /// Moves element `i` of a dimension of the first operand to `low + i × step`, with the scalar `fill` elsewhere. Both
    /// numbers are repeated to the dimension's new size.
    fn spread(&mut self, op: &mut Draft, dimension: usize, [low, step]: [ValueId; 2], fill: ValueId) -> Result<()> {
        let (old, size) = (self.operand(op, 0)?.dims()[dimension], self.shape("operand", &[low], 0)?.dims()[0]);
        let (positions, zero, end) =
            (self.positions(op, size)?, self.repeated(op, 0, size)?, self.repeated(op, old, size)?);
        let moved = self.emit_binary(op, Subtract, [positions, low])?;
        let (source, rest) =
            (self.emit_binary(op, Divide, [moved, step])?, self.emit_binary(op, Remainder, [moved, step])?);
        let flags = Shape::new(ElementType::Pred, [size])?;
        let [is_after, is_before, is_on] =
            [(moved, Direction::Ge, zero), (source, Direction::Lt, end), (rest, Direction::Eq, zero)].map(
                |(a, direction, b)| {
                    self.emit(op, OpKind::Compare { direction, total_order: false }, vec![a, b], flags.clone())
                },
            );
        let is_within = self.emit_binary(op, And, [is_after, is_before])?;
        let is_element = self.emit_binary(op, And, [is_within, is_on])?;
        let shape = self.take(op, dimension, source)?;
        let everywhere = Shape::new(ElementType::Pred, shape.dims())?;
        let is_element =
            self.emit(op, OpKind::BroadcastInDim { dimensions: vec![dimension] }, vec![is_element], everywhere);
        let fill = self.emit(op, OpKind::BroadcastInDim { dimensions: Vec::new() }, vec![fill], shape.clone());
        op.operands[0] = self.emit(op, OpKind::Select, vec![is_element, op.operands[0], fill], shape);
        Ok(())
    }

    /// Replaces the first operand by its elements at these `positions` of a dimension, and gives their shape.
    fn take(&mut self, op: &mut Draft, dimension: usize, positions: ValueId) -> Result<Shape> {
        let operand = self.operand(op, 0)?;
        let (mut dims, mut slice_sizes) = (operand.dims().to_vec(), operand.dims().to_vec());
        (dims[dimension], slice_sizes[dimension]) =
            (self.shape("operand", &[positions], 0)?.dims()[0], dims[dimension].min(1));
        let dimensions = Box::new(IndexDimensions {
            window_dims: (0..dims.len()).filter(|&d| d != dimension).collect(),
            collapsed_dims: vec![dimension],
            index_map: vec![dimension],
            index_vector_dim: 1,
            ..IndexDimensions::default()
        });
        let (shape, gather) = (
            Shape::new(operand.element(), dims)?,
            OpKind::Gather { dimensions, slice_sizes, indices_are_sorted: false },
        );
        op.operands[0] = self.emit(op, gather, vec![op.operands[0], positions], shape.clone());
        Ok(shape)
    }

    /// One number of an operand, `count` times.
    fn entry(&mut self, op: &Draft, index: usize, at: &[usize], count: usize) -> Result<ValueId> {
        let (table, ones) = (self.converted(op, op.operands[index], ElementType::S64)?, vec![1; at.len()]);
        let single = Shape::new(ElementType::S64, &ones[..])?;
        let slice = OpKind::Slice { start: at.to_vec(), limit: at.iter().map(|i| i + 1).collect(), strides: ones };
        let number = self.emit(op, slice, vec![table], single);
        let number = self.emit(op, OpKind::Reshape, vec![number], Shape::scalar(ElementType::S64));
        Ok(self.emit(op, OpKind::BroadcastInDim { dimensions: Vec::new() }, vec![number], list(count)?))
    }

    fn repeated(&mut self, op: &Draft, number: usize, count: usize) -> Result<ValueId> {
        self.emit_splat(op, &list(count)?, number as u64)
    }

    fn positions(&mut self, op: &Draft, count: usize) -> Result<ValueId> {
        Ok(self.emit(op, OpKind::Iota { dimension: 0 }, Vec::new(), list(count)?))
    }
}

fn list(count: usize) -> Result<Shape> {
    Shape::new(ElementType::S64, [count])
}
