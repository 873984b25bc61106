//! Products, convolutions, transforms, solvers and random bits.

use pjrt_core::ElementType::{self, BF16, F16, F32, F64, S8, S32, U8, U16, U32, U64};
use pjrt_stablehlo::ir::{Convolution, DotGeneral, FftKind, Precision, RngAlgorithm, Transposition, UnaryOp};

use super::data::{self, is_summable, whole_limit};
use super::{Generator, Value, others, pick};
use crate::agreement::Agreement::{self, Bits, Epsilons, Whole};
use crate::agreement::part_count;

impl<'b> Generator<'b> {
    /// Operands for an exact sum of `terms` products, with its type and agreement.
    fn factors(&self, pair: [Value<'b>; 2], terms: usize) -> Option<([Value<'b>; 2], ElementType, Agreement)> {
        let result = match pair[0].element() {
            BF16 | F16 if self.random.percent(50) => F32,
            S8 if self.random.percent(50) => S32,
            same => same,
        };
        let terms = (terms.max(1) * part_count(result)) as f64;
        // At the default precision a backend may round the operands to `bf16`.
        let limit = Some((whole_limit(result) / terms).sqrt().min(whole_limit(BF16))).filter(|&limit| limit >= 1.0)?;
        let pair = pair.map(|value| self.whole(&value, limit));
        let bound = terms * pair[0].agreement.bound() * pair[1].agreement.bound();
        Some((pair, result, Whole(bound)))
    }

    pub(super) fn product(&self) -> Option<Vec<Value<'b>>> {
        let (random, x) = (&self.random, self.operand(is_summable));
        let (rank, order) = (x.shape.rank(), random.permutation(x.shape.rank()));
        let summed = random.pick(&[0, 1, 1, 1, 1, 1, 2]).min(rank);
        let shared = &order[..(summed + random.pick(&[0, 0, 0, 1, 2])).min(rank)];
        let (contracting, kept) = (&shared[..summed], pick(x.dims(), &others(rank, &shared[..summed])));
        let room = 2 * self.budget / kept.iter().product::<usize>().max(pick(x.dims(), shared).iter().product()).max(1);
        let own = self.sizes(random.pick(&[0, 1, 1, 1, 2]), room.min(2_000_000 / x.shape.element_count().max(1)));
        let sizes = [pick(x.dims(), shared), own.clone()].concat();
        self.affordable(&sizes).and(self.affordable(&[kept, own].concat()))?;

