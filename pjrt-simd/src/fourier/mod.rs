//! Fourier transforms of a few lines at once, each in one lane of the vectors.
//!
//! The lines are copied into a tile, transformed in place by decimation in frequency, and copied out in order.

mod complex;
mod lines;
mod stages;

use std::marker::PhantomData;
use std::ops::Range;

use complex::Complex;
use lines::Lines;
pub use stages::Stages;

use crate::Entry;
use crate::isa::{Isa, Lookup};
use crate::target::{Routine, Target, Vector};

/// The arguments of the forward transform along the middle dimension of `[outer, length, inner]`.
///
/// Opposite a side that has no imaginary parts lie only `length / 2 + 1` rows, which the others mirror.
#[derive(Clone, Debug)]
pub struct Transform<E> {
    /// The real and the imaginary parts.
    pub input: (*const E, Option<*const E>),
    /// The real and the imaginary parts. One side at least has both.
    pub output: (*mut E, Option<*mut E>),
    /// Even, if a side is real.
    pub length: usize,
    /// The elements from one row to the next.
    pub inner: usize,
    /// Positions in `[outer, inner]`: no more than a vector has lanes.
    pub lines: Range<usize>,
    /// `exp(-2πi × k / length)`, for each `k` below `length`.
    pub roots: *const [E; 2],
    /// For `length`, or half of it if a side is real.
    pub stages: *const Stages,
    /// Working memory of [`Stages::tile_vectors`], aligned to a vector.
    pub tile: *mut E,
}

/// The routine for one element type.
#[derive(Clone, Copy)]
pub struct Transformer<E> {
    /// The elements in a vector.
    pub lanes: usize,
    /// See [`Transform`].
    pub transform: Entry<Transform<E>>,
}

impl Transformer<f32> {
    /// For `f32`.
    pub fn single(isa: Isa) -> Self {
        isa.find(Both).0
    }
}

impl Transformer<f64> {
    /// For `f64`.
    pub fn double(isa: Isa) -> Self {
        isa.find(Both).1
    }
}

struct Both;

impl Lookup for Both {
    type Found = (Transformer<f32>, Transformer<f64>);

    fn find<T: Target>(self) -> Self::Found {
        (
            Transformer { lanes: T::F32::LANES, transform: T::enter::<Transforming<T::F32>> },
            Transformer { lanes: T::F64::LANES, transform: T::enter::<Transforming<T::F64>> },
        )
    }
}

struct Transforming<V>(PhantomData<V>);

impl<V: Vector<Element: From<f32>>> Routine for Transforming<V> {
    type Arguments = Transform<V::Element>;

    /// A real line is taken for a complex one of half its length, whose parts are its even and its odd elements.
    #[inline(always)]
    unsafe fn run<T: Target>(call: &Self::Arguments) {
        // SAFETY: the caller passes the arrays and the tables, and a tile with one row more than `stages` has points.
        unsafe {
            let (stages, vectors, tile) = (&*call.stages, call.tile.cast::<V>(), call.tile.cast::<Complex<V>>());
            let (points, places) = (stages.points(), stages.places());
            let rows = if points == call.length { points } else { points + 1 };
            let [real, complex] = [call.length, rows].map(|rows| Lines::new(call.lines.clone(), rows, call.inner));

            for (part, from) in [Some(call.input.0), call.input.1].into_iter().flatten().enumerate() {
                let (lines, step) = if call.input.1.is_some() { (&complex, 2) } else { (&real, 1) };
                lines.load::<T, V>(from, vectors.add(part), step);
            }
            if call.output.1.is_none() {
                for edge in [tile, tile.add(points)] {
                    *edge = (*edge).real_part();
                }
                for k in 0..=points / 2 {
                    let (low, high) = (tile.add(k), tile.add(points - k));
                    let (sum, turned) = mirrored(*low, *high, *call.roots.add(k));
                    (*low, *high) = (sum + turned, (sum - turned).conjugate());
                }
            }
            stages.run(tile, call.roots, call.length);
            if call.input.1.is_none() {
                (*tile, *tile.add(points)) = (*tile).sum_and_difference();
                for k in 1..=points / 2 {
                    let (low, high) = (tile.add(places[k]), tile.add(places[points - k]));
                    let (sum, turned) =
                        mirrored((*low).scaled(0.5.into()), (*high).scaled(0.5.into()), *call.roots.add(k));
                    (*low, *high) = (sum - turned, (sum + turned).conjugate());
                }
            }
            match call.output {
                (re, None) => real.store::<T, V>(re, vectors, |row| 2 * places[row / 2] + row % 2),
                (re, Some(im)) => {
                    for (part, to) in [re, im].into_iter().enumerate() {
                        complex.store::<T, V>(to, vectors.add(part), |row| 2 * places[row]);
                    }
                }
            }
        }
    }
}

/// The two terms that link frequencies `k` and `length / 2 - k` of a real line with those of the complex one.
#[inline(always)]
fn mirrored<V: Vector<Element: From<f32>>>(
    low: Complex<V>,
    high: Complex<V>,
    root: [V::Element; 2],
) -> (Complex<V>, Complex<V>) {
    (low + high.conjugate(), (low - high.conjugate()).times(root).times_i())
}
