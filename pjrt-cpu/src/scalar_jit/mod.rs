//! The scalar JIT: machine code from Cranelift, for loops over tiny arrays and for the functions that argsort, scan and
//! scatter apply to each element.
//!
//! ```text
//! before: repeat 1000 times                  after:  x0, x1 = x[0], x[1]
//!           kernel [2]: y[i] = x[i] * x[i]           repeat 1000 times
//!           copy y to x                                  x0 = x0 * x0; y[0] = x[0] = x0
//!                                                        x1 = x1 * x1; y[1] = x[1] = x1
//!                                                        return if the launch is to stop
//! ```
//!
//! It stays in bounds because a kernel is written out for exactly the points within its extents, and the plan keeps their
//! indices inside their buffers. A clamp of an index may become a branch, but is never dropped.
//!
//! [`steps`] compiles tiny steps and [`callers`] the other functions. [`registers`] spares them their loads, and
//! [`lanes`] says where a few neighbouring floats go together.

mod callers;
mod clamps;
mod emitter;
mod generator;
mod kernel;
mod lanes;
mod points;
mod registers;
mod scalar;
mod scan;
mod size;
mod steps;

pub use generator::Generator;
pub use size::tiny_prefix;
