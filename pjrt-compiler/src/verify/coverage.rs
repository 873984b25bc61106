//! Which bytes of a buffer have been written.
//!
//! Most buffers are written whole by one step. For the others the writes are kept, and their runs of bytes are listed
//! when a step reads the buffer or enough bytes have been written to fill it. Where the runs cannot be listed, because
//! an index is dynamic or there are too many, the bytes are only counted.

use std::ops::Range;

use super::footprint::{Footprint, sorted_runs};

#[derive(Clone, Copy, PartialEq)]
pub enum Coverage {
    Whole,
    Part(Part),
}

#[derive(Clone, Copy, PartialEq)]
pub struct Part {
    /// No more bytes than this have been written.
    bytes: usize,
    /// The position of the last write in [`Writes`], if all of them are known.
    last_write: Option<usize>,
    /// When the first write was. Later ones count once per iteration of each loop that has begun since.
    pub began: usize,
}

impl Coverage {
    /// What holds after either of two branches.
    pub fn after_either(self, other: Self) -> Self {
        match (self, other) {
            (Self::Part(one), Self::Part(other)) => Self::Part(if one.bytes <= other.bytes { one } else { other }),
            (Self::Whole, lesser) | (lesser, Self::Whole) => lesser,
        }
    }
}

/// The writes to parts of buffers, as linked lists, so that a [`Coverage`] is cheap to copy.
#[derive(Default)]
pub struct Writes(Vec<Write>);

struct Write {
    footprint: Footprint,
    previous: Option<usize>,
}

impl Writes {
    /// The coverage of a buffer of `size` bytes after its first write, at the time `now`.
    pub fn first(&mut self, footprint: &Footprint, size: usize, now: usize) -> Coverage {
        self.add(Part { bytes: 0, last_write: None, began: now }, footprint, size, 1)
    }

    /// The coverage after a further write, which loops repeat up to `iterations` times.
    pub fn add(&mut self, part: Part, footprint: &Footprint, size: usize, iterations: usize) -> Coverage {
        let is_static = footprint.first.is_some();
        if is_static && footprint.bytes() == size {
            return Coverage::Whole;
        }
        let times = if is_static { 1 } else { footprint.copies.saturating_mul(iterations) };
        let bytes = footprint.bytes().saturating_mul(times).saturating_add(part.bytes);
        let mut last_write = None;
        if is_static && (part.bytes == 0 || part.last_write.is_some()) {
            last_write = Some(self.0.len());
            self.0.push(Write { footprint: footprint.clone(), previous: part.last_write });
        }
        let part = Part { bytes, last_write, ..part };
        let is_whole = bytes >= size && self.runs(part).is_none_or(|runs| runs.first() == Some(&(0..size)));
        if is_whole { Coverage::Whole } else { Coverage::Part(part) }
    }

    /// Whether `read` is certain to reach a byte that has not been written.
    pub fn lacks(&self, part: Part, read: &Footprint) -> bool {
        let Some((wanted, written)) = sorted_runs([read]).and_then(|wanted| Some((wanted, self.runs(part)?))) else {
            return read.is_distinct && read.bytes() > part.bytes;
        };
        wanted.iter().any(|run| {
            let after = written.partition_point(|other| other.start <= run.start);
            after == 0 || written[after - 1].end < run.end
        })
    }

    /// The written bytes as the fewest runs, in ascending order.
    fn runs(&self, part: Part) -> Option<Vec<Range<usize>>> {
        let positions = std::iter::successors(Some(part.last_write?), |&position| self.0[position].previous);
        let mut merged = Vec::<Range<usize>>::new();
        for run in sorted_runs(positions.map(|position| &self.0[position].footprint))? {
            match merged.last_mut() {
                Some(last) if last.end >= run.start => last.end = last.end.max(run.end),
                _ => merged.push(run),
            }
        }
        Some(merged)
    }
}
