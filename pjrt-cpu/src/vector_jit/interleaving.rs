//! Stores whose lanes alternate in memory are written together, as whole vectors. So are the parts of complex numbers, the
//! coordinates of points and the channels of pixels.

use pjrt_compiler::plan::{Kernel, Store};

use super::x86::can_interleave;

/// How many of the first `stores` fill each other's gaps along `axis`. It is 1 if the first is on its own.
pub fn group<'a>(kernel: &Kernel, mut stores: impl Iterator<Item = &'a Store>, axis: usize) -> usize {
    let first = stores.next().expect("there is a store");
    let index = &first.access.index;
    let scalar = |store: &Store| kernel.exprs[store.value.index()].scalar;
    let count = usize::try_from(index.strides[axis]).unwrap_or(0);
    let is_member = |(number, store): &(i64, &Store)| {
        let own = &store.access.index;
        store.access.buffer == first.access.buffer
            && scalar(store) == scalar(first)
            && own.strides == index.strides
            && own.offset == index.offset + number
            && own.terms == index.terms
    };
    let fits = can_interleave(scalar(first), count) && index.terms.is_empty();
    if fits && (1..count as i64).zip(stores).filter(is_member).count() == count - 1 { count } else { 1 }
}

/// Whether the store at `position` is in a group.
pub fn is_grouped(kernel: &Kernel, position: usize, axis: usize) -> bool {
    let count = usize::try_from(kernel.stores[position].access.index.strides[axis]).unwrap_or(0);
    let mut firsts = (position + 1).saturating_sub(count)..=position;
    can_interleave(kernel.exprs[kernel.stores[position].value.index()].scalar, count)
        && firsts.any(|first| group(kernel, kernel.stores[first..].iter(), axis) == count)
}
