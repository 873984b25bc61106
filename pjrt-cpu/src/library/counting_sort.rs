//! Sorts by keys of 8 or 16 bits: counts each key, then moves each element to its place. Short rows are sorted by
//! comparison instead.

use std::slice::{from_raw_parts, from_raw_parts_mut};

use pjrt_compiler::plan::{CountingSort, LibraryCall};
use pjrt_core::Result;

use crate::compiler::Compiler;
use crate::engine::Engine;
use crate::leaf::Leaf;
use crate::memory::{Context, Location};
use crate::scratch::Scratch;

/// With more possible keys than this for each element, a row is quicker to sort by comparison.
const MOST_BUCKETS_PER_ELEMENT: usize = 8;
const CYCLES_PER_ELEMENT: f64 = 4.0;
/// A row that is sorted by comparison has positions of at most this many bits.
const POSITION_BITS: u32 = 16;

struct Sorting {
    sort: CountingSort,
    keys: Location,
    input: Location,
    output: Location,
    tasks: usize,
}

pub fn compile(sort: &CountingSort, call: &LibraryCall, compiler: &Compiler) -> Box<dyn Leaf> {
    let [keys, input, output] =
        [call.inputs[0], call.inputs[1], call.outputs[0]].map(|buffer| compiler.location(buffer));
    let tasks = compiler.tasks(sort.rows, sort.rows as f64 * sort.length as f64 * CYCLES_PER_ELEMENT);
    Box::new(Sorting { sort: *sort, keys, input, output, tasks })
}

impl Leaf for Sorting {
    fn engine(&self) -> Engine {
        Engine::Library
    }

    unsafe fn run(&self, context: &Context) -> Result<()> {
        let sort_row = match self.sort.key.bytes() {
            1 => Self::row_sorter::<u8>(self.sort.element.bytes()),
            _ => Self::row_sorter::<u16>(self.sort.element.bytes()),
        };
        let buckets = 1 << self.sort.key.bits();
        let words = if self.sort.length < buckets / MOST_BUCKETS_PER_ELEMENT { self.sort.length } else { buckets };
        context.split(self.sort.rows, self.tasks, |rows| {
            let mut scratch = Scratch::new(Scratch::room::<u32>(words))?;
            let counts = scratch.take::<u32>(words);
            for row in rows {
                // SAFETY: the scratch memory has room for the counts. The caller makes the promise for the step's
                // arrays, and only this task has the row.
                unsafe {
                    counts.write_bytes(0, words);
                    sort_row(self, context, row, from_raw_parts_mut(counts, words));
                }
            }
            Ok(())
        })
    }
}

impl Sorting {
    fn row_sorter<K: Copy + Into<usize>>(element_bytes: usize) -> unsafe fn(&Self, &Context, usize, &mut [u32]) {
        match element_bytes {
            1 => Self::sort_row::<K, u8>,
            2 => Self::sort_row::<K, u16>,
            4 => Self::sort_row::<K, u32>,
            _ => Self::sort_row::<K, u64>,
        }
    }

    /// `places` has a zero for each possible key, or else for each element of a short row.
    ///
    /// # Safety
    /// The step's arrays are valid and have these types, and nothing else uses the row of the output.
    unsafe fn sort_row<K: Copy + Into<usize>, E: Copy>(&self, context: &Context, row: usize, places: &mut [u32]) {
        let length = self.sort.length;
        // SAFETY: the row lies within both inputs.
        let keys = unsafe { from_raw_parts(context.address::<K>(self.keys).add(row * length), length) };
        // SAFETY: as for the keys.
        let input = unsafe { from_raw_parts(context.address::<E>(self.input).add(row * length), length) };
        let output = context.address::<E>(self.output).wrapping_add(row * length);
        if places.len() < 1 << self.sort.key.bits() {
            for (position, (entry, &key)) in places.iter_mut().zip(keys).enumerate() {
                *entry = (key.into() << POSITION_BITS | position) as u32;
            }
            places.sort_unstable();
            for (place, &entry) in places.iter().enumerate() {
                // SAFETY: there is an entry for each element of the row.
                unsafe { output.add(place).write(input[entry as usize % (1 << POSITION_BITS)]) };
            }
            return;
        }
        for &key in keys {
            places[key.into()] += 1;
        }
        let mut earlier = 0;
        for place in places.iter_mut() {
            earlier += std::mem::replace(place, earlier);
        }
        for (&key, &element) in keys.iter().zip(input) {
            let place = &mut places[key.into()];
            // SAFETY: each key has as many places as it occurs, and together they are the row.
            unsafe { output.add(*place as usize).write(element) };
            *place += 1;
        }
    }
}
