//! Adding an array that is nearly all zeros, as the gradient of a lookup or a slice is, touches only its other elements.
//!
//! ```text
//! before   y = x + scatter_add(zeros, rows, g)
//! after    y = x;  y[rows] = x[rows] + scatter_add(zeros, rows, g)[rows]
//! ```
//!
//! The term may be any sum of such arrays, scaled by constants. Its own ops are applied in their own order to the elements
//! that it touches, so those round as before. Adding 0 to the others changes nothing but -0. So `x + 0` is still computed
//! wherever `x` may hold a -0: everywhere at the start of a chain of sums, and then only where the last term wrote. A loop's
//! running total can hold a -0 only if it starts with one, which is tested before the loop.

pub(in crate::graph) mod sum;
mod term;
mod windows;

use sum::{NegativeZeros, SparseSum};
use term::Term;
use windows::Runs;

use crate::graph::builder::Value;
use crate::graph::index::IndexMap;
use crate::graph::node::Kind;
use crate::plan::{Op, Scalar};
use crate::rewrite::Rewrite;

/// A smaller array is as quick to add whole.
const LEAST_ELEMENTS: usize = 512;
/// A term is sparse if it has this many elements for each that is written.
const SPARSITY: usize = 8;
/// The same, if it is one piece and the other operand is sparse too: that saves an array for each term.
const SPARSITY_AMONG_PIECES: usize = 2;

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
        term.is_sparse(size, is_among_pieces).then(|| dense.with_term(op, sparse, &term, dense.negative_zeros()))
    }

    /// This next value of a loop's `total` with no pass over all of it, if it only adds sparse terms and needs that pass.
    pub(in crate::graph) fn as_running_total(self, total: Self, initial: Self) -> Option<Self> {
        let last = self.as_sparse_sum().filter(|last| matches!(last.negative_zeros, NegativeZeros::Within(_)))?;
        let sums: Vec<_> =
            std::iter::successors(Some(last), |sum| self.graph.value(sum.dense).as_sparse_sum()).collect();
        if sums.last()?.dense != total.id {
            return None;
        }
        let mut negative_zeros = initial.negative_zeros();
        if negative_zeros != NegativeZeros::Nowhere {
            let bits = initial.convert(initial.scalar().wide()).bits();
            let is_negative_zero = bits.eq(1 << (bits.scalar().bits() - 1));
            negative_zeros = NegativeZeros::If(is_negative_zero.reduce(Op::Or, 0).id);
        }
        let mut next = total;
        for sum in sums.iter().rev() {
            let sparse = self.graph.value(sum.term);
            next = next.with_term(sum.op, sparse, &Term::of(sparse)?, negative_zeros);
            negative_zeros = next.negative_zeros();
        }
        Some(next)
    }

    fn negative_zeros(self) -> NegativeZeros {
        if !self.scalar().is_float() || self.as_splat() == Some(0) {
            NegativeZeros::Nowhere
        } else if let Some(sum) = self.as_sparse_sum() {
            sum.negative_zeros
        } else if Term::of(self)
            .is_some_and(|term| term.background().is_sign_positive() && term.is_sparse(self.size(), true))
        {
            NegativeZeros::Within(self.id)
        } else {
            NegativeZeros::Anywhere
        }
    }

    /// `self + 0`.
    fn without(self, negative_zeros: NegativeZeros) -> Self {
        let plus_zero = |array: Self| array.rounded(Op::Add, array.filled(0));
        let graph = self.graph;
        match negative_zeros {
            NegativeZeros::Nowhere => self,
            NegativeZeros::Within(sparse) => match Term::of(graph.value(sparse)).as_ref().map(Places::of) {
                Some(places) => places.write(self, plus_zero(places.read(self))),
                None => plus_zero(self),
            },
            NegativeZeros::If(has_any) => {
                // Without the barrier the branch would share the program's own `self + 0`, which is outside it.
                let branch = |index| Ok(vec![if index == 0 { self } else { plus_zero(graph.barrier(&[self])[0]) }]);
                graph.case(graph.value(has_any).convert(Scalar::I32), 2, branch).expect("neither branch fails")[0]
            }
            NegativeZeros::Anywhere => plus_zero(self),
        }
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
    fn with_term(self, op: Op, sparse: Self, term: &Term<'g>, mut negative_zeros: NegativeZeros) -> Self {
        let places = Places::of(term);
        let sums = places.read(self).rounded(op, places.elements(term));
        let mut base = self;
        let clears_signs = term.background().is_sign_positive() == (op == Op::Add);
        if clears_signs && negative_zeros != NegativeZeros::Nowhere {
            base = self.without(negative_zeros);
            negative_zeros = NegativeZeros::Within(sparse.id);
        }
        let sum = places.write(base, sums);
        // A node from an outer scope would outlive what it stands for.
        if sum.id > self.id.max(sparse.id) {
            let meaning = SparseSum { op, dense: self.id, term: sparse.id, negative_zeros };
            self.graph.state.borrow_mut().sparse_sums.insert(sum.id, meaning);
        }
        sum
    }
}

/// The elements that a term touches.
enum Places<'g> {
    /// Those of this update's piece.
    Piece(Value<'g>),
    Runs(Runs<'g>),
}

impl<'g> Places<'g> {
    fn of(term: &Term<'g>) -> Self {
        term.only_update().map_or_else(|| Self::Runs(Runs::of(term)), Self::Piece)
    }

    /// The term's own elements.
    fn elements(&self, term: &Term<'g>) -> Value<'g> {
        match self {
            Self::Piece(update) => term.evaluate(&mut |_| update.operand(1)),
            Self::Runs(runs) => runs.elements(term),
        }
    }

    fn read(&self, array: Value<'g>) -> Value<'g> {
        let update = match self {
            Self::Piece(update) => update,
            Self::Runs(runs) => return runs.read(array),
        };
        let Kind::Update(map) = update.kind() else { unreachable!("an update") };
        let operands = update.operands();
        let dims = operands[1].dims();
        if let Some(bits) = array.as_splat() {
            return array.graph.splat(array.scalar(), bits, &dims);
        }
        // The dynamic values of a view are its operands from 1 on, and those of an update from 2 on.
        let read = Kind::View(map.after(&IndexMap::identity(dims.len()), |value| value - 1));
        array.graph.add(read, &[&[array], &operands[2..]].concat(), array.scalar(), &dims)
    }

    fn write(&self, array: Value<'g>, elements: Value<'g>) -> Value<'g> {
        match self {
            Self::Piece(update) => {
                let operands = [&[array.writable(), elements], &update.operands()[2..]].concat();
                array.graph.add(update.kind(), &operands, array.scalar(), &array.dims())
            }
            Self::Runs(runs) => runs.write(array, elements),
        }
    }
}

impl Term<'_> {
    /// Whether it pays to add the term by its writes to an array of this `size`.
    fn is_sparse(&self, size: usize, is_among_pieces: bool) -> bool {
        size >= match self.only_update() {
            Some(update) if is_among_pieces => update.operand(1).size() * SPARSITY_AMONG_PIECES,
            Some(update) => update.operand(1).size() * SPARSITY,
            None => windows::cost(self).saturating_mul(SPARSITY),
        }
    }
}
