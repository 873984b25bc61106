//! The sizes beyond which a part of a program is refused. [`size`](crate::size) limits the program as a whole.

use pjrt_core::{Error, Result};

use crate::fault::ensure;
use crate::ir::Type;

pub(crate) const MAX_PROGRAM_BYTES: usize = 2 << 30;
/// A constant that repeats one element can claim any size in a few bytes.
pub(crate) const MAX_CONSTANT_BYTES: u64 = 256 << 30;
/// Of regions and calls together, of tuples, and of attributes.
pub(crate) const MAX_NESTING: usize = 200;
/// A function's body is not nested in anything, and the innermost op may still have attributes and types.
pub(crate) const MAX_SYNTAX_DEPTH: usize = MAX_NESTING + 4;
/// Tuples share their parts, so a short program could otherwise spell an exponentially large one.
const MAX_TUPLE_PARTS: usize = 100_000;
const MAX_PARTS_OF_ALL_TUPLES: usize = 5_000_000;

pub(crate) fn too_deep() -> Error {
    Error::invalid_argument(format!("the nesting is over the limit of {MAX_NESTING} levels"))
}

/// A tuple type, if it is within the limits.
pub(crate) fn tuple(parts: Vec<Type>) -> Result<Type> {
    count_parts(&parts, 1, &mut 0)?;
    Ok(Type::Tuple(parts.into()))
}

/// The parts of all the tuples that a program mentions, since each mention costs that much work.
#[derive(Default)]
pub(crate) struct TupleParts(usize);

impl TupleParts {
    pub fn add(&mut self, value_type: &Type) -> Result<()> {
        if let Type::Tuple(parts) = value_type {
            let mut count = 0;
            count_parts(parts, 1, &mut count)?;
            self.0 += count;
            ensure!(
                self.0 <= MAX_PARTS_OF_ALL_TUPLES,
                "the program's tuples are over the limit of {MAX_PARTS_OF_ALL_TUPLES} parts in all"
            );
        }
        Ok(())
    }
}

fn count_parts(parts: &[Type], depth: usize, count: &mut usize) -> Result<()> {
    if depth > MAX_NESTING {
        return Err(too_deep());
    }
    *count += parts.len();
    ensure!(*count <= MAX_TUPLE_PARTS, "a tuple is over the limit of {MAX_TUPLE_PARTS} parts");
    parts.iter().try_for_each(|part| match part {
        Type::Tensor(_) => Ok(()),
        Type::Tuple(inner) => count_parts(inner, depth + 1, count),
    })
}
