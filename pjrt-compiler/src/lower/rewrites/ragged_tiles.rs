//! `ragged_dot` multiplies only each group's own rows.
//!
//! ```text
//! before   for every group g:  y += select(row is in g, matmul(x, w[g]), 0)
//! after    while rows are left:  r = a tile of the current group's rows;  y[r] = matmul(x[r], w[g])
//! ```
//!
//! A matmul's shape is fixed, so the loop has a branch for each of a few lengths of tile, and takes the shortest that
//! holds the rest of the group. The tile's other rows are dropped by a selection, so no NaN or infinity leaves its group.
//! Group bounds have been clamped to the ragged dimension, and a tile starts early where it would pass the end of that.

use crate::graph::{Coordinate, Dims, IndexMap, Value, dense_strides, size_of};
use crate::lower::ragged::{Ragged, addition, zero_unless};
use crate::plan::{Op, Scalar};
use crate::rewrite::Rewrite;

const LENGTHS: [usize; 11] = [1, 2, 4, 8, 16, 32, 48, 64, 96, 128, 512];
/// A tile of this length is as efficient as any. A longer group takes several, so that they have no rows to drop.
const EFFICIENT_LENGTH: usize = 128;

/// The sums as a flat array, if the target wants this form.
pub fn product<'g>(problem: &Ragged<'g>, lhs: Value<'g>, rhs: Value<'g>) -> Option<Value<'g>> {
    let graph = lhs.graph;
    let work_per_group = size_of(&problem.dims) / problem.ends.size();
    let pays = problem.dims[0] > 1 && graph.config.target.extra_steps_pay(Rewrite::RaggedTiles, work_per_group);
    if !pays || !graph.allows(Rewrite::RaggedTiles) {
        return None;
    }
    let mut result_dims = problem.dims.clone();
    result_dims[problem.kept..].fill(1);
    if !problem.is_contracting() {
        result_dims[0] = 1;
    }
    let rows = problem.dims[problem.ragged];
    let mut lengths: Vec<usize> = LENGTHS.into_iter().filter(|&length| length < rows).collect();
    if rows <= EFFICIENT_LENGTH {
        lengths.push(rows);
    }
    let entries = problem.ends.size();
    let tiles = Tiles {
        problem,
        operands: [lhs, rhs].map(Strided::of),
        bounds: [problem.starts, problem.ends].map(|bounds| bounds.reshape(&[entries])),
        result_dims,
        lengths,
    };

    let zero = graph.splat(Scalar::I64, 0, &[]);
    let result = graph.splat(lhs.scalar().wide(), 0, &[size_of(&tiles.result_dims)]);
    let last = graph.while_loop(
        &[zero, zero, result],
        |state| Ok(state[0].lt(entries as i64)),
        |state| tiles.next(state[0], state[1], state[2]),
    );
    Some(last.expect("building a tile cannot fail")[2])
}

/// An operand as strides in a flat array, so that a matmul can read a tile of it in place.
struct Strided<'g> {
    flat: Value<'g>,
    index: Coordinate,
    dims: Dims,
}

impl<'g> Strided<'g> {
    fn of(operand: Value<'g>) -> Self {
        let (array, index) = operand.layout();
        Self { flat: array.reshape(&[array.size()]), index, dims: operand.dims() }
    }
}

