//! cuBLASLt: descriptors, a heuristic that declines operands which are not aligned to 16 bytes, a bias and a ReLU.

use std::collections::HashMap;
use std::ffi::{c_int, c_void};

use cudarc::cublaslt::sys::{
    self, cublasComputeType_t, cublasLtEpilogue_t as Epilogue, cublasLtHandle_t, cublasLtMatmulAlgo_t,
    cublasLtMatmulDesc_t, cublasLtMatmulDescAttributes_t as Operation, cublasLtMatmulHeuristicResult_t,
    cublasLtMatmulPreference_t, cublasLtMatmulPreferenceAttributes_t as Preference, cublasLtMatrixLayout_t,
    cublasStatus_t as Code, cudaDataType, cudaStream_t,
};

use crate::gemm::{Gemm, Matrix};
use crate::{Status, blas, handle, put};

const ALIGNMENTS: [Preference; 4] = [
    Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
    Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
    Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
    Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
];

const LONGEST_WITHOUT_WORKSPACE: i64 = 128;

struct Layout(u32, [i64; 3]);
/// The compute type, and the attributes that are set.
struct Description(u32, HashMap<Operation, u64>);
type Preferences = HashMap<Preference, u64>;

impl Layout {
    /// The rows and columns as one number, if the matrix is large.
    fn large_shape(&self) -> Option<u64> {
        self.1.iter().any(|&side| side > LONGEST_WITHOUT_WORKSPACE).then_some((self.1[0] << 32 | self.1[1]) as u64)
    }
}

/// The two libraries number their statuses alike, under different types.
fn convert<T>(outcome: Status<T, cudarc::cublas::sys::cublasStatus_t>) -> Status<T, Code> {
    // SAFETY: both enums are made from the same one in `cublas_api.h`.
    outcome.map_err(|code| unsafe { std::mem::transmute(code as u32) })
}

fn boxed<T, Opaque>(value: T) -> *mut Opaque {
    Box::into_raw(Box::new(value)).cast()
}

/// # Safety
/// `boxed` made it of a `T`, and it is not used again.
unsafe fn destroy<T>(descriptor: *mut T) -> Status<(), Code> {
    // SAFETY: the caller's promise.
    drop(unsafe { Box::from_raw(descriptor) });
    Ok(())
}

/// # Safety
/// `value` has `size` bytes.
unsafe fn attribute(value: *const c_void, size: usize, is_long: bool) -> Status<u64, Code> {
    match (size, is_long) {
        // SAFETY: the caller's promise.
        (4, false) => Ok(unsafe { value.cast::<u32>().read() }.into()),
        // SAFETY: the caller's promise.
        (8, true) => Ok(unsafe { value.cast::<u64>().read() }),
        _ => Err(Code::CUBLAS_STATUS_INVALID_VALUE),
    }
}

