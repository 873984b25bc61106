//! Custom calls that the compiler does not know. Core looks for a registered function when it loads the plan.

use std::sync::Arc;

use pjrt_core::backend::CallSite;
use pjrt_core::{Error, Result, Shape};
use pjrt_stablehlo::ir::{self, Attribute, CustomCall, Rules, Type, ValueId};

use super::packing;
use super::tensor::Tensor;
use crate::graph::Builder;
use crate::layouts::{is_row_major, is_untiled};
use crate::plan::EffectKind;

/// A custom call in its function.
pub struct Call<'a> {
    pub function: &'a ir::Function,
    pub op: &'a ir::Op,
    pub call: &'a CustomCall,
    pub rules: Rules,
}

impl Call<'_> {
    pub fn lower<'g>(&self, graph: &'g Builder, operands: &[Tensor<'g>]) -> Result<Vec<Tensor<'g>>> {
        let Self { op, call, .. } = *self;
        self.refuse_what_the_function_cannot_see()?;
        let mut site = CallSite::default();
        site.target.clone_from(&call.target);
        site.location = op.location.to_string();
        site.inputs = self.shapes(&op.operands);
        site.outputs = self.shapes(&op.results);
        for name in ["backend_config", "mhlo.backend_config"] {
            match call.attributes.get(name) {
                Some(Attribute::String(bytes)) => site.config.clone_from(bytes),
                Some(Attribute::Dictionary(entries)) => self.flatten("", entries, &mut site.attributes)?,
                _ => {}
            }
        }
        let in_place = self.aliases(&site.inputs, &site.outputs)?;
        let outputs = site.outputs.clone();
        let kind = EffectKind::Call { site: Arc::new(site), has_side_effect: call.has_side_effect, in_place };
        let operands: Vec<_> = operands.iter().copied().map(packing::result).collect();
        let results = graph.effect(kind, &operands, outputs.iter().map(packing::stored).collect());
        Ok(outputs.iter().zip(results).map(|(shape, stored)| packing::unpack(shape, stored)).collect())
    }

    pub fn shapes(&self, values: &[ValueId]) -> Vec<Shape> {
        values.iter().flat_map(|&value| self.function.type_of(value).leaves()).cloned().collect()
    }

    /// A registered function gets row-major arrays and the `backend_config`, and nothing else.
    fn refuse_what_the_function_cannot_see(&self) -> Result<()> {
        if !self.call.called_computations.is_empty() {
            return Err(unsupported_with("`called_computations`"));
        }
        for (name, value) in &self.call.attributes.0 {
            let is_honoured = match name.as_str() {
                "operand_layouts" | "result_layouts" if !is_row_major(value) => {
                    return Err(unsupported_with(&format!("`{name}` that are not row-major")));
                }
                "operand_layouts" | "result_layouts" | "output_operand_aliases" | "backend_config" => true,
                // The first is a calling convention of XLA's, and the others repeat the result's type.
                "api_version" | "xla_shape" | "result_layout" => true,
                "result_tilings" => is_untiled(value),
                "mhlo.literal" => false,
                _ => name.contains('.') || name.starts_with('_'),
            };
            if !is_honoured && self.rules == Rules::Current {
                return Err(unsupported_with(&format!("the attribute `{name}`")));
            }
        }
        Ok(())
    }

    /// `output_operand_aliases`, as pairs of positions among the flattened operands and results.
    pub fn aliases(&self, inputs: &[Shape], outputs: &[Shape]) -> Result<Vec<(usize, usize)>> {
        let Some(Attribute::Array(aliases)) = self.call.attributes.get("output_operand_aliases") else {
            return Ok(Vec::new());
        };
        let tuple = |values: &[_]| Type::Tuple(values.iter().map(|&v| self.function.type_of(v).clone()).collect());
        let operands = tuple(&self.op.operands);
        let results = match self.op.results[..] {
            [only] => self.function.type_of(only).clone(),
            _ => tuple(&self.op.results),
        };
        let mut pairs = Vec::new();
        let mut is_input_taken = vec![false; inputs.len()];
        let mut is_output_taken = vec![false; outputs.len()];
        for alias in aliases {
            let is_free = |&(from, to): &(usize, usize)| {
                inputs[from] == outputs[to] && !is_input_taken[from] && !is_output_taken[to]
            };
            let Some((from, to)) = alias_pair(alias, &operands, &results).filter(is_free) else {
                return Err(Error::invalid_argument(
                    "expected each of `output_operand_aliases` to pair one operand with one result of its type",
                ));
            };
            is_input_taken[from] = true;
            is_output_taken[to] = true;
            pairs.push((from, to));
        }
        Ok(pairs)
    }

    /// The entries of an inner dictionary are named `outer.inner`.
    fn flatten(
        &self,
        prefix: &str,
        entries: &ir::Attributes,
        flat: &mut Vec<(String, pjrt_core::Attribute)>,
    ) -> Result<()> {
        for (name, value) in &entries.0 {
            let name = format!("{prefix}{name}");
            let refusal = || unsupported_with(&format!("a value like that of `{name}`"));
            let value = match value {
                _ if self.rules == Rules::Current && would_arrive_changed(value) => return Err(refusal()),
                Attribute::Unit => pjrt_core::Attribute::Bool(true),
                &Attribute::Bool(value) => pjrt_core::Attribute::Bool(value),
                &Attribute::Integer(value) => pjrt_core::Attribute::Int(value),
                &Attribute::Float(value) => pjrt_core::Attribute::Float(value as f32),
                Attribute::String(bytes) => pjrt_core::Attribute::String(String::from_utf8_lossy(bytes).into_owned()),
                Attribute::Dictionary(inner) => {
                    self.flatten(&format!("{name}."), inner, flat)?;
                    continue;
                }
                other => pjrt_core::Attribute::IntList(other.as_integers().ok_or_else(refusal)?),
            };
            flat.push((name, value));
        }
        Ok(())
    }
}

/// A registered function gets floats as `f32`, and strings as UTF-8.
fn would_arrive_changed(value: &Attribute) -> bool {
    match value {
        &Attribute::Float(value) => f64::from(value as f32) != value && !value.is_nan(),
        Attribute::String(bytes) => str::from_utf8(bytes).is_err(),
        _ => false,
    }
}

/// The positions among the leaves of `operands` and of `results` that an `#stablehlo.output_operand_alias` names.
fn alias_pair(alias: &Attribute, operands: &Type, results: &Type) -> Option<(usize, usize)> {
    let Attribute::Record { fields, .. } = alias else { return None };
    let path = |name| fields.get(name).map_or(Some(Vec::new()), Attribute::as_integers);
    let position = |whole: &Type, path: Vec<i64>| {
        let path: Option<Vec<usize>> = path.into_iter().map(|index| usize::try_from(index).ok()).collect();
        whole.leaf_position(&path?)
    };
    let &Attribute::Integer(operand) = fields.get("operand_index")? else { return None };
    let from = position(operands, [vec![operand], path("operand_tuple_indices")?].concat())?;
    Some((from, position(results, path("output_tuple_indices")?)?))
}

fn unsupported_with(what: &str) -> Error {
    Error::unimplemented(format!("this target is not supported with {what}"))
}
