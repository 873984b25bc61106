//! Ops that the specification has dropped, rewritten as those that subsume them.

use pjrt_core::{Result, Shape};

use super::fields::Fields;
use super::{Draft, Lowering, dimensions};
use crate::fault::{ensure, invalid};
use crate::ir::{CollectiveKind, DotGeneral, IndexDimensions, OpKind, Precision};

impl Lowering<'_> {
    pub(super) fn legacy(&mut self, op: &mut Draft) -> Result<Option<OpKind>> {
        match op.name {
            "dot" => self.dot(op).map(Some),
            "broadcast" => self.broadcast(op).map(Some),
            "torch_index_select" => self.index_select(op).map(Some),
            "cross-replica-sum" => self.cross_replica_sum(op).map(Some),
            "einsum" => self.einsum(op, 2),
            "unary_einsum" => self.einsum(op, 1),
            _ => Ok(None),
        }
    }

    fn dot(&self, op: &Draft) -> Result<OpKind> {
        let (lhs, rhs) = (self.operand(op, 0)?, self.operand(op, 1)?);
        ensure!(
            matches!((lhs.rank(), rhs.rank()), (1 | 2, 1 | 2)),
            "the operands must be vectors or matrices, but are {lhs} and {rhs}"
        );
        Ok(OpKind::DotGeneral(Box::new(DotGeneral {
            lhs_batching: Vec::new(),
            rhs_batching: Vec::new(),
            lhs_contracting: vec![lhs.rank() - 1],
            rhs_contracting: vec![0],
            precision: dimensions::precision(Fields(&op.attributes))?,
        })))
    }

    fn cross_replica_sum(&mut self, op: &mut Draft) -> Result<OpKind> {
        let body = self.addition(op, self.operand(op, 0)?.element());
        op.regions.push(body);
        self.collective(CollectiveKind::AllReduce, Fields(&op.attributes))
    }

    fn broadcast(&self, op: &Draft) -> Result<OpKind> {
        let (sizes, operand) = (Fields(&op.attributes).sizes("broadcast_sizes")?, self.operand(op, 0)?);
        let (expected, result) = ([&sizes, operand.dims()].concat(), self.result(op)?);
        ensure!(result.dims() == expected, "the result must have the shape {expected:?}, but is {result}");
        Ok(OpKind::BroadcastInDim { dimensions: (sizes.len()..result.rank()).collect() })
    }

    fn index_select(&self, op: &Draft) -> Result<OpKind> {
        let (operand, indices) = (self.operand(op, 0)?, self.operand(op, 1)?);
        let dimension = |name, rank: usize| -> Result<usize> {
            let value = Fields(&op.attributes).optional_integer(name)?.unwrap_or(0);
            let value = usize::try_from(if value < 0 { value + rank as i64 } else { value });
            value.ok().filter(|&value| value <= rank).ok_or_else(|| invalid!("`{name}` is out of range"))
        };
        let (selected, batch) = (dimension("dim", operand.rank())?, dimension("batch_dims", indices.rank())?);
        ensure!(batch <= selected && selected < operand.rank(), "`dim` must be a dimension after the batch dimensions");
        let after_indices = selected + indices.rank() - batch;
        let dimensions = Box::new(IndexDimensions {
            window_dims: (batch..selected).chain((after_indices..).take(operand.rank() - selected - 1)).collect(),
            collapsed_dims: vec![selected],
            operand_batching_dims: (0..batch).collect(),
            indices_batching_dims: (0..batch).collect(),
            index_map: vec![selected],
            index_vector_dim: indices.rank(),
        });
        let size = |(d, &size): (usize, &usize)| if d < batch || d == selected { size.min(1) } else { size };
        let slice_sizes = operand.dims().iter().enumerate().map(size).collect();
        Ok(OpKind::Gather { dimensions, slice_sizes, indices_are_sorted: false })
    }

    /// Sums, a product and a transposition. Diagonals, ellipses and implicit outputs are left unsupported.
    fn einsum(&mut self, op: &mut Draft, arity: usize) -> Result<Option<OpKind>> {
        let config = Fields(&op.attributes).text("einsum_config")?.replace(' ', "");
        let Some((inputs, output)) = config.split_once("->") else { return Ok(None) };
        let mut labels: Vec<Vec<u8>> = inputs.split(',').map(Vec::from).collect();
        let output = output.as_bytes();
        if !labels.iter().map(Vec::as_slice).chain([output]).all(are_distinct_letters) {
            return Ok(None);
        }
        ensure!(labels.len() == arity && op.operands.len() == arity, "`{config}` must have {arity} operands");
        for index in 0..arity {
            let operand = self.operand(op, index)?;
            ensure!(operand.rank() == labels[index].len(), "`{config}` does not fit {operand}");
            self.convert_operand(op, index, self.result(op)?.element())?;
            let other = labels.get(1 - index).cloned().unwrap_or_default();
            self.sum_unused(op, index, &mut labels[index], &[output, &other].concat())?;
        }
        let labels = match &labels[..] {
            [lhs, rhs] => self.contract(op, lhs, rhs, output)?,
            _ => labels.remove(0),
        };
        let permutation = output.iter().map(|&label| position(&labels, label)).collect::<Option<_>>();
        Ok(Some(OpKind::Transpose {
            permutation: permutation.ok_or_else(|| invalid!("`{config}` has an unknown output"))?,
        }))
    }

    /// Sums an operand over the dimensions whose labels are not `used`.
    fn sum_unused(&mut self, op: &mut Draft, index: usize, labels: &mut Vec<u8>, used: &[u8]) -> Result<()> {
        let (kept, dimensions): (Vec<usize>, Vec<usize>) = (0..labels.len()).partition(|&d| used.contains(&labels[d]));
        if dimensions.is_empty() {
            return Ok(());
        }
        labels.retain(|label| used.contains(label));
        let operand = self.operand(op, index)?;
        let sum = Shape::new(operand.element(), kept.iter().map(|&d| operand.dims()[d]).collect::<Vec<_>>())?;
        let zero = self.emit_splat(op, &Shape::scalar(sum.element()), 0)?;
        op.operands[index] = self.emit_sum(op, OpKind::Reduce { dimensions }, vec![op.operands[index], zero], sum);
        Ok(())
    }

    /// Replaces the two operands by their product, and gives its labels.
    fn contract(&mut self, op: &mut Draft, lhs: &[u8], rhs: &[u8], output: &[u8]) -> Result<Vec<u8>> {
        let (batch, summed): (Vec<u8>, Vec<u8>) =
            lhs.iter().filter(|l| rhs.contains(l)).partition(|l| output.contains(l));
        let positions = |within: &[u8], labels: &[u8]| -> Vec<usize> {
            labels.iter().filter_map(|&l| position(within, l)).collect()
        };
        let dot = DotGeneral {
            lhs_batching: positions(lhs, &batch),
            rhs_batching: positions(rhs, &batch),
            lhs_contracting: positions(lhs, &summed),
            rhs_contracting: positions(rhs, &summed),
            precision: [Precision::Default; 2],
        };
        let (all, sizes) = ([lhs, rhs].concat(), [self.operand(op, 0)?.dims(), self.operand(op, 1)?.dims()].concat());
        let free = all.iter().filter(|label| !batch.contains(label) && !summed.contains(label));
        let labels: Vec<u8> = batch.iter().chain(free).copied().collect();
        let dims: Vec<usize> = positions(&all, &labels).into_iter().map(|d| sizes[d]).collect();
        let product = Shape::new(self.result(op)?.element(), dims)?;
        op.operands = vec![self.emit(op, OpKind::DotGeneral(Box::new(dot)), op.operands.clone(), product)];
        Ok(labels)
    }
}

fn position(labels: &[u8], label: u8) -> Option<usize> {
    labels.iter().position(|&other| other == label)
}

fn are_distinct_letters(labels: &[u8]) -> bool {
    labels.iter().enumerate().all(|(i, label)| label.is_ascii_alphabetic() && !labels[..i].contains(label))
}
