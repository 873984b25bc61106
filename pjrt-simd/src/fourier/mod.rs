//! Fourier transforms of a few lines at once, each in one lane of the vectors.
//!
//! The lines are copied into a tile, transformed in place by decimation in frequency, and copied out in order.

mod complex;
mod lines;
mod odd;
mod rader;
mod stages;

use std::f64::consts::FRAC_PI_2;
use std::marker::PhantomData;
use std::ops::Range;

use complex::Complex;
use lines::Lines;
use odd::OddStages;
pub use stages::largest_radix;
use stages::{Run, Stages};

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
    /// The number of points.
    pub length: usize,
    /// The numbers from one row to the next. It is 1 if a side is real.
    pub inner: usize,
    /// Positions in `[outer, inner]`: no more than a vector has lanes.
    pub lines: Range<usize>,
    /// `exp(-2πi × k / length)`, for each `k` below `length`.
    pub roots: *const [E; 2],
    /// For this direction and length.
    pub method: *const Method<E>,
    /// Working memory of [`Method::tile_vectors`], aligned to a vector.
    pub tile: *mut E,
}

/// The stages and the tables for one direction and length.
#[derive(Debug)]
pub struct Method<E>(Kind<E>);

#[derive(Debug)]
enum Kind<E> {
    /// For the length, or half of it if a side is real.
    Complex(Stages<E>),
    OddReal(OddStages<E>),
}

impl<E> Method<E> {
    /// `round` makes the numbers of its tables.
    pub fn new(direction: Direction, length: usize, round: fn(f64) -> E) -> Self {
        Self(match direction {
            Direction::Forward | Direction::Inverse => Kind::Complex(Stages::new(length, round)),
            _ if length.is_multiple_of(2) => Kind::Complex(Stages::new(length / 2, round)),
            _ => Kind::OddReal(OddStages::new(length, round)),
        })
    }

    /// The size of the tile.
    pub fn tile_vectors(&self) -> usize {
        2 * match &self.0 {
            Kind::Complex(stages) => stages.places().len() + stages.spare_rows(),
            Kind::OddReal(stages) => 2 * stages.places().len() + stages.spare_rows(),
        }
    }
}

/// `exp(-2πi × power / order)`, from an angle of at most an eighth of a turn.
fn root(power: usize, order: usize) -> [f64; 2] {
    let quarters = (4 * power + order / 2) / order;
    let (sine, cosine) = (((4 * power) as f64 - (quarters * order) as f64) / order as f64 * FRAC_PI_2).sin_cos();
    [[cosine, -sine], [-sine, -cosine], [-cosine, sine], [sine, cosine]][quarters % 4]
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

    #[inline(always)]
    unsafe fn run<T: Target>(call: &Self::Arguments) {
        // SAFETY: the caller makes the same promises.
        unsafe {
            match &(*call.method).0 {
                Kind::Complex(stages) => Self::complex::<T>(call, stages),
                Kind::OddReal(stages) => Self::odd_real::<T>(call, stages),
            }
        }
    }
}

impl<V: Vector<Element: From<f32>>> Transforming<V> {
    /// The inverse is a forward transform too, by way of Hartley's: `re - im` of each frequency is a real line, and
    /// `re - im` of that line's transform is the signal.
    #[inline(always)]
    unsafe fn odd_real<T: Target>(call: &Transform<V::Element>, stages: &OddStages<V::Element>) {
        let places = stages.places();
        let length = call.length;
        let real = Lines::odd(call.lines.clone(), length);
        let spectrum = Lines::new(call.lines.clone(), places.len(), 1);
        // SAFETY: the caller passes the arrays and the tables, and a tile with two rows for each place and the spare ones.
        unsafe {
            let rows = call.tile.cast::<Complex<V>>();
            let line = rows.add(places.len()).cast::<V>();
            if call.direction == Direction::FromReal {
                real.load::<T, V>(call.input, line);
            } else {
                spectrum.load::<T, V>(call.input, rows.cast());
                *line = (*rows).re();
                for k in 1..places.len() {
                    let both = (*rows.add(k)).butterfly();
                    *line.add(k) = both.im();
                    *line.add(length - k) = both.re();
                }
            }
            let spare = rows.add(2 * places.len());
            stages.run::<T, V>(line, Run { rows, transforms: 1, roots: call.roots, order: length, spare });
            if call.direction == Direction::FromReal {
                return spectrum.store::<T, V>(call.output, rows.cast(), |part| 2 * places[part / 2] + part % 2);
            }
            for (k, &row) in places.iter().enumerate() {
                let both = (*rows.add(row)).scaled(call.scale).butterfly();
                *line.add(k) = both.im();
                *line.add(length - k) = both.re();
            }
            real.store::<T, V>(call.output, line, |element| element);
        }
    }

    /// A real line is taken for a complex one of half its length, whose parts are its even and its odd elements.
    #[inline(always)]
    unsafe fn complex<T: Target>(call: &Transform<V::Element>, stages: &Stages<V::Element>) {
        // SAFETY: the caller passes the arrays and the tables, and a tile with a row for each place and the spare ones.
        unsafe {
            let vectors = call.tile.cast::<V>();
            let tile = call.tile.cast::<Complex<V>>();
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
            let spare = tile.add(places.len());
            stages.run::<T, V>(Run { rows: tile, transforms: 1, roots: call.roots, order: call.length, spare });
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
