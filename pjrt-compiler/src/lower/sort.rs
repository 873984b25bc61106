//! Sorting: find the positions in order, then gather.

use pjrt_core::{ElementType, Error, Result};
use pjrt_stablehlo::ir::Region;

use super::elementwise::total_order_key;
use super::tensor::{self, Tensor};
use super::{Frame, serial};
use crate::graph::{Coordinate, IndexMap, Value};
use crate::plan::{ExprId, ExprKind, Function, Op, Scalar};

/// Which of the two elements under comparison an expression looks at.
const FIRST: u8 = 1;
const SECOND: u8 = 2;

impl<'g> Frame<'g> {
    pub(super) fn sort(&mut self, region: &Region, inputs: &[Tensor<'g>], dimension: usize) -> Result<Vec<Tensor<'g>>> {
        let (keep, may_be_plain) = (inputs[0].dims()[dimension], !self.has_nested_regions(region));
        first(inputs, dimension, keep, may_be_plain, |pairs| Ok(self.region(region, pairs)?[0].re))
    }
}

/// The first `keep` elements along `dimension`, in the order that `precedes` gives, from two scalars per input.
/// Unless it `may_be_plain`, no time is spent on finding that it is not a scalar function.
pub fn first<'g>(
    inputs: &[Tensor<'g>],
    dimension: usize,
    keep: usize,
    may_be_plain: bool,
    mut precedes: impl FnMut(&[Tensor<'g>]) -> Result<Value<'g>>,
) -> Result<Vec<Tensor<'g>>> {
    let length = inputs[0].dims()[dimension];
    let rows: Vec<_> = inputs.iter().map(|input| input.map(|part| part.move_to_end(&[dimension]))).collect();
    let parts = tensor::parts(&rows);
    let mut compare = |one: &[Value<'g>], other: &[Value<'g>]| {
        let pairs = tensor::assemble_like(&rows, one).into_iter().zip(tensor::assemble_like(&rows, other));
        Ok(vec![precedes(&pairs.flat_map(|(a, b)| [a, b]).collect::<Vec<_>>())?])
    };
    let comparator = may_be_plain.then(|| {
        parts[0].graph.try_function(parts.iter().flat_map(|part| [part.scalar(); 2]), |pairs| {
            let side = |first| pairs.iter().copied().skip(first).step_by(2).collect::<Vec<_>>();
            compare(&side(0), &side(1))
        })
    });
    let comparator = comparator.transpose()?.flatten();
    if length <= 1 || keep == 0 || parts[0].size() == 0 {
        return Ok(inputs.iter().map(|input| input.map(|part| part.slice(dimension, 0, keep))).collect());
    }
    check_length(length)?;
    let positions = match comparator {
        Some(comparator) => match sort_keys(&comparator, &parts) {
            Some(keys) => order_by(keys, keep),
            None => Value::order(&parts, Some(comparator), keep),
        },
        None => serial::order(&parts, compare)?.slice(parts[0].rank() - 1, 0, keep),
    };
    Ok(rows.iter().map(|row| row.map(|part| take(part, positions).move_last_to(dimension))).collect())
}

pub fn top_k(input: Tensor<'_>, count: usize) -> Result<Vec<Tensor<'_>>> {
    if input.im.is_some() {
        return Err(Error::unimplemented(format!("this op is not supported for {}", input.element)));
    }
    check_length(input.dims()[input.re.rank() - 1])?;
    let key = if input.element.is_float() { total_order_key(input) } else { input.wide() };
    let positions = Value::order(&[!unsigned_key(key)], None, count);
    Ok(vec![input.map(|part| take(part, positions)), Tensor::real(ElementType::S32, positions)])
}

fn check_length(length: usize) -> Result<()> {
    match i32::try_from(length) {
        Ok(_) => Ok(()),
        Err(_) => Err(Error::unimplemented(format!("ordering {length} elements is over the limit of {}", i32::MAX))),
    }
}

/// The elements at `positions` along the last dimension.
pub fn take<'g>(rows: Value<'g>, positions: Value<'g>) -> Value<'g> {
    let last = rows.rank() - 1;
    if rows.is_iota(last) {
        return positions.convert(rows.scalar());
    }
    let map: IndexMap = (0..last).map(Coordinate::axis).chain([Coordinate::default()]).collect();
    rows.view_at(&positions.dims(), map, &[(last, positions)])
}

/// An unsigned integer in the same order as a wide value. The zeros are equal, and NaNs go to the ends.
pub fn unsigned_key(value: Value<'_>) -> Value<'_> {
    let scalar = value.scalar();
    if scalar.is_float() {
        let element = if scalar == Scalar::F32 { ElementType::F32 } else { ElementType::F64 };
        unsigned_key(total_order_key(Tensor::real(element, value + 0.0)))
    } else if scalar.is_signed() {
        value.bits() ^ (1 << (scalar.bits() - 1))
    } else if scalar == Scalar::Pred {
        value.convert(Scalar::U32)
    } else {
        value
    }
}

/// The keys to sort by, first to last, if the comparator is `key(a) < key(b)` or the reverse, perhaps followed by
/// `or (key(a) == key(b) and …)` with more of the same.
fn sort_keys<'g>(comparator: &Function, parts: &[Value<'g>]) -> Option<Vec<Value<'g>>> {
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
    let (mut compared, mut rest) = (Vec::new(), comparator.results[0]);
    while let Some([less, tie]) = operands(rest, Op::Or) {
        let ([a, b], [equal, next]) = (operands(less, Op::Lt)?, operands(tie, Op::And)?);
        operands(equal, Op::Eq).filter(|&pair| pair == [a, b] || pair == [b, a])?;
        compared.extend([a, b]);
        rest = next;
    }
    compared.extend(operands(rest, Op::Lt)?);

    // Equal expressions are shared, so two sides are one function if they give one node for the same elements.
    let both = Function { exprs: comparator.exprs.clone(), results: compared.clone() };
    let values = Value::call(&both, &parts.iter().flat_map(|&part| [part; 2]).collect::<Vec<_>>());
    let key = |(ids, pair): (&[ExprId], &[Value<'g>])| match [sides[ids[0].index()], sides[ids[1].index()]] {
        [FIRST, SECOND] if pair[0].is(pair[1]) => Some(unsigned_key(pair[0])),
        [SECOND, FIRST] if pair[0].is(pair[1]) => Some(!unsigned_key(pair[0])),
        _ => None,
    };
    compared.chunks(2).zip(values.chunks(2)).map(key).collect()
}

/// A stable sort by each key in turn, from the last. Two narrow keys share a pass.
fn order_by<'g>(mut keys: Vec<Value<'g>>, keep: usize) -> Value<'g> {
    let (dims, last) = (keys[0].dims(), keys[0].rank() - 1);
    let mut positions = None;
    while let Some(mut key) = keys.pop() {
        if let Some(earlier) = keys.pop_if(|earlier| [earlier.scalar(), key.scalar()] == [Scalar::U32; 2]) {
            key = (earlier.convert(Scalar::U64) << 32) | key.convert(Scalar::U64);
        }
        let key = positions.map_or(key, |positions| take(key, positions));
        let order = Value::order(&[key], None, if keys.is_empty() { keep } else { dims[last] });
        positions = Some(positions.map_or(order, |positions| take(positions, order)));
    }
    positions.expect("a key")
}