struct Tiles<'p, 'g> {
    problem: &'p Ragged<'g>,
    operands: [Strided<'g>; 2],
    /// The starts and the ends, with an *entry* for each group of each list.
    bounds: [Value<'g>; 2],
    result_dims: Dims,
    /// In ascending order.
    lengths: Vec<usize>,
}

/// Where a tile lies.
struct Place<'g> {
    /// In each operand and in the result.
    starts: [Value<'g>; 3],
    /// The tile's rows that belong to the group and are not done yet.
    first: Value<'g>,
    end: Value<'g>,
}

impl<'g> Tiles<'_, 'g> {
    /// One iteration, of an entry whose first `done` rows are done. Returns the next state.
    fn next(&self, entry: Value<'g>, done: Value<'g>, result: Value<'g>) -> pjrt_core::Result<Vec<Value<'g>>> {
        let graph = entry.graph;
        let element = |bounds: Value<'g>| bounds.view_at(&[], IndexMap(vec![Coordinate::default()]), &[(0, entry)]);
        let [start, end] = self.bounds.map(element);
        let first = start + done;
        let left = end - first;

        // The last branch is for an empty group.
        let mut branch = graph.splat(Scalar::I32, self.lengths.len() as u64, &[]);
        let mut length = entry.like(0);
        let mut shorter = 0;
        for (number, &own) in self.lengths.iter().enumerate() {
            let least = if own > EFFICIENT_LENGTH { own } else { shorter + 1 };
            let suits = left.ge(least as i64);
            branch = suits.select(number as i64, branch);
            length = suits.select(own as i64, length);
            shorter = own;
        }
        let row = first.min(length.like(self.problem.dims[self.problem.ragged] as i64) - length);
        let place = Place { starts: self.starts(entry, row), first: first - row, end: end - row };
        let result = graph.case(branch, self.lengths.len() + 1, |number| {
            Ok(vec![self.lengths.get(number).map_or(result, |&length| self.with_tile(result, length, &place))])
        })?[0];

        let is_last = left.le(length);
        Ok(vec![is_last.select(entry + 1, entry), is_last.select(0, done + length), result])
    }

    fn starts(&self, entry: Value<'g>, row: Value<'g>) -> [Value<'g>; 3] {
        let mut position = vec![(self.problem.ragged, row)];
        let mut rest = entry;
        for (d, &dim) in self.problem.ends.dims().iter().enumerate().rev() {
            if dim > 1 {
                position.push((d, if d == 0 { rest } else { rest.binary(Op::Rem, dim as i64) }));
                rest = rest / dim as i64;
            }
        }
        [&self.operands[0].index, &self.operands[1].index, &self.result_index()].map(|index| {
            let moved = position.iter().filter(|&&(d, _)| index.stride(d) != 0);
            moved.fold(entry.like(0), |start, &(d, along)| start + along * index.stride(d))
        })
    }

    fn result_index(&self) -> Coordinate {
        let strides = dense_strides(&self.result_dims);
        let spanned = (0..self.problem.kept).filter(|&d| self.result_dims[d] > 1);
        spanned.fold(Coordinate::default(), |index, d| index.plus_axis(d, strides[d]))
    }

    fn with_tile(&self, result: Value<'g>, length: usize, place: &Place<'g>) -> Value<'g> {
        let Ragged { kept, ragged, options, ends, .. } = *self.problem;
        let [lhs, rhs] = [0, 1].map(|side| {
            let Strided { flat, index, dims } = &self.operands[side];
            let mut dims: Dims =
                dims.iter().zip(ends.dims()).map(|(&dim, lists)| if lists > 1 { 1 } else { dim }).collect();
            dims[ragged] = dims[ragged].min(length);
            flat.view_at(&dims, IndexMap(vec![index.clone()]), &[(0, place.starts[side])])
        });
        let is_own = self.problem.is_within(length, place.first, place.end);
        let map = IndexMap(vec![self.result_index()]);
        let start = [(0, place.starts[2])];
        let old = |sums: Value<'g>| result.view_at(&sums.dims(), map.clone(), &start);
        let piece = if self.problem.is_contracting() {
            let sums = zero_unless(is_own, lhs).matmul(zero_unless(is_own, rhs), kept, options);
            old(sums).binary(addition(sums.scalar()), sums)
        } else {
            let sums = lhs.matmul(rhs, kept, options);
            is_own.trailing_element(kept, 0).select(sums, old(sums))
        };
        result.update(piece, map, &start)
    }
}
