//! Products of a matrix in compressed sparse row form with a dense one. A task takes a range of rows.

use std::marker::PhantomData;
use std::num::Wrapping;
use std::ops::{Add, Mul};
use std::slice;

use pjrt_compiler::plan::{LibraryCall, Scalar, SparseMatmul};
use pjrt_core::Result;

use crate::compiler::Compiler;
use crate::leaf::Leaf;
use crate::memory::{Context, Location};

/// What finding an entry's row of the dense matrix costs, beside the arithmetic.
const CYCLES_PER_ENTRY: f64 = 3.0;
/// So many sums of one row stay in registers while its entries are visited.
const BLOCK: usize = 16;
/// The block for the columns that are left over.
const SMALL_BLOCK: usize = 4;

trait Number: Copy + Default + Add<Output = Self> + Mul<Output = Self> + Send + Sync + 'static {}
impl<T: Copy + Default + Add<Output = T> + Mul<Output = T> + Send + Sync + 'static> Number for T {}

trait Index: Copy + TryInto<usize> + Send + Sync + 'static {}
impl Index for i32 {}
impl Index for i64 {}

pub fn compile(op: &SparseMatmul, call: &LibraryCall, compiler: &Compiler) -> Box<dyn Leaf> {
    match op.scalar {
        Scalar::F32 => of_type::<f32>(op, call, compiler),
        Scalar::F64 => of_type::<f64>(op, call, compiler),
        Scalar::I32 => of_type::<Wrapping<i32>>(op, call, compiler),
        _ => of_type::<Wrapping<i64>>(op, call, compiler),
    }
}

fn of_type<E: Number>(op: &SparseMatmul, call: &LibraryCall, compiler: &Compiler) -> Box<dyn Leaf> {
    match op.index {
        Scalar::I32 => Box::new(Multiplying::<E, i32>::new(op, call, compiler)),
        _ => Box::new(Multiplying::<E, i64>::new(op, call, compiler)),
    }
}

struct Multiplying<E, I> {
    op: SparseMatmul,
    inputs: [Location; 4],
    output: Location,
    tasks: usize,
    types: PhantomData<(E, I)>,
}

impl<E, I> Multiplying<E, I> {
    fn new(op: &SparseMatmul, call: &LibraryCall, compiler: &Compiler) -> Self {
        let cycles = op.entries as f64 * (CYCLES_PER_ENTRY + op.columns as f64 / SMALL_BLOCK as f64);
        Self {
            op: *op,
            inputs: std::array::from_fn(|i| compiler.location(call.inputs[i])),
            output: compiler.location(call.outputs[0]),
            tasks: compiler.tasks(op.rows, cycles),
            types: PhantomData,
        }
    }
}

impl<E: Number, I: Index> Leaf for Multiplying<E, I> {
    unsafe fn run(&self, context: &Context) -> Result<()> {
        let op = &self.op;
        context.split(op.rows, self.tasks, |rows| {
            // SAFETY: the plan's inputs have the types and sizes that the op describes, and nothing writes them.
            let (entries, offsets, indices, dense) = unsafe {
                (
                    slice::from_raw_parts(context.address::<E>(self.inputs[0]), op.entries),
                    slice::from_raw_parts(context.address::<I>(self.inputs[1]), op.rows + 1),
                    slice::from_raw_parts(context.address::<I>(self.inputs[2]), op.entries),
                    slice::from_raw_parts(context.address::<E>(self.inputs[3]), op.depth * op.columns),
                )
            };
            let offset = |row: usize| offsets[row].try_into().unwrap_or(0).min(op.entries);
            let output = context.address::<E>(self.output);
            for number in rows {
                let range = offset(number)..offset(number + 1).max(offset(number));
                let row = Row { entries: &entries[range.clone()], indices: &indices[range], dense, op };
                // SAFETY: the output has `op.columns` elements in this row, which no other task has.
                unsafe { row.multiply(output.add(number * op.columns)) };
            }
            Ok(())
        })
    }
}

/// One row of the sparse matrix, with the matrix that it multiplies.
struct Row<'a, E, I> {
    entries: &'a [E],
    indices: &'a [I],
    dense: &'a [E],
    op: &'a SparseMatmul,
}

impl<E: Number, I: Index> Row<'_, E, I> {
    /// # Safety
    /// `output` is valid for writing one element for each column of the dense matrix.
    unsafe fn multiply(&self, output: *mut E) {
        let mut column = 0;
        while column < self.op.columns {
            // SAFETY: each block ends within the row.
            column += unsafe {
                match self.op.columns - column {
                    BLOCK.. => self.write_block::<BLOCK>(column, output),
                    SMALL_BLOCK.. => self.write_block::<SMALL_BLOCK>(column, output),
                    _ => self.write_block::<1>(column, output),
                }
            };
        }
    }

    /// Writes the `N` sums from column `first` on, and gives `N`.
    ///
    /// # Safety
    /// `output` is valid for writing those columns.
    unsafe fn write_block<const N: usize>(&self, first: usize, output: *mut E) -> usize {
        let mut sums = [E::default(); N];
        for (position, &entry) in self.entries.iter().enumerate() {
            let index = self.indices[position].try_into().unwrap_or(usize::MAX);
            if index >= self.op.depth {
                continue;
            }
            let factors = &self.dense[index * self.op.columns + first..][..N];
            for column in 0..N {
                sums[column] = sums[column] + entry * factors[column];
            }
        }
        // SAFETY: the caller's promise.
        unsafe { output.add(first).cast::<[E; N]>().write(sums) };
        N
    }
}
