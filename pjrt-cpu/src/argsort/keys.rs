//! Orders a row of unsigned keys: by radix if all positions are wanted, by filtering if few are.

use pjrt_core::Result;

use super::rows::{Plain, with_two_rows};

/// A shorter row is sorted by comparison.
const SHORTEST_RADIX: usize = 256;
const SHORTEST_WIDE_RADIX: usize = 4096;
/// A filter tests this many keys at once.
const FILTER_CHUNK: usize = 32;

pub(super) trait Key: Plain {
    /// The key above its position, so that entries are distinct and equal keys keep their order.
    type Entry: Plain;
    const BITS: u32;

    fn entry(self, position: usize) -> Self::Entry;
    fn of(entry: Self::Entry) -> Self;
    fn position(entry: Self::Entry) -> u32;
    fn digit(self, shift: u32) -> usize;
}

macro_rules! keys {
    ($($key:ty => $entry:ty),*) => {$(
        impl Key for $key {
            type Entry = $entry;
            const BITS: u32 = <$key>::BITS;

            fn entry(self, position: usize) -> $entry { <$entry>::from(self) << Self::BITS | position as $entry }
            fn of(entry: $entry) -> Self { (entry >> Self::BITS) as Self }
            fn position(entry: $entry) -> u32 { entry as u32 }
            fn digit(self, shift: u32) -> usize { (self >> shift) as usize }
        }
    )*};
}

keys!(u32 => u64, u64 => u128);

/// Fills `out` with the first positions in order. `check_stop` is asked before each pass of a radix sort.
pub(super) fn order<K: Key>(keys: &[K], out: &mut [u32], check_stop: impl Fn() -> Result<()>) -> Result<()> {
    let keep = out.len();
    let mut write = |entries: &[K::Entry]| {
        for (position, &entry) in out.iter_mut().zip(entries) {
            *position = K::position(entry);
        }
        Ok(())
    };
    if keep <= keys.len() / 8 {
        return with_two_rows(2 * keep + FILTER_CHUNK, |entries, _| write(least(keys, keep, entries)));
    }
    with_two_rows(keys.len(), |entries, spare| {
        for (position, (entry, key)) in entries.iter_mut().zip(keys).enumerate() {
            *entry = key.entry(position);
        }
        match keys.len() * 32 / K::BITS as usize {
            ..SHORTEST_RADIX => {
                entries.sort_unstable();
                write(entries)
            }
            SHORTEST_RADIX..SHORTEST_WIDE_RADIX => write(radix::<K, 256>(entries, spare, check_stop)?),
            _ => write(radix::<K, 2048>(entries, spare, check_stop)?),
        }
    })
}

/// Collects the keys below a bound, which falls whenever twice as many as wanted have been found.
fn least<'a, K: Key>(keys: &[K], keep: usize, entries: &'a mut [K::Entry]) -> &'a [K::Entry] {
    let (mut found, mut bound) = (0, None);
    for (index, chunk) in keys.chunks(FILTER_CHUNK).enumerate() {
        if bound.is_some_and(|bound| !chunk.iter().fold(false, |any, &key| any | (key < bound))) {
            continue;
        }
        for (within, &key) in chunk.iter().enumerate() {
            entries[found] = key.entry(index * FILTER_CHUNK + within);
            found += usize::from(bound.is_none_or(|bound| key < bound));
        }
        if found >= 2 * keep {
            (bound, found) = (Some(K::of(*entries[..found].select_nth_unstable(keep - 1).1)), keep);
        }
    }
    entries[..found].sort_unstable();
    entries
}

/// Sorts by one digit after another, the least significant first.
fn radix<'a, K: Key, const BUCKETS: usize>(
    mut from: &'a mut [K::Entry],
    mut to: &'a mut [K::Entry],
    check_stop: impl Fn() -> Result<()>,
) -> Result<&'a [K::Entry]> {
    let (digit_bits, digit) = (BUCKETS.ilog2(), |entry, shift| K::of(entry).digit(shift) % BUCKETS);
    for shift in (0..K::BITS).step_by(digit_bits as usize) {
        check_stop()?;
        let mut starts = [0u32; BUCKETS];
        from.iter().for_each(|&entry| starts[digit(entry, shift)] += 1);
        if starts[digit(from[0], shift)] as usize == from.len() {
            continue;
        }
        starts.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
        for &entry in from.iter() {
            let next = &mut starts[digit(entry, shift)];
            to[*next as usize] = entry;
            *next += 1;
        }
        std::mem::swap(&mut from, &mut to);
    }
    Ok(from)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check<K: Key>(keys: &[K]) {
        let mut expected: Vec<u32> = (0..keys.len() as u32).collect();
        expected.sort_by_key(|&position| keys[position as usize]);
        for keep in [1, keys.len().div_ceil(9), keys.len()] {
            let mut positions = vec![u32::MAX; keep];
            order(keys, &mut positions, || Ok(())).unwrap();
            assert_eq!(positions, expected[..keep], "{keep} of {}", keys.len());
        }
    }

    #[test]
    fn a_radix_sort_can_stop_between_its_passes() {
        let keys: Vec<u32> = (0..5000).rev().collect();
        let passes = std::cell::Cell::new(0);
        let second_pass_stops = || match passes.replace(passes.get() + 1) {
            0 => Ok(()),
            _ => Err(pjrt_core::Error::internal("stop")),
        };
        assert_eq!(order(&keys, &mut [0; 5000], second_pass_stops).unwrap_err().message(), "stop");
        assert_eq!(passes.get(), 2);
    }

    #[test]
    fn every_method_is_a_stable_sort() {
        for (length, mask) in
            [1, 9, 255, 700, 9000].into_iter().flat_map(|length| [(length, u64::MAX), (length, 0x7_0000_0300)])
        {
            let keys: Vec<u64> = (0..length).map(|i: u64| (i * i).wrapping_mul(0x9e37_79b9_7f4a_7c15) & mask).collect();
            check(&keys);
            check(&keys.iter().map(|&key| key as u32).collect::<Vec<_>>());
        }
    }
}
