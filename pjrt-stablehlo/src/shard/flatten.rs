//! One function without calls or manual computations, in which every change of layout is a node.

use pjrt_core::{Error, Result, Shape};
use rustc_hash::FxHashMap;

use super::mesh::{Annotation, Axis, Layout, SHARDING, parts};
use super::propagate::Slot;
use super::rules::{self, Factor};
use crate::fault::{ensure, invalid};
use crate::ir::{
    Attributes, BinaryOp, Function, Literal, Location, Module, Op, OpKind, Region, Type, UnaryOp, ValueId,
};
use crate::read::Meshes;
use crate::verify::infer;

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
    /// An op with a side effect, which one partition runs for all.
    Once(OpKind),
    /// The operand in the layout of the result.
    Pass,
    /// A value enters or leaves a manual computation.
    Cross(Border),
}

pub(super) struct Border {
    /// Which of the two ends is outside.
    pub outside: usize,
    /// The manual axes that cut the value outside, where they come before all others.
    pub cuts: Layout,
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
    fn entry(&mut self, entry: &'m Function) -> Result<()> {
        let stated = |values: &[ValueId], attributes: &[Attributes], what: &str| {
            let of = |(i, (&value, attributes)): (usize, (&ValueId, &Attributes))| {
                let annotation = attributes
                    .get(SHARDING)
                    .map(|sharding| self.checked(self.meshes.sharding(sharding)?, entry.type_of(value), true));
                annotation.transpose().map_err(|error| error.context(format_args!("{}: {what} {i}", entry.location)))
            };
            values.iter().zip(attributes).enumerate().map(of).collect::<Result<Vec<_>>>()
        };
        let taken = stated(&entry.body.parameters, &entry.parameter_attributes, "parameter")?;
        let given = stated(&entry.body.results, &entry.result_attributes, "result")?;

        let mut parameters = Vec::new();
        for (&value, annotation) in entry.body.parameters.iter().zip(&taken) {
            // The caller has to know the layout of an argument without asking.
            let slot = self.slot(entry.type_of(value), annotation.as_ref());
            self.flat.slots[slot].close();
            parameters.push(self.value_in(entry.type_of(value), slot));
        }
        let results = self.inline(&mut Frame::new(entry), &entry.body, &parameters)?;
        let pass = |(value, annotation): (ValueId, &Option<Annotation>)| {
            let slot = self.slot(&self.flat.types[value.index()].clone(), annotation.as_ref());
            self.pass(value, slot, &entry.location)
        };
        let results = results.into_iter().zip(&given).map(pass).collect();
        self.flat.body = Block { parameters, nodes: std::mem::take(&mut self.nodes), results };
        self.flat.signature = [taken, given];
        Ok(())
    }

    /// The annotation, if it fits the type. One that need not be `exact` loses the axes that do not divide evenly.
    fn checked(&self, mut annotation: Annotation, of: &Type, exact: bool) -> Result<Annotation> {
        annotation.mesh.check_fits(self.partitions)?;
        let dims = of.shape().map_or(&[][..], Shape::dims);
        // What is placed on one device has no dimensions, and here every device has it.
        if annotation.layout.is_empty() {
            (annotation.layout, annotation.is_open) = (vec![Vec::new(); dims.len()], vec![false; dims.len()]);
        }
        ensure!(
            annotation.layout.len() == dims.len(),
            "a sharding of {} dimensions does not fit {of}",
            annotation.layout.len()
        );
        for (axes, size) in annotation.layout.iter_mut().zip(dims) {
            while !size.is_multiple_of(parts(axes)) {
                if exact {
                    let count = parts(axes);
                    return Err(Error::unimplemented(format!(
                        "cutting {size} elements of {of} in {count} is not supported"
                    )));
                }
                axes.pop();
            }
            *axes = self.split(axes);
        }
        Ok(annotation)
    }

    fn split(&self, axes: &[Axis]) -> Vec<Axis> {
        axes.iter().flat_map(|axis| axis.split_at(&self.strides)).collect()
    }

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
            OpKind::OptimizationBarrier => Ok(operands),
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
        if kind == OpKind::While {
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
        let factors = rules::factors(&kind, &dims, operand_count, op.regions.first().map(|body| (body, initial)));
        let action = if self.manual.is_none() && has_side_effect(&kind) { Action::Once } else { Action::Compute }(kind);
        self.nodes.push(Node { action, ends, operand_count, factors, blocks, location: op.location.clone() });
    }

