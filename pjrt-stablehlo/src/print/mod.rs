//! The printer: `Display` for a module gives StableHLO text that reads back as the same program.
//!
//! Values are numbered in the order of their definition, so two modules that differ only in names and locations print
//! alike.

mod attributes;
mod communication;
mod literal;
mod ops;

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};

use rustc_hash::FxHashMap;

use crate::ir::{Attributes, Commas, Function, Groups, Module, Op, OpKind, Region, ValueId};
pub(crate) use attributes::{Quoted, Symbol};

impl Display for Module {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("module")?;
        if let Some(name) = &self.name {
            write!(f, " {}", Symbol(name))?;
        }
        if !self.attributes.0.is_empty() {
            write!(f, " attributes {}", self.attributes)?;
        }
        f.write_str(" {\n")?;
        self.meshes.iter().try_for_each(|(name, mesh)| writeln!(f, "  sdy.mesh {} = {mesh}", Symbol(name)))?;
        let mut meshes = BTreeSet::new();
        for function in &self.functions {
            Printer { f, function, names: Names::default(), level: 1, meshes: &mut meshes }.function()?;
        }
        // A mesh that replica groups name and nothing defines still has to be declared.
        meshes.iter().try_for_each(|mesh| writeln!(f, "  func.func private {}()", Symbol(mesh)))?;
        f.write_str("}\n")
    }
}

impl Display for Function {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Printer { f, function: self, names: Names::default(), level: 0, meshes: &mut BTreeSet::new() }.function()
    }
}

#[derive(Default)]
struct Names(FxHashMap<ValueId, usize>);

impl Names {
    fn define(&mut self, values: &[ValueId]) {
        for &value in values {
            let next = self.0.len();
            self.0.entry(value).or_insert(next);
        }
    }

    fn of(&self, value: &ValueId) -> impl Display + use<> {
        let number = self.0.get(value).copied();
        fmt::from_fn(move |f| match number {
            Some(number) => write!(f, "%{number}"),
            None => f.write_str("%undefined"),
        })
    }

    fn list(&self, values: &[ValueId]) -> impl Display {
        Commas(values.iter().map(|value| self.of(value)))
    }
}

/// A module that has not been verified may name values that have no type.
fn type_of<'a>(function: &'a Function, value: &ValueId) -> &'a dyn Display {
    function.types.get(value.index()).map_or(&"none", |value_type| value_type)
}

fn types<'a>(function: &'a Function, values: &'a [ValueId]) -> impl Display {
    Commas(values.iter().map(|value| type_of(function, value)))
}

/// A space and the dictionary, unless it is empty.
fn optional(attributes: Option<&Attributes>) -> impl Display {
    let attributes = attributes.filter(|attributes| !attributes.0.is_empty());
    fmt::from_fn(move |f| attributes.map_or(Ok(()), |attributes| write!(f, " {attributes}")))
}

struct Printer<'a, 'f> {
    f: &'a mut Formatter<'f>,
    function: &'a Function,
    names: Names,
    level: usize,
    meshes: &'a mut BTreeSet<String>,
}

impl Printer<'_, '_> {
    fn indent(&mut self) -> fmt::Result {
        (0..self.level).try_for_each(|_| self.f.write_str("  "))
    }

    fn function(&mut self) -> fmt::Result {
        let function = self.function;
        self.indent()?;
        write!(self.f, "func.func {} {}", if function.public { "public" } else { "private" }, Symbol(&function.name))?;
        self.parameters(&function.body.parameters, &function.parameter_attributes)?;
        let results = function.body.results.iter().enumerate().map(|(i, value)| {
            let attributes = function.result_attributes.get(i);
            fmt::from_fn(move |f| write!(f, "{}{}", type_of(function, value), optional(attributes)))
        });
        writeln!(self.f, " -> ({}) {{", Commas(results))?;
        self.block(&function.body, "return")?;
        self.f.write_str("\n")
    }

    fn parameters(&mut self, values: &[ValueId], attributes: &[Attributes]) -> fmt::Result {
        self.names.define(values);
        let (names, function) = (&self.names, self.function);
        let parameters = values.iter().enumerate().map(|(i, value)| {
            fmt::from_fn(move |f| {
                write!(f, "{}: {}{}", names.of(value), type_of(function, value), optional(attributes.get(i)))
            })
        });
        write!(self.f, "({})", Commas(parameters))
    }

