//! `chlo.scan`, as a `while` that carries a counter, the outputs and the scan's own carries.

use pjrt_core::{ElementType, Result, Shape};

use super::fields::Fields;
use super::{Draft, Lowering};
use crate::fault::{ensure, invalid};
use crate::ir::{BinaryOp, Commas, Direction, Op, OpKind, Region, Type, ValueId};

/// What the body of a scan walks along.
struct Axis {
    dimension: usize,
    length: usize,
    is_reverse: bool,
}

impl Lowering<'_> {
    pub(super) fn scan(&mut self, op: &mut Draft) -> Result<OpKind> {
        let fields = Fields(&op.attributes);
        let (inputs, outputs) = match fields.sizes("operandSegmentSizes")?[..] {
            [inputs, carries] if inputs + carries == op.operands.len() && carries <= op.results.len() => {
                (op.operands[..inputs].to_vec(), op.results[..op.results.len() - carries].to_vec())
            }
            _ => return Err(invalid!("the operands must be inputs and then initial values, each with a result")),
        };
        ensure!(op.regions.len() == 1, "expected 1 region, but got {}", op.regions.len());
        let (body, dimension) = (op.regions.remove(0), fields.size("dimension")?);
        let first_length = || self.operand(op, 0).ok().filter(|_| !inputs.is_empty())?.dims().get(dimension).copied();
        let length = match fields.optional_integer("scan_dim_size")? {
            Some(_) => fields.size("scan_dim_size")?,
            None => {
                first_length().ok_or_else(|| invalid!("no input has a dimension {dimension} to give the length"))?
            }
        };
        let axis = Axis { dimension, length, is_reverse: fields.flag("is_reverse")? };
        self.check_slices("takes", &axis, &body.parameters, &op.operands, inputs.len())?;
        self.check_slices("returns", &axis, &body.results, &op.results, outputs.len())?;

        let mut initial = vec![self.count(op, 0)?];
        for index in 0..outputs.len() {
            initial.push(self.emit_splat(op, &self.shape("result", &outputs, index)?.clone(), 0)?);
        }
        op.operands.splice(..inputs.len(), initial);
        let (counter, outer) = (self.declare_like(op.operands[0]), std::mem::take(&mut self.ops));
        op.results.insert(0, counter);
        let condition = self.scan_condition(op, length)?;
        op.regions = vec![condition, self.scan_body(op, &axis, body, &inputs, outputs.len())?];
        self.ops = outer;
        Ok(OpKind::While)
    }

    /// The body's `values` are one slice of each of the first `sliced` of the `whole` values, and then the others.
    fn check_slices(
        &self,
        verb: &str,
        axis: &Axis,
        values: &[ValueId],
        whole: &[ValueId],
        sliced: usize,
    ) -> Result<()> {
        let mut expected: Vec<Type> = whole.iter().map(|&value| self.function.type_of(value).clone()).collect();
        for (index, slice) in expected[..sliced].iter_mut().enumerate() {
            let (shape, &Axis { dimension, length, .. }) = (self.shape("value", whole, index)?, axis);
            ensure!(shape.dims().get(dimension) == Some(&length), "dimension {dimension} of {shape} must be {length}");
            let dims = [&shape.dims()[..dimension], &shape.dims()[dimension + 1..]].concat();
            *slice = Type::Tensor(Shape::new(shape.element(), dims)?);
        }
        let found = values.iter().map(|&value| self.function.type_of(value));
        ensure!(found.clone().eq(&expected), "the body {verb} ({}), not ({})", Commas(found), Commas(expected.iter()));
        Ok(())
    }

    fn scan_condition(&mut self, op: &Draft, length: usize) -> Result<Region> {
        let parameters: Vec<_> = op.operands.iter().map(|&value| self.declare_like(value)).collect();
        let operands = vec![parameters[0], self.count(op, length)?];
        let less = OpKind::Compare { direction: Direction::Lt, total_order: false };
        let results = vec![self.emit(op, less, operands, Shape::scalar(ElementType::Pred))];
        Ok(Region { parameters, ops: std::mem::take(&mut self.ops), results })
    }

    fn scan_body(
        &mut self,
        op: &Draft,
        axis: &Axis,
        body: Region,
        inputs: &[ValueId],
        outputs: usize,
    ) -> Result<Region> {
        let mut parameters: Vec<_> = op.operands[..=outputs].iter().map(|&value| self.declare_like(value)).collect();
        let (zero, one, mut position) = (self.count(op, 0)?, self.count(op, 1)?, parameters[0]);
        if axis.is_reverse {
            let last = self.count(op, axis.length.saturating_sub(1))?;
            position = self.emit_binary(op, BinaryOp::Subtract, [last, position])?;
        }
        // A slice that still has the scanned dimension, and its start.
        let window = |whole: &Shape| -> Result<(Shape, Vec<ValueId>)> {
            let (mut dims, mut start) = (whole.dims().to_vec(), vec![zero; whole.rank()]);
            (dims[axis.dimension], start[axis.dimension]) = (1, position);
            Ok((Shape::new(whole.element(), dims)?, start))
        };
        // An empty scan has no slice to read or write, but its body is still verified.
        for (index, &input) in inputs.iter().enumerate() {
            let (shape, start) = window(self.shape("operand", inputs, index)?)?;
            let slice = match axis.length {
                0 => self.emit_splat(op, &shape, 0)?,
                _ => self.emit(op, OpKind::DynamicSlice, [vec![input], start].concat(), shape),
            };
            let (operands, results, location) = (vec![slice], vec![body.parameters[index]], op.location.clone());
            self.ops.push(Op { kind: OpKind::Reshape, operands, results, regions: Vec::new(), location });
        }
        self.ops.extend(body.ops);
        let mut results = parameters.clone();
        results[0] = self.emit_binary(op, BinaryOp::Add, [parameters[0], one])?;
        for index in (1..=outputs).filter(|_| axis.length > 0) {
            let whole = self.shape("result", &parameters, index)?.clone();
            let (shape, start) = window(&whole)?;
            let slice = self.emit(op, OpKind::Reshape, vec![body.results[index - 1]], shape);
            let operands = [vec![parameters[index], slice], start].concat();
            results[index] = self.emit(op, OpKind::DynamicUpdateSlice, operands, whole);
        }
        parameters.extend(&body.parameters[inputs.len()..]);
        results.extend(&body.results[outputs..]);
        Ok(Region { parameters, ops: std::mem::take(&mut self.ops), results })
    }

    fn count(&mut self, op: &Draft, count: usize) -> Result<ValueId> {
        self.emit_splat(op, &Shape::scalar(ElementType::S64), count as u64)
    }

    fn declare_like(&mut self, value: ValueId) -> ValueId {
        self.function.add_value(self.function.type_of(value).clone())
    }
}
