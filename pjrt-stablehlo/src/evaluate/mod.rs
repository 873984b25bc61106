//! The reference evaluator: each op as the specification words it, one element at a time.
//!
//! It defines what a program means, so it is written to be read and not to be fast. Floating-point ops are computed in
//! `f64` and rounded once; products, transforms and solvers accumulate in `f64`.

mod array;
mod compare;
mod complex;
mod elementwise;
mod indexing;
mod linear;
mod movement;
mod normalization;
mod random;
mod reduction;
pub(crate) mod scalar;
mod special;

use std::cell::Cell;

pub use compare::compare;
use pjrt_core::{Error, ErrorCode, Result, Shape};

use self::array::Array;
use self::scalar::Scalar;
use crate::ir::{BinaryOp, CustomCall, Function, Literal, Module, Op, OpKind, Region, Type};

/// Runs a function on the host, slowly and exactly. Tuples in its parameters and results are flattened depth first.
///
/// Where the specification leaves a result open, it is XLA's: integer division by zero gives all ones, the remainder
/// of that gives the dividend, over-long shifts give zero or the sign, and a float becomes an integer by saturating,
/// with NaN as zero. Seeds are counted, so `rng` gives the same numbers in each evaluation. A `check` op that
/// does not hold is an error with the code `FailedPrecondition`.
pub fn evaluate(module: &Module, function_name: &str, arguments: &[Literal]) -> Result<Vec<Literal>> {
    crate::verify(module)?;
    let function = find_function(module, function_name)?;
    let types: Vec<&Type> = function.body.parameters.iter().map(|&value| function.type_of(value)).collect();
    check_arguments(&types.iter().flat_map(|each| each.leaves()).collect::<Vec<_>>(), arguments)?;
    let mut arrays = arguments.iter().map(Array::from_literal).collect::<Result<Vec<_>>>()?.into_iter();
    let arguments = types.iter().map(|each| Value::assemble(each, &mut arrays)).collect();
    call(module, function, &Cell::new(0), arguments)?.iter().flat_map(Value::leaves).map(Array::to_literal).collect()
}

/// The one result of a verified op that has no region, or that reduces a vector with one binary op.
pub(crate) fn fold(op: &Op, operands: &[&Literal], result: &Shape) -> Option<Literal> {
    let arrays = operands.iter().map(|operand| Array::from_literal(operand)).collect::<Result<Vec<_>>>().ok()?;
    let folded = match (&op.regions[..], &arrays[..]) {
        ([], _) => run_simple_op(op, &arrays.iter().collect::<Vec<_>>(), result).ok()?,
        ([body], [input, initial]) if result.rank() == 0 && input.shape.element() == result.element() => {
            let is_commutative = |binary: &BinaryOp| {
                use BinaryOp::{Add, And, Maximum, Minimum, Multiply, Or};
                matches!(binary, Add | And | Maximum | Minimum | Multiply | Or)
            };
            let binary = body.as_binary().filter(is_commutative)?;
            let mut total = initial.at(0);
            for position in 0..input.shape.element_count() {
                total = elementwise::binary(binary, total, input.at(position), result.element());
            }
            Array::scalar(total)
        }
        _ => return None,
    };
    folded.to_literal().ok()
}

fn find_function<'a>(module: &'a Module, name: &str) -> Result<&'a Function> {
    module.function(name).ok_or_else(|| Error::new(ErrorCode::NotFound, format!("there is no function @{name}")))
}

fn check_arguments(expected: &[&Shape], arguments: &[Literal]) -> Result<()> {
    if expected.len() != arguments.len() {
        let (expected, got) = (expected.len(), arguments.len());
        return Err(Error::invalid_argument(format!("expected {expected} arguments, but got {got}")));
    }
    match expected.iter().zip(arguments).position(|(&shape, argument)| shape != argument.shape()) {
        Some(index) => {
            let (expected, got) = (expected[index], arguments[index].shape());
            Err(Error::invalid_argument(format!("argument {index}: expected {expected}, but got {got}")))
        }
        None => Ok(()),
    }
}

fn call(module: &Module, function: &Function, seeds: &Cell<u64>, arguments: Vec<Value>) -> Result<Vec<Value>> {
    Frame { module, function, seeds, values: vec![None; function.types.len()] }.run(&function.body, arguments)
}

#[derive(Clone)]
enum Value {
    Array(Array),
    Tuple(Vec<Value>),
}

impl Value {
    fn assemble(value_type: &Type, arrays: &mut impl Iterator<Item = Array>) -> Self {
        match value_type {
            Type::Tensor(_) => Self::Array(arrays.next().expect("the arguments were counted")),
            Type::Tuple(parts) => Self::Tuple(parts.iter().map(|part| Self::assemble(part, arrays)).collect()),
        }
    }

    fn leaves(&self) -> Vec<&Array> {
        match self {
            Self::Array(array) => vec![array],
            Self::Tuple(parts) => parts.iter().flat_map(Self::leaves).collect(),
        }
    }

