//! The step for matmuls and convolutions.

use super::buffer::{Array, BufferId};
use super::kernel::Function;

/// `out[batch, m, n] = Σ lhs[batch, m, k] × rhs[batch, k, n]` over `k`, where each index may be several axes.
///
/// A convolution is a matmul whose `lhs` axes overlap. An index with no axis has extent 1. The target's
/// [`MatmulLayout`](crate::MatmulLayout) limits the axes, and its [`OperandTypes`](crate::OperandTypes) the types.
/// `out` shares no memory with the operands.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Matmul {
    /// The left operand.
    pub lhs: Array,
    /// The right operand.
    pub rhs: Array,
    /// It has the type of the sums, `F32`, `F64` or `I32`, or else that of the epilogue's result.
    pub out: Array,
    /// The element of `out` at position zero. Only a matmul with an epilogue may write less than all of `out`.
    pub out_offset: usize,
    /// What happens to each sum before it is stored.
    pub epilogue: Option<Epilogue>,
    /// The element of `lhs` and of `rhs` at position zero.
    pub offsets: [usize; 2],
    /// An `I64` to add to each offset, if any.
    pub starts: [Option<BufferId>; 2],
    /// Axes of all three arrays.
    pub batch: Vec<MatmulAxis>,
    /// Axes that `rhs` lacks.
    pub m: Vec<MatmulAxis>,
    /// Axes that `lhs` lacks.
    pub n: Vec<MatmulAxis>,
    /// Axes that `out` lacks.
    pub k: Vec<MatmulAxis>,
    /// Whether the program's precision forbids rounding `F32` operands to fewer bits.
    pub full_precision: bool,
    /// Whether it runs as Winograd's convolution, which needs its [`window_axes`](Self::window_axes).
    pub is_winograd: bool,
}

/// Where a 3 by 3 convolution with stride 1 has its two spatial dimensions, the major one first.
#[derive(Clone, Copy, Debug)]
pub struct WindowAxes {
    /// Positions in [`Matmul::m`]. Its other axes have larger strides in `out`.
    pub pixels: [usize; 2],
    /// Positions in [`Matmul::k`].
    pub taps: [usize; 2],
}

impl Matmul {
    /// The axes of `out`: those of the batch, of `m` and of `n`.
    pub fn result_axes(&self) -> impl Iterator<Item = &MatmulAxis> {
        self.batch.iter().chain(&self.m).chain(&self.n)
    }

    /// The axes along which `lhs` is overlapping windows of 3 by 3 elements, if it is.
    pub fn window_axes(&self) -> Option<WindowAxes> {
        let mut order: Vec<usize> = (0..self.m.len()).collect();
        order.sort_by_key(|&axis| std::cmp::Reverse(self.m[axis].out.abs()));
        let &pixels = order.last_chunk()?;
        let tap = |pixel: usize| self.k.iter().position(|tap| tap.extent == 3 && tap.lhs == self.m[pixel].lhs);
        let taps = [tap(pixels[0])?, tap(pixels[1])?];
        (taps[0] != taps[1]).then_some(WindowAxes { pixels, taps })
    }

    /// The arrays that its epilogue reads.
    pub fn epilogue_inputs(&self) -> &[EpilogueInput] {
        self.epilogue.as_ref().map_or(&[], |epilogue| &epilogue.inputs)
    }
}

/// An axis of a [`Matmul`], with its stride in elements in each array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct MatmulAxis {
    pub extent: usize,
    pub lhs: i64,
    pub rhs: i64,
    pub out: i64,
}

impl MatmulAxis {
    /// The product of the extents.
    pub fn count(axes: &[Self]) -> usize {
        axes.iter().map(|axis| axis.extent).product()
    }
}

/// Element-wise work on a matmul's whole sums, such as a bias, an activation, a residual or a rounding.
///
/// A plan has only those that its target [takes](crate::Target::takes_epilogue).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Epilogue {
    /// From the sum, and then an element of each input, to what is stored.
    pub function: Function,
    /// The other arrays that it reads.
    pub inputs: Vec<EpilogueInput>,
}

/// An array that an [`Epilogue`] reads.
///
/// It is either apart from the matmul's `out`, or it is `out`'s own buffer with the same offset and strides. Then the step
/// reads each old element before it stores the new one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct EpilogueInput {
    /// Where it is.
    pub array: Array,
    /// The element at position zero.
    pub offset: usize,
    /// One for each of the matmul's [result axes](Matmul::result_axes).
    pub strides: Vec<i64>,
}
