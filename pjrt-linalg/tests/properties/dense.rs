//! Plain complex matrices in double precision, to make inputs and check results without the crate's help.

use std::ops::{Index, IndexMut, Mul, Range, Sub};

use pjrt_linalg::{Complex, Element, Real};

pub type C64 = Complex<f64>;

#[derive(Clone, Debug, PartialEq)]
pub struct Dense {
    pub rows: usize,
    pub columns: usize,
    pub elements: Vec<C64>,
}

impl Dense {
    pub fn from_fn(rows: usize, columns: usize, mut element: impl FnMut(usize, usize) -> C64) -> Self {
        Self { rows, columns, elements: (0..rows * columns).map(|at| element(at % rows, at / rows)).collect() }
    }

    pub fn of<T: Element>(rows: usize, columns: usize, elements: &[T]) -> Self {
        assert_eq!(elements.len(), rows * columns);
        Self { rows, columns, elements: elements.iter().map(|x| C64::new(x.re().wide(), x.im().wide())).collect() }
    }

    pub fn diagonal<T: Element>(values: &[T]) -> Self {
        let values = Self::of(values.len(), 1, values);
        Self::from_fn(values.rows, values.rows, |i, j| if i == j { values[(i, 0)] } else { 0.0.into() })
    }

    pub fn identity(n: usize) -> Self {
        Self::diagonal(&vec![1.0; n])
    }

    pub fn to_vec<T: Element>(&self) -> Vec<T> {
        self.elements.iter().map(|x| T::from_parts(Real::of(x.re), Real::of(x.im))).collect()
    }

    /// The nearest matrix of that type.
    pub fn rounded<T: Element>(&self) -> Self {
        Self::of(self.rows, self.columns, &self.to_vec::<T>())
    }

    pub fn map(&self, mut element: impl FnMut(usize, usize, C64) -> C64) -> Self {
        Self::from_fn(self.rows, self.columns, |i, j| element(i, j, self[(i, j)]))
    }

    /// With zeros in the other places.
    pub fn keep(&self, stays: impl Fn(usize, usize) -> bool) -> Self {
        self.map(|i, j, x| if stays(i, j) { x } else { 0.0.into() })
    }

    pub fn scaled(&self, factor: f64) -> Self {
        self.map(|_, _, x| x * factor)
    }

    pub fn part(&self, rows: Range<usize>, columns: Range<usize>) -> Self {
        Self::from_fn(rows.len(), columns.len(), |i, j| self[(rows.start + i, columns.start + j)])
    }

    pub fn adjoint(&self) -> Self {
        Self::from_fn(self.columns, self.rows, |i, j| self[(j, i)].conj())
    }

    /// The greatest column sum, or NaN.
    pub fn norm(&self) -> f64 {
        let sums = self.elements.chunks(self.rows.max(1)).map(|column| column.iter().map(|x| x.l1_norm()).sum::<f64>());
        sums.fold(0.0, |largest, sum| if sum > largest || sum.is_nan() { sum } else { largest })
    }

    /// `self = (I - tau v vᴴ) self`.
    pub fn reflect(&mut self, tau: C64, v: &[C64]) {
        for column in self.elements.chunks_mut(self.rows.max(1)) {
            let factor = tau * v.iter().zip(&*column).map(|(v, x)| v.conj() * x).sum::<C64>();
            for (x, v) in column.iter_mut().zip(v) {
                *x -= factor * v;
            }
        }
    }

    /// `H₀ H₁ …`, where the one of reflector `j` is in row `j + shift`, above its stored part.
    pub fn product_of_reflectors<T: Element>(&self, tau: &[T], shift: usize) -> Self {
        let mut q = Self::identity(self.rows);
        for (j, &tau) in Self::of(tau.len(), 1, tau).elements.iter().enumerate().rev() {
            let mut v = self.part(0..self.rows, j..j + 1).keep(|i, _| i > j + shift);
            v[(j + shift, 0)] = 1.0.into();
            q.reflect(tau, &v.elements);
        }
        q
    }
}

impl Index<(usize, usize)> for Dense {
    type Output = C64;

    fn index(&self, (i, j): (usize, usize)) -> &C64 {
        &self.elements[i + j * self.rows]
    }
}

impl IndexMut<(usize, usize)> for Dense {
    fn index_mut(&mut self, (i, j): (usize, usize)) -> &mut C64 {
        &mut self.elements[i + j * self.rows]
    }
}

impl Mul for &Dense {
    type Output = Dense;

    fn mul(self, other: &Dense) -> Dense {
        assert_eq!(self.columns, other.rows);
        let mut product = Dense::from_fn(self.rows, other.columns, |_, _| 0.0.into());
        for (j, sums) in product.elements.chunks_mut(self.rows.max(1)).enumerate() {
            for (k, column) in self.elements.chunks(self.rows).enumerate() {
                let factor = other[(k, j)];
                if factor != 0.0.into() {
                    sums.iter_mut().zip(column).for_each(|(sum, x)| *sum += x * factor);
                }
            }
        }
        product
    }
}

impl Sub for &Dense {
    type Output = Dense;

    fn sub(self, other: &Dense) -> Dense {
        assert_eq!((self.rows, self.columns), (other.rows, other.columns));
        self.map(|i, j, x| x - other[(i, j)])
    }
}
