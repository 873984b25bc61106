//! Chooses the order of a kernel's loops and the axis of its vectors, by an estimate of the cycles that each choice
//! takes.

use pjrt_compiler::plan::{Axes, ExprKind, Index, Kernel, Scalar};
use smallvec::SmallVec;

use super::layout::{CACHED_BYTES, LANES, LONGEST_STEP, Layout, TOTAL_REGISTERS, elements};
use super::routine::is_call;
use super::staging;
use super::x86::Width;

/// What is left of the cycles with AVX-512.
const WIDE_CYCLES: f64 = 0.7;
/// An access is rare if the kernel has this many points for each of its elements.
const RARE_ACCESS: f64 = 32.0;
const MAX_CANDIDATE_AXES: usize = 5;
/// The bytes that are taken to stay in the first-level cache.
const NEAR_BYTES: f64 = 24e3;
const LINE: f64 = 64.0;
/// The vector registers that values and totals cannot count on.
const SPARE_REGISTERS: usize = 2;

/// `None` if no axis can be that of the vectors.
pub fn best_layout(kernel: &Kernel) -> Option<Layout> {
    if kernel.extents.is_empty() {
        return Some(Layout::in_order(kernel));
    }
    Model::new(kernel).candidates().min_by(|a, b| a.cycles.total_cmp(&b.cycles))
}

/// Changes to AVX-512, if there are more lanes than AVX2 takes at once, and they are adjacent in every access
/// but those that are rare.
pub fn widen(layout: &mut Layout, kernel: &Kernel) {
    let Some(axis) = layout.vector.filter(|&axis| kernel.extents[axis] > LANES) else { return };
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
        (layout.width, layout.cycles) = (model.width(axis, layout.registers), layout.cycles * WIDE_CYCLES);
    }
}

struct Access<'a> {
    index: &'a Index,
    scalar: Scalar,
    is_store: bool,
}

