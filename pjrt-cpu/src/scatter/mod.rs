//! Combines windows into arrays.
//!
//! Each task owns a range of the targets and applies the windows that start there, in order. So no two threads meet,
//! and the bits do not depend on their number.

mod prologue;
mod row_kernel;

use std::ops::Range;

use pjrt_compiler::plan::Scatter;
use pjrt_core::Result;
use pjrt_simd::{Entry, RowList};
use prologue::Prologue;
use row_kernel::RowKernel;
use smallvec::SmallVec;

use crate::code;
use crate::compiler::Compiler;
use crate::engine::Engine;
use crate::leaf::Leaf;
use crate::memory::{Context, Location};
use crate::scratch::Scratch;

/// The windows that are picked out at a time.
const BATCH: usize = 512;
/// How many rows ahead memory is asked for when rows are copied, and how much of each.
const PREFETCH_ROWS: usize = 12;
const PREFETCH_BYTES: usize = 256;
/// Rows of at least this many adjacent elements go through a vector routine.
const VECTOR_LENGTH: usize = 8;
/// Short rows into targets that stay in the cache are done before a thread has picked out its own.
const SHORT_ROW: usize = 16;
const CACHED_ELEMENTS: usize = 1 << 16;
/// With this many windows it pays to generate a second function, for the batches that need no picking.
const MANY_WINDOWS: usize = 1 << 15;
/// Updates of fewer bytes stay in the second-level cache, so a prologue would save nothing.
const LEAST_COMPUTED_BYTES: usize = 256 << 10;

pub struct Scattering {
    /// The targets, then the updates that are in memory.
    arrays: Vec<Location>,
    starts: Location,
    has_64_bit_starts: bool,
    count: usize,
    target_elements: usize,
    /// The axes of a window but the last, each with its stride in the targets.
    outer_axes: Vec<(usize, usize)>,
    row_length: usize,
    element_bytes: usize,
    method: Method,
    direct: Option<Direct>,
    prologue: Option<Prologue>,
    tasks: usize,
}

/// Applies a batch straight from its starts. Sorted starts, as in a sparse matrix, give a task whole batches or nothing.
struct Direct {
    entry: code::Entry,
    /// The bytes of one window in each list of updates.
    window_bytes: Vec<usize>,
}

/// How one row of a window is applied.
enum Method {
    Assign,
    Combine(Entry<RowList>),
    Kernel(RowKernel),
    /// Takes a list of rows.
    Native(code::Entry),
    /// Takes all windows at once, on one thread.
    Whole(code::Entry),
}

/// The rows of a window.
struct WindowRows {
    /// Each with its extent and its stride in the targets.
    outer_axes: Vec<(usize, usize)>,
    row: (usize, usize),
    /// Whether a row goes through a vector routine.
    is_vector: bool,
    /// Whether one thread applies all windows.
    is_small: bool,
}

impl WindowRows {
    fn of(scatter: &Scatter) -> Self {
        let mut outer_axes = Vec::<(usize, usize)>::new();
        for &(extent, stride) in &scatter.window {
            match outer_axes.last_mut() {
                Some(last) if last.1 == extent * stride => *last = (last.0 * extent, stride),
                _ => outer_axes.push((extent, stride)),
            }
        }
        let row = outer_axes.pop().unwrap_or((1, 1));
        let is_vector = scatter.targets.len() == 1 && row.1 == 1 && row.0 >= VECTOR_LENGTH;
        let is_small = outer_axes.is_empty() && row.0 <= SHORT_ROW && scatter.target_elements <= CACHED_ELEMENTS;
        Self { outer_axes, row, is_vector, is_small: is_small && (!is_vector || scatter.count >= BATCH) }
    }
}

/// Windows of one vector row gain from a prologue. Shorter ones are computed more quickly side by side.
pub fn takes_prologue(scatter: &Scatter) -> bool {
    let WindowRows { outer_axes, row, is_vector, is_small } = WindowRows::of(scatter);
    let row_bytes = row.0 * scatter.targets[0].scalar.bytes();
    is_vector
        && !is_small
        && outer_axes.is_empty()
        && row_bytes <= prologue::LONGEST_WINDOW_BYTES
        && row_bytes.saturating_mul(scatter.count) >= LEAST_COMPUTED_BYTES
}

