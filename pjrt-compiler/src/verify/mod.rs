//! Checks a finished plan. Kernels check no bounds, so the memory safety of a launch rests on these rules.
//!
//! | Rule | What holds | File |
//! |---|---|---|
//! | `layout` | Each buffer lies inside its argument, result, constant or the arena | `layout.rs` |
//! | `form` | A step is well formed: its lists match, and its expressions refer to earlier ones | `steps.rs`, `kernel.rs` |
//! | `types` | Operands have the types that their ops take | `types.rs` |
//! | `target` | The backend has agreed to each library op, epilogue and matmul layout | `accepted.rs` |
//! | `range` | Each access lies inside its buffer, and no index wraps | `footprint.rs`, `block_loop.rs` |
//! | `read-only` | No argument or constant is written | `aliasing.rs` |
//! | `aliasing` | What a step writes is apart from all else that it uses, or is updated in place | `aliasing.rs` |
//! | `liveness` | No buffer is read after another has taken its memory, in this iteration or the last | `contents.rs` |
//! | `initialisation` | No byte is read before it is written, and every result is written | `coverage.rs` |
//!
//! The verifier makes one pass over the steps, in near-linear time. It leaves two things to the
//! [checking mode](crate::Checks): whether an index that is known only at run time is in range, and which bytes such
//! indices reach. Of those accesses, and of very finely interleaved ones, it only counts the bytes.

mod accepted;
mod aliasing;
mod block_loop;
mod contents;
mod coverage;
mod fault;
mod footprint;
mod kernel;
mod layout;
mod steps;
mod types;
mod walk;

pub(crate) use fault::StepPath;
pub(crate) use footprint::Mode;
pub(crate) use steps::uses;
pub use walk::verify;
