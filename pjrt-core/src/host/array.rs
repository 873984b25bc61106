//! An array on the host that owns its bytes and knows its shape.

use std::fmt;
use std::sync::Arc;

use super::packing;
use crate::backend::host_memory;
use crate::{Element, Error, Result, Shape};

/// What a running program and the host pass each other: a shape, and its elements in row-major order.
///
/// A sub-byte element takes a byte. A clone shares the bytes.
///
/// ```
/// # use pjrt_core::HostArray;
/// let array = HostArray::new([1f32, 2., 3., 4.], [2, 2])?;
/// assert_eq!(array.shape().to_string(), "2x2xf32");
/// assert_eq!(array.as_slice::<f32>()?[3], 4.);
/// # Ok::<(), pjrt_core::Error>(())
/// ```
#[derive(Clone)]
pub struct HostArray {
    shape: Shape,
    bytes: Bytes,
}

#[derive(Clone)]
enum Bytes {
    Own(Arc<Blank>),
    Given(Arc<dyn AsRef<[u8]> + Send + Sync>),
}

impl HostArray {
    /// Takes row-major `values`. A `Vec` is not copied.
    pub fn new<T: Element>(values: impl Into<Vec<T>>, dims: impl AsRef<[usize]>) -> Result<Self> {
        let (values, shape) = (values.into(), Shape::new(T::TYPE, dims)?);
        crate::typed::check_count(&shape, values.len())?;
        Self::from_bytes(shape, Elements(values))
    }

    /// An array of rank 0.
    pub fn scalar<T: Element>(value: T) -> Self {
        Self { shape: Shape::scalar(T::TYPE), bytes: Bytes::Given(Arc::new(Elements(vec![value]))) }
    }

    /// Takes the bytes of any element type, from a `Vec<u8>`, a mapped file or another array, for instance.
    ///
    /// They are copied only if they are not aligned for that type.
    pub fn from_bytes(shape: Shape, bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Self> {
        let array = Self { shape, bytes: Bytes::Given(Arc::new(bytes)) };
        let bytes = array.checked_bytes()?;
        if bytes.as_ptr().addr().is_multiple_of(array.shape.element().real().host_bytes().max(1)) {
            return Ok(array);
        }
        array.copy()
    }

    fn copy(&self) -> Result<Self> {
        let mut copy = Blank::new(&self.shape)?;
        copy.bytes_mut().copy_from_slice(self.checked_bytes()?);
        Ok(copy.finish())
    }

    /// The element type and dimensions.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The elements. `T` must be the array's element type.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        elements(&self.shape, self.as_bytes())
    }

    /// The bytes of the elements.
    pub fn as_bytes(&self) -> &[u8] {
        match &self.bytes {
            Bytes::Own(own) => &bytemuck::cast_slice(&own.words)[..own.shape.host_bytes()],
            Bytes::Given(given) => (**given).as_ref(),
        }
    }

    /// The bytes, for changing. They are first copied, unless they came from a program and no clone shares them.
    pub fn make_mut(&mut self) -> Result<&mut [u8]> {
        if !matches!(&self.bytes, Bytes::Own(own) if Arc::strong_count(own) == 1) {
            *self = self.copy()?;
        }
        let Bytes::Own(own) = &mut self.bytes else { unreachable!("a copy has its own bytes") };
        Ok(Arc::get_mut(own).expect("nobody else has them").bytes_mut())
    }

    /// An owner is free to give other bytes each time that it is asked.
    pub(crate) fn checked_bytes(&self) -> Result<&[u8]> {
        let (bytes, shape) = (self.as_bytes(), &self.shape);
        if bytes.len() == shape.host_bytes() {
            return Ok(bytes);
        }
        Err(Error::invalid_argument(format!("{shape} has {} bytes, but got {}", shape.host_bytes(), bytes.len())))
    }

    /// An array from the on-device bytes that `read` writes. It is not called for none.
    pub(crate) fn from_device(shape: &Shape, read: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Self> {
        let mut array = Blank::new(shape)?;
        match shape.device_bytes() {
            0 => {}
            bytes if shape.element().is_sub_byte() => {
                let mut packed = host_memory::zeroed_bytes(bytes)?;
                read(&mut packed)?;
                packing::unpack(&packed, shape.element().bits(), array.bytes_mut());
            }
            _ => read(array.bytes_mut())?,
        }
        Ok(array.finish())
    }

    /// Gives `write` the on-device bytes, if there are any.
    pub(crate) fn to_device(&self, write: impl FnOnce(&[u8]) -> Result<()>) -> Result<()> {
        match self.checked_bytes()? {
            [] => Ok(()),
            bytes if self.shape.element().is_sub_byte() => {
                let mut packed = host_memory::zeroed_bytes(bytes.len())?;
                packed.copy_from_slice(bytes);
                packing::pack(&mut packed, self.shape.element().bits());
                write(&packed)
            }
            bytes => write(bytes),
        }
    }
}

impl AsRef<[u8]> for HostArray {
    fn as_ref(&self) -> &[u8] {
        self.as_bytes()
    }
}

/// Compares shapes and bits, so a NaN equals itself.
impl PartialEq for HostArray {
    fn eq(&self, other: &Self) -> bool {
        self.shape == other.shape && self.as_bytes() == other.as_bytes()
    }
}

impl Eq for HostArray {}

impl fmt::Debug for HostArray {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN_BYTES: usize = 32;
        let bytes = self.as_bytes();
        let rest = if bytes.len() > SHOWN_BYTES { "…" } else { "" };
        write!(f, "HostArray({}: {:02x?}{rest})", self.shape, &bytes[..bytes.len().min(SHOWN_BYTES)])
    }
}

/// So that a stream of arrays and a stream of results can both feed a program.
impl From<HostArray> for Result<HostArray> {
    fn from(array: HostArray) -> Self {
        Ok(array)
    }
}

/// The bytes of an array of `shape` as its elements.
pub(crate) fn elements<'a, T: Element>(shape: &Shape, bytes: &'a [u8]) -> Result<&'a [T]> {
    crate::typed::check_element::<T>(shape)?;
    if bytes.is_empty() {
        return Ok(&[]);
    }
    bytemuck::checked::try_cast_slice(bytes)
        .map_err(|_| Error::invalid_argument(format!("the array holds bytes that are not valid for {}", T::TYPE)))
}

struct Elements<T>(Vec<T>);

impl<T: Element> AsRef<[u8]> for Elements<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

/// An array of zeros that is still being written, aligned for any element type.
pub(crate) struct Blank {
    shape: Shape,
    words: Vec<u64>,
}

impl Blank {
    pub fn new(shape: &Shape) -> Result<Self> {
        Ok(Self { words: host_memory::zeroed(shape.host_bytes().div_ceil(size_of::<u64>()))?, shape: shape.clone() })
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.words)[..self.shape.host_bytes()]
    }

    pub fn finish(self) -> HostArray {
        HostArray { shape: self.shape.clone(), bytes: Bytes::Own(Arc::new(self)) }
    }
}
