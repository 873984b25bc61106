//! Fourier transforms: the target's own step where it takes the whole transform, and else the portable expansion.
//!
//! That has one stage per factor of the length, in Stockham's self-sorting order. A stage is again the target's step, or
//! else a matmul with a small DFT matrix. A length with a large prime factor becomes a convolution, by Bluestein's method.

use std::f64::consts::{FRAC_PI_2, PI};

use pjrt_core::{Error, Result, Shape};

use super::tensor::Tensor;
use crate::graph::{MatmulOptions, Value, size_of};
use crate::plan::{Fft, FftKind, LibraryOp, Op, Scalar};
use crate::rewrite::Rewrite;

/// The size that stages aim for: their matmuls are then as quick as their passes over memory.
const RADIX: usize = 32;
/// A larger prime factor is quicker by Bluestein's method.
const LARGEST_PRIME: usize = 127;
/// The most rows of a DFT matrix.
const LARGEST_MATRIX: usize = 1024;
/// More twiddle factors than this are the product of several tables.
const LARGEST_TABLE: usize = 1 << 16;
/// A longer real line of even length is expanded as a complex one of half the length, which takes one more pass.
const LONGEST_UNPACKED: usize = 1 << 15;
const LONGEST: usize = 1 << 31;

pub fn fft<'g>(x: Tensor<'g>, kind: FftKind, lengths: &[usize], result: &Shape) -> Result<Tensor<'g>> {
    if result.element_count() == 0 {
        return Ok(Tensor::zero(x.re.graph, result));
    }
    if let Some(length) = lengths.iter().find(|&&length| length > LONGEST) {
        return Err(Error::unimplemented(format!("a length of {length} is over the limit of {LONGEST}")));
    }
    let (last, length) = (result.rank() - 1, lengths[lengths.len() - 1]);
    let leading = result.rank() - lengths.len()..last;
    let real_step = Fft { scalar: x.re.scalar(), extents: [size_of(&result.dims()[..last]), length, 1], kind };
    let is_packed = length > LONGEST_UNPACKED && length.is_multiple_of(2);
    Ok(match kind {
        FftKind::Fft => leading.fold(transform(x, last), transform),
        FftKind::Ifft => leading.fold(inverse(x, last), inverse),
        FftKind::Rfft => {
            let by_expansion = || {
                if is_packed {
                    return from_real_pairs(x.re, length).reshape(result.dims());
                }
                transform(x, last).map(|part| part.slice(last, 0, length / 2 + 1))
            };
            leading.fold(step(real_step, x, result.dims()).unwrap_or_else(by_expansion), transform)
        }
        FftKind::Irfft => {
            let half = leading.fold(x, inverse);
            step(real_step, half, result.dims()).unwrap_or_else(|| {
                if is_packed {
                    return Tensor::of(to_real_pairs(half, length).reshape(result.dims()), None);
                }
                let mirror = half.map(|part| part.slice(last, 1, (length - 1) / 2).reverse(&[last])).conj();
                let whole = half.zip(mirror, |half, mirror| Value::concatenate(&[half, mirror], last));
                Tensor::of(inverse(whole, last).re, None)
            })
        }
    })
}

