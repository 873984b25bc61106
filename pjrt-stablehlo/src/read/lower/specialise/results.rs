//! The types of the results that an op declares as dynamic.

use std::ops::Range;

use pjrt_core::{ElementType, Error, Result, Shape};

use super::depends_on_data;
use crate::fault::{ensure, invalid};
use crate::ir::{Attribute, Attributes, CollectiveKind, OpKind, Region, Type, ValueId};
use crate::read::lower::fields::{Fields, all_non_negative};
use crate::read::lower::kinds::elementwise;
use crate::read::lower::{Draft, Lowering};
use crate::read::syntax;
use crate::read::types::Entry;
use crate::verify::infer;

fn not_inferred() -> Error {
    Error::unimplemented(
        "dynamic shapes are not supported here: the shape of the result does not follow from the operands",
    )
}

impl Lowering<'_> {
    /// Lowers an op whose operands and regions are already there. `result_types` are worked out if not given.
    #[inline(never)]
    pub(super) fn place_specialised(
        &mut self,
        mut op: syntax::Op,
        mut regions: Vec<Region>,
        result_types: Option<Vec<Type>>,
    ) -> Result<()> {
        let is_dynamic = op.results.clone().any(|value| self.is_dynamic(value));
        if let Some(types) = result_types {
            self.refine(op.results.clone(), types)?;
        } else if is_dynamic && matches!((op.dialect, op.name), ("stablehlo", "if" | "case")) {
            let types = regions.first().map(|first| self.types_of(&first.results)).unwrap_or_default();
            if regions.iter().any(|branch| self.differ_where_dynamic(&op, &types, &branch.results)) {
                return Err(depends_on_data("the choice between branches of different shapes"));
            }
            self.refine(op.results.clone(), types)?;
        } else if is_dynamic && !self.is_identity(&op) {
            let syntax::Op { dialect, name, operands, results, attributes, location, .. } = op;
            let mut draft = Draft { dialect, name, attributes, operands, results: Vec::new(), regions, location };
            let types = self.result_types(&mut draft, results.clone())?;
            self.refine(results.clone(), types)?;
            let Draft { dialect, name, attributes, operands, location, .. } = draft;
            regions = draft.regions;
            op = syntax::Op { dialect, name, operands, results, attributes, regions: Vec::new(), location };
        }
        self.place(op, regions)
    }

    /// `op` has no results yet, and `results` are the program's values that it defines. It may become another op.
    fn result_types(&mut self, op: &mut Draft, results: Range<u32>) -> Result<Vec<Type>> {
        let first = results.start;
        let operand =
            |index: usize| op.operands.get(index).copied().ok_or_else(|| invalid!("operand {index} is missing"));
        let dims = match (op.dialect, op.name) {
            ("stablehlo", "dynamic_iota") => return Ok(vec![self.shaped_by(first, operand(0)?)?]),
            ("stablehlo", "dynamic_reshape" | "dynamic_broadcast_in_dim") => {
                return Ok(vec![self.shaped_by(first, operand(1)?)?]);
            }
            ("stablehlo", "rng") => return Ok(vec![self.shaped_by(first, operand(2)?)?]),
            ("stablehlo", "real_dynamic_slice") if !self.are_known(op, 1) => {
                self.slice_of_known_sizes(op)?;
                Fields(&op.attributes).sizes("slice_sizes")?
            }
            ("stablehlo", "real_dynamic_slice" | "dynamic_pad" | "dynamic_gather" | "dynamic_conv") => {
                return self.types_of_static_twin(op, results);
            }
            ("stablehlo", "dynamic_slice") => Fields(&op.attributes).sizes("slice_sizes")?,
            ("stablehlo", "set_dimension_size") => self.shorten(op)?,
            ("stablehlo", "reshape") => self.reshaped_dims(op, first)?,
            ("stablehlo", "broadcast_in_dim") => self.broadcast_dims(op, first)?,
            ("stablehlo", "broadcast") => {
                [&Fields(&op.attributes).sizes("broadcast_sizes")?, self.operand(op, 0)?.dims()].concat()
            }
            ("stablehlo", "dot" | "torch_index_select") => {
                let kind = self.legacy(op)?.ok_or_else(not_inferred)?;
                return self.inferred(&kind, op, &op.operands, results);
            }
            ("stablehlo", _) => {
                let kind = self.specified(op)?.ok_or_else(not_inferred)?;
                return self.inferred(&kind, op, &op.operands, results);
            }
            ("sdy", "sharding_constraint" | "reshard") => return Ok(self.types_of(&op.operands)),
            ("chlo", "top_k") => {
                let mut dims = self.operand(op, 0)?.dims().to_vec();
                *dims.last_mut().ok_or_else(|| invalid!("the operand cannot be a scalar"))? =
                    Fields(&op.attributes).size("k")?;
                dims
            }
            ("chlo", "constant_like" | "is_inf" | "is_pos_inf" | "is_neg_inf" | "tan") => {
                self.operand(op, 0)?.dims().to_vec()
            }
            ("chlo", name) if name.starts_with("broadcast_") => self.common_dims(op)?,
            ("chlo", name) if elementwise("chlo", name).is_some() => self.operand(op, 0)?.dims().to_vec(),
            ("chlo" | "sdy", _) => return Err(not_inferred()),
            (dialect, _) => return Err(Error::unimplemented(format!("the dialect `{dialect}` is not supported"))),
        };
        results.map(|result| self.with_dims(result, &dims)).collect()
    }

    /// Whether the operands from `first` on are known.
    fn are_known(&self, op: &Draft, first: usize) -> bool {
        op.operands.iter().skip(first).all(|&value| self.known(value).is_some())
    }

    fn types_of_static_twin(&mut self, op: &mut Draft, results: Range<u32>) -> Result<Vec<Type>> {
        if !self.are_known(op, if op.name == "real_dynamic_slice" { 1 } else { 2 }) {
            return Err(depends_on_data("an operand that gives the shape of the result"));
        }
        let all = op.operands.clone();
        let kind = self.made_static(op)?.ok_or_else(not_inferred)?;
        let data = std::mem::replace(&mut op.operands, all);
        self.inferred(&kind, op, &data, results)
    }

    /// The verifier's answer, for the ops whose results take no more than their element types from what is declared.
    fn inferred(&self, kind: &OpKind, op: &Draft, operands: &[ValueId], results: Range<u32>) -> Result<Vec<Type>> {
        let mut wanted = Vec::new();
        if !matches!(kind, OpKind::Tuple | OpKind::GetTupleElement { .. }) {
            wanted = results.map(|result| self.with_dims(result, &[])).collect::<Result<_>>()?;
        }
        match kind {
            OpKind::Iota { .. } | OpKind::RngBitGenerator { .. } | OpKind::HostTransfer(_) => Err(not_inferred()),
            OpKind::Collective(collective)
                if !matches!(collective.kind, CollectiveKind::AllReduce | CollectiveKind::Permute) =>
            {
                Err(not_inferred())
            }
            // Operands of different element types have yet to be converted.
            OpKind::DotGeneral(_) | OpKind::Convolution(_) => {
                let as_floats = |index| Shape::new(ElementType::F32, self.operand(op, index)?.dims()).map(Type::Tensor);
                infer(&[as_floats(0)?, as_floats(1)?], kind, &[ValueId(0), ValueId(1)], &[], &wanted)
            }
            _ => infer(&self.function.types, kind, operands, &op.regions, &wanted),
        }
    }

    /// The type of `result` if its dimensions are those that `operand` lists.
    pub(super) fn shaped_by(&self, result: u32, operand: ValueId) -> Result<Type> {
        if let Entry::Supported(token @ Type::Tensor(shape)) = self.declared_type(result)
            && shape.element() == ElementType::Token
        {
            return Ok(token.clone());
        }
        let sizes = self.known_integers(operand, "the shape of the result")?;
        self.with_dims(result, &all_non_negative("the shape of the result", sizes)?)
    }

    /// An array with the element type that `result` declares.
    fn with_dims(&self, result: u32, dims: &[usize]) -> Result<Type> {
        let element = match self.declared_type(result) {
            Entry::Dynamic { pattern: Some(pattern), .. } => Some(pattern.element()),
            _ => self.resolve_declared(result)?.shape().map(Shape::element),
        };
        Shape::new(element.ok_or_else(|| invalid!("a result must be a tensor"))?, dims).map(Type::Tensor)
    }

    fn declared_dims(&self, result: u32) -> Result<Vec<Option<usize>>> {
        match self.declared_type(result) {
            Entry::Dynamic { pattern: Some(pattern), .. } => pattern.dims().map(Vec::from).ok_or_else(not_inferred),
            _ => Err(not_inferred()),
        }
    }

    /// One dynamic dimension takes the elements that the others leave.
    fn reshaped_dims(&self, op: &Draft, result: u32) -> Result<Vec<usize>> {
        let declared = self.declared_dims(result)?;
        let fixed = declared.iter().flatten().fold(1usize, |product, &size| product.saturating_mul(size));
        if fixed == 0 || declared.iter().filter(|size| size.is_none()).count() > 1 {
            return Err(not_inferred());
        }
        let rest = self.operand(op, 0)?.element_count() / fixed;
        Ok(declared.into_iter().map(|size| size.unwrap_or(rest)).collect())
    }

    /// A dynamic dimension must be one of the operand's.
    fn broadcast_dims(&self, op: &Draft, result: u32) -> Result<Vec<usize>> {
        let mut dims = self.declared_dims(result)?;
        for (d, &size) in
            Fields(&op.attributes).sizes("broadcast_dimensions")?.into_iter().zip(self.operand(op, 0)?.dims())
        {
            dims.get_mut(d).ok_or_else(|| invalid!("the result has no dimension {d}"))?.get_or_insert(size);
        }
        dims.into_iter().collect::<Option<_>>().ok_or_else(not_inferred)
    }

    /// What the operands of a `chlo.broadcast_*` op are broadcast to. Lowering checks that each of them fits.
    fn common_dims(&self, op: &Draft) -> Result<Vec<usize>> {
        let operands = (0..op.operands.len()).map(|index| self.operand(op, index)).collect::<Result<Vec<_>>>()?;
        let mut dims = vec![1; operands.iter().map(|operand| operand.rank()).max().unwrap_or(0)];
        let given = Fields(&op.attributes).sizes_or_empty("broadcast_dimensions")?;
        for operand in operands {
            let is_placed = operand.rank() < dims.len() && !given.is_empty();
            let positions = if is_placed { given.clone() } else { (dims.len() - operand.rank()..dims.len()).collect() };
            for (d, &size) in positions.into_iter().zip(operand.dims()) {
                if size != 1 {
                    *dims.get_mut(d).ok_or_else(|| invalid!("the result has no dimension {d}"))? = size;
                }
            }
        }
        Ok(dims)
    }

    /// Rewrites a `set_dimension_size` as a slice, and gives its dimensions.
    fn shorten(&self, op: &mut Draft) -> Result<Vec<usize>> {
        ensure!(op.operands.len() == 2, "expected 2 operands, but got {}", op.operands.len());
        let operand = self.operand(op, 0)?;
        let dimension = Fields(&op.attributes).size("dimension")?;
        let size = self.known_integer(op.operands[1]).ok_or_else(|| depends_on_data("the size"))?;
        let mut dims = operand.dims().to_vec();
        let extent = dims.get_mut(dimension).ok_or_else(|| invalid!("{operand} has no dimension {dimension}"))?;
        let size = usize::try_from(size).map_err(|_| invalid!("the size cannot be negative, but is {size}"))?;
        if size > *extent {
            return Err(Error::unimplemented(format!("lengthening {operand} to {size} is not supported")));
        }
        *extent = size;
        op.name = "slice";
        op.operands.truncate(1);
        op.attributes = Attributes::default();
        op.attributes.push("start_indices", Attribute::integers(vec![0; dims.len()]));
        op.attributes.push("limit_indices", Attribute::integers(dims.iter().map(|&size| size as i64)));
        op.attributes.push("strides", Attribute::integers(vec![1; dims.len()]));
        Ok(dims)
    }
}
