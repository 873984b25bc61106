//! NVIDIA's own compiler, from the folder that `STAND_IN_NVRTC` names.

use std::ffi::{CString, c_char, c_int};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{fs, ptr};

use cudarc::nvrtc::sys::{nvrtcProgram, nvrtcResult};
use libloading::Library;

use super::cache;
use crate::{Status, control, string};

type Strings = *const *const c_char;

/// Whether it makes a cubin of `source`, and its log with each kernel's registers and spills.
pub fn compile(source: &str, options: &[String]) -> (Status<(), nvrtcResult>, String) {
    let Some(folder) = control::setting::<PathBuf>("STAND_IN_NVRTC") else {
        violation!("STAND_IN_NVRTC is not set; use `cargo xtask with-stand-in`")
    };
    // A test of compile time needs the real compiler to run even for a program that it has seen.
    let salt = control::setting::<String>("STAND_IN_NVRTC_SALT").unwrap_or_default();
    let inputs = [&folder.to_string_lossy(), salt.as_str(), &options.join(" "), source];
    let verdict = cache::file(&inputs, "log", |output| {
        let (code, log) = run(library(&folder), source, options);
        fs::write(output, format!("{}\n{log}", code as u32)).unwrap_or_else(|error| violation!("{output:?}: {error}"));
    });
    let verdict = fs::read_to_string(&verdict).unwrap_or_else(|error| violation!("{verdict:?}: {error}"));
    let (code, log) = verdict.split_once('\n').unwrap_or_default();
    let outcome = match code.parse::<u32>() {
        Ok(0) => Ok(()),
        Ok(code) if code == nvrtcResult::NVRTC_ERROR_INVALID_OPTION as u32 => {
            Err(nvrtcResult::NVRTC_ERROR_INVALID_OPTION)
        }
        _ => Err(nvrtcResult::NVRTC_ERROR_COMPILATION),
    };
    (outcome, log.to_owned())
}

fn library(folder: &Path) -> &'static Library {
    static LIBRARIES: OnceLock<[Library; 2]> = OnceLock::new();
    // SAFETY: these are NVIDIA's libraries, whose initialisers ask nothing of us.
    let open = |name| unsafe { Library::new(folder.join(name)) }.unwrap_or_else(|error| violation!("{error:?}"));
    &LIBRARIES.get_or_init(|| ["libnvrtc-builtins.so.13.0", "libnvrtc.so.13"].map(open))[1]
}

fn run(library: &Library, source: &str, options: &[String]) -> (nvrtcResult, String) {
    let c_string = |text: &str| CString::new(text).expect("it came from a C string");
    let options: Vec<_> = options.iter().map(String::as_str).chain(["--ptxas-options=-v"]).map(c_string).collect();
    let (source, options): (_, Vec<_>) = (c_string(source), options.iter().map(|option| option.as_ptr()).collect());
    macro_rules! call {
        ($name:ident($($argument:expr => $type:ty),*)) => {{
            let function = library.get::<unsafe extern "C" fn($($type),*) -> nvrtcResult>(stringify!($name));
            function.expect("every NVRTC has it")($($argument),*)
        }};
    }
    // SAFETY: the types are those of nvrtc.h, and every pointer is to a live value of the size that NVRTC asks for.
    unsafe {
        let (mut program, mut size) = (ptr::null_mut(), 0);
        call!(nvrtcCreateProgram(
            &mut program => *mut nvrtcProgram, source.as_ptr() => *const c_char, ptr::null() => *const c_char,
            0 => c_int, ptr::null() => Strings, ptr::null() => Strings
        ));
        let count = options.len() as c_int;
        let code = call!(nvrtcCompileProgram(program => nvrtcProgram, count => c_int, options.as_ptr() => Strings));
        call!(nvrtcGetCUBINSize(program => nvrtcProgram, &mut size => *mut usize));
        require!(code != nvrtcResult::NVRTC_SUCCESS || size > 0, "the real NVRTC made no cubin");
        call!(nvrtcGetProgramLogSize(program => nvrtcProgram, &mut size => *mut usize));
        let mut log = vec![0; size + 1];
        call!(nvrtcGetProgramLog(program => nvrtcProgram, log.as_mut_ptr() => *mut c_char));
        call!(nvrtcDestroyProgram(&mut program => *mut nvrtcProgram));
        (code, string(log.as_ptr()))
    }
}
