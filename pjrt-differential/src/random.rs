//! Random choices that are the same on every machine.

use std::cell::Cell;

/// SplitMix64. It is shared, not borrowed mutably, so that choices can nest in one expression.
pub(crate) struct Random(Cell<u64>);

impl Random {
    pub fn new(seed: u64) -> Self {
        let random = Self(Cell::new(seed));
        random.0.set(random.bits());
        random
    }

    pub fn bits(&self) -> u64 {
        let state = self.0.get().wrapping_add(0x9E37_79B9_7F4A_7C15);
        self.0.set(state);
        let mixed = (state ^ state >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        mixed ^ mixed >> 31
    }

    /// From `low` to `high`, both included.
    pub fn between(&self, low: usize, high: usize) -> usize {
        low + (self.bits() % (high - low + 1) as u64) as usize
    }

    /// From `low` to `high`, both included.
    pub fn signed(&self, low: i64, high: i64) -> i64 {
        low + self.between(0, (high - low) as usize) as i64
    }

    /// From 0 up to 1.
    pub fn fraction(&self) -> f64 {
        (self.bits() >> 11) as f64 / (1u64 << 53) as f64
    }

    pub fn percent(&self, chance: usize) -> bool {
        self.between(0, 99) < chance
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.between(0, choices.len() - 1)].clone()
    }

    pub fn weighted<T: Copy>(&self, choices: &[(usize, T)]) -> T {
        let mut ticket = self.between(1, choices.iter().map(|(weight, _)| weight).sum());
        let winner = choices.iter().find(|(weight, _)| {
            ticket = ticket.saturating_sub(*weight);
            ticket == 0
        });
        winner.expect("the ticket is within the total").1
    }

    pub fn permutation(&self, length: usize) -> Vec<usize> {
        let mut order: Vec<usize> = (0..length).collect();
        (1..length).for_each(|last| order.swap(last, self.between(0, last)));
        order
    }

    /// Some of the numbers below `length`, ascending.
    pub fn subset(&self, length: usize) -> Vec<usize> {
        (0..length).filter(|_| self.percent(50)).collect()
    }

    /// `count` of the numbers below `length`, ascending.
    pub fn positions(&self, count: usize, length: usize) -> Vec<usize> {
        let mut chosen = self.permutation(length)[..count].to_vec();
        chosen.sort_unstable();
        chosen
    }
}
