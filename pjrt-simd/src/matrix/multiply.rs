//! The micro-kernel: a few rows of one operand times panels of the other, with the sums in registers.

use std::marker::PhantomData;

use super::panel::{Panel, Partial, Short, Whole};
use super::stored::Stored;
use crate::Entry;
use crate::target::{Routine, Target, Vector};

/// The most rows that one call takes.
pub const MAX_ROWS: usize = 6;
/// The rows of an `rhs` in main memory that the processor can prefetch side by side.
pub const STREAMS: usize = 8;

/// The arguments of `out[row][column] = Σ lhs[row][lhs_offsets[k]] × rhs[k][column]`, for `k` below `depth`.
///
/// Reading `lhs` through a table means that it never has to be copied, even for a convolution.
#[derive(Clone, Copy, Debug)]
pub struct Multiply<E> {
    /// The start of each row.
    pub lhs: [*const E; MAX_ROWS],
    /// `depth` of them.
    pub lhs_offsets: *const isize,
    /// The number of products in each sum.
    pub depth: usize,
    /// The first panel, in the type that the routine reads. A panel is a few vectors wide.
    pub rhs: *const E,
    /// From one `k` to the next.
    pub rhs_step: isize,
    /// From one panel to the next.
    pub rhs_panel_step: isize,
    /// The number of panels.
    pub panels: usize,
    /// The lanes of a panel's last vector that `rhs` and `out` have.
    pub last_lanes: usize,
    /// The start of each row, in which the panels follow each other.
    pub out: [*mut E; MAX_ROWS],
    /// Whether to add to `out`, and not to overwrite it.
    pub accumulates: bool,
    /// What later calls will read. At most one line is prefetched for every two of `depth` in each panel.
    pub upcoming: Lines,
}

/// Cache lines, at so many bytes from `base`.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Lines {
    pub base: *const u8,
    pub offsets: *const [isize],
}

impl Lines {
    /// No lines.
    pub const NONE: Self = Self { base: std::ptr::null(), offsets: &[] };
}

pub fn by_width<T: Target, V: Vector, const ROWS: usize>() -> [Entry<Multiply<V::Element>>; 4] {
    let (one, two): (Entry<_>, Entry<_>) = (T::enter::<Wide<V, ROWS, 1>>, T::enter::<Wide<V, ROWS, 2>>);
    if const { T::PANEL_VECTORS == 2 } {
        [one, two, two, two]
    } else {
        [one, two, T::enter::<Wide<V, ROWS, 3>>, T::enter::<Wide<V, ROWS, 4>>]
    }
}

/// For whole panels of `S`.
pub fn widening<T: Target, S: Stored, const ROWS: usize>() -> Entry<Multiply<S::Wide>> {
    if const { T::PANEL_VECTORS == 2 } { T::enter::<Widening<S, ROWS, 2>> } else { T::enter::<Widening<S, ROWS, 4>> }
}

struct Wide<V, const ROWS: usize, const WIDTH: usize>(PhantomData<V>);
struct Widening<S, const ROWS: usize, const WIDTH: usize>(PhantomData<S>);

impl<V: Vector, const ROWS: usize, const WIDTH: usize> Routine for Wide<V, ROWS, WIDTH> {
    type Arguments = Multiply<V::Element>;

    #[inline(always)]
    unsafe fn run<T: Target>(call: &Self::Arguments) {
        // SAFETY: the caller makes the same promises.
        unsafe {
            match call.last_lanes {
                all if all == V::LANES => multiply::<_, _, ROWS, WIDTH>(call, Whole::<V>(PhantomData)),
                some => multiply::<_, _, ROWS, WIDTH>(call, Partial::<V>(some, PhantomData)),
            }
        }
    }
}

impl<S: Stored, const ROWS: usize, const WIDTH: usize> Routine for Widening<S, ROWS, WIDTH> {
    type Arguments = Multiply<S::Wide>;

    #[inline(always)]
    unsafe fn run<T: Target>(call: &Self::Arguments) {
        // SAFETY: the caller makes the same promises.
        unsafe { multiply::<_, _, ROWS, WIDTH>(call, Short::<T, S>(PhantomData)) }
    }
}

#[inline(always)]
unsafe fn add_products<V: Vector, const ROWS: usize, const WIDTH: usize, P: Panel<Vector = V>>(
    sums: &mut [[V; WIDTH]; ROWS],
    lhs: &[*const V::Element; MAX_ROWS],
    offset: isize,
    (form, rhs): (&P, *const P::Stored),
) {
    // SAFETY: the caller passes an element of each row and a row of the panel.
    unsafe {
        let mut columns = sums[0];
        for (vector, column) in columns.iter_mut().enumerate() {
            *column = form.load(rhs.add(vector * V::LANES), vector + 1 == WIDTH);
        }
        for row in 0..ROWS {
            let factor = V::splat(lhs[row].wrapping_offset(offset).read());
            for vector in 0..WIDTH {
                sums[row][vector] = sums[row][vector].add_product(factor, columns[vector]);
            }
        }
    }
}

