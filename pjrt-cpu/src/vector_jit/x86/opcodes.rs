//! The vector instructions that generated code uses. Most have the same opcode under VEX, for AVX2, and under EVEX.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Opcode {
    /// 0 for none, then `66`, `F3`, `F2`.
    pub prefix: u8,
    /// 1 for `0F`, then `0F38`, `0F3A`.
    pub map: u8,
    pub byte: u8,
    pub w: bool,
    /// EVEX sets `w` for these too.
    pub has_64_bit_elements: bool,
    /// Whether it takes only 128 bits of its registers.
    pub is_short: bool,
    pub immediate: Option<u8>,
    /// What the `reg` field holds in place of a register. The destination is then the extra register.
    pub digit: Option<u8>,
    /// Whether the source is in the `reg` field, and the destination in `r/m`.
    pub is_store: bool,
    pub commutes: bool,
    /// Under EVEX such an instruction can only write a mask register.
    pub compares: bool,
    /// The elements that are moved, if not all. Only EVEX has this.
    pub mask: Option<u16>,
}

const fn op(prefix: u8, map: u8, byte: u8) -> Opcode {
    Opcode {
        prefix,
        map,
        byte,
        w: false,
        has_64_bit_elements: false,
        is_short: false,
        immediate: None,
        digit: None,
        is_store: false,
        commutes: false,
        compares: false,
        mask: None,
    }
}

impl Opcode {
    pub const fn with(self, immediate: u8) -> Self {
        Self { immediate: Some(immediate), ..self }
    }

    /// The form of a single-precision or 32-bit instruction for 64-bit elements, if `is_64_bit`.
    pub const fn sized(self, is_64_bit: bool) -> Self {
        match self.map {
            _ if !is_64_bit => self,
            1 => Self { prefix: 1, ..self.long() },
            2 => Self { w: true, ..self },
            _ => Self { byte: self.byte + 1, ..self.long() },
        }
    }

    /// The same shift of 32-bit lanes by an immediate, which saves a load. `None` for any other instruction.
    pub const fn by(self, count: u8) -> Option<Self> {
        let digit = match self.byte {
            _ if self.map != SHIFT_LEFT.map || self.w => return None,
            byte if byte == SHIFT_LEFT.byte => 6,
            byte if byte == SHIFT_RIGHT.byte => 2,
            byte if byte == SHIFT_RIGHT_SIGNED.byte => 4,
            _ => return None,
        };
        Some(Self { digit: Some(digit), ..op(1, 1, 0x72).with(count) })
    }

    /// Moves only the first `count` of its `all` elements.
    pub fn first(self, count: usize, all: usize) -> Self {
        Self { mask: (count < all).then(|| (1 << count) - 1), ..self }
    }

    const fn long(self) -> Self {
        Self { has_64_bit_elements: true, ..self }
    }

    const fn comparing(self) -> Self {
        Self { compares: true, ..self }
    }

    const fn commuting(self) -> Self {
        Self { commutes: true, ..self }
    }

    const fn short(self) -> Self {
        Self { is_short: true, ..self }
    }

    const fn store(self) -> Self {
        Self { is_store: true, ..self }
    }
}

pub const LOAD: Opcode = op(0, 1, 0x10);
pub const STORE: Opcode = op(0, 1, 0x11).store();
pub const LOAD_BYTES: Opcode = op(1, 2, 0x31);
pub const WIDEN_WORDS: Opcode = op(1, 2, 0x33);
/// Fills a register with copies of memory, by the logarithm of its bytes.
pub const BROADCAST: [Opcode; 6] =
    [op(1, 2, 0x78), op(1, 2, 0x79), op(1, 2, 0x58), op(1, 2, 0x59).long(), op(1, 2, 0x5a), LOAD];

