//! Constructors for the attributes and constants that the builder takes. Change their public fields for the rarer cases.

use pjrt_core::{AlignedVec, Element, Result, Shape};

use super::invalid;
use crate::ir::{Attributes, Convolution, CustomCall, DotGeneral, Literal, Precision, WindowDimension};

impl Literal {
    /// An array from its elements in row-major order.
    pub fn from_elements<T: Element>(elements: &[T], dims: impl AsRef<[usize]>) -> Result<Self> {
        let shape = Shape::new(T::TYPE, dims)?;
        if elements.len() != shape.element_count() {
            return Err(invalid(format!("{shape} has {} elements, but got {}", shape.element_count(), elements.len())));
        }
        Self::from_aligned(shape, AlignedVec::from_slice(bytemuck::cast_slice(elements)))
    }

    /// The elements in row-major order. `T` must be the array's element type.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        if T::TYPE != self.shape().element() {
            return Err(invalid(format!("cannot read {} as {}", self.shape(), T::TYPE)));
        }
        let read = |position| bytemuck::checked::try_pod_read_unaligned(self.element_bytes(position));
        let elements: Result<_, _> = (0..self.shape().element_count()).map(read).collect();
        elements.map_err(|_| invalid(format!("{} holds a byte that is not a value of its type", self.shape())))
    }

    /// One element as text, such as `1.5`, `true` or `(0.0, -1.0)`, or `None` past the end.
    pub fn format_element(&self, position: usize) -> Option<String> {
        let inside = position < self.shape().element_count();
        inside.then(|| crate::evaluate::scalar::Scalar::from_literal(self, position).to_string())
    }
}

impl WindowDimension {
    /// A window without padding or dilation.
    pub fn new(size: usize, stride: usize) -> Self {
        Self { size, stride, padding_low: 0, padding_high: 0, base_dilation: 1, window_dilation: 1, reversed: false }
    }

    /// The same window over an input with padding at its ends.
    #[must_use]
    pub fn padded(self, low: i64, high: i64) -> Self {
        Self { padding_low: low, padding_high: high, ..self }
    }
}

impl DotGeneral {
    /// A product at the default precision. Each pair is a dimension of the left operand and one of the right.
    pub fn new(contracting: &[(usize, usize)], batching: &[(usize, usize)]) -> Self {
        let (lhs_contracting, rhs_contracting) = contracting.iter().copied().unzip();
        let (lhs_batching, rhs_batching) = batching.iter().copied().unzip();
        Self { lhs_batching, rhs_batching, lhs_contracting, rhs_contracting, precision: [Precision::Default; 2] }
    }
}

impl Convolution {
    /// A convolution without groups, from layouts such as `"NHWC"`, `"HWIO"` and `"NHWC"`.
    ///
    /// `N` is the batch, `C` the feature, and `I` and `O` the kernel's input and output features. Other letters are
    /// spatial dimensions, and `window` has an entry for each, in the order of the input's layout.
    pub fn new(input: &str, kernel: &str, output: &str, window: &[WindowDimension]) -> Result<Self> {
        let spatial: String = input.chars().filter(|letter| !"NC".contains(*letter)).collect();
        let find = |layout: &str, letters: String| {
            let found: Option<Vec<usize>> = letters.chars().map(|a| layout.chars().position(|b| a == b)).collect();
            found
                .filter(|found| found.len() == layout.chars().count())
                .ok_or_else(|| invalid(format!("the layout `{layout}` must be an arrangement of `{letters}`")))
        };
        let input = find(input, format!("NC{spatial}"))?;
        let kernel = find(kernel, format!("IO{spatial}"))?;
        let output = find(output, format!("NC{spatial}"))?;
        Ok(Self {
            input_batch: input[0],
            input_feature: input[1],
            input_spatial: input[2..].to_vec(),
            kernel_input_feature: kernel[0],
            kernel_output_feature: kernel[1],
            kernel_spatial: kernel[2..].to_vec(),
            output_batch: output[0],
            output_feature: output[1],
            output_spatial: output[2..].to_vec(),
            window: window.to_vec(),
            feature_group_count: 1,
            batch_group_count: 1,
            precision: [Precision::Default; 2],
        })
    }
}

impl CustomCall {
    /// A call with no side effects and no attributes.
    pub fn new(target: impl Into<String>) -> Self {
        Self {
            target: target.into(),
            has_side_effect: false,
            called_computations: Vec::new(),
            attributes: Attributes::default(),
        }
    }
}
