//! Stands in for the host, so that a program with callbacks can be timed without its framework.
//!
//! What the program sends is dropped, and what it receives is zeros.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use pjrt_core::{Client, CopyToDeviceStream, CustomCall, Error, ErrorCode, HostChannels, Result};
use pjrt_stablehlo::ir::{OpKind, Region};

/// The custom calls that JAX writes for a Python callback when it lowers for XLA's own platforms.
const PYTHON_CALLBACKS: [&str; 4] = [
    "xla_ffi_python_cpu_callback",
    "xla_ffi_python_gpu_callback",
    "xla_ffi_partitioned_python_cpu_callback",
    "xla_ffi_partitioned_python_gpu_callback",
];

/// Clones share the count.
#[derive(Clone, Default)]
pub(crate) struct Callbacks {
    served: Arc<AtomicU64>,
}

impl Callbacks {
    /// The transfers and calls so far.
    pub fn served(&self) -> u64 {
        self.served.load(Ordering::Relaxed)
    }

    /// Call it before compiling. A loaded plugin takes no custom calls, and refuses a program that needs one by name.
    pub fn register(&self, client: &dyn Client) -> Result<()> {
        for target in PYTHON_CALLBACKS {
            let callbacks = self.clone();
            match client.register(target, move |call| callbacks.answer_call(&call)) {
                Err(error) if error.code() != ErrorCode::Unimplemented => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// Serves every channel of a program. There are none if it has no transfers, or only a plugin can read it.
    pub fn channels(&self, code: &[u8]) -> Option<HostChannels> {
        let module = pjrt_stablehlo::read(code, None).ok()?;
        let mut regions: Vec<&Region> = module.functions.iter().map(|function| &function.body).collect();
        let mut channels: Option<HostChannels> = None;
        while let Some(region) = regions.pop() {
            for op in &region.ops {
                regions.extend(&op.regions);
                let OpKind::HostTransfer(transfer) = &op.kind else { continue };
                let callbacks = self.clone();
                let so_far = channels.unwrap_or_default();
                channels = Some(if transfer.is_send {
                    so_far.on_send(transfer.channel, move |_| callbacks.count())
                } else {
                    so_far.on_recv(transfer.channel, move |stream| callbacks.answer_recv(stream))
                });
            }
        }
        channels
    }

    fn count(&self) -> Result<()> {
        self.served.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }

    fn answer_recv(&self, mut stream: CopyToDeviceStream) -> Result<()> {
        stream.add_chunk(&vec![0; stream.total_bytes()])?;
        self.count()
    }

    /// Outputs start as zeros in host memory, and undefined on a device.
    fn answer_call(&self, call: &CustomCall) -> Result<()> {
        if call.stream.is_some() && call.outputs.iter().any(|output| output.shape().device_bytes() > 0) {
            return Err(Error::unimplemented("on a GPU, lower a program whose callbacks have results for rust_cuda"));
        }
        self.count()
    }
}
