//! One call of one stage of a handler.

use std::ptr::{null, null_mut};

use smallvec::SmallVec;

use super::api::api;
use super::attributes::NO_ATTRS;
use super::context::Context;
use super::exceptions;
use super::outcome::Future;
use super::sys::{self, HasSize};
use crate::{DevicePtr, Error, Result, Shape};

/// Most calls have no more operands, or results, than this.
const USUAL_ARRAYS: usize = 8;

/// The operands or the results of a call, apart from their addresses.
#[derive(Default)]
pub struct Signature {
    data_types: Vec<i32>,
    dims: Vec<Vec<i64>>,
    /// `TYPE_BUFFER` for each.
    kinds: Vec<i32>,
}

impl Signature {
    pub fn new(shapes: &[Shape]) -> Result<Self> {
        let mut signature = Self::default();
        for shape in shapes {
            let unknown = || Error::unimplemented(format!("XLA's FFI has no arrays of type {}", shape.element()));
            signature.data_types.push(sys::data_type(shape.element()).ok_or_else(unknown)?);
            signature.dims.push(shape.dims().iter().map(|&size| size as i64).collect());
            signature.kinds.push(sys::TYPE_BUFFER);
        }
        Ok(signature)
    }

    /// Arrays beyond `addresses` are null.
    fn buffers(&self, addresses: &[DevicePtr]) -> SmallVec<[sys::Buffer; USUAL_ARRAYS]> {
        let buffer = |position: usize| sys::Buffer {
            struct_size: sys::Buffer::STRUCT_SIZE,
            extension_start: null_mut(),
            dtype: self.data_types[position],
            data: addresses.get(position).map_or(null_mut(), |address| address.as_ptr().cast()),
            rank: self.dims[position].len() as i64,
            dims: self.dims[position].as_ptr(),
        };
        (0..self.kinds.len()).map(buffer).collect()
    }
}

pub struct Frame<'a> {
    pub operands: &'a Signature,
    pub results: &'a Signature,
    pub inputs: &'a [DevicePtr],
    pub outputs: &'a [DevicePtr],
    pub attrs: sys::Attrs,
    pub context: &'a Context<'a>,
}

impl Frame<'_> {
    /// Returns when the handler has, and its future, if it gives one, is complete.
    ///
    /// # Safety
    /// `function` is registered for this stage, and the addresses are what that stage may use.
    pub unsafe fn call(&self, function: sys::Handler, stage: i32) -> Result<()> {
        let inputs = self.operands.buffers(self.inputs);
        let outputs = self.results.buffers(self.outputs);
        let args: SmallVec<[_; USUAL_ARRAYS]> = inputs.iter().map(std::ptr::from_ref).collect();
        let rets: SmallVec<[_; USUAL_ARRAYS]> = outputs.iter().map(std::ptr::from_ref).collect();

        let mut frame = empty_frame(stage);
        frame.ctx = std::ptr::from_ref(self.context).cast_mut().cast();
        frame.attrs = self.attrs;
        frame.args.size = args.len() as i64;
        frame.args.types = self.operands.kinds.as_ptr();
        frame.args.args = args.as_ptr();
        frame.rets.size = rets.len() as i64;
        frame.rets.types = self.results.kinds.as_ptr();
        frame.rets.rets = rets.as_ptr();
        // SAFETY: the frame is as the header describes it, and a handler gets its errors and futures from our table.
        unsafe {
            let returned = exceptions::call(function, &raw mut frame);
            let later = if frame.future.is_null() { Ok(()) } else { Future::wait(frame.future) };
            returned.and(later)
        }
    }
}

/// The major and minor version of the header that a handler was built with.
///
/// # Safety
/// `execute` is a registered handler.
pub unsafe fn version_of(execute: sys::Handler) -> Result<(i32, i32)> {
    let mut metadata = sys::Metadata {
        struct_size: sys::Metadata::STRUCT_SIZE,
        api_version: sys::Api_Version { major_version: 0, minor_version: 0, ..api().api_version },
        traits: 0,
        state_type_id: sys::TypeId { type_id: 0 },
    };
    let extension_base = sys::InternalExtension {
        struct_size: sys::Metadata_Extension::STRUCT_SIZE,
        r#type: sys::EXTENSION_METADATA,
        next: null_mut(),
    };
    let mut extension = sys::Metadata_Extension { extension_base, metadata: &raw mut metadata };
    let mut frame = empty_frame(sys::STAGE_EXECUTE);
    frame.extension_start = (&raw mut extension).cast();
    // SAFETY: a handler that finds this extension only fills it in.
    unsafe { exceptions::call(execute, &raw mut frame) }?;
    Ok((metadata.api_version.major_version, metadata.api_version.minor_version))
}

fn empty_frame(stage: i32) -> sys::CallFrame {
    let extension_start = null_mut();
    sys::CallFrame {
        struct_size: sys::CallFrame::STRUCT_SIZE,
        extension_start,
        api: api(),
        ctx: null_mut(),
        stage,
        args: sys::Args { struct_size: sys::Args::STRUCT_SIZE, extension_start, size: 0, types: null(), args: null() },
        rets: sys::Rets { struct_size: sys::Rets::STRUCT_SIZE, extension_start, size: 0, types: null(), rets: null() },
        attrs: NO_ATTRS,
        future: null_mut(),
    }
}
