//! Programs that are read once, and then specialised to the shapes of each call.

use std::fmt;

use pjrt_core::{Result, Shape};
use rustc_hash::FxHashSet;

use super::types::{Entry, TypeId};
use super::{check_length, decode, describe, lower, stored, usage};
use crate::fault::invalid;
use crate::ir::{Attributes, Literal, Module, Rules, ShapePattern, ValueId};
use crate::verify::verify;

/// A program whose parameters may have dynamic shapes.
///
/// Each dynamic shape in it must follow from the shapes of the arguments, as in a shape-polymorphic JAX export.
///
/// ```
/// # use pjrt_core::{ElementType, Shape};
/// # use pjrt_stablehlo::{Argument, Template};
/// let text = "func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
///   %y = stablehlo.concatenate %x, %x, dim = 0 : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
///   return %y : tensor<?xf32>
/// }";
/// let template = Template::read(text.as_bytes(), None)?;
/// let module = template.specialise(&[Argument::Shape(Shape::new(ElementType::F32, [3])?)])?.module;
/// assert!(module.to_string().contains("-> (tensor<6xf32>)"));
/// # Ok::<(), pjrt_core::Error>(())
/// ```
pub struct Template {
    program: stored::Program,
    checks_assertions: bool,
}

/// What is known of an argument when a [`Template`] is specialised.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Argument {
    /// Its shape.
    Shape(Shape),
    /// Its value, such as JAX's platform index. The specialised program no longer takes it.
    Value(Literal),
}

impl Argument {
    /// The element type and dimensions.
    pub fn shape(&self) -> &Shape {
        match self {
            Self::Shape(shape) => shape,
            Self::Value(literal) => literal.shape(),
        }
    }
}

/// A [`Template`] for certain arguments.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Specialised {
    /// The verified program, whose shapes are all static. Its first function is the entry.
    pub module: Module,
    pub(super) varying: FxHashSet<ValueId>,
}

impl Specialised {
    /// Whether a value of the entry function has a dynamic shape in the template, or is computed from one that has.
    pub fn varies(&self, value: ValueId) -> bool {
        self.varying.contains(&value)
    }
}

/// The arrays that a function takes and gives, with tuples flattened.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Signature {
    /// What it takes.
    pub parameters: Vec<Port>,
    /// What it gives.
    pub results: Vec<Port>,
}

/// One parameter or result.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Port {
    /// Its type.
    pub pattern: ShapePattern,
    /// The name in a parameter's location, which only bytecode keeps.
    pub name: Option<String>,
    /// False for a parameter that is at most handed on to functions which ignore it.
    pub is_used: bool,
    /// Such as `jax.result_info`.
    pub attributes: Attributes,
}

impl Template {
    /// Decodes what [`read`](crate::read) takes. The ops are verified only when it is specialised.
    pub fn read(bytes: &[u8], source_name: Option<&str>) -> Result<Self> {
        check_length(bytes)?;
        let program = decode(bytes, source_name, Rules::Current).and_then(stored::Program::new);
        Ok(Self { program: program.map_err(|fault| describe(*fault, bytes))?, checks_assertions: true })
    }

    /// The same program, in which JAX's `shape_assertion` calls check nothing.
    #[must_use]
    pub fn without_shape_assertions(self) -> Self {
        Self { checks_assertions: false, ..self }
    }

    /// The signature of the entry function.
    pub fn signature(&self) -> Result<Signature> {
        self.signature_of(&self.entry()?.name)
    }

    /// The signature of any function.
    pub fn signature_of(&self, function_name: &str) -> Result<Signature> {
        let function = self.program.function(function_name);
        let function = function.ok_or_else(|| invalid!("the program has no function `@{function_name}`"))?;
        let mut signature = Signature { parameters: Vec::new(), results: Vec::new() };
        let used = usage::used_values(&self.program, function);
        for (value, attributes) in function.body.parameters.clone().zip(&function.parameter_attributes) {
            let name = self.program.value_names.get(&value);
            let is_used = used[value as usize];
            for pattern in self.patterns(self.program.values[value as usize])? {
                signature.parameters.push(Port {
                    pattern,
                    name: name.cloned(),
                    is_used,
                    attributes: attributes.clone(),
                });
            }
        }
        for (&id, attributes) in function.signature.results.iter().zip(&function.result_attributes) {
            for pattern in self.patterns(id)? {
                signature.results.push(Port { pattern, name: None, is_used: true, attributes: attributes.clone() });
            }
        }
        Ok(signature)
    }

    /// The program for these arguments, one for each parameter of the [signature](Self::signature).
    ///
    /// Calls are inlined, and a branch that the arguments decide is replaced by the one taken. Shapes that break one of
    /// the program's constraints give INVALID_ARGUMENT, and a shape that depends on data gives UNIMPLEMENTED.
    pub fn specialise(&self, arguments: &[Argument]) -> Result<Specialised> {
        let specialised = lower::specialise_entry(&self.program, self.entry()?, arguments, self.checks_assertions);
        let specialised = specialised.map_err(|fault| fault.into_error())?;
        verify(&specialised.module).map(|()| specialised)
    }

    fn entry(&self) -> Result<&stored::Function> {
        self.program.entry().ok_or_else(|| invalid!("the program has no function `@main`"))
    }

    fn patterns(&self, id: TypeId) -> Result<Vec<ShapePattern>> {
        match self.program.types.entry(id) {
            Entry::Dynamic { pattern: Some(pattern), .. } => Ok(vec![pattern.clone()]),
            _ => Ok(self.program.types.resolve(id)?.leaves().into_iter().map(ShapePattern::from).collect()),
        }
    }
}

impl fmt::Debug for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Template").field("name", &self.program.name).finish_non_exhaustive()
    }
}
