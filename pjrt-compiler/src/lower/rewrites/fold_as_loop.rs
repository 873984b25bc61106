//! A reduction by a function of the program's own, with many results, runs as a loop of element-wise kernels.
//!
//! ```text
//! before   w = copy of every window of x;  y[i] = fold over j of w[i, j]
//! after    y = initial;  for each few j { y[i] = f(f(y[i], x[i + j]), x[i + j + 1])… }
//! ```
//!
//! The windows are read where they lie, and many results advance together on vectors. The elements of each are still
//! combined in order. If the function rounds, those of one iteration are combined with each other first, which keeps
//! the error small.

use crate::graph::{Coordinate, IndexMap, Value, dense_strides, size_of};
use crate::plan::{Function, Op};
use crate::rewrite::Rewrite;

/// The most elements that one iteration combines, and the most ops that it should take for them.
const MOST_UNROLLED: usize = 16;
const UNROLLED_OPS: usize = 512;
/// Fewer results do not repay starting a kernel.
const FEWEST_RESULTS: usize = 64;
/// This many neighbouring results fill a vector.
const FEWEST_COLUMNS: usize = 8;
/// A function that rounds follows the program's own order up to the first length. Beyond the second, two levels of
/// grouping would let its error grow too far.
const LONGEST_IN_ORDER: usize = 64;
const LONGEST_ROUNDED: usize = 4096;

/// Folds all dimensions of `rows` after the first `kept`, if they overlap in memory or the results are side by side.
pub fn fold<'g>(rows: &[Value<'g>], initial: &[Value<'g>], kept: usize, combine: &Function) -> Option<Vec<Value<'g>>> {
    let graph = rows[0].graph;
    let dims = rows[0].dims();
    let (results, folded) = dims.split_at(kept);
    let length = size_of(folded);
    let innermost = results.iter().rposition(|&dim| dim > 1)?;
    let has_columns = results[innermost] >= FEWEST_COLUMNS && rows[0].stride(innermost) == 1;
    // The loop needs all of its input in memory, whereas a scan can be tiled.
    let extra_steps_pay = graph.config.target.extra_steps_pay(Rewrite::FoldAsLoop, rows[0].size());
    let has_columns = has_columns && extra_steps_pay && !rows[0].may_be_tiled();
    let pays = (has_columns || rows[0].repeats_elements()) && size_of(results) >= length.max(FEWEST_RESULTS);
    if !pays || combine.rounds() && length > LONGEST_ROUNDED || !graph.allows(Rewrite::FoldAsLoop) {
        return None;
    }

    // The state may be wider than the elements.
    let widened = |parts: Vec<Value<'g>>| -> Vec<_> {
        parts.iter().zip(&combine.results).map(|(part, id)| part.convert(combine.exprs[id.index()].scalar)).collect()
    };
    let call = |earlier: Vec<Value<'g>>, later: Vec<Value<'g>>| Value::call(combine, &[earlier, later].concat());
    let advance = |state: Vec<Value<'g>>, elements: Vec<Vec<Value<'g>>>| {
        if combine.rounds() && length > LONGEST_IN_ORDER {
            elements.into_iter().reduce(call).into_iter().fold(state, call)
        } else {
            elements.into_iter().fold(state, call)
        }
    };
    let known = |position| widened(rows.iter().map(|row| row.trailing_element(kept, position)).collect());
    let unrolled = unrolled(combine, folded);
    let peeled = length % unrolled;
    let first = widened(initial.iter().map(|value| value.spread(results)).collect());
    let first = advance(first, (0..peeled).map(known).collect());
    let last = graph.counted_loop(length / unrolled, &first, |counter, state| {
        let start = counter * unrolled as i64 + peeled as i64;
        let element = |offset| widened(rows.iter().map(|&row| element(row, kept, start, offset, unrolled)).collect());
        Ok(advance(state.to_vec(), (0..unrolled).map(element).collect()))
    });
    Some(last.expect("the body cannot fail").iter().zip(rows).map(|(part, row)| part.convert(row.scalar())).collect())
}

/// The elements in one iteration. It is best if they lie in one row of the window, since they then share an address.
fn unrolled(combine: &Function, folded: &[usize]) -> usize {
    let most = (UNROLLED_OPS / combine.exprs.len()).clamp(2, MOST_UNROLLED);
    let row = folded.iter().rfind(|&&dim| dim > 1).copied().unwrap_or(1);
    (most.div_ceil(4)..=most).rev().find(|&count| count > 1 && row.is_multiple_of(count)).unwrap_or(most)
}

/// The elements at the row-major position `start + offset` of the dimensions after the first `kept`.
fn element<'g>(rows: Value<'g>, kept: usize, start: Value<'g>, offset: usize, unrolled: usize) -> Value<'g> {
    let dims = rows.dims();
    let innermost = dims.iter().rposition(|&dim| dim > 1).expect("there are elements to fold");
    let mut map = IndexMap::identity(kept);
    map.0.resize(dims.len(), Coordinate::default());
    let position = if dims[innermost].is_multiple_of(unrolled) {
        map.0[innermost].offset = offset as i64;
        start
    } else {
        start + offset as i64
    };
    let mut starts = Vec::new();
    for (d, stride) in (kept..).zip(dense_strides(&dims[kept..])) {
        if dims[d] > 1 {
            starts.push((d, (position / stride).binary(Op::Rem, dims[d] as i64)));
        }
    }
    rows.view_at(&dims[..kept], map, &starts)
}
