//! Inlines calls and manual computations, so that each value has one layout.

mod annotations;

use pjrt_core::{Error, Result, Shape};
use rustc_hash::FxHashMap;

use super::flat::{Action, Block, Flat, Node};
use super::mesh::{Annotation, Axis, others};
use super::propagate::Slot;
use super::rules;
use crate::fault::invalid;
use crate::ir::{BinaryOp, Function, Literal, Location, Module, Op, OpKind, Region, Type, UnaryOp, ValueId};
use crate::read::Meshes;
use crate::verify::infer;

pub(super) fn flatten(module: &Module, entry: &Function, partitions: usize) -> Result<Flat> {
    let functions = module.functions.iter().map(|function| (function.name.as_str(), function)).collect();
    let (meshes, flat) = (Meshes::new(&module.meshes), Flat::default());
    let mut flattening = Flattening {
        functions,
        strides: meshes.strides(),
        meshes,
        partitions,
        flat,
        nodes: Vec::new(),
        manual: None,
        constants: FxHashMap::default(),
    };
    flattening.entry(entry)?;
    Ok(flattening.flat)
}

struct Flattening<'m> {
    functions: FxHashMap<&'m str, &'m Function>,
    meshes: Meshes,
    /// Every axis is split at these, so that a layout over one mesh can begin like one over another.
    strides: Vec<usize>,
    partitions: usize,
    flat: Flat,
    /// Those of the block being built.
    nodes: Vec<Node>,
    /// The axes of the manual computations around, if there is one.
    manual: Option<Vec<Axis>>,
    constants: FxHashMap<ValueId, &'m Literal>,
}

/// One inlined call: what each value of the function has become.
struct Frame<'m> {
    function: &'m Function,
    values: Vec<ValueId>,
}

impl<'m> Frame<'m> {
    fn new(function: &'m Function) -> Self {
        Self { function, values: vec![ValueId(0); function.types.len()] }
    }

    fn bind(&mut self, values: &[ValueId], to: &[ValueId]) {
        values.iter().zip(to).for_each(|(value, &new)| self.values[value.index()] = new);
    }

    fn get(&self, values: &[ValueId]) -> Vec<ValueId> {
        values.iter().map(|value| self.values[value.index()]).collect()
    }
}

impl<'m> Flattening<'m> {
    fn slot(&mut self, of: &Type, annotation: Option<&Annotation>) -> usize {
        let rank = of.shape().map_or(0, Shape::rank);
        let manual = self.manual.as_deref().unwrap_or_default();
        self.flat.slots.push(annotation.map_or_else(|| Slot::open(rank), |stated| Slot::stated(stated, manual)));
        self.flat.slots.len() - 1
    }

    fn value_in(&mut self, of: &Type, slot: usize) -> ValueId {
        self.flat.types.push(of.clone());
        self.flat.slot_of.push(slot);
        ValueId(self.flat.types.len() as u32 - 1)
    }

    fn values_like(&mut self, frame: &Frame, examples: &[ValueId]) -> Vec<ValueId> {
        let fresh = |&example: &ValueId| {
            let slot = self.slot(frame.function.type_of(example), None);
            self.value_in(frame.function.type_of(example), slot)
        };
        examples.iter().map(fresh).collect()
    }

    /// Appends a node between two values whose dimensions correspond.
    fn link(&mut self, action: Action, ends: [ValueId; 2], location: &Location) -> ValueId {
        let factors = rules::identity(self.flat.dims(ends[0]).len());
        let location = location.clone();
        self.nodes.push(Node { action, ends: ends.into(), operand_count: 1, factors, blocks: Vec::new(), location });
        ends[1]
    }

    fn pass(&mut self, value: ValueId, slot: usize, location: &Location) -> ValueId {
        let result = self.value_in(&self.flat.types[value.index()].clone(), slot);
        self.link(Action::Pass, [value, result], location)
    }

    /// Passes each value into the slot of its counterpart.
    fn pass_all(&mut self, values: &[ValueId], like: &[ValueId], location: &Location) -> Vec<ValueId> {
        values
            .iter()
            .zip(like)
            .map(|(&value, like)| self.pass(value, self.flat.slot_of[like.index()], location))
            .collect()
    }

    fn inline(&mut self, frame: &mut Frame<'m>, region: &'m Region, arguments: &[ValueId]) -> Result<Vec<ValueId>> {
        frame.bind(&region.parameters, arguments);
        for op in &region.ops {
            let operands = frame.get(&op.operands);
            let results = self.op(frame, op, operands)?;
            frame.bind(&op.results, &results);
        }
        Ok(frame.get(&region.results))
    }

