//! What can run a program.

use std::sync::Arc;

use libtest_mimic::{Completion, Failed, Trial};
use pjrt_core::{
    Channel, Client, ClientOptions, CompileOptions, CopyToDeviceStream, Error, ErrorCode, ExecuteOptions, HostChannels,
    Result,
};
use pjrt_differential::selfcheck;
use pjrt_simd::Isa;
use pjrt_stablehlo::evaluate;
use pjrt_stablehlo::ir::{Literal, Module};

/// In bytes.
pub const SMALL_TILE: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Subject {
    Evaluator,
    /// With the instruction set of this name.
    Cpu(&'static str),
    CpuUnfused,
    /// In the checking mode.
    CpuChecking,
    /// In the checking mode, with tiles so small that ordinary arrays are cut into them.
    CpuTiled,
    /// A GPU, or the stand-in under `cargo xtask with-stand-in`.
    Cuda,
    CudaChecking,
}

/// `None` stands for the reference evaluator.
pub struct Runner(pub Option<Arc<dyn Client>>);

impl Subject {
    pub fn backends() -> impl Iterator<Item = Self> {
        Isa::NAMES.map(Self::Cpu).into_iter().chain([Self::CpuUnfused, Self::Cuda, Self::CpuChecking])
    }

    /// A test that is skipped, with the reason, on a machine that cannot run this subject.
    pub fn test(self, name: &str, body: impl FnOnce(&Runner) -> Result<Completion, Failed> + Send + 'static) -> Trial {
        let prefix = match self {
            Self::Evaluator => "evaluator".to_owned(),
            Self::Cpu(isa) => format!("cpu::{isa}"),
            Self::CpuUnfused => "cpu::unfused".to_owned(),
            Self::CpuChecking => "cpu::checking".to_owned(),
            Self::CpuTiled => "cpu::tiled".to_owned(),
            Self::Cuda => "cuda".to_owned(),
            Self::CudaChecking => "cuda::checking".to_owned(),
        };
        Trial::ignorable_test(format!("{prefix}::{name}"), move || {
            let options = ClientOptions::new().with("cpu_devices", 8).with("verify", true);
            let client = match self {
                Self::Evaluator => return body(&Runner(None)),
                Self::Cpu(isa) => match isa.parse::<Isa>() {
                    Ok(isa) => pjrt_cpu::client(&options.with("cpu_isa", isa)),
                    Err(reason) => return Ok(Completion::ignored_with(reason)),
                },
                Self::CpuUnfused => pjrt_cpu::client(&options.with("fusion", false)),
                Self::CpuChecking => pjrt_cpu::client(&options.with("checking", true)),
                Self::CpuTiled => pjrt_cpu::client(&options.with("checking", true).with("tile_bytes", SMALL_TILE)),
                Self::Cuda => pjrt_cuda::client(&options),
                Self::CudaChecking => pjrt_cuda::client(&options.with("checking", true)),
            };
            match client {
                Err(error) if error.code() == ErrorCode::Unavailable => Ok(Completion::ignored_with(error)),
                client => body(&Runner(Some(client?))),
            }
        })
    }
}

impl Runner {
    /// Runs a program whose host takes anything and gives zeros, on channel 1 and the feeds.
    pub fn run_with_a_host(&self, module: &Module, arguments: &[Literal]) -> Result<()> {
        let Some(client) = &self.0 else { return self.run(module, arguments).map(drop) };
        let serve = |channels: HostChannels, channel: Channel| {
            let zeros = |mut stream: CopyToDeviceStream| stream.add_chunk(&vec![0; stream.total_bytes()]);
            channels.on_send(channel, |_| Ok(())).on_recv(channel, zeros)
        };
        let channels = [Channel::Id(1), Channel::Feed].into_iter().fold(HostChannels::new(), serve);
        let zeros = |argument: &Literal| client.zeros(argument.shape(), &client.default_memory());
        let buffers = arguments.iter().map(zeros).collect::<Result<Vec<_>>>()?;
        let (buffers, options) = (Vec::from_iter(buffers.iter().map(|buffer| &**buffer)), ExecuteOptions::default());
        client.compile_mlir(module.to_string())?.execute(&[&buffers], &options.with_channels(channels))?[0].done.wait()
    }

    pub fn check(&self, case: &selfcheck::Case) -> Result<()> {
        match &self.0 {
            Some(client) => case.run(&**client, &CompileOptions::default()),
            None if case.parallel_devices().is_some() => {
                Err(Error::unimplemented("the evaluator needs several devices"))
            }
            None => case.judge(&self.run(case.module(), case.arguments())?),
        }
    }

    pub fn run(&self, module: &Module, arguments: &[Literal]) -> Result<Vec<Literal>> {
        match &self.0 {
            Some(client) => selfcheck::run(&**client, &CompileOptions::default(), module, arguments),
            None => evaluate(module, "main", arguments),
        }
    }
}
