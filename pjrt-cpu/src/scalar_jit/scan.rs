//! The loop that runs a program's own function along one line of a scan.
//!
//! Once the state is large, a function that rounds loses most of each element. So a long line is cut into blocks, and
//! blocks into groups. Each block is scanned from its own first element, and an output is the state before the block
//! combined with that. The cuts depend on the length alone.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstBuilder, Value};
use pjrt_compiler::plan::{Op, Scan};
use pjrt_core::Result;

use super::callers::Elements;
use super::emitter::Emitter;
use super::generator::Generator;
use crate::code::{CodeBuilder, Entry};

/// The fewest elements in a block, and the fewest blocks in a group.
const LEAST_BLOCK: usize = 32;

impl Generator {
    /// Takes the inputs, first states and outputs, and the first element of one scan in the inputs and in the outputs.
    pub fn scan(&mut self, scan: &Scan, in_blocks: bool, code: &mut CodeBuilder) -> Result<Entry> {
        self.function(code, |emitter, [first_input, first_output, _]| {
            let [inputs, initial, outputs] =
                [0, 1, 2].map(|list| emitter.arrays(list * scan.inputs.len(), &scan.inputs));
            let inputs = emitter.at(&inputs, first_input, 1);
            let outputs = emitter.at(&outputs, first_output, 1);
            let line = Line { scan, inputs, outputs };
            let initial = line.load(emitter, &initial);
            let length = emitter.word(scan.extents[1] as i64);
            let last = if in_blocks {
                let first = emitter.word(0);
                let total = line.span(emitter, &part_lengths(scan.extents[1]), first, length, &initial);
                line.combine(emitter, &initial, &total)
            } else {
                emitter.repeat(length, &initial, |emitter, index, state| {
                    let element = line.element(emitter, index);
                    let next = line.combine(emitter, state, &element);
                    if !scan.only_last {
                        line.output(emitter, index, &next);
                    }
                    next
                })
            };
            if scan.only_last {
                line.store(emitter, &line.outputs, &last);
            }
            None
        })
    }
}

/// The elements in a group and in a block, leaving out one that would be the whole line. More levels would make the
/// error smaller still, but each adds copies of the function to the code.
fn part_lengths(length: usize) -> Vec<usize> {
    let mut block = LEAST_BLOCK;
    while block.saturating_pow(3) < length {
        block *= 2;
    }
    [block * block, block].into_iter().filter(|&part| part < length).collect()
}

struct Line<'a> {
    scan: &'a Scan,
    inputs: Elements,
    outputs: Elements,
}

impl Line<'_> {
    /// Scans `count` elements from `first`, at least one, after the state `before`. Gives the total of those alone.
    /// They are cut into parts of the first of `parts`, and those by the rest.
    fn span(&self, emitter: &mut Emitter, parts: &[usize], first: Value, count: Value, before: &[Value]) -> Vec<Value> {
        let Some((&part, smaller)) = parts.split_first() else { return self.block(emitter, first, count, before) };
        let part_length = emitter.word(part as i64);
        let rounded_up = emitter.builder.ins().iadd_imm_s(count, part as i64 - 1);
        let part_count = emitter.builder.ins().udiv(rounded_up, part_length);
        // The function need have no identity, so the first part ignores `total`, which is then just a placeholder.
        emitter.repeat(part_count, before, |emitter, index, total| {
            let is_first = emitter.builder.ins().icmp_imm_s(IntCC::Equal, index, 0);
            let skipped = emitter.builder.ins().imul(index, part_length);
            let own_first = emitter.builder.ins().iadd(first, skipped);
            let left = emitter.builder.ins().isub(count, skipped);
            let own_count = emitter.builder.ins().umin(left, part_length);

            let own_before = if self.scan.only_last {
                before.to_vec()
            } else {
                let after_earlier = self.combine(emitter, before, total);
                select(emitter, is_first, before, &after_earlier)
            };
            let own_total = self.span(emitter, smaller, own_first, own_count, &own_before);
            let with_earlier = self.combine(emitter, total, &own_total);
            select(emitter, is_first, &own_total, &with_earlier)
        })
    }

    /// A [span](Self::span) that is not cut.
    fn block(&self, emitter: &mut Emitter, first: Value, count: Value, before: &[Value]) -> Vec<Value> {
        let finish = |emitter: &mut Emitter, offset: Value, total: &[Value]| {
            let index = emitter.builder.ins().iadd(first, offset);
            if !self.scan.only_last {
                let state = self.combine(emitter, before, total);
                self.output(emitter, index, &state);
            }
            index
        };
        let last = emitter.builder.ins().iadd_imm_s(count, -1);
        let element = self.element(emitter, first);
        let total = emitter.repeat(last, &element, |emitter, offset, total| {
            let index = finish(emitter, offset, total);
            let next = emitter.builder.ins().iadd_imm_s(index, 1);
            let element = self.element(emitter, next);
            self.combine(emitter, total, &element)
        });
        finish(emitter, last, &total);
        total
    }

    fn combine(&self, emitter: &mut Emitter, earlier: &[Value], later: &[Value]) -> Vec<Value> {
        emitter.inline(&self.scan.combine, &[earlier, later].concat())
    }

    fn element(&self, emitter: &mut Emitter, index: Value) -> Vec<Value> {
        let elements = emitter.at(&self.inputs, index, self.scan.extents[2]);
        self.load(emitter, &elements)
    }

    fn output(&self, emitter: &mut Emitter, index: Value, state: &[Value]) {
        let elements = emitter.at(&self.outputs, index, self.scan.extents[2]);
        self.store(emitter, &elements, state);
    }

    /// Reads a state, which may be wider than what memory holds.
    fn load(&self, emitter: &mut Emitter, elements: &Elements) -> Vec<Value> {
        let mut values = emitter.load_all(elements);
        for ((value, &(_, stored)), wide) in values.iter_mut().zip(elements).zip(self.scan.state_scalars()) {
            if stored != wide {
                *value = emitter.apply(Op::Convert, stored, wide, &[*value]);
            }
        }
        values
    }

    fn store(&self, emitter: &mut Emitter, elements: &Elements, state: &[Value]) {
        let mut values = state.to_vec();
        for ((value, &(_, stored)), wide) in values.iter_mut().zip(elements).zip(self.scan.state_scalars()) {
            if stored != wide {
                *value = emitter.apply(Op::Convert, wide, stored, &[*value]);
            }
        }
        emitter.store_all(elements, &values);
    }
}

fn select(emitter: &mut Emitter, condition: Value, yes: &[Value], no: &[Value]) -> Vec<Value> {
    yes.iter().zip(no).map(|(&yes, &no)| emitter.builder.ins().select(condition, yes, no)).collect()
}
