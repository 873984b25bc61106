//! The butterflies of a transform, on a tile that has a row of complex vectors per point.

use std::marker::PhantomData;
use std::mem::MaybeUninit;

use super::complex::Complex;
use super::rader::Rader;
use crate::target::{Routine, Target, Vector};

/// The largest comes first, since each stage is a pass over the tile.
const RADICES: [usize; 6] = [8, 7, 5, 4, 3, 2];
/// Other primes up to this one have a butterfly whose time grows as their square. Larger ones take [`Rader`]'s method.
pub const LARGEST_DIRECT_PRIME: usize = 47;
/// So many bytes of the tile go through all their remaining stages together, in the first-level cache.
const NEAR_BYTES: usize = 16 << 10;

/// How to transform a number of complex points.
#[derive(Debug)]
pub struct Stages<E> {
    stages: Vec<Division<E>>,
    places: Vec<usize>,
}

/// Divides transforms of `span` points into `radix` shorter ones each.
#[derive(Debug)]
struct Division<E> {
    radix: usize,
    span: usize,
    rader: Option<Rader<E>>,
}

/// The arguments of [`Stages::run`].
pub struct Run<V: Vector> {
    /// The rows of the transforms, one transform after another.
    pub rows: *mut Complex<V>,
    pub transforms: usize,
    /// All those of `order`, which is a multiple of the points.
    pub roots: *const [V::Element; 2],
    pub order: usize,
    /// Working memory of [`Stages::spare_rows`].
    pub spare: *mut Complex<V>,
}

impl<E> Stages<E> {
    /// `round` makes the numbers of its tables.
    pub fn new(points: usize, round: fn(f64) -> E) -> Self {
        let mut stages = Vec::new();
        let mut places = vec![0];
        let mut span = points;
        while span > 1 {
            let radix = radix(span);
            stages.push(Division {
                radix,
                span,
                rader: (radix > LARGEST_DIRECT_PRIME).then(|| Rader::new(radix, round)),
            });
            span /= radix;
            places = (0..radix).flat_map(|digit| places.iter().map(move |place| place + digit * span)).collect();
        }
        places.push(points);
        Self { stages, places }
    }

    pub fn points(&self) -> usize {
        self.places.len() - 1
    }

    /// The row in which each frequency ends up, and then the row after the last.
    pub fn places(&self) -> &[usize] {
        &self.places
    }

    pub fn spare_rows(&self) -> usize {
        self.stages.iter().filter_map(|stage| stage.rader.as_ref()).map(Rader::spare_rows).max().unwrap_or(0)
    }

    /// # Safety
    /// The processor has the target, and `run` describes valid memory.
    #[inline(always)]
    pub unsafe fn run<T: Target, V: Vector<Element = E>>(&self, run: Run<V>)
    where
        E: From<f32>,
    {
        // SAFETY: the caller's promise. An entry of its own keeps its callers small.
        unsafe { T::enter::<Running<V>>(&(&raw const *self, run)) }
    }
}

struct Running<V>(PhantomData<V>);

impl<V: Vector<Element: From<f32>>> Routine for Running<V> {
    type Arguments = (*const Stages<V::Element>, Run<V>);

    #[inline(always)]
    unsafe fn run<T: Target>(&(stages, Run { rows, transforms, roots, order, spare }): &Self::Arguments) {
        // SAFETY: `near` and every span divide the rows, so those of each stage lie within them.
        unsafe {
            let all = transforms * (*stages).points();
            let stages = &(*stages).stages;
            let is_near = |&span: &usize| span * size_of::<Complex<V>>() <= NEAR_BYTES;
            let near = stages.iter().map(|stage| stage.span).chain([1]);
            let near = [all].into_iter().chain(near).find(is_near).unwrap_or(1);
            for start in (0..all).step_by(near) {
                for &Division { radix, span, ref rader } in stages {
                    if span > near && !start.is_multiple_of(span) {
                        continue;
                    }
                    let stage = Stage { first: rows.add(start), rows: span.max(near), span, roots, order };
                    match (radix, rader) {
                        (2, _) => stage.run::<2>(),
                        (3, _) => stage.run::<3>(),
                        (4, _) => stage.run::<4>(),
                        (5, _) => stage.run::<5>(),
                        (7, _) => stage.run::<7>(),
                        (8, _) => stage.run::<8>(),
                        (_, None) => stage.run_prime(radix),
                        (_, Some(rader)) => stage.run_rader::<T>(radix, rader, spare),
                    }
                }
            }
        }
    }
}

/// The radix of the next stage of a transform of `span` points, which are more than one.
pub fn radix(span: usize) -> usize {
    let mut radices = RADICES.into_iter().chain(11..=span.isqrt());
    radices.find(|&radix| span.is_multiple_of(radix) && (radix, span) != (8, 16)).unwrap_or(span)
}

/// The largest radix of any stage.
pub fn largest_radix(mut points: usize) -> usize {
    let mut largest = 1;
    while points > 1 {
        let radix = radix(points);
        largest = largest.max(radix);
        points /= radix;
    }
    largest
}

/// One stage of some adjacent transforms of `span` points.
struct Stage<V: Vector> {
    first: *mut Complex<V>,
    rows: usize,
    span: usize,
    roots: *const [V::Element; 2],
    order: usize,
}

