//! Launches that would run for minutes or for ever, for the tests and the benchmark of stopping.

use std::sync::{Arc, mpsc};

use pjrt_core::{
    Buffer, CancelHandle, Client, ClientOptions, CompileOptions, CustomCall, DeviceAssignment, ExecuteOptions,
    LoadedExecutable, Outputs, Program, Result,
};

// Each body takes `%one`, which is 1 though the compiler cannot know it, and gives `%r`. `I` is `tensor<i32>`.

/// An odd number times 3 is never 0.
pub const SCALAR_LOOP: &str = "
    %r = stablehlo.while(%n = %one) : I
    cond {
      %more = stablehlo.compare NE, %n, %zero : (I, I) -> tensor<i1>
      stablehlo.return %more : tensor<i1>
    } do {
      %next = stablehlo.multiply %n, %three : I
      stablehlo.return %next : I
    }";

pub const LOOP_OF_LARGE_KERNELS: &str = "
    %start = stablehlo.iota dim = 0 : tensor<4000000xi32>
    %w:2 = stablehlo.while(%n = %one, %v = %start) : I, tensor<4000000xi32>
    cond {
      %more = stablehlo.compare NE, %n, %zero : (I, I) -> tensor<i1>
      stablehlo.return %more : tensor<i1>
    } do {
      %next = stablehlo.multiply %n, %three : I
      %square = stablehlo.multiply %v, %v : tensor<4000000xi32>
      %sum = stablehlo.add %square, %v : tensor<4000000xi32>
      stablehlo.return %next, %sum : I, tensor<4000000xi32>
    }
    %r = stablehlo.reduce(%w#1 init: %zero) applies stablehlo.add across dimensions = [0] : (tensor<4000000xi32>, I) -> I";

/// For four replicas.
pub const LOOP_OF_COLLECTIVES: &str = "
    %r = stablehlo.while(%n = %one) : I
    cond {
      %more = stablehlo.compare NE, %n, %zero : (I, I) -> tensor<i1>
      stablehlo.return %more : tensor<i1>
    } do {
      %next = \"stablehlo.all_reduce\"(%n) <{replica_groups = dense<[[0, 1, 2, 3]]> : tensor<1x4xi64>}> ({
        ^bb0(%a: I, %b: I):
        %larger = stablehlo.maximum %a, %b : I
        stablehlo.return %larger : I
      }) : (I) -> I
      stablehlo.return %next : I
    }";

/// One step, which sums 10¹⁴ terms that are never stored.
pub const HUGE_KERNEL: &str = "
    %i = stablehlo.iota dim = 0 : tensor<10000000x10000000xi32>
    %j = stablehlo.iota dim = 1 : tensor<10000000x10000000xi32>
    %ones = stablehlo.broadcast_in_dim %one, dims = [] : (I) -> tensor<10000000x10000000xi32>
    %p = stablehlo.multiply %i, %j : tensor<10000000x10000000xi32>
    %q = stablehlo.xor %p, %ones : tensor<10000000x10000000xi32>
    %r = stablehlo.reduce(%q init: %zero) applies stablehlo.add across dimensions = [0, 1]
      : (tensor<10000000x10000000xi32>, I) -> I";

/// One matmul of 2 × 10¹³ operations.
pub const HUGE_CONVOLUTION: &str = "
    %f = stablehlo.convert %one : (I) -> tensor<f32>
    %image = stablehlo.broadcast_in_dim %f, dims = [] : (tensor<f32>) -> tensor<1x2048x2048x1xf32>
    %filter = stablehlo.iota dim = 3 : tensor<512x512x1x16xf32>
    %c = stablehlo.convolution(%image, %filter) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f], window = {}
      {batch_group_count = 1 : i64, feature_group_count = 1 : i64}
      : (tensor<1x2048x2048x1xf32>, tensor<512x512x1x16xf32>) -> tensor<1x1537x1537x16xf32>
    %m = stablehlo.reduce(%c init: %f) applies stablehlo.maximum across dimensions = [0, 1, 2, 3]
      : (tensor<1x1537x1537x16xf32>, tensor<f32>) -> tensor<f32>
    %r = stablehlo.convert %m : (tensor<f32>) -> I";

/// A compiled body, with a replica on each device.
pub struct Endless {
    pub client: Arc<dyn Client>,
    pub executable: Box<dyn LoadedExecutable>,
    /// Has a message from each device that is about to begin the body.
    started: mpsc::Receiver<()>,
}

impl Endless {
    pub fn new(body: &str, devices: usize, options: ClientOptions) -> Result<Self> {
        let client = pjrt_cpu::client(&options.with("cpu_devices", devices))?;
        let (sender, started) = mpsc::channel();
        client.register("start", move |call: CustomCall| {
            call.outputs[0].as_mut_slice::<i32>()?[0] = 1;
            _ = sender.send(());
            Ok(())
        })?;
        let text = format!(
            "func.func @main() -> I {{
               %zero = stablehlo.constant dense<0> : I
               %three = stablehlo.constant dense<3> : I
               %one = stablehlo.custom_call @start() {{has_side_effect = true}} : () -> I
               {body}
               return %r : I
             }}"
        );
        let assignment = DeviceAssignment::new(devices, 1, Vec::from_iter(0..devices))?;
        let text = text.replace('I', "tensor<i32>");
        let executable = client.compile(Program::mlir(&text), &CompileOptions::assigned(assignment))?;
        Ok(Self { client, executable, started })
    }

    /// Returns when every device has begun.
    pub fn launch(&self, handle: &CancelHandle) -> Result<Vec<Outputs>> {
        let no_arguments: Vec<&[&dyn Buffer]> = vec![&[]; self.client.devices().len()];
        let outputs = self.executable.execute(&no_arguments, &ExecuteOptions::default().with_cancel(handle))?;
        for _ in &outputs {
            self.started.recv().expect("the client keeps the sender");
        }
        Ok(outputs)
    }
}
