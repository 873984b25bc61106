//! Finding the driver, NVRTC and cuBLAS at run time.
//!
//! cudarc panics on a missing library or symbol, so nothing may call it before [`load`] has succeeded. It looks
//! libraries up by name alone; one from elsewhere is opened first by its path, after which that name finds it.

use std::env;
use std::ffi::{CStr, c_void};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use cudarc::{cublas, driver, nvrtc};
use libloading::Library;
use pjrt_core::{Error, ErrorCode, Result};

use crate::driver::call;

/// Every entry point that the backend uses is in this major version.
const OLDEST_CUDA: i32 = 12;
/// The newest that cudarc knows by name.
const NEWEST_CUDA: i32 = 13;

/// The libraries that this process uses. They cannot change once chosen.
pub(crate) struct Libraries {
    /// The newest CUDA that the driver supports, as major and minor.
    pub driver: (i32, i32),
    pub nvrtc: (i32, i32),
    /// Tells patch releases apart, which NVRTC itself does not.
    pub nvrtc_file: Option<PathBuf>,
}

struct Component {
    name: &'static str,
    /// As in `libnvrtc.so`.
    stem: &'static str,
    /// Its folder in the wheels for CUDA 12.
    old_wheel_folder: &'static str,
    symbol: &'static str,
    is_present: unsafe fn() -> bool,
    library: unsafe fn() -> &'static Library,
}

const NVRTC: Component = Component {
    name: "NVRTC",
    stem: "nvrtc",
    old_wheel_folder: "cuda_nvrtc",
    symbol: "nvrtcGetCUBIN",
    is_present: nvrtc::sys::is_culib_present,
    library: nvrtc::sys::culib,
};

const CUBLAS: Component = Component {
    name: "cuBLAS",
    stem: "cublas",
    old_wheel_folder: "cublas",
    symbol: "cublasSetWorkspace_v2",
    is_present: cublas::sys::is_culib_present,
    library: cublas::sys::culib,
};

fn unavailable(message: impl Into<String>) -> Error {
    Error::new(ErrorCode::Unavailable, message)
}

/// Loads all three and initialises the driver. `preferred` lists folders to try before any other.
pub(crate) fn load(preferred: &[PathBuf]) -> Result<&'static Libraries> {
    static PROCESS: OnceLock<u32> = OnceLock::new();
    static LOADED: OnceLock<Libraries> = OnceLock::new();
    if *PROCESS.get_or_init(std::process::id) != std::process::id() {
        return Err(Error::failed_precondition("CUDA cannot be used in a process forked after its parent used it"));
    }
    if let Some(loaded) = LOADED.get() {
        return Ok(loaded);
    }
    let driver = load_driver()?;
    let nvrtc_file = file_of(NVRTC.load(preferred, driver)?);
    let nvrtc = crate::nvrtc::version()?;
    NVRTC.check_version(nvrtc.0, driver)?;
    CUBLAS.load(preferred, driver)?;
    CUBLAS.check_version(crate::blas::major_version()?, driver)?;
    Ok(LOADED.get_or_init(|| Libraries { driver, nvrtc, nvrtc_file }))
}

fn load_driver() -> Result<(i32, i32)> {
    const ADVICE: &str = "install NVIDIA's driver, release 525 or later";
    // SAFETY: NVIDIA's libraries ask nothing of whoever loads them, and the symbol is only looked up.
    let is_present = unsafe {
        driver::sys::is_culib_present() && driver::sys::culib().get::<*const c_void>("cuDriverGetVersion").is_ok()
    };
    if !is_present {
        return Err(unavailable(format!("the CUDA driver (libcuda.so.1) was not found; {ADVICE}")));
    }
    let mut version = 0;
    // SAFETY: both calls may be made at any time.
    let started = unsafe { call!(cuInit(0)).and_then(|()| call!(cuDriverGetVersion(&mut version))) };
    started.map_err(|error| unavailable(format!("the CUDA driver finds no usable GPU: {error}")))?;
    let (major, minor) = (version / 1000, version % 1000 / 10);
    if major < OLDEST_CUDA {
        return Err(unavailable(format!("the CUDA driver supports only CUDA {major}.{minor}; {ADVICE}")));
    }
    Ok((major, minor))
}

