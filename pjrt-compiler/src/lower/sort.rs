//! Sorting: find the positions in order, then gather.

use pjrt_core::{ElementType, Error, Result};
use pjrt_stablehlo::ir::Region;

use super::Frame;
use super::elementwise::total_order_key;
use super::tensor::{self, Tensor};
use crate::graph::{Coordinate, IndexMap, Value};
use crate::plan::{ExprKind, Function, Op, Scalar};

/// Which of the two elements under comparison an expression looks at.
const FIRST: u8 = 1;
const SECOND: u8 = 2;

impl<'g> Frame<'g> {
    pub(super) fn sort(&mut self, region: &Region, inputs: &[Tensor<'g>], dimension: usize) -> Result<Vec<Tensor<'g>>> {
        first(inputs, dimension, inputs[0].dims()[dimension], |pairs| Ok(self.region(region, pairs)?[0].re))
    }
}

/// The first `keep` elements along `dimension`, in the order that `precedes` gives, from two scalars per input.
pub fn first<'g>(
    inputs: &[Tensor<'g>],
    dimension: usize,
    keep: usize,
    precedes: impl FnOnce(&[Tensor<'g>]) -> Result<Value<'g>>,
) -> Result<Vec<Tensor<'g>>> {
    let length = inputs[0].dims()[dimension];
    let rows: Vec<_> = inputs.iter().map(|input| input.map(|part| part.move_to_end(&[dimension]))).collect();
    let parts = tensor::parts(&rows);
    let comparator = parts[0].graph.function(parts.iter().flat_map(|part| [part.scalar(); 2]), |pairs| {
        let side =
            |first| tensor::assemble_like(&rows, &pairs.iter().copied().skip(first).step_by(2).collect::<Vec<_>>());
        Ok(vec![precedes(&side(0).into_iter().zip(side(1)).flat_map(|(a, b)| [a, b]).collect::<Vec<_>>())?])
    })?;
    if length <= 1 || keep == 0 || parts[0].size() == 0 {
        return Ok(inputs.iter().map(|input| input.map(|part| part.slice(dimension, 0, keep))).collect());
    }
    check_length(length)?;
    let positions = match sort_key(&comparator, &parts) {
        Some(key) => Value::order(&[key], None, keep),
        None => Value::order(&parts, Some(comparator), keep),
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

/// The key to sort by, if the comparator is `key(a) < key(b)` or the reverse.
fn sort_key<'g>(comparator: &Function, parts: &[Value<'g>]) -> Option<Value<'g>> {
    let mut sides: Vec<u8> = Vec::new();
    for expr in &comparator.exprs {
        sides.push(match expr.kind {
            ExprKind::Parameter(index) => [FIRST, SECOND][index % 2],
            ref kind => kind.operands().iter().fold(0, |side, operand| side | sides[operand.index()]),
        });
    }
    let ExprKind::Apply(Op::Lt, compared) = &comparator.exprs[comparator.results[0].index()].kind else { return None };
    let ascending = match [sides[compared[0].index()], sides[compared[1].index()]] {
        [FIRST, SECOND] => true,
        [SECOND, FIRST] => false,
        _ => return None,
    };
    // Equal expressions are shared, so the sides are one function if they give one node for the same elements.
    let both = Function { exprs: comparator.exprs.clone(), results: compared.to_vec() };
    let keys = Value::call(&both, &parts.iter().flat_map(|&part| [part; 2]).collect::<Vec<_>>());
    keys[0].is(keys[1]).then(|| if ascending { unsigned_key(keys[0]) } else { !unsigned_key(keys[0]) })
}
