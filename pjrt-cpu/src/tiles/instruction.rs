//! What is done to one tile.

use pjrt_simd::{Entry, Gather, Input, Map, Move, Ramp, Reduction, Rows};
use smallvec::SmallVec;

use crate::memory::{Context, Location};

pub type SlotId = usize;

/// The rows and columns that an instruction works on, in terms of the tile's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    One,
    /// One element per row of the tile, as a single row.
    Column,
    Row,
    Whole,
    /// The whole tile as a single row, for operands without gaps.
    Flat,
}

/// `first + Σ position[axis] × step`.
pub struct Affine {
    pub first: i64,
    pub steps: SmallVec<[(usize, i64); 3]>,
}

/// A value that is the same all over a tile, added to an address.
pub struct Term {
    pub slot: SlotId,
    pub is_64_bit: bool,
    pub bytes: i64,
}

/// A slot, with the bytes from one column to the next.
pub type Stepped = (SlotId, isize);

pub enum Instruction {
    /// Points a slot at the tile's place in a buffer.
    Locate {
        slot: SlotId,
        buffer: Location,
        bytes: Affine,
        terms: Vec<Term>,
    },
    Move {
        routine: Entry<Move>,
        extent: Extent,
        out: Stepped,
        from: Stepped,
    },
    Gather {
        routine: Entry<Gather>,
        extent: Extent,
        out: Stepped,
        from: Stepped,
        indices: (SlotId, bool),
        factor: isize,
    },
    Ramp {
        routine: Entry<Ramp>,
        extent: Extent,
        out: SlotId,
        value: Affine,
        row_step: i64,
        column_step: i64,
    },
    /// Each input says whether it repeats along the columns.
    Map {
        routine: Entry<Map>,
        extent: Extent,
        out: SlotId,
        inputs: [(SlotId, bool); 3],
    },
    Reduce {
        routine: Entry<Reduction>,
        extent: Extent,
        totals: SlotId,
        input: SlotId,
    },
}

/// The tile that a thread is at.
pub struct Tile<'a> {
    pub context: &'a Context<'a>,
    pub slots: *mut Rows,
    pub position: &'a [usize],
    pub rows: usize,
    pub columns: usize,
}

impl Tile<'_> {
    #[inline]
    fn size(&self, extent: Extent) -> (usize, usize) {
        match extent {
            Extent::One => (1, 1),
            Extent::Column => (1, self.rows),
            Extent::Row => (1, self.columns),
            Extent::Whole => (self.rows, self.columns),
            Extent::Flat => (1, self.rows * self.columns),
        }
    }

    #[inline]
    fn value(&self, affine: &Affine) -> i64 {
        affine
            .steps
            .iter()
            .fold(affine.first, |sum, &(axis, step)| sum.wrapping_add((self.position[axis] as i64).wrapping_mul(step)))
    }
}

impl Instruction {
    /// # Safety
    /// The tile's slots are those that the instruction was built for, and the instructions before it have run.
    #[inline]
    pub unsafe fn execute(&self, tile: &Tile) {
        // SAFETY: the caller passes all slots.
        let slot = |id: SlotId| unsafe { tile.slots.add(id).read() };
        let movement = |extent, out: Stepped, from: Stepped| {
            let (rows, columns) = tile.size(extent);
            Move { out: slot(out.0), out_step: out.1, from: slot(from.0), from_step: from.1, rows, columns }
        };
        // SAFETY: each slot holds a tile of its value's extent and type, and a plan's accesses are in bounds.
        unsafe {
            match *self {
                Self::Locate { slot: id, buffer, ref bytes, ref terms } => {
                    let term = |term: &Term| {
                        let value = slot(term.slot).start;
                        term.bytes
                            * if term.is_64_bit {
                                value.cast::<i64>().read()
                            } else {
                                value.cast::<i32>().read().into()
                            }
                    };
                    let offset = tile.value(bytes) + terms.iter().map(term).sum::<i64>();
                    (*tile.slots.add(id)).start = tile.context.address::<u8>(buffer).wrapping_offset(offset as isize);
                }
                Self::Move { routine, extent, out, from } => routine(&movement(extent, out, from)),
                Self::Gather { routine, extent, out, from, indices: (indices, index_repeats), factor } => {
                    routine(&Gather {
                        tile: movement(extent, out, from),
                        indices: slot(indices),
                        index_repeats,
                        factor,
                    });
                }
                Self::Ramp { routine, extent, out, ref value, row_step, column_step } => {
                    let (rows, columns) = tile.size(extent);
                    routine(&Ramp { out: slot(out), first: tile.value(value), row_step, column_step, rows, columns });
                }
                Self::Map { routine, extent, out, inputs: [a, b, c] } => {
                    let ((rows, columns), input) =
                        (tile.size(extent), |(id, repeats)| Input { rows: slot(id), repeats });
                    routine(&Map { out: slot(out), inputs: [input(a), input(b), input(c)], rows, columns });
                }
                Self::Reduce { routine, extent, totals, input } => {
                    let (rows, columns) = tile.size(extent);
                    routine(&Reduction { totals: slot(totals), input: slot(input), rows, columns });
                }
            }
        }
    }

    /// The slots that it reads or writes.
    pub fn slots(&self) -> SmallVec<[SlotId; 4]> {
        match self {
            Self::Locate { terms, .. } => terms.iter().map(|term| term.slot).collect(),
            Self::Move { out, from, .. } => SmallVec::from_slice(&[out.0, from.0]),
            Self::Gather { out, from, indices, .. } => SmallVec::from_slice(&[out.0, from.0, indices.0]),
            Self::Ramp { out, .. } => SmallVec::from_slice(&[*out]),
            Self::Map { out, inputs, .. } => inputs.iter().map(|input| input.0).chain([*out]).collect(),
            Self::Reduce { totals, input, .. } => SmallVec::from_slice(&[*totals, *input]),
        }
    }
}
