//! Cubins on disk. The cache is only ever a short cut: an entry that cannot be read or written is compiled anew.
//!
//! An entry is a checksum and a cubin. It is written under another name and then renamed, so processes may share a
//! folder.

use std::cmp::Reverse;
use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;
use std::{env, io};

use pjrt_core::Result;
use xxhash_rust::xxh3::{xxh3_128, xxh3_128_with_seed};

const EXTENSION: &str = "cubin-entry";
/// One write in this many also looks at the size of the whole cache, and so does a process's first.
const WRITES_PER_TRIM: u64 = 64;

pub(crate) struct CubinCache {
    folder: PathBuf,
    limit_bytes: u64,
    writes: AtomicU64,
}

impl CubinCache {
    pub fn default_folder() -> Option<PathBuf> {
        let named = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
        Some(named.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("pjrt-rust/cubins"))
    }

    pub fn new(folder: PathBuf, limit_bytes: usize) -> Self {
        Self { folder, limit_bytes: limit_bytes as u64, writes: AtomicU64::new(0) }
    }

    /// The stored cubin, or else the one that `compile` makes. `inputs` are all that it depends on.
    pub fn get(&self, inputs: &[&str], compile: impl FnOnce() -> Result<Vec<u8>>) -> Result<Vec<u8>> {
        let key = xxh3_128(inputs.join("\0").as_bytes());
        let path = self.folder.join(format!("{key:032x}.{EXTENSION}"));
        if let Some(cubin) = read(&path, key) {
            return Ok(cubin);
        }
        let cubin = compile()?;
        let _ = self.write(&path, &[&checksum(key, &cubin), &cubin[..]].concat());
        Ok(cubin)
    }

    fn write(&self, path: &Path, entry: &[u8]) -> io::Result<()> {
        static PARTIAL_FILES: AtomicU64 = AtomicU64::new(0);
        // Whoever can write here can run code on the GPU.
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let unique = format!("{}-{}", std::process::id(), PARTIAL_FILES.fetch_add(1, Ordering::Relaxed));
        let partial = path.with_extension(format!("{unique}.{EXTENSION}"));
        fs::write(&partial, entry)
            .and_then(|()| fs::rename(&partial, path))
            .inspect_err(|_| drop(fs::remove_file(&partial)))?;
        if self.writes.fetch_add(1, Ordering::Relaxed).is_multiple_of(WRITES_PER_TRIM) { self.trim() } else { Ok(()) }
    }

    /// Removes the least recently used entries that are over the limit, and no other file.
    fn trim(&self) -> io::Result<()> {
        let paths = self.folder.read_dir()?.flatten().map(|entry| entry.path());
        let entries = paths.filter(|path| path.extension().is_some_and(|extension| extension == EXTENSION));
        let mut entries: Vec<_> = entries.filter_map(|path| Some((path.metadata().ok()?, path))).collect();
        entries.sort_by_key(|(file, _)| Reverse(file.modified().ok()));
        let mut total = 0;
        for (file, path) in entries {
            total += file.len();
            if total > self.limit_bytes {
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}

/// It covers the key, so that an entry under the wrong name is damaged too.
fn checksum(key: u128, cubin: &[u8]) -> [u8; 16] {
    xxh3_128_with_seed(cubin, key as u64).to_le_bytes()
}

fn read(path: &Path, key: u128) -> Option<Vec<u8>> {
    let entry = fs::read(path).ok()?;
    let (_, cubin) = entry.split_first_chunk().filter(|(stored, cubin)| **stored == checksum(key, cubin))?;
    let _ = File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
    Some(cubin.to_vec())
}
