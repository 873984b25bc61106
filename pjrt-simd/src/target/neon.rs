//! NEON, with 32 registers of 128 bits.

use std::arch::aarch64::*;

use super::{Target, entries, vector};

pub struct Neon;

impl Target for Neon {
    type F32 = float32x4_t;
    type F64 = float64x2_t;
    const PANEL_VECTORS: usize = 4;

    entries!(#[target_feature(enable = "neon")]);
}

vector!(float32x4_t, f32, vdupq_n_f32, vaddq_f32, |sum, a, b| vfmaq_f32(sum, a, b));
vector!(float64x2_t, f64, vdupq_n_f64, vaddq_f64, |sum, a, b| vfmaq_f64(sum, a, b));
