//! The checking mode: a plan is rewritten so that it tests, as it runs, what the [verifier](crate::verify()) cannot prove.
//!
//! | Before | After | File |
//! |---|---|---|
//! | A step with run-time indices | A kernel that tests them, a branch that fails the launch, and then the step | `indices.rs` |
//! | The step that first writes a buffer | A kernel that fills the buffer with ones, and then the step | `rewrite.rs` |
//! | Temporaries that reuse the arena's bytes | Each has bytes of its own | `temporaries.rs` |
//!
//! The new steps are ordinary ones and the old ones are unchanged, so every backend runs them on its usual engines.

mod checks;
mod indices;
mod rewrite;
mod temporaries;

pub use checks::Checks;
