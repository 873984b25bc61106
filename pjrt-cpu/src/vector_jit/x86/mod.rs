//! AVX2 or AVX-512 machine code for loops around straight-line vector code.
//!
//! It takes microseconds: there is one pass to choose instructions, and one to allocate registers and encode.

mod assembler;
mod cells;
mod convert;
#[cfg(test)]
mod decoded;
mod folding;
mod function;
mod lanes;
mod link;
mod opcodes;
mod registers;
mod select;
mod shuffles;
mod spacing;

pub use function::{
    Address, Base, Call, Cell, Control, Function, Instruction, Source, Start, Term, Trips, Value, Width,
};
pub use select::has_instructions;
pub use shuffles::{can_interleave, is_shuffled};
pub use spacing::Spacing;
