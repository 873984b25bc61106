//! A convolution stores its result with the channels last, and the ops that follow work on it in that order.
//!
//! ```text
//! before   y = relu(conv(x, w) + b);              z = depthwise(y, v)                  all NCHW
//! after    y = relu(conv(x, w) + b)  as NHWC;     z = transpose(depthwise(y, v))
//! ```
//!
//! Vectors then run along the channels, whatever the image's size and the stride. A matmul reads the activations where they
//! lie, and every step gives a thread the same pixels.
//!
//! The program still sees its own order, as a view of the *reordered* array. So an op that this file does not know reads
//! through that view, and is right. A chain ends in a transposition, which the last matmul or its epilogue writes.

use pjrt_core::{Result, Shape};
use pjrt_stablehlo::ir::{Convolution, OpKind};

use crate::graph::{Dims, Value, dense_strides, size_of};
use crate::lower::tensor::Tensor;
use crate::rewrite::Rewrite;

/// A group of a convolution with fewer results than this uses each cache line of its input only briefly.
const NARROW_GROUP: usize = 16;

/// An op on arrays whose dimensions are in the order of memory.
pub struct Reordered<'g> {
    pub kind: OpKind,
    pub operands: Vec<Tensor<'g>>,
    pub results: Vec<Shape>,
    order: Order,
    /// Whether the ops that follow are to keep the order of the results.
    spreads: bool,
}

/// The program's dimensions, from the major one in memory to the minor one.
struct Order(Dims);

impl Order {
    /// That of a view which has each element of a reordered array at most once, unless it is the program's own order.
    fn of(value: Value<'_>) -> Option<Self> {
        let (source, position) = value.layout();
        if !source.is_reordered() || value.repeats_elements() {
            return None;
        }
        let dims = value.dims();
        let strides: Vec<i64> = (0..dims.len()).map(|d| position.stride(d).abs()).collect();
        if dims.iter().zip(&strides).any(|(&dim, &stride)| dim > 1 && stride == 0) {
            return None;
        }
        Self::by_strides(&dims, &strides)
    }

    /// Dimensions of extent 1 keep their places.
    fn by_strides(dims: &[usize], strides: &[i64]) -> Option<Self> {
        let places: Dims = (0..dims.len()).filter(|&d| dims[d] > 1).collect();
        let mut sorted = places.clone();
        sorted.sort_by_key(|&d| std::cmp::Reverse(strides[d]));
        let mut order: Dims = (0..dims.len()).collect();
        for (&place, &d) in places.iter().zip(&sorted) {
            order[place] = d;
        }
        (sorted != places).then_some(Self(order))
    }

    fn place_of(&self, dimension: usize) -> usize {
        self.0.iter().position(|&d| d == dimension).expect("an order has every dimension")
    }

    fn places_of(&self, dimensions: impl IntoIterator<Item = usize>) -> Vec<usize> {
        dimensions.into_iter().map(|d| self.place_of(d)).collect()
    }

    fn list<T: Copy>(&self, by_dimension: &[T]) -> Vec<T> {
        self.0.iter().map(|&d| by_dimension[d]).collect()
    }

    /// Leaves a scalar as it is.
    fn tensor<'g>(&self, tensor: Tensor<'g>) -> Tensor<'g> {
        if tensor.re.rank() == 0 { tensor } else { tensor.map(|part| part.transpose(&self.0)) }
    }

    fn shapes(&self, shapes: &[&Shape]) -> Result<Vec<Shape>> {
        shapes.iter().map(|shape| Shape::new(shape.element(), self.list(shape.dims()))).collect()
    }
}

