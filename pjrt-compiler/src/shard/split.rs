//! Rewrites each op to work on one partition's tiles.

use pjrt_core::{Error, Result, Sharding};
use pjrt_stablehlo::ir::{Attribute, Attributes, Function, Grid, Op, OpKind, Region, Type, ValueId};
use pjrt_stablehlo::sharding::{Annotation, Axis, Layout, SHARDING, parts};

use super::flat::{Action, Block, Flat, Node};
use super::layout::{sharding, tile};
use super::rules::{Factor, Role};
use super::writer::Writer;

/// The entry function of one partition, and the shardings of its parameters and results.
pub(super) fn split(flat: &Flat, entry: &Function, grid: Grid) -> Result<(Function, Vec<Sharding>, Vec<Sharding>)> {
    let writer = Writer::new(grid, entry.location.clone());
    let mut splitting = Splitting { flat, writer, forms: vec![Vec::new(); flat.types.len()], added: Vec::new() };
    let body = splitting.entry()?;
    let shardings = |values: &[ValueId], stated: &[Option<Annotation>]| {
        let of = |(&value, stated): (&ValueId, &Option<Annotation>)| {
            let stated = stated.clone().unwrap_or_default();
            let of_leaf = move |leaf: &pjrt_core::Shape| {
                let mut layout = flat.layout(value).clone();
                layout.resize(leaf.rank(), Vec::new());
                sharding(&layout, &stated, grid.partitions)
            };
            flat.types[value.index()].leaves().into_iter().map(of_leaf).collect::<Vec<_>>()
        };
        values.iter().zip(stated).flat_map(of).collect::<Result<Vec<_>>>()
    };
    let parameters = shardings(&flat.body.parameters, &flat.signature[0])?;
    let results = shardings(&flat.body.results, &flat.signature[1])?;
    let mut function = Function::default();
    function.name.clone_from(&entry.name);
    function.public = true;
    function.body = body;
    function.parameter_attributes.clone_from(&entry.parameter_attributes);
    function.result_attributes.clone_from(&entry.result_attributes);
    function.types = splitting.writer.types;
    function.location = entry.location.clone();
    mend_attributes(&mut function);
    Ok((function, parameters, results))
}

/// Drops the shardings. A parameter whose tile no longer fits the result that it names may go to any other.
fn mend_attributes(function: &mut Function) {
    let Function { body, parameter_attributes, result_attributes, types, .. } = function;
    let bytes = |value: &ValueId| types[value.index()].shape().map(|shape| shape.device_bytes());
    for (parameter, attributes) in body.parameters.iter().zip(parameter_attributes.iter_mut()) {
        if let Some(&Attribute::Integer(result)) = attributes.get("tf.aliasing_output")
            && body.results.get(result as usize).is_some_and(|result| bytes(result) != bytes(parameter))
        {
            attributes.take("tf.aliasing_output");
            attributes.take("jax.buffer_donor");
            attributes.push("jax.buffer_donor", Attribute::Bool(true));
        }
    }
    let drop_sharding = |attributes: &mut Attributes| drop(attributes.take(SHARDING));
    parameter_attributes.iter_mut().chain(result_attributes).for_each(drop_sharding);
}

struct Splitting<'a> {
    flat: &'a Flat,
    writer: Writer,
    /// Per value, the layouts in which it is at hand, each with its tile.
    forms: Vec<Vec<(Layout, ValueId)>>,
    /// The values that got a form, in order, so that those of a block can be forgotten at its end.
    added: Vec<ValueId>,
}

