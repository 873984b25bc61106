//! Factorisations that StableHLO has no op for. Each is a custom call that JAX emits too.
//!
//! They take `F32`, `F64`, `C64` or `C128` matrices in the last two dimensions. The other dimensions are a batch.

use pjrt_core::{ElementType, Shape};

use super::Tensor;
use crate::ir::{Attribute, Attributes, BinaryOp, CustomCall, Direction, Literal, OpKind, Type};

/// A result's element type, and its dimensions after the batch.
type Output<'a> = (ElementType, &'a [usize]);

const INFO: Output = (ElementType::S32, &[]);

impl<'b> Tensor<'b> {
    /// LU with partial pivoting: `L` and `U` in one matrix, the row that each step exchanged with its own, and the
    /// permutation. Row `i` of `L * U` is row `permutation[i]` of `self`. Rows count from 0.
    #[track_caller]
    pub fn lu(self) -> [Self; 3] {
        let [m, n] = self.matrix_dims("lu");
        let outputs: [Output; 3] =
            [(self.element(), &[m, n]), (ElementType::S32, &[m.min(n)]), (ElementType::S32, &[m])];
        let types = self.batch_types("lu", &outputs);
        let call = OpKind::CustomCall(Box::new(CustomCall::new("LuDecomposition")));
        let results = self.builder.emit_many(call, &[self], Vec::new(), &types, types.len());
        [results[0], results[1], results[2]]
    }

    /// QR as LAPACK's `geqrf`: `R` with the reflectors beneath it, and their scales.
    #[track_caller]
    pub fn householder_qr(self) -> [Self; 2] {
        let [m, n] = self.matrix_dims("householder_qr");
        let element = self.element();
        self.lapack("geqrf", &[], &[self], [(element, &[m, n]), (element, &[m.min(n)])])
    }

    /// As [`householder_qr`](Self::householder_qr), with the columns in the order that the third result gives, from 0.
    #[track_caller]
    pub fn pivoted_qr(self) -> [Self; 3] {
        let [m, n] = self.matrix_dims("pivoted_qr");
        let element = self.element();
        let fixed = self.builder.full(ElementType::S32, [self.batch_dims(), vec![n]].concat(), 0.0);
        let outputs: [Output; 3] = [(element, &[m, n]), (ElementType::S32, &[n]), (element, &[m.min(n)])];
        let [packed, columns, scales] = self.lapack("geqp3", &[], &[self, fixed], outputs);
        [packed, scales, columns - 1]
    }

    /// The first columns of `Q`, as many as `self` has, from the results of a QR. It needs no more columns than rows.
    #[track_caller]
    pub fn householder_product(self, scales: Self) -> Self {
        let dims = self.matrix_dims("householder_product");
        let name = if self.element().is_complex() { "ungqr" } else { "orgqr" };
        self.lapack(name, &[], &[self, scales], [(self.element(), &dims)])[0]
    }

    /// `Q * other`, or `other * Q` without `left_side`, from the results of a QR. `adjoint` takes `Qᴴ` instead.
    #[track_caller]
    pub fn apply_reflectors(self, scales: Self, other: Self, left_side: bool, adjoint: bool) -> Self {
        let dims = other.matrix_dims("apply_reflectors");
        let name = if other.element().is_complex() { "unmqr" } else { "ormqr" };
        let settings = [("left", Attribute::Bool(left_side)), ("transpose", Attribute::Bool(adjoint))];
        other.lapack(name, &settings, &[self, scales, other], [(other.element(), &dims)])[0]
    }

    /// The ascending eigenvalues and the eigenvectors, as columns, of the Hermitian matrix that one triangle gives.
    #[track_caller]
    pub fn eigh(self, lower: bool) -> [Self; 2] {
        let n = self.order("eigh");
        let element = self.element();
        let name = if element.is_complex() { "heevd" } else { "syevd" };
        let outputs: [Output; 3] = [(element, &[n, n]), (element.real(), &[n]), INFO];
        let [vectors, values, _] = self.lapack(name, &[letter("mode", b'V'), triangle(lower)], &[self], outputs);
        [values, vectors]
    }

