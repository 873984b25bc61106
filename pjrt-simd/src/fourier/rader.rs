//! Rader's method: with its points in the order of the powers of a generator, the transform of a prime number of points
//! is a circular convolution. That takes two transforms of a length with small factors.

use super::complex::Complex;
use super::root;
use super::stages::{Run, Stages, largest_radix};
use crate::target::{Portable, Target, Vector};

/// If the length of the convolution has a larger factor, one of twice that length with padding is quicker.
const LARGEST_FACTOR: usize = 23;
const LARGEST_PADDED_FACTOR: usize = 8;

#[derive(Debug)]
pub struct Rader<E> {
    /// Those of the generator, modulo the prime, from the first to the last but one.
    powers: Vec<usize>,
    /// For the length of the convolution.
    stages: Stages<E>,
    roots: Vec<[E; 2]>,
    /// The transform of what the points are convolved with, divided by its length.
    filter: Vec<[E; 2]>,
}

impl<E> Rader<E> {
    pub fn new(prime: usize, round: fn(f64) -> E) -> Self {
        let period = prime - 1;
        let powers_of = |base: usize| {
            let next = |power: &usize| Some(power * base % prime).filter(|&next| next != 1);
            std::iter::successors(Some(1), next).collect::<Vec<_>>()
        };
        let powers = (2..prime).map(powers_of).find(|powers| powers.len() == period).expect("a prime has a generator");
        let mut length = period;
        if largest_radix(period) > LARGEST_FACTOR {
            length = (2 * period - 1).next_multiple_of(8);
            while largest_radix(length) > LARGEST_PADDED_FACTOR {
                length += 8;
            }
        }

        let roots: Vec<_> = (0..length).map(|power| root(power, length)).collect();
        let mut rows = vec![[0.0; 2]; length];
        for lag in 0..period {
            rows[lag] = root(powers[(period - lag) % period], prime);
            rows[(length - lag) % length] = root(powers[lag], prime);
        }
        let exact = Stages::new(length, |number| number);
        let run = Run::<[f64; 1]> {
            rows: rows.as_mut_ptr().cast(),
            transforms: 1,
            roots: roots.as_ptr(),
            order: length,
            spare: std::ptr::null_mut(),
        };
        // SAFETY: a pair is a complex vector of one lane, and a length with small factors needs no spare rows.
        unsafe { exact.run::<Portable, _>(run) };
        let filter = exact.places()[..length].iter().map(|&row| rows[row].map(|part| round(part / length as f64)));
        Self {
            powers,
            stages: Stages::new(length, round),
            roots: roots.iter().map(|root| root.map(round)).collect(),
            filter: filter.collect(),
        }
    }

    pub fn spare_rows(&self) -> usize {
        2 * self.roots.len()
    }

    /// Reads all points, and then writes each frequency.
    ///
    /// # Safety
    /// The processor has the target, and `spare` has [`spare_rows`](Self::spare_rows).
    #[inline(always)]
    pub unsafe fn transform<T: Target, V: Vector<Element = E>>(
        &self,
        read: impl Fn(usize) -> Complex<V>,
        write: impl Fn(usize, Complex<V>),
        spare: *mut Complex<V>,
    ) where
        E: Copy + From<f32>,
    {
        let length = self.roots.len();
        let places = &self.stages.places()[..length];
        let run =
            |rows| Run { rows, transforms: 1, roots: self.roots.as_ptr(), order: length, spare: std::ptr::null_mut() };
        let first = read(0);
        // SAFETY: the caller's promise. Every place is below the length.
        unsafe {
            let product = spare.add(length);
            for (row, &point) in self.powers.iter().enumerate() {
                *spare.add(row) = read(point);
            }
            for row in self.powers.len()..length {
                *spare.add(row) = first.zero();
            }
            self.stages.run::<T, V>(run(spare));
            write(0, first + *spare);

            // The inverse transform is the conjugate of the conjugate's transform.
            for (row, (&place, &factor)) in places.iter().zip(&self.filter).enumerate() {
                *product.add(row) = (*spare.add(place)).times(factor).conjugate();
            }
            self.stages.run::<T, V>(run(product));
            write(1, first + (*product).conjugate());
            for (&frequency, &place) in self.powers.iter().rev().zip(&places[1..self.powers.len()]) {
                write(frequency, first + (*product.add(place)).conjugate());
            }
        }
    }
}
