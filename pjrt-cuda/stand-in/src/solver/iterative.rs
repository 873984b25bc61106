//! Eigenvalues and singular values. These take their types as arguments, and a workspace on the host too.

use std::ffi::{c_int, c_void};

use cudarc::cusolver::sys::{
    self, cublasFillMode_t as Fill, cudaDataType as Type, cusolverDnHandle_t as Solver, cusolverDnParams_t as Params,
    cusolverEigMode_t as Mode, cusolverStatus_t as Code,
};
use num_traits::Zero;
use pjrt_linalg::{Complex, Precision, SingularVectors};

use super::handle::{INVALID, is_finite, on_machine, require_safe_squares, stream_of, submit, triangle};
use crate::dense::{Array, Arrays, job, lapack};
use crate::driver::{Object, Operand};
use crate::{Status, control, put};

const HOST_BYTES: usize = 1000;

/// The arguments that the three routines share.
struct Call {
    solver: Solver,
    params: Params,
    device: (*mut c_void, usize),
    host: (*mut c_void, usize),
    info: *mut c_int,
}

fn device_bytes(m: i64, n: i64) -> usize {
    (64 * m * n) as usize
}

/// # Safety
/// Both pointers are writable.
unsafe fn put_sizes(solver: Solver, m: i64, n: i64, device: *mut usize, host: *mut usize) -> Status<(), Code> {
    stream_of(solver)?;
    // SAFETY: the caller's promise.
    unsafe { put(device, device_bytes(m, n)).and(put(host, HOST_BYTES)) }
}

impl Call {
    /// `routine` gives `info`. With `STAND_IN_UNCONVERGED` that is reported instead, and the results look sound.
    fn run<T: Precision>(
        self,
        a: Array<T>,
        results: Vec<Operand>,
        routine: impl Fn(&mut [T], &mut Arrays) -> pjrt_linalg::Result<c_int> + Send + Sync + 'static,
    ) -> Status<(), Code> {
        let are_params =
            on_machine(|machine| Ok(matches!(machine.own_object(self.params.addr())?, Object::SolverParams)))?;
        if !are_params || self.device.1 < device_bytes(a.rows as i64, a.columns as i64) || self.host.1 < HOST_BYTES {
            return Err(INVALID);
        }
        let workspaces = [self.device, self.host].map(|(address, bytes)| Array::<u8>::vector(address, bytes).written());
        let operands =
            [&[a.written()], &results[..], &[Array::<c_int>::vector(self.info, 1).written()], &workspaces].concat();
        let job = job(operands, move |arrays| {
            let matrix = arrays.next::<T>();
            require!(is_finite(matrix), "what an iteration of cuSOLVER does with NaN or infinity is unknown");
            require_safe_squares(matrix);
            let info = routine(matrix, arrays)?;
            arrays.next::<c_int>()[0] = control::setting("STAND_IN_UNCONVERGED").unwrap_or(info);
            Ok(())
        });
        submit(self.solver, job)
    }
}

fn real(of: Type) -> Type {
    if matches!(of, Type::CUDA_R_32F | Type::CUDA_C_32F) { Type::CUDA_R_32F } else { Type::CUDA_R_64F }
}

fn complex(of: Type) -> Type {
    if real(of) == Type::CUDA_R_32F { Type::CUDA_C_32F } else { Type::CUDA_C_64F }
}

/// Calls a generic function with the element type that `$type` names.
macro_rules! by_type {
    ($type:expr, $function:ident $arguments:tt) => {
        match $type {
            Type::CUDA_R_32F => $function::<f32> $arguments,
            Type::CUDA_R_64F => $function::<f64> $arguments,
            Type::CUDA_C_32F => $function::<Complex<f32>> $arguments,
            Type::CUDA_C_64F => $function::<Complex<f64>> $arguments,
            _ => Err(INVALID),
        }
    };
}

/// An address and a leading dimension.
type Stored = (*mut c_void, i64);

fn syevd<T: Precision>(call: Call, mode: Mode, fill: Fill, n: i64, a: Stored, values: *mut c_void) -> Status<(), Code> {
    let fill = triangle(fill)?;
    let a = Array::<T>::matrix(a.0, n, n, a.1).ok_or(INVALID)?;
    let n = a.rows;
    call.run(a, vec![Array::<T::Real>::vector(values, n).written()], move |matrix, arrays| {
        lapack().syevd(mode == Mode::CUSOLVER_EIG_MODE_VECTOR, fill, n, matrix, arrays.next())
    })
}

fn gesvd<T: Precision>(
    call: Call,
    job: u8,
    [m, n]: [i64; 2],
    [a, u, vh]: [Stored; 3],
    values: *mut c_void,
) -> Status<(), Code> {
    if m < n || u.1 < m || vh.1 < n {
        return Err(INVALID);
    }
    let a = Array::<T>::matrix(a.0, m, n, a.1).ok_or(INVALID)?;
    let vectors = match job {
        b'N' => SingularVectors::None,
        b'S' => SingularVectors::Thin,
        b'A' => SingularVectors::Full,
        _ => violation!("the job `{}` is not modelled", job as char),
    };
    let mut results = vec![Array::<T::Real>::vector(values, a.columns).written()];
    if vectors != SingularVectors::None {
        let columns = if vectors == SingularVectors::Full { m } else { n };
        results.push(Array::<T>::matrix(u.0, m, columns, u.1).ok_or(INVALID)?.written());
        results.push(Array::<T>::matrix(vh.0, n, n, vh.1).ok_or(INVALID)?.written());
    }
    let [m, n] = [a.rows, a.columns];
    call.run(a, results, move |matrix, arrays| {
        let values = arrays.next();
        let [u, vh] = [(); 2].map(|()| if vectors == SingularVectors::None { &mut [][..] } else { arrays.next() });
        lapack().gesdd(vectors, m, n, matrix, values, u, vh)
    })
}

