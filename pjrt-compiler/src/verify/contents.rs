//! Which buffers hold their values at each point of a plan.
//!
//! A buffer is *live* from its first write until another buffer is written in any of its bytes, or until it is
//! [handed over](Handover). Only a live buffer may be read.
//!
//! A loop's body is followed once. What it reads from before the loop must be live again at its end, so the next
//! iteration starts as well as the first. Each branch is followed from the same state, and then undone.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::coverage::{Coverage, Writes};
use super::fault::{Checked, Fault, fault, require};
use super::footprint::Footprint;
use super::layout::{Address, writable_range};
use crate::plan::{BufferId, Handover, Plan};

#[derive(Clone, Copy)]
struct Live {
    coverage: Coverage,
    /// When it became live.
    since: usize,
}

struct Loop {
    began: usize,
    iterations: usize,
    /// What the loop reads from before it, as it was then.
    inherited: BTreeMap<BufferId, Live>,
}

/// The buffers that a branch changed, as it left them.
pub struct Outcome(FxHashMap<BufferId, Option<Live>>);

pub struct Contents<'p> {
    plan: &'p Plan,
    live: Vec<Option<Live>>,
    /// The live buffers by their first bytes. No two overlap.
    by_address: BTreeMap<Address, BufferId>,
    /// The buffer that last took the memory of each, for messages.
    replaced_by: Vec<Option<BufferId>>,
    writes: Writes,
    /// Every change of `live`, with the old value.
    undo: Vec<(BufferId, Option<Live>)>,
    loops: Vec<Loop>,
    /// Goes up as each loop begins.
    now: usize,
}

impl<'p> Contents<'p> {
    /// The state at the start of a launch, in which the donated arguments are live under their results' names.
    pub fn new(plan: &'p Plan) -> Self {
        let mut contents = Self {
            plan,
            live: vec![None; plan.buffers.len()],
            by_address: BTreeMap::new(),
            replaced_by: vec![None; plan.buffers.len()],
            writes: Writes::default(),
            undo: Vec::new(),
            loops: Vec::new(),
            now: 0,
        };
        for &(_, result) in &plan.aliases {
            if plan.buffers[result].bytes > 0 {
                contents.begin_life(BufferId(result as u32), Coverage::Whole);
            }
        }
        contents
    }

    pub fn read(&mut self, buffer: BufferId, footprint: &Footprint) -> Checked {
        if let Coverage::Part(part) = self.coverage(buffer)? {
            require!(
                !self.writes.lacks(part, footprint),
                Initialisation,
                "it reads bytes of {} that have not been written",
                self.plan.name_of(buffer)
            );
        }
        Ok(())
    }

    pub fn write(&mut self, buffer: BufferId, footprint: &Footprint) {
        let size = self.plan.buffers[buffer.index()].bytes;
        match self.live[buffer.index()] {
            Some(Live { coverage: Coverage::Whole, .. }) => {}
            Some(Live { coverage: Coverage::Part(part), since }) => {
                let later_loops = self.loops.iter().filter(|enclosing| enclosing.began > part.began);
                let iterations = later_loops.fold(1, |count, enclosing| enclosing.iterations.saturating_mul(count));
                let coverage = self.writes.add(part, footprint, size, iterations);
                self.set(buffer, Some(Live { coverage, since }));
            }
            None => {
                let coverage = self.writes.first(footprint, size, self.now);
                self.begin_life(buffer, coverage);
            }
        }
    }

    /// A copy of a whole buffer may carry bytes that have not been written.
    pub fn copy(&mut self, from: BufferId, to: BufferId) -> Checked {
        let coverage = self.coverage(from)?;
        self.begin_life(to, coverage);
        Ok(())
    }

    pub fn hand_over(&mut self, Handover { from, to }: Handover) -> Checked {
        let plan = self.plan;
        let memory = writable_range(plan, to);
        require!(memory.is_some(), ReadOnly, "it takes over {}", plan.name_of(to));
        require!(
            memory == writable_range(plan, from),
            Aliasing,
            "{} continues {}, but does not lie in its memory",
            plan.name_of(to),
            plan.name_of(from)
        );
        self.copy(from, to)
    }

    /// Checks a result at the end of the launch.
    pub fn check_whole(&mut self, buffer: BufferId) -> Checked {
        let is_whole = self.coverage(buffer)? == Coverage::Whole;
        require!(is_whole, Initialisation, "only part of {} has been written", self.plan.name_of(buffer));
        Ok(())
    }

