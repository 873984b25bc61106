//! The Hessenberg and Schur forms and the eigenvalues of general matrices.

use pjrt_linalg::Precision;

use crate::cases::{Case, unset};
use crate::dense::{C64, Dense};

for_each_type!(gehrd, gees, geev, gees_and_geev_of_structured_matrices, balancing_recovers_small_eigenvalues);

/// Small integers, which make exact ties and zeros, or elements of very different sizes.
pub fn irregular<T: Precision>() -> impl Iterator<Item = (Case<T>, Dense)> {
    const CASES: usize = 2000;
    (0..CASES).map(|index| {
        let case = Case::<T>::new(if index % 50 < 3 { 17 + index % 41 } else { 2 + index % 7 }, index);
        let a = case.random(case.n, case.n).map(|_, _, x| match index % 5 {
            0 => C64::new(x.re.round(), x.im.round()),
            1 => (0.6 * x.re).round().into(),
            2 => x * case.epsilon().powf(case.uniform()),
            3 => x * case.epsilon().powf(4.0 * case.uniform()) * (0.8 * case.uniform()).round(),
            _ => x.re.round() + x * case.epsilon().powf(1.0 + case.uniform()),
        });
        (case, a.rounded::<T>())
    })
}

/// Matrices known to be hard for one iteration or another.
pub fn structured<T: Precision>(case: &Case<T>) -> Vec<Dense> {
    let n = case.n;
    let real = |element: &dyn Fn(usize, usize) -> f64| Dense::from_fn(n, n, |i, j| element(i, j).into());
    let indicator = |holds: &dyn Fn(usize, usize) -> bool| real(&|i, j| f64::from(holds(i, j)));
    let grade = |i: usize| case.epsilon().powf(2.0 * i as f64 / n as f64);
    let link = |i: usize| if i % 21 == 20 { case.epsilon().sqrt() } else { 1.0 };
    let glued_wilkinson = |i: usize, j: usize| if i == j { (i % 21).abs_diff(10) as f64 } else { link(i.min(j)) };
    let matrices = [
        indicator(&|_, _| true),
        indicator(&|i, j| i == j),
        indicator(&|i, j| j == i + 1),
        indicator(&|i, j| i == j || i == j + 1),
        indicator(&|i, j| i == (j + 1) % n),
        indicator(&|i, j| i.abs_diff(j) == 1),
        indicator(&|i, j| i + j + 1 == n),
        real(&|i, j| 1.0 / (i + j + 1) as f64),
        real(&|i, j| j as f64 - i as f64).keep(|i, j| i.abs_diff(j) == 1),
        // Repeated conjugate pairs, with one eigenvector each.
        real(&|i, j| if i > j { -1.0 } else { 1.0 }).keep(|i, j| i / 2 <= j / 2),
        real(&glued_wilkinson).keep(|i, j| i.abs_diff(j) <= 1),
        case.random(n, n),
        case.random(n, n).keep(|_, _| case.uniform().abs() < 2.0 / n as f64),
        case.random(n, n).keep(|i, j| j == i + 1 || (j == i && i % 3 != 1)),
        case.random(n, n).map(|i, j, x| x * grade(i) * grade(j)),
        case.random(n, n).map(|i, j, x| x * grade(n - 1 - i) * grade(n - 1 - j)),
    ];
    matrices.iter().map(Dense::rounded::<T>).collect()
}

fn gehrd<T: Precision>() {
    for case in Case::<T>::all() {
        let n = case.n;
        let active = if case.index % 2 == 0 { 0..n } else { n / 8..n - n / 10 };
        let a = case.general(n, n).keep(|i, j| i <= j || (active.contains(&i) && active.contains(&j)));
        let mut stored = a.to_vec();
        let mut tau = unset(n.saturating_sub(1));
        case.lapack().gehrd(n, active.start + 1, active.end, &mut stored, &mut tau).unwrap();
        let stored = Dense::of(n, n, &stored);
        let q = stored.product_of_reflectors(&tau, 1);
        case.assert_orthonormal(&q);
        case.assert_close(&(&(&q * &stored.keep(|i, j| i <= j + 1)) * &q.adjoint()), &a);
    }
}

