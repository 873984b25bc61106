//! One program of a rewrite's file, and what the compiler makes of it.

use std::fs;

use libtest_mimic::Failed;
use pjrt_compiler::Rewrite;
use pjrt_core::{ClientOptions, CompileOptions};
use pjrt_stablehlo::ir::Module;

pub const TARGETS: [&str; 2] = ["cpu", "cuda"];

pub struct Case {
    text: String,
    pub module: Module,
    /// Those whose plan the rewrite changes.
    pub targets: Vec<&'static str>,
    /// The error allowed, in epsilons of the largest result.
    pub rounding: Option<f64>,
    tile_bytes: Option<String>,
}

#[derive(PartialEq, Eq)]
pub struct Explanation {
    pub graph: String,
    pub steps: String,
}

impl Case {
    pub fn all(rewrite: Rewrite) -> Result<Vec<Self>, Failed> {
        let path = format!("{}/tests/rewrites/{rewrite}.mlir", env!("CARGO_MANIFEST_DIR"));
        let file = fs::read_to_string(&path).map_err(|error| format!("{path}: {error}"))?;
        file.split("// -----").map(|text| Self::new(text.trim())).collect()
    }

    fn new(text: &str) -> Result<Self, Failed> {
        let directive = |name: &str| text.lines().find_map(|line| line.strip_prefix(&format!("// {name}: ")));
        let applies = directive("applies").ok_or("a case must say where it applies")?;
        Ok(Self {
            text: text.to_owned(),
            module: pjrt_stablehlo::read(text.as_bytes(), None)?,
            targets: TARGETS.into_iter().filter(|target| applies.contains(target)).collect(),
            rounding: directive("rounding").map(str::parse).transpose()?,
            tile_bytes: directive("tile_bytes").map(str::to_owned),
        })
    }

    /// Options that turn `disabled` off. Without that the environment decides, so `PJRT_DISABLE_REWRITES` fails tests.
    pub fn options(&self, disabled: Option<&str>) -> ClientOptions {
        let mut options = ClientOptions::new().with("explain_graph", true);
        if let Some(names) = disabled {
            options = options.with("disable_rewrites", names);
        }
        if let Some(bytes) = &self.tile_bytes {
            options = options.with("tile_bytes", bytes);
        }
        options
    }

    /// Its first comment.
    pub fn title(&self) -> &str {
        self.text.lines().next().unwrap_or_default().trim_start_matches("// ")
    }

    pub fn explain(&self, target: &str, disabled: Option<&str>) -> Result<Explanation, Failed> {
        let config = match target {
            // The one instruction set that every machine has.
            "cpu" => pjrt_cpu::compiler_config(&self.options(disabled).with("cpu_isa", "portable"))?,
            _ => pjrt_cuda::compiler_config(&self.options(disabled))?,
        };
        let plan = pjrt_compiler::compile(&self.module, &CompileOptions::default(), &config)?;
        let text = plan.to_string();
        let steps = text.split_once("\nsteps\n").ok_or("a plan has steps")?.1;
        // Lines with locations would change with every edit of the file.
        let steps = steps.split_inclusive('\n').filter(|line| !line.trim_start().starts_with("ops:")).collect();
        Ok(Explanation { graph: plan.graph_text.ok_or("the plan has no graph")?, steps })
    }
}
