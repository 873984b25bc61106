//! Turns a StableHLO program into a [`Plan`](plan::Plan) of fused kernels and planned memory, for any device.
//!
//! This crate serves the backends of this workspace, and changes with them: it is not a stable interface.

#![forbid(unsafe_code)]

pub mod plan;
mod target;

pub use target::Target;
