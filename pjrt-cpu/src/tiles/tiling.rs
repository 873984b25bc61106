//! Chooses the axes and the size of a kernel's tiles, by an estimate of the cycles that each choice takes.

use std::ops::Range;

use pjrt_compiler::plan::{Axes, Expr, ExprKind, Index, Kernel, Op, Scalar};

use crate::pool::task_count;

/// The bytes of a tile whose values pass through scratch memory.
const TILE_BYTES: usize = 6 << 10;
/// The elements of a tile that is only copied.
const STREAMED_TILE: usize = 8192;
/// A row up to this long is one tile, so that what several reductions use is computed once.
const LONGEST_KEPT_ROW: usize = 16384;
/// Columns are cut at multiples of this.
const COLUMN_UNIT: usize = 32;
const LINE_BYTES: f64 = 64.0;
/// Lines that lie a multiple of this apart compete for a few sets of the first-level cache.
const CONFLICTING_BYTES: f64 = 512.0;
/// Up to this many rows whose elements alternate in memory are copied with shuffles.
const MOST_ZIPPED_ROWS: f64 = 4.0;
/// An element-wise routine takes a shorter row one element at a time, in so many cycles each.
const VECTOR_COLUMNS: f64 = 16.0;
const SCALAR_ROUTINE: f64 = 1.5;
const MAX_CANDIDATE_AXES: usize = 6;

#[derive(Clone, Copy)]
pub struct Axis {
    pub extent: usize,
    pub tile: usize,
}

pub struct Tiling {
    pub axes: Vec<Axis>,
    pub outer: usize,
    /// All axes, from the one that changes most slowly from tile to tile. The outer ones come first.
    order: Vec<usize>,
    pub row: Option<usize>,
    pub column: Option<usize>,
}

/// Along which of a tile's axes a value varies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Span {
    Neither,
    Rows,
    Columns,
    Both,
}

impl Span {
    pub fn has_columns(self) -> bool {
        self >= Self::Columns
    }
}

/// The axis and the length of a tile's rows or columns.
type Side = Option<(usize, usize)>;

impl Tiling {
    /// Also returns the estimate for the whole kernel. How inner axes are cut does not depend on `threads`.
    pub fn choose(kernel: &Kernel, threads: usize) -> (Self, f64) {
        let model = Model::new(kernel);
        let best = model
            .candidates()
            .into_iter()
            .map(|(row, column)| (model.cycles(row, column), row, column))
            .min_by(|a, b| a.0.total_cmp(&b.0));
        let (per_point, row, column) = best.unwrap_or((0.0, None, None));
        let mut axes: Vec<Axis> = kernel.extents.iter().map(|&extent| Axis { extent, tile: 1 }).collect();
        row.into_iter().chain(column).for_each(|(axis, tile)| axes[axis].tile = tile);
        // An axis that moves within the cache lines of a tile comes last, so that the next tile still finds them.
        let mut order: Vec<usize> = (0..axes.len()).collect();
        order[..kernel.outer].sort_by_key(|&axis| axes[axis].tile == 1 && model.stays_in_lines(axis));
        let mut tiling =
            Self { axes, order, outer: kernel.outer, row: row.map(|side| side.0), column: column.map(|side| side.0) };

        let cycles = per_point * kernel.points() as f64;
        let wanted = task_count(threads, 2 * threads, cycles);
        for (axis, unit) in [(tiling.row, 1), (tiling.column, COLUMN_UNIT)] {
            let Some(axis) = axis.filter(|&axis| axis < kernel.outer) else { continue };
            while tiling.tile_count(0..kernel.outer) < wanted && tiling.axes[axis].tile >= 2 * unit {
                tiling.axes[axis].tile = tiling.axes[axis].tile.div_ceil(2).next_multiple_of(unit);
            }
        }
        (tiling, cycles)
    }

    pub fn span(&self, axes: Axes) -> Span {
        span(self.row, self.column, axes)
    }

    pub fn tile_count(&self, axes: Range<usize>) -> usize {
        self.axes[axes].iter().fold(1, |count, axis| count.saturating_mul(axis.extent.div_ceil(axis.tile)))
    }

    /// The row or column axis, as one of length 1 if there is none.
    pub fn side(&self, axis: Option<usize>) -> Axis {
        axis.map_or(Axis { extent: 1, tile: 1 }, |axis| self.axes[axis])
    }

    #[inline]
    pub fn length_at(&self, axis: Option<usize>, position: &[usize]) -> usize {
        axis.map_or(1, |axis| self.axes[axis].tile.min(self.axes[axis].extent - position[axis]))
    }

