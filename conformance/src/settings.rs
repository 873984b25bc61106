//! The suite's environment variables.

use std::fmt::Display;
use std::str::FromStr;
use std::sync::OnceLock;
use std::time::Duration;

use pjrt_core::{ClientOptions, Error, Result};

struct Settings {
    patience: Duration,
    operations: usize,
    seed: u64,
    in_process: bool,
}

const DEFAULTS: Settings =
    Settings { patience: Duration::from_secs(60), operations: 10_000, seed: 0, in_process: false };

fn variable<T: FromStr<Err: Display>>(key: &str) -> Result<Option<T>> {
    ClientOptions::new().get(key)
}

fn read() -> Result<Settings> {
    let seconds = variable::<std::num::NonZeroU32>("conformance_patience")?;
    let operations = variable::<std::num::NonZeroUsize>("conformance_operations")?;
    Ok(Settings {
        patience: seconds.map_or(DEFAULTS.patience, |seconds| Duration::from_secs(seconds.get().into())),
        operations: operations.map_or(DEFAULTS.operations, usize::from),
        seed: variable("conformance_seed")?.unwrap_or(DEFAULTS.seed),
        in_process: ClientOptions::new().get_flag("conformance_in_process")?.unwrap_or(DEFAULTS.in_process),
    })
}

fn loaded() -> &'static Result<Settings> {
    static SETTINGS: OnceLock<Result<Settings>> = OnceLock::new();
    SETTINGS.get_or_init(read)
}

fn current() -> &'static Settings {
    loaded().as_ref().unwrap_or(&DEFAULTS)
}

/// Rejects a variable that does not parse. No case runs then.
pub fn check() -> Result<()> {
    loaded().as_ref().map(|_| ()).map_err(Error::clone)
}

/// How long a case waits for something that must happen.
pub fn patience() -> Duration {
    current().patience
}

/// How many operations the state machine makes.
pub fn operations() -> usize {
    current().operations
}

/// The seed of every random choice.
pub fn seed() -> u64 {
    current().seed
}

/// Whether cases share the runner's process, as suits a debugger or a memory checker.
pub fn in_process() -> bool {
    current().in_process
}
