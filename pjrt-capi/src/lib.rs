//! PJRT's C API, both ways.
//!
//! [`export_plugin!`] turns any [`Client`] into a plugin that JAX and other frameworks can load. Call it once in a
//! crate whose `crate-type` is `cdylib`:
//!
//! ```
//! # use std::sync::Arc;
//! # use pjrt_core::{Client, ClientOptions, Error, Result};
//! fn my_client(options: &ClientOptions) -> Result<Arc<dyn Client>> {
//!     # let _ = options; Err(Error::unimplemented("an example")) /*
//!     pjrt_core::backend::create_client(my_backend(options)?, options)
//!     # */
//! }
//!
//! pjrt_capi::export_plugin!(my_client);
//! ```
//!
//! [`Plugin`] loads any plugin of API 0.81 or later as a [`Client`], so that one Rust program runs on all of them:
//!
//! ```no_run
//! # use pjrt_core::ClientOptions;
//! // SAFETY: the library is a PJRT plugin that we trust.
//! let plugin = unsafe { pjrt_capi::Plugin::load("xla_cpu_pjrt.so") }?;
//! let client = plugin.client(&ClientOptions::new())?;
//! let buffer = client.upload(&[1f32, 2.], [2])?;
//! assert_eq!(buffer.to_vec::<f32>().wait()?, [1., 2.]);
//! # Ok::<(), pjrt_core::Error>(())
//! ```

mod chunk;
mod convert;
#[doc(hidden)]
pub mod export;
mod load;
mod proto;
#[doc(hidden)]
pub mod sys;

use std::sync::Arc;

pub use load::Plugin;
use pjrt_core::{Client, Result};

/// Exports `client` and loads it again within this process, so that every call crosses the C API. It is for tests.
pub fn through_c_api(client: Arc<dyn Client>) -> Result<Arc<dyn Client>> {
    let (plugin, raw) = export::in_process(client)?;
    // SAFETY: the plugin has just made this client, and nobody else has it.
    unsafe { plugin.adopt(raw) }
}
