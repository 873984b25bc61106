//! The in-memory form of a StableHLO program.
//!
//! Operands and regions keep the order of the specification. Optional attributes are stored with their defaults
//! filled in, so a reader of the IR never needs to know them.

mod attribute;
mod collective;
mod direct;
mod literal;
mod name;
mod op;
mod pattern;
mod product;
mod ragged_dot;
mod transfer;

use std::fmt;
use std::sync::Arc;

pub use attribute::{Attribute, Attributes};
pub use collective::{Collective, CollectiveKind, Grid, Groups, MAX_DEVICES};
pub use literal::Literal;
pub(crate) use name::INTEGER_LISTS;
pub use op::*;
pub use pattern::ShapePattern;
use pjrt_core::{ElementType, Shape};
pub use product::accumulation_type;
pub use ragged_dot::{RaggedAxis, RaggedDot};
pub use transfer::HostTransfer;
pub(crate) use transfer::channel_type;

use crate::sharding::Meshes;

/// A whole program. It prints as StableHLO text that [`read`](crate::read) accepts.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Module {
    /// The name after `module @`, if any.
    pub name: Option<String>,
    /// Such as `mhlo.num_replicas`.
    pub attributes: Attributes,
    /// In source order.
    pub functions: Vec<Function>,
    /// The name and the text of each `sdy.mesh`, if the program has shardings that can matter.
    pub(crate) meshes: Vec<(String, String)>,
    /// Those by which it was read, and is to be compiled.
    pub rules: Rules,
}

/// Which attributes of a program are checked and honoured, and how large it may be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rules {
    /// Those of this release.
    #[default]
    Current,
    /// Those of release 0.1.0, which ignored many attributes. The program in an executable that it serialised is read
    /// by them, so that the executable still loads and takes the same arguments.
    FirstRelease,
}

impl Module {
    /// The function with this name.
    pub fn function(&self, name: &str) -> Option<&Function> {
        self.functions.iter().find(|function| function.name == name)
    }

    /// Its meshes, which read the shardings of its parameters and results.
    pub fn meshes(&self) -> Meshes {
        Meshes::new(&self.meshes)
    }

    /// The same module with other functions.
    #[must_use]
    pub fn with_functions(&self, functions: Vec<Function>) -> Self {
        let Self { name, attributes, meshes, rules, .. } = self;
        Self { name: name.clone(), attributes: attributes.clone(), functions, meshes: meshes.clone(), rules: *rules }
    }

    /// The function called `main`, or else the only public one.
    pub fn entry(&self) -> Option<&Function> {
        let mut public = self.functions.iter().filter(|function| function.public);
        self.function("main").or_else(|| public.next().filter(|_| public.next().is_none()))
    }
}

/// A named region, with the types of all values in it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Function {
    /// The symbol, without its `@`.
    pub name: String,
    /// Whether it is visible outside the module.
    pub public: bool,
    /// Its parameters, ops and results.
    pub body: Region,
    /// One entry per parameter, such as `tf.aliasing_output`.
    pub parameter_attributes: Vec<Attributes>,
    /// One entry per result, such as `mhlo.memory_kind`.
    pub result_attributes: Vec<Attributes>,
    /// The type of every value, those of nested regions included, indexed by [`ValueId`].
    pub types: Vec<Type>,
    /// Where it was written.
    pub location: Location,
}

impl Function {
    /// The type of one of this function's values.
    pub fn type_of(&self, value: ValueId) -> &Type {
        &self.types[value.index()]
    }

    /// Whether the region of a [manual computation](OpKind::ManualComputation) takes and gives whole arrays, so that one
    /// device can run it as it stands.
    pub fn sees_whole_arrays(&self, manual_computation: &Op) -> bool {
        let Op { operands, results, regions, .. } = manual_computation;
        let outside = operands.iter().chain(results);
        let inside = regions.iter().flat_map(|body| body.parameters.iter().chain(&body.results));
        outside.map(|&value| self.type_of(value)).eq(inside.map(|&value| self.type_of(value)))
    }

    /// Declares a new value.
    pub fn add_value(&mut self, value_type: Type) -> ValueId {
        self.types.push(value_type);
        ValueId(self.types.len() as u32 - 1)
    }
}

