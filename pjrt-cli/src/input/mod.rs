//! A program's arguments: files, literals and random fill.

mod literal;
mod nesting;
mod random;
mod value;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::path::Path;

use pjrt_core::{Buffer, Client, ElementType, Error, HostData, MemorySpace, Result, Shape};

use crate::{npy, program};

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

/// An array on the host, in the order in which it came.
#[derive(Debug, PartialEq)]
pub(crate) struct HostArray {
    pub shape: Shape,
    pub bytes: Vec<u8>,
    /// In bytes. None at all means row-major.
    pub strides: Vec<isize>,
}

impl HostArray {
    pub fn row_major(shape: &Shape, bytes: Vec<u8>) -> Self {
        Self { shape: shape.clone(), bytes, strides: Vec::new() }
    }

    /// Waits until the array is on the device.
    pub fn upload(&self, client: &dyn Client, memory: &MemorySpace) -> Result<Box<dyn Buffer>> {
        let data = HostData::borrowed(&self.bytes).with_strides(self.strides.clone());
        let buffer = client.buffer_from_host(data, &self.shape, memory, None)?;
        buffer.ready_event().wait().map(|()| buffer)
    }
}

impl Inputs {
    /// One array per parameter. A token needs no input.
    pub fn load(&self, parameters: &[Shape]) -> Result<Vec<HostArray>> {
        let is_token = |shape: &Shape| shape.element() == ElementType::Token;
        let (wanted, given) = (parameters.iter().filter(|shape| !is_token(shape)).count(), self.inputs.len());
        let miscount = format!("the program takes {wanted} inputs, but got {given}");
        if given > wanted {
            return Err(Error::invalid_argument(miscount));
        }
        let mut inputs = self.inputs.iter();
        let load = |(position, shape): (usize, &Shape)| {
            if is_token(shape) {
                return Ok(HostArray::row_major(shape, Vec::new()));
            }
            match inputs.next() {
                Some(input) => load(input, shape).map_err(|error| error.context(format!("argument {position}"))),
                None if self.random => random::array(shape, self.seed, position),
                None => Err(Error::invalid_argument(format!(
                    "argument {position}: expected {shape}, but got nothing ({miscount}; --random fills the rest)"
                ))),
            }
        };
        parameters.iter().enumerate().map(load).collect()
    }
}

fn load(input: &OsStr, expected: &Shape) -> Result<HostArray> {
    let path = Path::new(input);
    let is_file = path.exists() || path.extension().is_some_and(|extension| extension == "npy");
    match input.to_str().and_then(|text| text.split_once('=')) {
        Some((shape, values)) if !is_file => {
            literal::parse(shape, values).and_then(|array| check_shape(expected, &array.shape).map(|()| array))
        }
        _ => {
            let file = File::open(path).map_err(|error| program::unreadable(path, error))?;
            npy::read(file, expected).map_err(|error| error.context(path.display()))
        }
    }
}

pub(crate) fn check_shape(expected: &Shape, got: &Shape) -> Result<()> {
    if expected == got { Ok(()) } else { Err(Error::invalid_argument(format!("expected {expected}, but got {got}"))) }
}
