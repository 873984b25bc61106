//! Steps whose indices are values, some of them out of range.

use pjrt_core::ElementType::{self, S32};
use pjrt_stablehlo::builder::Tensor;
use pjrt_stablehlo::ir::{BinaryOp, IndexDimensions};

use super::{Generator, Value, data, others, pick};
use crate::agreement::Agreement::Whole;

/// Where `gather` reads or `scatter` writes.
struct Windows<'b> {
    numbers: IndexDimensions,
    indices: Tensor<'b>,
    slice_sizes: Vec<usize>,
    /// The dimensions of `gather`'s result, or of `scatter`'s updates.
    dims: Vec<usize>,
    /// How many windows may fall on one element.
    overlap: usize,
}

impl<'b> Generator<'b> {
    fn index_type(&self) -> ElementType {
        if self.random.percent(70) { S32 } else { self.element(ElementType::is_integer) }
    }

    /// Integers that are mostly from 0 to `last`, or else whatever the program has computed.
    fn indices(&self, element: ElementType, dims: &[usize], last: usize) -> Tensor<'b> {
        let shape = data::shape(element, dims);
        if self.random.percent(20) {
            return self.shaped(&shape, false).tensor;
        }
        let top = 1u64 << (element.bits() - 1);
        self.data(data::literal(&shape, || match self.random.percent(12) {
            true => self.random.pick(&[u64::MAX, last as u64 + 1, last as u64 + 2, top, top - 1, 1 << 32]),
            false => self.random.between(0, last) as u64,
        }))
    }

    fn starts(&self, whole: &[usize], part: &[usize]) -> Vec<Tensor<'b>> {
        let element = self.index_type();
        whole.iter().zip(part).map(|(whole, part)| self.indices(element, &[], whole - part)).collect()
    }

    pub(super) fn dynamic_slice(&self) -> Option<Vec<Value<'b>>> {
        let x = self.any();
        let part = self.part_of(x.dims());
        self.one(x.tensor.dynamic_slice(&self.starts(x.dims(), &part), part), x.agreement)
    }

    /// The update is often read from the array that it is written to.
    pub(super) fn dynamic_update_slice(&self) -> Option<Vec<Value<'b>>> {
        let x = self.any();
        let part = self.part_of(x.dims());
        let update = match self.random.percent(30) {
            true => self.value(x.tensor.dynamic_slice(&self.starts(x.dims(), &part), &part), x.agreement),
            false => self.beside(&x, &part),
        };
        let starts = self.starts(x.dims(), &part);
        let (parts, agreement) = self.mixed(&[x, update]);
        self.one(parts[0].dynamic_update_slice(parts[1], &starts), agreement)
    }

    /// With `single`, each batch has just one window.
    fn windows(&self, operand: &[usize], single: bool) -> Option<Windows<'b>> {
        let (random, rank) = (&self.random, operand.len());
        let batching: Vec<usize> = (0..rank).filter(|_| random.percent(12)).collect();
        let free = others(rank, &batching);
        let collapsed: Vec<usize> = free.iter().copied().filter(|&d| operand[d] > 0 && random.percent(45)).collect();
        let mut index_map = pick(&free, &random.permutation(free.len()));
        index_map.retain(|d| random.percent(if collapsed.contains(d) { 90 } else { 35 }));
        let mut slice_sizes = self.part_of(operand);
        batching.iter().chain(&collapsed).for_each(|&d| slice_sizes[d] = operand[d].min(1));
        let window = pick(&slice_sizes, &others(rank, &[&batching[..], &collapsed].concat()));

        let room = self.budget / window.iter().chain(&pick(operand, &batching)).product::<usize>().max(1);
        let own = self.sizes(random.pick(&[0, 1, 1, 1, 2]), if single { 1 } else { room });
        let order = random.permutation(batching.len() + own.len());
        let mut batch = vec![0; order.len()];
        order.iter().zip(pick(operand, &batching).iter().chain(&own)).for_each(|(&at, &size)| batch[at] = size);

        let implicit = index_map.len() == 1 && random.percent(40);
        let index_vector_dim =
            if implicit || random.percent(70) { batch.len() } else { random.between(0, batch.len()) };
        let mut index_dims = batch.clone();
        if !implicit {
            index_dims.insert(index_vector_dim, index_map.len());
        }
        let total = batch.len() + window.len();
        let window_dims =
            if random.percent(50) { (batch.len()..total).collect() } else { random.positions(window.len(), total) };
        let mut dims = vec![0; total];
        window_dims
            .iter()
            .chain(&others(total, &window_dims))
            .zip(window.iter().chain(&batch))
            .for_each(|(&at, &size)| dims[at] = size);
        self.affordable(&dims)?;

        let last = index_map.iter().map(|&d| operand[d] - slice_sizes[d]).min().unwrap_or(0);
        let mut numbers = IndexDimensions::default();
        numbers.indices_batching_dims =
            order[..batching.len()].iter().map(|&d| d + usize::from(d >= index_vector_dim)).collect();
        (numbers.window_dims, numbers.collapsed_dims) = (window_dims, collapsed);
        (numbers.operand_batching_dims, numbers.index_map) = (batching, index_map);
        numbers.index_vector_dim = index_vector_dim;
        let indices = self.indices(self.index_type(), &index_dims, last);
        Some(Windows { numbers, indices, slice_sizes, dims, overlap: own.iter().product() })
    }

    pub(super) fn gather(&self) -> Option<Vec<Value<'b>>> {
        let x = self.any();
        let windows = self.windows(x.dims(), false)?;
        self.one(x.tensor.gather(windows.indices, windows.numbers, windows.slice_sizes), x.agreement)
    }

    /// The order of updates is open, so several may meet only under an op for which it does not matter.
    pub(super) fn scatter(&self) -> Option<Vec<Value<'b>>> {
        let x = self.any();
        let op = self.random.percent(80).then(|| self.combiner(x.element())).flatten();
        let windows = self.windows(x.dims(), op.is_none())?;
        let updates = self.beside(&x, &windows.dims);
        let (parts, agreement) = if op == Some(BinaryOp::Add) {
            let [x, updates] = [x, updates].map(|value| self.summands(&value, windows.overlap + 1));
            let (x, updates) = (x?, updates?);
            (
                vec![x.tensor, updates.tensor],
                Whole(x.agreement.bound() + updates.agreement.bound() * windows.overlap as f64),
            )
        } else {
            let (parts, agreement) = self.mixed(&[x, updates]);
            (parts, if op.is_some() { agreement.after_choosing() } else { agreement })
        };
        let combine = |old: &[Tensor<'b>], new: &[Tensor<'b>]| vec![op.map_or(new[0], |op| old[0].binary(op, new[0]))];
        self.one(
            self.builder.scatter(&parts[..1], windows.indices, &parts[1..], windows.numbers, combine)[0],
            agreement,
        )
    }
}
