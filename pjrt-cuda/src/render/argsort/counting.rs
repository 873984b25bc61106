//! Short rows, in which an item finds its place by counting those before it. That needs no shared memory.

use pjrt_compiler::plan::{Argsort, Scalar};

use crate::render::Renderer;
use crate::render::source::Signature;

const LONGEST_ROW: usize = 128;

/// A comparator may be inconsistent, and two items would then take one place.
pub(in crate::render) fn can_count(order: &Argsort) -> bool {
    order.comparator.is_none() && order.length <= LONGEST_ROW
}

impl Renderer<'_> {
    /// The number of items, and statements that put item `i` in its place.
    pub(in crate::render) fn place_item(&self, order: &Argsort, signature: &mut Signature) -> (usize, String) {
        let (&Argsort { rows, length, keep, .. }, keys) = (order, order.keys[0]);
        let [own, other] = ["i", "i - position + k"].map(|at| signature.load(self.place(keys.buffer), keys.scalar, at));
        let store = signature.store(
            self.place(order.positions),
            Scalar::U32,
            &format!("i / {length} * {keep} + rank"),
            "position",
        );
        let body = format!(
            "const u32 position = i % {length};\nconst {0} key = {own};\nu32 rank = 0;\n\
             for (u32 k = 0; k < {length}; k++) {{\n\
             const {0} other = {other};\nrank += other < key || (other == key && k < position);\n\
             }}\nif (rank < {keep}) {store}\n",
            keys.scalar
        );
        (rows * length, body)
    }
}