        let (places, mut dims) = (random.permutation(sizes.len()), sizes.clone());
        places.iter().zip(sizes).for_each(|(&place, size)| dims[place] = size);
        let (terms, y) =
            (pick(x.dims(), contracting).iter().product(), self.shaped(&data::shape(x.element(), &dims), true));
        let ([mut x, mut y], element, agreement) = self.factors([x, y], terms)?;
        let mut pairs: Vec<(usize, usize)> = shared.iter().copied().zip(places).collect();
        if random.percent(50) {
            (x, y, pairs) = (y, x, pairs.into_iter().map(|(left, right)| (right, left)).collect());
        }
        let mut dot = DotGeneral::new(&pairs[..summed], &pairs[summed..]);
        dot.precision = [random.pick(Precision::ALL); 2];
        self.one(x.tensor.dot_general(y.tensor, dot, element), agreement)
    }

    pub(super) fn convolution(&self) -> Option<Vec<Value<'b>>> {
        let (random, element) = (&self.random, self.element(is_summable));
        let (spatial, groups) = (random.pick(&[0, 1, 1, 2, 2, 2, 3]), random.pick(&[1, 1, 1, 2, 3]));
        let (feature_groups, batch_groups) = if random.percent(70) { (groups, 1) } else { (1, groups) };
        let most = self.budget.isqrt().min(33);
        let (batch, channels, features) = (self.size(3), self.size(most), self.size(most) * groups);
        let extents = self.sizes(spatial, self.budget.min(5000) / (batch * channels.max(features)).max(1));
        let (mut window, positions): (Vec<_>, Vec<_>) = extents.iter().map(|&size| self.window(size, true)).unzip();
        window.iter_mut().for_each(|dimension| dimension.reversed = random.percent(15));
        self.affordable(&[&[batch, features], &positions[..]].concat())?;

        let letters = &"DHW"[..spatial];
        let layout = |usual: String| match random.percent(50) {
            true => usual,
            false => random.permutation(usual.len()).into_iter().map(|i| char::from(usual.as_bytes()[i])).collect(),
        };
        let [input, kernel, output] =
            [format!("N{letters}C"), format!("{letters}IO"), format!("N{letters}C")].map(layout);
        let number = |letter: char| letters.find(letter).unwrap_or(0);
        let size = |letter: char, of_kernel: bool| match letter {
            'N' => batch * batch_groups,
            'C' => channels * feature_groups,
            'I' => channels,
            'O' => features,
            _ if of_kernel => window[number(letter)].size,
            _ => extents[number(letter)],
        };
        let operand = |layout: &str, of_kernel: bool| {
            self.shaped(&data::shape(element, &layout.chars().map(|c| size(c, of_kernel)).collect::<Vec<_>>()), true)
        };
        let terms = channels * window.iter().map(|dimension| dimension.size).product::<usize>();
        let ([x, weights], result, agreement) =
            self.factors([operand(&input, false), operand(&kernel, true)], terms)?;
        let in_input_order: Vec<_> =
            input.chars().filter(|&c| letters.contains(c)).map(|c| window[number(c)]).collect();
        let mut convolution = Convolution::new(&input, &kernel, &output, &in_input_order).ok()?;
        (convolution.feature_group_count, convolution.batch_group_count) = (feature_groups, batch_groups);
        self.one(x.tensor.convolution(weights.tensor, convolution, result), agreement)
    }

    /// A Fourier transform, or a factorisation or solution of a well-conditioned system.
    pub(super) fn transform(&self) -> Option<Vec<Value<'b>>> {
        let x = self.whole(&self.operand(|element| matches!(element.real(), F32 | F64)), 9.0);
        if self.random.percent(50) { self.fourier(&x) } else { self.solve(&x) }
    }

    fn fourier(&self, x: &Value<'b>) -> Option<Vec<Value<'b>>> {
        let lengths = &x.dims()[x.shape.rank().checked_sub(self.random.between(1, 3))?..];
        let work = x.shape.element_count() * lengths.iter().sum::<usize>();
        (1..=100 * self.budget.min(5000)).contains(&work).then_some(())?;
        let result = match x.element().is_complex() {
            true => x.tensor.fft(self.random.pick(&[FftKind::Fft, FftKind::Ifft]), lengths),
            false if self.random.percent(50) => x.tensor.fft(FftKind::Rfft, lengths),
            // Only the spectrum of a real signal has a defined inverse.
            false => x.tensor.fft(FftKind::Rfft, lengths).fft(FftKind::Irfft, lengths),
        };
        self.one(result, Epsilons(32.0))
    }

    fn solve(&self, b: &Value<'b>) -> Option<Vec<Value<'b>>> {
        let (random, rank, left_side) = (&self.random, b.shape.rank(), self.random.percent(50));
        let batch = &b.dims()[..rank.checked_sub(2)?];
        let order = Some(b.dims()[rank - 1 - usize::from(left_side)]).filter(|&order| order <= 70)?;
        let dims = [batch, &[order, order]].concat();
        self.affordable(&dims)?;
        let noise = self.whole(&self.shaped(&data::shape(b.element(), &dims), true), 1.0).tensor / (8 * order.max(1));
        let identity =
            self.builder.iota(S32, &dims, rank - 2).eq(self.builder.iota(S32, &dims, rank - 1)).convert(b.element());
        let result = if random.percent(35) {
            let mirrored =
                noise.transpose((0..rank - 2).chain([rank - 1, rank - 2]).collect::<Vec<_>>()).unary(UnaryOp::Conj);
            (noise + mirrored + identity * 2).cholesky(random.percent(50))
        } else {
            let (lower, unit_diagonal, op) = (random.percent(50), random.percent(30), random.pick(Transposition::ALL));
            (noise + identity * 2).triangular_solve(b.tensor, left_side, lower, unit_diagonal, op)
        };
        self.one(result, Epsilons(32.0))
    }

    pub(super) fn random_bits(&self) -> Option<Vec<Value<'b>>> {
        let (algorithm, words) =
            self.random.pick(&[(RngAlgorithm::ThreeFry, 2), (RngAlgorithm::Philox, 2), (RngAlgorithm::Philox, 3)]);
        let state = self.shaped(&data::shape(U64, &[words]), false);
        let (state, bits) = state.tensor.random_bits(algorithm, self.random.pick(&[U8, U16, U32, U64]), self.dims());
        Some(vec![self.value(state, Bits), self.value(bits, Bits)])
    }
}
