//! Choosing a client and a device.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::ValueEnum;
use pjrt_capi::Plugin;
use pjrt_conformance::Subject;
use pjrt_core::{Client, ClientOptions, CompileOptions, Error, ErrorCode, Result};

#[derive(Clone, Copy, ValueEnum)]
enum Backend {
    Cpu,
    Cuda,
}

impl Backend {
    fn name(self) -> String {
        self.to_possible_value().map_or_else(String::new, |value| value.get_name().to_owned())
    }

    fn open(self, options: &ClientOptions) -> Result<Arc<dyn Client>> {
        let client = match self {
            Self::Cpu => pjrt_cpu::client(options),
            Self::Cuda => pjrt_cuda::client(options),
        };
        client.map_err(unavailable)
    }
}

fn unavailable(error: Error) -> Error {
    match error.code() {
        ErrorCode::InvalidArgument => error,
        _ => Error::new(ErrorCode::Unavailable, error.message()),
    }
}

/// Makes `count` the default number of CPU devices.
fn with_cpu_devices(options: &ClientOptions, count: usize) -> Result<ClientOptions> {
    Ok(options.clone().with("cpu_devices", options.get("cpu_devices")?.unwrap_or(count)))
}

fn load_plugin(library: &Path) -> Result<Plugin> {
    // SAFETY: the user has asked us to run this library.
    unsafe { Plugin::load(library) }
}

#[derive(clap::Args)]
pub(crate) struct BackendOptions {
    /// The backend to use [default: cpu]
    #[arg(long, global = true, value_enum)]
    backend: Option<Backend>,
    /// A PJRT plugin to use in place of a backend, such as one of XLA's
    #[arg(long, global = true, value_name = "LIBRARY", conflicts_with = "backend")]
    plugin: Option<PathBuf>,
    /// The id of the device to use [default: the first]
    #[arg(long, global = true, value_name = "ID")]
    device: Option<usize>,
}

impl BackendOptions {
    /// A new client of the chosen backend.
    pub fn open(&self) -> Result<Arc<dyn Client>> {
        self.open_with(&ClientOptions::new())
    }

    /// Likewise, with options for our own backends. A plugin does not get them, since it may not know them.
    pub fn open_with(&self, options: &ClientOptions) -> Result<Arc<dyn Client>> {
        match self.plugin()? {
            Some(plugin) => plugin.client(&ClientOptions::new()).map_err(unavailable),
            None => self.backend.unwrap_or(Backend::Cpu).open(options),
        }
    }

    /// A new client with so many devices, if the choice is the CPU backend and no setting says how many it has.
    pub fn open_with_devices(&self, count: usize) -> Option<Result<Arc<dyn Client>>> {
        let is_cpu = self.plugin.is_none() && matches!(self.backend, None | Some(Backend::Cpu));
        is_cpu.then(|| pjrt_cpu::client(&with_cpu_devices(&ClientOptions::new(), count)?))
    }

    /// The choice as the conformance suite's subject.
    pub fn subject(&self) -> Result<Subject> {
        Ok(match (self.plugin()?, self.backend.unwrap_or(Backend::Cpu)) {
            (Some(plugin), _) => Subject::plugin("plugin", plugin, ClientOptions::new()),
            // Some cases need two devices.
            (None, Backend::Cpu) => {
                Subject::backend("cpu", |options| pjrt_cpu::backend(&with_cpu_devices(options, 2)?))
            }
            (None, Backend::Cuda) => pjrt_cuda::conformance_subject(),
        })
    }

    pub fn is_plugin(&self) -> bool {
        self.plugin.is_some()
    }

    /// The chosen plugin, if there is one.
    pub fn plugin(&self) -> Result<Option<Plugin>> {
        self.plugin.as_deref().map(load_plugin).transpose()
    }

    /// The chosen backend, or every backend if none was chosen, each with its name.
    pub fn open_all(&self) -> Vec<(String, Result<Arc<dyn Client>>)> {
        if let Some(library) = &self.plugin {
            return vec![(library.display().to_string(), self.open())];
        }
        let backends = if self.backend.is_some() { self.backend.as_slice() } else { Backend::value_variants() };
        backends.iter().map(|backend| (backend.name(), backend.open(&ClientOptions::new()))).collect()
    }

    /// Options that place a program on the chosen device.
    pub fn compile_options(&self, client: &dyn Client) -> Result<CompileOptions> {
        let Some(id) = self.device else { return Ok(CompileOptions::default()) };
        let device = client.platform().device(id).map_err(|error| Error::new(ErrorCode::NotFound, error.message()))?;
        Ok(CompileOptions::for_device(device))
    }
}
