//! Ops that combine or order the elements along dimensions or within windows.

use pjrt_core::{ElementType, Error, Result, Shape};

use super::inputs::{
    Accepted, DimensionSet, Inputs, array_type, check_dimension, check_length, padded_size, same_dims, same_element,
    same_type, scalar, with_element,
};
use crate::fault::{ensure, invalid};
use crate::ir::{Type, WindowDimension};

/// Whether a reduction may accumulate elements of type `from` in type `to`.
pub(crate) fn is_promotable(from: ElementType, to: ElementType) -> bool {
    (from.kind() == to.kind() || from.is_integer() && to.is_integer()) && from.bits() <= to.bits()
}

/// Checks a region that combines two tuples of scalars into one, and gives the element types that it works in.
pub(super) fn reducer(op: &Inputs, region: usize, inputs: &[&Shape]) -> Result<Vec<ElementType>> {
    let results = &op.regions[region].results;
    ensure!(
        results.len() == inputs.len(),
        "the body must return {} values, but returns {}",
        inputs.len(),
        results.len()
    );
    let elements = op.types_of(results).map(|result| Ok(array_type(result)?.element())).collect::<Result<Vec<_>>>()?;
    let scalars: Vec<Type> = elements.iter().chain(&elements).map(|&element| scalar(element)).collect();
    op.expect_signature(region, "the body", &scalars, &scalars[..inputs.len()])?;
    for (input, &element) in inputs.iter().zip(&elements) {
        ensure!(
            is_promotable(input.element(), element),
            "the body works in {element}, to which {input} cannot be promoted"
        );
    }
    Ok(elements)
}

pub(super) fn arrays_of(elements: &[ElementType], dims: &[usize]) -> Result<Vec<Type>> {
    elements.iter().map(|&element| Shape::new(element, dims).map(Type::Tensor)).collect()
}

fn check_initial_value(input: &Shape, initial: &Shape) -> Result<()> {
    ensure!(initial.rank() == 0, "an initial value must be a scalar, but is {initial}");
    same_element("an input and its initial value", input, initial)
}

/// Checks the operands and body of `reduce` or `reduce_window`, and gives the first input and the result elements.
fn reduction<'a>(op: &Inputs<'a>) -> Result<(&'a Shape, Vec<ElementType>)> {
    let operands = op.at_least(2)?;
    ensure!(operands.len().is_multiple_of(2), "expected as many initial values as inputs");
    let (inputs, initial) = operands.split_at(operands.len() / 2);
    same_dims("the inputs", inputs)?;
    // The specification wants scalars, but MLIR accepts a body that works on the type of each initial value.
    let works_on_initial = op.types_of(&op.regions[0].results).map(Type::shape).eq(initial.iter().copied().map(Some));
    if let Some(array) = initial.iter().find(|initial| initial.rank() > 0).filter(|_| works_on_initial) {
        return Err(Error::unimplemented(format!(
            "a body that works on {array}, and not on scalars, is not supported"
        )));
    }
    inputs.iter().zip(initial).try_for_each(|(input, initial)| check_initial_value(input, initial))?;
    Ok((inputs[0], reducer(op, 0, inputs)?))
}

pub(super) fn reduce(op: &Inputs, dimensions: &[usize]) -> Result<Vec<Type>> {
    let (input, elements) = reduction(op)?;
    let kept = DimensionSet::new("dimensions", &[dimensions], input.rank())?.others();
    arrays_of(&elements, &kept.map(|d| input.dims()[d]).collect::<Vec<_>>())
}

/// How many positions a window takes along a dimension of this size.
pub(super) fn window_count(size: usize, window: &WindowDimension) -> Result<usize> {
    ensure!(window.stride > 0, "window strides must be positive");
    ensure!(window.base_dilation > 0 && window.window_dilation > 0, "dilations must be positive");
    let padded = padded_size(size, window.base_dilation, window.padding_low, window.padding_high)?;
    let span = padded_size(window.size, window.window_dilation, 0, 0)?;
    Ok(if padded <= 0 || span > padded { 0 } else { (padded - span) as usize / window.stride + 1 })
}

