//! The instruction sets, and which of them this processor has.

use std::fmt;
use std::str::FromStr;

use crate::target::{self, Target};

/// An instruction set that this processor is known to have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Isa(Kind);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "aarch64")]
    Neon,
}

/// Something to look up for whichever instruction set is chosen.
pub trait Lookup {
    /// What is looked up.
    type Found;

    /// Looks it up for one instruction set.
    fn find<T: Target>(self) -> Self::Found;
}

impl Isa {
    /// The names of all instruction sets, on any processor.
    pub const NAMES: [&str; 4] = ["avx512", "avx2", "neon", "portable"];

    /// Those of this processor, the widest first.
    pub fn available() -> Vec<Self> {
        let mut kinds = Vec::new();
        #[cfg(target_arch = "x86_64")]
        {
            use std::is_x86_feature_detected as has;
            if has!("avx2") && has!("fma") && has!("f16c") && has!("bmi2") && has!("lzcnt") && has!("popcnt") {
                let wide = has!("avx512f") && has!("avx512vl") && has!("avx512bw") && has!("avx512dq");
                kinds.extend(wide.then_some(Kind::Avx512));
                kinds.push(Kind::Avx2);
            }
        }
        #[cfg(target_arch = "aarch64")]
        kinds.extend(std::arch::is_aarch64_feature_detected!("neon").then_some(Kind::Neon));
        kinds.push(Kind::Portable);
        kinds.into_iter().map(Self).collect()
    }

    /// One of [`NAMES`](Self::NAMES).
    pub fn name(self) -> &'static str {
        match self.0 {
            Kind::Portable => "portable",
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2 => "avx2",
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512 => "avx512",
            #[cfg(target_arch = "aarch64")]
            Kind::Neon => "neon",
        }
    }

    /// Whether it includes AVX2, FMA and F16C.
    pub fn has_avx2(self) -> bool {
        cfg!(target_arch = "x86_64") && self.0 != Kind::Portable
    }

    /// Whether it includes AVX-512 F, VL, BW and DQ.
    pub fn has_avx512(self) -> bool {
        self.name() == "avx512"
    }

    /// Looks something up for this instruction set.
    pub fn find<L: Lookup>(self, lookup: L) -> L::Found {
        match self.0 {
            Kind::Portable => lookup.find::<target::Portable>(),
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2 => lookup.find::<target::Avx2>(),
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512 => lookup.find::<target::Avx512>(),
            #[cfg(target_arch = "aarch64")]
            Kind::Neon => lookup.find::<target::Neon>(),
        }
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Isa {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let available = Self::available();
        available.iter().copied().find(|isa| isa.name() == name).ok_or_else(|| {
            let names: Vec<_> = available.iter().map(|isa| isa.name()).collect();
            format!("this processor has only {}", names.join(", "))
        })
    }
}
