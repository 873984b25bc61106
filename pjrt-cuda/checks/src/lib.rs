//! The CUDA backend as `build.rs` has copied it, with planted faults; and the stand-in's controls.

pub mod stand_in;

include!(concat!(env!("OUT_DIR"), "/lib.rs"));

/// The fault that is switched on, if any.
pub fn planted_fault() -> Option<String> {
    std::env::var("PLANTED_FAULT").ok()
}

fn is_planted(fault: &str) -> bool {
    planted_fault().is_some_and(|planted| planted == fault)
}

fn without_planted_barriers(source: String) -> String {
    source.replace(&format!("/*{}*/__syncthreads();", planted_fault().unwrap_or_default()), "")
}
