//! A loop's running total of arrays that are nearly all zeros, as the gradient of a lookup is, adds only the elements
//! that an iteration touches.
//!
//! ```text
//! before   loop { total = total + scatter_add(zeros, rows, g) }
//! after    loop { total[rows] = total[rows] + scatter_add(zeros, rows, g)[rows] }
//! ```
//!
//! That is exact: adding 0 changes nothing but -0, and a total that starts at 0 never becomes -0. The scatter's own
//! array is left uninitialised, and only the windows that are read back are cleared.

use crate::graph::builder::{Builder, Value};
use crate::graph::dims::Dims;
use crate::graph::index::{Coordinate, IndexMap};
use crate::graph::node::{CompoundKind, Kind};
use crate::plan::{Function, Op};
use crate::rewrite::Rewrite;

/// A term is sparse if it has this many elements for each that is written.
const SPARSITY: usize = 8;

impl<'g> Value<'g> {
    /// This next value of `total`, which was `initial` before the loop, without a pass over all of it if possible.
    pub(in crate::graph) fn as_sparse_total(self, total: Self, initial: Self) -> Option<Self> {
        let config = &self.graph.config;
        let pays = config.target.extra_steps_pay(Rewrite::SparseTotal, total.size());
        let is_total = initial.as_splat() == Some(0) && self.kind() == Kind::Apply(Op::Add);
        if !is_total || !pays || !config.allows(Rewrite::SparseTotal) {
            return None;
        }
        let term = self.operand(1 - (0..2).find(|&operand| self.operand(operand).is(total))?);
        match term.kind() {
            Kind::Update(map) => total.plus_piece(term, map),
            Kind::Result(0) => total.plus_windows(term.operand(0)),
            _ => None,
        }
    }

    /// Whether this is all zeros, and far larger than what is written into it.
    fn is_mostly_left_zero(self, written: Self) -> bool {
        self.kind() == Kind::Copy && self.operand(0).as_splat() == Some(0) && written.size() <= self.size() / SPARSITY
    }

    fn plus_piece(self, update: Self, map: IndexMap) -> Option<Self> {
        let mut operands = update.operands();
        let piece = operands[1];
        if !operands[0].is_mostly_left_zero(piece) {
            return None;
        }
        // The dynamic values of a view are its operands from 1 on, and those of an update from 2 on.
        let read = Kind::View(map.after(&IndexMap::identity(piece.rank()), |value| value - 1));
        let old = match map.is_static() {
            true => self.view(&piece.dims(), map.clone()),
            false => self.graph.add(read, &[&[self], &operands[2..]].concat(), self.scalar(), &piece.dims()),
        };
        operands[0] = self;
        operands[1] = old + piece;
        Some(self.graph.add(Kind::Update(map), &operands, self.scalar(), &self.dims()))
    }

    /// Windows that coincide are first summed apart from the total, as the program has it.
    fn plus_windows(self, scatter: Self) -> Option<Self> {
        let graph = self.graph;
        let Kind::Compound(index) = scatter.kind() else { return None };
        let &[zeros, starts, updates] = &scatter.operands()[..] else { return None };
        let (window, combine) = graph.scatter_parts(index).filter(|_| zeros.is_mostly_left_zero(updates))?;
        let assign = graph.function([self.scalar(); 2], |values| Ok(vec![values[1]])).ok()?;
        let write = |target: Self, starts, updates: Self, combine: &Function| {
            Self::scatter(&[target], starts, &[updates], window.clone(), false, combine.clone())[0]
        };
        // A window that is skipped reads the first one.
        let firsts = starts.max(0).reshape(&[starts.size()]);
        let dims: Dims = [starts.size()].into_iter().chain(window.iter().map(|axis| axis.0)).collect();
        let within = (1..).zip(&window).fold(Coordinate::default(), |sum, (d, axis)| sum.plus_axis(d, axis.1 as i64));
        let read = |array: Self| {
            let map = IndexMap(vec![within.clone()]);
            array.reshape(&[self.size()]).view_at(&dims, map, &[(0, firsts.broadcast(&dims, &[0]))])
        };
        let blank = graph.add(Kind::Uninit, &[], self.scalar(), &self.dims());
        let cleared = write(blank, firsts, graph.splat(self.scalar(), 0, &dims), &assign);
        let term = write(cleared, starts, updates, &combine);
        Some(write(self, starts, read(self) + read(term), &assign))
    }
}

impl Builder {
    /// The window and the function of a compound, if it is a scatter.
    fn scatter_parts(&self, compound: usize) -> Option<(Vec<(usize, usize)>, Function)> {
        match &self.state.borrow().program.compounds[compound].kind {
            CompoundKind::Scatter { window, combine, .. } => Some((window.clone(), combine.clone())),
            _ => None,
        }
    }
}
