//! Collectives, as exchanges of bytes with kernels around them.
//!
//! A reduction brings the operands together and folds them in the order of the group. So it takes any body and any
//! element type, and every device gets the same bits in every run.

use std::collections::BTreeMap;
use std::sync::Arc;

use pjrt_core::{ElementType, Error, Result, Shape};
use pjrt_stablehlo::ir::{Collective, CollectiveKind as Kind, Grid};

use super::tensor::{self, Tensor};
use crate::graph::{Builder, Coordinate, Dims, Value};
use crate::plan::{self, EffectKind, Pattern, Scalar};

/// From this size on, each device reduces only a share of an `all_reduce`, which is worth a second exchange.
const SHARED_REDUCTION_BYTES: usize = 64 << 10;

/// The graph of what each of these devices runs.
#[derive(Clone, Copy)]
pub struct Devices<'g> {
    pub graph: &'g Builder,
    pub grid: Grid,
}

/// The region of a collective that reduces.
pub struct Reducer<'a, 'g> {
    pub is_sum: bool,
    pub combine: &'a mut Combine<'a, 'g>,
}

/// Applies the region to each pair of elements of two arrays of the given shape.
type Combine<'a, 'g> = dyn FnMut(&[Tensor<'g>], &Shape) -> Result<Tensor<'g>> + 'a;

impl<'g> Devices<'g> {
    pub fn lower(
        self,
        collective: &Collective,
        operands: &[Tensor<'g>],
        results: &[&Shape],
        mut reducer: Reducer<'_, 'g>,
    ) -> Result<Vec<Tensor<'g>>> {
        let Self { graph, grid } = self;
        let kind = collective.kind;
        // The two ends of a transfer meet under one name.
        let name = if kind == Kind::Recv { "send" } else { kind.name().trim_start_matches("stablehlo.") };
        let groups =
            Groups { graph, grid, name, channel: collective.channel, groups: collective.process_groups(grid)? };
        if matches!(kind, Kind::Send | Kind::Recv) {
            return groups.transfer(kind, operands, results);
        }
        let mut lowered = Vec::new();
        for (i, &result) in results.iter().enumerate() {
            // The roots follow the other operands, if they come from data.
            let root = operands.get(results.len()).map(|roots| roots.re.pick(0, i));
            lowered.push(groups.lower(kind, operands[i], root, result, &mut reducer)?);
        }
        Ok(lowered)
    }
}

impl<'g> Reducer<'_, 'g> {
    /// Combines the pieces along the first dimension in order, with a region that works in `element`.
    fn fold(&mut self, pieces: Tensor<'g>, element: ElementType) -> Result<Tensor<'g>> {
        let shape = Shape::new(element, &pieces.dims()[1..])?;
        let piece = |i| pieces.map(|part| part.pick(0, i)).convert(element);
        let mut rest = 1..pieces.dims()[0];
        // As in any other reduction, a sum of half-precision floats is rounded only once.
        if matches!(element, ElementType::F16 | ElementType::BF16) && self.is_sum {
            let wide = |i| piece(i).convert(ElementType::F32).re;
            return Ok(Tensor::real(ElementType::F32, rest.fold(wide(0), |sum, i| sum + wide(i))).convert(element));
        }
        rest.try_fold(piece(0), |total, i| (self.combine)(&[total, piece(i)], &shape))
    }
}

/// The process groups of one op, or its pairs.
struct Groups<'g> {
    graph: &'g Builder,
    grid: Grid,
    name: &'static str,
    channel: u64,
    groups: Vec<Vec<usize>>,
}

impl<'g> Groups<'g> {
    /// One result of a collective other than `send` and `recv`.
    fn lower(
        &self,
        kind: Kind,
        x: Tensor<'g>,
        root: Option<Value<'g>>,
        result: &Shape,
        reducer: &mut Reducer<'_, 'g>,
    ) -> Result<Tensor<'g>> {
        let mut fold = |pieces| reducer.fold(pieces, result.element());
        match kind {
            Kind::AllGather { dimension } => {
                self.check_ratio(dimension, x.dims()[dimension], result.dims()[dimension])?;
                Ok(x.map(|part| merge_first(self.exchange(Pattern::Gather, part), dimension)))
            }
            Kind::ReduceScatter { dimension } => {
                self.check_ratio(dimension, result.dims()[dimension], x.dims()[dimension])?;
                fold(x.map(|part| self.all_to_all(part, dimension)))
            }
            Kind::AllToAll { split_dimension, concat_dimension, split_count } => {
                self.check_ratio(split_dimension, 1, split_count)?;
                Ok(x.map(|part| merge_first(self.all_to_all(part, split_dimension), concat_dimension)))
            }
            Kind::AllReduce => self.by_size(|groups| groups.all_reduce(x, &mut fold)),
            Kind::Reduce { .. } => self.by_size(|groups| {
                let total = fold(x.map(|part| groups.exchange(Pattern::Gather, part)))?;
                let root = groups.clamped(root);
                Ok(select(groups.position().eq(root), total, Tensor::zero(self.graph, result)))
            }),
            Kind::Broadcast { has_dynamic_root: true } => {
                let root = self.clamped(root);
                Ok(x.map(|part| row(self.exchange(Pattern::Gather, part), root)))
            }
            Kind::Broadcast { has_dynamic_root: false } => {
                let pairs = self.groups.iter().flat_map(|group| group.iter().map(|&target| vec![group[0], target]));
                let pairs = Self { groups: pairs.collect(), ..*self };
                Ok(x.map(|part| pairs.exchange(Pattern::Pairs, part)))
            }
            Kind::Permute => Ok(x.map(|part| self.exchange(Pattern::Pairs, part))),
            Kind::Send | Kind::Recv => unreachable!("these have no result for each operand"),
        }
    }

    /// The results of a `send` or a `recv` between devices.
    fn transfer(&self, kind: Kind, operands: &[Tensor<'g>], results: &[&Shape]) -> Result<Vec<Tensor<'g>>> {
        if self.groups.is_empty() {
            return Err(Error::invalid_argument("a transfer between devices needs `source_target_pairs`"));
        }
        if kind == Kind::Send {
            for part in tensor::parts(operands) {
                self.exchange(Pattern::Send, part);
            }
        }
        let receive = |shape: &&Shape| Tensor::zero(self.graph, shape).map(|part| self.exchange(Pattern::Recv, part));
        let arrays = &results[..results.len() - 1];
        Ok(arrays.iter().map(receive).chain([Tensor::token(self.graph)]).collect())
    }

    fn length(&self) -> usize {
        self.groups[0].len()
    }

    fn check_ratio(&self, dimension: usize, part: usize, whole: usize) -> Result<()> {
        let count = self.length();
        if part.checked_mul(count) == Some(whole) {
            return Ok(());
        }
        Err(Error::invalid_argument(format!(
            "a group has {count} devices, but along dimension {dimension} the whole is to a part as {whole} to {part}"
        )))
    }

    /// What this device receives for `value`. Of a receive's `value` only the type counts.
    fn exchange(&self, pattern: Pattern, value: Value<'g>) -> Value<'g> {
        let (scalar, mut dims) = (value.scalar(), value.dims());
        if pattern == Pattern::Gather {
            dims.insert(0, self.length());
        }
        let keeps_own = |group: &Vec<usize>| group.iter().all(|&rank| rank == group[0]);
        let is_local = !matches!(pattern, Pattern::Send | Pattern::Recv) && self.groups.iter().all(keeps_own);
        if dims.contains(&0) || self.groups.is_empty() {
            return self.graph.splat(scalar, 0, &dims);
        }
        if is_local && self.groups.len() == self.grid.size() {
            return value.reshape(&dims);
        }
        let pieces = if pattern == Pattern::Transpose { self.length() } else { 1 };
        let bytes = (value.size() / pieces).saturating_mul(scalar.bytes());
        let step =
            plan::Collective { name: self.name, channel: self.channel, pattern, groups: self.groups.clone(), bytes };
        let inputs = if pattern == Pattern::Recv { &[][..] } else { &[value] };
        let outputs = if pattern == Pattern::Send { Vec::new() } else { vec![(scalar, dims)] };
        self.graph.effect(EffectKind::Collective(Arc::new(step)), inputs, outputs).pop().unwrap_or(value)
    }

    /// Cuts a dimension into a piece for each member, and stacks the pieces that the members have for this one.
    fn all_to_all(&self, value: Value<'g>, dimension: usize) -> Value<'g> {
        let mut dims = value.dims();
        dims[dimension] /= self.length();
        dims.insert(dimension, self.length());
        let mut order: Dims = (0..dims.len()).collect();
        order[..=dimension].rotate_right(1);
        self.exchange(Pattern::Transpose, value.reshape(&dims).transpose(&order))
    }

    fn all_reduce(&self, x: Tensor<'g>, mut fold: impl FnMut(Tensor<'g>) -> Result<Tensor<'g>>) -> Result<Tensor<'g>> {
        let (count, members) = (x.re.size(), self.length());
        if count.saturating_mul(x.re.scalar().bytes()) < SHARED_REDUCTION_BYTES || members == 1 {
            return fold(x.map(|part| self.exchange(Pattern::Gather, part)));
        }
        // Cutting the first dimension lets the producer and the consumer fuse as they would without the reduction.
        let is_even = x.dims()[0].is_multiple_of(members);
        let even = x.map(|part| match is_even {
            true => part,
            false => {
                let zero = self.graph.splat(part.scalar(), 0, &[]);
                part.reshape(&[count]).pad(zero, &[count.next_multiple_of(members)], &[0], &[1])
            }
        });
        Ok(fold(even.map(|part| self.all_to_all(part, 0)))?.map(|share| {
            let total = merge_first(self.exchange(Pattern::Gather, share), 0);
            if is_even { total } else { total.slice(0, 0, count).reshape(&x.dims()) }
        }))
    }

    /// Lowers the groups of each size on their own, since the pieces of an exchange have one shape.
    fn by_size(&self, mut lower: impl FnMut(&Self) -> Result<Tensor<'g>>) -> Result<Tensor<'g>> {
        let mut sized = BTreeMap::<usize, Vec<_>>::new();
        for group in &self.groups {
            sized.entry(group.len()).or_default().push(group.clone());
        }
        let mut joined = None;
        for alike in sized.into_values().map(|groups| Self { groups, ..*self }) {
            let own = lower(&alike)?;
            joined = Some(joined.map_or(own, |others| select(alike.position().lt(0), others, own)));
        }
        Ok(joined.expect("there is a group"))
    }

    /// This device's place in its group, or -1.
    fn position(&self) -> Value<'g> {
        let mut positions = vec![-1; self.grid.size()];
        self.groups.iter().flat_map(|group| group.iter().zip(0_i32..)).for_each(|(&rank, at)| positions[rank] = at);
        let table = positions.iter().flat_map(|position| position.to_le_bytes()).collect();
        let [replica, partition] = [0, 1].map(|i| self.graph.ids().pick(0, i).convert(Scalar::I32));
        let rank = replica * self.grid.partitions as i64 + partition;
        row(self.graph.table(Scalar::I32, table, &[positions.len()]), rank)
    }

    /// The place of the root, which is the first unless it is given.
    fn clamped(&self, root: Option<Value<'g>>) -> Value<'g> {
        root.map_or_else(|| self.graph.splat(Scalar::I32, 0, &[]), |root| root.max(0).min(self.length() as i64 - 1))
    }
}

/// Joins the pieces along the first dimension along `dimension` of each.
fn merge_first(pieces: Value<'_>, dimension: usize) -> Value<'_> {
    let mut dims = pieces.dims();
    let count = dims.remove(0);
    dims[dimension] *= count;
    let mut order: Dims = (0..pieces.rank()).collect();
    order[..=dimension].rotate_left(1);
    pieces.transpose(&order).reshape(&dims)
}

/// The piece at a position in the first dimension, which must be in bounds.
fn row<'g>(pieces: Value<'g>, position: Value<'g>) -> Value<'g> {
    let dims = &pieces.dims()[1..];
    let map = std::iter::once(Coordinate::constant(0)).chain((0..dims.len()).map(Coordinate::axis)).collect();
    pieces.view_at(dims, map, &[(0, position)])
}

fn select<'g>(condition: Value<'g>, yes: Tensor<'g>, no: Tensor<'g>) -> Tensor<'g> {
    yes.zip(no, |yes, no| condition.spread(&yes.dims()).select(yes, no))
}