fn geev<T: Precision>(call: Call, n: i64, a: Stored, values: *mut c_void, right: Option<Stored>) -> Status<(), Code> {
    let a = Array::<T>::matrix(a.0, n, n, a.1).ok_or(INVALID)?;
    let mut results = vec![Array::<Complex<T::Real>>::vector(values, a.rows).written()];
    if let Some((address, leading)) = right {
        results.push(Array::<T>::matrix(address, n, n, leading).ok_or(INVALID)?.written());
    }
    let n = a.rows;
    let wants_vectors = right.is_some();
    call.run(a, results, move |matrix, arrays| {
        let values = arrays.next::<Complex<T::Real>>();
        let mut vectors = vec![Complex::<T::Real>::zero(); n * n];
        let info = lapack().geev(n, matrix, values, None, wants_vectors.then_some(&mut vectors[..]))?;
        if wants_vectors {
            for (index, packed) in arrays.next::<T>().iter_mut().enumerate() {
                let is_second_of_pair = !T::IS_COMPLEX && values[index / n].im < Zero::zero();
                let Complex { re, im } = vectors[index];
                *packed = if is_second_of_pair { T::from_real(-im) } else { T::from_parts(re, im) };
            }
        }
        Ok(info)
    })
}

export! { sys;
    fn cusolverDnXsyevd_bufferSize(
        solver: Solver, _params: Params, _mode: Mode, _fill: Fill, n: i64, _a_type: Type, _a: *const c_void, _leading: i64,
        _values_type: Type, _values: *const c_void, _compute: Type, device: *mut usize, host: *mut usize,
    ) {
        put_sizes(solver, n, n, device, host)
    }
    fn cusolverDnXsyevd(
        solver: Solver, params: Params, mode: Mode, fill: Fill, n: i64, a_type: Type, a: *mut c_void, leading: i64,
        values_type: Type, values: *mut c_void, compute: Type,
        device: *mut c_void, device_bytes: usize, host: *mut c_void, host_bytes: usize, info: *mut c_int,
    ) {
        if values_type != real(a_type) || compute != a_type {
            return Err(INVALID);
        }
        let call = Call { solver, params, device: (device, device_bytes), host: (host, host_bytes), info };
        by_type!(a_type, syevd(call, mode, fill, n, (a, leading), values))
    }

    fn cusolverDnXgesvd_bufferSize(
        solver: Solver, _params: Params, _u_job: i8, _vh_job: i8, m: i64, n: i64,
        _a_type: Type, _a: *const c_void, _a_leading: i64, _values_type: Type, _values: *const c_void,
        _u_type: Type, _u: *const c_void, _u_leading: i64, _vh_type: Type, _vh: *const c_void, _vh_leading: i64,
        _compute: Type, device: *mut usize, host: *mut usize,
    ) {
        put_sizes(solver, m, n, device, host)
    }
    fn cusolverDnXgesvd(
        solver: Solver, params: Params, u_job: i8, vh_job: i8, m: i64, n: i64,
        a_type: Type, a: *mut c_void, a_leading: i64, values_type: Type, values: *mut c_void,
        u_type: Type, u: *mut c_void, u_leading: i64, vh_type: Type, vh: *mut c_void, vh_leading: i64, compute: Type,
        device: *mut c_void, device_bytes: usize, host: *mut c_void, host_bytes: usize, info: *mut c_int,
    ) {
        require!(u_job == vh_job, "only one job for both sides is modelled");
        if values_type != real(a_type) || [u_type, vh_type, compute] != [a_type; 3] {
            return Err(INVALID);
        }
        let call = Call { solver, params, device: (device, device_bytes), host: (host, host_bytes), info };
        by_type!(a_type, gesvd(call, u_job as u8, [m, n], [(a, a_leading), (u, u_leading), (vh, vh_leading)], values))
    }

    fn cusolverDnXgeev_bufferSize(
        solver: Solver, _params: Params, _left_mode: Mode, _right_mode: Mode, n: i64,
        _a_type: Type, _a: *const c_void, _a_leading: i64, _values_type: Type, _values: *const c_void,
        _left_type: Type, _left: *const c_void, _left_leading: i64,
        _right_type: Type, _right: *const c_void, _right_leading: i64,
        _compute: Type, device: *mut usize, host: *mut usize,
    ) {
        put_sizes(solver, n, n, device, host)
    }
    fn cusolverDnXgeev(
        solver: Solver, params: Params, left_mode: Mode, right_mode: Mode, n: i64,
        a_type: Type, a: *mut c_void, a_leading: i64, values_type: Type, values: *mut c_void,
        left_type: Type, _left: *mut c_void, left_leading: i64,
        right_type: Type, right: *mut c_void, right_leading: i64, compute: Type,
        device: *mut c_void, device_bytes: usize, host: *mut c_void, host_bytes: usize, info: *mut c_int,
    ) {
        require!(values_type == complex(a_type), "only complex eigenvalues are modelled");
        let has_left = left_mode == Mode::CUSOLVER_EIG_MODE_VECTOR;
        if has_left || left_leading < 1 || right_leading < 1 || [left_type, right_type, compute] != [a_type; 3] {
            return Err(INVALID);
        }
        let call = Call { solver, params, device: (device, device_bytes), host: (host, host_bytes), info };
        let right = (right_mode == Mode::CUSOLVER_EIG_MODE_VECTOR).then_some((right, right_leading));
        by_type!(a_type, geev(call, n, (a, a_leading), values, right))
    }
}
