//! Scatters. One thread applies all updates of an element, in order, so results repeat and need no atomics.

use pjrt_compiler::plan::{Scalar, Scatter};
use pjrt_core::{Error, Result};

use super::order::Sort;
use super::record::{Columns, Record};
use super::source::{Signature, emit};
use super::{Renderer, index_type};

/// Up to this many windows, going through them all is cheaper than sorting them.
const FEW_WINDOWS: usize = 32;

impl Renderer<'_> {
    pub(super) fn scatter(&mut self, scatter: &Scatter) -> Result<()> {
        let &Scatter { count, starts, unique, .. } = scatter;
        let record = &Record::define(&mut self.source, scatter.targets.iter().map(|target| target.scalar).collect());
        let combine = record.define_combine(&mut self.source, &scatter.combine);
        let targets =
            Columns { record, places: scatter.targets.iter().map(|array| self.place(array.buffer)).collect() };
        let updates = Columns { record, places: scatter.updates.iter().map(|&buffer| self.place(buffer)).collect() };
        let size: usize = scatter.window.iter().map(|&(extent, _)| extent).product();
        let index = index_type(scatter.target_elements.max(count * size));

        let mut signature = Signature::default();
        let start_of = |signature: &mut Signature, place, window: &str| signature.load(place, starts.scalar, window);
        let (starts, start_type) = (self.place(starts.buffer), starts.scalar);
        let own_start = start_of(&mut signature, starts, "window");
        let (target, next) = (format!("({index})start + offset"), format!("window * {size} + element"));
        let load = targets.load(&mut signature, &target, "value");
        let update = format!("{}\n{combine}(value, next);", updates.load(&mut signature, &next, "next"));
        let store = targets.store(&mut signature, &target, "value");

        let mut body = format!("const {index} element = i % {size}, offset = {};\n", offset(&scatter.window));
        emit!(body, "{} value, next;", record.name);
        if unique || count <= FEW_WINDOWS {
            let (first, last) = if unique {
                (format!("i / {size}"), format!("i / {size}"))
            } else {
                ("0".into(), (count - 1).to_string())
            };
            emit!(body, "for ({index} window = {first}; window <= {last}; window++) {{");
            emit!(body, "const {start_type} start = {own_start};\nif (start < 0) continue;");
            emit!(body, "{load}\n{update}\n{store}\n}}");
            return self.launch_each(signature, index, if unique { count * size } else { size }, &body);
        }

        // Sorting brings windows that coincide together, and the thread of the first applies them all.
        if i32::try_from(count).is_err() {
            return Err(Error::unimplemented(format!("a scatter of {count} windows that may coincide is too long")));
        }
        let positions = self.scratch(count, Scalar::I32.bytes())?;
        let keys = vec![(starts, start_type.unsigned())];
        self.sort(&Sort { keys, comparator: None, positions, rows: 1, length: count, keep: count })?;
        let sorted = signature.pointer(positions, "u32", false);
        let previous = start_of(&mut signature, starts, &format!("{sorted}[rank - 1]"));
        emit!(body, "{index} rank = i / {size}, window = {sorted}[rank];\nconst {start_type} start = {own_start};");
        emit!(body, "if (start < 0 || (rank > 0 && {previous} == start)) return;\n{load}");
        emit!(body, "do {{\n{update}\nif (++rank == {count}) break;\nwindow = {sorted}[rank];");
        emit!(body, "}} while ({own_start} == start);\n{store}");
        self.launch_each(signature, index, count * size, &body)
    }
}

/// An expression for how far the window's `element` lies from its start.
fn offset(window: &[(usize, usize)]) -> String {
    let (mut text, mut faster) = ("0".to_owned(), 1);
    for &(extent, stride) in window.iter().rev() {
        text += &format!(" + element / {faster} % {extent} * {stride}");
        faster *= extent;
    }
    text
}
