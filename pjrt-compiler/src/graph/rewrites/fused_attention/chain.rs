//! One pass over the scores, as terms over named axes. It has no views or reshapes, and no size of block yet.

use std::ops::Range;

use smallvec::SmallVec;

use crate::graph::dims::Dims;
use crate::graph::index::Coordinate;
use crate::plan::{Axes, Op, Scalar};

/// The axes are numbered with the batch first, then the one of the queries, then those of the keys.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Roles {
    pub query: usize,
    pub keys: Range<usize>,
}

impl Roles {
    pub fn key_set(&self) -> Axes {
        set_of(self.keys.clone())
    }
}

pub fn set_of(axes: impl IntoIterator<Item = usize>) -> Axes {
    axes.into_iter().fold(Axes::default(), |set, axis| set | Axes(1 << axis))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TermId(pub usize);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Term {
    pub kind: TermKind,
    pub scalar: Scalar,
    /// Those along which it may vary.
    pub axes: Axes,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TermKind {
    /// One of [`Chain::inputs`].
    Input(usize),
    Splat(u64),
    Apply(Op, SmallVec<[TermId; 3]>),
    /// Over the operand's axes that this term lacks.
    Reduce(Op, TermId),
    /// Sums over the operands' axes that this term lacks. An operand that is repeated along one has it in `sides` only.
    Matmul {
        operands: [TermId; 2],
        sides: [Axes; 2],
        full_precision: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Chain {
    /// The axes of the scores come first, and then those that single matmuls add, such as the features of a head.
    pub extents: Vec<usize>,
    pub axes: Roles,
    /// Each refers only to earlier ones.
    pub terms: Vec<Term>,
    /// Where each array from outside is read. No stride is negative.
    pub inputs: Vec<Coordinate>,
    pub outputs: Vec<TermId>,
}

impl std::ops::Index<TermId> for Chain {
    type Output = Term;

    fn index(&self, id: TermId) -> &Term {
        &self.terms[id.0]
    }
}

impl Chain {
    pub fn ids(&self) -> impl Iterator<Item = TermId> + use<> {
        (0..self.terms.len()).map(TermId)
    }

    /// Equal terms are shared.
    pub fn add(&mut self, kind: TermKind, scalar: Scalar, axes: Axes) -> TermId {
        let term = Term { kind, scalar, axes };
        TermId(self.terms.iter().position(|known| *known == term).unwrap_or_else(|| {
            self.terms.push(term);
            self.terms.len() - 1
        }))
    }

    pub fn apply(&mut self, op: Op, scalar: Scalar, operands: &[TermId]) -> TermId {
        let axes = operands.iter().fold(Axes::default(), |axes, &operand| axes | self[operand].axes);
        self.add(TermKind::Apply(op, operands.into()), scalar, axes)
    }

    /// Converts between a type and its wide type.
    pub fn convert(&mut self, term: TermId, to: Scalar) -> TermId {
        if self[term].scalar == to { term } else { self.apply(Op::Convert, to, &[term]) }
    }

    pub fn has_keys(&self, term: TermId) -> bool {
        self[term].axes.intersects(self.axes.key_set())
    }

    /// The axes in the order of an array's dimensions: keys last, since the micro-kernels and softmax run along them.
    pub fn order(&self, axes: Axes) -> Dims {
        let mut order: Dims = (0..self.extents.len()).filter(|&axis| axes.contains(axis)).collect();
        order.sort_by_key(|axis| self.axes.keys.contains(axis));
        order
    }

    /// The row-major position in a whole array over the axes `order`.
    pub fn dense_index(&self, order: &[usize]) -> Coordinate {
        let mut index = Coordinate::default();
        let mut stride = 1;
        for &axis in order.iter().rev() {
            index = index.plus_axis(axis, stride);
            stride *= self.extents[axis] as i64;
        }
        index
    }

    pub fn extents_of(&self, order: &[usize]) -> Dims {
        order.iter().map(|&axis| self.extents[axis]).collect()
    }
}

/// The axes of `all` that are not in `some`.
pub fn without(all: Axes, some: Axes) -> Axes {
    Axes(all.0 & !some.0)
}
