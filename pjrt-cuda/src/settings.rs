//! The backend's client options, each also a `PJRT_*` variable.

use std::path::PathBuf;

use pjrt_compiler::Config;
use pjrt_core::{ClientOptions, Error, Result};

use crate::cubin_cache::CubinCache;
use crate::target::Cuda;

const CACHE_LIMIT_BYTES: usize = 1 << 30;

#[derive(Clone)]
pub(crate) struct Settings {
    pub compiler: Config,
    pub library_path: Vec<PathBuf>,
    /// Nothing if the cache is off.
    pub cache_folder: Option<PathBuf>,
    pub cache_limit_bytes: usize,
    pub uses_graphs: bool,
    /// Whether a scatter must add floats in order.
    pub is_deterministic: bool,
}

impl Settings {
    pub fn read(options: &ClientOptions) -> Result<Self> {
        let library_path = options.get::<String>("cuda_library_path")?;
        let library_path: Vec<_> = library_path.iter().flat_map(std::env::split_paths).collect();
        if let Some(missing) = library_path.iter().find(|folder| !folder.is_dir()) {
            return Err(Error::invalid_argument(format!(
                "option `cuda_library_path` (PJRT_CUDA_LIBRARY_PATH) names `{}`, which is no folder",
                missing.display()
            )));
        }
        let cache_folder = options.get("cuda_cache_dir")?.or_else(CubinCache::default_folder);
        let uses_cache = options.get_flag("cuda_cache")?.unwrap_or(true);
        Ok(Self {
            compiler: Config::new(Cuda, options)?,
            library_path,
            cache_folder: cache_folder.filter(|_| uses_cache),
            cache_limit_bytes: options.get_bytes("cuda_cache_limit")?.unwrap_or(CACHE_LIMIT_BYTES),
            uses_graphs: options.get_flag("cuda_graphs")?.unwrap_or(true),
            is_deterministic: options.get_flag("cuda_deterministic")?.unwrap_or(false),
        })
    }
}
