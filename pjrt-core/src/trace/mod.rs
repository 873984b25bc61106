//! Where time goes: a trace of all that a client does, and a profile of the kernels of chosen launches.

mod capture;
mod file;
mod kernels;
mod span;
mod tracer;

pub use capture::{Capture, Captured};
pub(crate) use file::TraceFile;
pub(crate) use kernels::KernelNames;
pub use kernels::{KernelDescription, KernelProfile, KernelRecorder, Profile};
pub use span::{Label, Span, TracedThread};
pub(crate) use tracer::Tracer;
