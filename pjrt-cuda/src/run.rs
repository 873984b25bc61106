//! One launch: putting a program's commands on a stream.

use std::time::Instant;

use pjrt_compiler::plan::Place;
use pjrt_core::backend::{KernelRecorder, Launch};
use pjrt_core::{DevicePtr, Result};
use smallvec::SmallVec;

use crate::blas::Blas;
use crate::driver::{Graph, Stream, StreamRef};
use crate::executable::Loaded;
use crate::gpu::Active;
use crate::lock;
use crate::render::{Argument, Command, Gemm, Group, KernelLaunch, Matrix, Work};

pub(crate) struct Run<'a> {
    gpu: &'a Active,
    loaded: &'a Loaded,
    launch: &'a Launch,
    ids: DevicePtr,
    /// With one, each step runs alone, so that it can be timed.
    recorder: Option<&'a KernelRecorder>,
}

impl<'a> Run<'a> {
    /// # Safety
    /// Only the commands of the program that is `loaded` may be run, on the compute stream of `gpu`. The addresses of
    /// `launch`, and `loaded`, are valid until they have ended.
    pub unsafe fn new(
        gpu: &'a Active,
        loaded: &'a Loaded,
        launch: &'a Launch,
        ids: DevicePtr,
        recorder: Option<&'a KernelRecorder>,
    ) -> Self {
        Self { gpu, loaded, launch, ids, recorder }
    }

    pub fn commands(&self, stream: StreamRef, commands: &[Command]) -> Result<()> {
        commands.iter().try_for_each(|command| self.command(stream, command))
    }

    /// A launch that is to stop enqueues nothing more. What it has enqueued runs to its end.
    fn command(&self, stream: StreamRef, command: &Command) -> Result<()> {
        self.launch.check_stop()?;
        match command {
            Command::Launch(launch) => self.kernel(stream, launch),
            Command::Gemm(gemm) => self.gemm(stream, gemm),
            // SAFETY: `new` vouches for the addresses and the stream.
            Command::Effect(effect) => unsafe {
                crate::effect::run(effect, self.gpu, stream, self.launch, |place| self.address(place))
            },
            Command::Work(work) => self.work(stream, work),
            Command::Group(group) if self.recorder.is_some() => self.commands(stream, &group.commands),
            Command::Group(group) => self.group(stream, group),
            Command::Repeat { body, .. } if body.is_empty() => Ok(()),
            Command::Repeat { count, body } => (0..*count).try_for_each(|_| self.commands(stream, body)),
            Command::While { condition, flag, body } => loop {
                self.launch.check_stop()?;
                self.commands(stream, condition)?;
                if self.read(stream, *flag)? == [0] {
                    return Ok(());
                }
                self.commands(stream, body)?;
            },
            Command::Case { selector, branches } => {
                let chosen = u32::from_ne_bytes(self.read(stream, *selector)?) as usize;
                branches.get(chosen).or(branches.last()).map_or(Ok(()), |branch| self.commands(stream, branch))
            }
        }
    }

    fn address(&self, place: Place) -> DevicePtr {
        match place {
            Place::Argument(index) => self.launch.arguments[index],
            Place::Result(index) => self.launch.results[index],
            Place::Constant(index) => self.loaded.constant(index),
            Place::Arena(offset) => self.launch.arena.byte_add(offset),
            Place::Ids => self.ids,
        }
    }

    fn kernel(&self, stream: StreamRef, launch: &KernelLaunch) -> Result<()> {
        let value = |argument: &Argument| match *argument {
            Argument::Address(place) => self.address(place).addr() as u64,
            Argument::Number(number) => number,
        };
        let mut values: SmallVec<[u64; 16]> = launch.arguments.iter().map(value).collect();
        let module = self.loaded.module.as_ref().expect("a program that launches a kernel has a module");
        // SAFETY: the renderer made the arguments for this kernel, and `new` vouches for the addresses.
        unsafe { module.launch(stream, launch.kernel, [launch.blocks, launch.threads], &mut values) }
    }

    fn gemm(&self, stream: StreamRef, gemm: &Gemm) -> Result<()> {
        let address = |matrix: &Matrix| self.address(matrix.place).byte_add(matrix.offset_bytes);
        let mut locked = lock(&self.gpu.blas);
        let blas = match &mut *locked {
            Some(blas) => blas,
            none => none.insert(self.gpu.with_room(Some(self.launch), || Blas::new(stream.bound))?),
        };
        let matrices = [&gemm.a, &gemm.b, &gemm.c].map(address);
        let bias = gemm.bias().map_or(DevicePtr::EMPTY, |bias| self.address(bias));
        // SAFETY: the plan keeps each matrix and the bias within its buffer, and `new` vouches for the addresses.
        unsafe {
            if gemm.epilogue.is_some() && blas.multiply_with_epilogue(stream, gemm, matrices, bias)? {
                return Ok(());
            }
            blas.multiply(stream, gemm, matrices)?;
        }
        drop(locked);
        gemm.epilogue.as_ref().map_or(Ok(()), |epilogue| self.commands(stream, &epilogue.apart))
    }

    fn group(&self, stream: StreamRef, group: &Group) -> Result<()> {
        let addresses = group.places.iter().map(|&place| self.address(place)).collect();
        // A graph is only a short cut. If the device is at fault, running the commands says so.
        let Some(graph) = self.loaded.replays[group.index].graph(addresses, || self.capture(stream, group).ok()) else {
            return self.commands(stream, &group.commands);
        };
        let _workspace = lock(&self.gpu.blas);
        // SAFETY: the graph holds these very addresses, and `new` vouches for them.
        unsafe { graph.launch(stream) }
    }

    fn capture(&self, stream: StreamRef, group: &Group) -> Result<Graph> {
        let mut kept = lock(&self.gpu.capture_stream);
        // After a failure the stream may still be capturing, so it is kept only on success.
        let owned = kept.take().map_or_else(|| Stream::new(stream.bound), Ok)?;
        let capturing = owned.on(stream.bound);
        let graph = Graph::capture(capturing, || self.commands(capturing, &group.commands));
        match graph {
            Ok(_) => *kept = Some(owned),
            Err(_) => lock(&self.gpu.blas).iter_mut().for_each(Blas::forget_stream),
        }
        graph
    }

    /// Waits for the work so far, and gives the first bytes at `place`.
    fn read<const BYTES: usize>(&self, stream: StreamRef, place: Place) -> Result<[u8; BYTES]> {
        let mut bytes = [0; BYTES];
        let to = DevicePtr::new(bytes.as_mut_ptr());
        // SAFETY: the plan has a value of this size there, and the copy has ended when the call returns.
        unsafe { self.gpu.compute.staging.download(stream, self.address(place), to, BYTES) }.map(|()| bytes)
    }

    fn work(&self, stream: StreamRef, work: &Work) -> Result<()> {
        let enqueue = || self.commands(stream, &work.commands);
        let Some(recorder) = self.recorder else { return enqueue() };
        let (time, end) = (stream.time(enqueue)?, Instant::now());
        recorder.record(work.index, end.checked_sub(time).unwrap_or(end)..end, || work.description.clone());
        Ok(())
    }
}
