//! Tests of the runtime over a fake backend. The contract itself is tested by the conformance suite.

pub(crate) mod fake;
#[cfg(feature = "loom")]
mod models;
mod pool;
mod scheduling;
mod streams;
mod stress;
mod tracing;