export! { sys;
    fn cublasLtCreate(out: *mut cublasLtHandle_t) { put(out, handle(convert(blas::create())?)) }
    fn cublasLtDestroy(handle: cublasLtHandle_t) { convert(blas::destroy(handle.addr())) }

    fn cublasLtMatrixLayoutCreate(out: *mut cublasLtMatrixLayout_t, of: cudaDataType, rows: u64, columns: u64, leading: i64) {
        put(out, boxed(Layout(of as u32, [rows as i64, columns as i64, leading])))
    }
    fn cublasLtMatrixLayoutDestroy(layout: cublasLtMatrixLayout_t) { destroy::<Layout>(layout.cast()) }

    fn cublasLtMatmulDescCreate(out: *mut cublasLtMatmulDesc_t, compute: cublasComputeType_t, scale: cudaDataType) {
        require!(scale == cudaDataType::CUDA_R_32F, "only scales of f32 are modelled");
        put(out, boxed(Description(compute as u32, HashMap::new())))
    }
    fn cublasLtMatmulDescDestroy(description: cublasLtMatmulDesc_t) { destroy::<Description>(description.cast()) }
    fn cublasLtMatmulDescSetAttribute(of: cublasLtMatmulDesc_t, which: Operation, value: *const c_void, size: usize) {
        let value = attribute(value, size, which == Operation::CUBLASLT_MATMUL_DESC_BIAS_POINTER)?;
        (*of.cast::<Description>()).1.insert(which, value);
        Ok(())
    }

    fn cublasLtMatmulPreferenceCreate(out: *mut cublasLtMatmulPreference_t) { put(out, boxed(Preferences::new())) }
    fn cublasLtMatmulPreferenceDestroy(of: cublasLtMatmulPreference_t) { destroy::<Preferences>(of.cast()) }
    fn cublasLtMatmulPreferenceSetAttribute(
        of: cublasLtMatmulPreference_t, which: Preference, value: *const c_void, size: usize,
    ) {
        let value = attribute(value, size, which == Preference::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)?;
        (*of.cast::<Preferences>()).insert(which, value);
        Ok(())
    }

    // The algorithm relies on all the alignment that it was promised, and on all the workspace for a large matrix.
    // One that was chosen for a large matrix takes no other.
    fn cublasLtMatmulAlgoGetHeuristic(
        handle: cublasLtHandle_t, _description: cublasLtMatmulDesc_t,
        a: cublasLtMatrixLayout_t, _b: cublasLtMatrixLayout_t, _c: cublasLtMatrixLayout_t, _d: cublasLtMatrixLayout_t,
        preferences: cublasLtMatmulPreference_t, room: c_int, out: *mut cublasLtMatmulHeuristicResult_t, found: *mut c_int,
    ) {
        convert(blas::with_handle(handle.addr(), |_| ()))?;
        let preferences = &*preferences.cast::<Preferences>();
        let alignments = ALIGNMENTS.map(|which| preferences.get(&which).copied().unwrap_or(256));
        if room < 1 || alignments.iter().any(|&alignment| alignment < 16) {
            return put(found, 0);
        }
        let mut result: cublasLtMatmulHeuristicResult_t = std::mem::zeroed();
        result.algo.data[..4].copy_from_slice(&alignments);
        result.algo.data[4] = preferences.get(&Preference::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES).map_or(0, |&bytes| bytes);
        result.algo.data[5] = preferences.get(&Preference::CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK).map_or(u64::MAX, |&mask| mask);
        result.algo.data[6] = (*a.cast::<Layout>()).large_shape().unwrap_or(0);
        put(out, result).and(put(found, 1))
    }

    fn cublasLtMatmul(
        handle: cublasLtHandle_t, description: cublasLtMatmulDesc_t, alpha: *const c_void,
        a: *const c_void, a_layout: cublasLtMatrixLayout_t, b: *const c_void, b_layout: cublasLtMatrixLayout_t,
        beta: *const c_void,
        c: *const c_void, c_layout: cublasLtMatrixLayout_t, d: *mut c_void, d_layout: cublasLtMatrixLayout_t,
        algorithm: *const cublasLtMatmulAlgo_t, workspace: *mut c_void, workspace_bytes: usize, stream: cudaStream_t,
    ) {
        convert(blas::with_handle(handle.addr(), |_| ()))?;
        let (Description(compute, attributes), needs) = (&*description.cast::<Description>(), (*algorithm).data);
        let get = |which| attributes.get(&which).copied().unwrap_or(0);
        let epilogue = get(Operation::CUBLASLT_MATMUL_DESC_EPILOGUE);
        let has = |part: Epilogue| epilogue & part as u64 != 0;
        let is_modelled = epilogue != 0 && epilogue & !(Epilogue::CUBLASLT_EPILOGUE_RELU_BIAS as u64) == 0;
        require!(is_modelled && c == d && c_layout == d_layout, "only a product in place with a bias or a ReLU is modelled");
        let sums_in_full = needs[5] & !(sys::cublasLtReductionScheme_t::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE as u64) == 0;
        let is_wide = (*d_layout.cast::<Layout>()).0 == cudaDataType::CUDA_R_32F as u32;
        require!(sums_in_full || is_wide, "cuBLASLt may add the parts of this sum in 16 bits");
        let is_aligned = [a, b, c, d].iter().zip(needs).all(|(address, need)| (address.addr() as u64).is_multiple_of(need));
        let large_shape = (*a_layout.cast::<Layout>()).large_shape();
        if needs[6] != 0 && large_shape != Some(needs[6]) {
            return Err(Code::CUBLAS_STATUS_NOT_SUPPORTED);
        }
        let is_long = large_shape.is_some();
        require!(is_aligned && (!is_long || workspace_bytes as u64 >= needs[4]), "the heuristic was promised more than the product has");
        let matrix = |address: *const c_void, layout: cublasLtMatrixLayout_t, operation: u64| {
            let Layout(element, sizes) = *layout.cast::<Layout>();
            convert(Matrix::new(address as u64, element, sizes, 0, operation != 0))
        };
        let gemm = Gemm {
            a: matrix(a, a_layout, get(Operation::CUBLASLT_MATMUL_DESC_TRANSA))?,
            b: matrix(b, b_layout, get(Operation::CUBLASLT_MATMUL_DESC_TRANSB))?,
            c: matrix(d, d_layout, 0)?,
            batch: 1,
            compute: *compute,
            bias: has(Epilogue::CUBLASLT_EPILOGUE_BIAS).then(|| get(Operation::CUBLASLT_MATMUL_DESC_BIAS_POINTER)),
            relu: has(Epilogue::CUBLASLT_EPILOGUE_RELU),
        };
        gemm.check_scales(alpha, beta);
        let job = convert(blas::workspace(workspace, workspace_bytes).and_then(|workspace| gemm.job(workspace)))?;
        convert(blas::on_machine(|machine| machine.submit(stream.addr(), job)))
    }
}
