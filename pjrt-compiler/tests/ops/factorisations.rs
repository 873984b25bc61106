//! Triangular systems and factorisations. The orders reach each width of panel, and a remainder.

use num_complex::Complex64 as C;
use pjrt_core::ElementType::{self, *};
use pjrt_stablehlo::ir::Literal;

use crate::matrix::Matrix;
use crate::support::{Call, INEXACT, array, assert_near, noise, numbers, shape, with_and_without_library_steps};

const NAN: C = C::new(f64::NAN, f64::NAN);

/// A batch with `diagonal` added to the diagonal of one triangle of noise, and NaN in the other triangle.
fn triangles(
    element: ElementType,
    [batch, order]: [usize; 2],
    lower: bool,
    diagonal: impl Fn(usize) -> f64,
) -> Literal {
    array(element, &[batch, order, order], |i| match (i / order % order, i % order) {
        (row, column) if row == column => (noise(i).re + diagonal(i / order / order)).into(),
        (row, column) if (row > column) == lower => noise(i) / (order as f64).sqrt(),
        _ => NAN,
    })
}

fn hermitian(triangle: &Matrix, lower: bool) -> Matrix {
    Matrix::new(triangle.rows, triangle.rows, |i, j| {
        if (i > j) == lower { triangle.at(i, j) } else { triangle.at(j, i).conj() }
    })
}

fn solve(element: ElementType, [order, others]: [usize; 2], [left, lower, unit]: [bool; 3], transpose: &str) {
    let b = array(element, &if left { [2, order, others] } else { [2, others, order] }, noise);
    let rest = &format!(
        "{{left_side = {left}, lower = {lower}, unit_diagonal = {unit}, transpose_a = #stablehlo<transpose {transpose}>}}"
    );
    let results = &[b.shape().clone()];
    let arguments = &[triangles(element, [2, order], lower, |_| 3.0), b];
    Call { op: "stablehlo.triangular_solve", rest, arguments, results }.assert_near(16.0);
}

#[test]
fn every_form_of_triangular_solve() {
    with_and_without_library_steps(|| {
        for flags in 0..8 {
            for transpose in ["NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"] {
                solve(C64, [35, 3], [1, 2, 4].map(|bit| flags & bit != 0), transpose);
            }
        }
        for (element, sizes) in
            [(F16, [4, 1]), (F32, [1, 5]), (F32, [0, 2]), (F64, [3, 0]), (F64, [700, 2]), (C128, [49, 40])]
        {
            solve(element, sizes, [true, false, false], "NO_TRANSPOSE");
        }
    });
}

#[test]
fn cholesky_gives_nan_only_for_the_matrix_that_is_not_definite() {
    with_and_without_library_steps(|| {
        for (element, order) in INEXACT.into_iter().flat_map(|element| [0, 1, 2, 9, 50].map(|order| (element, order))) {
            for lower in [false, true] {
                let arguments = &[triangles(element, [3, order], lower, |index| if index == 1 { -2.0 } else { 4.0 })];
                let (rest, results) = (&format!("{{lower = {lower}}}"), &[arguments[0].shape().clone()]);
                Call { op: "stablehlo.cholesky", rest, arguments, results }.assert_near(8.0);
            }
        }
    });
}

#[test]
fn a_large_cholesky_factor_multiplies_back() {
    with_and_without_library_steps(|| {
        let arguments = &[triangles(F32, [1, 400], true, |_| 4.0)];
        let call = Call {
            op: "stablehlo.cholesky",
            rest: "{lower = true}",
            arguments,
            results: &[arguments[0].shape().clone()],
        };
        let root = Matrix::of(&call.run().unwrap()[0], 0);
        root.times(&root.adjoint()).assert_is(&hermitian(&Matrix::of(&arguments[0], 0), true), F32);
    });
}

fn qr(a: &Literal) -> Vec<Literal> {
    let (&[batch, rows, columns], element) = (a.shape().dims(), a.shape().element()) else { panic!("not a batch") };
    let results = &[a.shape().clone(), shape(element, &[batch, rows.min(columns)])];
    Call {
        op: "stablehlo.custom_call",
        rest: "{call_target_name = \"Qr\"}",
        arguments: std::slice::from_ref(a),
        results,
    }
    .run()
    .unwrap()
}

