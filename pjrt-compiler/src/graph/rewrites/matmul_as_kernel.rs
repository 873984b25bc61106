//! A matmul that is too small or too thin for a step of its own becomes part of a fused kernel.
//!
//! ```text
//! before   y = matmul(f(x), w)
//! after    y[i, j] = reduce add over k of f(x[i, k]) × w[k, j]
//! ```
//!
//! The target says which ones. The two forms sum the same terms in different orders, so the last bits may differ.

use crate::graph::builder::Builder;
use crate::rewrite::Rewrite;
use crate::target::{MatmulForm, MatmulQuery, OperandTypes};

impl Builder {
    /// `suits_a_kernel` is what lowering knows from the layout of the operands.
    pub(in crate::graph) fn matmul_form(&self, query: &MatmulQuery, suits_a_kernel: bool) -> MatmulForm {
        let is_allowed = self.allows(Rewrite::MatmulAsKernel);
        match self.config.target.matmul_form(query) {
            _ if is_allowed && suits_a_kernel => MatmulForm::Kernel,
            MatmulForm::Kernel if !is_allowed => {
                MatmulForm::Step { operands: OperandTypes::Wide, wants_contiguous_rhs: false }
            }
            form => form,
        }
    }
}
