//! Chooses the order of a kernel's loops and the axis of its vectors, by an estimate of the time that each choice takes.
//! The figures are in [`cycles`].

use pjrt_compiler::plan::{Axes, ExprKind, Index, Kernel, Scalar};
use pjrt_simd::Isa;
use smallvec::SmallVec;

use super::layout::{CACHED_BYTES, LANES, LONGEST_STEP, Layout, TOTAL_REGISTERS, WIDEST_DENSE_STRIDE, elements};
use super::routine::is_call;
use super::x86::{Width, is_shuffled};
use super::{cycles, interleaving, row_block, rows, staging};

/// An access is rare if the kernel has this many points for each of its elements.
const RARE_ACCESS: f64 = 32.0;
const MAX_CANDIDATE_AXES: usize = 5;
/// The bytes that are taken to stay in the first-level cache.
const NEAR_BYTES: f64 = 24e3;
const LINE_BYTES: f64 = 64.0;
/// Lines that are a multiple of this apart share one set of the first-level cache.
const CONFLICTING_BYTES: f64 = 4096.0;
/// The vector registers that values and totals cannot count on.
const SPARE_REGISTERS: usize = 2;
/// The vectors in one turn. Fewer would wait for each other's results, and more gain nothing.
const FEWEST_VECTORS: usize = 3;
const MOST_VECTORS: usize = 4;
/// The cycles of arithmetic for each live value, from which a kernel is one long chain of ops.
const LONG_CHAIN: f64 = 3.0;
/// The cycles of a few cheap ops on one vector.
const LIGHT_ARITHMETIC: f64 = 2.0;
/// The vectors in a turn that calls a routine, which share the cost of the call.
const VECTORS_PER_CALL: usize = 8;

/// `None` if no axis can be that of the vectors.
pub fn best_layout(kernel: &Kernel, isa: Isa) -> Option<Layout> {
    if kernel.extents.is_empty() {
        return Some(Layout::in_order(kernel));
    }
    // A block of rows keeps to AVX2, where the others may be widened.
    let handicap = if isa.has_avx512() { cycles::AVX512_SHARE.recip() } else { 1.0 };
    let cycles = |layout: &Layout| layout.cycles * if layout.columns.is_some() { handicap } else { 1.0 };
    Model::new(kernel).candidates().into_iter().min_by(|a, b| cycles(a).total_cmp(&cycles(b)))
}

/// Changes to AVX-512, if there are more lanes than AVX2 takes at once, and they are adjacent in every access
/// but those that are rare.
pub fn widen(layout: &mut Layout, kernel: &Kernel) {
    let Some(axis) = layout.vector.filter(|&axis| kernel.extents[axis] > LANES && layout.columns.is_none()) else {
        return;
    };
    let model = Model::new(kernel);
    let is_adjacent = |Access { index, .. }: &Access| {
        matches!(index.strides[axis], 0 | 1)
            && !index.terms.iter().any(|term| kernel.exprs[term.0.index()].axes.contains(axis))
    };
    let is_rare = |access: &Access| {
        layout.evaluations(kernel, kernel.axes_of(access.index)) * RARE_ACCESS <= kernel.points() as f64
    };
    if model.accesses.iter().all(|access| is_adjacent(access) || is_rare(access)) {
        layout.registers = Width::Avx512;
        layout.width = model.width(axis, layout.registers);
        layout.cycles *= cycles::AVX512_SHARE;
    }
}

struct Access<'a> {
    index: &'a Index,
    scalar: Scalar,
    /// Its position among the kernel's stores, unless it is a load.
    store: Option<usize>,
}

impl Access<'_> {
    /// The bytes that it covers in all.
    fn bytes(&self, kernel: &Kernel) -> f64 {
        elements(kernel, kernel.axes_of(self.index)) * self.scalar.bytes() as f64
    }

    fn step_bytes(&self, axis: usize) -> f64 {
        self.index.strides[axis].abs() as f64 * self.scalar.bytes() as f64
    }
}

/// Where the lanes of one vector of an access lie.
#[derive(Clone, Copy, PartialEq)]
enum Pattern {
    /// At indices that are known only at run time.
    Indexed,
    /// All at one element.
    Broadcast,
    /// Side by side, or nearly.
    Dense,
    /// Side by side in a copy; see [`staging`].
    Staged,
    /// Near enough to be picked out of a few whole vectors.
    Shuffled,
    /// Each in another cache line of a large array.
    Transposing,
    Strided,
}

