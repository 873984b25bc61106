//! The places where a program states shardings: its signature, its constraints and its manual computations.

use pjrt_core::{Error, Result, Shape};

use super::{Flattening, Frame};
use crate::fault::{ensure, invalid};
use crate::ir::{Attributes, Function, Op, Type, ValueId};
use crate::read::Meshes;
use crate::shard::flat::{Action, Block, Border};
use crate::shard::mesh::{Annotation, Axis, Layout, SHARDING, parts};
use crate::shard::writer::tile;

impl<'m> Flattening<'m> {
    pub(super) fn entry(&mut self, entry: &'m Function) -> Result<()> {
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

    pub(super) fn constraint(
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

    pub(super) fn manual_computation(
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
        if annotation.mesh.order.is_some() {
            return Err(Error::unimplemented("a mesh with `device_ids` is not supported here"));
        }
        let leading = |axes: &Vec<Axis>| axes.iter().copied().take_while(|axis| manual.contains(axis)).collect();
        let cuts: Layout = annotation.layout.iter().map(leading).collect();
        let tile = tile(whole, &cuts)?;
        ensure!(tile == *own, "its sharding cuts {whole} into {tile}, but the body has {own}");
        let unreduced = self.split(&annotation.unreduced).into_iter().filter(|axis| manual.contains(axis)).collect();
        Ok((annotation, Border { outside, cuts, unreduced, manual: manual.to_vec() }))
    }
}
