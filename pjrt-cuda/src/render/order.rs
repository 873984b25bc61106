//! Sorting, by a bitonic network over keys and their positions.
//!
//! A network only swaps, so it gives a permutation whatever the comparator says, and breaking ties by position makes
//! it stable. In the form used here every swap moves the lesser item to the lower place. So the items that would pad
//! a row to a power of two stay at its end, and need not exist. Steps within a tile run in shared memory.

use pjrt_compiler::plan::{Function, Order, Place, Scalar};
use pjrt_core::Result;

use super::record::{Columns, Record, inline};
use super::source::Signature;
use super::{Renderer, THREADS, index_type};

const LONGEST_TILE: usize = 2048;
const TILE_BYTES: usize = 32 << 10;

/// An [`Order`] of places, which may be scratch memory.
pub(super) struct Sort<'a> {
    pub keys: Vec<(Place, Scalar)>,
    pub comparator: Option<&'a Function>,
    pub positions: Place,
    pub rows: usize,
    pub length: usize,
    pub keep: usize,
}

/// Places in the network count through all rows, each padded to `padded` items.
struct Network<'a> {
    sort: &'a Sort<'a>,
    /// The keys and, last, the position.
    item: Record,
    /// The name of the function that says whether two items must change places.
    must_swap: String,
    padded: usize,
    tile: usize,
    /// The C type of indices.
    index: &'static str,
}

/// Where a kernel over tiles reads or writes: the sort's own arrays, or items between two steps.
#[derive(Clone, Copy)]
enum End {
    Arrays,
    Items(Place),
}

impl Renderer<'_> {
    pub(super) fn order(&mut self, order: &Order) -> Result<()> {
        let &Order { rows, length, keep, .. } = order;
        let keys = order.keys.iter().map(|key| (self.place(key.buffer), key.scalar)).collect();
        let (comparator, positions) = (order.comparator.as_ref(), self.place(order.positions));
        self.sort(&Sort { keys, comparator, positions, rows, length, keep })
    }

    pub(super) fn sort(&mut self, sort: &Sort) -> Result<()> {
        let network = self.network(sort);
        let Network { padded, tile, .. } = network;
        if padded <= tile {
            return self.sort_tiles(&network, [2, padded], End::Arrays, End::Arrays);
        }
        let items = self.scratch(sort.rows * sort.length, network.item.bytes())?;
        self.sort_tiles(&network, [2, tile], End::Arrays, End::Items(items))?;
        for run in (tile.ilog2() + 1..=padded.ilog2()).map(|power| 1 << power) {
            for gap in (tile.ilog2()..usize::ilog2(run)).rev() {
                self.swap_across_tiles(&network, items, run, 1 << gap)?;
            }
            let output = if run == padded { End::Arrays } else { End::Items(items) };
            self.sort_tiles(&network, [run, run], End::Items(items), output)?;
        }
        Ok(())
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
        let padded = sort.length.next_power_of_two();
        let places = sort.rows.saturating_mul(padded);
        let fitting = 1 << (TILE_BYTES / item.bytes()).clamp(2, LONGEST_TILE).ilog2();
        let tile = places.min(fitting).next_power_of_two().max(2);
        Network { sort, item, must_swap, padded, tile, index: index_type(places) }
    }

    /// Does the steps within tiles that make sorted runs of each length from `runs[0]` to `runs[1]`.
    fn sort_tiles(&mut self, network: &Network, runs: [usize; 2], input: End, output: End) -> Result<()> {
        let &Network { sort, padded, tile, index, .. } = network;
        let (Sort { rows, length, keep, .. }, item, must_swap) = (sort, &network.item.name, &network.must_swap);
        let (threads, half) = (THREADS.min(tile / 2), tile / 2);
        let position = format!("tile[t].f{}", sort.keys.len());
        let at = format!("row * {length} + k");
        let mut signature = Signature::default();
        let load = match input {
            End::Items(items) => format!("tile[t] = {}[{at}];", signature.pointer(items, item, false)),
            End::Arrays => {
                let keys = Columns { record: &network.item, places: sort.keys.iter().map(|key| key.0).collect() };
                format!("{}\n{position} = (i32)k;", keys.load(&mut signature, &at, "tile[t]"))
            }
        };
        let store = match output {
            End::Items(items) => format!("{}[{at}] = tile[t];", signature.pointer(items, item, true)),
            End::Arrays => {
                let at = format!("row * {keep} + k");
                format!("if (k < {keep}) {}", signature.store(sort.positions, Scalar::I32, &at, &position))
            }
        };
        let for_each_item = |statements: String| {
            format!(
                "for (u32 t = threadIdx.x; t < {tile}; t += {threads}) {{\n\
                 const {index} row = (first + t) / {padded}, k = (first + t) % {padded};\n\
                 if (row >= {rows} || k >= {length}) continue;\n\
                 {statements}\n\
                 }}"
            )
        };
        let (load, store) = (for_each_item(load), for_each_item(store));
        signature.share(format!("{item} tile[{tile}]"));
        signature.number("first_run", runs[0]);
        signature.number("last_run", runs[1]);
        let body = format!(
            "const {index} first = ({index})blockIdx.x * {tile};\n\
             {load}\n\
             for (u64 run = first_run; run <= last_run; run *= 2) {{\n\
             for (u32 gap = run < {tile} ? (u32)run / 2 : {half}; gap > 0; gap /= 2) {{\n\
             const u32 partner = gap == run / 2 ? 2 * gap - 1 : gap;\n\
             __syncthreads();\n\
             for (u32 t = threadIdx.x; t < {half}; t += {threads}) {{\n\
             const u32 low = 2 * t - (t & (gap - 1)), high = low ^ partner;\n\
             if ((first + high) / {padded} >= {rows} || (first + high) % {padded} >= {length}) continue;\n\
             const {item} a = tile[low], b = tile[high];\n\
             if ({must_swap}(a, b)) tile[low] = b, tile[high] = a;\n\
             }}\n}}\n}}\n\
             __syncthreads();\n\
             {store}\n"
        );
        self.launch(signature, &body, rows.saturating_mul(padded).div_ceil(tile), threads)
    }

    /// Does one step of making runs of length `run`, between the halves of each `2 * gap` items.
    fn swap_across_tiles(&mut self, network: &Network, items: Place, run: usize, gap: usize) -> Result<()> {
        let &Network { sort: &Sort { rows, length, .. }, padded, index, .. } = network;
        let (item, must_swap, half) = (&network.item.name, &network.must_swap, padded / 2);
        let mut signature = Signature::default();
        let items = signature.pointer(items, item, true);
        signature.number("gap", gap);
        signature.number("partner", if gap == run / 2 { run - 1 } else { gap });
        let body = format!(
            "const {index} t = i % {half}, low = 2 * t - (t & ({index})(gap - 1)), high = low ^ ({index})partner;\n\
             if (high >= {length}) return;\n\
             {item}* const row = {items} + i / {half} * {length};\n\
             const {item} a = row[low], b = row[high];\n\
             if ({must_swap}(a, b)) row[low] = b, row[high] = a;\n"
        );
        self.launch_each(signature, index, rows.saturating_mul(half), &body)
    }
}
