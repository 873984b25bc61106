//! Dense linear algebra, by `pjrt-linalg`. The threads share out a batch, or else work together on each large matrix.

use std::marker::PhantomData;

use pjrt_compiler::plan::{BufferId, LibraryCall, Linalg, Routine, Scalar, Slot, SvdVectors};
use pjrt_core::{Error, Result};
use pjrt_linalg::{Complex, Diagonal, Lapack, Precision, Side, SingularVectors, Threads, Transpose, Triangle};
use pjrt_simd::Isa;

use crate::compiler::Compiler;
use crate::leaf::Leaf;
use crate::memory::{Context, Location};

/// Up to this order the expansion is faster: it is vectorised across a batch, and joins a tiny loop's scalar function.
const LARGEST_FUSED: usize = 4;
/// The same, for Cholesky and triangular solves in a batch of at least [`LARGE_BATCH`].
const LARGEST_FUSED_IN_A_BATCH: usize = 8;
const LARGE_BATCH: usize = 64;

/// A rough cost in cycles: to start on a problem, for each element of it, and for each operation.
const START_CYCLES: f64 = 200.0;
const ELEMENT_CYCLES: f64 = 4.0;
const OPERATION_CYCLES: f64 = 0.25;
/// The cycles of a problem that keeps several threads busy by itself.
const SHARED_CYCLES: f64 = 4e6;

pub fn takes(op: &Linalg) -> bool {
    let largest_fused = if op.batch >= LARGE_BATCH { LARGEST_FUSED_IN_A_BATCH } else { LARGEST_FUSED };
    match op.routine {
        Routine::Cholesky { .. } | Routine::TriangularSolve(_) => op.order() > largest_fused,
        Routine::Lu | Routine::Qr | Routine::FormQ { .. } => op.rows.max(op.columns) > LARGEST_FUSED,
        Routine::Permutation { size } => size > LARGEST_FUSED,
        _ => true,
    }
}

pub fn compile(op: &Linalg, call: &LibraryCall, compiler: &Compiler) -> Box<dyn Leaf> {
    match (op.scalar, op.is_complex) {
        (Scalar::F32, false) => Box::new(Batch::<f32>::new(op, call, compiler)),
        (Scalar::F32, true) => Box::new(Batch::<Complex<f32>>::new(op, call, compiler)),
        (_, false) => Box::new(Batch::<f64>::new(op, call, compiler)),
        (_, true) => Box::new(Batch::<Complex<f64>>::new(op, call, compiler)),
    }
}

struct Batch<T> {
    op: Linalg,
    operands: Vec<Array>,
    results: Vec<Array>,
    isa: Isa,
    tasks: usize,
    /// The threads that each problem may use.
    threads: usize,
    element: PhantomData<T>,
}

struct Array {
    /// `None` if it is empty.
    location: Option<Location>,
    bytes_each: usize,
}

impl<T: Precision> Batch<T> {
    fn new(op: &Linalg, call: &LibraryCall, compiler: &Compiler) -> Self {
        let arrays = |slots: Vec<Slot>, buffers: &[BufferId]| {
            let mut locations = buffers.iter().map(|&buffer| compiler.location(buffer));
            let array = |slot: Slot| Array {
                location: if slot.is_empty() { None } else { locations.next() },
                bytes_each: op.array(slot).bytes() / op.batch,
            };
            slots.into_iter().map(array).collect()
        };
        let elements = op.rows as f64 * op.columns as f64;
        let cycles = START_CYCLES + elements * ELEMENT_CYCLES + op.operations_each() * OPERATION_CYCLES;
        let threads = compiler.settings.threads;
        let is_shared = op.batch < threads && cycles >= SHARED_CYCLES;
        let tasks = if is_shared { 1 } else { compiler.tasks(op.batch, op.batch as f64 * cycles) };
        Self {
            op: *op,
            operands: arrays(op.operands(), &call.inputs),
            results: arrays(op.results(), &call.outputs),
            isa: compiler.settings.isa,
            tasks,
            threads: if tasks == 1 { threads } else { 1 },
            element: PhantomData,
        }
    }
}

impl<T: Precision> Leaf for Batch<T> {
    unsafe fn run(&self, context: &Context) -> Result<()> {
        let workers = Workers { context, count: self.threads };
        context.split(self.op.batch, self.tasks, |indices| {
            let lapack = Lapack::<T>::new(self.isa, &workers);
            for index in indices {
                let mut problem = Problem { batch: self, context, index, taken: 0 };
                if let Err(error) = solve(&self.op, &lapack, &mut problem) {
                    context.check_stop()?;
                    return Err(match error {
                        pjrt_linalg::Error::OutOfMemory { .. } => Error::resource_exhausted(error.to_string()),
                        _ => Error::internal(format!("{}: {error}", self.op.routine.name())),
                    });
                }
            }
            Ok(())
        })?;
        // A routine's own tasks are left out once the launch is stopped.
        context.check_stop()
    }
}

/// The pool, as the routines see it.
struct Workers<'a> {
    context: &'a Context<'a>,
    count: usize,
}

impl Threads for Workers<'_> {
    fn count(&self) -> usize {
        self.count
    }

    fn run(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        // The only error is a stop, which the step looks for when it ends.
        let _ = self.context.split(tasks, if self.count == 1 { 1 } else { tasks }, |indices| {
            indices.for_each(task);
            Ok(())
        });
    }

    fn is_stopped(&self) -> bool {
        self.context.check_stop().is_err()
    }
}

/// The memory of one problem. Only [`Leaf::run`] makes one, and only once for each index.
struct Problem<'a, T> {
    batch: &'a Batch<T>,
    context: &'a Context<'a>,
    index: usize,
    /// How many of the results have been handed out.
    taken: usize,
}

