//! StableHLO programs: the IR, readers, a printer, a verifier, a typed builder and a reference evaluator.

#![forbid(unsafe_code)]

mod fault;
pub mod ir;
mod limits;
mod read;
mod verify;

pub use read::read;
pub use verify::verify;
#[doc(hidden)]
pub mod number;
