//! Loads, stores and positions. A tile whose columns are adjacent in a buffer is used where it lies.

use pjrt_compiler::plan::{Access, Axes, ExprId, ExprKind, Index, Scalar};

use super::builder::{Builder, extent};
use crate::tiles::instruction::{Affine, Instruction, SlotId, Stepped, Term};
use crate::tiles::program::Home;
use crate::tiles::tiling::Span;

fn affine(index: &Index, scale: i64) -> Affine {
    let steps =
        index.strides.iter().enumerate().filter(|step| *step.1 != 0).map(|(axis, stride)| (axis, stride * scale));
    Affine { first: index.offset * scale, steps: steps.collect() }
}

impl Builder<'_, '_> {
    /// The elements from one row to the next as other instructions see it, and from one element to the next for an
    /// instruction of `span`.
    fn steps(&self, index: &Index, span: Span) -> (i64, i64) {
        let [row, column] =
            [self.tiling.row, self.tiling.column].map(|axis| axis.map_or(0, |axis| index.strides[axis]));
        (row, [1, row, column, column][span as usize])
    }

    /// Whether a store writes adjacent elements.
    fn is_dense(&self, index: &Index) -> bool {
        self.steps(index, self.tiling.span(index.strided_axes())).1 == 1
    }

    /// Whether a load needs no copy.
    fn is_view(&self, id: ExprId, index: &Index) -> bool {
        self.steps(index, self.span(id)).1 == 1 && index.terms.iter().all(|term| self.span(term.0) == Span::Neither)
    }

    pub(super) fn choose_direct_stores(&mut self) {
        for (number, store) in self.kernel.stores.iter().enumerate().filter(|_| !self.is_in_place) {
            let (value, index) = (self.expr(store.value), &store.access.index);
            let is_computed = match &value.kind {
                ExprKind::Load(access) => !self.is_view(store.value, &access.index),
                kind => matches!(kind, ExprKind::Apply(..) | ExprKind::Position(_)),
            };
            // Terms come first only if they use no reduction, and are not the value.
            let is_located_early =
                index.terms.is_empty() || self.kernel.inner_axes() == Axes::default() && value.axes != Axes::default();
            if is_computed && is_located_early && value.axes == index.strided_axes() && self.is_dense(index) {
                self.written_by[store.value.index()] = Some(number);
            }
        }
    }

    /// A slot at the tile's first element, leaving out the terms that vary within the tile.
    pub(super) fn locate(&mut self, access: &Access, scalar: Scalar, span: Span) -> SlotId {
        let (index, size) = (&access.index, scalar.bytes() as i64);
        let slot = self.add_slot(Home::Located, (self.steps(index, span).0 * size) as isize);
        let mut terms = Vec::new();
        for &(term, factor) in &index.terms {
            if self.span(term) == Span::Neither {
                terms.push(Term {
                    slot: self.slot(term),
                    is_64_bit: self.expr(term).scalar.bytes() == 8,
                    bytes: factor * size,
                });
            }
        }
        self.instructions.push(Instruction::Locate {
            slot,
            buffer: self.compiler.location(access.buffer),
            bytes: affine(index, size),
            terms,
        });
        slot
    }

    pub(super) fn copy(&mut self, span: Span, scalar: Scalar, out: Stepped, from: Stepped) {
        let routine = pjrt_simd::copier(self.compiler.settings.isa, scalar.bytes());
        self.instructions.push(Instruction::Move { routine, extent: extent(span), out, from });
    }

    /// A computed value as the source of a copy of `span`.
    pub(super) fn source(&mut self, id: ExprId, span: Span) -> Stepped {
        (self.slot(id), if self.repeats(id, span) { 0 } else { self.expr(id).scalar.bytes() as isize })
    }

    pub(super) fn load(&mut self, id: ExprId, access: &Access) {
        let (scalar, span) = (self.expr(id).scalar, self.span(id));
        let size = scalar.bytes() as isize;
        let from = (self.locate(access, scalar, span), self.steps(&access.index, span).1 as isize * size);
        if self.is_view(id, &access.index) {
            self.slots[id.index()] = Some(from.0);
            return;
        }
        let out = (self.destination(id), size);
        let Some(&(term, factor)) = access.index.terms.iter().find(|term| self.span(term.0) != Span::Neither) else {
            return self.copy(span, scalar, out, from);
        };
        let routine = pjrt_simd::gatherer(self.compiler.settings.isa, scalar.bytes(), self.expr(term).scalar);
        let indices = (self.slot(term), self.repeats(term, span));
        self.instructions.push(Instruction::Gather {
            routine,
            extent: extent(span),
            out,
            from,
            indices,
            factor: factor as isize * size,
        });
    }

    pub(super) fn position(&mut self, id: ExprId, index: &Index) {
        let (span, routine) = (self.span(id), pjrt_simd::ramp(self.compiler.settings.isa, self.expr(id).scalar));
        let ((row_step, column_step), out) = (self.steps(index, span), self.destination(id));
        self.instructions.push(Instruction::Ramp {
            routine,
            extent: extent(span),
            out,
            value: affine(index, 1),
            row_step,
            column_step,
        });
    }

    /// Copies out the values that were not computed in place.
    pub(super) fn store_all(&mut self, stores: &[usize]) {
        let mut copies = Vec::new();
        for &number in stores {
            let store = &self.kernel.stores[number];
            let (id, scalar) = (store.value, self.expr(store.value).scalar);
            if self.written_by[id.index()] == Some(number) {
                continue;
            }
            let (span, size) = (self.tiling.span(store.access.index.strided_axes()), scalar.bytes() as isize);
            let mut from = self.source(id, span);
            // A store may be about to overwrite it.
            if self.is_in_place && matches!(self.program.slots[from.0].home, Home::Located) {
                let saved = (self.scratch(span, scalar), size);
                self.copy(span, scalar, saved, from);
                from = saved;
            }
            let out =
                (self.locate(&store.access, scalar, span), self.steps(&store.access.index, span).1 as isize * size);
            copies.push((span, scalar, out, from));
        }
        copies.into_iter().for_each(|(span, scalar, out, from)| self.copy(span, scalar, out, from));
    }
}
