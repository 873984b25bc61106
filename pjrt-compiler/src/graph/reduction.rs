//! Nodes that combine many elements: reductions, products, scans, scatters and orders.

use super::{CompoundKind, Coordinate, Dims, IndexMap, Kind, Value, dense_strides, size_of};
use crate::plan::{Function, Op, Scalar};

/// A reduction this short is written out, so that it fuses as an element-wise op.
const UNROLLED_LENGTH: usize = 4;
/// The least work in one part of a reduction that is split.
const PART_SIZE: usize = 1 << 14;
/// A product with no more multiplications than this per batch element is a fused kernel.
const TINY_PRODUCT: usize = 512;
/// The same for a matrix and a vector, where no element is used twice.
const TINY_MATRIX: usize = 1 << 18;
/// So is one of many rows with a matrix of at most this many elements and rows, as when points are rotated.
const TINY_FACTOR: (usize, usize) = (128, 12);
/// A smaller product gains less from pairs than it takes to make them.
const LEAST_PAIRED: usize = 1 << 19;
/// With more rows than this, a product wants its other operand to be contiguous along the result's rows.
const FEW_ROWS: usize = 4;

/// What a caller knows of a product beyond its operands.
#[derive(Clone, Copy)]
pub struct ProductOptions {
    pub full_precision: bool,
    /// Set when the operands are contiguous along the batch, as in a depthwise convolution.
    pub as_kernel: bool,
}

impl<'g> Value<'g> {
    /// Combines all dimensions after the first `kept` with an op that has an identity.
    pub fn reduce(self, op: Op, kept: usize) -> Self {
        let dims = self.dims();
        let (results, reduced) = dims.split_at(kept);
        let length = size_of(reduced);
        if self.size() == 0 {
            return self.graph.splat(self.scalar(), op.identity(self.scalar()).expect("an op that reduces"), results);
        }
        if length <= UNROLLED_LENGTH {
            return (1..length)
                .fold(self.trailing_element(kept, 0), |sum, i| sum.binary(op, self.trailing_element(kept, i)));
        }
        let Some((dimension, parts)) = self.split_for_threads(kept) else {
            return self.graph.add(Kind::Reduce(op), &[self], self.scalar(), results);
        };
        let mut split: Dims = [parts].into_iter().chain(dims.iter().copied()).collect();
        split[dimension + 1] /= parts;
        let mut map: IndexMap = (1..split.len()).map(Coordinate::axis).collect();
        map.0[dimension] = Coordinate::axis(dimension + 1).plus_axis(0, split[dimension + 1] as i64);
        let partial = self.graph.add(Kind::Reduce(op), &[self.view(&split, map)], self.scalar(), &split[..=kept]);
        // The copy keeps the two stages in kernels of their own.
        self.graph.add(Kind::Reduce(op), &[partial.copied_and_moved()], self.scalar(), results)
    }

    /// A stored copy with its first dimension last.
    fn copied_and_moved(self) -> Self {
        let dims = self.dims();
        let moved: Dims = dims[1..].iter().chain(&dims[..1]).copied().collect();
        let map: IndexMap = [dims.len() - 1].into_iter().chain(0..dims.len() - 1).map(Coordinate::axis).collect();
        self.graph.add(Kind::View(map.without_unit_axes(&moved)), &[self.copied()], self.scalar(), &moved)
    }

    /// The dimension to cut and into how many parts, if the results alone give threads too little to share.
    fn split_for_threads(self, kept: usize) -> Option<(usize, usize)> {
        let dims = self.dims();
        let along_memory = self.layout().1.stride(dims.iter().rposition(|&dim| dim > 1)?) == 1;
        let enough_results = if along_memory { 8 } else { 256 };
        if size_of(&dims[..kept]) >= enough_results || self.size() < 8 * PART_SIZE {
            return None;
        }
        let most = self.graph.target.reduction_parts.min(self.size() / PART_SIZE).min(size_of(&dims[kept..]) / 8);
        let parts = |d: usize| (1..=most).rev().find(|&parts| dims[d].is_multiple_of(parts)).unwrap_or(1);
        (kept..dims.len()).map(|d| (d, parts(d))).find(|&(_, parts)| parts >= 4)
    }

    /// The array under any static view, and this one's position in it.
    fn layout(self) -> (Self, Coordinate) {
        match self.kind() {
            Kind::View(map) if map.is_static() => (self.operand(0), map.linear(&self.operand(0).dims())),
            _ => (self, IndexMap::identity(self.rank()).without_unit_axes(&self.dims()).linear(&self.dims())),
        }
    }

