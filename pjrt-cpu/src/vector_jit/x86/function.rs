//! A function while it is being built: straight-line *pieces* over as many vector registers as they like, and the
//! control flow between them.
//!
//! The function takes a table of base addresses and a *frame* of working memory. Any piece can be added to at any
//! time, which is how values are hoisted. A value that another piece uses passes through the frame.

use rustc_hash::FxHashMap;

use super::opcodes::{LOAD, Opcode};

/// How far back an instruction is looked for, to share or redirect its result.
const RECENT_INSTRUCTIONS: usize = 16;

/// The vector registers that a function uses.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Width {
    #[default]
    Avx2,
    /// It is slow to load and store lanes that are not adjacent.
    Avx512,
}

impl Width {
    /// The elements in a value.
    pub const fn lanes(self) -> usize {
        8 << self as usize
    }

    pub const fn bytes(self) -> usize {
        4 * self.lanes()
    }

    pub const fn registers(self) -> usize {
        16 << self as usize
    }
}

/// A 64-bit variable: an address, a position or a count.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Cell(pub(super) usize);

/// An integer in the frame, which counts steps of `bytes`. A vector of them has one per lane.
#[derive(Clone, Copy)]
pub struct Term {
    pub frame: usize,
    pub is_64_bit: bool,
    pub bytes: i64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Address {
    Frame(usize),
    /// A number of bytes after a cell's address.
    After(Cell, i32),
    /// The same, plus one lane of each term in a list from [`Function::terms`].
    Indexed(Cell, i32, u32, u8),
}

impl Address {
    pub fn plus(self, bytes: i32) -> Self {
        match self {
            Self::Frame(at) => Self::Frame(at.wrapping_add_signed(bytes as isize)),
            Self::After(cell, own) => Self::After(cell, own + bytes),
            Self::Indexed(cell, own, terms, lane) => Self::Indexed(cell, own + bytes, terms, lane),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Virtual(usize),
    /// A register that keeps its contents from piece to piece.
    Fixed(u8),
    Constant(usize),
    Memory(Address),
}

/// The registers of a value. Both are the same for up to 32 bits, and if the second half of the lanes repeats the first.
pub type Value = [Source; 2];

/// The address of a C function, which takes `argument` and the frame.
#[derive(Clone, Copy)]
pub struct Call {
    pub function: usize,
    pub argument: usize,
}

pub enum Instruction {
    Vector(VectorInstruction),
    /// Sets a cell to another, or to the frame's address, plus bytes and terms.
    Locate {
        cell: Cell,
        from: Option<Cell>,
        bytes: i64,
        terms: Vec<Term>,
    },
    Call(Call),
    /// Calls only if the byte at this place in the frame is set, and then leaves every register as it was.
    RareCall {
        flag: usize,
        call: Call,
    },
    Prefetch(Address),
}

pub struct VectorInstruction {
    pub(super) opcode: Opcode,
    pub(super) out: Source,
    /// Must be in a register.
    pub(super) first: Option<Source>,
    /// May be in memory, except in a store.
    pub(super) second: Source,
    pub(super) third: Third,
}

impl VectorInstruction {
    pub(super) fn sources(&self) -> [Option<Source>; 3] {
        let third = match self.third {
            Third::None => None,
            Third::Mask(source) | Third::Overwritten(source) => Some(source),
        };
        [self.first, Some(self.second), third]
    }

    /// The virtual registers that it reads.
    pub(super) fn virtuals(&self) -> [Option<usize>; 3] {
        self.sources().map(|source| if let Some(Source::Virtual(index)) = source { Some(index) } else { None })
    }
}

#[derive(Clone, Copy)]
pub(super) enum Third {
    None,
    Mask(Source),
    /// What the destination must hold beforehand.
    Overwritten(Source),
}

#[derive(Clone, Copy)]
pub enum Trips {
    /// At least one.
    Known(usize),
    /// The number at this place in the frame.
    Given(usize),
}

pub enum Control {
    Add(Cell, i64),
    Set(Cell, i64),
    /// Repeats all up to the matching `End`, counting in the cell.
    Loop(Cell, Trips),
    /// Counts the cell down, and runs all up to the matching `End` if that makes it zero.
    WhenDue(Cell),
    /// Leaves the function if a byte is not zero. Its address is at this place in the frame.
    ReturnIfSet(usize),
    End,
}

/// Where the address is that a cell starts from.
#[derive(Clone, Copy)]
pub enum Base {
    /// This entry of the table of bases.
    InTable(usize),
    /// This many bytes into the frame.
    InFrame(usize),
    /// Nowhere: the cell is a position, and starts from zero.
    Zero,
}

/// The value of a cell when the function starts.
pub struct Start {
    pub base: Base,
    pub offset: i64,
    /// Further places in the frame, each with the factor of the number there.
    pub steps: Vec<(usize, i64)>,
}

#[derive(Default)]
pub(super) struct CellData {
    pub start: Option<Start>,
    /// Its place, if it has to be in the frame.
    pub frame: Option<usize>,
    /// How much it would gain from a register.
    pub weight: f64,
}

pub(super) struct Piece {
    pub instructions: Vec<Instruction>,
    /// What follows the instructions.
    pub controls: Vec<Control>,
}

pub(super) struct Virtual {
    pub piece: usize,
    /// Where other pieces find it.
    pub frame: Option<usize>,
}

#[derive(Default)]
pub struct Function {
    pub width: Width,
    pub(super) pieces: Vec<Piece>,
    /// The piece that instructions are added to.
    pub current: usize,
    pub(super) virtuals: Vec<Virtual>,
    pub(super) constants: Vec<[u64; 8]>,
    pub(super) cells: Vec<CellData>,
    pub(super) term_lists: Vec<Vec<Term>>,
    pub(super) frame_bytes: usize,
    pub(super) fixed_registers: u8,
    pub(super) calls: bool,
    pub(super) rarely_calls: bool,
    /// For a virtual register with a `Pred`, those with the same truths as masks of 64-bit lanes.
    pub(super) long_masks: FxHashMap<usize, Value>,
    /// For one with 16-bit elements, the half register that has them side by side.
    pub(super) packed_words: FxHashMap<usize, Source>,
    /// The constant that was loaded last, and where to.
    last_loaded: Option<(usize, Source)>,
}

impl Function {
    /// The caller fills the first `header_bytes` of the frame.
    pub fn new(width: Width, header_bytes: usize) -> Self {
        let mut function = Self { width, frame_bytes: header_bytes, ..Self::default() };
        function.new_piece();
        function
    }

    /// Starts a piece at the end, and makes it the current one.
    pub fn new_piece(&mut self) -> usize {
        self.pieces.push(Piece { instructions: Vec::new(), controls: Vec::new() });
        self.current = self.pieces.len() - 1;
        self.current
    }

    /// The number that the next new piece will have.
    pub fn next_piece(&self) -> usize {
        self.pieces.len()
    }

    /// Whether nothing follows a piece yet.
    pub fn is_at_end(&self, piece: usize) -> bool {
        piece + 1 == self.pieces.len() && self.pieces[piece].controls.is_empty()
    }

    /// Adds control flow at the end.
    pub fn control(&mut self, control: Control) {
        self.pieces.last_mut().expect("a function has a piece").controls.push(control);
    }

    pub fn push(&mut self, instruction: Instruction) {
        self.calls |= matches!(instruction, Instruction::Call(_));
        self.rarely_calls |= matches!(instruction, Instruction::RareCall { .. });
        self.pieces[self.current].instructions.push(instruction);
    }

    /// Room in the frame, aligned to its size up to a vector's.
    pub fn reserve(&mut self, bytes: usize) -> usize {
        let start = self.frame_bytes.next_multiple_of(bytes.next_power_of_two().min(self.width.bytes()));
        self.frame_bytes = start + bytes;
        start
    }

    pub fn cell(&mut self, start: Option<Start>) -> Cell {
        self.cells.push(CellData { start, ..CellData::default() });
        Cell(self.cells.len() - 1)
    }

    /// Keeps a cell in the frame, where vector instructions can read it.
    pub fn pin(&mut self, cell: Cell) -> Address {
        let frame = self.cells[cell.0].frame.unwrap_or_else(|| self.reserve(8));
        Address::Frame(*self.cells[cell.0].frame.insert(frame))
    }

    /// Notes a use of a cell inside that many loops.
    pub fn weigh(&mut self, cell: Cell, loops: usize) {
        self.cells[cell.0].weight += 8f64.powi(loops as i32);
    }

    pub fn terms(&mut self, terms: Vec<Term>) -> u32 {
        self.term_lists.push(terms);
        self.term_lists.len() as u32 - 1
    }

    /// Takes a register out of allocation. No function with an [`Instruction::Call`] may have one.
    pub fn fixed(&mut self, number: u8) -> Source {
        self.fixed_registers = self.fixed_registers.max(number + 1);
        Source::Fixed(number)
    }

    pub(super) fn vector_constant(&mut self, words: [u64; 8]) -> Source {
        Source::Constant(self.constants.iter().position(|&known| known == words).unwrap_or_else(|| {
            self.constants.push(words);
            self.constants.len() - 1
        }))
    }

    /// A source as the current piece can use it.
    pub(super) fn local(&mut self, source: Source) -> Source {
        match source {
            Source::Virtual(index) if self.virtuals[index].piece != self.current => {
                let frame = self.virtuals[index].frame.unwrap_or_else(|| self.reserve(self.width.bytes()));
                Source::Memory(Address::Frame(*self.virtuals[index].frame.insert(frame)))
            }
            source => source,
        }
    }

    pub(super) fn emit(&mut self, opcode: Opcode, first: Option<Source>, second: Source, third: Third) -> Source {
        let (mut first, mut second) = (first.map(|first| self.local(first)), self.local(second));
        let is_in_memory = |source: &Source| matches!(source, Source::Constant(_) | Source::Memory(_));
        if let Some(other) = first.as_mut().filter(|first| opcode.commutes && is_in_memory(first)) {
            std::mem::swap(other, &mut second);
        }
        if let Some(Source::Constant(index)) = first {
            first = Some(self.constant_in_register(index));
        }
        let third = match third {
            Third::None => Third::None,
            Third::Mask(mask) => Third::Mask(self.local(mask)),
            Third::Overwritten(old) => Third::Overwritten(self.local(old)),
        };
        let out = Source::Virtual(self.virtuals.len());
        self.virtuals.push(Virtual { piece: self.current, frame: None });
        self.push(Instruction::Vector(VectorInstruction { opcode, out, first, second, third }));
        out
    }

    /// The vectors of a turn take each op one after another, so they share one load of its constant.
    fn constant_in_register(&mut self, index: usize) -> Source {
        if let Some((known, Source::Virtual(loaded))) = self.last_loaded
            && known == index
            && self.virtuals[loaded].piece == self.current
            && self.virtuals.len() - loaded <= RECENT_INSTRUCTIONS
        {
            return Source::Virtual(loaded);
        }
        let loaded = self.emit(LOAD, None, Source::Constant(index), Third::None);
        self.last_loaded = Some((index, loaded));
        loaded
    }

    /// Makes the recent instruction that computed `value` write to a fixed register instead, if that changes nothing else.
    /// Then `value` is no more.
    pub(super) fn redirect(&mut self, value: Source, fixed: Source) -> bool {
        for instruction in self.pieces[self.current].instructions.iter_mut().rev().take(RECENT_INSTRUCTIONS) {
            let Instruction::Vector(vector) = instruction else { return false };
            if vector.out == value && matches!(vector.third, Third::None) {
                vector.out = fixed;
                return true;
            }
            let operands = vector.sources().into_iter().flatten();
            if operands.chain([vector.out]).any(|operand| operand == value || operand == fixed) {
                return false;
            }
        }
        false
    }

    /// An instruction that writes to memory or to a fixed register.
    pub(super) fn write(&mut self, opcode: Opcode, out: Source, second: Source) {
        let second = self.local(second);
        self.push(Instruction::Vector(VectorInstruction { opcode, out, first: None, second, third: Third::None }));
    }
}
