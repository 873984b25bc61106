//! Fourier transforms: the target's own step where it takes the whole transform, and else the portable expansion.
//!
//! That has one stage per factor of the length, in Stockham's self-sorting order. A stage is again the target's step, or
//! else a matmul with a small DFT matrix. A length with a large prime factor becomes a convolution, by Bluestein's method.

use std::f64::consts::{FRAC_PI_2, PI};

use pjrt_core::{Error, Result, Shape};
use pjrt_stablehlo::ir::FftKind;

use super::tensor::Tensor;
use crate::graph::{MatmulOptions, Value, size_of};
use crate::plan::{Fft, FftSides, LibraryOp, Op, Scalar};
use crate::rewrite::Rewrite;

/// The size that stages aim for: their matmuls are then as quick as their passes over memory.
const RADIX: usize = 32;
/// A larger prime factor is quicker by Bluestein's method.
const LARGEST_PRIME: usize = 127;
/// The most rows of a DFT matrix.
const LARGEST_MATRIX: usize = 1024;
/// More twiddle factors than this are the product of several tables.
const LARGEST_TABLE: usize = 1 << 16;
const LONGEST: usize = 1 << 31;

pub fn fft<'g>(x: Tensor<'g>, kind: FftKind, lengths: &[usize], result: &Shape) -> Result<Tensor<'g>> {
    if result.element_count() == 0 {
        return Ok(Tensor::zero(x.re.graph, result));
    }
    if let Some(length) = lengths.iter().find(|&&length| length > LONGEST) {
        return Err(Error::unimplemented(format!("a length of {length} is over the limit of {LONGEST}")));
    }
    let (last, length) = (result.rank() - 1, lengths[lengths.len() - 1]);
    let leading = |x| (result.rank() - lengths.len()..last).fold(x, transform);
    // The inverse is the conjugate of the conjugate's transform.
    let inverted = |y: Tensor<'g>| y.conj().map(|part| part / size_of(lengths) as f64);
    let lines = size_of(&result.dims()[..last]);
    let real_step = |sides| {
        let fft = Fft { scalar: x.re.scalar(), extents: [lines, length, 1], sides };
        x.re.graph.has_library_step(&LibraryOp::Fft(fft)).then_some(fft)
    };
    let as_result = |y: Tensor<'g>| y.map(|part| part.reshape(result.dims()));
    if let (FftKind::Rfft, Some(fft)) = (kind, real_step(FftSides::RealInput)) {
        return Ok(leading(as_result(step(fft, x))));
    }
    if let (FftKind::Irfft, Some(fft)) = (kind, real_step(FftSides::RealOutput)) {
        return Ok(inverted(as_result(step(fft, leading(x.conj())))));
    }
    Ok(match kind {
        FftKind::Fft => leading(transform(x, last)),
        FftKind::Ifft => inverted(leading(transform(x.conj(), last))),
        FftKind::Rfft => leading(transform(x, last).map(|part| part.slice(last, 0, length / 2 + 1))),
        FftKind::Irfft => {
            let half = leading(x.conj());
            let mirror = half.map(|part| part.slice(last, 1, (length - 1) / 2).reverse(&[last])).conj();
            let whole = half.zip(mirror, |half, mirror| Value::concatenate(&[half, mirror], last));
            inverted(Tensor::of(transform(whole, last).re, None))
        }
    })
}

