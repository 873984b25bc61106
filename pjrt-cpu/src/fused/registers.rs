//! Gives straight-line code real registers while encoding it. The value that is needed last makes way.

use rustc_hash::FxHashMap;

use super::assembler::{Assembler, Operand, R8, RAX, Scalar};
use super::lanes::{Instruction, Source, Third, VECTOR_BYTES};
use super::opcodes as x86;

const REGISTERS: usize = 16;

/// Where the address of each slot's current row is kept: in a register, or in scratch memory.
pub type RowAddresses = FxHashMap<usize, Operand>;

pub struct Encoder<'a> {
    pub assembler: &'a mut Assembler,
    rows: &'a RowAddresses,
    holders: [Option<usize>; REGISTERS],
    /// Per virtual register, the instructions that still read it, the next one last.
    readers: Vec<Vec<usize>>,
    /// Per virtual register, its vector in scratch memory.
    spilled: Vec<Option<usize>>,
    /// The vectors of scratch memory in use.
    pub saved: usize,
    /// The registers of the current instruction.
    pinned: u16,
}

impl<'a> Encoder<'a> {
    pub fn new(assembler: &'a mut Assembler, rows: &'a RowAddresses, virtuals: usize, saved: usize) -> Self {
        Self {
            assembler,
            rows,
            holders: [None; REGISTERS],
            readers: vec![Vec::new(); virtuals],
            spilled: vec![None; virtuals],
            saved,
            pinned: 0,
        }
    }

    /// Leaves out the instructions whose results nobody reads.
    pub fn encode(&mut self, instructions: &[Instruction]) {
        let mut live = Vec::new();
        for (at, instruction) in instructions.iter().enumerate().rev() {
            if !matches!(instruction.out, Source::Virtual(out) if self.readers[out].is_empty()) {
                virtuals(instruction).for_each(|source| self.readers[source].push(at));
                live.push(instruction);
            }
        }
        live.into_iter().rev().for_each(|instruction| self.instruction(instruction));
    }

    fn instruction(&mut self, instruction: &Instruction) {
        self.pinned = virtuals(instruction)
            .filter_map(|source| self.holder(source))
            .fold(0, |mask, register| mask | 1 << register);
        let (mut opcode, first) = (instruction.opcode, instruction.first.map_or(0, |first| self.in_register(first)));
        let second = opcode.is_store.then(|| self.in_register(instruction.second));
        let mut destination = None;
        match instruction.third {
            Third::None => {}
            Third::Mask(mask) => opcode = opcode.with(self.in_register(mask) << 4),
            Third::Overwritten(old) => destination = Some(self.disposable_copy(old)),
        }
        let second = second.map_or_else(|| self.operand(instruction.second), Operand::Register);

        for source in virtuals(instruction) {
            self.readers[source].pop();
            if let Some(register) = self.holder(source).filter(|_| self.readers[source].is_empty()) {
                self.holders[usize::from(register)] = None;
            }
        }
        let out = match instruction.out {
            Source::Virtual(out) => {
                // Sources are read before the result is written, so it may take any of their registers.
                self.pinned = 0;
                let register = destination.unwrap_or_else(|| self.free_register());
                self.holders[usize::from(register)] = Some(out);
                Operand::Register(register)
            }
            memory => self.operand(memory),
        };
        match (opcode.is_store, out, second) {
            (true, operand, Operand::Register(register)) | (false, Operand::Register(register), operand) => {
                self.assembler.vector(opcode, register, first, operand);
            }
            _ => unreachable!("one side of an instruction is a register"),
        }
    }

    fn holder(&self, source: usize) -> Option<u8> {
        self.holders.iter().position(|&holder| holder == Some(source)).map(|register| register as u8)
    }

    fn free_register(&mut self) -> u8 {
        let unpinned = (0..REGISTERS).rev().filter(|register| self.pinned >> register & 1 == 0);
        let next_read = |register: &usize| {
            self.holders[*register].and_then(|held| self.readers[held].last().copied()).unwrap_or(usize::MAX)
        };
        let register = unpinned.max_by_key(next_read).expect("an instruction has at most four registers");
        if let Some(evicted) = self.holders[register].take().filter(|&held| self.spilled[held].is_none()) {
            self.spilled[evicted] = Some(self.saved);
            self.assembler.vector(x86::STORE[5], register as u8, 0, Operand::at(R8, self.saved * VECTOR_BYTES));
            self.saved += 1;
        }
        self.pinned |= 1 << register;
        register as u8
    }

    fn in_register(&mut self, source: Source) -> u8 {
        if let Operand::Register(register) = self.operand(source) {
            return register;
        }
        let register = self.copy(source);
        if let Source::Virtual(source) = source {
            self.holders[usize::from(register)] = Some(source);
        }
        register
    }

    /// A register that holds `source` and may be overwritten.
    fn disposable_copy(&mut self, source: Source) -> u8 {
        match (source, self.operand(source)) {
            (Source::Virtual(source), Operand::Register(register)) if self.readers[source].len() == 1 => register,
            _ => self.copy(source),
        }
    }

    fn copy(&mut self, source: Source) -> u8 {
        let (register, from) = (self.free_register(), self.operand(source));
        self.assembler.vector(
            if matches!(from, Operand::Register(_)) { x86::MOVE } else { x86::LOAD },
            register,
            0,
            from,
        );
        register
    }

    fn operand(&mut self, source: Source) -> Operand {
        match source {
            Source::Virtual(source) => match self.holder(source) {
                Some(register) => Operand::Register(register),
                None => Operand::at(R8, self.spilled[source].expect("a live value is somewhere") * VECTOR_BYTES),
            },
            Source::Constant(index) => Operand::Code(index * VECTOR_BYTES),
            Source::Saved(index) => Operand::at(R8, index * VECTOR_BYTES),
            Source::Element { slot, size, ahead } => {
                Operand::Memory { base: self.row(slot), scale: Some(size), displacement: ahead * size }
            }
            Source::RowStart { slot } => Operand::at(self.row(slot), 0),
        }
    }

    fn row(&mut self, slot: usize) -> u8 {
        match self.rows[&slot] {
            Operand::Register(register) => register,
            memory => {
                self.assembler.scalar(Scalar::Load, RAX, memory);
                RAX
            }
        }
    }
}

fn virtuals(instruction: &Instruction) -> impl Iterator<Item = usize> + use<> {
    instruction.sources().filter_map(|source| if let Source::Virtual(index) = source { Some(index) } else { None })
}
