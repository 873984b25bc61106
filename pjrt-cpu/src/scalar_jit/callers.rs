//! The loops that call a program's own functions on elements.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstBuilder, Value, types};
use pjrt_compiler::plan::{Array, Function, Scalar, Scatter};
use pjrt_core::Result;

use super::emitter::Emitter;
use super::generator::Generator;
use crate::code::{CodeBuilder, Entry};

/// A row of no more scalar operations than this has no loop.
const WRITTEN_OUT: usize = 48;

/// The address of an element of each of several arrays, with its type.
pub(super) type Elements = Vec<(Value, Scalar)>;

impl Emitter<'_> {
    /// The starts of arrays like `arrays`, from entry `first` of the table on.
    pub(super) fn arrays(&mut self, first: usize, arrays: &[Array]) -> Elements {
        arrays.iter().enumerate().map(|(i, array)| (self.base(first + i), array.scalar)).collect()
    }

    pub(super) fn at(&mut self, elements: &Elements, index: Value, stride: usize) -> Elements {
        elements.iter().map(|&(base, scalar)| (self.advanced(base, index, stride * scalar.bytes()), scalar)).collect()
    }

    pub(super) fn load_all(&mut self, elements: &Elements) -> Vec<Value> {
        elements.iter().map(|&(address, scalar)| self.load(scalar, (address, 0))).collect()
    }

    pub(super) fn store_all(&mut self, elements: &Elements, values: &[Value]) {
        elements.iter().zip(values).for_each(|(&(address, _), &value)| self.store(value, (address, 0)));
    }

    /// `firsts` are where the row starts in the targets and in the updates.
    fn combine_row(&mut self, combine: &Function, firsts: &[Elements; 2], (length, stride): (usize, usize)) {
        let column = |emitter: &mut Self, column: Value| {
            let [targets, updates] = [emitter.at(&firsts[0], column, stride), emitter.at(&firsts[1], column, 1)];
            let arguments = [emitter.load_all(&targets), emitter.load_all(&updates)].concat();
            let combined = emitter.inline(combine, &arguments);
            emitter.store_all(&targets, &combined);
        };
        if length * combine.exprs.len() <= WRITTEN_OUT {
            return (0..length as i64).for_each(|at| {
                let at = self.word(at);
                column(self, at)
            });
        }
        let length = self.word(length as i64);
        self.repeat(length, &[], |emitter, at, _| {
            column(emitter, at);
            Vec::new()
        });
    }
}

impl Generator {
    /// Takes the keys and two elements, and returns whether the first goes before the second.
    pub fn comparator(&mut self, comparator: &Function, keys: &[Array], code: &mut CodeBuilder) -> Result<Entry> {
        self.function(code, |emitter, [a, b, _]| {
            let keys = emitter.arrays(0, keys);
            let [a, b] = [a, b].map(|index| {
                let elements = emitter.at(&keys, index, 1);
                emitter.load_all(&elements)
            });
            let arguments: Vec<Value> = a.into_iter().zip(b).flat_map(<[_; 2]>::from).collect();
            let precedes = emitter.inline(comparator, &arguments)[0];
            Some(emitter.resize(precedes, types::I64, false))
        })
    }

    /// Takes the targets, updates and starts of windows that are one row each, and the number of windows. It applies
    /// those that start within a range of the targets, given as its first element and its length.
    pub fn whole_scatter(&mut self, scatter: &Scatter, row: (usize, usize), code: &mut CodeBuilder) -> Result<Entry> {
        self.function(code, |emitter, [count, first, length]| {
            let lists = scatter.targets.len();
            let [targets, updates] = [0, 1].map(|list| emitter.arrays(list * lists, &scatter.targets));
            let starts = emitter.arrays(2 * lists, &[scatter.starts]);
            emitter.repeat(count, &[], |emitter, index, _| {
                let start = emitter.at(&starts, index, 1);
                let start = emitter.load_all(&start)[0];
                let start = emitter.resize(start, types::I64, true);
                let [inside, next] = [(); 2].map(|()| emitter.builder.create_block());
                let within = emitter.builder.ins().isub(start, first);
                let is_skipped = emitter.builder.ins().icmp(IntCC::UnsignedGreaterThanOrEqual, within, length);
                emitter.builder.ins().brif(is_skipped, next, &[], inside, &[]);
                emitter.builder.switch_to_block(inside);
                let firsts = [emitter.at(&targets, start, 1), emitter.at(&updates, index, row.0)];
                emitter.combine_row(&scatter.combine, &firsts, row);
                emitter.builder.ins().jump(next, &[]);
                emitter.builder.switch_to_block(next);
                Vec::new()
            });
            None
        })
    }

    /// Takes the targets and updates, a list of rows as their first elements in each, and the length of the list.
    /// `row` is a row's length and its stride in the targets.
    pub fn scatter(&mut self, scatter: &Scatter, row: (usize, usize), code: &mut CodeBuilder) -> Result<Entry> {
        self.function(code, |emitter, [list, count, _]| {
            let arrays = [0, 1].map(|list| emitter.arrays(list * scatter.targets.len(), &scatter.targets));
            emitter.repeat(count, &[], |emitter, index, _| {
                let entry = emitter.advanced(list, index, size_of::<[usize; 2]>());
                let starts = [0, 1].map(|side| {
                    let first = emitter.load(Scalar::I64, (entry, side as i64 * 8));
                    emitter.at(&arrays[side], first, 1)
                });
                emitter.combine_row(&scatter.combine, &starts, row);
                Vec::new()
            });
            None
        })
    }
}
