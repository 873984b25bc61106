//! The function around a run: a loop over rows, with loops over 16, 8 and single columns inside.

use std::mem::{offset_of, take};

use pjrt_simd::Rows;
use smallvec::SmallVec;

use super::assembler::{Assembler, Condition, Operand, R8, RAX, RCX, RDI, RDX, RSI, Scalar};
use super::lanes::{Block, Instruction, LANES, Source, VECTOR_BYTES, Value};
use super::registers::{Encoder, RowAddresses};
use super::{Node, Run};
use crate::code::{CodeBuilder, Entry};

/// The registers for row addresses. All but the first three belong to the caller.
const ROW_REGISTERS: [u8; 9] = [9, 10, 11, 3, 5, 12, 13, 14, 15];
/// Two vectors at a time hide the latency of long chains, if no more values than this are alive in each.
const INTERLEAVED_PRESSURE: usize = 8;

/// Returns a function of the slots, the rows, the columns and scratch memory, and the bytes of that which it needs.
/// The number of columns will be one of `lengths`.
pub fn generate(run: &Run, lengths: [usize; 2], code: &mut CodeBuilder) -> (Entry, usize) {
    let mut block = Block::default();
    let (mut saved, mut repeated) = (0, vec![None; run.nodes.len()]);
    for (index, (node, scalar)) in run.nodes.iter().enumerate() {
        if let Node::Input { slot, repeats: true } = *node {
            let value = block.broadcast(*scalar, Source::RowStart { slot });
            block.write(VECTOR_BYTES, Source::Saved(saved), value[0]);
            repeated[index] = Some(Source::Saved(saved));
            saved += 1;
        }
    }
    let row_start = take(&mut block.instructions);
    let overlaps = run.last_outputs.is_empty();
    let loops = column_loops(&mut block, run, &repeated, lengths, overlaps);

    let mut assembler = Assembler::default();
    block.constants.iter().for_each(|pattern| assembler.bytes.extend([pattern.to_le_bytes(); 4].as_flattened()));
    let start = assembler.bytes.len();
    let mut slots: Vec<(bool, usize)> = run.streams().map(|(slot, repeats, _)| (repeats, slot)).collect();
    slots.sort_unstable();
    let in_memory = |index: usize| Operand::at(R8, saved * VECTOR_BYTES + (index - ROW_REGISTERS.len()) * 8);
    let home = |index: usize| {
        ROW_REGISTERS.get(index).map_or_else(|| in_memory(index), |&register| Operand::Register(register))
    };
    let rows: RowAddresses = slots.iter().enumerate().map(|(index, &(_, slot))| (slot, home(index))).collect();
    let saved = saved + (slots.len().saturating_sub(ROW_REGISTERS.len()) * 8).div_ceil(VECTOR_BYTES);
    let borrowed = &ROW_REGISTERS[3..slots.len().clamp(3, ROW_REGISTERS.len())];
    let each_row = |assembler: &mut Assembler, field: usize, update: Scalar| {
        for &(_, slot) in &slots {
            assembler.scalar(Scalar::Load, RAX, Operand::at(RDI, slot * size_of::<Rows>() + field));
            assembler.scalar(update, RAX, rows[&slot]);
        }
    };

    borrowed.iter().for_each(|&register| assembler.push(register));
    assembler.scalar(Scalar::Load, R8, Operand::Register(RCX));
    each_row(&mut assembler, offset_of!(Rows, start), Scalar::Store);
    let next_row = assembler.bytes.len();
    let mut encoder = Encoder::new(&mut assembler, &rows, block.virtuals, saved);
    encoder.encode(&row_start);
    encoder.assembler.scalar(Scalar::Xor, RCX, Operand::Register(RCX));
    for (columns, body) in &loops {
        if *columns == LANES && overlaps {
            encode_overlapping(&mut encoder, body);
            continue;
        }
        let skip = jump_on_columns_left(encoder.assembler, *columns, Condition::Above);
        encoder.encode(body);
        encoder.assembler.add_immediate(RCX, *columns as i8);
        let again = jump_on_columns_left(encoder.assembler, *columns, Condition::AtMost);
        encoder.assembler.aim(again, skip);
        encoder.assembler.aim(skip, again);
    }
    let scratch_bytes = encoder.saved * VECTOR_BYTES;
    each_row(&mut assembler, offset_of!(Rows, stride), Scalar::AddTo);
    assembler.add_immediate(RSI, -1);
    let again = assembler.jump_if(Condition::NotZero);
    assembler.aim(again, next_row);
    borrowed.iter().rev().for_each(|&register| assembler.pop(register));
    assembler.leave();
    (code.add(&assembler.bytes, start), scratch_bytes)
}

