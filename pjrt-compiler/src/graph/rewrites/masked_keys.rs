//! A block of [fused attention](super::fused_attention) skips the keys that a mask hides from all its queries.
//!
//! ```text
//! before   o[block] = matmul(softmax(mask(matmul(q[block], k))), v)
//! after    r = the range of keys that the block can see;  the same with k[r] and v[r]
//! ```
//!
//! Masks come as selections and as additions, computed or given, so none is recognised by its form. Instead:
//!
//! 1. Before the blocks, an upper bound on each score is computed without the matmul. A key is hidden from a block if
//!    all its bounds there are at most [`HIDDEN`].
//! 2. While compiling, that bound is followed through the ops, to show that hidden keys add only zeros to every sum.
//!    This leaves some conditions on each row, such as `exp(HIDDEN - max) == 0`.
//! 3. Each block tests those conditions, and runs again with all keys if one fails. That is what a fully masked row, an
//!    infinity or a NaN does, so they give the results of the plain form.
//!
//! The one difference is that a NaN or an infinity at a skipped key, whether in the key, in its value or computed from
//! its score, is not multiplied by its zero weight.

use rustc_hash::FxHashMap;

use super::fused_attention::chain::{Chain, Term, TermId, TermKind};
use crate::graph::builder::Value;
use crate::graph::dims::size_of;
use crate::graph::index::{Coordinate, IndexMap};
use crate::plan::{Axes, Op, Scalar};

/// Above the -10,000 that the oldest models add, and far below where the exponential of an `f64` is zero.
const HIDDEN: f64 = -6000.0;
/// Covers the rounding errors of a matmul, also where a backend first rounds its operands to 8 bits of precision.
const ROUNDING_MARGIN: f64 = 1.02;
/// A block is compiled for each of some numbers of keys. More of them skip more, and take longer to compile.
const MOST_WIDTHS: usize = 16;
const WIDTH_UNIT: usize = 64;

/// Two `Pred` terms.
pub struct Mask {
    /// For each query and key: false only if the score is hidden.
    pub is_visible: TermId,
    /// For a block that has skipped hidden keys: whether its outputs are right.
    pub was_safe_to_skip: TermId,
}

/// Adds a mask's terms to the chain, if it may have keys to skip.
pub fn find(chain: &mut Chain) -> Option<Mask> {
    let keys = &chain.axes.keys;
    if keys.len() != 1 || widths(chain).is_empty() || i32::try_from(chain.extents[keys.start]).is_err() {
        return None;
    }
    let mut extended = chain.clone();
    let scores = masked_scores(chain)?;
    let ceiling = Ceilings::new(&mut extended).of(scores, true).filter(|&ceiling| extended.has_keys(ceiling))?;
    let hidden = number(&mut extended, HIDDEN, chain[scores].scalar);
    let is_hidden = extended.apply(Op::Le, Scalar::Pred, &[ceiling, hidden]);
    let is_visible = not(&mut extended, is_hidden);
    let proof = Proof { chain: &mut extended, values: Vec::new(), conditions: Vec::new() };
    let was_safe_to_skip = proof.run(chain, scores, hidden)?;
    *chain = extended;
    Some(Mask { is_visible, was_safe_to_skip })
}

/// Whether the chain's mask differs from query to query. One that is added may be a bias, which hides nothing. It counts
/// only if it was made by a selection, or is the same for all heads.
pub fn is_likely_to_skip(chain: &Chain) -> bool {
    let mut extended = chain.clone();
    let (Some(mask), Some(scores)) = (find(&mut extended), masked_scores(chain)) else { return false };
    let query = chain.axes.query;
    let axes = extended[mask.is_visible].axes;
    let is_condition = |term: &Term| term.scalar == Scalar::Pred && term.axes.contains(query);
    let is_shared = (0..query).all(|axis| !axes.contains(axis));
    axes.contains(query) && (is_shared || chain.terms[..scores.0].iter().any(is_condition))
}

