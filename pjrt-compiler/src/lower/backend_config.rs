//! A custom call's `backend_config`, in the plain form that a registered function gets and the typed one of XLA's FFI.

use std::sync::Arc;

use pjrt_core::backend::CallSite;
use pjrt_core::{AlignedVec, ElementType, Error, Result, ffi};
use pjrt_stablehlo::ir::{Attribute, Attributes, CustomCall, Rules};

pub fn unsupported_with(what: &str) -> Error {
    Error::unimplemented(format!("this target is not supported with {what}"))
}

fn unsupported_value(name: &str) -> Error {
    unsupported_with(&format!("a value like that of `{name}`"))
}

fn configs(call: &CustomCall) -> impl Iterator<Item = &Attribute> {
    ["backend_config", "mhlo.backend_config"].into_iter().filter_map(|name| call.attributes.get(name))
}

pub fn give_to_function(call: &CustomCall, rules: Rules, site: &mut CallSite) -> Result<()> {
    for config in configs(call) {
        match config {
            Attribute::String(bytes) => site.config.clone_from(bytes),
            Attribute::Dictionary(entries) => flatten("", entries, rules, &mut site.attributes)?,
            _ => {}
        }
    }
    Ok(())
}

/// The entries of an inner dictionary are named `outer.inner`.
fn flatten(
    prefix: &str,
    entries: &Attributes,
    rules: Rules,
    flat: &mut Vec<(String, pjrt_core::Attribute)>,
) -> Result<()> {
    for (name, value) in &entries.0 {
        let name = format!("{prefix}{name}");
        let value = match &*value.widened() {
            value if rules == Rules::Current && would_arrive_changed(value) => return Err(unsupported_value(&name)),
            Attribute::Unit => pjrt_core::Attribute::Bool(true),
            &Attribute::Bool(value) => pjrt_core::Attribute::Bool(value),
            &Attribute::Integer(value) => pjrt_core::Attribute::Int(value),
            &Attribute::Float(value) => pjrt_core::Attribute::Float(value as f32),
            Attribute::String(bytes) => pjrt_core::Attribute::String(String::from_utf8_lossy(bytes).into_owned()),
            Attribute::Dictionary(inner) => {
                flatten(&format!("{name}."), inner, rules, flat)?;
                continue;
            }
            other => pjrt_core::Attribute::IntList(other.as_integers().ok_or_else(|| unsupported_value(&name))?),
        };
        flat.push((name, value));
    }
    Ok(())
}

/// A registered function gets floats as `f32`, and strings as UTF-8.
fn would_arrive_changed(value: &Attribute) -> bool {
    match value {
        &Attribute::Float(value) => f64::from(value as f32) != value && !value.is_nan(),
        Attribute::String(bytes) => str::from_utf8(bytes).is_err(),
        _ => false,
    }
}

pub fn give_to_handler(call: &CustomCall, site: &mut CallSite) -> Result<()> {
    for config in configs(call) {
        match config {
            Attribute::Dictionary(entries) if site.typed_attributes.is_empty() => {
                site.typed_attributes = typed(entries)?
            }
            _ => return Err(unsupported_with("a `backend_config` that is not one dictionary")),
        }
    }
    Ok(())
}

fn typed(entries: &Attributes) -> Result<Vec<(String, ffi::Attribute)>> {
    let scalar = |element, bits| ffi::Attribute::Scalar { element, bits };
    let mut typed_entries = Vec::new();
    for (name, value) in &entries.0 {
        let value = match value {
            &Attribute::Bool(value) => scalar(ElementType::Pred, value.into()),
            &Attribute::Integer(value) => scalar(ElementType::S64, value as u64),
            &Attribute::Float(value) => scalar(ElementType::F64, value.to_bits()),
            Attribute::Number(literal) => {
                let bits = literal.stored_bytes().iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
                scalar(literal.shape().element(), bits)
            }
            Attribute::String(bytes) => ffi::Attribute::String(bytes.clone()),
            Attribute::Dictionary(inner) => ffi::Attribute::Dictionary(typed(inner)?),
            Attribute::Dense(literal) => ffi::Attribute::Array {
                element: literal.shape().element(),
                count: literal.shape().element_count(),
                bytes: literal.shared_bytes().clone(),
            },
            other => {
                let items = other.as_integers().ok_or_else(|| unsupported_value(name))?;
                let bytes: Vec<u8> = items.iter().flat_map(|item| item.to_le_bytes()).collect();
                let bytes = Arc::new(AlignedVec::from_slice(&bytes));
                ffi::Attribute::Array { element: ElementType::S64, count: items.len(), bytes }
            }
        };
        typed_entries.push((name.clone(), value));
    }
    Ok(typed_entries)
}