impl<'g> Reordered<'g> {
    /// `None` if the op is to be lowered as it stands.
    pub fn of(kind: &OpKind, operands: &[Tensor<'g>], results: &[&Shape]) -> Result<Option<Self>> {
        if let OpKind::Convolution(numbers) = kind {
            return Self::convolution(numbers, operands[0], operands[1], results[0]);
        }
        let Some(order) = operands.iter().find_map(|operand| Order::of(operand.re)) else { return Ok(None) };
        let kind = match kind {
            OpKind::Unary(_)
            | OpKind::Binary(_)
            | OpKind::Compare { .. }
            | OpKind::Select
            | OpKind::Clamp
            | OpKind::Fma
            | OpKind::Convert
            | OpKind::ReducePrecision { .. } => kind.clone(),
            OpKind::Concatenate { dimension } => OpKind::Concatenate { dimension: order.place_of(*dimension) },
            OpKind::Pad { low, high, interior } => {
                OpKind::Pad { low: order.list(low), high: order.list(high), interior: order.list(interior) }
            }
            // A window's elements are combined in row-major order, which must stay the same.
            OpKind::ReduceWindow { window } | OpKind::SelectAndScatter { window }
                if !order.places_of((0..window.len()).filter(|&d| window[d].size > 1)).is_sorted() =>
            {
                return Ok(None);
            }
            OpKind::ReduceWindow { window } => OpKind::ReduceWindow { window: order.list(window) },
            OpKind::SelectAndScatter { window } => OpKind::SelectAndScatter { window: order.list(window) },
            OpKind::Reshape => return Self::reshape(operands[0], &order, results[0]),
            _ => return Ok(None),
        };
        let operands = operands.iter().map(|&operand| order.tensor(operand)).collect();
        Ok(Some(Self { kind, operands, results: order.shapes(results)?, order, spreads: true }))
    }

    fn convolution(
        numbers: &Convolution,
        input: Tensor<'g>,
        kernel: Tensor<'g>,
        result: &Shape,
    ) -> Result<Option<Self>> {
        let config = &input.re.graph.config;
        let dims = result.dims();
        let channels = dims[numbers.output_feature];
        let pixels: Dims = numbers.output_spatial.iter().map(|&d| dims[d]).collect();
        let inputs_per_group = kernel.dims()[numbers.kernel_input_feature];
        let has_groups = numbers.feature_group_count > 1;
        // Narrow groups are quicker with vectors along the pixels, and their producer writes them so.
        if has_groups && inputs_per_group > 1 && channels / numbers.feature_group_count < NARROW_GROUP {
            return Ok(None);
        }
        let input_order = Order::of(input.re);
        // A depthwise convolution would only transpose its input. The gradient of some weights is no image.
        let mixes_channels = inputs_per_group > 1 || !has_groups;
        let is_image = size_of(&pixels) > 1 && numbers.output_spatial.iter().all(|&d| d > numbers.output_batch);
        let spreads = is_image
            && numbers.output_batch < numbers.output_feature
            && numbers.output_spatial.iter().any(|&d| d > numbers.output_feature)
            && (mixes_channels || input_order.is_some())
            && config.target.wants_channels_last(
                channels,
                size_of(&pixels) * dims[numbers.output_batch],
                kernel.re.size(),
            )
            && config.allows(Rewrite::ChannelsLast);
        if !spreads && input_order.is_none() {
            return Ok(None);
        }

        let mut numbers = numbers.clone();
        let mut operands = vec![input, kernel];
        if let Some(order) = input_order {
            operands[0] = order.tensor(input);
            numbers.input_batch = order.place_of(numbers.input_batch);
            numbers.input_feature = order.place_of(numbers.input_feature);
            numbers.input_spatial = order.places_of(numbers.input_spatial);
        }
        let mut order = Order((0..dims.len()).collect());
        if spreads {
            order.0[numbers.output_feature..].rotate_left(1);
            numbers.output_feature = order.place_of(numbers.output_feature);
            numbers.output_spatial = order.places_of(numbers.output_spatial);
        }
        let kind = OpKind::Convolution(numbers.into());
        Ok(Some(Self { kind, operands, results: order.shapes(&[result])?, order, spreads }))
    }

    /// For a reshape that joins only dimensions which follow each other in memory too.
    fn reshape(operand: Tensor<'g>, order: &Order, result: &Shape) -> Result<Option<Self>> {
        let dims = operand.dims();
        let in_memory = dense_strides(&order.list(&dims));
        // Each run of dimensions that are one in both orders, from the minor one on.
        let mut runs = Vec::<Run>::new();
        for d in (0..dims.len()).rev().filter(|&d| dims[d] > 1) {
            let stride = in_memory[order.place_of(d)];
            match runs.last_mut() {
                Some(run) if run.stride * run.extent as i64 == stride => run.extent *= dims[d],
                _ => runs.push(Run { extent: dims[d], stride }),
            }
        }
        let mut strides = vec![0; result.rank()];
        for (stride, &dim) in strides.iter_mut().zip(result.dims()).rev().filter(|pair| *pair.1 > 1) {
            let Some(run) = runs.iter_mut().find(|run| run.extent > 1) else { return Ok(None) };
            if !run.extent.is_multiple_of(dim) {
                return Ok(None);
            }
            *stride = run.stride;
            *run = Run { extent: run.extent / dim, stride: run.stride * dim as i64 };
        }
        let Some(new) = Order::by_strides(result.dims(), &strides) else { return Ok(None) };
        let operands = vec![order.tensor(operand)];
        Ok(Some(Self { kind: OpKind::Reshape, operands, results: new.shapes(&[result])?, order: new, spreads: true }))
    }

    /// One of the op's results, with its dimensions in the program's order.
    pub fn restored(&self, result: Tensor<'g>) -> Tensor<'g> {
        if self.spreads {
            result.re.layout().0.note_reordered();
        }
        let places = self.order.places_of(0..self.order.0.len());
        result.map(|part| part.transpose(&places))
    }
}

struct Run {
    extent: usize,
    stride: i64,
}
