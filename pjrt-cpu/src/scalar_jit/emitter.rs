//! Memory accesses and loops in a function that is being built.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{AliasRegionData, BlockArg, InstBuilder, MemFlagsData, Type, Value, types};
use cranelift_frontend::FunctionBuilder;
use pjrt_compiler::plan::Scalar;
use pjrt_simd::Isa;

/// Cranelift has no wider vectors.
pub const VECTOR_BYTES: usize = 16;

pub struct Emitter<'f> {
    pub builder: FunctionBuilder<'f>,
    pub isa: Isa,
    /// The function's first parameter.
    pub table: Value,
}

/// A `Pred` is a byte that is 0 or 1, and a 16-bit float is its bits.
pub fn machine_type(scalar: Scalar) -> Type {
    match scalar {
        Scalar::F32 => types::F32,
        Scalar::F64 => types::F64,
        _ => bits_type(scalar),
    }
}

pub fn bits_type(scalar: Scalar) -> Type {
    [types::I8, types::I16, types::I32, types::I64][scalar.bytes().ilog2() as usize]
}

/// What one register holds: an element, or a vector of neighbouring floats.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Piece {
    pub scalar: Scalar,
    pub lanes: usize,
}

impl Piece {
    pub fn single(scalar: Scalar) -> Self {
        Self { scalar, lanes: 1 }
    }

    pub fn bytes(self) -> usize {
        self.lanes * self.scalar.bytes()
    }

    pub fn machine_type(self) -> Type {
        machine_type(self.scalar).by(self.lanes as u32).expect("the lanes fill a vector")
    }
}

/// A base and a number of bytes after it.
pub type Address = (Value, i64);

impl Emitter<'_> {
    pub fn word(&mut self, value: i64) -> Value {
        self.builder.ins().iconst(types::I64, value)
    }

    /// An entry of the table, which does not change during a call.
    pub fn base(&mut self, index: usize) -> Value {
        let flags = MemFlagsData::new().with_readonly().with_can_move();
        self.load_with(flags, Piece::single(Scalar::I64), (self.table, index as i64 * 8))
    }

    /// Flags that promise that no store through another entry of the table changes this memory.
    pub fn only_through(&mut self, index: usize) -> MemFlagsData {
        let region = AliasRegionData { user_id: index as u32, description: "".into() };
        MemFlagsData::new().with_alias_region(Some(self.builder.func.dfg.alias_regions.insert(region)))
    }

    /// `base + index × scale`.
    pub fn advanced(&mut self, base: Value, index: Value, scale: usize) -> Value {
        let scale = scale as i64;
        let distance = match scale.count_ones() {
            1 => self.builder.ins().ishl_imm_s(index, i64::from(scale.trailing_zeros())),
            _ => self.builder.ins().imul_imm_s(index, scale),
        };
        self.builder.ins().iadd(base, distance)
    }

    fn near(&mut self, (base, offset): Address) -> (Value, i32) {
        i32::try_from(offset).map_or_else(|_| (self.builder.ins().iadd_imm_s(base, offset), 0), |offset| (base, offset))
    }

    pub fn load(&mut self, scalar: Scalar, address: Address) -> Value {
        self.load_with(MemFlagsData::new(), Piece::single(scalar), address)
    }

    pub fn load_with(&mut self, flags: MemFlagsData, piece: Piece, address: Address) -> Value {
        let (base, offset) = self.near(address);
        let value = self.builder.ins().load(piece.machine_type(), flags.with_notrap(), base, offset);
        if piece.scalar == Scalar::Pred { self.builder.ins().icmp_imm_s(IntCC::NotEqual, value, 0) } else { value }
    }

    /// A vector of what `element` gives for each lane.
    pub fn vector(&mut self, piece: Piece, mut element: impl FnMut(&mut Self, usize) -> Value) -> Value {
        let first = element(self, 0);
        let mut vector = self.builder.ins().splat(piece.machine_type(), first);
        for lane in 1..piece.lanes {
            let next = element(self, lane);
            vector = self.builder.ins().insertlane(vector, next, lane as u8);
        }
        vector
    }

    pub fn store(&mut self, value: Value, address: Address) {
        self.store_with(MemFlagsData::new(), value, address);
    }

    pub fn store_with(&mut self, flags: MemFlagsData, value: Value, address: Address) {
        let (base, offset) = self.near(address);
        self.builder.ins().store(flags.with_notrap(), value, base, offset);
    }

    /// Runs `body` on each index below `count` and on the values that it carries. Returns their last state.
    pub fn repeat(
        &mut self,
        count: Value,
        initial: &[Value],
        body: impl FnOnce(&mut Self, Value, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let arguments = |values: &[Value]| values.iter().copied().map(BlockArg::Value).collect::<Vec<_>>();
        let [turn, end] = [(); 2].map(|()| self.builder.create_block());
        let [carried, last] = [turn, end].map(|block| {
            let parameter = |&value: &Value| {
                let own = self.builder.func.dfg.value_type(value);
                self.builder.append_block_param(block, own)
            };
            initial.iter().map(parameter).collect::<Vec<_>>()
        });
        let (index, zero) = (self.builder.append_block_param(turn, types::I64), self.word(0));
        self.builder.ins().brif(count, turn, &arguments(&[initial, &[zero]].concat()), end, &arguments(initial));

        self.builder.switch_to_block(turn);
        let state = body(self, index, &carried);
        let next = self.builder.ins().iadd_imm_s(index, 1);
        let goes_on = self.builder.ins().icmp(IntCC::NotEqual, next, count);
        self.builder.ins().brif(goes_on, turn, &arguments(&[&state[..], &[next]].concat()), end, &arguments(&state));
        self.builder.switch_to_block(end);
        last
    }
}
