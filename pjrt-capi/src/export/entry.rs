//! The one door from C: checks an argument struct, contains panics, and reads what the struct points to.
//!
//! # Safety
//! Each unsafe function here needs the pointers that it is given to be null, or valid as the header describes them.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};

use pjrt_core::{Error, Layout, Result, Shape};

use super::error;
use crate::convert;
use crate::sys::{self, Function, Signature, Span, Struct};

/// A function of the C API, implemented on its arguments.
pub trait Serve: Function {
    /// Whether the header gives it a result.
    const RETURNS_ERROR: bool = true;

    /// # Safety
    /// The fields are valid as the header describes them, but any pointer may be null.
    unsafe fn serve(&mut self) -> Result<()> {
        Err(Error::unimplemented(format!("{} is not supported", Signature::of::<Self>().function_name())))
    }
}

pub const fn slot<F: Serve>() -> sys::Slot {
    unsafe extern "C" fn function<F: Serve>(args: *mut c_void) -> *mut sys::Error {
        // SAFETY: this is in the slot for `F`.
        let error = unsafe { enter(args.cast(), |args: &mut F| args.serve()) };
        if !F::RETURNS_ERROR {
            // SAFETY: it is new, and the caller would never see it.
            unsafe { error::destroy(error) };
            return std::ptr::null_mut();
        }
        error
    }
    Some(function::<F>)
}

/// Runs `body` on a caller's arguments, and gives null or an error that the caller owns.
///
/// # Safety
/// `args` is null, or a struct that is valid as the header describes it.
#[inline]
pub unsafe fn enter<S: Struct>(args: *mut S, body: impl FnOnce(&mut S) -> Result<()>) -> *mut sys::Error {
    // SAFETY: the caller's struct.
    contained(S::NAME, || unsafe { args.update(body) })
}

/// Runs the function whose arguments are called `name`, and gives null or an error that the caller owns.
#[inline]
pub fn contained(name: &str, function: impl FnOnce() -> Result<()>) -> *mut sys::Error {
    let outcome = catch_unwind(AssertUnwindSafe(function));
    error::export(outcome.unwrap_or_else(|payload| Err(panicked(name, payload))))
}

#[cold]
fn panicked(args: &str, payload: Box<dyn std::any::Any + Send>) -> Error {
    let message = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref().copied());
    let error =
        Error::internal(format!("panic in {}: {}", args.trim_end_matches("_Args"), message.unwrap_or("no message")));
    pjrt_core::contain_panic(|| drop(payload));
    error
}

#[cold]
pub fn null(what: &str) -> Error {
    Error::invalid_argument(format!("{what} is null"))
}

/// How many bytes of a short struct hold whole fields.
#[cold]
fn usable_size(signature: Signature, struct_size: usize) -> Result<usize> {
    let Signature { name, required_size, .. } = signature;
    if struct_size < required_size {
        return Err(Error::invalid_argument(format!(
            "{name} has a struct_size of {struct_size}, but needs {required_size}"
        )));
    }
    Ok(signature.fields.iter().map(sys::Field::end).filter(|&end| end <= struct_size).max().unwrap_or(required_size))
}

/// A caller's pointer to a struct that starts with its size. Fields that the caller lacks read as zero.
pub trait CallerStruct<S> {
    unsafe fn load(self) -> Result<S>;

    /// Lets `body` write to the fields that the caller has.
    unsafe fn update(self, body: impl FnOnce(&mut S) -> Result<()>) -> Result<()>;
}

/// How many bytes of the caller's struct may be touched.
#[inline]
unsafe fn size_of_given<S: Struct>(given: *const S) -> Result<usize> {
    if given.is_null() {
        return Err(null(S::NAME));
    }
    // SAFETY: the caller's struct, which starts with its size.
    let struct_size = unsafe { given.cast::<usize>().read() };
    if struct_size >= S::SIZE { Ok(S::SIZE) } else { usable_size(Signature::of::<S>(), struct_size) }
}

impl<S: Struct> CallerStruct<S> for *mut S {
    #[inline]
    unsafe fn load(self) -> Result<S> {
        // SAFETY: the caller's struct.
        let size = unsafe { size_of_given(self) }?;
        let mut copy = S::default();
        // SAFETY: both have `size` bytes, and any bytes are a valid `S`.
        unsafe { std::ptr::copy_nonoverlapping(self.cast::<u8>(), (&raw mut copy).cast(), size) };
        Ok(copy)
    }

    #[inline]
    unsafe fn update(self, body: impl FnOnce(&mut S) -> Result<()>) -> Result<()> {
        // SAFETY: the caller's struct.
        let size = unsafe { size_of_given(self) }?;
        // SAFETY: the caller's struct.
        let mut copy = if size < S::SIZE { Some(unsafe { self.load() }?) } else { None };
        // SAFETY: without a copy the caller's struct has every field, and it is ours during the call.
        let outcome = body(copy.as_mut().unwrap_or_else(|| unsafe { &mut *self }));
        if let Some(copy) = &copy {
            // SAFETY: both have `size` bytes.
            unsafe { std::ptr::copy_nonoverlapping(std::ptr::from_ref(copy).cast::<u8>(), self.cast(), size) };
        }
        outcome
    }
}

/// A caller's array.
pub trait CallerArray<T> {
    unsafe fn read(&self, what: &str) -> Result<&[T]>;
}