/// A list of ops. It may use the values of the regions around it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Region {
    /// The values that it receives.
    pub parameters: Vec<ValueId>,
    /// Each op follows the definitions of its operands.
    pub ops: Vec<Op>,
    /// The operands of its `return`.
    pub results: Vec<ValueId>,
}

impl Region {
    /// A region that has yet to be verified.
    pub fn new(parameters: Vec<ValueId>, ops: Vec<Op>, results: Vec<ValueId>) -> Self {
        Self { parameters, ops, results }
    }

    /// The op that it applies to its two parameters, in either order, if that is all it does.
    #[doc(hidden)]
    pub fn as_binary(&self) -> Option<BinaryOp> {
        let ([op], &[a, b]) = (&self.ops[..], &self.parameters[..]) else { return None };
        let OpKind::Binary(binary) = op.kind else { return None };
        (op.results == self.results && (op.operands == [a, b] || op.operands == [b, a])).then_some(binary)
    }
}

/// One operation.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Op {
    /// Which op this is, with its attributes.
    pub kind: OpKind,
    /// Its inputs.
    pub operands: Vec<ValueId>,
    /// The values that it defines.
    pub results: Vec<ValueId>,
    /// Its bodies, comparators or branches.
    pub regions: Vec<Region>,
    /// Where it was written.
    pub location: Location,
}

impl Op {
    /// An op without regions, which has yet to be verified.
    pub fn new(kind: OpKind, operands: Vec<ValueId>, results: Vec<ValueId>, location: Location) -> Self {
        Self { kind, operands, results, regions: Vec::new(), location }
    }
}

/// A value of a [`Function`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ValueId(pub(crate) u32);

impl ValueId {
    /// The value at this position in [`Function::types`].
    pub fn new(index: usize) -> Self {
        Self(index as u32)
    }

    /// The position in [`Function::types`], for side tables.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The type of a value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Type {
    /// An array of known size, or a token.
    Tensor(Shape),
    /// Several values as one.
    Tuple(Arc<[Type]>),
}

impl Type {
    /// The shape, unless this is a tuple.
    pub fn shape(&self) -> Option<&Shape> {
        match self {
            Self::Tensor(shape) => Some(shape),
            Self::Tuple(_) => None,
        }
    }

    /// The position among the [leaves](Self::leaves) of the array that these tuple indices lead to, if they lead to one.
    pub fn leaf_position(&self, path: &[usize]) -> Option<usize> {
        let mut part = self;
        let mut position = 0;
        for &index in path {
            let Self::Tuple(parts) = part else { return None };
            part = parts.get(index)?;
            position += parts[..index].iter().map(|before| before.leaves().len()).sum::<usize>();
        }
        part.shape().map(|_| position)
    }

    /// The shapes of all arrays in it, with tuples flattened depth first.
    pub fn leaves(&self) -> Vec<&Shape> {
        match self {
            Self::Tensor(shape) => vec![shape],
            Self::Tuple(parts) => parts.iter().flat_map(Self::leaves).collect(),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tensor(shape) if shape.element() == ElementType::Token => f.write_str("!stablehlo.token"),
            Self::Tensor(shape) => write!(f, "tensor<{shape}>"),
            Self::Tuple(parts) => write!(f, "tuple<{}>", Commas(parts.iter())),
        }
    }
}

/// Prints items with commas between them.
pub(crate) struct Commas<I>(pub I);

impl<I: Iterator<Item: fmt::Display> + Clone> fmt::Display for Commas<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.clone().enumerate().try_for_each(|(i, item)| write!(f, "{}{item}", if i > 0 { ", " } else { "" }))
    }
}

/// A place in a source file. It prints as `file:line:column`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Location {
    /// The file's name, if known.
    pub file: Option<Arc<str>>,
    /// From 1, or 0 if unknown.
    pub line: u32,
    /// From 1, or 0 if unknown.
    pub column: u32,
    /// The framework's name for what is there, such as JAX's `jit(step)/encoder/dot_general`. Only bytecode gives one.
    pub name: Option<Arc<str>>,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.file.as_deref().unwrap_or("<program>"))?;
        if self.line > 0 { write!(f, ":{}:{}", self.line, self.column) } else { Ok(()) }
    }
}
