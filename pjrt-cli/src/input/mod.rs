//! A program's arguments: files, literals and random fill.

mod literal;
mod nesting;
mod random;
mod value;

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::path::Path;

use pjrt_core::{ElementType, Error, Result, Shape};
use pjrt_rust::npy::{Header, StridedArray};
use pjrt_rust::{Dim, Leaf, Model};

use crate::program;

#[derive(clap::Args)]
pub(crate) struct Inputs {
    /// The arguments in order: .npy files, or literals such as 2x2xf32=1,2,3,4
    #[arg(value_name = "INPUT")]
    inputs: Vec<OsString>,
    /// Fill the arguments that are not given with random values
    #[arg(long)]
    random: bool,
    /// The seed for --random
    #[arg(long, default_value_t = 0, requires = "random")]
    seed: u64,
}

/// What a command needs of the arguments.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Need {
    Values,
    /// So an argument whose shape is known need not be given.
    Shapes,
}

impl Inputs {
    /// One array per parameter. A token needs no input.
    pub fn load(&self, parameters: &[Shape], need: Need) -> Result<Vec<StridedArray>> {
        let wanted = parameters.iter().filter(|shape| shape.element() != ElementType::Token).count();
        let miscount = format!("the program takes {wanted} inputs, but got {}", self.inputs.len());
        if self.inputs.len() > wanted {
            return Err(Error::invalid_argument(miscount));
        }
        let mut inputs = self.inputs.iter();
        let mut arrays = Vec::with_capacity(parameters.len());
        for (position, shape) in parameters.iter().enumerate() {
            if shape.element() == ElementType::Token {
                arrays.push(StridedArray::row_major(shape, Vec::new()));
                continue;
            }
            let array = match inputs.next() {
                Some(input) => load(input, shape.element(), |got| check_shape(shape, got)),
                None if self.fills(need) => self.fill(shape, position, need),
                None => Err(nothing_given(shape, &miscount)),
            };
            arrays.push(array.map_err(|error| error.context(format!("argument {position}")))?);
        }
        Ok(arrays)
    }

    /// The inputs of a call of the model.
    pub fn load_for(&self, model: &Model, need: Need) -> Result<Vec<StridedArray>> {
        let is_token = |leaf: &Leaf| leaf.element == ElementType::Token;
        let tokens = model.inputs().iter().filter(|leaf| is_token(leaf)).count();
        let given = self.inputs.len() + tokens;
        let leaves = match model.leaves_for(given) {
            Ok(leaves) if !self.random || given == model.inputs().len() => leaves,
            Err(error) if given > model.inputs().len() || !self.fills(need) => return Err(error),
            _ => model.inputs().iter().collect(),
        };
        let mut inputs = self.inputs.iter();
        let mut sizes = Sizes::default();
        let mut arrays = Vec::with_capacity(leaves.len());
        for (position, leaf) in leaves.into_iter().enumerate() {
            if is_token(leaf) {
                arrays.push(StridedArray::row_major(&Shape::token(), Vec::new()));
                continue;
            }
            let array = match inputs.next() {
                Some(input) => load(input, leaf.element, |got| leaf.check(got)),
                None => sizes.shape_of(leaf).and_then(|shape| self.fill(&shape, position, need)),
            };
            let array = array.map_err(|error| error.context(format!("the input `{}`", leaf.name)))?;
            sizes.learn(leaf, &array.shape);
            arrays.push(array);
        }
        Ok(arrays)
    }

    pub fn is_empty(&self) -> bool {
        self.inputs.is_empty()
    }

    fn fills(&self, need: Need) -> bool {
        self.random || need == Need::Shapes
    }

    fn fill(&self, shape: &Shape, position: usize, need: Need) -> Result<StridedArray> {
        match need {
            Need::Values => random::array(shape, self.seed, position),
            Need::Shapes => {
                let zero = vec![0; shape.element().host_bytes()];
                Ok(StridedArray { shape: shape.clone(), bytes: zero, strides: vec![0; shape.rank()] })
            }
        }
    }
}

/// The symbolic sizes that earlier inputs have fixed.
#[derive(Default)]
struct Sizes<'a>(HashMap<&'a str, usize>);

impl<'a> Sizes<'a> {
    fn learn(&mut self, leaf: &'a Leaf, shape: &Shape) {
        for (dim, &size) in leaf.dims.iter().flatten().zip(shape.dims()) {
            if let Dim::Symbolic(expression) = dim
                && expression != "?"
            {
                self.0.insert(expression, size);
            }
        }
    }

    fn shape_of(&self, leaf: &Leaf) -> Result<Shape> {
        let size = |dim: &Dim| match dim {
            Dim::Fixed(size) => Some(*size),
            Dim::Symbolic(expression) => self.0.get(expression.as_str()).copied(),
        };
        let dims = leaf.dims.as_ref().and_then(|dims| dims.iter().map(size).collect::<Option<Vec<_>>>());
        let Some(dims) = dims else {
            let example = |dim| format!("{}x", size(dim).unwrap_or(1));
            let example: String = leaf.dims.iter().flatten().map(example).collect();
            return Err(Error::invalid_argument(format!(
                "it is {}, so it has to be given to fix its sizes, as a file or as in {example}{}=1",
                leaf.type_name(),
                leaf.element
            )));
        };
        Shape::new(leaf.element, dims)
    }
}

fn nothing_given(shape: &Shape, miscount: &str) -> Error {
    Error::invalid_argument(format!("expected {shape}, but got nothing ({miscount}; --random fills the rest)"))
}

/// As in NumPy, whatever follows the array in a file is ignored.
fn load(input: &OsStr, expected: ElementType, check: impl Fn(&Shape) -> Result<()>) -> Result<StridedArray> {
    let path = Path::new(input);
    let is_file = path.exists() || path.extension().is_some_and(|extension| extension == "npy");
    match input.to_str().and_then(|text| text.split_once('=')) {
        Some((shape, values)) if !is_file => {
            literal::parse(shape, values).and_then(|array| check(&array.shape).map(|()| array))
        }
        _ => {
            let mut file = File::open(path).map_err(|error| program::unreadable(path, error))?;
            let mut read = || {
                let header = Header::read(&mut file)?;
                let shape = header.shape(expected)?;
                check(&shape)?;
                header.read_array(&mut file, &shape)
            };
            read().map_err(|error| error.context(path.display()))
        }
    }
}

fn check_shape(expected: &Shape, got: &Shape) -> Result<()> {
    if expected == got { Ok(()) } else { Err(Error::invalid_argument(format!("expected {expected}, but got {got}"))) }
}
