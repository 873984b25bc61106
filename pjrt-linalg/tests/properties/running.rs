//! What holds for every routine: threads, large sizes, bad input, and stopping.

use pjrt_linalg::{
    Complex, Diagonal, Error, Lapack, Precision, Result, Side, SingularVectors, Threads, Transpose, Triangle,
};

use crate::cases::{Case, Pretend, Spectrum, unset};
use crate::dense::Dense;
use crate::{general, hermitian, orthogonal, solve};

for_each_type!(bits_do_not_depend_on_threads, elements_that_are_not_finite_spread_or_fail);

const ROUTINES: [&str; 13] = [
    "potrf",
    "getrf",
    "trsm left",
    "trsm right",
    "qr",
    "geqp3",
    "gehrd",
    "sytrd",
    "syevd",
    "gesdd",
    "singular values",
    "gees",
    "geev",
];

struct Outcome {
    info: i32,
    results: Vec<Dense>,
}

/// Runs a routine on a square matrix.
fn run<T: Precision>(lapack: Lapack<T>, routine: &str, input: &Dense) -> Result<Outcome> {
    let n = input.rows;
    let mut a = input.to_vec::<T>();
    let mut other = a.clone();
    let mut third = a.clone();
    let mut tau = vec![T::zero(); n];
    let mut real = vec![T::zero().re(); 2 * n];
    let mut complex = vec![T::zero().to_complex(); if routine == "geev" { n + 2 * n * n } else { n }];
    let (w, vectors) = complex.split_at_mut(n);
    let (left, right) = vectors.split_at_mut(vectors.len() / 2);
    let (d, e) = real.split_at_mut(n);
    let mut pivots = vec![0; n];
    let lower = Triangle::Lower;
    let mut info = 0;
    match routine {
        "potrf" => info = lapack.potrf(lower, n, &mut a)?,
        "getrf" => info = lapack.getrf(n, n, &mut a, &mut pivots)?,
        "trsm left" => lapack.trsm(Side::Left, lower, Transpose::Adjoint, Diagonal::NonUnit, n, n, &other, &mut a)?,
        "trsm right" => lapack.trsm(Side::Right, lower, Transpose::No, Diagonal::NonUnit, n, n, &other, &mut a)?,
        "qr" => {
            lapack.geqrf(n, n, &mut a, &mut tau)?;
            lapack.ormqr(Side::Right, Transpose::No, n, n, &a, &tau, &mut other)?;
            lapack.orgqr(n, n, &mut a, &tau)?;
        }
        "geqp3" => lapack.geqp3(n, n, &mut a, &mut pivots, &mut tau)?,
        "gehrd" => lapack.gehrd(n, 1, n, &mut a, &mut tau[1..])?,
        "sytrd" => lapack.sytrd(lower, n, &mut a, d, &mut e[1..], &mut tau[1..])?,
        "syevd" => info = lapack.syevd(true, lower, n, &mut a, d)?,
        "gesdd" => info = lapack.gesdd(SingularVectors::Full, n, n, &mut third, d, &mut a, &mut other)?,
        "singular values" => info = lapack.gesdd(SingularVectors::None, n, n, &mut a, d, &mut [], &mut [])?,
        "gees" => info = lapack.gees(n, &mut a, w, Some(&mut other))?,
        "geev" => info = lapack.geev(n, &mut a, w, Some(left), Some(right))?,
        _ => unreachable!(),
    }
    let results = [a, tau].map(|result| Dense::of(result.len(), 1, &result));
    let mut results = results.to_vec();
    results.extend([Dense::of(2 * n, 1, &real), Dense::of(complex.len(), 1, &complex), Dense::of(n, n, &other)]);
    Ok(Outcome { info, results })
}

/// Its lower triangle is that of a positive definite matrix.
fn dominant<T: Precision>(case: &Case<T>) -> Dense {
    case.random(case.n, case.n).map(|i, j, x| if i == j { (x.re + 4.0 * (case.n as f64).sqrt()).into() } else { x })
}

fn assert_same_bits<T: Precision>(case: &Case<T>, routines: &[&str]) {
    let a = dominant(case);
    for routine in routines {
        let bits = |threads: usize| {
            let outcome = run(Lapack::<T>::new(case.isa, &Pretend(threads)), routine, &a).unwrap();
            assert_eq!(outcome.info, 0, "{routine}");
            let elements = outcome.results.iter().flat_map(|result| &result.elements);
            elements.map(|x| [x.re.to_bits(), x.im.to_bits()]).collect::<Vec<_>>()
        };
        let serial = bits(1);
        for threads in [2, 7, 64] {
            assert!(bits(threads) == serial, "{routine} on {threads} threads in {case:?}");
        }
    }
}

