//! A matmul unpacks and scales its quantised weights as it reads them, and never stores the whole matrix.
//!
//! ```text
//! before   w = kernel (f32(q[g, i, n]) - zero[g, n]) × scale[g, n];  y = matmul(x, reshape(w))
//! after    loop over i:  y[n] += Σ over a few i of x[g, i] × (f32(q[g, i, n]) - zero[g, n]) × scale[g, n]
//! or       loop over blocks of g:  y += matmul(x[block], kernel w[block])
//! ```
//!
//! The weights may be any element-wise [`formula`] of one large array of narrow integers and some small arrays.
//! The usual ones, evenly spaced codes with scales by group, become a library op if the target takes it ([`step`]).
//! Otherwise, with few rows the products are part of the kernel that unpacks, which reads that array once and in order. With more,
//! a block that fits the cache is unpacked for a plain matmul. The order of the sum changes, and a scale that
//! neighbouring terms share multiplies their sum once, which saves a rounding for each.

mod field;
mod formula;
mod parts;
mod simplify;
mod step;

use formula::{Axis, Formula, Place, Role, flat_in_memory};

use crate::graph::builder::Value;
use crate::graph::dims::{Dims, size_of};
use crate::graph::index::{Coordinate, IndexMap, dense_strides};
use crate::graph::matmul::{Groups, MatmulOptions};
use crate::graph::node::Kind;
use crate::plan::{Op, Scalar};
use crate::rewrite::Rewrite;
use crate::target::Dequantisation;

/// The terms of each sum that one pass of a kernel's loop adds, and the fewest that are worth the rewrite.
const UNROLLED_TERMS: usize = 8;
const FEWEST_UNROLLED_TERMS: usize = 4;
/// The same where each field of a packed element has a sum of its own, which leaves fewer registers.
const UNROLLED_FIELD_TERMS: usize = 4;
/// The most rows of packed weights that one pass reads side by side.
const LONGEST_COLUMN: usize = 64;
/// An axis with fewer elements does not fill a vector, and one with more is cut into several.
const FEWEST_LANES: usize = 8;
const MOST_LANES: usize = 16;
/// The partial sums that stay in the second-level caches. The more there are, the less often the threads meet.
const PARTIAL_SUMS: usize = 1 << 16;
/// A partial sum takes at least this many passes, or adding them all up would show.
const FEWEST_PASSES: usize = 8;

/// A matmul whose weights are a formula. Its lists of axes have the one with the largest stride in memory first.
#[derive(Clone)]
struct Product<'g> {
    formula: Formula<'g>,
    /// The other operand as flat `[rows, batch, k]`.
    input: Value<'g>,
    rows: usize,
    batch: Vec<usize>,
    free: Vec<usize>,
    summed: Vec<usize>,
}

/// Sums, as `[rows, axes…]`.
struct Sums<'g> {
    values: Value<'g>,
    axes: Vec<usize>,
}

