//! Routines that move elements without looking at them, and one that counts.

use std::marker::PhantomData;

use pjrt_scalar::Scalar;

use crate::isa::{Isa, Lookup};
use crate::number::{Lane, Number};
use crate::target::{Routine, Target};
use crate::{Entry, Rows};

/// The arguments of a copy between tiles that do not overlap. Steps are the bytes from one column to the next.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Move {
    pub out: Rows,
    pub out_step: isize,
    pub from: Rows,
    pub from_step: isize,
    pub rows: usize,
    pub columns: usize,
}

/// The arguments of `out[row][column] = from[row][column × step + indices[row][column] × factor]`, in bytes.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Gather {
    /// Its output has no gaps between columns.
    pub tile: Move,
    pub indices: Rows,
    /// Whether each row has one index for all its columns.
    pub index_repeats: bool,
    pub factor: isize,
}

/// The arguments of `out[row][column] = first + row × row_step + column × column_step`.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Ramp {
    pub out: Rows,
    pub first: i64,
    pub row_step: i64,
    pub column_step: i64,
    pub rows: usize,
    pub columns: usize,
}

/// Copies elements of that size.
pub fn copier(isa: Isa, bytes: usize) -> Entry<Move> {
    isa.find(Wanted(bytes, 8)).0
}

/// Gathers elements of that size by `I32` or `I64` indices.
pub fn gatherer(isa: Isa, bytes: usize, index: Scalar) -> Entry<Gather> {
    isa.find(Wanted(bytes, index.bytes())).1
}

/// Counts in `I32` or `I64`.
pub fn ramp(isa: Isa, scalar: Scalar) -> Entry<Ramp> {
    isa.find(Wanted(8, scalar.bytes())).2
}

/// The sizes of an element and of an index.
struct Wanted(usize, usize);

type Found = (Entry<Move>, Entry<Gather>, Entry<Ramp>);

impl Lookup for Wanted {
    type Found = Found;

    fn find<T: Target>(self) -> Found {
        fn of<T: Target, E: Lane>(index_bytes: usize) -> Found {
            match index_bytes {
                4 => (T::enter::<Copying<E>>, T::enter::<Gathering<E, i32>>, T::enter::<Counting<i32>>),
                _ => (T::enter::<Copying<E>>, T::enter::<Gathering<E, i64>>, T::enter::<Counting<i64>>),
            }
        }
        match self.0 {
            1 => of::<T, u8>(self.1),
            2 => of::<T, u16>(self.1),
            4 => of::<T, u32>(self.1),
            _ => of::<T, u64>(self.1),
        }
    }
}

/// Up to this many bytes, a loop of our own is quicker than calling `memcpy`.
const SHORT_COPY: usize = 1024;

/// Copies `count` elements, with steps in bytes.
///
/// # Safety
/// Both rows are valid, and apart.
#[inline(always)]
unsafe fn copy_row<E: Lane>(out: *mut E, out_step: isize, from: *const E, from_step: isize, count: usize) {
    let (size, bytes) = (size_of::<E>() as isize, count * size_of::<E>());
    // SAFETY: every arm stays within the `count` elements of each row.
    unsafe {
        match (out_step == size, from_step / size) {
            (true, 1) if bytes > SHORT_COPY => out.copy_from_nonoverlapping(from, count),
            (true, 1) if bytes >= 32 => {
                let (out, from, mut at) = (out.cast::<[u8; 32]>(), from.cast::<[u8; 32]>(), 0);
                loop {
                    out.byte_add(at).write(from.byte_add(at).read());
                    if at == bytes - 32 {
                        break;
                    }
                    at = (at + 32).min(bytes - 32);
                }
            }
            (true, 0) => {
                std::slice::from_raw_parts_mut(out.cast(), count).fill(std::mem::MaybeUninit::new(from.read()))
            }
            (true, 2) => copy_every::<E, 2>(out, from, count),
            (true, -1) => copy_every::<E, -1>(out, from, count),
            _ => {
                for i in 0..count as isize {
                    out.byte_offset(i * out_step).write(from.byte_offset(i * from_step).read());
                }
            }
        }
    }
}

/// A constant step lets the compiler use shuffles.
#[inline(always)]
unsafe fn copy_every<E: Lane, const STEP: isize>(out: *mut E, from: *const E, count: usize) {
    for i in 0..count {
        // SAFETY: the caller passes rows of `count` elements.
        unsafe { out.add(i).write(from.offset(i as isize * STEP).read()) }
    }
}

/// Copies `N` rows whose elements alternate in `out`, or else in `from`. A constant `N` lets the compiler use shuffles.
///
/// # Safety
/// Both tiles are valid, and apart, and [`Move::zips`] holds for the tile or else for its reverse.
#[inline(always)]
unsafe fn copy_zipped<E: Lane, const N: usize>(tile: &Move) {
    let out: [*mut E; N] = std::array::from_fn(|row| tile.out.row(row));
    let from: [*mut E; N] = std::array::from_fn(|row| tile.from.row(row));
    // SAFETY: each access is to an element of the caller's tiles.
    unsafe {
        if tile.zips(size_of::<E>()) {
            for column in 0..tile.columns {
                for (row, from) in from.iter().enumerate() {
                    out[0].add(column * N + row).write(from.add(column).read());
                }
            }
        } else {
            for column in 0..tile.columns {
                let elements: [E; N] = std::array::from_fn(|row| from[0].add(column * N + row).read());
                for (out, element) in out.iter().zip(elements) {
                    out.add(column).write(element);
                }
            }
        }
    }
}

