//! Column-major matrix products, as cuBLAS defines them. TF32 is used whenever it is allowed.

use std::ffi::c_void;

use cudarc::cublas::sys::{cublasComputeType_t as Compute, cublasStatus_t as Code, cudaDataType as Type};
use half::{bf16, f16};

use crate::driver::{Job, Operand};
use crate::{Status, control};

const F16: u32 = Type::CUDA_R_16F as u32;
const BF16: u32 = Type::CUDA_R_16BF as u32;
const F32: u32 = Type::CUDA_R_32F as u32;
const F64: u32 = Type::CUDA_R_64F as u32;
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
            F32 => 4,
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
            if self.compute == IN_F64 { scale.cast::<f64>().read() } else { scale.cast::<f32>().read().into() }
        });
        require!(scales == [1.0, 0.0], "only alpha = 1 and beta = 0 are modelled, not {scales:?}");
    }

    pub fn job(self, workspace: Operand) -> Status<Job, Code> {
        let Self { a, b, c, batch, .. } = self;
        let is_supported = matches!(
            (self.compute, a.element, c.element),
            (IN_F32, F16 | BF16 | F32, F32)
                | (IN_TF32, F32, F32)
                | (IN_F64, F64, F64)
                | (IN_F32, F16, F16)
                | (IN_F32, BF16, BF16)
        );
        if !is_supported || a.element != b.element {
            return Err(Code::CUBLAS_STATUS_NOT_SUPPORTED);
        }
        if a.shape().1 != b.shape().0 || c.shape() != (a.shape().0, b.shape().1) {
            return Err(Code::CUBLAS_STATUS_INVALID_VALUE);
        }
        require!(
            batch == 1 || (batch > 1 && c.stride >= c.span()),
            "the results of a batch overlap, or there are none"
        );
        let is_countable = [a, b, c].iter().all(|matrix| matrix.rows * matrix.columns <= i32::MAX as usize);
        if batch > LARGEST_BATCH || !is_countable {
            return Err(Code::CUBLAS_STATUS_NOT_SUPPORTED);
        }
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
