//! A graph as text, for people and for snapshots.
//!
//! ```text
//! %0: f32[4, 3] = parameter 0
//! %1: f32[3, 4] = view %0[i1, i0]
//! %2: f32[3] = reduce add %1
//! return %2
//! ```
//!
//! `i0`, `i1`… run over the dimensions of a view, or of an update's piece. Each nested graph numbers its own nodes.

use std::fmt::{self, Display, Formatter};

use super::index::{Coordinate, IndexMap};
use super::node::{Block, CompoundKind, Graph, Kind, Node, NodeId, Program, Trips};
use crate::plan::Scalar;

impl Display for Program {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.write_graph(f, &self.graph, 1)
    }
}

impl Program {
    fn write_graph(&self, f: &mut Formatter<'_>, graph: &Graph, depth: usize) -> fmt::Result {
        let indent = "  ".repeat(depth);
        for id in graph.ids() {
            let node = &graph[id];
            let Kind::Compound(index) = node.kind else {
                writeln!(f, "{indent}%{}: {}{:?} = {}", id.0, node.scalar, node.dims, definition(node))?;
                continue;
            };
            let kind = &self.compounds[index].kind;
            writeln!(f, "{indent}%{} = {} ({})", id.0, title(kind), names(&node.operands))?;
            for (label, block) in blocks(kind) {
                writeln!(f, "{indent}  {label}, capturing ({})", names(&node.operands[block.captures.clone()]))?;
                self.write_graph(f, &block.graph, depth + 2)?;
            }
        }
        writeln!(f, "{indent}return {}", names(&graph.results))
    }
}

fn definition(node: &Node) -> String {
    let operands = names(&node.operands);
    match &node.kind {
        Kind::Parameter(index) => format!("parameter {index}"),
        Kind::Ids => "ids".to_owned(),
        Kind::Constant(index) => format!("constant {index}"),
        Kind::Splat(bits) => format!("splat {}", number(node.scalar, *bits)),
        Kind::Iota(dimension) => format!("iota i{dimension}"),
        Kind::Uninit => "uninitialised".to_owned(),
        Kind::Copy => format!("copy {operands}"),
        Kind::Apply(op) => format!("{} {operands}", format!("{op:?}").to_lowercase()),
        Kind::View(map) => format!("view {}", element(node, map)),
        Kind::MovedView(map) => format!("view {} moved by %{}", element(node, map), node.operands[1].0),
        Kind::Reshape => format!("reshape {operands}"),
        Kind::Reduce(op) => format!("reduce {} {operands}", format!("{op:?}").to_lowercase()),
        Kind::Update(map) => format!("update {} with %{}", element(node, map), node.operands[1].0),
        Kind::Matmul { .. } => format!("matmul {operands}"),
        Kind::Compound(index) => format!("compound {index} ({operands})"),
        Kind::Result(index) => format!("result {index} of {operands}"),
    }
}

fn title(kind: &CompoundKind) -> String {
    match kind {
        CompoundKind::Scan { extents, only_last: true, .. } => format!("fold {extents:?}"),
        CompoundKind::Scan { extents, .. } => format!("scan {extents:?}"),
        CompoundKind::Scatter { .. } => "scatter".to_owned(),
        CompoundKind::Argsort { comparator: Some(_) } => "argsort by comparator".to_owned(),
        CompoundKind::Argsort { comparator: None } => "argsort by key".to_owned(),
        CompoundKind::Library(op) => op.describe().title,
        CompoundKind::Loop { trips: Trips::Known(count), .. } => format!("repeat {count} times"),
        CompoundKind::Loop { trips: Trips::While(_), .. } => "while".to_owned(),
        CompoundKind::Case { .. } => "case".to_owned(),
        CompoundKind::Barrier => "barrier".to_owned(),
        CompoundKind::Effect(effect) => effect.title(),
    }
}

fn blocks(kind: &CompoundKind) -> Vec<(&'static str, &Block)> {
    match kind {
        CompoundKind::Loop { trips: Trips::Known(_), body } => vec![("body", body)],
        CompoundKind::Loop { trips: Trips::While(condition), body } => vec![("condition", condition), ("body", body)],
        CompoundKind::Case { branches } => branches.iter().map(|branch| ("branch", branch)).collect(),
        _ => Vec::new(),
    }
}

fn names(ids: &[NodeId]) -> String {
    ids.iter().map(|id| format!("%{}", id.0)).collect::<Vec<_>>().join(", ")
}

fn number(scalar: Scalar, bits: u64) -> String {
    match scalar {
        Scalar::F32 => format!("{:?}", f32::from_bits(bits as u32)),
        Scalar::F64 => format!("{:?}", f64::from_bits(bits)),
        _ if scalar.is_float() => format!("{bits:#x}"),
        _ => scalar.integer(bits).to_string(),
    }
}

/// The element of its first operand that a view reads or an update writes.
fn element(node: &Node, map: &IndexMap) -> String {
    let coordinates: Vec<String> = map.0.iter().map(|own| coordinate(node, own)).collect();
    format!("%{}[{}]", node.operands[0].0, coordinates.join(", "))
}

fn coordinate(node: &Node, coordinate: &Coordinate) -> String {
    let scaled = |name: String, factor: i64| if factor == 1 { name } else { format!("{factor}*{name}") };
    let mut terms = Vec::new();
    for &(axis, factor) in &coordinate.axes {
        terms.push(scaled(format!("i{axis}"), factor));
    }
    for &(operand, factor) in &coordinate.dynamic {
        terms.push(scaled(format!("%{}", node.operands[operand].0), factor));
    }
    if coordinate.offset != 0 || terms.is_empty() {
        terms.push(coordinate.offset.to_string());
    }
    terms.join(" + ")
}
