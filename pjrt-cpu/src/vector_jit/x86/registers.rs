//! Gives straight-line code real vector registers while encoding it. The value that is needed last makes way.

use super::assembler::{Assembler, Condition, Operand, RAX, RBX, RDI, RSI, Scalar};
use super::cells::{Cells, VOLATILE, in_frame};
use super::function::{Call, Function, Instruction, Source, Third, VectorInstruction, Width};
use super::opcodes as x86;

const NEVER: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct State {
    /// The next instruction that reads it.
    next_read: u32,
    register: Option<u8>,
    /// Its copy in the frame.
    saved: Option<usize>,
}

pub struct Encoder<'a> {
    pub assembler: &'a mut Assembler,
    cells: &'a Cells,
    function: &'a Function,
    /// Per virtual register.
    states: Vec<State>,
    holders: [Option<usize>; Width::Avx512.registers()],
    /// The registers of the current instruction.
    pinned: u32,
    /// Where spilled values start in the frame, and the places there that are free again.
    first_spill: usize,
    free_spills: Vec<usize>,
    pub frame_bytes: usize,
}

impl<'a> Encoder<'a> {
    pub fn new(assembler: &'a mut Assembler, cells: &'a Cells, function: &'a Function, first_spill: usize) -> Self {
        Self {
            assembler,
            cells,
            function,
            states: vec![State { next_read: NEVER, register: None, saved: None }; function.virtuals.len()],
            holders: [None; _],
            pinned: 0,
            first_spill,
            free_spills: Vec::new(),
            frame_bytes: first_spill,
        }
    }

    /// Leaves out the instructions whose results nobody reads.
    pub fn encode(&mut self, instructions: &[Instruction]) {
        self.assembler.forget_mask();
        let mut live = Vec::with_capacity(instructions.len());
        for (at, instruction) in instructions.iter().enumerate().rev() {
            let mut later_reads = [NEVER; 3];
            if let Instruction::Vector(vector) = instruction {
                if matches!(vector.out, Source::Virtual(out) if self.is_unread(out)) {
                    continue;
                }
                later_reads =
                    vector.virtuals().map(|source| source.map_or(NEVER, |index| self.states[index].next_read));
                vector.virtuals().into_iter().flatten().for_each(|source| self.states[source].next_read = at as u32);
            }
            live.push((instruction, later_reads));
        }
        for (instruction, later_reads) in live.into_iter().rev() {
            match instruction {
                Instruction::Vector(vector) => self.vector(vector, later_reads),
                Instruction::Locate { cell, from, bytes, terms } => {
                    self.cells.locate(self.assembler, *cell, *from, *bytes, terms);
                }
                &Instruction::Call(call) => {
                    (0..self.function.width.registers()).for_each(|register| self.evict(register));
                    self.call(call);
                }
                &Instruction::RareCall { flag, call } => self.rare_call(flag, call),
                &Instruction::Prefetch(address) => {
                    let operand = self.cells.operand(self.assembler, address);
                    self.assembler.prefetch(operand);
                }
            }
        }
    }

    fn is_unread(&self, index: usize) -> bool {
        self.states[index].next_read == NEVER && self.function.virtuals[index].frame.is_none()
    }

    fn rare_call(&mut self, flag: usize, call: Call) {
        self.assembler.load_byte(RAX, in_frame(flag));
        self.assembler.scalar(Scalar::Test, RAX, Operand::Register(RAX));
        let skip = self.assembler.jump_if(Condition::Zero);
        let mut saved = Vec::new();
        for register in 0..self.function.width.registers() as u8 {
            if register < self.function.fixed_registers || self.holders[usize::from(register)].is_some() {
                let frame = self.free_spill();
                self.assembler.vector(x86::STORE, register, 0, in_frame(frame));
                saved.push((register, frame));
            }
        }
        VOLATILE.into_iter().for_each(|register| self.assembler.push(register));
        self.call(call);
        VOLATILE.into_iter().rev().for_each(|register| self.assembler.pop(register));
        for (register, frame) in saved {
            self.assembler.vector(x86::LOAD, register, 0, in_frame(frame));
            self.free_spills.push(frame);
        }
        self.assembler.aim(skip, self.assembler.bytes.len());
    }

    fn call(&mut self, Call { function, argument }: Call) {
        self.assembler.clear_upper_halves();
        self.assembler.set(Operand::Register(RDI), argument as i64);
        self.assembler.scalar(Scalar::Load, RSI, Operand::Register(RBX));
        self.assembler.set(Operand::Register(RAX), function as i64);
        self.assembler.call(RAX);
        self.assembler.forget_mask();
    }