/// The numbers of keys, short of all, for which a block is compiled.
pub fn widths(chain: &Chain) -> Vec<usize> {
    let keys = size_of(&chain.extents[chain.axes.keys.clone()]);
    let step = keys.div_ceil(MOST_WIDTHS).next_multiple_of(WIDTH_UNIT);
    (step..keys).step_by(step).collect()
}

/// The first visible key and the one after the last, as a last dimension. The keys are the last dimension of
/// `is_visible`. With `queries`, the one before it is cut into whole blocks of that many, each with one range.
pub fn ranges(mut is_visible: Value<'_>, queries: Option<usize>) -> Value<'_> {
    let mut dims = is_visible.dims();
    let key = dims.len() - 1;
    if let Some(queries) = queries {
        dims[key - 1] /= queries;
        let mut map = IndexMap::identity(dims.len());
        map.0[key - 1] = Coordinate::default().plus_axis(key - 1, queries as i64).plus_axis(key + 1, 1);
        is_visible = is_visible.view(&[&dims[..], &[queries]].concat(), map).reduce(Op::Or, key + 1);
    }
    let position = is_visible.graph.iota(Scalar::I32, &dims, key);
    let first = is_visible.select(position, position.like(dims[key] as i64)).reduce(Op::Min, key);
    let end = is_visible.select(position + 1, position.like(0)).reduce(Op::Max, key);
    Value::stack(&[first, end])
}

/// What the softmax is taken of: the operand of its maximum, or else of its exponential.
fn masked_scores(chain: &Chain) -> Option<TermId> {
    let of_maximum = chain.terms.iter().find_map(|term| match term.kind {
        TermKind::Reduce(Op::Max, operand) if term.scalar.is_float() => Some(operand),
        _ => None,
    });
    of_maximum.or_else(|| {
        chain.terms.iter().find_map(|term| match &term.kind {
            TermKind::Apply(Op::Exp | Op::Exp2, operands) => Some(operands[0]),
            _ => None,
        })
    })
}

/// Upper bounds that need no matmul. Rounding keeps the order of numbers, so they go through the scores' own ops.
struct Ceilings<'c> {
    chain: &'c mut Chain,
    /// For each of the chain's own terms.
    needs_matmul: Vec<bool>,
    known: FxHashMap<(TermId, bool), Option<TermId>>,
}

impl<'c> Ceilings<'c> {
    fn new(chain: &'c mut Chain) -> Self {
        let mut needs_matmul: Vec<bool> = Vec::new();
        for term in &chain.terms {
            needs_matmul.push(match &term.kind {
                TermKind::Input(_) | TermKind::Splat(_) => false,
                TermKind::Apply(_, operands) => operands.iter().any(|operand| needs_matmul[operand.0]),
                TermKind::Reduce(..) | TermKind::Matmul { .. } => true,
            });
        }
        Self { chain, needs_matmul, known: FxHashMap::default() }
    }

    /// `None` if there is no bound. Bounding a matmul takes a pass over its operands, which only an added mask needs.
    fn of(&mut self, id: TermId, bounds_matmuls: bool) -> Option<TermId> {
        if !self.needs_matmul[id.0] {
            return Some(id);
        }
        if let Some(&known) = self.known.get(&(id, bounds_matmuls)) {
            return known;
        }
        let ceiling = match self.chain[id].kind.clone() {
            TermKind::Apply(op, operands) => self.of_op(op, self.chain[id].scalar, &operands, bounds_matmuls),
            TermKind::Matmul { operands, sides, .. } if bounds_matmuls => Some(self.of_matmul(id, operands, sides[0])),
            _ => None,
        };
        self.known.insert((id, bounds_matmuls), ceiling);
        ceiling
    }

