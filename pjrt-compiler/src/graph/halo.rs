//! Small rotations of a grid, as views of one copy of it that has a *halo*: a rim of the elements from its far sides.
//!
//! A stencil with periodic borders rotates its grid in every direction. All of those then share the one copy.

use super::{Dims, IndexMap, Kind, Value};

const WIDEST: usize = 2;
/// A shorter dimension gets no halo, and neither does a smaller array.
const SHORTEST: usize = 16;
const FEWEST_ELEMENTS: usize = 4096;
const MOST_SEARCHED: usize = 64;

impl<'g> Value<'g> {
    /// The concatenation of `self` and `rest`, if it only rotates an array a little.
    pub(super) fn rotation(self, rest: Self, dimension: usize) -> Option<Self> {
        let ((source, starts), (other, other_starts)) = (self.as_box()?, rest.as_box()?);
        let (mut dims, moved) = (self.dims(), rest.dims()[dimension]);
        dims[dimension] += moved;
        let mut first = starts.clone();
        first[dimension] = starts[dimension].checked_sub(moved)?;
        let length = dims[dimension];
        let width = moved.min(length - moved);
        if !source.is(other) || other_starts != first || width > WIDEST || length < SHORTEST {
            return None;
        }
        let known =
            self.graph.state.borrow().halos.iter().rev().take(MOST_SEARCHED).find_map(|&(grid, padded, own)| {
                (padded == source.id || (grid == source.id && own >= width)).then_some((grid, padded, own))
            });
        let grid = known.map_or(source, |known| self.graph.value(known.0));
        let rim = known.map_or(width, |known| known.2);
        if grid.is(source) {
            first.iter_mut().zip(grid.rims(rim)).for_each(|(first, rim)| *first += rim);
        }
        let is_whole = length == grid.dims()[dimension] && first[dimension] == rim && rim >= width;
        if !is_whole || grid.size() < FEWEST_ELEMENTS || super::size_of(&dims) < grid.size() {
            return None;
        }
        first[dimension] = if moved == width { rim + width } else { rim - width };
        let padded = known.map_or_else(|| grid.with_halo(rim), |known| self.graph.value(known.1));
        Some(padded.view(&dims, offset_by(&first)))
    }

    /// The array that this is a plain slice of, and where it starts.
    fn as_box(self) -> Option<(Self, Dims)> {
        let Kind::View(map) = self.kind() else { return None };
        let starts: Dims = map.0.iter().map(|coordinate| coordinate.offset as usize).collect();
        (starts.len() == self.rank() && map == offset_by(&starts).without_unit_axes(&self.dims()))
            .then(|| (self.operand(0), starts))
    }

    fn rims(self, width: usize) -> Dims {
        self.dims().iter().map(|&dim| if dim < SHORTEST { 0 } else { width }).collect()
    }

    fn with_halo(self, width: usize) -> Self {
        let (mut filled, mut starts) = (self.dims(), self.rims(width));
        let dims: Dims = filled.iter().zip(&starts).map(|(dim, rim)| dim + 2 * rim).collect();
        let mut padded = self.graph.add(Kind::Uninit, &[], self.scalar(), &dims).update(self, offset_by(&starts), &[]);
        for d in (0..dims.len()).rev().filter(|&d| dims[d] > self.dims()[d]) {
            let length = std::mem::replace(&mut filled[d], width);
            let mut at = |start: usize| {
                starts[d] = start;
                offset_by(&starts)
            };
            // Both sides are read before either is written, so that no older version of the array is needed later.
            let [low, high] = [length, width].map(|start| padded.view(&filled, at(start)));
            padded = padded.update(low, at(0), &[]).update(high, at(width + length), &[]);
            (filled[d], starts[d]) = (dims[d], 0);
        }
        // Views look through updates, but not through this.
        let padded = self.graph.add(Kind::Reshape, &[padded], self.scalar(), &dims);
        self.graph.state.borrow_mut().halos.push((self.id, padded.id, width));
        padded
    }
}

pub(super) fn offset_by(starts: &[usize]) -> IndexMap {
    let mut map = IndexMap::identity(starts.len());
    map.0.iter_mut().zip(starts).for_each(|(coordinate, &start)| coordinate.offset = start as i64);
    map
}
