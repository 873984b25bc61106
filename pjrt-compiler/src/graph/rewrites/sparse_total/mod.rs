//! Adding an array that is nearly all zeros, as the gradient of a lookup or a slice is, touches only its other elements.
//!
//! ```text
//! before   y = x + scatter_add(zeros, rows, g)
//! after    y = x;  y[rows] = x[rows] + scatter_add(zeros, rows, g)[rows]
//! ```
//!
//! The term may be any sum of such arrays, scaled by constants. Its own ops are applied in their own order to the elements
//! that it touches, so those round as before. Adding 0 to the others changes nothing but -0, and one pass of `x + 0` does
//! that for a whole chain of sums. For a loop's running total that pass comes before the loop.
//!
//! Only the sign of a zero can differ: where every term of a chain is -0, and where a loop's first iteration reads a -0 of
//! the total.

mod term;
mod windows;

use term::Term;

use crate::graph::builder::Value;
use crate::graph::index::IndexMap;
use crate::graph::node::{Kind, NodeId};
use crate::plan::Op;
use crate::rewrite::Rewrite;

/// A smaller array is as quick to add whole.
const LEAST_ELEMENTS: usize = 512;
/// A term is sparse if it has this many elements for each that is written.
const SPARSITY: usize = 8;
/// The same, if it is one piece and the other operand is sparse too: that saves an array for each term.
const SPARSITY_AMONG_PIECES: usize = 2;

/// What the result of this rewrite stands for: `dense op term`.
#[derive(Clone, Copy)]
pub(in crate::graph) struct SparseSum {
    op: Op,
    dense: NodeId,
    term: NodeId,
    /// Whether adding 0 to the result would change nothing.
    lacks_negative_zero: bool,
}

impl<'g> Value<'g> {
    /// `self + other` or `self - other`, rounded to their type, if one is sparse.
    pub fn sparse_sum(self, op: Op, other: Self) -> Option<Self> {
        let config = &self.graph.config;
        let size = self.size();
        let pays = size >= LEAST_ELEMENTS && config.target.extra_steps_pay(Rewrite::SparseTotal, size);
        if !pays || !config.allows(Rewrite::SparseTotal) {
            return None;
        }
        let mut sides = [(self, Term::of(self)), (other, Term::of(other))];
        // A long sum stays where it is, and takes the shorter one.
        let writes = |side: &(Self, Option<Term>)| side.1.as_ref().map_or(usize::MAX, |term| term.writes().len());
        if op == Op::Add && writes(&sides[0]) < writes(&sides[1]) {
            sides.swap(0, 1);
        }
        let [(dense, as_term), (sparse, term)] = sides;
        let term = term?;
        let is_among_pieces = as_term.is_some() || dense.as_sparse_sum().is_some();
        let least_size = match term.only_update() {
            Some(update) if is_among_pieces => update.operand(1).size() * SPARSITY_AMONG_PIECES,
            Some(update) => update.operand(1).size() * SPARSITY,
            None => windows::cost(&term).saturating_mul(SPARSITY),
        };
        (size >= least_size).then(|| dense.with_term(op, sparse, &term, dense.lacks_negative_zero()))
    }

    /// This next value of a loop's `total` without the pass for -0, if it only adds sparse terms and needs that pass.
    /// The total must then start [without -0](Self::without_negative_zero).
    pub(in crate::graph) fn as_running_total(self, total: Self) -> Option<Self> {
        let last = self.as_sparse_sum().filter(|last| last.lacks_negative_zero && self.scalar().is_float())?;
        let sums: Vec<_> =
            std::iter::successors(Some(last), |sum| self.graph.value(sum.dense).as_sparse_sum()).collect();
        if sums.last()?.dense != total.id {
            return None;
        }
        let mut next = total;
        for sum in sums.iter().rev() {
            let sparse = self.graph.value(sum.term);
            next = next.with_term(sum.op, sparse, &Term::of(sparse)?, true);
        }
        Some(next)
    }

    /// `self + 0`.
    pub(in crate::graph) fn without_negative_zero(self) -> Self {
        if self.lacks_negative_zero() { self } else { self.rounded(Op::Add, self.filled(0)) }
    }

    fn lacks_negative_zero(self) -> bool {
        !self.scalar().is_float()
            || self.as_splat() == Some(0)
            || self.as_sparse_sum().is_some_and(|sum| sum.lacks_negative_zero)
    }

    fn as_sparse_sum(self) -> Option<SparseSum> {
        self.graph.state.borrow().sparse_sums.get(&self.id).copied()
    }

    /// An op on two arrays of any one type.
    fn rounded(self, op: Op, other: Self) -> Self {
        let wide = self.scalar().wide();
        self.convert(wide).binary(op, other.convert(wide)).convert(self.scalar())
    }

    /// `self op sparse`, where `term` describes `sparse`.
    fn with_term(self, op: Op, sparse: Self, term: &Term<'g>, lacks_negative_zero: bool) -> Self {
        let clears_signs = term.background().is_sign_positive() == (op == Op::Add);
        let sum = if lacks_negative_zero || !clears_signs {
            self.write_sums(self, op, term)
        } else if let Some(own) = Term::of(self).filter(|own| own.only_update().is_some()) {
            let base = self.filled(0).write_sums(self.filled(0), Op::Add, &own);
            base.write_sums(base, op, term)
        } else {
            self.without_negative_zero().write_sums(self, op, term)
        };
        let lacks_negative_zero = lacks_negative_zero || clears_signs;
        let meaning = SparseSum { op, dense: self.id, term: sparse.id, lacks_negative_zero };
        // A node from an outer scope would outlive what it stands for.
        if sum.id > self.id.max(sparse.id) {
            self.graph.state.borrow_mut().sparse_sums.insert(sum.id, meaning);
        }
        sum
    }

    /// This array with `old op term` in the elements that the term touches.
    fn write_sums(self, old: Self, op: Op, term: &Term<'g>) -> Self {
        let Some(update) = term.only_update() else { return windows::write_sums(self, old, op, term) };
        let Kind::Update(map) = update.kind() else { unreachable!("an update") };
        let mut operands = update.operands();
        let piece = operands[1];
        let old = if let Some(bits) = old.as_splat() {
            self.graph.splat(self.scalar(), bits, &piece.dims())
        } else {
            // The dynamic values of a view are its operands from 1 on, and those of an update from 2 on.
            let read = Kind::View(map.after(&IndexMap::identity(piece.rank()), |value| value - 1));
            self.graph.add(read, &[&[old], &operands[2..]].concat(), self.scalar(), &piece.dims())
        };
        operands[0] = self.writable();
        operands[1] = old.rounded(op, term.evaluate(&mut |_| piece));
        self.graph.add(Kind::Update(map), &operands, self.scalar(), &self.dims())
    }
}
