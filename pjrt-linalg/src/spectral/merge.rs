//! The merge of divide and conquer: the solved halves and the element between them make a problem of rank one.

use super::secular::Secular;
use super::{Givens, largest, roundoff};
use crate::matrix::Matrix;
use crate::scratch::{Scratch, scratch};
use crate::{Context, Element, Real, Result};

/// The halves of the rows in which a column of vectors is not zero. In this order each half's columns are adjacent.
const TOP: u8 = 0;
const BOTH: u8 = 1;
const BOTTOM: u8 = 2;

/// Forming an element of a vector takes about as long as so many multiply-adds of a matmul.
const ELEMENT_COST: usize = 30;

/// `diag(d) + rho z zᵀ`, or else the matrix with `z` as one row and `d` on the rest of its diagonal.
pub struct Merge<'a, R> {
    pub d: Matrix<'a, f64>,
    pub z: Matrix<'a, f64>,
    pub problem: Problem<'a, R>,
    /// The eigenvectors or right singular vectors of the halves.
    pub v: Matrix<'a, R>,
    /// The rows and columns of vectors that belong to the first half.
    pub cut: usize,
}

#[derive(Clone, Copy)]
pub enum Problem<'a, R> {
    /// `z` has norm 1.
    Eigenvalues { rho: f64 },
    /// `z` is row `cut - 1`, where `d` is zero.
    SingularValues { u: Matrix<'a, R> },
}

/// The columns that deflation left for the secular equation.
struct Kept<'a> {
    /// By increasing value.
    columns: &'a [usize],
    /// For every column.
    halves: &'a [u8],
    cut: usize,
}

