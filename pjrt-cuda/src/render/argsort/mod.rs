//! Sorting keys together with their positions, which break ties and so make it stable.
//!
//! Tiles are sorted in shared memory, and longer rows are then merged. If only the first few items are wanted, each
//! tile hands on just its own first few.

mod counting;
mod merge;
mod tiles;

pub(super) use counting::can_count;
use pjrt_compiler::plan::{Argsort, Function, Place, Scalar};
use pjrt_core::Result;

use super::record::{Record, inline};
use super::{Renderer, index_type};

const LONGEST_TILE: usize = 2048;
/// Shorter rows share a tile of this length.
const SHORTEST_TILE: usize = 512;
const TILE_BYTES: usize = 32 << 10;
/// Selecting from tiles pays if it shortens a row by this factor.
const LEAST_SHRINKAGE: usize = 4;

/// An [`Argsort`] of places, which may be scratch memory.
pub(super) struct Sort<'a> {
    pub keys: Vec<(Place, Scalar)>,
    pub comparator: Option<&'a Function>,
    pub positions: Place,
    pub rows: usize,
    pub length: usize,
    pub keep: usize,
}

/// Places in the network count through all rows, each padded to a power of two.
struct Network<'a> {
    sort: &'a Sort<'a>,
    /// The keys and, last, the position.
    item: Record,
    /// The name of the function that says whether its second item goes before its first.
    must_swap: String,
    /// The items of a row that are still in the running.
    length: usize,
    /// The C type of indices.
    index: &'static str,
}

impl Network<'_> {
    fn padded(&self) -> usize {
        self.length.next_power_of_two()
    }

    fn tile(&self) -> usize {
        let fitting = 1 << (TILE_BYTES / self.item.bytes()).clamp(2, LONGEST_TILE).ilog2();
        let filled = self.sort.rows.saturating_mul(self.padded()).min(SHORTEST_TILE).next_power_of_two();
        self.padded().max(filled).clamp(2, fitting)
    }

    /// The length of a row once each of its tiles has given its first `keep` items.
    fn selected_length(&self) -> usize {
        self.length / self.tile() * self.sort.keep + (self.length % self.tile()).min(self.sort.keep)
    }
}

/// Where a kernel reads or writes.
#[derive(Clone, Copy)]
enum End {
    /// The sort's own keys or positions.
    Arrays,
    /// All items, between two steps.
    Items(Place),
    /// Only the first `keep` items of each tile. The next step reads them as `Items`.
    Selected(Place),
}

impl Renderer<'_> {
    pub(super) fn order(&mut self, order: &Argsort) -> Result<()> {
        let &Argsort { rows, length, keep, .. } = order;
        let keys = order.keys.iter().map(|key| (self.place(key.buffer), key.scalar)).collect();
        let (comparator, positions) = (order.comparator.as_ref(), self.place(order.positions));
        self.sort(&Sort { keys, comparator, positions, rows, length, keep })
    }

    pub(super) fn sort(&mut self, sort: &Sort) -> Result<()> {
        let (mut network, mut input) = (self.network(sort), End::Arrays);
        while network.length > network.tile() && sort.keep * LEAST_SHRINKAGE <= network.tile() {
            let selected = self.scratch(sort.rows * network.selected_length(), network.item.bytes())?;
            self.sort_tiles(&network, [2, network.tile()], input, End::Selected(selected))?;
            (network.length, input) = (network.selected_length(), End::Items(selected));
        }
        if network.length <= network.tile() {
            return self.sort_tiles(&network, [2, network.padded()], input, End::Arrays);
        }
        let items = self.scratch(sort.rows * network.length, network.item.bytes())?;
        self.sort_tiles(&network, [2, network.tile()], input, End::Items(items))?;
        if sort.comparator.is_some() {
            self.merge_by_swaps(&network, items)
        } else {
            self.merge_by_rank(&network, items)
        }
    }

    fn network<'a>(&mut self, sort: &'a Sort) -> Network<'a> {
        let scalars = sort.keys.iter().map(|&(_, scalar)| scalar).chain([Scalar::I32]).collect();
        let item = Record::define(&mut self.source, scalars);
        let (name, position) = (&item.name, sort.keys.len());
        let (body, results) = match sort.comparator {
            None => (String::new(), vec!["a.f0 < b.f0".to_owned()]),
            Some(comparator) => {
                let pairs = item.fields("a").into_iter().zip(item.fields("b"));
                inline(comparator, &pairs.flat_map(|(a, b)| [a, b]).collect::<Vec<_>>())
            }
        };
        let function = |body| format!("HELPER bool $(const {name} a, const {name} b) {{\n{body}}}\n");
        let before = self.source.helper("before", function(format!("{body}return {};\n", results[0])));
        let must_swap = function(format!(
            "const bool stay = {before}(a, b), swap = {before}(b, a);\n\
             return stay != swap ? swap : a.f{position} > b.f{position};\n"
        ));
        let must_swap = self.source.helper("must_swap", must_swap);
        let index = index_type(sort.rows.saturating_mul(sort.length.next_power_of_two()));
        Network { sort, item, must_swap, length: sort.length, index }
    }
}
