//! Vector clocks, which say what is ordered before what.

/// A piece of work: the `tick`th on its stream, counting from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment {
    pub stream: usize,
    pub tick: u64,
}

/// For each stream, the last tick that is known to come earlier.
#[derive(Clone, Default)]
pub struct Clock(Vec<u64>);

impl Clock {
    pub fn follows(&self, moment: Moment) -> bool {
        moment.tick <= self.tick(moment.stream)
    }

    pub fn tick(&self, stream: usize) -> u64 {
        self.0.get(stream).copied().unwrap_or(0)
    }

    pub fn advance(&mut self, stream: usize) -> Moment {
        self.0.resize(self.0.len().max(stream + 1), 0);
        self.0[stream] += 1;
        Moment { stream, tick: self.0[stream] }
    }

    pub fn join(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        self.0.iter_mut().zip(&other.0).for_each(|(own, &other)| *own = other.max(*own));
    }
}