fn window_counts(input: &Shape, window: &[WindowDimension]) -> Result<Vec<usize>> {
    check_length("window_dimensions", window, input.rank())?;
    ensure!(window.iter().all(|dimension| dimension.size > 0), "window_dimensions must be positive");
    ensure!(window.iter().all(|dimension| !dimension.reversed), "only a convolution may reverse its window");
    let elements = window.iter().try_fold(1i64, |count, dimension| count.checked_mul(dimension.size.try_into().ok()?));
    ensure!(elements.is_some(), "the size of the window overflows");
    input.dims().iter().zip(window).map(|(&size, window)| window_count(size, window)).collect()
}

pub(super) fn reduce_window(op: &Inputs, window: &[WindowDimension]) -> Result<Vec<Type>> {
    let (input, elements) = reduction(op)?;
    arrays_of(&elements, &window_counts(input, window)?)
}

pub(super) fn select_and_scatter(op: &Inputs, window: &[WindowDimension]) -> Result<Shape> {
    let [operand, source, initial] = op.arrays()?;
    check_initial_value(operand, initial)?;
    ensure!(window.iter().all(|w| w.base_dilation == 1 && w.window_dilation == 1), "the window cannot be dilated");
    let expected = Shape::new(operand.element(), window_counts(operand, window)?)?;
    ensure!(*source == expected, "the source must be {expected}, but is {source}");
    let element = scalar(operand.element());
    op.expect_signature(0, "the select region", &[element.clone(), element], &[scalar(ElementType::Pred)])?;
    with_element(operand, reducer(op, 1, &[source])?[0])
}

pub(super) fn sort(op: &Inputs, dimension: usize) -> Result<Vec<Type>> {
    let inputs = op.at_least(1)?;
    same_dims("the inputs", &inputs)?;
    check_dimension("dimension", dimension, inputs[0].rank())?;
    let pairs: Vec<Type> = inputs.iter().flat_map(|input| [input.element(); 2]).map(scalar).collect();
    op.expect_signature(0, "the comparator", &pairs, &[scalar(ElementType::Pred)])?;
    Ok(op.operand_types().cloned().collect())
}

pub(super) fn top_k(op: &Inputs) -> Result<Vec<Type>> {
    let [operand] = op.arrays()?;
    ensure!(!operand.element().is_complex(), "complex numbers have no order");
    let (&size, batch) = operand.dims().split_last().ok_or_else(|| invalid!("the operand cannot be a scalar"))?;
    let &k = op.wanted(0)?.dims().last().ok_or_else(|| invalid!("the results cannot be scalars"))?;
    ensure!(k <= size, "k is {k}, but the last dimension of {operand} is {size}");
    arrays_of(&[operand.element(), ElementType::S32], &[batch, &[k]].concat())
}

/// Checks the operands of a batch normalisation that hold one element per feature.
fn check_features(operand: &Shape, feature_index: usize, per_feature: &[&Shape]) -> Result<()> {
    Accepted::FLOAT.check("the operand", operand)?;
    check_dimension("feature_index", feature_index, operand.rank())?;
    let expected = Shape::new(operand.element(), [operand.dims()[feature_index]])?;
    for &shape in per_feature {
        ensure!(*shape == expected, "each operand with one value per feature must be {expected}, but one is {shape}");
    }
    Ok(())
}

pub(super) fn batch_norm_inference(op: &Inputs, feature_index: usize) -> Result<Shape> {
    let [operand, scale, offset, mean, variance] = op.arrays()?;
    check_features(operand, feature_index, &[scale, offset, mean, variance])?;
    Ok(operand.clone())
}

pub(super) fn batch_norm_training(op: &Inputs, feature_index: usize) -> Result<Vec<Type>> {
    let [operand, scale, offset] = op.arrays()?;
    check_features(operand, feature_index, &[scale, offset])?;
    Ok([operand, scale, scale].map(|shape| Type::Tensor(shape.clone())).into())
}

pub(super) fn batch_norm_grad(op: &Inputs, feature_index: usize) -> Result<Vec<Type>> {
    let [operand, scale, mean, variance, gradient] = op.arrays()?;
    check_features(operand, feature_index, &[scale, mean, variance])?;
    same_type("the operand and grad_output", operand, gradient)?;
    Ok([operand, scale, scale].map(|shape| Type::Tensor(shape.clone())).into())
}
