//! A program file, compiled for the chosen device.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use pjrt_core::{
    Buffer, Client, Error, ExecuteOptions, ExecutionMode, LoadedExecutable, MemorySpace, Program, Result, Shape,
};

use crate::Context;

const MAX_PROGRAM_BYTES: u64 = 2 << 30;

#[derive(clap::Args)]
pub(crate) struct ProgramFile {
    /// A StableHLO program, as text or bytecode
    program: PathBuf,
}

pub(crate) struct Compiled {
    pub client: Arc<dyn Client>,
    pub executable: Box<dyn LoadedExecutable>,
    pub compile_time: Duration,
    code: Vec<u8>,
}

pub(crate) fn unreadable(path: &Path, error: std::io::Error) -> Error {
    Error::invalid_argument(format!("cannot read {}: {error}", path.display()))
}

/// The bytes of a program, refused before reading if there are too many.
pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    let read = || {
        let (file, mut code) = (File::open(path)?, Vec::new());
        if file.metadata()?.len() > MAX_PROGRAM_BYTES {
            return Err(std::io::Error::other("it is over the limit of 2 GiB"));
        }
        // A pipe has no length, so the reader is left to refuse what is too long.
        file.take(MAX_PROGRAM_BYTES + 1).read_to_end(&mut code).map(|_| code)
    };
    read().map_err(|error| unreadable(path, error))
}

impl ProgramFile {
    pub fn compile(&self, context: &Context) -> Result<Compiled> {
        let code = read(&self.program)?;
        let client = context.backend.open()?;
        let options = context.backend.compile_options(&*client)?;
        let start = Instant::now();
        let name = self.program.to_string_lossy();
        let in_file = |error: Error| if error.message().contains(&*name) { error } else { error.context(&name) };
        let executable = client.compile(Program::mlir(&code).named(&name), &options).map_err(in_file)?;
        Ok(Compiled { compile_time: start.elapsed(), client, executable, code })
    }
}

impl Compiled {
    /// From the program itself if the executable does not tell, as another project's plugin may not.
    pub fn parameter_shapes(&self) -> Result<Vec<Shape>> {
        if let Ok(shapes) = self.executable.parameter_shapes() {
            return Ok(shapes.to_vec());
        }
        let module = pjrt_stablehlo::read(&self.code, Some(self.executable.name()))?;
        let entry = module.entry().ok_or_else(|| Error::invalid_argument("the program has no entry function"))?;
        Ok(entry.body.parameters.iter().flat_map(|&value| entry.type_of(value).leaves()).cloned().collect())
    }

    /// Where the arguments belong.
    pub fn memory(&self) -> Result<MemorySpace> {
        match self.executable.devices() {
            [] => Ok(self.client.default_memory()),
            [device] => Ok(device.default_memory()),
            several => {
                Err(Error::unimplemented(format!("the program needs {} devices, and pjrt runs one", several.len())))
            }
        }
    }

    /// Launches the program and waits for it to end.
    pub fn run(&self, arguments: &[Box<dyn Buffer>]) -> Result<Vec<Box<dyn Buffer>>> {
        self.run_with(arguments, ExecuteOptions::default())
    }

    pub fn run_with(&self, arguments: &[Box<dyn Buffer>], options: ExecuteOptions) -> Result<Vec<Box<dyn Buffer>>> {
        let arguments: Vec<&dyn Buffer> = arguments.iter().map(|buffer| &**buffer).collect();
        let options = options.with_mode(ExecutionMode::Synchronous);
        let outputs = self.executable.execute(&[&arguments], &options)?.pop();
        let outputs = outputs.ok_or_else(|| Error::internal("the launch gave no outputs"))?;
        outputs.done.wait().map(|()| outputs.buffers)
    }
}

/// Adds a file, or the programs in a folder. Links to folders are not followed, so a cycle cannot trap the search.
pub(crate) fn find_programs(path: &Path, files: &mut Vec<PathBuf>) -> Result<()> {
    let unreadable = |error| unreadable(path, error);
    if !path.metadata().map_err(unreadable)?.is_dir() {
        files.push(path.to_owned());
        return Ok(());
    }
    let entries = path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut entries: Vec<PathBuf> = entries.map_err(unreadable)?;
    entries.sort();
    for entry in entries {
        if entry.is_dir() && !entry.is_symlink() {
            find_programs(&entry, files)?;
        } else if entry.extension().is_some_and(|extension| extension == "mlir" || extension == "mlirbc") {
            files.push(entry);
        }
    }
    Ok(())
}
