//! Dense linear algebra as a library op, with LAPACK's conventions.

use pjrt_scalar::Scalar;

use super::description::{ArrayType, Description};

/// One routine, run on each problem of a batch.
///
/// Its arrays are those of [`operands`](Self::operands) and [`results`](Self::results), without the empty ones. Each
/// matrix is column-major, and the two parts of a complex number are adjacent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Linalg {
    /// What to compute.
    pub routine: Routine,
    /// `F32` or `F64`.
    pub scalar: Scalar,
    /// Whether the elements have two parts.
    pub is_complex: bool,
    /// The number of problems.
    pub batch: usize,
    /// The rows of the routine's [subject](Routine::subject).
    pub rows: usize,
    /// Its columns.
    pub columns: usize,
}

/// Each has its operands and results. `info` is 0 on success. `scratch` is the routine's copy of an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Routine {
    /// `a → factor, info`. The other triangle of the factor is not specified.
    Cholesky { lower: bool },
    /// `a, b → x`.
    TriangularSolve(TriangularSystem),
    /// `a → factors, pivots from 1, permutation from 0, info`.
    Lu,
    /// `pivots from 0 → permutation`. A pivot that is out of range exchanges nothing.
    Permutation { size: usize },
    /// `a → R and reflectors, scales`.
    Qr,
    /// `a, fixed columns → R and reflectors, columns from 1, scales`.
    PivotedQr,
    /// `reflectors, scales → Q`.
    FormQ { reflectors: usize },
    /// `reflectors, scales, c → product`.
    ApplyQ { reflectors: usize, left: bool, adjoint: bool },
    /// `below, diagonal, above, b → scratch, scratch, scratch, x, info`. The bands have one length: the first element
    /// below and the last one above are not read.
    TridiagonalSolve { perturbs: bool },
    /// `a → vectors, values, info`.
    Eigh { lower: bool },
    /// `a → scratch, values, U, Vᴴ, info`.
    Svd(SvdVectors),
    /// `a → scratch, values, left vectors, right vectors, info`.
    Eig { left: bool, right: bool },
    /// `a → T, Z, values, info`.
    Schur { vectors: bool },
    /// `a → H and reflectors, scales`. Only rows and columns `low..=high`, counted from 1, are reduced.
    Hessenberg { low: usize, high: usize },
    /// `a → reflectors, diagonal, off-diagonal, scales`.
    Tridiagonal { lower: bool },
}

/// The system `op(a) × x = b`, or `x × op(a) = b` without `left`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct TriangularSystem {
    pub left: bool,
    pub lower: bool,
    pub unit_diagonal: bool,
    pub transposes: bool,
    /// Only together with `transposes`.
    pub conjugates: bool,
}

/// Which singular vectors to compute.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum SvdVectors {
    None,
    Thin,
    Full,
}

/// One problem's share of an operand or a result.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Slot {
    pub entries: Entries,
    /// 2 for a matrix, 1 for a vector, which is one column, and 0 for a number.
    pub rank: usize,
    pub rows: usize,
    pub columns: usize,
}

/// The type of a slot's elements, given that of the problem.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Entries {
    Same,
    Real,
    Complex,
    /// `I32`.
    Integer,
}

const INFO: Slot = Slot { entries: Entries::Integer, rank: 0, rows: 1, columns: 1 };

fn matrix(rows: usize, columns: usize) -> Slot {
    Slot { entries: Entries::Same, rank: 2, rows, columns }
}

fn vector(entries: Entries, length: usize) -> Slot {
    Slot { entries, rank: 1, rows: length, columns: 1 }
}

impl Slot {
    /// Whether it has no elements.
    pub fn is_empty(self) -> bool {
        self.rows == 0 || self.columns == 0
    }
}

impl Routine {
    /// Its name in plans, profiles and errors.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cholesky { .. } => "cholesky",
            Self::TriangularSolve(_) => "triangular_solve",
            Self::Lu => "lu",
            Self::Permutation { .. } => "pivots_to_permutation",
            Self::Qr => "qr",
            Self::PivotedQr => "pivoted_qr",
            Self::FormQ { .. } => "householder_product",
            Self::ApplyQ { .. } => "apply_reflectors",
            Self::TridiagonalSolve { .. } => "tridiagonal_solve",
            Self::Eigh { .. } => "eigh",
            Self::Svd(_) => "svd",
            Self::Eig { .. } => "eig",
            Self::Schur { .. } => "schur",
            Self::Hessenberg { .. } => "hessenberg",
            Self::Tridiagonal { .. } => "tridiagonal",
        }
    }

    /// The position of the operand that gives the problem its size.
    pub fn subject(self) -> usize {
        match self {
            Self::TriangularSolve(_) => 1,
            Self::ApplyQ { .. } => 2,
            Self::TridiagonalSolve { .. } => 3,
            _ => 0,
        }
    }
}

impl Linalg {
    /// The order of the square matrix that a solve or a product applies to its subject.
    pub fn order(&self) -> usize {
        match self.routine {
            Routine::TriangularSolve(TriangularSystem { left: false, .. }) | Routine::ApplyQ { left: false, .. } => {
                self.columns
            }
            _ => self.rows,
        }
    }

