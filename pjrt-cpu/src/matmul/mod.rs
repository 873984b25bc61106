//! Matmuls and convolutions.
//!
//! The micro-kernel broadcasts the elements of `lhs` from where they lie, and multiplies them by vectors of `rhs`, which
//! is usually packed first. So the operands are exchanged if that leaves less to copy. A task takes a block of the result
//! and runs through all of `k`, so the bits do not depend on how the blocks are cut.

pub mod attached;
mod axes;
mod blocked;
mod caches;
mod cut;
mod dots;
mod epilogue;
pub mod forms;
pub mod kept;
mod key;
mod multiplication;
mod operands;
mod packing;
mod partition;
mod remainder;
mod segments;
mod small;
mod stages;
mod sweep;
mod upcoming;
pub mod winograd;

use axes::{LHS, OUT};
use dots::Dots;
use epilogue::ResultAxes;
use multiplication::{Element, Multiplication};
use operands::Operands;
use pjrt_compiler::plan::{Matmul, MatmulAxis, Scalar};
use pjrt_core::{Error, Result};
use pjrt_simd::matrix::Kernels;
use stages::Stages;

use crate::compiler::Compiler;
use crate::leaf::Leaf;

/// Sums are formed transposed only if that is expected to take less than this share of the time.
const TRANSPOSED_SHARE: f64 = 0.96;

/// The operand that the micro-kernel reads as its `rhs`, which is the only one that may be in low precision.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Streamed {
    Either,
    Lhs,
    Rhs,
}

pub fn compile(matmul: &Matmul, compiler: &mut Compiler) -> Result<Box<dyn Leaf>> {
    if matmul.epilogue.is_some() && !forms::takes_epilogue(matmul) {
        return Err(Error::internal("the plan has a matmul with an epilogue that the CPU did not take"));
    }
    if matmul.is_winograd {
        return winograd::compile(matmul, compiler);
    }
    let isa = compiler.settings.isa;
    let lacking =
        || Error::internal(format!("the CPU has no matmul of {} and {}", matmul.lhs.scalar, matmul.rhs.scalar));
    match (matmul.lhs.scalar, matmul.rhs.scalar) {
        (Scalar::U32, Scalar::U32) => {
            of_type(matmul, Kernels::paired(isa).ok_or_else(lacking)?, Streamed::Either, compiler)
        }
        (Scalar::I32, Scalar::I32) => {
            of_type(matmul, Kernels::integer_pairs(isa).ok_or_else(lacking)?, Streamed::Either, compiler)
        }
        (Scalar::F64, Scalar::F64) => of_type(matmul, Kernels::double(isa), Streamed::Either, compiler),
        (Scalar::F32, Scalar::F32) => of_type(matmul, Kernels::single(isa, Scalar::F32), Streamed::Either, compiler),
        (Scalar::F32, narrow) => of_type(matmul, Kernels::single(isa, narrow), Streamed::Rhs, compiler),
        (narrow, Scalar::F32) => of_type(matmul, Kernels::single(isa, narrow), Streamed::Lhs, compiler),
        _ => Err(lacking()),
    }
}

fn of_type<E: Element>(
    matmul: &Matmul,
    kernels: Kernels<E>,
    streamed: Streamed,
    compiler: &mut Compiler,
) -> Result<Box<dyn Leaf>> {
    let mut in_boxes = matmul.epilogue.is_some() && !forms::accumulates(matmul);
    let swaps_for_dots = match streamed {
        Streamed::Either => MatmulAxis::count(&matmul.m) > MatmulAxis::count(&matmul.n),
        _ => streamed == Streamed::Lhs,
    };
    if !in_boxes && let Some(dots) = Dots::new(matmul, &kernels, swaps_for_dots, compiler) {
        return Ok(Box::new(dots));
    }

    let mut operands = Operands::new(matmul, kernels.clone(), streamed == Streamed::Lhs, LHS, compiler);
    if streamed == Streamed::Either {
        let mut other = Operands::new(matmul, kernels, true, LHS, compiler);
        if is_quicker(&other, &operands) {
            std::mem::swap(&mut operands, &mut other);
        }
        if forms::suits_boxes(matmul) && other.cycles() < TRANSPOSED_SHARE * operands.cycles() {
            operands = other;
            in_boxes |= operands.is_transposed();
        }
    }
    operands.accumulates &= !in_boxes;
    let stages = if in_boxes { Stages::new(matmul, &operands, compiler) } else { None };
    if stages.is_some() {
        operands.arrays[OUT].offset += matmul.out_offset * size_of::<E>();
        return Ok(Box::new(Multiplication::new(operands, stages, None, compiler).complete(matmul, None, compiler)?));
    }
    let axes = in_boxes.then(|| ResultAxes::new(matmul, operands.is_swapped, operands.has_rows_as_in_lhs));
    let general = Multiplication::new(operands, None, axes.as_ref(), compiler);
    if !in_boxes && small::fits(&general) {
        return Ok(Box::new(small::Small::new(general, compiler)));
    }
    Ok(Box::new(general.complete(matmul, axes, compiler)?))
}

/// Chooses along which side the vectors run, if the sums are formed in the result.
fn is_quicker<E>(swapped: &Operands<E>, plain: &Operands<E>) -> bool {
    let merit = |operands: &Operands<E>| (operands.n.run(OUT) > 1, operands.n.count);
    if plain.m.count.min(plain.n.count) < plain.kernels.lanes.max(5) {
        swapped.instructions() < plain.instructions()
    } else {
        merit(swapped) > merit(plain)
    }
}
