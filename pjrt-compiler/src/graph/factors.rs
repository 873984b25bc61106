//! The forms in which a product takes its operands.

use super::{Coordinate, Dims, IndexMap, Kind, Value};
use crate::plan::{Op, Scalar};

/// The most values on the way from a byte through a 16-bit float to an `F32`.
const LONGEST_CONVERSION: usize = 6;

impl Value<'_> {
    /// Windows overlap, and would be stored many times over.
    pub(super) fn has_pairs(self, along: usize) -> bool {
        let extent = self.dims()[along];
        self.scalar() == Scalar::BF16 && extent > 2 && extent.is_multiple_of(2) && self.layout().0.size() >= self.size()
    }

    /// Each two neighbours along a dimension as one `U32`, in the order in which the array lies in memory.
    pub(super) fn pairs(self, along: usize) -> Self {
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
    pub(super) fn is_computed(self) -> bool {
        let (base, _) = self.layout();
        base.size() >= self.size() && (self.scalar() != self.scalar().wide() || matches!(base.kind(), Kind::Apply(_)))
    }

    /// The same numbers as `BF16`, `F16`, `I8` or `U8`, if they are of such a type or were converted from it to `F32`.
    pub(super) fn before_widening(self) -> Option<Self> {
        let (whole, map) = match self.kind() {
            Kind::View(map) if map.is_static() => (self.operand(0), Some(map)),
            _ => (self, None),
        };
        let is_byte = |value: &Self| matches!(value.scalar(), Scalar::I8 | Scalar::U8);
        let source =
            |value: &Self| (value.kind() == Kind::Apply(Op::Convert) && !is_byte(value)).then(|| value.operand(0));
        let chain: Vec<Self> = std::iter::successors(Some(whole), source).take(LONGEST_CONVERSION).collect();
        let (first, later) = chain.split_last()?;
        let keeps_value = |value: &Self| match value.scalar() {
            Scalar::U32 => first.scalar() == Scalar::U8,
            scalar => scalar.is_float() || scalar == Scalar::I32,
        };
        let short = match is_byte(first) && later.iter().all(keeps_value) {
            true => first,
            false => chain.iter().take(2).find(|value| matches!(value.scalar(), Scalar::BF16 | Scalar::F16))?,
        };
        let is_usable = self.scalar().wide() == Scalar::F32 && self.layout().0.size() >= self.size();
        is_usable.then(|| map.map_or(*short, |map| short.view(&self.dims(), map)))
    }

    /// Both as floats, if they are widened integers so short that every sum of `count` products is exact.
    pub(super) fn as_exact_floats(self, other: Self, count: usize) -> Option<[Self; 2]> {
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
    pub(super) fn at_first_slice(self) -> Option<(Self, Option<Self>)> {
        let (slice, outer) = match self.kind() {
            Kind::View(map) if map.is_static() => (self.operand(0), map),
            _ => (self, IndexMap::identity(self.rank())),
        };
        let Kind::View(mut map) = slice.kind() else { return None };
        let is_stored = |whole: &Self| {
            whole.is_before_loop() || matches!(whole.kind(), Kind::Update(_)) || whole.before_barrier().is_some()
        };
        let whole = Some(slice.operand(0)).filter(|whole| is_stored(whole) && whole.layout().0.is(*whole))?;
        let &[(operand, factor)] = &map.linear(&whole.dims()).dynamic[..] else { return None };
        let start = Some(slice.operand(operand)).filter(|start| start.layout().1.axes.is_empty())?;
        map.0.iter_mut().for_each(|coordinate| coordinate.dynamic.clear());
        let (dims, map) = (self.dims(), map.after(&outer, |value| value).without_unit_axes(&self.dims()));
        let first = self.graph.add(Kind::View(map), &[whole], self.scalar(), &dims);
        Some((first, Some(start.trailing_element(0, 0).convert(Scalar::I64) * factor)))
    }

    /// The same array, over a copy in which `minor` come last if they do not already.
    pub(super) fn contiguous_along(self, minor: &[usize]) -> Self {
        let (base, linear) = self.layout();
        if minor.last().is_none_or(|&d| linear.stride(d) == 1) || base.size() < self.size() {
            return self;
        }
        let order: Dims = (0..self.rank()).filter(|d| !minor.contains(d)).chain(minor.iter().copied()).collect();
        let copy = self.transpose(&order).copied();
        // Views look through a copy, but not through a reshape.
        self.graph.add(Kind::Reshape, &[copy], self.scalar(), &copy.dims()).broadcast(&self.dims(), &order)
    }

    /// Converts to the wide type beneath any view, which may repeat elements many times.
    pub(super) fn widened(self) -> Self {
        let wide = self.scalar().wide();
        match self.kind() {
            Kind::View(map) if map.is_static() && self.operand(0).size() <= self.size() => {
                self.operand(0).convert(wide).view(&self.dims(), map)
            }
            _ => self.convert(wide),
        }
    }

    /// Merges each group of dimensions into one, as `[batch, m, n, k]`, copying unless BLAS can read it in place.
    pub(super) fn as_matrices(self, groups: [&[usize]; 4]) -> Self {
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
}
