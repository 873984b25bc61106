//! The states of scans and scatters and the keys of sorts as C structs, and the plan's functions over them.

use pjrt_compiler::plan::{ExprKind, Function, Place, Scalar};

use super::scalar::{apply, c_type, constant};
use super::source::{Signature, Source, emit};

/// The body of `function`, whose parameters are `parameters`, and the names of its results.
pub(super) fn inline(function: &Function, parameters: &[String]) -> (String, Vec<String>) {
    let mut body = String::new();
    for (index, expr) in function.exprs.iter().enumerate() {
        let value = match &expr.kind {
            ExprKind::Constant(bits) => constant(expr.scalar, *bits),
            ExprKind::Parameter(parameter) => parameters[*parameter].clone(),
            ExprKind::Apply(op, operands) => {
                let names: Vec<_> = operands.iter().map(|operand| format!("t{}", operand.0)).collect();
                let names: Vec<_> = names.iter().map(String::as_str).collect();
                apply(*op, function.exprs[operands[0].index()].scalar, expr.scalar, &names)
            }
            other => unreachable!("a function has no {other:?}"),
        };
        emit!(body, "const {} t{index} = {value};", c_type(expr.scalar));
    }
    (body, function.results.iter().map(|result| format!("t{}", result.0)).collect())
}

/// Several scalars as one C struct with the fields `f0`, `f1` and so on.
pub(super) struct Record {
    pub name: String,
    pub scalars: Vec<Scalar>,
}

impl Record {
    pub fn define(source: &mut Source, scalars: Vec<Scalar>) -> Self {
        // With the widest first, there is padding only at the end.
        let mut fields: Vec<_> = scalars.iter().enumerate().collect();
        fields.sort_by_key(|(_, scalar)| std::cmp::Reverse(scalar.bytes()));
        let fields: String = fields.iter().map(|(index, scalar)| format!("{} f{index}; ", c_type(**scalar))).collect();
        let mut record = Self { name: String::new(), scalars };
        // So that a record moves in as few instructions as its size allows.
        let alignment = 1 << (record.bytes() | 16).trailing_zeros();
        record.name = source.helper("Record", format!("struct alignas({alignment}) $ {{ {fields}}};\n"));
        record
    }

    pub fn bytes(&self) -> usize {
        let sizes = self.scalars.iter().map(|scalar| scalar.bytes());
        sizes.clone().sum::<usize>().next_multiple_of(sizes.max().unwrap_or(1))
    }

    /// The fields of the variable `of`.
    pub fn fields(&self, of: &str) -> Vec<String> {
        (0..self.scalars.len()).map(|index| format!("{of}.f{index}")).collect()
    }

    /// Defines `void name(Record& a, Record b)`, which sets `a` to `function(a…, b…)`.
    pub fn define_combine(&self, source: &mut Source, function: &Function) -> String {
        let (mut body, results) = inline(function, &[self.fields("a"), self.fields("b")].concat());
        for (field, result) in self.fields("a").iter().zip(results) {
            emit!(body, "{field} = {result};");
        }
        source.helper("combine", format!("HELPER void $({0}& a, const {0} b) {{\n{body}}}\n", self.name))
    }
}

/// A record's fields, each in an array of its own.
pub(super) struct Columns<'a> {
    pub record: &'a Record,
    pub places: Vec<Place>,
}

impl Columns<'_> {
    /// Statements that read element `index` into the variable `into`.
    pub fn load(&self, signature: &mut Signature, index: &str, into: &str) -> String {
        self.each(into, |place, scalar, field| format!("{field} = {};", signature.load(place, scalar, index)))
    }

    /// Statements that write the variable `from` to element `index`.
    pub fn store(&self, signature: &mut Signature, index: &str, from: &str) -> String {
        self.each(from, |place, scalar, field| signature.store(place, scalar, index, field))
    }

    fn each(&self, variable: &str, mut statement: impl FnMut(Place, Scalar, &str) -> String) -> String {
        let columns = self.places.iter().zip(&self.record.scalars).zip(self.record.fields(variable));
        columns.map(|((&place, &scalar), field)| statement(place, scalar, &field)).collect::<Vec<_>>().join("\n")
    }
}
