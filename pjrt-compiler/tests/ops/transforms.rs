//! Fourier transforms, random bits and batch normalization against the reference evaluator.

use std::f64::consts::TAU;

use num_complex::Complex64 as C;
use pjrt_core::ElementType::*;
use pjrt_stablehlo::ir::Check;

use crate::support::{Call, array, assert_near, from_bits, mix, noise, numbers, shape};

fn fft_attributes(kind: &str, lengths: &[usize]) -> String {
    let lengths = lengths.iter().map(usize::to_string).collect::<Vec<_>>().join(", ");
    format!("{{fft_type = #stablehlo<fft_type {kind}>, fft_length = array<i64: {lengths}>}}")
}

#[test]
fn fft_of_any_length_and_rank() {
    let all: [&[usize]; 12] =
        [&[1], &[2], &[7], &[64], &[90], &[127], &[131], &[262], &[70, 3], &[131, 2], &[1, 5], &[3, 4, 6]];
    for (lengths, complex) in all.into_iter().flat_map(|lengths| [(lengths, C64), (lengths, C128)]) {
        let dims = [&[2], lengths].concat();
        let mut half = dims.clone();
        half[lengths.len()] = half[lengths.len()] / 2 + 1;
        let (whole, real, half) = (shape(complex, &dims), shape(complex.real(), &dims), shape(complex, &half));
        for (kind, from, to) in
            [("FFT", &whole, &whole), ("IFFT", &whole, &whole), ("RFFT", &real, &half), ("IRFFT", &half, &real)]
        {
            let (arguments, rest) = (&[array(from.element(), from.dims(), noise)], &fft_attributes(kind, lengths));
            Call { op: "stablehlo.fft", rest, arguments, results: std::slice::from_ref(to) }.assert_near(16.0);
        }
    }
}

#[test]
fn a_long_fft_of_an_impulse_is_a_wave() {
    for length in [1 << 18, 3 * 5 * 7 * 11 * 64, 65_537] {
        let (place, rest) = (12_345, &fft_attributes("FFT", &[length]));
        let arguments = &[array(C64, &[length], |i| f64::from(i == place).into())];
        let results = Call { op: "stablehlo.fft", rest, arguments, results: &[shape(C64, &[length])] }.run().unwrap();
        let wave: Vec<_> = (0..length).map(|i| C::cis(-TAU * (i * place % length) as f64 / length as f64)).collect();
        assert_near(&numbers(&results[0]), &wave, 4e-6, rest);
    }
}

/// Each line has one impulse, and the last line is not a number.
#[test]
fn real_ffts_of_impulses_are_waves() {
    for (lines, length) in [(9, 53 * 59), (9, 2 * 1_009), (9, 3_375), (3, 3 << 14), (2, 2 * 16_411)] {
        let bins = length / 2 + 1;
        let rest = &fft_attributes("RFFT", &[length]);
        let place = |line: usize| (1_234 + 777 * line) % length;
        let impulse = |i: usize| C::from(f64::from(i % length == place(i / length)));
        let wave = |i: usize| C::cis(-TAU * (i % bins * place(i / bins) % length) as f64 / length as f64);
        let spoiled = |i: usize, size: usize, number: C| if i / size + 1 == lines { f64::NAN.into() } else { number };

        let arguments = &[array(F32, &[lines, length], |i| spoiled(i, length, impulse(i)))];
        let results = Call { op: "stablehlo.fft", rest, arguments, results: &[shape(C64, &[lines, bins])] }.run();
        let waves: Vec<_> = (0..(lines - 1) * bins).map(wave).collect();
        assert_near(&numbers(&results.unwrap()[0])[..waves.len()], &waves, 4e-6, rest);

        let rest = &fft_attributes("IRFFT", &[length]);
        let arguments = &[array(C64, &[lines, bins], |i| spoiled(i, bins, wave(i)))];
        let results = Call { op: "stablehlo.fft", rest, arguments, results: &[shape(F32, &[lines, length])] }.run();
        let impulses: Vec<_> = (0..(lines - 1) * length).map(impulse).collect();
        assert_near(&numbers(&results.unwrap()[0])[..impulses.len()], &impulses, 1e-6, rest);
    }
}

#[test]
fn random_bits_follow_the_reference_streams() {
    let all: [&[usize]; 6] = [&[], &[0], &[7], &[3, 5], &[3, 4, 5], &[1, 1]];
    for (algorithm, words) in [("THREE_FRY", 2), ("PHILOX", 2), ("DEFAULT", 3)] {
        // The counter carries into its upper half.
        let arguments = &[from_bits(U64, &[words], |i| if i == 1 { u64::MAX - 2 } else { mix(i) })];
        let rest = &format!("{{rng_algorithm = #stablehlo<rng_algorithm {algorithm}>}}");
        for (dims, element) in all.into_iter().flat_map(|dims| [U8, S16, F32, U64].map(|element| (dims, element))) {
            let results = &[shape(U64, &[words]), shape(element, dims)];
            Call { op: "stablehlo.rng_bit_generator", rest, arguments, results }.assert(Check::Equal);
        }
    }
}

#[test]
fn batch_normalization() {
    for (element, feature) in [(F32, 0), (BF16, 1), (F64, 2)] {
        let (dims, rest) = ([3, 4, 5], &format!("{{epsilon = 0.125 : f32, feature_index = {feature} : i64}}"));
        let [x, upstream] = [0, 100].map(|seed| array(element, &dims, |i| noise(i + seed)));
        let [a, b, c, d] = [0, 10, 20, 30].map(|seed| array(element, &[dims[feature]], |i| noise(i + seed) + 1.0));
        let results = [x.shape().clone(), a.shape().clone(), a.shape().clone()];
        let (inference, gradient) = ([x.clone(), a.clone(), b.clone(), c.clone(), d], [x, a, b, c, upstream]);
        Call { op: "stablehlo.batch_norm_inference", rest, arguments: &inference, results: &results[..1] }
            .assert_near(4.0);
        Call { op: "stablehlo.batch_norm_training", rest, arguments: &inference[..3], results: &results }
            .assert_near(4.0);
        Call { op: "stablehlo.batch_norm_grad", rest, arguments: &gradient, results: &results }.assert_near(4.0);
    }
}

#[test]
fn the_tables_of_a_long_transform_stay_small() {
    for (lines, length) in [(8, 1 << 20), (1, 1 << 28), (1, i32::MAX)] {
        let of = format!("tensor<{lines}x{length}xcomplex<f32>>");
        let text = format!(
            "func.func @main(%x: {of}) -> {of} {{
               %y = stablehlo.fft %x, type = FFT, length = [{length}] : ({of}) -> {of}
               return %y : {of}
             }}"
        );
        let bytes: usize = crate::support::plan(&text).unwrap().constants.iter().map(|table| table.len()).sum();
        assert!(bytes < 2 << 20, "{bytes} bytes for a length of {length}");
    }
}
