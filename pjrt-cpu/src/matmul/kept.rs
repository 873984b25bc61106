//! Packed copies of weights that do not change, which are made once and kept.
//!
//! The copy of a constant lasts as long as the executable, and that of an array which a loop does not write lasts until
//! the loop ends. An argument is packed again in each launch, since its memory may have changed in between.

use std::ops::Range;
use std::sync::Arc;

use pjrt_compiler::plan::{Action, BufferId, Place, Plan, Scalar};
use pjrt_core::Result;
use rustc_hash::FxHashMap;

use super::axes::Group;
use super::cut::Cut;
use crate::memory::{Context, Location};
use crate::scratch::{Scratch, Slot};

/// The copies of a program's constants take at most this many times the constants' own bytes.
const MOST_BYTES_PER_CONSTANT_BYTE: usize = 2;
const MOST_BYTES_PER_LOOP: usize = 64 << 20;
/// A shorter loop does not repay the fresh memory for a copy.
const FEWEST_TRIPS: f64 = 8.0;

/// Where a copy is kept.
#[derive(Clone)]
pub enum Home {
    Executable(Arc<Slot>),
    /// A position in [`Context::kept`].
    Loop(usize),
}

/// All that the contents of a copy depend on. Matmuls with equal keys share one.
#[derive(PartialEq, Eq, Hash)]
pub struct Key {
    pub array: Location,
    pub scalars: [Scalar; 2],
    pub groups: [Group; 3],
    pub columns: Cut,
    pub column_parts: usize,
    pub depth: usize,
    /// For transformed weights, the offsets of their rows and the order of their taps.
    pub winograd_rows: Vec<isize>,
}

/// The copies for the constants, or for one loop.
#[derive(Default)]
struct Shelf {
    homes: FxHashMap<Key, Home>,
    bytes: usize,
}

/// The innermost loop around the step being compiled.
pub struct Loop {
    shelf: Shelf,
    /// For each base address, the bytes that the loop writes. `None` if the loop is to keep nothing.
    written: Option<FxHashMap<usize, Vec<Range<usize>>>>,
}

impl Loop {
    /// `None` if the action is no loop.
    pub fn of(action: &Action, plan: &Plan) -> Option<Self> {
        if !matches!(action, Action::Repeat { .. } | Action::While { .. }) {
            return None;
        }
        let mut blocks = action.blocks();
        let has_matmul = blocks.iter().copied().flatten().any(|step| matches!(step.action, Action::Matmul(_)));
        if !has_matmul || action.expected_trips() < FEWEST_TRIPS {
            return Some(Self { shelf: Shelf::default(), written: None });
        }
        let mut written = FxHashMap::<usize, Vec<_>>::default();
        while let Some(block) = blocks.pop() {
            for step in block {
                blocks.extend(step.action.blocks());
                for buffer in step.action.written_buffers() {
                    written.entry(Location::of(plan, buffer).base).or_default().push(bytes_of(plan, buffer));
                }
            }
        }
        Some(Self { shelf: Shelf::default(), written: Some(written) })
    }

    /// How many copies it keeps.
    pub fn slots(&self) -> usize {
        self.shelf.homes.len()
    }

    fn leaves_alone(&self, plan: &Plan, buffer: BufferId) -> bool {
        let Some(written) = &self.written else { return false };
        let own = bytes_of(plan, buffer);
        let mut near = written.get(&Location::of(plan, buffer).base).into_iter().flatten();
        near.all(|other| other.end <= own.start || own.end <= other.start)
    }
}

fn bytes_of(plan: &Plan, buffer: BufferId) -> Range<usize> {
    let start = Location::of(plan, buffer).offset;
    start..start + plan.buffers[buffer.index()].bytes
}

/// Finds homes for the copies while a plan is compiled.
#[derive(Default)]
pub struct Keeper {
    constants: Shelf,
    pub innermost: Option<Loop>,
}

impl Keeper {
    /// Whether a copy of the buffer would stay right for several runs of the step being compiled.
    pub fn is_unchanged(&self, plan: &Plan, buffer: BufferId) -> bool {
        matches!(plan.place(buffer), Place::Constant(_))
            || self.innermost.as_ref().is_some_and(|innermost| innermost.leaves_alone(plan, buffer))
    }

    /// A home for a copy of `bytes` of a buffer that [is unchanged](Self::is_unchanged), if there is room.
    pub fn home(&mut self, plan: &Plan, buffer: BufferId, key: Key, bytes: usize) -> Option<Home> {
        let is_constant = matches!(plan.place(buffer), Place::Constant(_));
        let shelf = if is_constant { &mut self.constants } else { &mut self.innermost.as_mut()?.shelf };
        if let Some(known) = shelf.homes.get(&key) {
            return Some(known.clone());
        }
        let constant_bytes = || plan.constants.iter().map(|constant| constant.len()).sum::<usize>();
        let room = if is_constant { MOST_BYTES_PER_CONSTANT_BYTE * constant_bytes() } else { MOST_BYTES_PER_LOOP };
        shelf.bytes = shelf.bytes.checked_add(bytes).filter(|&total| total <= room)?;
        let home = if is_constant { Home::Executable(Arc::default()) } else { Home::Loop(shelf.homes.len()) };
        shelf.homes.insert(key, home.clone());
        Some(home)
    }
}

/// Calls `read` on a copy of `count` elements, which `fill` makes unless its home already has it.
pub fn with_copy<E>(
    home: Option<&Home>,
    context: &Context,
    count: usize,
    fill: impl FnOnce(*mut E) -> Result<()>,
    read: impl FnOnce(*const E) -> Result<()>,
) -> Result<()> {
    let slot = home.map(|home| match home {
        Home::Executable(slot) => &**slot,
        Home::Loop(position) => &context.kept[*position],
    });
    if let Some(copy) = slot.and_then(Slot::get) {
        return read(copy.start());
    }
    let bytes = Scratch::room::<E>(count);
    let mut copy = if home.is_some() { Scratch::exact(bytes)? } else { Scratch::new(bytes)? };
    fill(copy.take(count))?;
    match slot {
        // Of two launches that have both made the copy, the second drops its own.
        Some(slot) => read(slot.get_or_init(|| copy).start()),
        None => read(copy.start()),
    }
}
