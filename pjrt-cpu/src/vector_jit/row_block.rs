//! Reductions of short rows, a block of rows at a time.
//!
//! ```text
//! before: y[i] = f(sum over k of a[i, k] * x[k])
//!
//! after:  for i in 0, 8, …:
//!             for k in 0, 8, …:  t0 += a[i, k..k + 8] * x[k..k + 8],  …,  t7 += a[i + 7, k..k + 8] * x[k..k + 8]
//!             y[i..i + 8] = f(the sums of the lanes of t0, …, t7)
//! ```
//!
//! Inside the reduction a value has one vector along each row. Outside it, the rows are the lanes of one vector. So the
//! rows share their loads, one tree of shuffles folds all their totals, and what follows is done once for the block.
//!
//! A later pass over the rows, as in a softmax, gets each total back in a vector of its own.
//!
//! A row that ends within a vector takes its last whole vector once more, without the lanes that are already counted.

use pjrt_compiler::plan::{ExprId, ExprKind, Index, Kernel, Scalar};
use smallvec::{SmallVec, smallvec};

use super::builder::{Builder, Spacings, Vectors};
use super::layout::{LANES, LONGEST_BLOCK, TOTAL_REGISTERS, elements};
use super::reduce::Reducer;
use super::routine::{is_call, may_call};
use super::rows::{self, Pass};
use super::x86::{Address, Source, Spacing};
use crate::schedule;

/// With fewer rows in a block, folding them together saves little.
const FEWEST_ROWS: usize = 2;

/// With several passes, a block of longer rows would not stay in the first-level cache.
const MOST_TURNS_OF_PASSES: f64 = 16.0;

/// The size of one turn of a block.
#[derive(Clone, Copy)]
pub struct Tile {
    pub rows: usize,
    pub columns: usize,
}

/// The largest turn, if the kernel can run in blocks whose rows are along the outer axis `axis`.
pub fn tile(kernel: &Kernel, axis: usize) -> Option<Tile> {
    let inner = kernel.inner_axes();
    let last = kernel.extents.len() - 1;
    if !inner.contains(last) {
        return None;
    }
    let axes = |id: &ExprId| kernel.exprs[id.index()].axes;
    let is_along_rows = |index: &Index| {
        let is_uniform = |(term, _): &(ExprId, i64)| !axes(term).contains(axis) && !axes(term).contains(last);
        matches!(index.strides[last], 0 | 1) && index.terms.iter().all(is_uniform)
    };
    let mut total_columns = SmallVec::<[usize; 4]>::new();
    for expr in &kernel.exprs {
        let fits = match &expr.kind {
            _ if is_call(kernel, expr) => false,
            ExprKind::Reduce(_, value) => {
                total_columns.push(if expr.scalar.bytes() == 8 { LANES / 2 } else { LANES });
                axes(value).contains(axis) && axes(value).contains(last)
            }
            _ if !expr.axes.intersects(inner) => true,
            ExprKind::Load(access) => is_along_rows(&access.index),
            ExprKind::Position(_) => false,
            _ => !may_call(kernel, expr),
        };
        if !fits {
            return None;
        }
    }
    let columns = *total_columns.first()?;
    let (passes, _) = rows::passes(kernel);
    let rows = TOTAL_REGISTERS / passes.iter().map(|pass| pass.reductions.len()).max()?;
    let longest = if passes.len() == 1 { LONGEST_BLOCK } else { MOST_TURNS_OF_PASSES };
    let mut stores = passes.iter().flat_map(|pass| &pass.stores).map(|&store| &kernel.stores[store].access.index);
    let fits = rows >= FEWEST_ROWS
        && elements(kernel, inner) <= longest * columns as f64
        && total_columns.iter().all(|&own| own == columns)
        && stores.all(|index| is_along_rows(index) && index.strides[last] == 1);
    fits.then_some(Tile { rows, columns })
}

/// The registers of one reduction, one for each row.
pub struct RowTotals {
    id: ExprId,
    value: ExprId,
    reducer: Reducer,
    places: SmallVec<[Source; LANES]>,
}

