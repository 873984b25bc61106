//! Stops the build for a target on which generated code would be wrong.
//!
//! Both generators assume 64-bit addresses, little-endian data and Linux's calling conventions. On Windows, for one,
//! arguments arrive in other registers, and Apple's systems have their own rules for executable memory.

use std::env::consts::{ARCH, OS};

const _: () = assert!(
    is_supported(OS, ARCH, usize::BITS, cfg!(target_endian = "little")),
    "pjrt-cpu generates machine code, and can do so only for 64-bit little-endian Linux on x86-64 or aarch64"
);

const fn is_supported(system: &str, architecture: &str, pointer_bits: u32, is_little_endian: bool) -> bool {
    matches!(system.as_bytes(), b"linux")
        && matches!(architecture.as_bytes(), b"x86_64" | b"aarch64")
        && pointer_bits == 64
        && is_little_endian
}

#[cfg(test)]
mod tests {
    use super::is_supported;

    #[test]
    fn only_the_targets_that_the_generators_know_are_supported() {
        assert!(is_supported("linux", "x86_64", 64, true));
        assert!(is_supported("linux", "aarch64", 64, true));

        assert!(!is_supported("windows", "x86_64", 64, true));
        assert!(!is_supported("macos", "aarch64", 64, true));
        assert!(!is_supported("linux", "x86_64", 32, true));
        assert!(!is_supported("linux", "aarch64", 64, false));
        assert!(!is_supported("linux", "riscv64", 64, true));
    }
}
