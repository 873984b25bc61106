//! What generated code knows to be in memory, and so need not load again.
//!
//! Every store still goes to memory. What one trip of a loop stores and the next loads is also a parameter of the loop's
//! first block, so no trip waits for memory.

use std::collections::BTreeMap;

use cranelift_codegen::ir::{Block, Value};
use pjrt_compiler::plan::Scalar;

use super::emitter::{Emitter, machine_type};

/// More values than this would not stay in registers.
const MOST_CARRIED: usize = 24;

/// A base, and a byte after it.
pub type Key = (usize, i64);
/// A first byte and a length.
type Extent = (Key, usize);

#[derive(Clone)]
struct Loop {
    head: Block,
    /// All that the loop writes, and what it has written so far in this trip.
    written: Vec<Extent>,
    overwritten: Vec<Extent>,
    carried: Vec<(Key, Scalar, Value)>,
}

#[derive(Clone, Default)]
pub struct Registers {
    known: BTreeMap<Key, (Value, Scalar)>,
    innermost: Option<Loop>,
}

fn overlap(extents: &[Extent], (base, byte): Key, bytes: usize) -> bool {
    extents
        .iter()
        .any(|&((own, first), length)| own == base && first < byte + bytes as i64 && byte < first + length as i64)
}

impl Registers {
    /// What is known at the head of a loop that writes `written`.
    pub fn inside(&self, head: Block, written: &[Extent]) -> Self {
        let mut inner = Self { innermost: None, ..self.clone() };
        inner.after(written, None);
        Self {
            innermost: Some(Loop { head, written: written.to_vec(), overwritten: Vec::new(), carried: Vec::new() }),
            ..inner
        }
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
    pub fn carried(&mut self) -> Vec<(Key, Scalar)> {
        let innermost = self.innermost.as_mut().expect("a loop");
        innermost.written.clear();
        innermost.carried.iter().map(|&(key, scalar, _)| (key, scalar)).collect()
    }

    pub fn type_at(&self, key: Key) -> Option<Scalar> {
        self.known.get(&key).map(|known| known.1)
    }

    pub fn load(&mut self, emitter: &mut Emitter, scalar: Scalar, key: Key) -> Value {
        let is_alike = |known: Scalar| {
            known == scalar || known.bytes() == scalar.bytes() && scalar != Scalar::Pred && known != Scalar::Pred
        };
        if let Some(&(value, _)) = self.known.get(&key).filter(|known| is_alike(known.1)) {
            return emitter.reinterpret(value, machine_type(scalar));
        }
        let value = self.carry(emitter, scalar, key).unwrap_or_else(|| {
            let (flags, base) = (emitter.only_through(key.0), emitter.base(key.0));
            emitter.load_with(flags, scalar, (base, key.1))
        });
        self.known.entry(key).or_insert((value, scalar));
        value
    }

    /// The value at the start of the trip, if that is still the one in memory and the loop changes it.
    fn carry(&mut self, emitter: &mut Emitter, scalar: Scalar, key: Key) -> Option<Value> {
        let own = self.innermost.as_mut().filter(|own| !overlap(&own.overwritten, key, scalar.bytes()))?;
        if let Some(&(.., value)) = own.carried.iter().find(|carried| (carried.0, carried.1) == (key, scalar)) {
            return Some(value);
        }
        (own.carried.len() < MOST_CARRIED && overlap(&own.written, key, scalar.bytes())).then(|| {
            let value = emitter.builder.func.dfg.append_block_param(own.head, machine_type(scalar));
            own.carried.push((key, scalar, value));
            value
        })
    }

    pub fn store(&mut self, emitter: &mut Emitter, scalar: Scalar, value: Value, key: Key) {
        let (flags, base) = (emitter.only_through(key.0), emitter.base(key.0));
        emitter.store_with(flags, value, (base, key.1));
        self.forget(key, scalar.bytes());
        self.known.insert(key, (value, scalar));
    }

    pub fn forget(&mut self, (base, first): Key, bytes: usize) {
        let near = (base, first - 7)..(base, first + bytes as i64);
        self.known.extract_if(near, |key, known| key.1 + known.1.bytes() as i64 > first).for_each(drop);
        if let Some(own) = &mut self.innermost {
            match own.overwritten.last_mut() {
                Some((start, length)) if (start.0, start.1 + *length as i64) == (base, first) => *length += bytes,
                _ => own.overwritten.push(((base, first), bytes)),
            }
        }
    }
}
