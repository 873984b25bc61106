//! An epilogue that the micro-kernel runs itself, while the sums are in registers.
//!
//! It must be a chain, in which each op takes the result of the one before and a constant or an input. A bias, batch
//! normalisation, a residual, ReLU and a clamp are. The results have the bits that [a kernel](super::epilogue) gives.

use std::ops::Range;

use pjrt_compiler::plan::{Epilogue, EpilogueInput, ExprId, ExprKind, Matmul, MatmulAxis, Op, Scalar};
use pjrt_simd::matrix::{Stage, StageOp};
use smallvec::SmallVec;

use super::axes::{Group, LHS, OUT};
use super::caches::DEPTH_BYTES;
use super::operands::Operands;
use crate::compiler::Compiler;
use crate::memory::{Context, Location};

/// A longer chain is quicker as generated code.
const MOST_STAGES: usize = 8;

/// The stages for one matrix of the batch.
pub type Located = SmallVec<[Stage; MOST_STAGES]>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Scalar,
    /// An element for each column.
    Vector,
    Matrix,
}

enum Operand {
    Constant(f32),
    /// The groups have the input's strides as those of `lhs`.
    Input {
        start: Location,
        form: Form,
        batch: Box<Group>,
        rows: Box<Group>,
    },
}

struct Link {
    op: StageOp,
    operand: Operand,
}

pub struct Stages(Vec<Link>);

impl Stages {
    /// `None` if the epilogue is no such chain, or the sums are not formed in whole vectors where they are stored.
    pub fn new<E>(matmul: &Matmul, operands: &Operands<E>, compiler: &Compiler) -> Option<Self> {
        let Epilogue { function, inputs } = matmul.epilogue.as_ref()?;
        let Operands { kernels, n, k, .. } = operands;
        let has_vectors = n.run(OUT) == n.count && n.count.is_multiple_of(kernels.lanes);
        let is_single = function.exprs.iter().all(|expr| expr.scalar == Scalar::F32);
        // The passes of a long sum leave their parts in the result.
        let has_passes = k.count > DEPTH_BYTES / size_of::<E>();
        let loses_input = has_passes && inputs.iter().any(|input| input.array.buffer == matmul.out.buffer);
        if kernels.tiles.is_none() || !has_vectors || !is_single || loses_input || operands.has_rows_as_in_lhs {
            return None;
        }

        let operand = |id: ExprId| match function.exprs[id.index()].kind {
            ExprKind::Constant(bits) => Some(Operand::Constant(f32::from_bits(bits as u32))),
            ExprKind::Parameter(number @ 1..) => Operand::input(&inputs[number - 1], matmul, operands, compiler),
            _ => None,
        };
        let mut links = Vec::new();
        let mut value = function.results[0];
        while function.exprs[value.index()].kind != ExprKind::Parameter(0) {
            let ExprKind::Apply(op, pair) = &function.exprs[value.index()].kind else { return None };
            let &[left, right] = &pair[..] else { return None };
            let operand = match operand(right) {
                Some(operand) => {
                    value = left;
                    operand
                }
                None if *op != Op::Sub => {
                    value = right;
                    operand(left)?
                }
                None => return None,
            };
            links.push(Link::new(*op, operand)?);
        }
        links.reverse();
        (links.len() <= MOST_STAGES).then_some(Self(links))
    }

    /// How many tables of rows they need.
    pub fn tables(&self) -> usize {
        self.0.iter().filter(|link| link.operand.form() == Form::Matrix).count()
    }

    /// The stages for a `matrix` of the batch. Their tables are to be `rows` apart, from `tables` on.
    pub fn locate(&self, context: &Context, matrix: usize, mut tables: *mut isize, rows: usize) -> Located {
        let mut located = Located::new();
        for link in &self.0 {
            let operand = match &link.operand {
                Operand::Constant(value) => std::ptr::from_ref(value),
                Operand::Input { start, batch, .. } => {
                    context.address::<f32>(*start).wrapping_offset(batch.offset(LHS, matrix)).cast_const()
                }
            };
            located.push(Stage { op: link.op, operand, rows: tables });
            if link.operand.form() == Form::Matrix {
                tables = tables.wrapping_add(rows);
            }
        }
        located
    }

    /// Fills the tables with the offsets of these rows.
    ///
    /// # Safety
    /// `located` is from [`locate`](Self::locate), with room for so many rows in each table.
    pub unsafe fn fill_tables(&self, located: &[Stage], indices: Range<usize>) {
        for (link, stage) in self.0.iter().zip(located) {
            if let Operand::Input { form: Form::Matrix, rows, .. } = &link.operand {
                // SAFETY: the caller's promise.
                unsafe { rows.offsets(LHS, indices.clone(), stage.rows.cast_mut()) };
            }
        }
    }
}

impl Link {
    fn new(op: Op, operand: Operand) -> Option<Self> {
        let op = match (op, &operand, operand.form()) {
            (Op::Add, _, Form::Scalar) => StageOp::AddScalar,
            (Op::Add, _, Form::Vector) => StageOp::AddVector,
            (Op::Add, _, Form::Matrix) => StageOp::AddMatrix,
            (Op::Sub, _, Form::Vector) => StageOp::SubtractVector,
            (Op::Mul, _, Form::Scalar) => StageOp::MultiplyScalar,
            (Op::Mul, _, Form::Vector) => StageOp::MultiplyVector,
            (Op::Mul, _, Form::Matrix) => StageOp::MultiplyMatrix,
            (Op::Max, Operand::Constant(bound), _) if bound.to_bits() == 0 => StageOp::Rectify,
            (Op::Max, Operand::Constant(bound), _) if bound.abs() > 0.0 => StageOp::AtLeast,
            (Op::Min, Operand::Constant(bound), _) if bound.abs() > 0.0 => StageOp::AtMost,
            _ => return None,
        };
        Some(Self { op, operand })
    }
}

impl Operand {
    /// `None` if its columns are neither adjacent nor all one element, or if only its rows differ.
    fn input<E>(input: &EpilogueInput, matmul: &Matmul, operands: &Operands<E>, compiler: &Compiler) -> Option<Self> {
        let mut strides = input.strides.iter();
        let [batch, m, n] = [&matmul.batch, &matmul.m, &matmul.n].map(|axes| {
            let own = axes.iter().zip(&mut strides).map(|(&axis, &lhs)| MatmulAxis { lhs, rhs: 0, ..axis });
            Group::new(&own.collect::<Vec<_>>(), OUT, false)
        });
        let [rows, columns] = if operands.is_swapped { [n, m] } else { [m, n] };
        let has_adjacent_columns = columns.run(LHS) == columns.count;
        let form = match rows.is_constant_in(LHS) {
            true if columns.is_constant_in(LHS) => Form::Scalar,
            true if has_adjacent_columns => Form::Vector,
            false if has_adjacent_columns => Form::Matrix,
            _ => return None,
        };
        let mut start = compiler.location(input.array.buffer);
        start.offset += input.offset * size_of::<f32>();
        Some(Self::Input { start, form, batch: Box::new(batch), rows: Box::new(rows) })
    }

    fn form(&self) -> Form {
        match self {
            Self::Constant(_) => Form::Scalar,
            Self::Input { form, .. } => *form,
        }
    }
}
