//! Recognises an array that is zero but for a few writes.

use pjrt_core::ElementType;
use pjrt_stablehlo::number::float_from_bits;

use crate::graph::builder::Value;
use crate::graph::node::{CompoundKind, Kind};
use crate::plan::{Op, Scalar};

/// The most nodes that are searched for one term.
const MOST_NODES: usize = 96;

pub enum Term<'g> {
    Written(Written<'g>),
    /// The same elements in the same order.
    Reshaped(Box<Self>),
    /// `node` is an op that keeps zeros zero. Its operand at `position` is the term, and any other is a constant.
    Scaled {
        node: Value<'g>,
        position: usize,
        term: Box<Self>,
        background: f64,
    },
    Sum(Op, Box<[Self; 2]>),
}

/// An array of +0 after some updates and scatters, each given by its node.
pub struct Written<'g> {
    pub array: Value<'g>,
    pub writes: Vec<Value<'g>>,
}

impl<'g> Term<'g> {
    pub fn of(value: Value<'g>) -> Option<Self> {
        Self::parse(value, &mut { MOST_NODES })
    }

    fn parse(value: Value<'g>, budget: &mut usize) -> Option<Self> {
        *budget = budget.checked_sub(1)?;
        if let Some(sum) = value.as_sparse_sum() {
            let [dense, term] = [sum.dense, sum.term].map(|id| value.graph.value(id));
            let term = Self::parse(term, budget)?;
            let terms = match dense.as_splat() {
                Some(0) => [Self::Written(Written { array: dense, writes: Vec::new() }), term],
                _ => [Self::parse(dense, budget)?, term],
            };
            return Some(Self::Sum(sum.op, Box::new(terms)));
        }
        let is_reshape = match &value.node().kind {
            Kind::Apply(op) => return Self::scaled(value, *op, budget),
            Kind::Update(_) | Kind::Result(0) => return Self::written(value, budget),
            Kind::Reshape => value.operand(0).scalar() == value.scalar(),
            Kind::View(map) => map.keeps_order(&value.operand(0).dims(), &value.dims()),
            _ => false,
        };
        if is_reshape { Some(Self::Reshaped(Box::new(Self::parse(value.operand(0), budget)?))) } else { None }
    }

    fn scaled(node: Value<'g>, op: Op, budget: &mut usize) -> Option<Self> {
        let (position, factor) = match op {
            Op::Convert => (0, 1.0),
            Op::Neg => (0, -1.0),
            Op::Div if node.scalar().is_float() => (0, 1.0 / constant(node.operand(1))?),
            Op::Mul => (0..2).find_map(|position| Some((position, constant(node.operand(1 - position))?)))?,
            _ => return None,
        };
        let term = Box::new(Self::parse(node.operand(position), budget)?);
        let background = if node.scalar().is_float() { term.background() * factor } else { 0.0 };
        (background == 0.0).then_some(Self::Scaled { node, position, term, background })
    }

    fn written(array: Value<'g>, budget: &mut usize) -> Option<Self> {
        let mut writes = Vec::new();
        let mut earlier = array;
        loop {
            *budget = budget.checked_sub(1)?;
            let write = match earlier.node().kind {
                Kind::Update(_) => earlier,
                Kind::Result(0) if is_plain_scatter(earlier.operand(0)) => earlier.operand(0),
                Kind::Copy if earlier.operand(0).as_splat() == Some(0) => break,
                // Pieces of zeros are the background, if they overwrite nothing.
                Kind::Uninit if is_concatenation(&writes, array.size()) => {
                    writes.retain(|write| write.operand(1).as_splat() != Some(0));
                    break;
                }
                _ => return None,
            };
            writes.push(write);
            earlier = write.operand(0);
        }
        writes.reverse();
        (!writes.is_empty()).then_some(Self::Written(Written { array, writes }))
    }

    /// The elements that no write touches: +0 or -0.
    pub fn background(&self) -> f64 {
        match self {
            Self::Written(_) => 0.0,
            Self::Reshaped(term) => term.background(),
            Self::Scaled { background, .. } => *background,
            Self::Sum(Op::Add, terms) => terms[0].background() + terms[1].background(),
            Self::Sum(_, terms) => terms[0].background() - terms[1].background(),
        }
    }

    pub fn writes(&self) -> Vec<Value<'g>> {
        match self {
            Self::Written(written) => written.writes.clone(),
            Self::Reshaped(term) | Self::Scaled { term, .. } => term.writes(),
            Self::Sum(_, terms) => [terms[0].writes(), terms[1].writes()].concat(),
        }
    }

    /// The term's only write, if that is an update of an array with the term's dimensions.
    pub fn only_update(&self) -> Option<Value<'g>> {
        match self {
            Self::Written(Written { writes, .. }) if writes.len() == 1 => {
                matches!(writes[0].node().kind, Kind::Update(_)).then_some(writes[0])
            }
            Self::Scaled { term, .. } => term.only_update(),
            _ => None,
        }
    }

    /// Some of the term's elements, given those same elements of each written array.
    pub fn evaluate(&self, elements: &mut dyn FnMut(&Written<'g>) -> Value<'g>) -> Value<'g> {
        match self {
            Self::Written(written) => elements(written),
            Self::Reshaped(term) => term.evaluate(elements),
            Self::Scaled { node, position, term, .. } => {
                let Kind::Apply(op) = node.kind() else { unreachable!("an element-wise op") };
                let part = term.evaluate(elements);
                let mut operands = node.operands();
                for (own, operand) in operands.iter_mut().enumerate() {
                    *operand = if own == *position { part } else { constant_like(*operand, part) };
                }
                Value::apply(op, node.scalar(), &operands)
            }
            Self::Sum(op, terms) => terms[0].evaluate(elements).rounded(*op, terms[1].evaluate(elements)),
        }
    }
}

/// Whether the writes to new memory of this `size` are pieces that just fill it.
fn is_concatenation(writes: &[Value], size: usize) -> bool {
    let piece = |write: &Value| matches!(write.node().kind, Kind::Update(_)).then(|| write.operand(1).size());
    writes.iter().map(piece).sum::<Option<usize>>() == Some(size)
}

/// Whether this is the node of a scatter into one array.
fn is_plain_scatter(compound: Value) -> bool {
    let Kind::Compound(index) = compound.node().kind else { return false };
    let compound = &compound.graph.state.borrow().program.compounds[index];
    matches!(compound.kind, CompoundKind::Scatter { .. }) && compound.results.len() == 1
}

/// The value of a splat of floats, which may have been widened from 16 bits. Any integer keeps zeros as 1 does.
fn constant(value: Value) -> Option<f64> {
    let narrow = value.first_operand_of(Op::Convert).filter(|narrow| narrow.scalar().wide() == value.scalar());
    let splat = narrow.unwrap_or(value);
    let bits = splat.as_splat()?;
    Some(match splat.scalar() {
        Scalar::F16 => float_from_bits(ElementType::F16, bits),
        Scalar::BF16 => float_from_bits(ElementType::BF16, bits),
        wide @ (Scalar::F32 | Scalar::F64) => wide.float(bits),
        _ => 1.0,
    })
}

/// A [`constant`] with the dimensions of `example`.
fn constant_like<'g>(constant: Value<'g>, example: Value<'g>) -> Value<'g> {
    let splat = constant.first_operand_of(Op::Convert).unwrap_or(constant);
    let bits = splat.as_splat().expect("a constant");
    example.graph.splat(splat.scalar(), bits, &example.dims()).convert(constant.scalar())
}
