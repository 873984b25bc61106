//! Transfers with the host. Each takes the token of what must come before it, and gives one for what comes after.

use pjrt_core::{Channel, ElementType, Shape};

use super::{Builder, Tensor};
use crate::ir::{Attribute, Attributes, OpKind, Type};

const TO_HOST: i64 = 2;
const FROM_HOST: i64 = 3;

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
        let kind = self.transfer(channel.into(), ["send", "outfeed"], TO_HOST, token);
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
        let kind = self.transfer(channel.into(), ["recv", "infeed"], FROM_HOST, token);
        let types: Vec<Type> = shapes.iter().cloned().chain([Shape::token()]).map(Type::Tensor).collect();
        let results = self.emit_many(kind, &[token], Vec::new(), &types, types.len());
        (results[..shapes.len()].to_vec(), results[shapes.len()])
    }

    #[track_caller]
    fn transfer(&self, channel: Channel, [name, feed]: [&str; 2], direction: i64, token: Tensor<'_>) -> OpKind {
        if token.element() != ElementType::Token {
            let _ = self.fail(name, &[token], "expected a token");
        }
        let mut attributes = Attributes::default();
        let Channel::Id(id) = channel else { return OpKind::Other { name: format!("stablehlo.{feed}"), attributes } };
        if i64::try_from(id).is_err() {
            let _ = self.fail(name, &[], format!("the channel id {id} is too large"));
        }
        let fields = [("handle", id as i64), ("type", direction)];
        let fields = fields.map(|(name, value)| (name.to_owned(), Attribute::Integer(value)));
        attributes.push("channel_handle", Attribute::record("channel_handle", Attributes(fields.into())));
        attributes.push("is_host_transfer", Attribute::Bool(true));
        OpKind::Other { name: format!("stablehlo.{name}"), attributes }
    }
}
