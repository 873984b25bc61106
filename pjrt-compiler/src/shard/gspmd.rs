//! Refuses shardings that are not in Shardy's notation.
//!
//! A program with those has the shapes of whole arrays, so running it as it stands on each partition would be wrong.

use pjrt_core::{Error, Result};
use pjrt_stablehlo::ir::{Attribute, Attributes, Function, Module, OpKind, Region};

/// Only the shardings of the entry function's signature and of side effects count. Any other just advises where a
/// value is kept.
pub(super) fn refuse(module: &Module, entry: &Function) -> Result<()> {
    let signature = entry.parameter_attributes.iter().chain(&entry.result_attributes);
    for attributes in signature.chain([&module.attributes]) {
        check(attributes).map_err(|error| error.context(&entry.location))?;
    }
    module.functions.iter().try_for_each(|function| check_effects(&function.body))
}

fn check_effects(region: &Region) -> Result<()> {
    for op in &region.ops {
        let checked = match &op.kind {
            OpKind::HostTransfer(transfer) => check(&transfer.attributes),
            OpKind::CustomCall(call) if call.has_side_effect && !call.is_annotation() => check(&call.attributes),
            _ => Ok(()),
        };
        checked.map_err(|error| error.context(format_args!("{}: {}", op.location, op.kind.name())))?;
        op.regions.iter().try_for_each(check_effects)?;
    }
    Ok(())
}

fn check(attributes: &Attributes) -> Result<()> {
    let refuse =
        |name| Error::unimplemented(format!("`{name}` is not supported: write shardings in Shardy's notation"));
    for name in ["mhlo.sharding", "mhlo.spmd_parameters_shardings", "mhlo.spmd_output_sharding"] {
        if attributes.get(name).is_some_and(|sharding| !is_replicated(sharding)) {
            return Err(refuse(name));
        }
    }
    // Shardy writes its shardings as these strings to carry them through HLO.
    if let Some(Attribute::Dictionary(entries)) = attributes.get("mhlo.frontend_attributes")
        && let Some((name, _)) = entries.0.iter().find(|(name, _)| name.starts_with("xla.sdy."))
    {
        return Err(refuse(name));
    }
    Ok(())
}

/// A sharding is text such as `{replicated}`, a tuple of those, or a serialised `OpSharding`, which is empty if replicated.
fn is_replicated(sharding: &Attribute) -> bool {
    match sharding {
        Attribute::String(text) => {
            text.split(|byte| b"{}, ".contains(byte)).all(|word| matches!(word, b"" | b"replicated" | b"unknown"))
        }
        Attribute::Array(shardings) => shardings.iter().all(is_replicated),
        _ => false,
    }
}
