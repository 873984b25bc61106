//! The element-wise ops that make a matrix of weights from arrays in memory, as a function of the position in it.
//!
//! Reshapes between those ops would stop fusion, since going back through one takes a division. So the matrix's axes are
//! split until every array's index is a plain sum of them. The formula can then be built again for any part of the matrix.

use rustc_hash::FxHashMap;

use super::simplify;
use crate::graph::builder::{Builder, Value};
use crate::graph::dims::{Dims, position_type};
use crate::graph::index::{Coordinate, IndexMap, dense_strides};
use crate::graph::node::Kind;
use crate::plan::{Op, Scalar};

/// An array is *small* if the matrix has at least this many elements for each of its own, as with scales by group.
const SMALL_SHARE: usize = 8;
/// The packed weights hold at most this many of the matrix's elements in each of theirs, and take at most so many bytes
/// for each.
const MOST_PACKED: usize = 32;
const MOST_BYTES: usize = 1;
/// Bounds on the search, which no dequantisation comes near.
const MOST_VISITS: usize = 160;
const MOST_SPLITS: usize = 12;
const MOST_PIECES: usize = 8;

#[derive(Clone, Copy)]
pub enum Role<'g> {
    /// Part of the index of the matmul's results, or of its sum, in which it has this stride.
    Free(usize),
    Summed(usize),
    /// The same for the index of the batch.
    Batch(usize),
    /// The start of a slice, such as a layer's in a scan over layers.
    Start(Value<'g>),
}

#[derive(Clone, Copy)]
pub struct Axis<'g> {
    pub extent: usize,
    pub role: Role<'g>,
}

/// Where the part of the matrix that is being built lies along one axis.
#[derive(Clone, Copy)]
pub enum Place<'g> {
    /// It runs along this dimension of the part.
    Along(usize),
    At(usize),
    /// At this scalar.
    Moved(Value<'g>),
}

/// Operands are positions in [`Formula::terms`], and indices are in terms of [`Formula::axes`].
#[derive(Clone)]
pub enum Term<'g> {
    Splat(Scalar, u64),
    Load {
        array: Value<'g>,
        index: Coordinate,
    },
    Position {
        scalar: Scalar,
        index: Coordinate,
    },
    Lookup {
        table: Value<'g>,
        position: usize,
    },
    Apply(Op, Scalar, Vec<usize>),
    /// The piece of a concatenation that the first operand names.
    Choose(usize, Vec<usize>),
}

enum Stop {
    /// The axis must first be split, with this extent for its minor part.
    Split(usize, usize),
    TooLong,
}

#[derive(Clone)]
pub struct Formula<'g> {
    graph: &'g Builder,
    pub axes: Vec<Axis<'g>>,
    /// The last is the weight.
    pub terms: Vec<Term<'g>>,
    /// The term that loads the packed weights.
    packed: usize,
    elements: usize,
    traced: FxHashMap<(u32, Coordinate), usize>,
    visits: usize,
}

impl<'g> Formula<'g> {
    /// `None` unless `weights` is made from one large array of few bytes and any small ones. `axes` has one for each of its
    /// dimensions.
    pub fn of(weights: Value<'g>, axes: Vec<Axis<'g>>) -> Option<Self> {
        let dims = weights.dims();
        let mut index = IndexMap::identity(dims.len()).without_unit_axes(&dims).linear(&dims);
        let mut formula = Self {
            graph: weights.graph,
            axes,
            terms: Vec::new(),
            packed: 0,
            elements: weights.size(),
            traced: FxHashMap::default(),
            visits: 0,
        };
        for _ in 0..MOST_SPLITS {
            let own_axes = formula.axes.len();
            match formula.trace(weights, index.clone()) {
                Ok(weight) if weight + 1 == formula.terms.len() => return formula.find_packed_weights(),
                Err(Stop::Split(axis, minor)) => {
                    formula.axes.truncate(own_axes);
                    formula.terms.clear();
                    formula.traced.clear();
                    formula.visits = 0;
                    let major = formula.split(axis, minor);
                    index = index.clone().plus_axis(major, index.stride(axis) * minor as i64);
                }
                _ => return None,
            }
        }
        None
    }

