//! XLA's `mhlo.input_output_alias` on a module, rewritten as `tf.aliasing_output` on the entry function's parameters.

use pjrt_core::Result;

use super::fields::Fields;
use crate::fault::{Fault, Located, ensure, invalid};
use crate::ir::{Attribute, Attributes, Function, Module, Op, OpKind, Type, ValueId};

const NAME: &str = "mhlo.input_output_alias";

pub(super) fn move_to_parameters(module: &mut Module) -> Located<()> {
    let Some(entry) = module.entry().map(|entry| entry.name.clone()) else { return Ok(()) };
    let Some(aliases) = module.attributes.take(NAME) else { return Ok(()) };
    let entry = module.functions.iter_mut().find(|function| function.name == entry).expect("it was just found");
    let moved = match &aliases {
        Attribute::Array(aliases) => move_all(aliases, entry),
        _ => Err(invalid!("expected an array")),
    };
    moved.map_err(|error| Fault::new(error.context(NAME), &entry.location))
}

fn move_all(aliases: &[Attribute], entry: &mut Function) -> Result<()> {
    let parameters = Leaves::of(entry.body.parameters.iter().map(|&value| entry.type_of(value)));
    let results = Leaves::of(entry.body.results.iter().map(|&value| entry.type_of(value)));
    if !aliases.is_empty() {
        flatten_parameters(entry);
    }
    for alias in aliases {
        // `{alias = {kind = "may_alias", parameter_number = 0, parameter_index = […]}, output_index = […]}`
        let outer = Fields(dictionary(Some(alias))?);
        let source = Fields(dictionary(outer.0.get("alias"))?);
        let kind = source.text("kind")?;
        ensure!(matches!(kind, "may_alias" | "must_alias"), "`kind` must be may_alias or must_alias, but is {kind}");
        let number = source.size("parameter_number")?;
        ensure!(number < parameters.count, "there is no parameter {number}");
        let part = source.sizes_or_empty("parameter_index")?;
        let parameter = parameters.position(&[&[number], &part[..]].concat());
        let parameter = parameter.ok_or_else(|| invalid!("there is no array at {part:?} of parameter {number}"))?;

        // XLA's programs have one result, which is a tuple of the function's if that has several.
        let path = outer.sizes("output_index")?;
        let only_result: &[usize] = if results.count == 1 { &[0] } else { &[] };
        let result = results.position(&[only_result, &path[..]].concat());
        let result = result.ok_or_else(|| invalid!("there is no array at the output {path:?}"))?;
        let result = Attribute::Integer(result as i64);
        let attributes = &mut entry.parameter_attributes[parameter];
        let earlier = attributes.take("tf.aliasing_output");
        ensure!(earlier.is_none_or(|earlier| earlier == result), "parameter {number} aliases two results");
        attributes.push("tf.aliasing_output", result);
        attributes.0.sort_by(|a, b| a.0.cmp(&b.0));
    }
    Ok(())
}

/// Finds arrays in a list of values by their tuple indices, in time that does not grow with the list.
struct Leaves {
    count: usize,
    tree: Node,
}

enum Node {
    /// Its position among all arrays.
    Array(usize),
    Tuple(Vec<Node>),
}

impl Leaves {
    fn of<'t>(types: impl Iterator<Item = &'t Type>) -> Self {
        fn node(value_type: &Type, arrays: &mut usize) -> Node {
            if let Type::Tuple(parts) = value_type {
                return Node::Tuple(parts.iter().map(|part| node(part, arrays)).collect());
            }
            *arrays += 1;
            Node::Array(*arrays - 1)
        }
        let mut arrays = 0;
        let values: Vec<Node> = types.map(|value_type| node(value_type, &mut arrays)).collect();
        Self { count: values.len(), tree: Node::Tuple(values) }
    }

    fn position(&self, path: &[usize]) -> Option<usize> {
        let mut node = &self.tree;
        for &index in path {
            let Node::Tuple(parts) = node else { return None };
            node = parts.get(index)?;
        }
        if let Node::Array(position) = node { Some(*position) } else { None }
    }
}

/// Makes each array a parameter, so that it can have attributes of its own, and builds the tuples from those.
///
/// A launch passes the arrays one by one either way.
fn flatten_parameters(entry: &mut Function) {
    let parameters = std::mem::take(&mut entry.body.parameters);
    let attributes = std::mem::take(&mut entry.parameter_attributes);
    let ops = std::mem::take(&mut entry.body.ops);
    for (parameter, attributes) in parameters.into_iter().zip(attributes) {
        define_from_parameters(parameter, &attributes, entry);
    }
    entry.body.ops.extend(ops);
}

fn define_from_parameters(value: ValueId, attributes: &Attributes, entry: &mut Function) {
    let Type::Tuple(part_types) = entry.type_of(value).clone() else {
        entry.body.parameters.push(value);
        entry.parameter_attributes.push(attributes.clone());
        return;
    };
    let parts: Vec<ValueId> = part_types.iter().map(|part| entry.add_value(part.clone())).collect();
    for &part in &parts {
        define_from_parameters(part, attributes, entry);
    }
    entry.body.ops.push(Op::new(OpKind::Tuple, parts, vec![value], entry.location.clone()));
}

fn dictionary(attribute: Option<&Attribute>) -> Result<&Attributes> {
    match attribute {
        Some(Attribute::Dictionary(entries)) => Ok(entries),
        _ => Err(invalid!("expected dictionaries of the form {{alias = {{...}}, output_index = ...}}")),
    }
}
