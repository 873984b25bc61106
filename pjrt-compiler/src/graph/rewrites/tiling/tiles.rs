//! Whether a region is worth a loop, and how large its tiles are.

use super::cut::{self, Cut};
use super::region::{Region, Source};
use super::sizes::Sizes;
use crate::graph::dims::{gcd, size_of};
use crate::graph::node::{CompoundKind, Kind, NodeId};

/// An array is large if it would fill this many tiles.
pub const FEWEST_TILES: usize = 4;

/// How many times as large as any input or output of the loop its largest temporary must be.
const LEAST_SAVING: usize = 2;
const LEAST_SAVING_TO_RECOMPUTE: usize = 16;
/// The bytes of a tile's temporaries, for each byte that every tile reads or adds to again.
const BYTES_PER_REPEATED_BYTE: f64 = 2.0;
/// A tile should have this many rows for threads to share, and this many to repay packing a matmul's other operand.
const PARALLEL_ROWS: usize = 64;
const MATMUL_ROWS: usize = 128;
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
    pub fn of(sizes: &Sizes, region: &Region, tile_bytes: usize) -> Option<Self> {
        let traffic = Traffic::of(sizes, region);
        let saving = if region.recomputes { LEAST_SAVING_TO_RECOMPUTE } else { LEAST_SAVING };
        if traffic.largest_temporary < sizes.large_bytes || traffic.largest_temporary / saving < traffic.largest_whole {
            return None;
        }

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
            units = gcd(units, cut::extent(sizes.graph, id, cut));
            if matches!(source, Source::Computed(..)) {
                fraction = fraction.max(least_fraction(sizes, id, cut));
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
        let length = (least..2 * least).take(1 << 16).find(divides).filter(|&length| length < units).unwrap_or(least);
        Some(Self { units, length, bytes: traffic.largest_temporary / units * length })
    }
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
    let side = cut::extent(sizes.graph, id, cut);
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
            wanted(MATMUL_ROWS, rows).max(2.0 / rows as f64)
        }
        (Kind::Compound(index), _) => {
            let input = &graph[node.operands[0]];
            match sizes.program.compounds[*index].kind {
                CompoundKind::Scan { extents: [outer, _, inner], .. } => wanted(PARALLEL_ROWS, outer * inner),
                CompoundKind::Argsort { .. } => wanted(PARALLEL_ROWS, size_of(&input.dims[..input.dims.len() - 1])),
                _ => 0.0,
            }
        }
        _ => 0.0,
    }
}
