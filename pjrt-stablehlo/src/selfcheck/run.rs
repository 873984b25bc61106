//! Running a module on a backend with the reference evaluator's kind of arguments and results.

use pjrt_core::{Buffer, Client, CompileOptions, HostData, Program, Result};

use crate::ir::{Literal, Module};

/// Compiles a module for one device, runs it once and downloads its results. Blocks.
pub fn run(
    client: &dyn Client,
    options: &CompileOptions,
    module: &Module,
    arguments: &[Literal],
) -> Result<Vec<Literal>> {
    let executable = client.compile(Program::mlir(&module.to_string()), options)?;
    let memory = executable.devices().first().map_or_else(|| client.default_memory(), |device| device.default_memory());
    let upload = |literal: &Literal| {
        let strides = vec![0; if literal.is_splat() { literal.shape().rank() } else { 0 }];
        let data = HostData::borrowed(literal.stored_bytes()).with_strides(strides);
        client.buffer_from_host(data, literal.shape(), &memory, None)
    };
    let arguments = arguments.iter().map(upload).collect::<Result<Vec<_>>>()?;
    let results = executable.run(&arguments.iter().map(|buffer| &**buffer).collect::<Vec<_>>())?;
    let download = |buffer: Box<dyn Buffer>| Literal::new(buffer.shape().clone(), buffer.to_bytes().wait()?);
    results.into_iter().map(download).collect()
}
