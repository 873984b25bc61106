//! Which buffers of one step may share memory.

use std::collections::BTreeMap;

use super::fault::{Checked, fault, require};
use super::footprint::{Mode, Use, sorted_runs};
use super::layout::{Address, writable_range};
use crate::plan::{BufferId, Plan};

/// The writes of a step to one buffer. Only a kernel has several: the pieces of a concatenation.
struct Written<'u, 'p> {
    buffer: BufferId,
    end: Address,
    writes: Vec<&'u Use<'p>>,
}

pub fn check(plan: &Plan, uses: &[Use]) -> Checked {
    let overlap = |one, other| fault!(Aliasing, "{} overlaps {}", plan.name_of(one), plan.name_of(other));

    // By their first bytes. No two overlap, so only the last that starts before a buffer's end can overlap it.
    let mut written = BTreeMap::<Address, Written>::new();
    for write in uses.iter().filter(|write| write.mode != Mode::Read) {
        let Some(range) = writable_range(plan, write.buffer) else {
            return Err(fault!(ReadOnly, "it writes {}", plan.name_of(write.buffer)));
        };
        match written.range_mut(..range.end).next_back() {
            Some((_, other)) if other.buffer == write.buffer => other.writes.push(write),
            Some((_, other)) if other.end > range.start => return Err(overlap(write.buffer, other.buffer)),
            _ => _ = written.insert(range.start, Written { buffer: write.buffer, end: range.end, writes: vec![write] }),
        }
    }
    for pieces in written.values().filter(|written| written.writes.len() > 1) {
        require!(are_apart(plan, pieces), Aliasing, "two writes to {} overlap", plan.name_of(pieces.buffer));
    }

    for read in uses.iter().filter(|read| read.mode == Mode::Read) {
        let Some(range) = writable_range(plan, read.buffer) else { continue };
        let Some((&start, other)) = written.range(..range.end).next_back() else { continue };
        let is_in_place = start == range.start && matches!(other.writes[..], [write] if is_same_element(read, write));
        if other.end > range.start && !is_in_place {
            return Err(overlap(read.buffer, other.buffer));
        }
    }
    Ok(())
}

fn is_same_element(load: &Use, store: &Use) -> bool {
    load.index.is_some() && load.index == store.index && load.footprint.element_bytes == store.footprint.element_bytes
}

/// Where there are too many runs to compare, it is only checked that the pieces fit together in the buffer.
fn are_apart(plan: &Plan, pieces: &Written) -> bool {
    let footprints = pieces.writes.iter().map(|write| &write.footprint);
    match sorted_runs(footprints.clone()) {
        Some(runs) => runs.windows(2).all(|pair| pair[0].end <= pair[1].start),
        None => {
            let bytes = footprints.fold(0, |bytes, footprint| footprint.bytes().saturating_add(bytes));
            bytes <= plan.buffers[pieces.buffer.index()].bytes
        }
    }
}
