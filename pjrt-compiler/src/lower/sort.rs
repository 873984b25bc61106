//! Sorting: find the positions in order, then gather.

use pjrt_core::{ElementType, Error, Result};
use pjrt_stablehlo::ir::Region;

use super::elementwise::total_order_key;
use super::frame::Frame;
use super::order::{take, unsigned_key};
use super::rewrites::{counting_sort, sort_keys};
use super::serial;
use super::tensor::{self, Tensor};
use crate::graph::Value;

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
    let keys = comparator.as_ref().and_then(|comparator| sort_keys::find(comparator, &parts));
    if let Some(&[key]) = keys.as_deref()
        && keep == length
        && let Some(sorted) = counting_sort::sort(key, &parts)
    {
        let sorted: Vec<_> = sorted.iter().map(|part| part.move_last_to(dimension)).collect();
        return Ok(tensor::assemble_like(&rows, &sorted));
    }
    let positions = match (keys, comparator) {
        (Some(keys), _) => sort_keys::argsort(&keys, keep),
        (None, Some(comparator)) => Value::argsort(&parts, Some(comparator), keep),
        (None, None) => serial::order(&parts, compare)?.slice(parts[0].rank() - 1, 0, keep),
    };
    Ok(rows.iter().map(|row| row.map(|part| take(part, positions).move_last_to(dimension))).collect())
}

pub fn top_k(input: Tensor<'_>, count: usize) -> Result<Vec<Tensor<'_>>> {
    if input.im.is_some() {
        return Err(Error::unimplemented(format!("this op is not supported for {}", input.element)));
    }
    check_length(input.dims()[input.re.rank() - 1])?;
    let key = if input.element.is_float() { total_order_key(input) } else { input.wide() };
    let positions = Value::argsort(&[!unsigned_key(key)], None, count);
    Ok(vec![input.map(|part| take(part, positions)), Tensor::real(ElementType::S32, positions)])
}

fn check_length(length: usize) -> Result<()> {
    match i32::try_from(length) {
        Ok(_) => Ok(()),
        Err(_) => Err(Error::unimplemented(format!("ordering {length} elements is over the limit of {}", i32::MAX))),
    }
}
