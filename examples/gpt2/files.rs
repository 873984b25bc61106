//! Downloading the model, and the folder that it is kept in.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::Result;

const MODEL: &str = "openai-community/gpt2";

/// Puts the name of a file before an error.
pub fn about<E: Display>(path: &Path) -> impl Fn(E) -> String {
    move |error| format!("{}: {error}", path.display())
}

pub fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> Result<T> {
    Ok(serde_json::from_slice(&fs::read(path).map_err(about(path))?).map_err(about(path))?)
}

/// `~/.cache/pjrt/gpt2`, or the same under `XDG_CACHE_HOME`.
pub fn cache() -> Result<PathBuf> {
    let chosen = env::var_os("XDG_CACHE_HOME").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let base = chosen
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .ok_or("set XDG_CACHE_HOME: there is no home folder")?;
    let folder = base.join("pjrt/gpt2");
    fs::create_dir_all(&folder).map_err(about(&folder))?;
    Ok(folder)
}

/// Writes a file that does not exist yet, under another name until it is whole.
pub fn create_once(path: &Path, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    if path.exists() {
        return Ok(());
    }
    let partial = path.with_extension(format!("{}.partial", std::process::id()));
    let outcome = write(&partial).and_then(|()| Ok(fs::rename(&partial, path).map_err(about(path))?));
    if outcome.is_err() {
        let _ = fs::remove_file(&partial);
    }
    outcome
}

/// Fetches whichever files are missing, and gives their folder.
///
/// `curl` knows the system's certificates and proxies, and spares the workspace from building a TLS library.
pub fn download() -> Result<PathBuf> {
    let (folder, hub) = (cache()?, env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".to_owned()));
    for name in ["config.json", "vocab.json", "merges.txt", "model.safetensors"] {
        let url = format!("{}/{MODEL}/resolve/main/{name}", hub.trim_end_matches('/'));
        create_once(&folder.join(name), |partial| {
            eprintln!("downloading {url}");
            let mut curl = Command::new("curl");
            curl.args(["--fail", "--location", "--progress-bar", "--retry", "3", "--speed-time", "600", "--output"]);
            let cause = match curl.arg(partial).args(["--url", &url]).status() {
                Ok(status) if status.success() => return Ok(()),
                Ok(status) => format!("curl ended with {status}"),
                Err(error) => format!("curl did not start: {error}"),
            };
            Err(format!("cannot download {name} ({cause}); pass a folder with the model's files as --model").into())
        })?;
    }
    Ok(folder)
}
