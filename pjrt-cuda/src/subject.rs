//! This backend as the conformance suite's subject, with what the CUDA clauses need: another library's stream, and a
//! kernel that ruins the context.

use pjrt_conformance::{ForeignStream, Subject};
use pjrt_core::{ClientOptions, Device, DevicePtr, Error, Result};

use crate::driver::{Context, Description, Module, Stream};
use crate::libraries::Libraries;
use crate::nvrtc;
use crate::settings::Settings;
use crate::staging::Staging;

const TRAP: &str = "extern \"C\" __global__ void __launch_bounds__(1) ruin() {\n  __trap();\n}\n";

/// What `pjrt conformance --backend cuda` tests.
pub fn conformance_subject() -> Subject {
    Subject::backend("cuda", crate::backend)
        .with_foreign_streams(|device| Ok(Box::new(Foreign::new(&describe(device)?)?)))
        .with_device_fault(ruin)
}

fn describe(device: &Device) -> Result<Description> {
    Libraries::new(Default::default())?;
    Description::of_all()?
        .into_iter()
        .nth(device.id())
        .ok_or_else(|| Error::invalid_argument(format!("{device} is no GPU")))
}

struct Foreign {
    staging: Staging,
    stream: Stream,
}

impl Foreign {
    fn new(description: &Description) -> Result<Self> {
        Ok(Self { staging: Staging::default(), stream: Stream::new(&Context::retain(description)?.bind()?)? })
    }
}

impl ForeignStream for Foreign {
    fn stream(&self) -> pjrt_core::Stream {
        // SAFETY: the trait lets it be used only while `self` lives.
        unsafe { pjrt_core::Stream::from_raw(self.stream.as_raw()) }
    }

    unsafe fn write(&self, address: DevicePtr, bytes: &[u8]) -> Result<()> {
        let (bound, from) = (self.stream.context().bind()?, DevicePtr::new(bytes.as_ptr().cast_mut()));
        // SAFETY: the caller's promise; the source is only read.
        unsafe { self.staging.upload(self.stream.on(&bound), from, address, bytes.len()) }
    }

    unsafe fn read(&self, address: DevicePtr, bytes: usize) -> Result<Vec<u8>> {
        let (bound, mut read) = (self.stream.context().bind()?, vec![0; bytes]);
        // SAFETY: the caller's promise, and the copy has ended when the call returns.
        unsafe { self.staging.download(self.stream.on(&bound), address, DevicePtr::new(read.as_mut_ptr()), bytes) }?;
        Ok(read)
    }
}

fn ruin(device: &Device) -> Result<()> {
    let description = describe(device)?;
    let version = Libraries::new(Settings::read(&ClientOptions::new())?.search)?.nvrtc()?;
    let cubin = nvrtc::compile(TRAP, &nvrtc::options(description.architecture(), version))?;
    let Foreign { stream, .. } = Foreign::new(&description)?;
    let bound = stream.context().bind()?;
    // SAFETY: the cubin is NVRTC's, and its kernel has no parameters and ends before the module is dropped.
    let outcome = unsafe {
        let mut module = Module::new(&bound);
        module.load(&bound, &cubin, ["ruin".to_owned()])?;
        module.kernel(0, 1, 1, Default::default()).launch(stream.on(&bound))?;
        stream.on(&bound).drain()
    };
    outcome.err().map(drop).ok_or_else(|| Error::internal("a kernel that traps did not ruin the context"))
}
