//! Compiler outputs on disk, shared by all processes of a test run.

use std::fs;
use std::path::{Path, PathBuf};

use crate::control;

pub fn key(parts: &[&str]) -> u128 {
    xxhash_rust::xxh3::xxh3_128(parts.join("\0").as_bytes())
}

/// The file that `make` writes for these inputs. It runs only if no process has made that file yet.
pub fn file(inputs: &[&str], extension: &str, make: impl FnOnce(&Path)) -> PathBuf {
    let Some(folder) = control::setting::<PathBuf>("STAND_IN_CACHE") else {
        violation!("STAND_IN_CACHE is not set; use `cargo xtask with-stand-in`")
    };
    let path = folder.join(format!("{:032x}.{extension}", key(inputs)));
    if !path.exists() {
        let check = |outcome: std::io::Result<()>| outcome.unwrap_or_else(|error| violation!("{folder:?}: {error}"));
        let partial = path.with_extension(format!("{}.{:?}", std::process::id(), std::thread::current().id()));
        check(fs::create_dir_all(&folder));
        make(&partial);
        check(fs::rename(&partial, &path));
    }
    path
}
