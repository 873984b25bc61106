//! A backend that is given a step which it has not agreed to may compute something else without a word.

use super::fault::{Checked, require};
use crate::fuse::rewrites::winograd;
use crate::plan::{Action, Matmul, MatmulAxis};
use crate::target::{MatmulLayout, Target};

pub fn check(target: &dyn Target, action: &Action) -> Checked {
    match action {
        Action::Library(call) => require!(target.takes_library_op(&call.op), Target, "the backend lacks this op"),
        Action::Matmul(matmul) => {
            let takes_layout =
                target.matmul_layout() != MatmulLayout::Blas || is_blas(matmul, target.blas().most_rows_with_table > 0);
            require!(takes_layout, Target, "its arrays are not plain matrices");
            let takes_epilogue = matmul.epilogue.is_none() || target.takes_epilogue(matmul);
            require!(takes_epilogue, Target, "the backend cannot run its epilogue");
            let takes_method = !matmul.is_winograd || winograd::is_allowed(matmul, target);
            require!(takes_method, Target, "it may not run by Winograd's method");
        }
        _ => {}
    }
    Ok(())
}

/// See [`MatmulLayout::Blas`].
fn is_blas(matmul: &Matmul, has_tables: bool) -> bool {
    let Matmul { batch, m, n, k, starts, .. } = matmul;
    let mut elements = 1;
    for axis in n.iter().chain(m).chain(batch.iter().rev()) {
        if axis.out != elements {
            return false;
        }
        elements *= axis.extent as i64;
    }
    [m, n, k].iter().all(|axes| axes.len() <= 1)
        && (has_tables || (batch.len() <= 1 && *starts == [None; 2]))
        && matmul.out_offset == 0
        && is_matrix(m, k, |axis| axis.lhs)
        && is_matrix(k, n, |axis| axis.rhs)
}

fn is_matrix(rows: &[MatmulAxis], columns: &[MatmulAxis], stride: fn(&MatmulAxis) -> i64) -> bool {
    let is_minor = |minor: &[MatmulAxis], major: &[MatmulAxis]| {
        let extent = MatmulAxis::count(minor) as i64;
        minor.iter().all(|axis| stride(axis) == 1) && major.iter().all(|axis| stride(axis) >= extent)
    };
    is_minor(rows, columns) || is_minor(columns, rows)
}
