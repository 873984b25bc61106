//! Combines a long row by a kernel, where no precompiled routine does: for narrow types, complex numbers and functions of
//! the program's own.

use std::sync::Arc;

use pjrt_compiler::plan::{Access, Expr, ExprKind, Index, Kernel, Scalar, Scatter, Store};
use pjrt_core::Result;
use smallvec::SmallVec;

use crate::choice;
use crate::compiler::Compiler;
use crate::leaf::Leaf;
use crate::memory::{Context, Location};

/// A scalar loop is done with a shorter row before a kernel has started. It is slower on 16-bit floats.
const SHORTEST_ROW: usize = 64;
const SHORTEST_ROW_OF_SHORT_FLOATS: usize = 8;

pub struct RowKernel {
    /// Its table has a row of each target, and then of each list of updates.
    kernel: Arc<dyn Leaf>,
    /// Of an element of each target.
    element_bytes: Vec<usize>,
}

impl RowKernel {
    /// Whether it is quicker than a scalar loop on rows of so many adjacent elements.
    pub fn pays(scatter: &Scatter, length: usize) -> bool {
        let has_short_floats = scatter.targets.iter().any(|target| matches!(target.scalar, Scalar::BF16 | Scalar::F16));
        length >= if has_short_floats { SHORTEST_ROW_OF_SHORT_FLOATS } else { SHORTEST_ROW }
    }

    pub fn compile(scatter: &Scatter, length: usize, compiler: &mut Compiler) -> Result<Self> {
        let row = |array: usize| Access { buffer: Location::table_entry(array), index: Index::dense(&[length]) };
        let mut kernel = Kernel { extents: vec![length], outer: 1, ..Kernel::default() };
        for expr in &scatter.combine.exprs {
            let kind = match &expr.kind {
                &ExprKind::Parameter(array) => ExprKind::Load(row(array)),
                other => other.clone(),
            };
            kernel.exprs.push(Expr { axes: kernel.axes_of_expr(&kind), kind, scalar: expr.scalar });
        }
        for (target, &value) in scatter.combine.results.iter().enumerate() {
            kernel.stores.push(Store { access: row(target), value });
        }
        let element_bytes = scatter.targets.iter().map(|target| target.scalar.bytes()).collect();
        Ok(Self { kernel: choice::kernel_within_task(kernel, compiler)?, element_bytes })
    }

    /// # Safety
    /// `arrays` are the targets and then the updates, and each of the `rows` has an element of both at which a row starts.
    pub unsafe fn run(&self, context: &Context, arrays: &[*mut u8], rows: &[[usize; 2]]) -> Result<()> {
        let targets = self.element_bytes.len();
        let mut table = SmallVec::<[*mut u8; 4]>::from_slice(arrays);
        for &[target, update] in rows {
            for (i, &bytes) in self.element_bytes.iter().enumerate() {
                table[i] = arrays[i].wrapping_add(target * bytes);
                table[targets + i] = arrays[targets + i].wrapping_add(update * bytes);
            }
            // SAFETY: the kernel touches one row from each address, and the caller promises that those rows exist.
            unsafe { self.kernel.run(&Context { bases: &table, timer: None, ..*context })? };
        }
        Ok(())
    }
}
