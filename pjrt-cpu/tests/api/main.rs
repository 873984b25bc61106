//! The CPU backend through its public API.

mod callbacks;
mod collectives;
mod custom_calls;
mod endless;
mod engines;
mod ffi;
mod mistakes;
mod modules;
mod profile;
mod serialised;
mod shardings;
mod stopping;
mod trials;

use std::sync::Arc;

use pjrt_core::{Client, ClientOptions};

fn client() -> Arc<dyn Client> {
    pjrt_cpu::client(&ClientOptions::new()).unwrap()
}
