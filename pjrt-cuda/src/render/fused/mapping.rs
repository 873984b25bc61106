//! Which thread of a fused kernel takes which points.

use std::cmp::Reverse;

use pjrt_compiler::plan::{Access, Expr, ExprKind, Index, Kernel, Scalar};

use super::columns;
use super::passes::MOST_POINTS_KEPT;
use super::reduction::{bytes_of_totals, is_one_pass, stages, stores_along_row};
use crate::render::{FULL_OCCUPANCY, MOST_THREADS, THREADS};

pub(in crate::render) const WARP: usize = 32;
/// With fewer points than this for each thread, combining their parts costs more than the threads gain.
const POINTS_PER_LANE: usize = 4;
/// One thread takes a row this short, such as a pooling window, and so rounds as the program's own order does.
const LONGEST_ROW_IN_ORDER: usize = 16;
/// Cutting rows into pieces takes another launch, which costs about as much as this many trips of a thread.
const LEAST_TRIPS_TO_CUT: usize = 32;
const LEAST_PIECES: usize = 4;
const LEAST_TRIPS_PER_PIECE: usize = 4;
const VECTOR_BYTES: usize = 16;
const WIDEST_VECTOR: usize = 16;
/// With more bytes of totals than this, a thread needs more registers than the largest block leaves it.
const MOST_BYTES_OF_TOTALS_IN_A_LARGE_BLOCK: usize = 64;
/// Vectors multiply the code, so they are only for kernels that are large and bound by memory.
const LEAST_POINTS_FOR_VECTORS: usize = 1 << 14;
const MOST_COST_FOR_VECTORS: u32 = 160;
/// A shorter axis must be whole vectors, or too many threads would take a part of one.
const LEAST_VECTORS_BEFORE_A_TAIL: usize = 64;
/// Vectors of columns leave fewer threads, and a smaller array needs them all.
const LEAST_POINTS_FOR_VECTORS_OF_COLUMNS: usize = 1 << 18;
/// What a block reads side by side, at least, when it takes vectors of columns.
const CACHE_LINE_BYTES: usize = 128;

/// A block takes `rows_per_block` rows, and `lanes` threads share each of them. Both are powers of two.
pub(in crate::render) struct Mapping {
    /// The outer axes, slowest first.
    pub outer: Vec<usize>,
    /// The inner axes, slowest first.
    pub inner: Vec<usize>,
    /// How many neighbouring points of the [fastest](Self::fastest) axis a thread takes at once.
    pub width: usize,
    /// This and `row_length` count such vectors, of which the last on the axis may be cut short.
    pub rows: usize,
    pub row_length: usize,
    pub rows_per_block: usize,
    pub lanes: usize,
    /// How many blocks share each row. They take its vectors by turns, `lanes` at a time.
    pub pieces: usize,
    /// Whether neighbouring threads take neighbouring rows, as when summing columns, or else the same row.
    pub across_rows: bool,
}

impl Mapping {
    /// Puts neighbouring threads on neighbouring addresses of the kernel's largest access, one thread to a row.
    fn ordered(kernel: &Kernel) -> Self {
        let leading = leading_index(kernel);
        let stride = |axis: usize| leading.and_then(|index| index.strides.get(axis)).map_or(0, |s| s.unsigned_abs());
        let distance = |axis: usize| if stride(axis) == 0 { u64::MAX } else { stride(axis) };
        let slowest_first = |axes: std::ops::Range<usize>| {
            let mut axes: Vec<_> = axes.collect();
            axes.sort_by_key(|&axis| Reverse(distance(axis)));
            axes
        };
        let (outer, inner) = (slowest_first(0..kernel.outer), slowest_first(kernel.outer..kernel.extents.len()));
        let (rows, row_length) = (count(kernel, &outer), count(kernel, &inner));
        let across_rows = match (outer.last(), inner.last()) {
            (Some(&outer), Some(&inner)) => distance(outer) < distance(inner) && stride(inner) != 0,
            _ => false,
        };
        Self { outer, inner, width: 1, rows, row_length, rows_per_block: THREADS, lanes: 1, pieces: 1, across_rows }
    }

    pub fn on_grid(kernel: &Kernel) -> Self {
        let mapping = Self::ordered(kernel);
        let width = mapping.inner.last().or(mapping.outer.last()).filter(|_| !mapping.across_rows);
        let width =
            width.map_or(1, |&axis| best_width(kernel, axis, &accesses(kernel).collect::<Vec<_>>(), WIDEST_VECTOR));
        mapping.spread(kernel, width)
    }