    /// What each problem reads.
    pub fn operands(&self) -> Vec<Slot> {
        let subject = matrix(self.rows, self.columns);
        let order = self.order();
        match self.routine {
            Routine::Lu | Routine::Qr | Routine::Svd(_) => vec![subject],
            Routine::TriangularSolve(_) => vec![matrix(order, order), subject],
            Routine::Permutation { .. } => vec![vector(Entries::Integer, self.rows)],
            Routine::PivotedQr => vec![subject, vector(Entries::Integer, self.columns)],
            Routine::FormQ { reflectors } => vec![subject, vector(Entries::Same, reflectors)],
            Routine::ApplyQ { reflectors, .. } => {
                vec![matrix(order, reflectors), vector(Entries::Same, reflectors), subject]
            }
            Routine::TridiagonalSolve { .. } => {
                let band = vector(Entries::Same, order);
                vec![band, band, band, subject]
            }
            Routine::Cholesky { .. }
            | Routine::Eigh { .. }
            | Routine::Eig { .. }
            | Routine::Schur { .. }
            | Routine::Hessenberg { .. }
            | Routine::Tridiagonal { .. } => vec![matrix(order, order)],
        }
    }

    /// What each problem writes. Vectors that are not asked for are empty.
    pub fn results(&self) -> Vec<Slot> {
        use Entries::{Complex, Integer, Real, Same};
        let Self { rows, columns, .. } = *self;
        let subject = matrix(rows, columns);
        let diagonal = rows.min(columns);
        let beside = rows.saturating_sub(1);
        let square = |entries, is_wanted| Slot { entries, ..if is_wanted { subject } else { matrix(0, 0) } };
        match self.routine {
            Routine::Cholesky { .. } => vec![subject, INFO],
            Routine::TriangularSolve(_) | Routine::FormQ { .. } | Routine::ApplyQ { .. } => vec![subject],
            Routine::Lu => vec![subject, vector(Integer, diagonal), vector(Integer, rows), INFO],
            Routine::Permutation { size } => vec![vector(Integer, size)],
            Routine::Qr => vec![subject, vector(Same, diagonal)],
            Routine::PivotedQr => vec![subject, vector(Integer, columns), vector(Same, diagonal)],
            Routine::TridiagonalSolve { .. } => [self.operands(), vec![INFO]].concat(),
            Routine::Eigh { .. } => vec![subject, vector(Real, rows), INFO],
            Routine::Svd(vectors) => {
                let [u, vh] = match vectors {
                    SvdVectors::None => [matrix(0, 0); 2],
                    SvdVectors::Thin => [matrix(rows, diagonal), matrix(diagonal, columns)],
                    SvdVectors::Full => [matrix(rows, rows), matrix(columns, columns)],
                };
                vec![subject, vector(Real, diagonal), u, vh, INFO]
            }
            Routine::Eig { left, right } => {
                vec![subject, vector(Complex, rows), square(Complex, left), square(Complex, right), INFO]
            }
            Routine::Schur { vectors } => vec![subject, square(Same, vectors), vector(Complex, rows), INFO],
            Routine::Hessenberg { .. } => vec![subject, vector(Same, beside)],
            Routine::Tridiagonal { .. } => {
                vec![subject, vector(Real, rows), vector(Real, beside), vector(Same, beside)]
            }
        }
    }

    /// A slot's array: `[batch, columns, rows]`, and then `[2]` if it is complex.
    pub fn array(&self, slot: Slot) -> ArrayType {
        let scalar = if slot.entries == Entries::Integer { Scalar::I32 } else { self.scalar };
        let mut array = ArrayType::new(scalar, &[self.batch, slot.columns, slot.rows]);
        if slot.entries == Entries::Complex || (slot.entries == Entries::Same && self.is_complex) {
            array.dims.push(2);
        }
        array
    }

    /// A rough count of the real operations in one problem.
    pub fn operations_each(&self) -> f64 {
        let diagonal = self.rows.min(self.columns) as f64;
        let per_element = match self.routine {
            Routine::Permutation { .. } => 1.0,
            Routine::TridiagonalSolve { .. } => 8.0,
            Routine::TriangularSolve(_) => self.order() as f64,
            Routine::ApplyQ { reflectors, .. } => 4.0 * reflectors as f64,
            Routine::Cholesky { .. } => diagonal / 3.0,
            Routine::Lu => diagonal * 2.0 / 3.0,
            Routine::Qr | Routine::PivotedQr | Routine::FormQ { .. } | Routine::Tridiagonal { .. } => 1.5 * diagonal,
            Routine::Hessenberg { .. } | Routine::Svd(SvdVectors::None) => 3.0 * diagonal,
            Routine::Eigh { .. } | Routine::Svd(_) => 10.0 * diagonal,
            Routine::Eig { .. } | Routine::Schur { .. } => 25.0 * diagonal,
        };
        self.rows as f64 * self.columns as f64 * per_element * if self.is_complex { 4.0 } else { 1.0 }
    }

    pub(super) fn describe(&self) -> Description {
        let Self { routine, scalar, batch, rows, columns, .. } = *self;
        let arrays = |slots: Vec<Slot>| slots.into_iter().filter(|slot| !slot.is_empty()).map(|slot| self.array(slot));
        let element = match routine {
            Routine::Permutation { .. } => String::new(),
            _ if self.is_complex => format!(" complex {scalar}"),
            _ => format!(" {scalar}"),
        };
        Description {
            title: format!("{}{element} batch={batch} m={rows} n={columns}", routine.name()),
            inputs: arrays(self.operands()).collect(),
            outputs: arrays(self.results()).collect(),
            operations: batch as f64 * self.operations_each(),
        }
    }
}
