//! Column-major matrix products, as cuBLAS defines them. TF32 is used whenever it is allowed.

use std::ffi::c_void;

use cudarc::cublas::sys::{cublasComputeType_t as Compute, cublasStatus_t as Code, cudaDataType as Type};
use half::{bf16, f16};

use crate::driver::{Job, Operand, machine};
use crate::{Status, control};

const F16: u32 = Type::CUDA_R_16F as u32;
const BF16: u32 = Type::CUDA_R_16BF as u32;
const F32: u32 = Type::CUDA_R_32F as u32;
const F64: u32 = Type::CUDA_R_64F as u32;
const I8: u32 = Type::CUDA_R_8I as u32;
const I32: u32 = Type::CUDA_R_32I as u32;
const IN_I32: u32 = Compute::CUBLAS_COMPUTE_32I as u32;
const IN_F32: u32 = Compute::CUBLAS_COMPUTE_32F as u32;
const IN_TF32: u32 = Compute::CUBLAS_COMPUTE_32F_FAST_TF32 as u32;
const IN_F64: u32 = Compute::CUBLAS_COMPUTE_64F as u32;
/// Some releases refuse more.
const LARGEST_BATCH: usize = 65535;

/// A batch of matrices as they are stored.
#[derive(Clone, Copy)]
pub struct Matrix {
    address: u64,
    element: u32,
    rows: usize,
    columns: usize,
    leading: usize,
    stride: usize,
    is_transposed: bool,
}

impl Matrix {
    /// `sizes` are the stored rows, the stored columns and the leading dimension.
    pub fn new(address: u64, element: u32, sizes: [i64; 3], stride: i64, is_transposed: bool) -> Status<Self, Code> {
        if sizes.iter().any(|&size| size < 0) || sizes[2] < sizes[0].max(1) {
            return Err(Code::CUBLAS_STATUS_INVALID_VALUE);
        }
        require!(
            !sizes.contains(&0) && stride >= 0,
            "what cuBLAS does with empty sizes or negative strides is unknown"
        );
        let [rows, columns, leading] = sizes.map(|size| size as usize);
        let matrix = Self { address, element, rows, columns, leading, stride: stride as usize, is_transposed };
        require!(address.is_multiple_of(matrix.element_bytes() as u64), "a matrix is misaligned");
        Ok(matrix)
    }

    fn element_bytes(&self) -> usize {
        match self.element {
            F64 => 8,
            F32 | I32 => 4,
            I8 => 1,
            _ => 2,
        }
    }

    /// From the first element of one matrix to its last.
    fn span(&self) -> usize {
        (self.columns - 1) * self.leading + self.rows
    }

    fn bytes(&self, batch: usize) -> usize {
        ((batch - 1) * self.stride + self.span()) * self.element_bytes()
    }

    /// The rows and columns after the operation.
    fn shape(&self) -> (usize, usize) {
        if self.is_transposed { (self.columns, self.rows) } else { (self.rows, self.columns) }
    }

    /// The strides of those rows and columns.
    fn steps(&self) -> (isize, isize) {
        if self.is_transposed { (self.leading as isize, 1) } else { (1, self.leading as isize) }
    }

    /// The matrix at `start` as `f32`, unless it can be used where it is.
    ///
    /// # Safety
    /// `start` is the host's pointer to one matrix.
    unsafe fn converted(&self, start: usize, compute: u32) -> Option<Vec<f32>> {
        let tf32 =
            |number: f32| if number.is_nan() { number } else { f32::from_bits((number.to_bits() + 0x1000) & !0x1fff) };
        // SAFETY: the caller's promise.
        let element = |index| unsafe {
            match self.element {
                F16 => (start as *const f16).add(index).read().to_f32(),
                BF16 => (start as *const bf16).add(index).read().to_f32(),
                _ => tf32((start as *const f32).add(index).read()),
            }
        };
        (self.element_bytes() == 2 || compute == IN_TF32).then(|| (0..self.span()).map(element).collect())
    }
}

/// `c = op(a) op(b)`.
pub struct Gemm {
    pub a: Matrix,
    pub b: Matrix,
    pub c: Matrix,
    pub batch: usize,
    pub compute: u32,
}

impl Gemm {
    /// # Safety
    /// Both point to a number of the compute type.
    pub unsafe fn check_scales(&self, alpha: *const c_void, beta: *const c_void) {
        // SAFETY: the caller's promise.
        let scales = [alpha, beta].map(|scale| unsafe {
            match self.compute {
                IN_F64 => scale.cast::<f64>().read(),
                IN_I32 => scale.cast::<i32>().read().into(),
                _ => scale.cast::<f32>().read().into(),
            }
        });
        require!(scales == [1.0, 0.0], "only alpha = 1 and beta = 0 are modelled, not {scales:?}");
    }

    fn check(&self) -> Status<(), Code> {
        let Self { a, b, c, batch, .. } = *self;
        let is_supported = matches!(
            (self.compute, a.element, c.element),
            (IN_F32, F16 | BF16 | F32, F32)
                | (IN_TF32, F32, F32)
                | (IN_F64, F64, F64)
                | (IN_F32, F16, F16)
                | (IN_F32, BF16, BF16)
                | (IN_I32, I8, I32)
        );
        if !is_supported || a.element != b.element {
            return Err(Code::CUBLAS_STATUS_NOT_SUPPORTED);
        }
        if a.shape().1 != b.shape().0 || c.shape() != (a.shape().0, b.shape().1) {
            return Err(Code::CUBLAS_STATUS_INVALID_VALUE);
        }
        let is_countable = [a, b, c].iter().all(|matrix| matrix.rows * matrix.columns <= i32::MAX as usize);
        if batch > LARGEST_BATCH || !is_countable {
            return Err(Code::CUBLAS_STATUS_NOT_SUPPORTED);
        }
        // The form that NVIDIA promises for bytes.
        let is_aligned =
            |matrix: &Matrix| (matrix.address as usize | matrix.leading | matrix.stride).is_multiple_of(16);
        if a.element == I8
            && !(a.is_transposed && !b.is_transposed && is_aligned(&a) && is_aligned(&b) && c.rows.is_multiple_of(4))
        {
            return Err(Code::CUBLAS_STATUS_NOT_SUPPORTED);
        }
        if self.compute == IN_TF32 || a.element_bytes() == 2 {
            let has_odd_rows =
                [a, b, c].iter().any(|matrix| !(matrix.leading * matrix.element_bytes()).is_multiple_of(16));
            control::update("products with odd rows", |count| count + u64::from(has_odd_rows));
        }
        Ok(())
    }