/// The cycles of all ops that vary along the same axes.
struct Arithmetic {
    axes: Axes,
    per_vector: f64,
    per_turn: f64,
}

struct Model<'a> {
    kernel: &'a Kernel,
    accesses: Vec<Access<'a>>,
    arithmetic: Vec<Arithmetic>,
    /// The registers that one vector of all totals takes.
    totals: usize,
    /// See [`pressure`]. `None` if the kernel calls routines, which leave no value in a register.
    pressure: Option<usize>,
}

fn registers(scalar: Scalar) -> usize {
    scalar.bytes().div_ceil(4)
}

impl<'a> Model<'a> {
    fn new(kernel: &'a Kernel) -> Self {
        let loads = kernel.loads().map(|(access, scalar)| Access { index: &access.index, scalar, store: None });
        let stores = kernel.stores.iter().enumerate().map(|(position, store)| Access {
            index: &store.access.index,
            scalar: kernel.exprs[store.value.index()].scalar,
            store: Some(position),
        });
        let mut arithmetic = Vec::<Arithmetic>::new();
        let mut totals = 0;
        let mut calls = false;
        for expr in &kernel.exprs {
            let (per_vector, per_turn) = match expr.kind {
                ExprKind::Apply(op, _) if is_call(kernel, expr) => {
                    calls |= expr.axes != Axes::default();
                    (cycles::CALL_PER_VECTOR + f64::from(op.cost()), cycles::CALL_PER_TURN)
                }
                ExprKind::Apply(op, _) if op.cost() > 1 => (f64::from(op.cost()) * cycles::COSTLY_OP, 0.0),
                ExprKind::Apply(op, _) => (f64::from(op.cost()) * cycles::CHEAP_OP, 0.0),
                ExprKind::Position(_) => (cycles::POSITION_PER_VECTOR, cycles::POSITION_PER_TURN),
                ExprKind::Reduce(..) => {
                    totals += registers(expr.scalar);
                    continue;
                }
                _ => continue,
            };
            let per_vector = per_vector * registers(expr.scalar) as f64;
            match arithmetic.iter_mut().find(|known| known.axes == expr.axes) {
                Some(known) => {
                    known.per_vector += per_vector;
                    known.per_turn += per_turn;
                }
                None => arithmetic.push(Arithmetic { axes: expr.axes, per_vector, per_turn }),
            }
        }
        let pressure = (!calls).then(|| pressure(kernel));
        Self { kernel, accesses: loads.chain(stores).collect(), arithmetic, totals, pressure }
    }

    fn candidates(&self) -> Vec<Layout> {
        let (extents, outer) = (&self.kernel.extents, self.kernel.outer);
        let is_near = |axis: usize| {
            let step = |access: &Access| {
                access.index.strides[axis].unsigned_abs().saturating_mul(access.scalar.bytes() as u64)
            };
            self.accesses.iter().all(|access| step(access) <= LONGEST_STEP)
        };
        let mut axes: SmallVec<[usize; 4]> = (0..extents.len()).rev().filter(|&axis| is_near(axis)).collect();
        axes.sort_by_key(|&axis| {
            (self.accesses.iter().all(|access| access.index.strides[axis] != 1), std::cmp::Reverse(extents[axis]))
        });
        let mut candidates = Vec::new();
        let mut add = |order: &[usize], axis: usize, width: usize, columns: Option<usize>| {
            let mut layout =
                Layout { order: order.into(), vector: Some(axis), width, columns, ..Layout::in_order(self.kernel) };
            self.estimate(&mut layout, axis);
            candidates.push(layout);
        };
        let natural: SmallVec<[usize; 4]> = (0..extents.len()).collect();
        for axis in axes.into_iter().take(MAX_CANDIDATE_AXES) {
            let width = self.width(axis, Width::Avx2);
            add(&natural, axis, width, None);

            let end = if axis < outer { outer } else { extents.len() };
            let mut moved = natural.clone();
            moved[axis..end].rotate_left(1);
            if moved != natural {
                add(&moved, axis, width, None);
            }
            if axis < outer
                && let Some(tile) = row_block::tile(self.kernel, axis)
            {
                add(&moved, axis, tile.rows.min(self.most_rows()), Some(tile.columns));
            }
        }
        candidates
    }