impl Component {
    /// Gives an address inside the library.
    fn load(&self, preferred: &[PathBuf], driver: (i32, i32)) -> Result<*const c_void> {
        // SAFETY: NVIDIA's libraries ask nothing of whoever loads them.
        let is_present = || unsafe { (self.is_present)() };
        let mut refusals = String::new();
        let mut open_from = |folders: &[PathBuf]| {
            let majors = (OLDEST_CUDA..=driver.0.min(NEWEST_CUDA)).rev();
            let names = majors.map(|major| format!("lib{}.so.{major}", self.stem));
            let paths = names.flat_map(|name| folders.iter().map(move |folder| folder.join(&name)));
            let mut opened = paths.filter(|path| path.exists()).map(|path| self.open(&path));
            opened.any(|outcome| outcome.map_err(|why| refusals += &format!(" ({why})")).is_ok())
        };
        let is_found = open_from(preferred) || is_present() || open_from(&self.usual_folders());
        // SAFETY: the library is present, and the symbol is only looked up.
        let symbol = (is_found && is_present()).then(|| unsafe { (self.library)().get(self.symbol).ok().map(|s| *s) });
        let (name, stem) = (self.name, self.stem);
        let missing = || unavailable(format!("{name} (lib{stem}.so) was not found{refusals}; {}", advice(driver)));
        symbol.flatten().ok_or_else(missing)
    }

    /// Some releases of NVRTC cannot find their own built-ins, so those are opened too.
    fn open(&self, path: &Path) -> Result<(), String> {
        // SAFETY: NVIDIA's libraries ask nothing of whoever loads them. They are never unloaded.
        let open = |path: &Path| unsafe { Library::new(path) }.map(std::mem::forget);
        open(path).map_err(|error| std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string))?;
        let builtins = path.parent().map(|folder| children(folder, &format!("lib{}-builtins.so.", self.stem)));
        builtins.into_iter().flatten().for_each(|builtins| drop(open(&builtins)));
        Ok(())
    }

    /// Toolkits, then wheels.
    fn usual_folders(&self) -> Vec<PathBuf> {
        let toolkits = variables(&["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"]).chain(["/usr/local/cuda".into()]);
        let wheels = python_package_folders().into_iter().flat_map(|packages| {
            ["cu13", self.old_wheel_folder].map(|wheel| packages.join("nvidia").join(wheel).join("lib"))
        });
        toolkits.flat_map(|toolkit| [toolkit.join("lib64"), toolkit.join("lib")]).chain(wheels).collect()
    }

    fn check_version(&self, major: i32, driver: (i32, i32)) -> Result<()> {
        if (OLDEST_CUDA..=driver.0).contains(&major) {
            return Ok(());
        }
        Err(unavailable(format!(
            "{} {major} was found, but this driver needs a version from {OLDEST_CUDA} to {}; take it off the library \
             path and {}",
            self.name,
            driver.0,
            advice(driver)
        )))
    }
}

fn advice(driver: (i32, i32)) -> String {
    let wheels = match driver.0 {
        OLDEST_CUDA => "nvidia-cuda-nvrtc-cu12 nvidia-cublas-cu12",
        _ => "'nvidia-cuda-nvrtc==13.0.*' 'nvidia-cublas==13.0.*'",
    };
    format!("install a CUDA toolkit or run `pip install {wheels}`, or name their folder in PJRT_CUDA_LIBRARY_PATH")
}

/// The folders above this code, which a Python package has beside the wheels; then those of each Python in reach.
fn python_package_folders() -> Vec<PathBuf> {
    let own_file = file_of(load as *const c_void).unwrap_or_default();
    let beside_programs = variables(&["PATH"]).filter_map(|programs| Some(programs.parent()?.to_owned()));
    let user = variables(&["HOME"]).map(|home| home.join(".local"));
    let prefixes = variables(&["VIRTUAL_ENV", "CONDA_PREFIX"]).chain(beside_programs).chain(user);
    let pythons = prefixes.flat_map(|prefix| children(&prefix.join("lib"), "python3"));
    let installed = pythons.flat_map(|python| [python.join("site-packages"), python.join("dist-packages")]);
    let is_packages = |folder: &&Path| folder.ends_with("site-packages") || folder.ends_with("dist-packages");
    own_file
        .ancestors()
        .filter(is_packages)
        .map(Path::to_owned)
        .chain(variables(&["PYTHONPATH"]))
        .chain(installed)
        .collect()
}

/// The absolute paths in these variables. A relative one would load code from wherever the program was started.
fn variables(names: &[&str]) -> impl Iterator<Item = PathBuf> {
    let lists = names.iter().filter_map(env::var_os);
    lists.flat_map(|list| env::split_paths(&list).collect::<Vec<_>>()).filter(|path| path.is_absolute())
}

fn children(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix)).map(|entry| entry.path()).collect()
}

/// The library or program that holds `address`.
fn file_of(address: *const c_void) -> Option<PathBuf> {
    // SAFETY: `dladdr` takes any address and fills in plain data; the name lasts while the library is loaded.
    let name = unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address, &mut found) != 0 && !found.dli_fname.is_null())
            .then(|| CStr::from_ptr(found.dli_fname))?
    };
    Path::new(name.to_str().ok()?).canonicalize().ok()
}