impl<'a, T> Problem<'a, T> {
    fn share<E>(&self, array: &Array) -> *mut [E] {
        let start = match array.location {
            Some(location) => self.context.address::<E>(location).wrapping_byte_add(self.index * array.bytes_each),
            None => std::ptr::dangling_mut(),
        };
        std::ptr::slice_from_raw_parts_mut(start, array.bytes_each / size_of::<E>())
    }

    /// `E` is the type of the slot's elements.
    fn operand<E: Copy>(&self, position: usize) -> &'a [E] {
        // SAFETY: the plan's array has a share for each problem, and the step writes to none of its inputs.
        unsafe { &*self.share(&self.batch.operands[position]) }
    }

    /// The next result. `E` is the type of the slot's elements.
    fn result<E: Copy>(&mut self) -> &'a mut [E] {
        let share = self.share(&self.batch.results[self.taken]);
        self.taken += 1;
        // SAFETY: outputs overlap nothing, no other task has this problem, and each result is handed out once.
        unsafe { &mut *share }
    }

    /// The next result, as a copy of an operand for a routine to overwrite.
    fn copy_of<E: Copy>(&mut self, operand: usize) -> &'a mut [E] {
        let result = self.result();
        result.copy_from_slice(self.operand(operand));
        result
    }
}

/// Takes the results in the order in which [`Routine`] lists them.
fn solve<T: Precision>(op: &Linalg, lapack: &Lapack<T>, problem: &mut Problem<T>) -> pjrt_linalg::Result {
    let Linalg { rows: m, columns: n, .. } = *op;
    let triangle = |lower| if lower { Triangle::Lower } else { Triangle::Upper };
    let side = |left| if left { Side::Left } else { Side::Right };
    let info = match op.routine {
        Routine::Cholesky { lower } => lapack.potrf(triangle(lower), n, problem.copy_of(0))?,
        Routine::TriangularSolve(system) => {
            let transpose = match (system.transposes, system.conjugates) {
                (false, _) => Transpose::No,
                (true, false) => Transpose::Yes,
                (true, true) => Transpose::Adjoint,
            };
            let diagonal = if system.unit_diagonal { Diagonal::Unit } else { Diagonal::NonUnit };
            let b = problem.copy_of(1);
            let a = problem.operand(0);
            return lapack.trsm(side(system.left), triangle(system.lower), transpose, diagonal, m, n, a, b);
        }
        Routine::Lu => {
            let a = problem.copy_of(0);
            let pivots = problem.result();
            let info = lapack.getrf(m, n, a, pivots)?;
            permute(pivots, 1, problem.result());
            info
        }
        Routine::Permutation { .. } => {
            permute(problem.operand(0), 0, problem.result());
            return Ok(());
        }
        Routine::Qr => return lapack.geqrf(m, n, problem.copy_of(0), problem.result()),
        Routine::PivotedQr => return lapack.geqp3(m, n, problem.copy_of(0), problem.copy_of(1), problem.result()),
        Routine::FormQ { .. } => return lapack.orgqr(m, n, problem.copy_of(0), problem.operand(1)),
        Routine::ApplyQ { left, adjoint, .. } => {
            let transpose = if adjoint { Transpose::Adjoint } else { Transpose::No };
            let c = problem.copy_of(2);
            return lapack.ormqr(side(left), transpose, m, n, problem.operand(0), problem.operand(1), c);
        }
        Routine::TridiagonalSolve { perturbs } => {
            let below = &mut problem.copy_of(0)[1..];
            let diagonal = problem.copy_of(1);
            let above = &mut problem.copy_of(2)[..m - 1];
            let b = problem.copy_of(3);
            if perturbs {
                lapack.gtsv_perturbed(n, below, diagonal, above, b)?;
                0
            } else {
                lapack.gtsv(n, below, diagonal, above, b)?
            }
        }
        Routine::Eigh { lower } => lapack.syevd(true, triangle(lower), n, problem.copy_of(0), problem.result())?,
        Routine::Svd(vectors) => {
            let vectors = match vectors {
                SvdVectors::None => SingularVectors::None,
                SvdVectors::Thin => SingularVectors::Thin,
                SvdVectors::Full => SingularVectors::Full,
            };
            lapack.gesdd(vectors, m, n, problem.copy_of(0), problem.result(), problem.result(), problem.result())?
        }
        Routine::Eig { left, right } => {
            let a = problem.copy_of(0);
            lapack.geev(n, a, problem.result(), left.then_some(problem.result()), right.then_some(problem.result()))?
        }
        Routine::Schur { vectors } => {
            let a = problem.copy_of(0);
            let z = vectors.then_some(problem.result());
            lapack.gees(n, a, problem.result(), z)?
        }
        Routine::Hessenberg { low, high } => return lapack.gehrd(n, low, high, problem.copy_of(0), problem.result()),
        Routine::Tridiagonal { lower } => {
            let a = problem.copy_of(0);
            return lapack.sytrd(triangle(lower), n, a, problem.result(), problem.result(), problem.result());
        }
    };
    problem.result()[0] = info;
    Ok(())
}

/// The permutation that the row exchanges make, whose rows are counted from `first`.
fn permute(pivots: &[i32], first: i32, permutation: &mut [i32]) {
    for (i, row) in permutation.iter_mut().enumerate() {
        *row = i as i32;
    }
    for (i, &pivot) in pivots.iter().enumerate() {
        if let Ok(other) = usize::try_from(pivot - first)
            && other < permutation.len()
        {
            permutation.swap(i, other);
        }
    }
}
