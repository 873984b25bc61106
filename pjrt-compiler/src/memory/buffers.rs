//! The buffers of a program, before they have their places.

use crate::plan::{BufferId, Place};

/// All buffers of a program. Those that share memory form a class, named by its root.
#[derive(Default)]
pub struct Buffers {
    pub(super) bytes: Vec<usize>,
    parents: Vec<BufferId>,
    /// The place of a root that is not in the arena.
    pub(super) fixed: Vec<Option<Place>>,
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

    pub fn is_constant(&self, buffer: BufferId) -> bool {
        matches!(self.fixed[buffer.index()], Some(Place::Constant(_)))
    }

    pub(super) fn root(&mut self, mut buffer: BufferId) -> BufferId {
        while self.parents[buffer.index()] != buffer {
            self.parents[buffer.index()] = self.parents[self.parents[buffer.index()].index()];
            buffer = self.parents[buffer.index()];
        }
        buffer
    }

    /// Puts the class of the root `buffer` into the memory of the root `host`.
    pub(super) fn move_into(&mut self, buffer: BufferId, host: BufferId) {
        self.parents[buffer.index()] = host;
    }
}
