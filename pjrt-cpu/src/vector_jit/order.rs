//! Orders the expressions of a turn so that few of their values are alive at once.
//!
//! ```text
//! before: c1 = select(m, 1, 2)      after:  c2 = select(m, 3, 4)
//!         c2 = select(m, 3, 4)              t = c2 * x
//!         t = c2 * x                        c1 = select(m, 1, 2)
//!         y = t + c1                        y = t + c1
//! ```

use pjrt_compiler::plan::{ExprId, Kernel};

/// Moves each of `exprs` down to its first user, unless that would keep more values alive. Each comes after its
/// operands, before and after. `takes_register` is false for a value that is read from memory wherever it is used.
pub fn sink(kernel: &Kernel, exprs: &[ExprId], takes_register: impl Fn(ExprId) -> bool) -> Vec<ExprId> {
    let operands = |id: ExprId| kernel.exprs[id.index()].kind.operands();
    let mut is_waiting = vec![false; kernel.exprs.len()];
    let mut waiting_users = vec![0u32; kernel.exprs.len()];
    for &id in exprs {
        is_waiting[id.index()] = true;
        for operand in operands(id) {
            waiting_users[operand.index()] += 1;
        }
    }

    // The order is built from its end. A value is alive once a user of it has been placed.
    let mut is_alive = vec![false; kernel.exprs.len()];
    let mut order = Vec::with_capacity(exprs.len());
    let mut ready = Vec::new();
    for &last in exprs.iter().rev() {
        ready.push(last);
        while let Some(id) = ready.pop() {
            if !std::mem::take(&mut is_waiting[id.index()]) {
                continue;
            }
            order.push(id);
            for operand in operands(id) {
                is_alive[operand.index()] = true;
                waiting_users[operand.index()] -= 1;
            }
            let needs_register = |id: &ExprId| !is_alive[id.index()] && takes_register(*id);
            let new_values = |id: ExprId| operands(id).into_iter().filter(needs_register).count();
            // Those that add no value are pushed last, so that they are placed first.
            for added in [1, 0] {
                for operand in operands(id) {
                    if waiting_users[operand.index()] == 0 && takes_register(operand) && new_values(operand) == added {
                        ready.push(operand);
                    }
                }
            }
        }
    }
    order.reverse();
    order
}
