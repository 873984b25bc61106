//! A description of each function on its own, for comparing two programs that cannot be read as a whole.

use std::fmt::Write;

use pjrt_core::Result;

use super::syntax::{Program, Region};
use super::{decode, lower};
use crate::ir::{Commas, Rules, ValueId};
use crate::verify::verify_function;

/// For each function, its text if it is valid and supported, or else the reason with its ops and their types.
///
/// StableHLO's compatibility tests put every feature in one module, the unsupported ones too.
pub fn outline(bytes: &[u8]) -> Result<Vec<Result<String, String>>> {
    let mut program = decode(bytes, None, Rules::Current).map_err(|fault| fault.into_error())?;
    let defined = program.functions.iter().filter(|function| !function.body.ops.is_empty());
    let listings: Vec<String> =
        defined.map(|function| function.name.clone() + &list(&program, &function.body)).collect();
    let outcomes = lower::functions(&mut program, false).zip(listings).map(|(lowered, listing)| {
        let text = lowered.and_then(|function| verify_function(&function).map(|()| function.to_string()));
        text.map_err(|fault| format!("{}\n{listing}", fault.error))
    });
    Ok(outcomes.collect())
}

fn list(program: &Program, region: &Region) -> String {
    let type_of = |value: u32| program.types.entry(program.values[value as usize]);
    let mut text = format!("({}) {{\n", Commas(region.parameters.clone().map(type_of)));
    for op in &region.ops {
        let operands = Commas(op.operands.iter().map(|&ValueId(value)| type_of(value)));
        let _ = writeln!(text, "{}({operands}) -> ({})", op.name, Commas(op.results.clone().map(type_of)));
        text.extend(op.regions.iter().map(|inner| list(program, inner)));
    }
    text + "}\n"
}
