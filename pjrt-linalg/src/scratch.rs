//! Scratch memory. Each thread keeps a stack of blocks, which settles after the first matrix of a batch.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;

use crate::matrix::Matrix;
use crate::{Element, Error, Result};

/// A thread keeps at most so many bytes. Faulting in fresh pages costs a tenth of the time for 500 rows.
const KEPT_BYTES: usize = 16 << 20;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

struct Kept {
    blocks: Vec<Vec<CacheLine>>,
    bytes: usize,
}

thread_local! {
    static KEPT: RefCell<Kept> = const { RefCell::new(Kept { blocks: Vec::new(), bytes: 0 }) };
}

impl Kept {
    fn pop(&mut self) -> Vec<CacheLine> {
        let block = self.blocks.pop().unwrap_or_default();
        self.bytes -= size_of_val(&block[..]);
        block
    }

    fn push(&mut self, block: Vec<CacheLine>) {
        // An empty block holds the place of one that is too large, so that the others go to the same users next time.
        let block = if self.bytes + size_of_val(&block[..]) <= KEPT_BYTES { block } else { Vec::new() };
        if self.blocks.try_reserve(1).is_ok() {
            self.bytes += size_of_val(&block[..]);
            self.blocks.push(block);
        }
    }
}

/// A slice that starts on a cache line. It begins with whatever its last user left.
pub struct Scratch<T> {
    block: Vec<CacheLine>,
    rows: usize,
    columns: usize,
    element: PhantomData<T>,
}

#[inline(never)]
fn take(bytes: usize) -> Result<Vec<CacheLine>> {
    let lines = bytes.div_ceil(size_of::<CacheLine>());
    let mut block = KEPT.try_with(|kept| kept.borrow_mut().pop()).unwrap_or_default();
    if block.len() < lines {
        block = Vec::new();
        block.try_reserve_exact(lines).map_err(|_| Error::OutOfMemory { bytes })?;
        block.resize(lines, CacheLine([0; 64]));
    }
    Ok(block)
}

#[inline(never)]
fn give_back(block: Vec<CacheLine>) {
    // A thread that is ending frees the block.
    let _ = KEPT.try_with(|kept| kept.borrow_mut().push(block));
}

impl<T: Pod> Scratch<T> {
    pub fn new(rows: usize, columns: usize) -> Result<Self> {
        let block = take(rows.saturating_mul(columns).saturating_mul(size_of::<T>()))?;
        Ok(Self { block, rows, columns, element: PhantomData })
    }
}

impl<T: Element> Scratch<T> {
    pub fn matrix(&mut self) -> Matrix<'_, T> {
        let rows = self.rows;
        let columns = self.columns;
        Matrix::new(self, rows, columns).expect("a scratch buffer has its own shape")
    }
}

impl<T: Pod> Deref for Scratch<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the block has that many initialised bytes, is aligned for any element, and any bits are a `T`.
        unsafe { std::slice::from_raw_parts(self.block.as_ptr().cast(), self.rows * self.columns) }
    }
}

impl<T: Pod> DerefMut for Scratch<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.block.as_mut_ptr().cast(), self.rows * self.columns) }
    }
}

impl<T> Drop for Scratch<T> {
    fn drop(&mut self) {
        give_back(std::mem::take(&mut self.block));
    }
}

/// Declares a matrix of unspecified elements that lasts to the end of the block, or returns the error.
macro_rules! scratch {
    ($name:ident: $type:ty, $rows:expr, $columns:expr) => {
        let mut buffer = $crate::scratch::Scratch::<$type>::new($rows, $columns)?;
        let $name = buffer.matrix();
    };
}
pub(crate) use scratch;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn too_much_memory_is_an_error() {
        assert_eq!(Scratch::<f64>::new(usize::MAX, 2).err(), Some(Error::OutOfMemory { bytes: usize::MAX }));
    }
}