    /// Goes from the first outer tile to the one with that number.
    #[inline]
    pub fn seek(&self, position: &mut [usize], mut number: usize) {
        for &axis in self.order[..self.outer].iter().rev() {
            if number == 0 {
                break;
            }
            let Axis { extent, tile } = self.axes[axis];
            let count = extent.div_ceil(tile);
            position[axis] = number % count * tile;
            number /= count;
        }
    }

    /// Goes to the next tile of some axes. After the last it goes back to the first and returns false.
    #[inline]
    pub fn advance(&self, position: &mut [usize], axes: Range<usize>) -> bool {
        for &axis in self.order[axes].iter().rev() {
            position[axis] += self.axes[axis].tile;
            if position[axis] < self.axes[axis].extent {
                return true;
            }
            position[axis] = 0;
        }
        false
    }
}

fn span(row: Option<usize>, column: Option<usize>, axes: Axes) -> Span {
    let has = |axis: Option<usize>| usize::from(axis.is_some_and(|axis| axes.contains(axis)));
    [Span::Neither, Span::Rows, Span::Columns, Span::Both][has(row) + 2 * has(column)]
}

/// The room that an element takes in the vectors of an expression's routine.
fn lane_bytes(kernel: &Kernel, expr: &Expr) -> usize {
    match &expr.kind {
        ExprKind::Apply(op, operands) if *op != Op::Convert && expr.scalar != Scalar::Pred => {
            kernel.exprs[operands[operands.len() - 1].index()].scalar.bytes()
        }
        _ => expr.scalar.bytes().max(4),
    }
}

struct Model<'a> {
    kernel: &'a Kernel,
    accesses: Vec<(&'a Index, Scalar)>,
    /// The cycles per element of all ops that vary along the same axes.
    arithmetic: Vec<(Axes, f64)>,
    instructions: usize,
    /// Those of the instructions that compute something.
    routines: usize,
    reductions: usize,
    /// The elements in a tile.
    budget: usize,
}

impl<'a> Model<'a> {
    fn new(kernel: &'a Kernel) -> Self {
        let stores = kernel.stores.iter().map(|store| (&store.access.index, kernel.exprs[store.value.index()].scalar));
        let accesses: Vec<_> = kernel.loads().map(|(access, scalar)| (&access.index, scalar)).chain(stores).collect();
        let (mut arithmetic, mut routines, mut reductions, mut widest) = (Vec::<(Axes, f64)>::new(), 0, 0, 1);
        for expr in
            kernel.exprs.iter().filter(|expr| expr.axes != Axes::default() || matches!(expr.kind, ExprKind::Reduce(..)))
        {
            let cost = match &expr.kind {
                ExprKind::Apply(op, _) => f64::from(op.cost()) * 0.16,
                ExprKind::Load(access) if access.index.terms.is_empty() => continue,
                _ => 0.15,
            } * lane_bytes(kernel, expr) as f64
                / 4.0;
            routines += 1;
            reductions += usize::from(matches!(expr.kind, ExprKind::Reduce(..)));
            widest = widest.max(lane_bytes(kernel, expr));
            match arithmetic.iter_mut().find(|known| known.0 == expr.axes) {
                Some(known) => known.1 += cost,
                None => arithmetic.push((expr.axes, cost)),
            }
        }
        let is_dense =
            |(index, _): &(&Index, Scalar)| index.strides.last().is_none_or(|stride| matches!(stride, 0 | 1));
        let budget = if routines == 0 && accesses.iter().all(is_dense) {
            STREAMED_TILE
        } else if routines == 0 {
            TILE_BYTES / 4
        } else {
            TILE_BYTES / widest
        };
        Self { kernel, instructions: 2 + accesses.len() + routines, routines, accesses, arithmetic, reductions, budget }
    }

    fn candidates(&self) -> Vec<(Side, Side)> {
        let extents = &self.kernel.extents;
        let mut axes: Vec<usize> = (0..extents.len()).rev().collect();
        axes.sort_by_key(|&axis| {
            (self.accesses.iter().all(|access| access.0.strides[axis] != 1), std::cmp::Reverse(extents[axis]))
        });
        axes.truncate(MAX_CANDIDATE_AXES);
        // Cuts an axis into nearly equal tiles of about `most`.
        let cut = |axis: usize, most: usize, unit: usize| {
            let extent = extents[axis];
            extent.div_ceil(extent.div_ceil(most.max(unit))).next_multiple_of(unit).min(extent)
        };
        let mut candidates = Vec::new();
        for &column in &axes {
            let is_whole_row =
                column == self.kernel.outer && column + 1 == extents.len() && extents[column] <= LONGEST_KEPT_ROW;
            let is_revisited =
                self.reductions > 1 || self.accesses.len() > self.kernel.loads().count() && self.stores_along(column);
            let widest =
                if is_whole_row && is_revisited { extents[column] } else { cut(column, self.budget, COLUMN_UNIT) };
            candidates.push((None, Some((column, widest))));
            for &row in axes.iter().filter(|&&row| row != column) {
                let tall = [8, 32].map(|rows| cut(column, self.budget / rows.min(extents[row]), COLUMN_UNIT));
                for columns in [widest].into_iter().chain(tall) {
                    let rows = cut(row, self.budget / columns, if self.budget / columns >= 8 { 8 } else { 1 });
                    candidates.extend((rows > 1).then_some((Some((row, rows)), Some((column, columns)))));
                }
            }
        }
        candidates
    }

