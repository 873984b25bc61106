//! Writes the ops that move tiles between partitions.

use pjrt_core::{ElementType, Error, Result, Shape};
use pjrt_stablehlo::ir::{
    BinaryOp, Collective, CollectiveKind, Direction, Grid, Literal, Location, Op, OpKind, Region, Type, ValueId,
};
use pjrt_stablehlo::sharding::{Annotation, Axis, Layout, groups, parts};
use rustc_hash::FxHashMap;

/// On any channel but 0, a collective runs across the partitions of each replica.
const ACROSS_PARTITIONS: u64 = 1;

pub(super) struct Writer {
    pub types: Vec<Type>,
    /// Those of the region being written.
    pub ops: Vec<Op>,
    /// That of the op for which they are written.
    pub location: Location,
    grid: Grid,
    /// For each sum over partitions, the axes and this partition's term.
    terms: FxHashMap<ValueId, (Vec<Axis>, ValueId)>,
    /// For each gathered array, where this partition's tile lies in it.
    gathered: FxHashMap<ValueId, Gathered>,
}

#[derive(Clone)]
struct Gathered {
    tile: ValueId,
    dimension: usize,
    axes: Vec<Axis>,
}

impl Writer {
    pub fn new(grid: Grid, location: Location) -> Self {
        Self {
            types: Vec::new(),
            ops: Vec::new(),
            location,
            grid,
            terms: FxHashMap::default(),
            gathered: FxHashMap::default(),
        }
    }

    pub fn value(&mut self, of: Type) -> ValueId {
        self.types.push(of);
        ValueId::new(self.types.len() - 1)
    }

    fn shape(&self, value: ValueId) -> Result<Shape> {
        let of = &self.types[value.index()];
        let refuse =
            || Error::unimplemented(format!("{}: passing {of} between partitions is not supported", self.location));
        of.shape().cloned().ok_or_else(refuse)
    }

