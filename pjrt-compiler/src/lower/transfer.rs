//! Transfers with the host. The verifier knows little of them, so their signatures are checked here.

use pjrt_core::{Channel, ElementType, Error, Result, Shape};
use pjrt_stablehlo::ir::{Attribute, Attributes};

use super::custom_call::expect;
use super::tensor::Tensor;
use super::{Frame, packing};
use crate::plan::EffectKind;

/// Whether this op moves arrays between its device and the host.
pub fn is_with_host(name: &str, attributes: &Attributes) -> bool {
    match name {
        "stablehlo.infeed" | "stablehlo.outfeed" => true,
        "stablehlo.send" | "stablehlo.recv" => attributes.get("is_host_transfer") == Some(&Attribute::Bool(true)),
        _ => false,
    }
}

impl<'g> Frame<'g> {
    /// Each array is a transfer of its own. An op that has none transfers its token, so that the host still sees it.
    pub(super) fn transfer(
        &self,
        name: &str,
        attributes: &Attributes,
        operands: &[Tensor<'g>],
        shapes: &[&Shape],
        results: &[&Shape],
    ) -> Result<Vec<Tensor<'g>>> {
        let channel = if name.ends_with("feed") { Channel::Feed } else { channel(attributes)? };
        let is_send = matches!(name, "stablehlo.send" | "stablehlo.outfeed");
        let (carrying, other) = if is_send { (shapes, results) } else { (results, shapes) };
        let is_token = |shape: &&Shape| shape.element() == ElementType::Token;
        let arrays = carrying.iter().take_while(|shape| !is_token(shape)).count();
        expect(
            carrying.len() == arrays + 1 && matches!(other, [token] if is_token(token)),
            if is_send { "arrays and then a token, and a token as the result" } else { RECV_SIGNATURE },
        )?;
        let mut received = Vec::new();
        for (i, &shape) in carrying[..arrays.max(1)].iter().enumerate() {
            if is_send {
                let kind = EffectKind::Send { channel, shape: shape.clone() };
                self.graph.effect(kind, &[packing::result(operands[i])], Vec::new());
            } else {
                let kind = EffectKind::Recv { channel, shape: shape.clone() };
                received.push(packing::unpack(shape, self.graph.effect(kind, &[], vec![packing::stored(shape)])[0]));
            }
        }
        received.truncate(arrays);
        received.push(Tensor::token(self.graph));
        Ok(received)
    }
}

const RECV_SIGNATURE: &str = "a token as the operand, and arrays and then a token as the results";

fn channel(attributes: &Attributes) -> Result<Channel> {
    let handle = match attributes.get("channel_handle") {
        Some(Attribute::Record { fields, .. }) => fields.get("handle"),
        _ => None,
    };
    match handle {
        Some(&Attribute::Integer(id @ 0..)) => Ok(Channel::Id(id.unsigned_abs())),
        _ => Err(Error::invalid_argument("expected a `channel_handle` that is not negative")),
    }
}
