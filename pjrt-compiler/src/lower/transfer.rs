//! Transfers with the host.
//!
//! Each array is a transfer of its own. An op that has no arrays transfers its token, so that the host still sees it.

use pjrt_core::{Channel, Shape};

use super::packing;
use super::tensor::Tensor;
use crate::graph::Builder;
use crate::plan::EffectKind;

/// Takes arrays and then a token, with their shapes. Gives the token.
pub fn send<'g>(graph: &'g Builder, channel: Channel, operands: &[Tensor<'g>], shapes: &[&Shape]) -> Tensor<'g> {
    for (&operand, &shape) in operands.iter().zip(transferred(shapes)) {
        graph.effect(EffectKind::Send { channel, shape: shape.clone() }, &[packing::result(operand)], Vec::new());
    }
    Tensor::token(graph)
}

/// Gives arrays and then a token, of these shapes.
pub fn recv<'g>(graph: &'g Builder, channel: Channel, shapes: &[&Shape]) -> Vec<Tensor<'g>> {
    let mut results = Vec::new();
    for &shape in transferred(shapes) {
        let stored =
            graph.effect(EffectKind::Recv { channel, shape: shape.clone() }, &[], vec![packing::stored(shape)]);
        results.push(packing::unpack(shape, stored[0]));
    }
    results.truncate(shapes.len() - 1);
    results.push(Tensor::token(graph));
    results
}

/// Of arrays and then a token: the arrays, or the token if there are none.
fn transferred<'a, 's>(shapes: &'a [&'s Shape]) -> &'a [&'s Shape] {
    &shapes[..(shapes.len() - 1).max(1)]
}
