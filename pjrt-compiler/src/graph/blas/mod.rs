//! Matmuls for a target whose step takes only [plain matrices](crate::MatmulLayout::Blas).
//!
//! | File | Job |
//! |---|---|
//! | `matrices.rs` | Makes each operand a batch of matrices, in place if it can, and pads odd sizes |
//! | `pieces.rs` | Cuts a convolution whose patches would be too large |
//! | `thin.rs` | Avoids copying the large operand of a matmul with few rows, as in decoding |
//! | `widening.rs` | The same, for an operand that is computed from narrower numbers |

mod matrices;
mod pieces;
mod thin;
mod widening;