/// Stores `bytes` of a register from `first` on, which is a multiple of them within the lower half.
pub const fn store(bytes: usize, first: usize) -> Opcode {
    let lane = (first / bytes) as u8;
    match (bytes, lane) {
        (1, _) => op(1, 3, 0x14).short().with(lane),
        (2, _) => op(1, 3, 0x15).short().with(lane),
        (4, 0) => op(2, 1, 0x11).short(),
        (4, _) => op(1, 3, 0x17).short().with(lane),
        (8, 0) => op(3, 1, 0x11).short().long(),
        (8, _) => op(0, 1, 0x17).short(),
        (16, _) => op(0, 1, 0x11).short(),
        _ => STORE,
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
const COMPARE: Opcode = op(0, 1, 0xc2).comparing();
pub const EQUAL: Opcode = COMPARE.with(0).commuting();
pub const LESS: Opcode = COMPARE.with(0x11);
pub const LESS_OR_EQUAL: Opcode = COMPARE.with(0x12);
pub const UNORDERED: Opcode = COMPARE.with(3).commuting();
pub const NOT_EQUAL: Opcode = COMPARE.with(4).commuting();
pub const ROUND_EVEN: Opcode = op(1, 3, 0x08).with(8);
pub const FLOOR: Opcode = op(1, 3, 0x08).with(9);
pub const CEIL: Opcode = op(1, 3, 0x08).with(10);
pub const TRUNCATE: Opcode = op(1, 3, 0x08).with(11);
/// `destination × first + second`.
pub const MULTIPLY_THEN_ADD: Opcode = op(1, 2, 0xa8);
/// `destination + first × second`.
pub const ADD_PRODUCT: Opcode = op(1, 2, 0xb8).commuting();
pub const SHIFT_LEFT: Opcode = op(1, 2, 0x47);
pub const SHIFT_RIGHT: Opcode = op(1, 2, 0x45);

// For 32 and then 64 bits.
pub const INTEGER_ADD: [Opcode; 2] = [op(1, 1, 0xfe).commuting(), op(1, 1, 0xd4).long().commuting()];
pub const INTEGER_SUB: [Opcode; 2] = [op(1, 1, 0xfa), op(1, 1, 0xfb).long()];
pub const INTEGER_EQUAL: [Opcode; 2] =
    [op(1, 1, 0x76).comparing().commuting(), op(1, 2, 0x29).long().comparing().commuting()];
pub const INTEGER_GREATER: [Opcode; 2] = [op(1, 1, 0x66).comparing(), op(1, 2, 0x37).long().comparing()];

// For unsigned and then signed integers of 32 bits.
pub const INTEGER_MAX: [Opcode; 2] = [op(1, 2, 0x3f).commuting(), op(1, 2, 0x3d).commuting()];
pub const INTEGER_MIN: [Opcode; 2] = [op(1, 2, 0x3b).commuting(), op(1, 2, 0x39).commuting()];
pub const WIDEN_TO_64: [Opcode; 2] = [op(1, 2, 0x35), op(1, 2, 0x25)];

pub const INTEGER_MUL: Opcode = op(1, 2, 0x40).commuting();
/// The 64-bit products of the low halves of 64-bit elements.
pub const MUL_HALVES: Opcode = op(1, 1, 0xf4).long().commuting();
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
pub const F64_TO_I32: Opcode = op(1, 1, 0xe6).long();
pub const F32_TO_F64: Opcode = op(0, 1, 0x5a);
pub const F64_TO_F32: Opcode = op(1, 1, 0x5a).long();
pub const F16_TO_F32: Opcode = op(1, 2, 0x13);
pub const F32_TO_F16: Opcode = op(1, 3, 0x1d).store().with(0);

// For each `Width`.
pub const HIGH_HALF: [Opcode; 2] = [op(1, 3, 0x39).store().with(1), op(1, 3, 0x3b).store().with(1)];
pub const JOIN_HALVES: [Opcode; 2] = [op(1, 3, 0x38).with(1), op(1, 3, 0x3a).with(1)];

/// The even 32-bit elements of both operands, within each half.
pub const EVEN_ELEMENTS: Opcode = op(0, 1, 0xc6).with(0x88);
/// The same, but the odd ones of the second operand.
pub const EVEN_THEN_ODD_ELEMENTS: Opcode = op(0, 1, 0xc6).with(0xd8);
/// Elements of the two operands in turn, from the first or the second quarter of each half. They are `sized`.
pub const ALTERNATE: [Opcode; 2] = [op(0, 1, 0x14), op(0, 1, 0x15)];
/// The upper halves of both operands.
pub const JOIN_HIGH_HALVES: Opcode = op(1, 3, 0x46).with(0x31);
/// The elements of the second operand that the first names.
pub const PERMUTE: Opcode = op(1, 2, 0x36);
/// The bytes of the first operand that the second names, within each 16.
pub const SHUFFLE_BYTES: Opcode = op(1, 2, 0x00);
/// Exchanges each 16, 8 or 4 bytes with the next.
pub const SWAP_NEIGHBOURS: [Opcode; 3] =
    [SWAP_MIDDLE_QUARTERS.with(0x4e), op(1, 1, 0x70).with(0x4e), op(1, 1, 0x70).with(0xb1)];
pub const SWAP_MIDDLE_QUARTERS: Opcode = Opcode { w: true, ..op(1, 3, 0x00).with(0xd8) };
pub const PACK_TO_WORDS: Opcode = op(1, 2, 0x2b).short();
pub const PACK_TO_BYTES: Opcode = op(1, 1, 0x67).short();
/// The same two within each half, to words and then to bytes.
pub const PACK_HALVES: [Opcode; 2] = [op(1, 2, 0x2b), op(1, 1, 0x67)];

// Only AVX-512 has these.
/// The first operand where the destination's bits are set, and otherwise the second.
pub const CHOOSE_BITS: Opcode = op(1, 3, 0x25).with(0xca);
/// Of 32-bit lanes, by an immediate.
pub const ROTATE_LEFT: Opcode = Opcode { digit: Some(1), ..op(1, 1, 0x72) };
/// Both operands are the same.
pub const SWAP_HALVES: Opcode = op(1, 3, 0x43).with(0x4e);
pub const NARROW_TO_BYTES: Opcode = op(2, 2, 0x31).store();
pub const NARROW_TO_WORDS: Opcode = op(2, 2, 0x33).store();
pub const NARROW_TO_32: Opcode = op(2, 2, 0x35).store();
/// Sets all bits of the elements that a mask register names. It is `sized`.
pub const EXPAND_MASK: Opcode = op(2, 2, 0x38);
pub const SET_MASK: Opcode = op(0, 1, 0x92).short();
