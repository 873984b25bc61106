//! Writes the ops that move tiles between partitions.

use pjrt_core::{ElementType, Error, Result, Shape};
use rustc_hash::FxHashMap;

use super::mesh::{Annotation, Axis, Layout, groups, parts};
use crate::collective::{Grid, id_table};
use crate::ir::{Attribute, Attributes, BinaryOp, Direction, Literal, Location, Op, OpKind, Region, Type, ValueId};

/// The type of one tile.
pub(super) fn tile(whole: &Type, layout: &Layout) -> Result<Type> {
    let Some(shape) = whole.shape().filter(|_| layout.iter().any(|axes| !axes.is_empty())) else {
        return Ok(whole.clone());
    };
    let dims: Vec<_> = shape.dims().iter().zip(layout).map(|(size, axes)| size / parts(axes)).collect();
    Shape::new(shape.element(), dims).map(Type::Tensor)
}

pub(super) struct Writer {
    pub types: Vec<Type>,
    /// Those of the region being written.
    pub ops: Vec<Op>,
    /// That of the op for which they are written.
    pub location: Location,
    grid: Grid,
    /// For each sum over partitions, the axes and this partition's term.
    terms: FxHashMap<ValueId, (Vec<Axis>, ValueId)>,
}

impl Writer {
    pub fn new(grid: Grid, location: Location) -> Self {
        Self { types: Vec::new(), ops: Vec::new(), location, grid, terms: FxHashMap::default() }
    }

    pub fn value(&mut self, of: Type) -> ValueId {
        self.types.push(of);
        ValueId(self.types.len() as u32 - 1)
    }

    fn shape(&self, value: ValueId) -> Result<Shape> {
        let of = &self.types[value.index()];
        let refuse =
            || Error::unimplemented(format!("{}: passing {of} between partitions is not supported", self.location));
        of.shape().cloned().ok_or_else(refuse)
    }

    fn op(&mut self, kind: OpKind, operands: &[ValueId], result: Shape) -> ValueId {
        let (result, location) = (self.value(Type::Tensor(result)), self.location.clone());
        self.ops.push(Op { kind, operands: operands.to_vec(), results: vec![result], regions: Vec::new(), location });
        result
    }

    fn zeros(&mut self, shape: Shape) -> Result<ValueId> {
        Ok(self.op(OpKind::zeros(&shape)?, &[], shape))
    }

    fn number(&mut self, number: usize) -> Result<ValueId> {
        let shape = Shape::scalar(ElementType::S64);
        Ok(self.op(OpKind::Constant(Literal::new(shape.clone(), (number as i64).to_le_bytes().into())?), &[], shape))
    }

    /// `step` times the position of this partition's part among those that `axes` cut.
    fn position(&mut self, axes: &[Axis], step: usize) -> Result<ValueId> {
        let (scalar, mut sum) = (Shape::scalar(ElementType::S64), self.number(0)?);
        for (i, axis) in axes.iter().enumerate() {
            let id = self.op(OpKind::PartitionId, &[], Shape::scalar(ElementType::U32));
            let mut term = self.op(OpKind::Convert, &[id], scalar.clone());
            let weight = step * parts(&axes[i + 1..]);
            for (op, by) in
                [(BinaryOp::Divide, axis.stride), (BinaryOp::Remainder, axis.size), (BinaryOp::Multiply, weight)]
            {
                let by = self.number(by)?;
                term = self.op(OpKind::Binary(op), &[term, by], scalar.clone());
            }
            sum = self.op(OpKind::Binary(BinaryOp::Add), &[sum, term], scalar.clone());
        }
        Ok(sum)
    }

    fn is_first_along(&mut self, axes: &[Axis]) -> Result<ValueId> {
        let operands = [self.position(axes, 1)?, self.number(0)?];
        let equal = OpKind::Compare { direction: Direction::Eq, total_order: false };
        Ok(self.op(equal, &operands, Shape::scalar(ElementType::Pred)))
    }

    /// A collective across the partitions of each replica.
    fn collective(&mut self, name: &str, mut attributes: Attributes, operand: ValueId, result: Shape) -> ValueId {
        attributes.push("channel_handle", Attribute::channel(1));
        self.op(OpKind::Other { name: format!("stablehlo.{name}"), attributes }, &[operand], result)
    }

    fn groups_along(&self, axes: &[Axis]) -> Result<Attributes> {
        let mut attributes = Attributes::default();
        attributes.push("replica_groups", id_table(&groups(axes, self.grid.size()))?);
        attributes.push("use_global_device_ids", Attribute::Unit);
        Ok(attributes)
    }

    /// Undoes the cuts of `axes` in one dimension.
    pub fn all_gather(&mut self, own: ValueId, dimension: usize, axes: &[Axis]) -> Result<ValueId> {
        let (shape, mut attributes) = (self.shape(own)?, self.groups_along(axes)?);
        attributes.push("all_gather_dim", Attribute::Integer(dimension as i64));
        let mut dims = shape.dims().to_vec();
        dims[dimension] *= parts(axes);
        Ok(self.collective("all_gather", attributes, own, Shape::new(shape.element(), dims)?))
    }

