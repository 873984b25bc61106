//! Scans of 8- and 16-bit elements by a plain op, which are widened one chunk at a time in the cache.
//!
//! Each chunk is scanned from the op's identity, and then combined with the last row before it. The chunks depend on the
//! shape alone.

use std::ops::Range;

use pjrt_compiler::plan::{Op, Scalar, Scan};
use pjrt_core::Result;
use pjrt_simd::{Entry, Input, Isa, Map, Rows};

use super::lines::{Lines, VECTOR_LANES};
use crate::memory::Context;
use crate::scratch::Scratch;

const CHUNK_ELEMENTS: usize = 1 << 14;
const MOST_COLUMNS: usize = 256;
/// Every narrow type has a wide type of this size.
const WIDE_BYTES: usize = size_of::<u32>();

pub struct Narrow {
    extents: [usize; 3],
    scalar: Scalar,
    /// Of a chunk.
    rows: usize,
    columns: usize,
    identity: u32,
    widen: Entry<Map>,
    combine: Entry<Map>,
    round: Entry<Map>,
}

impl Narrow {
    /// `None` if the scan is of another kind, or as quick as a scalar loop, which widens an integer for free.
    pub fn new(scan: &Scan, isa: Isa) -> Option<Self> {
        let [_, length, inner] = scan.extents;
        let op = scan.combine.as_reduction()?;
        let scalar = scan.inputs[0].scalar;
        let wide = scan.state_scalars()[0];
        if scan.only_last || wide == scalar || !scalar.is_float() && inner < VECTOR_LANES {
            return None;
        }
        let routine = |op, from, to| Some(pjrt_simd::elementwise(isa, op, from, to)?.map);
        let columns = inner.min(MOST_COLUMNS);
        Some(Self {
            extents: scan.extents,
            scalar,
            rows: length.min(CHUNK_ELEMENTS / columns),
            columns,
            identity: op.identity(wide)? as u32,
            widen: routine(Op::Convert, scalar, wide)?,
            combine: routine(op, wide, wide)?,
            round: routine(Op::Convert, wide, scalar)?,
        })
    }

    /// The scan of one widened chunk.
    pub fn chunk_of(&self, scan: &Scan) -> Scan {
        let mut chunk = Scan { extents: [1, self.rows, self.columns], ..scan.clone() };
        chunk.inputs[0].scalar = self.scalar.wide();
        chunk
    }

    /// # Safety
    /// `chunk` is [this scan's](Self::chunk_of), `arrays` are its input, first state and output, and nothing else
    /// writes the outputs of these `scans`.
    pub unsafe fn run(
        &self,
        context: &Context,
        chunk: &Lines,
        arrays: &[*mut u8],
        mut scans: Range<usize>,
    ) -> Result<()> {
        let [_, length, inner] = self.extents;
        let elements = self.rows * self.columns;
        let mut scratch = Scratch::new(3 * Scratch::room::<u32>(elements))?;
        let stride = (self.columns * WIDE_BYTES) as isize;
        let [wide, scanned, before] = [(); 3].map(|()| Rows { start: scratch.take::<u32>(elements).cast(), stride });
        let chunk_arrays = [wide.start, (&raw const self.identity).cast_mut().cast(), scanned.start];
        while !scans.is_empty() {
            let columns = scans.len().min(inner - scans.start % inner).min(self.columns);
            let first = scans.start / inner * length * inner + scans.start % inner;
            let from_row = |array: usize, row: usize| Rows {
                start: arrays[array].wrapping_add((first + row * inner) * self.scalar.bytes()),
                stride: (inner * self.scalar.bytes()) as isize,
            };
            // Rows with no gaps between them are one long row.
            let shape = |rows: usize| if columns == inner { [1, rows * columns] } else { [rows, columns] };
            // SAFETY: the lines lie within the arrays, and a chunk within each part of the scratch memory. The first
            // chunk is whole, so the rows that a short last one does not fill hold numbers too.
            unsafe {
                let each_column = Rows { stride: WIDE_BYTES as isize, ..before };
                map(self.widen, each_column, [whole(Rows { start: arrays[1], stride: 0 }); 2], [columns, 1]);
                for row in (0..length).step_by(self.rows) {
                    let rows = self.rows.min(length - row);
                    map(self.widen, wide, [whole(from_row(0, row)); 2], shape(rows));
                    chunk.run(context, &chunk_arrays, 0..columns);
                    let earlier = Input { rows: Rows { stride: 0, ..before }, repeats: inner == 1 };
                    map(
                        self.combine,
                        wide,
                        [earlier, whole(scanned)],
                        if inner == 1 { [1, rows] } else { [rows, columns] },
                    );
                    map(self.round, from_row(2, row), [whole(wide); 2], shape(rows));
                    before.start.copy_from_nonoverlapping(wide.row(rows - 1), columns * WIDE_BYTES);
                }
            }
            scans.start += columns;
        }
        Ok(())
    }
}

fn whole(rows: Rows) -> Input {
    Input { rows, repeats: false }
}

/// # Safety
/// As for the routine.
unsafe fn map(routine: Entry<Map>, out: Rows, [first, second]: [Input; 2], [rows, columns]: [usize; 2]) {
    // SAFETY: the caller's promise.
    unsafe { routine(&Map { out, inputs: [first, second, second], rows, columns }) }
}