pub fn check_schur<T: Precision>(case: &Case<T>, a: &Dense) {
    let n = case.n;
    let mut t = a.to_vec();
    let mut w = unset(n);
    let mut z = unset(n * n);
    assert_eq!(case.lapack().gees(n, &mut t, &mut w, Some(&mut z)), Ok(0), "{case:?}");
    let mut alone = a.to_vec();
    assert_eq!(case.lapack().gees(n, &mut alone, &mut w, None), Ok(0));
    assert!(alone == t);
    let [t, z, w] = [Dense::of(n, n, &t), Dense::of(n, n, &z), Dense::of(n, 1, &w)];
    case.assert_orthonormal(&z);
    case.assert_close(&(&(&z * &t) * &z.adjoint()), a);
    let is_pair = |k: usize| !T::IS_COMPLEX && w[(k, 0)].im > 0.0;
    assert!(t == t.keep(|i, j| i <= j || (i == j + 1 && is_pair(j))));
    let mut k = 0;
    while k < n {
        if is_pair(k) {
            let [above, below] = [t[(k, k + 1)].re, t[(k + 1, k)].re];
            assert!(t[(k, k)] == t[(k + 1, k + 1)] && above.signum() != below.signum());
            let value = C64::new(t[(k, k)].re, above.abs().sqrt() * below.abs().sqrt());
            case.assert_close(&w.part(k..k + 2, 0..1), &Dense::of(2, 1, &[value, value.conj()]));
            k += 1;
        } else {
            assert_eq!(w[(k, 0)], t[(k, k)]);
        }
        k += 1;
    }
}

/// By turns a matrix with the case's singular values, and one with those eigenvalues that is not normal.
fn square<T: Precision>(case: &Case<T>) -> Dense {
    let n = case.n;
    if case.index % 4 < 2 {
        return case.general(n, n);
    }
    let q = case.unitary(n);
    let t = &Dense::diagonal(&case.values()) - &case.random(n, n).keep(|i, j| i < j).scaled(case.scale / 8.0);
    (&(&q * &t) * &q.adjoint()).rounded::<T>()
}

fn gees<T: Precision>() {
    for case in Case::<T>::all() {
        check_schur(&case, &square(&case));
    }
}

pub fn check_eig<T: Precision>(case: &Case<T>, a: &Dense) {
    let n = case.n;
    let mut w = unset(n);
    let mut left = unset(n * n);
    let mut right = unset(n * n);
    assert_eq!(case.lapack().geev(n, &mut a.to_vec(), &mut w, Some(&mut left), Some(&mut right)), Ok(0), "{case:?}");
    let [values, left, right] = [Dense::diagonal(&w), Dense::of(n, n, &left), Dense::of(n, n, &right)];
    case.assert_within(&(a * &right), &(&right * &values), a.norm());
    case.assert_within(&(&a.adjoint() * &left), &(&left * &values.adjoint()), a.norm());
    for vector in left.elements.chunks(n.max(1)).chain(right.elements.chunks(n.max(1))) {
        case.assert_orthonormal(&Dense::of(n, 1, vector));
        let largest = vector.iter().map(|x| x.norm()).fold(0.0, f64::max);
        assert!(vector.iter().any(|x| x.im == 0.0 && x.re.abs() >= largest * (1.0 - 8.0 * case.epsilon())));
    }
    // As in LAPACK, the eigenvalues do not depend on whether vectors are wanted.
    assert_eq!(case.lapack().geev(n, &mut a.to_vec(), &mut w, None, None), Ok(0));
    assert!(Dense::diagonal(&w) == values, "{case:?}");
    let trace = |a: &Dense| Dense::diagonal(&[(0..n).map(|i| a[(i, i)]).sum::<C64>()]);
    case.assert_within(&trace(&values), &trace(a), a.norm());
}

fn geev<T: Precision>() {
    for case in Case::<T>::all() {
        check_eig(&case, &square(&case));
    }
}

fn gees_and_geev_of_structured_matrices<T: Precision>() {
    for (case, a) in irregular::<T>() {
        check_schur(&case, &a);
        // Balancing bounds the residuals of the balanced matrix, not of these.
        let n = case.n;
        let [mut w, mut left, mut right] = [n, n * n, n * n].map(unset);
        assert_eq!(
            case.lapack().geev(n, &mut a.to_vec(), &mut w, Some(&mut left), Some(&mut right)),
            Ok(0),
            "{case:?}"
        );
        for vector in left.chunks(n).chain(right.chunks(n)) {
            case.assert_orthonormal(&Dense::of(n, 1, vector));
        }
    }
    for n in [2, 3, 4, 7, 20, 110] {
        let case = Case::<T>::new(n, n);
        for a in structured(&case) {
            check_schur(&case, &a);
            check_eig(&case, &a);
        }
    }
}

fn balancing_recovers_small_eigenvalues<T: Precision>() {
    let n = 8;
    let case = Case::<T>::new(n, 0);
    let values = case.values();
    let a = case.hermitian(&values).map(|i, j, x| x * 512.0_f64.powi(i as i32 - j as i32));
    let mut w = unset(n);
    assert_eq!(case.lapack().geev(n, &mut a.to_vec(), &mut w, None, None), Ok(0));
    w.sort_by(|a, b| b.re.partial_cmp(&a.re).unwrap());
    case.assert_close(&Dense::diagonal(&w), &Dense::diagonal(&values));
}
