//! Arrays on the host.

use std::sync::Arc;

use pjrt_core::{AlignedVec, Error, Result, Shape};

/// A dense row-major array, little-endian, with a sub-byte element in the low bits of a byte of its own and the spare
/// bits zero. Cheap to clone.
#[derive(Clone, Debug, PartialEq)]
pub struct Literal {
    shape: Shape,
    /// All elements, or just one if they are all the same: a splat may claim more than would fit in memory.
    /// They are aligned, so that the CPU's kernels can read them where they are.
    bytes: Arc<AlignedVec<u8>>,
}

impl Literal {
    /// An array from the bytes of all its elements.
    pub fn new(shape: Shape, bytes: Vec<u8>) -> Result<Self> {
        Self::from_aligned(shape, AlignedVec::from_slice(&bytes))
    }

    /// As [`new`](Self::new), without a copy.
    pub(crate) fn from_aligned(shape: Shape, bytes: AlignedVec<u8>) -> Result<Self> {
        Self::with_length(shape.host_bytes(), shape, bytes)
    }

    /// An array that repeats one element.
    pub fn splat(shape: Shape, element: Vec<u8>) -> Result<Self> {
        Self::with_length(shape.element().host_bytes(), shape, AlignedVec::from_slice(&element))
    }

    fn with_length(expected: usize, shape: Shape, bytes: AlignedVec<u8>) -> Result<Self> {
        if bytes.len() != expected {
            return Err(Error::invalid_argument(format!("{shape} needs {expected} bytes, but got {}", bytes.len())));
        }
        Ok(Self { shape, bytes: Arc::new(bytes) })
    }

    /// The element type and dimensions.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// Whether only one element is stored.
    pub fn is_splat(&self) -> bool {
        self.bytes.len() == self.shape.element().host_bytes()
    }

    /// The stored bytes: those of one element for a splat, otherwise those of all.
    pub fn stored_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Lets the compiler keep a large constant without copying it.
    #[doc(hidden)]
    pub fn shared_bytes(&self) -> &Arc<AlignedVec<u8>> {
        &self.bytes
    }

    /// The bytes of the element at a row-major position.
    pub fn element_bytes(&self, index: usize) -> &[u8] {
        let size = self.shape.element().host_bytes();
        &self.bytes[if self.is_splat() { 0 } else { index * size }..][..size]
    }
}