pub fn compile(scatter: &Scatter, compiler: &mut Compiler) -> Result<Scattering> {
    let WindowRows { outer_axes, row, is_vector, is_small } = WindowRows::of(scatter);
    let scalar = scatter.targets[0].scalar;
    let prologue = scatter.prologue.as_ref().map(|own| Prologue::compile(own, compiler)).transpose()?;
    let method =
        match scatter.combine.as_reduction().and_then(|op| pjrt_simd::reducer(compiler.settings.isa, op, scalar)) {
            None if row.1 == 1 && !scatter.combine.is_assignment() && RowKernel::pays(scatter, row.0) => {
                Method::Kernel(RowKernel::compile(scatter, row.0, compiler)?)
            }
            _ if is_small => Method::Whole(compiler.generator.whole_scatter(scatter, row, &mut compiler.code)?),
            Some(reducer) if is_vector => Method::Combine(reducer.by_list),
            _ if is_vector && scatter.combine.is_assignment() => Method::Assign,
            _ => Method::Native(compiler.generator.scatter(scatter, row, &mut compiler.code)?),
        };
    let mut direct = None;
    let has_many_stored = prologue.is_none() && scatter.count >= MANY_WINDOWS;
    if matches!(method, Method::Native(_)) && outer_axes.is_empty() && has_many_stored {
        direct = Some(Direct {
            entry: compiler.generator.whole_scatter(scatter, row, &mut compiler.code)?,
            window_bytes: scatter.targets.iter().map(|target| row.0 * target.scalar.bytes()).collect(),
        });
    }
    let window: usize = scatter.window.iter().map(|axis| axis.0).product();
    // Every task reads all starts, so more tasks than threads would only add work.
    let tasks = compiler.tasks(compiler.settings.threads, scatter.count as f64 * (window as f64 / 2.0 + 1.0));
    let buffers = scatter.targets.iter().map(|target| &target.buffer).chain(&scatter.updates);
    Ok(Scattering {
        arrays: buffers.map(|&buffer| compiler.location(buffer)).collect(),
        starts: compiler.location(scatter.starts.buffer),
        has_64_bit_starts: scatter.starts.scalar.bytes() == 8,
        count: scatter.count,
        target_elements: scatter.target_elements,
        outer_axes,
        row_length: row.0,
        element_bytes: scalar.bytes(),
        method,
        direct,
        prologue,
        tasks,
    })
}

impl Leaf for Scattering {
    fn engine(&self) -> Engine {
        match self.method {
            Method::Assign | Method::Combine(_) | Method::Kernel(_) => Engine::Library,
            Method::Native(_) | Method::Whole(_) => Engine::ScalarJit,
        }
    }

    unsafe fn run(&self, context: &Context) -> Result<()> {
        if let Method::Whole(entry) = self.method {
            let arrays = self.arrays.iter().chain([&self.starts]).map(|&array| context.address(array));
            // SAFETY: the function was generated for these arrays.
            unsafe {
                context.call(
                    entry,
                    arrays.collect::<SmallVec<[_; 4]>>().as_ptr(),
                    [self.count, 0, self.target_elements],
                )
            };
            return Ok(());
        }
        context.split(self.target_elements, self.tasks, |owned| {
            // SAFETY: the caller makes the same promise, and windows with different starts do not overlap.
            unsafe {
                match (&self.prologue, self.has_64_bit_starts) {
                    (None, true) => self.run_range::<i64>(context, owned),
                    (None, false) => self.run_range::<i32>(context, owned),
                    (Some(prologue), true) => self.compute_range::<i64>(context, prologue, owned),
                    (Some(prologue), false) => self.compute_range::<i32>(context, prologue, owned),
                }
            }
        })
    }
}

/// The type of the starts.
trait Start: Copy + Ord + Into<i64> + TryFrom<usize> {
    const MAX: Self;
}

impl Start for i32 {
    const MAX: Self = Self::MAX;
}

impl Start for i64 {
    const MAX: Self = Self::MAX;
}

/// Whose targets the windows of a batch start in.
#[derive(PartialEq)]
enum Owners {
    ThisTask,
    OtherTasks,
    Mixed,
}

impl Owners {
    fn of<I: Start>(starts: &[I], owned: &Range<usize>) -> Self {
        // Compared in their own type and without branches, the starts go by vectors.
        let Ok(first) = I::try_from(owned.start) else { return Self::OtherTasks };
        let last = I::try_from(owned.end.saturating_sub(1)).unwrap_or(I::MAX);
        let count: u32 = starts.iter().map(|&start| u32::from((start >= first) & (start <= last))).sum();
        match count as usize {
            0 => Self::OtherTasks,
            count if count == starts.len() => Self::ThisTask,
            _ => Self::Mixed,
        }
    }
}

impl Direct {
    unsafe fn run<I>(&self, context: &Context, arrays: &[*mut u8], first: usize, starts: &[I], owned: &Range<usize>) {
        let (targets, updates) = arrays.split_at(self.window_bytes.len());
        let mut table = SmallVec::<[*mut u8; 4]>::from_slice(targets);
        table.extend(updates.iter().zip(&self.window_bytes).map(|(list, bytes)| list.wrapping_add(first * bytes)));
        table.push(starts.as_ptr().cast_mut().cast());
        // SAFETY: the function was generated for these arrays, and the caller passes the starts of those windows.
        unsafe { context.call(self.entry, table.as_ptr(), [starts.len(), owned.start, owned.len()]) };
    }
}

