//! Launches that read a caller's own host array, which a zero-copy upload through the C API has aliased.
//!
//! PJRT says that such an array must not change. But JAX uploads every NumPy argument that way, and `jnp.array` is only
//! a launch that copies its argument. That works on XLA:CPU because it runs a program of few arithmetic ops before the
//! call returns, however large its arrays are. So users refill their array as soon as the call has returned.
//!
//! We cannot count ops as XLA does. Instead the first launch that reads such an array, which for a NumPy argument is
//! the only one, always finishes with it during the call: it runs there, or it gets a snapshot. Later launches run
//! there if they do little but move data. An array that Rust owns cannot change, and needs none of this.

use std::time::Duration;

use super::pool::Reuse;
use super::work::Work;
use crate::backend::ProgramInfo;
use crate::{DevicePtr, Result};

/// A launch runs on the calling thread if it takes at most this many times as long as a snapshot would. So the caller
/// waits for a time that the size of its data bounds, and a snapshot adds little to a launch that needs one.
const MOST_SNAPSHOT_TIMES: u32 = 8;
/// XLA's limit for a program that runs before the call returns.
const FEW_OPERATIONS: u64 = 1000;
/// XLA does not count ops such as `sine` towards its limit, so we allow one more op for each `f32`.
const BYTES_PER_FREE_OPERATION: u64 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct HostSource {
    pub address: DevicePtr,
    pub memory: usize,
    pub bytes: usize,
    pub is_first_use: bool,
}

/// The caller's arrays among the arguments of a launch on one device.
#[derive(Default)]
pub struct HostSources {
    /// Each with the index of its argument.
    all: Vec<(usize, HostSource)>,
}

impl HostSources {
    pub fn add(&mut self, index: usize, mut source: HostSource) {
        // A buffer that is passed twice is in its first use at both places.
        source.is_first_use |= self.all.iter().any(|(_, known)| known.is_first_use && known.address == source.address);
        self.all.push((index, source));
    }

    /// Whether a launch that is expected to take `time` should run on the calling thread for their sake.
    pub fn favour_inline(&self, info: &ProgramInfo, time: Duration) -> bool {
        let bytes: usize = self.all.iter().map(|(_, source)| source.bytes).sum();
        let only_moves_data = info.cost.flops < FEW_OPERATIONS + bytes as u64 / BYTES_PER_FREE_OPERATION;
        let is_first_use = self.all.iter().any(|(_, source)| source.is_first_use);
        (is_first_use || only_moves_data) && time < super::copy_time(bytes) * MOST_SNAPSHOT_TIMES
    }

    /// Points `arguments` at copies of the arrays that are in their first use.
    pub fn snapshot(&self, work: &mut Work, arguments: &mut [DevicePtr]) -> Result<()> {
        for (index, source) in &self.all {
            if source.is_first_use {
                let hold = work.runtime().allocate(source.memory, source.bytes, Reuse::Idle)?;
                let copy = work.keep(hold);
                // SAFETY: only memory that the host can reach is aliased, and the work keeps both ranges. The source is
                // never written by a launch, and nothing else has the copy.
                unsafe { copy.as_ptr().copy_from_nonoverlapping(source.address.as_ptr(), source.bytes) };
                arguments[*index] = copy;
            }
        }
        Ok(())
    }
}
