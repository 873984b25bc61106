//! `pjrt explain`.

use pjrt_core::Result;
use serde_json::json;

use crate::input::Need;
use crate::output::bytes;
use crate::program::ProgramFile;
use crate::{Context, Status};

/// Show a program's kernels, what was fused into each, the engine that runs it, and its memory plan
#[derive(clap::Args)]
pub(crate) struct Explain {
    #[command(flatten)]
    program: ProgramFile,
}

impl Explain {
    pub fn run(&self, context: &Context) -> Result<Status> {
        let compiled = self.program.compile(context, Need::Shapes)?;
        let executable = compiled.executable();
        let plan = match executable.plan_text() {
            Err(error) if error.code() == pjrt_core::ErrorCode::Unimplemented => None,
            plan => Some(plan?),
        };
        let (memory, cost) = (executable.memory_stats().ok(), executable.cost().ok());
        let shown = plan.as_deref().map_or("this plugin does not show its plan", str::trim_end);
        let mut lines = vec![shown.to_owned(), String::new()];
        lines.extend(memory.map(|memory| {
            let [arguments, results, donated, temporaries] =
                [memory.argument_bytes, memory.output_bytes, memory.alias_bytes, memory.temporary_bytes].map(bytes);
            format!("memory: arguments {arguments}, results {results} ({donated} donated), temporaries {temporaries}")
        }));
        lines.extend(cost.map(|cost| {
            format!("estimate: {} operations, {} read and written", cost.flops, bytes(cost.bytes_accessed as usize))
        }));
        let report = json!({"name": executable.name(), "plan": plan, "memory": memory, "cost": cost});
        context.output.report(lines.join("\n"), report)?;
        Ok(Status::Success)
    }
}
