//! The fast Fourier transform as a library op.

use pjrt_scalar::Scalar;

use super::description::{ArrayType, Description};

/// The operations of a complex transform of length `n`, in units of `n log₂ n`. A real one takes half.
const OPERATIONS: f64 = 5.0;

/// The forward transform along the middle dimension of `[outer, length, inner]`.
///
/// A complex array is its real parts, then its imaginary parts. The first input is `[length, 2]`: the two parts of
/// `exp(-2πi × k / length)` for each `k`. The signal follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fft {
    /// `F32` or `F64`.
    pub scalar: Scalar,
    /// `[outer, length, inner]`.
    pub extents: [usize; 3],
    /// Which of its input and output is real.
    pub sides: FftSides,
}

/// Opposite a real side, the complex one has only `length / 2 + 1` rows, which the other rows mirror.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum FftSides {
    Complex,
    RealInput,
    RealOutput,
}

impl Fft {
    pub(super) fn describe(&self) -> Description {
        let [outer, length, inner] = self.extents;
        let whole = ArrayType::new(self.scalar, &self.extents);
        let half = ArrayType::new(self.scalar, &[outer, length / 2 + 1, inner]);
        let (mut inputs, outputs) = match self.sides {
            FftSides::Complex => (vec![whole.clone(); 2], vec![whole; 2]),
            FftSides::RealInput => (vec![whole], vec![half; 2]),
            FftSides::RealOutput => (vec![half; 2], vec![whole]),
        };
        inputs.insert(0, ArrayType::new(self.scalar, &[length, 2]));

        let is_complex = self.sides == FftSides::Complex;
        let operations = OPERATIONS * outer as f64 * inner as f64 * length as f64 * (length as f64).log2();
        Description {
            title: format!("{}fft {:?}", if is_complex { "" } else { "real " }, self.extents),
            inputs,
            outputs,
            operations: if is_complex { operations } else { operations / 2.0 },
        }
    }
}
