//! The transform of a real line of odd length, in half the work of a complex one.
//!
//! A stage of radix `r` turns a real line into a real one that is `r` times shorter, and `r - 1` complex ones. Those are
//! conjugates in pairs, so only half of them are made and transformed. The real one goes on to the next such stage.

use std::mem::MaybeUninit;

use super::complex::Complex;
use super::rader::Rader;
use super::stages::{LARGEST_DIRECT_PRIME, Run, Stages, radix};
use crate::target::{Target, Vector};

#[derive(Debug)]
pub struct OddStages<E> {
    levels: Vec<Level<E>>,
    /// The row of each frequency up to half the length.
    places: Vec<usize>,
    /// The rows that end up with the conjugate of their frequency.
    mirrored: Vec<usize>,
}

#[derive(Debug)]
struct Level<E> {
    radix: usize,
    rader: Option<Rader<E>>,
    /// For the complex lines, which start in this row.
    stages: Stages<E>,
    first_row: usize,
}

impl<E> OddStages<E> {
    pub fn new(length: usize, round: fn(f64) -> E) -> Self {
        let mut all = Self { levels: Vec::new(), places: vec![0; length / 2 + 1], mirrored: Vec::new() };
        let mut span = length;
        let mut first_row = 1;
        while span > 1 {
            let radix = radix(span);
            let points = span / radix;
            let stages = Stages::new(points, round);
            for line in 0..radix / 2 {
                for (own, place) in stages.places()[..points].iter().enumerate() {
                    let frequency = (1 + line + radix * own) * (length / span);
                    let row = first_row + line * points + place;
                    all.places[frequency.min(length - frequency)] = row;
                    if frequency > length / 2 {
                        all.mirrored.push(row);
                    }
                }
            }
            let rader = (radix > LARGEST_DIRECT_PRIME).then(|| Rader::new(radix, round));
            all.levels.push(Level { radix, rader, stages, first_row });
            first_row += radix / 2 * points;
            span = points;
        }
        all
    }

    pub fn places(&self) -> &[usize] {
        &self.places
    }

    pub fn spare_rows(&self) -> usize {
        let own = |level: &Level<E>| level.rader.as_ref().map_or(0, Rader::spare_rows);
        self.levels.iter().map(|level| own(level).max(level.stages.spare_rows())).max().unwrap_or(0)
    }

    /// Transforms `line`, which it overwrites, into the rows of `run`, whose order is the length.
    ///
    /// # Safety
    /// The processor has the target, and all are valid and apart: a vector for each point, and a row for each place.
    #[inline(always)]
    pub unsafe fn run<T: Target, V: Vector<Element = E>>(&self, line: *mut V, run: Run<V>)
    where
        E: Copy + From<f32>,
    {
        // SAFETY: the caller's promise.
        unsafe {
            for level in &self.levels {
                let rows = run.rows.add(level.first_row);
                let gap = level.stages.points();
                let stage = Stage { line, rows, gap, roots: run.roots, step: run.order / gap / level.radix };
                match (level.radix, &level.rader) {
                    (3, _) => stage.run(3),
                    (5, _) => stage.run(5),
                    (7, _) => stage.run(7),
                    (radix, None) => stage.run(radix),
                    (radix, Some(rader)) => stage.run_rader::<T>(radix, rader, run.spare),
                }
                if gap > 1 {
                    level.stages.run::<T, V>(Run { rows, transforms: level.radix / 2, ..run });
                }
            }
            *run.rows = Complex::real(*line);
            for &row in &self.mirrored {
                *run.rows.add(row) = (*run.rows.add(row)).conjugate();
            }
        }
    }
}

/// One stage of a real line of `radix × gap` points. Every `step`-th root is one of that order.
struct Stage<V: Vector> {
    line: *mut V,
    rows: *mut Complex<V>,
    gap: usize,
    roots: *const [V::Element; 2],
    step: usize,
}

impl<V: Vector<Element: From<f32>>> Stage<V> {
    /// Writes frequency `k` of the butterfly at `within`, for `k` from 1 to half the radix.
    #[inline(always)]
    unsafe fn write(&self, k: usize, within: usize, y: Complex<V>) {
        // SAFETY: the caller passes the rows, and the power is below the order.
        unsafe {
            let y = if within == 0 { y } else { y.times(*self.roots.add(k * within * self.step)) };
            *self.rows.add((k - 1) * self.gap + within) = y;
        }
    }

    /// Opposite points share their cosines and sines.
    #[inline(always)]
    unsafe fn run(&self, radix: usize) {
        let mut pairs = [MaybeUninit::<Complex<V>>::uninit(); LARGEST_DIRECT_PRIME / 2];
        let pairs = &mut pairs[..radix / 2];
        // SAFETY: the caller passes the line, every power here is below the order, and each pair is written first.
        unsafe {
            for within in 0..self.gap {
                let point = |j: usize| self.line.add(within + j * self.gap);
                let first = *point(0);
                let mut total = first;
                for (j, pair) in (1..).zip(pairs.iter_mut()) {
                    total = total.add(pair.write(Complex::new(*point(j), *point(radix - j)).butterfly()).re());
                }
                *point(0) = total;
                for k in 1..=radix / 2 {
                    let mut y = Complex::real(first);
                    let mut power = 0;
                    for pair in pairs.iter() {
                        power = if power + k >= radix { power + k - radix } else { power + k };
                        y = y.plus_parts_scaled(pair.assume_init(), *self.roots.add(power * self.gap * self.step));
                    }
                    self.write(k, within, y);
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn run_rader<T: Target>(&self, radix: usize, rader: &Rader<V::Element>, spare: *mut Complex<V>) {
        for within in 0..self.gap {
            // SAFETY: the caller passes the line, the rows and the spare ones.
            unsafe {
                rader.transform::<T, V>(
                    #[inline(always)]
                    |j| Complex::real(*self.line.add(within + j * self.gap)),
                    #[inline(always)]
                    |k, y| {
                        if k == 0 {
                            *self.line.add(within) = y.re();
                        } else if k <= radix / 2 {
                            self.write(k, within, y);
                        }
                    },
                    spare,
                );
            }
        }
    }
}