    /// Much arithmetic on all the rows of a full block would run out of registers.
    fn most_rows(&self) -> usize {
        let inside = self.arithmetic.iter().filter(|ops| ops.axes.intersects(self.kernel.inner_axes()));
        if inside.map(|ops| ops.per_vector).sum::<f64>() > LIGHT_ARITHMETIC { MOST_VECTORS } else { LANES }
    }

    fn width(&self, axis: usize, width: Width) -> usize {
        let free = width.registers() - SPARE_REGISTERS;
        let lanes = width.lanes();
        let most = match self.pressure {
            None => VECTORS_PER_CALL,
            Some(pressure) if self.is_long_chain(pressure) => MOST_VECTORS,
            Some(pressure) => (free / pressure).clamp(FEWEST_VECTORS, MOST_VECTORS),
        };
        let extent = self.kernel.extents[axis];
        let has_totals = axis < self.kernel.outer && self.totals > 0;
        let is_scattered = |access: &&Access| {
            access.index.strides[axis].abs() > WIDEST_DENSE_STRIDE
                && !staging::is_small(self.kernel, access.index, access.scalar)
        };
        let vectors = match self.accesses.iter().filter(is_scattered).count() {
            _ if has_totals => (TOTAL_REGISTERS / self.totals).clamp(1, most.max(MOST_VECTORS)),
            0 => most,
            _ => most / 2,
        };
        // A rest of one vector would be a turn of its own, and wait for its own results.
        if extent <= (vectors + 1) * lanes { extent.next_multiple_of(lanes) } else { vectors * lanes }
    }

    /// Whether most ops wait for the one before, so that another vector gains more than spilling its values costs. A
    /// 64-bit value has two chains already.
    fn is_long_chain(&self, pressure: usize) -> bool {
        let cycles: f64 = self.arithmetic.iter().map(|ops| ops.per_vector).sum();
        cycles >= LONG_CHAIN * pressure as f64 && self.kernel.exprs.iter().all(|expr| registers(expr.scalar) == 1)
    }

    /// Fills in the layout's `cycles` and `transposes`. `axis` is that of its vectors.
    fn estimate(&self, layout: &mut Layout, axis: usize) {
        let kernel = self.kernel;
        let turns = |axis: usize| kernel.extents[axis].div_ceil(layout.step(axis)) as f64;
        let vectors_per_turn = (kernel.extents[axis].div_ceil(LANES) as f64 / turns(axis)).max(1.0);
        let rows_per_turn = kernel.extents[axis] as f64 / turns(axis);
        // How often the code at each level runs.
        let mut runs = SmallVec::<[f64; 5]>::from_slice(&[1.0]);
        for &own in &layout.order {
            runs.push(runs[runs.len() - 1] * turns(own));
        }
        // How many vectors are computed of a value that varies along those axes.
        let last = kernel.extents.len() - 1;
        let count = |axes: Axes| {
            let per_run = match (layout.is_in_block(kernel, axes), axes.contains(axis)) {
                (true, true) => rows_per_turn * layout.step(last) as f64 / LANES as f64,
                (false, true) => vectors_per_turn,
                (_, false) => 1.0,
            };
            runs[layout.level(axes)] * per_run
        };

        let mut total = runs.iter().sum::<f64>() * cycles::LOOP_TURN;
        for ops in &self.arithmetic {
            total += count(ops.axes) * ops.per_vector + runs[layout.level(ops.axes)] * ops.per_turn;
        }
        let per_row = match layout.columns {
            Some(columns) => cycles::TOTAL_OF_BLOCK * columns as f64 / LANES as f64,
            None if axis < kernel.outer => cycles::TOTAL_ACROSS_ROWS,
            None => cycles::TOTAL_ALONG_ROW,
        };
        if layout.columns.is_some() {
            let later_passes = rows::passes(kernel).0.len() - 1;
            total += runs[kernel.outer] * rows_per_turn * later_passes as f64 * cycles::ROW_IN_LATER_PASS;
        }
        total += self.totals as f64 * (runs[kernel.outer] * per_row + count(Axes(u128::MAX)) * cycles::ACCUMULATE);

        let mut transposes = false;
        for access in &self.accesses {
            let axes = kernel.axes_of(access.index);
            let axis = if layout.is_in_block(kernel, axes) { last } else { axis };
            let pattern = self.pattern(access, layout, axis);
            if pattern == Pattern::Staged {
                total += cycles::STAGING_START + elements(kernel, axes) * cycles::STAGING_PER_ELEMENT;
            }
            transposes |= pattern == Pattern::Transposing;
            total += count(axes) * self.cycles_per_vector(access, pattern, layout, axis);
        }
        layout.cycles = total;
        layout.transposes = transposes;
    }