    fn of_op(&mut self, op: Op, scalar: Scalar, operands: &[TermId], bounds_matmuls: bool) -> Option<TermId> {
        if !scalar.is_float() {
            return None;
        }
        let is_given = |id: TermId| !self.needs_matmul[id.0];
        let infinity = number(self.chain, f64::INFINITY, scalar);
        match (op, operands) {
            (Op::Select, &[condition, yes, no]) if is_given(condition) => {
                let [yes, no] = [yes, no].map(|branch| self.of(branch, false).unwrap_or(infinity));
                Some(self.chain.apply(op, scalar, &[condition, yes, no]))
            }
            (Op::Tanh, _) => Some(number(self.chain, 1.0, scalar)),
            (Op::Convert | Op::Add | Op::Max | Op::Min, _) => {
                let ceilings: Option<Vec<TermId>> = operands.iter().map(|&id| self.of(id, bounds_matmuls)).collect();
                Some(self.chain.apply(op, scalar, &ceilings?))
            }
            (Op::Sub, &[scores, given]) if is_given(given) => {
                let ceiling = self.of(scores, bounds_matmuls)?;
                Some(self.chain.apply(op, scalar, &[ceiling, given]))
            }
            (Op::Mul, &[factor, scores]) if is_given(factor) => {
                self.of_op(op, scalar, &[scores, factor], bounds_matmuls)
            }
            (Op::Mul | Op::Div, &[scores, factor]) if is_given(factor) => {
                let ceiling = self.of(scores, bounds_matmuls)?;
                let scaled = self.chain.apply(op, scalar, &[ceiling, factor]);
                let keeps_order = is_positive(self.chain, factor);
                Some(self.chain.apply(Op::Select, scalar, &[keeps_order, scaled, infinity]))
            }
            _ => None,
        }
    }

    /// The number of terms times the largest magnitude in each operand.
    fn of_matmul(&mut self, id: TermId, operands: [TermId; 2], lhs_axes: Axes) -> TermId {
        let chain = &mut *self.chain;
        let scalar = chain[id].scalar;
        let summed = chain.order(Axes(lhs_axes.0 & !chain[id].axes.0));
        let terms = size_of(&chain.extents_of(&summed));
        let mut bound = number(chain, terms as f64 * ROUNDING_MARGIN, scalar);
        for operand in operands {
            let wide = chain.convert(operand, scalar);
            let magnitude = chain.apply(Op::Abs, scalar, &[wide]);
            let largest = chain.add(TermKind::Reduce(Op::Max, magnitude), scalar, Axes::default());
            bound = chain.apply(Op::Mul, scalar, &[bound, largest]);
        }
        bound
    }
}

/// What is known of a term at every hidden key.
#[derive(Clone)]
enum AtHiddenKeys {
    Unknown,
    /// It does not depend on the key.
    Same,
    /// It is at most this term, which does not depend on the key, if the conditions hold.
    AtMost(TermId, Conditions),
    /// It is zero or false, if the conditions hold.
    Zero(Conditions),
}

/// `Pred` terms that do not depend on the key.
type Conditions = Vec<TermId>;

struct Proof<'c> {
    chain: &'c mut Chain,
    /// For each of the chain's own terms so far.
    values: Vec<AtHiddenKeys>,
    /// Those on which an output depends.
    conditions: Conditions,
}