    /// One in which a thread takes a vector of columns, if the kernel is a reduction of columns that gains by it.
    pub fn for_vectors_of_columns(kernel: &Kernel) -> Option<Self> {
        let mapping = Self::ordered(kernel);
        let is_large = kernel.points() >= LEAST_POINTS_FOR_VECTORS_OF_COLUMNS;
        let &axis = mapping.outer.last().filter(|_| mapping.across_rows && is_large && is_one_pass(kernel))?;
        // The totals are stored one by one.
        let width = best_width(kernel, axis, &kernel.loads().collect::<Vec<_>>(), columns::widest(kernel));
        let is_suitable = width > 1 && kernel.extents[axis].is_multiple_of(width);
        (is_suitable && is_vector(kernel, leading_index(kernel)?, axis, width)).then(|| mapping.spread(kernel, width))
    }

    /// Over a whole GPU, in vectors of `width`.
    fn spread(self, kernel: &Kernel, width: usize) -> Self {
        let mut mapping = Self { width, ..self };
        let vectors = |axes: &[usize]| {
            axes.iter().map(|&axis| kernel.extents[axis].div_ceil(mapping.step(axis))).fold(1, usize::saturating_mul)
        };
        (mapping.rows, mapping.row_length) = (vectors(&mapping.outer), vectors(&mapping.inner));

        let Self { rows, across_rows, .. } = mapping;
        let least_rows = match (across_rows, width) {
            (false, _) => 1,
            (true, 1) => WARP,
            (true, _) => CACHE_LINE_BYTES / VECTOR_BYTES,
        };
        let lanes_to_fill_gpu = FULL_OCCUPANCY.div_ceil(rows).next_power_of_two();
        let has_many_totals = bytes_of_totals(kernel).sum::<usize>() * width > MOST_BYTES_OF_TOTALS_IN_A_LARGE_BLOCK;
        let most_threads = if has_many_totals && is_one_pass(kernel) { THREADS } else { MOST_THREADS };
        let most_lanes = match across_rows {
            true => lanes_to_fill_gpu.min(most_threads / rows.min(least_rows).next_power_of_two()),
            false => lanes_to_fill_gpu.max(mapping.lanes_to_keep_row(kernel)).clamp(WARP, most_threads),
        };
        mapping.lanes = mapping.useful_lanes().min(most_lanes);
        let wanted_rows = (THREADS / mapping.lanes).max(least_rows).min(rows.min(THREADS).next_power_of_two());
        mapping.rows_per_block = wanted_rows.max(WARP / mapping.lanes);

        let pieces_to_fill_gpu = FULL_OCCUPANCY.div_ceil(mapping.blocks().saturating_mul(mapping.threads()));
        if mapping.lanes > 1 && mapping.trips() >= LEAST_TRIPS_TO_CUT && pieces_to_fill_gpu >= LEAST_PIECES {
            mapping.pieces = pieces_to_fill_gpu.min(mapping.trips() / LEAST_TRIPS_PER_PIECE);
        }
        mapping
    }

    /// For a block of a given size, which takes the place of each block in turn.
    pub fn in_one_block(kernel: &Kernel, threads: usize) -> Self {
        let mapping = Self::ordered(kernel);
        let spare_threads = threads / mapping.rows.min(threads).next_power_of_two();
        let lanes = mapping.useful_lanes().min(spare_threads);
        Self { lanes, rows_per_block: threads / lanes, ..mapping }
    }

    /// As many as hold a row in their registers, if the kernel passes over it more than once.
    fn lanes_to_keep_row(&self, kernel: &Kernel) -> usize {
        let reducing = stages(kernel).iter().filter(|stage| !stage.reductions.is_empty()).count();
        if reducing <= 1 && stores_along_row(kernel).0.is_empty() {
            return 1;
        }
        self.row_length.div_ceil((MOST_POINTS_KEPT / self.width).max(1)).min(MOST_THREADS).next_power_of_two()
    }

    fn useful_lanes(&self) -> usize {
        let width = if self.across_rows { 1 } else { self.width };
        if self.row_length.saturating_mul(width) <= LONGEST_ROW_IN_ORDER {
            return 1;
        }
        self.row_length.div_ceil(POINTS_PER_LANE.div_ceil(width)).min(MOST_THREADS).next_power_of_two()
    }

    pub fn has_vectors_of_columns(&self) -> bool {
        self.across_rows && self.width > 1
    }

