//! A convolution that is ready to run.

use pjrt_simd::matrix::winograd::Transforms;

use super::geometry::{Geometry, WeightRows};
use super::prefetch::WeightLines;
use crate::matmul::cut::Cut;
use crate::matmul::epilogue::Epilogue;
use crate::matmul::kept::Home;
use crate::matmul::operands::Operands;

pub struct Winograd {
    pub operands: Operands<f32>,
    pub transforms: Transforms,
    pub geometry: Geometry,
    pub bands: Cut,
    pub blocks: Cut,
    /// The most channels in a chunk, and the most tiles whose products are made before they are transformed.
    pub chunk: usize,
    pub tile_group: usize,
    /// Whether the threads share the transformed weights, and not the transformed inputs.
    pub shares_weights: bool,
    pub home: Option<Home>,
    /// How many tasks make the same piece, each for a part of the shared operand.
    pub parts: usize,
    pub tasks: usize,
    /// The offsets in `lhs` of the pixels that one image of a band reads, and of their channels.
    pub pixel_offsets: Vec<isize>,
    pub channel_offsets: Vec<isize>,
    pub weight_rows: WeightRows,
    /// The offsets in `rhs` of the output channels.
    pub output_offsets: Vec<isize>,
    pub weight_lines: WeightLines,
    /// The offsets of a group's tiles in a plane of the inputs, and in one of the products.
    pub input_rows: Vec<isize>,
    pub product_rows: Vec<isize>,
    pub epilogue: Epilogue<f32>,
}
