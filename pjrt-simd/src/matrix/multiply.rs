//! The micro-kernel: a few rows of one operand times panels of the other, with the sums in registers.

use std::marker::PhantomData;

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
    /// The first panel. A panel is a few vectors wide.
    pub rhs: *const E,
    /// From one `k` to the next.
    pub rhs_step: isize,
    /// From one panel to the next.
    pub rhs_panel_step: isize,
    /// The number of panels.
    pub panels: usize,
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
    let (one, two): (Entry<_>, Entry<_>) = (T::enter::<Multiplying<V, ROWS, 1>>, T::enter::<Multiplying<V, ROWS, 2>>);
    if const { T::PANEL_VECTORS == 2 } {
        [one, two, two, two]
    } else {
        [one, two, T::enter::<Multiplying<V, ROWS, 3>>, T::enter::<Multiplying<V, ROWS, 4>>]
    }
}

struct Multiplying<V, const ROWS: usize, const WIDTH: usize>(PhantomData<V>);

impl<V: Vector, const ROWS: usize, const WIDTH: usize> Multiplying<V, ROWS, WIDTH> {
    #[inline(always)]
    unsafe fn step(
        sums: &mut [[V; WIDTH]; ROWS],
        lhs: &[*const V::Element; MAX_ROWS],
        offset: isize,
        rhs: *const V::Element,
    ) {
        // SAFETY: the caller passes an element of each row and a row of the panel.
        unsafe {
            let columns = rhs.cast::<[V; WIDTH]>().read_unaligned();
            for row in 0..ROWS {
                let factor = V::splat(lhs[row].wrapping_offset(offset).read());
                for vector in 0..WIDTH {
                    sums[row][vector] = sums[row][vector].add_product(factor, columns[vector]);
                }
            }
        }
    }
}

impl<V: Vector, const ROWS: usize, const WIDTH: usize> Routine for Multiplying<V, ROWS, WIDTH> {
    type Arguments = Multiply<V::Element>;

    #[inline(always)]
    unsafe fn run<T: Target>(call: &Self::Arguments) {
        let (lhs, step) = (call.lhs, call.rhs_step);
        // SAFETY: the caller passes `ROWS` rows on both sides, `depth` offsets, and that many rows of each panel.
        unsafe {
            let (pairs, last) = std::slice::from_raw_parts(call.lhs_offsets, call.depth).as_chunks::<2>();
            let mut upcoming = &*call.upcoming.offsets;
            let share = if upcoming.is_empty() { 0 } else { upcoming.len().div_ceil(call.panels).min(pairs.len()) };
            for panel in 0..call.panels {
                let now = upcoming.split_off(..share.min(upcoming.len())).unwrap_or_default();
                let first = panel * WIDTH * V::LANES;
                for row in 0..ROWS {
                    for byte in (0..size_of::<[V; WIDTH]>()).step_by(64) {
                        crate::prefetch(call.out[row].add(first).byte_add(byte).cast());
                    }
                }
                let mut sums = [[V::splat(Default::default()); WIDTH]; ROWS];
                let mut rhs = call.rhs.offset(panel as isize * call.rhs_panel_step);
                for (pair, &line) in pairs.iter().zip(now) {
                    crate::prefetch(call.upcoming.base.wrapping_offset(line));
                    Self::step(&mut sums, &lhs, pair[0], rhs);
                    Self::step(&mut sums, &lhs, pair[1], rhs.offset(step));
                    rhs = rhs.wrapping_offset(2 * step);
                }
                let mut rest = &pairs[now.len()..];
                // Written out, each load follows one stream. In a loop it would jump between them, and the processor
                // would prefetch where the jumps lead.
                if ROWS <= 2 && rest.len() == STREAMS / 2 {
                    for &offset in &std::mem::take(&mut rest).as_flattened()[..STREAMS] {
                        Self::step(&mut sums, &lhs, offset, rhs);
                        rhs = rhs.wrapping_offset(step);
                    }
                }
                for pair in rest {
                    Self::step(&mut sums, &lhs, pair[0], rhs);
                    Self::step(&mut sums, &lhs, pair[1], rhs.offset(step));
                    rhs = rhs.wrapping_offset(2 * step);
                }
                if let [offset] = last {
                    Self::step(&mut sums, &lhs, *offset, rhs);
                }
                for (row, sums) in sums.iter().enumerate() {
                    for (vector, &sum) in sums.iter().enumerate() {
                        let out = call.out[row].add(first + vector * V::LANES);
                        if call.accumulates { sum.add(V::load(out)) } else { sum }.store(out);
                    }
                }
            }
        }
    }
}
