//! The routines that do not iterate. Each has a function for each type, and counts its workspace in elements.

use std::ffi::c_int;

use cudarc::cusolver::sys::{
    self, cuComplex, cuDoubleComplex, cublasFillMode_t as Fill, cublasOperation_t as Operation,
    cublasSideMode_t as SideMode, cusolverDnHandle_t as Solver, cusolverStatus_t as Code,
};
use num_traits::Float;
use pjrt_linalg::{Complex, Element, Precision, Side, Transpose};

use super::handle::{INVALID, is_finite, require_safe_squares, stream_of, submit, triangle};
use crate::dense::{Array, job, lapack};
use crate::driver::Operand;
use crate::{Status, put};

/// What every routine asks for.
fn workspace_elements(m: c_int, n: c_int) -> c_int {
    m * n + 3
}

/// # Safety
/// `out` is writable.
unsafe fn put_size(solver: Solver, m: c_int, n: c_int, out: *mut c_int) -> Status<(), Code> {
    stream_of(solver)?;
    // SAFETY: the caller's promise.
    unsafe { put(out, workspace_elements(m, n)) }
}

fn workspace<T>(address: *mut T, elements: c_int, m: c_int, n: c_int) -> Status<Operand, Code> {
    if elements < workspace_elements(m, n) {
        return Err(INVALID);
    }
    Ok(Array::<T>::vector(address, elements as usize).written())
}

fn info(address: *mut c_int) -> Operand {
    Array::<c_int>::vector(address, 1).written()
}

/// A failure leaves garbage behind its step, and one that a NaN causes is not reported.
fn potrf<T: Precision>(fill: pjrt_linalg::Triangle, n: usize, a: &mut [T]) -> pjrt_linalg::Result<c_int> {
    let was_finite = is_finite(a);
    let step = lapack::<T>().potrf(fill, n, a)?;
    if step > 0 {
        for index in step as usize - 1..n {
            a[index * n + index] = if was_finite { T::one() } else { T::from_real(Float::nan()) };
        }
    }
    Ok(if was_finite { step } else { 0 })
}

