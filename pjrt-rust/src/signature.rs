//! The names and types of what an export takes and gives.

use std::fmt;

use pjrt_core::{ElementType, Error, Result, Shape};

/// The arrays that an export takes and gives, in the order in which JAX flattens them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Signature {
    /// The function's name.
    pub name: String,
    /// What JAX exported it for, such as `cpu` and `cuda`. A plain StableHLO program names none.
    pub platforms: Vec<String>,
    /// The leaves of the positional arguments, and then those of the keyword arguments.
    pub parameters: Vec<Leaf>,
    /// The leaves of the result.
    pub results: Vec<Leaf>,
}

/// One array in a tree of arguments or results. It prints as `params.blocks.10.w: 4x8xf32`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Leaf {
    /// For a parameter, its argument's name and then its path, as in `params.blocks.10.w`. For a result, its path, or
    /// `result` if it is the whole result.
    pub name: String,
    /// The keys that lead to it inside its argument or the result, joined by dots. It is empty for a bare array.
    pub path: String,
    /// The position of its argument. It is 0 for a result.
    pub argument: usize,
    /// The element type. A PRNG key is its `ui32` words.
    pub element: ElementType,
    /// The dimensions, unless the program leaves the rank open.
    pub dims: Option<Vec<Dim>>,
    /// False for a parameter that the function ignores.
    pub is_used: bool,
    /// The known start of its name in a file of weights, if the export has only a position for the rest.
    pub(crate) named_prefix: Option<String>,
}

/// The size of a dimension.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dim {
    /// A number.
    Fixed(usize),
    /// An expression of JAX's dimension variables, such as `batch` or `2*n + 1`, or else `?`.
    Symbolic(String),
}

impl Signature {
    /// Whether any parameter has a size that only a call fixes.
    pub fn is_symbolic(&self) -> bool {
        self.parameters.iter().any(|leaf| leaf.fixed_shape().is_none())
    }
}

impl Leaf {
    /// The name that it has in a file of weights: its path, or for a bare array the name of its argument.
    pub fn weight_name(&self) -> &str {
        if self.path.is_empty() { &self.name } else { &self.path }
    }

    /// Its shape, if no size is symbolic.
    pub fn fixed_shape(&self) -> Option<Shape> {
        let size = |dim: &Dim| if let Dim::Fixed(size) = dim { Some(*size) } else { None };
        let dims: Vec<usize> = self.dims.as_ref()?.iter().map(size).collect::<Option<_>>()?;
        Shape::new(self.element, dims).ok()
    }

    /// Its type, as in `4x8xf32` or `(batch)x4xf32`.
    pub fn type_name(&self) -> String {
        let Some(dims) = &self.dims else { return format!("*x{}", self.element) };
        dims.iter().map(|dim| format!("{dim}x")).collect::<String>() + self.element.name()
    }

    /// Checks the element type, the rank and the fixed sizes. Only the program knows its constraints on the others.
    pub fn check(&self, shape: &Shape) -> Result<()> {
        let has_size = |(dim, &size): (&Dim, &usize)| !matches!(dim, Dim::Fixed(fixed) if *fixed != size);
        let has_dims = |dims: &Vec<Dim>| dims.len() == shape.rank() && dims.iter().zip(shape.dims()).all(has_size);
        if self.element == shape.element() && self.dims.as_ref().is_none_or(has_dims) {
            return Ok(());
        }
        Err(Error::invalid_argument(format!("expected {}, but got {shape}", self.type_name())))
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => size.fmt(f),
            Self::Symbolic(expression) if expression == "?" => f.write_str("?"),
            Self::Symbolic(expression) => write!(f, "({expression})"),
        }
    }
}

impl fmt::Display for Leaf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}{}", self.name, self.type_name(), if self.is_used { "" } else { " (unused)" })
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        if !self.platforms.is_empty() {
            write!(f, ", exported for {}", self.platforms.join(", "))?;
        }
        for (title, leaves) in [("parameters", &self.parameters), ("results", &self.results)] {
            write!(f, "\n{title}:")?;
            for leaf in leaves {
                write!(f, "\n  {leaf}")?;
            }
        }
        Ok(())
    }
}
