//! A blank array is memory that a loop is about to fill. One element is written, to give it a step at which its life begins.

use super::builder::{Builder, Value};
use super::index::{Coordinate, IndexMap};
use super::node::{Graph, Kind, Node, NodeId};
use super::writer::Writer;
use crate::plan::Scalar;

fn blank(scalar: Scalar, dims: &[usize], mut add: impl FnMut(Node) -> NodeId) -> NodeId {
    let node =
        |kind, operands: &[NodeId], dims: &[usize]| Node { kind, operands: operands.into(), scalar, dims: dims.into() };
    let memory = add(node(Kind::Uninit, &[], dims));
    let zero = add(node(Kind::Splat(0), &[], &[]));
    let corner = IndexMap(vec![Coordinate::default(); dims.len()]);
    add(node(Kind::Update(corner), &[memory, zero], dims))
}

impl Builder {
    pub(super) fn blank(&self, scalar: Scalar, dims: &[usize]) -> Value<'_> {
        let state = &mut *self.state.borrow_mut();
        self.value(blank(scalar, dims, |node| state.add(node, state.origin)))
    }
}

impl Writer {
    pub fn blank(&mut self, scalar: Scalar, dims: &[usize]) -> NodeId {
        blank(scalar, dims, |node| self.push(node))
    }
}

impl Graph {
    pub(super) fn is_blank(&self, id: NodeId) -> bool {
        let (Kind::Update(_), &[base, piece]) = (&self[id].kind, &self[id].operands[..]) else { return false };
        self[base].kind == Kind::Uninit && self[piece].size() == 1 && self[id].size() > 1
    }
}