/// The half spectra of real lines of an even `length`, as `[lines, length / 2 + 1]`. The even and the odd elements of a
/// line are the parts of a complex one.
fn from_real_pairs(x: Value<'_>, length: usize) -> Tensor<'_> {
    let points = length / 2;
    let z = transform(Tensor::from_interleaved(x.reshape(&[x.size() / length, points, 2])), 1);
    let [sum, turned] = mirrored(z.map(|part| part.slice(1, 1, points - 1) * 0.5), length, false);
    let middle = sum.zip(turned, |sum, turned| sum - turned);
    let [even, odd] = [z.re, z.imag()].map(|part| part.slice(1, 0, 1));
    let zero = even.like(0);
    let re = Value::concatenate(&[even + odd, middle.re, even - odd], 1);
    Tensor::complex(re, Value::concatenate(&[zero, middle.imag(), zero], 1))
}

/// The inverse of [`from_real_pairs`], as `[lines, length / 2, 2]`.
fn to_real_pairs(half: Tensor<'_>, length: usize) -> Value<'_> {
    let points = length / 2;
    let half = half.reshape(&[half.re.size() / (points + 1), points + 1]);
    let [sum, turned] = mirrored(half.map(|part| part.slice(1, 1, points - 1) * 0.5), length, true);
    let rest = sum.zip(turned, |sum, turned| sum + turned);
    let [low, high] = [0, points].map(|at| half.re.slice(1, at, 1) * 0.5);
    let z = Tensor::complex(low + high, low - high).zip(rest, |first, rest| Value::concatenate(&[first, rest], 1));
    inverse(z, 1).interleaved()
}

/// The two terms that link frequencies `k` and `length / 2 - k` of real lines with those of the complex ones, for the
/// `k` from 1 on that `x` has.
fn mirrored(x: Tensor<'_>, length: usize, is_inverse: bool) -> [Tensor<'_>; 2] {
    let dims = x.dims();
    let side = (dims[1] + 1).isqrt() + 1;
    let table = |step: usize, d: usize| {
        roots(x.re, [2, side], step, length).map(|part| part.pick(0, 1).broadcast(&[side; 2], &[d]))
    };
    let all = (table(side, 0) * table(1, 1)).reshape(&[side * side]);
    let twiddles = all.map(|part| part.slice(0, 1, dims[1]).broadcast(&dims, &[1]));
    let opposite = x.map(|part| part.reverse(&[1])).conj();
    let product = x.zip(opposite, |x, y| x - y) * if is_inverse { twiddles.conj() } else { twiddles };
    [x.zip(opposite, |x, y| x + y), Tensor::complex(-product.imag(), product.re)]
}

/// The forward transform along one dimension of a real or complex tensor.
fn transform(x: Tensor<'_>, dimension: usize) -> Tensor<'_> {
    let (dims, fft) = (x.dims(), along(x, dimension, FftKind::Fft));
    step(fft, x, &dims).unwrap_or_else(|| {
        let y = expansion(x, fft.extents);
        Tensor::complex(y.re, y.imag()).reshape(&dims)
    })
}

fn inverse(x: Tensor<'_>, dimension: usize) -> Tensor<'_> {
    let dims = x.dims();
    // The inverse is the conjugate of the conjugate's transform.
    step(along(x, dimension, FftKind::Ifft), x, &dims)
        .unwrap_or_else(|| transform(x.conj(), dimension).conj().map(|part| part / dims[dimension] as f64))
}

fn along(x: Tensor<'_>, dimension: usize, kind: FftKind) -> Fft {
    let dims = x.dims();
    let extents = [size_of(&dims[..dimension]), dims[dimension], size_of(&dims[dimension + 1..])];
    Fft { scalar: x.re.scalar(), extents, kind }
}

/// The result of the target's step, with `dims`, if the target takes it. Only the order of the elements of `x` matters.
fn step<'g>(fft: Fft, x: Tensor<'g>, dims: &[usize]) -> Option<Tensor<'g>> {
    let (graph, op) = (x.re.graph, LibraryOp::Fft(fft));
    if !graph.has_library_step(&op) {
        return None;
    }
    let length = fft.extents[1];
    let roots: Vec<_> = (0..length).flat_map(|power| root(power, length)).collect();
    let signal = if fft.kind == FftKind::Rfft { x.re } else { Tensor::complex(x.re, x.imag()).interleaved() };
    let output = graph.library_step(op, &[table(x.re, &[length, 2], |at| roots[at]), signal])[0];
    Some(match fft.kind {
        FftKind::Irfft => Tensor::of(output.reshape(dims), None),
        _ => Tensor::from_interleaved(output.reshape(&[dims, &[2]].concat())),
    })
}

fn expansion(x: Tensor<'_>, [outer, length, inner]: [usize; 3]) -> Tensor<'_> {
    let config = &x.re.graph.config;
    let factor = config.target.fft_factor(length, outer * inner).filter(|_| config.allows(Rewrite::LibraryStep));
    let stages = match factor {
        Some(factor) if length > factor => (length - 1).ilog(factor) as usize + 1,
        _ if length <= 2 * RADIX => 1,
        _ => (length - 1).ilog(RADIX) as usize + 1,
    };
    match radices(length, stages) {
        Some(radices) => stockham(x, [outer, length, inner], &radices),
        None => bluestein(x.reshape(&[outer, length, inner])),
    }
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

/// Transforms the middle dimension of `x`, taken as `[outer, length, inner]`. The result has its elements in that order.
fn stockham<'g>(mut x: Tensor<'g>, [outer, length, inner]: [usize; 3], radices: &[usize]) -> Tensor<'g> {
    let mut done = 1;
    for &radix in radices {
        let rest = length / done / radix;
        x = butterflies(x, [outer, done, radix, rest * inner]);
        if rest > 1 {
            x = twiddled(x, rest);
        }
        done *= radix;
    }
    x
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

/// From `x`, taken as `[outer, done, radix, rest]`, to its short transforms, as `[outer, radix, done, rest]`.
fn butterflies(x: Tensor<'_>, dims: [usize; 4]) -> Tensor<'_> {
    let [outer, done, radix, rest] = dims;
    let fft = Fft { scalar: x.re.scalar(), extents: [outer * done, radix, rest], kind: FftKind::Fft };
    let y = match step(fft, x, &dims) {
        // Unequal factors can leave one too long for a matrix.
        None if radix > LARGEST_MATRIX => Some(transform(x.reshape(&dims), 2)),
        y => y,
    };
    if let Some(y) = y {
        return y.map(|part| part.transpose(&[0, 2, 1, 3]));
    }
    let x = x.reshape(&dims);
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
