//! A sort whose comparator only compares keys becomes a sort of unsigned integers, with no comparator.
//!
//! ```text
//! before   argsort(x) by |a, b| f(a) < f(b)
//! after    argsort(unsigned_key(f(x)))
//! ```
//!
//! The integers are in the same order as the keys, and the sort is stable, so the positions are the same. A comparator
//! that meets NaN is no order at all, and then any permutation is right. Several keys are sorted one after another, from
//! the last, which gives their lexicographic order.

use crate::graph::Value;
use crate::lower::order::{take, unsigned_key};
use crate::plan::{ExprId, ExprKind, Function, Op, Scalar};
use crate::rewrite::Rewrite;

/// Which of the two elements under comparison an expression looks at.
const FIRST: u8 = 1;
const SECOND: u8 = 2;

/// What elements are compared by.
#[derive(Clone, Copy)]
pub struct Key<'g> {
    pub value: Value<'g>,
    pub is_descending: bool,
}

/// The keys to sort by, first to last, if the comparator is `key(a) < key(b)` or the reverse, perhaps followed by
/// `or (key(a) == key(b) and …)` with more of the same.
pub fn find<'g>(comparator: &Function, parts: &[Value<'g>]) -> Option<Vec<Key<'g>>> {
    if !parts[0].graph.allows(Rewrite::SortKeys) {
        return None;
    }
    let mut sides: Vec<u8> = Vec::new();
    for expr in &comparator.exprs {
        sides.push(match expr.kind {
            ExprKind::Parameter(index) => [FIRST, SECOND][index % 2],
            ref kind => kind.operands().iter().fold(0, |side, operand| side | sides[operand.index()]),
        });
    }
    let operands = |id: ExprId, wanted: Op| match &comparator.exprs[id.index()].kind {
        ExprKind::Apply(op, operands) if *op == wanted => Some([operands[0], operands[1]]),
        _ => None,
    };
    let mut compared = Vec::new();
    let mut rest = comparator.results[0];
    while let Some([less, tie]) = operands(rest, Op::Or) {
        let [a, b] = operands(less, Op::Lt)?;
        let [equal, next] = operands(tie, Op::And)?;
        operands(equal, Op::Eq).filter(|&pair| pair == [a, b] || pair == [b, a])?;
        compared.extend([a, b]);
        rest = next;
    }
    compared.extend(operands(rest, Op::Lt)?);

    // Equal expressions are shared, so two sides are one function if they give one node for the same elements.
    let both = Function { exprs: comparator.exprs.clone(), results: compared.clone() };
    let values = Value::call(&both, &parts.iter().flat_map(|&part| [part; 2]).collect::<Vec<_>>());
    let key = |(ids, pair): (&[ExprId], &[Value<'g>])| match [sides[ids[0].index()], sides[ids[1].index()]] {
        [FIRST, SECOND] if pair[0].is(pair[1]) => Some(Key { value: pair[0], is_descending: false }),
        [SECOND, FIRST] if pair[0].is(pair[1]) => Some(Key { value: pair[0], is_descending: true }),
        _ => None,
    };
    compared.chunks(2).zip(values.chunks(2)).map(key).collect()
}

/// The first `keep` positions of a stable sort by each key in turn, from the last. Two narrow keys share a pass.
pub fn argsort<'g>(keys: &[Key<'g>], keep: usize) -> Value<'g> {
    let ascending = |key: &Key<'g>| if key.is_descending { !unsigned_key(key.value) } else { unsigned_key(key.value) };
    let mut keys: Vec<_> = keys.iter().map(ascending).collect();
    let length = keys[0].dims()[keys[0].rank() - 1];
    let mut positions = None;
    while let Some(mut key) = keys.pop() {
        if let Some(earlier) = keys.pop_if(|earlier| [earlier.scalar(), key.scalar()] == [Scalar::U32; 2]) {
            key = (earlier.convert(Scalar::U64) << 32) | key.convert(Scalar::U64);
        }
        let key = positions.map_or(key, |positions| take(key, positions));
        let order = Value::argsort(&[key], None, if keys.is_empty() { keep } else { length });
        positions = Some(positions.map_or(order, |positions| take(positions, order)));
    }
    positions.expect("a key")
}
