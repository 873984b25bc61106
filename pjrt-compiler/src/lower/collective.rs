//! Collectives of one participant. The verifier knows little of them, so their signatures are checked here.

use pjrt_core::{Error, Result, Shape};
use pjrt_stablehlo::ir::{Attribute, Attributes};

use super::Frame;
use super::custom_call::expect;
use super::tensor::Tensor;

impl<'g> Frame<'g> {
    pub(super) fn collective(
        &self,
        name: &str,
        attributes: &Attributes,
        operands: &[Tensor<'g>],
        results: &[&Shape],
    ) -> Result<Vec<Tensor<'g>>> {
        let (participants, may_be_left_out) = match name.strip_prefix("stablehlo.") {
            Some("all_gather" | "all_reduce" | "all_to_all" | "reduce_scatter") => ("replica_groups", false),
            Some("collective_broadcast") => ("replica_groups", true),
            Some("collective_permute") => ("source_target_pairs", true),
            _ => return Err(Error::unimplemented("this op is not supported")),
        };
        let (names_nobody, names_others) = match attributes.get(participants) {
            Some(Attribute::Dense(ids)) => {
                (ids.shape().element_count() == 0, ids.stored_bytes().iter().any(|&byte| byte != 0))
            }
            other => (other.is_none(), false),
        };
        if (names_others && !names_nobody) || !self.is_alone {
            return Err(Error::unimplemented("collectives over more than one device are not supported"));
        }
        let fits = |(operand, result): (&Tensor, &&Shape)| operand.dims()[..] == *result.dims();
        expect(
            operands.len() == results.len() && operands.iter().zip(results).all(fits),
            "a result like each operand",
        )?;
        let receive = |(operand, result): (&Tensor<'g>, &&Shape)| {
            if may_be_left_out && names_nobody {
                Tensor::zero(self.graph, result)
            } else {
                operand.convert(result.element())
            }
        };
        Ok(operands.iter().zip(results).map(receive).collect())
    }
}
