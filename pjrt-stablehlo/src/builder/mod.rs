//! Builds programs from Rust.
//!
//! ```
//! use pjrt_core::ElementType::F32;
//! use pjrt_stablehlo::builder::Builder;
//!
//! let builder = Builder::new("layer");
//! let x = builder.parameter(F32, [8, 3]);
//! let weights = builder.parameter(F32, [3, 5]);
//! let bias = builder.parameter(F32, [5]);
//! let probabilities = (x.matmul(weights) + bias).maximum(0.0).softmax(1);
//! let module = builder.finish(&[probabilities])?;
//! # Ok::<(), pjrt_core::Error>(())
//! ```
//!
//! Ops do not return a `Result`. The builder keeps the first mistake, ignores what follows, and reports it from
//! [`Builder::finish`] and [`Tensor::shape`], with the op, the types of its operands and the line of Rust that made it.

mod attributes;
mod axis;
mod control;
mod elementwise;
mod import;
mod linalg;
mod linear;
mod movement;
mod reduction;
mod transfers;
mod values;

use std::cell::RefCell;
use std::fmt;

pub use axis::Axis;
pub use elementwise::Operand;
use pjrt_core::{ElementType, Error, Result, Shape};

use crate::ir::{Attribute, Function, Location, Module, Op, OpKind, Region, Type, ValueId};

/// Records the ops of one program.
#[derive(Debug)]
pub struct Builder {
    state: RefCell<State>,
}

#[derive(Debug, Default)]
struct State {
    name: String,
    function: Function,
    /// The regions being built, the function's body first.
    open: Vec<Region>,
    /// By value: false once the region that defines it has ended.
    visible: Vec<bool>,
    /// (parameter, result)
    donations: Vec<(ValueId, ValueId)>,
    callees: Vec<Function>,
    error: Option<Error>,
}

/// A value of the program being built: an array, a token or a tuple. It holds no data.
#[derive(Clone, Copy)]
#[must_use]
pub struct Tensor<'b> {
    builder: &'b Builder,
    /// `None` only after the builder has met an error.
    id: Option<ValueId>,
}

/// A finished region, for [`Builder::op_with_regions`].
#[derive(Debug)]
#[must_use]
pub struct Body<'b> {
    builder: &'b Builder,
    region: Region,
}

impl Builder {
    /// Starts a program. The name appears in its text and in its executable.
    pub fn new(name: impl Into<String>) -> Self {
        Self { state: RefCell::new(State { name: name.into(), open: vec![Region::default()], ..State::default() }) }
    }

