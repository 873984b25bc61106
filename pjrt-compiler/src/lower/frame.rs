//! The state of lowering one call of a function.

use pjrt_core::Shape;
use pjrt_stablehlo::ir::{self, Grid, ValueId};
use smallvec::SmallVec;

use super::inlining::Functions;
use super::tensor::Tensor;
use crate::graph::Builder;

/// One inlined call of a function.
pub struct Frame<'g> {
    pub graph: &'g Builder,
    pub functions: &'g Functions<'g>,
    /// The devices that the program runs on.
    pub grid: Grid,
    pub function: &'g ir::Function,
    /// The arrays of each value: one, or the leaves of a tuple.
    values: Vec<SmallVec<[Tensor<'g>; 1]>>,
}

impl<'g> Frame<'g> {
    pub fn new(graph: &'g Builder, functions: &'g Functions<'g>, grid: Grid, function: &'g ir::Function) -> Self {
        Self { graph, functions, grid, function, values: vec![SmallVec::new(); function.types.len()] }
    }

    pub fn bind(&mut self, values: &[ValueId], mut tensors: &[Tensor<'g>]) {
        for &value in values {
            let own;
            (own, tensors) = tensors.split_at(leaf_count(self.function.type_of(value)));
            self.values[value.index()] = own.into();
        }
    }

    pub fn leaves(&self, values: &[ValueId]) -> Vec<Tensor<'g>> {
        values.iter().flat_map(|value| self.values[value.index()].iter().copied()).collect()
    }

    pub fn shapes(&self, values: &[ValueId]) -> Vec<&'g Shape> {
        values.iter().flat_map(|&value| self.function.type_of(value).leaves()).collect()
    }
}

pub fn leaf_count(value_type: &ir::Type) -> usize {
    if value_type.shape().is_some() { 1 } else { value_type.leaves().len() }
}