/// Swaps the two corners off the diagonal, in every square of twice `HALF` elements a side.
#[inline(always)]
fn swap_corners<E, const HALF: usize>(words: &mut [u64; 8]) {
    let shift = HALF * size_of::<E>() * 8;
    if shift >= u64::BITS as usize {
        return;
    }
    let low_halves = u64::MAX / ((1 << shift) + 1);
    for pair in 0..words.len() / 2 {
        let row = pair / HALF * 2 * HALF + pair % HALF;
        let difference = ((words[row] >> shift) ^ words[row + HALF]) & low_halves;
        words[row + HALF] ^= difference;
        words[row] ^= difference << shift;
    }
}

/// Transposes a square of 8- or 16-bit elements whose rows are one 64-bit word each. Strides are in bytes.
///
/// # Safety
/// Both squares are valid.
#[inline(always)]
unsafe fn transpose_words<E: Lane>(out: *mut E, out_stride: isize, from: *const E, from_stride: isize) {
    let side = size_of::<u64>() / size_of::<E>();
    let mut words = [0u64; 8];
    for (row, word) in words[..side].iter_mut().enumerate() {
        // SAFETY: the caller passes that many rows.
        *word = unsafe { from.byte_offset(row as isize * from_stride).cast::<u64>().read_unaligned() };
    }
    swap_corners::<E, 4>(&mut words);
    swap_corners::<E, 2>(&mut words);
    swap_corners::<E, 1>(&mut words);
    for (row, &word) in words[..side].iter().enumerate() {
        // SAFETY: as above.
        unsafe { out.byte_offset(row as isize * out_stride).cast::<u64>().write_unaligned(word) };
    }
}

/// Lines that lie a multiple of this many bytes apart compete for a few sets of the first-level cache.
const CONFLICTING_STEP: isize = 512;
/// The side of a block that is staged, and the shortest that is worth it.
const STAGE: usize = 32;
const SHORTEST_STAGED: usize = 8;

/// Reads each column of a block into a small buffer, and writes each row from there, so that no line is needed twice.
///
/// # Safety
/// Both tiles are valid, and apart.
#[inline(always)]
unsafe fn copy_staged<E: Lane>(tile: &Move) {
    let size = size_of::<E>() as isize;
    let mut stage = std::mem::MaybeUninit::<[[E; STAGE]; STAGE]>::uninit();
    let stage = stage.as_mut_ptr().cast::<E>();
    for row in (0..tile.rows).step_by(STAGE) {
        let rows = STAGE.min(tile.rows - row);
        for column in (0..tile.columns).step_by(STAGE) {
            let columns = STAGE.min(tile.columns - column);
            // SAFETY: the block lies within both tiles and fits the stage, whose elements are written before they are read.
            unsafe {
                for i in 0..columns {
                    let from = tile.from.row::<E>(row).byte_offset((column + i) as isize * tile.from_step);
                    copy_row(stage.add(i * STAGE), size, from, tile.from.stride, rows);
                }
                for i in 0..rows {
                    let out = tile.out.row::<E>(row + i).byte_offset(column as isize * tile.out_step);
                    copy_row(out, tile.out_step, stage.add(i), STAGE as isize * size, columns);
                }
            }
        }
    }
}

impl Move {
    /// Whether dense rows of elements of this size go into one dense run, in which they alternate.
    #[inline(always)]
    fn zips(&self, size: usize) -> bool {
        let size = size as isize;
        self.from_step == size && self.out.stride == size && self.out_step == self.rows as isize * size
    }

    /// Whether each row reads the same cache lines as the one before, but cannot find them in the cache.
    #[inline(always)]
    fn evicts_its_own_lines(&self) -> bool {
        let shares_lines = self.from.stride != 0 && self.from.stride.abs() <= 32;
        let conflicts = self.from_step != 0 && self.from_step % CONFLICTING_STEP == 0;
        shares_lines && conflicts && self.rows.min(self.columns) >= SHORTEST_STAGED
    }

    #[inline(always)]
    fn reversed(&self) -> Self {
        Self { out: self.from, out_step: self.from_step, from: self.out, from_step: self.out_step, ..*self }
    }

    #[inline(always)]
    fn transposed(&self) -> Self {
        let (out, from) = (Rows { stride: self.out_step, ..self.out }, Rows { stride: self.from_step, ..self.from });
        Self {
            out,
            out_step: self.out.stride,
            from,
            from_step: self.from.stride,
            rows: self.columns,
            columns: self.rows,
        }
    }
}

struct Copying<E>(PhantomData<E>);

