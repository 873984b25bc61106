//! cuSOLVER's handles, and the rules that all its routines share.

use std::ffi::c_int;

use cudarc::cusolver::sys::{
    self, cublasFillMode_t, cudaStream_t, cusolverDnHandle_t, cusolverDnParams_t, cusolverStatus_t as Code,
    libraryPropertyType,
};
use num_traits::Float;
use pjrt_linalg::{Element, Triangle};

use crate::driver::{Job, Machine, Object, machine};
use crate::{Status, control, handle, put};

pub const INVALID: Code = Code::CUSOLVER_STATUS_INVALID_VALUE;

pub fn on_machine<T>(action: impl FnOnce(&mut Machine) -> Status<T>) -> Status<T, Code> {
    machine().and_then(|mut machine| action(&mut machine)).map_err(|_| Code::CUSOLVER_STATUS_EXECUTION_FAILED)
}

/// The handle's stream. NVIDIA does not say which routines can be captured, and some wait for their stream.
pub fn stream_of(handle: cusolverDnHandle_t) -> Status<usize, Code> {
    on_machine(|machine| {
        let &mut Object::Solver { stream } = machine.own_object(handle.addr())? else {
            violation!("a handle is not cuSOLVER's")
        };
        require!(!machine.is_capturing(stream)?, "cuSOLVER was called while its stream was being captured");
        Ok(stream)
    })
}

pub fn submit(handle: cusolverDnHandle_t, job: Job) -> Status<(), Code> {
    let stream = stream_of(handle)?;
    on_machine(|machine| machine.submit(stream, job))
}

pub fn triangle(mode: cublasFillMode_t) -> Status<Triangle, Code> {
    match mode {
        cublasFillMode_t::CUBLAS_FILL_MODE_LOWER => Ok(Triangle::Lower),
        cublasFillMode_t::CUBLAS_FILL_MODE_UPPER => Ok(Triangle::Upper),
        _ => Err(INVALID),
    }
}

pub fn is_finite<T: Element>(elements: &[T]) -> bool {
    elements.iter().all(|element| element.re().is_finite() && element.im().is_finite())
}

/// Unlike LAPACK, NVIDIA does not promise to scale a matrix whose squares would overflow or vanish.
pub fn require_safe_squares<T: Element>(elements: &[T]) {
    let largest = elements.iter().map(|element| element.abs1()).reduce(Float::max).unwrap_or_default();
    let is_safe = (largest * largest).is_normal() || largest == Default::default();
    require!(is_safe || !is_finite(elements), "cuSOLVER need not scale a matrix of size {largest:?}");
}

export! { sys;
    fn cusolverGetProperty(property: libraryPropertyType, out: *mut c_int) {
        put(out, if property == libraryPropertyType::MAJOR_VERSION { 12 } else { 0 })
    }
    fn cusolverDnCreate(out: *mut cusolverDnHandle_t) {
        control::add_exit_handler();
        put(out, handle(on_machine(|machine| machine.create(Object::Solver { stream: 0 }))?))
    }
    fn cusolverDnDestroy(solver: cusolverDnHandle_t) {
        on_machine(|machine| machine.destroy(solver.addr(), |object| matches!(object, Object::Solver { .. })))
    }
    fn cusolverDnSetStream(solver: cusolverDnHandle_t, stream: cudaStream_t) {
        stream_of(solver)?;
        on_machine(|machine| machine.own_object(solver.addr()).map(|object| *object = Object::Solver { stream: stream.addr() }))
    }
    fn cusolverDnCreateParams(out: *mut cusolverDnParams_t) {
        put(out, handle(on_machine(|machine| machine.create(Object::SolverParams))?))
    }
    fn cusolverDnDestroyParams(params: cusolverDnParams_t) {
        on_machine(|machine| machine.destroy(params.addr(), |object| matches!(object, Object::SolverParams)))
    }
}