impl Value<'_> {
    /// `matmul(self, other)`, if the larger operand is dequantised weights and the target gains from this form.
    pub(in crate::graph) fn dequantised_matmul(
        self,
        other: Self,
        groups: &Groups,
        options: MatmulOptions,
    ) -> Option<Self> {
        let graph = self.graph;
        let is_lhs = groups.count(&groups.m) > groups.count(&groups.n);
        let [weights, input] = if is_lhs { [self, other] } else { [other, self] };
        let [free, row_dims] = if is_lhs { [&groups.m, &groups.n] } else { [&groups.n, &groups.m] };
        let rows = groups.count(row_dims);
        let form = graph.config.target.dequantisation(rows, weights.size(), self.scalar())?;
        let is_read_directly = weights.low_precision_source().is_some_and(|source| source.is_in_memory());
        let form = match form {
            _ if groups.count(&groups.batch) == 1 => form,
            // With more rows, a batch is most likely attention, which is fused as a whole.
            Dequantisation::Fused => Dequantisation::OnlyAsStep,
            _ => return None,
        };
        let is_plain = !weights.repeats_elements() && self.scalar() != Scalar::Pred;
        if !graph.allows(Rewrite::DequantisedMatmul) || !is_plain || is_read_directly {
            return None;
        }

        let mut axes = vec![Axis { extent: 1, role: Role::Free(0) }; groups.dims.len()];
        for (group, role) in
            [(free, Role::Free as fn(usize) -> _), (&groups.k, Role::Summed), (&groups.batch, Role::Batch)]
        {
            for (&d, stride) in group.iter().zip(dense_strides(&groups.extents(group))) {
                axes[d] = Axis { extent: groups.dims[d], role: role(stride as usize) };
            }
        }
        let formula = Formula::of(weights, axes)?;
        let input = input.move_to_end(&[&row_dims[..], &groups.batch, &groups.k].concat());
        let mut product = Product::new(formula, input, rows, form);
        let step = if self.scalar().wide() == Scalar::F32 { product.clone().into_step() } else { None };
        let sums = step.or_else(|| {
            let sums = match form {
                Dequantisation::OnlyAsStep => None,
                Dequantisation::Blocks { elements } => product.by_blocks(elements, options),
                Dequantisation::Fused if product.is_contiguous_along_sum() => product.inner_products(),
                Dequantisation::Fused => product.scaled_rows(),
            };
            sums.map(|sums| product.in_order(&sums))
        })?;
        let order: Dims = row_dims.iter().chain(&groups.batch).chain(free).copied().collect();
        Some(sums.reshape(&groups.extents(&order)).broadcast(&groups.dims[..groups.kept], &order))
    }

    /// Whether no kernel computes it.
    fn is_in_memory(self) -> bool {
        let mut source = self;
        while let Kind::View(_) | Kind::Reshape = source.kind() {
            source = source.operand(0);
        }
        !matches!(source.kind(), Kind::Apply(_))
    }
}

fn largest_divisor(number: usize, at_most: usize) -> usize {
    (1..=at_most.min(number)).rfind(|&divisor| number.is_multiple_of(divisor)).unwrap_or(1)
}

impl<'g> Product<'g> {
    fn new(mut formula: Formula<'g>, input: Value<'g>, rows: usize, form: Dequantisation) -> Self {
        formula.store_arrays();
        let mut order: Vec<usize> = (0..formula.axes.len()).filter(|&axis| formula.axes[axis].extent > 1).collect();
        order.sort_by_key(|&axis| std::cmp::Reverse(formula.packed_stride(axis)));
        let free = order.iter().copied().filter(|&axis| matches!(formula.axes[axis].role, Role::Free(_))).collect();
        let summed = order.iter().copied().filter(|&axis| matches!(formula.axes[axis].role, Role::Summed(_))).collect();
        let batch = order.iter().copied().filter(|&axis| matches!(formula.axes[axis].role, Role::Batch(_))).collect();
        let input = if form == Dequantisation::Fused { input.convert(input.scalar().wide()) } else { input };
        Self { formula, input: flat_in_memory(input), rows, batch, free, summed }
    }

    fn extents(&self, axes: &[usize]) -> Dims {
        axes.iter().map(|&axis| self.formula.axes[axis].extent).collect()
    }

    fn count(&self, axes: &[usize]) -> usize {
        size_of(&self.extents(axes))
    }

    fn is_contiguous_along_sum(&self) -> bool {
        let least = |axes: &[usize]| axes.iter().map(|&axis| self.formula.packed_stride(axis)).filter(|&s| s > 0).min();
        least(&self.summed).unwrap_or(u64::MAX) < least(&self.free).unwrap_or(u64::MAX)
    }

    /// Removes from the end of `axes` as many positions as divide them evenly, up to `most`, and returns their axes.
    fn take_minor(&mut self, axes: &mut Vec<usize>, mut most: usize) -> Vec<usize> {
        let mut taken = Vec::new();
        while let Some(&axis) = axes.last() {
            let extent = self.formula.axes[axis].extent;
            let part = largest_divisor(extent, most);
            if part == 1 {
                break;
            }
            axes.pop();
            taken.insert(0, axis);
            most /= part;
            if part < extent {
                axes.push(self.formula.split(axis, part));
                break;
            }
        }
        taken
    }