    fn vector(&mut self, instruction: &VectorInstruction, later_reads: [u32; 3]) {
        let sources = instruction.virtuals();
        let held = sources.iter().flatten().filter_map(|&source| self.states[source].register);
        self.pinned = held.fold(0, |mask, register| mask | 1 << register);
        let (mut opcode, first) = (instruction.opcode, instruction.first.map_or(0, |first| self.in_register(first)));
        let second = opcode.is_store.then(|| self.in_register(instruction.second));
        let mut destination = None;
        match instruction.third {
            Third::None => {}
            Third::Mask(mask) => opcode = opcode.with(self.in_register(mask) << 4),
            Third::Overwritten(old) => {
                let own = sources[2].filter(|_| later_reads[2] == NEVER).and_then(|old| self.states[old].register);
                destination = Some(own.unwrap_or_else(|| self.copy(old)));
            }
        }
        let second = second.map_or_else(|| self.operand(instruction.second), Operand::Register);

        // Sources are read before the result is written, so it may take any of their registers.
        self.pinned = 0;
        let sources = || sources.into_iter().zip(later_reads).filter_map(|(source, read)| Some((source?, read)));
        sources().for_each(|(source, read)| self.will_read(source, read));
        let out = match instruction.out {
            Source::Virtual(out) => {
                let register = destination.unwrap_or_else(|| self.free_register());
                self.hold(register, out);
                Operand::Register(register)
            }
            other => self.operand(other),
        };
        match (opcode.is_store, out, second) {
            (true, operand, Operand::Register(register)) | (false, Operand::Register(register), operand) => {
                self.assembler.vector(opcode, register, first, operand);
            }
            _ => unreachable!("one side of an instruction is a register"),
        }
        for (source, _) in sources().filter(|&(_, read)| read == NEVER) {
            self.free_spills.extend(self.states[source].saved.take().filter(|&saved| saved >= self.first_spill));
        }
        if let (Source::Virtual(index), Operand::Register(register)) = (instruction.out, out)
            && let Some(frame) = self.function.virtuals[index].frame
        {
            self.save(index, register, frame);
            self.will_read(index, self.states[index].next_read);
        }
    }

    fn will_read(&mut self, index: usize, read: u32) {
        self.states[index].next_read = read;
        if let Some(register) = self.states[index].register.take_if(|_| read == NEVER) {
            self.holders[usize::from(register)] = None;
        }
    }

    fn hold(&mut self, register: u8, index: usize) {
        (self.holders[usize::from(register)], self.states[index].register) = (Some(index), Some(register));
    }

    fn save(&mut self, index: usize, register: u8, frame: usize) {
        self.states[index].saved = Some(frame);
        self.assembler.vector(x86::STORE, register, 0, in_frame(frame));
    }

    fn evict(&mut self, register: usize) {
        let Some(held) = self.holders[register].take() else { return };
        self.states[held].register = None;
        if self.states[held].saved.is_none() {
            let frame = self.free_spill();
            self.save(held, register as u8, frame);
        }
    }

    fn free_spill(&mut self) -> usize {
        self.free_spills.pop().unwrap_or_else(|| {
            self.frame_bytes += self.function.width.bytes();
            self.frame_bytes - self.function.width.bytes()
        })
    }

    fn free_register(&mut self) -> u8 {
        let unpinned = (self.function.fixed_registers.into()..self.function.width.registers())
            .filter(|&at| self.pinned >> at & 1 == 0);
        let next_read = |register: &usize| self.holders[*register].map_or(NEVER, |held| self.states[held].next_read);
        let register = unpinned.clone().find(|&register| self.holders[register].is_none());
        let register = register.or_else(|| unpinned.max_by_key(next_read)).expect("an instruction has few registers");
        self.evict(register);
        self.pinned |= 1 << register;
        register as u8
    }

    fn in_register(&mut self, source: Source) -> u8 {
        match source {
            Source::Fixed(register) => register,
            Source::Virtual(index) => self.states[index].register.unwrap_or_else(|| {
                let register = self.copy(source);
                self.hold(register, index);
                register
            }),
            _ => self.copy(source),
        }
    }

    fn copy(&mut self, source: Source) -> u8 {
        let (register, from) = (self.free_register(), self.operand(source));
        self.assembler.vector(x86::LOAD, register, 0, from);
        register
    }

    fn operand(&mut self, source: Source) -> Operand {
        match source {
            Source::Virtual(index) => match self.states[index] {
                State { register: Some(register), .. } => Operand::Register(register),
                State { saved, .. } => in_frame(saved.expect("a live value is somewhere")),
            },
            Source::Fixed(register) => Operand::Register(register),
            Source::Constant(index) => Operand::Code(index * self.function.width.bytes()),
            Source::Memory(address) => self.cells.operand(self.assembler, address),
        }
    }
}
