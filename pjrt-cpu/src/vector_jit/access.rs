//! Loads, stores and positions.

use std::mem::offset_of;
use std::ops::RangeInclusive;

use pjrt_compiler::plan::{Access, Axes, ExprId, Index, Scalar, Store};
use smallvec::{SmallVec, smallvec};

use super::builder::{Builder, Spacings, Vectors};
use super::frame::{STAGED_AT, Share, share_at};
use super::layout::{CACHED_BYTES, LONGEST_STEP, elements};
use super::staging::STAGED;
use super::stream::{Origin, Steps, Stream};
use super::x86::{Address, Base, Cell, Control, Instruction, Spacing, Start, Term};
use crate::memory::Location;

/// The farthest that an access is from its stream, which leaves room in a 32-bit displacement for the lanes.
const REACH: u64 = 1 << 28;
/// A loop that jumps by this many bytes defeats the processor's prefetching, so it asks for some turns ahead.
const JUMP: u64 = 256;
const TURNS_AHEAD: i64 = 8;
/// The bytes of a row that can wait in the second-level cache for its turn.
const LONGEST_ROW: i64 = 64 << 10;
/// The most turns of a loop down a column that the turns ahead would often overshoot.
const SHORT_COLUMN: usize = 32;
/// The bytes of a slice that is asked for some iterations early.
const SHORT_SLICE: RangeInclusive<i64> = 64..=4096;
const SLICES_AHEAD: i64 = 4;

