//! The kernels and helpers of an executable, of which equal ones are shared, and the parameters of one kernel.

use std::collections::{BTreeSet, HashMap};

use pjrt_compiler::plan::{Place, Scalar};

use super::scalar::{from_bits, to_bits};
use super::{Argument, kernel_name};

/// Appends a formatted line to a `String`.
macro_rules! emit {
    ($text:expr, $($format:tt)*) => {{
        $text.push_str(&format!($($format)*));
        $text.push('\n');
    }};
}
pub(super) use emit;

/// What stands for a definition's name in its text.
const NAME: &str = "$";

pub(super) struct Definition {
    pub name: String,
    pub text: String,
}

#[derive(Default)]
pub(super) struct Source {
    pub kernels: Vec<Definition>,
    pub helpers: Vec<Definition>,
    /// The position of each text among the kernels or the helpers.
    known: HashMap<String, usize>,
}

impl Source {
    /// Defines a type or function whose text has `$` for its name, and gives that name.
    pub fn helper(&mut self, prefix: &str, text: String) -> String {
        let index = *self.known.entry(text).or_insert_with_key(|text| {
            self.helpers.push(Definition::new(format!("{prefix}_{}", self.helpers.len()), text));
            self.helpers.len() - 1
        });
        self.helpers[index].name.clone()
    }

    /// Defines a kernel, and gives its number.
    pub fn kernel(&mut self, signature: &Signature, body: &str, threads: usize) -> usize {
        let parameters = signature.declarations();
        let shared: String =
            signature.shared.iter().map(|declaration| format!("__shared__ {declaration};\n")).collect();
        let text = format!(
            "extern \"C\" __global__ void __launch_bounds__({threads}) {NAME}({parameters}) {{\n{shared}{body}}}\n"
        );
        *self.known.entry(text).or_insert_with_key(|text| {
            self.kernels.push(Definition::new(kernel_name(self.kernels.len()), text));
            self.kernels.len() - 1
        })
    }
}

impl Definition {
    fn new(name: String, unindented: &str) -> Self {
        let mut text = "\n".to_owned();
        let mut depth = 0;
        for line in unindented.replace(NAME, &name).lines() {
            depth -= usize::from(line.starts_with('}'));
            emit!(text, "{}{line}", "  ".repeat(depth));
            depth += usize::from(line.ends_with('{'));
        }
        Self { name, text }
    }
}

struct Pointer {
    place: Place,
    pointee: String,
    is_written: bool,
}

/// A kernel's parameters, gathered while its body is written.
///
/// Elements are read and written as unsigned integers. So a step that overwrites an array with one of another type
/// does it through one pointer, and the C compiler keeps the two accesses in order.
#[derive(Default)]
pub(super) struct Signature {
    pointers: Vec<Pointer>,
    numbers: Vec<(&'static str, Argument)>,
    /// The declarations of its shared memory.
    shared: BTreeSet<String>,
    /// Whether different places may overlap, as they do in different steps.
    has_overlaps: bool,
}

impl Signature {
    /// For a kernel of several steps.
    pub fn with_overlaps() -> Self {
        Self { has_overlaps: true, ..Self::default() }
    }

    pub fn share(&mut self, declaration: String) {
        self.shared.insert(declaration);
    }

    /// The name of the parameter that points at `place`.
    pub fn pointer(&mut self, place: Place, pointee: &str, is_written: bool) -> String {
        let known = self.pointers.iter().position(|pointer| pointer.place == place && pointer.pointee == pointee);
        let index = known.unwrap_or_else(|| {
            self.pointers.push(Pointer { place, pointee: pointee.to_owned(), is_written });
            self.pointers.len() - 1
        });
        self.pointers[index].is_written |= is_written;
        format!("p{index}")
    }

    /// Adds a `u64` parameter.
    pub fn number(&mut self, name: &'static str, value: usize) {
        self.numbers.push((name, Argument::Number(value as u64)));
    }

    /// Adds a `u64` parameter with the address of memory that the kernel does not access.
    pub fn address(&mut self, name: &'static str, place: Place) {
        self.numbers.push((name, Argument::Address(place)));
    }

    /// An expression for an element.
    pub fn load(&mut self, place: Place, scalar: Scalar, index: &str) -> String {
        let pointer = self.pointer(place, &scalar.unsigned().to_string(), false);
        from_bits(scalar, &format!("{pointer}[{index}]"))
    }

    /// A statement that writes an element.
    pub fn store(&mut self, place: Place, scalar: Scalar, index: &str, value: &str) -> String {
        let pointer = self.pointer(place, &scalar.unsigned().to_string(), true);
        format!("{pointer}[{index}] = {};", to_bits(scalar, value))
    }

    pub fn arguments(&self) -> Vec<Argument> {
        let addresses = self.pointers.iter().map(|pointer| Argument::Address(pointer.place));
        addresses.chain(self.numbers.iter().map(|&(_, argument)| argument)).collect()
    }

    fn declarations(&self) -> String {
        let pointers = self.pointers.iter().enumerate().map(|(index, Pointer { place, pointee, is_written })| {
            let constant = if *is_written { "" } else { "const " };
            let is_alone =
                !self.has_overlaps && self.pointers.iter().filter(|other| other.place == *place).count() == 1;
            format!("{constant}{pointee}*{} p{index}", if is_alone { " __restrict__" } else { "" })
        });
        pointers.chain(self.numbers.iter().map(|(name, _)| format!("u64 {name}"))).collect::<Vec<_>>().join(", ")
    }
}
