//! Orders a row of unsigned keys: by radix if all positions are wanted, by filtering if few are, and a short row by ranks.

use pjrt_core::Result;

use super::entry::{Key, write_positions};
use super::radix;
use super::rows::with_two_rows;

/// A shorter row is sorted by comparison.
const SHORTEST_RADIX: usize = 256;
const SHORTEST_WIDE_RADIX: usize = 4096;
/// In a row of this many 32-bit keys, comparing all pairs in vectors is quicker than sorting.
const LONGEST_RANKED: usize = 40;
/// The keys that are ranked side by side.
const RANKED_LANES: usize = 16;
/// A filter tests this many keys at once.
const FILTER_CHUNK: usize = 32;

/// Fills `out` with the first positions in order. `check_stop` is asked before each pass of a radix sort.
pub(super) fn order<K: Key>(keys: &[K], out: &mut [u32], check_stop: impl Fn() -> Result<()>) -> Result<()> {
    let keep = out.len();
    if keys.len() <= if K::BITS == 32 { LONGEST_RANKED } else { LONGEST_RANKED / 4 } {
        rank(keys, out);
        return Ok(());
    }
    if keep <= keys.len() / 8 {
        return with_two_rows(2 * keep + FILTER_CHUNK, |entries, _| {
            write_positions::<K>(least(keys, keep, entries), out);
            Ok(())
        });
    }
    with_two_rows(keys.len(), |entries, spare| match keys.len() * 32 / K::BITS as usize {
        ..SHORTEST_RADIX => {
            for (position, (entry, key)) in entries.iter_mut().zip(keys).enumerate() {
                *entry = key.entry(position);
            }
            entries.sort_unstable();
            write_positions::<K>(entries, out);
            Ok(())
        }
        SHORTEST_RADIX..SHORTEST_WIDE_RADIX => radix::order::<K, 256>(keys, out, [entries, spare], check_stop),
        _ => radix::order::<K, 2048>(keys, out, [entries, spare], check_stop),
    })
}

/// Puts each key after all that are less, and after the equal ones before it. No branch depends on a comparison.
fn rank<K: Key>(keys: &[K], out: &mut [u32]) {
    let mut order = [0; LONGEST_RANKED];
    let mut equals = [0u8; LONGEST_RANKED];
    for (number, chunk) in keys.chunks(RANKED_LANES).enumerate() {
        let mut own = [chunk[0]; RANKED_LANES];
        own[..chunk.len()].copy_from_slice(chunk);
        let mut ranks = [0u32; RANKED_LANES];
        for &other in keys {
            for lane in 0..RANKED_LANES {
                ranks[lane] += u32::from(other < own[lane]);
            }
        }
        for (lane, &rank) in ranks[..chunk.len()].iter().enumerate() {
            let earlier = &mut equals[rank as usize];
            order[rank as usize + usize::from(*earlier)] = (number * RANKED_LANES + lane) as u32;
            *earlier += 1;
        }
    }
    out.copy_from_slice(&order[..out.len()]);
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

#[cfg(test)]
mod tests {
    use super::*;

    fn check<K: Key>(keys: &[K]) {
        let mut expected: Vec<u32> = (0..keys.len() as u32).collect();
        expected.sort_by_key(|&position| keys[position as usize]);
        for keep in [1, keys.len().div_ceil(9), keys.len().div_ceil(2), keys.len()] {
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
        // The masks leave all digits, two, one and none that differ.
        let masks = [u64::MAX, 0x7_0000_0300, 0x0300, 0];
        for (length, mask) in
            [1, 9, 16, 17, 40, 41, 255, 701, 9000].into_iter().flat_map(|length| masks.map(|mask| (length, mask)))
        {
            let keys: Vec<u64> = (0..length).map(|i: u64| (i * i).wrapping_mul(0x9e37_79b9_7f4a_7c15) & mask).collect();
            check(&keys);
            check(&keys.iter().map(|&key| key as u32).collect::<Vec<_>>());
        }
    }
}
