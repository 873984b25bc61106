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

/// Opposite a real side lie only `length / 2 + 1` rows, which the others mirror.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Direction {
    Forward,
    Inverse,
    FromReal,
    /// The inverse of `FromReal`.
    ToReal,
}

/// The arguments of a transform along the middle dimension of `[outer, length, inner]`.
#[derive(Clone, Debug)]
pub struct Transform<E> {
    /// Which transform it is.
    pub direction: Direction,
    /// Complex numbers, or each two neighbours of a real line.
    pub input: *const [E; 2],
    /// Likewise.
    pub output: *mut [E; 2],
    /// What an inverse is multiplied by.
    pub scale: E,
    /// Even, if a side is real.
    pub length: usize,
    /// The numbers from one row to the next. It is 1 if a side is real.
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
            let lines = |rows| Lines::new(call.lines.clone(), rows, call.inner);

            lines(points + usize::from(call.direction == Direction::ToReal)).load::<T, V>(call.input, vectors);
            if call.direction == Direction::ToReal {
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
            if call.direction == Direction::FromReal {
                (*tile, *tile.add(points)) = (*tile).sum_and_difference();
                for k in 1..=points / 2 {
                    let (low, high) = (tile.add(places[k]), tile.add(places[points - k]));
                    let (sum, turned) =
                        mirrored((*low).scaled(0.5.into()), (*high).scaled(0.5.into()), *call.roots.add(k));
                    (*low, *high) = (sum - turned, (sum + turned).conjugate());
                }
            }
            if matches!(call.direction, Direction::Inverse | Direction::ToReal) {
                (0..points).for_each(|row| *tile.add(row) = (*tile.add(row)).scaled(call.scale));
            }
            // The inverse transform is the forward one, read backwards from its first element.
            let backwards = |at: usize| if at == 0 { 0 } else { call.length - at };
            let place = |part: usize| {
                let part = match call.direction {
                    Direction::Forward | Direction::FromReal => part,
                    Direction::Inverse => 2 * backwards(part / 2) + part % 2,
                    Direction::ToReal => backwards(part),
                };
                2 * places[part / 2] + part % 2
            };
            lines(points + usize::from(call.direction == Direction::FromReal)).store::<T, V>(
                call.output,
                vectors,
                place,
            );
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
