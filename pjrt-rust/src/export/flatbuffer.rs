//! Reading a FlatBuffer, with every offset and length checked against the file.
//!
//! The `flatbuffers` crate needs generated code and `unsafe` accessors, which is more than these few fields are worth.

use pjrt_core::{Error, Result};

const WORD: usize = 4;
/// A table's list of field offsets starts with its own size and that of the table.
const OFFSETS_HEADER: usize = 4;

pub(super) fn corrupt(what: impl std::fmt::Display) -> Error {
    Error::invalid_argument(format!("the JAX export is truncated or corrupt: {what}"))
}

fn bytes_at<const N: usize>(file: &[u8], at: usize) -> Result<[u8; N]> {
    let bytes = file.get(at..).and_then(<[u8]>::first_chunk).copied();
    bytes.ok_or_else(|| corrupt(format_args!("it refers to byte {at}, but has {}", file.len())))
}

/// The position that the offset at `at` points to.
fn follow(file: &[u8], at: usize) -> Result<usize> {
    Ok(at.saturating_add(u32::from_le_bytes(bytes_at(file, at)?) as usize))
}

/// The position and the bytes of the items of the vector that the offset at `at` points to.
fn vector(file: &[u8], at: usize, item_bytes: usize) -> Result<(usize, &[u8])> {
    let start = follow(file, at)?;
    let count = u32::from_le_bytes(bytes_at(file, start)?) as usize;
    let items = file[start + WORD..].get(..count.saturating_mul(item_bytes));
    let overrun =
        || corrupt(format_args!("a list of {count} items at byte {start} ends after the file's {}", file.len()));
    Ok((start + WORD, items.ok_or_else(overrun)?))
}

fn text(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(|_| corrupt("a name is not UTF-8"))
}

/// A field is named by its position in the schema. One that is absent reads as zero or as empty.
#[derive(Clone, Copy)]
pub(super) struct Table<'a> {
    file: &'a [u8],
    start: usize,
    offsets: &'a [u8],
}

impl<'a> Table<'a> {
    pub fn root(file: &'a [u8]) -> Result<Self> {
        Self::pointed_to(file, 0)
    }

    fn pointed_to(file: &'a [u8], at: usize) -> Result<Self> {
        let start = follow(file, at)?;
        let distance_back = i32::from_le_bytes(bytes_at(file, start)?);
        let no_fields = || corrupt(format_args!("the table at byte {start} has no list of fields"));
        let list = start.checked_add_signed(-(distance_back as isize)).ok_or_else(no_fields)?;
        let length = usize::from(u16::from_le_bytes(bytes_at(file, list)?));
        let offsets = file[list..].get(OFFSETS_HEADER..length).ok_or_else(no_fields)?;
        Ok(Self { file, start, offsets })
    }

    fn position(&self, field: usize) -> Option<usize> {
        let offset = u16::from_le_bytes(*self.offsets.get(2 * field..)?.first_chunk()?);
        (offset > 0).then(|| self.start + usize::from(offset))
    }

    pub fn scalar<const N: usize>(&self, field: usize) -> Result<[u8; N]> {
        self.position(field).map_or(Ok([0; N]), |at| bytes_at(self.file, at))
    }

    /// A vector of numbers of `N` bytes.
    pub fn scalars<const N: usize>(&self, field: usize) -> Result<&'a [[u8; N]]> {
        self.position(field).map_or(Ok(&[]), |at| Ok(vector(self.file, at, N)?.1.as_chunks().0))
    }

    pub fn bytes(&self, field: usize) -> Result<&'a [u8]> {
        self.scalars::<1>(field).map(<[_]>::as_flattened)
    }

    pub fn text(&self, field: usize) -> Result<&'a str> {
        self.bytes(field).and_then(text)
    }

    pub fn table(&self, field: usize) -> Result<Option<Self>> {
        self.position(field).map(|at| Self::pointed_to(self.file, at)).transpose()
    }

    /// A vector of tables or of strings.
    pub fn list(&self, field: usize) -> Result<List<'a>> {
        let Some(at) = self.position(field) else { return Ok(List { file: self.file, start: 0, len: 0 }) };
        let (start, items) = vector(self.file, at, WORD)?;
        Ok(List { file: self.file, start, len: items.len() / WORD })
    }
}

/// Its items are read only when they are asked for.
#[derive(Clone, Copy)]
pub(super) struct List<'a> {
    file: &'a [u8],
    start: usize,
    pub len: usize,
}

impl<'a> List<'a> {
    fn position(&self, index: usize) -> Result<usize> {
        if index >= self.len {
            return Err(corrupt(format_args!("it refers to item {index} of a list of {}", self.len)));
        }
        Ok(self.start + WORD * index)
    }

    pub fn table(&self, index: usize) -> Result<Table<'a>> {
        Table::pointed_to(self.file, self.position(index)?)
    }

    pub fn text(&self, index: usize) -> Result<&'a str> {
        text(vector(self.file, self.position(index)?, 1)?.1)
    }
}

/// Bounds the work of reading. Offsets may share what they point to, so a small file could spell a vast tree.
pub(super) struct Budget(usize);

impl Budget {
    pub fn for_file(file: &[u8]) -> Self {
        const LEAST_BYTES: usize = 8 << 20;
        const MOST_BYTES: usize = 256 << 20;
        /// A leaf takes some tens of bytes in the file, and a few hundred once it has its names.
        const GROWTH: usize = 64;
        Self(file.len().saturating_mul(GROWTH).clamp(LEAST_BYTES, MOST_BYTES))
    }

    /// For one item that holds so many bytes of text.
    pub fn spend(&mut self, text_bytes: usize) -> Result<()> {
        const BYTES_PER_ITEM: usize = 32;
        let left = self.0.checked_sub(text_bytes.saturating_add(BYTES_PER_ITEM));
        self.0 = left.ok_or_else(|| corrupt("its trees and names expand to far more than its size"))?;
        Ok(())
    }
}
