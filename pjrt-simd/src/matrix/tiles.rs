//! The micro-kernel for many tiles of `f32` at once, which runs a simple epilogue while the sums are in registers.
//!
//! With a short sum, a call for each tile and a second pass for the epilogue take as long as the multiplications.

use std::marker::PhantomData;

use super::multiply::{Lines, MAX_ROWS, Terms};
use super::panel::Whole;
use crate::Entry;
use crate::target::{Routine, Target, Vector, by_lanes};

/// The arguments of `out[row][column] = stages(Σ lhs[row][lhs_offsets[k]] × rhs[k][column])`, for whole vectors of
/// columns. The sums have the bits of [`Multiply`](super::Multiply), whose fields of the same names say more.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Tiles {
    /// The number of tiles, each with as many rows as the routine is for.
    pub count: usize,
    pub lhs: *const f32,
    /// The offset of each row in `lhs`.
    pub lhs_rows: *const isize,
    pub lhs_offsets: *const [isize],
    pub rhs: *const f32,
    pub rhs_step: isize,
    pub rhs_panel_step: isize,
    pub panels: usize,
    pub out: *mut f32,
    /// The offset of each row in `out`.
    pub out_rows: *const isize,
    /// Where the first panel is in a row of `out`, and in the operands of the stages.
    pub first_column: isize,
    /// Where the first tile is in the [`rows`](Stage::rows) of the stages.
    pub first_row: usize,
    pub accumulates: bool,
    pub stages: *const [Stage],
    /// What the first tile prefetches, and by how many bytes that moves from one tile to the next.
    pub upcoming: Lines,
    pub upcoming_step: isize,
}

/// One op of an epilogue, on the result of the one before.
#[derive(Clone, Copy, Debug)]
pub struct Stage {
    /// What it does.
    pub op: StageOp,
    /// The first element of its other operand.
    pub operand: *const f32,
    /// The offset of each row in an operand that is a matrix.
    pub rows: *const isize,
}

/// An op with the form of its other operand: a scalar, a vector with an element for each column, or a matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum StageOp {
    AddScalar,
    AddVector,
    AddMatrix,
    SubtractVector,
    MultiplyScalar,
    MultiplyVector,
    MultiplyMatrix,
    /// The maximum with +0, which has no operand.
    Rectify,
    /// The maximum with a scalar that is neither zero nor a NaN.
    AtLeast,
    /// The minimum with such a scalar.
    AtMost,
}

/// By the number of rows less one, then of vectors in a panel less one.
pub type TileRoutines = [[Entry<Tiles>; 4]; MAX_ROWS];

pub const fn routines<T: Target>() -> TileRoutines {
    [
        by_width::<T, 1>(),
        by_width::<T, 2>(),
        by_width::<T, 3>(),
        by_width::<T, 4>(),
        by_width::<T, 5>(),
        by_width::<T, 6>(),
    ]
}

const fn by_width<T: Target, const ROWS: usize>() -> [Entry<Tiles>; 4] {
    let one: Entry<_> = T::enter::<OfSize<ROWS, 1>>;
    let two: Entry<_> = T::enter::<OfSize<ROWS, 2>>;
    if const { T::PANEL_VECTORS == 2 } {
        [one, two, two, two]
    } else {
        [one, two, T::enter::<OfSize<ROWS, 3>>, T::enter::<OfSize<ROWS, 4>>]
    }
}

struct OfSize<const ROWS: usize, const WIDTH: usize>;

impl<const ROWS: usize, const WIDTH: usize> Routine for OfSize<ROWS, WIDTH> {
    type Arguments = Tiles;

