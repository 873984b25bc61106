//! Makes a product one [`QuantisedMatmul`], if its weights are evenly spaced 4-bit or 8-bit codes with scales by group.

use super::field::{Encoding, Field};
use super::formula::{Axis, Place, Role};
use super::parts::Parts;
use super::{Product, Sums};
use crate::graph::builder::Value;
use crate::graph::dims::size_of;
use crate::graph::index::dense_strides;
use crate::plan::{LibraryOp, QuantisedMatmul, Scalar, Zeros};

const WORD_BYTES: usize = 4;

/// The free or the summed axes, cut at the words.
struct Side {
    /// Those that go from word to word.
    outer: Vec<usize>,
    /// Those within a word.
    inner: Vec<usize>,
}

/// How the fields of a word follow the positions along its axes.
struct Word {
    encoding: Encoding,
    /// The position along the free axes of each column of fields, from the lowest on.
    columns: Vec<usize>,
    /// The position along the summed axes of each field of a column.
    terms: Vec<usize>,
}

impl<'g> Product<'g> {
    /// The sums as `[rows, batch…, results…]`.
    pub(super) fn into_step(mut self) -> Option<Value<'g>> {
        let graph = self.input.graph;
        let parts = Parts::of(&self.formula)?;
        let packed = self.formula.only_packed_load()?;
        let per_word = WORD_BYTES / packed.scalar().bytes();
        let [mut free, summed] = self.cut_at_words(per_word)?;
        let word = self.word(&parts, &free.inner, &summed.inner)?;
        let zeros = parts.zeros(&self.formula, word.encoding.range())?;

        // Free axes that lie beyond the summed ones, as heads may, make a batch too.
        let mut batch = self.batch.clone();
        while free.outer.len() > 1 && self.word_stride(&free.outer, per_word).is_none() {
            batch.push(free.outer.remove(0));
        }
        let batch_stride = if batch.is_empty() { 0 } else { self.word_stride(&batch, per_word)? };
        let columns = [&free.outer[..], &free.inner].concat();
        let free_stride = self.word_stride(&free.outer, per_word)?;
        let summed_stride = self.word_stride(&summed.outer, per_word)?;
        let is_within_group = |axis: &usize| parts.is_within_group(&self.formula, *axis);
        if free_stride.min(summed_stride) != 1 || !summed.inner.iter().all(is_within_group) {
            return None;
        }
        let first_within = summed.outer.iter().rposition(|axis| !is_within_group(axis)).map_or(0, |last| last + 1);
        let groups = &summed.outer[..first_within];
        let depth = self.count(&self.summed);
        let op = QuantisedMatmul {
            batch: self.count(&batch),
            rows: self.rows,
            depth,
            columns: self.count(&columns),
            group: depth / self.count(groups),
            packed: packed.scalar(),
            packed_size: packed.size(),
            bits: word.encoding.bits,
            word_columns: word.columns.len(),
            is_transposed: free_stride != 1,
            stride: free_stride.max(summed_stride),
            batch_stride,
            is_signed: word.encoding.is_signed,
            bias: word.encoding.bias,
            zeros,
            weight: parts.weight,
        };
        if !graph.has_library_step(&LibraryOp::QuantisedMatmul(op)) {
            return None;
        }

