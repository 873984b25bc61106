//! Fourier transforms: every radix, and every way for lines to enter the lanes.

use crate::rig::{Rig, program, shape};

/// A transform of the last `rank` dimensions of a signal that has `dims`.
pub fn transform(kind: &str, dims: &[usize], rank: usize, real: &str) -> String {
    let (last, complex) = (dims.len() - 1, format!("complex<{real}>"));
    let half = shape(&[&dims[..last], &[dims[last] / 2 + 1]].concat(), &complex);
    let (from, to) = match kind {
        "RFFT" => (shape(dims, real), half),
        "IRFFT" => (half, shape(dims, real)),
        _ => (shape(dims, &complex), shape(dims, &complex)),
    };
    let lengths = &dims[dims.len() - rank..];
    let body = format!("%r = stablehlo.fft %a, type = {kind}, length = {lengths:?} : (tensor<{from}>) -> tensor<{to}>");
    program(&[&from], &to, &body)
}

pub fn transforms(rig: &Rig) {
    // The convolution for the prime 59 is padded, and that for 53 is not.
    let lengths =
        [1, 2, 3, 4, 5, 6, 7, 8, 16, 32, 49, 90, 22, 143, 254, 47, 53, 59, 159].map(|length| (vec![3, length], 1));
    // Whole and partial tiles of rows and of columns, a tile beyond the first-level cache, and a line that is cut up.
    let layouts = [([35, 20], 1), ([35, 45], 1), ([12, 37], 2), ([10, 16], 2), ([8, 280], 1), ([1, 600], 1)];
    let layouts = layouts.map(|(dims, rank)| (dims.to_vec(), rank)).into_iter().chain([(vec![7, 4, 3, 6], 3)]);
    for (dims, rank) in lengths.into_iter().chain(layouts) {
        for kind in ["FFT", "IFFT", "RFFT", "IRFFT"] {
            for real in ["f32", "f64"] {
                rig.check_near(&transform(kind, &dims, rank, real), 8.0);
            }
        }
    }
}

/// Real lines of odd length, and large primes, are one step too.
pub fn steps(rig: &Rig) {
    for (kind, length, title) in
        [("RFFT", 1_001, "real fft"), ("IRFFT", 243, "inverse real fft"), ("FFT", 1_009, "fft")]
    {
        rig.assert_step(&transform(kind, &[16, length], 1, "f32"), &format!("{title} [16, {length}, 1]"));
    }
}