    fn find_packed_weights(mut self) -> Option<Self> {
        let loads = || {
            self.terms.iter().enumerate().filter_map(|(at, term)| match term {
                Term::Load { array, index } => Some((at, *array, self.elements_read(index))),
                _ => None,
            })
        };
        let integers = loads().filter(|load| !load.1.scalar().is_float());
        let (at, packed, most) = integers.max_by_key(|&(_, array, count)| count * array.scalar().bytes())?;
        let is_packed =
            most * MOST_PACKED >= self.elements && most * packed.scalar().bytes() <= MOST_BYTES * self.elements;
        let has_others = loads().any(|(_, array, count)| !array.is(packed) && count * SMALL_SHARE > self.elements);
        self.packed = at;
        (is_packed && !has_others).then_some(self)
    }

    fn elements_read(&self, index: &Coordinate) -> usize {
        let axes = index.axes.iter().map(|&(axis, _)| self.axes[axis]);
        axes.filter(|axis| !matches!(axis.role, Role::Start(_))).map(|axis| axis.extent).product()
    }

    /// How far a step along an axis goes in the packed weights. It is zero within one of their elements.
    pub fn packed_stride(&self, axis: usize) -> u64 {
        self.packed_load().1.stride(axis).unsigned_abs()
    }

    /// Leaves an axis with the extent `minor`, which divides its own, and returns a new one for the rest.
    pub fn split(&mut self, axis: usize, minor: usize) -> usize {
        let Axis { extent, role } = self.axes[axis];
        let role = match role {
            Role::Free(stride) => Role::Free(stride * minor),
            Role::Summed(stride) => Role::Summed(stride * minor),
            Role::Batch(stride) => Role::Batch(stride * minor),
            Role::Start(_) => unreachable!("a start is not split"),
        };
        self.axes[axis].extent = minor;
        self.axes.push(Axis { extent: extent / minor, role });
        let major = self.axes.len() - 1;
        for term in &mut self.terms {
            if let Term::Load { index, .. } | Term::Position { index, .. } = term {
                *index = index.clone().plus_axis(major, index.stride(axis) * minor as i64);
            }
        }
        major
    }

    fn add(&mut self, term: Term<'g>) -> usize {
        self.terms.push(term);
        self.terms.len() - 1
    }

    /// The term for the element of `value` at the row-major position `index`.
    fn trace(&mut self, value: Value<'g>, index: Coordinate) -> Result<usize, Stop> {
        let key = (value.id.0, index.clone());
        if let Some(&known) = self.traced.get(&key) {
            return Ok(known);
        }
        self.visits += 1;
        if self.visits > MOST_VISITS {
            return Err(Stop::TooLong);
        }
        let is_small = value.size() * SMALL_SHARE <= self.elements;
        let found = match value.kind() {
            Kind::Splat(bits) => Some(self.add(Term::Splat(value.scalar(), bits))),
            Kind::Reshape if value.operand(0).scalar() == value.scalar() => {
                Some(self.trace(value.operand(0), index.clone())?)
            }
            Kind::View(map) => self.trace_view(value, &map, &index)?,
            Kind::Iota(d) => self
                .positions(&index, &value.dims())?
                .map(|positions| self.add(Term::Position { scalar: value.scalar(), index: positions.0[d].clone() })),
            Kind::Apply(op) if !is_small || only_unpacks(op) || may_be_shifts(value) => {
                let operands = value.operands().into_iter().map(|operand| self.trace(operand, index.clone()));
                let operands = operands.collect::<Result<_, _>>()?;
                Some(self.add(Term::Apply(op, value.scalar(), operands)))
            }
            Kind::Update(_) if !is_small => self.trace_pieces(value, &index)?,
            _ => None,
        };
        let term = found.unwrap_or_else(|| self.add(Term::Load { array: value, index }));
        self.traced.insert(key, term);
        Ok(term)
    }

    /// The position along each of `dims`. `None` if no split of an axis would give them.
    fn positions(&self, index: &Coordinate, dims: &[usize]) -> Result<Option<IndexMap>, Stop> {
        let extents: Dims = self.axes.iter().map(|axis| axis.extent).collect();
        if let Some(positions) = IndexMap::from_linear(index, dims, &extents) {
            return Ok(Some(positions));
        }
        for boundary in dense_strides(dims) {
            for &(axis, stride) in &index.axes {
                let minor = (boundary / stride).max(0) as usize;
                let divides = boundary % stride == 0 && 1 < minor && minor < extents[axis];
                if divides && extents[axis].is_multiple_of(minor) && !matches!(self.axes[axis].role, Role::Start(_)) {
                    return Err(Stop::Split(axis, minor));
                }
            }
        }
        Ok(None)
    }