    /// `U`, the descending singular values, and `Vᴴ`. With `full_matrices` both factors are square.
    #[track_caller]
    pub fn svd(self, full_matrices: bool) -> [Self; 3] {
        self.gesdd(if full_matrices { b'A' } else { b'S' })
    }

    /// The descending singular values alone.
    #[track_caller]
    pub fn singular_values(self) -> Self {
        self.gesdd(b'N')[1]
    }

    /// The eigenvalues and the right eigenvectors, as columns, of any square matrix. Both are complex.
    #[track_caller]
    pub fn eig(self) -> [Self; 2] {
        let n = self.order("eig");
        let element = self.element();
        let complex = if element.real() == ElementType::F32 { ElementType::C64 } else { ElementType::C128 };
        let settings = [letter("compute_left", b'N'), letter("compute_right", b'V')];
        let values: Output = (element, &[n]);
        let vectors: Output = (complex, &[n, n]);
        if element.is_complex() {
            let [values, _, right, _] = self.lapack("geev", &settings, &[self], [values, vectors, vectors, INFO]);
            return [values, right];
        }
        let [re, im, _, right, _] = self.lapack("geev", &settings, &[self], [values, values, vectors, vectors, INFO]);
        [re.binary(BinaryOp::Complex, im), right]
    }

    /// `T` and `Z` of `Z * T * Zᴴ`. A real `T` has a 2 × 2 block on its diagonal for each pair of complex eigenvalues.
    #[track_caller]
    pub fn schur(self) -> [Self; 2] {
        let n = self.order("schur");
        let settings = [letter("mode", b'V'), letter("sort", b'N')];
        let values: Output = (self.element(), &[n]);
        let matrix: Output = (self.element(), &[n, n]);
        if self.element().is_complex() {
            let [t, z, ..] = self.lapack("gees", &settings, &[self], [matrix, matrix, values, INFO, INFO]);
            return [t, z];
        }
        let [t, z, ..] = self.lapack("gees", &settings, &[self], [matrix, matrix, values, values, INFO, INFO]);
        [t, z]
    }

    /// LAPACK's `gehrd`: the upper Hessenberg form with the reflectors beneath it, and their scales.
    #[track_caller]
    pub fn hessenberg(self) -> [Self; 2] {
        let n = self.order("hessenberg");
        let settings = [("low", Attribute::Integer(1)), ("high", Attribute::Integer(n as i64))];
        let outputs: [Output; 3] = [(self.element(), &[n, n]), (self.element(), &[n.saturating_sub(1)]), INFO];
        let [packed, scales, _] = self.lapack("gehrd", &settings, &[self], outputs);
        [packed, scales]
    }

    /// LAPACK's `sytrd` of one triangle: the reflectors, the real diagonal and off-diagonal, and the reflectors' scales.
    #[track_caller]
    pub fn tridiagonal(self, lower: bool) -> [Self; 4] {
        let n = self.order("tridiagonal");
        let element = self.element();
        let name = if element.is_complex() { "hetrd" } else { "sytrd" };
        let beside = [n.saturating_sub(1)];
        let outputs: [Output; 5] =
            [(element, &[n, n]), (element.real(), &[n]), (element.real(), &beside), (element, &beside), INFO];
        let [packed, diagonal, off_diagonal, scales, _] = self.lapack(name, &[triangle(lower)], &[self], outputs);
        [packed, diagonal, off_diagonal, scales]
    }

    /// Solves a tridiagonal system whose right-hand sides are the columns of `self`. A singular one gives NaN.
    ///
    /// Each band has an element per row. The first of `below` and the last of `above` are not read.
    #[track_caller]
    pub fn tridiagonal_solve(self, below: Self, diagonal: Self, above: Self) -> Self {
        let dims = self.matrix_dims("tridiagonal_solve");
        let band: Output = (self.element(), &dims[..1]);
        let outputs = [band, band, band, (self.element(), &dims), INFO];
        let [.., x, info] = self.lapack("gtsv", &[], &[below, diagonal, above, self], outputs);
        let batch: Vec<usize> = (0..self.batch_dims().len()).collect();
        info.compare(Direction::Eq, 0).broadcast_in_dim(self.dims(), batch).select(x, f64::NAN)
    }

