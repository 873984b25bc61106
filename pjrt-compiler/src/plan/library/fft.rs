//! The fast Fourier transform as a library op.

use pjrt_scalar::Scalar;
pub use pjrt_stablehlo::ir::FftKind;

use super::description::{ArrayType, Description};

/// The operations of a complex transform of length `n`, in units of `n log₂ n`. A real one takes half.
const OPERATIONS: f64 = 5.0;

/// The transform along the middle dimension of `[outer, length, inner]`.
///
/// A complex array has a last dimension of 2, for the parts. The first input is `[length, 2]`: `exp(-2πi × k / length)`
/// for each `k`. The second is the signal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fft {
    /// `F32` or `F64`.
    pub scalar: Scalar,
    /// `[outer, length, inner]`. With a real side, `inner` is 1.
    pub extents: [usize; 3],
    /// An inverse divides by the length. Opposite a real side lie only `length / 2 + 1` rows, which the others mirror.
    pub kind: FftKind,
}

impl Fft {
    /// Whether its input or its output is real.
    pub fn has_real_side(&self) -> bool {
        matches!(self.kind, FftKind::Rfft | FftKind::Irfft)
    }

    pub(super) fn describe(&self) -> Description {
        let [outer, length, inner] = self.extents;
        let real = ArrayType::new(self.scalar, &self.extents);
        let complex = ArrayType::new(self.scalar, &[outer, length, inner, 2]);
        let half = ArrayType::new(self.scalar, &[outer, length / 2 + 1, inner, 2]);
        let (name, input, output) = match self.kind {
            FftKind::Fft => ("fft", complex.clone(), complex),
            FftKind::Ifft => ("inverse fft", complex.clone(), complex),
            FftKind::Rfft => ("real fft", real, half),
            FftKind::Irfft => ("inverse real fft", half, real),
        };
        let operations = OPERATIONS * outer as f64 * inner as f64 * length as f64 * (length as f64).log2();
        Description {
            title: format!("{name} {:?}", self.extents),
            inputs: vec![ArrayType::new(self.scalar, &[length, 2]), input],
            outputs: vec![output],
            operations: if self.has_real_side() { operations / 2.0 } else { operations },
        }
    }
}
