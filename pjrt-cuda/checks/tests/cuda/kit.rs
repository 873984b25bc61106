//! What several groups of tests use.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use pjrt_core::{Buffer, Client, ClientOptions, LoadedExecutable, Result};

/// Too large for steps to share a kernel.
pub const LENGTH: usize = 5000;

/// A client of the backend, or of its copy if a fault is to be planted.
pub fn open(options: ClientOptions) -> Result<Arc<dyn Client>> {
    if cuda_checks::planted_fault().is_some() { cuda_checks::client(&options) } else { pjrt_cuda::client(&options) }
}

/// Options under which work whose inputs are on a stream is enqueued before the call returns.
pub fn inline() -> ClientOptions {
    ClientOptions::new().with("inline_micros", 60_000_000)
}

pub fn ramp(start: usize) -> Vec<f32> {
    (start..start + LENGTH).map(|number| number as f32).collect()
}

/// A program that adds `step` to an array of [`LENGTH`].
pub fn adding(step: usize) -> String {
    format!(
        "func.func @main(%x: tensor<{LENGTH}xf32>) -> tensor<{LENGTH}xf32> {{
           %step = stablehlo.constant dense<{step}.0> : tensor<{LENGTH}xf32>
           %sum = stablehlo.add %x, %step : tensor<{LENGTH}xf32>
           return %sum : tensor<{LENGTH}xf32>
         }}"
    )
}

pub fn apply(executable: &dyn LoadedExecutable, argument: &dyn Buffer) -> Result<Box<dyn Buffer>> {
    Ok(executable.run(&[argument])?.remove(0))
}

#[track_caller]
pub fn assert_holds(buffer: &dyn Buffer, expected: &[f32]) {
    assert!(buffer.to_vec::<f32>().wait().unwrap() == expected, "wrong result");
}

#[track_caller]
pub fn eventually(what: &str, is_so: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !is_so() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        thread::sleep(Duration::from_millis(1));
    }
}

/// An empty folder that lasts as long as this value.
pub struct Folder(pub PathBuf);

impl Folder {
    pub fn new() -> Self {
        let path = env::temp_dir().join(format!("pjrt-cuda-test-{}", std::process::id()));
        let _ = fs::remove_dir_all(&path);
        fs::create_dir_all(&path).unwrap();
        Self(path)
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}
