//! Whether an algorithm's ReLU keeps a NaN, as StableHLO's `maximum` does. NVIDIA does not say, so each is tried once.

use pjrt_compiler::plan::Scalar;
use pjrt_core::{DevicePtr, Error, Result};

use super::WORKSPACE_BYTES;
use crate::driver::{Allocation, Bound, Space, Stream, StreamRef};
use crate::render::{ALIGNMENT, Gemm, Matrix};

const SIDE: usize = 128;
/// Room for a matrix of the widest type, and so also for a bias.
const SMALL_MATRIX_BYTES: usize = SIDE * SIDE * size_of::<f32>();
const SMALL: Room = Room { operand: SMALL_MATRIX_BYTES, result: SMALL_MATRIX_BYTES, workspace: 4 << 20 };

/// Does a matmul, given the addresses of the three matrices and the bias, and a workspace with its size. Gives false
/// if it declines to.
pub(super) trait Multiply: Fn(StreamRef, &Gemm, [DevicePtr; 4], (DevicePtr, usize)) -> Result<bool> {}

impl<F: Fn(StreamRef, &Gemm, [DevicePtr; 4], (DevicePtr, usize)) -> Result<bool>> Multiply for F {}

/// The bytes of each part of a trial's memory. One array of NaNs is both operands and the bias.
#[derive(Clone, Copy)]
struct Room {
    operand: usize,
    result: usize,
    workspace: usize,
}

impl Room {
    fn of(gemm: &Gemm) -> Self {
        let bytes = |matrix: &Matrix, rows: i32, columns: i32| {
            let stored_columns = if matrix.is_transposed { rows } else { columns };
            (matrix.leading as usize * stored_columns as usize * matrix.scalar.bytes()).next_multiple_of(ALIGNMENT)
        };
        let bias = (gemm.m as usize * size_of::<f32>()).next_multiple_of(ALIGNMENT);
        let operand = bytes(&gemm.a, gemm.m, gemm.k).max(bytes(&gemm.b, gemm.k, gemm.n)).max(bias);
        Self { operand, result: bytes(&gemm.c, gemm.m, gemm.n), workspace: WORKSPACE_BYTES }
    }

    fn allocate(self, bound: &Bound) -> Result<(Self, Allocation)> {
        Allocation::new(bound, Space::Device, self.operand + self.result + self.workspace).map(|memory| (self, memory))
    }
}

/// A stream and memory of its own, so that trying waits for no other work. Freeing the memory might, so it is kept.
pub(super) struct Probe {
    stream: Stream,
    small: (Room, Allocation),
    answer: Allocation,
}

impl Probe {
    pub fn new(bound: &Bound) -> Result<Self> {
        Ok(Self {
            stream: Stream::new(bound)?,
            small: SMALL.allocate(bound)?,
            answer: Allocation::new(bound, Space::Pinned, size_of::<u32>())?,
        })
    }

    /// Tries a small matmul like `gemm`. An algorithm need not take any but the one that it was chosen for, so if
    /// that fails, it tries `gemm`'s own sizes in memory that it borrows. False if neither runs.
    pub fn keeps_nan(&self, bound: &Bound, gemm: &Gemm, multiply: impl Multiply) -> bool {
        let square = |matrix: &Matrix| Matrix { leading: SIDE as i32, ..matrix.clone() };
        let (side, [a, b, c]) = (SIDE as i32, [&gemm.a, &gemm.b, &gemm.c].map(square));
        let small = Gemm { m: side, n: side, k: side, a, b, c, ..gemm.clone() };
        let tried = self.trial(bound, &small, &self.small, &multiply);
        tried.or_else(|_| self.trial(bound, gemm, &Room::of(gemm).allocate(bound)?, &multiply)).unwrap_or(false)
    }

    /// Whether a product of NaNs alone gives one. `room` must be enough for `gemm`.
    fn trial(
        &self,
        bound: &Bound,
        gemm: &Gemm,
        (room, memory): &(Room, Allocation),
        multiply: &impl Multiply,
    ) -> Result<bool> {
        let [nans, result, workspace] =
            [0, room.operand, room.operand + room.result].map(|at| memory.address().byte_add(at));
        let stream = self.stream.on(bound);
        // SAFETY: all of it lies in the probe's own memory, and the stream is drained before that is read or freed.
        let word = unsafe {
            // Every float whose bits are all set is a NaN.
            let enqueued = (stream.fill_words(nans, u32::MAX, room.operand / size_of::<u32>()))
                .and_then(|()| multiply(stream, gemm, [nans, nans, result, nans], (workspace, room.workspace)))
                .and_then(|has_run| match has_run {
                    true => stream.copy(result, self.answer.address(), size_of::<u32>()),
                    false => Err(Error::unimplemented("the algorithm declines the product")),
                });
            stream.drain().and(enqueued)?;
            self.answer.address().as_ptr().cast::<u32>().read()
        };
        // A narrow element is the word's low half.
        let (first, infinity) = match gemm.c.scalar {
            Scalar::F32 => (word, f32::INFINITY.to_bits()),
            Scalar::F16 => (word << 16, 0x7c00_0000),
            _ => (word << 16, f32::INFINITY.to_bits()),
        };
        Ok(first & (u32::MAX >> 1) > infinity)
    }
}