impl<R: Real> Context<'_, R> {
    /// Leaves the values of the whole in `d`, in no order, and its vectors in place of those of the halves.
    pub(super) fn merge(&self, merge: Merge<R>) -> Result {
        let Merge { d, z, problem, v, cut } = merge;
        let n = d.rows();
        let scale = largest(d).max(match problem {
            Problem::Eigenvalues { rho } => rho,
            Problem::SingularValues { .. } => largest(z),
        });
        if scale == 0.0 {
            return Ok(());
        }
        d.update(|value| value / scale);
        let rho = match problem {
            Problem::Eigenvalues { rho } => rho / scale,
            Problem::SingularValues { .. } => {
                z.update(|value| value / scale);
                1.0
            }
        };
        let mut order = Scratch::<usize>::new(n, 1)?;
        let mut halves = Scratch::<u8>::new(n, 1)?;
        let k = self.deflate(&merge, rho, &mut order, &mut halves);
        let kept = Kept { columns: &order[..k], halves: &halves, cut };

        scratch!(space: f64, k, k + 4);
        let distances = space.part(.., ..k);
        let [values, weights, roots, numerators] = [0, 1, 2, 3].map(|index| space.column(.., k + index));
        for (j, &column) in kept.columns.iter().enumerate() {
            values.put(j, d.at(column));
            weights.put(j, rho * z.at(column).powi(2));
        }
        let is_squared = matches!(problem, Problem::SingularValues { .. });
        self.with_type().solve_secular(Secular { values, weights, is_squared }, roots, distances, numerators)?;
        for (j, &column) in kept.columns.iter().enumerate() {
            numerators.put(j, numerators.at(j).copysign(z.at(column)));
        }

        self.combine(v, &kept, distances, &|vector| {
            for j in 0..vector.rows() {
                vector.put(j, numerators.at(j) / vector.at(j));
            }
        })?;
        if let Problem::SingularValues { u } = problem {
            self.combine(u, &kept, distances, &|vector| {
                for j in 0..vector.rows() {
                    vector.put(j, values.at(j) * vector.at(j));
                }
                vector.put(0, -1.0);
            })?;
        }
        kept.make_room(|from, to| d.put(to, d.at(from)))?;
        d.slice(..k).copy_from(roots);
        d.update(|value| value * scale);
        Ok(())
    }

    /// Sets aside each column whose `z` is negligible, or can be made so by a rotation with a column of nearly the
    /// same value. Lists the others at the front of `order`, and returns their number.
    fn deflate(&self, merge: &Merge<R>, rho: f64, order: &mut [usize], halves: &mut [u8]) -> usize {
        let &Merge { d, z, problem, v, cut } = merge;
        let tolerance = 4.0 * roundoff::<R>();
        for j in 0..order.len() {
            order[j] = j;
            halves[j] = if j < cut { TOP } else { BOTTOM };
        }
        // The column of the zero in a bidiagonal problem comes first, and always stays.
        let mut reserved = 0;
        if let Problem::SingularValues { .. } = problem {
            reserved = 1;
            order.swap(0, cut - 1);
            halves[cut - 1] = BOTH;
            z.put(cut - 1, z.at(cut - 1).abs().max(tolerance).copysign(z.at(cut - 1)));
        }
        order[reserved..].sort_unstable_by(|&a, &b| d.at(a).total_cmp(&d.at(b)).then(a.cmp(&b)));

        let mut k = reserved;
        for position in reserved..order.len() {
            let j = order[position];
            if rho * z.at(j).abs() <= tolerance {
                continue;
            }
            if k > reserved {
                let previous = order[k - 1];
                let gap = d.at(j) - d.at(previous);
                let is_close = match problem {
                    Problem::Eigenvalues { .. } => {
                        (gap * z.at(j) * z.at(previous)).abs() <= tolerance * (z.at(j).powi(2) + z.at(previous).powi(2))
                    }
                    Problem::SingularValues { .. } => gap <= tolerance,
                };
                if is_close {
                    let rotation = Givens::new(z.at(j), z.at(previous));
                    z.put(j, rotation.length);
                    self.rotate(rotation, v, j, previous);
                    if let Problem::SingularValues { u } = problem {
                        self.rotate(rotation, u, j, previous);
                    } else {
                        let moved = gap * rotation.sine.powi(2);
                        d.put(previous, d.at(previous) + moved);
                        d.put(j, d.at(j) - moved);
                    }
                    if halves[j] != halves[previous] {
                        halves[j] = BOTH;
                    }
                    k -= 1;
                }
            }
            order[k] = j;
            k += 1;
        }
        if reserved == 1 && k > 1 {
            d.put(order[1], d.at(order[1]).max(tolerance / 2.0));
        }
        k
    }

    /// Multiplies the kept columns of `q` by the vectors of the problem of rank one, into the first columns of `q`.
    /// `form` turns a column of `source` into such a vector, in place, but for its length.
    fn combine(&self, q: Matrix<R>, kept: &Kept, source: Matrix<f64>, form: &(dyn Fn(Matrix<f64>) + Sync)) -> Result {
        let k = kept.columns.len();
        let mut by_half = Scratch::<usize>::new(k, 1)?;
        let mut ends = [0; 3];
        let mut count = 0;
        for half in [TOP, BOTH, BOTTOM] {
            for (j, &column) in kept.columns.iter().enumerate() {
                if kept.halves[column] == half {
                    by_half[count] = j;
                    count += 1;
                }
            }
            ends[usize::from(half)] = count;
        }
        let by_half = &by_half[..];

        scratch!(vectors: R, k, k);
        self.with_type::<f64>().split(k, 1, ELEMENT_COST * k * k, |context, range| {
            for i in range {
                let vector = source.column(.., i);
                form(vector);
                let inverse = context.norm(vector).recip();
                for (row, &j) in by_half.iter().enumerate() {
                    vectors.set(row, i, R::of(vector.at(j).times(inverse)));
                }
            }
            Ok(())
        })?;
        scratch!(old: R, q.rows(), k);
        for (index, &j) in by_half.iter().enumerate() {
            old.column(.., index).copy_from(q.column(.., kept.columns[j]));
        }
        kept.make_room(|from, to| q.column(.., to).copy_from(q.column(.., from)))?;
        let top = 0..ends[usize::from(BOTH)];
        let bottom = ends[usize::from(TOP)]..k;
        self.multiply(q.part(..kept.cut, ..k), old.part(..kept.cut, top.clone()).plain(), vectors.slice(top).plain())?;
        self.multiply(
            q.part(kept.cut.., ..k),
            old.part(kept.cut.., bottom.clone()).plain(),
            vectors.slice(bottom).plain(),
        )
    }
}

impl Kept<'_> {
    /// Moves the deflated columns out of the first places, into the later places of kept ones.
    fn make_room(&self, move_column: impl Fn(usize, usize)) -> Result {
        let k = self.columns.len();
        let mut is_kept = Scratch::<u8>::new(self.halves.len(), 1)?;
        is_kept.fill(0);
        for &column in self.columns {
            is_kept[column] = 1;
        }
        let deflated = (0..k).filter(|&column| is_kept[column] == 0);
        for (from, &to) in deflated.zip(self.columns.iter().filter(|&&column| column >= k)) {
            move_column(from, to);
        }
        Ok(())
    }
}
