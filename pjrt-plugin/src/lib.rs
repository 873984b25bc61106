//! The CPU and CUDA backends as one PJRT plugin.
//!
//! The client option `backend`, or else the variable `PJRT_BACKEND`, is `cpu` (the default) or `cuda`.

mod handlers;
mod interrupts;

use std::sync::Arc;

use pjrt_core::{Client, ClientOptions, Error, Result};

fn create_client(options: &ClientOptions) -> Result<Arc<dyn Client>> {
    // JAX sets this under `jax.distributed`, and would take each process's devices for the same ones.
    if let Some(processes @ 2..) = options.clone().without_environment().get::<usize>("num_nodes")? {
        return Err(Error::unimplemented(format!("a client cannot span {processes} processes")));
    }
    match options.get::<String>("backend")?.as_deref() {
        None | Some("cpu") => pjrt_cpu::client(options),
        #[cfg(feature = "cuda")]
        Some("cuda") => pjrt_cuda::client(options),
        #[cfg(not(feature = "cuda"))]
        Some("cuda") => Err(Error::unimplemented("this plugin was built without its `cuda` feature")),
        Some(other) => Err(Error::invalid_argument(format!(
            "option `backend` (PJRT_BACKEND) cannot be `{other}`: expected `cpu` or `cuda`"
        ))),
    }
}

pjrt_capi::export_plugin!(create_client, stablehlo = pjrt_stablehlo::BYTECODE_VERSIONS, settings = []);
