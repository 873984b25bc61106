//! Scalar machine code, through Cranelift, for what tiles do badly: loops over tiny arrays, and the functions that sort,
//! scan and scatter call for each element.

mod callers;
mod clamps;
mod emitter;
mod generator;
mod registers;
mod scalar;
mod steps;

pub use generator::Generator;
pub use steps::tiny_prefix;
