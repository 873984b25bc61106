//! StableHLO programs: the IR, readers, a printer, a verifier, a typed builder and a reference evaluator.

#![forbid(unsafe_code)]

pub mod ir;
mod read;

pub use read::read;
#[doc(hidden)]
pub mod number;
