//! Copies a block of an operand, laid out in any way, into panels.

use std::marker::PhantomData;

use super::stored::Stored;
use super::windows::Windows;
use crate::target::{Routine, Target, Vector};

/// The arguments of `block[row][column] = from[row_offsets[row] + column_offsets[column]]`.
///
/// The block is cut into panels of `width` columns. Each is row-major, and the last is filled up with zeros.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Pack<E> {
    pub out: *mut E,
    /// A multiple of 32 bytes.
    pub width: usize,
    /// In the type that the routine reads.
    pub from: *const E,
    pub row_offsets: *const [isize],
    pub column_offsets: *const [isize],
}

/// Rows are copied in groups, so that both sides see whole cache lines and few pages at a time.
const GROUP: usize = 8;
/// The most columns whose layout is examined at once.
const SPAN: usize = 512;

pub struct Packing<S>(PhantomData<S>);

/// For integers, whose bits are moved as those of floats are.
#[cfg(target_arch = "x86_64")]
pub struct PackingWords;

#[cfg(target_arch = "x86_64")]
impl Routine for PackingWords {
    type Arguments = Pack<std::num::Wrapping<i32>>;

    #[inline(always)]
    unsafe fn run<T: Target>(&Pack { out, width, from, row_offsets, column_offsets }: &Self::Arguments) {
        let words = Pack { out: out.cast(), width, from: from.cast(), row_offsets, column_offsets };
        // SAFETY: the caller makes the same promises, and the elements have the same size.
        unsafe { Packing::<f32>::run::<T>(&words) }
    }
}

/// The columns of a block that fill 32 bytes of each row of a panel.
#[derive(Clone, Copy)]
struct Strip<'a, E> {
    out: *mut E,
    /// Fewer, or none, at the end of the block.
    columns: &'a [isize],
    /// Whether it has all its columns, and they are adjacent.
    is_run: bool,
}

#[inline(always)]
fn is_consecutive(offsets: &[isize]) -> bool {
    offsets.iter().zip(offsets[0]..).fold(true, |all, (&offset, expected)| all & (offset == expected))
}

impl<E: Copy + Default, S: Stored<Wide = E>> Routine for Packing<S> {
    type Arguments = Pack<E>;

    #[inline(always)]
    unsafe fn run<T: Target>(&Pack { out, width, from, row_offsets, column_offsets }: &Pack<E>) {
        // SAFETY: the caller passes both tables.
        let (rows, columns, from) = unsafe { (&*row_offsets, &*column_offsets, from.cast::<S>()) };
        // SAFETY: the caller passes room for the padded block, and offsets whose sums are valid.
        let whole = unsafe { Self::whole_panels::<T>(out, width, from, rows, columns) };
        let mut panel = out.wrapping_add(whole * rows.len());
        let mut within = 0;
        let rest = &columns[whole..];
        let strip_width = 32 / size_of::<E>();
        let padded = rest.len().next_multiple_of(width);

        let has_words = size_of::<S>() == 4 && padded > 0;
        let transposes = has_words && rows.len() >= GROUP && is_consecutive(rows);
        // What lies between two columns of a row is inside the array too.
        let mut reach = None;
        if has_words && T::HAS_SHUFFLES {
            reach = Some(columns.iter().fold([columns[0]; 2], |[low, high], &at| [low.min(at), high.max(at)]));
        }
        for span in (0..padded).step_by(SPAN) {
            // The strips that have no routine for all their rows.
            let mut strips = [Strip { out, columns: &[], is_run: false }; SPAN / 4];
            let mut count = 0;
            for first in (span..padded.min(span + SPAN)).step_by(strip_width) {
                let columns = &rest[first.min(rest.len())..(first + strip_width).min(rest.len())];
                let out = panel.wrapping_add(within);
                within += strip_width;
                if within == width {
                    panel = panel.wrapping_add(rows.len() * width);
                    within = 0;
                }
                let is_whole = columns.len() == strip_width;
                let is_run = is_whole && is_consecutive(columns);
                if transposes && is_whole && !is_run {
                    // SAFETY: the caller passes room for the padded block, and offsets whose sums are valid.
                    unsafe { transpose_strip::<T>(out.cast(), width, from.cast(), rows, columns) };
                } else if !is_run
                    && let Some([lowest, highest]) = reach
                    && let Some(windows) = Windows::covering(columns, lowest, highest)
                {
                    // SAFETY: as above, and the windows lie between two columns.
                    unsafe { windows.copy::<T>(from.cast(), rows, out.cast(), width) };
                } else {
                    strips[count] = Strip { out, columns, is_run };
                    count += 1;
                }
            }
            // SAFETY: the caller passes room for the padded block, and offsets whose sums are valid.
            unsafe {
                if strips[0].is_run {
                    for (group, offsets) in rows.chunks(GROUP).enumerate() {
                        for &Strip { out, columns, is_run } in &strips[..count] {
                            Self::cell::<T>(out.add(group * GROUP * width), width, from, offsets, columns, is_run);
                        }
                    }
                } else {
                    for &Strip { out, columns, is_run } in &strips[..count] {
                        for (group, offsets) in rows.chunks(GROUP).enumerate() {
                            Self::cell::<T>(out.add(group * GROUP * width), width, from, offsets, columns, is_run);
                        }
                    }
                }
            }
        }
    }
}