    /// The ops, the terminator and the closing brace.
    fn block(&mut self, region: &Region, terminator: &str) -> fmt::Result {
        self.level += 1;
        region.ops.iter().try_for_each(|op| self.op(op))?;
        self.indent()?;
        match &region.results[..] {
            [] => writeln!(self.f, "{terminator}")?,
            values => writeln!(self.f, "{terminator} {} : {}", self.names.list(values), types(self.function, values))?,
        }
        self.level -= 1;
        self.indent()?;
        self.f.write_str("}")
    }

    fn op(&mut self, op: &Op) -> fmt::Result {
        self.indent()?;
        self.names.define(&op.results);
        if !op.results.is_empty() {
            write!(self.f, "{} = ", self.names.list(&op.results))?;
        }
        if !self.pretty_op(op)? {
            write!(self.f, "{}({})", Quoted(op.kind.name().as_bytes()), self.names.list(&op.operands))?;
            let is_shardy = matches!(op.kind, OpKind::ManualComputation(_));
            for (i, region) in op.regions.iter().enumerate() {
                self.f.write_str(if i == 0 { " (" } else { ", " })?;
                self.region(region, if is_shardy { "sdy.return" } else { "stablehlo.return" })?;
            }
            self.f.write_str(if op.regions.is_empty() { "" } else { ")" })?;
            self.attributes(op)?;
            self.signature(op)?;
        }
        self.f.write_str("\n")
    }

    fn region(&mut self, region: &Region, terminator: &str) -> fmt::Result {
        self.f.write_str("{\n")?;
        if !region.parameters.is_empty() {
            self.indent()?;
            self.f.write_str("^bb0")?;
            self.parameters(&region.parameters, &[])?;
            self.f.write_str(":\n")?;
        }
        self.block(region, terminator)
    }

    #[inline(never)]
    fn attributes(&mut self, op: &Op) -> fmt::Result {
        if let OpKind::Collective(collective) = &op.kind
            && let Groups::UndefinedMesh(groups) = &collective.groups
        {
            self.meshes.extend(groups.replica_mesh().map(str::to_owned));
        }
        let result_dims = |value: &ValueId| Some(self.function.types.get(value.index())?.shape()?.dims());
        let attributes = ops::attributes(&op.kind, op.results.first().and_then(result_dims).unwrap_or_default());
        write!(self.f, "{}", optional(Some(&attributes)))
    }

    fn signature(&mut self, op: &Op) -> fmt::Result {
        let (operands, results) = (types(self.function, &op.operands), types(self.function, &op.results));
        match op.results.len() {
            1 => write!(self.f, " : ({operands}) -> {results}"),
            _ => write!(self.f, " : ({operands}) -> ({results})"),
        }
    }

    /// Prints the op in its pretty form, if it is one of the frequent ones.
    #[inline(never)]
    fn pretty_op(&mut self, op: &Op) -> Result<bool, fmt::Error> {
        let (name, operands) = (op.kind.name(), self.names.list(&op.operands).to_string());
        match &op.kind {
            OpKind::Constant(literal) => return write!(self.f, "{name} {literal}").map(|()| true),
            OpKind::Call { callee } => write!(self.f, "{name} {}({operands})", Symbol(callee))?,
            OpKind::Iota { dimension } => {
                let result = types(self.function, &op.results);
                return write!(self.f, "{name} dim = {dimension} : {result}").map(|()| true);
            }
            OpKind::BroadcastInDim { dimensions } | OpKind::Transpose { permutation: dimensions } => {
                write!(self.f, "{name} {operands}, dims = {dimensions:?}")?;
            }
            OpKind::Compare { direction, total_order } => {
                let order = if *total_order { ", TOTALORDER" } else { "" };
                write!(self.f, "{name} {}, {operands}{order}", direction.name())?;
            }
            OpKind::Reshape | OpKind::Select | OpKind::Convert | OpKind::BitcastConvert => {
                write!(self.f, "{name} {operands}")?;
            }
            OpKind::Unary(_) | OpKind::Binary(_) if name.starts_with("stablehlo.") => {
                write!(self.f, "{name} {operands}")?;
                let type_of = |value: &ValueId| self.function.types.get(value.index());
                if op.operands.first().and_then(type_of) == op.results.first().and_then(type_of) {
                    return write!(self.f, " : {}", types(self.function, &op.results)).map(|()| true);
                }
            }
            _ => return Ok(false),
        }
        self.signature(op).map(|()| true)
    }
}
