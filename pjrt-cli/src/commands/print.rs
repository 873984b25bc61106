//! `pjrt print`.

use std::path::PathBuf;

use pjrt_core::{ErrorCode, Result};
use pjrt_rust::{Export, Leaf};
use serde_json::{Value, json};

use crate::{Context, Status, program};

/// Verify a program and print it as text, as the compiler receives it, after the signature of an export
#[derive(clap::Args)]
pub(crate) struct Print {
    /// A serialised JAX export, or a StableHLO program as text or bytecode
    program: PathBuf,
}

impl Print {
    pub fn run(&self, context: &Context) -> Result<Status> {
        let code = program::read(&self.program)?;
        let name = self.program.to_string_lossy();
        let mut export = Export::is_from_jax(&code).then(|| Export::from_bytes(&code, &name)).transpose()?;
        let text = match pjrt_stablehlo::read(&code, Some(&name)) {
            Ok(module) => Some(module.to_string()),
            Err(error) if error.code() == ErrorCode::Unimplemented => {
                let read = export.or_else(|| Export::from_bytes(&code, &name).ok());
                export = Some(read.filter(|export| export.signature().is_symbolic()).ok_or(error)?);
                None
            }
            Err(error) => return Err(error),
        };

        let mut lines = Vec::new();
        let mut report = json!({"text": text});
        if let Some(signature) = export.as_ref().map(Export::signature) {
            // As comments, so that the output still reads as the program.
            lines.extend(signature.to_string().split(['\n', '\r']).map(|line| format!("// {line}")));
            report["signature"] = json!({
                "name": signature.name,
                "platforms": signature.platforms,
                "parameters": leaves(&signature.parameters),
                "results": leaves(&signature.results),
            });
        }
        let unverified = "// The ops are verified when inputs fix the symbolic sizes, as in `pjrt explain`.";
        lines.push(text.as_deref().map_or(unverified, str::trim_end).to_owned());
        context.output.report(lines.join("\n"), report)?;
        Ok(Status::Success)
    }
}

fn leaves(leaves: &[Leaf]) -> Value {
    let describe =
        |leaf: &Leaf| json!({"name": leaf.name, "path": leaf.path, "type": leaf.type_name(), "used": leaf.is_used});
    leaves.iter().map(describe).collect()
}
