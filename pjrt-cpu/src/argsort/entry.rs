//! A key together with its position in the row.

use super::rows::Plain;

pub trait Key: Plain {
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

/// Fills `out` with the positions of the first entries.
pub fn write_positions<K: Key>(entries: &[K::Entry], out: &mut [u32]) {
    for (position, &entry) in out.iter_mut().zip(entries) {
        *position = K::position(entry);
    }
}
