//! QR factorisations, the uses of their reflectors, and the singular value decomposition.

use pjrt_linalg::{Precision, Real, Side, SingularVectors, Transpose};

use crate::cases::{Case, unset};
use crate::dense::Dense;

for_each_type!(geqrf, geqp3, gesdd, gesdd_of_structured_matrices, small_singular_values_keep_their_digits);

pub fn geqrf_case<T: Precision>(case: &Case<T>) {
    let [m, n] = case.shape();
    let k = case.n;
    let lapack = case.lapack();
    let a = case.general(m, n);
    let mut stored = a.to_vec();
    let mut tau = unset(k);
    lapack.geqrf(m, n, &mut stored, &mut tau).unwrap();
    let result = Dense::of(m, n, &stored);
    let q = result.product_of_reflectors(&tau, 0);
    case.assert_orthonormal(&q);
    case.assert_close(&(&q * &result.keep(|i, j| i <= j)), &a);
    assert!((0..k).all(|i| result[(i, i)].im == 0.0));

    for columns in [k, m] {
        let mut formed = stored[..m * k].to_vec();
        formed.extend(unset::<T>(m * (columns - k)));
        lapack.orgqr(m, columns, &mut formed, &tau).unwrap();
        case.assert_within(&Dense::of(m, columns, &formed), &q.part(0..m, 0..columns), 1.0);
    }
    let count = [1, 5, 50][case.index % 3];
    for (transpose, q) in [(Transpose::Adjoint, q.adjoint()), (Transpose::No, q)] {
        for (side, c) in [(Side::Left, case.random(m, count)), (Side::Right, case.random(count, m))] {
            let mut product = c.to_vec();
            lapack.ormqr(side, transpose, c.rows, c.columns, &stored, &tau, &mut product).unwrap();
            case.assert_close(
                &Dense::of(c.rows, c.columns, &product),
                &if side == Side::Left { &q * &c } else { &c * &q },
            );
        }
    }
}

fn geqrf<T: Precision>() {
    Case::<T>::all().iter().for_each(geqrf_case);
}

pub fn geqp3_case<T: Precision>(case: &Case<T>) {
    let [m, n] = case.shape();
    let a = case.general(m, n);
    let fixed: Vec<_> = (0..n).filter(|j| case.index % 2 == 1 && j % 3 != 0).collect();
    let mut pivots: Vec<_> = (0..n).map(|j| i32::from(fixed.contains(&j))).collect();
    let mut stored = a.to_vec();
    let mut tau = unset(case.n);
    case.lapack().geqp3(m, n, &mut stored, &mut pivots, &mut tau).unwrap();
    let mut order: Vec<_> = pivots.iter().map(|&pivot| pivot as usize - 1).collect();
    assert_eq!(order[..fixed.len()], fixed);
    let result = Dense::of(m, n, &stored);
    let q = result.product_of_reflectors(&tau, 0);
    case.assert_orthonormal(&q);
    case.assert_close(&(&q * &result.keep(|i, j| i <= j)), &a.map(|i, j, _| a[(i, order[j])]));
    for i in fixed.len() + 1..case.n {
        assert!(result[(i, i)].norm() <= 1.01 * result[(i - 1, i - 1)].norm(), "{case:?}");
    }
    order.sort_unstable();
    assert!(order.into_iter().eq(0..n));
}

fn geqp3<T: Precision>() {
    Case::<T>::all().iter().for_each(geqp3_case);
}

/// Returns the values.
fn check_svd<T: Precision>(case: &Case<T>, a: &Dense, vectors: SingularVectors) -> Dense {
    let [m, n] = [a.rows, a.columns];
    let k = m.min(n);
    let [u_columns, vt_rows] = match vectors {
        SingularVectors::Full => [m, n],
        SingularVectors::Thin => [k, k],
        SingularVectors::None => [0, 0],
    };
    let mut s = unset(k);
    let mut u = unset(m * u_columns);
    let mut vt = unset(vt_rows * n);
    assert_eq!(case.lapack().gesdd(vectors, m, n, &mut a.to_vec(), &mut s, &mut u, &mut vt), Ok(0), "{case:?}");
    assert!(s.is_sorted_by(|a, b| a >= b) && s.iter().all(|value| value.wide() >= 0.0));
    if vectors != SingularVectors::None {
        let u = Dense::of(m, u_columns, &u);
        let vt = Dense::of(vt_rows, n, &vt);
        case.assert_orthonormal(&u);
        case.assert_orthonormal(&vt.adjoint());
        case.assert_close(&(&(&u.part(0..m, 0..k) * &Dense::diagonal(&s)) * &vt.part(0..k, 0..n)), a);
    }
    Dense::diagonal(&s)
}

pub fn gesdd_case<T: Precision>(case: &Case<T>) {
    let [m, n] = case.shape();
    let a = case.general(m, n);
    for vectors in [SingularVectors::None, [SingularVectors::Full, SingularVectors::Thin][case.index / 2 % 2]] {
        case.assert_close(&check_svd(case, &a, vectors), &Dense::diagonal(&case.values()));
    }
}

fn gesdd<T: Precision>() {
    Case::<T>::all().iter().for_each(gesdd_case);
}

fn gesdd_of_structured_matrices<T: Precision>() {
    for (case, a) in crate::general::irregular::<T>() {
        case.assert_close(&check_svd(&case, &a, SingularVectors::None), &check_svd(&case, &a, SingularVectors::Thin));
    }
    for n in [2, 3, 7, 20, 63] {
        let case = Case::<T>::new(n, n);
        for a in crate::general::structured(&case) {
            case.assert_close(
                &check_svd(&case, &a, SingularVectors::None),
                &check_svd(&case, &a, SingularVectors::Thin),
            );
        }
    }
}

/// The product of the singular values of a bidiagonal matrix is that of its diagonal.
fn small_singular_values_keep_their_digits<T: Precision>() {
    for index in 0..40 {
        let n = 2 + index * 3 / 2;
        let case = Case::<T>::new(n, index);
        let a =
            Dense::from_fn(n, n, |_, _| case.epsilon().powf(case.uniform().abs() * (6.0 / n as f64).min(0.5)).into());
        let a = a.keep(|i, j| j == i || j == i + 1).rounded::<T>();
        let s = check_svd(&case, &a, SingularVectors::None);
        let ratio: f64 = (0..n).map(|i| s[(i, i)].re / a[(i, i)].re).product();
        case.assert_close(&Dense::diagonal(&[ratio]), &Dense::identity(1));
    }
}