    fn pattern(&self, access: &Access, layout: &Layout, axis: usize) -> Pattern {
        let kernel = self.kernel;
        let Access { index, scalar, store } = *access;
        let stride = index.strides[axis];
        let is_dense = match store {
            Some(position) => stride == 1 || interleaving::is_grouped(kernel, position, axis),
            None => stride.abs() <= WIDEST_DENSE_STRIDE,
        };
        if index.terms.iter().any(|term| kernel.exprs[term.0.index()].axes.contains(axis)) {
            Pattern::Indexed
        } else if !kernel.axes_of(index).contains(axis) {
            Pattern::Broadcast
        } else if is_dense {
            Pattern::Dense
        } else if store.is_none() && staging::is_worthwhile(kernel, layout, index, scalar) {
            Pattern::Staged
        } else if store.is_none() && kernel.extents[axis] >= LANES && is_shuffled(scalar, stride) {
            Pattern::Shuffled
        } else if access.bytes(kernel) > NEAR_BYTES && access.step_bytes(axis) >= LINE_BYTES {
            Pattern::Transposing
        } else {
            Pattern::Strided
        }
    }

    fn cycles_per_vector(&self, access: &Access, pattern: Pattern, layout: &Layout, axis: usize) -> f64 {
        let kernel = self.kernel;
        let extent = kernel.extents[axis];
        let vectors = extent.div_ceil(LANES) as f64;
        let lanes = extent as f64 / vectors;

        // The last lanes of a row are moved in pieces of 4, 2 and 1, or one by one if they are narrow.
        let pieces = if access.scalar.bytes() < 4 { extent % LANES } else { (extent % LANES).count_ones() as usize };
        let extra_pieces = pieces.saturating_sub(1) as f64 / vectors;
        let per_register = if access.store.is_some() { cycles::DENSE_STORE } else { cycles::DENSE_LOAD };
        let dense = registers(access.scalar) as f64 * per_register + extra_pieces;
        let by_lane = lanes * if access.store.is_some() { cycles::LANE_STORE } else { cycles::LANE_LOAD };

        let innermost = layout.order[..layout.level(kernel.axes_of(access.index))].last();
        let jumps = innermost.is_some_and(|&last| last != axis && access.step_bytes(last) > LINE_BYTES);
        let uncached_bytes = if access.bytes(kernel) > CACHED_BYTES { access.scalar.bytes() as f64 } else { 0.0 };
        match pattern {
            Pattern::Indexed => lanes * cycles::INDEXED_LANE,
            Pattern::Broadcast => cycles::BROADCAST,
            Pattern::Dense => {
                let waiting = if jumps { cycles::JUMPING } else { cycles::STREAMED };
                dense * access.index.strides[axis].abs().min(WIDEST_DENSE_STRIDE) as f64 + uncached_bytes * waiting
            }
            Pattern::Staged => dense,
            Pattern::Shuffled => cycles::SHUFFLED_LOAD + uncached_bytes * cycles::STREAMED,
            Pattern::Transposing if access.step_bytes(axis) % CONFLICTING_BYTES == 0.0 => {
                by_lane + lanes * cycles::LANE_IN_EVICTED_LINE
            }
            Pattern::Transposing if jumps || layout.order.last() == Some(&axis) => {
                by_lane + lanes * cycles::LANE_IN_NEW_LINE
            }
            Pattern::Transposing => by_lane + lanes * cycles::LANE_IN_RECENT_LINE,
            Pattern::Strided => by_lane + uncached_bytes * cycles::STREAMED,
        }
    }
}

/// The most registers that one vector of each live value takes, of the values that vary along the last axis.
fn pressure(kernel: &Kernel) -> usize {
    let (mut is_alive, mut alive, mut most) = (vec![false; kernel.exprs.len()], 0, 1);
    let size = |id: usize| {
        let expr = &kernel.exprs[id];
        if expr.axes.contains(kernel.extents.len() - 1) { registers(expr.scalar) } else { 0 }
    };
    for (id, expr) in kernel.exprs.iter().enumerate().rev() {
        alive -= if is_alive[id] { size(id) } else { 0 };
        for operand in expr.kind.operands() {
            alive += if std::mem::replace(&mut is_alive[operand.index()], true) { 0 } else { size(operand.index()) };
        }
        most = most.max(alive);
    }
    most
}
