//! XLA's `mhlo.input_output_alias` on a module, rewritten as `tf.aliasing_output` on the entry function's parameters.

use pjrt_core::{Error, Result};

use super::fields::Fields;
use crate::fault::{Fault, Located, ensure, invalid};
use crate::ir::{Attribute, Attributes, Function, Module, Type};

const NAME: &str = "mhlo.input_output_alias";

pub(super) fn move_to_parameters(module: &mut Module) -> Located<()> {
    let Some(entry) = module.entry().map(|entry| entry.name.clone()) else { return Ok(()) };
    let Some(aliases) = module.attributes.take(NAME) else { return Ok(()) };
    let entry = module.functions.iter_mut().find(|function| function.name == entry).expect("it was just found");
    let moved = match &aliases {
        Attribute::Array(aliases) => aliases.iter().try_for_each(|alias| move_one(alias, entry)),
        _ => Err(invalid!("expected an array")),
    };
    moved.map_err(|error| Fault::new(error.context(NAME), &entry.location))
}

/// Takes `{alias = {kind = "may_alias", parameter_number = 0, parameter_index = […]}, output_index = […]}`.
fn move_one(alias: &Attribute, entry: &mut Function) -> Result<()> {
    let outer = Fields(dictionary(Some(alias))?);
    let source = Fields(dictionary(outer.0.get("alias"))?);
    let kind = source.text("kind")?;
    ensure!(matches!(kind, "may_alias" | "must_alias"), "`kind` must be may_alias or must_alias, but is {kind}");
    let parameter = source.size("parameter_number")?;
    let value = entry.body.parameters.get(parameter).ok_or_else(|| invalid!("there is no parameter {parameter}"))?;
    if entry.type_of(*value).shape().is_none() {
        return Err(Error::unimplemented("aliasing a part of a tuple parameter is not supported"));
    }
    ensure!(source.sizes_or_empty("parameter_index")?.is_empty(), "parameter {parameter} is no tuple");

    // XLA's programs have one result, which is a tuple of the function's if that has several.
    let results = match entry.body.results[..] {
        [only] => entry.type_of(only).clone(),
        _ => Type::Tuple(entry.body.results.iter().map(|&value| entry.type_of(value).clone()).collect()),
    };
    let path = outer.sizes("output_index")?;
    let result = results.leaf_position(&path).ok_or_else(|| invalid!("there is no array at the output {path:?}"))?;
    let result = Attribute::Integer(result as i64);
    let attributes = &mut entry.parameter_attributes[parameter];
    let earlier = attributes.take("tf.aliasing_output");
    ensure!(earlier.is_none_or(|earlier| earlier == result), "parameter {parameter} aliases two results");
    attributes.push("tf.aliasing_output", result);
    attributes.0.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(())
}

fn dictionary(attribute: Option<&Attribute>) -> Result<&Attributes> {
    match attribute {
        Some(Attribute::Dictionary(entries)) => Ok(entries),
        _ => Err(invalid!("expected dictionaries of the form {{alias = {{...}}, output_index = ...}}")),
    }
}
