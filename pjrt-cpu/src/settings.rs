//! The client options that this backend reads.

use pjrt_core::{ClientOptions, Error, Result};
use pjrt_simd::Isa;

/// Of devices and of threads.
const MAX_COUNT: usize = 4096;

pub struct Settings {
    pub devices: usize,
    pub threads: usize,
    pub isa: Isa,
    pub jit: bool,
}

impl Settings {
    pub fn read(options: &ClientOptions) -> Result<Self> {
        let isa = options.get("cpu_isa")?.unwrap_or_else(|| Isa::available()[0]);
        Ok(Self {
            devices: count(options, "cpu_devices")?.unwrap_or(1),
            threads: count(options, "cpu_threads")?
                .unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from)),
            isa,
            jit: options.get_flag("cpu_jit")?.unwrap_or(true),
        })
    }
}

fn count(options: &ClientOptions, key: &str) -> Result<Option<usize>> {
    match options.get(key)? {
        Some(count) if !(1..=MAX_COUNT).contains(&count) => Err(Error::invalid_argument(format!(
            "option `{key}` (PJRT_{}) cannot be `{count}`: expected 1 to {MAX_COUNT}",
            key.to_ascii_uppercase()
        ))),
        count => Ok(count),
    }
}
