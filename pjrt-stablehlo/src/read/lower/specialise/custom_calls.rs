//! The custom calls in which JAX checks shapes, gives the shapes of results, or writes a dynamic op that StableHLO lacks.

use pjrt_core::{ElementType, Error, Result, Shape};

use super::depends_on_data;
use crate::fault::{Fault, Located, ensure, invalid};
use crate::ir::{Attribute, Attributes, CustomCall, Type, ValueId};
use crate::read::lower::Lowering;
use crate::read::lower::fields::{Fields, all_non_negative, missing};
use crate::read::{dense, syntax};

fn target(op: &syntax::Op) -> Result<String> {
    Fields(&op.attributes).text("call_target_name").map(str::to_owned)
}

impl<'a> Lowering<'a> {
    /// Whether the op is a `shape_assertion` that needs no more checking. One that fails gives its own message.
    pub(super) fn is_settled_assertion(&mut self, op: &syntax::Op) -> Result<bool> {
        if target(op)? != "shape_assertion" || !op.results.is_empty() {
            return Ok(false);
        }
        if !self.state().checks_assertions {
            return Ok(true);
        }
        let Some((&condition, values)) = op.operands.split_first() else { return Ok(false) };
        let Some(holds) = self.known_integer(condition) else { return Ok(false) };
        if holds != 0 {
            return Ok(true);
        }
        let mut message = Fields(&op.attributes).text("error_message").unwrap_or("a shape assertion failed").to_owned();
        for (index, &value) in values.iter().enumerate() {
            if let Some(value) = self.known_integer(value) {
                message = message.replace(&format!("{{{index}}}"), &value.to_string());
            }
        }
        Err(Error::invalid_argument(message))
    }

