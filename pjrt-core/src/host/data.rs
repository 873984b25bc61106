//! The source of an upload, and who may touch it until when.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bytemuck::{NoUninit, Pod};

use super::{Anchor, source};
use crate::sync::Mutex;
use crate::{DevicePtr, ElementType, Error, Result, Shape, guard};

/// How long the runtime may use the source of an upload, numbered as in the C API.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum HostBufferSemantics {
    /// Until the call returns.
    ImmutableOnlyDuringCall = 0,
    /// Until the transfer ends, which is before the buffer is ready.
    ImmutableUntilTransferCompletes = 1,
    /// Until the last user of the buffer's memory ends. The buffer may alias the source, but never writes to it.
    ImmutableZeroCopy = 2,
    /// Likewise, but a launch that the buffer is donated to may write its result there.
    MutableZeroCopy = 3,
}

/// Host bytes to upload, held in the way that their [`HostBufferSemantics`] need.
///
/// An *owner* is anything that dereferences to a slice: a `Vec<T>`, an `Arc<[T]>`, an `Arc<Vec<T>>`, a mapped file.
/// It is dropped when the runtime lets go; wrap it with [`lend`](crate::lend) to get it back instead.
///
/// The elements must be of the array's type, or `u8`, which stands for the bytes of any type. There must be exactly as
/// many as the array has, unless [`with_strides`](Self::with_strides) or [`starting_at`](Self::starting_at) picks them.
///
/// The zero-copy kinds alias only on a CPU, and only dense row-major data of whole-byte elements that starts at a
/// multiple of [`ALIGNMENT`](crate::ALIGNMENT). Otherwise they copy, and let go before the call returns.
///
/// # Safe code cannot change or free a source too early
/// A borrowed source may be changed once the call has returned, and an owner once it has come back:
///
/// ```
/// # use pjrt_core::{HostData, lend};
/// # fn upload(_: HostData<'_>) {}
/// let mut values = vec![1f32, 2.];
/// upload(HostData::borrowed(&values));
/// values[0] = 3.;
/// let (lent, returned) = lend(values);
/// upload(HostData::zero_copy(lent));
/// returned.wait().unwrap()[0] = 4.;
/// ```
///
/// Until then a borrowed source can be neither changed nor freed:
///
/// ```compile_fail,E0502
/// # use pjrt_core::HostData;
/// # fn upload(_: HostData<'_>) {}
/// let mut values = vec![1f32, 2.];
/// let data = HostData::borrowed(&values);
/// values[0] = 3.;
/// upload(data);
/// ```
///
/// ```compile_fail,E0505
/// # use pjrt_core::HostData;
/// # fn upload(_: HostData<'_>) {}
/// let values = vec![1f32, 2.];
/// let data = HostData::borrowed(&values);
/// drop(values);
/// upload(data);
/// ```
///
/// The semantics that outlive the call take no borrow, so that even `mem::forget` cannot end one too soon:
///
/// ```compile_fail,E0597
/// # use pjrt_core::HostData;
/// let values = vec![1f32, 2.];
/// HostData::until_transferred(&values[..]);
/// ```
///
/// ```compile_fail,E0597
/// # use pjrt_core::HostData;
/// let values = vec![1f32, 2.];
/// HostData::zero_copy(&values[..]);
/// ```
///
/// ```compile_fail,E0597
/// # use pjrt_core::HostData;
/// let mut values = vec![1f32, 2.];
/// HostData::mutable_zero_copy(&mut values[..]);
/// ```
///
/// An owner that was given away is gone, and a shared one can be changed by neither side:
///
/// ```compile_fail,E0382
/// # use pjrt_core::HostData;
/// let mut values = vec![1f32, 2.];
/// let data = HostData::until_transferred(values);
/// values[0] = 3.;
/// ```
///
/// ```compile_fail,E0596
/// # use {pjrt_core::HostData, std::sync::Arc};
/// let mut values = Arc::new(vec![1f32, 2.]);
/// let data = HostData::zero_copy(values.clone());
/// values.clear();
/// ```
///
/// ```compile_fail,E0277
/// # use {pjrt_core::HostData, std::sync::Arc};
/// let values = Arc::new(vec![1f32, 2.]);
/// HostData::mutable_zero_copy(values.clone());
/// ```
///
/// Nor can elements be changed through a shared reference, and a raw pointer needs `unsafe`:
///
/// ```compile_fail,E0277
/// # use {pjrt_core::HostData, std::sync::{Arc, atomic::AtomicU32}};
/// HostData::zero_copy(Arc::new(vec![AtomicU32::new(1)]));
/// ```
///
/// ```compile_fail,E0133
/// # use pjrt_core::{HostBufferSemantics, HostData};
/// let values = vec![1u8, 2];
/// HostData::from_raw(values.as_ptr(), Some(2), HostBufferSemantics::ImmutableZeroCopy);
/// ```
pub struct HostData<'a> {
    start: DevicePtr,
    /// `None` if the caller vouches for whatever is addressed.
    len: Option<usize>,
    /// The offset of element (0, …, 0).
    origin: usize,
    byte_strides: Vec<isize>,
    /// `None` for plain bytes.
    element: Option<ElementType>,
    /// Whether the array may be only a part of the source.
    is_part: bool,
    semantics: HostBufferSemantics,
    release: Release,
    borrow: PhantomData<&'a [u8]>,
}