/// The loop over single vectors, where the last is moved back to end with the row. Shorter rows skip it.
fn encode_overlapping(encoder: &mut Encoder, body: &[Instruction]) {
    encoder.assembler.scalar(Scalar::Load, RAX, Operand::Register(RDX));
    encoder.assembler.add_immediate(RAX, -(LANES as i8));
    let is_short = encoder.assembler.jump_if(Condition::Negative);
    encoder.assembler.scalar(Scalar::Compare, RCX, Operand::Register(RDX));
    let is_done = encoder.assembler.jump_if(Condition::Zero);
    let fits = jump_on_columns_left(encoder.assembler, LANES, Condition::AtMost);
    encoder.assembler.scalar(Scalar::Load, RCX, Operand::Register(RDX));
    encoder.assembler.add_immediate(RCX, -(LANES as i8));
    encoder.assembler.aim(fits, encoder.assembler.bytes.len());
    encoder.encode(body);
    encoder.assembler.add_immediate(RCX, LANES as i8);
    encoder.assembler.scalar(Scalar::Compare, RCX, Operand::Register(RDX));
    let end = encoder.assembler.jump_if(Condition::NotZero);
    for (jump, target) in [(end, is_done), (is_short, end), (is_done, end)] {
        encoder.assembler.aim(jump, target);
    }
}

/// Compares the end of the next `columns` with the end of the row.
fn jump_on_columns_left(assembler: &mut Assembler, columns: usize, condition: Condition) -> usize {
    assembler.scalar(Scalar::Address, RAX, Operand::at(RCX, columns));
    assembler.scalar(Scalar::Compare, RAX, Operand::Register(RDX));
    assembler.jump_if(condition)
}

/// The loops that rows of those lengths need, each with the columns of one turn. With `overlaps`, columns may be done twice.
fn column_loops(
    block: &mut Block,
    run: &Run,
    repeated: &[Option<Source>],
    lengths: [usize; 2],
    overlaps: bool,
) -> Vec<(usize, Vec<Instruction>)> {
    let (mut loops, mut left) = (Vec::new(), lengths);
    for columns in [2 * LANES, LANES, 1] {
        let is_covered = |row: usize| overlaps && lengths[row] >= LANES && left[row] > 0;
        if (0..2).all(|row| if is_covered(row) { left[row] < columns && columns != LANES } else { left[row] < columns })
        {
            continue;
        }
        let mut instructions = body(block, run, repeated, 0, columns > 1);
        if columns > LANES {
            if pressure(&instructions, block.virtuals) > INTERLEAVED_PRESSURE {
                continue;
            }
            let second = body(block, run, repeated, LANES, true);
            instructions = instructions.into_iter().zip(second).flat_map(<[_; 2]>::from).collect();
        }
        loops.push((columns, instructions));
        left = [0, 1].map(|row| if columns == LANES && is_covered(row) { 0 } else { left[row] % columns });
    }
    loops
}

/// The code for a vector of elements, or for one, `ahead` columns after the current one.
fn body(block: &mut Block, run: &Run, repeated: &[Option<Source>], ahead: usize, is_vector: bool) -> Vec<Instruction> {
    let mut values: Vec<Value> = Vec::with_capacity(run.nodes.len());
    let mut outputs = run.outputs.iter().peekable();
    for (index, (node, scalar)) in run.nodes.iter().enumerate() {
        values.push(match (node, repeated[index]) {
            (_, Some(saved)) => [saved; 2],
            (Node::Constant(bits), _) => [block.constant(*scalar, *bits); 2],
            (&Node::Input { slot, .. }, _) if is_vector => block.load(*scalar, slot, ahead),
            (&Node::Input { slot, .. }, _) => {
                block.broadcast(*scalar, Source::Element { slot, size: scalar.bytes(), ahead })
            }
            (Node::Apply(op, operands), _) => {
                let sources: SmallVec<[Value; 3]> = operands.iter().map(|&operand| values[operand]).collect();
                block.apply(*op, run.nodes[operands[operands.len() - 1]].1, *scalar, &sources)
            }
        });
        if let Some(&(_, slot)) = outputs.next_if(|output| output.0 == index) {
            block.store(*scalar, values[index], slot, ahead, is_vector);
        }
    }
    run.last_outputs
        .iter()
        .for_each(|&(node, slot)| block.store(run.nodes[node].1, values[node], slot, ahead, is_vector));
    take(&mut block.instructions)
}

/// The most values that are alive at once.
fn pressure(instructions: &[Instruction], virtuals: usize) -> usize {
    let (mut is_alive, mut alive, mut most) = (vec![false; virtuals], 0, 0);
    for instruction in instructions.iter().rev() {
        if let Source::Virtual(out) = instruction.out {
            alive -= usize::from(take(&mut is_alive[out]));
        }
        for source in instruction.sources() {
            if let Source::Virtual(source) = source {
                alive += usize::from(!std::mem::replace(&mut is_alive[source], true));
            }
        }
        most = most.max(alive);
    }
    most
}