    /// Declares the program's next argument.
    #[track_caller]
    pub fn parameter(&self, element: ElementType, dims: impl AsRef<[usize]>) -> Tensor<'_> {
        let value_type = self.tensor_type("parameter", element, dims.as_ref());
        let mut state = self.state.borrow_mut();
        let id = state.add_value(value_type);
        state.open[0].parameters.push(id);
        Tensor { builder: self, id: Some(id) }
    }

    /// Lets `result` take over the memory of the argument given for `parameter`, which a run then consumes.
    #[track_caller]
    pub fn donate(&self, parameter: Tensor<'_>, result: Tensor<'_>) {
        let outcome = self.ids(&[parameter, result]).and_then(|ids| self.state.borrow_mut().donate(ids[0], ids[1]));
        self.keep("donate", &[parameter, result], outcome);
    }

    /// The verified program that returns `results`, or the first mistake made in building it.
    #[track_caller]
    pub fn finish(&self, results: &[Tensor<'_>]) -> Result<Module> {
        let outcome = self.ids(results).and_then(|results| self.state.borrow().module(results));
        self.keep("finish", &[], outcome).ok_or_else(|| self.first_error())
    }

    /// Adds any op that has no regions. `result_types` is needed only where the operands leave them open.
    #[track_caller]
    pub fn op<'b>(&'b self, kind: OpKind, operands: &[Tensor<'b>], result_types: &[Type]) -> Result<Vec<Tensor<'b>>> {
        self.op_with_regions(kind, operands, Vec::new(), result_types)
    }

    /// Adds any op, with regions from [`body`](Self::body). A framework can so replay a module op by op, and transform it.
    #[track_caller]
    pub fn op_with_regions<'b>(
        &'b self,
        kind: OpKind,
        operands: &[Tensor<'b>],
        regions: Vec<Body<'b>>,
        result_types: &[Type],
    ) -> Result<Vec<Tensor<'b>>> {
        if !regions.iter().all(|body| std::ptr::eq(body.builder, self)) {
            let _ = self.fail(kind.name(), operands, "a region belongs to another builder");
        }
        let regions = regions.into_iter().map(|body| body.region).collect();
        let ids = self.record(kind, operands, regions, result_types).ok_or_else(|| self.first_error())?;
        Ok(ids.into_iter().map(|id| Tensor { builder: self, id: Some(id) }).collect())
    }

    /// Builds a region with parameters of these types. `build` gives its results, and may use any value made before it.
    #[track_caller]
    pub fn body<'b>(&'b self, parameters: &[Type], build: impl FnOnce(&[Tensor<'b>]) -> Vec<Tensor<'b>>) -> Body<'b> {
        Body { builder: self, region: self.region(parameters, build) }
    }

    /// Adds an op with one result.
    #[track_caller]
    fn emit<'b>(&'b self, kind: OpKind, operands: &[Tensor<'b>], wanted: &[Type]) -> Tensor<'b> {
        self.emit_many(kind, operands, Vec::new(), wanted, 1)[0]
    }

    /// Gives `count` results even on failure, so that callers can index them.
    #[track_caller]
    fn emit_many<'b>(
        &'b self,
        kind: OpKind,
        operands: &[Tensor<'b>],
        regions: Vec<Region>,
        wanted: &[Type],
        count: usize,
    ) -> Vec<Tensor<'b>> {
        let ids = self.record(kind, operands, regions, wanted).unwrap_or_default();
        (0..count).map(|index| Tensor { builder: self, id: ids.get(index).copied() }).collect()
    }

    #[track_caller]
    fn record(
        &self,
        kind: OpKind,
        inputs: &[Tensor<'_>],
        regions: Vec<Region>,
        wanted: &[Type],
    ) -> Option<Vec<ValueId>> {
        let outcome = self.ids(inputs).and_then(|operands| {
            let types = crate::verify::infer(&self.state.borrow().function.types, &kind, &operands, &regions, wanted)?;
            Ok((operands, types))
        });
        let (operands, types) = self.keep(kind.name(), inputs, outcome)?;
        let mut state = self.state.borrow_mut();
        let results: Vec<ValueId> = types.into_iter().map(|each| state.add_value(each)).collect();
        let op = Op { kind, operands, results: results.clone(), regions, location: caller() };
        state.open.last_mut()?.ops.push(op);
        Some(results)
    }

    /// Builds a region, whose ops are those that `body` makes.
    #[track_caller]
    fn region<'b>(&'b self, parameters: &[Type], body: impl FnOnce(&[Tensor<'b>]) -> Vec<Tensor<'b>>) -> Region {
        let parameters: Vec<ValueId> =
            parameters.iter().map(|t| self.state.borrow_mut().add_value(t.clone())).collect();
        let arguments: Vec<_> = parameters.iter().map(|&id| Tensor { builder: self, id: Some(id) }).collect();
        self.state.borrow_mut().open.push(Region { parameters, ..Region::default() });
        let results = body(&arguments);
        let results = self.keep("return", &results, self.ids(&results)).unwrap_or_default();
        let mut state = self.state.borrow_mut();
        let region = Region { results, ..state.open.pop().unwrap_or_default() };
        for id in region.parameters.iter().chain(region.ops.iter().flat_map(|op| &op.results)) {
            state.visible[id.index()] = false;
        }
        region
    }

    fn ids(&self, tensors: &[Tensor<'_>]) -> Result<Vec<ValueId>> {
        let state = self.state.borrow();
        let id = |tensor: &Tensor<'_>| match tensor.id {
            Some(id) if std::ptr::eq(tensor.builder, self) && state.visible[id.index()] => Ok(id),
            _ if std::ptr::eq(tensor.builder, self) => Err(invalid("a value is used outside the region that made it")),
            _ => Err(invalid("a value belongs to another builder")),
        };
        state.error.clone().map_or_else(|| tensors.iter().map(id).collect(), Err)
    }

    /// Unwraps an outcome, or remembers its error if it is the first.
    #[track_caller]
    fn keep<T>(&self, op: &str, operands: &[Tensor<'_>], outcome: Result<T>) -> Option<T> {
        match outcome {
            Ok(value) => return Some(value),
            Err(error) if self.state.borrow().error.is_none() => {
                let types: Vec<String> = operands.iter().map(|operand| format!("{operand:?}")).collect();
                let types = if types.is_empty() { String::new() } else { format!("({})", types.join(", ")) };
                self.state.borrow_mut().error = Some(error.context(format!("{}: {op}{types}", caller())));
            }
            Err(_) => {}
        }
        None
    }

    #[track_caller]
    fn fail<'b>(&'b self, op: &str, operands: &[Tensor<'_>], message: impl Into<String>) -> Tensor<'b> {
        self.keep::<()>(op, operands, Err(invalid(message)));
        Tensor { builder: self, id: None }
    }

    fn first_error(&self) -> Error {
        self.state.borrow().error.clone().unwrap_or_else(|| Error::internal("the builder lost its error"))
    }

    /// On failure a stand-in, which no op will see.
    #[track_caller]
    fn tensor_type(&self, op: &str, element: ElementType, dims: &[usize]) -> Type {
        Type::Tensor(self.keep(op, &[], Shape::new(element, dims)).unwrap_or_else(Shape::token))
    }
}

impl State {
    fn add_value(&mut self, value_type: Type) -> ValueId {
        self.visible.push(true);
        self.function.add_value(value_type)
    }

    fn donate(&mut self, parameter: ValueId, result: ValueId) -> Result<()> {
        if !self.open[0].parameters.contains(&parameter) {
            return Err(invalid("only a parameter can be donated"));
        }
        if self.function.type_of(parameter) != self.function.type_of(result) {
            return Err(invalid("the parameter and the result must have the same type"));
        }
        if self.donations.iter().any(|&(other, taker)| other == parameter || taker == result) {
            return Err(invalid("the parameter or the result is already part of a donation"));
        }
        self.donations.push((parameter, result));
        Ok(())
    }

    fn module(&self, results: Vec<ValueId>) -> Result<Module> {
        let [body] = &self.open[..] else { return Err(invalid("a region is still being built")) };
        let leaves_before = |position: usize| -> usize {
            results[..position].iter().map(|&result| self.function.type_of(result).leaves().len()).sum()
        };
        let mut parameter_attributes = vec![crate::ir::Attributes::default(); body.parameters.len()];
        for (index, parameter) in body.parameters.iter().enumerate() {
            let Some((_, taker)) = self.donations.iter().find(|(donor, _)| donor == parameter) else { continue };
            let position = results.iter().position(|result| result == taker);
            let position = position
                .ok_or_else(|| invalid(format!("parameter {index} is donated to a value that is not returned")))?;
            let alias = Attribute::Integer(leaves_before(position) as i64);
            parameter_attributes[index].0.push(("tf.aliasing_output".to_owned(), alias));
        }
        let main = Function {
            name: "main".to_owned(),
            public: true,
            parameter_attributes,
            result_attributes: vec![Default::default(); results.len()],
            body: Region { results, ..body.clone() },
            ..self.function.clone()
        };
        let functions = std::iter::once(main).chain(self.callees.iter().cloned()).collect();
        let module = Module { name: Some(self.name.clone()), functions, ..Module::default() };
        crate::verify(&module)?;
        Ok(module)
    }
}

impl<'b> Tensor<'b> {
    /// The builder that it belongs to.
    pub fn builder(self) -> &'b Builder {
        self.builder
    }

    /// The value that it is in the finished program's entry function. `None` after a mistake.
    pub fn id(self) -> Option<ValueId> {
        self.id
    }

    /// Its element type and dimensions, or the builder's first mistake.
    pub fn shape(self) -> Result<Shape> {
        self.builder.state.borrow().error.clone().map_or(Ok(()), Err)?;
        self.value_type().shape().cloned().ok_or_else(|| invalid("a tuple has no shape"))
    }

    /// After a failure a stand-in, which no op will see.
    fn value_type(self) -> Type {
        self.id
            .map_or_else(|| Type::Tensor(Shape::token()), |id| self.builder.state.borrow().function.type_of(id).clone())
    }

    fn element(self) -> ElementType {
        self.value_type().shape().map_or(ElementType::Token, Shape::element)
    }

    fn dims(self) -> Vec<usize> {
        self.value_type().shape().map_or_else(Vec::new, |shape| shape.dims().to_vec())
    }

    fn scalar_type(self) -> Type {
        Type::Tensor(Shape::scalar(self.element()))
    }
}

/// Prints the type.
impl fmt::Debug for Tensor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.value_type().shape() {
            _ if self.id.is_none() => f.write_str("invalid"),
            Some(shape) => write!(f, "{shape}"),
            None => f.write_str("tuple"),
        }
    }
}

fn invalid(message: impl Into<String>) -> Error {
    Error::invalid_argument(message)
}

#[track_caller]
fn caller() -> Location {
    let caller = std::panic::Location::caller();
    Location { file: Some(caller.file().into()), line: caller.line(), column: caller.column(), name: None }
}
