//! Where buffers lie, and which of them share memory.

use pjrt_core::Shape;

use super::fault::{Checked, require};
use crate::plan::{BufferId, Place, Plan};

/// Every target aligns the arena's buffers at least this much.
const LEAST_ALIGNMENT: usize = 16;
const IDS_BYTES: usize = 8;

/// A byte of the memory that a plan may write.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Address {
    Arena(usize),
    Result { result: usize, byte: usize },
}

/// The memory of a buffer, unless it is read-only.
pub fn writable_range(plan: &Plan, buffer: BufferId) -> Option<std::ops::Range<Address>> {
    let bytes = plan.buffers[buffer.index()].bytes;
    match plan.place(buffer) {
        Place::Arena(start) => Some(Address::Arena(start)..Address::Arena(start + bytes)),
        Place::Result(result) => Some(Address::Result { result, byte: 0 }..Address::Result { result, byte: bytes }),
        Place::Argument(_) | Place::Constant(_) | Place::Ids => None,
    }
}

/// The results come first among the buffers, and each alias pairs arrays of one size.
pub fn check_signature(plan: &Plan) -> Checked {
    for (result, shape) in plan.results.iter().enumerate() {
        let buffer = plan.buffers.get(result).map(|buffer| (buffer.place, buffer.bytes));
        let expected = (Place::Result(result), shape.device_bytes());
        require!(buffer == Some(expected), Layout, "buffer {result} is not result {result}");
    }
    let mut is_taken = vec![false; plan.results.len()];
    for &(parameter, result) in &plan.aliases {
        let parameter_bytes = plan.parameters.get(parameter).map(Shape::device_bytes);
        let fits = plan.results.get(result).is_some_and(|shape| Some(shape.device_bytes()) == parameter_bytes);
        require!(fits && !is_taken[result], Layout, "argument {parameter} cannot share memory with result {result}");
        is_taken[result] = true;
    }
    Ok(())
}

/// `is_donated` has an entry per parameter.
pub fn check_buffer(plan: &Plan, id: BufferId, is_donated: &[bool]) -> Checked {
    require!(id.index() < plan.buffers.len(), Layout, "there is no buffer {}", id.0);
    let bytes = plan.buffers[id.index()].bytes;
    let room = match plan.place(id) {
        Place::Argument(parameter) => {
            let is_donated = is_donated.get(parameter) == Some(&true);
            require!(!is_donated, Layout, "argument {parameter} is donated, so it must go by its result's name");
            plan.parameters.get(parameter).map(Shape::device_bytes)
        }
        Place::Result(result) => plan.results.get(result).map(Shape::device_bytes),
        Place::Constant(constant) => plan.constants.get(constant).map(|constant| constant.len()),
        Place::Ids => Some(IDS_BYTES),
        Place::Arena(start) => {
            require!(start.is_multiple_of(LEAST_ALIGNMENT), Layout, "{} is not aligned", plan.name_of(id));
            plan.arena_bytes.checked_sub(start)
        }
    };
    require!(room.is_some_and(|room| bytes <= room), Layout, "there is no room for {}", plan.name_of(id));
    Ok(())
}
