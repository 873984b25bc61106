//! The books of a backend's memory: what is allocated, what work uses it, and what was done wrong.

use std::collections::{BTreeMap, VecDeque};

use pjrt_core::{ALIGNMENT, DevicePtr};

/// Freed allocations are kept from the backend for a while, so that a late use of one is recognised and harmless.
const QUARANTINED_COUNT: usize = 64;
const QUARANTINED_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    pub memory: usize,
    pub address: DevicePtr,
    pub bytes: usize,
}

/// Bytes that a copy or launch touches.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub address: DevicePtr,
    pub bytes: usize,
    pub is_written: bool,
}

impl Span {
    pub fn conflicts_with(&self, other: &Self) -> bool {
        let end = self.address.byte_add(self.bytes).min(other.address.byte_add(other.bytes));
        (self.is_written || other.is_written) && self.address.max(other.address) < end
    }
}

struct Entry {
    block: Block,
    users: usize,
    is_freed: bool,
}

/// Blocks are found by address alone, as on every device with unified addressing.
#[derive(Default)]
pub struct Ledger {
    entries: BTreeMap<DevicePtr, Entry>,
    quarantine: VecDeque<DevicePtr>,
    live: usize,
    violation: Option<String>,
}

impl Ledger {
    /// The first thing that went wrong.
    pub fn violation(&self) -> Option<&str> {
        self.violation.as_deref()
    }

    pub fn report(&mut self, seen: String) {
        self.violation.get_or_insert(seen);
    }

    pub fn live_allocations(&self) -> usize {
        self.live
    }

    /// The last block that has a byte in the range.
    fn overlapping(&mut self, address: DevicePtr, bytes: usize) -> Option<&mut Entry> {
        let (_, entry) = self.entries.range_mut(..address.byte_add(bytes)).next_back()?;
        (bytes > 0 && entry.block.address.byte_add(entry.block.bytes) > address).then_some(entry)
    }

    pub fn allocated(&mut self, block: Block) -> Result<(), String> {
        if block.address.as_ptr().is_null() || !block.address.addr().is_multiple_of(ALIGNMENT) {
            return Err(format!("misaligned allocation: the backend gave {block:?}"));
        }
        if let Some(other) = self.overlapping(block.address, block.bytes) {
            return Err(format!("overlapping allocations: the backend gave {block:?} over {:?}", other.block));
        }
        self.entries.insert(block.address, Entry { block, users: 0, is_freed: false });
        self.live += 1;
        Ok(())
    }

    /// Records a free, and gives the block that the backend should really free now, if any.
    pub fn freed(&mut self, block: Block) -> Result<Option<Block>, String> {
        let entry = self.entries.get_mut(&block.address).filter(|entry| !entry.is_freed);
        let entry = entry.ok_or_else(|| format!("double free: {block:?} is not a live allocation"))?;
        if entry.block != block {
            return Err(format!("mismatched free: {:?} was freed as {block:?}", entry.block));
        }
        if entry.users > 0 {
            return Err(format!("early free: {block:?} was freed while work was using it"));
        }
        entry.is_freed = true;
        self.live -= 1;
        let leaving = if block.bytes > QUARANTINED_BYTES {
            Some(block.address)
        } else {
            self.quarantine.push_back(block.address);
            if self.quarantine.len() > QUARANTINED_COUNT { self.quarantine.pop_front() } else { None }
        };
        Ok(leaving.and_then(|address| self.entries.remove(&address)).map(|entry| entry.block))
    }

    /// Empties the quarantine, once the backend has no more users.
    pub fn close(&mut self) -> Vec<Block> {
        if self.live > 0 {
            self.report(format!("leaked {} allocations: they outlived their backend", self.live));
        }
        self.quarantine.drain(..).filter_map(|address| self.entries.remove(&address)).map(|entry| entry.block).collect()
    }

    /// Marks blocks as used by one piece of work, and gives their addresses. Other memory is a view or the host's.
    pub fn start_using(&mut self, spans: &[Span]) -> Result<Vec<DevicePtr>, String> {
        let mut used = Vec::new();
        for &Span { address, bytes, .. } in spans {
            let Some(&mut Entry { block, is_freed, .. }) = self.overlapping(address, bytes) else { continue };
            if is_freed {
                return Err(format!("use after free: work was given {block:?}"));
            }
            if address < block.address || address.byte_add(bytes) > block.address.byte_add(block.bytes) {
                return Err(format!("out of bounds: work was given {bytes} bytes at {address:?}, beyond {block:?}"));
            }
            used.push(block.address);
        }
        self.each(&used, |entry| entry.users += 1);
        Ok(used)
    }

    pub fn stop_using(&mut self, used: &[DevicePtr]) {
        self.each(used, |entry| entry.users -= 1);
    }

    fn each(&mut self, addresses: &[DevicePtr], change: impl Fn(&mut Entry)) {
        for address in addresses {
            self.entries.get_mut(address).map(&change);
        }
    }
}
