//! Steps that rearrange elements.

use super::{Generator, Value, others};
use crate::agreement::Agreement;

impl<'b> Generator<'b> {
    /// Moving an element keeps its error, so the operand may have one.
    fn movable(&self) -> Value<'b> {
        self.find(|value| !matches!(value.agreement, Agreement::Epsilons(_))).unwrap_or_else(|| self.any())
    }

    pub(super) fn broadcast(&self) -> Option<Vec<Value<'b>>> {
        let x = self.movable();
        let (rank, added) = (x.shape.rank(), self.random.between(0, 2));
        let mut placed = self.random.permutation(rank + added)[..rank].to_vec();
        if self.random.percent(80) {
            placed.sort_unstable();
        }
        let mut dims = vec![0; rank + added];
        for (&position, &size) in placed.iter().zip(x.dims()) {
            dims[position] = if size == 1 { self.size(4) } else { size };
        }
        for position in others(rank + added, &placed) {
            dims[position] = self.size(2 * self.budget / x.shape.element_count().max(1));
        }
        self.affordable(&dims)?;
        self.one(x.tensor.broadcast_in_dim(dims, placed), x.agreement)
    }

    /// Deals the prime factors of the dimensions out again, in their order or in another.
    pub(super) fn reshape(&self) -> Option<Vec<Value<'b>>> {
        let x = self.movable();
        let mut factors: Vec<usize> = x.dims().iter().flat_map(|&size| prime_factors(size)).collect();
        if self.random.percent(40) {
            factors = super::pick(&factors, &self.random.permutation(factors.len()));
        }
        let mut dims = Vec::new();
        for factor in factors {
            match dims.last_mut() {
                Some(last) if self.random.percent(55) => *last *= factor,
                _ => dims.push(factor),
            }
        }
        if self.random.percent(25) {
            dims.insert(self.random.between(0, dims.len()), 1);
        }
        self.affordable(&dims)?;
        self.one(x.tensor.reshape(dims), x.agreement)
    }

    pub(super) fn transpose(&self) -> Option<Vec<Value<'b>>> {
        let x = self.movable();
        self.one(x.tensor.transpose(self.random.permutation(x.shape.rank())), x.agreement)
    }

    pub(super) fn reverse(&self) -> Option<Vec<Value<'b>>> {
        let x = self.movable();
        self.one(x.tensor.reverse(self.random.subset(x.shape.rank())), x.agreement)
    }

    pub(super) fn slice(&self) -> Option<Vec<Value<'b>>> {
        let x = self.movable();
        let lengths = self.part_of(x.dims());
        let start: Vec<usize> =
            x.dims().iter().zip(&lengths).map(|(size, length)| self.random.between(0, size - length)).collect();
        let limit: Vec<usize> = start.iter().zip(&lengths).map(|(start, length)| start + length).collect();
        let strides: Vec<usize> = lengths.iter().map(|_| self.random.pick(&[1, 1, 1, 1, 2, 3])).collect();
        self.one(x.tensor.slice(&start, &limit, &strides), x.agreement)
    }

    /// The dimensions of a box that fits in `dims`.
    pub(super) fn part_of(&self, dims: &[usize]) -> Vec<usize> {
        let part = |&size: &usize| match self.random.between(0, 99) {
            0 => 0,
            1..45 => size,
            45..60 => size.min(1),
            _ => self.random.between(size.min(1), size),
        };
        dims.iter().map(part).collect()
    }

    pub(super) fn concatenate(&self) -> Option<Vec<Value<'b>>> {
        let x = self.any();
        let dimension = self.random.between(0, x.shape.rank().checked_sub(1)?);
        let (mut parts, mut dims) = (vec![x.clone()], x.dims().to_vec());
        let mut total = dims.clone();
        for _ in 0..self.random.pick(&[0, 1, 1, 1, 2, 3, 9]) {
            if self.random.percent(60) {
                dims[dimension] = self.size(x.dims()[dimension].max(3));
            }
            total[dimension] += dims[dimension];
            if self.affordable(&total).is_some() {
                parts.insert(self.random.between(0, parts.len()), self.beside(&x, &dims));
            }
        }
        let (parts, agreement) = self.mixed(&parts);
        self.one(self.builder.concatenate(&parts, dimension), agreement)
    }

    pub(super) fn pad(&self) -> Option<Vec<Value<'b>>> {
        let x = self.any();
        let edges =
            || -> Vec<i64> { x.dims().iter().map(|_| self.random.pick(&[0, 0, 0, 1, 1, 2, 5, -1, -2])).collect() };
        let (low, high) = (edges(), edges());
        let interior: Vec<usize> = low.iter().map(|_| self.random.pick(&[0, 0, 0, 0, 1, 2])).collect();
        let padded = |d: usize| {
            (x.dims()[d] + x.dims()[d].saturating_sub(1) * interior[d]).checked_add_signed((low[d] + high[d]) as isize)
        };
        self.affordable(&(0..low.len()).map(padded).collect::<Option<Vec<_>>>()?)?;
        let (parts, agreement) = self.mixed(&[self.beside(&x, &[]), x]);
        self.one(parts[1].pad(parts[0], &low, &high, &interior), agreement)
    }
}

/// Zero is its own factor.
fn prime_factors(mut number: usize) -> Vec<usize> {
    let mut factors = if number == 0 { vec![0] } else { Vec::new() };
    while let Some(factor) = (2..=number).find(|&factor| number.is_multiple_of(factor)) {
        factors.push(factor);
        number /= factor;
    }
    factors
}
