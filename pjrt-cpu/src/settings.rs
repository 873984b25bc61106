//! The client options that this backend reads.

use pjrt_compiler::Target;
use pjrt_core::{ClientOptions, Error, Result};
use pjrt_simd::Isa;
use pjrt_simd::matrix::Kernels;

/// Of devices and of threads.
const MAX_COUNT: usize = 4096;

pub struct Settings {
    pub devices: usize,
    pub threads: usize,
    pub isa: Isa,
    pub jit: bool,
    pub target: Target,
}

impl Settings {
    pub fn read(options: &ClientOptions) -> Result<Self> {
        let mut target = Target::from_options(options)?;
        let isa = options.get("cpu_isa")?.unwrap_or_else(|| Isa::available()[0]);
        (target.cheap_steps, target.fourier_steps) = (true, true);
        (target.widening_products, target.accumulating_products) = (true, true);
        target.paired_products = Kernels::paired(isa).is_some();
        Ok(Self {
            devices: count(options, "cpu_devices")?.unwrap_or(1),
            threads: count(options, "cpu_threads")?
                .unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from)),
            isa,
            jit: options.get_flag("cpu_jit")?.unwrap_or(true),
            target,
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