    pub fn all_reduce(&mut self, own: ValueId, combiner: BinaryOp, axes: &[Axis]) -> Result<ValueId> {
        let (shape, attributes) = (self.shape(own)?, self.groups_along(axes)?);
        let scalar = Shape::scalar(shape.element());
        let parameters = vec![self.value(Type::Tensor(scalar.clone())), self.value(Type::Tensor(scalar.clone()))];
        let results = vec![self.op(OpKind::Binary(combiner), &parameters, scalar)];
        let body = Region { parameters, ops: self.ops.pop().into_iter().collect(), results };
        let total = self.collective("all_reduce", attributes, own, shape);
        self.ops.last_mut().expect("an op was just written").regions.push(body);
        self.terms.extend((combiner == BinaryOp::Add).then(|| (total, (axes.to_vec(), own))));
        Ok(total)
    }

    /// Cuts a tile further, and keeps this partition's part.
    pub fn own_part(&mut self, own: ValueId, cuts: &Layout) -> Result<ValueId> {
        let shape = self.shape(own)?;
        let dims: Vec<_> = shape.dims().iter().zip(cuts).map(|(size, axes)| size / parts(axes)).collect();
        let mut operands = vec![own];
        for (axes, &size) in cuts.iter().zip(&dims) {
            operands.push(self.position(axes, size)?);
        }
        Ok(self.op(OpKind::DynamicSlice, &operands, Shape::new(shape.element(), dims)?))
    }

    /// Moves tiles between the partition that holds each position of a mesh and the one with that number.
    fn reorder(&mut self, own: ValueId, stated: &Annotation, pair: fn(usize, usize) -> [usize; 2]) -> Result<ValueId> {
        let is_same_everywhere = stated.layout.iter().all(Vec::is_empty) && stated.unreduced.is_empty();
        let Some(order) = stated.mesh.order.as_ref().filter(|_| !is_same_everywhere) else { return Ok(own) };
        let pairs: Vec<_> = order.iter().enumerate().map(|(position, &holder)| pair(position, holder).into()).collect();
        let mut attributes = Attributes::default();
        attributes.push("source_target_pairs", id_table(&pairs)?);
        Ok(self.collective("collective_permute", attributes, own, self.shape(own)?))
    }

    /// The sum of the terms that the partitions along `axes` hold.
    pub fn add_terms(&mut self, own: ValueId, axes: &[Axis]) -> Result<ValueId> {
        if axes.is_empty() { Ok(own) } else { self.all_reduce(own, BinaryOp::Add, axes) }
    }

    /// Terms along `axes` whose sum is `own`: those that it was made of, or else all of it in the first.
    pub fn spread_terms(&mut self, own: ValueId, axes: &[Axis]) -> Result<ValueId> {
        if axes.is_empty() {
            return Ok(own);
        }
        let is_same = |summed: &[Axis]| summed.len() == axes.len() && summed.iter().all(|axis| axes.contains(axis));
        if let Some(&(_, term)) = self.terms.get(&own).filter(|(summed, _)| is_same(summed)) {
            return Ok(term);
        }
        let shape = self.shape(own)?;
        let operands = [self.is_first_along(axes)?, own, self.zeros(shape.clone())?];
        Ok(self.op(OpKind::Select, &operands, shape))
    }

    /// Inside the program, meshes are in order and sums are complete.
    pub fn take_argument(&mut self, own: ValueId, stated: &Annotation) -> Result<ValueId> {
        let own = self.reorder(own, stated, |position, holder| [holder, position])?;
        self.add_terms(own, &stated.unreduced)
    }

    pub fn give_result(&mut self, own: ValueId, stated: &Annotation) -> Result<ValueId> {
        let own = self.spread_terms(own, &stated.unreduced)?;
        self.reorder(own, stated, |position, holder| [position, holder])
    }

    /// Has the first partition along `axes` run an op, and tell the others its results.
    pub fn on_first_along(&mut self, axes: &[Axis], op: Op) -> Result<Vec<ValueId>> {
        let shapes = op.results.iter().map(|&result| self.shape(result)).collect::<Result<Vec<_>>>()?;
        let (is_first, start) = (self.is_first_along(axes)?, self.ops.len());
        let zeros = shapes.iter().map(|shape| self.zeros(shape.clone())).collect::<Result<_>>()?;
        let others = Region { parameters: Vec::new(), ops: self.ops.split_off(start), results: zeros };
        let first = Region { parameters: Vec::new(), results: op.results.clone(), ops: vec![op] };
        let results: Vec<_> = shapes.iter().map(|shape| self.value(Type::Tensor(shape.clone()))).collect();
        let (regions, location) = (vec![first, others], self.location.clone());
        self.ops.push(Op { kind: OpKind::If, operands: vec![is_first], results: results.clone(), regions, location });

        let mut attributes = Attributes::default();
        attributes.push("replica_groups", id_table(&groups(axes, self.grid.partitions))?);
        let tell = |(own, shape): (ValueId, Shape)| match shape.element() {
            ElementType::Token => own,
            _ => self.collective("collective_broadcast", attributes.clone(), own, shape),
        };
        Ok(results.into_iter().zip(shapes).map(tell).collect())
    }
}
