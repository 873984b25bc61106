//! A launch of unknown length is tried on the calling thread, and starts afresh on a worker if it is long or calls out.

use std::sync::{Arc, Mutex};
use std::thread::ThreadId;

use pjrt_core::backend::{HostBackend, HostCompiler, HostProgram, Launch, ProgramInfo, create_client};
use pjrt_core::{
    CancelHandle, Client, ClientOptions, CompileOptions, CustomCall, DeviceDescription, Error, ErrorCode,
    ExecuteOptions, LoadedExecutable, Outputs, Program, Result,
};

/// Adds 1 to the donated `%x` for each of `%n` iterations, and then calls `note` if `%n` is 7. It never ends for -1.
const PROGRAM: &str = "
    func.func @main(%x: tensor<4096xi32> {tf.aliasing_output = 0 : i32}, %n: tensor<i32>) -> tensor<4096xi32> {
      %zero = stablehlo.constant dense<0> : tensor<i32>
      %one = stablehlo.constant dense<1> : tensor<i32>
      %seven = stablehlo.constant dense<7> : tensor<i32>
      %ones = stablehlo.constant dense<1> : tensor<4096xi32>
      %last:2 = stablehlo.while(%i = %zero, %v = %x) : tensor<i32>, tensor<4096xi32>
      cond {
        %more = stablehlo.compare NE, %i, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %more : tensor<i1>
      } do {
        %sum = stablehlo.add %i, %one : tensor<i32>
        %next = stablehlo.abs %sum : tensor<i32>
        %w = stablehlo.add %v, %ones : tensor<4096xi32>
        stablehlo.return %next, %w : tensor<i32>, tensor<4096xi32>
      }
      %calls = stablehlo.compare EQ, %n, %seven : (tensor<i32>, tensor<i32>) -> tensor<i1>
      \"stablehlo.if\"(%calls) ({
        stablehlo.custom_call @note() {has_side_effect = true} : () -> ()
        stablehlo.return
      }, {
        stablehlo.return
      }) : (tensor<i1>) -> ()
      return %last#1 : tensor<4096xi32>
    }";

struct Counting {
    client: Arc<dyn Client>,
    executable: Box<dyn LoadedExecutable>,
    /// The thread of each call of `note`.
    notes: Arc<Mutex<Vec<ThreadId>>>,
}

impl Counting {
    /// Its launches so far were short, however loaded the machine is.
    fn new() -> Self {
        let client = pjrt_cpu::client(&ClientOptions::new().with("inline_micros", 500_000)).unwrap();
        let notes = Arc::<Mutex<Vec<_>>>::default();
        let log = notes.clone();
        let note = move |_: CustomCall| {
            log.lock().unwrap().push(std::thread::current().id());
            Ok(())
        };
        client.register("note", note).unwrap();
        let counting = Self { executable: client.compile_mlir(PROGRAM).unwrap(), client, notes };
        for _ in 0..3 {
            counting.check(2);
        }
        counting
    }

    fn launch(&self, iterations: i32, options: &ExecuteOptions) -> Outputs {
        let x = self.client.upload(&[10; 4096], [4096]).unwrap();
        let n = self.client.upload(&[iterations], []).unwrap();
        self.executable.execute(&[&[&x, &n]], options).unwrap().remove(0)
    }

    fn check(&self, iterations: i32) {
        let outputs = self.launch(iterations, &ExecuteOptions::default());
        assert_eq!(outputs.buffers[0].to_vec::<i32>().wait().unwrap(), [10 + iterations; 4096]);
    }
}

/// A program of unknown length that notes the thread of each launch.
#[derive(Clone)]
struct Noting {
    info: ProgramInfo,
    threads: Arc<Mutex<Vec<ThreadId>>>,
}

impl HostCompiler for Noting {
    fn compile(&self, _: Program<'_>, _: &CompileOptions) -> Result<Box<dyn HostProgram>> {
        Ok(Box::new(self.clone()))
    }
}

// SAFETY: it has no arrays.
unsafe impl HostProgram for Noting {
    fn info(&self) -> &ProgramInfo {
        &self.info
    }

    unsafe fn run(&self, _: &Launch) -> Result<()> {
        self.threads.lock().unwrap().push(std::thread::current().id());
        Ok(())
    }
}

#[test]
fn a_short_launch_runs_on_the_calling_thread_if_its_backend_can_restart_it() {
    for is_restartable in [true, false] {
        let mut info = ProgramInfo::new("noting", Vec::new(), Vec::new());
        info.is_restartable = is_restartable;
        let noting = Noting { info, threads: Arc::default() };
        let backend = HostBackend::new("noting", "1", vec![DeviceDescription::new(0, "cpu")], noting.clone()).unwrap();
        let client = create_client(Arc::new(backend), &ClientOptions::new().with("inline_micros", 500_000)).unwrap();
        let executable = client.compile_mlir("").unwrap();
        for _ in 0..5 {
            executable.execute(&[&[]], &ExecuteOptions::default()).unwrap()[0].done.wait().unwrap();
        }
        assert_eq!(noting.threads.lock().unwrap().contains(&std::thread::current().id()), is_restartable);
    }
}

#[test]
fn a_long_launch_restarts_from_its_donated_argument() {
    Counting::new().check(200_000);
}

#[test]
fn a_call_is_made_once_and_on_a_worker() {
    let counting = Counting::new();
    counting.check(7);
    let notes = counting.notes.lock().unwrap();
    assert!(notes.len() == 1 && notes[0] != std::thread::current().id(), "{notes:?}");
}

#[test]
fn an_endless_launch_lets_its_caller_go_and_can_be_cancelled() {
    let counting = Counting::new();
    let handle = CancelHandle::new();
    let outputs = counting.launch(-1, &ExecuteOptions::default().with_cancel(&handle));
    assert!(!outputs.done.is_ready());
    handle.cancel_with(Error::new(ErrorCode::Aborted, "enough"));
    assert_eq!(outputs.done.wait().unwrap_err().code(), ErrorCode::Aborted);
    counting.check(3);
}
