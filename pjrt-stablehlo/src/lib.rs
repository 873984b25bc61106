//! StableHLO programs: the IR, readers, a printer, a verifier, a typed builder and a reference evaluator.

#![forbid(unsafe_code)]

pub mod builder;
#[doc(hidden)]
pub mod collective;
mod evaluate;
mod fault;
pub mod ir;
mod limits;
mod print;
mod read;
pub mod selfcheck;
#[doc(hidden)]
pub mod shard;
mod verify;

pub use evaluate::evaluate;
#[doc(hidden)]
pub use read::outline;
pub use read::read;
pub use verify::verify;
#[doc(hidden)]
pub mod number;
