//! Scans some lines of arrays, by the method that suits the function and the shape.

use std::ops::Range;

use pjrt_compiler::plan::{ExprKind, Function, Op, Scan};
use pjrt_core::Result;
use pjrt_simd::{Entry, Input, Map, Rows, Running};

use crate::code;
use crate::compiler::Compiler;
use crate::engine::Engine;
use crate::memory::Context;

/// With this many scans side by side in memory, a plain op advances them as vectors.
pub const VECTOR_LANES: usize = 16;
/// What an element then takes.
const VECTOR_CYCLES: f64 = 0.3;
/// A scan of floats up to this length rounds in the program's own order. A longer one keeps its error small instead.
const LONGEST_IN_ORDER: usize = 64;

pub struct Lines {
    extents: [usize; 3],
    only_last: bool,
    method: Method,
    /// What an element takes.
    pub cycles: f64,
}

enum Method {
    Vector {
        routine: Entry<Map>,
        element_bytes: usize,
    },
    /// A long running sum or product of floats.
    Accurate {
        routine: Entry<Running>,
        element_bytes: usize,
    },
    /// Does one scan.
    Native(code::Entry),
}

fn choose_method(scan: &Scan, compiler: &mut Compiler) -> Result<Method> {
    let [_, length, inner] = scan.extents;
    let scalar = scan.inputs[0].scalar;
    let element_bytes = scalar.bytes();
    let isa = compiler.settings.isa;
    let mut in_blocks = length > LONGEST_IN_ORDER && scan.combine.rounds();
    if let Some(op) = scan.combine.as_reduction()
        && !scan.only_last
        && scan.state_scalars() == [scalar]
    {
        if in_blocks && let Some(routine) = pjrt_simd::running(isa, op, scalar) {
            return Ok(Method::Accurate { routine, element_bytes });
        }
        // What is left to round is a product of `f64`. Its relative errors add up alike in any order.
        in_blocks = false;
        if inner >= VECTOR_LANES
            && let Some(routine) = pjrt_simd::elementwise(isa, op, scalar, scalar)
        {
            return Ok(Method::Vector { routine: routine.map, element_bytes });
        }
    }
    in_blocks &= !is_product(&scan.combine);
    Ok(Method::Native(compiler.generator.scan(scan, in_blocks, &mut compiler.code)?))
}

/// Whether each result is a sum of parts of the state times parts of the element, as in a product of complex numbers.
/// Blocks would double its work, and leave its error as it is.
fn is_product(combine: &Function) -> bool {
    // Per expression, its degree in the state and in the element.
    let mut degrees = Vec::<[usize; 2]>::with_capacity(combine.exprs.len());
    for expr in &combine.exprs {
        let of = |operand: usize| degrees[expr.kind.operands()[operand].index()];
        degrees.push(match expr.kind {
            ExprKind::Parameter(index) if index < combine.results.len() => [1, 0],
            ExprKind::Parameter(_) => [0, 1],
            ExprKind::Apply(Op::Mul, _) => [0, 1].map(|side| of(0)[side].saturating_add(of(1)[side])),
            ExprKind::Apply(Op::Add | Op::Sub, _) if of(0) == of(1) => of(0),
            _ => return false,
        });
    }
    combine.results.iter().all(|result| degrees[result.index()] == [1, 1])
}

impl Lines {
    pub fn new(scan: &Scan, compiler: &mut Compiler) -> Result<Self> {
        let method = choose_method(scan, compiler)?;
        let cycles = match method {
            Method::Vector { .. } | Method::Accurate { .. } if scan.extents[2] >= VECTOR_LANES => VECTOR_CYCLES,
            _ => scan.combine.exprs.len() as f64,
        };
        Ok(Self { extents: scan.extents, only_last: scan.only_last, method, cycles })
    }

    pub fn engine(&self) -> Engine {
        if matches!(self.method, Method::Native(_)) { Engine::ScalarJit } else { Engine::Library }
    }

    /// # Safety
    /// `arrays` are the inputs, the first states and the outputs, and nothing else writes the outputs of these `scans`.
    pub unsafe fn run(&self, context: &Context, arrays: &[*mut u8], mut scans: Range<usize>) {
        let [_, length, inner] = self.extents;
        while !scans.is_empty() {
            let first = scans.start / inner * length * inner + scans.start % inner;
            // SAFETY: the scans lie within the arrays. Rows are done in order, so each can read the one before it.
            scans.start += unsafe {
                match self.method {
                    Method::Native(entry) => {
                        context.call(
                            entry,
                            arrays.as_ptr(),
                            [first, if self.only_last { scans.start } else { first }, 0],
                        );
                        1
                    }
                    Method::Accurate { routine, element_bytes } => {
                        let columns = scans.len().min(inner - scans.start % inner);
                        let rows = |array: usize| Rows {
                            start: arrays[array].wrapping_add(first * element_bytes),
                            stride: (inner * element_bytes) as isize,
                        };
                        routine(&Running { out: rows(2), input: rows(0), initial: arrays[1], rows: length, columns });
                        columns
                    }
                    Method::Vector { routine, element_bytes } => {
                        let (columns, stride) =
                            (scans.len().min(inner - scans.start % inner), (inner * element_bytes) as isize);
                        let from_row = |array: usize, row| Rows {
                            start: arrays[array].wrapping_add((first + row * inner) * element_bytes),
                            stride,
                        };
                        let (whole, initial) = (
                            |rows| Input { rows, repeats: false },
                            Input { rows: Rows { start: arrays[1], stride: 0 }, repeats: true },
                        );
                        for (state, row, rows) in [(initial, 0, 1), (whole(from_row(2, 0)), 1, length - 1)] {
                            routine(&Map {
                                out: from_row(2, row),
                                inputs: [state, whole(from_row(0, row)), state],
                                rows,
                                columns,
                            });
                        }
                        columns
                    }
                }
            };
        }
    }
}
