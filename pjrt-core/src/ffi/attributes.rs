//! A call's attributes with their exact types, and the C structs that a handler reads them from.

use std::any::Any;
use std::ffi::c_void;
use std::sync::Arc;

use super::sys::{self, HasSize};
use crate::{AlignedVec, ElementType, Error, Result};

/// A few bytes of a program can describe an array of any size that repeats one element.
const MOST_REPEATED_BYTES: usize = 64 << 20;

/// An entry of a custom call's `backend_config`, as an FFI handler gets it.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Attribute {
    /// A real number or a boolean, in the low bits.
    Scalar {
        element: ElementType,
        bits: u64,
    },
    /// `bytes` has all `count` elements, or one that stands for all.
    Array {
        element: ElementType,
        count: usize,
        bytes: Arc<AlignedVec<u8>>,
    },
    /// Any bytes.
    String(Vec<u8>),
    Dictionary(Vec<(String, Attribute)>),
}

/// A dictionary as C structs.
pub struct Encoded {
    pub attrs: sys::Attrs,
    /// All that `attrs` points to.
    _parts: Parts,
}

// SAFETY: it owns what it points to, which is plain data that never changes.
unsafe impl Send for Encoded {}
// SAFETY: as above.
unsafe impl Sync for Encoded {}

impl Encoded {
    pub fn new(entries: &[(String, Attribute)]) -> Result<Self> {
        let mut parts = Parts::default();
        Ok(Self { attrs: parts.dictionary(entries)?, _parts: parts })
    }
}

pub const NO_ATTRS: sys::Attrs = sys::Attrs {
    struct_size: sys::Attrs::STRUCT_SIZE,
    extension_start: std::ptr::null_mut(),
    size: 0,
    types: std::ptr::null(),
    names: std::ptr::null(),
    attrs: std::ptr::null(),
};

#[derive(Default)]
struct Parts(Vec<Box<dyn Any>>);

impl Parts {
    /// The address stays valid when the vector moves.
    fn keep<T: 'static>(&mut self, items: Vec<T>) -> *const T {
        let start = items.as_ptr();
        self.0.push(Box::new(items));
        start
    }

    fn span(&mut self, bytes: &[u8]) -> *const sys::ByteSpan {
        // XLA's strings end with a zero that their length leaves out, and a handler may rely on it.
        let ptr = self.keep([bytes, &[0]].concat());
        self.keep(vec![sys::ByteSpan { ptr, len: bytes.len() }])
    }

    fn dictionary(&mut self, entries: &[(String, Attribute)]) -> Result<sys::Attrs> {
        // Handlers search by bisection.
        let mut sorted: Vec<_> = entries.iter().collect();
        sorted.sort_by_key(|(name, _)| name);
        let mut names = Vec::new();
        let mut types = Vec::new();
        let mut values = Vec::new();
        for (name, value) in sorted {
            let (kind, value) = self.value(value).map_err(|error| error.context(format_args!("attribute `{name}`")))?;
            names.push(self.span(name.as_bytes()));
            types.push(kind);
            values.push(value);
        }
        let size = entries.len() as i64;
        Ok(sys::Attrs { size, types: self.keep(types), names: self.keep(names), attrs: self.keep(values), ..NO_ATTRS })
    }

    fn value(&mut self, value: &Attribute) -> Result<(i32, *const c_void)> {
        Ok(match value {
            &Attribute::Scalar { element, bits } => {
                let scalar = sys::Scalar { dtype: data_type(element)?, value: self.keep(vec![bits.to_le()]).cast() };
                (sys::ATTR_SCALAR, self.keep(vec![scalar]).cast())
            }
            &Attribute::Array { element, count, ref bytes } => {
                let dtype = data_type(element)?;
                let bytes = all_elements(element, count, bytes)?;
                let array = sys::Array { dtype, size: count, data: bytes.as_ptr().cast() };
                self.0.push(Box::new(bytes));
                (sys::ATTR_ARRAY, self.keep(vec![array]).cast())
            }
            Attribute::String(bytes) => (sys::ATTR_STRING, self.span(bytes).cast()),
            Attribute::Dictionary(entries) => {
                let attrs = self.dictionary(entries)?;
                (sys::ATTR_DICTIONARY, self.keep(vec![attrs]).cast())
            }
        })
    }
}

/// The types that XLA's header can decode as attributes.
fn data_type(element: ElementType) -> Result<i32> {
    use ElementType::*;
    match (element, sys::data_type(element)) {
        (Pred | S8 | S16 | S32 | S64 | U8 | U16 | U32 | U64 | F32 | F64, Some(dtype)) => Ok(dtype),
        _ => Err(Error::invalid_argument(format!("XLA's FFI has no attributes of type {element}"))),
    }
}

fn all_elements(element: ElementType, count: usize, stored: &Arc<AlignedVec<u8>>) -> Result<Arc<AlignedVec<u8>>> {
    let size = count.saturating_mul(element.host_bytes());
    if stored.len() == size {
        return Ok(stored.clone());
    }
    if stored.len() != element.host_bytes() {
        return Err(Error::internal(format!("{} bytes are not {count} elements of type {element}", stored.len())));
    }
    if size > MOST_REPEATED_BYTES {
        let message = format!("an array of {count} equal elements is over the limit of {MOST_REPEATED_BYTES} bytes");
        return Err(Error::resource_exhausted(message));
    }
    Ok(Arc::new(AlignedVec::from_slice(&stored.repeat(count))))
}
