//! Runs a matmul's epilogue on a box of sums while they are in the cache, and stores the results.
//!
//! The epilogue becomes an ordinary kernel over one box, which any engine runs. That kernel finds its arrays in a table
//! of its own, so it serves every box of its size, in every matmul of the program that has the same epilogue.

use std::ops::Range;
use std::sync::Arc;

use pjrt_compiler::plan::{Access, Expr, ExprId, ExprKind, Index, Kernel, Matmul, MatmulAxis, Store};
use pjrt_core::Result;
use pjrt_simd::Entry;
use pjrt_simd::matrix::{Kernels, Pack};
use smallvec::SmallVec;

use super::cut::Cut;
use crate::choice;
use crate::compiler::Compiler;
use crate::leaf::Leaf;
use crate::memory::{Context, Location};

/// The positions in a box kernel's table. The epilogue's inputs follow.
const SUMS: usize = 0;
const OUT: usize = 1;
/// A transposed box has rows of a multiple of this many elements.
pub const STRIP: usize = 8;

/// An axis with its stride in the sums, in `out` and in each input.
#[derive(Clone)]
struct Axis {
    extent: usize,
    strides: SmallVec<[i64; 8]>,
}

/// Joins neighbours that every array runs through as one.
fn merged(axes: impl IntoIterator<Item = Axis>) -> Vec<Axis> {
    let mut merged = Vec::<Axis>::new();
    for axis in axes {
        match merged.last_mut() {
            Some(last) if last.strides.iter().zip(&axis.strides).all(|(&a, &b)| a == b * axis.extent as i64) => {
                *last = Axis { extent: last.extent * axis.extent, ..axis };
            }
            _ => merged.push(axis),
        }
    }
    merged
}

/// The axes of a matmul's result as its epilogue sees them, each group in the order of the matmul's own.
pub struct ResultAxes {
    batch: Vec<Axis>,
    rows: Vec<Axis>,
    columns: Vec<Axis>,
}

impl ResultAxes {
    /// `swap` exchanges the rows and the columns. The rows are in the order of the result, or else `as_in_lhs`.
    pub fn new(matmul: &Matmul, swap: bool, as_in_lhs: bool) -> Self {
        let group = |axes: &[MatmulAxis], before: usize, as_in_operand: bool| {
            let mut sorted = Vec::from_iter(axes.iter().enumerate());
            sorted.sort_by_key(|(_, axis)| {
                std::cmp::Reverse(if as_in_operand { axis.lhs + axis.rhs } else { axis.out }.abs())
            });
            let mut own = Vec::new();
            for (position, axis) in sorted {
                let in_inputs = matmul.epilogue_inputs().iter().map(|input| input.strides[before + position]);
                own.push(Axis { extent: axis.extent, strides: [0, axis.out].into_iter().chain(in_inputs).collect() });
            }
            merged(own)
        };
        let batch = group(&matmul.batch, 0, false);
        let m = group(&matmul.m, matmul.batch.len(), as_in_lhs && !swap);
        let n = group(&matmul.n, matmul.batch.len() + matmul.m.len(), as_in_lhs && swap);
        if swap { Self { batch, rows: n, columns: m } } else { Self { batch, rows: m, columns: n } }
    }

    pub fn row_extents(&self) -> Vec<usize> {
        self.rows.iter().map(|axis| axis.extent).collect()
    }

    pub fn column_extents(&self) -> Vec<usize> {
        self.columns.iter().map(|axis| axis.extent).collect()
    }

    /// Whether neighbours in `out` are in different rows, so that the sums are transposed first.
    pub fn transposes(&self) -> bool {
        let minor = |axes: &[Axis]| axes.last().map_or(i64::MAX, |axis| axis.strides[OUT].abs());
        minor(&self.rows) < minor(&self.columns)
    }
}

/// The axes of a box of `length` elements, whose sums are `step` apart.
fn box_axes(axes: &[Axis], mut length: usize, mut step: usize) -> Vec<Axis> {
    let mut inside = Vec::new();
    for axis in axes.iter().rev() {
        let mut axis = Axis { extent: axis.extent.min(length), ..axis.clone() };
        axis.strides[SUMS] = step as i64;
        length /= axis.extent;
        step *= axis.extent;
        if axis.extent > 1 {
            inside.insert(0, axis);
        }
    }
    inside
}

struct Array {
    start: Location,
    element_bytes: isize,
}

struct BoxKernel {
    rows: usize,
    columns: usize,
    leaf: Arc<dyn Leaf>,
}

struct Transposition<E> {
    pack: Entry<Pack<E>>,
    /// The offsets in the sums of a box's rows, and of its columns.
    rows: Vec<isize>,
    columns: Vec<isize>,
}

pub struct Epilogue<E> {
    axes: ResultAxes,
    /// `out`, then the inputs.
    arrays: Vec<Array>,
    kernels: Vec<BoxKernel>,
    transposition: Option<Transposition<E>>,
    /// The elements from one row of sums to the next. A row has room for whole vectors.
    pub stride: usize,
}

