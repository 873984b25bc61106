//! From CUDA C to a cubin. A driver refuses PTX from a newer NVRTC, but takes any cubin of its major version.

use std::ffi::CString;
use std::ptr;

use cudarc::nvrtc::sys::nvrtcProgram;
use pjrt_core::{Error, ErrorCode, Result};

use crate::libraries::{NVRTC, Version, nvrtc_call as call};

const LINES_OF_LOG_SHOWN: usize = 12;

/// Contraction is off: a kernel may compute a value twice, and both results must have the same bits.
pub(crate) fn options(architecture: i32, version: Version) -> Vec<String> {
    let mut options = vec![format!("--gpu-architecture=sm_{architecture}")];
    options.extend(["--fmad=false", "--std=c++17", "--disable-warnings"].map(str::to_owned));
    if version >= Version::new(12, 4) {
        options.push("--minimal".to_owned());
    }
    // NVRTC's own cache on disk would repeat ours, and stay on when ours is switched off.
    if version >= Version::new(12, 9) {
        options.push("--no-cache".to_owned());
    }
    options
}

struct Program(nvrtcProgram);

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: this is the program's only owner.
        let _ = unsafe { call!(nvrtcDestroyProgram(&mut self.0)) };
    }
}

pub(crate) fn compile(source: &str, options: &[String]) -> Result<Vec<u8>> {
    let c_string = |text: &str| CString::new(text).map_err(|_| Error::internal("generated code holds a zero byte"));
    let (source, texts) = (c_string(source)?, options.iter().map(|text| c_string(text)).collect::<Result<Vec<_>>>()?);
    let pointers: Vec<_> = texts.iter().map(|text| text.as_ptr()).collect();
    // SAFETY: the strings outlive the calls, and the cubin has the size that NVRTC asks for.
    unsafe {
        let (mut handle, mut size) = (ptr::null_mut(), 0);
        call!(nvrtcCreateProgram(&mut handle, source.as_ptr(), c"kernels.cu".as_ptr(), 0, ptr::null(), ptr::null()))?;
        let program = Program(handle);
        if let Err(error) = call!(nvrtcCompileProgram(program.0, pointers.len() as i32, pointers.as_ptr())) {
            let log = program.log().unwrap_or_default();
            let file = NVRTC.file().display();
            let advice = match error.code() {
                ErrorCode::Unimplemented => "; use an NVRTC that knows this GPU",
                _ => "",
            };
            return Err(Error::new(error.code(), format!("{error} with {} in {file}{advice}:\n{log}", options[0])));
        }
        call!(nvrtcGetCUBINSize(program.0, &mut size))?;
        let mut cubin = vec![0u8; size];
        call!(nvrtcGetCUBIN(program.0, cubin.as_mut_ptr().cast())).map(|()| cubin)
    }
}

impl Program {
    fn log(&self) -> Result<String> {
        let mut size = 0;
        // SAFETY: it writes one integer.
        unsafe { call!(nvrtcGetProgramLogSize(self.0, &mut size)) }?;
        let mut log = vec![0u8; size];
        // SAFETY: the log has the size that NVRTC asked for.
        unsafe { call!(nvrtcGetProgramLog(self.0, log.as_mut_ptr().cast())) }?;
        let log = String::from_utf8_lossy(&log);
        Ok(log.trim_end_matches('\0').lines().take(LINES_OF_LOG_SHOWN).collect::<Vec<_>>().join("\n"))
    }
}