impl<E: Lane> Routine for Copying<E> {
    type Arguments = Move;

    #[inline(always)]
    unsafe fn run<T: Target>(tile: &Move) {
        let size = size_of::<E>() as isize;
        let is_better_turned =
            tile.rows > tile.columns.min(7) && (tile.columns < 4 || tile.out_step != size && tile.out.stride == size);
        let is_better_turned = is_better_turned || tile.reversed().evicts_its_own_lines();
        let tile = if is_better_turned { tile.transposed() } else { *tile };
        if tile.zips(size_of::<E>()) || tile.reversed().zips(size_of::<E>()) {
            // SAFETY: the caller passes the tiles.
            unsafe {
                match tile.rows {
                    2 => return copy_zipped::<E, 2>(&tile),
                    3 => return copy_zipped::<E, 3>(&tile),
                    4 => return copy_zipped::<E, 4>(&tile),
                    _ => {}
                }
            }
        }
        let transposes = size <= 4 && tile.out_step == size && tile.from.stride == size && tile.from_step != 0;
        let is_blocked = transposes && tile.rows.min(tile.columns) >= 8;
        if !is_blocked && tile.evicts_its_own_lines() {
            // SAFETY: the caller passes the tiles.
            return unsafe { copy_staged::<E>(&tile) };
        }
        let (block_rows, block_columns) = if transposes { (tile.rows / 8 * 8, tile.columns / 8 * 8) } else { (0, 0) };
        // SAFETY: the blocks and then the rest cover the caller's tiles.
        unsafe {
            for column in (0..block_columns).step_by(8) {
                for row in (0..block_rows).step_by(8) {
                    let first = tile.from.row::<E>(row).cast_const().byte_offset(column as isize * tile.from_step);
                    let out = tile.out.row::<E>(row).add(column);
                    if size == 4 {
                        let sources = std::array::from_fn(|i| first.byte_offset(i as isize * tile.from_step).cast());
                        T::transpose(sources, out.cast(), tile.out.stride);
                    } else if size == 1 {
                        transpose_words(out, tile.out.stride, first, tile.from_step);
                    } else {
                        for [down, across] in [[0, 0], [0, 4], [4, 0], [4, 4]] {
                            let from = first.offset(down).byte_offset(across * tile.from_step);
                            let out = out.offset(across).byte_offset(down * tile.out.stride);
                            transpose_words(out, tile.out.stride, from, tile.from_step);
                        }
                    }
                }
            }
            for row in if block_columns == tile.columns { block_rows } else { 0 }..tile.rows {
                let done = if row < block_rows { block_columns } else { 0 };
                let from = tile.from.row::<E>(row).byte_offset(done as isize * tile.from_step);
                copy_row(tile.out.row::<E>(row).add(done), tile.out_step, from, tile.from_step, tile.columns - done);
            }
        }
    }
}

struct Gathering<E, I>(PhantomData<(E, I)>);

/// How many rows ahead a gather of whole rows asks for memory.
const PREFETCH_ROWS: usize = 8;

impl<E: Lane, I: Copy + Into<i64>> Routine for Gathering<E, I> {
    type Arguments = Gather;

    #[inline(always)]
    unsafe fn run<T: Target>(&Gather { tile, indices, index_repeats, factor }: &Gather) {
        // SAFETY: the caller passes an index for each row, or each element, that leads to valid memory.
        unsafe {
            let offset = |row: usize, column: usize| indices.row::<I>(row).add(column).read().into() as isize * factor;
            for row in 0..tile.rows {
                let (out, from) = (tile.out.row::<E>(row), tile.from.row::<E>(row));
                if index_repeats {
                    let ahead = (row + PREFETCH_ROWS).min(tile.rows - 1);
                    let next = tile.from.row::<u8>(ahead).wrapping_offset(offset(ahead, 0));
                    crate::prefetch(next);
                    crate::prefetch(next.wrapping_add(64));
                    copy_row(
                        out,
                        size_of::<E>() as isize,
                        from.wrapping_byte_offset(offset(row, 0)),
                        tile.from_step,
                        tile.columns,
                    );
                } else {
                    for column in 0..tile.columns {
                        out.add(column).write(
                            from.wrapping_byte_offset(column as isize * tile.from_step + offset(row, column)).read(),
                        );
                    }
                }
            }
        }
    }
}

struct Counting<I>(PhantomData<I>);

impl<I: Number> Routine for Counting<I> {
    type Arguments = Ramp;

    #[inline(always)]
    unsafe fn run<T: Target>(ramp: &Ramp) {
        let step = I::from_word(ramp.column_step as u64);
        for row in 0..ramp.rows {
            let (out, mut next) = (
                ramp.out.row::<I>(row),
                I::from_word(ramp.first.wrapping_add(ramp.row_step.wrapping_mul(row as i64)) as u64),
            );
            for column in 0..ramp.columns {
                // SAFETY: the caller passes that many rows and columns.
                unsafe { out.add(column).write(next) };
                next = next.plus(step);
            }
        }
    }
}
