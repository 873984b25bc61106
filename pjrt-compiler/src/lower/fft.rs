//! Fourier transforms as matrix products: one with a small DFT matrix per factor of the length, in Stockham's
//! self-sorting order. A length with a large prime factor becomes a convolution, by Bluestein's method.

use std::f64::consts::{FRAC_PI_2, PI};
use std::sync::Arc;

use pjrt_core::{Error, Result, Shape};
use pjrt_stablehlo::ir::FftKind;

use super::tensor::Tensor;
use crate::graph::{ProductOptions, Value, size_of};
use crate::plan::{Op, Scalar};

/// The size that stages aim for: their products are then as quick as their passes over memory.
const RADIX: usize = 32;
/// A larger prime factor is quicker by Bluestein's method.
const LARGEST_PRIME: usize = 127;
/// More twiddle factors than this are the product of two tables.
const LARGEST_TABLE: usize = 1 << 14;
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
    let y = radices(extents[1]).map_or_else(|| bluestein(x), |radices| stockham(x, &radices));
    Tensor::complex(y.re, y.imag()).map(|part| part.reshape(&dims))
}

/// Factors of `length` that are about equal and near [`RADIX`], unless it has a large prime factor.
fn radices(length: usize) -> Option<Vec<usize>> {
    let stages = if length <= 2 * RADIX { 1 } else { (length - 1).ilog(RADIX) as usize + 1 };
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
    for (stage, &radix) in radices.iter().enumerate() {
        let rest = length / done / radix;
        x = butterflies(x.map(|part| part.reshape(&[outer, done, radix, rest * inner])));
        if rest > 1 {
            let later = &radices[stage + 1..];
            let fine = if radix * rest > LARGEST_TABLE { size_of(&later[later.len() / 2..]) } else { rest };
            let dims = [outer, radix, done, rest / fine, fine, inner];
            let table = |columns, step, axis| {
                roots(x.re, [radix, columns], step, radix * rest).map(|part| part.broadcast(&dims, &[1, axis]))
            };
            let twiddles =
                if fine == rest { table(fine, 1, 4) } else { table(rest / fine, fine, 3) * table(fine, 1, 4) };
            x = x.map(|part| part.reshape(&dims)) * twiddles;
        }
        done *= radix;
    }
    x.map(|part| part.reshape(&[outer, length, inner]))
}

/// From `[outer, done, radix, rest]` to its short transforms, as `[outer, radix, done, rest]`. It is one real product.
fn butterflies(x: Tensor<'_>) -> Tensor<'_> {
    let [outer, done, radix, rest] = x.dims()[..] else { unreachable!("four dimensions") };
    let planes: Vec<_> = x.parts().map(|part| part.with_unit(0)).collect();
    let matrix = table(x.re, &[2, radix, planes.len(), radix], |position| {
        let (row, column) = (position / (planes.len() * radix), position % (planes.len() * radix));
        let [re, im] = root(row * column % radix, radix);
        [[re, -im], [im, re]][row / radix][column / radix]
    });
    let matrix = matrix.broadcast(&[2, 1, radix, 1, 1, planes.len(), radix], &[0, 2, 5, 6]);
    let signal =
        Value::concatenate(&planes, 0).broadcast(&[1, outer, 1, done, rest, planes.len(), radix], &[5, 1, 3, 6, 4]);
    let both = matrix.product(signal, 5, ProductOptions { full_precision: true, as_kernel: false });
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
    like.graph.constant(scalar, &Arc::new(bytes.collect()), dims)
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
