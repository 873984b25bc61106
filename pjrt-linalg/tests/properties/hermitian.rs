//! The tridiagonal form and the eigenvalues of Hermitian matrices.

use pjrt_linalg::{Precision, Triangle};

use crate::cases::{Case, unset};
use crate::dense::Dense;

for_each_type!(sytrd, syevd, syevd_of_structured_matrices);

/// With NaN in the other triangle.
fn half<T: Precision>(a: &Dense, triangle: Triangle) -> Vec<T> {
    a.map(|i, j, x| if i == j || (i > j) == (triangle == Triangle::Lower) { x } else { f64::NAN.into() }).to_vec()
}

fn eigenvalues<T: Precision>(case: &Case<T>) -> Vec<f64> {
    let signed = |value: f64| if case.uniform() < -0.5 { -value } else { value };
    let mut values: Vec<_> = case.values().into_iter().map(signed).collect();
    values.sort_by(f64::total_cmp);
    values
}

fn sytrd<T: Precision>() {
    for case in Case::<T>::all() {
        let n = case.n;
        let a = case.hermitian(&eigenvalues(&case));
        for triangle in [Triangle::Lower, Triangle::Upper] {
            let mut stored = half(&a, triangle);
            let mut d = unset(n);
            let mut e = unset(n.saturating_sub(1));
            let mut tau = unset(e.len());
            case.lapack().sytrd(triangle, n, &mut stored, &mut d, &mut e, &mut tau).unwrap();
            let stored = Dense::of(n, n, &stored);
            assert_eq!(stored.elements.iter().filter(|x| x.is_nan()).count(), n * e.len() / 2);
            let mut q = Dense::identity(n);
            if triangle == Triangle::Lower {
                q = stored.product_of_reflectors(&tau, 1);
            } else {
                // `Q = … H₁ H₀`, where reflector `j` ends with its one in row `j`, and lies in column `j + 1`.
                for (j, &tau) in Dense::of(tau.len(), 1, &tau).elements.iter().enumerate() {
                    let mut v = stored.part(0..n, j + 1..j + 2).keep(|i, _| i < j);
                    v[(j, 0)] = 1.0.into();
                    q.reflect(tau, &v.elements);
                }
            }
            let beside = Dense::of(e.len(), 1, &e);
            let t = Dense::diagonal(&d).map(|i, j, x| if i.abs_diff(j) == 1 { beside[(i.min(j), 0)] } else { x });
            case.assert_orthonormal(&q);
            case.assert_close(&(&(&q * &t) * &q.adjoint()), &a);
        }
    }
}

/// Returns the eigenvalues.
fn check_eigh<T: Precision>(case: &Case<T>, a: &Dense) -> Dense {
    let n = case.n;
    let mut triangles = [Triangle::Lower, Triangle::Upper];
    triangles.rotate_left(case.index / 2 % 2);
    let mut vectors = half(a, triangles[0]);
    let mut w = unset(n);
    assert_eq!(case.lapack().syevd(true, triangles[0], n, &mut vectors, &mut w), Ok(0), "{case:?}");
    assert!(w.is_sorted());
    let vectors = Dense::of(n, n, &vectors);
    let values = Dense::diagonal(&w);
    case.assert_orthonormal(&vectors);
    case.assert_within(&(a * &vectors), &(&vectors * &values), a.norm());
    assert_eq!(case.lapack().syevd(false, triangles[1], n, &mut half(a, triangles[1]), &mut w), Ok(0));
    case.assert_close(&Dense::diagonal(&w), &values);
    values
}

pub fn syevd_case<T: Precision>(case: &Case<T>) {
    let values = eigenvalues(case);
    case.assert_close(&check_eigh(case, &case.hermitian(&values)), &Dense::diagonal(&values));
}

fn syevd<T: Precision>() {
    Case::<T>::all().iter().for_each(syevd_case);
}

fn syevd_of_structured_matrices<T: Precision>() {
    for (case, a) in crate::general::irregular::<T>() {
        check_eigh(&case, &a.map(|i, j, x| x + a[(j, i)].conj()).rounded::<T>());
    }
    for n in [2, 3, 7, 20, 63] {
        let case = Case::<T>::new(n, n);
        for a in crate::general::structured(&case) {
            check_eigh(&case, &a.map(|i, j, x| x + a[(j, i)].conj()).rounded::<T>());
        }
    }
}