    fn trace_view(&mut self, view: Value<'g>, map: &IndexMap, index: &Coordinate) -> Result<Option<usize>, Stop> {
        let source = view.operand(0);
        let linear = map.linear(&source.dims());
        let is_gather = |&(operand, _): &(usize, i64)| !view.operand(operand).layout().1.axes.is_empty();
        if linear.dynamic.iter().any(is_gather) {
            // A table of the values that the codes stand for.
            let &[(codes, 1)] = &linear.dynamic[..] else { return Ok(None) };
            if !linear.axes.is_empty() || linear.offset != 0 || source.size() * SMALL_SHARE > self.elements {
                return Ok(None);
            }
            let position = self.trace(view.operand(codes), index.clone())?;
            return Ok(Some(self.add(Term::Lookup { table: source, position })));
        }

        let Some(positions) = self.positions(index, &view.dims())? else { return Ok(None) };
        let mut inner = map.after(&positions, |operand| operand);
        for (d, coordinate) in inner.0.iter_mut().enumerate() {
            let (low, high) = map.0[d].range(&view.dims());
            match std::mem::take(&mut coordinate.dynamic)[..] {
                [] => {}
                [(operand, 1)] if low == 0 => {
                    let start = view.operand(operand).trailing_element(0, 0);
                    self.axes.push(Axis { extent: source.dims()[d] - high as usize, role: Role::Start(start) });
                    *coordinate = coordinate.clone().plus_axis(self.axes.len() - 1, 1);
                }
                _ => return Ok(None),
            }
        }
        self.trace(source, inner.linear(&source.dims())).map(Some)
    }

    /// For a concatenation of equal pieces, such as the low and the high halves of bytes.
    fn trace_pieces(&mut self, whole: Value<'g>, index: &Coordinate) -> Result<Option<usize>, Stop> {
        let mut written = Vec::new();
        let mut base = whole;
        while let Kind::Update(map) = base.kind()
            && written.len() < MOST_PIECES
        {
            written.insert(0, (base.operand(1), map));
            base = base.operand(0);
        }
        let piece_dims = written[0].0.dims();
        let mut dims = whole.dims();
        let Some(along) = piece_dims.iter().zip(&dims).position(|(piece, all)| piece != all) else { return Ok(None) };
        let is_next = |(number, (piece, map)): (usize, &(Value, IndexMap))| {
            let mut starts = Dims::from_elem(0, piece_dims.len());
            starts[along] = number * piece_dims[along];
            piece.dims() == piece_dims && *map == IndexMap::offset_by(&starts).without_unit_axes(&piece_dims)
        };
        let fills = piece_dims.len() == dims.len() && written.len() * written[0].0.size() == whole.size();
        if base.kind() != Kind::Uninit || !fills || !written.iter().enumerate().all(is_next) {
            return Ok(None);
        }

        dims[along] = piece_dims[along];
        dims.insert(along, written.len());
        let Some(mut positions) = self.positions(index, &dims)? else { return Ok(None) };
        let number = self.add(Term::Position { scalar: Scalar::I32, index: positions.0.remove(along) });
        let within = positions.linear(&piece_dims);
        let pieces =
            written.into_iter().map(|(piece, _)| self.trace(piece, within.clone())).collect::<Result<_, _>>()?;
        Ok(Some(self.add(Term::Choose(number, pieces))))
    }

    /// Puts every array that the formula reads into memory, once for all the parts that are built.
    pub fn store_arrays(&mut self) {
        let mut stored = FxHashMap::default();
        for term in &mut self.terms {
            if let Term::Load { array, .. } | Term::Lookup { table: array, .. } = term {
                *array = *stored.entry(array.id).or_insert_with(|| flat_in_memory(*array));
            }
        }
    }

    /// Whether only the packed weights change along an axis, as within a group that shares its scale.
    pub fn is_within_group(&self, axis: usize) -> bool {
        self.terms.iter().all(|term| match term {
            Term::Load { array, index } => array.is(self.packed_load().0) || index.stride(axis) == 0,
            _ => true,
        })
    }

    fn packed_load(&self) -> (Value<'g>, &Coordinate) {
        let Term::Load { array, index } = &self.terms[self.packed] else { unreachable!("they are loaded") };
        (*array, index)
    }