/// The terms of each sum, and how prefetches are spread among them.
pub struct Terms<'a> {
    /// Their offsets in a row of `lhs`.
    pairs: &'a [[isize; 2]],
    last: Option<isize>,
    rhs_step: isize,
    lines_per_panel: usize,
    pairs_per_line: usize,
}

impl<'a> Terms<'a> {
    /// For a tile that prefetches so many `lines` during so many `panels`.
    #[inline(always)]
    pub fn new(lhs_offsets: &'a [isize], rhs_step: isize, lines: usize, panels: usize) -> Self {
        let (pairs, last) = lhs_offsets.as_chunks::<2>();
        let lines_per_panel = if lines == 0 { 0 } else { lines.div_ceil(panels).min(pairs.len()) };
        // A burst of prefetches would fill the queue of misses, and stall the loads of the panel.
        let pairs_per_line = pairs.len().checked_div(lines_per_panel).unwrap_or(1);
        Self { pairs, last: last.first().copied(), rhs_step, lines_per_panel, pairs_per_line }
    }

    /// The sums of one panel. It prefetches its share of `upcoming`, and leaves the rest there.
    ///
    /// # Safety
    /// `ROWS` rows of `lhs` have every term, and the panel at `rhs` has a row for each.
    #[inline(always)]
    pub unsafe fn sums<V: Vector, P: Panel<Vector = V>, const ROWS: usize, const WIDTH: usize>(
        &self,
        lhs: &[*const V::Element; MAX_ROWS],
        form: &P,
        mut rhs: *const P::Stored,
        upcoming: &mut Lines,
    ) -> [[V; WIDTH]; ROWS] {
        let step = self.rhs_step;
        // SAFETY: the caller's promise, and a panel has no more lines than groups of pairs.
        unsafe {
            let lines = &*upcoming.offsets;
            let (now, later) = lines.split_at(self.lines_per_panel.min(lines.len()));
            upcoming.offsets = later;
            let mut sums = [[V::splat(Default::default()); WIDTH]; ROWS];
            let mut rest = self.pairs;
            for &line in now {
                crate::prefetch(upcoming.base.wrapping_offset(line));
                let group;
                (group, rest) = rest.split_at_unchecked(self.pairs_per_line);
                for pair in group {
                    add_products(&mut sums, lhs, pair[0], (form, rhs));
                    add_products(&mut sums, lhs, pair[1], (form, rhs.offset(step)));
                    rhs = rhs.wrapping_offset(2 * step);
                }
            }
            // Written out, each load follows one stream. In a loop it would jump between them, and the processor
            // would prefetch where the jumps lead.
            if ROWS <= 2 && rest.len() == STREAMS / 2 {
                for &offset in &std::mem::take(&mut rest).as_flattened()[..STREAMS] {
                    add_products(&mut sums, lhs, offset, (form, rhs));
                    rhs = rhs.wrapping_offset(step);
                }
            }
            for pair in rest {
                add_products(&mut sums, lhs, pair[0], (form, rhs));
                add_products(&mut sums, lhs, pair[1], (form, rhs.offset(step)));
                rhs = rhs.wrapping_offset(2 * step);
            }
            if let Some(offset) = self.last {
                add_products(&mut sums, lhs, offset, (form, rhs));
            }
            sums
        }
    }
}

#[inline(always)]
unsafe fn multiply<V: Vector, P: Panel<Vector = V>, const ROWS: usize, const WIDTH: usize>(
    call: &Multiply<V::Element>,
    form: P,
) {
    let lhs = call.lhs;
    let mut upcoming = call.upcoming;
    // SAFETY: the caller passes `ROWS` rows on both sides, `depth` offsets, and that many rows of each panel.
    unsafe {
        let offsets = std::slice::from_raw_parts(call.lhs_offsets, call.depth);
        let terms = Terms::new(offsets, call.rhs_step, upcoming.offsets.len(), call.panels);
        // What short sums are added to is in a cache already.
        let prefetched_rows = if call.accumulates && call.depth <= 4 * STREAMS { 0 } else { ROWS };
        for panel in 0..call.panels {
            let first = panel * WIDTH * V::LANES;
            for out in &call.out[..prefetched_rows] {
                for byte in (0..size_of::<[V; WIDTH]>()).step_by(64) {
                    crate::prefetch(out.add(first).wrapping_byte_add(byte).cast());
                }
            }
            let rhs = call.rhs.cast::<P::Stored>().offset(panel as isize * call.rhs_panel_step);
            let sums: [[V; WIDTH]; ROWS] = terms.sums(&lhs, &form, rhs, &mut upcoming);
            for (row, sums) in sums.iter().enumerate() {
                for (vector, &sum) in sums.iter().enumerate() {
                    let out = call.out[row].add(first + vector * V::LANES);
                    form.write(sum, out, call.accumulates, vector + 1 == WIDTH);
                }
            }
        }
    }
}
