//! One function without calls or manual computations, in which every change of layout is a node.

use pjrt_core::Shape;
use pjrt_stablehlo::ir::{Location, OpKind, Type, ValueId};
use pjrt_stablehlo::sharding::{Annotation, Axis, Layout};

use super::rules::Factor;
use super::slot::Slot;

#[derive(Default)]
pub(super) struct Flat {
    pub types: Vec<Type>,
    /// Per value, a position in `slots`. Values that a loop or a branch passes on share theirs.
    pub slot_of: Vec<usize>,
    pub slots: Vec<Slot>,
    pub body: Block,
    /// What the entry function says of each parameter, and of each result.
    pub signature: [Vec<Option<Annotation>>; 2],
    /// Whether a custom call names other functions.
    pub has_callbacks: bool,
}

#[derive(Default)]
pub(super) struct Block {
    pub parameters: Vec<ValueId>,
    pub nodes: Vec<Node>,
    pub results: Vec<ValueId>,
}

pub(super) struct Node {
    pub action: Action,
    /// The operands, then the results.
    pub ends: Vec<ValueId>,
    pub operand_count: usize,
    pub factors: Vec<Factor>,
    pub blocks: Vec<Block>,
    pub location: Location,
}

pub(super) enum Action {
    Compute(OpKind),
    /// An op with a side effect, which one partition runs on whole arrays for all those along the axes.
    Once(OpKind, Vec<Axis>),
    /// The operand in the layout of the result.
    Pass,
    /// The custom call `OwnTile`: this partition's tile of the operand, padded to the whole shape, and its dimensions.
    OwnTile,
    /// A value enters or leaves a manual computation.
    Cross(Border),
}

pub(super) struct Border {
    /// Which of the two ends is outside.
    pub outside: usize,
    /// The manual axes that cut the value outside, where they come before all others.
    pub cuts: Layout,
    /// The manual axes along which the inner values are terms of the outer one.
    pub unreduced: Vec<Axis>,
    /// All axes that are manual inside.
    pub manual: Vec<Axis>,
}

impl Flat {
    pub fn dims(&self, value: ValueId) -> &[usize] {
        self.types[value.index()].shape().map_or(&[], Shape::dims)
    }

    pub fn layout(&self, value: ValueId) -> &Layout {
        &self.slots[self.slot_of[value.index()]].layout
    }
}
