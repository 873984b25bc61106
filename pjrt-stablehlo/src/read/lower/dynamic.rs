//! The `dynamic_*` ops, which take as operands what their static twins take as attributes.

use pjrt_core::{ElementType, Result, Shape};

use super::fields::{Fields, all_non_negative};
use super::{Draft, Lowering, dimensions};
use crate::fault::{ensure, invalid};
use crate::ir::{Literal, OpKind};
use crate::read::dense;
use crate::verify::infer;

impl Lowering<'_> {
    /// The static op, if this is a dynamic one that can be done without.
    pub(super) fn made_static(&mut self, op: &mut Draft) -> Result<Option<OpKind>> {
        let (data, shapes) = match op.name {
            "dynamic_iota" => (0, 1),
            "dynamic_reshape" | "dynamic_broadcast_in_dim" | "set_dimension_size" => (1, 1),
            "dynamic_gather" | "dynamic_conv" => (2, 1),
            "dynamic_pad" => (2, 3),
            "real_dynamic_slice" => (1, 3),
            _ => return Ok(None),
        };
        ensure!(
            op.operands.len() == data + shapes,
            "expected {} operands, but got {}",
            data + shapes,
            op.operands.len()
        );
        let kind = self.static_kind(op, data)?;
        match kind {
            Some(OpKind::Reshape) => op.operands.truncate(1),
            Some(_) => op.operands.truncate(data),
            None => {}
        }
        Ok(kind)
    }

    fn static_kind(&mut self, op: &mut Draft, first: usize) -> Result<Option<OpKind>> {
        match op.name {
            "dynamic_conv" => return self.static_convolution(op).map(Some),
            "set_dimension_size" => return self.unchanged_size(op),
            _ => {}
        }
        let lists = (first..op.operands.len()).map(|index| self.known_list(op, index)).collect::<Result<Vec<_>>>()?;
        let lists: Option<Vec<Vec<i64>>> = lists.into_iter().collect();
        let fields = Fields(&op.attributes);
        let sizes = |list: &Vec<i64>| all_non_negative("the shape operand", list.clone());
        Ok(Some(match (op.name, lists.as_deref()) {
            ("dynamic_gather", Some([slice_sizes])) => dimensions::gather(fields, sizes(slice_sizes)?)?,
            ("dynamic_pad", Some([low, high, interior])) => {
                OpKind::Pad { low: low.clone(), high: high.clone(), interior: sizes(interior)? }
            }
            ("real_dynamic_slice", Some([start, limit, strides])) => {
                OpKind::Slice { start: sizes(start)?, limit: sizes(limit)?, strides: sizes(strides)? }
            }
            ("dynamic_gather", _) => self.gather_sized_by_result(op)?,
            ("dynamic_pad", _) => self.pad_at_run_time(op)?,
            ("real_dynamic_slice", _) => self.slice_at_run_time(op)?,
            // These operands can only repeat the result's type, so they need not be constants.
            (name, _) => {
                self.check_shape_operand(op, first)?;
                match name {
                    "dynamic_iota" => OpKind::Iota { dimension: fields.size("iota_dimension")? },
                    "dynamic_reshape" => OpKind::Reshape,
                    _ => self.hinted_broadcast(op)?,
                }
            }
        }))
    }

    /// The result has the size of the slice along each dimension that is not collapsed, and the others are 1.
    fn gather_sized_by_result(&self, op: &Draft) -> Result<OpKind> {
        let (operand, result) = (self.operand(op, 0)?, self.result(op)?);
        ensure!(self.operand(op, 2)?.dims() == [operand.rank()], "expected one slice size per dimension of {operand}");
        let mut kind = dimensions::gather(Fields(&op.attributes), Vec::new())?;
        if let OpKind::Gather { dimensions, slice_sizes, .. } = &mut kind {
            let mut window = dimensions.window_dims.iter().filter_map(|&d| result.dims().get(d).copied());
            slice_sizes.extend(operand.dims().iter().enumerate().map(|(d, &size)| {
                let is_spanned =
                    !dimensions.collapsed_dims.contains(&d) && !dimensions.operand_batching_dims.contains(&d);
                is_spanned.then(|| window.next()).flatten().unwrap_or(size.min(1))
            }));
        }
        Ok(kind)
    }

    /// Checks an operand that gives the result's shape, as far as it is known.
    pub(super) fn check_shape_operand(&self, op: &Draft, index: usize) -> Result<()> {
        let result = self.result(op)?;
        let repeats = |list: Vec<i64>| list.into_iter().eq(result.dims().iter().map(|&size| size as i64));
        ensure!(
            self.known_list(op, index)?.is_none_or(repeats) && self.operand(op, index)?.dims() == [result.rank()],
            "the shape operand does not match {result}"
        );
        Ok(())
    }

    /// The values of a shape operand, if it is a constant.
    pub(super) fn known_list(&self, op: &Draft, index: usize) -> Result<Option<Vec<i64>>> {
        let shape = self.operand(op, index)?;
        ensure!(
            shape.rank() == 1 && shape.element().is_integer(),
            "operand {index} must list integers, but is {shape}"
        );
        let values =
            |literal| dense::integers(literal, Shape::MAX_RANK).ok_or_else(|| invalid!("operand {index} is too large"));
        self.known(op.operands[index]).map(values).transpose()
    }

    /// Any other size would make the result's shape dynamic.
    fn unchanged_size(&self, op: &Draft) -> Result<Option<OpKind>> {
        let (operand, dimension) = (self.operand(op, 0)?, Fields(&op.attributes).size("dimension")?);
        let extent = operand.dims().get(dimension).ok_or_else(|| invalid!("{operand} has no dimension {dimension}"))?;
        ensure!(self.operand(op, 1)? == &Shape::scalar(ElementType::S32), "the size must be one i32");
        let size = self.known(op.operands[1]).and_then(|size| dense::integers(size, 1));
        Ok((size == Some(vec![*extent as i64]) && operand == self.result(op)?).then_some(OpKind::Reshape))
    }

    fn hinted_broadcast(&self, op: &Draft) -> Result<OpKind> {
        let (fields, rank) = (Fields(&op.attributes), self.operand(op, 0)?.rank());
        let lists =
            ["known_expanding_dimensions", "known_nonexpanding_dimensions"].map(|name| fields.sizes_or_empty(name));
        let hinted = lists.into_iter().collect::<Result<Vec<_>>>()?.concat();
        ensure!(
            hinted.iter().enumerate().all(|(i, d)| *d < rank && !hinted[..i].contains(d)),
            "the dimensions known to expand or not must be distinct ones of the operand, but are {hinted:?}"
        );
        Ok(OpKind::BroadcastInDim { dimensions: fields.sizes("broadcast_dimensions")? })
    }

    fn static_convolution(&mut self, op: &mut Draft) -> Result<OpKind> {
        let (table, known) = (self.operand(op, 2)?, self.known(op.operands[2]));
        let unpadded = Literal::splat(table.clone(), vec![0; table.element().host_bytes()])?;
        let kind = dimensions::convolution(Fields(&op.attributes), self.operand(op, 1)?, known.or(Some(&unpadded)))?;
        let (None, OpKind::Convolution(convolution)) = (known, &kind) else { return Ok(kind) };
        // The rewriting relies on these constraints, few of which depend on the padding.
        infer(&self.function.types, &kind, &op.operands[..2], &op.regions, &[])?;
        self.convolution_at_run_time(op, convolution.clone())
    }
}
