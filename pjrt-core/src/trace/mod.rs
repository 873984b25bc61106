//! Where time goes: a trace of all that a client does, and a profile of the kernels of chosen launches.

mod file;
mod kernels;

pub(crate) use file::{Label, Trace};
pub(crate) use kernels::KernelNames;
pub use kernels::{KernelDescription, KernelProfile, KernelRecorder, Profile};
