//! PJRT's client, buffer and executable traits, with the lifetime rules that every backend shares.

pub mod backend;
mod buffer;
mod client;
mod dlpack;
mod element;
mod error;
mod event;
mod executable;
mod external;
mod fork;
mod guard;
mod host;
mod layout;
mod options;
mod platform;
mod program;
mod runtime;
mod shape;
mod sync;
#[cfg(test)]
mod tests;
mod typed;

pub use buffer::Buffer;
pub use client::{Client, MemoryStats, TransferManager};
pub use dlpack::DlpackTensor;
pub use element::{Element, ElementKind, ElementType};
pub use error::{Error, ErrorCode, Result};
pub use event::{Event, Promise};
pub use executable::{CompiledMemoryStats, Cost, ExecuteOptions, ExecutionMode, LoadedExecutable, Outputs};
pub use external::{ALIGNMENT, DevicePtr, ExternalReference, Stream, View};
pub use host::{
    AlignedVec, DestinationPromise, HostBufferSemantics, HostData, HostDestination, LaterDestination, Lent, Returned,
    lend,
};
pub use layout::Layout;
pub use options::ClientOptions;
pub use platform::{Attribute, Device, DeviceDescription, MemoryDescription, MemoryKind, MemorySpace, Platform};
pub use program::{Alias, CompileOptions, DeviceAssignment, Program};
pub use shape::Shape;
pub use typed::Download;