    /// The same from the start of `axes`.
    fn take_major(&mut self, axes: &mut Vec<usize>, mut most: usize) -> Vec<usize> {
        let mut taken = Vec::new();
        while let Some(&axis) = axes.first() {
            let extent = self.formula.axes[axis].extent;
            let part = largest_divisor(extent, most);
            if part < extent {
                taken.extend((part > 1).then(|| self.formula.split(axis, extent / part)));
                break;
            }
            taken.push(axes.remove(0));
            most /= part;
        }
        taken
    }

    /// Places in which `along` are the dimensions of a part, and the other axes are at their start.
    fn places_along(&self, along: &[usize]) -> Vec<Place<'g>> {
        let mut places = vec![Place::At(0); self.formula.axes.len()];
        for (d, &axis) in along.iter().enumerate() {
            places[axis] = Place::Along(d);
        }
        places
    }

    /// The same, with the `looped` axes where an iteration's `counter` says.
    fn places(&self, along: &[usize], looped: &[usize], counter: Value<'g>) -> Vec<Place<'g>> {
        let mut places = self.places_along(along);
        let extents = self.extents(looped);
        for ((&axis, &extent), stride) in looped.iter().zip(&extents).zip(dense_strides(&extents)) {
            places[axis] = Place::Moved((counter / stride).binary(Op::Rem, extent as i64));
        }
        places
    }

    /// A zero that changes with the `counter` of a loop over the `looped` axes, as far as the compiler knows.
    fn zero(&self, looped: &[usize], counter: Value<'g>) -> Value<'g> {
        counter / self.count(looped) as i64
    }

    /// Where the input's elements are, in the first row.
    fn input_index(&self) -> Coordinate {
        let mut index = Coordinate::default();
        let depth = self.input.size() / self.rows / self.count(&self.batch);
        for (axis, Axis { extent, role }) in self.formula.axes.iter().enumerate() {
            match *role {
                Role::Summed(stride) if *extent > 1 => index = index.plus_axis(axis, stride as i64),
                Role::Batch(stride) if *extent > 1 => index = index.plus_axis(axis, (stride * depth) as i64),
                _ => {}
            }
        }
        index
    }

    /// Adds to each row's sum, if it has one, the terms at every position of the `unrolled` axes, and of the axes
    /// in `along` after the first `kept`.
    fn add_terms(
        &self,
        sums: &mut [Option<Value<'g>>],
        along: &[usize],
        kept: usize,
        unrolled: &[usize],
        mut places: Vec<Place<'g>>,
        zero: Value<'g>,
    ) {
        let dims = self.extents(along);
        let extents = self.extents(unrolled);
        let mut weights = Vec::new();
        let mut term_places = Vec::new();
        for term in 0..size_of(&extents) {
            for ((&axis, &extent), stride) in unrolled.iter().zip(&extents).zip(dense_strides(&extents)) {
                places[axis] = Place::At(term / stride as usize % extent);
            }
            weights.push(simplify::widened(self.formula.build(&dims, &places, zero)));
            term_places.push(places.clone());
        }
        let scale = simplify::take_common_scale(&mut weights, kept);

        let mut index = self.input_index();
        for sum in sums {
            let mut part = if scale.is_some() || kept < dims.len() { None } else { *sum };
            for (&weight, places) in weights.iter().zip(&term_places) {
                part = Some(self.formula.load(self.input, &index, &dims, places, None).times_plus(weight, part));
            }
            let part = part.expect("a sum has a term").reduce(Op::Add, kept);
            *sum = Some(match (scale, *sum) {
                (Some(scale), sum) => part.times_plus(scale.trailing_element(kept, 0), sum),
                (None, Some(sum)) if kept < dims.len() => sum + part,
                (None, _) => part,
            });
            index.offset += (self.input.size() / self.rows) as i64;
        }
    }

    /// Runs `body` on a counter and an array of `dims` that starts as zeros.
    fn in_loop(
        &self,
        trips: usize,
        dims: &[usize],
        body: impl FnOnce(Value<'g>, Value<'g>) -> Value<'g>,
    ) -> Option<Value<'g>> {
        let graph = self.input.graph;
        let zeros = graph.splat(self.input.scalar().wide(), 0, dims);
        let results = graph.counted_loop(trips, &[zeros], |counter, carried| Ok(vec![body(counter, carried[0])]));
        Some(results.ok()?[0])
    }

    /// Whether each position of the last free axis gets sums of its own, with vectors along the axis before it. The two
    /// halves of a byte do not fill a vector. The fields of a word fill just one, whose sum would wait for each term,
    /// unless there are several rows.
    fn has_short_last_axis(&self) -> bool {
        let [.., before, last] = self.extents(&self.free)[..] else { return false };
        last < FEWEST_LANES || last == FEWEST_LANES && before >= MOST_LANES && self.rows == 1
    }

    /// For weights that are contiguous along the results: a few of their rows at a time are added to partial sums.
    fn scaled_rows(&mut self) -> Option<Sums<'g>> {
        let mut free = self.free.clone();
        let short = free.pop_if(|_| self.has_short_last_axis());
        let copies = self.count(short.as_slice());
        let mut looped = self.summed.clone();
        let unrolled = self.take_minor(&mut looped, if copies > 1 { UNROLLED_FIELD_TERMS } else { UNROLLED_TERMS });
        // The sums of all fields stay in registers through a group. Each has a row of partial sums, and so many rows
        // would push each other out of the first-level cache.
        let mut group = Vec::from_iter(looped.pop_if(|&mut axis| copies > 1 && self.formula.is_within_group(axis)));
        let reduced = self.take_minor(&mut group, LONGEST_COLUMN / self.count(&unrolled));
        looped.extend(group);
        if self.count(&unrolled) * self.count(&reduced) < FEWEST_UNROLLED_TERMS {
            return None;
        }
        let room = PARTIAL_SUMS / (self.rows * self.count(&self.free));
        let most_parts = room.min(self.count(&looped) * self.count(&reduced) / FEWEST_PASSES);
        let parts = self.take_major(&mut looped, most_parts);

        let along = [&parts[..], &free, &reduced].concat();
        let kept = parts.len() + free.len();
        let dims = [&[self.rows * copies], &self.extents(&along[..kept])[..]].concat();
        let partial = self.in_loop(self.count(&looped), &dims, |counter, partial| {
            let mut all = Vec::new();
            for copy in 0..copies {
                let mut places = self.places(&along, &looped, counter);
                if let Some(axis) = short {
                    places[axis] = Place::At(copy);
                }
                let mut sums: Vec<_> =
                    (0..self.rows).map(|row| Some(partial.pick(0, copy * self.rows + row))).collect();
                self.add_terms(&mut sums, &along, kept, &unrolled, places, self.zero(&looped, counter));
                all.extend(sums.into_iter().flatten());
            }
            by_rows(all.into_iter())
        })?;
        let totals = partial.move_to_end(&(1..=parts.len()).collect::<Dims>()).reduce(Op::Add, 1 + free.len());
        let totals = totals.reshape(&[&[copies, self.rows], &self.extents(&free)[..]].concat());
        let values = if short.is_some() { totals.move_to_end(&[0]) } else { totals.pick(0, 0) };
        Some(Sums { values, axes: [&free[..], short.as_slice()].concat() })
    }

    /// For weights that are contiguous along the sum.
    fn inner_products(&mut self) -> Option<Sums<'g>> {
        let mut reduced = self.summed.clone();
        let last_long = reduced.iter().rposition(|&axis| self.formula.axes[axis].extent >= FEWEST_LANES)?;
        let mut unrolled = reduced.split_off(last_long + 1);
        if self.count(&unrolled) > UNROLLED_TERMS {
            return None;
        }
        let extent = self.formula.axes[reduced[last_long]].extent;
        let width = [MOST_LANES, FEWEST_LANES].into_iter().find(|&lanes| extent.is_multiple_of(lanes));
        let lanes = self.take_minor(&mut reduced, width.unwrap_or(extent));
        let room = UNROLLED_TERMS / self.count(&unrolled);
        let more = self.take_minor(&mut reduced, room);
        unrolled.splice(..0, more);

        let along = [&self.free[..], &reduced, &lanes].concat();
        let dims = [&[self.rows], &self.extents(&self.free)[..]].concat();
        let values = self.in_loop(1, &dims, |counter, _| {
            let mut sums = vec![None; self.rows];
            self.add_terms(&mut sums, &along, along.len(), &unrolled, self.places(&along, &[], counter), counter);
            // A sum starts from +0, so it is never -0.
            by_rows(sums.into_iter().flatten().map(|terms| terms.reduce(Op::Add, self.free.len()) + 0))
        })?;
        Some(Sums { values, axes: self.free.clone() })
    }

    /// Unpacks blocks of about so many `elements` along the weights' major axes, and multiplies by each.
    fn by_blocks(&mut self, elements: usize, options: MatmulOptions) -> Option<Sums<'g>> {
        let cuts_results = self.is_contiguous_along_sum();
        let mut free = self.free.clone();
        let mut summed = self.summed.clone();
        let blocks = (self.count(&free) * self.count(&summed)).div_ceil(elements);
        let looped = self.take_major(if cuts_results { &mut free } else { &mut summed }, blocks);
        let trips = self.count(&looped);
        // The weights do not depend on this axis.
        let row_axis = self.formula.axes.len();
        self.formula.axes.push(Axis { extent: self.rows, role: Role::Free(0) });
        let [n, k] = [&free, &summed].map(|axes| self.count(axes));

        let along = if cuts_results { [&free[..], &summed].concat() } else { [&summed[..], &free].concat() };
        let dims = if cuts_results { [self.rows, trips, n] } else { [self.rows, 1, n] };
        let values = self.in_loop(trips, &dims, |counter, sums| {
            let places = self.places(&along, &looped, counter);
            let block = self.formula.build(&self.extents(&along), &places, self.zero(&looped, counter));
            let block = flat_in_memory(block);
            let block = if cuts_results { block.reshape(&[n, k]) } else { block.reshape(&[k, n]).transpose(&[1, 0]) };

            let terms = [&[row_axis], &summed[..]].concat();
            let index = self.input_index().plus_axis(row_axis, (self.input.size() / self.rows) as i64);
            let places = self.places(&terms, &looped, counter);
            let input = self.formula.load(self.input, &index, &self.extents(&terms), &places, None);
            let input = flat_in_memory(input).reshape(&[self.rows, 1, k]);
            let product = input.plain_matmul(block.with_unit(0), 2, options).with_unit(1);
            if cuts_results { sums.update(product, IndexMap::identity(3), &[(1, counter)]) } else { sums + product }
        })?;
        let axes = if cuts_results { [looped, free].concat() } else { free };
        Some(Sums { values: values.reshape(&[&[self.rows], &self.extents(&axes)[..]].concat()), axes })
    }

    /// The sums as `[rows, batch…, results…]`, each in their own order.
    fn in_order(&self, sums: &Sums<'g>) -> Value<'g> {
        let stride = |d: usize| match self.formula.axes[sums.axes[d - 1]].role {
            Role::Batch(stride) => (true, stride),
            Role::Free(stride) => (false, stride),
            _ => unreachable!("sums have no summed axes"),
        };
        let mut order: Dims = (0..=sums.axes.len()).collect();
        order[1..].sort_by_key(|&d| std::cmp::Reverse(stride(d)));
        sums.values.transpose(&order)
    }
}

/// Joins arrays along a new first dimension.
fn by_rows<'g>(rows: impl Iterator<Item = Value<'g>>) -> Value<'g> {
    Value::concatenate(&rows.map(|row| row.with_unit(0)).collect::<Vec<_>>(), 0)
}