    fn array(&self) -> &Array {
        match self {
            Self::Array(array) => array,
            Self::Tuple(_) => unreachable!("the verifier allows no tuple here"),
        }
    }

    fn scalar(&self) -> Scalar {
        self.array().at(0)
    }
}

/// The values of one call.
struct Frame<'a> {
    module: &'a Module,
    function: &'a Function,
    /// How many seeds `rng` ops have taken.
    seeds: &'a Cell<u64>,
    values: Vec<Option<Value>>,
}

impl Frame<'_> {
    fn run(&mut self, region: &Region, arguments: Vec<Value>) -> Result<Vec<Value>> {
        self.define(&region.parameters, arguments);
        for op in &region.ops {
            let results = self.run_op(op, self.look_up(&op.operands))?;
            self.define(&op.results, results);
        }
        Ok(self.look_up(&region.results))
    }

    /// Runs a region over scalars, first promoting them to the types of its parameters.
    fn apply(&mut self, region: &Region, arguments: impl IntoIterator<Item = Scalar>) -> Result<Vec<Scalar>> {
        let promote = |(scalar, &parameter): (Scalar, _)| {
            let element = self.function.type_of(parameter).shape().map_or(scalar.element, Shape::element);
            Value::Array(Array::scalar(scalar.convert(element)))
        };
        let arguments = arguments.into_iter().zip(&region.parameters).map(promote).collect();
        Ok(self.run(region, arguments)?.iter().map(Value::scalar).collect())
    }

    fn define(&mut self, names: &[crate::ir::ValueId], values: Vec<Value>) {
        for (name, value) in names.iter().zip(values) {
            self.values[name.index()] = Some(value);
        }
    }

    fn look_up(&self, names: &[crate::ir::ValueId]) -> Vec<Value> {
        names.iter().map(|name| self.values[name.index()].clone().expect("values are defined before use")).collect()
    }

    /// Control flow and tuples.
    fn run_op(&mut self, op: &Op, mut operands: Vec<Value>) -> Result<Vec<Value>> {
        match &op.kind {
            OpKind::While => {
                while self.run(&op.regions[0], operands.clone())?[0].scalar().is_true() {
                    operands = self.run(&op.regions[1], operands)?;
                }
                Ok(operands)
            }
            OpKind::If => self.run(&op.regions[usize::from(!operands[0].scalar().is_true())], Vec::new()),
            OpKind::Case => {
                let index = usize::try_from(operands[0].scalar().integer()).unwrap_or(usize::MAX);
                self.run(&op.regions[index.min(op.regions.len() - 1)], Vec::new())
            }
            OpKind::Call { callee } | OpKind::Composite { decomposition: callee, .. } => {
                call(self.module, find_function(self.module, callee)?, self.seeds, operands)
            }
            OpKind::OptimizationBarrier | OpKind::ShardingConstraint(_) => Ok(operands),
            OpKind::ManualComputation(_) if self.function.sees_whole_arrays(op) => self.run(&op.regions[0], operands),
            OpKind::Tuple => Ok(vec![Value::Tuple(operands)]),
            OpKind::GetTupleElement { index } => match &operands[0] {
                Value::Tuple(parts) => Ok(vec![parts[*index].clone()]),
                Value::Array(_) => unreachable!("the verifier requires a tuple here"),
            },
            OpKind::CustomCall(custom) if custom.target == CustomCall::FRESH_SEED => {
                let declared: Vec<_> = op.results.iter().map(|&result| self.function.type_of(result)).collect();
                self.seeds.set(self.seeds.get() + 1);
                Ok(vec![Value::Array(random::seed(self.seeds.get(), &declared)?)])
            }
            OpKind::CustomCall(custom) => Err(unsupported(op, &format!("custom call @{}", custom.target))),
            OpKind::Collective(_) | OpKind::HostTransfer(_) | OpKind::ManualComputation(_) | OpKind::Other { .. } => {
                Err(unsupported(op, op.kind.name()))
            }
            _ => {
                let operands: Vec<&Array> = operands.iter().map(Value::array).collect();
                let shapes: Vec<&Shape> =
                    op.results.iter().flat_map(|&result| self.function.type_of(result).shape()).collect();
                Ok(self.run_array_op(op, &operands, &shapes)?.into_iter().map(Value::Array).collect())
            }
        }
    }

    /// Ops on arrays that have regions, or do not have exactly one result.
    fn run_array_op(&mut self, op: &Op, x: &[&Array], shapes: &[&Shape]) -> Result<Vec<Array>> {
        match &op.kind {
            OpKind::Map => self.map(&op.regions[0], x, shapes),
            OpKind::Reduce { dimensions } => self.reduce(&op.regions[0], x, dimensions, shapes),
            OpKind::ReduceWindow { window } => self.reduce_window(&op.regions[0], x, window, shapes),
            OpKind::SelectAndScatter { window } => self.select_and_scatter(&op.regions, x, window, shapes[0]),
            OpKind::Sort { dimension, .. } => self.sort(&op.regions[0], x, *dimension),
            OpKind::Scatter { dimensions, .. } => self.scatter(&op.regions[0], x, dimensions, shapes),
            OpKind::TopK => reduction::top_k(x[0], shapes),
            OpKind::RngBitGenerator { algorithm } => random::generate(*algorithm, x[0], shapes[1]),
            OpKind::BatchNormTraining { epsilon, feature_index } => {
                normalization::training(x, *epsilon, *feature_index)
            }
            OpKind::BatchNormGrad { epsilon, feature_index } => normalization::grad(x, *epsilon, *feature_index),
            OpKind::Check(check) => {
                let verdict = compare(*check, &x[0].to_literal()?, &x[1].to_literal()?);
                verdict.map(|()| Vec::new()).map_err(|error| error.context(&op.location))
            }
            _ => Ok(vec![run_simple_op(op, x, shapes[0])?]),
        }
    }
}

