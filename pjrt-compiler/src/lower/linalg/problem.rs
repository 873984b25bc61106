//! Checks the operands of a routine, and runs it as a library step or as its expansion.

use pjrt_core::{ElementType, Error, Result, Shape};

use super::step::{self, zeros};
use super::{guards, householder, jacobi, lu, svd, triangular, tridiagonal};
use crate::graph::{Builder, position_type, size_of};
use crate::lower::convert;
use crate::lower::tensor::Tensor;
use crate::plan::{Entries, Linalg, Routine, Scalar, Slot, SvdVectors};

/// The results that [`Routine`] lists. Operands and results have the same leading dimensions, and any float type.
pub fn solve<'g>(routine: Routine, operands: &[Tensor<'g>]) -> Result<Vec<Tensor<'g>>> {
    let problem = Problem::new(routine, operands)?;
    let op = problem.op;
    let graph = operands[0].re.graph;
    let mut matrices = Vec::new();
    for (operand, slot) in operands.iter().zip(op.operands()) {
        let wide = if slot.entries == Entries::Integer { *operand } else { Tensor::of(operand.wide(), operand.im) };
        matrices.push(wide.map(|part| part.reshape(&[op.batch, slot.rows, slot.columns])));
    }

    let as_step = if graph.config.target.linalg_needs_guards() { guards::step } else { step::step };
    let results = if op.batch == 0 || op.rows == 0 || op.columns == 0 {
        empty_results(graph, op)
    } else if let Some(results) = as_step(op, &matrices) {
        results
    } else {
        expansion(op, &matrices)?
    };

    let mut restored = Vec::new();
    for (result, slot) in results.into_iter().zip(op.results()) {
        let shape = problem.shape(slot)?;
        let result = result.map(|part| part.reshape(shape.dims()));
        restored.push(if result.element == shape.element() { result } else { result.convert(shape.element()) });
    }
    Ok(restored)
}

struct Problem {
    op: Linalg,
    batch: Vec<usize>,
    element: ElementType,
}

impl Problem {
    fn new(routine: Routine, operands: &[Tensor]) -> Result<Self> {
        let Some(subject) = operands.get(routine.subject()) else {
            return Err(Error::invalid_argument(format!("{} operands are too few", operands.len())));
        };
        let mut dims = subject.dims().to_vec();
        let mut element = subject.element;
        if let Routine::Permutation { .. } = routine {
            dims.push(1);
            element = ElementType::F32;
        }
        let (&[ref batch @ .., rows, columns], true) = (&dims[..], element.is_float() || element.is_complex()) else {
            let given = Shape::new(subject.element, &subject.dims()[..])?;
            return Err(Error::invalid_argument(format!("`{}` does not take an operand of {given}", routine.name())));
        };
        let scalar = convert::wide(element.real());
        let op = Linalg { routine, scalar, is_complex: element.is_complex(), batch: size_of(batch), rows, columns };
        let problem = Self { op, batch: batch.to_vec(), element };
        problem.check_operands(operands)?;
        problem.check_sizes()?;
        Ok(problem)
    }

    fn check_operands(&self, operands: &[Tensor]) -> Result<()> {
        let slots = self.op.operands();
        if operands.len() != slots.len() {
            return Err(Error::invalid_argument(format!("expected {} operands, not {}", slots.len(), operands.len())));
        }
        for (i, (operand, slot)) in operands.iter().zip(slots).enumerate() {
            let given = Shape::new(operand.element, &operand.dims()[..])?;
            let expected = self.shape(slot)?;
            if given != expected {
                return Err(Error::invalid_argument(format!("expected operand {i} to be {expected}, not {given}")));
            }
        }
        Ok(())
    }

    fn check_sizes(&self) -> Result<()> {
        let Linalg { routine, rows, columns, .. } = self.op;
        let broken_rule = match routine {
            Routine::FormQ { reflectors } if rows < columns || columns < reflectors => {
                Some("no more columns than rows, and at most a scale per column")
            }
            Routine::ApplyQ { reflectors, .. } if reflectors > self.op.order() => Some("no more reflectors than rows"),
            Routine::Permutation { size } if size < rows => Some("no more pivots than the permutation has elements"),
            Routine::Hessenberg { low, high }
                if low < 1 || low > rows.max(1) || high < low.min(rows) || high > rows =>
            {
                Some("1 ≤ `low` ≤ `high` ≤ the order")
            }
            _ => None,
        };
        if let Some(rule) = broken_rule {
            return Err(Error::invalid_argument(format!("expected {rule}")));
        }
        for slot in self.op.results() {
            let shape = self.shape(slot)?;
            if shape.element_count() > 0 && position_type(slot.rows.max(slot.columns)) != Scalar::I32 {
                return Err(Error::unimplemented(format!("{shape} is over the limit of 2^30 rows or columns")));
            }
        }
        Ok(())
    }