impl Builder<'_> {
    pub fn begin_block(&mut self, pass: &Pass) -> Vec<RowTotals> {
        self.go_to(self.depth());
        let mut all = Vec::new();
        for (number, &(id, value)) in pass.reductions.iter().enumerate() {
            let reducer = Reducer::of(self.expr(id));
            let first = number * self.count;
            let places: SmallVec<_> = (first..first + self.count).map(|at| self.function.fixed(at as u8)).collect();
            reducer.reset(&mut self.function, &places.iter().map(|&place| [place; 2]).collect::<Vectors>());
            all.push(RowTotals { id, value, reducer, places });
        }
        all
    }

    /// The values of the outer loops that a pass uses.
    pub fn row_operands(&self, pass: &Pass) -> Vec<ExprId> {
        let is_outside = |id: ExprId| self.levels[id.index()] <= self.kernel.outer;
        let inside = schedule::missing(self.kernel, pass.roots(self.kernel), is_outside);
        let used = inside.iter().flat_map(|&id| self.expr(id).kind.operands()).chain(pass.roots(self.kernel));
        let mut operands: Vec<_> = used.filter(|&id| is_outside(id)).collect();
        operands.sort_by_key(|id| id.index());
        operands.dedup();
        operands
    }

    /// A vector for each row, of a value that has the rows in its lanes.
    pub fn spread(&mut self, id: ExprId) -> Vectors {
        let scalar = self.expr(id).scalar;
        let frame = Address::Frame(self.function.reserve(LANES * scalar.bytes()));
        self.function.store(scalar, self.vector(id, 0), Spacing::dense(frame, scalar, LANES));
        let lane = |row: usize| Spacing::dense(frame.plus((row * scalar.bytes()) as i32), scalar, 1);
        (0..self.count).map(|row| self.function.load(scalar, lane(row))).collect()
    }

    /// The lanes of this turn's vectors that an earlier turn has counted. A pass that stores repeats none, since it may
    /// have overwritten them.
    fn repeated_lanes(&self) -> usize {
        let last = self.kernel.extents.len() - 1;
        if self.is_storing { 0 } else { self.layout.step(last).min(self.kernel.extents[last]) - self.columns }
    }

    /// Where this turn's vector of each row lies, given the first element of each.
    pub fn along_rows(&self, firsts: Spacing, scalar: Scalar, varies: bool) -> Spacings {
        let repeated = if varies { self.repeated_lanes() } else { 0 };
        let lanes = if varies { repeated + self.columns } else { 1 };
        let first = firsts.first.plus(-((repeated * scalar.bytes()) as i32));
        (0..firsts.lanes).map(|row| Spacing::dense(first.plus(firsts.step * row as i32), scalar, lanes)).collect()
    }

    pub fn accumulate_rows(&mut self, totals: &[RowTotals]) {
        let repeated = self.repeated_lanes();
        let lanes = self.layout.step(self.kernel.extents.len() - 1);
        for &RowTotals { value, reducer, ref places, .. } in totals {
            let identity = reducer.identity(&mut self.function);
            for (row, &place) in places.iter().enumerate() {
                let part = self.vector(value, row);
                let function = &mut self.function;
                let mut part = reducer.signed(function, [part[0]; 2]);
                if repeated > 0 {
                    part = function.first_lanes(reducer.scalar, [identity; 2], repeated, part[0]);
                } else if self.columns < lanes {
                    part = function.first_lanes(reducer.scalar, part, self.columns, identity);
                }
                reducer.combine_into(function, [place; 2], [part[0]; 2]);
            }
        }
    }

    pub fn end_block(&mut self, totals: &[RowTotals]) {
        for &RowTotals { id, reducer, ref places, .. } in totals {
            let function = &mut self.function;
            let folded = function.fold_each(reducer.scalar, places, |function, a, b| reducer.combine(function, a, b));
            self.values[id.index()] = Some(smallvec![reducer.signed(function, folded)]);
        }
    }
}
