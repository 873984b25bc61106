//! The names of values that are in scope.

use std::ops::Range;

use rustc_hash::FxHashMap;

/// How far past the numbers seen so far a name may be and still count as one of them.
const LARGEST_GAP: usize = 64;

#[derive(Default)]
pub(super) struct Names<'a> {
    /// For `%0`, `%1` and so on. Most names are such, and a large hash table would miss the cache on each.
    numbered: Vec<Option<Range<u32>>>,
    others: FxHashMap<&'a str, Range<u32>>,
    /// In the order of their definition.
    defined: Vec<&'a str>,
}

/// The number in a name such as `%12`.
fn number(name: &str) -> Option<usize> {
    match name.as_bytes() {
        [_, b'0'] => Some(0),
        [_, b'1'..=b'9', ..] => name[1..].parse().ok(),
        _ => None,
    }
}

impl<'a> Names<'a> {
    /// The values that a name stands for.
    pub fn get(&self, name: &str) -> Option<&Range<u32>> {
        number(name).and_then(|number| self.numbered.get(number)?.as_ref()).or_else(|| self.others.get(name))
    }

    /// Gives false if the name is taken.
    pub fn define(&mut self, name: &'a str, values: Range<u32>) -> bool {
        self.defined.push(name);
        let Some(number) = number(name).filter(|&number| number < self.numbered.len() + LARGEST_GAP) else {
            return self.others.insert(name, values).is_none();
        };
        self.numbered.resize(self.numbered.len().max(number + 1), None);
        self.numbered[number].replace(values).is_none() && !self.others.contains_key(name)
    }

    /// A mark to which [`Self::forget_since`] goes back.
    pub fn mark(&self) -> usize {
        self.defined.len()
    }

    pub fn forget_since(&mut self, mark: usize) {
        if mark == 0 {
            *self = Self::default();
        }
        for name in self.defined.drain(mark..) {
            if number(name).and_then(|number| self.numbered.get_mut(number)?.take()).is_none() {
                self.others.remove(name);
            }
        }
    }
}