    /// The type of a slot in the program.
    fn shape(&self, slot: Slot) -> Result<Shape> {
        let element = match slot.entries {
            Entries::Same => self.element,
            Entries::Real => self.element.real(),
            Entries::Complex if self.op.scalar == Scalar::F32 => ElementType::C64,
            Entries::Complex => ElementType::C128,
            Entries::Integer => ElementType::S32,
        };
        Shape::new(element, [&self.batch, &[slot.rows, slot.columns][..slot.rank]].concat())
    }
}

/// What is left to say of matrices with no elements: permutations and unitary factors are the identity.
fn empty_results(graph: &Builder, op: Linalg) -> Vec<Tensor<'_>> {
    let mut results: Vec<Tensor> = op.results().into_iter().map(|slot| zeros(graph, op, slot)).collect();
    match op.routine {
        Routine::Lu => results[2] = Tensor::integers(results[2].rows()),
        Routine::Permutation { .. } => results[0] = Tensor::integers(results[0].rows()),
        Routine::PivotedQr => results[1] = Tensor::integers(results[1].rows() + 1),
        Routine::Svd(_) => {
            results[2] = results[2].identity();
            results[3] = results[3].identity();
        }
        _ => {}
    }
    results
}

fn expansion<'g>(op: Linalg, operands: &[Tensor<'g>]) -> Result<Vec<Tensor<'g>>> {
    let a = operands[0];
    Ok(match op.routine {
        Routine::Cholesky { lower } => {
            let [factor, info] = triangular::cholesky(a.transposed_if(lower))?;
            vec![factor.transposed_if(lower), info]
        }
        Routine::TriangularSolve(system) => vec![triangular::solve_system(a, operands[1], system)?],
        Routine::Lu => lu::lu(a)?.to_vec(),
        Routine::Permutation { size } => vec![lu::permutation(a, size)?],
        Routine::Qr => {
            let [packed, scales] = householder::factor(a.transposed(), a.position(0))?;
            vec![packed.transposed(), scales]
        }
        Routine::FormQ { .. } => vec![householder::expand(a.transposed(), operands[1])?.transposed()],
        Routine::ApplyQ { left: true, adjoint, .. } => {
            vec![householder::apply(a.transposed(), operands[1], operands[2].transposed(), adjoint)?.transposed()]
        }
        // `c × Q` is the adjoint of `Qᴴ × cᴴ`.
        Routine::ApplyQ { left: false, adjoint, .. } => {
            vec![householder::apply(a.transposed(), operands[1], operands[2].conj(), !adjoint)?.conj()]
        }
        Routine::TridiagonalSolve { perturbs } => {
            let bands = [a, operands[1], operands[2]];
            [&bands[..], &tridiagonal::solve(bands, operands[3], perturbs)?].concat()
        }
        Routine::Eigh { lower } => jacobi::eigh(if lower { a } else { a.adjoint() })?.to_vec(),
        Routine::Svd(vectors) => {
            let svd = svd::svd(a, vectors == SvdVectors::Full)?;
            let unwanted = zeros(a.re.graph, op, op.results()[2]);
            let [u, vh] = if vectors == SvdVectors::None { [unwanted; 2] } else { [svd.u, svd.vh] };
            vec![a, svd.values, u, vh, svd.info]
        }
        Routine::PivotedQr
        | Routine::Eig { .. }
        | Routine::Schur { .. }
        | Routine::Hessenberg { .. }
        | Routine::Tridiagonal { .. } => {
            let name = op.routine.name();
            let variant = if let Routine::Eig { left: true, .. } = op.routine { " with left eigenvectors" } else { "" };
            return Err(Error::unimplemented(format!(
                "`{name}`{variant} runs only as a library step, and this backend has none for it; the CPU backend does"
            )));
        }
    })
}
