//! cuBLAS's triangular solves.

use std::ffi::c_int;

use cudarc::cublas::sys::{
    self, cuComplex, cuDoubleComplex, cublasDiagType_t, cublasFillMode_t, cublasHandle_t, cublasOperation_t,
    cublasSideMode_t, cublasStatus_t as Code,
};
use pjrt_linalg::{Complex, Diagonal, Precision, Side, Transpose, Triangle};

use crate::dense::{self, Array, lapack};
use crate::{Status, blas};

struct System {
    side: cublasSideMode_t,
    triangle: cublasFillMode_t,
    operation: cublasOperation_t,
    diagonal: cublasDiagType_t,
}

fn solve<T: Precision>(
    handle: usize,
    system: System,
    scale: T,
    a: Option<Array<T>>,
    b: Option<Array<T>>,
) -> Status<(), Code> {
    let (Some(a), Some(b)) = (a, b) else { return Err(Code::CUBLAS_STATUS_INVALID_VALUE) };
    require!(scale == T::one(), "only alpha = 1 is modelled");
    let side = if system.side == cublasSideMode_t::CUBLAS_SIDE_LEFT { Side::Left } else { Side::Right };
    let is_lower = system.triangle == cublasFillMode_t::CUBLAS_FILL_MODE_LOWER;
    let triangle = if is_lower { Triangle::Lower } else { Triangle::Upper };
    let is_unit = system.diagonal == cublasDiagType_t::CUBLAS_DIAG_UNIT;
    let diagonal = if is_unit { Diagonal::Unit } else { Diagonal::NonUnit };
    let transpose = match system.operation {
        cublasOperation_t::CUBLAS_OP_N => Transpose::No,
        cublasOperation_t::CUBLAS_OP_T => Transpose::Yes,
        cublasOperation_t::CUBLAS_OP_C => Transpose::Adjoint,
        _ => return Err(Code::CUBLAS_STATUS_INVALID_VALUE),
    };
    let (stream, workspace) = blas::stream_and_workspace(handle)?;
    let job = dense::job(vec![a.read(), b.written(), workspace], move |arrays| {
        lapack::<T>().trsm(side, triangle, transpose, diagonal, b.rows, b.columns, arrays.next(), arrays.next())
    });
    blas::on_machine(|machine| machine.submit(stream, job))
}

macro_rules! solves {
    ($($name:ident: $foreign:ty, $element:ty;)*) => {export! { sys; $(
        fn $name(
            handle: cublasHandle_t, side: cublasSideMode_t, triangle: cublasFillMode_t, operation: cublasOperation_t,
            diagonal: cublasDiagType_t, m: c_int, n: c_int, scale: *const $foreign,
            a: *const $foreign, a_leading: c_int, b: *mut $foreign, b_leading: c_int,
        ) {
            let order = if side == cublasSideMode_t::CUBLAS_SIDE_LEFT { m } else { n };
            solve::<$element>(
                handle.addr(),
                System { side, triangle, operation, diagonal },
                scale.cast::<$element>().read(),
                Array::matrix(a, order, order, a_leading),
                Array::matrix(b, m, n, b_leading),
            )
        }
    )*}};
}

solves! {
    cublasStrsm_v2: f32, f32;
    cublasDtrsm_v2: f64, f64;
    cublasCtrsm_v2: cuComplex, Complex<f32>;
    cublasZtrsm_v2: cuDoubleComplex, Complex<f64>;
}