    /// For matrices whose addresses are those of their tables.
    pub fn job_with_tables(self, workspace: Operand) -> Status<Job, Code> {
        self.check()?;
        let matrices = [self.c, self.a, self.b];
        let mut operands = matrices.map(|matrix| Operand::read(matrix.address, self.batch * size_of::<u64>())).to_vec();
        operands.push(workspace);
        Ok(Job::new("a product", operands, move |tables| {
            control::count("products run");
            for index in 0..self.batch {
                let mut pointers = Vec::new();
                let mut kept = Vec::new();
                for (matrix, &table) in matrices.iter().zip(tables) {
                    // SAFETY: the table was checked, and is kept mapped.
                    let address = unsafe { (table as *const u64).add(index).read() };
                    require!(address.is_multiple_of(16), "cuBLAS assumes that the addresses in a table are aligned");
                    let (pointer, pages) = machine()?.memory.reach(address, matrix.bytes(1));
                    pointers.push(pointer);
                    kept.push(pages);
                }
                // SAFETY: the ranges were checked, and are kept mapped.
                unsafe { self.multiply(&pointers, 0) };
            }
            Ok(())
        }))
    }

    pub fn job(self, workspace: Operand) -> Status<Job, Code> {
        self.check()?;
        let Self { a, b, c, batch, .. } = self;
        require!(
            batch == 1 || (batch > 1 && c.stride >= c.span()),
            "the results of a batch overlap, or there are none"
        );
        let mut operands = vec![Operand::written(c.address, c.bytes(batch))];
        operands.extend([a, b].map(|matrix| Operand::read(matrix.address, matrix.bytes(batch))));
        let range = |operand: &Operand| (operand.address, operand.address + operand.bytes.unwrap_or(0) as u64);
        let (start, end) = range(&operands[0]);
        let is_apart = operands[1..].iter().map(range).all(|other| other.1 <= start || end <= other.0);
        require!(is_apart, "a product's result overlaps an operand");
        operands.push(workspace);
        Ok(Job::new("a product", operands, move |pointers| {
            control::count("products run");
            // SAFETY: the ranges were checked, and are kept mapped.
            (0..batch).for_each(|index| unsafe { self.multiply(pointers, index) });
            Ok(())
        }))
    }

    /// # Safety
    /// `pointers` are the host's pointers to `c`, `a` and `b`.
    unsafe fn multiply(&self, pointers: &[usize], index: usize) {
        let start =
            |matrix: &Matrix, operand: usize| pointers[operand] + index * matrix.stride * matrix.element_bytes();
        let (c, a, b) = (start(&self.c, 0), start(&self.a, 1), start(&self.b, 2));
        let ((m, k), n) = (self.a.shape(), self.c.columns);
        let ((a_down, a_across), (b_down, b_across), across) = (self.a.steps(), self.b.steps(), self.c.steps().1);
        // SAFETY: the caller's promise; a converted matrix has the layout of its original.
        unsafe {
            if self.compute == IN_F64 {
                let (a, b, c) = (a as *const f64, b as *const f64, c as *mut f64);
                return matrixmultiply::dgemm(m, k, n, 1., a, a_down, a_across, b, b_down, b_across, 0., c, 1, across);
            }
            if self.compute == IN_I32 {
                let line = |start: usize, leading: usize, index: usize| {
                    std::slice::from_raw_parts((start as *const i8).add(index * leading), k)
                };
                for (row, column) in (0..n).flat_map(|column| (0..m).map(move |row| (row, column))) {
                    let pairs = line(a, self.a.leading, row).iter().zip(line(b, self.b.leading, column));
                    let sum = pairs.fold(0i32, |sum, (&a, &b)| sum.saturating_add(i32::from(a) * i32::from(b)));
                    *(c as *mut i32).add(column * self.c.leading + row) = sum;
                }
                return;
            }
            let converted = [self.a.converted(a, self.compute), self.b.converted(b, self.compute)];
            let pointer = |which: usize, own| converted[which].as_ref().map_or(own as *const f32, Vec::as_ptr);
            let (a, b, mut sums) = (pointer(0, a), pointer(1, b), vec![0f32; m * n]);
            matrixmultiply::sgemm(
                m,
                k,
                n,
                1.,
                a,
                a_down,
                a_across,
                b,
                b_down,
                b_across,
                0.,
                sums.as_mut_ptr(),
                1,
                m as isize,
            );
            for (column, sums) in sums.chunks(m).enumerate() {
                for (row, &sum) in sums.iter().enumerate() {
                    let at = column * self.c.leading + row;
                    match self.c.element {
                        F16 => *(c as *mut f16).add(at) = f16::from_f32(sum),
                        BF16 => *(c as *mut bf16).add(at) = bf16::from_f32(sum),
                        _ => *(c as *mut f32).add(at) = sum,
                    }
                }
            }
        }
    }
}