/// Copies a whole strip of words, whose rows are adjacent and fill at least one group.
#[inline(always)]
unsafe fn transpose_strip<T: Target>(out: *mut u32, width: usize, from: *const u32, rows: &[isize], columns: &[isize]) {
    let sources: [*const u32; 8] = std::array::from_fn(|column| from.wrapping_offset(rows[0] + columns[column]));
    for first in (0..rows.len()).step_by(GROUP) {
        // The last group may overlap the one before it.
        let first = first.min(rows.len() - GROUP);
        let group = sources.map(|source| source.wrapping_add(first));
        // SAFETY: the caller passes those rows on both sides.
        unsafe { T::transpose(group, out.add(first * width).cast(), width as isize * 4) };
    }
}

impl<E: Copy + Default, S: Stored<Wide = E>> Packing<S> {
    /// Copies the whole panels of a block whose columns are adjacent, a cache line at a time. Returns their columns.
    #[inline(always)]
    unsafe fn whole_panels<T: Target>(
        out: *mut E,
        width: usize,
        from: *const S,
        rows: &[isize],
        columns: &[isize],
    ) -> usize {
        let (line, count) = (64 / size_of::<E>(), columns.len() / width * width);
        if count == 0 || !width.is_multiple_of(line) || !is_consecutive(&columns[..count]) {
            return 0;
        }
        for (group, offsets) in rows.chunks(GROUP).enumerate() {
            for first in (0..count).step_by(width) {
                // SAFETY: as for `run`.
                unsafe {
                    let out = out.add(first * rows.len() + group * GROUP * width);
                    for within in (0..width).step_by(line) {
                        for (row, &offset) in offsets.iter().enumerate() {
                            let (from, out) = (from.offset(offset + columns[first]), out.add(row * width));
                            for at in (within..within + line).step_by(S::Vector::<T>::LANES) {
                                S::load::<T>(from.add(at)).store(out.add(at));
                            }
                        }
                    }
                }
            }
        }
        count
    }

    /// Fills 32 bytes from adjacent elements.
    #[inline(always)]
    unsafe fn strip(out: *mut E, from: *const S) {
        let (mut copy, count) = ([E::default(); 8], 32 / size_of::<E>());
        // SAFETY: the caller passes that many on both sides.
        unsafe {
            (0..count).for_each(|at| copy[at] = from.add(at).read().widened());
            out.copy_from_nonoverlapping(copy.as_ptr(), count);
        }
    }

    /// Copies a group of rows of one strip.
    #[inline(always)]
    unsafe fn cell<T: Target>(
        out: *mut E,
        width: usize,
        from: *const S,
        rows: &[isize],
        columns: &[isize],
        is_run: bool,
    ) {
        // SAFETY: the caller passes room for a whole strip in each row, and offsets whose sums are valid.
        unsafe {
            if is_run {
                for (row, &offset) in rows.iter().enumerate() {
                    Self::strip(out.add(row * width), from.offset(offset + columns[0]));
                }
            } else if size_of::<E>() == 4 && rows.len() == 8 && columns.len() == 8 && is_consecutive(&rows[..8]) {
                let mut sources: [*const u32; 8] = std::array::from_fn(|i| from.offset(rows[0] + columns[i]).cast());
                let mut widened = [[E::default(); 8]; 8];
                if size_of::<S>() < size_of::<E>() {
                    for (source, copy) in sources.iter_mut().zip(&mut widened) {
                        Self::strip(copy.as_mut_ptr(), source.cast());
                        *source = copy.as_ptr().cast();
                    }
                }
                T::transpose(sources, out.cast(), width as isize * 4);
            } else {
                for (row, &offset) in rows.iter().enumerate() {
                    out.add(row * width).cast::<[u8; 32]>().write([0; 32]);
                    for (column, &within) in columns.iter().enumerate() {
                        out.add(row * width + column).write(from.offset(offset + within).read().widened());
                    }
                }
            }
        }
    }
}
