//! An array that a counted loop fills one slice at a time, as it does the outputs of a scan, is not initialised first.
//!
//! ```text
//! before   ys = zeros;          for i in 0..n { ys[i] = f(i) }
//! after    ys = uninitialised;  for i in 0..n { ys[i] = f(i) }
//! ```
//!
//! The first contents cannot matter. The update is the loop's only use of the array, its slice is whole and dense, and
//! its index runs through `0..n` upwards or downwards without wrapping, where `n` slices are the whole array.

use super::counted_loop::counter;
use super::index_bounds::fit;
use crate::graph::builder::Value;
use crate::graph::node::{Graph, Kind, NodeId};
use crate::plan::Op;

/// Filling a smaller array takes no longer than starting to.
const LEAST_ELEMENTS: usize = 1024;
/// The most ops between a counter and the index that it gives.
const DEEPEST_INDEX: usize = 8;
/// An update's first run-time value follows its array and its piece.
const INDEX_OPERAND: usize = 2;

/// Replaces the first values of such arrays in `operands` by memory that is left as it is.
pub(in crate::graph) fn leave_blank<'g>(body: &Graph, initial: &[Value<'g>], trips: u64, operands: &mut [Value<'g>]) {
    let users = body.users();
    for (carried, (&first, &next)) in initial.iter().zip(&body.results).enumerate() {
        let (Kind::Update(map), &[old, piece, index]) = (&body[next].kind, &body[next].operands[..]) else { continue };
        let is_unread =
            body[old].kind == Kind::Parameter(carried) && users[old.index()] == 1 && users[next.index()] == 1;

        let slice = body[piece].size();
        let mut place = map.linear(&body[next].dims);
        let steps_by_slices = std::mem::take(&mut place.dynamic)[..] == [(INDEX_OPERAND, slice as i64)];
        let upwards = Some((0, 1));
        let downwards = Some((i128::from(trips) - 1, -1));
        let is_filled = steps_by_slices
            && place.covers_once(&body[piece].dims, slice)
            && (slice as u64).checked_mul(trips) == Some(first.size() as u64)
            && [upwards, downwards].contains(&progression(body, initial, trips, index, DEEPEST_INDEX));

        if is_unread && is_filled && first.size() >= LEAST_ELEMENTS {
            operands[carried] = first.graph.blank(first.scalar(), &first.dims());
        }
    }
}

/// The value that all elements of an integer have in the first iteration, and what each one adds, if it never wraps.
fn progression(body: &Graph, initial: &[Value], trips: u64, id: NodeId, depth: usize) -> Option<(i128, i128)> {
    let node = &body[id];
    let of = |operand: usize| progression(body, initial, trips, node.operands[operand], depth.checked_sub(1)?);
    let (first, step) = match node.kind {
        _ if node.scalar.is_float() => return None,
        Kind::Splat(bits) => (node.scalar.integer(bits), 0),
        Kind::Parameter(carried) => counter(body, initial, carried)?,
        Kind::View(_) | Kind::Apply(Op::Convert) => of(0)?,
        Kind::Apply(Op::Add) => of(0).zip(of(1)).map(|(a, b)| (a.0 + b.0, a.1 + b.1))?,
        Kind::Apply(Op::Sub) => of(0).zip(of(1)).map(|(a, b)| (a.0 - b.0, a.1 - b.1))?,
        _ => return None,
    };
    let last = first.checked_add(step.checked_mul(i128::from(trips) - 1)?)?;
    fit((first, last), node.scalar).map(|_| (first, step))
}