impl<T> CallerArray<T> for Span<T> {
    unsafe fn read(&self, what: &str) -> Result<&[T]> {
        // SAFETY: the caller's array, which outlives the argument struct that this borrows from.
        unsafe { self.to_slice(what) }
    }
}

/// Rejects an array that we are to fill but cannot.
pub fn check_output<T>(start: *mut T, len: usize, what: &str) -> Result<()> {
    if len > 0 && start.is_null() { Err(null(what)) } else { Ok(()) }
}

pub unsafe fn read_shape(element_type: i32, dims: Span<i64>) -> Result<Shape> {
    // SAFETY: the caller's array.
    convert::shape(element_type, unsafe { dims.read("dims") }?)
}

pub unsafe fn read_layout(layout: *mut sys::Buffer_MemoryLayout, shape: &Shape) -> Result<Option<Layout>> {
    // SAFETY: the caller's layout, or null.
    unsafe { layout.as_ref().map(|layout| convert::layout(layout, shape)).transpose() }
}

/// For functions that take a layout where core has none: refuses any but the default.
pub unsafe fn require_default_layout(layout: *mut sys::Buffer_MemoryLayout, shape: &Shape) -> Result<()> {
    // SAFETY: the caller's layout.
    match unsafe { read_layout(layout, shape) }? {
        Some(layout) if !layout.is_row_major() || layout.minor_to_major().len() != shape.rank() => {
            layout.byte_strides(shape)?;
            Err(Error::unimplemented(format!("{shape} must be row-major here, but has {layout:?}")))
        }
        _ => Ok(()),
    }
}

pub unsafe fn read_outcome(code: i32, message: Span<u8>) -> Result<Result<()>> {
    // SAFETY: the caller's array.
    Ok(convert::outcome(code, if code == 0 { &[] } else { unsafe { message.read("error_message") }? }))
}

/// Rejects the code of success.
pub unsafe fn read_error(code: i32, message: Span<u8>) -> Result<Error> {
    // SAFETY: the caller's message.
    unsafe { read_outcome(code, message) }?.err().ok_or_else(|| Error::invalid_argument("`error_code` cannot be OK"))
}

/// A type of the header that stands for one of ours.
pub trait Opaque {
    type Handle;
    const NAME: &str;
}

/// A caller's pointer that we gave out earlier.
pub trait CallerHandle<T: Opaque> {
    unsafe fn handle(&self) -> Result<&T::Handle>;

    unsafe fn optional_handle(&self) -> Option<&T::Handle>;

    /// Frees what [`boxed`] made. Null is left alone.
    unsafe fn destroy(self) -> Result<()>;
}

impl<T: Opaque> CallerHandle<T> for *mut T {
    #[inline]
    unsafe fn handle(&self) -> Result<&T::Handle> {
        // SAFETY: the caller's handle.
        unsafe { self.optional_handle() }.ok_or_else(|| null(T::NAME))
    }

    #[inline]
    unsafe fn optional_handle(&self) -> Option<&T::Handle> {
        // SAFETY: it is null or a handle of ours, which the caller does not destroy during the call.
        unsafe { self.cast::<T::Handle>().as_ref() }
    }

    unsafe fn destroy(self) -> Result<()> {
        if !self.is_null() {
            // SAFETY: it came from `boxed`, and the caller gives it up.
            drop(unsafe { Box::from_raw(self.cast::<T::Handle>()) });
        }
        Ok(())
    }
}

/// A handle that the caller owns.
pub fn boxed<T: Opaque>(handle: T::Handle) -> *mut T {
    Box::into_raw(Box::new(handle)).cast()
}

/// A handle that lives as long as its owner.
pub fn lent<T: Opaque>(handle: &T::Handle) -> *mut T {
    std::ptr::from_ref(handle).cast_mut().cast()
}

/// Bytes that the caller owns: where they are, what to give to the deleter, and the deleter.
pub fn give_bytes(bytes: Vec<u8>) -> (Span<u8>, *mut c_void, Option<sys::Deleter>) {
    unsafe extern "C" fn delete(owner: *mut c_void) {
        if !owner.is_null() {
            // SAFETY: the caller passes what `give_bytes` gave it, once.
            drop(unsafe { Box::from_raw(owner.cast::<Vec<u8>>()) });
        }
    }
    (Span::of(&bytes), Box::into_raw(Box::new(bytes)).cast(), Some(delete))
}

macro_rules! opaque {
    ($name:ident = $handle:ty) => {
        impl $crate::export::entry::Opaque for $crate::sys::$name {
            type Handle = $handle;
            const NAME: &str = concat!("a PJRT_", stringify!($name), " argument");
        }
    };
}

/// Implements functions that only read a handle: `Function { outputs } = |handle| value;`.
macro_rules! getters {
    ($($function:ident { $($output:ident),+ } = |$input:ident $(as $name:pat_param)?| $value:expr;)*) => {$(
        impl $crate::export::entry::Serve for $crate::sys::$function {
            #[allow(unused_parens, unused_variables)]
            unsafe fn serve(&mut self) -> pjrt_core::Result<()> {
                // SAFETY: the caller's handle.
                let $input = unsafe { $crate::export::entry::CallerHandle::handle(&self.$input) }?;
                $(let $name = $input;)?
                ($(self.$output),+) = $value;
                Ok(())
            }
        }
    )*};
}

pub(super) use {getters, opaque};