impl Proof<'_> {
    /// The scalar that says whether skipping left the outputs as they were, if that can be told.
    fn run(mut self, own: &Chain, scores: TermId, hidden: TermId) -> Option<TermId> {
        for id in own.ids() {
            let value = match &own[id].kind {
                _ if id == scores => AtHiddenKeys::AtMost(hidden, Vec::new()),
                &TermKind::Reduce(op, operand) => self.reduction(id, op, operand)?,
                &TermKind::Matmul { operands, .. } => self.matmul(id, operands)?,
                TermKind::Splat(0) => AtHiddenKeys::Zero(Vec::new()),
                TermKind::Apply(Op::Convert, operands) if own[operands[0]].kind == TermKind::Splat(0) => {
                    AtHiddenKeys::Zero(Vec::new())
                }
                _ if !own.has_keys(id) => AtHiddenKeys::Same,
                TermKind::Apply(op, operands) => self.op(*op, own[id].scalar, operands),
                _ => AtHiddenKeys::Unknown,
            };
            self.values.push(value);
        }
        for &output in &own.outputs {
            if own.has_keys(output) {
                // Narrow blocks add their parts to an array of zeros.
                if !matches!(own[output].scalar, Scalar::F32 | Scalar::F64) {
                    return None;
                }
                self.require_zero(output)?;
            }
        }
        Some(self.all_conditions())
    }

    fn op(&mut self, op: Op, scalar: Scalar, operands: &[TermId]) -> AtHiddenKeys {
        use AtHiddenKeys::{AtMost, Unknown, Zero};
        let chain = &mut *self.chain;
        let mut operands = operands.to_vec();
        let commutes = matches!(op, Op::Add | Op::Mul | Op::Max | Op::Eq | Op::And);
        if commutes && (!chain.has_keys(operands[0]) || matches!(self.values[operands[0].0], Unknown)) {
            operands.reverse();
        }
        let values: Vec<&AtHiddenKeys> = operands.iter().map(|operand| &self.values[operand.0]).collect();
        let last = operands[operands.len() - 1];
        let is_same = !chain.has_keys(last);
        let and = |conditions: &Conditions, more: &[TermId]| {
            conditions.iter().chain(more.iter().filter(|new| !conditions.contains(new))).copied().collect()
        };
        match (op, &values[..]) {
            (Op::Convert, [AtMost(most, conditions)]) if scalar.is_float() => {
                AtMost(chain.apply(op, scalar, &[*most]), conditions.clone())
            }
            (Op::Add | Op::Sub | Op::Max, [AtMost(most, conditions), _]) if is_same => {
                AtMost(chain.apply(op, scalar, &[*most, last]), conditions.clone())
            }
            (Op::Mul | Op::Div, [AtMost(most, conditions), _]) if is_same => {
                AtMost(chain.apply(op, scalar, &[*most, last]), and(conditions, &[is_positive(chain, last)]))
            }
            (Op::Exp | Op::Exp2, [AtMost(most, conditions)]) => {
                let largest = chain.apply(op, scalar, &[*most]);
                Zero(and(conditions, &[is_zero(chain, largest)]))
            }
            (Op::Eq, [AtMost(most, conditions), _]) if is_same => {
                Zero(and(conditions, &[chain.apply(Op::Lt, Scalar::Pred, &[*most, last])]))
            }
            (Op::Mul | Op::Div, [Zero(conditions), _]) if is_same => {
                let zero = chain.add(TermKind::Splat(0), scalar, Axes::default());
                let result = chain.apply(op, scalar, &[zero, last]);
                Zero(and(conditions, &[is_zero(chain, result)]))
            }
            (Op::Convert | Op::Neg | Op::Abs | Op::Mul | Op::And, [Zero(conditions), ..]) => Zero(conditions.clone()),
            (Op::Mul, [_, Zero(conditions)]) => Zero(conditions.clone()),
            (Op::Add | Op::Sub, [Zero(one), Zero(other)])
            | (Op::Select, [_, Zero(one), Zero(other)] | [Zero(one), _, Zero(other)]) => Zero(and(one, other)),
            _ => Unknown,
        }
    }

    fn reduction(&mut self, id: TermId, op: Op, operand: TermId) -> Option<AtHiddenKeys> {
        if self.chain.has_keys(id) {
            return Some(self.zero_if_any(&[operand]));
        }
        match (op, self.values[operand.0].clone()) {
            (Op::Add, _) => {
                self.require_zero(operand)?;
                self.require_finite(id);
            }
            (Op::Max, AtHiddenKeys::AtMost(most, conditions)) => {
                self.conditions.extend(conditions);
                self.conditions.push(self.chain.apply(Op::Le, Scalar::Pred, &[most, id]));
            }
            // No further key can change an `any` that is true, or an `all` that is false.
            (Op::Or, _) if self.chain[id].scalar == Scalar::Pred => self.conditions.push(id),
            (Op::And, _) if self.chain[id].scalar == Scalar::Pred => self.conditions.push(not(self.chain, id)),
            _ => return None,
        }
        Some(AtHiddenKeys::Same)
    }

    fn matmul(&mut self, id: TermId, operands: [TermId; 2]) -> Option<AtHiddenKeys> {
        let value = self.zero_if_any(&operands);
        if !self.chain.has_keys(id) {
            let AtHiddenKeys::Zero(conditions) = value else { return None };
            self.conditions.extend(conditions);
            return Some(AtHiddenKeys::Same);
        }
        // An infinity or a NaN in a query's own data, such as its gradient, reaches the hidden keys too.
        if let AtHiddenKeys::Zero(_) = value {
            for operand in operands {
                if !self.chain.has_keys(operand) {
                    self.require_finite(operand);
                }
            }
        }
        Some(value)
    }

    fn zero_if_any(&self, factors: &[TermId]) -> AtHiddenKeys {
        let mut values = factors.iter().map(|factor| &self.values[factor.0]);
        values.find(|value| matches!(value, AtHiddenKeys::Zero(_))).cloned().unwrap_or(AtHiddenKeys::Unknown)
    }

    fn require_zero(&mut self, id: TermId) -> Option<()> {
        let AtHiddenKeys::Zero(conditions) = &self.values[id.0] else { return None };
        self.conditions.extend(conditions);
        Some(())
    }

    fn require_finite(&mut self, id: TermId) {
        let scalar = self.chain[id].scalar.wide();
        if scalar.is_float() {
            let wide = self.chain.convert(id, scalar);
            let difference = self.chain.apply(Op::Sub, scalar, &[wide, wide]);
            self.conditions.push(is_zero(self.chain, difference));
        }
    }

    /// Conditions with the same axes share a reduction, and so a kernel.
    fn all_conditions(mut self) -> TermId {
        let chain = self.chain;
        self.conditions.sort_by_key(|&condition| (chain[condition].axes.0, condition.0));
        self.conditions.dedup();
        let groups: Vec<_> = self.conditions.chunk_by(|&one, &other| chain[one].axes == chain[other].axes).collect();
        let truth = chain.add(TermKind::Splat(1), Scalar::Pred, Axes::default());
        let mut all = truth;
        for group in groups {
            let both = group.iter().fold(truth, |both, &next| chain.apply(Op::And, Scalar::Pred, &[both, next]));
            let everywhere = chain.add(TermKind::Reduce(Op::And, both), Scalar::Pred, Axes::default());
            all = chain.apply(Op::And, Scalar::Pred, &[all, everywhere]);
        }
        all
    }
}

fn number(chain: &mut Chain, number: f64, scalar: Scalar) -> TermId {
    let wide = chain.add(TermKind::Splat(scalar.wide().float_bits(number)), scalar.wide(), Axes::default());
    chain.convert(wide, scalar)
}

fn is_zero(chain: &mut Chain, id: TermId) -> TermId {
    let zero = chain.add(TermKind::Splat(0), chain[id].scalar, Axes::default());
    chain.apply(Op::Eq, Scalar::Pred, &[id, zero])
}

fn is_positive(chain: &mut Chain, id: TermId) -> TermId {
    let zero = chain.add(TermKind::Splat(0), chain[id].scalar, Axes::default());
    chain.apply(Op::Lt, Scalar::Pred, &[zero, id])
}

fn not(chain: &mut Chain, id: TermId) -> TermId {
    let truth = chain.add(TermKind::Splat(1), Scalar::Pred, Axes::default());
    chain.apply(Op::Xor, Scalar::Pred, &[id, truth])
}
