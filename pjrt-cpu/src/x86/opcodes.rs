//! The VEX encodings of the vector instructions that generated code uses.

#[derive(Clone, Copy, Debug)]
pub struct Opcode {
    /// 0 for none, then `66`, `F3`, `F2`.
    pub prefix: u8,
    /// 1 for `0F`, then `0F38`, `0F3A`.
    pub map: u8,
    pub byte: u8,
    pub w: bool,
    pub is_256_bit: bool,
    pub immediate: Option<u8>,
    /// Whether the source is in the `reg` field, and the destination in `r/m`.
    pub is_store: bool,
    pub commutes: bool,
}

const fn op(prefix: u8, map: u8, byte: u8) -> Opcode {
    Opcode { prefix, map, byte, w: false, is_256_bit: true, immediate: None, is_store: false, commutes: false }
}

impl Opcode {
    pub const fn with(self, immediate: u8) -> Self {
        Self { immediate: Some(immediate), ..self }
    }

    /// The form of a single-precision or 32-bit instruction for 64-bit elements, if `is_64_bit`.
    pub const fn sized(self, is_64_bit: bool) -> Self {
        match self.map {
            _ if !is_64_bit => self,
            1 => Self { prefix: 1, ..self },
            2 => Self { w: true, ..self },
            _ => Self { byte: self.byte + 1, ..self },
        }
    }

    const fn commuting(self) -> Self {
        Self { commutes: true, ..self }
    }

    const fn half(self) -> Self {
        Self { is_256_bit: false, ..self }
    }

    const fn store(self) -> Self {
        Self { is_store: true, ..self }
    }
}

pub const LOAD: Opcode = op(0, 1, 0x10);
pub const LOAD_BYTES: Opcode = op(1, 2, 0x31);
pub const WIDEN_WORDS: Opcode = op(1, 2, 0x33);
/// Fills a register with copies of memory, by the logarithm of its bytes.
pub const BROADCAST: [Opcode; 6] =
    [op(1, 2, 0x78), op(1, 2, 0x79), op(1, 2, 0x58), op(1, 2, 0x59), op(1, 2, 0x5a), LOAD];

/// Stores `bytes` of a register from `first` on, which is a multiple of them within the lower half.
pub const fn store(bytes: usize, first: usize) -> Opcode {
    let lane = (first / bytes) as u8;
    match (bytes, lane) {
        (1, _) => op(1, 3, 0x14).half().with(lane),
        (2, _) => op(1, 3, 0x15).half().with(lane),
        (4, 0) => op(2, 1, 0x11).half(),
        (4, _) => op(1, 3, 0x17).half().with(lane),
        (8, 0) => op(3, 1, 0x11).half(),
        (8, _) => op(0, 1, 0x17).half(),
        (16, _) => op(0, 1, 0x11).half(),
        _ => op(0, 1, 0x11),
    }
    .store()
}

// These are `sized`.
pub const ADD: Opcode = op(0, 1, 0x58).commuting();
pub const MUL: Opcode = op(0, 1, 0x59).commuting();
pub const SUB: Opcode = op(0, 1, 0x5c);
pub const DIV: Opcode = op(0, 1, 0x5e);
pub const SQRT: Opcode = op(0, 1, 0x51);
/// Gives the second operand if they are equal or unordered.
pub const MIN: Opcode = op(0, 1, 0x5d);
/// Likewise.
pub const MAX: Opcode = op(0, 1, 0x5f);
pub const EQUAL: Opcode = op(0, 1, 0xc2).with(0).commuting();
pub const LESS: Opcode = op(0, 1, 0xc2).with(0x11);
pub const LESS_OR_EQUAL: Opcode = op(0, 1, 0xc2).with(0x12);
pub const UNORDERED: Opcode = op(0, 1, 0xc2).with(3).commuting();
pub const NOT_EQUAL: Opcode = op(0, 1, 0xc2).with(4).commuting();
pub const ROUND_EVEN: Opcode = op(1, 3, 0x08).with(8);
pub const FLOOR: Opcode = op(1, 3, 0x08).with(9);
pub const CEIL: Opcode = op(1, 3, 0x08).with(10);
/// `destination × first + second`.
pub const MULTIPLY_THEN_ADD: Opcode = op(1, 2, 0xa8);
/// `destination + first × second`.
pub const ADD_PRODUCT: Opcode = op(1, 2, 0xb8).commuting();
pub const SHIFT_LEFT: Opcode = op(1, 2, 0x47);
pub const SHIFT_RIGHT: Opcode = op(1, 2, 0x45);