    /// The elements at one row-major position of the dimensions after the first `kept`.
    pub fn trailing_element(self, kept: usize, position: usize) -> Self {
        let dims = self.dims();
        let trailing = dims[kept..].iter().zip(dense_strides(&dims[kept..]));
        let trailing = trailing.map(|(&dim, stride)| Coordinate::constant(position as i64 / stride % dim as i64));
        self.view(&dims[..kept], (0..kept).map(Coordinate::axis).chain(trailing).collect())
    }

    /// Sums `self × other` over the dimensions after the first `kept`, in the operands' wide type. The operands have
    /// one type and rank, and extent 1 in the dimensions that they lack.
    pub fn product(self, other: Self, kept: usize, options: ProductOptions) -> Self {
        let (lhs, rhs, wide) = (self.dims(), other.dims(), self.scalar().wide());
        let dims: Dims = lhs.iter().zip(&rhs).map(|(&a, &b)| if a == 1 { b } else { a }).collect();
        let group =
            |has_lhs, has_rhs| (0..kept).filter(|&d| (lhs[d] > 1, rhs[d] > 1) == (has_lhs, has_rhs)).collect::<Dims>();
        let groups = [group(true, true), group(true, false), group(false, true), (kept..dims.len()).collect()];
        let [_, m, n, k] = groups.each_ref().map(|group| size_of(&group.iter().map(|&d| dims[d]).collect::<Dims>()));
        let tiny = if m.min(n) == 1 && self.graph.target.cheap_steps { TINY_MATRIX } else { TINY_PRODUCT };
        let small = k <= 1 || (m, n) == (1, 1) || size_of(&[m, n, k]) <= tiny || dims.contains(&0);
        let matrix = if m == 1 { other } else { self };
        // Each element of the matrix is used once, so storing it for the product would only add to the traffic.
        let streams = m.min(n) == 1 && self.graph.target.cheap_steps && (k <= UNROLLED_LENGTH || matrix.is_computed());
        let is_thin =
            self.graph.target.cheap_steps && m >= n && n.saturating_mul(k) <= TINY_FACTOR.0 && k <= TINY_FACTOR.1;
        let as_kernel = options.as_kernel || small || streams || is_thin;
        if !as_kernel
            && !wide.is_float()
            && m.min(n) > FEW_ROWS
            && let Some([lhs, rhs]) = self.as_exact_floats(other, k)
        {
            let sum = lhs.product(rhs, kept, ProductOptions { full_precision: true, ..options });
            return sum.convert(if sum.scalar() == Scalar::F32 { Scalar::I32 } else { Scalar::I64 }).convert(wide);
        }
        if as_kernel || !wide.is_float() {
            let (multiply, add) = if wide == Scalar::Pred { (Op::And, Op::Or) } else { (Op::Mul, Op::Add) };
            let sum =
                self.convert(wide).spread(&dims).binary(multiply, other.convert(wide).spread(&dims)).reduce(add, kept);
            return sum.binary(add, 0);
        }
        let target = &self.graph.target;
        let is_paired = target.paired_products && size_of(&[m, n, k]) >= LEAST_PAIRED && m.min(n) > 1;
        let last = groups[3].iter().copied().rfind(|&d| dims[d] > 1).expect("the sum has terms");
        let [lhs, rhs] = match [self, other] {
            both if is_paired && both.iter().all(|own| own.has_pairs(last)) => both.map(|own| own.pairs(last)),
            both if target.narrow_products => both,
            both => both.map(Self::widened),
        };
        let kind = |is_moved| Kind::Product { full_precision: options.full_precision, is_moved };
        if !target.plain_products {
            let rhs = if m > FEW_ROWS && rhs.is_loop_invariant() { rhs.contiguous_along(&groups[2]) } else { rhs };
            let [(lhs, lhs_start), (rhs, rhs_start)] =
                [lhs, rhs].map(|own| own.at_first_slice().unwrap_or((own, None)));
            let operands: Vec<Self> = [lhs, rhs].into_iter().chain(lhs_start).chain(rhs_start).collect();
            return self.graph.add(kind([lhs_start.is_some(), rhs_start.is_some()]), &operands, wide, &dims[..kept]);
        }
        let [batch, m_dims, n_dims, k_dims] = &groups;
        let operands = [lhs.as_matrices([batch, m_dims, &[], k_dims]), rhs.as_matrices([batch, &[], n_dims, k_dims])];
        let order: Dims = batch.iter().chain(m_dims).chain(n_dims).copied().collect();
        let product = self.graph.add(kind([false; 2]), &operands, wide, &[operands[0].dims()[0], m, n]);
        product.reshape(&order.iter().map(|&d| dims[d]).collect::<Dims>()).broadcast(&dims[..kept], &order)
    }

    /// Windows overlap, and would be stored many times over.
    fn has_pairs(self, along: usize) -> bool {
        let extent = self.dims()[along];
        self.scalar() == Scalar::BF16 && extent > 2 && extent.is_multiple_of(2) && self.layout().0.size() >= self.size()
    }