    fn constraint(
        &mut self,
        frame: &Frame,
        op: &Op,
        attributes: &Attributes,
        operands: &[ValueId],
    ) -> Result<Vec<ValueId>> {
        let (&[operand], &[result], Some(sharding)) = (operands, &op.results[..], attributes.get("sharding")) else {
            return Err(invalid!("expected one operand, one result and a sharding"));
        };
        let of = frame.function.type_of(result);
        ensure!(self.flat.types[operand.index()] == *of, "the value that it passes on must keep its type");
        let annotation = self.checked(self.meshes.sharding(sharding)?, of, false)?;
        let slot = self.slot(of, Some(&annotation));
        Ok(vec![self.pass(operand, slot, &op.location)])
    }

    fn manual_computation(
        &mut self,
        frame: &mut Frame<'m>,
        op: &'m Op,
        attributes: &Attributes,
        operands: &[ValueId],
    ) -> Result<Vec<ValueId>> {
        let [body] = &op.regions[..] else { return Err(invalid!("expected one region")) };
        let field = |name| attributes.get(name).ok_or_else(|| invalid!("the attribute `{name}` is missing"));
        let taken = self.meshes.shardings(field("in_shardings")?)?;
        let given = self.meshes.shardings(field("out_shardings")?)?;
        ensure!(
            [taken.len(), body.parameters.len()] == [operands.len(); 2]
                && [given.len(), body.results.len()] == [op.results.len(); 2],
            "each operand and each result needs a sharding and a value in the body"
        );
        let mut manual = self.manual.clone().unwrap_or_default();
        if let Some(named) = taken.iter().chain(&given).max_by_key(|annotation| annotation.mesh.size()) {
            manual.extend(self.split(&Meshes::manual_axes(&named.mesh, field("manual_axes")?)?));
        }

        let (function, outer) = (frame.function, self.manual.replace(manual.clone()));
        let mut arguments = Vec::new();
        for ((&whole, &own), annotation) in operands.iter().zip(&body.parameters).zip(taken) {
            let types = [&self.flat.types[whole.index()], function.type_of(own)];
            let (annotation, border) = self.border(annotation, types, 0, &manual)?;
            let slot = self.slot(function.type_of(own), Some(&annotation));
            let own = self.value_in(function.type_of(own), slot);
            arguments.push(self.link(Action::Cross(border), [whole, own], &op.location));
        }
        let returned = self.inline(frame, body, &arguments)?;
        self.manual = outer;
        let mut results = Vec::new();
        for ((&whole, own), annotation) in op.results.iter().zip(returned).zip(given) {
            let types = [function.type_of(whole), &self.flat.types[own.index()]];
            let (annotation, border) = self.border(annotation, types, 1, &manual)?;
            let slot = self.slot(function.type_of(whole), Some(&annotation));
            let whole = self.value_in(function.type_of(whole), slot);
            results.push(self.link(Action::Cross(border), [own, whole], &op.location));
        }
        Ok(results)
    }

    fn border(
        &self,
        stated: Annotation,
        [whole, own]: [&Type; 2],
        outside: usize,
        manual: &[Axis],
    ) -> Result<(Annotation, Border)> {
        let annotation = self.checked(stated, whole, false)?;
        if annotation.mesh.order.is_some() || !annotation.unreduced.is_empty() {
            return Err(Error::unimplemented("unreduced axes and meshes with `device_ids` are not supported here"));
        }
        let leading = |axes: &Vec<Axis>| axes.iter().copied().take_while(|axis| manual.contains(axis)).collect();
        let cuts: Layout = annotation.layout.iter().map(leading).collect();
        let tile = super::writer::tile(whole, &cuts)?;
        ensure!(tile == *own, "its sharding cuts {whole} into {tile}, but the body has {own}");
        Ok((annotation, Border { outside, cuts, manual: manual.to_vec() }))
    }
}

fn has_side_effect(kind: &OpKind) -> bool {
    match kind {
        OpKind::CustomCall(call) => call.has_side_effect,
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