    pub fn begin_loop(&mut self, iterations: usize) {
        self.now += 1;
        self.loops.push(Loop { began: self.now, iterations, inherited: BTreeMap::new() });
    }

    /// Checks that the next iteration finds what this one found.
    pub fn end_loop(&mut self) -> Checked {
        let ended = self.loops.pop().expect("a loop has begun");
        for (buffer, before) in ended.inherited {
            let Some(after) = self.live[buffer.index()] else {
                let Fault { rule, detail } = self.not_live(buffer);
                return Err(Fault { rule, detail: format!("in its next iteration, {detail}") });
            };
            require!(
                before.coverage != Coverage::Whole || after.coverage == Coverage::Whole,
                Initialisation,
                "it leaves only part of {} for its next iteration",
                self.plan.name_of(buffer)
            );
            self.note_read(buffer, before);
        }
        Ok(())
    }

    /// Marks the state that [`undo_branch`](Self::undo_branch) returns to.
    pub fn begin_branch(&self) -> usize {
        self.undo.len()
    }

    pub fn undo_branch(&mut self, mark: usize) -> Outcome {
        let mut changed = FxHashMap::default();
        for (buffer, old) in self.undo.split_off(mark).into_iter().rev() {
            let new = self.replace(buffer, old);
            changed.entry(buffer).or_insert(new);
        }
        Outcome(changed)
    }

    /// Goes on after one of `branches` has run, or, if it `may_skip`, perhaps none. What all leave live stays live.
    pub fn join(&mut self, branches: Vec<Outcome>, may_skip: bool) {
        let paths = branches.len() + usize::from(may_skip);
        let mut endings = BTreeMap::<BufferId, Vec<Option<Live>>>::new();
        for (buffer, ending) in branches.into_iter().flat_map(|outcome| outcome.0) {
            endings.entry(buffer).or_default().push(ending);
        }
        let mut survivors = Vec::new();
        for (buffer, mut endings) in endings {
            if endings.len() < paths {
                endings.push(self.live[buffer.index()]);
            }
            self.set(buffer, None);
            survivors.push((buffer, endings.into_iter().reduce(after_either).flatten()));
        }
        for (buffer, live) in survivors {
            self.set(buffer, live);
        }
    }

    /// The coverage of a buffer that is being read.
    fn coverage(&mut self, buffer: BufferId) -> Checked<Coverage> {
        if writable_range(self.plan, buffer).is_none() {
            return Ok(Coverage::Whole);
        }
        let live = self.live[buffer.index()].ok_or_else(|| self.not_live(buffer))?;
        self.note_read(buffer, live);
        Ok(live.coverage)
    }

    fn note_read(&mut self, buffer: BufferId, live: Live) {
        if let Some(innermost) = self.loops.last_mut()
            && live.since < innermost.began
        {
            innermost.inherited.entry(buffer).or_insert(live);
        }
    }

    fn not_live(&self, buffer: BufferId) -> Fault {
        let name = self.plan.name_of(buffer);
        match self.replaced_by[buffer.index()] {
            Some(other) => fault!(Liveness, "{name} is needed after {} has taken its memory", self.plan.name_of(other)),
            None => fault!(Initialisation, "{name} is needed, but has not been written"),
        }
    }

    /// Ends the lives of the buffers that it overlaps.
    fn begin_life(&mut self, buffer: BufferId, coverage: Coverage) {
        let range = self.range(buffer);
        while let Some((_, &other)) = self.by_address.range(..range.end).next_back()
            && self.range(other).end > range.start
        {
            self.replaced_by[other.index()] = Some(buffer);
            self.set(other, None);
        }
        self.set(buffer, Some(Live { coverage, since: self.now }));
    }

    fn set(&mut self, buffer: BufferId, live: Option<Live>) {
        let old = self.replace(buffer, live);
        self.undo.push((buffer, old));
    }

    fn replace(&mut self, buffer: BufferId, live: Option<Live>) -> Option<Live> {
        let start = self.range(buffer).start;
        let old = std::mem::replace(&mut self.live[buffer.index()], live);
        if live.is_some() {
            self.by_address.insert(start, buffer);
        } else if old.is_some() {
            self.by_address.remove(&start);
        }
        old
    }

    fn range(&self, buffer: BufferId) -> std::ops::Range<Address> {
        writable_range(self.plan, buffer).expect("only writable buffers become live")
    }
}

fn after_either(one: Option<Live>, other: Option<Live>) -> Option<Live> {
    let (one, other) = one.zip(other)?;
    Some(Live { coverage: one.coverage.after_either(other.coverage), since: one.since.min(other.since) })
}