    fn op(&mut self, kind: OpKind, operands: &[ValueId], result: Shape) -> ValueId {
        let result = self.value(Type::Tensor(result));
        self.ops.push(Op::new(kind, operands.to_vec(), vec![result], self.location.clone()));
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

    /// A collective among the devices that differ only along `axes`.
    fn along(&self, axes: &[Axis], kind: CollectiveKind) -> OpKind {
        let mut collective = Collective::new(kind, ACROSS_PARTITIONS, groups(axes, self.grid.size()));
        collective.use_global_device_ids = true;
        OpKind::Collective(Box::new(collective))
    }

    /// Undoes the cuts of `axes` in one dimension.
    pub fn all_gather(&mut self, own: ValueId, dimension: usize, axes: &[Axis]) -> Result<ValueId> {
        let shape = self.shape(own)?;
        let mut dims = shape.dims().to_vec();
        dims[dimension] *= parts(axes);
        let gather = self.along(axes, CollectiveKind::AllGather { dimension });
        let whole = self.op(gather, &[own], Shape::new(shape.element(), dims)?);
        self.gathered.insert(whole, Gathered { tile: own, dimension, axes: axes.to_vec() });
        Ok(whole)
    }

    pub fn all_reduce(&mut self, own: ValueId, combiner: BinaryOp, axes: &[Axis]) -> Result<ValueId> {
        let shape = self.shape(own)?;
        let scalar = Shape::scalar(shape.element());
        let parameters = vec![self.value(Type::Tensor(scalar.clone())), self.value(Type::Tensor(scalar.clone()))];
        let results = vec![self.op(OpKind::Binary(combiner), &parameters, scalar)];
        let body = Region::new(parameters, self.ops.pop().into_iter().collect(), results);
        let total = self.op(self.along(axes, CollectiveKind::AllReduce), &[own], shape);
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
        let permute = Collective::new(CollectiveKind::Permute, ACROSS_PARTITIONS, pairs);
        Ok(self.op(OpKind::Collective(Box::new(permute)), &[own], self.shape(own)?))
    }

    /// The sum of the terms that the partitions along `axes` hold.
    pub fn add_terms(&mut self, own: ValueId, axes: &[Axis]) -> Result<ValueId> {
        if axes.is_empty() { Ok(own) } else { self.all_reduce(own, BinaryOp::Add, axes) }
    }

    /// Terms along `axes` whose sum is `own`: those that it was made of, or each partition's tile among zeros if it
    /// was gathered, or else all of it in the first.
    pub fn spread_terms(&mut self, own: ValueId, axes: &[Axis]) -> Result<ValueId> {
        if axes.is_empty() {
            return Ok(own);
        }
        let is_same = |summed: &[Axis]| summed.len() == axes.len() && summed.iter().all(|axis| axes.contains(axis));
        if let Some(&(_, term)) = self.terms.get(&own).filter(|(summed, _)| is_same(summed)) {
            return Ok(term);
        }
        let shape = self.shape(own)?;
        if let Some(gathered) = self.gathered.get(&own).filter(|gathered| is_same(&gathered.axes)).cloned() {
            let size = self.shape(gathered.tile)?.dims()[gathered.dimension];
            let mut starts = vec![self.number(0)?; shape.rank()];
            starts[gathered.dimension] = self.position(&gathered.axes, size)?;
            let operands = [vec![self.zeros(shape.clone())?, gathered.tile], starts].concat();
            return Ok(self.op(OpKind::DynamicUpdateSlice, &operands, shape));
        }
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

    /// The tile with zeros after it, up to these dimensions.
    pub fn padded(&mut self, own: ValueId, dims: &[usize]) -> Result<ValueId> {
        let whole = Shape::new(self.shape(own)?.element(), dims)?;
        let mut operands = vec![self.zeros(whole.clone())?, own];
        operands.resize(2 + dims.len(), self.number(0)?);
        Ok(self.op(OpKind::DynamicUpdateSlice, &operands, whole))
    }

    /// The dimensions of a tile, as a constant.
    pub fn dimensions(&mut self, own: ValueId) -> Result<ValueId> {
        let tile = self.shape(own)?;
        let shape = Shape::new(ElementType::S64, [tile.rank()])?;
        let bytes = tile.dims().iter().flat_map(|&size| (size as i64).to_le_bytes()).collect();
        Ok(self.op(OpKind::Constant(Literal::new(shape.clone(), bytes)?), &[], shape))
    }

    /// Has the first partition along `axes` run an op, and tell the others its results.
    pub fn on_first_along(&mut self, axes: &[Axis], op: Op) -> Result<Vec<ValueId>> {
        let shapes = op.results.iter().map(|&result| self.shape(result)).collect::<Result<Vec<_>>>()?;
        let (is_first, start) = (self.is_first_along(axes)?, self.ops.len());
        let zeros = shapes.iter().map(|shape| self.zeros(shape.clone())).collect::<Result<_>>()?;
        let others = Region::new(Vec::new(), self.ops.split_off(start), zeros);
        let own_results = op.results.clone();
        let first = Region::new(Vec::new(), vec![op], own_results);
        let results: Vec<_> = shapes.iter().map(|shape| self.value(Type::Tensor(shape.clone()))).collect();
        let mut branch = Op::new(OpKind::If, vec![is_first], results.clone(), self.location.clone());
        branch.regions = vec![first, others];
        self.ops.push(branch);

        let kind = CollectiveKind::Broadcast { has_dynamic_root: false };
        let broadcast = Collective::new(kind, ACROSS_PARTITIONS, groups(axes, self.grid.partitions));
        let tell = |(own, shape): (ValueId, Shape)| match shape.element() {
            ElementType::Token => own,
            _ => self.op(OpKind::Collective(Box::new(broadcast.clone())), &[own], shape),
        };
        Ok(results.into_iter().zip(shapes).map(tell).collect())
    }
}
