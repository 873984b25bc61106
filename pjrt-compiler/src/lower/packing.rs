//! Arrays as bytes: parameters, results, constants and bitcasts.

use pjrt_core::{ElementType, Error, Result, Shape};
use pjrt_stablehlo::ir::Literal;

use super::tensor::{Tensor, storage};
use crate::graph::{Builder, Dims, Value};
use crate::plan::Scalar;

pub fn parameter<'g>(graph: &'g Builder, index: usize, shape: &Shape) -> Tensor<'g> {
    let (scalar, dims) = stored(shape);
    unpack(shape, graph.parameter(index, scalar, &dims))
}

/// The type and dimensions of an array as it lies in device memory.
pub fn stored(shape: &Shape) -> (Scalar, Dims) {
    match shape.element() {
        element if element == ElementType::Token || element.is_sub_byte() => {
            (Scalar::U8, Dims::from_slice(&[shape.device_bytes()]))
        }
        element => (storage(element), interleaved_dims(shape)),
    }
}

/// The inverse of [`result`], for a value of the type that [`stored`] gives.
pub fn unpack<'g>(shape: &Shape, stored: Value<'g>) -> Tensor<'g> {
    match shape.element() {
        element if element.is_sub_byte() => {
            let count = shape.element_count();
            let fields = word_fields(stored, element.bits(), count);
            let fields = fields.unwrap_or_else(|| regroup(stored, 8, element.bits(), count));
            Tensor::real(element, fields.reshape(shape.dims()))
        }
        element => split(element, stored),
    }
}

/// The array as it lies in device memory.
pub fn result(tensor: Tensor<'_>) -> Value<'_> {
    let (bits, count) = (tensor.element.bits(), tensor.re.size());
    if tensor.element.is_sub_byte() {
        return regroup(tensor.re.reshape(&[count]), bits, 8, (count * bits).div_ceil(8));
    }
    tensor.interleaved()
}

pub fn constant<'g>(graph: &'g Builder, literal: &Literal) -> Tensor<'g> {
    let (shape, bytes) = (literal.shape(), literal.shared_bytes());
    let (element, scalar) = (shape.element(), storage(shape.element()));
    if element.is_complex() && literal.is_splat() {
        return split(element, graph.constant(scalar, bytes, &[2])).map(|part| part.spread(shape.dims()));
    }
    split(element, graph.constant(scalar, bytes, &interleaved_dims(shape)))
}

pub fn bitcast<'g>(tensor: Tensor<'g>, to: &Shape) -> Result<Tensor<'g>> {
    // The specification gives a boolean one bit.
    let width = |element: ElementType| if element == ElementType::Pred { 1 } else { element.bits() };
    let (from, element) = (tensor.element, to.element());
    if from == element {
        return Ok(tensor);
    }
    if width(from).is_multiple_of(8) && width(element).is_multiple_of(8) {
        return Ok(split(element, result(tensor).reinterpret(storage(element), &interleaved_dims(to))));
    }
    if from.is_complex() || element.is_complex() {
        return Err(Error::unimplemented(format!("a bitcast from {from} to {element} is not supported")));
    }
    let count = tensor.re.size();
    let units = if from == ElementType::Pred { tensor.re.convert(Scalar::U8) } else { tensor.re.bits() };
    let units = regroup(units.reshape(&[count]), width(from), width(element), to.element_count()).reshape(to.dims());
    Ok(Tensor::real(
        element,
        if element == ElementType::Pred { units.convert(Scalar::Pred) } else { units.bitcast(storage(element)) },
    ))
}

fn interleaved_dims(shape: &Shape) -> Dims {
    shape.dims().iter().copied().chain(shape.element().is_complex().then_some(2)).collect()
}

fn split(element: ElementType, stored: Value<'_>) -> Tensor<'_> {
    if element.is_complex() { Tensor::from_interleaved(stored) } else { Tensor::real(element, stored) }
}

/// The `count` fields of so many `bits` in a row of bytes, if they fill whole words. The fields of one word then fill a
/// vector, which takes one load and two shifts.
fn word_fields(bytes: Value<'_>, bits: usize, count: usize) -> Option<Value<'_>> {
    const WORD_BITS: usize = 32;
    let per_word = WORD_BITS / bits;
    let fills_words = count > 0 && WORD_BITS.is_multiple_of(bits) && count.is_multiple_of(per_word);
    if !fills_words || !bytes.graph.config.target.unpacks_words() {
        return None;
    }
    let dims = [count / per_word, per_word];
    let to_top = (1..=per_word).flat_map(|field| ((WORD_BITS - field * bits) as u32).to_le_bytes());
    let to_top = bytes.graph.table(Scalar::U32, to_top.collect(), &[per_word]).broadcast(&dims, &[1]);
    let words = bytes.reinterpret(Scalar::U32, &dims[..1]).broadcast(&dims, &[0]);
    Some(((words << to_top) >> (WORD_BITS - bits) as i64).convert(Scalar::U8))
}

/// Reads a row of unsigned units of `from` bits, low bits first, as `count` units of `to` bits.
fn regroup(units: Value<'_>, from: usize, to: usize, count: usize) -> Value<'_> {
    let word_bits = (1..).map(|n| n * from).find(|bits| bits.is_multiple_of(to)).expect("a common multiple");
    let word_type = if word_bits > 32 { Scalar::U64 } else { Scalar::U32 };
    let (inputs, outputs, graph) = (word_bits / from, word_bits / to, units.graph);
    let words = units.size().div_ceil(inputs);
    let units = units.pad(graph.splat(units.scalar(), 0, &[]), &[words * inputs], &[0], &[1]).reshape(&[words, inputs]);
    let shifted = |i: usize| units.pick(1, i).convert(word_type) << (i * from) as i64;
    let word = (1..inputs).fold(shifted(0), |word, i| word | shifted(i));
    let shifts = graph.iota(Scalar::I32, &[words, outputs], 1).convert(word_type) * to as i64;
    let pieces = (word.broadcast(&[words, outputs], &[0]) >> shifts) & (u64::MAX >> (64 - to)) as i64;
    let unit_type = [Scalar::U8, Scalar::U16, Scalar::U32]
        .into_iter()
        .find(|unit| unit.bits() as usize >= to)
        .unwrap_or(Scalar::U64);
    pieces.convert(unit_type).reshape(&[words * outputs]).slice(0, 0, count)
}