    #[inline(always)]
    unsafe fn run<T: Target>(call: &Tiles) {
        let lanes = T::F32::LANES;
        // SAFETY: the caller passes the rows of every tile in each table, and the columns of every panel in each array.
        unsafe {
            let terms = Terms::new(&*call.lhs_offsets, call.rhs_step, call.upcoming.offsets.len(), call.panels);
            for tile in 0..call.count {
                let top = tile * ROWS;
                let mut lhs = [call.lhs; MAX_ROWS];
                for (row, start) in lhs[..ROWS].iter_mut().enumerate() {
                    *start = start.wrapping_offset(call.lhs_rows.add(top + row).read());
                }
                let base = call.upcoming.base.wrapping_offset(tile as isize * call.upcoming_step);
                let mut upcoming = Lines { base, ..call.upcoming };
                for panel in 0..call.panels {
                    let column = call.first_column + (panel * WIDTH * lanes) as isize;
                    let out = |row: usize| call.out.offset(call.out_rows.add(top + row).read()).offset(column);
                    for row in 0..ROWS {
                        for byte in (0..size_of::<[T::F32; WIDTH]>()).step_by(64) {
                            crate::prefetch(out(row).wrapping_byte_add(byte).cast());
                        }
                    }
                    let rhs = call.rhs.offset(panel as isize * call.rhs_panel_step);
                    let mut sums: [[T::F32; WIDTH]; ROWS] = terms.sums(&lhs, &Whole(PhantomData), rhs, &mut upcoming);
                    if call.accumulates {
                        combine(&mut sums, out, |sum, old| sum + old);
                    }
                    for stage in &*call.stages {
                        stage.apply(&mut sums, call.first_row + top, column);
                    }
                    for (row, sums) in sums.iter().enumerate() {
                        let out = out(row);
                        for (vector, sum) in sums.iter().enumerate() {
                            sum.store(out.add(vector * lanes));
                        }
                    }
                }
            }
        }
    }
}

impl Stage {
    /// # Safety
    /// The operand has what a tile needs whose first sum is at `top` and `column`.
    #[inline(always)]
    unsafe fn apply<V: Vector<Element = f32>, const ROWS: usize, const WIDTH: usize>(
        &self,
        sums: &mut [[V; WIDTH]; ROWS],
        top: usize,
        column: isize,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            let vector = |_| self.operand.offset(column).cast_mut();
            let matrix = |row: usize| self.operand.offset(self.rows.add(top + row).read()).offset(column).cast_mut();
            // A comparison with a NaN is false, so the bounds keep it.
            match self.op {
                StageOp::AddScalar => with_scalar(sums, self.operand.read(), |sum, term| sum + term),
                StageOp::AddVector => combine(sums, vector, |sum, term| sum + term),
                StageOp::AddMatrix => combine(sums, matrix, |sum, term| sum + term),
                StageOp::SubtractVector => combine(sums, vector, |sum, term| sum - term),
                StageOp::MultiplyScalar => with_scalar(sums, self.operand.read(), |sum, factor| sum * factor),
                StageOp::MultiplyVector => combine(sums, vector, |sum, factor| sum * factor),
                StageOp::MultiplyMatrix => combine(sums, matrix, |sum, factor| sum * factor),
                StageOp::Rectify => with_scalar(sums, 0.0, |sum, zero| if sum <= zero { zero } else { sum }),
                StageOp::AtLeast => {
                    with_scalar(sums, self.operand.read(), |sum, low| if low > sum { low } else { sum })
                }
                StageOp::AtMost => {
                    with_scalar(sums, self.operand.read(), |sum, high| if high < sum { high } else { sum })
                }
            }
        }
    }
}

/// # Safety
/// `row` gives a whole row of the tile.
#[inline(always)]
unsafe fn combine<V: Vector<Element = f32>, const ROWS: usize, const WIDTH: usize>(
    sums: &mut [[V; WIDTH]; ROWS],
    row: impl Fn(usize) -> *mut f32,
    op: impl Fn(f32, f32) -> f32,
) {
    for (number, sums) in sums.iter_mut().enumerate() {
        let operands = row(number);
        for (vector, sum) in sums.iter_mut().enumerate() {
            // SAFETY: the caller's promise.
            *sum = unsafe { by_lanes(*sum, V::load(operands.add(vector * V::LANES)), &op) };
        }
    }
}

#[inline(always)]
unsafe fn with_scalar<V: Vector<Element = f32>, const ROWS: usize, const WIDTH: usize>(
    sums: &mut [[V; WIDTH]; ROWS],
    scalar: f32,
    op: impl Fn(f32, f32) -> f32,
) {
    for sum in sums.as_flattened_mut() {
        // SAFETY: the caller has the vector.
        *sum = unsafe { by_lanes(*sum, V::splat(scalar), &op) };
    }
}
