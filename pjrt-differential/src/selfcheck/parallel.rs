//! `interpreter.run_parallel`, which runs a function of its own on each device, as one program for all of them.
//!
//! Every device has all operands, picks its function by its ids, and sends what that returns to the first device.

use pjrt_core::{ElementType, Error, Result, Shape};
use pjrt_stablehlo::evaluate;
use pjrt_stablehlo::ir::{
    Attribute, Attributes, BinaryOp, Collective, CollectiveKind, Function, Grid, Literal, Location, Module, Op, OpKind,
    Region, Type, ValueId,
};

const NAME: &str = "interpreter.run_parallel";

/// What a case needs beyond its program.
#[derive(Clone, Debug)]
pub(super) struct Parallel {
    pub grid: Grid,
    pub infeed: Vec<Literal>,
}

impl Parallel {
    /// Has a module declare the devices.
    pub fn declare(&self, attributes: &mut Attributes) {
        for (name, count) in [("mhlo.num_partitions", self.grid.partitions), ("mhlo.num_replicas", self.grid.replicas)]
        {
            attributes.take(name);
            attributes.push(name, Attribute::Integer(count as i64));
        }
    }
}

pub(super) fn is_parallel(op: &Op) -> bool {
    matches!(&op.kind, OpKind::Other { name, .. } if name == NAME)
}

/// Replaces the op, if the function has one.
pub(super) fn expand(module: &Module, function: &mut Function) -> Result<Option<Parallel>> {
    let Some(at) = function.body.ops.iter().position(is_parallel) else { return Ok(None) };
    let op = function.body.ops[at].clone();
    let mut expansion = Expansion { module, function, location: op.location.clone(), ops: Vec::new() };
    let parallel = expansion.expand(&op).map_err(|error| error.context(format_args!("{}: {NAME}", op.location)))?;
    let ops = expansion.ops;
    function.body.ops.splice(at..=at, ops);
    Ok(Some(parallel))
}

struct Expansion<'a> {
    module: &'a Module,
    function: &'a mut Function,
    location: Location,
    ops: Vec<Op>,
}

impl<'a> Expansion<'a> {
    fn expand(&mut self, op: &Op) -> Result<Parallel> {
        let OpKind::Other { attributes, .. } = &op.kind else { unreachable!("it was found by its name") };
        let (grid, programs) = self.programs(items(attributes, "programs")?)?;
        let count = |values: fn(&Region) -> usize| programs.iter().map(|program| values(&program.body)).sum::<usize>();
        if count(|body| body.parameters.len()) != op.operands.len()
            || count(|body| body.results.len()) != op.results.len()
        {
            return Err(Error::invalid_argument(
                "its operands and results must be those of its programs, one after another",
            ));
        }

        let (mut branches, mut owners, mut operands) = (Vec::new(), Vec::new(), &op.operands[..]);
        for (rank, program) in programs.iter().enumerate() {
            let own = owners.len()..owners.len() + program.body.results.len();
            let taken = operands.split_off(..program.body.parameters.len()).unwrap_or_default();
            let mut results = self.like(&op.results);
            self.push(OpKind::Call { callee: program.name.clone() }, taken, &results[own.clone()]);
            for other in (0..results.len()).filter(|i| !own.contains(i)) {
                results[other] = self.zeros(op.results[other])?;
            }
            branches.push(Region::new(Vec::new(), std::mem::take(&mut self.ops), results));
            owners.resize(own.end, rank);
        }
        let (rank, returned) = (self.rank(grid)?, self.like(&op.results));
        self.push(OpKind::Case, &[rank], &returned).regions = branches;
        for ((&value, &result), owner) in returned.iter().zip(&op.results).zip(owners) {
            if self.shape(value)?.element() == ElementType::Token {
                self.push(OpKind::AfterAll, &[value], &[result]);
                continue;
            }
            let halfway = self.like(&[value])[0];
            self.send_home(value, halfway, owner / grid.partitions, 0);
            self.send_home(halfway, result, owner % grid.partitions, 1);
        }
        let mut infeed = Vec::new();
        for queue in items(attributes, "infeed")? {
            let Attribute::Symbol(queue) = queue else {
                return Err(Error::invalid_argument("`infeed` must hold symbols"));
            };
            infeed.extend(evaluate(self.module, queue, &[])?);
        }
        Ok(Parallel { grid, infeed })
    }

