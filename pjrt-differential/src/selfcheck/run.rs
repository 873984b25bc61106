//! Running a module on a backend with the reference evaluator's kind of arguments and results.

use std::time::Duration;

use pjrt_core::{
    Buffer, Channel, Client, CompileOptions, DeviceAssignment, Error, ExecuteOptions, HostArray, HostChannels,
    HostData, Program, Rendezvous, Result, Shape, Sharding,
};
use pjrt_stablehlo::ir::{Literal, Module, OpKind};

use super::visit;

/// How long a `recv` waits for another device's `send` before the program counts as stuck.
const PATIENCE: Duration = Duration::from_secs(60);

/// Compiles a module, runs it once and downloads its results. Blocks.
///
/// On several devices each gets the arguments, and the first one's results count. If the module has shardings, the
/// arguments and results are whole arrays, which are cut into tiles and put together again.
pub fn run(
    client: &dyn Client,
    options: &CompileOptions,
    module: &Module,
    arguments: &[Literal],
) -> Result<Vec<Literal>> {
    run_with(client, options, module, arguments, &ExecuteOptions::default())
}

pub(super) fn run_with(
    client: &dyn Client,
    options: &CompileOptions,
    module: &Module,
    arguments: &[Literal],
    launch: &ExecuteOptions,
) -> Result<Vec<Literal>> {
    let executable = client.compile(Program::mlir(&module.to_string()), options)?;
    let partitions = executable.device_assignment().map_or(1, DeviceAssignment::partitions);
    let mut lists = Vec::new();
    for rank in 0..executable.devices().len().max(1) {
        let memory = executable.devices().get(rank).map_or_else(|| client.default_memory(), |own| own.default_memory());
        let upload = |(i, literal): (usize, &Literal)| {
            let (shape, bytes) = (literal.shape(), literal.stored_bytes());
            let (tile, offset) = tile(shape, executable.parameter_shardings().get(i), rank % partitions)?;
            let data = match literal.is_splat() {
                true => HostData::borrowed(bytes).with_strides(vec![0; shape.rank()]),
                false if tile == *shape || bytes.is_empty() => HostData::borrowed(bytes),
                false => HostData::borrowed(&bytes[offset..])
                    .with_strides(strides(shape).map(|step| step as _).collect::<Vec<_>>()),
            };
            client.buffer_from_host(data, &tile, &memory, None)
        };
        lists.push(arguments.iter().enumerate().map(upload).collect::<Result<Vec<_>>>()?);
    }
    let lists: Vec<Vec<&dyn Buffer>> = lists.iter().map(|list| list.iter().map(|buffer| &**buffer).collect()).collect();
    let outputs = executable.execute(&lists.iter().map(Vec::as_slice).collect::<Vec<_>>(), launch)?;
    outputs.iter().try_for_each(|outputs| outputs.done.wait())?;
    let download = |(i, first): (usize, &dyn Buffer)| match executable.result_shardings().get(i) {
        Some(sharding) => join(outputs[..partitions].iter().map(|own| &*own.buffers[i]), first.shape(), sharding),
        None => Literal::new(first.shape().clone(), first.to_bytes().wait()?),
    };
    outputs[0].buffers.iter().map(|buffer| &**buffer).enumerate().map(download).collect()
}

/// In bytes on the host.
fn strides(shape: &Shape) -> impl Iterator<Item = usize> {
    let step = |d: usize| {
        shape.dims()[d + 1..].iter().fold(shape.element().host_bytes(), |step, &size| step.saturating_mul(size))
    };
    (0..shape.rank()).map(step)
}

/// The shape of a partition's tile, and the offset of its first byte in the whole array.
fn tile(whole: &Shape, sharding: Option<&Sharding>, partition: usize) -> Result<(Shape, usize)> {
    if sharding.is_some_and(|sharding| sharding.terms() > 1) {
        return Err(Error::unimplemented("an unreduced parameter or result cannot be checked"));
    }
    let Some(sharding) = sharding.filter(|_| whole.rank() > 0) else { return Ok((whole.clone(), 0)) };
    let dims: Vec<_> = whole.dims().iter().zip(sharding.tiles()).map(|(size, count)| size / count).collect();
    let position = sharding.tile_of(partition).unwrap_or_default();
    let offset = position.iter().zip(&dims).zip(strides(whole)).map(|((at, size), step)| at * size * step).sum();
    Ok((Shape::new(whole.element(), dims)?, offset))
}

/// The whole array of each partition's tile. Copies of one tile must be equal.
fn join<'a>(tiles: impl Iterator<Item = &'a dyn Buffer>, own: &Shape, sharding: &Sharding) -> Result<Literal> {
    let dims: Vec<_> = own.dims().iter().zip(sharding.tiles()).map(|(size, count)| size * count).collect();
    let whole = if dims.is_empty() { own.clone() } else { Shape::new(own.element(), dims)? };
    let (size, steps): (_, Vec<_>) = (own.element().host_bytes(), strides(&whole).collect());
    let mut bytes = vec![None; whole.host_bytes()];
    for (partition, buffer) in tiles.enumerate() {
        let start = tile(&whole, Some(sharding), partition)?.1;
        for (i, byte) in buffer.to_bytes().wait()?.into_iter().enumerate() {
            let add =
                |(rest, at): (usize, usize), (along, step): (&usize, &usize)| (rest / along, at + rest % along * step);
            let at = own.dims().iter().zip(&steps).rev().fold((i / size, start + i % size), add).1;
            if bytes[at].replace(byte).is_some_and(|earlier| earlier != byte) {
                return Err(Error::failed_precondition(format!("the partitions' copies of a tile of {whole} differ")));
            }
        }
    }
    Literal::new(whole, bytes.into_iter().flatten().collect())
}

/// Channels on which what one device sends to the host is what another receives, and the outfeed is dropped.
pub(super) fn loopback(module: &Module, infeed: &[Literal]) -> Result<HostChannels> {
    let mut channels = vec![Channel::Feed];
    for function in &module.functions {
        visit(&function.body, &mut |op| {
            if let OpKind::HostTransfer(transfer) = &op.kind {
                channels.push(transfer.channel);
            }
        });
    }
    let (rendezvous, name) = (Rendezvous::new().with_timeout(PATIENCE), |channel| format!("{channel:?}"));
    for array in infeed {
        let bytes: Vec<u8> = (0..array.shape().element_count()).flat_map(|i| array.element_bytes(i)).copied().collect();
        rendezvous.send(&name(Channel::Feed), HostArray::from_bytes(array.shape().clone(), bytes)?)?;
    }
    let names = channels.into_iter().map(|channel| (channel, name(channel)));
    Ok(HostChannels::new().with_rendezvous(&rendezvous, names).on_send(Channel::Feed, |_| Ok(())))
}
