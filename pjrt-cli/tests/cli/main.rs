//! The `pjrt` command, run as a user would.

mod bad_input;
mod check;
mod conformance;
mod exports;
mod files;
mod reports;

use std::path::PathBuf;
use std::process::Command;

const ADD: &str = "\
func.func @main(%x: tensor<2x3xf32>, %y: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %sum = stablehlo.add %x, %y : tensor<2x3xf32>
  return %sum : tensor<2x3xf32>
}
";

/// An empty working folder for one test.
struct Folder(PathBuf);

#[derive(Debug)]
struct Run {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Folder {
    fn new() -> Self {
        let test = std::thread::current().name().unwrap().replace("::", "-");
        let path = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("cli").join(test);
        let _ = std::fs::remove_dir_all(&path);
        std::fs::create_dir_all(&path).unwrap();
        Self(path)
    }

    fn with(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        let path = self.0.join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, contents).unwrap();
        self
    }

    fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.0.join(name)).unwrap()
    }

    /// Words such as `NAME=value` before the subcommand set the environment, as in a shell.
    fn pjrt(&self, line: &str) -> Run {
        let mut words = line.split_whitespace().peekable();
        let mut command = Command::new(env!("CARGO_BIN_EXE_pjrt"));
        command.envs(std::iter::from_fn(|| words.next_if(|word| word.contains('='))?.split_once('=')));
        let output = command.args(words).current_dir(&self.0).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Run { status: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Run {
    #[track_caller]
    fn succeeds(self) -> String {
        assert_eq!(self.status, Some(0), "{self:?}");
        self.stdout
    }

    #[track_caller]
    fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.succeeds()).unwrap()
    }

    #[track_caller]
    fn fails(self, status: i32, messages: &[&str]) {
        assert_eq!(self.status, Some(status), "{self:?}");
        for message in messages {
            assert!(self.stderr.contains(message) || self.stdout.contains(message), "no `{message}` in {self:?}");
        }
    }
}

/// A program that returns its argument.
fn identity(shape: &str) -> String {
    format!("func.func @main(%x: tensor<{shape}>) -> tensor<{shape}> {{ return %x : tensor<{shape}> }}")
}

fn npy(version: u8, descr: &str, fortran_order: bool, shape: &str, data: &[u8]) -> Vec<u8> {
    let order = if fortran_order { "True" } else { "False" };
    let header = format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': {shape}, }}\n");
    let length = (header.len() as u32).to_le_bytes();
    [b"\x93NUMPY", &[version, 0][..], &length[..if version == 1 { 2 } else { 4 }], header.as_bytes(), data].concat()
}
