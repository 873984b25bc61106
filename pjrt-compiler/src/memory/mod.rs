//! Gives every buffer a place: in an argument, a result, or the arena.

mod arena;
mod in_place;

pub use arena::lay_out;
pub use in_place::{Pending, bind};

use crate::plan::{BufferId, Place};

/// All buffers of a program. Those that share memory form a class, named by its root.
#[derive(Default)]
pub struct Buffers {
    bytes: Vec<usize>,
    parents: Vec<BufferId>,
    /// The place of a root that is not in the arena.
    fixed: Vec<Option<Place>>,
}

impl Buffers {
    pub fn add(&mut self, bytes: usize, fixed: Option<Place>) -> BufferId {
        let id = BufferId(self.bytes.len() as u32);
        self.bytes.push(bytes);
        self.parents.push(id);
        self.fixed.push(fixed);
        id
    }

    pub fn bytes(&self, buffer: BufferId) -> usize {
        self.bytes[buffer.index()]
    }

    fn root(&mut self, mut buffer: BufferId) -> BufferId {
        while self.parents[buffer.index()] != buffer {
            self.parents[buffer.index()] = self.parents[self.parents[buffer.index()].index()];
            buffer = self.parents[buffer.index()];
        }
        buffer
    }

    /// Puts the class of the root `buffer` into the memory of the root `host`.
    fn move_into(&mut self, buffer: BufferId, host: BufferId) {
        self.parents[buffer.index()] = host;
    }
}