    fn op(&mut self, frame: &mut Frame<'m>, op: &'m Op, operands: Vec<ValueId>) -> Result<Vec<ValueId>> {
        let located = |error: Error| error.context(format_args!("{}: {}", op.location, op.kind.name()));
        match &op.kind {
            OpKind::Call { callee } => self.call(callee, &operands),
            OpKind::Composite { name, decomposition, .. } => match chlo_op(name, op, frame.function) {
                Some(kind) => self.compute(frame, op, kind, operands),
                None => self.call(decomposition, &operands),
            },
            OpKind::Other { name, attributes } if name == "sdy.manual_computation" => {
                self.manual_computation(frame, op, attributes, &operands).map_err(located)
            }
            OpKind::Other { name, attributes } if name == "sdy.sharding_constraint" || name == "sdy.reshard" => {
                self.constraint(frame, op, attributes, &operands).map_err(located)
            }
            kind => self.compute(frame, op, kind.clone(), operands),
        }
    }

    fn call(&mut self, name: &str, arguments: &[ValueId]) -> Result<Vec<ValueId>> {
        let callee = *self.functions.get(name).ok_or_else(|| invalid!("@{name} is not defined"))?;
        self.inline(&mut Frame::new(callee), &callee.body, arguments)
    }

    fn compute(
        &mut self,
        frame: &mut Frame<'m>,
        op: &'m Op,
        kind: OpKind,
        mut ends: Vec<ValueId>,
    ) -> Result<Vec<ValueId>> {
        let results = self.values_like(frame, &op.results);
        if matches!(kind, OpKind::While | OpKind::OptimizationBarrier) {
            ends = self.pass_all(&ends, &results, &op.location);
        }
        let mut blocks = Vec::new();
        for (i, region) in op.regions.iter().enumerate() {
            let parameters = self.values_like(frame, &region.parameters);
            if kind == OpKind::While {
                for (parameter, result) in parameters.iter().zip(&results) {
                    self.flat.slot_of[parameter.index()] = self.flat.slot_of[result.index()];
                }
            }
            let outer = std::mem::take(&mut self.nodes);
            let mut returned = self.inline(frame, region, &parameters)?;
            if matches!((&kind, i), (OpKind::While, 1) | (OpKind::If | OpKind::Case, _)) {
                returned = self.pass_all(&returned, &results, &op.location);
            }
            blocks.push(Block { parameters, nodes: std::mem::replace(&mut self.nodes, outer), results: returned });
        }
        self.push(op, kind, ends, &results, blocks);
        Ok(results)
    }

    /// Not inlined, to keep its locals out of the frames of the recursion over regions.
    #[inline(never)]
    fn push(&mut self, op: &'m Op, kind: OpKind, mut ends: Vec<ValueId>, results: &[ValueId], blocks: Vec<Block>) {
        match &op.kind {
            // Its users have nothing to do with each other, so no layout spreads through it.
            OpKind::Constant(literal) => {
                self.constants.insert(results[0], literal);
                self.flat.slots[self.flat.slot_of[results[0].index()]].close();
            }
            OpKind::CustomCall(call) => self.flat.has_callbacks |= !call.called_computations.is_empty(),
            _ => {}
        }
        let operand_count = ends.len();
        ends.extend(results);
        let dims: Vec<_> = ends.iter().map(|&end| self.flat.dims(end)).collect();
        let initial = ends.get(1).and_then(|initial| self.constants.get(initial).copied());
        let sharing =
            has_side_effect(&kind).then(|| others(self.manual.as_deref().unwrap_or_default(), self.partitions));
        let (factors, action) = match sharing.filter(|axes| !axes.is_empty()) {
            Some(axes) => (Vec::new(), Action::Once(kind, axes)),
            None => {
                let body = op.regions.first().map(|body| (body, initial));
                (rules::factors(&kind, &dims, operand_count, body), Action::Compute(kind))
            }
        };
        self.nodes.push(Node { action, ends, operand_count, factors, blocks, location: op.location.clone() });
    }
}

fn has_side_effect(kind: &OpKind) -> bool {
    match kind {
        OpKind::CustomCall(call) => call.has_side_effect && !call.is_annotation(),
        OpKind::Other { name, attributes } => {
            name == "stablehlo.infeed" || name == "stablehlo.outfeed" || attributes.get("is_host_transfer").is_some()
        }
        _ => false,
    }
}

/// The op that a composite stands for, which has a rule and a lowering that its decomposition lacks.
fn chlo_op(name: &str, op: &Op, function: &Function) -> Option<OpKind> {
    let unary = UnaryOp::ALL.iter().find(|unary| unary.name() == name).map(|&unary| OpKind::Unary(unary));
    let kind = match name {
        "chlo.top_k" => OpKind::TopK,
        "chlo.mulhi" => OpKind::Binary(BinaryOp::MulHi),
        _ => unary.filter(|_| name.starts_with("chlo."))?,
    };
    let results: Vec<Type> = op.results.iter().map(|&result| function.type_of(result).clone()).collect();
    (infer(&function.types, &kind, &op.operands, &[], &results).ok()? == results).then_some(kind)
}
