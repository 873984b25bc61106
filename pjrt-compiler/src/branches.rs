//! Finds the arrays that a case can change where they lie.

use crate::graph::{Block, CompoundKind, Graph, Kind, NodeId, Program};

/// A smaller result is as quick to copy.
const LEAST_BYTES: usize = 64;

/// The case's operand that some branch gives as that result, unchanged or updated. It is only advice: a result may
/// start as any operand of its size.
pub fn continued_operand(branches: &[Block], program: &Program, result: usize) -> Option<usize> {
    branches.iter().find_map(|Block { graph, captures }| {
        let id = Some(graph.results[result]).filter(|&id| graph[id].bytes() >= LEAST_BYTES)?;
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
                    _ => Some(result).filter(|&result| result < program.compounds[index].updated_operands())?,
                };
                graph[node.operands[0]].operands[operand]
            }
            _ => return None,
        };
    }
    None
}