    /// The packed weights, if each weight reads just one of their elements, and all axes go forwards in them.
    pub fn only_packed_load(&self) -> Option<Value<'g>> {
        let (packed, first) = self.packed_load();
        let is_other = |term: &Term| matches!(term, Term::Load { array, index } if array.is(packed) && index != first);
        let goes_forwards = first.axes.iter().all(|&(_, stride)| stride >= 0);
        (goes_forwards && !self.terms.iter().any(is_other)).then_some(packed)
    }

    /// The position of the first element that is read of the packed weights, as an `I64`.
    pub fn packed_start(&self) -> Value<'g> {
        let (fixed, start) = self.placed(self.packed_load().1, &vec![Place::At(0); self.axes.len()], Scalar::I64);
        let offset = self.graph.splat(Scalar::I64, fixed.offset as u64, &[]);
        start.map_or(offset, |start| start + offset)
    }

    pub fn scalar(&self, term: usize) -> Scalar {
        match &self.terms[term] {
            Term::Splat(scalar, _) | Term::Position { scalar, .. } | Term::Apply(_, scalar, _) => *scalar,
            Term::Load { array, .. } | Term::Lookup { table: array, .. } => array.scalar(),
            Term::Choose(_, pieces) => self.scalar(pieces[0]),
        }
    }

    /// The operand of a term that is a conversion.
    pub fn converted(&self, term: usize) -> Option<usize> {
        if let Term::Apply(Op::Convert, _, operands) = &self.terms[term] { Some(operands[0]) } else { None }
    }

    /// Whether `term` is made from a term of which `is_wanted` is true, or is one.
    fn reads(&self, term: usize, is_wanted: impl Fn(&Term<'g>) -> bool) -> bool {
        self.terms.iter().zip(self.needed_by(term)).any(|(term, is_needed)| is_needed && is_wanted(term))
    }

    pub fn reads_codes(&self, term: usize) -> bool {
        self.reads(term, |term| matches!(term, Term::Load { array, .. } if array.is(self.packed_load().0)))
    }

    /// Whether it reads any array but the packed weights and tables of shifts.
    pub fn reads_scales(&self, term: usize) -> bool {
        self.reads(term, |term| match term {
            Term::Load { array, .. } => !array.is(self.packed_load().0) && !is_shift_table(*array),
            _ => false,
        })
    }

    /// Whether `term` may change along an axis through anything but the packed weights.
    pub fn changes_along(&self, term: usize, axis: usize) -> bool {
        self.reads(term, |term| match term {
            Term::Load { array, index } => !array.is(self.packed_load().0) && index.stride(axis) != 0,
            Term::Position { index, .. } => index.stride(axis) != 0,
            _ => false,
        })
    }

    /// For each term up to `last`, whether that is made from it.
    fn needed_by(&self, last: usize) -> Vec<bool> {
        let mut is_needed = vec![false; last + 1];
        is_needed[last] = true;
        for term in (0..=last).rev() {
            match &self.terms[term] {
                _ if !is_needed[term] => {}
                Term::Lookup { position, .. } => is_needed[*position] = true,
                Term::Apply(_, _, operands) => operands.iter().for_each(|&operand| is_needed[operand] = true),
                Term::Choose(number, pieces) => pieces.iter().chain([number]).for_each(|&own| is_needed[own] = true),
                _ => {}
            }
        }
        is_needed
    }

    /// A term at one position, and the packed element there.
    pub fn one_code(&self, term: usize, places: &[Place<'g>]) -> [Value<'g>; 2] {
        // Constant weights would otherwise be folded.
        let zero = self.graph.splat(Scalar::I32, 0, &[]).copied();
        [term, self.packed].map(|term| self.build_term(term, &[], places, Some(zero)))
    }

    /// The weights of a part of the matrix with these `dims`, given a place for each axis that is not a start.
    ///
    /// The arrays are also moved by `zero`, a scalar that the loop around them changes as far as the compiler knows. So no
    /// loop moves their unpacking out.
    pub fn build(&self, dims: &[usize], places: &[Place<'g>], zero: Value<'g>) -> Value<'g> {
        self.build_term(self.terms.len() - 1, dims, places, Some(zero))
    }

    /// The same for any term.
    pub fn build_term(&self, last: usize, dims: &[usize], places: &[Place<'g>], zero: Option<Value<'g>>) -> Value<'g> {
        let graph = self.graph;
        let unused = graph.splat(Scalar::Pred, 0, &[]);
        let mut values = Vec::<Value>::with_capacity(last + 1);
        for (term, is_needed) in self.terms.iter().zip(self.needed_by(last)) {
            values.push(match term {
                _ if !is_needed => unused,
                &Term::Splat(scalar, bits) => graph.splat(scalar, bits, dims),
                Term::Load { array, index } => {
                    self.load(*array, index, dims, places, zero.filter(|_| !is_shift_table(*array)))
                }
                Term::Position { scalar, index } => {
                    let (fixed, start) = self.placed(index, places, *scalar);
                    let mut position = graph.splat(*scalar, fixed.offset as u64, dims);
                    for (d, stride) in fixed.axes {
                        position = position + graph.iota(*scalar, dims, d) * stride;
                    }
                    start.map_or(position, |start| position + start)
                }
                Term::Lookup { table, position } => {
                    table.view_at(dims, IndexMap(vec![Coordinate::constant(0)]), &[(0, values[*position])])
                }
                Term::Apply(op, scalar, operands) => {
                    let operands: Vec<Value> = operands.iter().map(|&operand| values[operand]).collect();
                    simplify::apply(*op, *scalar, &operands)
                }
                Term::Choose(number, pieces) => {
                    let mut chosen = values[pieces[0]];
                    for (own, &piece) in pieces.iter().enumerate().skip(1) {
                        chosen = values[*number].eq(own as i64).select(values[piece], chosen);
                    }
                    chosen
                }
            });
        }
        values[values.len() - 1]
    }

    /// Reads a flat array in memory at `index`.
    pub fn load(
        &self,
        array: Value<'g>,
        index: &Coordinate,
        dims: &[usize],
        places: &[Place<'g>],
        zero: Option<Value<'g>>,
    ) -> Value<'g> {
        let scalar = position_type(array.size());
        let (fixed, start) = self.placed(index, places, scalar);
        let start = start.into_iter().chain(zero.map(|zero| zero.convert(scalar))).reduce(|sum, term| sum + term);
        array.view_at(dims, IndexMap(vec![fixed]), start.map(|start| (0, start)).as_slice())
    }

    /// An index in terms of a part's dimensions, and what must be added to it when running.
    fn placed(&self, index: &Coordinate, places: &[Place<'g>], scalar: Scalar) -> (Coordinate, Option<Value<'g>>) {
        let mut fixed = Coordinate::constant(index.offset);
        let mut start = None;
        for &(axis, stride) in &index.axes {
            let place = match self.axes[axis].role {
                Role::Start(start) => Place::Moved(start),
                _ => places[axis],
            };
            match place {
                Place::Along(d) => fixed = fixed.plus_axis(d, stride),
                Place::At(position) => fixed.offset += stride * position as i64,
                Place::Moved(position) => {
                    let distance = position.convert(scalar) * stride;
                    start = Some(start.map_or(distance, |start| start + distance));
                }
            }
        }
        (fixed, start)
    }
}

/// Whether it could be the shift of each field, which is then known for each.
fn may_be_shifts(value: Value<'_>) -> bool {
    value.size() <= MOST_PACKED && !value.scalar().is_float()
}

fn is_shift_table(array: Value<'_>) -> bool {
    matches!(array.kind(), Kind::Constant(_)) && array.size() <= MOST_PACKED
}

/// Whether a small array is better unpacked beside the weights than stored once more.
fn only_unpacks(op: Op) -> bool {
    matches!(op, Op::Convert | Op::Bitcast | Op::Shl | Op::Shr | Op::And)
}

/// The elements in a row, in memory. Views look through a copy, but not through a reshape.
pub fn flat_in_memory(array: Value<'_>) -> Value<'_> {
    let (source, map) = array.under_static_view();
    let source = if map.is_some_and(|map| map.keeps_order(&source.dims(), &array.dims())) { source } else { array };
    // Single elements of a constant, such as the shift of each field, are then known.
    if matches!(source.kind(), Kind::Constant(_)) && source.rank() == 1 {
        return source;
    }
    let is_computed = matches!(source.kind(), Kind::Apply(_) | Kind::Reduce(_) | Kind::View(_) | Kind::Iota(_));
    let stored = if is_computed { source.copied() } else { source };
    array.graph.add(Kind::Reshape, &[stored], array.scalar(), &[array.size()])
}
