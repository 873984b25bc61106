//! The one check of a program's size.
//!
//! Rust aborts when an allocation fails, and a few lines can stand for gigabytes: calls multiply, and one op may become
//! a thousand primitives. So each stage that grows with the program tells a [`SizeCheck`] how far it has come. That
//! refuses a program past the limit, and one for which the process could not get the memory that is still to be needed.

use std::cell::Cell;

use pjrt_core::{Error, ErrorCode, Result};

use crate::ir::Rules;

/// The most ops that a program may have, counted as if every call were inlined.
pub const MAX_OPS: usize = 1_000_000;
/// An op with more operands or results than this counts as several.
pub(crate) const ARRAYS_PER_OP: usize = 4;
/// The most ops and primitives that lowering may make, for each op of the limit.
const PRIMITIVES_PER_OP: usize = 5;
/// The memory is tried each time that the count has grown by this much, so never for a small program.
const COUNTS_PER_TRIAL: usize = 4096;
/// A smaller need is no likelier to exhaust the memory than any other call is.
const LEAST_TRIED_BYTES: usize = 4 << 20;
/// Covers what is allocated between two trials, and the allocator's own reserves.
const SPARE_BYTES: usize = 64 << 20;

/// Watches the count of one stage as it grows.
#[derive(Debug)]
pub struct SizeCheck {
    limit: usize,
    unit: &'static str,
    bytes_each: usize,
    next_trial: Cell<usize>,
}

impl SizeCheck {
    /// For a stage that counts ops. `bytes_each` is what it, and the stages up to the next check, may yet allocate for
    /// each op that has been counted.
    pub fn of_ops(rules: Rules, bytes_each: usize) -> Self {
        let limit = match rules {
            Rules::Current => MAX_OPS,
            Rules::FirstRelease => 5_000_000,
        };
        Self { limit, unit: "ops after inlining", bytes_each, next_trial: Cell::new(COUNTS_PER_TRIAL) }
    }

    /// For a stage that counts ops and the primitives that they become.
    pub fn of_primitives(rules: Rules, bytes_each: usize) -> Self {
        let ops = Self::of_ops(rules, bytes_each);
        Self { limit: ops.limit * PRIMITIVES_PER_OP, unit: "ops and primitives after lowering", ..ops }
    }

    /// Fails with INVALID_ARGUMENT if `count` is past the limit, and with RESOURCE_EXHAUSTED if memory is short.
    pub fn check(&self, count: usize) -> Result<()> {
        if count > self.limit {
            let Self { limit, unit, .. } = self;
            return Err(Error::invalid_argument(format!("the program is over the limit of {limit} {unit}")));
        }
        if count < self.next_trial.get() {
            return Ok(());
        }
        self.next_trial.set(count + COUNTS_PER_TRIAL);
        check_memory(count.saturating_mul(self.bytes_each))
    }
}

/// Fails with RESOURCE_EXHAUSTED unless the process could allocate `bytes` more. Nothing is kept or touched.
pub fn check_memory(bytes: usize) -> Result<()> {
    if bytes < LEAST_TRIED_BYTES {
        return Ok(());
    }
    let bytes = bytes.saturating_add(SPARE_BYTES);
    let mut trial = Vec::<u8>::new();
    if trial.try_reserve_exact(bytes).is_err() {
        let message = format!("out of memory: compiling the program may take another {} MiB", bytes >> 20);
        return Err(Error::new(ErrorCode::ResourceExhausted, message));
    }
    // The optimiser may remove an allocation that is not used, and take it to have succeeded.
    std::hint::black_box(trial);
    Ok(())
}
