//! Custom calls that the compiler does not know. Core looks for a function or an FFI handler when it loads the plan.

use std::sync::Arc;

use pjrt_core::backend::CallSite;
use pjrt_core::{Error, Result, Shape};
use pjrt_stablehlo::ir::{self, Attribute, CustomCall, Rules, Type, ValueId};

use super::backend_config::{self, unsupported_with};
use super::packing;
use super::tensor::Tensor;
use crate::graph::Builder;
use crate::layouts::{self, is_untiled};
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
        let mut site = CallSite::default();
        site.target.clone_from(&call.target);
        site.location = op.location.to_string();
        site.inputs = self.shapes(&op.operands);
        site.outputs = self.shapes(&op.results);
        let in_place = self.aliases(&site.inputs, &site.outputs)?;
        let (input_orders, output_orders) = self.describe(&mut site, &in_place);

        let mut stored_operands = Vec::new();
        for (&operand, order) in operands.iter().zip(&input_orders) {
            stored_operands.push(packing::result(transposed(operand, order)));
        }
        let outputs = site.outputs.iter().zip(&output_orders).map(|(shape, order)| permuted(shape, order));
        let outputs = outputs.collect::<Result<Vec<_>>>()?;
        let kind = EffectKind::Call { site: Arc::new(site), has_side_effect: call.has_side_effect, in_place };
        let stored_results = graph.effect(kind, &stored_operands, outputs.iter().map(packing::stored).collect());
        let mut results = Vec::new();
        for ((shape, order), stored) in outputs.iter().zip(&output_orders).zip(stored_results) {
            results.push(transposed(packing::unpack(shape, stored), &inverse(order)));
        }
        Ok(results)
    }

    /// Fills in the site's attributes, and gives the layouts of its operands and of its results.
    ///
    /// What cannot be honoured is only noted in the site, since an unknown target is the more useful error.
    fn describe(&self, site: &mut CallSite, in_place: &[(usize, usize)]) -> (Vec<Order>, Vec<Order>) {
        site.unfit_for_function = backend_config::give_to_function(self.call, self.rules, site).err();
        site.unfit_for_handler = backend_config::give_to_handler(self.call, site).err();
        let orders = self.check_attributes().and_then(|()| self.orders(site, in_place));
        let (inputs, outputs) = orders.unwrap_or_else(|error| {
            site.unfit_for_function = Some(error.clone());
            site.unfit_for_handler = Some(error);
            let row_major = |shapes: &[Shape]| shapes.iter().map(|shape| (0..shape.rank()).collect()).collect();
            (row_major(&site.inputs), row_major(&site.outputs))
        });
        if !inputs.iter().chain(&outputs).all(is_row_major) {
            site.unfit_for_function = Some(unsupported_with("layouts that are not row-major"));
        }
        (inputs, outputs)
    }

    fn orders(&self, site: &CallSite, in_place: &[(usize, usize)]) -> Result<(Vec<Order>, Vec<Order>)> {
        let inputs = self.orders_in("operand_layouts", &site.inputs)?;
        let outputs = self.orders_in("result_layouts", &site.outputs)?;
        if let Some((from, to)) = in_place.iter().find(|&&(from, to)| inputs[from] != outputs[to]) {
            return Err(Error::invalid_argument(format!("result {to} aliases operand {from}, but has another layout")));
        }
        Ok((inputs, outputs))
    }

    fn orders_in(&self, name: &str, shapes: &[Shape]) -> Result<Vec<Order>> {
        let layouts = match self.call.attributes.get(name) {
            Some(Attribute::Array(layouts))
                if layouts.len() == shapes.len() && !layouts.iter().all(layouts::is_row_major) =>
            {
                layouts
            }
            Some(other) if !layouts::is_row_major(other) => {
                return Err(Error::invalid_argument(format!("expected `{name}` to have one entry for each array")));
            }
            _ => return Ok(shapes.iter().map(|shape| (0..shape.rank()).collect()).collect()),
        };
        let mut orders = Vec::new();
        for (position, (layout, shape)) in layouts.iter().zip(shapes).enumerate() {
            let minor_to_major = layout.as_integers().unwrap_or_default();
            let order: Order = minor_to_major.iter().rev().map(|&dimension| dimension as usize).collect();
            if order.len() != shape.rank() || !(0..shape.rank()).all(|dimension| order.contains(&dimension)) {
                return Err(Error::invalid_argument(format!("entry {position} of `{name}` is no layout of {shape}")));
            }
            orders.push(order);
        }
        Ok(orders)
    }

    pub fn shapes(&self, values: &[ValueId]) -> Vec<Shape> {
        values.iter().flat_map(|&value| self.function.type_of(value).leaves()).cloned().collect()
    }

    /// A function or handler gets its arrays and the `backend_config`, and nothing else.
    fn check_attributes(&self) -> Result<()> {
        if !self.call.called_computations.is_empty() {
            return Err(unsupported_with("`called_computations`"));
        }
        for (name, value) in &self.call.attributes.0 {
            let is_honoured = match name.as_str() {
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
}

/// The dimensions of one array, from major to minor.
type Order = Vec<usize>;

fn is_row_major(order: &Order) -> bool {
    order.is_sorted()
}

fn inverse(order: &Order) -> Order {
    let mut inverse = vec![0; order.len()];
    for (position, &dimension) in order.iter().enumerate() {
        inverse[dimension] = position;
    }
    inverse
}

/// The row-major array that has the bytes of `shape` in that order.
fn permuted(shape: &Shape, order: &Order) -> Result<Shape> {
    Shape::new(shape.element(), order.iter().map(|&dimension| shape.dims()[dimension]).collect::<Vec<_>>())
}

fn transposed<'g>(tensor: Tensor<'g>, order: &Order) -> Tensor<'g> {
    if is_row_major(order) { tensor } else { tensor.map(|part| part.transpose(order)) }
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
