//! A convolution of a dilated input, as in the gradient of a strided one, skips the holes.
//!
//! ```text
//! before   y = convolve([a, 0, b, 0, c], [w0, w1, w2])
//! after    y[0::2] = convolve([a, b, c], [w0, w2]);  y[1::2] = convolve([b, c], [w1])
//! ```
//!
//! The outputs that use the same taps form a *phase*, and each phase is a smaller matmul without holes. Only products
//! with a hole's zero are left out, so an infinite weight that meets nothing but holes gives 0 and not NaN. Each output
//! is in one phase, and one with no taps stays zero.

use pjrt_stablehlo::ir::WindowDimension;

use crate::graph::{Dims, Value, size_of};
use crate::rewrite::Rewrite;

/// With more phases than this, holes are filled with zeros.
const MOST_PHASES: usize = 64;

/// `count` positions, `step` apart.
#[derive(Clone, Copy)]
pub struct Progression {
    pub first: usize,
    pub step: usize,
    pub count: usize,
}

/// Along one spatial dimension, output `i` of `outputs` meets tap `j` of `taps` at `origin + i × stride + j × gap`.
#[derive(Clone, Copy)]
pub struct Phase {
    pub outputs: Progression,
    pub taps: Progression,
    pub origin: i64,
    pub stride: usize,
    pub gap: usize,
}

/// The matmuls that a convolution becomes.
pub struct Phases {
    /// For each matmul, one phase per spatial dimension. Without the rewrite there is a single matmul.
    pub combinations: Vec<Vec<Phase>>,
    /// How to pad and dilate each spatial dimension of the input first.
    pub paddings: Vec<WindowDimension>,
}

impl Phases {
    /// `windows` and `outputs` have an entry for each spatial dimension.
    pub fn new(input: Value<'_>, windows: &[WindowDimension], outputs: &[usize]) -> Self {
        let count =
            |(&window, &outputs): (&WindowDimension, _)| phase_count(window, outputs, window.base_dilation).max(1);
        let counts: Dims = windows.iter().zip(outputs).map(count).collect();
        let skips_holes =
            size_of(&counts) <= MOST_PHASES && input.size() > 0 && input.graph.allows(Rewrite::ConvolutionPhases);

        let mut combinations = vec![Vec::new()];
        let mut paddings = Vec::new();
        for (&window, &outputs) in windows.iter().zip(outputs) {
            let (own, padding) = phases(window, outputs, if skips_holes { window.base_dilation } else { 1 });
            let extend =
                |earlier: &Vec<Phase>| own.iter().map(|&phase| [&earlier[..], &[phase]].concat()).collect::<Vec<_>>();
            combinations = combinations.iter().flat_map(extend).collect();
            paddings.push(padding);
        }
        Self { combinations, paddings }
    }
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

fn phase_count(window: WindowDimension, outputs: usize, holes: usize) -> usize {
    outputs.min(holes / gcd(window.stride, holes))
}

/// The phases that have taps, with origins in the padded input, and how to pad it. `holes` is the window's base
/// dilation, or 1 to leave that to the padding.
fn phases(window: WindowDimension, outputs: usize, holes: usize) -> (Vec<Phase>, WindowDimension) {
    // Rounding the padding up to whole elements keeps all origins inside it.
    let [low, high] =
        [window.padding_low, window.padding_high].map(|padding| -(-i128::from(padding)).div_euclid(holes as i128));
    let spare = (low * holes as i128 - i128::from(window.padding_low)) as usize;
    let every = |first: usize, distance: usize, end: usize| {
        let step = holes / gcd(distance, holes);
        Progression { first, step, count: (end - first).div_ceil(step) }
    };
    let phase = |output: usize| {
        let position = |tap: usize| spare + output * window.stride + tap * window.window_dilation;
        let tap = (0..window.size.min(holes)).find(|&tap| position(tap) % holes == 0)?;
        Some(Phase {
            outputs: every(output, window.stride, outputs),
            taps: every(tap, window.window_dilation, window.size),
            origin: (position(tap) / holes) as i64,
            stride: window.stride / gcd(window.stride, holes),
            gap: window.window_dilation / gcd(window.window_dilation, holes),
        })
    };
    let phases = (0..phase_count(window, outputs, holes)).filter_map(phase).collect();
    let base_dilation = window.base_dilation / holes;
    (phases, WindowDimension { padding_low: low as i64, padding_high: high as i64, base_dilation, ..window })
}
