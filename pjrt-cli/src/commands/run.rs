//! `pjrt run`.

use std::path::PathBuf;

use pjrt_core::{ElementType, Error, Result};
use pjrt_rust::npy;
use pjrt_stablehlo::ir::Literal;
use serde_json::json;

use crate::input::Need;
use crate::program::ProgramFile;
use crate::{Context, Status};

const PREVIEW_LENGTH: usize = 8;

/// Run a program and show its results
#[derive(clap::Args)]
pub(crate) struct Run {
    #[command(flatten)]
    program: ProgramFile,
    /// Write the results to DIR/out_000.npy and so on
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

impl Run {
    pub fn run(&self, context: &Context) -> Result<Status> {
        let mut compiled = self.program.compile(context, Need::Values)?;
        let memory = compiled.memory()?;
        let inputs = std::mem::take(&mut compiled.inputs);
        if let Some(folder) = &self.out {
            let refused = |error| Error::invalid_argument(format!("cannot create {}: {error}", folder.display()));
            std::fs::create_dir_all(folder).map_err(refused)?;
        }
        let arguments: Result<Vec<_>> =
            inputs.into_iter().map(|input| input.upload(&*compiled.client, &memory)).collect();

        let (mut lines, mut report) = (Vec::new(), Vec::new());
        for (index, buffer) in compiled.run(&arguments?)?.iter().enumerate() {
            let result = Literal::new(buffer.shape().clone(), buffer.to_bytes().wait()?)?;
            let is_token = result.shape().element() == ElementType::Token;
            let folder = self.out.as_deref().filter(|_| !is_token);
            let file = folder.map(|folder| npy::save(&result, folder, "out", index)).transpose()?;
            let preview: Vec<String> =
                (0..PREVIEW_LENGTH).map_while(|position| result.format_element(position)).collect();
            let more = if result.shape().element_count() > PREVIEW_LENGTH { ", ..." } else { "" };
            let values = if is_token { String::new() } else { format!(" = [{}{more}]", preview.join(", ")) };
            let mut entry = json!({"type": result.shape().to_string(), "preview": preview, "file": file});
            let mut label = format!("result {index}");
            if let Some(name) = compiled.result_name(index) {
                label += &format!(" ({name})");
                entry["name"] = name.into();
            }
            lines.push(format!("{label}: {}{values}", result.shape()));
            report.push(entry);
        }
        let text = if lines.is_empty() { "no results".to_owned() } else { lines.join("\n") };
        context.output.report(text, json!({"results": report}))?;
        Ok(Status::Success)
    }
}
