//! `rng_bit_generator`, giving XLA's streams. The default algorithm is Philox.
//!
//! Both generators are from Salmon et al., "Parallel Random Numbers: As Easy as 1, 2, 3". The state is a key followed
//! by a counter.

use pjrt_core::{ElementType, Error, Result, Shape};

use super::array::{Array, index_at, position_of, with};
use super::scalar::Scalar;
use crate::fault::ensure;
use crate::ir::{RngAlgorithm, Type};

/// A state with this key, as the result of a call that is `declared` to give one.
pub(super) fn seed(key: u64, declared: &[&Type]) -> Result<Array> {
    let shape = Shape::new(ElementType::U64, [2])?;
    ensure!(declared == [&Type::Tensor(shape.clone())], "a seed is one {shape}");
    Array::from_positions(&shape, |word| Scalar::from_bits(ElementType::U64, [key.into(), 0][word]))
}

pub(super) fn generate(algorithm: RngAlgorithm, state: &Array, shape: &Shape) -> Result<Vec<Array>> {
    if state.shape.element().bits() != 64 || !matches!(state.dims(), [2 | 3]) {
        let message = format!("rng_bit_generator needs a state of 2 or 3 64-bit integers, but got {}", state.shape);
        return Err(Error::unimplemented(message));
    }
    let words = state.dims()[0];
    let key = state.at(0).bits as u64;
    // With only two words, the key doubles as the upper half of Philox's counter.
    let counter = state.at(1).bits | state.at(2 % words).bits << 64;
    let (output, blocks) = match algorithm {
        RngAlgorithm::ThreeFry => three_fry_array(key, counter as u64, shape)?,
        _ => philox_array(key, counter, shape)?,
    };
    let (mut new_state, counter) = (state.clone(), counter.wrapping_add(blocks as u128));
    new_state.set(&[1], Scalar::from_bits(state.shape.element(), counter));
    if words == 3 && algorithm != RngAlgorithm::ThreeFry {
        new_state.set(&[2], Scalar::from_bits(state.shape.element(), counter >> 64));
    }
    Ok(vec![new_state, output])
}

/// The array and the number of blocks used. Elements of up to 32 bits share a block with their neighbour along the
/// first even dimension, or else the largest.
fn three_fry_array(key: u64, counter: u64, shape: &Shape) -> Result<(Array, usize)> {
    let element = shape.element();
    let block = |number: usize| u128::from(three_fry(key, counter.wrapping_add(number as u64)));
    if element.bits() > 32 || shape.rank() == 0 {
        return Ok((Array::from_positions(shape, |i| Scalar::from_bits(element, block(i)))?, shape.element_count()));
    }
    let dims = shape.dims();
    let largest = (0..dims.len()).rev().max_by_key(|&d| dims[d]).unwrap_or(0);
    let split = dims.iter().position(|size| size % 2 == 0).unwrap_or(largest);
    let halved = with(dims, split, dims[split].div_ceil(2));
    let output = Array::from_positions(shape, |i| {
        let index = index_at(i, dims);
        let bits = block(position_of(&with(&index, split, index[split] / 2), &halved));
        Scalar::from_bits(element, bits >> (index[split] % 2 * 32))
    })?;
    Ok((output, halved.iter().product()))
}

fn philox_array(key: u64, counter: u128, shape: &Shape) -> Result<(Array, usize)> {
    let width = shape.element().bits().max(32);
    let per_block = 128 / width;
    let output = Array::from_positions(shape, |i| {
        let block = philox(key, counter.wrapping_add((i / per_block) as u128));
        Scalar::from_bits(shape.element(), block >> (i % per_block * width))
    })?;
    Ok((output, shape.element_count().div_ceil(per_block)))
}

/// Threefry-2x32 with 20 rounds.
fn three_fry(key: u64, counter: u64) -> u64 {
    const ROTATIONS: [[u32; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    let keys = [key as u32, (key >> 32) as u32, key as u32 ^ (key >> 32) as u32 ^ 0x1BD1_1BDA];
    let (mut low, mut high) = ((counter as u32).wrapping_add(keys[0]), ((counter >> 32) as u32).wrapping_add(keys[1]));
    for group in 1..=5 {
        for rotation in ROTATIONS[(group - 1) % 2] {
            low = low.wrapping_add(high);
            high = high.rotate_left(rotation) ^ low;
        }
        low = low.wrapping_add(keys[group % 3]);
        high = high.wrapping_add(keys[(group + 1) % 3]).wrapping_add(group as u32);
    }
    u64::from(low) | u64::from(high) << 32
}

/// Philox-4x32 with 10 rounds.
fn philox(key: u64, counter: u128) -> u128 {
    let mut keys = [key as u32, (key >> 32) as u32];
    let mut x = [0, 32, 64, 96].map(|shift| (counter >> shift) as u32);
    for _ in 0..10 {
        let (first, second) = (u64::from(x[0]) * 0xD251_1F53, u64::from(x[2]) * 0xCD9E_8D57);
        x = [
            (second >> 32) as u32 ^ x[1] ^ keys[0],
            second as u32,
            (first >> 32) as u32 ^ x[3] ^ keys[1],
            first as u32,
        ];
        keys = [keys[0].wrapping_add(0x9E37_79B9), keys[1].wrapping_add(0xBB67_AE85)];
    }
    x.iter().rev().fold(0, |bits, &word| bits << 32 | u128::from(word))
}