    #[track_caller]
    fn gesdd(self, mode: u8) -> [Self; 3] {
        let [m, n] = self.matrix_dims("svd");
        let element = self.element();
        let [u, vh] = if mode == b'A' { [[m, m], [n, n]] } else { [[m, m.min(n)], [m.min(n), n]] };
        let outputs: [Output; 5] =
            [(element, &[m, n]), (element.real(), &[m.min(n)]), (element, &u), (element, &vh), INFO];
        let [_, values, u, vh, _] = self.lapack("gesdd", &[letter("mode", mode)], &[self], outputs);
        [u, values, vh]
    }

    /// Calls the routine for this tensor's element type and batch.
    #[track_caller]
    fn lapack<const N: usize>(
        self,
        routine: &str,
        settings: &[(&str, Attribute)],
        operands: &[Self],
        outputs: [Output; N],
    ) -> [Self; N] {
        let types = self.batch_types(routine, &outputs);
        let matrix_rank = self.dims().len();
        let layout = |value: &Type| {
            let rank = value.shape().map_or(0, Shape::rank);
            let mut minor_to_major: Vec<_> = (0..rank as i64).rev().collect();
            if rank == matrix_rank && rank >= 2 {
                minor_to_major.swap(0, 1);
            }
            Attribute::Dense(Literal::from_elements(&minor_to_major, [rank]).expect("an element per dimension"))
        };
        let operand_layouts = operands.iter().map(|operand| layout(&operand.value_type())).collect();
        let settings = settings.iter().map(|(name, value)| (name.to_string(), value.clone())).collect();
        let prefix = lapack_prefix(self.element()).unwrap_or_default();
        let mut call = CustomCall::new(format!("lapack_{prefix}{routine}_ffi"));
        call.attributes.0.extend([
            ("mhlo.backend_config".to_owned(), Attribute::Dictionary(Attributes(settings))),
            ("operand_layouts".to_owned(), Attribute::Array(operand_layouts)),
            ("result_layouts".to_owned(), Attribute::Array(types.iter().map(layout).collect())),
        ]);
        let results = self.builder.emit_many(OpKind::CustomCall(Box::new(call)), operands, Vec::new(), &types, N);
        std::array::from_fn(|i| results[i])
    }

    #[track_caller]
    fn batch_types(self, op: &str, outputs: &[Output]) -> Vec<Type> {
        let mut types = Vec::new();
        for &(element, dims) in outputs {
            types.push(self.builder.tensor_type(op, element, &[&self.batch_dims(), dims].concat()));
        }
        types
    }

    fn batch_dims(self) -> Vec<usize> {
        let mut dims = self.dims();
        dims.truncate(dims.len().saturating_sub(2));
        dims
    }

    /// The rows and columns. After a mistake they are zero.
    #[track_caller]
    fn matrix_dims(self, op: &str) -> [usize; 2] {
        match self.dims()[..] {
            [.., rows, columns] if lapack_prefix(self.element()).is_some() => [rows, columns],
            _ => {
                let _ = self.builder.fail(op, &[self], "expected matrices of f32, f64 or their complex types");
                [0, 0]
            }
        }
    }

    #[track_caller]
    fn order(self, op: &str) -> usize {
        let [rows, columns] = self.matrix_dims(op);
        if rows != columns {
            let _ = self.builder.fail(op, &[self], "expected square matrices");
        }
        rows
    }
}

fn lapack_prefix(element: ElementType) -> Option<&'static str> {
    match element {
        ElementType::F32 => Some("s"),
        ElementType::F64 => Some("d"),
        ElementType::C64 => Some("c"),
        ElementType::C128 => Some("z"),
        _ => None,
    }
}

fn letter(name: &str, code: u8) -> (&str, Attribute) {
    (name, Attribute::Integer(code.into()))
}

fn triangle(lower: bool) -> (&'static str, Attribute) {
    letter("uplo", if lower { b'L' } else { b'U' })
}