impl Splitting<'_> {
    fn entry(&mut self) -> Result<Region> {
        let Flat { body, signature: [taken, given], .. } = self.flat;
        let parameters = self.tiles(&body.parameters)?;
        for ((&value, &own), stated) in body.parameters.iter().zip(&parameters).zip(taken) {
            let own = stated.as_ref().map_or(Ok(own), |stated| self.writer.take_argument(own, stated))?;
            self.add(value, self.flat.layout(value).clone(), own);
        }
        body.nodes.iter().try_for_each(|node| self.node(node))?;
        let mut results = self.fetch_all(&body.results)?;
        for (own, stated) in results.iter_mut().zip(given) {
            *own = stated.as_ref().map_or(Ok(*own), |stated| self.writer.give_result(*own, stated))?;
        }
        Ok(Region::new(parameters, std::mem::take(&mut self.writer.ops), results))
    }

    fn block(&mut self, block: &Block) -> Result<Region> {
        let (outer, known) = (std::mem::take(&mut self.writer.ops), self.added.len());
        let parameters = self.tiles(&block.parameters)?;
        for (&value, &own) in block.parameters.iter().zip(&parameters) {
            self.add(value, self.flat.layout(value).clone(), own);
        }
        block.nodes.iter().try_for_each(|node| self.node(node))?;
        let results = self.fetch_all(&block.results)?;
        self.added.drain(known..).for_each(|value| drop(self.forms[value.index()].pop()));
        Ok(Region::new(parameters, std::mem::replace(&mut self.writer.ops, outer), results))
    }

    fn add(&mut self, value: ValueId, layout: Layout, own: ValueId) {
        self.forms[value.index()].push((layout, own));
        self.added.push(value);
    }

    fn tile(&mut self, value: ValueId, layout: &Layout) -> Result<ValueId> {
        tile(&self.flat.types[value.index()], layout).map(|own| self.writer.value(own))
    }

    fn tiles(&mut self, values: &[ValueId]) -> Result<Vec<ValueId>> {
        values.iter().map(|&value| self.tile(value, self.flat.layout(value))).collect()
    }

    /// The tile of a value in a layout, made from the form that needs the least data from other partitions.
    fn fetch(&mut self, value: ValueId, layout: &Layout) -> Result<ValueId> {
        let forms = &self.forms[value.index()];
        if let Some(&(_, own)) = forms.iter().find(|form| form.0 == *layout) {
            return Ok(own);
        }
        let gathered = |from: &Layout| -> usize {
            from.iter().zip(layout).map(|(from, to)| parts(&from[shared_length(from, to)..])).product()
        };
        let nearest = forms.iter().min_by_key(|form| gathered(&form.0));
        let (from, mut own) = nearest.cloned().ok_or_else(|| Error::internal("a value has no tile"))?;
        let kept: Layout = from.iter().zip(layout).map(|(from, to)| from[..shared_length(from, to)].to_vec()).collect();
        for d in (0..from.len()).filter(|&d| kept[d] != from[d]) {
            own = self.writer.all_gather(own, d, &from[d][kept[d].len()..])?;
        }
        if kept != *layout {
            let further = layout.iter().zip(&kept).map(|(to, kept)| to[kept.len()..].to_vec()).collect();
            own = self.writer.own_part(own, &further)?;
        }
        self.add(value, layout.clone(), own);
        Ok(own)
    }

    fn fetch_all(&mut self, values: &[ValueId]) -> Result<Vec<ValueId>> {
        values.iter().map(|&value| self.fetch(value, self.flat.layout(value))).collect()
    }

    fn node(&mut self, node: &Node) -> Result<()> {
        let regions = node.blocks.iter().map(|block| self.block(block)).collect::<Result<_>>()?;
        self.place(node, regions)
    }

    /// Not inlined, to keep its locals out of the frames of the recursion over regions.
    #[inline(never)]
    fn place(&mut self, node: &Node, regions: Vec<Region>) -> Result<()> {
        let flat = self.flat;
        self.writer.location = node.location.clone();
        match &node.action {
            // Whoever uses the result fetches it in the layout that it needs.
            Action::Pass => {
                let forms = self.forms[node.ends[0].index()].clone();
                forms.into_iter().for_each(|(layout, own)| self.add(node.ends[1], layout, own));
            }
            Action::Cross(border) => {
                let inner = flat.layout(node.ends[1 - border.outside]);
                let outer = border.cuts.iter().zip(inner).map(|(cuts, free)| [&cuts[..], free].concat()).collect();
                let (from, to) = if border.outside == 0 { (outer, inner.clone()) } else { (inner.clone(), outer) };
                let own = self.fetch(node.ends[0], &from)?;
                let own = match border.outside {
                    0 => self.writer.spread_terms(own, &border.unreduced),
                    _ => self.writer.add_terms(own, &border.unreduced),
                };
                self.add(node.ends[1], to, own?);
            }
            Action::OwnTile => {
                let whole = flat.dims(node.ends[0]);
                let own = self.fetch(node.ends[0], flat.layout(node.ends[0]))?;
                let padded = self.writer.padded(own, whole)?;
                let dimensions = self.writer.dimensions(own)?;
                self.add(node.ends[1], vec![Vec::new(); whole.len()], padded);
                self.add(node.ends[2], vec![Vec::new()], dimensions);
            }
            Action::Compute(kind) | Action::Once(kind, _) => return self.compute(node, kind, regions),
        }
        Ok(())
    }

    fn compute(&mut self, node: &Node, kind: &OpKind, regions: Vec<Region>) -> Result<()> {
        let flat = self.flat;
        let chosen = choose(flat, node);
        let whole_or_carried = |&value: &ValueId| match kind {
            OpKind::While | OpKind::If | OpKind::Case | OpKind::OptimizationBarrier => flat.layout(value).clone(),
            _ => vec![Vec::new(); flat.dims(value).len()],
        };
        let mut layouts: Vec<Layout> = node.ends.iter().map(whole_or_carried).collect();
        for (factor, axes) in node.factors.iter().zip(&chosen) {
            factor.dimensions.iter().for_each(|&(end, d)| layouts[end][d].clone_from(axes));
        }
        let (taken, given) = node.ends.split_at(node.operand_count);
        let given_layouts = layouts.split_off(node.operand_count);
        let operands = taken.iter().zip(&layouts).map(|(&value, layout)| self.fetch(value, layout));
        let mut operands = operands.collect::<Result<Vec<_>>>()?;
        let partial = node.factors.iter().zip(&chosen).filter_map(|(factor, axes)| match factor.role {
            Role::Reduced(combiner) => Some(axes.iter().map(move |&axis| (combiner, axis))),
            _ => None,
        });
        let (combiners, axes): (Vec<_>, Vec<_>) = partial.flatten().unzip();
        if matches!(kind, OpKind::Scatter { .. }) {
            // The target counts once in the sum of the partitions' results.
            operands[0] = self.writer.spread_terms(operands[0], &axes)?;
        }
        let results = given.iter().zip(&given_layouts).map(|(&value, layout)| self.tile(value, layout));
        let mut results = results.collect::<Result<Vec<_>>>()?;
        let kind = on_tiles(kind, layouts.first(), operands.first().map(|own| &self.writer.types[own.index()]));
        let mut op = Op::new(kind, operands, results.clone(), node.location.clone());
        op.regions = regions;
        match &node.action {
            Action::Once(_, axes) => results = self.writer.on_first_along(axes, op)?,
            _ => self.writer.ops.push(op),
        }

        if let Some(&combiner) = combiners.first() {
            results[0] = self.writer.all_reduce(results[0], combiner, &axes)?;
        }
        given.iter().zip(given_layouts).zip(results).for_each(|((&value, layout), own)| self.add(value, layout, own));
        Ok(())
    }
}