    /// The axis along which a thread's vector lies.
    pub fn fastest(&self) -> Option<usize> {
        self.inner.last().filter(|_| !self.has_vectors_of_columns()).or(self.outer.last()).copied()
    }

    /// From one thread's position on `axis` to the next thread's.
    pub fn step(&self, axis: usize) -> usize {
        if self.fastest() == Some(axis) { self.width } else { 1 }
    }

    /// Whether a thread's elements of an access are adjacent and aligned, so that one instruction moves them.
    pub fn is_vector(&self, kernel: &Kernel, index: &Index) -> bool {
        self.width > 1 && self.fastest().is_some_and(|axis| is_vector(kernel, index, axis, self.width))
    }

    pub fn threads(&self) -> usize {
        self.rows_per_block * self.lanes
    }

    /// For each piece.
    pub fn blocks(&self) -> usize {
        self.rows.div_ceil(self.rows_per_block)
    }

    /// How many vectors of a row one thread takes.
    pub fn trips(&self) -> usize {
        self.row_length.div_ceil(self.lanes * self.pieces)
    }

    /// The distance between the threads of one row.
    pub fn lane_step(&self) -> usize {
        if self.across_rows { self.rows_per_block } else { 1 }
    }
}

/// The widest vector along `axis`, up to `limit`, in which some of `moved` can go.
fn best_width(kernel: &Kernel, axis: usize, moved: &[(&Access, Scalar)], limit: usize) -> usize {
    let is_one_pass = is_one_pass(kernel);
    let op_cost = |expr: &Expr| match expr.kind {
        ExprKind::Apply(op, _) if !is_one_pass || expr.axes.intersects(kernel.inner_axes()) => op.cost(),
        _ => 0,
    };
    let cost: u32 = kernel.exprs.iter().map(op_cost).sum();
    if kernel.points() < LEAST_POINTS_FOR_VECTORS || cost > MOST_COST_FOR_VECTORS {
        return 1;
    }
    let leading = leading_index(kernel);
    let fits = |&width: &usize| {
        let leads = leading.is_some_and(|index| is_vector(kernel, index, axis, width));
        // A reduction streams its largest array, and the others come from the caches in as many loads as they need.
        let counts = |index: &Index| !(is_one_pass && leads) || Some(index) == leading;
        let vectors =
            moved.iter().filter(|(access, _)| counts(&access.index) && is_vector(kernel, &access.index, axis, width));
        let widest = vectors.map(|(_, scalar)| scalar.bytes() * width).max();
        // Rows of an odd length are not aligned, and vectors of a smaller operand would only scatter their accesses.
        let may_have_tail = kernel.extents[axis] >= LEAST_VECTORS_BEFORE_A_TAIL * width && leads;
        (kernel.extents[axis].is_multiple_of(width) || may_have_tail)
            && widest.is_some_and(|bytes| bytes <= VECTOR_BYTES)
    };
    (1..=limit.min(WIDEST_VECTOR).ilog2()).rev().map(|power| 1 << power).find(fits).unwrap_or(1)
}

/// Every buffer starts at a multiple of the widest vector.
fn is_vector(kernel: &Kernel, index: &Index, axis: usize, width: usize) -> bool {
    let is_aligned = |number: i64| number % width as i64 == 0;
    let is_fixed = |term: pjrt_compiler::plan::ExprId| !kernel.exprs[term.index()].axes.contains(axis);
    index.strides.get(axis) == Some(&1)
        && is_aligned(index.offset)
        && index.strides.iter().enumerate().all(|(other, &stride)| other == axis || is_aligned(stride))
        && index.terms.iter().all(|&(term, factor)| is_fixed(term) && is_aligned(factor))
}

/// The loads, then the stores.
pub(super) fn accesses(kernel: &Kernel) -> impl Iterator<Item = (&Access, Scalar)> {
    kernel.loads().chain(kernel.stores.iter().map(|store| (&store.access, kernel.exprs[store.value.index()].scalar)))
}

fn count(kernel: &Kernel, axes: &[usize]) -> usize {
    axes.iter().fold(1, |count, &axis| count.saturating_mul(kernel.extents[axis]))
}

/// The index that reaches the most elements: of equals a store's, since scattered writes cost more than reads.
fn leading_index(kernel: &Kernel) -> Option<&Index> {
    accesses(kernel).map(|(access, _)| &access.index).max_by_key(|index| {
        let axes = index.strided_axes();
        count(kernel, &(0..kernel.extents.len()).filter(|&axis| axes.contains(axis)).collect::<Vec<_>>())
    })
}
