//! How an algorithm walks along a matrix: in panels, each of which it walks in narrower ones.
//!
//! A loop's arrays have fixed shapes, so its trips work on some elements that are masked. A long walk is cut into
//! a few loops, each with shapes of its own, which bounds both that waste and the size of the code.

use pjrt_core::Result;

use crate::graph::Value;
use crate::lower::tensor::{self, Tensor};

/// A loop over `count` panels of one `width`.
#[derive(Clone, Copy)]
pub struct Run {
    pub start: usize,
    pub width: usize,
    count: usize,
}

/// Covers `0..length` with panels that are narrower than it, unless it is 1.
pub fn runs(length: usize) -> Vec<Run> {
    let (width, loops) = match length {
        ..=32 => (1, 1),
        33..=384 => (16, 1),
        _ => (128, 4),
    };
    let panels = length / width;
    let boundary = |i: usize| panels * i / loops;
    let whole = (0..loops).map(|i| Run { start: boundary(i) * width, width, count: boundary(i + 1) - boundary(i) });
    let rest = Run { start: panels * width, width: length % width, count: 1 };
    whole.chain([rest]).filter(|run| run.count * run.width > 0).collect()
}

impl Run {
    /// Where the last panel starts.
    pub fn last(self) -> usize {
        self.start + (self.count - 1) * self.width
    }

    /// Passes `state` through `step`, with the start of each panel in turn.
    pub fn each<'g, const N: usize>(
        self,
        state: [Tensor<'g>; N],
        step: impl FnOnce(Value<'g>, [Tensor<'g>; N]) -> Result<[Tensor<'g>; N]>,
    ) -> Result<[Tensor<'g>; N]> {
        repeat(self.count, state, |trip, state| step(trip * self.width as i64 + self.start as i64, state))
    }
}

/// Passes `state` through `step`, with the numbers below `count` in turn.
pub fn repeat<'g, const N: usize>(
    count: usize,
    state: [Tensor<'g>; N],
    step: impl FnOnce(Value<'g>, [Tensor<'g>; N]) -> Result<[Tensor<'g>; N]>,
) -> Result<[Tensor<'g>; N]> {
    if count == 1 {
        return step(state[0].position(0), state);
    }
    let body = |trip, parts: &[Value<'g>]| Ok(tensor::parts(&step(trip, assemble(state, parts))?));
    Ok(assemble(state, &state[0].re.graph.counted_loop(count, &tensor::parts(&state), body)?))
}

/// Tensors like `examples`, made of the first of `parts`.
pub fn assemble<'g, const N: usize>(examples: [Tensor<'g>; N], parts: &[Value<'g>]) -> [Tensor<'g>; N] {
    let tensors = tensor::assemble_like(&examples, parts);
    std::array::from_fn(|i| tensors[i])
}