type Callback = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct Release {
    owner: Option<Anchor>,
    /// The mutex is never locked; it makes the callback `Sync`.
    on_done: Mutex<Option<Callback>>,
    accepted: bool,
}

impl Drop for Release {
    fn drop(&mut self) {
        self.owner = None;
        if let Some(on_done) = self.on_done.get_mut().take().filter(|_| self.accepted) {
            guard::user_code(on_done);
        }
    }
}

impl<'a> HostData<'a> {
    /// `ImmutableOnlyDuringCall`: the values are copied before the call returns.
    pub fn borrowed<T: NoUninit>(values: &'a [T]) -> Self {
        Self::new::<T>(bytes_of(values), HostBufferSemantics::ImmutableOnlyDuringCall, None)
    }

    fn new<T: 'static>(bytes: *mut [u8], semantics: HostBufferSemantics, owner: Option<Anchor>) -> Self {
        let mut release = Release::default();
        release.owner = owner;
        Self {
            start: DevicePtr::new(bytes.cast()),
            len: Some(bytes.len()),
            origin: 0,
            byte_strides: Vec::new(),
            element: source::element_of::<T>(),
            is_part: false,
            semantics,
            release,
            borrow: PhantomData,
        }
    }

    /// Sets the distance in bytes between neighbours along each dimension. None at all means dense row-major.
    ///
    /// Strides may be negative, zero, overlapping or unaligned.
    #[must_use]
    pub fn with_strides(self, byte_strides: impl Into<Vec<isize>>) -> Self {
        Self { byte_strides: byte_strides.into(), is_part: true, ..self }
    }

    /// Says that element (0, …, 0) is `byte_offset` bytes into the source.
    #[must_use]
    pub fn starting_at(self, byte_offset: usize) -> Self {
        Self { origin: byte_offset, is_part: true, ..self }
    }

    /// Runs `callback` once when the runtime has let go, just after the owner is dropped.
    ///
    /// If the call that takes this data returns an error, the callback is dropped without being run. Of several
    /// callbacks, the one given last runs first.
    #[must_use]
    pub fn on_done(mut self, callback: impl FnOnce() + Send + 'static) -> Self {
        let on_done = self.release.on_done.get_mut();
        *on_done = Some(guard::before(on_done.take(), callback));
        self
    }
}

impl HostData<'static> {
    /// `ImmutableUntilTransferCompletes`: the copy may happen after the call returns.
    pub fn until_transferred<T: NoUninit>(owner: impl Deref<Target: AsRef<[T]>> + Send + 'static) -> Self {
        Self::shared(owner, HostBufferSemantics::ImmutableUntilTransferCompletes)
    }

    /// `ImmutableZeroCopy`: the buffer may be the owner's own memory, which is never written.
    pub fn zero_copy<T: NoUninit>(owner: impl Deref<Target: AsRef<[T]>> + Send + 'static) -> Self {
        Self::shared(owner, HostBufferSemantics::ImmutableZeroCopy)
    }

    /// `MutableZeroCopy`: the buffer may be the owner's own memory, which a donation may then write.
    pub fn mutable_zero_copy<T: Pod>(owner: impl DerefMut<Target: AsMut<[T]>> + Send + 'static) -> Self {
        let (anchor, bytes) = Anchor::new(owner, |owner| bytemuck::cast_slice_mut::<T, u8>((**owner).as_mut()));
        Self::new::<T>(bytes, HostBufferSemantics::MutableZeroCopy, Some(anchor))
    }

    fn shared<T: NoUninit>(
        owner: impl Deref<Target: AsRef<[T]>> + Send + 'static,
        semantics: HostBufferSemantics,
    ) -> Self {
        let (anchor, bytes) = Anchor::new(owner, |owner| bytes_of((**owner).as_ref()));
        Self::new::<T>(bytes, semantics, Some(anchor))
    }

    /// Memory that the caller keeps alive, as the C API passes it. `len` may be left out, except for a chunk.
    ///
    /// # Safety
    /// `len` bytes from `pointer`, or without a `len` every byte that the upload addresses, must stay readable and
    /// unchanged for as long as `semantics` says: until [`on_done`](Self::on_done) runs or the call returns an error.
    /// Under `MutableZeroCopy` they must also be writable, and not be read by others meanwhile.
    pub unsafe fn from_raw(pointer: *const u8, len: Option<usize>, semantics: HostBufferSemantics) -> Self {
        Self {
            len,
            is_part: true,
            ..Self::new::<u8>(std::ptr::slice_from_raw_parts_mut(pointer.cast_mut(), 0), semantics, None)
        }
    }
}

/// For implementers of [`Client`](crate::Client) and [`TransferManager`](crate::TransferManager).
impl<'a> HostData<'a> {
    /// How long the bytes may be used. They stay valid until this value is dropped.
    pub fn semantics(&self) -> HostBufferSemantics {
        self.semantics
    }