/// Checks the factors, with all of Q if `is_complete`.
fn check_qr(a: &Literal, is_complete: bool) {
    let (&[batch, rows, columns], element) = (a.shape().dims(), a.shape().element()) else { panic!("not a batch") };
    let (factors, kept) = (qr(a), if is_complete { rows } else { rows.min(columns) });
    let all = numbers(&factors[0]);
    let packed =
        array(
            element,
            &[batch, rows, kept],
            |i| if i % kept < columns { all[i / kept * columns + i % kept] } else { NAN },
        );
    let (rest, results) =
        ("{call_target_name = \"ProductOfElementaryHouseholderReflectors\"}", &[packed.shape().clone()]);
    let q =
        Call { op: "stablehlo.custom_call", rest, arguments: &[packed, factors[1].clone()], results }.run().unwrap();
    for index in 0..batch {
        let (q, packed) = (Matrix::of(&q[0], index), Matrix::of(&factors[0], index));
        q.assert_orthonormal(element);
        let r = Matrix::new(kept, columns, |i, j| if i <= j { packed.at(i, j) } else { C::ZERO });
        q.times(&r).assert_is(&Matrix::of(a, index), element);
    }
}

#[test]
fn qr_factors_are_orthonormal_and_multiply_back() {
    with_and_without_library_steps(|| {
        for element in INEXACT {
            for dims in
                [[1, 1, 1], [2, 5, 1], [2, 1, 4], [3, 6, 6], [2, 60, 37], [1, 33, 50], [0, 3, 3], [2, 3, 0], [2, 0, 3]]
            {
                check_qr(&array(element, &dims, noise), element.is_complex());
            }
        }
        check_qr(&array(F32, &[1, 400, 390], noise), false);
    });
}

#[test]
fn qr_takes_zero_columns_and_extreme_scales() {
    with_and_without_library_steps(|| {
        for scale in [0.0, 1e-30, 1e30] {
            check_qr(&array(C64, &[1, 5, 4], |i| if i % 4 == 1 { C::ZERO } else { noise(i) * scale }), true);
        }
    });
}

#[test]
fn qr_has_the_signs_of_lapack() {
    with_and_without_library_steps(|| {
        let factors = qr(&array(F64, &[1, 2, 2], |i| [3.0, 0.0, 4.0, 5.0][i].into()));
        assert_near(&numbers(&factors[0]), &[-5.0, -4.0, 0.5, 3.0].map(C::from), 1e-15, "the packed factors");
        assert_near(&numbers(&factors[1]), &[1.6, 0.0].map(C::from), 1e-15, "the scales");
    });
}

fn eigh(a: &Literal, lower: bool) -> Vec<Literal> {
    let results = &[a.shape().clone(), shape(a.shape().element().real(), &a.shape().dims()[..2])];
    let rest = &format!("{{call_target_name = \"Eigh\", backend_config = \"{},1,100,1e-6\"}}", u8::from(lower));
    Call { op: "stablehlo.custom_call", rest, arguments: std::slice::from_ref(a), results }.run().unwrap()
}

fn check_eigh(a: &Literal, lower: bool) {
    let (results, element, order) = (eigh(a, lower), a.shape().element(), a.shape().dims()[1]);
    for index in 0..a.shape().dims()[0] {
        let (vectors, values) = (Matrix::of(&results[0], index), &numbers(&results[1])[index * order..][..order]);
        assert!(values.is_sorted_by_key(|value| value.re), "{values:?}");
        vectors.assert_orthonormal(element);
        let scaled = Matrix::new(order, order, |i, j| vectors.at(i, j) * values[j]);
        scaled.times(&vectors.adjoint()).assert_is(&hermitian(&Matrix::of(a, index), lower), element);
    }
}

#[test]
fn eigenvectors_are_orthonormal_and_multiply_back() {
    with_and_without_library_steps(|| {
        for element in INEXACT {
            for sizes in [[1, 0], [0, 2], [2, 1], [2, 2], [3, 7], [1, 40]] {
                let lower = sizes[1] % 2 == 0;
                check_eigh(&triangles(element, sizes, lower, |_| 0.0), lower);
            }
        }
    });
}

#[test]
fn eigh_takes_repeated_values_and_extreme_scales() {
    with_and_without_library_steps(|| {
        for scale in [0.0, 1.0, 1e-30, 1e30] {
            check_eigh(&array(F32, &[1, 12, 12], |i| (scale * if i % 13 == 0 { 2.0 } else { 1.0 }).into()), true);
        }
    });
}

#[test]
fn eigh_gives_nan_only_for_the_matrix_that_is_not_finite() {
    with_and_without_library_steps(|| {
        for bad in [f64::NAN, f64::INFINITY] {
            let results = eigh(&array(F32, &[2, 2, 2], |i| [2.0, 1.0, 1.0, 2.0, 2.0, 0.0, bad, 2.0][i].into()), true);
            assert_near(&numbers(&results[1]), &[1.0.into(), 3.0.into(), NAN, NAN], 1e-6, "the values");
        }
    });
}
