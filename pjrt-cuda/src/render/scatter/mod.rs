//! Scatters. Unless atomics can do it, one thread applies all updates of an element, in order.

mod atomic;

use pjrt_compiler::plan::{Place, Scalar, Scatter};
use pjrt_core::{Error, Result};

use super::argsort::Sort;
use super::record::{Columns, Record};
use super::source::{Signature, emit};
use super::{Renderer, index_type};

/// Up to this many windows, going through them all is cheaper than sorting them.
const FEW_WINDOWS: usize = 32;

/// What every way of scattering needs. Its statements use the variables `window`, `start`, `value` and `next`.
struct Windows<'a> {
    scatter: &'a Scatter,
    /// The name of the function that combines two records.
    combine: String,
    starts: Place,
    targets: Columns<'a>,
    updates: Columns<'a>,
    /// The number of elements in a window.
    size: usize,
    /// The C type of indices.
    index: &'static str,
}

impl Windows<'_> {
    fn start_of(&self, signature: &mut Signature, window: &str) -> String {
        signature.load(self.starts, self.scatter.starts.scalar, window)
    }

    fn define_start(&self, signature: &mut Signature) -> String {
        format!("const {} start = {};", self.scatter.starts.scalar, self.start_of(signature, "window"))
    }

    /// Declares the records, and finds the thread's `element` of a window and its `offset` from the window's start.
    fn locate(&self) -> String {
        let (mut offset, mut faster) = ("0".to_owned(), 1);
        for &(extent, stride) in self.scatter.window.iter().rev() {
            offset += &format!(" + element / {faster} % {extent} * {stride}");
            faster *= extent;
        }
        let (index, record) = (self.index, &self.targets.record.name);
        format!("const {index} element = i % {}, offset = {offset};\n{record} value, next;\n", self.size)
    }

    fn target(&self) -> String {
        format!("({})start + offset", self.index)
    }

    fn load_next(&self, signature: &mut Signature) -> String {
        self.updates.load(signature, &format!("window * {} + element", self.size), "next")
    }

    /// Statements that load the target's value, combine it with the window's update, and store it.
    fn load_update_store(&self, signature: &mut Signature) -> [String; 3] {
        let load = self.targets.load(signature, &self.target(), "value");
        let update = format!("{}\n{}(value, next);", self.load_next(signature), self.combine);
        [load, update, self.targets.store(signature, &self.target(), "value")]
    }

    /// The number of threads, and the statements with which thread `i` applies its updates in order.
    fn directly(&self, signature: &mut Signature) -> (usize, String) {
        let &Self { scatter: &Scatter { count, unique, .. }, size, index, .. } = self;
        let mut body = self.locate();
        let [first, last] =
            if unique { [(); 2].map(|()| format!("i / {size}")) } else { [0, count - 1].map(|end| end.to_string()) };
        emit!(body, "for ({index} window = {first}; window <= {last}; window++) {{");
        emit!(body, "{}\nif (start < 0) continue;", self.define_start(signature));
        emit!(body, "{}\n}}", self.load_update_store(signature).join("\n"));
        (if unique { count * size } else { size }, body)
    }
}

/// Whether a thread applies its updates without regard to any other thread's.
pub(super) fn is_direct(scatter: &Scatter) -> bool {
    scatter.unique || scatter.count <= FEW_WINDOWS
}

pub(super) fn window_size(scatter: &Scatter) -> usize {
    scatter.window.iter().map(|&(extent, _)| extent).product()
}

impl Renderer<'_> {
    fn record_of(&mut self, scatter: &Scatter) -> Record {
        Record::define(&mut self.source, scatter.targets.iter().map(|target| target.scalar).collect())
    }

    fn windows<'a>(&mut self, scatter: &'a Scatter, record: &'a Record) -> Windows<'a> {
        let size = window_size(scatter);
        Windows {
            scatter,
            combine: record.define_combine(&mut self.source, &scatter.combine),
            starts: self.place(scatter.starts.buffer),
            targets: Columns { record, places: scatter.targets.iter().map(|array| self.place(array.buffer)).collect() },
            updates: Columns { record, places: scatter.updates.iter().map(|&buffer| self.place(buffer)).collect() },
            size,
            index: index_type(scatter.target_elements.max(scatter.count * size)),
        }
    }

    /// For a [direct](is_direct) scatter: the number of threads, and the statements of thread `i`.
    pub(super) fn scatter_element(&mut self, scatter: &Scatter, signature: &mut Signature) -> (usize, String) {
        let record = self.record_of(scatter);
        self.windows(scatter, &record).directly(signature)
    }

    pub(super) fn scatter(&mut self, scatter: &Scatter) -> Result<()> {
        let record = self.record_of(scatter);
        let windows = self.windows(scatter, &record);
        if is_direct(scatter) {
            let mut signature = Signature::default();
            let (count, body) = windows.directly(&mut signature);
            self.launch_each(signature, windows.index, count, &body)
        } else if let Some(op) = atomic::op(scatter, self.settings.is_deterministic) {
            self.scatter_atomically(&windows, op)
        } else if i32::try_from(scatter.count).is_err() {
            Err(Error::unimplemented(format!("a scatter of {} windows that may coincide is too long", scatter.count)))
        } else if let Some(spacing) = atomic::spacing_of_claims(scatter) {
            self.scatter_last_claims(&windows, spacing)
        } else {
            self.scatter_sorted(&windows)
        }
    }

    /// Sorting brings windows that coincide together, and the thread of the first applies them all.
    fn scatter_sorted(&mut self, windows: &Windows) -> Result<()> {
        let &Windows { scatter: &Scatter { count, starts, .. }, size, index, .. } = windows;
        let positions = self.scratch(count, Scalar::I32.bytes())?;
        let keys = vec![(windows.starts, starts.scalar.unsigned())];
        self.sort(&Sort { keys, comparator: None, positions, rows: 1, length: count, keep: count })?;

        let (mut signature, mut body) = (Signature::default(), windows.locate());
        let sorted = signature.pointer(positions, "u32", false);
        let previous = windows.start_of(&mut signature, &format!("{sorted}[rank - 1]"));
        let [load, update, store] = windows.load_update_store(&mut signature);
        emit!(body, "{index} rank = i / {size}, window = {sorted}[rank];\n{}", windows.define_start(&mut signature));
        emit!(body, "if (start < 0 || (rank > 0 && {previous} == start)) return;\n{load}");
        emit!(body, "do {{\n{update}\nif (++rank == {count}) break;\nwindow = {sorted}[rank];");
        emit!(body, "}} while ({} == start);\n{store}", windows.start_of(&mut signature, "window"));
        self.launch_each(signature, index, count * size, &body)
    }
}
