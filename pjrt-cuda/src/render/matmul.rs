//! Matmuls as calls of cuBLAS.
//!
//! cuBLAS is column-major, and a row-major matrix read that way is its transpose. So it is asked for `outᵀ = rhsᵀ lhsᵀ`.

use pjrt_compiler::plan::{Array, Matmul, MatmulAxis, Place, Scalar};

use pjrt_core::Result;

use super::{Command, Renderer, loops};
use crate::epilogue::BiasAndRelu;

/// Up to this many multiplications in all, or in each matrix of a batch, a kernel of our own is as fast, and spares
/// the time that cuBLAS takes to start.
const SMALL_PRODUCT: usize = 1 << 15;
const SMALL_MATRIX: usize = 1 << 9;
/// Below this many multiplications in each matrix, tensor cores gain nothing for the bits that TF32 loses.
const LEAST_TF32_WORK: usize = 1 << 21;

/// `c = op(a) op(b)` for each of `batch` column-major matrices, where `c` is `m` by `n`.
#[derive(Clone, Debug)]
pub(crate) struct Gemm {
    pub m: i32,
    pub n: i32,
    pub k: i32,
    pub batch: i32,
    pub a: Matrix,
    pub b: Matrix,
    pub c: Matrix,
    pub epilogue: Option<Epilogue>,
    /// Whether `f32` operands may be rounded to TF32.
    pub may_round: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Epilogue {
    /// One `f32` for each row of `c`.
    pub bias: Option<Place>,
    pub relu: bool,
    /// What does it after the matmul, should cuBLASLt decline to.
    pub apart: Vec<Command>,
}

#[derive(Clone, Debug)]
pub(crate) struct Matrix {
    pub place: Place,
    pub offset_bytes: usize,
    pub scalar: Scalar,
    pub is_transposed: bool,
    /// The elements from one stored column to the next.
    pub leading: i32,
    /// The elements from one matrix of the batch to the next.
    pub batch_stride: i64,
}

impl Gemm {
    pub fn bias(&self) -> Option<Place> {
        self.epilogue.as_ref()?.bias
    }

    pub fn places(&self) -> Vec<Place> {
        [self.a.place, self.b.place, self.c.place].into_iter().chain(self.bias()).collect()
    }
}

/// An extent and its stride.
type Side = (usize, i64);

impl Renderer<'_> {
    /// Nothing if the matmul is small, a stride is negative or a size is beyond an `int`.
    pub(super) fn gemm(&mut self, matmul: &Matmul) -> Result<Option<Gemm>> {
        // The kernel that stands in for cuBLAS runs any matmul of a plan.
        let Some(extra) = BiasAndRelu::of(matmul) else { return Ok(None) };
        let Some(mut gemm) = self.without_epilogue(matmul) else { return Ok(None) };
        if extra.needs_cublaslt() {
            let first_command = self.commands.len();
            self.kernel(&loops::epilogue(matmul))?;
            gemm.epilogue = Some(Epilogue {
                bias: extra.bias.map(|bias| self.place(bias)),
                relu: extra.relu,
                apart: self.commands.split_off(first_command),
            });
        }
        Ok(Some(gemm))
    }

    fn without_epilogue(&self, matmul: &Matmul) -> Option<Gemm> {
        if matmul.starts != [None; 2] || matmul.lhs.scalar != matmul.rhs.scalar {
            return None;
        }
        let only = |axes: &[MatmulAxis]| match axes {
            [] => Some(MatmulAxis { extent: 1, lhs: 0, rhs: 0, out: 0 }),
            [axis] => Some(*axis),
            _ => None,
        };
        let (batch, m, n, k) = (only(&matmul.batch)?, only(&matmul.m)?, only(&matmul.n)?, only(&matmul.k)?);
        let [lhs_offset, rhs_offset] = matmul.offsets;
        let c = self.matrix(matmul.out, 0, (n.extent, n.out), (m.extent, m.out), batch.out)?;
        let work = m.extent.saturating_mul(n.extent).saturating_mul(k.extent);
        if work <= SMALL_MATRIX || work.saturating_mul(batch.extent) <= SMALL_PRODUCT {
            return None;
        }
        Some(Gemm {
            m: n.extent.try_into().ok()?,
            n: m.extent.try_into().ok()?,
            k: k.extent.try_into().ok()?,
            batch: batch.extent.try_into().ok()?,
            a: self.matrix(matmul.rhs, rhs_offset, (n.extent, n.rhs), (k.extent, k.rhs), batch.rhs)?,
            b: self.matrix(matmul.lhs, lhs_offset, (k.extent, k.lhs), (m.extent, m.lhs), batch.lhs)?,
            c: (!c.is_transposed).then_some(c)?,
            epilogue: None,
            may_round: !matmul.full_precision && work >= LEAST_TF32_WORK,
        })
    }

    fn matrix(&self, array: Array, offset: usize, rows: Side, columns: Side, batch_stride: i64) -> Option<Matrix> {
        // The stride of an axis of extent 1 means nothing, but cuBLAS checks it all the same.
        let leading = |(length, step): Side, (count, stride): Side| {
            let leading = if count == 1 { i64::try_from(length).ok()? } else { stride };
            let fits = (length == 1 || step == 1) && usize::try_from(leading).ok()? >= length;
            i32::try_from(leading).ok().filter(|_| fits)
        };
        let plain = leading(rows, columns).map(|leading| (false, leading));
        let (is_transposed, leading) = plain.or_else(|| Some((true, leading(columns, rows)?)))?;
        let (place, scalar) = (self.place(array.buffer), array.scalar);
        let matrix =
            Matrix { place, offset_bytes: offset * scalar.bytes(), scalar, is_transposed, leading, batch_stride };
        (batch_stride >= 0).then_some(matrix)
    }
}
