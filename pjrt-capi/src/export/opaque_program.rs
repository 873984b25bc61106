//! An executable's plan in a form that frameworks accept as an optimised program.
//!
//! They take only HLO or StableHLO, so this writes one custom call with the executable's signature, whose configuration
//! is the plan's text. XLA prints a configuration as it is if braces enclose it, which lets `as_text()` show the plan.

use std::fmt::Write;

use pjrt_core::{ElementType, LoadedExecutable, Platform, Result, Shape};

pub fn write(executable: &dyn LoadedExecutable, platform: &Platform) -> Result<String> {
    let (parameters, results) = (executable.parameter_shapes()?, executable.result_shapes());
    let (name, target) = (quoted(executable.name()), quoted(platform.name()));
    let plan = quoted(&format!("{{\n{}\n}}", executable.plan_text()?.trim_end()));
    let declarations = list(parameters, |index, shape| format!("%p{index}: {}", mlir_type(shape)));
    let (operands, operand_types) = (list(parameters, |index, _| format!("%p{index}")), types(parameters));
    let (values, result_types) = (list(results, |index, _| format!("%r{index}")), types(results));
    let (binding, returned) = match results {
        [] => (String::new(), String::new()),
        _ => (format!("{values} = "), format!(" {values} : {result_types}")),
    };
    let has_side_effect = results.is_empty();
    Ok(format!(
        "module @{name} {{
  func.func public @main({declarations}) -> ({result_types}) {{
    {binding}stablehlo.custom_call @{target}({operands}) {{backend_config = {plan}, has_side_effect = {has_side_effect}}} \
         : ({operand_types}) -> ({result_types})
    return{returned}
  }}
}}
"
    ))
}

fn list(shapes: &[Shape], item: impl Fn(usize, &Shape) -> String) -> String {
    shapes.iter().enumerate().map(|(index, shape)| item(index, shape)).collect::<Vec<_>>().join(", ")
}

fn types(shapes: &[Shape]) -> String {
    list(shapes, |_, shape| mlir_type(shape))
}

fn mlir_type(shape: &Shape) -> String {
    if shape.element() == ElementType::Token { "!stablehlo.token".to_owned() } else { format!("tensor<{shape}>") }
}

fn quoted(text: &str) -> String {
    let mut literal = String::from('"');
    for byte in text.bytes() {
        if matches!(byte, b' '..=b'~') && !matches!(byte, b'"' | b'\\') {
            literal.push(byte.into());
        } else {
            let _ = write!(literal, "\\{byte:02X}");
        }
    }
    literal + "\""
}