impl Builder<'_> {
    /// Moves the streams that a loop uses, and that are set outside it.
    pub fn advance_streams(&mut self, first_piece: usize, axis: usize, elements: i64) {
        for stream in &self.streams {
            if (stream.first_piece + 1..=stream.last_piece).contains(&first_piece) {
                self.function.control(Control::Add(stream.cell, stream.steps[axis].wrapping_mul(elements)));
            }
        }
    }

    /// A cell for use at `level`, and the distance from it to `offset`.
    fn stream(&mut self, origin: Origin, offset: i64, steps: &Steps, level: usize) -> (Cell, i32) {
        let fits =
            |known: &Stream| known.origin == origin && known.steps == *steps && known.offset.abs_diff(offset) < REACH;
        let known = self.streams.iter().position(fits).unwrap_or_else(|| self.add_stream(origin, offset, steps));
        let stream = &mut self.streams[known];
        stream.last_piece = stream.last_piece.max(self.open[level]);
        self.function.weigh(stream.cell, level);
        (stream.cell, offset.wrapping_sub(stream.offset) as i32)
    }

    fn add_stream(&mut self, origin: Origin, offset: i64, steps: &Steps) -> usize {
        let (cell, level) = match &origin {
            Origin::Frame => self.locate(self.kernel.outer, None, offset, &[]),
            Origin::Moved(from, terms) => self.locate(self.level_of(terms), Some(*from), offset, terms),
            Origin::Zero => self.start(Base::Zero, offset, steps),
            Origin::Base(entry) => self.start(Base::InTable(*entry), offset, steps),
            Origin::Staged => self.start(Base::InFrame(STAGED_AT), offset, steps),
        };
        let first_piece = self.open[level];
        self.streams.push(Stream { cell, origin, offset, steps: steps.clone(), level, first_piece, last_piece: 0 });
        self.streams.len() - 1
    }

    /// A cell that is set when the function starts.
    fn start(&mut self, base: Base, offset: i64, steps: &Steps) -> (Cell, usize) {
        let first_turn = |(depth, &axis): (usize, &usize)| {
            (share_at(depth) + offset_of!(Share, first_turn), steps[axis].wrapping_mul(self.layout.step(axis) as i64))
        };
        let steps = self.layout.order[..self.shared].iter().enumerate().map(first_turn).filter(|step| step.1 != 0);
        (self.function.cell(Some(Start { base, offset, steps: steps.collect() })), 0)
    }

    /// A cell that is set at `level`.
    fn locate(&mut self, level: usize, from: Option<Cell>, bytes: i64, terms: &[(ExprId, i64)]) -> (Cell, usize) {
        let (cell, current) = (self.function.cell(None), self.function.current);
        self.go_to(level);
        let terms = self.save_terms(terms, 0, 1);
        self.function.push(Instruction::Locate { cell, from, bytes, terms });
        self.function.current = current;
        (cell, level)
    }

    fn level_of(&self, terms: &[(ExprId, i64)]) -> usize {
        terms.iter().map(|term| self.levels[term.0.index()]).max().unwrap_or(0)
    }

    /// Writes the first lanes of one vector of each term into the frame.
    fn save_terms(&mut self, terms: &[(ExprId, i64)], vector: usize, lanes: usize) -> Vec<Term> {
        let save = |&(id, bytes): &(ExprId, i64)| {
            let scalar = self.expr(id).scalar;
            let (value, frame) = (self.vector(id, vector), self.function.reserve(lanes * scalar.bytes()));
            self.function.store(scalar, value, Spacing::dense(Address::Frame(frame), scalar, lanes));
            Term { frame, is_64_bit: scalar.bytes() == 8, bytes }
        };
        terms.iter().map(save).collect()
    }

    /// Where each vector of the current turn lies, for an access at `level`.
    fn spacings(&mut self, access: &Access, scalar: Scalar, level: usize) -> Spacings {
        let spacings = self.along_vector_axis(access, scalar, level);
        if !self.layout.is_in_block(self.kernel, self.kernel.axes_of(&access.index)) {
            return spacings;
        }
        self.along_rows(spacings[0], scalar, access.index.strides.last() == Some(&1))
    }

    fn along_vector_axis(&mut self, Access { buffer, index }: &Access, scalar: Scalar, level: usize) -> Spacings {
        let size = scalar.bytes() as i64;
        let steps: Steps = index.strides.iter().map(|stride| stride * size).collect();
        let (origin, offset) = match *buffer {
            STAGED => (Origin::Staged, index.offset * size),
            buffer => {
                let Location { base, offset } = Location::of(self.plan, buffer);
                (Origin::Base(base), offset as i64 + index.offset * size)
            }
        };
        let (varying, uniform): (SmallVec<[_; 1]>, SmallVec<[_; 1]>) = (index.terms.iter())
            .map(|&(term, factor)| (term, factor * size))
            .partition(|term| self.layout.is_vector(self.expr(term.0).axes));
        let (cell, bytes) = if uniform.is_empty() {
            self.stream(origin, offset, &steps, level)
        } else {
            let (from, bytes) = self.stream(origin, offset, &steps, self.level_of(&uniform));
            self.stream(Origin::Moved(from, uniform), bytes.into(), &steps, level)
        };
        let Some(axis) = self.layout.vector.filter(|&axis| self.kernel.axes_of(index).contains(axis)) else {
            return smallvec![Spacing::dense(Address::After(cell, bytes), scalar, 1)];
        };
        let (step, lanes) = (steps[axis] as i32, self.lanes());
        let spacing = |(vector, lanes): (usize, usize)| {
            let mut first = Address::After(cell, bytes);
            if !varying.is_empty() {
                let terms = self.save_terms(&varying, vector, self.layout.lanes());
                first = Address::Indexed(cell, bytes, self.function.terms(terms), 0);
            }
            Spacing { first: first.plus(step * (vector * self.layout.lanes()) as i32), step, lanes }
        };
        lanes.enumerate().map(spacing).collect()
    }

    pub fn load(&mut self, id: ExprId, access: &Access) -> Vectors {
        let (expr, level) = (self.expr(id), self.levels[id.index()]);
        let (spacings, size) = (self.spacings(access, expr.scalar, level), expr.scalar.bytes());
        let step = self.layout.order[..level].last().map_or(0, |&axis| access.index.strides[axis] * size as i64);
        let is_far = (JUMP..LONGEST_STEP).contains(&step.unsigned_abs())
            && (elements(self.kernel, expr.axes) * size as f64 > CACHED_BYTES || self.is_part_of_large_array(access));
        let is_dense = spacings[0].step == size as i32 && spacings[0].lanes > 1;
        if is_far && self.layout.columns.is_none() && is_dense && !self.is_window(access, level) {
            self.prefetch(&spacings, self.bytes_ahead(size, level, step));
        }
        self.prefetch_slices(access, expr.scalar, &spacings);
        spacings.into_iter().map(|spacing| self.function.load(expr.scalar, spacing)).collect()
    }

    /// Whether the innermost of so many loops runs through a window, most of which earlier results have just read.
    fn is_window(&self, access: &Access, level: usize) -> bool {
        let strides = &access.index.strides;
        let Some(&inner) = self.layout.order[..level].last() else { return false };
        inner >= self.kernel.outer && strides[..self.kernel.outer].contains(&strides[inner])
    }

    /// Whether a load reads another part of a large array each time that the kernel runs.
    fn is_part_of_large_array(&self, Access { buffer, index }: &Access) -> bool {
        let is_moved = !index.terms.is_empty() && self.level_of(&index.terms) == 0;
        is_moved && self.plan.buffers.get(buffer.index()).is_some_and(|all| all.bytes as f64 > 4.0 * CACHED_BYTES)
    }

    /// How far ahead a load prefetches, whose innermost loop jumps by `step` bytes. A short column of a reduction ends
    /// before much of it has arrived, so it asks for a later column.
    fn bytes_ahead(&self, size: usize, level: usize, step: i64) -> i64 {
        let &[.., columns, rows] = &self.layout.order[..level] else { return TURNS_AHEAD * step };
        let is_short = rows >= self.kernel.outer && self.kernel.extents[rows] <= SHORT_COLUMN;
        if is_short && self.layout.vector == Some(columns) {
            (2 * self.layout.width * size).max(JUMP as usize) as i64
        } else {
            TURNS_AHEAD * step
        }
    }

    /// A kernel that takes a short slice of a large array is most likely a step of a scan. The processor foresees the
    /// next slices of one that runs forwards, but not of one that runs backwards, as gradients do.
    fn prefetch_slices(&mut self, access: &Access, scalar: Scalar, spacings: &[Spacing]) {
        let &[(term, factor)] = &access.index.terms[..] else { return };
        let slice_bytes = factor * scalar.bytes() as i64;
        let is_slice = self.expr(term).axes == Axes::default()
            && factor == self.kernel.points() as i64
            && SHORT_SLICE.contains(&slice_bytes);
        let is_dense = spacings[0].step == scalar.bytes() as i32 && spacings[0].lanes > 1;
        if is_slice && is_dense && self.is_part_of_large_array(access) {
            self.prefetch(spacings, -SLICES_AHEAD * slice_bytes);
        }
    }

    /// Asks for the memory that lies `bytes` after some dense vectors.
    fn prefetch(&mut self, spacings: &[Spacing], bytes: i64) {
        let size = self.layout.lanes() * spacings[0].step as usize;
        for spacing in spacings.iter().step_by(64usize.div_ceil(size)) {
            for line in (0..size as i32).step_by(64) {
                self.function.push(Instruction::Prefetch(spacing.first.plus(bytes as i32 + line)));
            }
        }
    }

    /// The first and the last pass over a row would only wait for memory, so the slowest asks for the next row.
    pub fn prefetch_rows(&mut self) {
        let (kernel, vector) = (self.kernel, self.layout.vector.unwrap_or(0));
        if self.slowest_pass != Some(self.pass) || kernel.outer == 0 || vector < kernel.outer {
            return;
        }
        let stores = kernel.stores.iter().map(|store| (&store.access, kernel.exprs[store.value.index()].scalar));
        for (access, scalar) in kernel.loads().chain(stores) {
            let (index, size) = (&access.index, scalar.bytes());
            let next = index.strides[self.layout.order[kernel.outer - 1]] * size as i64;
            let is_streamed = elements(kernel, index.strided_axes()) * size as f64 > 4.0 * CACHED_BYTES;
            if is_streamed && index.strides[vector] == 1 && index.terms.is_empty() && (1..=LONGEST_ROW).contains(&next)
            {
                let spacings = self.spacings(access, scalar, self.depth());
                self.prefetch(&spacings, next);
            }
        }
    }

    pub fn store(&mut self, store: &Store) {
        let scalar = self.expr(store.value).scalar;
        let spacings = self.spacings(&store.access, scalar, self.depth());
        self.prefetch_slices(&store.access, scalar, &spacings);
        let values: Vectors = (0..spacings.len()).map(|vector| self.vector(store.value, vector)).collect();
        self.function.store_all(scalar, &values, &spacings);
    }

    /// For stores that [interleave](super::interleaving).
    pub fn store_group(&mut self, stores: &[&Store]) {
        let scalar = self.expr(stores[0].value).scalar;
        for (vector, spacing) in self.spacings(&stores[0].access, scalar, self.depth()).into_iter().enumerate() {
            let values: Vec<_> = stores.iter().map(|store| self.vector(store.value, vector)).collect();
            self.function.store_interleaved(scalar, &values, spacing);
        }
    }

    pub fn position(&mut self, id: ExprId, index: &Index) -> Vectors {
        let scalar = self.expr(id).scalar;
        let (cell, distance) = self.stream(Origin::Zero, index.offset, &index.strides, self.levels[id.index()]);
        let (address, step) = (self.function.pin(cell), self.layout.vector.map_or(0, |axis| index.strides[axis]));
        let (first, vectors) = (self.function.load(scalar, Spacing::dense(address, scalar, 1)), self.lanes().count());
        let vector = |vector: usize| {
            let offset = step.wrapping_mul((vector * self.layout.lanes()) as i64).wrapping_add(distance.into());
            let ramp = self.function.ramp(scalar, offset, step);
            self.function.apply(pjrt_compiler::plan::Op::Add, scalar, scalar, &[first, ramp])
        };
        (0..if step == 0 { 1 } else { vectors }).map(vector).collect()
    }

    /// The steps in a kept row, and its bytes. The lanes come last, and are padded to whole vectors.
    fn row(&self, id: ExprId) -> (Steps, usize) {
        let kernel = self.kernel;
        let rows = self.layout.vector.expect("a kept value is a vector");
        let vector = if self.layout.columns.is_some() { kernel.extents.len() - 1 } else { rows };
        let lanes = if vector < kernel.outer {
            self.layout.width
        } else {
            kernel.extents[vector].next_multiple_of(self.layout.lanes())
        };
        let (mut steps, size) = (Steps::from_elem(0, kernel.extents.len()), self.expr(id).scalar.bytes());
        let mut bytes = lanes * size;
        steps[vector] = size as i64;
        for axis in (kernel.outer..kernel.extents.len()).rev().filter(|&axis| axis != vector) {
            (steps[axis], bytes) = (bytes as i64, bytes * kernel.extents[axis]);
        }
        (steps, bytes)
    }

    pub fn reserve_row(&mut self, id: ExprId) -> usize {
        let rows = if self.layout.columns.is_some() { self.layout.width } else { 1 };
        self.function.reserve(rows * self.row(id).1)
    }

    fn kept_spacings(&mut self, id: ExprId) -> Spacings {
        let ((_, frame), scalar) = (self.kept[id.index()].expect("a kept value"), self.expr(id).scalar);
        self.go_to(self.depth());
        let (steps, row_bytes) = self.row(id);
        let (cell, bytes) = self.stream(Origin::Frame, frame as i64, &steps, self.depth());
        let first = Address::After(cell, bytes);
        if self.layout.columns.is_some() {
            return self.along_rows(Spacing { first, step: row_bytes as i32, lanes: self.count }, scalar, true);
        }
        let lanes = self.layout.lanes();
        let address = |vector: usize| first.plus((vector * lanes * scalar.bytes()) as i32);
        (0..self.lanes().count()).map(|vector| Spacing::dense(address(vector), scalar, lanes)).collect()
    }

    pub fn keep(&mut self, id: ExprId) {
        for (vector, spacing) in self.kept_spacings(id).into_iter().enumerate() {
            self.function.store(self.expr(id).scalar, self.vector(id, vector), spacing);
        }
    }

    pub fn load_kept(&mut self, id: ExprId) -> Vectors {
        self.kept_spacings(id).into_iter().map(|spacing| self.function.load(self.expr(id).scalar, spacing)).collect()
    }
}
