//! A target, and the client options that every backend's compiler has.

use std::sync::Arc;

use pjrt_core::{ClientOptions, Result};

use crate::checking::Checks;
use crate::rewrite::{Rewrite, Rewrites};
use crate::target::Target;

/// What to compile for, and how.
#[derive(Clone)]
pub struct Config {
    /// The backend's answers.
    pub target: Arc<dyn Target>,
    /// The option `fusion`. Without it every element-wise op is a kernel, which helps to isolate a fault.
    pub fuses: bool,
    /// The option `explain_graph`: whether a plan's text starts with the graph that it was made from.
    pub explains_graph: bool,
    /// The options `verify` and `checking`.
    pub checks: Checks,
    /// The option `tile_bytes`, or else [the target's](crate::Costs::tile_bytes).
    pub tile_bytes: usize,
    /// The option `disable_rewrites`.
    disabled: Rewrites,
}

impl Config {
    /// Reads the compiler's options.
    pub fn new(target: impl Target + 'static, options: &ClientOptions) -> Result<Self> {
        Ok(Self {
            tile_bytes: options.get_bytes("tile_bytes")?.unwrap_or(target.costs().tile_bytes).max(1),
            target: Arc::new(target),
            fuses: options.get_flag("fusion")?.unwrap_or(true),
            explains_graph: options.get_flag("explain_graph")?.unwrap_or(false),
            checks: Checks::from_options(options)?,
            disabled: options.get("disable_rewrites")?.unwrap_or_default(),
        })
    }

    /// Whether `rewrite` is switched on.
    pub fn allows(&self, rewrite: Rewrite) -> bool {
        !self.disabled.contains(rewrite)
    }
}
