//! The plan verifier on CUDA's plans, of which the other tests compile only a sample.

use pjrt_core::{ClientOptions, CompileOptions};
use pjrt_differential::Trial;

use crate::Outcome;
use crate::subject::SMALL_TILE;

/// Each plan is verified as it is, and again with the checking mode's steps. Every other one has small tiles.
pub fn accepts_cuda_plans(scale: u64) -> Outcome {
    let options = || ClientOptions::new().with("checking", true);
    let usual = pjrt_cuda::compiler_config(&options())?;
    let tiled = pjrt_cuda::compiler_config(&options().with("tile_bytes", SMALL_TILE))?;
    let trials = (0..2000 * scale).map(Trial::generate).chain((0..200 * scale).map(Trial::generate_large));
    for (trial, config) in trials.zip([usual, tiled].iter().cycle()) {
        let plan = pjrt_compiler::compile(trial.module(), &CompileOptions::default(), config);
        plan.map_err(|error| format!("{error}\n{}", trial.module()))?;
    }
    Ok(())
}