// For 32 and then 64 bits.
pub const INTEGER_ADD: [Opcode; 2] = [op(1, 1, 0xfe).commuting(), op(1, 1, 0xd4).commuting()];
pub const INTEGER_SUB: [Opcode; 2] = [op(1, 1, 0xfa), op(1, 1, 0xfb)];
pub const INTEGER_EQUAL: [Opcode; 2] = [op(1, 1, 0x76).commuting(), op(1, 2, 0x29).commuting()];
pub const INTEGER_GREATER: [Opcode; 2] = [op(1, 1, 0x66), op(1, 2, 0x37)];

// For unsigned and then signed integers of 32 bits.
pub const INTEGER_MAX: [Opcode; 2] = [op(1, 2, 0x3f).commuting(), op(1, 2, 0x3d).commuting()];
pub const INTEGER_MIN: [Opcode; 2] = [op(1, 2, 0x3b).commuting(), op(1, 2, 0x39).commuting()];
pub const WIDEN_TO_64: [Opcode; 2] = [op(1, 2, 0x35), op(1, 2, 0x25)];

pub const INTEGER_MUL: Opcode = op(1, 2, 0x40).commuting();
/// The 64-bit products of the low halves of 64-bit elements.
pub const MUL_HALVES: Opcode = op(1, 1, 0xf4).commuting();
pub const INTEGER_ABS: Opcode = op(1, 2, 0x1e);
pub const SHIFT_RIGHT_SIGNED: Opcode = op(1, 2, 0x46);
pub const AND: Opcode = op(1, 1, 0xdb).commuting();
/// `!first & second`.
pub const AND_NOT: Opcode = op(1, 1, 0xdf);
pub const OR: Opcode = op(1, 1, 0xeb).commuting();
pub const XOR: Opcode = op(1, 1, 0xef).commuting();
/// The second operand where the mask is set, and otherwise the first.
pub const BLEND: Opcode = op(1, 3, 0x4a);

/// The second operand in the 32-bit lanes whose bit of the immediate is set, and otherwise the first.
pub const MIX: Opcode = op(1, 3, 0x02);

pub const I32_TO_F32: Opcode = op(0, 1, 0x5b);
pub const I32_TO_F64: Opcode = op(2, 1, 0xe6);
/// Gives the least integer for anything out of range.
pub const F32_TO_I32: Opcode = op(2, 1, 0x5b);
/// Likewise.
pub const F64_TO_I32: Opcode = op(1, 1, 0xe6);
pub const F32_TO_F64: Opcode = op(0, 1, 0x5a);
pub const F64_TO_F32: Opcode = op(1, 1, 0x5a);
pub const F16_TO_F32: Opcode = op(1, 2, 0x13);
pub const F32_TO_F16: Opcode = op(1, 3, 0x1d).store().with(0);

pub const HIGH_HALF: Opcode = op(1, 3, 0x39).store().with(1);
pub const JOIN_HALVES: Opcode = op(1, 3, 0x38).with(1);
/// The even 32-bit elements of both operands, within each half.
pub const EVEN_ELEMENTS: Opcode = op(0, 1, 0xc6).with(0x88);
/// The same, but the odd ones of the second operand.
pub const EVEN_THEN_ODD_ELEMENTS: Opcode = op(0, 1, 0xc6).with(0xd8);
/// The elements of the second operand that the first names.
pub const PERMUTE: Opcode = op(1, 2, 0x36);
/// Exchanges each 16, 8 or 4 bytes with the next.
pub const SWAP_NEIGHBOURS: [Opcode; 3] =
    [SWAP_MIDDLE_QUARTERS.with(0x4e), op(1, 1, 0x70).with(0x4e), op(1, 1, 0x70).with(0xb1)];
pub const SWAP_MIDDLE_QUARTERS: Opcode = Opcode { w: true, ..op(1, 3, 0x00).with(0xd8) };
pub const PACK_TO_WORDS: Opcode = op(1, 2, 0x2b).half();
pub const PACK_TO_BYTES: Opcode = op(1, 1, 0x67).half();
