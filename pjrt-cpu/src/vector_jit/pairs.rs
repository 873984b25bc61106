//! Two stores whose lanes alternate in memory, as the parts of complex numbers do, are written as whole vectors.

use pjrt_compiler::plan::{Kernel, Store};

/// Whether each element of `second` lies just after that of `first`, and together they leave no gap along `axis`.
pub fn interleave(kernel: &Kernel, first: &Store, second: &Store, axis: usize) -> bool {
    let (one, other) = (&first.access.index, &second.access.index);
    let scalar = kernel.exprs[first.value.index()].scalar;
    first.access.buffer == second.access.buffer
        && scalar == kernel.exprs[second.value.index()].scalar
        && scalar.bytes() >= 4
        && one.strides[axis] == 2
        && one.strides == other.strides
        && one.offset + 1 == other.offset
        && one.terms.is_empty()
        && other.terms.is_empty()
}

/// Whether the store at `position` interleaves with the one before it or after it.
pub fn is_paired(kernel: &Kernel, position: usize, axis: usize) -> bool {
    let nearby = &kernel.stores[position.saturating_sub(1)..kernel.stores.len().min(position + 2)];
    nearby.windows(2).any(|pair| interleave(kernel, &pair[0], &pair[1], axis))
}