    /// Each two neighbours along a dimension as one `U32`, in the order in which the array lies in memory.
    fn pairs(self, along: usize) -> Self {
        let (mut dims, (_, linear)) = (self.dims(), self.layout());
        let mut order: Dims = (0..self.rank()).filter(|&d| dims[d] > 1).collect();
        order.sort_by_key(|&d| std::cmp::Reverse(linear.stride(d).abs()));
        let mut map = IndexMap(dims.iter().map(|_| Coordinate::constant(0)).collect());
        order.iter().enumerate().for_each(|(axis, &d)| map.0[d] = Coordinate::axis(axis));
        let stored = self.view(&order.iter().map(|&d| dims[d]).collect::<Dims>(), map);

        dims[along] /= 2;
        let halved: Dims = order.iter().map(|&d| dims[d]).collect();
        let paired = match order.iter().position(|&d| d == along).filter(|&at| at + 1 < order.len()) {
            None => stored.reinterpret(Scalar::U32, &halved),
            Some(at) => {
                let half = |first| {
                    let mut map = IndexMap::identity(order.len());
                    map.0[at] = Coordinate::constant(first).plus_axis(at, 2);
                    stored.view(&halved, map).bits().convert(Scalar::U32)
                };
                half(0) | half(1) << 16
            }
        };
        paired.broadcast(&dims, &order)
    }

    /// Whether a product could read it only once a kernel had stored it in its wide type.
    fn is_computed(self) -> bool {
        let (base, _) = self.layout();
        base.size() >= self.size() && (self.scalar() != self.scalar().wide() || matches!(base.kind(), Kind::Apply(_)))
    }

    /// Both as floats, if they are widened integers so short that every sum of `count` products is exact.
    fn as_exact_floats(self, other: Self, count: usize) -> Option<[Self; 2]> {
        let source = |value: Self| {
            let (mut short, map) = match value.kind() {
                Kind::View(map) if map.is_static() => (value.operand(0), Some(map)),
                _ => (value, None),
            };
            // Only a conversion from the short type itself is sure to keep its value.
            short = Some(short).filter(|short| matches!(short.kind(), Kind::Apply(Op::Convert)))?.operand(0);
            let scalar = Some(short.scalar()).filter(|scalar| !scalar.is_float() && scalar.bytes() <= 2)?;
            Some((short, map, scalar.bits() - u32::from(scalar.is_signed())))
        };
        let sources = [source(self)?, source(other)?];
        let bits = sources[0].2 + sources[1].2 + count.next_power_of_two().ilog2();
        let float = if bits <= f32::MANTISSA_DIGITS { Scalar::F32 } else { Scalar::F64 };
        let mut dims = [self.dims(), other.dims()].into_iter();
        (bits <= f64::MANTISSA_DIGITS).then(|| {
            sources.map(|(short, map, _)| {
                let (whole, dims) = (short.convert(float), dims.next().expect("two operands"));
                map.map_or(whole, |map| whole.view(&dims, map))
            })
        })
    }

    /// If this views the slice that a loop takes of an array that it does not change, such as one layer's weights, or
    /// a slice of what was just updated, such as a cache: the same view of the first slice, and the elements from there.
    fn at_first_slice(self) -> Option<(Self, Option<Self>)> {
        let (slice, outer) = match self.kind() {
            Kind::View(map) if map.is_static() => (self.operand(0), map),
            _ => (self, IndexMap::identity(self.rank())),
        };
        let Kind::View(mut map) = slice.kind() else { return None };
        let is_stored = |whole: &Self| whole.is_before_loop() || matches!(whole.kind(), Kind::Update(_));
        let whole = Some(slice.operand(0)).filter(|whole| is_stored(whole) && whole.layout().0.is(*whole))?;
        let &[(operand, factor)] = &map.linear(&whole.dims()).dynamic[..] else { return None };
        let start = Some(slice.operand(operand)).filter(|start| start.layout().1.axes.is_empty())?;
        map.0.iter_mut().for_each(|coordinate| coordinate.dynamic.clear());
        let (dims, map) = (self.dims(), map.after(&outer, |value| value).without_unit_axes(&self.dims()));
        let first = self.graph.add(Kind::View(map), &[whole], self.scalar(), &dims);
        Some((first, Some(start.trailing_element(0, 0).convert(Scalar::I64) * factor)))
    }

    /// The same array, over a copy in which `minor` come last if they do not already.
    fn contiguous_along(self, minor: &[usize]) -> Self {
        let (base, linear) = self.layout();
        if minor.last().is_none_or(|&d| linear.stride(d) == 1) || base.size() < self.size() {
            return self;
        }
        let order: Dims = (0..self.rank()).filter(|d| !minor.contains(d)).chain(minor.iter().copied()).collect();
        let copy = self.transpose(&order).copied();
        // Views look through a copy, but not through a reshape.
        self.graph.add(Kind::Reshape, &[copy], self.scalar(), &copy.dims()).broadcast(&self.dims(), &order)
    }

