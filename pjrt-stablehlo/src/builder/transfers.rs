//! Transfers with the host. Each takes the token of what must come before it, and gives one for what comes after.

use pjrt_core::{Channel, ElementType, Shape};

use super::{Builder, Tensor};
use crate::ir::{Attributes, HostTransfer, OpKind, Type};

impl Builder {
    /// Gives the host each of `arrays` in turn: a `send`, or on [`Channel::Feed`] an `outfeed`. Returns a token.
    ///
    /// ```
    /// # use pjrt_core::{ElementType::F32, Shape};
    /// # let builder = pjrt_stablehlo::builder::Builder::new("ask");
    /// let token = builder.send(1, &[builder.parameter(F32, [8])], builder.after_all(&[]));
    /// let (answers, _token) = builder.recv(2, &[Shape::scalar(F32)], token);
    /// builder.finish(&answers)?;
    /// # Ok::<(), pjrt_core::Error>(())
    /// ```
    #[track_caller]
    pub fn send<'b>(&'b self, channel: impl Into<Channel>, arrays: &[Tensor<'b>], token: Tensor<'b>) -> Tensor<'b> {
        let transfer = HostTransfer { is_send: true, channel: channel.into(), attributes: Attributes::default() };
        let kind = self.transfer(transfer, token);
        self.emit(kind, &[arrays, &[token]].concat(), &[Type::Tensor(Shape::token())])
    }

    /// Takes an array of each of `shapes` from the host: a `recv`, or on [`Channel::Feed`] an `infeed`. Returns them,
    /// and a token.
    #[track_caller]
    pub fn recv<'b>(
        &'b self,
        channel: impl Into<Channel>,
        shapes: &[Shape],
        token: Tensor<'b>,
    ) -> (Vec<Tensor<'b>>, Tensor<'b>) {
        let transfer = HostTransfer { is_send: false, channel: channel.into(), attributes: Attributes::default() };
        let kind = self.transfer(transfer, token);
        let types: Vec<Type> = shapes.iter().cloned().chain([Shape::token()]).map(Type::Tensor).collect();
        let results = self.emit_many(kind, &[token], Vec::new(), &types, types.len());
        (results[..shapes.len()].to_vec(), results[shapes.len()])
    }

    #[track_caller]
    fn transfer(&self, transfer: HostTransfer, token: Tensor<'_>) -> OpKind {
        let name = if transfer.is_send { "send" } else { "recv" };
        if token.element() != ElementType::Token {
            let _ = self.fail(name, &[token], "expected a token");
        }
        if let Channel::Id(id) = transfer.channel
            && i64::try_from(id).is_err()
        {
            let _ = self.fail(name, &[], format!("the channel id {id} is too large"));
        }
        OpKind::HostTransfer(Box::new(transfer))
    }
}
