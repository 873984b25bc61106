//! A wrapper of a backend that has one defect.
//!
//! Under the probe it is a broken backend. Over the probe it stands for a runtime that misuses a good one. It breaks
//! the promises of the unsafe traits on purpose, and so is used only in the process of a single case.

use std::sync::{Arc, OnceLock};

use pjrt_core::backend::{Backend, CompiledProgram, Launch, ProgramInfo, Transfer};
use pjrt_core::{CompileOptions, DevicePtr, Event, Platform, Program, Result};

use crate::defect::Defect::{self, *};

pub struct BrokenBackend {
    inner: Arc<dyn Backend>,
    defect: Defect,
    first_allocation: OnceLock<Result<DevicePtr>>,
}

impl BrokenBackend {
    pub fn under_the_probe(inner: Arc<dyn Backend>, defect: Defect) -> Arc<dyn Backend> {
        Self::wrap(inner, if is_in_the_runtime(defect) { Nothing } else { defect })
    }

    pub fn over_the_probe(inner: Arc<dyn Backend>, defect: Defect) -> Arc<dyn Backend> {
        Self::wrap(inner, if is_in_the_runtime(defect) { defect } else { Nothing })
    }

    fn wrap(inner: Arc<dyn Backend>, defect: Defect) -> Arc<dyn Backend> {
        Arc::new(Self { inner, defect, first_allocation: OnceLock::new() })
    }
}

fn is_in_the_runtime(defect: Defect) -> bool {
    matches!(defect, DoubleFree | Leak | FreeOfTheWrongSize | EarlyFree | LostFences | SwallowedDeviceFault)
}

// SAFETY: only with no defect; see the module.
unsafe impl Backend for BrokenBackend {
    fn platform(&self) -> &Platform {
        self.inner.platform()
    }

    fn allocate(&self, memory: usize, bytes: usize) -> Result<DevicePtr> {
        match self.defect {
            MisalignedAllocation => Ok(self.inner.allocate(memory, bytes + 8)?.byte_add(8)),
            OverlappingAllocations => self.first_allocation.get_or_init(|| self.inner.allocate(memory, bytes)).clone(),
            _ => self.inner.allocate(memory, bytes),
        }
    }

    unsafe fn free(&self, memory: usize, address: DevicePtr, bytes: usize) {
        let sizes = match self.defect {
            Leak => &[][..],
            DoubleFree => &[bytes, bytes],
            FreeOfTheWrongSize => &[bytes + 1],
            _ => &[bytes],
        };
        // SAFETY: the caller's arguments are right, and the probe stops the wrong frees before they reach memory.
        sizes.iter().for_each(|&bytes| unsafe { self.inner.free(memory, address, bytes) });
    }

    unsafe fn copy(&self, transfer: &Transfer) -> Result<Event> {
        let mut transfer = transfer.clone();
        match self.defect {
            CopyLosesItsLastByte => transfer.bytes -= 1,
            LostFences => transfer.after.clear(),
            _ => {}
        }
        // SAFETY: the ranges are the caller's, or less.
        unsafe { self.inner.copy(&transfer) }
    }

    fn compile(&self, program: Program<'_>, options: &CompileOptions) -> Result<Box<dyn CompiledProgram>> {
        Ok(Box::new(BrokenProgram { inner: self.inner.compile(program, options)?, defect: self.defect }))
    }
}

struct BrokenProgram {
    inner: Box<dyn CompiledProgram>,
    defect: Defect,
}

// SAFETY: only with no defect; see the module.
unsafe impl CompiledProgram for BrokenProgram {
    fn info(&self) -> &ProgramInfo {
        self.inner.info()
    }

    unsafe fn launch(&self, launch: &Launch) -> Result<Event> {
        let mut launch = launch.clone();
        match self.defect {
            LaunchDoesNothing => return Ok(Event::done()),
            // SAFETY: it has no preconditions. Unlike an abort, this signal leaves no core file.
            LaunchCrashes => assert_eq!(unsafe { libc::raise(libc::SIGKILL) }, 0),
            LaunchNeverEnds => {
                let (promise, event) = Event::pending();
                std::mem::forget(promise);
                return Ok(event);
            }
            LostFences => launch.after.clear(),
            _ => {}
        }
        // SAFETY: the addresses are the caller's.
        let launched = unsafe { self.inner.launch(&launch) };
        match self.defect {
            // SAFETY: the case that this is for passes arguments that are not empty, in host memory.
            LaunchWritesAnArgument => unsafe { launch.arguments[1].as_ptr().write_bytes(0, 4) },
            EarlyFree => return Ok(Event::done()),
            SwallowedDeviceFault if launched.is_err() => return Ok(Event::done()),
            _ => {}
        }
        launched
    }
}
