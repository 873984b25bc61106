//! Lays the arena out again, with no reuse.

use pjrt_core::{Error, Result};
use rustc_hash::FxHashMap;

use crate::plan::{BufferId, Place, Plan, Step};

/// Buffers stay together only if one is handed over to the other. Sets [`Plan::temporaries`].
pub fn separate(plan: &mut Plan, alignment: usize) -> Result<()> {
    let mut groups = Groups { parents: (0..plan.buffers.len()).collect(), is_used: vec![false; plan.buffers.len()] };
    groups.add(&plan.steps);

    let mut starts = FxHashMap::<usize, usize>::default();
    let mut end = 0usize;
    for (number, buffer) in plan.buffers.iter_mut().enumerate() {
        if !groups.is_used[number] || !matches!(buffer.place, Place::Arena(_)) {
            continue;
        }
        let start = *starts.entry(groups.root(number)).or_insert(end);
        if start == end {
            let padded = buffer.bytes.max(1).checked_next_multiple_of(alignment);
            let next =
                padded.and_then(|padded| start.checked_add(padded)).filter(|&next| isize::try_from(next).is_ok());
            end =
                next.ok_or_else(|| Error::invalid_argument("the size of the program's temporary arrays overflows"))?;
            plan.temporaries.push(start..start + buffer.bytes);
        }
        buffer.place = Place::Arena(start);
    }
    plan.arena_bytes = end;
    Ok(())
}

/// A union-find of buffers.
struct Groups {
    parents: Vec<usize>,
    is_used: Vec<bool>,
}

impl Groups {
    fn add(&mut self, steps: &[Step]) {
        for step in steps {
            step.action.for_each_buffer(|buffer| self.mark(buffer));
            for handover in step.before.iter().chain(&step.after) {
                self.mark(handover.from);
                self.mark(handover.to);
                let root = self.root(handover.to.index());
                self.parents[root] = self.root(handover.from.index());
            }
            for block in step.action.blocks() {
                self.add(block);
            }
        }
    }

    fn mark(&mut self, buffer: BufferId) {
        self.is_used[buffer.index()] = true;
    }

    fn root(&mut self, mut buffer: usize) -> usize {
        while self.parents[buffer] != buffer {
            self.parents[buffer] = self.parents[self.parents[buffer]];
            buffer = self.parents[buffer];
        }
        buffer
    }
}
