//! Seeded matrices of chosen spectra and scales, and the bound on errors.

use std::cell::Cell;
use std::marker::PhantomData;

use num_traits::Float;
use pjrt_linalg::{Lapack, Precision, Real, Serial, Threads};
use pjrt_simd::Isa;

use crate::dense::{C64, Dense};

/// Errors may be so many times `n ε`.
const BOUND: f64 = 30.0;

/// Sizes at which every kind of matrix is tried.
const SMALL: [usize; 12] = [0, 1, 2, 3, 4, 5, 8, 11, 13, 17, 34, 49];
/// Sizes past the block sizes, at which the kinds take turns.
const MEDIUM: [usize; 4] = [65, 83, 101, 140];

/// The singular values of a matrix, or the magnitudes of its eigenvalues.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spectrum {
    Even,
    /// From 1 down to ε.
    Geometric,
    /// Three clusters, each a few ε wide.
    Clustered,
    OneLarge,
    HalfRank,
    Ones,
    Zero,
}

const SPECTRA: [Spectrum; 7] = {
    use Spectrum::*;
    [Even, Geometric, Clustered, OneLarge, HalfRank, Ones, Zero]
};

/// Claims a number of threads, and runs the tasks backwards on up to three real ones.
pub struct Pretend(pub usize);

impl Threads for Pretend {
    fn count(&self) -> usize {
        self.0
    }

    fn run(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        // Starting threads is slow, so only a few of the many forks do it.
        thread_local!(static FORKS: Cell<usize> = const { Cell::new(0) });
        if !FORKS.replace(FORKS.get() + 1).is_multiple_of(64) {
            return (0..tasks).rev().for_each(task);
        }
        std::thread::scope(|scope| {
            for first in 0..3 {
                scope.spawn(move || (first..tasks).step_by(3).rev().for_each(task));
            }
        });
    }

    fn is_stopped(&self) -> bool {
        false
    }
}

#[derive(Debug)]
pub struct Case<T> {
    pub n: usize,
    pub spectrum: Spectrum,
    pub scale: f64,
    pub isa: Isa,
    /// Counts the cases, for options to take turns.
    pub index: usize,
    state: Cell<u64>,
    element: PhantomData<T>,
}

impl<T: Precision> Case<T> {
    pub fn new(n: usize, index: usize) -> Self {
        let sets = Isa::available();
        let state = Cell::new(index as u64);
        Self {
            n,
            spectrum: Spectrum::Even,
            scale: 1.0,
            isa: sets[index % sets.len()],
            index,
            state,
            element: PhantomData,
        }
    }

    pub fn all() -> Vec<Self> {
        let extreme = if size_of::<T::Real>() == 4 { 1e30 } else { 1e300 };
        let mut kinds = SPECTRA.map(|spectrum| (spectrum, 1.0)).to_vec();
        kinds.extend([(Spectrum::Even, extreme), (Spectrum::Even, 1.0 / extreme)]);
        let small = SMALL.iter().flat_map(|n| kinds.iter().map(move |kind| (n, kind)));
        let medium = MEDIUM.iter().rev().cycle().zip(&kinds);
        let case = |(index, (&n, &(spectrum, scale)))| Self { spectrum, scale, ..Self::new(n, index) };
        small.chain(medium).enumerate().map(case).collect()
    }

    pub fn lapack(&self) -> Lapack<'static, T> {
        Lapack::new(self.isa, &Serial)
    }

    pub fn epsilon(&self) -> f64 {
        T::Real::epsilon().wide()
    }

    /// Uniform between -1 and 1, by SplitMix64.
    pub fn uniform(&self) -> f64 {
        self.state.set(self.state.get().wrapping_add(0x9e37_79b9_7f4a_7c15));
        let mut bits = self.state.get();
        bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (bits ^ (bits >> 31)) as i64 as f64 / i64::MAX as f64
    }

    pub fn random(&self, rows: usize, columns: usize) -> Dense {
        Dense::from_fn(rows, columns, |_, _| C64::new(self.uniform(), self.uniform())).rounded::<T>()
    }

    /// Square, tall, wide, and much taller and wider.
    pub fn shape(&self) -> [usize; 2] {
        let n = self.n;
        [[n, n], [n + n / 3 + 1, n], [n, n + n / 3 + 1], [2 * n + 3, n], [n, 2 * n + 3]][self.index % 5]
    }

    /// In decreasing order.
    pub fn values(&self) -> Vec<f64> {
        let value = |i: usize| {
            let along = i as f64 / self.n as f64;
            match self.spectrum {
                Spectrum::Even => 1.0 - 0.9 * along,
                Spectrum::Geometric => self.epsilon().powf(along),
                Spectrum::Clustered => 1.0 - (3.0 * along).floor() / 4.0 - i as f64 * self.epsilon(),
                Spectrum::OneLarge => [1.0, self.epsilon().sqrt()][i.min(1)],
                Spectrum::HalfRank => (1.0 - 2.0 * along).max(0.0),
                Spectrum::Ones => 1.0,
                Spectrum::Zero => 0.0,
            }
        };
        (0..self.n).map(|i| self.scale * value(i)).collect()
    }

    pub fn unitary(&self, n: usize) -> Dense {
        let mut q = Dense::identity(n);
        for _ in 0..n {
            let v = self.random(n, 1).elements;
            q.reflect((2.0 / v.iter().map(C64::norm_sqr).sum::<f64>()).into(), &v);
        }
        q
    }

    /// It has the case's singular values. The smaller dimension is `n`.
    pub fn general(&self, rows: usize, columns: usize) -> Dense {
        let u = self.unitary(rows).part(0..rows, 0..self.n);
        let vt = self.unitary(columns).part(0..self.n, 0..columns);
        (&(&u * &Dense::diagonal(&self.values())) * &vt).rounded::<T>()
    }

    pub fn hermitian(&self, eigenvalues: &[f64]) -> Dense {
        let q = self.unitary(self.n);
        let a = &(&q * &Dense::diagonal(eigenvalues)) * &q.adjoint();
        a.map(|i, j, x| (x + a[(j, i)].conj()) / 2.0).rounded::<T>()
    }

    /// Checks that two matrices differ by no more than the bound, relative to `size`.
    #[track_caller]
    pub fn assert_within(&self, actual: &Dense, expected: &Dense, size: f64) {
        let order = self.n.max(actual.rows).max(actual.columns) as f64;
        let error = (actual - expected).norm();
        let ratio = if error == 0.0 { 0.0 } else { error / size / (order * self.epsilon()) };
        assert!(ratio <= BOUND, "an error of {ratio} n ε in {self:?}");
    }

    #[track_caller]
    pub fn assert_close(&self, actual: &Dense, expected: &Dense) {
        self.assert_within(actual, expected, expected.norm());
    }

    #[track_caller]
    pub fn assert_orthonormal(&self, q: &Dense) {
        self.assert_within(&(&q.adjoint() * q), &Dense::identity(q.columns), 1.0);
    }
}

/// Outputs start as NaN, to show any element that is not written.
pub fn unset<T: pjrt_linalg::Element>(length: usize) -> Vec<T> {
    vec![T::from_parts(Float::nan(), Float::nan()); length]
}
