//! The names under which JAX calls linear algebra, for each platform that it has rules for.

use pjrt_core::ElementType;

/// A custom call's target that is a routine of linear algebra.
#[derive(Clone, Copy)]
pub struct LinalgTarget {
    pub family: Family,
    pub name: Name,
}

/// Whose conventions the attributes and results follow.
#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    /// With the element type, where the name has one.
    Lapack(Option<ElementType>),
    Cuda,
    Tpu,
}

/// As LAPACK or cuSOLVER call the routine for real types.
#[derive(Clone, Copy, PartialEq)]
pub enum Name {
    Potrf,
    Trsm,
    Getrf,
    PivotsToPermutation,
    Geqrf,
    Geqp3,
    Orgqr,
    Ormqr,
    Gtsv,
    GtsvPerturbed,
    Syevd,
    Gesvd,
    /// Gives `V` and not its adjoint.
    Gesvdj,
    Geev,
    /// Gives the eigenvectors of a real matrix as real columns, two for each conjugate pair.
    GeevPacked,
    Gees,
    Gehrd,
    Sytrd,
}

impl LinalgTarget {
    pub fn parse(target: &str) -> Option<Self> {
        let (family, name) = match target {
            "Qr" => (Family::Tpu, Name::Geqrf),
            "ProductOfElementaryHouseholderReflectors" => (Family::Tpu, Name::Orgqr),
            "Eigh" => (Family::Tpu, Name::Syevd),
            "LuDecomposition" => (Family::Tpu, Name::Getrf),
            "cusolver_potrf_ffi" => (Family::Cuda, Name::Potrf),
            "cusolver_getrf_ffi" => (Family::Cuda, Name::Getrf),
            "cusolver_geqrf_ffi" => (Family::Cuda, Name::Geqrf),
            "cusolver_orgqr_ffi" => (Family::Cuda, Name::Orgqr),
            "cusolver_ormqr_ffi" => (Family::Cuda, Name::Ormqr),
            "cusolver_syevd_ffi" => (Family::Cuda, Name::Syevd),
            "cusolver_gesvd_ffi" => (Family::Cuda, Name::Gesvd),
            "cusolver_gesvdj_ffi" | "cusolver_gesvdp_ffi" => (Family::Cuda, Name::Gesvdj),
            "cusolver_sytrd_ffi" => (Family::Cuda, Name::Sytrd),
            "cusolver_geev_ffi" => (Family::Cuda, Name::GeevPacked),
            "cuhybrid_eig_real" | "cuhybrid_eig_comp" => (Family::Cuda, Name::Geev),
            "cuhybrid_geqp3" => (Family::Cuda, Name::Geqp3),
            "cusparse_gtsv2_ffi" => (Family::Cuda, Name::Gtsv),
            "cu_tridiagonal_solve_perturbed" => (Family::Cuda, Name::GtsvPerturbed),
            "cu_lu_pivots_to_permutation" => (Family::Cuda, Name::PivotsToPermutation),
            "tridiagonal_solve_perturbed_ffi" => (Family::Lapack(None), Name::GtsvPerturbed),
            _ => return Self::parse_lapack(target),
        };
        Some(Self { family, name })
    }

    fn parse_lapack(target: &str) -> Option<Self> {
        let (letter, routine) = target.strip_prefix("lapack_")?.strip_suffix("_ffi")?.split_at_checked(1)?;
        let element = match letter {
            "s" => ElementType::F32,
            "d" => ElementType::F64,
            "c" => ElementType::C64,
            "z" => ElementType::C128,
            _ => return None,
        };
        let name = match (routine, element.is_complex()) {
            ("potrf", _) => Name::Potrf,
            ("trsm", _) => Name::Trsm,
            ("getrf", _) => Name::Getrf,
            ("geqrf", _) => Name::Geqrf,
            ("geqp3", _) => Name::Geqp3,
            ("orgqr", false) | ("ungqr", true) => Name::Orgqr,
            ("ormqr", false) | ("unmqr", true) => Name::Ormqr,
            ("gtsv", _) => Name::Gtsv,
            ("syevd", false) | ("heevd", true) => Name::Syevd,
            ("gesdd" | "gesvd", _) => Name::Gesvd,
            ("geev", _) => Name::Geev,
            ("gees", _) => Name::Gees,
            ("gehrd", _) => Name::Gehrd,
            ("sytrd", false) | ("hetrd", true) => Name::Sytrd,
            _ => return None,
        };
        Some(Self { family: Family::Lapack(Some(element)), name })
    }

    /// How many leading dimensions make up the batch, given the rank of the first operand.
    pub fn batch_rank(self, rank: usize) -> usize {
        let takes_vectors = matches!(self.name, Name::Gtsv | Name::GtsvPerturbed | Name::PivotsToPermutation);
        rank.saturating_sub(if takes_vectors { 1 } else { 2 })
    }
}