/// The forward transform along one dimension of a real or complex tensor.
fn transform(x: Tensor<'_>, dimension: usize) -> Tensor<'_> {
    let dims = x.dims();
    let extents = [size_of(&dims[..dimension]), dims[dimension], size_of(&dims[dimension + 1..])];
    let x = x.map(|part| part.reshape(&extents));
    let y = complex_step(x, extents).unwrap_or_else(|| expansion(x, extents));
    Tensor::complex(y.re, y.imag()).map(|part| part.reshape(&dims))
}

/// Transforms the middle dimension of `extents` with the target's step, if it takes that.
fn complex_step(x: Tensor<'_>, extents: [usize; 3]) -> Option<Tensor<'_>> {
    let fft = Fft { scalar: x.re.scalar(), extents, sides: FftSides::Complex };
    x.re.graph.has_library_step(&LibraryOp::Fft(fft)).then(|| step(fft, Tensor::complex(x.re, x.imag())))
}

fn step(fft: Fft, x: Tensor<'_>) -> Tensor<'_> {
    let length = fft.extents[1];
    let roots: Vec<_> = (0..length).flat_map(|power| root(power, length)).collect();
    let inputs: Vec<_> = [table(x.re, &[length, 2], |at| roots[at])].into_iter().chain(x.parts()).collect();
    let outputs = x.re.graph.library_step(LibraryOp::Fft(fft), &inputs);
    Tensor::of(outputs[0], outputs.get(1).copied())
}

fn expansion(x: Tensor<'_>, [outer, length, inner]: [usize; 3]) -> Tensor<'_> {
    let config = &x.re.graph.config;
    let factor = config.target.fft_factor(length, outer * inner).filter(|_| config.allows(Rewrite::LibraryStep));
    let stages = match factor {
        Some(factor) if length > factor => (length - 1).ilog(factor) as usize + 1,
        _ if length <= 2 * RADIX => 1,
        _ => (length - 1).ilog(RADIX) as usize + 1,
    };
    radices(length, stages).map_or_else(|| bluestein(x), |radices| stockham(x, &radices))
}

/// Up to `stages` factors of `length` that are about equal, unless it has a large prime factor.
fn radices(length: usize, stages: usize) -> Option<Vec<usize>> {
    let (mut radices, mut rest) = (vec![1; stages], length);
    for prime in (2..=LARGEST_PRIME).rev().filter(|&n| (2..n).all(|divisor| n % divisor != 0)) {
        while rest.is_multiple_of(prime) {
            *radices.iter_mut().min().expect("a stage") *= prime;
            rest /= prime;
        }
    }
    radices.retain(|&radix| radix > 1);
    (rest == 1).then_some(radices)
}

/// Transforms the middle dimension of `[outer, length, inner]`.
fn stockham<'g>(mut x: Tensor<'g>, radices: &[usize]) -> Tensor<'g> {
    let [outer, length, inner] = x.dims()[..] else { unreachable!("three dimensions") };
    let mut done = 1;
    for &radix in radices {
        let rest = length / done / radix;
        x = butterflies(x.map(|part| part.reshape(&[outer, done, radix, rest * inner])));
        if rest > 1 {
            x = twiddled(x, rest);
        }
        done *= radix;
    }
    x.map(|part| part.reshape(&[outer, length, inner]))
}

/// Multiplies `[outer, radix, done, rest × inner]` by `root(row × column, radix × rest)`: one table for each digit of
/// the column, in a base that keeps the tables small.
fn twiddled(x: Tensor<'_>, rest: usize) -> Tensor<'_> {
    let [outer, radix, done, columns] = x.dims()[..] else { unreachable!("four dimensions") };
    let count = (rest - 1).ilog((LARGEST_TABLE / radix).max(RADIX)) as usize + 1;
    let mut digits = radices(rest, count).expect("the factors of a length that has radices");
    digits.sort_unstable();
    let dims = [&[outer, radix, done], &digits[..], &[columns / rest]].concat();
    let tables = digits.iter().enumerate().map(|(place, &digit)| {
        roots(x.re, [radix, digit], size_of(&digits[place + 1..]), radix * rest)
            .map(|part| part.broadcast(&dims, &[1, 3 + place]))
    });
    x.map(|part| part.reshape(&dims)) * tables.reduce(|product, table| product * table).expect("a digit")
}

/// From `[outer, done, radix, rest]` to its short transforms, as `[outer, radix, done, rest]`.
fn butterflies(x: Tensor<'_>) -> Tensor<'_> {
    let [outer, done, radix, rest] = x.dims()[..] else { unreachable!("four dimensions") };
    let lines = [outer * done, radix, rest];
    let y = match complex_step(x, lines) {
        // Unequal factors can leave one too long for a matrix.
        None if radix > LARGEST_MATRIX => Some(transform(x.map(|part| part.reshape(&lines)), 1)),
        y => y,
    };
    if let Some(y) = y {
        return y.map(|part| part.reshape(&x.dims()).transpose(&[0, 2, 1, 3]));
    }
    let planes: Vec<_> = x.parts().map(|part| part.with_unit(0)).collect();
    let matrix = table(x.re, &[2, radix, planes.len(), radix], |position| {
        let (row, column) = (position / (planes.len() * radix), position % (planes.len() * radix));
        let [re, im] = root(row * column % radix, radix);
        [[re, -im], [im, re]][row / radix][column / radix]
    });
    let matrix = matrix.broadcast(&[2, 1, radix, 1, 1, planes.len(), radix], &[0, 2, 5, 6]);
    let signal =
        Value::concatenate(&planes, 0).broadcast(&[1, outer, 1, done, rest, planes.len(), radix], &[5, 1, 3, 6, 4]);
    let both = matrix.matmul(signal, 5, MatmulOptions { full_precision: true, as_kernel: false });
    Tensor::complex(both.pick(0, 0), both.pick(0, 1))
}

/// `exp(-2πi × power / order)`, exact at the quarter turns.
fn root(power: usize, order: usize) -> [f64; 2] {
    let quarters = (4 * power + order / 2) / order;
    let (sine, cosine) = (((4 * power) as f64 - (quarters * order) as f64) / order as f64 * FRAC_PI_2).sin_cos();
    [[cosine, -sine], [-sine, -cosine], [-cosine, sine], [sine, cosine]][quarters % 4]
}

/// The matrix of `root(row × column × step, order)`.
fn roots(like: Value<'_>, dims: [usize; 2], step: usize, order: usize) -> Tensor<'_> {
    let all: Vec<_> = (0..size_of(&dims)).map(|at| root(at / dims[1] * (at % dims[1]) * step, order)).collect();
    Tensor::complex(table(like, &dims, |at| all[at][0]), table(like, &dims, |at| all[at][1]))
}

/// A constant with the type of `like`.
fn table<'g>(like: Value<'g>, dims: &[usize], element: impl Fn(usize) -> f64) -> Value<'g> {
    let scalar = like.scalar();
    let bytes =
        (0..size_of(dims)).flat_map(|at| scalar.float_bits(element(at)).to_le_bytes().into_iter().take(scalar.bytes()));
    like.graph.table(scalar, bytes.collect(), dims)
}

/// Transforms the middle dimension of `[outer, length, inner]` as a circular convolution with a chirp.
fn bluestein<'g>(x: Tensor<'g>) -> Tensor<'g> {
    let [outer, length, inner] = x.dims()[..] else { unreachable!("three dimensions") };
    let padded = [1, 3, 5].map(|odd| (2 * length - 1).div_ceil(odd).next_power_of_two() * odd).into_iter().min();
    let (graph, scalar, padded) = (x.re.graph, x.re.scalar(), padded.expect("a candidate"));

    let position = graph.iota(Scalar::I64, &[1, length, 1], 1);
    let angle = ((position * position).binary(Op::Rem, 2 * length as i64) - length as i64).convert(Scalar::F64)
        * (PI / length as f64);
    let chirp = Tensor::complex(-angle.cos(), angle.sin()).map(|part| part.convert(scalar));
    let filter = chirp.conj().map(|part| {
        let gap = graph.splat(scalar, 0, &[1, padded + 1 - 2 * length, 1]);
        Value::concatenate(&[part, gap, part.slice(1, 1, length - 1).reverse(&[1])], 1)
    });
    let signal =
        (x * chirp).map(|part| part.pad(graph.splat(scalar, 0, &[]), &[outer, padded, inner], &[0; 3], &[1; 3]));
    let spectrum = transform(signal, 1) * transform(filter, 1).map(|part| part / padded as f64);
    transform(spectrum.conj(), 1).conj().map(|part| part.slice(1, 0, length)) * chirp
}
