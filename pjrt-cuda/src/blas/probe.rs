//! Whether an algorithm's ReLU keeps a NaN, as StableHLO's `maximum` does. NVIDIA does not say, so each is tried once.

use pjrt_compiler::plan::Scalar;
use pjrt_core::{DevicePtr, Result};

use crate::driver::{Allocation, Bound, Space, Stream, StreamRef};
use crate::render::{Gemm, Matrix};

const SIDE: usize = 128;
/// Room for a matrix of the widest type, and so also for a bias.
const MATRIX_BYTES: usize = SIDE * SIDE * size_of::<f32>();
const WORKSPACE_BYTES: usize = 4 << 20;

/// A stream and memory of its own, so that trying waits for no other work. Freeing the memory might, so it is kept.
pub(super) struct Probe {
    stream: Stream,
    /// An operand, a result and the workspace.
    memory: Allocation,
    answer: Allocation,
}

impl Probe {
    pub fn new(bound: &Bound) -> Result<Self> {
        Ok(Self {
            stream: Stream::new(bound)?,
            memory: Allocation::new(bound, Space::Device, 2 * MATRIX_BYTES + WORKSPACE_BYTES)?,
            answer: Allocation::new(bound, Space::Pinned, size_of::<u32>())?,
        })
    }

    /// Has `multiply` do a small product like `gemm`, of NaNs alone. It is given the addresses of the three matrices
    /// and the bias, and a workspace with its size.
    pub fn keeps_nan(
        &self,
        bound: &Bound,
        gemm: &Gemm,
        multiply: impl FnOnce(StreamRef, &Gemm, [DevicePtr; 4], (DevicePtr, usize)) -> Result<()>,
    ) -> Result<bool> {
        let square = |matrix: &Matrix| Matrix { leading: SIDE as i32, ..matrix.clone() };
        let (side, [a, b, c]) = (SIDE as i32, [&gemm.a, &gemm.b, &gemm.c].map(square));
        let small = Gemm { m: side, n: side, k: side, a, b, c, ..gemm.clone() };
        let [nans, result, workspace] = [0, 1, 2].map(|index| self.memory.address().byte_add(index * MATRIX_BYTES));
        let stream = self.stream.on(bound);
        // SAFETY: all of it lies in the probe's own memory, and the stream is drained before that is read or freed.
        let word = unsafe {
            // Every float whose bits are all set is a NaN.
            let enqueued = (stream.fill_words(nans, u32::MAX, MATRIX_BYTES / size_of::<u32>()))
                .and_then(|()| multiply(stream, &small, [nans, nans, result, nans], (workspace, WORKSPACE_BYTES)))
                .and_then(|()| stream.copy(result, self.answer.address(), size_of::<u32>()));
            stream.drain().and(enqueued)?;
            self.answer.address().as_ptr().cast::<u32>().read()
        };
        let infinity = match gemm.c.scalar {
            Scalar::F16 => 0x7c00_0000,
            _ => f32::INFINITY.to_bits(),
        };
        // The word's high half is the start of an `f32`, or a whole narrow element.
        let first = if gemm.c.scalar == Scalar::F32 { word } else { word & 0xffff_0000 };
        Ok(first & (u32::MAX >> 1) > infinity)
    }
}
