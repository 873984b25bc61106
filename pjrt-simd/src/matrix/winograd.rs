//! The three transforms of Winograd's convolution F(2 × 2, 3 × 3), with one channel in each lane.
//!
//! Along one axis, two outputs take four products and not six:
//!
//! ```text
//! p0 = (d0 - d2) × g0                    y0 = p0 + p1 + p2
//! p1 = (d1 + d2) × (g0 + g1 + g2) / 2    y1 = p1 - p2 - p3
//! p2 = (d2 - d1) × (g0 - g1 + g2) / 2
//! p3 = (d1 - d3) × g2
//! ```
//!
//! `y0` does not depend on `d3`, nor `y1` on `d0`, so an output sees only its own window.

use crate::Entry;
use crate::isa::{Isa, Lookup};
use crate::target::{MOST_LANES, Routine, Target, Vector};

/// The products for one tile, each of which has a *plane* of its own in memory.
pub const PLANES: usize = 16;

/// The transforms for one instruction set.
#[derive(Clone)]
#[allow(missing_docs)]
pub struct Transforms {
    pub input: Entry<InputTile>,
    pub weights: Entry<Weights>,
    pub output: Entry<OutputTile>,
}

/// Transforms the 4 by 4 pixels of one tile.
#[derive(Clone, Copy, Debug)]
pub struct InputTile {
    /// Where each row of pixels starts.
    pub rows: [*const f32; 4],
    /// Where each pixel starts within its row.
    pub columns: [usize; 4],
    /// The adjacent channels of a pixel, a multiple of the lanes.
    pub channels: usize,
    /// The tile's channels in the first plane.
    pub out: *mut f32,
    /// From one plane to the next.
    pub plane_step: usize,
}

/// Transforms the weights of some input channels, for one panel of output channels.
#[derive(Clone, Copy, Debug)]
pub struct Weights {
    /// The panel's rows for the first input channel, one for each tap in row-major order.
    pub taps: [*const f32; 9],
    /// From one input channel to the next in `taps`.
    pub channel_step: usize,
    /// The number of input channels.
    pub channels: usize,
    /// The first plane, which gets a row of the panel for each input channel.
    pub out: *mut f32,
    /// From one plane to the next.
    pub plane_step: usize,
}

/// Transforms the sums of one tile into its 2 by 2 pixels.
#[derive(Clone, Copy, Debug)]
pub struct OutputTile {
    /// The tile's channels in the first plane.
    pub sums: *const f32,
    /// From one plane to the next.
    pub plane_step: usize,
    /// The adjacent channels of a pixel, a multiple of the lanes.
    pub channels: usize,
    /// The pixels in row-major order.
    pub out: [*mut f32; 4],
    /// Each lane becomes a NaN once one of its results is not finite.
    pub witness: *mut [f32; MOST_LANES],
}

impl Transforms {
    /// Those of an instruction set.
    pub fn new(isa: Isa) -> Self {
        isa.find(Find)
    }
}

struct Find;

impl Lookup for Find {
    type Found = Transforms;

    fn find<T: Target>(self) -> Transforms {
        Transforms { input: T::enter::<InputTile>, weights: T::enter::<Weights>, output: T::enter::<OutputTile> }
    }
}

/// `a - b`. As a fused multiplication it runs beside the additions, and is just as exact.
#[inline(always)]
unsafe fn minus<V: Vector<Element = f32>>(a: V, b: V) -> V {
    // SAFETY: the caller has the vector.
    unsafe { a.add_product(b, V::splat(-1.0)) }
}

#[inline(always)]
unsafe fn input_line<V: Vector<Element = f32>>([d0, d1, d2, d3]: [V; 4]) -> [V; 4] {
    // SAFETY: the caller has the vector.
    unsafe { [minus(d0, d2), d1.add(d2), minus(d2, d1), minus(d1, d3)] }
}

