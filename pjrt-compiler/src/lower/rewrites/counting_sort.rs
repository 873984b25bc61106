//! A sort by one key of 8 or 16 bits moves each element straight to its place.
//!
//! ```text
//! before   k = u32 key(x);  p = i32 argsort(k);  y = x[p]
//! after    k = u8 key(x);   y = counting sort of x by k
//! ```
//!
//! It stores neither wide keys nor positions. The narrow keys are in the same order as the wide ones, and both sorts are
//! stable, so the results are the same.

use crate::graph::Value;
use crate::lower::rewrites::sort_keys::Key;
use crate::plan::{CountingSort, LibraryOp, Scalar};
use crate::rewrite::Rewrite;

/// Each of `parts` with its last dimension in the order of `key`, if the target has such a step.
pub fn sort<'g>(key: Key<'g>, parts: &[Value<'g>]) -> Option<Vec<Value<'g>>> {
    let graph = key.value.graph;
    let types = [Scalar::U8, Scalar::I8, Scalar::U16, Scalar::I16];
    let narrow = types.into_iter().find(|&narrow| key.value.fits(narrow))?;
    let dims = key.value.dims();
    let length = dims[dims.len() - 1];
    let op = |part: &Value| {
        let rows = part.size() / length;
        LibraryOp::CountingSort(CountingSort { rows, length, key: narrow.unsigned(), element: part.scalar() })
    };
    if !graph.allows(Rewrite::CountingSort) || !parts.iter().all(|part| graph.has_library_step(&op(part))) {
        return None;
    }
    let sign = if narrow.is_signed() { 1 << (narrow.bits() - 1) } else { 0 };
    let flipped = if key.is_descending { !sign } else { sign };
    let keys = (key.value.convert(narrow.wide()) ^ flipped).convert(narrow.unsigned());
    Some(parts.iter().map(|part| graph.library_step(op(part), &[keys, *part])[0].reshape(&dims)).collect())
}