    /// The function of each rank, from a list for each replica.
    fn programs(&self, replicas: &[Attribute]) -> Result<(Grid, Vec<&'a Function>)> {
        let module = self.module;
        let named =
            |symbol: &Attribute| if let Attribute::Symbol(name) = symbol { module.function(name) } else { None };
        let row =
            |row: &Attribute| if let Attribute::Array(row) = row { row.iter().map(named).collect() } else { None };
        let rows: Option<Vec<Vec<_>>> = replicas.iter().map(row).collect();
        let rows = rows.filter(|rows| rows.iter().all(|row| row.len() == rows[0].len()));
        let rows =
            rows.ok_or_else(|| Error::invalid_argument("`programs` must be a matrix of this module's functions"))?;
        let grid = Grid { replicas: rows.len(), partitions: rows.first().map_or(0, Vec::len) };
        grid.check().map(|()| (grid, rows.concat()))
    }

    fn push(&mut self, kind: OpKind, operands: &[ValueId], results: &[ValueId]) -> &mut Op {
        self.ops.push(Op::new(kind, operands.to_vec(), results.to_vec(), self.location.clone()));
        self.ops.last_mut().expect("an op was just pushed")
    }

    fn value(&mut self, kind: OpKind, operands: &[ValueId], shape: Shape) -> ValueId {
        let result = self.function.add_value(Type::Tensor(shape));
        self.push(kind, operands, &[result]);
        result
    }

    fn like(&mut self, values: &[ValueId]) -> Vec<ValueId> {
        values.iter().map(|&value| self.function.add_value(self.function.type_of(value).clone())).collect()
    }

    fn shape(&self, value: ValueId) -> Result<Shape> {
        self.function
            .type_of(value)
            .shape()
            .cloned()
            .ok_or_else(|| Error::unimplemented("tuples are not supported here"))
    }

    fn zeros(&mut self, like: ValueId) -> Result<ValueId> {
        let shape = self.shape(like)?;
        Ok(self.value(OpKind::zeros(&shape)?, &[], shape))
    }

    fn rank(&mut self, grid: Grid) -> Result<ValueId> {
        let scalar = Shape::scalar(ElementType::U32);
        let partitions = OpKind::Constant(Literal::from_elements(&[grid.partitions as u32], [])?);
        let [replica, partitions, partition] =
            [OpKind::ReplicaId, partitions, OpKind::PartitionId].map(|kind| self.value(kind, &[], scalar.clone()));
        let first = self.value(OpKind::Binary(BinaryOp::Multiply), &[replica, partitions], scalar.clone());
        let rank = self.value(OpKind::Binary(BinaryOp::Add), &[first, partition], scalar);
        Ok(self.value(OpKind::Convert, &[rank], Shape::scalar(ElementType::S32)))
    }

    /// Moves a value from `source` to 0: across replicas on channel 0, and across partitions on any other.
    fn send_home(&mut self, value: ValueId, result: ValueId, source: usize, channel: u64) {
        let permute = Collective::new(CollectiveKind::Permute, channel, vec![vec![source, 0]]);
        self.push(OpKind::Collective(Box::new(permute)), &[value], &[result]);
    }
}

/// The items of an array that is empty unless given.
fn items<'a>(attributes: &'a Attributes, name: &str) -> Result<&'a [Attribute]> {
    match attributes.get(name) {
        None => Ok(&[]),
        Some(Attribute::Array(items)) => Ok(items),
        Some(_) => Err(Error::invalid_argument(format!("`{name}` must be an array"))),
    }
}
