//! Whether a region is worth a loop, and how large its tiles are.

use super::cut::{self, Cut, Part};
use super::region::{Region, Source};
use super::sizes::{FEWEST_TILES, Sizes};
use crate::config::Config;
use crate::graph::dims::{gcd, size_of};
use crate::graph::node::{CompoundKind, Kind, NodeId};
use crate::plan::LibraryOp;

/// Tiles grow towards their full size rather than be more than this many.
const MOST_SMALL_TILES: usize = 128;

/// How many times as large as any input or output of the loop its largest temporary must be.
const LEAST_SAVING: usize = 2;
const LEAST_SAVING_FOR_SMALL_MATMULS: usize = 8;
const LEAST_SAVING_TO_RECOMPUTE: usize = 16;
/// The bytes of a tile's temporaries, for each byte that every tile reads or adds to again.
const BYTES_PER_REPEATED_BYTE: f64 = 2.0;
/// A tile should have this many rows for threads to share. They also repay packing a matmul's other operand.
const PARALLEL_ROWS: usize = 64;
/// The neighbouring elements that a tile should have of each row, to fill vectors and cache lines.
const SHORTEST_RUN: usize = 32;
/// A matmul is quickest with sides that are multiples of this.
const ALIGNED_SIDE: usize = 16;
/// With this many units, a tile can have nearly any size.
const ENOUGH_UNITS: usize = 256;

#[derive(Clone, Copy)]
pub struct Tiles {
    /// The number of equal units that every cut dimension consists of.
    pub units: usize,
    /// The units in a tile. The last tile also takes those that are left over.
    pub length: usize,
    /// Of the largest temporary in a tile.
    pub bytes: usize,
}

impl Tiles {
    pub fn of(sizes: &Sizes, region: &Region, config: &Config) -> Option<Self> {
        let traffic = Traffic::of(sizes, region);
        let is_huge = sizes.is_huge(traffic.largest_temporary);
        let has_matmul = region.parts.iter().any(|(&(id, _), source)| {
            matches!((&sizes.graph[id].kind, source), (Kind::Matmul { .. }, Source::Computed(..)))
        });
        let saving = if region.recomputes {
            LEAST_SAVING_TO_RECOMPUTE
        } else if has_matmul && !is_huge {
            LEAST_SAVING_FOR_SMALL_MATMULS
        } else {
            LEAST_SAVING
        };
        if traffic.largest_temporary < sizes.large_bytes || traffic.largest_temporary / saving < traffic.largest_whole {
            return None;
        }

        let tile_bytes = (sizes.large_bytes / FEWEST_TILES).max(traffic.largest_temporary / MOST_SMALL_TILES);
        let tile_bytes = tile_bytes.min(sizes.tile_bytes);
        let mut units = 0;
        let mut fraction = f64::max(
            tile_bytes as f64 / traffic.largest_temporary as f64,
            BYTES_PER_REPEATED_BYTE * traffic.repeated / traffic.temporaries,
        );
        for (&(id, dimension), source) in &region.parts {
            let cut = match source {
                Source::Computed(Some(cut), _) => *cut,
                _ if dimension.is_none() => continue,
                _ => Cut::Along(dimension?),
            };
            units = gcd(units, cut::extent(sizes.graph, sizes.program, id, cut));
            if matches!(source, Source::Computed(..)) {
                fraction = fraction.max(least_fraction(sizes, id, cut));
            }
            if let Cut::Along(d) = cut
                && !is_huge
                && sizes.is_stored(id)
                && size_of(&sizes.graph[id].dims[..d]) > 1
            {
                fraction = fraction.max(SHORTEST_RUN as f64 / size_of(&sizes.graph[id].dims[d..]) as f64);
            }
        }
        for (&(id, _), source) in &region.parts {
            if let Source::Computed(Some(cut), _) = source {
                units = aligned_units(sizes, id, *cut, units);
            }
        }
        let least = ((fraction * units as f64).ceil() as usize).max(1);
        if least > units / 2 {
            return None;
        }
        // A tile of another length would need code of its own.
        let divides = |length: &usize| units.is_multiple_of(*length);
        let length = (least..=least + least / 2).take(1 << 16).find(divides).unwrap_or(units / (units / least));
        let is_taken = |&(id, dimension): &Part| match dimension.and(library_op(sizes, id)) {
            Some(op) => [length, length + units % length].iter().all(|length| {
                op.lines().is_some_and(|all| config.target.takes_library_op(&op.with_lines(all / units * length)))
            }),
            None => true,
        };
        let bytes = traffic.largest_temporary / units * length;
        region.parts.keys().all(is_taken).then_some(Self { units, length, bytes })
    }
}

fn library_op<'a>(sizes: &Sizes<'a>, id: NodeId) -> Option<&'a LibraryOp> {
    let Kind::Compound(index) = sizes.graph[id].kind else { return None };
    let CompoundKind::Library(op) = &sizes.program.compounds[index].kind else { return None };
    Some(op)
}

