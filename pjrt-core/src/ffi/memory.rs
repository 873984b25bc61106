//! The device memory that handlers ask for. It comes from the client's pool, and counts against its limit.

use std::collections::BTreeMap;

use crate::runtime::{Hold, Runtime};
use crate::sync::Mutex;
use crate::{ALIGNMENT, DevicePtr, Error, Result};

struct Block {
    hold: Hold,
    bytes: usize,
}

/// The blocks that a call's handler has not freed, by the address that it was given. They go with the executable.
#[derive(Default)]
pub struct Allocated(Mutex<BTreeMap<usize, Block>>);

/// The blocks that were freed while a launch's stream may still use them. Only later work on that stream can reuse them
/// before the launch has ended.
#[derive(Default)]
pub struct Freed(Mutex<Vec<Block>>);

impl Freed {
    fn take_smallest_of(&self, bytes: usize) -> Option<Block> {
        let mut blocks = self.0.lock();
        let fitting = (0..blocks.len()).filter(|&position| blocks[position].bytes >= bytes);
        let position = fitting.min_by_key(|&position| blocks[position].bytes)?;
        Some(blocks.swap_remove(position))
    }
}

impl Allocated {
    pub fn allocate(
        &self,
        runtime: &Runtime,
        device: usize,
        freed: &Freed,
        size: usize,
        alignment: usize,
    ) -> Result<DevicePtr> {
        if !alignment.is_power_of_two() {
            return Err(Error::invalid_argument(format!("the alignment {alignment} is not a power of two")));
        }
        // An empty block also needs an address of its own.
        let bytes = size.max(1).saturating_add(alignment.saturating_sub(ALIGNMENT));
        let block = match freed.take_smallest_of(bytes) {
            Some(block) => block,
            None => Block { hold: runtime.allocate_on(device, bytes)?, bytes },
        };
        let start = block.hold.address();
        let address = start.byte_add(start.addr().next_multiple_of(alignment) - start.addr());
        self.0.lock().insert(address.addr(), block);
        Ok(address)
    }

    /// `in_use_by_stream` keeps the block if work on it may be pending.
    pub fn free(&self, address: usize, in_use_by_stream: Option<&Freed>) -> Result<()> {
        let block = self.0.lock().remove(&address);
        let block =
            block.ok_or_else(|| Error::invalid_argument(format!("this call has not allocated {address:#x}")))?;
        if let Some(freed) = in_use_by_stream {
            freed.0.lock().push(block);
        }
        Ok(())
    }
}
