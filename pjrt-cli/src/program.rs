//! A program file, compiled for the chosen device.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use pjrt_core::{
    Buffer, Client, CompileOptions, Error, ErrorCode, ExecuteOptions, ExecutionMode, LoadedExecutable, MemorySpace,
    Program, Result, Shape,
};
use pjrt_rust::npy::StridedArray;
use pjrt_rust::{Export, Model, ModelOptions, Prepared, Weights};

use crate::Context;
use crate::input::{Inputs, Need};

const MAX_PROGRAM_BYTES: u64 = 2 << 30;

#[derive(clap::Args)]
pub(crate) struct ProgramFile {
    /// A serialised JAX export, or a StableHLO program as text or bytecode
    program: PathBuf,
    #[command(flatten)]
    inputs: Inputs,
    /// Take arguments by name from a .safetensors file, the index of a sharded one, or a .npz file
    #[arg(long, value_name = "FILE")]
    weights: Option<PathBuf>,
}

pub(crate) struct Compiled {
    pub client: Arc<dyn Client>,
    pub compile_time: Duration,
    /// The arguments that are not weights.
    pub inputs: Vec<StridedArray>,
    form: Form,
}

enum Form {
    /// A static module, which the client got as it was written.
    Plain(Box<dyn LoadedExecutable>),
    Model(Model, Arc<Prepared>),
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
    /// Also reads the inputs, whose shapes an export is compiled for.
    pub fn compile(&self, context: &Context, need: Need) -> Result<Compiled> {
        let code = self.read()?;
        self.compile_on(context.backend.open()?, &code, context, need)
    }

    pub fn read(&self) -> Result<Vec<u8>> {
        read(&self.program)
    }

    pub fn compile_on(&self, client: Arc<dyn Client>, code: &[u8], context: &Context, need: Need) -> Result<Compiled> {
        let options = context.backend.compile_options(&*client)?;
        let name = self.program.to_string_lossy();
        if self.weights.is_some() || Export::is_from_jax(code) {
            return self.compile_model(client, code, options, need);
        }
        let start = Instant::now();
        let executable = match client.compile(Program::mlir(code).named(&name), &options) {
            Ok(executable) => executable,
            // Looking for dynamic parameters only now spares every other program a second reading.
            Err(error)
                if (error.code() == ErrorCode::Unimplemented || context.backend.is_plugin()) && is_dynamic(code) =>
            {
                return self.compile_model(client, code, options, need);
            }
            Err(error) => return Err(self.in_file(error)),
        };
        let mut compiled =
            Compiled { client, compile_time: start.elapsed(), inputs: Vec::new(), form: Form::Plain(executable) };
        if need == Need::Values {
            compiled.memory()?;
        }
        if need == Need::Values || !self.inputs.is_empty() {
            compiled.inputs = self.inputs.load(&parameter_shapes(compiled.executable(), code)?, need)?;
        }
        Ok(compiled)
    }

    fn compile_model(
        &self,
        client: Arc<dyn Client>,
        code: &[u8],
        options: CompileOptions,
        need: Need,
    ) -> Result<Compiled> {
        let start = Instant::now();
        let export = Export::from_bytes(code, &self.program.to_string_lossy())?;
        let reading_time = start.elapsed();
        // SAFETY: like any command that maps its input, this one relies on the file not being changed while it runs.
        let weights = self.weights.as_ref().map(|path| unsafe { Weights::map(path) }).transpose()?;
        let options = ModelOptions::default().with_compile(options);
        let model = Model::with_options(&client, export, weights.unwrap_or_default(), options)?;
        let inputs = self.inputs.load_for(&model, need)?;
        let start = Instant::now();
        let shapes: Vec<Shape> = inputs.iter().map(|input| input.shape.clone()).collect();
        let prepared = model.prepare(&shapes).map_err(|error| self.in_file(error))?;
        Ok(Compiled {
            client,
            compile_time: reading_time + start.elapsed(),
            inputs,
            form: Form::Model(model, prepared),
        })
    }

    fn in_file(&self, error: Error) -> Error {
        let name = self.program.to_string_lossy();
        if error.message().contains(&*name) { error } else { error.context(&name) }
    }
}

fn is_dynamic(code: &[u8]) -> bool {
    Export::from_bytes(code, "").is_ok_and(|export| export.signature().is_symbolic())
}

/// From the program itself if the executable does not tell, as another project's plugin may not.
fn parameter_shapes(executable: &dyn LoadedExecutable, code: &[u8]) -> Result<Vec<Shape>> {
    if let Ok(shapes) = executable.parameter_shapes() {
        return Ok(shapes.to_vec());
    }
    let module = pjrt_stablehlo::read(code, Some(executable.name()))?;
    let entry = module.entry().ok_or_else(|| Error::invalid_argument("the program has no entry function"))?;
    Ok(entry.body.parameters.iter().flat_map(|&value| entry.type_of(value).leaves()).cloned().collect())
}

impl Compiled {
    pub fn executable(&self) -> &dyn LoadedExecutable {
        match &self.form {
            Form::Plain(executable) => &**executable,
            Form::Model(_, prepared) => prepared.executable(),
        }
    }

    /// The name that an export gives a result, unless that says no more than its position.
    pub fn result_name(&self, index: usize) -> Option<&str> {
        let Form::Model(model, _) = &self.form else { return None };
        let path = &model.signature().results.get(index)?.path;
        (!path.is_empty() && *path != index.to_string()).then_some(path)
    }

    /// Where the arguments belong.
    pub fn memory(&self) -> Result<MemorySpace> {
        match self.executable().devices() {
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
        if let Form::Model(model, _) = &self.form {
            let results = model.run_with(&arguments, &options)?;
            return results.done().wait().map(|()| results.into_vec());
        }
        let outputs = self.executable().execute(&[&arguments], &options)?.pop();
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