/// A region's arrays, in bytes.
#[derive(Default)]
struct Traffic {
    largest_temporary: usize,
    temporaries: f64,
    /// Among its inputs and outputs.
    largest_whole: usize,
    /// What each tile reads or writes whole.
    repeated: f64,
}

impl Traffic {
    fn of(sizes: &Sizes, region: &Region) -> Self {
        let graph = sizes.graph;
        let mut traffic = Self::default();
        for (&(id, _), source) in &region.parts {
            let bytes = graph[id].bytes();
            let is_output = region.outputs.binary_search_by_key(&id, |output| output.0).is_ok();
            if is_output || matches!(source, Source::Captured) {
                traffic.largest_whole = traffic.largest_whole.max(bytes);
            }
            let Source::Computed(Some(cut), operands) = source else { continue };
            if matches!(cut, Cut::Along(_)) && sizes.is_stored(id) && !is_output {
                traffic.largest_temporary = traffic.largest_temporary.max(bytes);
                traffic.temporaries += bytes as f64;
            }
            let repeated = match (&graph[id].kind, *cut) {
                (Kind::Matmul { .. } | Kind::Reduce(_), Cut::Total(_)) => Some(id),
                (Kind::Matmul { .. }, _) => operands[..2].iter().find(|part| part.1.is_none()).map(|part| part.0),
                (Kind::Compound(_), Cut::Along(_)) => {
                    operands.last().filter(|part| part.1.is_none()).map(|part| part.0)
                }
                (Kind::View(map), Cut::Along(d)) if map.is_static() => {
                    map.0.iter().all(|coordinate| coordinate.stride(d) == 0).then_some(operands[0].0)
                }
                _ => None,
            };
            traffic.repeated += repeated.map_or(0, |id| graph[id].bytes()) as f64;
        }
        traffic
    }
}

/// Fewer `units`, if that keeps a matmul's side aligned in every tile. Bytes need that, and other types gain from it.
fn aligned_units(sizes: &Sizes, id: NodeId, cut: Cut, units: usize) -> usize {
    let node = &sizes.graph[id];
    let (Kind::Matmul { .. }, Cut::Along(d) | Cut::Total(d)) = (&node.kind, cut) else { return units };
    let operands = [0, 1].map(|side| &sizes.graph[node.operands[side]]);
    let is_batch = d < node.dims.len() && operands.iter().all(|operand| operand.dims[d] > 1);
    let side = cut::extent(sizes.graph, sizes.program, id, cut);
    if is_batch || !side.is_multiple_of(ALIGNED_SIDE) {
        return units;
    }
    let aligned = gcd(units, side / ALIGNED_SIDE);
    let is_bytes = operands.iter().all(|operand| operand.scalar.bytes() == 1);
    if is_bytes || aligned >= ENOUGH_UNITS { aligned } else { units }
}

/// The least share of a node that a tile should have.
fn least_fraction(sizes: &Sizes, id: NodeId, cut: Cut) -> f64 {
    let graph = sizes.graph;
    let node = &graph[id];
    let wanted = |rows: usize, of: usize| f64::min(rows as f64 / of as f64, 1.0 / FEWEST_TILES as f64);
    match (&node.kind, cut) {
        (Kind::Reduce(_), Cut::Along(_)) => wanted(PARALLEL_ROWS, node.size()),
        // Steps need something to combine.
        (Kind::Reduce(_), Cut::Total(_)) => 2.0 / size_of(&graph[node.operands[0]].dims[node.dims.len()..]) as f64,
        (Kind::Matmul { .. }, Cut::Along(d) | Cut::Total(d)) => {
            let [lhs, rhs] = [0, 1].map(|side| &graph[node.operands[side]].dims);
            let group = |d: usize| (d < node.dims.len(), lhs[d] > 1, rhs[d] > 1);
            if group(d) == (true, true, true) {
                return 0.0;
            }
            let rows = (0..lhs.len()).filter(|&own| group(own) == group(d)).map(|own| lhs[own].max(rhs[own])).product();
            wanted(PARALLEL_ROWS, rows).max(2.0 / rows as f64)
        }
        (Kind::Compound(index), _) => {
            let input = &graph[node.operands[0]];
            match sizes.program.compounds[*index].kind {
                CompoundKind::Library(ref op) => op.lines().map_or(0.0, |lines| wanted(PARALLEL_ROWS, lines)),
                CompoundKind::Scan { extents: [outer, _, inner], .. } => wanted(PARALLEL_ROWS, outer * inner),
                CompoundKind::Argsort { .. } => wanted(PARALLEL_ROWS, size_of(&input.dims[..input.dims.len() - 1])),
                _ => 0.0,
            }
        }
        _ => 0.0,
    }
}
