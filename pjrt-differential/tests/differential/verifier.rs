//! The plan verifier on CUDA's plans, of which the other tests compile only a sample.

use pjrt_core::{ClientOptions, CompileOptions};
use pjrt_differential::Trial;

use crate::Outcome;

/// Each plan is verified as it is, and again with the checking mode's steps.
pub fn accepts_cuda_plans(scale: u64) -> Outcome {
    let config = pjrt_cuda::compiler_config(&ClientOptions::new().with("checking", true))?;
    let ordinary = (0..2000 * scale).map(Trial::generate);
    for trial in ordinary.chain((0..200 * scale).map(Trial::generate_large)) {
        let plan = pjrt_compiler::compile(trial.module(), &CompileOptions::default(), &config);
        plan.map_err(|error| format!("{error}\n{}", trial.module()))?;
    }
    Ok(())
}
