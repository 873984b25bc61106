//! Lays a function out as machine code: its constants, its entry, then its pieces and the jumps between them.

use super::assembler::{Assembler, Condition, Operand, RAX, RBX, RDI, RDX, RSI, RSP, Scalar};
use super::cells::{Cells, in_frame};
use super::function::{Cell, Control, Function, Trips};
use super::registers::Encoder;
use crate::code::{CodeBuilder, Entry};

/// Code whose `End` is still to come.
struct Open {
    /// A loop's counter, and where its body starts.
    repeat: Option<(Cell, usize)>,
    /// The jump that skips it.
    skip: Option<usize>,
}

/// The jumps whose targets are not known yet.
#[derive(Default)]
struct Jumps {
    open: Vec<Open>,
    to_return: Vec<usize>,
}

impl Function {
    /// Also returns the bytes of the frame.
    pub fn link(mut self, code: &mut CodeBuilder) -> (Entry, usize) {
        self.fold_loads();
        let (cells, mut assembler) = (Cells::allocate(&mut self), Assembler::new(self.width));
        let words = self.constants.iter().flat_map(|words| &words[..self.width.bytes() / 8]);
        assembler.bytes.extend(words.flat_map(|word| word.to_le_bytes()));
        let start = assembler.bytes.len();
        // A call needs the stack aligned to 16 bytes, and the return address counts too.
        let padding = if (self.calls || self.rarely_calls) && cells.borrowed.len().is_multiple_of(2) { 8 } else { 0 };
        cells.borrowed.iter().for_each(|&register| assembler.push(register));
        assembler.add(Operand::Register(RSP), -padding);
        assembler.scalar(Scalar::Load, RBX, Operand::Register(RSI));
        assembler.scalar(Scalar::Load, RDX, Operand::Register(RDI));
        for (cell, data) in self.cells.iter().enumerate() {
            data.start.iter().for_each(|start| cells.start(&mut assembler, Cell(cell), start));
        }

        let mut jumps = Jumps::default();
        let spills = self.frame_bytes.next_multiple_of(self.width.bytes());
        let mut encoder = Encoder::new(&mut assembler, &cells, &self, spills);
        for piece in &self.pieces {
            encoder.encode(&piece.instructions);
            for control in &piece.controls {
                encode_control(encoder.assembler, &cells, control, &mut jumps);
            }
        }
        let frame_bytes = encoder.frame_bytes;
        for jump in jumps.to_return {
            assembler.aim(jump, assembler.bytes.len());
        }
        assembler.add(Operand::Register(RSP), padding);
        cells.borrowed.iter().rev().for_each(|&register| assembler.pop(register));
        assembler.clear_upper_halves();
        assembler.leave();
        (code.add(&assembler.bytes, start), frame_bytes)
    }
}

fn encode_control(assembler: &mut Assembler, cells: &Cells, control: &Control, jumps: &mut Jumps) {
    let Jumps { open, to_return } = jumps;
    match *control {
        Control::Add(cell, value) => assembler.add(cells.home(cell), value),
        Control::Set(cell, value) => assembler.set(cells.home(cell), value),
        Control::Loop(counter, Trips::Known(trips)) => {
            assembler.set(cells.home(counter), trips as i64);
            open.push(Open { repeat: Some((counter, assembler.bytes.len())), skip: None });
        }
        Control::Loop(counter, Trips::Given(frame)) => {
            assembler.scalar(Scalar::Load, RAX, in_frame(frame));
            assembler.scalar(Scalar::Store, RAX, cells.home(counter));
            assembler.scalar(Scalar::Test, RAX, Operand::Register(RAX));
            let skip = assembler.jump_if(Condition::Zero);
            open.push(Open { repeat: Some((counter, skip)), skip: Some(skip) });
        }
        Control::WhenDue(counter) => {
            assembler.add(cells.home(counter), -1);
            open.push(Open { repeat: None, skip: Some(assembler.jump_if(Condition::NotZero)) });
        }
        Control::ReturnIfSet(frame) => {
            assembler.scalar(Scalar::Load, RAX, in_frame(frame));
            assembler.load_byte(RAX, Operand::at(RAX, 0));
            assembler.scalar(Scalar::Test, RAX, Operand::Register(RAX));
            to_return.push(assembler.jump_if(Condition::NotZero));
        }
        Control::End => {
            let Open { repeat, skip } = open.pop().expect("each end has its start");
            if let Some((counter, body)) = repeat {
                assembler.add(cells.home(counter), -1);
                let again = assembler.jump_if(Condition::NotZero);
                assembler.aim(again, body);
            }
            if let Some(skip) = skip {
                assembler.aim(skip, assembler.bytes.len());
            }
        }
    }
}
