//! A `real_dynamic_slice` whose start is known only at run time, but whose limit is that start plus known sizes.
//!
//! This is how JAX writes a `dynamic_slice` of symbolic sizes, and so it becomes one again.

use pjrt_core::{Result, Shape};

use super::depends_on_data;
use crate::fault::ensure;
use crate::ir::{Attribute, Attributes, BinaryOp, Op, OpKind, ValueId};
use crate::read::lower::{Draft, Lowering};

/// A sum of two vectors of integers.
#[derive(Clone, Copy)]
pub(super) struct Offset {
    unknown: ValueId,
    known: ValueId,
}

impl Lowering<'_> {
    pub(in crate::read::lower) fn note_offset(&mut self, op: &Op) {
        let (OpKind::Binary(BinaryOp::Add), &[a, b], &[sum]) = (&op.kind, &op.operands[..], &op.results[..]) else {
            return;
        };
        let offset = match (self.known(a), self.known(b)) {
            (None, Some(_)) => Offset { unknown: a, known: b },
            (Some(_), None) => Offset { unknown: b, known: a },
            _ => return,
        };
        if let Some(specialisation) = &mut self.specialisation {
            specialisation.offsets.insert(sum, offset);
        }
    }

    /// Rewrites the op as a `dynamic_slice`.
    pub(super) fn slice_of_known_sizes(&mut self, op: &mut Draft) -> Result<()> {
        ensure!(op.operands.len() == 4, "expected 4 operands, but got {}", op.operands.len());
        let start = op.operands[1];
        let offset = self.state().offsets.get(&op.operands[2]).copied().filter(|offset| offset.unknown == start);
        let has_unit_strides = self.known_list(op, 3)?.is_some_and(|strides| strides.iter().all(|&stride| stride == 1));
        let offset = offset.filter(|_| has_unit_strides).ok_or_else(|| depends_on_data("the size of the slice"))?;
        let sizes = self.known_integers(offset.known, "the size of the slice")?;
        let starts = self.operand(op, 1)?.clone();
        ensure!(starts.dims() == [sizes.len()], "expected one start for each dimension, but got {starts}");
        op.operands.truncate(1);
        for d in 0..sizes.len() {
            let entry = OpKind::Slice { start: vec![d], limit: vec![d + 1], strides: vec![1] };
            let entry = self.emit(op, entry, vec![start], Shape::new(starts.element(), [1])?);
            let scalar = self.emit(op, OpKind::Reshape, vec![entry], Shape::scalar(starts.element()));
            op.operands.push(scalar);
        }
        op.name = "dynamic_slice";
        op.attributes = Attributes(vec![("slice_sizes".to_owned(), Attribute::integers(sizes))]);
        Ok(())
    }
}
