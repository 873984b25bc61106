//! Makes a load the memory operand of its only user, which saves an instruction and a register.

use super::function::{Address, Function, Instruction, Source, VectorInstruction};
use super::opcodes as x86;

/// A load of a whole vector from an array.
#[derive(Clone, Copy)]
struct Load {
    address: Address,
    /// How many instructions before it may have written to an array.
    writes_before: usize,
}

impl Function {
    /// The loads stay in their pieces, with nothing to read their results.
    pub(super) fn fold_loads(&mut self) {
        let mut reads = vec![0u32; self.virtuals.len()];
        for instruction in self.pieces.iter().flat_map(|piece| &piece.instructions) {
            if let Instruction::Vector(vector) = instruction {
                for index in vector.virtuals().into_iter().flatten() {
                    reads[index] += 1;
                }
            }
        }

        let mut loads = vec![None; self.virtuals.len()];
        let mut writes = 0;
        for instruction in self.pieces.iter_mut().flat_map(|piece| &mut piece.instructions) {
            let Instruction::Vector(vector) = instruction else {
                writes += usize::from(!matches!(instruction, Instruction::Prefetch(_)));
                continue;
            };
            let is_load = [x86::LOAD, x86::LOAD.sized(true)].contains(&vector.opcode);
            match (vector.out, vector.second) {
                (Source::Memory(Address::After(..) | Address::Indexed(..)), _) => writes += 1,
                (Source::Virtual(out), Source::Memory(address @ Address::After(..))) if is_load => {
                    loads[out] = (reads[out] == 1).then_some(Load { address, writes_before: writes });
                }
                _ => vector.fold(|index| loads[index].filter(|load| load.writes_before == writes)),
            }
        }
    }
}

impl VectorInstruction {
    /// Only ops that commute are taken, since all of them read a whole vector from either operand.
    fn fold(&mut self, load_of: impl Fn(usize) -> Option<Load>) {
        let (Some(first), Source::Virtual(second), true) = (self.first, self.second, self.opcode.commutes) else {
            return;
        };
        if let Some(load) = load_of(second) {
            self.second = Source::Memory(load.address);
        } else if let Source::Virtual(first) = first
            && let Some(load) = load_of(first)
        {
            self.first = Some(self.second);
            self.second = Source::Memory(load.address);
        }
    }
}
