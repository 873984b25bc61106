//! A stable sort by one digit after another, the least significant first.

use pjrt_core::Result;

use super::entry::{Key, write_positions};

/// Sorting by one digit.
struct Pass<const BUCKETS: usize> {
    shift: u32,
    /// For each value of the digit, first how often it occurs, and then where its next entry goes.
    buckets: [u32; BUCKETS],
}

/// Fills `out` with the first positions in order. The two rows are as long as `keys`.
pub fn order<K: Key, const BUCKETS: usize>(
    keys: &[K],
    out: &mut [u32],
    [mut from, mut to]: [&mut [K::Entry]; 2],
    check_stop: impl Fn() -> Result<()>,
) -> Result<()> {
    let mut passes = count::<K, BUCKETS>(keys);
    // A digit that all keys share needs no pass. The first pass also makes the entries, so it stays if it is alone.
    let is_needed = |pass: &Pass<BUCKETS>| pass.buckets[pass.digit(keys[0])] as usize != keys.len();
    let any_is_needed = passes.iter().any(is_needed);
    let mut passes = passes.iter_mut().filter(|pass| is_needed(pass) || !any_is_needed && pass.shift == 0).peekable();

    check_stop()?;
    let first = passes.next().expect("one pass is kept");
    first.run::<K, _>(|position| keys[position].entry(position), from, |entry| entry);
    while let Some(pass) = passes.next() {
        check_stop()?;
        if passes.peek().is_none() && out.len() == keys.len() {
            pass.run::<K, _>(|at| from[at], out, K::position);
            return Ok(());
        }
        pass.run::<K, _>(|at| from[at], to, |entry| entry);
        std::mem::swap(&mut from, &mut to);
    }
    write_positions::<K>(from, out);
    Ok(())
}

/// Counts all digits in one run through the keys.
fn count<K: Key, const BUCKETS: usize>(keys: &[K]) -> Vec<Pass<BUCKETS>> {
    let digit_bits = BUCKETS.ilog2();
    let digits = K::BITS.div_ceil(digit_bits);
    let mut passes: Vec<_> = (0..digits).map(|at| Pass { shift: at * digit_bits, buckets: [0; BUCKETS] }).collect();
    for &key in keys {
        // With constant bounds and shifts, this loop is unrolled.
        for at in 0..digits {
            passes[at as usize].buckets[key.digit(at * digit_bits) % BUCKETS] += 1;
        }
    }
    passes
}

impl<const BUCKETS: usize> Pass<BUCKETS> {
    fn digit(&self, key: impl Key) -> usize {
        key.digit(self.shift) % BUCKETS
    }

    /// Fills `to` with what is `kept` of each entry.
    #[inline(always)]
    fn run<K: Key, T>(&mut self, entry: impl Fn(usize) -> K::Entry, to: &mut [T], kept: impl Fn(K::Entry) -> T) {
        let mut start = 0;
        for bucket in &mut self.buckets {
            start += std::mem::replace(bucket, start);
        }
        // Two entries at a time, so that the second need not wait to see whether the first has moved its bucket.
        for pair in 0..to.len() / 2 {
            let entries = [entry(2 * pair), entry(2 * pair + 1)];
            let digits = entries.map(|entry| self.digit(K::of(entry)));
            let places = [self.buckets[digits[0]], self.buckets[digits[1]] + u32::from(digits[0] == digits[1])];
            for at in 0..2 {
                to[places[at] as usize] = kept(entries[at]);
                self.buckets[digits[at]] = places[at] + 1;
            }
        }
        if to.len() % 2 == 1 {
            let last = entry(to.len() - 1);
            to[self.buckets[self.digit(K::of(last))] as usize] = kept(last);
        }
    }
}
