//! The client options that ask for checks.

use pjrt_core::{ClientOptions, Result};

use super::{rewrite, temporaries};
use crate::plan::Plan;
use crate::target::Target;
use crate::verify::verify;

/// How far the compiler checks its own work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checks {
    /// Plans run as they are.
    Off,
    /// The option `verify`, which is on in a debug build: each plan is [verified](verify()), and runs as it is.
    Verify,
    /// The option `checking`: each plan is verified, and then tests its run-time indices, fills fresh memory with a
    /// pattern, and keeps its [temporaries](Plan::temporaries) apart.
    Checking,
}

impl Checks {
    /// Reads the options `verify` and `checking`.
    pub(crate) fn from_options(options: &ClientOptions) -> Result<Self> {
        let verifies = options.get_flag("verify")?.unwrap_or(cfg!(debug_assertions));
        let checks = options.get_flag("checking")?.unwrap_or(false);
        Ok(match (checks, verifies) {
            (true, _) => Self::Checking,
            (false, true) => Self::Verify,
            (false, false) => Self::Off,
        })
    }

    /// The plan to run in place of `plan`.
    pub fn apply(self, mut plan: Plan, target: &dyn Target) -> Result<Plan> {
        if self != Self::Off {
            verify(&plan, target)?;
        }
        if self == Self::Checking {
            rewrite::add_checks(&mut plan);
            temporaries::separate(&mut plan, target.costs().alignment)?;
            verify(&plan, target).map_err(|error| error.context("in the checking mode"))?;
        }
        Ok(plan)
    }
}
