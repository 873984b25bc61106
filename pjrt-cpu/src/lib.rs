//! The CPU backend: fused kernels on vector instructions and threads.
//!
//! | Option | Meaning | Default |
//! |---|---|---|
//! | `cpu_devices` | The number of devices, which share all threads | 1 |
//! | `cpu_threads` | The threads that one launch may use | the cores that the process may use |
//! | `cpu_packed_limit` | The most bytes in packed copies of arguments, which stay with their buffers | 256 MiB |
//! | `cpu_isa` | `avx512`, `avx2`, `neon` or `portable` | the widest that the processor has |
//! | `cpu_jit` | Whether to generate machine code where a precompiled routine could do the work | on |
//! | `cpu_scalar_jit`, `cpu_vector_jit`, `cpu_tiles` | Whether that engine runs steps that another could run | on |
//! | `cpu_dump` | A folder to write each executable's plan and generated code to | none |
//! | `fusion` | Whether to fuse | on |
//! | `disable_rewrites` | The compiler's rewrites to leave out, with commas between them, or `all` | none |
//! | `tile_bytes` | The full size of the tiles in which a large temporary is computed | 8 MiB |
//! | `explain_graph` | Whether a plan's text starts with the compiler's graph | off |
//! | `verify` | Whether to verify each compiled plan | on in a debug build |
//! | `checking` | Whether to verify, test run-time indices, fill fresh memory and allocate each temporary apart | off |
//!
//! Each is also an environment variable, such as `PJRT_CPU_THREADS`; see [`ClientOptions`]. [`pjrt_mpi`] has the
//! options of the transport between processes.

mod argsort;
mod axis_order;
#[cfg(test)]
mod checking_tests;
mod choice;
mod code;
mod compile;
mod compiler;
mod copy;
mod cores;
mod dump;
mod effect;
mod engine;
mod labels;
mod leaf;
mod library;
mod matmul;
mod memory;
mod platform;
mod pool;
mod program;
mod scalar_jit;
mod scan;
mod scatter;
mod schedule;
mod scratch;
mod settings;
mod step;
mod target;
mod temporaries;
mod tiles;
mod vector_jit;

use std::sync::Arc;

use matmul::attached::Room;
use matmul::kept::Parameters;
use pjrt_compiler::Config;
use pjrt_compiler::plan::Plan;
use pjrt_core::backend::{Backend, HostBackend, HostCompiler, HostProgram, create_client};
use pjrt_core::{Attribute, Client, ClientOptions, CompileOptions, DeviceDescription, Program, ProgramModule, Result};
use pool::Pool;
use settings::Settings;

/// It names the runtime, since JAX may know the platform as `cpu` and then tells it from XLA's by the version alone.
const VERSION: &str = concat!("pjrt-rust ", env!("CARGO_PKG_VERSION"));

/// A client whose devices are this machine's processor.
pub fn client(options: &ClientOptions) -> Result<Arc<dyn Client>> {
    create_client(backend(options).inspect_err(|error| options.report_failure(error))?, options)
}

/// The backend below [`client`], for wrapping.
pub fn backend(options: &ClientOptions) -> Result<Arc<dyn Backend>> {
    // One set of options may serve whichever backend a program chooses.
    options.accept_prefix("cuda_");
    let settings = Settings::read(options)?;
    let describe = |id| {
        DeviceDescription::new(id, "cpu")
            .with_attribute("instruction_set", Attribute::String(settings.isa.name().to_owned()))
            .with_attribute("threads", Attribute::Int(settings.threads as i64))
    };
    let devices = (0..settings.devices).map(describe).collect();
    let compiler = Compiler {
        config: compiler_config(options)?,
        pool: Arc::new(Pool::new(settings.threads)),
        room: Room::new(settings.packed_limit),
        settings,
    };
    let mut backend = HostBackend::new("rust_cpu", VERSION, devices, compiler)?;
    if let Some(transport) = pjrt_mpi::Transport::connect(options)? {
        backend = backend.with_transport(move |team| transport.communicator(team));
    }
    Ok(Arc::new(backend))
}

/// What this backend has the compiler plan for, for tools that look at plans.
pub fn compiler_config(options: &ClientOptions) -> Result<Config> {
    Config::new(target::Cpu { isa: Settings::read(options)?.isa }, options)
}

#[cfg(doctest)]
#[doc = include_str!("../../docs/rust-api.md")]
struct Manual;

#[cfg(doctest)]
#[doc = include_str!("../../docs/host.md")]
struct HostManual;

#[cfg(doctest)]
#[doc = include_str!("../../docs/devices.md")]
struct SeveralDevices;

#[cfg(doctest)]
#[doc = include_str!("../../docs/processes.md")]
struct SeveralProcesses;

struct Compiler {
    config: Config,
    settings: Settings,
    pool: Arc<Pool>,
    room: Arc<Room>,
}

impl Compiler {
    fn program(&self, plan: Plan, options: &CompileOptions) -> Result<Box<dyn HostProgram>> {
        let parameters = Parameters::new(&options.weights, self.room.clone(), self.settings.packed_limit);
        Ok(Box::new(program::CpuProgram::new(plan, &self.settings, self.pool.clone(), parameters)?))
    }
}

impl HostCompiler for Compiler {
    fn compile(&self, program: Program<'_>, options: &CompileOptions) -> Result<Box<dyn HostProgram>> {
        let plan = pjrt_compiler::compile_program(program, options, &self.config)?;
        self.program(plan, options)
    }

    fn compile_in_memory(
        &self,
        module: &dyn ProgramModule,
        options: &CompileOptions,
    ) -> Result<Option<Box<dyn HostProgram>>> {
        let Some(plan) = pjrt_compiler::compile_in_memory(module, options, &self.config)? else { return Ok(None) };
        self.program(plan, options).map(Some)
    }
}
