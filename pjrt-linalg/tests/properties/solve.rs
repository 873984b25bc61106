//! Cholesky, LU, and triangular and tridiagonal solves.

use pjrt_linalg::{Diagonal, Precision, Side, Transpose, Triangle};

use crate::cases::{Case, Spectrum};
use crate::dense::Dense;

for_each_type!(potrf, getrf, trsm, gtsv, gtsv_perturbed_finds_a_null_vector);

pub fn potrf_case<T: Precision>(case: &Case<T>) {
    let n = case.n;
    let least = 100.0 * case.epsilon() * case.scale;
    let a = case.hermitian(&case.values().iter().map(|value| value + least).collect::<Vec<_>>());
    for triangle in [Triangle::Lower, Triangle::Upper] {
        let is_read = |i, j| if triangle == Triangle::Lower { i >= j } else { i <= j };
        let given = a.map(|i, j, x| if is_read(i, j) { x } else { 7.0.into() });
        let mut result = given.to_vec();
        assert_eq!(case.lapack().potrf(triangle, n, &mut result), Ok(0), "{case:?}");
        let result = Dense::of(n, n, &result);
        assert_eq!(result.keep(|i, j| !is_read(i, j)), given.keep(|i, j| !is_read(i, j)));
        let factor = if triangle == Triangle::Lower { result.keep(is_read) } else { result.keep(is_read).adjoint() };
        case.assert_close(&(&factor * &factor.adjoint()), &a);

        for bad in [-case.scale, f64::NAN, f64::INFINITY] {
            let place = 2 * n / 3;
            let broken = given.map(|i, j, x| if i == place && j == place { bad.into() } else { x });
            assert_eq!(case.lapack().potrf(triangle, n, &mut broken.to_vec()), Ok(n.min(place + 1) as i32));
        }
    }
}

fn potrf<T: Precision>() {
    Case::<T>::all().iter().for_each(potrf_case);
}

pub fn getrf_case<T: Precision>(case: &Case<T>) {
    let [m, n] = case.shape();
    let k = case.n;
    let zero_column = (case.spectrum == Spectrum::Ones && k > 0).then_some(k / 2);
    let a = case.general(m, n).keep(|_, j| Some(j) != zero_column);
    let mut result = a.to_vec();
    let mut pivots = vec![0; k];
    let info = case.lapack().getrf(m, n, &mut result, &mut pivots).unwrap();
    match case.spectrum {
        Spectrum::Even => assert_eq!(info, 0),
        Spectrum::Ones => assert_eq!(info, zero_column.map_or(0, |column| column as i32 + 1)),
        Spectrum::Zero => assert_eq!(info, k.min(1) as i32),
        _ => {}
    }
    let result = Dense::of(m, n, &result);
    let lower = result.part(0..m, 0..k).keep(|i, j| i > j).map(|i, j, x| if i == j { 1.0.into() } else { x });
    assert!(lower.elements.iter().all(|x| x.norm() <= if T::IS_COMPLEX { 1.42 } else { 1.0001 }));
    let mut order: Vec<_> = (0..m).collect();
    for (row, &pivot) in pivots.iter().enumerate() {
        order.swap(row, pivot as usize - 1);
    }
    case.assert_close(&(&lower * &result.part(0..k, 0..n).keep(|i, j| i <= j)), &a.map(|i, j, _| a[(order[i], j)]));
}

fn getrf<T: Precision>() {
    Case::<T>::all().iter().for_each(getrf_case);
}

