//! Dense linear algebra with LAPACK's conventions, for `f32`, `f64` and their complex types.
//!
//! ```
//! use pjrt_linalg::{Lapack, Serial, Triangle};
//!
//! let lapack = Lapack::<f64>::new(pjrt_simd::Isa::available()[0], &Serial);
//! let mut a = [4.0, 2.0, 2.0, 10.0];
//! let info = lapack.potrf(Triangle::Lower, 2, &mut a)?;
//! assert_eq!((info, a), (0, [2.0, 1.0, 2.0, 3.0]));
//! # Ok::<(), pjrt_linalg::Error>(())
//! ```
//!
//! The routines are the methods of [`Lapack`]. Each has the name of LAPACK's real routine, and serves the complex types
//! too: `syevd` is also `heevd`.
//!
//! - **A matrix is a column-major slice** with no gaps. Pivots and other indices count from 1, as in LAPACK.
//! - **A numerical failure is `Ok(info)`** with `info > 0`. An [`Error`] leaves the outputs unspecified.
//! - **NaN and infinity** make `potrf` fail. The eigenvalue, Schur and singular value routines fail at once, and fill
//!   their results with NaN. The other routines do not iterate, and carry them through their arithmetic.
//! - **Results have the same bits for any number of [`Threads`].** They differ between instruction sets.
//! - **Each thread keeps some megabytes of scratch** until it ends, so a batch allocates only for its first matrices.
//!
//! # Methods
//!
//! | Routine | Method |
//! |---|---|
//! | `potrf`, `trsm`, `getrf` | Recursive halving, with matmuls between the halves |
//! | `geqrf`, `geqp3`, `orgqr`, `ormqr`, `gehrd`, `sytrd` | Blocked Householder reflectors |
//! | `syevd`, `gesdd` | Two diagonals, then divide and conquer; without vectors, QR iteration or bisection |
//! | `gees`, `geev` | The multishift QR algorithm with aggressive early deflation |
//!
//! Matmuls use the micro-kernel of `pjrt-simd`. The other inner loops are in `kernels`, which with the matrix view and
//! the scratch buffers holds all the `unsafe` code.
//!
//! # Why not `faer`
//!
//! Nothing is taken from it. Its cost would do: version 0.24 took 2.6 CPU-minutes and 5 MB for Cholesky, `eigh`, SVD
//! and `eig` in four types. But on one AVX2 core, in `f64` with 30 to 500 rows, it ran those at 0.6 to 1.2 of the speed
//! of OpenBLAS (1.8 for eigenvalues alone at 100 rows), and slower than this crate at every size. It also cannot use
//! the caller's threads, be stopped or be given an instruction set, its Schur form is private, and its reflectors and
//! singular LU factors are not LAPACK's.
//!
//! This crate serves `pjrt-cpu`, and changes with it: it is not a stable interface.

mod balance;
mod cholesky;
mod context;
mod eig;
mod element;
mod gtsv;
mod hessenberg;
mod householder;
mod kernels;
mod lapack;
mod lu;
mod matmul;
mod matrix;
mod pivoted_qr;
mod qr;
mod scaling;
mod schur;
mod scratch;
mod spectral;
mod trsm;

use std::fmt;

use context::Context;
pub use context::{Serial, Threads};
pub use element::{Element, Real};
pub use lapack::{Lapack, Precision};
pub use num_complex::Complex;
pub use spectral::SingularVectors;

/// Why a routine did not finish.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// Scratch memory could not be allocated.
    OutOfMemory {
        /// The size of the allocation that failed.
        bytes: usize,
    },
    /// [`Threads::is_stopped`] returned true.
    Stopped,
    /// The dimensions do not suit the routine, or a slice does not have the length that they imply.
    Shape,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OutOfMemory { bytes } => write!(f, "cannot allocate {bytes} bytes of scratch for linear algebra"),
            Self::Stopped => f.write_str("the launch was stopped"),
            Self::Shape => f.write_str("the operands of a linear algebra routine do not have the shapes that it needs"),
        }
    }
}

impl std::error::Error for Error {}

/// The result of a routine.
pub type Result<T = ()> = std::result::Result<T, Error>;

/// The half of a matrix that is read or written, with the diagonal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Triangle {
    Lower,
    Upper,
}

/// The side from which a matrix is applied to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Side {
    Left,
    Right,
}

/// How a matrix is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transpose {
    /// As it is.
    No,
    /// Transposed.
    Yes,
    /// Transposed and conjugated.
    Adjoint,
}

/// The diagonal of a triangular matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Diagonal {
    /// It is read.
    NonUnit,
    /// It is taken to be all ones.
    Unit,
}
