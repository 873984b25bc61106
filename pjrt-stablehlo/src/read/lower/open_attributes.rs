//! Attributes that the IR keeps by name, in one form whichever format they came in.

use pjrt_core::{ElementType, Shape};

use crate::ir::{Attribute, Attributes, INTEGER_LISTS};
use crate::read::dense;
use crate::sharding::SHARDING;

/// Those of a parameter or result, whose sharding matters only in a sharded program.
pub(super) fn of_signature(mut attributes: Attributes, is_sharded: bool) -> Attributes {
    let sharding = attributes.take(SHARDING).filter(|_| is_sharded);
    let mut attributes = without_shardings(attributes);
    sharding.into_iter().for_each(|sharding| attributes.push(SHARDING, sharding));
    attributes
}

/// Shardy's attributes on other ops than its own are only hints. The rest are sorted, as in bytecode.
pub(super) fn without_shardings(mut attributes: Attributes) -> Attributes {
    attributes.0.retain(|(name, value)| {
        !name.starts_with("sdy.") && !matches!(value, Attribute::Opaque(text) if text.starts_with("#sdy"))
    });
    attributes.0.sort_by(|a, b| a.0.cmp(&b.0));
    attributes
}

/// Sorts an op's attributes by name and drops those of StableHLO's that have their default value, which bytecode
/// always spells out and text seldom does.
pub(super) fn canonical(dialect: &str, attributes: Attributes) -> Attributes {
    let mut attributes = if dialect == "sdy" { attributes } else { without_shardings(attributes) };
    if dialect == "stablehlo" {
        attributes.0.retain_mut(|(name, value)| {
            normalise(name, value);
            !is_default(name, value)
        });
        // Layouts come for both operands and results or for neither, even if one list is empty.
        let layouts = ["operand_layouts", "result_layouts"];
        if layouts.iter().all(|name| attributes.get(name).is_none_or(is_empty)) {
            attributes.0.retain(|(name, _)| !layouts.contains(&name.as_str()));
        }
    }
    attributes.0.sort_by(|a, b| a.0.cmp(&b.0));
    attributes
}

fn normalise(name: &str, value: &mut Attribute) {
    match value {
        Attribute::Record { fields, .. } => {
            fields.0.sort_by(|a, b| a.0.cmp(&b.0));
            fields.0.iter_mut().for_each(|(_, field)| as_list(field));
        }
        _ if INTEGER_LISTS.contains(&name) => as_list(value),
        _ => {}
    }
}

/// Turns a short `dense<…>` vector into an array.
fn as_list(value: &mut Attribute) {
    if let Attribute::Dense(literal) = value
        && literal.shape().rank() == 1
        && let Some(items) = dense::integers(literal, Shape::MAX_RANK)
    {
        *value = match literal.shape().element() {
            ElementType::Pred => Attribute::Array(items.iter().map(|&item| Attribute::Bool(item != 0)).collect()),
            _ => Attribute::integers(items),
        };
    }
}

fn is_default(name: &str, value: &Attribute) -> bool {
    match name {
        "api_version" => *value == Attribute::Integer(1),
        "backend_config" | "output_operand_aliases" | "result_tilings" => is_empty(value),
        _ => false,
    }
}

fn is_empty(value: &Attribute) -> bool {
    match value {
        Attribute::String(bytes) => bytes.is_empty(),
        Attribute::Array(items) => items.is_empty(),
        Attribute::Dictionary(entries) => entries.0.is_empty(),
        Attribute::Dense(literal) => literal.shape().element_count() == 0,
        _ => false,
    }
}