fn trsm<T: Precision>() {
    let mut options = Vec::new();
    for side in [Side::Left, Side::Right] {
        for triangle in [Triangle::Lower, Triangle::Upper] {
            for transpose in [Transpose::No, Transpose::Yes, Transpose::Adjoint] {
                options
                    .extend([Diagonal::Unit, Diagonal::NonUnit].map(|diagonal| (side, triangle, transpose, diagonal)));
            }
        }
    }
    let shapes = [[0, 2], [3, 0], [1, 1], [4, 3], [9, 7], [30, 1], [33, 70], [75, 1], [140, 5], [70, 41]];
    for (index, [order, count]) in shapes.into_iter().enumerate() {
        let case = Case::<T>::new(order, index);
        for &(side, triangle, transpose, diagonal) in &options {
            let is_unit = diagonal == Diagonal::Unit;
            let is_read = |i, j| if i == j { !is_unit } else { (i > j) == (triangle == Triangle::Lower) };
            let a = case.random(order, order).map(|i, j, x| if i == j { x + 2.0 } else { x / 4.0 }).rounded::<T>();
            let given = a.map(|i, j, x| if is_read(i, j) { x } else { f64::NAN.into() });
            let a = a.keep(is_read).map(|i, j, x| if i == j && is_unit { 1.0.into() } else { x });
            let a = match transpose {
                Transpose::No => a,
                Transpose::Yes => a.adjoint().map(|_, _, x| x.conj()),
                Transpose::Adjoint => a.adjoint(),
            };
            let [m, n] = if side == Side::Left { [order, count] } else { [count, order] };
            let b = case.random(m, n);
            let mut x = b.to_vec();
            case.lapack().trsm(side, triangle, transpose, diagonal, m, n, &given.to_vec(), &mut x).unwrap();
            let x = Dense::of(m, n, &x);
            case.assert_within(&if side == Side::Left { &a * &x } else { &x * &a }, &b, a.norm() * x.norm());
        }
    }
}

/// The subdiagonal, diagonal and superdiagonal.
fn bands<T: Precision>(a: &Dense) -> [Vec<T>; 3] {
    let band = |down: usize, right: usize| {
        Dense::from_fn(a.rows.saturating_sub(down + right), 1, |i, _| a[(i + down, i + right)]).to_vec()
    };
    [band(1, 0), band(0, 0), band(0, 1)]
}

fn gtsv<T: Precision>() {
    for case in Case::<T>::all() {
        let n = case.n;
        // Without pivoting, a zero diagonal would fail.
        let has_diagonal = case.index % 2 == 0 || n % 2 == 1;
        let a = case.random(n, n).keep(|i, j| i.abs_diff(j) == 1 || (i == j && has_diagonal));
        let a = a.scaled(case.scale).rounded::<T>();
        let b = (&a * &case.random(n, 3)).rounded::<T>();
        let [mut dl, mut d, mut du] = bands::<T>(&a);
        let mut solutions = [b.to_vec(), b.to_vec()];
        case.lapack().gtsv_perturbed(3, &dl, &d, &du, &mut solutions[0]).unwrap();
        assert_eq!(case.lapack().gtsv(3, &mut dl, &mut d, &mut du, &mut solutions[1]), Ok(0));
        for x in solutions {
            let x = Dense::of(n, 3, &x);
            case.assert_within(&(&a * &x), &b, a.norm() * x.norm());
        }
        let [mut dl, mut d, mut du] = bands::<T>(&a.keep(|_, j| j != n / 2));
        assert_eq!(case.lapack().gtsv(3, &mut dl, &mut d, &mut du, &mut b.to_vec()), Ok(n.min(n / 2 + 1) as i32));
    }
}

fn gtsv_perturbed_finds_a_null_vector<T: Precision>() {
    for n in [2, 3, 10] {
        let case = Case::<T>::new(n, n);
        // The Laplacian of a path, whose rows add up to zero.
        let degree = |i: usize| if i == 0 || i == n - 1 { 1.0 } else { 2.0 };
        let a = Dense::from_fn(n, n, |i, j| if i == j { degree(i) } else { -1.0 }.into());
        let [dl, d, du] = bands::<T>(&a);
        let mut x = vec![T::one(); n];
        case.lapack().gtsv_perturbed(1, &dl, &d, &du, &mut x).unwrap();
        let x = Dense::of(n, 1, &x);
        case.assert_close(&x.map(|_, _, value| value / x[(0, 0)]), &x.map(|_, _, _| 1.0.into()));
    }
}
