//! NVRTC's entry points. The real NVRTC judges each program, and the source itself then serves as the cubin.

use std::ffi::{c_char, c_int};

use cudarc::nvrtc::sys::{self, nvrtcProgram, nvrtcResult as Code};

use super::{IMAGE_TAG, real_nvrtc};
use crate::{Status, control, put, put_string, string};

#[derive(Default)]
struct Program {
    source: String,
    log: String,
    image: String,
}

impl Program {
    fn compile(&mut self, options: &[String]) -> Status<(), Code> {
        let architecture = options.iter().find_map(|option| option.strip_prefix("--gpu-architecture=sm_"));
        let Some(architecture) = architecture else { violation!("NVRTC makes a cubin only for a real architecture") };
        require!(options.iter().any(|option| option == "--fmad=false"), "contraction is not modelled");
        require!(
            options.iter().any(|option| option == "--no-cache"),
            "NVRTC would keep a cache that no option controls"
        );
        let verdict;
        (verdict, self.log) = real_nvrtc::compile(&self.source, options);
        verdict?;
        self.image = format!("{IMAGE_TAG}{architecture}\n{}", self.source);
        let numbers_before = |phrase| {
            let texts = self.log.match_indices(phrase).map(|(at, _)| &self.log[..at]);
            texts.filter_map(|text| text.rsplit(' ').next()?.parse::<u64>().ok())
        };
        control::update("most registers", |most| numbers_before(" registers").fold(most, u64::max));
        control::update("spilled bytes", |sum| sum + numbers_before(" bytes spill stores").sum::<u64>());
        Ok(())
    }
}

export! { sys;
    fn nvrtcVersion(major: *mut c_int, minor: *mut c_int) { put(major, 13).and(put(minor, 0)) }
    fn nvrtcCreateProgram(
        out: *mut nvrtcProgram, source: *const c_char, _name: *const c_char,
        headers: c_int, _texts: *const *const c_char, _names: *const *const c_char,
    ) {
        require!(headers == 0, "headers are not modelled");
        put(out, Box::into_raw(Box::new(Program { source: string(source), ..Program::default() })).cast())
    }
    fn nvrtcDestroyProgram(program: *mut nvrtcProgram) {
        drop(Box::from_raw(program.replace(std::ptr::null_mut()).cast::<Program>()));
        Ok(())
    }
    fn nvrtcCompileProgram(program: nvrtcProgram, count: c_int, options: *const *const c_char) {
        let options: Vec<_> = (0..count as usize).map(|index| string(*options.add(index))).collect();
        (*program.cast::<Program>()).compile(&options)
    }
    fn nvrtcGetProgramLogSize(program: nvrtcProgram, out: *mut usize) { put(out, (&*program.cast::<Program>()).log.len() + 1) }
    fn nvrtcGetProgramLog(program: nvrtcProgram, out: *mut c_char) { put_string(out, &(*program.cast::<Program>()).log) }
    fn nvrtcGetCUBINSize(program: nvrtcProgram, out: *mut usize) { put(out, (&*program.cast::<Program>()).image.len() + 1) }
    fn nvrtcGetCUBIN(program: nvrtcProgram, out: *mut c_char) { put_string(out, &(*program.cast::<Program>()).image) }
}
