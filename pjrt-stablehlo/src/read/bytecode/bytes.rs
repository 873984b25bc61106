//! The primitives of the format, each checked against the end of its section.

use std::fmt::Display;

use pjrt_core::{Error, Result};

use crate::fault::invalid;

/// What is left of a part of the file.
#[derive(Clone, Copy, Default)]
pub(super) struct Bytes<'a> {
    rest: &'a [u8],
    /// Where `rest` ends in the file.
    end: usize,
}

impl<'a> Bytes<'a> {
    pub fn new(file: &'a [u8]) -> Self {
        Self { rest: file, end: file.len() }
    }

    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    fn offset(&self) -> usize {
        self.end - self.rest.len()
    }

    #[cold]
    pub fn corrupt(&self, problem: impl Display) -> Error {
        invalid!("the bytecode is truncated or corrupt at byte {}: {problem}", self.offset())
    }

    pub fn take(&mut self, length: u64) -> Result<Self> {
        let parts = usize::try_from(length).ok().and_then(|length| self.rest.split_at_checked(length));
        let Some((taken, rest)) = parts else {
            return Err(self.corrupt(format_args!("expected {length} bytes, but {} are left", self.rest.len())));
        };
        self.rest = rest;
        Ok(Self { rest: taken, end: self.offset() })
    }

    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.take(1)?.rest[0])
    }

    /// An integer whose first byte has a trailing zero for each byte that follows.
    #[inline]
    pub fn number(&mut self) -> Result<u64> {
        match *self.rest {
            [first, ref rest @ ..] if first & 1 == 1 => {
                self.rest = rest;
                Ok(u64::from(first >> 1))
            }
            _ => self.long_number(),
        }
    }

    fn long_number(&mut self) -> Result<u64> {
        let first = self.byte()?;
        let extra = first.trailing_zeros();
        let high = self.take(extra.into())?.rest.iter().rev().fold(0, |high, &byte| high << 8 | u64::from(byte));
        Ok(if first == 0 { high } else { (high << 8 | u64::from(first)) >> (extra + 1) })
    }

    pub fn signed(&mut self) -> Result<i64> {
        self.number().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    /// A number and the flag in its lowest bit.
    pub fn flagged(&mut self) -> Result<(u64, bool)> {
        self.number().map(|number| (number >> 1, number & 1 == 1))
    }

    /// The bits of an integer or float that is `width` bits wide, at most 64.
    pub fn bits(&mut self, width: usize) -> Result<u64> {
        let bits = if width <= 8 { self.byte()?.into() } else { self.signed()? as u64 };
        Ok(bits & u64::MAX >> (64 - width))
    }

    /// Checks the length of a list whose items each take at least a byte.
    pub fn check_count(&self, count: u64) -> Result<usize> {
        let fitting = usize::try_from(count).ok().filter(|&count| count <= self.rest.len());
        fitting.ok_or_else(|| self.corrupt(format_args!("{count} items cannot fit in {} bytes", self.rest.len())))
    }

    pub fn count(&mut self) -> Result<usize> {
        let count = self.number()?;
        self.check_count(count)
    }

    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.count()?).map(|_| item(self)).collect()
    }

    /// Checks a position in a table of `length` entries, each called `what`.
    pub fn check_index(&self, index: u64, length: usize, what: &str) -> Result<usize> {
        let fitting = usize::try_from(index).ok().filter(|&index| index < length);
        fitting.ok_or_else(|| self.corrupt(format_args!("there is no {what} {index}")))
    }

    pub fn index(&mut self, length: usize, what: &str) -> Result<usize> {
        let index = self.number()?;
        self.check_index(index, length, what)
    }

    /// Bytes that follow their length.
    pub fn blob(&mut self) -> Result<Self> {
        let length = self.number()?;
        self.take(length)
    }

    /// Bytes up to a zero.
    pub fn terminated(&mut self) -> Result<&'a [u8]> {
        let length = self.rest.iter().position(|&byte| byte == 0).unwrap_or(self.rest.len());
        Ok(&self.take(length as u64 + 1)?.rest[..length])
    }

    /// A section's identifier and contents.
    pub fn section(&mut self) -> Result<(u8, Self)> {
        let (id, length) = (self.byte()?, self.number()?);
        if id & 0x80 != 0 {
            let alignment = self.number()?;
            if !alignment.is_power_of_two() {
                return Err(self.corrupt(format_args!("a section cannot be aligned to {alignment} bytes")));
            }
            self.take((self.offset() as u64).wrapping_neg() % alignment)?;
        }
        Ok((id & 0x7f, self.take(length)?))
    }
}
