//! The CUDA backend.

use std::sync::Arc;

use pjrt_core::backend::{Backend, create_client};
use pjrt_core::{Client, ClientOptions, Error, ErrorCode, Result};

/// A client with every visible GPU as a device. Gives UNAVAILABLE if there is none, or a library is missing.
pub fn client(options: &ClientOptions) -> Result<Arc<dyn Client>> {
    create_client(backend(options)?, options)
}

/// The backend below [`client`], for wrapping.
pub fn backend(_options: &ClientOptions) -> Result<Arc<dyn Backend>> {
    Err(Error::new(ErrorCode::Unavailable, "the CUDA backend is not built yet"))
}