impl Scattering {
    unsafe fn run_range<I: Start>(&self, context: &Context, owned: Range<usize>) -> Result<()> {
        let arrays: SmallVec<[*mut u8; 4]> = self.arrays.iter().map(|&array| context.address(array)).collect();
        let window_rows: usize = self.outer_axes.iter().map(|axis| axis.0).product();
        // SAFETY: there is a start for each window.
        let starts = unsafe { std::slice::from_raw_parts(context.address::<I>(self.starts), self.count) };
        // Per row, its element in the targets and in the updates.
        let (mut first_rows, mut rows) = ([[0usize; 2]; BATCH], Vec::new());
        for (batch, starts) in starts.chunks(BATCH).enumerate() {
            if let Some(direct) = &self.direct {
                let owners = Owners::of(starts, &owned);
                if owners == Owners::ThisTask {
                    context.check_stop()?;
                    // SAFETY: these are the starts of the windows from that one on, and this task owns them.
                    unsafe { direct.run(context, &arrays, batch * BATCH, starts, &owned) };
                }
                if owners != Owners::Mixed {
                    continue;
                }
            }
            let mut found = 0;
            for (within, &start) in starts.iter().enumerate() {
                let start = start.into() as usize;
                first_rows[found % BATCH] = [start, (batch * BATCH + within) * window_rows * self.row_length];
                found += usize::from(start.wrapping_sub(owned.start) < owned.len());
            }
            for row in 0..window_rows {
                context.check_stop()?;
                let step = |(offset, rest): (usize, usize), &(extent, stride): &(usize, usize)| {
                    (offset + rest % extent * stride, rest / extent)
                };
                let offset = self.outer_axes.iter().rev().fold((0, row), step).0;
                rows.clear();
                rows.extend(
                    first_rows[..found]
                        .iter()
                        .filter(|_| row > 0)
                        .map(|[target, update]| [target + offset, update + row * self.row_length]),
                );
                // SAFETY: a window whose start is not negative lies within the targets.
                unsafe { self.apply(context, &arrays, if row > 0 { &rows } else { &first_rows[..found] })? };
            }
        }
        Ok(())
    }

    /// As [`run_range`](Self::run_range), with the updates made a few windows at a time.
    unsafe fn compute_range<I: Start>(
        &self,
        context: &Context,
        prologue: &Prologue,
        owned: Range<usize>,
    ) -> Result<()> {
        let update_bytes = prologue.windows * self.row_length * self.element_bytes;
        let mut scratch = Scratch::new(Scratch::room::<u8>(update_bytes))?;
        let arrays = [context.address(self.arrays[0]), scratch.take::<u8>(update_bytes)];
        let mut numbers = vec![0i64; prologue.windows];
        let mut rows: Vec<[usize; 2]> = (0..prologue.windows).map(|slot| [0, slot * self.row_length]).collect();
        // SAFETY: there is a start for each window.
        let starts = unsafe { std::slice::from_raw_parts(context.address::<I>(self.starts), self.count) };
        let mut starts = starts.iter().zip(0..);
        loop {
            let mut found = 0;
            while found < prologue.windows
                && let Some((&start, number)) = starts.next()
            {
                let start = start.into() as usize;
                numbers[found] = number;
                rows[found][0] = start;
                found += usize::from(start.wrapping_sub(owned.start) < owned.len());
            }
            if found == 0 {
                return Ok(());
            }
            // SAFETY: every number is that of a window, and the updates have room for them all. A window whose start is
            // not negative lies within the target.
            unsafe {
                prologue.run(context, &numbers, arrays[1])?;
                self.apply(context, &arrays, &rows[..found])?;
            }
        }
    }

    unsafe fn apply(&self, context: &Context, arrays: &[*mut u8], rows: &[[usize; 2]]) -> Result<()> {
        // SAFETY: the caller passes rows that lie within the arrays, and targets are apart from updates.
        unsafe {
            match self.method {
                Method::Assign => self.copy_rows(arrays[0], arrays[1], rows),
                Method::Combine(routine) => {
                    routine(&RowList { totals: arrays[0], input: arrays[1], starts: rows, columns: self.row_length })
                }
                Method::Kernel(ref kernel) => kernel.run(context, arrays, rows)?,
                Method::Whole(_) => unreachable!("it has no lists"),
                Method::Native(entry) => {
                    _ = context.call(entry, arrays.as_ptr(), [rows.as_ptr().expose_provenance(), rows.len(), 0])
                }
            }
        }
        Ok(())
    }

    unsafe fn copy_rows(&self, target: *mut u8, updates: *const u8, rows: &[[usize; 2]]) {
        let size = self.element_bytes;
        let bytes = self.row_length * size;
        for (row, &[to, from]) in rows.iter().enumerate() {
            let ahead = rows[(row + PREFETCH_ROWS).min(rows.len() - 1)];
            for byte in (0..bytes.min(PREFETCH_BYTES)).step_by(64) {
                pjrt_simd::prefetch(target.wrapping_add(ahead[0] * size + byte));
                pjrt_simd::prefetch(updates.wrapping_add(ahead[1] * size + byte));
            }
            // SAFETY: the caller passes rows that lie within the two arrays, which are apart.
            unsafe { target.add(to * size).copy_from_nonoverlapping(updates.add(from * size), bytes) };
        }
    }
}
