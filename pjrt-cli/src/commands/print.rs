//! `pjrt print`.

use std::path::PathBuf;

use pjrt_core::Result;
use serde_json::json;

use crate::{Context, Status, program};

/// Verify a program and print it as text, as the compiler receives it
#[derive(clap::Args)]
pub(crate) struct Print {
    /// A StableHLO program, as text or bytecode
    program: PathBuf,
}

impl Print {
    pub fn run(&self, context: &Context) -> Result<Status> {
        let code = program::read(&self.program)?;
        let text = pjrt_stablehlo::read(&code, Some(&self.program.to_string_lossy()))?.to_string();
        context.output.report(text.trim_end(), json!({"text": text}))?;
        Ok(Status::Success)
    }
}
