//! Checks the layouts and other attributes of the arrays that a program takes and gives.
//!
//! Arguments and results are always row-major and untiled, so a program that asks for another layout is refused.

use pjrt_core::{Error, Result, Shape};
use pjrt_stablehlo::ir::{Attribute, Attributes, Function, Module, ValueId};

pub fn check(module: &Module, entry: &Function) -> Result<()> {
    let each = |what: &str, values: &[ValueId], attributes: &[Attributes]| {
        for (i, (&value, attributes)) in values.iter().zip(attributes).enumerate() {
            let shapes = entry.type_of(value).leaves();
            check_array(attributes, &shapes).map_err(|error| error.context(format_args!("{what} {i}")))?;
        }
        Ok::<_, Error>(())
    };
    each("parameter", &entry.body.parameters, &entry.parameter_attributes)?;
    each("result", &entry.body.results, &entry.result_attributes)?;
    check_entry_layouts(&module.attributes)
}

fn check_array(attributes: &Attributes, shapes: &[&Shape]) -> Result<()> {
    for (name, value) in &attributes.0 {
        let expected = match (name.as_str(), value) {
            ("mhlo.layout_mode", Attribute::String(mode)) => {
                let mode = String::from_utf8_lossy(mode);
                if !shapes.iter().all(|shape| allows_row_major(&mode, shape)) {
                    return Err(not_row_major(format_args!("{name} = \"{mode}\"")));
                }
                continue;
            }
            ("mhlo.memory_kind", Attribute::String(_))
            | ("tf.aliasing_output", Attribute::Integer(_))
            | ("jax.buffer_donor", Attribute::Bool(_) | Attribute::Unit) => continue,
            ("mhlo.layout_mode" | "mhlo.memory_kind", _) => "a string",
            ("tf.aliasing_output", _) => "an integer",
            ("jax.buffer_donor", _) => "true or false",
            _ => continue,
        };
        return Err(Error::invalid_argument(format!("`{name}` must be {expected}")));
    }
    Ok(())
}

/// A mode is `default`, `auto`, or a layout as XLA prints it: `{1,0}`, or `{1,0:E(4)}` for packed 4-bit elements.
fn allows_row_major(mode: &str, shape: &Shape) -> bool {
    let minor_to_major: Vec<String> = (0..shape.rank()).rev().map(|d| d.to_string()).collect();
    let order = minor_to_major.join(",");
    let mode = mode.replace(' ', "");
    matches!(mode.as_str(), "default" | "auto")
        || mode == format!("{{{order}}}")
        || mode == format!("{{{order}:E({})}}", shape.element().bits())
}

/// A module that XLA has made from HLO lists the layouts of its entry function itself.
fn check_entry_layouts(attributes: &Attributes) -> Result<()> {
    for (name, value) in &attributes.0 {
        let is_default = match name.strip_prefix("mhlo.xla_entry_computation_") {
            Some("parameter_layouts" | "result_layout") => is_row_major(value),
            Some("parameter_tiles" | "result_tiles") => is_untiled(value),
            _ => true,
        };
        if !is_default {
            return Err(not_row_major(name));
        }
    }
    Ok(())
}

/// Takes the dimensions of an array from minor to major, or a list of those at any depth.
pub fn is_row_major(layouts: &Attribute) -> bool {
    match (layouts.as_integers(), layouts) {
        (Some(order), _) => order.iter().copied().eq((0..order.len() as i64).rev()),
        (None, Attribute::Array(layouts)) => layouts.iter().all(is_row_major),
        (None, _) => false,
    }
}

/// Takes the tiles of an array, or a list of those at any depth.
pub fn is_untiled(tiles: &Attribute) -> bool {
    matches!(tiles, Attribute::Array(inner) if inner.iter().all(is_untiled))
}

fn not_row_major(what: impl std::fmt::Display) -> Error {
    Error::unimplemented(format!("`{what}` is not supported: arguments and results have the row-major layout"))
}
