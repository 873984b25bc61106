//! Random bits, from the generators in Salmon et al., "Parallel Random Numbers: As Easy as 1, 2, 3". The streams are
//! XLA's, and the default algorithm is Philox.

use pjrt_core::{ElementType, Shape};
use pjrt_stablehlo::ir::RngAlgorithm;

use super::tensor::{Tensor, storage};
use crate::graph::{Builder, Dims, Value, size_of};
use crate::plan::{EffectKind, Scalar};

/// A state that is new each time the program gets here.
pub fn fresh_seed(graph: &Builder) -> Tensor<'_> {
    Tensor::real(ElementType::U64, graph.effect(EffectKind::Seed, &[], vec![(Scalar::U64, Dims::from_slice(&[2]))])[0])
}

/// The next state and the bits. A state is a key followed by a counter.
pub fn bit_generator<'g>(algorithm: RngAlgorithm, state: Tensor<'g>, shape: &Shape) -> Vec<Tensor<'g>> {
    let mut words: Vec<_> = (0..state.re.size()).map(|i| state.re.pick(0, i)).collect();
    let (element, counter) = (shape.element(), words[1]);
    let (bits, blocks) = match algorithm {
        RngAlgorithm::ThreeFry => three_fry_array(words[0], counter, shape.dims(), element.bits() > 32),
        // With only two words, the key doubles as the upper half of the counter.
        _ => philox_array(words[0], [counter, words[2 % words.len()]], shape.dims(), element.bits() > 32),
    };
    words[1] = counter + blocks as i64;
    if let [_, low, high] = &mut words[..] {
        *high = *high + low.lt(counter).convert(Scalar::U64);
    }
    let (stored, mask) = (storage(element), u64::MAX >> (64 - element.bits()));
    let output = (bits & mask as i64).convert(stored.unsigned()).bitcast(stored);
    vec![Tensor::real(state.element, Value::stack(&words)), Tensor::real(element, output)]
}

fn halves(word: Value<'_>) -> [Value<'_>; 2] {
    [word, word >> 32].map(|half| half.convert(Scalar::U32))
}

fn join<'g>(low: Value<'g>, high: Value<'g>) -> Value<'g> {
    low.convert(Scalar::U64) | (high.convert(Scalar::U64) << 32)
}

fn count_from<'g>(first: Value<'g>, count: usize) -> Value<'g> {
    first.graph.iota(Scalar::I64, &[count], 0).bits() + first
}

/// The array and the number of blocks used. Elements of up to 32 bits share a block with their neighbour along the
/// first even dimension, or else the largest.
fn three_fry_array<'g>(key: Value<'g>, counter: Value<'g>, dims: &[usize], is_wide: bool) -> (Value<'g>, usize) {
    let largest = (0..dims.len()).rev().max_by_key(|&d| dims[d]);
    let Some(split) = dims.iter().position(|size| size % 2 == 0).or(largest).filter(|_| !is_wide) else {
        let [low, high] = three_fry(key, count_from(counter, size_of(dims)));
        return (join(low, high).reshape(dims), size_of(dims));
    };
    let (mut paired, mut even) = (Dims::from_slice(dims), Dims::from_slice(dims));
    paired[split] = dims[split].div_ceil(2);
    even[split] = 2 * paired[split];
    paired.insert(split + 1, 1);
    let pair = three_fry(key, count_from(counter, size_of(&paired))).map(|half| half.reshape(&paired));
    (Value::concatenate(&pair, split + 1).reshape(&even).slice(split, 0, dims[split]), size_of(&paired))
}

fn philox_array<'g>(key: Value<'g>, counter: [Value<'g>; 2], dims: &[usize], is_wide: bool) -> (Value<'g>, usize) {
    let (count, per_block) = (size_of(dims), if is_wide { 2 } else { 4 });
    let blocks = count.div_ceil(per_block);
    let low = count_from(counter[0], blocks);
    let high = low.lt(counter[0]).convert(Scalar::U64) + counter[1];
    let x = philox(halves(key), [halves(low), halves(high)]);
    let words = if is_wide { Value::stack(&[join(x[0], x[1]), join(x[2], x[3])]) } else { Value::stack(&x) };
    (words.reshape(&[blocks * per_block]).slice(0, 0, count).reshape(dims), blocks)
}

/// Threefry-2x32 with 20 rounds.
fn three_fry<'g>(key: Value<'g>, counter: Value<'g>) -> [Value<'g>; 2] {
    const ROTATIONS: [[i64; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    let ([first, second], [low, high]) = (halves(key), halves(counter));
    let keys = [first, second, first ^ second ^ 0x1BD1_1BDA];
    let (mut low, mut high) = (low + first, high + second);
    for group in 1..=5 {
        for rotation in ROTATIONS[(group - 1) % 2] {
            low = low + high;
            high = ((high << rotation) | (high >> (32 - rotation))) ^ low;
        }
        (low, high) = (low + keys[group % 3], high + (keys[(group + 1) % 3] + group as i64));
    }
    [low, high]
}

/// Philox-4x32 with 10 rounds.
fn philox<'g>(mut keys: [Value<'g>; 2], [[a, b], [c, d]]: [[Value<'g>; 2]; 2]) -> [Value<'g>; 4] {
    (0..10).fold([a, b, c, d], |x, _| {
        let first = halves(x[0].convert(Scalar::U64) * 0xD251_1F53);
        let second = halves(x[2].convert(Scalar::U64) * 0xCD9E_8D57);
        let next = [second[1] ^ x[1] ^ keys[0], second[0], first[1] ^ x[3] ^ keys[1], first[0]];
        keys = [keys[0] + 0x9E37_79B9, keys[1] + 0xBB67_AE85];
        next
    })
}
