//! Custom calls that the compiler does not know. Core looks for a registered function when it loads the plan.

use std::sync::Arc;

use pjrt_core::backend::CallSite;
use pjrt_core::{Error, Result, Shape};
use pjrt_stablehlo::ir::{self, Attribute, CustomCall, Type};

use super::custom_call::expect;
use super::tensor::Tensor;
use super::{Frame, leaf_count, packing};
use crate::plan::EffectKind;

impl<'g> Frame<'g> {
    pub(super) fn registered_call(
        &self,
        op: &ir::Op,
        call: &CustomCall,
        operands: &[Tensor<'g>],
    ) -> Result<Vec<Tensor<'g>>> {
        let (inputs, outputs) = (self.shapes(&op.operands), self.shapes(&op.results));
        if !call.called_computations.is_empty() {
            return Err(Error::unimplemented("this target is not supported with `called_computations`"));
        }
        let mut site = CallSite::default();
        (site.target, site.location) = (call.target.clone(), op.location.to_string());
        site.inputs = inputs.iter().copied().cloned().collect();
        site.outputs = outputs.iter().copied().cloned().collect();
        for name in ["backend_config", "mhlo.backend_config"] {
            match call.attributes.get(name) {
                Some(Attribute::String(bytes)) => site.config.clone_from(bytes),
                Some(Attribute::Dictionary(entries)) => flatten("", entries, &mut site.attributes)?,
                _ => {}
            }
        }
        ["operand_layouts", "result_layouts"].into_iter().try_for_each(|name| check_layouts(call, name))?;
        let in_place = self.aliases(op, call, &inputs, &outputs)?;
        let kind = EffectKind::Call { site: Arc::new(site), has_side_effect: call.has_side_effect, in_place };
        let operands: Vec<_> = operands.iter().copied().map(packing::result).collect();
        let results = self.graph.effect(kind, &operands, outputs.iter().copied().map(packing::stored).collect());
        Ok(outputs.iter().zip(results).map(|(shape, stored)| packing::unpack(shape, stored)).collect())
    }

    /// `output_operand_aliases`, as pairs of positions among the flattened operands and results.
    fn aliases(
        &self,
        op: &ir::Op,
        call: &CustomCall,
        inputs: &[&Shape],
        outputs: &[&Shape],
    ) -> Result<Vec<(usize, usize)>> {
        let Some(Attribute::Array(aliases)) = call.attributes.get("output_operand_aliases") else {
            return Ok(Vec::new());
        };
        let whole = |values: &[_]| Type::Tuple(values.iter().map(|&v| self.function.type_of(v).clone()).collect());
        let operands = whole(&op.operands);
        let results =
            if let [only] = op.results[..] { self.function.type_of(only).clone() } else { whole(&op.results) };
        let pair = |alias: &Attribute| {
            let Attribute::Record { fields, .. } = alias else { return None };
            let path = |name| match fields.get(name) {
                Some(Attribute::Array(indices)) => &indices[..],
                _ => &[],
            };
            let operand = std::iter::once(fields.get("operand_index")?).chain(path("operand_tuple_indices"));
            Some((leaf_at(&operands, operand)?, leaf_at(&results, path("output_tuple_indices").iter())?))
        };
        let (mut pairs, mut is_taken) = (Vec::new(), [vec![false; inputs.len()], vec![false; outputs.len()]]);
        for alias in aliases {
            let mut take = |side: usize, at: usize| !std::mem::replace(&mut is_taken[side][at], true);
            let pair = pair(alias).filter(|&(from, to)| inputs[from] == outputs[to] && take(0, from) && take(1, to));
            expect(pair.is_some(), "each of `output_operand_aliases` to pair one operand with one result of its type")?;
            pairs.extend(pair);
        }
        Ok(pairs)
    }
}

/// The position among the leaves of `whole` of the array that these tuple indices lead to.
fn leaf_at<'a>(mut whole: &Type, path: impl Iterator<Item = &'a Attribute>) -> Option<usize> {
    let mut position = 0;
    for index in path {
        let (Type::Tuple(parts), &Attribute::Integer(index)) = (whole, index) else { return None };
        let index = usize::try_from(index).ok()?;
        whole = parts.get(index)?;
        position += parts[..index].iter().map(leaf_count).sum::<usize>();
    }
    whole.shape().map(|_| position)
}

fn integers(attribute: &Attribute) -> Option<Vec<i64>> {
    match attribute {
        Attribute::Array(items) => {
            items.iter().map(|item| if let &Attribute::Integer(value) = item { Some(value) } else { None }).collect()
        }
        Attribute::Dense(literal) if literal.shape().rank() == 1 && literal.shape().element().is_integer() => {
            let (shape, bytes) = (literal.shape(), literal.stored_bytes());
            let scalar = super::tensor::storage(shape.element());
            let value = |bytes: &[u8]| scalar.integer(bytes.iter().rev().fold(0, |bits, &b| bits << 8 | u64::from(b)));
            let count = Some(shape.element_count()).filter(|&count| count <= bytes.len().max(Shape::MAX_RANK))?;
            Some(bytes.chunks(scalar.bytes()).cycle().take(count).map(|bytes| value(bytes) as i64).collect())
        }
        _ => None,
    }
}

fn check_layouts(call: &CustomCall, name: &str) -> Result<()> {
    let Some(Attribute::Array(layouts)) = call.attributes.get(name) else { return Ok(()) };
    let is_row_major = |order: Vec<i64>| order.iter().copied().eq((0..order.len() as i64).rev());
    if layouts.iter().all(|layout| integers(layout).is_some_and(is_row_major)) {
        return Ok(());
    }
    Err(Error::unimplemented(format!("this target is not supported with `{name}` that are not row-major")))
}

/// The entries of an inner dictionary are named `outer.inner`.
fn flatten(prefix: &str, entries: &ir::Attributes, flat: &mut Vec<(String, pjrt_core::Attribute)>) -> Result<()> {
    for (name, value) in &entries.0 {
        let name = format!("{prefix}{name}");
        let value = match value {
            Attribute::Unit => pjrt_core::Attribute::Bool(true),
            &Attribute::Bool(value) => pjrt_core::Attribute::Bool(value),
            &Attribute::Integer(value) => pjrt_core::Attribute::Int(value),
            &Attribute::Float(value) => pjrt_core::Attribute::Float(value as f32),
            Attribute::String(bytes) => pjrt_core::Attribute::String(String::from_utf8_lossy(bytes).into_owned()),
            Attribute::Dictionary(inner) => {
                flatten(&format!("{name}."), inner, flat)?;
                continue;
            }
            other => pjrt_core::Attribute::IntList(integers(other).ok_or_else(|| {
                Error::unimplemented(format!("this target is not supported with a value like that of `{name}`"))
            })?),
        };
        flat.push((name, value));
    }
    Ok(())
}
