//! The little that the compiler needs to know of a device.

use pjrt_core::{ClientOptions, Result};

/// What a backend's steps can do, and how it wants work cut up.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Target {
    /// The alignment of buffers in the arena: a power of two, at least 16.
    pub alignment: usize,
    /// Whether products must be strided batches of plain matrices, as BLAS takes them.
    pub plain_products: bool,
    /// Whether products take `F16` and `BF16` operands.
    pub narrow_products: bool,
    /// Whether products take pairs of `BF16`; see [`Product::lhs`](crate::plan::Product::lhs). Never with plain products.
    pub paired_products: bool,
    /// Whether products widen one short operand as they read it; see [`Product::lhs`](crate::plan::Product::lhs).
    pub widening_products: bool,
    /// Whether products can add their sums to an array in place.
    pub accumulating_products: bool,
    /// Whether plain products can add a bias, apply a ReLU, and write a narrow type.
    pub product_epilogues: bool,
    /// Whether there are steps for [`Fourier`](crate::plan::Fourier) transforms. Without them those are products.
    pub fourier_steps: bool,
    /// A long reduction with few results is first reduced in up to this many parts, which can run in parallel.
    pub reduction_parts: usize,
    /// The cost of loading or storing an element, where an addition is 1. The higher, the more is computed twice.
    pub memory_cost: f32,
    /// Whether starting a step costs next to nothing, so that several small ones may stand in for a large one.
    pub cheap_steps: bool,
    /// Whether to fuse. Without it every element-wise op is a kernel, which helps to isolate a fault.
    pub fuse: bool,
}

impl Default for Target {
    fn default() -> Self {
        Self {
            alignment: 64,
            plain_products: false,
            narrow_products: false,
            paired_products: false,
            widening_products: false,
            accumulating_products: false,
            product_epilogues: false,
            fourier_steps: false,
            reduction_parts: 64,
            memory_cost: 3.0,
            cheap_steps: false,
            fuse: true,
        }
    }
}

impl Target {
    /// The default, with the `fusion` switch that every backend has.
    pub fn from_options(options: &ClientOptions) -> Result<Self> {
        Ok(Self { fuse: options.get_flag("fusion")?.unwrap_or(true), ..Self::default() })
    }
}