    pub(super) fn specialised_custom_call<'o>(
        &mut self,
        mut op: syntax::Op<'o>,
        fault: &dyn Fn(Error) -> Box<Fault>,
    ) -> Located<()>
    where
        'a: 'o,
    {
        let target = target(&op).map_err(fault)?;
        let fault = &|error: Error| fault(error.context(&target));
        let result_types = self.make_call_static(&mut op, &target).map_err(fault)?;
        if op.name == "custom_call" {
            let mut instances = Vec::new();
            for name in Fields(&op.attributes).symbols("called_computations").map_err(fault)? {
                instances.push(Attribute::Symbol(self.static_instance(&name, fault)?));
            }
            op.attributes.take("called_computations");
            op.attributes.push("called_computations", Attribute::Array(instances));
        }
        let regions = self.nested_regions(&mut op)?;
        self.place_specialised(op, regions, result_types).map_err(fault)
    }

    /// Removes the operands that are shapes, and gives the result types if the call says what they are.
    #[inline(never)]
    fn make_call_static<'o>(&mut self, op: &mut syntax::Op<'o>, target: &str) -> Result<Option<Vec<Type>>>
    where
        'a: 'o,
    {
        let result_types = self.take_shape_operands(op)?;
        match target {
            "stablehlo.dynamic_top_k" => {
                let k = self.take_count(op)?;
                replace(op, "chlo", "top_k", vec![("k", k)]);
            }
            "stablehlo.dynamic_approx_top_k" => {
                let k = self.take_count(op)?;
                op.attributes.take("call_target_name");
                op.attributes.push("call_target_name", Attribute::String(b"ApproxTopK".to_vec()));
                for (name, value) in &mut op.attributes.0 {
                    if let ("mhlo.backend_config" | "backend_config", Attribute::Dictionary(settings)) =
                        (&**name, value)
                    {
                        settings.take("top_k");
                        settings.push("top_k", k.clone());
                    }
                }
            }
            "stablehlo.dynamic_rng_bit_generator" => {
                ensure!(op.operands.len() == 2 && op.results.len() == 2, "expected 2 operands and 2 results");
                let output = self.shaped_by(op.results.start + 1, op.operands[1])?;
                op.operands.truncate(1);
                let algorithm = op.attributes.take("rng_algorithm").ok_or_else(|| missing("rng_algorithm"))?;
                replace(op, "stablehlo", "rng_bit_generator", vec![("rng_algorithm", algorithm)]);
                return Ok(Some(vec![self.function.type_of(op.operands[0]).clone(), output]));
            }
            "stablehlo.dynamic_reduce_window" => self.make_window_static(op)?,
            _ if result_types.is_none() && CustomCall::names_an_annotation(target) => {
                return Ok(Some(self.types_of(&op.operands)));
            }
            _ => {}
        }
        Ok(result_types)
    }

    /// `indices_of_shape_operands` lists, for each result, the operand that holds its shape.
    fn take_shape_operands(&self, op: &mut syntax::Op) -> Result<Option<Vec<Type>>> {
        const NAME: &str = "indices_of_shape_operands";
        let Some(indices) = op.attributes.take(NAME) else { return Ok(None) };
        let indices = indices.as_integers().ok_or_else(|| invalid!("`{NAME}` must be a list of integers"))?;
        let indices = all_non_negative(NAME, indices)?;
        ensure!(indices.len() == op.results.len(), "`{NAME}` must have one entry for each result");
        let mut types = Vec::with_capacity(indices.len());
        let mut is_shape = vec![false; op.operands.len()];
        for (result, &index) in op.results.clone().zip(&indices) {
            let &operand = op.operands.get(index).ok_or_else(|| invalid!("`{NAME}` names no operand with {index}"))?;
            types.push(self.shaped_by(result, operand)?);
            is_shape[index] = true;
        }
        remove_marked(&mut op.operands, &is_shape);
        for (name, value) in &mut op.attributes.0 {
            if let ("operand_layouts", Attribute::Array(layouts)) = (name.as_str(), value) {
                remove_marked(layouts, &is_shape);
            }
        }
        Ok(Some(types))
    }

    /// Removes the last operand, which is the `k` of a top-k.
    fn take_count(&self, op: &mut syntax::Op) -> Result<Attribute> {
        let operand = op.operands.pop().ok_or_else(|| invalid!("the operand `k` is missing"))?;
        self.known_integer(operand).map(Attribute::Integer).ok_or_else(|| depends_on_data("`k`"))
    }

    /// The operands end with the window's lists and its table of paddings, and the body is a function.
    fn make_window_static<'o>(&mut self, op: &mut syntax::Op<'o>) -> Result<()>
    where
        'a: 'o,
    {
        const LISTS: [&str; 4] = ["window_dimensions", "window_strides", "base_dilations", "window_dilations"];
        let arrays = 2 * op.results.len();
        let expected = arrays + LISTS.len() + 1;
        ensure!(op.operands.len() == expected, "expected {expected} operands, but got {}", op.operands.len());
        let window = op.operands.split_off(arrays);
        let mut attributes = Vec::new();
        for (name, &operand) in LISTS.into_iter().zip(&window) {
            attributes.push((name, Attribute::integers(self.known_integers(operand, name)?)));
        }
        let padding = self.known_integers(window[LISTS.len()], "the padding")?;
        attributes.push(("padding", dense::padding_table(&padding.chunks(2).map(Vec::from).collect::<Vec<_>>())?));
        let [body] = &Fields(&op.attributes).symbols("called_computations")?[..] else {
            return Err(invalid!("expected one called computation"));
        };
        op.regions = vec![self.find_function(body)?.body.to_syntax()];
        replace(op, "stablehlo", "reduce_window", attributes);
        Ok(())
    }

    pub(super) fn known_integer(&self, value: ValueId) -> Option<i64> {
        dense::integers(self.known(value)?, 1)?.pop()
    }

    /// `what` names the value in errors.
    pub(super) fn known_integers(&self, value: ValueId, what: &str) -> Result<Vec<i64>> {
        let literal = self.known(value).ok_or_else(|| depends_on_data(what))?;
        let integers = dense::integers(literal, 2 * Shape::MAX_RANK);
        let integers = integers.filter(|_| literal.shape().element() != ElementType::Pred);
        integers.ok_or_else(|| invalid!("{what} must be integers, but is {}", literal.shape()))
    }
}

/// Makes the op another one, on the same operands.
fn replace(op: &mut syntax::Op, dialect: &'static str, name: &'static str, attributes: Vec<(&str, Attribute)>) {
    op.dialect = dialect;
    op.name = name;
    op.attributes = Attributes(attributes.into_iter().map(|(name, value)| (name.to_owned(), value)).collect());
}

fn remove_marked<T>(items: &mut Vec<T>, is_marked: &[bool]) {
    let mut is_marked = is_marked.iter();
    items.retain(|_| is_marked.next() != Some(&true));
}
