//! Products, transforms, solvers, batch normalization and random bits.

use pjrt_core::ElementType;

use super::Tensor;
use super::elementwise::common_dims;
use crate::ir::{Convolution, DotGeneral, FftKind, OpKind, RngAlgorithm, Transposition};

impl Tensor<'_> {
    /// The matrix product as in NumPy: leading dimensions are batches and are broadcast, and either side may be a vector.
    #[track_caller]
    pub fn matmul(self, other: Self) -> Self {
        let (left, right) = (self.dims(), other.dims());
        let (Some(inner), false) = (left.len().checked_sub(1), right.is_empty()) else {
            return self.builder.fail("matmul", &[self, other], "a scalar is not a matrix");
        };
        let rows = right.len().saturating_sub(2);
        if left[inner] != right[rows] {
            let message = format!("the inner dimensions {} and {} differ", left[inner], right[rows]);
            return self.builder.fail("matmul", &[self, other], message);
        }
        if left.len() == 1 || right.len() <= 2 {
            return self.dot(other, &[(inner, rows)], &[]);
        }
        let Some(batch) = common_dims(&left[..inner - 1], &right[..rows]) else {
            return self.builder.fail("matmul", &[self, other], "the batch dimensions cannot be broadcast together");
        };
        let batching: Vec<_> = (0..batch.len()).map(|d| (d, d)).collect();
        let other = other.broadcast_to([&batch, &right[rows..]].concat());
        self.broadcast_to([&batch, &left[inner - 1..]].concat()).dot(
            other,
            &[(batch.len() + 1, batch.len())],
            &batching,
        )
    }

    /// Sums products over the `contracting` pairs of dimensions. The result has the `batching` dimensions, then the
    /// rest of this, then the rest of `other`.
    #[track_caller]
    pub fn dot(self, other: Self, contracting: &[(usize, usize)], batching: &[(usize, usize)]) -> Self {
        self.dot_general(other, DotGeneral::new(contracting, batching), self.element())
    }

    /// As [`dot`](Self::dot), with a chosen precision and result type.
    #[track_caller]
    pub fn dot_general(self, other: Self, dot: DotGeneral, result: ElementType) -> Self {
        let wanted = self.builder.tensor_type("dot_general", result, &[]);
        self.builder.emit(OpKind::DotGeneral(Box::new(dot)), &[self, other], &[wanted])
    }

    /// The general convolution. The window's sizes are taken from the kernel.
    #[track_caller]
    pub fn convolution(self, kernel: Self, mut convolution: Convolution, result: ElementType) -> Self {
        let dims = kernel.dims();
        for (window, &dimension) in convolution.window.iter_mut().zip(&convolution.kernel_spatial) {
            window.size = dims.get(dimension).copied().unwrap_or(1);
        }
        let wanted = self.builder.tensor_type("convolution", result, &[]);
        self.builder.emit(OpKind::Convolution(Box::new(convolution)), &[self, kernel], &[wanted])
    }

    /// A Fourier transform of the last dimensions, whose lengths as a signal are `lengths`.
    #[track_caller]
    pub fn fft(self, kind: FftKind, lengths: impl AsRef<[usize]>) -> Self {
        self.builder.emit(OpKind::Fft { kind, lengths: lengths.as_ref().to_vec() }, &[self], &[])
    }

    /// The lower or upper Cholesky factor of each matrix.
    #[track_caller]
    pub fn cholesky(self, lower: bool) -> Self {
        self.builder.emit(OpKind::Cholesky { lower }, &[self], &[])
    }

    /// Solves `op(self) * x = b`, or `x * op(self) = b` without `left_side`, reading one triangle of `self`.
    #[track_caller]
    pub fn triangular_solve(
        self,
        b: Self,
        left_side: bool,
        lower: bool,
        unit_diagonal: bool,
        op: Transposition,
    ) -> Self {
        self.builder.emit(OpKind::TriangularSolve { left_side, lower, unit_diagonal, transpose_a: op }, &[self, b], &[])
    }

    /// Normalizes by known statistics. `features` holds the scale, offset, mean and variance.
    #[track_caller]
    pub fn batch_norm_inference(self, features: [Self; 4], epsilon: f32, feature_index: usize) -> Self {
        self.builder.emit(
            OpKind::BatchNormInference { epsilon, feature_index },
            &[&[self][..], &features].concat(),
            &[],
        )
    }

    /// Normalizes by the batch's own statistics. Gives the output, the mean and the variance.
    #[track_caller]
    pub fn batch_norm_training(self, scale: Self, offset: Self, epsilon: f32, feature_index: usize) -> [Self; 3] {
        let kind = OpKind::BatchNormTraining { epsilon, feature_index };
        let results = self.builder.emit_many(kind, &[self, scale, offset], Vec::new(), &[], 3);
        [results[0], results[1], results[2]]
    }

    /// The gradients of the input, the scale and the offset. `features` holds the scale, mean and variance.
    #[track_caller]
    pub fn batch_norm_grad(self, features: [Self; 3], upstream: Self, epsilon: f32, feature_index: usize) -> [Self; 3] {
        let (kind, [scale, mean, variance]) = (OpKind::BatchNormGrad { epsilon, feature_index }, features);
        let results = self.builder.emit_many(kind, &[self, scale, mean, variance, upstream], Vec::new(), &[], 3);
        [results[0], results[1], results[2]]
    }

    /// From this state, two or three `ui64`, gives the next state and an array of random bits.
    #[track_caller]
    pub fn random_bits(self, algorithm: RngAlgorithm, element: ElementType, dims: impl AsRef<[usize]>) -> (Self, Self) {
        let wanted = [self.value_type(), self.builder.tensor_type("random_bits", element, dims.as_ref())];
        let results = self.builder.emit_many(OpKind::RngBitGenerator { algorithm }, &[self], Vec::new(), &wanted, 2);
        (results[0], results[1])
    }
}
