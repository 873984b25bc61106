//! A branch that gives back an array from outside, unchanged or updated, works on that array where it lies.
//!
//! ```text
//! before   y = case { copy(x) } { t = copy(x);  t[i] = v }
//! after    y = x;  case { } { y[i] = v }
//! ```
//!
//! This file only advises which operand a result should start as. Memory planning decides whether the two may share
//! memory, and copies first if the operand is read later or may not be written. So any advice is safe.

use crate::config::Config;
use crate::graph::node::{Block, CompoundKind, Graph, Kind, NodeId, Program};
use crate::rewrite::Rewrite;

/// A smaller result is as quick to copy.
const LEAST_BYTES: usize = 64;

/// The case's operand that some branch gives as that result, unchanged or updated.
pub fn advice(config: &Config, branches: &[Block], program: &Program, result: usize) -> Option<usize> {
    if config.allows(Rewrite::BranchInPlace) { continued_operand(branches, program, result) } else { None }
}

fn continued_operand(branches: &[Block], program: &Program, result: usize) -> Option<usize> {
    branches.iter().find_map(|Block { graph, captures }| {
        let id = graph.results[result];
        if graph[id].bytes() < LEAST_BYTES {
            return None;
        }
        Some(captures.start + continued_parameter(graph, program, id)?)
    })
}

fn continued_parameter(graph: &Graph, program: &Program, mut id: NodeId) -> Option<usize> {
    let bytes = graph[id].bytes();
    while graph[id].bytes() == bytes {
        let node = &graph[id];
        id = match node.kind {
            Kind::Parameter(index) => return Some(index),
            Kind::Update(_) | Kind::Reshape | Kind::View(_) => node.operands[0],
            Kind::Result(result) => {
                let Kind::Compound(index) = graph[node.operands[0]].kind else { return None };
                let operand = match &program.compounds[index].kind {
                    CompoundKind::Case { branches } => continued_operand(branches, program, result)?,
                    CompoundKind::Barrier => result,
                    _ if result < program.compounds[index].updated_operands() => result,
                    _ => return None,
                };
                graph[node.operands[0]].operands[operand]
            }
            _ => return None,
        };
    }
    None
}