fn shared_length(a: &[Axis], b: &[Axis]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

/// The axes that cut each factor of an op.
fn choose(flat: &Flat, node: &Node) -> Vec<Vec<Axis>> {
    let axes_of = |&(end, d): &(usize, usize)| &flat.layout(node.ends[end])[d][..];
    let mut chosen: Vec<Vec<Axis>> = vec![Vec::new(); node.factors.len()];
    let mut offer = |is_asked: &dyn Fn(&Factor, usize) -> bool| {
        for (i, factor) in node.factors.iter().enumerate().filter(|(_, factor)| factor.role != Role::Whole) {
            for dimension in factor.dimensions.iter().filter(|dimension| is_asked(factor, dimension.0)) {
                for &axis in axes_of(dimension).strip_prefix(&chosen[i][..]).unwrap_or_default() {
                    let count = parts(&chosen[i]) * axis.size;
                    let divides = |&(end, d): &(usize, usize)| flat.dims(node.ends[end])[d].is_multiple_of(count);
                    if !axis.is_apart_from_all(chosen.iter().flatten()) || !factor.dimensions.iter().all(divides) {
                        break;
                    }
                    chosen[i].push(axis);
                }
            }
        }
    };
    // Operands that are already cut alike along a sum stay so, since combining results moves less than gathering them.
    offer(&|factor, _| {
        factor.role != Role::Parallel
            && factor.dimensions.iter().all(|each| axes_of(each) == axes_of(&factor.dimensions[0]))
    });
    offer(&|_, end| end >= node.operand_count);
    offer(&|_, end| end < node.operand_count);
    chosen
}

/// The op with those attributes mended that hold sizes of its first operand, which is now `own`.
fn on_tiles(kind: &OpKind, layout: Option<&Layout>, own: Option<&Type>) -> OpKind {
    let mut kind = kind.clone();
    if let OpKind::Slice { limit: sizes, .. } | OpKind::Gather { slice_sizes: sizes, .. } = &mut kind
        && let Some((layout, own)) = layout.zip(own.and_then(Type::shape))
    {
        (0..sizes.len()).filter(|&d| !layout[d].is_empty()).for_each(|d| sizes[d] = sizes[d].min(own.dims()[d]));
    }
    kind
}
