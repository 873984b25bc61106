//! Argsort: the positions that put each row in order. Sort and top-k gather by them.

mod entry;
mod keys;
mod merge;
mod radix;
mod rows;

use std::slice::from_raw_parts;

use pjrt_compiler::plan::Argsort;
use pjrt_core::Result;
use rows::{with_two_rows, zeroed};
use smallvec::SmallVec;

use crate::code::Entry;
use crate::compiler::Compiler;
use crate::engine::Engine;
use crate::leaf::Leaf;
use crate::memory::{Context, Location};

pub struct Sorter {
    keys: Vec<Location>,
    method: Method,
    positions: Location,
    rows: usize,
    length: usize,
    keep: usize,
    tasks: usize,
}

enum Method {
    Keys32,
    Keys64,
    Comparator(Entry),
}

pub fn compile(order: &Argsort, compiler: &mut Compiler) -> Result<Sorter> {
    let method = match &order.comparator {
        Some(comparator) => {
            Method::Comparator(compiler.generator.comparator(comparator, &order.keys, &mut compiler.code)?)
        }
        None if order.keys[0].scalar.bytes() == 4 => Method::Keys32,
        None => Method::Keys64,
    };
    let &Argsort { rows, length, keep, .. } = order;
    let (keys, positions) =
        (order.keys.iter().map(|key| compiler.location(key.buffer)).collect(), compiler.location(order.positions));
    Ok(Sorter {
        keys,
        method,
        positions,
        rows,
        length,
        keep,
        tasks: compiler.tasks(rows, rows as f64 * (length + 20 * keep) as f64),
    })
}

impl Leaf for Sorter {
    fn engine(&self) -> Engine {
        if matches!(self.method, Method::Comparator(_)) { Engine::ScalarJit } else { Engine::Library }
    }

    unsafe fn run(&self, context: &Context) -> Result<()> {
        context.split(self.rows, self.tasks, |rows| {
            let keys: SmallVec<[*mut u8; 4]> = self.keys.iter().map(|&key| context.address(key)).collect();
            for row in rows {
                // SAFETY: the caller makes the same promise, and only this task has the row.
                unsafe { self.sort_row(context, &keys, row)? };
            }
            Ok(())
        })
    }
}

impl Sorter {
    /// # Safety
    /// `keys` are the addresses of the step's keys, and nothing else uses the row's positions.
    #[inline]
    unsafe fn sort_row(&self, context: &Context, keys: &[*mut u8], row: usize) -> Result<()> {
        let first = row * self.length;
        let check_stop = || context.check_stop();
        // SAFETY: the row lies within the keys and within the positions, and the comparator was generated for them.
        unsafe {
            let out = zeroed(context.address::<u32>(self.positions).add(row * self.keep), self.keep);
            match self.method {
                Method::Keys32 => {
                    keys::order(from_raw_parts(keys[0].cast::<u32>().add(first), self.length), out, check_stop)
                }
                Method::Keys64 => {
                    keys::order(from_raw_parts(keys[0].cast::<u64>().add(first), self.length), out, check_stop)
                }
                Method::Comparator(entry) => {
                    let precedes = |a: u32, b: u32| {
                        context.call(entry, keys.as_ptr(), [first + a as usize, first + b as usize, 0]) != 0
                    };
                    with_two_rows(self.length, |positions, spare| {
                        out.copy_from_slice(&merge::order(positions, spare, precedes, check_stop)?[..self.keep]);
                        Ok(())
                    })
                }
            }
        }
    }
}
