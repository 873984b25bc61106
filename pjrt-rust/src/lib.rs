//! Runs JAX exports and StableHLO programs from Rust, with no Python and no C++.
//!
//! ```no_run
//! use pjrt_rust::{ClientOptions, Export, Model, Weights};
//!
//! let client = pjrt_rust::cpu::client(&ClientOptions::new())?;
//! let model = Model::new(&client, Export::open("mlp.jax")?, Weights::open("mlp.safetensors")?)?;
//! let x = client.upload(&[0.5f32; 8], [2, 4])?;
//! let logits = model.run(&[&x])?.get("logits")?.to_vec::<f32>().wait()?;
//! # Ok::<(), pjrt_rust::Error>(())
//! ```
//!
//! This crate adds [`Export`], [`Weights`] and [`Model`] to the runtime, all of which it re-exports. A program that has
//! no names or symbolic shapes needs only [`Client`], [`Buffer`] and [`LoadedExecutable`].
//!
//! The module [`guide`] has the manual.
//!
//! | Feature | Adds | On by default |
//! |---|---|---|
//! | `cpu` | The CPU backend, as `cpu` | yes |
//! | `files` | Weights from `.safetensors` and `.npz` files | yes |
//! | `cuda` | The CUDA backend, as `cuda` | no |
//! | `plugins` | `Plugin`, which loads any PJRT plugin, and the C API as `capi` | no |

mod export;
#[cfg(all(doc, not(doctest)))]
pub mod guide;
mod model;
#[cfg(feature = "files")]
#[doc(hidden)]
pub mod npy;
mod signature;
mod suggest;
mod weights;

pub use export::Export;
pub use model::{Model, ModelOptions, Prepared, Results};
#[cfg(feature = "plugins")]
pub use pjrt_capi::{self as capi, Plugin};
pub use pjrt_core::*;
#[cfg(feature = "cpu")]
pub use pjrt_cpu as cpu;
#[cfg(feature = "cuda")]
pub use pjrt_cuda as cuda;
pub use pjrt_stablehlo as stablehlo;
pub use signature::{Dim, Leaf, Signature};
pub use weights::Weights;

#[cfg(all(doctest, feature = "cpu", feature = "files"))]
#[doc = include_str!("../guide/exports.md")]
struct Guide;