/// Ops on arrays with one result and no regions.
fn run_simple_op(op: &Op, x: &[&Array], shape: &Shape) -> Result<Array> {
    let element = shape.element();
    let each = |rule: &dyn Fn(usize) -> Scalar| Array::from_positions(shape, rule);
    // The predicate of `select` and the bounds of `clamp` may be scalars.
    let spread = |operand: usize, i: usize| x[operand].at(if x[operand].dims().is_empty() { 0 } else { i });
    match &op.kind {
        OpKind::Constant(literal) => Array::from_literal(literal),
        OpKind::Iota { dimension } => {
            Array::from_indices(shape, |i| Scalar::from_integer(element, i[*dimension] as i128))
        }
        OpKind::Unary(unary) => each(&|i| elementwise::unary(*unary, x[0].at(i), element)),
        OpKind::Binary(binary) => each(&|i| elementwise::binary(*binary, x[0].at(i), x[1].at(i), element)),
        OpKind::Compare { direction, total_order } => {
            each(&|i| elementwise::compare(*direction, *total_order, x[0].at(i), x[1].at(i)))
        }
        OpKind::Select => each(&|i| x[if spread(0, i).is_true() { 1 } else { 2 }].at(i)),
        OpKind::Clamp => each(&|i| elementwise::clamp(spread(0, i), x[1].at(i), spread(2, i))),
        OpKind::Fma => each(&|i| elementwise::fma(x[0].at(i), x[1].at(i), x[2].at(i))),
        OpKind::Convert => each(&|i| x[0].at(i).convert(element)),
        OpKind::ReducePrecision { exponent_bits, mantissa_bits } => {
            each(&|i| elementwise::reduce_precision(x[0].at(i), *exponent_bits, *mantissa_bits))
        }
        OpKind::BitcastConvert => movement::bitcast(x[0], shape),
        OpKind::BroadcastInDim { dimensions } => movement::broadcast(x[0], dimensions, shape),
        OpKind::Reshape => each(&|i| x[0].at(i)),
        OpKind::Transpose { permutation } => movement::transpose(x[0], permutation, shape),
        OpKind::Reverse { dimensions } => movement::reverse(x[0], dimensions),
        OpKind::Slice { start, strides, .. } => movement::slice(x[0], start, strides, shape),
        OpKind::Concatenate { dimension } => movement::concatenate(x, *dimension, shape),
        OpKind::Pad { low, interior, .. } => movement::pad(x[0], x[1].at(0), low, interior, shape),
        OpKind::DynamicSlice => movement::dynamic_slice(x[0], &x[1..], shape),
        OpKind::DynamicUpdateSlice => Ok(movement::dynamic_update_slice(x[0], x[1], &x[2..])),
        OpKind::Gather { dimensions, slice_sizes, .. } => indexing::gather(x[0], x[1], dimensions, slice_sizes, shape),
        OpKind::GetDimensionSize { dimension } => {
            each(&|_| Scalar::from_integer(element, x[0].dims()[*dimension] as i128))
        }
        OpKind::RaggedDot(product) => linear::ragged_dot([x[0], x[1], x[2]], product, shape),
        OpKind::DotGeneral(dot) => linear::dot_general(x[0], x[1], dot, shape),
        OpKind::Convolution(convolution) => linear::convolution(x[0], x[1], convolution, shape),
        OpKind::Fft { kind, lengths } => linear::fft(x[0], *kind, lengths, shape),
        OpKind::Cholesky { lower } => linear::cholesky(x[0], *lower),
        OpKind::TriangularSolve { left_side, lower, unit_diagonal, transpose_a } => {
            linear::triangular_solve(x[0], x[1], *left_side, *lower, *unit_diagonal, *transpose_a)
        }
        OpKind::BatchNormInference { epsilon, feature_index } => normalization::inference(x, *epsilon, *feature_index),
        OpKind::AfterAll | OpKind::ReplicaId | OpKind::PartitionId => each(&|_| Scalar { element, bits: 0 }),
        other => Err(unsupported(op, other.name())),
    }
}

fn unsupported(op: &Op, name: &str) -> Error {
    Error::unimplemented(format!("{}: the reference evaluator does not support {name}", op.location))
}
