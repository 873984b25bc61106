//! Kernels: compiled for the host by its C++ compiler, and run one thread at a time.

mod cache;
mod grid;
mod host_compiler;
mod nvrtc;
mod real_nvrtc;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use cudarc::driver::sys::CUresult;
use host_compiler::{Declaration, Parameter};

use crate::driver::{self, Job, Operand};
use crate::{Status, control};

/// What the stand-in's "cubin" starts with. Then come the architecture, a line break and the source.
const IMAGE_TAG: &str = "stand-in image for sm_";

pub struct Module(HashMap<String, Arc<Kernel>>);

pub struct Kernel {
    declaration: Declaration,
    entry: grid::Entry,
    /// Fills the shared memory of its module with garbage.
    spoil_shared_memory: extern "C" fn(),
}

impl Module {
    pub fn load(image: &str) -> Status<Arc<Self>> {
        static LOADED: Mutex<Option<HashMap<u128, Arc<Module>>>> = Mutex::new(None);
        let parts = image.strip_prefix(IMAGE_TAG).and_then(|rest| rest.split_once('\n'));
        let (architecture, source) = parts.ok_or(CUresult::CUDA_ERROR_INVALID_IMAGE)?;
        if architecture != driver::architecture().to_string() {
            return Err(CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU);
        }
        let mut loaded = LOADED.lock().unwrap();
        let entry = loaded.get_or_insert_default().entry(cache::key(&[source]));
        Ok(entry.or_insert_with(|| Arc::new(Self::compile(source))).clone())
    }

    fn compile(source: &str) -> Self {
        let declarations = host_compiler::declarations(source);
        let path = host_compiler::compile(source, &declarations);
        // SAFETY: the library has no initialisers, exports these names with these types, and is never unloaded.
        unsafe {
            let library = libloading::Library::new(&path).unwrap_or_else(|error| violation!("{error:?}"));
            let library = Box::leak(Box::new(library));
            let spoil_shared_memory = *library.get("spoil_shared_memory").expect("host.hpp defines it");
            let kernel = |declaration: Declaration| {
                let entry = *library.get(format!("run_{}", declaration.name)).expect("each kernel has an entry");
                (declaration.name.clone(), Arc::new(Kernel { declaration, entry, spoil_shared_memory }))
            };
            Self(declarations.into_iter().map(kernel).collect())
        }
    }

    pub fn kernel(&self, name: &str) -> Option<Arc<Kernel>> {
        self.0.get(name).cloned()
    }
}

impl Kernel {
    pub fn parameters(&self) -> usize {
        self.declaration.parameters.len()
    }

    pub fn job(self: Arc<Self>, blocks: u32, threads: u32, values: Vec<u64>) -> Status<Job> {
        if !(1..=i32::MAX as u32).contains(&blocks) || !(1..=self.declaration.most_threads.min(1024)).contains(&threads)
        {
            return Err(CUresult::CUDA_ERROR_INVALID_VALUE);
        }
        let is_pointer: Vec<_> = self.declaration.parameters.iter().map(|kind| *kind != Parameter::Number).collect();
        let operands = self.declaration.parameters.iter().zip(&values).filter(|(kind, _)| **kind != Parameter::Number);
        let operand = |(kind, &address)| Operand { address, bytes: None, is_written: kind == &Parameter::Written };
        Ok(Job::new("a kernel", operands.map(operand).collect(), move |pointers| {
            let mut values = values.clone();
            let addresses = values.iter_mut().zip(&is_pointer).filter(|(_, is_pointer)| **is_pointer);
            addresses.zip(pointers).for_each(|((value, _), &pointer)| *value = pointer as u64);
            control::count("kernels run");
            (self.spoil_shared_memory)();
            grid::run(self.entry, &values, blocks, threads, self.declaration.cooperates)
        }))
    }
}