fn bits_do_not_depend_on_threads<T: Precision>() {
    assert_same_bits(&Case::<T>::new(203, 0), &ROUTINES);
    assert_same_bits(&Case::<T>::new(131, 1), &ROUTINES);
}

/// Only at this size are products with a vector, merges and sweeps cut into tasks.
#[test]
fn bits_of_large_matrices_do_not_depend_on_threads() {
    assert_same_bits(&Case::<f64>::new(601, 0), &ROUTINES[..12]);
}

#[test]
fn large_matrices_are_right() {
    let case = Case::<f64>::new(400, 0);
    hermitian::syevd_case(&case);
    let case = Case::<Complex<f32>>::new(290, 0);
    solve::potrf_case(&case);
    solve::getrf_case(&case);
    orthogonal::gesdd_case(&case);
    // Columns a power of two apart take paths of their own.
    solve::potrf_case(&Case::<f64>::new(256, 0));
    for spectrum in [Spectrum::Even, Spectrum::Geometric, Spectrum::HalfRank] {
        let mut case = Case::<Complex<f64>>::new(150, 2);
        case.spectrum = spectrum;
        orthogonal::geqp3_case(&case);
    }
    let case = Case::<f32>::new(300, 0);
    orthogonal::geqrf_case(&case);
    general::check_schur(&case, &case.random(300, 300));
    general::check_eig(&case, &case.random(300, 300));
}

/// At this size reflectors are gathered in the largest blocks.
#[test]
fn a_very_large_eigenproblem_is_right() {
    let n = 800;
    let case = Case::<f64>::new(n, 0);
    let a = case.random(n, n);
    let a = a.map(|i, j, x| x + a[(j, i)]);
    let mut vectors = a.to_vec();
    let mut w = unset(n);
    assert_eq!(case.lapack().syevd(true, Triangle::Lower, n, &mut vectors, &mut w), Ok(0));
    let vectors = Dense::of(n, n, &vectors);
    let probes = case.random(n, 4);
    case.assert_close(&(&vectors.adjoint() * &(&vectors * &probes)), &probes);
    case.assert_close(&(&vectors * &(&Dense::diagonal(&w) * &(&vectors.adjoint() * &probes))), &(&a * &probes));
}

fn elements_that_are_not_finite_spread_or_fail<T: Precision>() {
    for n in [1, 3, 20, 110] {
        let case = Case::<T>::new(n, n);
        for bad in [f64::NAN, f64::INFINITY] {
            let a = dominant(&case).map(|i, j, x| if i == n - 1 && j == n / 2 { bad.into() } else { x });
            for routine in ROUTINES {
                let Outcome { info, results } = run(case.lapack(), routine, &a).unwrap();
                if ["potrf", "syevd", "gesdd", "singular values", "gees", "geev"].contains(&routine) {
                    assert!(info > 0, "{routine} in {case:?}");
                } else if n > 1 {
                    assert!(!results[0].norm().is_finite(), "{routine} in {case:?}");
                }
            }
        }
    }
}

#[test]
fn a_stopped_launch_is_an_error() {
    struct Stopped;

    impl Threads for Stopped {
        fn count(&self) -> usize {
            2
        }

        fn run(&self, _: usize, _: &(dyn Fn(usize) + Sync)) {}

        fn is_stopped(&self) -> bool {
            true
        }
    }

    let case = Case::<f64>::new(150, 0);
    for routine in ROUTINES {
        let result = run(Lapack::<f64>::new(case.isa, &Stopped), routine, &dominant(&case));
        assert_eq!(result.err(), Some(Error::Stopped), "{routine}");
    }
}

#[test]
fn shapes_that_do_not_fit_are_errors() {
    let lapack = Case::<f64>::new(0, 0).lapack();
    assert_eq!(lapack.potrf(Triangle::Lower, 2, &mut [1.0; 3]), Err(Error::Shape));
    assert_eq!(lapack.potrf(Triangle::Lower, 1 << (usize::BITS / 2), &mut []), Err(Error::Shape));
    assert_eq!(lapack.getrf(2, 2, &mut [1.0; 4], &mut [0]), Err(Error::Shape));
    assert_eq!(lapack.orgqr(1, 2, &mut [1.0; 2], &[]), Err(Error::Shape));
    assert_eq!(lapack.gehrd(2, 0, 2, &mut [1.0; 4], &mut [0.0]), Err(Error::Shape));
    assert_eq!(lapack.gehrd(2, 1, 3, &mut [1.0; 4], &mut [0.0]), Err(Error::Shape));
    assert_eq!(lapack.ormqr(Side::Left, Transpose::No, 2, 1, &[1.0], &[1.0], &mut [1.0; 2]), Err(Error::Shape));
}
