//! Straight-line vector code over as many registers as it likes, and how elements sit in them.
//!
//! A value is eight elements. Narrow ones are zero-extended to 32 bits, a `Pred` is a 32-bit mask, and 64-bit ones take
//! two registers.

use pjrt_compiler::plan::Scalar;

use super::opcodes::{self as x86, Opcode};

pub const LANES: usize = 8;
pub const VECTOR_BYTES: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Virtual(usize),
    /// One of [`Block::constants`].
    Constant(usize),
    /// A vector in the scratch memory of the code.
    Saved(usize),
    /// The element this many columns after the current one, in a slot whose elements have that size.
    Element {
        slot: usize,
        size: usize,
        ahead: usize,
    },
    /// The first element of a slot's current row.
    RowStart {
        slot: usize,
    },
}

/// Both are the same for up to 32 bits.
pub type Value = [Source; 2];

pub struct Instruction {
    pub opcode: Opcode,
    pub out: Source,
    /// Must be in a register.
    pub first: Option<Source>,
    /// May be in memory, except in a store.
    pub second: Source,
    pub third: Third,
}

#[derive(Clone, Copy)]
pub enum Third {
    None,
    Mask(Source),
    /// What the destination must hold beforehand.
    Overwritten(Source),
}

impl Instruction {
    pub fn sources(&self) -> impl Iterator<Item = Source> + use<> {
        let third = match self.third {
            Third::None => None,
            Third::Mask(source) | Third::Overwritten(source) => Some(source),
        };
        [self.first, Some(self.second), third].into_iter().flatten()
    }
}

#[derive(Default)]
pub struct Block {
    pub instructions: Vec<Instruction>,
    pub virtuals: usize,
    /// Each stands for a vector of four copies.
    pub constants: Vec<u64>,
}

impl Block {
    pub fn emit(&mut self, opcode: Opcode, mut first: Option<Source>, mut second: Source, third: Third) -> Source {
        if let Some(other) = first.as_mut().filter(|first| opcode.commutes && !matches!(first, Source::Virtual(_))) {
            std::mem::swap(other, &mut second);
        }
        let out = Source::Virtual(self.virtuals);
        self.virtuals += 1;
        self.instructions.push(Instruction { opcode, out, first, second, third });
        out
    }

    pub fn unary(&mut self, opcode: Opcode, source: Source) -> Source {
        self.emit(opcode, None, source, Third::None)
    }

    pub fn binary(&mut self, opcode: Opcode, first: Source, second: Source) -> Source {
        self.emit(opcode, Some(first), second, Third::None)
    }

    /// An op with a 32-bit constant as its second operand.
    pub fn with_word(&mut self, opcode: Opcode, first: Source, word: u32) -> Source {
        let second = self.constant(Scalar::U32, word.into());
        self.binary(opcode, first, second)
    }

    pub fn blend(&mut self, mask: Source, yes: Source, no: Source) -> Source {
        self.emit(x86::BLEND, Some(no), yes, Third::Mask(mask))
    }

    pub fn write(&mut self, bytes: usize, out: Source, second: Source) {
        self.instructions.push(Instruction {
            opcode: x86::STORE[bytes.ilog2() as usize],
            out,
            first: None,
            second,
            third: Third::None,
        });
    }

    pub fn constant(&mut self, scalar: Scalar, bits: u64) -> Source {
        let pattern = match scalar {
            Scalar::Pred => 0u64.wrapping_sub(u64::from(bits != 0)),
            _ if scalar.bytes() == 8 => bits,
            _ => (bits & scalar.mask()) * 0x1_0000_0001,
        };
        Source::Constant(self.constants.iter().position(|&known| known == pattern).unwrap_or_else(|| {
            self.constants.push(pattern);
            self.constants.len() - 1
        }))
    }

    /// Loads one element into all lanes.
    pub fn broadcast(&mut self, scalar: Scalar, from: Source) -> Value {
        let copies = self.unary(x86::BROADCAST[scalar.bytes().ilog2() as usize], from);
        let lanes =
            if scalar.bytes() < 4 { self.with_word(x86::AND, copies, (1 << scalar.bits()) - 1) } else { copies };
        [self.as_mask_if_pred(scalar, lanes); 2]
    }

    pub fn load(&mut self, scalar: Scalar, slot: usize, ahead: usize) -> Value {
        let size = scalar.bytes();
        let opcode = [x86::LOAD_BYTES, x86::WIDEN_WORDS, x86::LOAD, x86::LOAD][size.ilog2() as usize];
        let low = self.unary(opcode, Source::Element { slot, size, ahead });
        match size {
            8 => [low, self.unary(opcode, Source::Element { slot, size, ahead: ahead + LANES / 2 })],
            _ => [self.as_mask_if_pred(scalar, low); 2],
        }
    }

    fn as_mask_if_pred(&mut self, scalar: Scalar, lanes: Source) -> Source {
        if scalar == Scalar::Pred { self.with_word(x86::INTEGER_GREATER[0], lanes, 0) } else { lanes }
    }

    /// Stores all lanes, or only the first.
    pub fn store(&mut self, scalar: Scalar, [mut low, high]: Value, slot: usize, ahead: usize, all: bool) {
        let size = scalar.bytes();
        if scalar == Scalar::Pred {
            low = self.with_word(x86::AND, low, 1);
        }
        if all && size <= 2 {
            low = self.pack_to_words(low);
        }
        if all && size == 1 {
            low = self.binary(x86::PACK_TO_BYTES, low, low);
        }
        self.write(
            if all { (size * LANES).min(VECTOR_BYTES) } else { size },
            Source::Element { slot, size, ahead },
            low,
        );
        if all && size == 8 {
            self.write(VECTOR_BYTES, Source::Element { slot, size, ahead: ahead + LANES / 2 }, high);
        }
    }

    pub fn pack_to_words(&mut self, lanes: Source) -> Source {
        let high = self.unary(x86::HIGH_HALF, lanes);
        self.binary(x86::PACK_TO_WORDS, lanes, high)
    }

    /// Applies an instruction that makes four 64-bit elements of four 32-bit ones.
    pub fn widen(&mut self, opcode: Opcode, lanes: Source) -> Value {
        let high = self.unary(x86::HIGH_HALF, lanes);
        [self.unary(opcode, lanes), self.unary(opcode, high)]
    }

    /// The low 32 bits of 64-bit elements.
    pub fn truncate(&mut self, [low, high]: Value) -> Source {
        let mixed = self.binary(x86::EVEN_ELEMENTS, low, high);
        self.unary(x86::SWAP_MIDDLE_QUARTERS, mixed)
    }
}
