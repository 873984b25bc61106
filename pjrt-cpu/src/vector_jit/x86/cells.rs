//! Gives the busiest cells registers, and encodes the scalar instructions that make addresses of them.

use super::assembler::{Assembler, Operand, RAX, RBX, RCX, RDX, Scalar};
use super::function::{Address, Base, Cell, Function, Start, Term};

/// Those that the function must restore, and that in turn survive its calls.
const PRESERVED: [u8; 5] = [5, 12, 13, 14, 15];
/// Those that a call may change. Their number is even, so pushing them all keeps the stack aligned.
pub const VOLATILE: [u8; 6] = [6, 7, 8, 9, 10, 11];

/// The frame's address stays in `rbx`. `rax`, `rcx` and `rdx` are free for the making of one address.
pub fn in_frame(offset: usize) -> Operand {
    Operand::at(RBX, offset as i32)
}

pub struct Cells {
    homes: Vec<Operand>,
    term_lists: Vec<Vec<Term>>,
    /// The preserved registers in use.
    pub borrowed: Vec<u8>,
}

impl Cells {
    pub fn allocate(function: &mut Function) -> Self {
        let mut busiest: Vec<usize> = (0..function.cells.len()).collect();
        busiest.sort_by(|&a, &b| function.cells[b].weight.total_cmp(&function.cells[a].weight));
        let mut free = VOLATILE.into_iter().take(if function.calls { 0 } else { VOLATILE.len() }).chain(PRESERVED);
        let (mut homes, mut borrowed) = (vec![Operand::Register(RAX); busiest.len()], vec![RBX]);
        for cell in busiest {
            homes[cell] = match function.cells[cell].frame.map(in_frame) {
                Some(pinned) => pinned,
                None => free.next().map_or_else(|| in_frame(function.reserve(8)), Operand::Register),
            };
            borrowed.extend(PRESERVED.iter().filter(|&&register| homes[cell] == Operand::Register(register)));
        }
        Self { homes, term_lists: std::mem::take(&mut function.term_lists), borrowed }
    }

    pub fn home(&self, cell: Cell) -> Operand {
        self.homes[cell.0]
    }

    /// The table of bases is in `rdx`.
    pub fn start(&self, assembler: &mut Assembler, cell: Cell, start: &Start) {
        match start.base {
            Base::InTable(entry) => assembler.scalar(Scalar::Load, RCX, Operand::at(RDX, 8 * entry as i32)),
            Base::InFrame(frame) => assembler.scalar(Scalar::Load, RCX, in_frame(frame)),
            Base::Zero => assembler.set(Operand::Register(RCX), 0),
        }
        assembler.add(Operand::Register(RCX), start.offset);
        for &(frame, factor) in &start.steps {
            assembler.set(Operand::Register(RAX), factor);
            assembler.multiply(RAX, in_frame(frame));
            assembler.scalar(Scalar::Add, RCX, Operand::Register(RAX));
        }
        assembler.scalar(Scalar::Store, RCX, self.home(cell));
    }

    pub fn locate(&self, assembler: &mut Assembler, cell: Cell, from: Option<Cell>, bytes: i64, terms: &[Term]) {
        let from = from.map_or(Operand::Register(RBX), |from| self.home(from));
        if terms.is_empty() {
            assembler.scalar(Scalar::Load, RCX, from);
        } else {
            sum(assembler, terms, 0, 1);
            assembler.scalar(Scalar::Add, RCX, from);
        }
        assembler.add(Operand::Register(RCX), bytes);
        assembler.scalar(Scalar::Store, RCX, self.home(cell));
    }

    /// The operand holds until the next one is made.
    pub fn operand(&self, assembler: &mut Assembler, address: Address) -> Operand {
        let (cell, displacement, scale) = match address {
            Address::Frame(offset) => return in_frame(offset),
            Address::After(cell, bytes) => (cell, bytes, None),
            Address::Indexed(cell, bytes, terms, lane) => {
                let terms = &self.term_lists[terms as usize];
                let scale = 1 << terms.iter().fold(8, |all, term| all | term.bytes).trailing_zeros();
                sum(assembler, terms, lane.into(), scale);
                (cell, bytes, Some(scale as usize))
            }
        };
        let base = match self.home(cell) {
            Operand::Register(register) => register,
            memory => {
                assembler.scalar(Scalar::Load, RAX, memory);
                RAX
            }
        };
        Operand::Memory { base, scale, displacement }
    }
}

/// Leaves the sum of one lane of the terms in `rcx`, in units of `scale` bytes.
fn sum(assembler: &mut Assembler, terms: &[Term], lane: usize, scale: i64) {
    for (index, term) in terms.iter().enumerate() {
        let register = if index == 0 { RCX } else { RDX };
        let (load, size) = if term.is_64_bit { (Scalar::Load, 8) } else { (Scalar::LoadSignedWord, 4) };
        assembler.scalar(load, register, in_frame(term.frame + lane * size));
        assembler.scale(register, term.bytes / scale);
        if index > 0 {
            assembler.scalar(Scalar::Add, RCX, Operand::Register(RDX));
        }
    }
}