#[inline(always)]
unsafe fn weight_line<V: Vector<Element = f32>>([g0, g1, g2]: [V; 3]) -> [V; 4] {
    // SAFETY: the caller has the vector.
    unsafe {
        let half = V::splat(0.5);
        let ends = V::splat(0.0).add_product(g0.add(g2), half);
        [g0, ends.add_product(g1, half), ends.add_product(g1, V::splat(-0.5)), g2]
    }
}

#[inline(always)]
unsafe fn output_line<V: Vector<Element = f32>>([p0, p1, p2, p3]: [V; 4]) -> [V; 2] {
    // SAFETY: the caller has the vector.
    unsafe { [p0.add(p1).add(p2), minus(minus(p1, p2), p3)] }
}

impl Routine for InputTile {
    type Arguments = Self;

    #[inline(always)]
    unsafe fn run<T: Target>(&Self { rows, columns, channels, out, plane_step }: &Self) {
        // SAFETY: the caller passes that many channels in each pixel and each plane.
        unsafe {
            for channel in (0..channels).step_by(T::F32::LANES) {
                let mut lines = [[T::F32::splat(0.0); 4]; 4];
                for (line, row) in lines.iter_mut().zip(rows) {
                    for (pixel, column) in line.iter_mut().zip(columns) {
                        *pixel = Vector::load(row.add(column + channel));
                    }
                    *line = input_line(*line);
                }
                let [a, b, c, d] = lines;
                for x in 0..4 {
                    for (y, value) in input_line([a[x], b[x], c[x], d[x]]).into_iter().enumerate() {
                        value.store(out.add((4 * y + x) * plane_step + channel));
                    }
                }
            }
        }
    }
}

impl Routine for Weights {
    type Arguments = Self;

    #[inline(always)]
    unsafe fn run<T: Target>(&Self { taps, channel_step, channels, out, plane_step }: &Self) {
        let width = T::PANEL_VECTORS * T::F32::LANES;
        // SAFETY: the caller passes a row of the panel for each channel, in each tap and each plane.
        unsafe {
            for channel in 0..channels {
                for first in (0..width).step_by(T::F32::LANES) {
                    let at = channel * channel_step + first;
                    let mut lines = [[T::F32::splat(0.0); 4]; 3];
                    for (line, &[a, b, c]) in lines.iter_mut().zip(taps.as_chunks::<3>().0) {
                        *line =
                            weight_line([Vector::load(a.add(at)), Vector::load(b.add(at)), Vector::load(c.add(at))]);
                    }
                    let [a, b, c] = lines;
                    for x in 0..4 {
                        for (y, value) in weight_line([a[x], b[x], c[x]]).into_iter().enumerate() {
                            value.store(out.add((4 * y + x) * plane_step + channel * width + first));
                        }
                    }
                }
            }
        }
    }
}

impl Routine for OutputTile {
    type Arguments = Self;

    #[inline(always)]
    unsafe fn run<T: Target>(&Self { sums, plane_step, channels, out, witness }: &Self) {
        // SAFETY: the caller passes that many channels in each plane and each pixel.
        unsafe {
            let zero = T::F32::splat(0.0);
            let mut seen = T::F32::load(witness.cast());
            for channel in (0..channels).step_by(T::F32::LANES) {
                let mut lines = [[zero; 2]; 4];
                for (y, line) in lines.iter_mut().enumerate() {
                    let mut products = [zero; 4];
                    for (x, product) in products.iter_mut().enumerate() {
                        *product = Vector::load(sums.add((4 * y + x) * plane_step + channel));
                    }
                    *line = output_line(products);
                }
                let [a, b, c, d] = lines;
                let mut total = zero;
                for x in 0..2 {
                    for (y, value) in output_line([a[x], b[x], c[x], d[x]]).into_iter().enumerate() {
                        value.store(out[2 * y + x].add(channel));
                        total = total.add(value);
                    }
                }
                seen = seen.add_product(total, zero);
            }
            seen.store(witness.cast());
        }
    }
}
