//! A thin matmul whose large operand is computed from fewer bytes, as quantised weights are, is one fused kernel.
//!
//! ```text
//! before   w = kernel bf16(bytes) × scales;  y = matmul(x, w)
//! after    y[i, j] = reduce add over k of x[i, k] × (bf16(bytes[k, j]) × scales[j])
//! ```
//!
//! The operand's own ops are built again over the whole iteration space, so the terms keep their bits. Each new node has
//! one reader and is as large as that space, so neither fusion nor a loop will store it.

use rustc_hash::FxHashMap;

use super::thin::Thin;
use crate::graph::builder::Value;
use crate::graph::dims::Dims;
use crate::graph::index::{IndexMap, dense_strides};
use crate::graph::matmul::Groups;
use crate::graph::node::{Kind, NodeId};
use crate::plan::Op;

/// Enough to decode an 8-bit float and scale it.
const MOST_NODES: usize = 64;
/// An array with this fraction of the operand's elements, such as its scales, may as well be stored.
const SMALL_FRACTION: usize = 8;
/// One for packed numbers, and one for scales that groups of rows share.
const MOST_SPLITS: usize = 2;

/// Why an operand was not rebuilt.
enum Obstacle {
    /// A reshape can be passed only if this axis is two, of which the second has `minor` elements.
    Split {
        axis: usize,
        minor: usize,
    },
    TooComplex,
}

struct Rebuilder<'g> {
    operand: Value<'g>,
    /// Those of the iteration space.
    dims: Dims,
    done: FxHashMap<(NodeId, IndexMap), Value<'g>>,
    /// Whether the operand would take more memory than an array that it is made of.
    is_wider: bool,
}

impl Value<'_> {
    /// `None` if the matmul is not thin, or its large operand is not of this kind.
    pub(in crate::graph) fn widening_matmul(self, other: Self, groups: &Groups) -> Option<Self> {
        let Thin { mut large, mut small, .. } = Thin::of(self, other, groups).filter(|thin| thin.suits_a_kernel())?;
        let mut dims = groups.dims.clone();
        let mut kept = groups.kept;
        for _ in 0..=MOST_SPLITS {
            let mut rebuilder =
                Rebuilder { operand: large, dims: dims.clone(), done: FxHashMap::default(), is_wider: false };
            match rebuilder.at(large, IndexMap::identity(dims.len()).without_unit_axes(&large.dims())) {
                Ok(rebuilt) if rebuilder.is_wider => {
                    let [lhs, rhs] = [rebuilt, small].map(|operand| operand.convert(self.scalar().wide()));
                    // A sum starts from +0, so it is never -0.
                    let sums = (lhs * rhs).reduce(Op::Add, kept).binary(Op::Add, 0);
                    return Some(sums.reshape(&groups.dims[..groups.kept]));
                }
                Err(Obstacle::Split { axis, minor }) => {
                    [large, small] =
                        [large, small].map(|operand| operand.reshape(&split(&operand.dims(), axis, minor)));
                    dims = split(&dims, axis, minor);
                    kept += usize::from(axis < kept);
                }
                _ => return None,
            }
        }
        None
    }
}

fn split(dims: &[usize], axis: usize, minor: usize) -> Dims {
    let parts = if dims[axis] == 1 { [1, 1] } else { [dims[axis] / minor, minor] };
    dims[..axis].iter().chain(&parts).chain(&dims[axis + 1..]).copied().collect()
}

impl<'g> Rebuilder<'g> {
    /// The elements of `value` that `map` names for each point of the iteration space.
    fn at(&mut self, value: Value<'g>, map: IndexMap) -> Result<Value<'g>, Obstacle> {
        let key = (value.id, map.clone());
        if let Some(&known) = self.done.get(&key) {
            return Ok(known);
        }
        // A node counts from the start, so that the recursion is bounded too.
        self.done.insert(key.clone(), value);
        if self.done.len() > MOST_NODES {
            return Err(Obstacle::TooComplex);
        }
        let is_large = value.size() > self.operand.size() / SMALL_FRACTION;
        let rebuilt = match value.kind() {
            Kind::View(inner) if inner.is_static() => self.at(value.operand(0), inner.after(&map, |start| start))?,
            Kind::Apply(op) if is_large => {
                let operands = value.operands().into_iter().map(|operand| self.at(operand, map.clone()));
                Value::apply(op, value.scalar(), &operands.collect::<Result<Vec<_>, _>>()?)
            }
            Kind::Reshape if is_large && is_computed(value) => self.under_reshape(value, &map)?,
            kind => {
                let is_stored = is_large && !matches!(kind, Kind::Splat(_) | Kind::Iota(_));
                self.is_wider |= is_stored && value.node().bytes() < self.operand.node().bytes();
                value.view(&self.dims, map)
            }
        };
        self.done.insert(key, rebuilt);
        Ok(rebuilt)
    }

    fn under_reshape(&mut self, reshaped: Value<'g>, map: &IndexMap) -> Result<Value<'g>, Obstacle> {
        let source = reshaped.operand(0);
        let linear = map.linear(&reshaped.dims());
        if let Some(map) = IndexMap::from_linear(&linear, &source.dims(), &self.dims) {
            return self.at(source, map);
        }
        for &(axis, step) in &linear.axes {
            for stride in dense_strides(&source.dims()) {
                let minor = (stride / step).max(0) as usize;
                if stride % step == 0 && 1 < minor && minor < self.dims[axis] && self.dims[axis].is_multiple_of(minor) {
                    return Err(Obstacle::Split { axis, minor });
                }
            }
        }
        Err(Obstacle::TooComplex)
    }
}

/// Whether a kernel would have to store what lies under a reshape.
fn is_computed(reshaped: Value) -> bool {
    let source = reshaped.operand(0);
    let is_moved = matches!(source.kind(), Kind::View(map) if map.is_static());
    source.scalar() == reshaped.scalar() && (is_moved || matches!(source.kind(), Kind::Apply(_)))
}