    /// If this only rearranges a product of narrow operands that the target can round itself: the same in that type.
    pub fn narrow_product(self) -> Option<Self> {
        let (operands, scalar) = match self.kind() {
            Kind::Product { .. } if self.graph.target.product_epilogues => {
                (vec![self.operand(0), self.operand(1)], self.operand(0).scalar())
            }
            Kind::View(map) if !map.is_static() => return None,
            Kind::View(_) | Kind::Reshape => self.operand(0).narrow_product().map(|of| (vec![of], of.scalar()))?,
            _ => return None,
        };
        (scalar != self.scalar()).then(|| self.graph.add(self.kind(), &operands, scalar, &self.dims()))
    }

    /// Converts to the wide type beneath any view, which may repeat elements many times.
    fn widened(self) -> Self {
        let wide = self.scalar().wide();
        match self.kind() {
            Kind::View(map) if map.is_static() && self.operand(0).size() <= self.size() => {
                self.operand(0).convert(wide).view(&self.dims(), map)
            }
            _ => self.convert(wide),
        }
    }

    /// Merges each group of dimensions into one, as `[batch, m, n, k]`, copying unless BLAS can read it in place.
    fn as_matrices(self, groups: [&[usize]; 4]) -> Self {
        let (dims, (base, linear)) = (self.dims(), self.layout());
        let merged = groups.map(|group| group.iter().map(|&d| dims[d]).product::<usize>());
        let stride = |group: &[usize]| {
            let axes: Dims = group.iter().copied().filter(|&d| dims[d] > 1).collect();
            let merges =
                axes.windows(2).all(|pair| linear.stride(pair[0]) == linear.stride(pair[1]) * dims[pair[1]] as i64);
            merges.then(|| axes.last().map_or(0, |&d| linear.stride(d)))
        };
        if let [Some(batch), Some(m), Some(n), Some(k)] = groups.map(stride) {
            let (free, free_extent) = (m + n, (merged[1] * merged[2]) as i64);
            let k_minor = k == 1 && (free_extent == 1 || free >= merged[3] as i64);
            if batch >= 0 && (k_minor || ((free == 1 || free_extent == 1) && k >= free_extent)) {
                let linear =
                    (0..4).fold(Coordinate::constant(linear.offset), |sum, d| sum.plus_axis(d, [batch, m, n, k][d]));
                let flat = self.graph.add(Kind::Reshape, &[base], base.scalar(), &[base.size()]);
                return self.graph.add(Kind::View(IndexMap(vec![linear])), &[flat], base.scalar(), &merged);
            }
        }
        let order: Dims = groups.concat().into();
        let ordered = self.move_to_end(&order).copied();
        self.graph.add(Kind::Reshape, &[ordered], self.scalar(), &merged)
    }

    /// Runs `combine` along `dimension`, from the scalars `initial`. With `only_last` the dimension is dropped.
    pub fn scan(inputs: &[Self], initial: &[Self], dimension: usize, only_last: bool, combine: Function) -> Vec<Self> {
        let mut dims = inputs[0].dims();
        let extents = [size_of(&dims[..dimension]), dims[dimension], size_of(&dims[dimension + 1..])];
        if only_last {
            dims.remove(dimension);
        }
        let results = inputs.iter().map(|input| (input.scalar(), dims.clone())).collect();
        inputs[0].graph.compound(
            CompoundKind::Scan { extents, only_last, combine },
            &[inputs, initial].concat(),
            results,
        )
    }

    /// See [`Scatter`](crate::plan::Scatter).
    pub fn scatter(
        targets: &[Self],
        starts: Self,
        updates: &[Self],
        window: Vec<(usize, usize)>,
        unique: bool,
        combine: Function,
    ) -> Vec<Self> {
        let results = targets.iter().map(|target| (target.scalar(), target.dims())).collect();
        let operands: Vec<Self> =
            targets.iter().map(|target| target.writable()).chain([starts]).chain(updates.iter().copied()).collect();
        starts.graph.compound(CompoundKind::Scatter { window, unique, combine }, &operands, results)
    }

    /// The first `keep` positions that order the last dimension; see [`Order`](crate::plan::Order).
    pub fn order(keys: &[Self], comparator: Option<Function>, keep: usize) -> Self {
        let mut dims = keys[0].dims();
        *dims.last_mut().expect("a dimension to order") = keep;
        keys[0].graph.compound(CompoundKind::Order { comparator }, keys, vec![(Scalar::I32, dims)])[0]
    }
}