        let along = if op.is_transposed { [&batch, &columns, groups] } else { [&batch, groups, &columns] }.concat();
        let dims = self.extents(&along);
        let input = self.input_along(&batch, &[&summed.outer[..], &summed.inner].concat());
        let by_group = |term: usize| {
            let values = self.formula.build_term(term, &dims, &self.places_along(&along), None).convert(Scalar::F32);
            reordered(values, &word.columns, if op.is_transposed { self.count(groups) } else { 1 })
        };
        let ones = graph.splat(Scalar::F32, Scalar::F32.float_bits(1.0), &dims);
        let scales = parts.scale.map_or(ones, by_group);
        let mut inputs = vec![
            reordered(input, &word.terms, 1),
            packed,
            self.formula.packed_start(),
            parts.divisor.map_or(scales, |divisor| scales / by_group(divisor)),
        ];
        if let Some(addend) = parts.shift.or(parts.offset) {
            let values = by_group(addend.term);
            inputs.push(if addend.is_subtracted == (zeros == Zeros::Offsets) { -values } else { values });
        }
        let sums = graph.library_step(LibraryOp::QuantisedMatmul(op), &inputs)[0];
        let mut fields: Vec<usize> = (0..word.columns.len()).collect();
        fields.sort_by_key(|&field| word.columns[field]);
        let dims = [&self.extents(&batch)[..], &[self.rows], &self.extents(&columns)].concat();
        let order: Vec<usize> =
            [batch.len()].into_iter().chain((0..dims.len()).filter(|&d| d != batch.len())).collect();
        let values = reordered(sums, &fields, 1).reshape(&dims).transpose(&order);
        Some(self.in_order(&Sums { values, axes: [batch, columns].concat() }))
    }

    /// The free and the summed axes, for words of so many packed elements.
    fn cut_at_words(&mut self, per_word: usize) -> Option<[Side; 2]> {
        let mut axes = self.free.iter().chain(&self.summed).copied();
        let minor = axes.find(|&axis| self.formula.packed_stride(axis) == 1)?;
        let extent = self.formula.axes[minor].extent;
        if per_word == 0 || !extent.is_multiple_of(per_word) {
            return None;
        }
        if per_word > 1 && extent > per_word {
            let major = self.formula.split(minor, per_word);
            let axes = if self.free.contains(&minor) { &mut self.free } else { &mut self.summed };
            axes.insert(axes.iter().position(|&axis| axis == minor)?, major);
        }
        Some([&self.free, &self.summed].map(|axes| {
            let (outer, inner) = axes.iter().partition(|&&axis| self.formula.packed_stride(axis) >= per_word as u64);
            Side { outer, inner }
        }))
    }

    /// The words from one position along `axes` to the next, if that is always the same.
    fn word_stride(&self, axes: &[usize], per_word: usize) -> Option<usize> {
        let stride = self.formula.packed_stride(*axes.last()?) as usize;
        let mut steps = axes.iter().zip(dense_strides(&self.extents(axes)));
        let is_even = steps.all(|(&axis, steps)| self.formula.packed_stride(axis) == steps as u64 * stride as u64);
        (is_even && stride.is_multiple_of(per_word)).then_some(stride / per_word)
    }

    fn word(&self, parts: &Parts, free: &[usize], summed: &[usize]) -> Option<Word> {
        let axes = [free, summed].concat();
        let extents = self.extents(&axes);
        let fields = size_of(&extents);
        let mut others = (0..self.formula.axes.len()).filter(|axis| !axes.contains(axis));
        if !matches!(fields, 4 | 8) || others.any(|axis| self.formula.changes_along(parts.code, axis)) {
            return None;
        }
        let bits = 8 * WORD_BYTES / fields;
        let mut positions = vec![None; fields];
        let mut encoding = None;
        for position in 0..fields {
            let mut places = vec![Place::At(0); self.formula.axes.len()];
            let mut elements_before = 0;
            for ((&axis, &extent), stride) in axes.iter().zip(&extents).zip(dense_strides(&extents)) {
                let at = position / stride as usize % extent;
                places[axis] = Place::At(at);
                elements_before += at * self.formula.packed_stride(axis) as usize;
            }
            let [code, element] = self.formula.one_code(parts.code, &places);
            let field = Field::of(code, element, bits)?;
            if *encoding.get_or_insert(field.encoding) != field.encoding {
                return None;
            }
            let lowest_bit = elements_before * element.scalar().bits() as usize + field.lowest_bit;
            *positions.get_mut(lowest_bit / bits)? = Some(position);
        }

        let positions: Vec<usize> = positions.into_iter().collect::<Option<_>>()?;
        let count = self.count(summed);
        let columns: Vec<usize> = positions.iter().step_by(count).map(|position| position / count).collect();
        let terms: Vec<usize> = positions[..count].iter().map(|position| position % count).collect();
        let is_block =
            (0..fields).all(|field| positions[field] == columns[field / count] * count + terms[field % count]);
        is_block.then_some(Word { encoding: encoding?, columns, terms })
    }

    /// The input as `[batch…, rows, summed…]`.
    fn input_along(&mut self, batch: &[usize], summed: &[usize]) -> Value<'g> {
        let row_axis = self.formula.axes.len();
        self.formula.axes.push(Axis { extent: self.rows, role: Role::Free(0) });
        let along = [batch, &[row_axis], summed].concat();
        let index = self.input_index().plus_axis(row_axis, (self.input.size() / self.rows) as i64);
        self.formula
            .load(self.input, &index, &self.extents(&along), &self.places_along(&along), None)
            .convert(Scalar::F32)
    }
}

/// Takes `values` as `[_, order.len(), inner]`, and picks along its middle dimension in that order.
fn reordered<'g>(values: Value<'g>, order: &[usize], inner: usize) -> Value<'g> {
    if order.is_sorted() {
        return values;
    }
    let values = values.reshape(&[values.size() / order.len() / inner, order.len(), inner]);
    Value::concatenate(&order.iter().map(|&position| values.slice(1, position, 1)).collect::<Vec<_>>(), 1)
}