impl<V: Vector<Element: From<f32>>> Stage<V> {
    #[inline(always)]
    unsafe fn run<const RADIX: usize>(&self) {
        let (gap, step) = (self.span / RADIX, self.order / self.span);
        // SAFETY: the caller passes the rows, and every power here is below the order.
        unsafe {
            let own: [_; RADIX] = std::array::from_fn(|k| *self.roots.add(k * gap * step));
            for start in (0..self.rows).step_by(self.span) {
                for within in 0..gap {
                    let row = self.first.add(start + within);
                    let y = butterfly(std::array::from_fn(|k| *row.add(k * gap)), &own);
                    *row = y[0];
                    if within == 0 {
                        (1..RADIX).for_each(|k| *row.add(k * gap) = y[k]);
                        continue;
                    }
                    for (k, y) in y.into_iter().enumerate().skip(1) {
                        *row.add(k * gap) = y.times(*self.roots.add(k * within * step));
                    }
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn run_rader<T: Target>(&self, radix: usize, rader: &Rader<V::Element>, spare: *mut Complex<V>) {
        let gap = self.span / radix;
        let step = self.order / self.span;
        for start in (0..self.rows).step_by(self.span) {
            for within in 0..gap {
                // SAFETY: the caller passes the rows and the spare ones, and every power here is below the order.
                unsafe {
                    let row = self.first.add(start + within);
                    rader.transform::<T, V>(
                        |j| *row.add(j * gap),
                        #[inline(always)]
                        |k, y| {
                            *row.add(k * gap) =
                                if within == 0 { y } else { y.times(*self.roots.add(k * within * step)) }
                        },
                        spare,
                    );
                }
            }
        }
    }

    /// For an odd radix of up to [`LARGEST_DIRECT_PRIME`], by the method of [`butterfly`].
    #[inline(always)]
    unsafe fn run_prime(&self, radix: usize) {
        let (gap, step) = (self.span / radix, self.order / self.span);
        let mut pairs = [MaybeUninit::<[Complex<V>; 2]>::uninit(); LARGEST_DIRECT_PRIME / 2];
        let pairs = &mut pairs[..radix / 2];
        // SAFETY: the caller passes the rows, every power here is below the order, and each pair is written first.
        unsafe {
            for start in (0..self.rows).step_by(self.span) {
                for within in 0..gap {
                    let row = |k: usize| self.first.add(start + within + k * gap);
                    let first = *row(0);
                    let mut total = first;
                    for (j, pair) in (1..).zip(pairs.iter_mut()) {
                        let [sum, _] = *pair.write([*row(j) + *row(radix - j), *row(j) - *row(radix - j)]);
                        total = total + sum;
                    }
                    *row(0) = total;
                    for k in 1..=radix / 2 {
                        let mut cosines = first;
                        let mut sines = first.zero();
                        let mut power = 0;
                        for pair in pairs.iter() {
                            power = if power + k >= radix { power + k - radix } else { power + k };
                            let [cosine, sine] = *self.roots.add(power * gap * step);
                            let [sum, difference] = pair.assume_init();
                            cosines = cosines.plus_scaled(sum, cosine);
                            sines = sines.plus_scaled(difference, sine);
                        }
                        for (k, y) in [(k, cosines + sines.times_i()), (radix - k, cosines - sines.times_i())] {
                            *row(k) = if within == 0 { y } else { y.times(*self.roots.add(k * within * step)) };
                        }
                    }
                }
            }
        }
    }
}

/// The transform of `RADIX` points, given the roots of that order.
#[inline(always)]
fn butterfly<V: Vector<Element: From<f32>>, const RADIX: usize>(
    x: [Complex<V>; RADIX],
    roots: &[[V::Element; 2]; RADIX],
) -> [Complex<V>; RADIX] {
    let mut y = x;
    match RADIX {
        2 => y.copy_from_slice(&[x[0] + x[1], x[0] - x[1]]),
        4 => y.copy_from_slice(&four([x[0], x[1], x[2], x[3]])),
        8 => {
            let (even, [a, b, c, d]) = (four([x[0], x[2], x[4], x[6]]), four([x[1], x[3], x[5], x[7]]));
            let odd = [a, b.times(roots[1]), c.times_i().scaled((-1.0).into()), d.times(roots[3])];
            for k in 0..4 {
                (y[k], y[k + 4]) = (even[k] + odd[k], even[k] - odd[k]);
            }
        }
        // Opposite points share their cosines and sines, and so do opposite frequencies.
        _ => {
            for k in 1..=RADIX / 2 {
                y[0] = y[0] + (x[k] + x[RADIX - k]);
                let mut cosines = x[0].plus_scaled(x[1] + x[RADIX - 1], roots[k][0]);
                let mut sines = (x[1] - x[RADIX - 1]).scaled(roots[k][1]);
                for j in 2..=RADIX / 2 {
                    let [cosine, sine] = roots[j * k % RADIX];
                    cosines = cosines.plus_scaled(x[j] + x[RADIX - j], cosine);
                    sines = sines.plus_scaled(x[j] - x[RADIX - j], sine);
                }
                (y[k], y[RADIX - k]) = (cosines + sines.times_i(), cosines - sines.times_i());
            }
        }
    }
    y
}

#[inline(always)]
fn four<V: Vector<Element: From<f32>>>([a, b, c, d]: [Complex<V>; 4]) -> [Complex<V>; 4] {
    let turned = (b - d).times_i();
    [(a + c) + (b + d), (a - c) - turned, (a + c) - (b + d), (a - c) + turned]
}