    /// The address of element (0, …, 0). Use it only after [`check`](Self::check) or [`chunk_len`](Self::chunk_len).
    pub fn as_ptr(&self) -> *const u8 {
        self.start.byte_add(self.origin).as_ptr()
    }

    /// The strides in bytes; none means dense row-major.
    pub fn byte_strides(&self) -> &[isize] {
        &self.byte_strides
    }

    /// Rejects a source that does not cover every byte which an array of `shape` addresses, one of another element
    /// type, and one that is given whole but is longer than the array.
    pub fn check(&self, shape: &Shape) -> Result<()> {
        self.check_type(shape)?;
        if let Some(len) = self.len.filter(|&len| !self.is_part && len > shape.host_bytes()) {
            let bytes = shape.host_bytes();
            return Err(Error::invalid_argument(format!("{shape} has {bytes} bytes, but its source has {len}")));
        }
        let strides = &self.byte_strides;
        if !strides.is_empty() && strides.len() != shape.rank() {
            let (count, rank) = (strides.len(), shape.rank());
            return Err(Error::invalid_argument(format!("got {count} byte strides for {shape}, of rank {rank}")));
        }
        if shape.host_bytes() == 0 {
            return Ok(());
        }
        if self.start.as_ptr().is_null() {
            return Err(Error::invalid_argument(format!("the source of {shape} is a null pointer")));
        }
        let Some((first, end)) = self.addressed(shape) else {
            return Err(Error::invalid_argument(format!("byte strides {strides:?} overflow for {shape}")));
        };
        match self.len {
            Some(len) if first < 0 || end.cast_unsigned() > len => Err(Error::invalid_argument(format!(
                "{shape} addresses bytes {first}..{end} of its source, which has {len}"
            ))),
            _ => Ok(()),
        }
    }

    /// Rejects a source of another element type than that of `shape`. A chunk needs this check too.
    pub fn check_type(&self, shape: &Shape) -> Result<()> {
        self.element.map_or(Ok(()), |element| source::check_type(element, shape))
    }

    /// The first byte that a non-empty array addresses, and one past the last.
    fn addressed(&self, shape: &Shape) -> Option<(isize, isize)> {
        let run = if self.byte_strides.is_empty() { shape.host_bytes() } else { shape.element().host_bytes() };
        let mut first = isize::try_from(self.origin).ok()?;
        let mut end = first.checked_add_unsigned(run)?;
        for (&dim, &stride) in shape.dims().iter().zip(&self.byte_strides) {
            let reach = stride.checked_mul((dim - 1).cast_signed())?;
            let bound = if reach < 0 { &mut first } else { &mut end };
            *bound = bound.checked_add(reach)?;
        }
        end.checked_sub(first).map(|_| (first, end))
    }

    /// The number of bytes from [`as_ptr`](Self::as_ptr) to the end, for a source that is used as a plain chunk.
    pub fn chunk_len(&self) -> Result<usize> {
        match self.len.and_then(|len| len.checked_sub(self.origin)) {
            _ if !self.byte_strides.is_empty() => Err(Error::invalid_argument("a chunk cannot have strides")),
            Some(1..) if self.start.as_ptr().is_null() => Err(Error::invalid_argument("the chunk is a null pointer")),
            Some(len) => Ok(len),
            None => Err(Error::invalid_argument("a chunk needs a length, and must start within it")),
        }
    }

    /// Whether it is memory that the caller keeps, and so could change.
    pub(crate) fn is_raw(&self) -> bool {
        self.release.owner.is_none()
    }

    /// Lets go of the source when the call returns, as if it were borrowed.
    pub(crate) fn use_only_during_call(&mut self) {
        self.semantics = HostBufferSemantics::ImmutableOnlyDuringCall;
    }

    /// Marks the call as successful: from now on, dropping this value runs `on_done`.
    pub fn accept(&mut self) {
        self.release.accepted = true;
    }

    /// Lets the data outlive the call, or hands it back if it is `ImmutableOnlyDuringCall`.
    #[allow(clippy::result_large_err)]
    pub fn into_static(self) -> Result<HostData<'static>, Self> {
        if self.semantics == HostBufferSemantics::ImmutableOnlyDuringCall {
            return Err(self);
        }
        let Self { start, len, origin, byte_strides, element, is_part, semantics, release, borrow: _ } = self;
        Ok(HostData { start, len, origin, byte_strides, element, is_part, semantics, release, borrow: PhantomData })
    }

    /// Takes the `on_done` callback, for a wrapper that runs it itself.
    ///
    /// # Safety
    /// The callback may free raw memory, so it must not be run or dropped while the bytes may still be used.
    pub unsafe fn take_on_done(&mut self) -> Option<Box<dyn FnOnce() + Send>> {
        self.release.on_done.get_mut().take()
    }
}

impl fmt::Debug for HostData<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HostData({:?} at {:p})", self.semantics, self.as_ptr())
    }
}

fn bytes_of<T: NoUninit>(values: &[T]) -> *mut [u8] {
    std::ptr::from_ref::<[u8]>(bytemuck::cast_slice(values)).cast_mut()
}