macro_rules! routines {
    ($(
        $foreign:ty, $element:ty, $real:ty:
        $potrf:ident $potrf_size:ident $getrf:ident $getrf_size:ident $geqrf:ident $geqrf_size:ident
        $orgqr:ident $orgqr_size:ident $ormqr:ident $ormqr_size:ident $sytrd:ident $sytrd_size:ident;
    )*) => {export! { sys; $(
        fn $potrf_size(solver: Solver, _fill: Fill, n: c_int, _a: *mut $foreign, _leading: c_int, out: *mut c_int) {
            put_size(solver, n, n, out)
        }
        fn $potrf(
            solver: Solver, fill: Fill, n: c_int, a: *mut $foreign, leading: c_int,
            work: *mut $foreign, elements: c_int, status: *mut c_int,
        ) {
            let fill = triangle(fill)?;
            let a = Array::<$element>::matrix(a, n, n, leading).ok_or(INVALID)?;
            submit(solver, job(vec![a.written(), info(status), workspace(work, elements, n, n)?], move |arrays| {
                let step = potrf::<$element>(fill, a.rows, arrays.next())?;
                arrays.next()[0] = step;
                Ok(())
            }))
        }

        fn $getrf_size(solver: Solver, m: c_int, n: c_int, _a: *mut $foreign, _leading: c_int, out: *mut c_int) {
            put_size(solver, m, n, out)
        }
        fn $getrf(
            solver: Solver, m: c_int, n: c_int, a: *mut $foreign, leading: c_int,
            work: *mut $foreign, pivots: *mut c_int, status: *mut c_int,
        ) {
            let a = Array::<$element>::matrix(a, m, n, leading).ok_or(INVALID)?;
            let pivots = Array::<c_int>::vector(pivots, a.rows.min(a.columns));
            let work = workspace(work, workspace_elements(m, n), m, n)?;
            submit(solver, job(vec![a.written(), pivots.written(), info(status), work], move |arrays| {
                let step = lapack::<$element>().getrf(a.rows, a.columns, arrays.next(), arrays.next())?;
                arrays.next()[0] = step;
                Ok(())
            }))
        }

        fn $geqrf_size(solver: Solver, m: c_int, n: c_int, _a: *mut $foreign, _leading: c_int, out: *mut c_int) {
            put_size(solver, m, n, out)
        }
        fn $geqrf(
            solver: Solver, m: c_int, n: c_int, a: *mut $foreign, leading: c_int, scales: *mut $foreign,
            work: *mut $foreign, elements: c_int, status: *mut c_int,
        ) {
            let a = Array::<$element>::matrix(a, m, n, leading).ok_or(INVALID)?;
            let scales = Array::<$element>::vector(scales, a.rows.min(a.columns));
            let operands = vec![a.written(), scales.written(), info(status), workspace(work, elements, m, n)?];
            submit(solver, job(operands, move |arrays| {
                let matrix = arrays.next::<$element>();
                matrix.chunks(a.rows).for_each(require_safe_squares);
                lapack().geqrf(a.rows, a.columns, matrix, arrays.next())
            }))
        }

        fn $orgqr_size(
            solver: Solver, m: c_int, n: c_int, _k: c_int, _a: *const $foreign, _leading: c_int,
            _scales: *const $foreign, out: *mut c_int,
        ) {
            put_size(solver, m, n, out)
        }
        fn $orgqr(
            solver: Solver, m: c_int, n: c_int, k: c_int, a: *mut $foreign, leading: c_int, scales: *const $foreign,
            work: *mut $foreign, elements: c_int, status: *mut c_int,
        ) {
            let a = Array::<$element>::matrix(a, m, n, leading).filter(|_| m >= n && n >= k && k >= 0).ok_or(INVALID)?;
            let scales = Array::<$element>::vector(scales, k as usize);
            let operands = vec![a.written(), scales.read(), info(status), workspace(work, elements, m, n)?];
            submit(solver, job(operands, move |arrays| {
                lapack::<$element>().orgqr(a.rows, a.columns, arrays.next(), arrays.next())
            }))
        }

        fn $ormqr_size(
            solver: Solver, _side: SideMode, _operation: Operation, m: c_int, n: c_int, _k: c_int,
            _a: *const $foreign, _a_leading: c_int, _scales: *const $foreign, _c: *const $foreign, _c_leading: c_int,
            out: *mut c_int,
        ) {
            put_size(solver, m, n, out)
        }
        fn $ormqr(
            solver: Solver, side: SideMode, operation: Operation, m: c_int, n: c_int, k: c_int,
            a: *const $foreign, a_leading: c_int, scales: *const $foreign, c: *mut $foreign, c_leading: c_int,
            work: *mut $foreign, elements: c_int, status: *mut c_int,
        ) {
            let (side, order) = if side == SideMode::CUBLAS_SIDE_LEFT { (Side::Left, m) } else { (Side::Right, n) };
            let transpose = match (operation, <$element>::IS_COMPLEX) {
                (Operation::CUBLAS_OP_N, _) => Transpose::No,
                (Operation::CUBLAS_OP_T, false) | (Operation::CUBLAS_OP_C, true) => Transpose::Adjoint,
                _ => return Err(INVALID),
            };
            let a = Array::<$element>::matrix(a, order, k, a_leading).filter(|_| k <= order).ok_or(INVALID)?;
            let c = Array::<$element>::matrix(c, m, n, c_leading).ok_or(INVALID)?;
            let scales = Array::<$element>::vector(scales, a.columns);
            let operands = vec![a.read(), scales.read(), c.written(), info(status), workspace(work, elements, m, n)?];
            submit(solver, job(operands, move |arrays| {
                let lapack = lapack::<$element>();
                lapack.ormqr(side, transpose, c.rows, c.columns, arrays.next(), arrays.next(), arrays.next())
            }))
        }

        fn $sytrd_size(
            solver: Solver, _fill: Fill, n: c_int, _a: *const $foreign, _leading: c_int,
            _diagonal: *const $real, _beside: *const $real, _scales: *const $foreign, out: *mut c_int,
        ) {
            put_size(solver, n, n, out)
        }
        fn $sytrd(
            solver: Solver, fill: Fill, n: c_int, a: *mut $foreign, leading: c_int,
            diagonal: *mut $real, beside: *mut $real, scales: *mut $foreign,
            work: *mut $foreign, elements: c_int, status: *mut c_int,
        ) {
            let fill = triangle(fill)?;
            let a = Array::<$element>::matrix(a, n, n, leading).ok_or(INVALID)?;
            let operands = vec![
                a.written(),
                Array::<$real>::vector(diagonal, a.rows).written(),
                Array::<$real>::vector(beside, a.rows - 1).written(),
                Array::<$element>::vector(scales, a.rows - 1).written(),
                info(status),
                workspace(work, elements, n, n)?,
            ];
            submit(solver, job(operands, move |arrays| {
                let matrix = arrays.next::<$element>();
                require_safe_squares(matrix);
                lapack().sytrd(fill, a.rows, matrix, arrays.next(), arrays.next(), arrays.next())
            }))
        }
    )*}};
}

routines! {
    f32, f32, f32:
    cusolverDnSpotrf cusolverDnSpotrf_bufferSize cusolverDnSgetrf cusolverDnSgetrf_bufferSize
    cusolverDnSgeqrf cusolverDnSgeqrf_bufferSize cusolverDnSorgqr cusolverDnSorgqr_bufferSize
    cusolverDnSormqr cusolverDnSormqr_bufferSize cusolverDnSsytrd cusolverDnSsytrd_bufferSize;
    f64, f64, f64:
    cusolverDnDpotrf cusolverDnDpotrf_bufferSize cusolverDnDgetrf cusolverDnDgetrf_bufferSize
    cusolverDnDgeqrf cusolverDnDgeqrf_bufferSize cusolverDnDorgqr cusolverDnDorgqr_bufferSize
    cusolverDnDormqr cusolverDnDormqr_bufferSize cusolverDnDsytrd cusolverDnDsytrd_bufferSize;
    cuComplex, Complex<f32>, f32:
    cusolverDnCpotrf cusolverDnCpotrf_bufferSize cusolverDnCgetrf cusolverDnCgetrf_bufferSize
    cusolverDnCgeqrf cusolverDnCgeqrf_bufferSize cusolverDnCungqr cusolverDnCungqr_bufferSize
    cusolverDnCunmqr cusolverDnCunmqr_bufferSize cusolverDnChetrd cusolverDnChetrd_bufferSize;
    cuDoubleComplex, Complex<f64>, f64:
    cusolverDnZpotrf cusolverDnZpotrf_bufferSize cusolverDnZgetrf cusolverDnZgetrf_bufferSize
    cusolverDnZgeqrf cusolverDnZgeqrf_bufferSize cusolverDnZungqr cusolverDnZungqr_bufferSize
    cusolverDnZunmqr cusolverDnZunmqr_bufferSize cusolverDnZhetrd cusolverDnZhetrd_bufferSize;
}