impl<E> Epilogue<E> {
    /// For the boxes that the units of `cuts` make: those of the rows, then those of the columns. A matmul without an
    /// epilogue gets one that stores its sums.
    pub fn new(
        matmul: &Matmul,
        axes: ResultAxes,
        cuts: [Cut; 2],
        routines: &Kernels<E>,
        compiler: &mut Compiler,
    ) -> Result<Self> {
        let [rows, columns] = cuts;
        // Rows that are a power of two apart would meet in few sets of the cache.
        let vector = routines.lanes.max(STRIP);
        let stride = (columns.size.div_ceil(vector) | 1) * vector;
        let transposition = axes.transposes().then(|| Transposition {
            pack: routines.pack,
            rows: (0..rows.size).map(|row| (row * stride) as isize).collect(),
            columns: (0..columns.size as isize).collect(),
        });

        let mut kernels = Vec::new();
        for rows in rows.lengths() {
            for columns in columns.lengths() {
                let inside = if transposition.is_some() {
                    [box_axes(&axes.columns, columns, rows.next_multiple_of(STRIP)), box_axes(&axes.rows, rows, 1)]
                } else {
                    [box_axes(&axes.rows, rows, stride), box_axes(&axes.columns, columns, 1)]
                };
                let leaf = choice::kernel_within_task(kernel(matmul, &merged(inside.concat())), compiler)?;
                kernels.push(BoxKernel { rows, columns, leaf });
            }
        }

        let inputs = matmul.epilogue_inputs().iter().map(|input| (input.array, input.offset));
        let mut arrays = Vec::new();
        for (array, offset) in [(matmul.out, matmul.out_offset)].into_iter().chain(inputs) {
            let mut start = compiler.location(array.buffer);
            start.offset += offset * array.scalar.bytes();
            arrays.push(Array { start, element_bytes: array.scalar.bytes() as isize });
        }
        Ok(Self { axes, arrays, kernels, transposition, stride })
    }

    /// The address of an element of `out`.
    pub fn result_at(&self, context: &Context, element: isize) -> *const u8 {
        let out = &self.arrays[0];
        context.address::<u8>(out.start).wrapping_offset(element * out.element_bytes)
    }

    /// The bytes of an element of `out`.
    pub fn result_bytes(&self) -> isize {
        self.arrays[0].element_bytes
    }

    /// The elements of working memory that [`run`](Self::run) needs.
    pub fn spare_elements(&self) -> usize {
        self.transposition.as_ref().map_or(0, |all| all.rows.len().next_multiple_of(STRIP) * all.columns.len())
    }

    /// # Safety
    /// The ranges are units of the cuts, `sums` has them for that `matrix` of the batch, and nothing else uses their part
    /// of the result. `spare` has room for [`spare_elements`](Self::spare_elements).
    pub unsafe fn run(
        &self,
        context: &Context,
        matrix: usize,
        [rows, columns]: [Range<usize>; 2],
        mut sums: *mut E,
        spare: *mut E,
    ) -> Result<()> {
        if let Some(all) = &self.transposition {
            let transposed = Pack {
                out: spare,
                width: rows.len().next_multiple_of(STRIP),
                from: sums,
                row_offsets: &all.columns[..columns.len()],
                column_offsets: &all.rows[..rows.len()],
            };
            // SAFETY: the caller passes the sums, and room for their copy.
            unsafe { (all.pack)(&transposed) };
            sums = spare;
        }

        let mut table = SmallVec::<[*mut u8; 16]>::from_slice(&[sums.cast()]);
        table.extend(self.arrays.iter().map(|array| context.address::<u8>(array.start)));
        let ResultAxes { batch, rows: row_axes, columns: column_axes } = &self.axes;
        for (axes, mut index) in [(batch, matrix), (row_axes, rows.start), (column_axes, columns.start)] {
            for axis in axes.iter().rev() {
                let position = (index % axis.extent) as isize;
                index /= axis.extent;
                for ((address, array), &stride) in table[OUT..].iter_mut().zip(&self.arrays).zip(&axis.strides[OUT..]) {
                    *address = address.wrapping_offset(position * stride as isize * array.element_bytes);
                }
            }
        }
        let fits = |kernel: &&BoxKernel| kernel.rows == rows.len() && kernel.columns == columns.len();
        let kernel = self.kernels.iter().find(fits).expect("each size of box has its kernel");
        // SAFETY: the table has the box's first element in each array, and the kernel stays inside the box.
        unsafe { kernel.leaf.run(&Context { bases: &table, timer: None, ..*context }) }
    }
}

fn kernel(matmul: &Matmul, axes: &[Axis]) -> Kernel {
    let extents = axes.iter().map(|axis| axis.extent).collect();
    let mut kernel = Kernel { extents, outer: axes.len(), ..Kernel::default() };
    let access = |position: usize| Access {
        buffer: Location::table_entry(position),
        index: Index { strides: axes.iter().map(|axis| axis.strides[position]).collect(), ..Index::default() },
    };
    let mut add = |kind: ExprKind, scalar| {
        let axes = kernel.axes_of_expr(&kind);
        kernel.exprs.push(Expr { kind, scalar, axes });
    };
    let mut value = ExprId(0);
    if let Some(epilogue) = &matmul.epilogue {
        for expr in &epilogue.function.exprs {
            let kind = match expr.kind {
                ExprKind::Parameter(0) => ExprKind::Load(access(SUMS)),
                // An engine must see that the store overwrites this load.
                ExprKind::Parameter(number) if epilogue.inputs[number - 1].array.buffer == matmul.out.buffer => {
                    ExprKind::Load(access(OUT))
                }
                ExprKind::Parameter(number) => ExprKind::Load(access(OUT + number)),
                _ => expr.kind.clone(),
            };
            add(kind, expr.scalar);
        }
        value = epilogue.function.results[0];
    } else {
        add(ExprKind::Load(access(SUMS)), matmul.out.scalar);
    }
    kernel.stores.push(Store { access: access(OUT), value });
    kernel
}