    fn stays_in_lines(&self, axis: usize) -> bool {
        let step = |&(index, scalar): &(&Index, Scalar)| index.strides[axis].abs() as f64 * scalar.bytes() as f64;
        self.accesses.iter().map(step).any(|bytes| bytes > 0.0 && bytes < LINE_BYTES)
    }

    fn stores_along(&self, axis: usize) -> bool {
        self.kernel.stores.iter().any(|store| store.access.index.strides[axis] != 0)
    }

    /// Per point of the kernel.
    fn cycles(&self, row: Side, column: Side) -> f64 {
        let Some((column, columns)) = column else { return 0.0 };
        let (kernel, row_axis, rows) = (self.kernel, row.map(|side| side.0), row.map_or(1.0, |side| side.1 as f64));
        // A row of at least a vector ends with one that overlaps, which costs as much as one odd element.
        let (odd, tail) = ((columns % 8) as f64, if columns < 8 { columns } else { (columns % 8).min(1) } as f64);
        let columns = columns as f64;
        let share = |axes| {
            [1.0 / (rows * columns), 1.0 / columns, 1.0 / rows, 1.0][span(row_axis, Some(column), axes) as usize]
        };
        let is_cut = (columns as usize) < kernel.extents[column];

        let arithmetic: f64 = self.arithmetic.iter().map(|&(axes, cycles)| cycles * share(axes)).sum();
        let mut cycles = arithmetic * (1.0 + 6.0 * tail / columns)
            + self.instructions as f64 * (20.0 / rows + 2.0 + tail / 2.0) / columns;
        if columns < VECTOR_COLUMNS {
            cycles += self.routines as f64 * SCALAR_ROUTINE;
        }
        // Rows are zipped from or to dense ones: those of a routine, or the other side of a plain copy.
        let has_dense_rows = self.routines > 0 || self.accesses.iter().any(|(index, _)| index.strides[column] == 1);
        for &(index, scalar) in &self.accesses {
            let is_zipped = has_dense_rows && index.strides[column] as f64 == rows && rows <= MOST_ZIPPED_ROWS;
            let (along, across) = (index.strides[column].abs(), row_axis.map_or(0, |row| index.strides[row].abs()));
            let is_gathered = index.terms.iter().any(|term| kernel.exprs[term.0.index()].axes.contains(column));
            let (size, spread) =
                (scalar.bytes() as f64, |stride: i64| (stride as f64 * scalar.bytes() as f64).min(64.0) / 16.0);
            let per_element = match (along, across) {
                _ if is_gathered => 1.5,
                (0, _) => 0.0,
                (1, _) => {
                    let wastes_lines = columns * size < LINE_BYTES && across as f64 * size > LINE_BYTES;
                    size / 32.0 + if (is_cut || wastes_lines) && rows > 1.0 { 30.0 / columns } else { 0.0 }
                }
                (_, 1) if is_zipped => 0.1 + size / 16.0,
                (_, 1) if size <= 4.0 && rows.min(columns) >= 8.0 => 0.4 + 8.0 / rows,
                // Such lines evict each other, and so few rows are not staged.
                _ if rows < 8.0 && (along as f64 * size) % CONFLICTING_BYTES == 0.0 => 1.0 + spread(along),
                (_, 1..) if across < along => 1.0 + spread(along) / rows.min(16.0 / across as f64).max(1.0),
                _ => 1.0 + spread(along),
            };
            cycles += per_element * share(kernel.axes_of(index));
        }
        let inner_points = [row_axis.map(|row| (row, rows)), Some((column, columns))].into_iter().flatten();
        let inner_points: f64 = inner_points.filter(|side| side.0 >= kernel.outer).map(|side| side.1).product();
        cycles += self.reductions as f64
            * if column >= kernel.outer {
                0.1 + (25.0 + 3.0 * odd) / columns
            } else {
                0.1 + 0.15 / inner_points + odd / columns
            };
        let is_recomputed =
            self.reductions > 1 && inner_points < kernel.extents[kernel.outer..].iter().map(|&n| n as f64).product();
        if is_recomputed { cycles + arithmetic } else { cycles }
    }
}
