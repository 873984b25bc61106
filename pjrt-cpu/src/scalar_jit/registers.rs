//! What generated code knows to be in memory, and so need not load again.
//!
//! Every store still goes to memory. What one trip of a loop stores and the next loads is also a parameter of the loop's
//! first block, so no trip waits for memory.

use std::collections::BTreeMap;
use std::ops::Range;

use cranelift_codegen::ir::{Block, InstBuilder, Value};
use pjrt_compiler::plan::{BufferId, Plan, Scalar};

use super::emitter::{Emitter, Piece, VECTOR_BYTES};
use crate::memory::Location;

/// More values than this would not stay in registers.
const MOST_CARRIED: usize = 16;
/// Nor would the elements of a larger array.
const LARGEST_CARRIED_BYTES: usize = 64;

/// A base, and a byte after it.
pub type Key = (usize, i64);
/// A first byte and a length.
pub type Extent = (Key, usize);

pub fn key(plan: &Plan, buffer: BufferId, byte: i64) -> Key {
    let Location { base, offset } = Location::of(plan, buffer);
    (base, offset as i64 + byte)
}

#[derive(Clone)]
struct Loop {
    head: Block,
    /// What the loop may carry.
    candidates: Vec<Extent>,
    /// What it has written so far in this trip.
    overwritten: Vec<Extent>,
    carried: Vec<(Key, Piece, Value)>,
}

#[derive(Clone, Default)]
pub struct Registers {
    known: BTreeMap<Key, (Value, Piece)>,
    innermost: Option<Loop>,
}

fn overlap(extents: &[Extent], (base, byte): Key, bytes: usize) -> bool {
    extents
        .iter()
        .any(|&((own, first), length)| own == base && first < byte + bytes as i64 && byte < first + length as i64)
}

/// Where a piece may start that holds any of these bytes.
fn near((base, first): Key, bytes: usize) -> Range<Key> {
    (base, first + 1 - VECTOR_BYTES as i64)..(base, first + bytes as i64)
}

impl Registers {
    /// What is known at the head of a loop that writes `written`. Of that, `scattered` is written at positions from the
    /// data, so the next trip has to load it anyway.
    pub fn inside(&self, head: Block, written: &[Extent], scattered: &[Extent]) -> Self {
        let mut inner = Self { innermost: None, ..self.clone() };
        inner.after(written, None);
        let is_candidate = |&(key, bytes): &Extent| bytes <= LARGEST_CARRIED_BYTES && !overlap(scattered, key, bytes);
        let candidates = written.iter().copied().filter(is_candidate).collect();
        Self { innermost: Some(Loop { head, candidates, overwritten: Vec::new(), carried: Vec::new() }), ..inner }
    }

    /// Goes on after code that wrote `written`, and at whose only end `known` held.
    pub fn after(&mut self, written: &[Extent], known: Option<Self>) {
        written.iter().for_each(|&(key, bytes)| self.forget(key, bytes));
        self.known.extend(known.into_iter().flat_map(|registers| registers.known));
    }

    /// Starts another branch from the place where `before` held.
    pub fn go_back_to(&mut self, before: &Self) {
        self.known.clone_from(&before.known);
    }

    /// The parameters of the loop's head, in order. No more are added after this.
    pub fn carried(&mut self) -> Vec<(Key, Piece)> {
        let innermost = self.innermost.as_mut().expect("a loop");
        innermost.candidates.clear();
        innermost.carried.iter().map(|&(key, piece, _)| (key, piece)).collect()
    }

    pub fn piece_at(&self, key: Key) -> Option<Piece> {
        self.known.get(&key).map(|known| known.1)
    }

    /// The known pieces that hold any of these bytes.
    fn overlapping(&self, key: Key, bytes: usize) -> impl Iterator<Item = (&Key, &(Value, Piece))> {
        self.known.range(near(key, bytes)).filter(move |(own, known)| own.1 + known.1.bytes() as i64 > key.1)
    }

    pub fn load(&mut self, emitter: &mut Emitter, piece: Piece, key: Key) -> Value {
        if let Some(value) = self.within_known(emitter, piece, key) {
            return value;
        }
        let is_partly_known = self.overlapping(key, piece.bytes()).next().is_some();
        if is_partly_known && piece.lanes > 1 {
            // One load of several recent stores would wait until they reach the cache.
            let size = piece.scalar.bytes();
            return emitter.vector(piece, |emitter, lane| {
                self.load(emitter, Piece::single(piece.scalar), (key.0, key.1 + (lane * size) as i64))
            });
        }
        let value = self.carry(emitter, piece, key).unwrap_or_else(|| {
            let (flags, base) = (emitter.only_through(key.0), emitter.base(key.0));
            emitter.load_with(flags, piece, (base, key.1))
        });
        self.known.entry(key).or_insert((value, piece));
        value
    }

    /// The value, if it is a known piece or one lane of it.
    fn within_known(&self, emitter: &mut Emitter, piece: Piece, key: Key) -> Option<Value> {
        let size = piece.scalar.bytes();
        for (&(_, first), &(value, known)) in self.overlapping(key, piece.bytes()) {
            let is_alike =
                known.scalar.bytes() == size && (known.scalar == Scalar::Pred) == (piece.scalar == Scalar::Pred);
            let Ok(distance) = usize::try_from(key.1 - first) else { continue };
            if is_alike && distance == 0 && known.lanes == piece.lanes {
                return Some(emitter.reinterpret(value, piece.machine_type()));
            } else if is_alike && distance.is_multiple_of(size) && piece.lanes == 1 {
                let element = emitter.builder.ins().extractlane(value, (distance / size) as u8);
                return Some(emitter.reinterpret(element, piece.machine_type()));
            }
        }
        None
    }

    /// The value at the start of the trip, if that is still the one in memory and the loop changes it.
    fn carry(&mut self, emitter: &mut Emitter, piece: Piece, key: Key) -> Option<Value> {
        let own = self.innermost.as_mut().filter(|own| !overlap(&own.overwritten, key, piece.bytes()))?;
        if let Some(&(.., value)) = own.carried.iter().find(|carried| (carried.0, carried.1) == (key, piece)) {
            return Some(value);
        }
        (own.carried.len() < MOST_CARRIED && overlap(&own.candidates, key, piece.bytes())).then(|| {
            let value = emitter.builder.func.dfg.append_block_param(own.head, piece.machine_type());
            own.carried.push((key, piece, value));
            value
        })
    }

    pub fn store(&mut self, emitter: &mut Emitter, piece: Piece, value: Value, key: Key) {
        let (flags, base) = (emitter.only_through(key.0), emitter.base(key.0));
        emitter.store_with(flags, value, (base, key.1));
        self.forget(key, piece.bytes());
        self.known.insert(key, (value, piece));
    }

    pub fn forget(&mut self, (base, first): Key, bytes: usize) {
        let overlaps = |key: &Key, known: &mut (Value, Piece)| key.1 + known.1.bytes() as i64 > first;
        self.known.extract_if(near((base, first), bytes), overlaps).for_each(drop);
        if let Some(own) = &mut self.innermost {
            match own.overwritten.last_mut() {
                Some((start, length)) if (start.0, start.1 + *length as i64) == (base, first) => *length += bytes,
                _ => own.overwritten.push(((base, first), bytes)),
            }
        }
    }
}
