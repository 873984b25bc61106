//! What the examples share: choosing a backend at run time, and a network to train.

pub mod spirals;

use std::sync::Arc;

use pjrt_core::{Client, ClientOptions, Result};

/// The value of `--backend`.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Backend {
    /// This machine's processors
    Cpu,
    /// An NVIDIA GPU
    Cuda,
}

impl Backend {
    /// Creates a client. Nothing after this depends on which backend it is.
    pub fn client(self) -> Result<Arc<dyn Client>> {
        let options = ClientOptions::new();
        match self {
            Self::Cpu => pjrt_cpu::client(&options),
            Self::Cuda => pjrt_cuda::client(&options),
        }
    }
}
