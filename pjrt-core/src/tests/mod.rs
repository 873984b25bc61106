//! Tests of the runtime over a fake backend. The contract itself is tested by the conformance suite.

pub(crate) mod fake;
mod futures;
#[cfg(feature = "loom")]
mod models;
mod pool;
mod rendezvous;
mod scheduling;
mod stopping;
mod streams;
mod stress;
mod tracing;