struct Model<'a> {
    kernel: &'a Kernel,
    accesses: Vec<Access<'a>>,
    /// Of all ops that vary along the same axes: the cycles per vector, and those per turn.
    arithmetic: Vec<(Axes, f64, f64)>,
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
        let loads = kernel.loads().map(|(access, scalar)| Access { index: &access.index, scalar, is_store: false });
        let stores = kernel.stores.iter().map(|store| Access {
            index: &store.access.index,
            scalar: kernel.exprs[store.value.index()].scalar,
            is_store: true,
        });
        let (mut arithmetic, mut totals, mut calls) = (Vec::<(Axes, f64, f64)>::new(), 0, false);
        for expr in &kernel.exprs {
            let (per_vector, per_turn) = match expr.kind {
                ExprKind::Apply(op, _) if is_call(kernel, expr) => (2.0 + f64::from(op.cost()), 30.0),
                ExprKind::Apply(op, _) => (f64::from(op.cost()) * if op.cost() > 1 { 1.3 } else { 0.4 }, 0.0),
                ExprKind::Position(_) => (0.5, 1.0),
                ExprKind::Reduce(..) => {
                    totals += registers(expr.scalar);
                    continue;
                }
                _ => continue,
            };
            let per_vector = per_vector * registers(expr.scalar) as f64;
            calls |= per_turn > 1.0 && expr.axes != Axes::default();
            match arithmetic.iter_mut().find(|known| known.0 == expr.axes) {
                Some(known) => (known.1, known.2) = (known.1 + per_vector, known.2 + per_turn),
                None => arithmetic.push((expr.axes, per_vector, per_turn)),
            }
        }
        let pressure = (!calls).then(|| pressure(kernel));
        Self { kernel, accesses: loads.chain(stores).collect(), arithmetic, totals, pressure }
    }

    fn candidates(&self) -> impl Iterator<Item = Layout> {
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
        axes.into_iter().take(MAX_CANDIDATE_AXES).flat_map(move |axis| {
            let natural: SmallVec<[usize; 4]> = (0..extents.len()).collect();
            let (mut moved, end) = (natural.clone(), if axis < outer { outer } else { extents.len() });
            moved[axis..end].rotate_left(1);
            [Some(natural), (axis + 1 < end).then_some(moved)].into_iter().flatten().map(move |order| {
                let mut layout = Layout {
                    order,
                    vector: Some(axis),
                    width: self.width(axis, Width::Avx2),
                    registers: Width::Avx2,
                    cycles: 0.0,
                    transposes: false,
                };
                self.estimate(&mut layout, axis);
                layout
            })
        })
    }

    fn width(&self, axis: usize, width: Width) -> usize {
        let (free, lanes) = (width.registers() - SPARE_REGISTERS, width.lanes());
        let most = self.pressure.map_or(8, |pressure| (free / pressure).clamp(3, 4));
        let (extent, has_totals) = (self.kernel.extents[axis], axis < self.kernel.outer && self.totals > 0);
        let is_scattered = |access: &&Access| {
            access.index.strides[axis].abs() > 2 && !staging::is_small(self.kernel, access.index, access.scalar)
        };
        let vectors = match self.accesses.iter().filter(is_scattered).count() {
            _ if has_totals => (TOTAL_REGISTERS / self.totals).clamp(1, most.max(4)),
            0 => most,
            _ => most / 2,
        };
        // A rest of one vector would be a turn of its own, and wait for its own results.
        if extent <= (vectors + 1) * lanes { extent.next_multiple_of(lanes) } else { vectors * lanes }
    }

    fn estimate(&self, layout: &mut Layout, axis: usize) {
        let (kernel, extent) = (self.kernel, self.kernel.extents[axis]);
        let (vectors, turns) = (extent.div_ceil(LANES) as f64, extent.div_ceil(layout.width) as f64);
        // How often the code at each level runs.
        let mut runs = SmallVec::<[f64; 5]>::from_slice(&[1.0]);
        for &own in &layout.order {
            runs.push(runs[runs.len() - 1] * if own == axis { turns } else { kernel.extents[own] as f64 });
        }
        let count = |axes: Axes| runs[layout.level(axes)] * if axes.contains(axis) { vectors / turns } else { 1.0 };
        let mut cycles: f64 = runs.iter().sum::<f64>() * 2.0;
        for &(axes, per_vector, per_turn) in &self.arithmetic {
            cycles += count(axes) * per_vector + runs[layout.level(axes)] * per_turn;
        }
        let per_row = if axis < kernel.outer { 2.0 } else { 12.0 };
        cycles += self.totals as f64 * (runs[kernel.outer] * per_row + count(Axes(u128::MAX)) * 0.5);

        let (lanes, mut transposes) = (extent as f64 / vectors, false);
        for access in &self.accesses {
            let (index, size, axes) = (access.index, access.scalar.bytes() as f64, kernel.axes_of(access.index));
            let (bytes, step) = (elements(kernel, axes) * size, |axis: usize| index.strides[axis].abs() as f64 * size);
            // Whether the next access is far from this one.
            let jumps =
                layout.order[..layout.level(axes)].last().is_some_and(|&last| last != axis && step(last) > LINE);
            let tail = f64::from(((extent % LANES) as u32).count_ones().saturating_sub(1)) / vectors;
            let dense = size.max(4.0) / 8.0 * if access.is_store { 2.0 } else { 1.0 } + tail;
            let by_lane = lanes * if access.is_store { 1.2 } else { 0.6 };
            let per_vector = if index.terms.iter().any(|term| kernel.exprs[term.0.index()].axes.contains(axis)) {
                lanes * 1.2
            } else if !axes.contains(axis) {
                0.5
            } else if step(axis) <= 2.0 * size && !(access.is_store && index.strides[axis] != 1) {
                dense * step(axis) / size
                    + if bytes > CACHED_BYTES { size * if jumps { 1.0 } else { 0.4 } } else { 0.0 }
            } else if !access.is_store && staging::is_worthwhile(kernel, layout, index, access.scalar) {
                cycles += 100.0 + elements(kernel, axes);
                dense
            } else if bytes > NEAR_BYTES && step(axis) >= LINE {
                transposes = true;
                by_lane + lanes * if jumps || layout.order.last() == Some(&axis) { 2.5 } else { 1.0 }
            } else {
                by_lane + if bytes > CACHED_BYTES { size * 0.4 } else { 0.0 }
            };
            cycles += count(axes) * per_vector;
        }
        (layout.cycles, layout.transposes) = (cycles, transposes);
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
