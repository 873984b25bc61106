//! The builder's factorisations, which are LAPACK's custom calls. Each is checked by what defines it.

use num_complex::Complex64 as C;
use pjrt_core::ElementType::{self, *};
use pjrt_core::{ErrorCode, Result};
use pjrt_stablehlo::builder::{Builder, Tensor};
use pjrt_stablehlo::ir::Literal;

use crate::matrix::Matrix;
use crate::support::{
    INEXACT, array, assert_near, from_bits, noise, numbers, plan, run, with_and_without_library_steps,
    without_library_steps,
};

const BATCH: usize = 2;
/// Rows and columns. The longest reach the second width of panel.
const SHAPES: [[usize; 2]; 7] = [[0, 2], [3, 0], [1, 1], [1, 3], [5, 5], [37, 35], [6, 9]];

fn program(arguments: &[Literal], build: impl for<'b> Fn(&[Tensor<'b>]) -> Vec<Tensor<'b>>) -> String {
    let builder = Builder::new("test");
    let shapes = arguments.iter().map(Literal::shape);
    let parameters: Vec<_> = shapes.map(|shape| builder.parameter(shape.element(), shape.dims())).collect();
    builder.finish(&build(&parameters)).unwrap().to_string()
}

fn try_compute(
    arguments: &[&Literal],
    build: impl for<'b> Fn(&[Tensor<'b>]) -> Vec<Tensor<'b>>,
) -> Result<Vec<Literal>> {
    let arguments: Vec<Literal> = arguments.iter().copied().cloned().collect();
    run(&program(&arguments, build), &arguments)
}

fn compute(arguments: &[&Literal], build: impl for<'b> Fn(&[Tensor<'b>]) -> Vec<Tensor<'b>>) -> Vec<Literal> {
    try_compute(arguments, build).unwrap()
}

fn each_shape(test: impl Fn(&Literal, ElementType, usize, usize)) {
    for element in [F32, C128] {
        for [rows, columns] in SHAPES {
            test(&array(element, &[BATCH, rows, columns], noise), element, rows, columns);
        }
    }
}

fn integers(literal: &Literal) -> Vec<usize> {
    literal.to_vec::<i32>().unwrap().into_iter().map(|value| value as usize).collect()
}

/// The first `rows` rows, with zeros below the diagonal.
fn upper(packed: &Matrix, rows: usize) -> Matrix {
    Matrix::new(rows, packed.columns, |i, j| if i <= j { packed.at(i, j) } else { C::ZERO })
}

#[test]
fn lu_multiplies_back_to_the_permuted_rows() {
    with_and_without_library_steps(|| {
        each_shape(|a, element, rows, columns| {
            let results = compute(&[a], |x| x[0].lu().to_vec());
            let steps = rows.min(columns);
            for index in 0..BATCH {
                let mut order: Vec<usize> = (0..rows).collect();
                for (step, &pivot) in integers(&results[1])[index * steps..][..steps].iter().enumerate() {
                    order.swap(step, pivot);
                }
                assert_eq!(order, integers(&results[2])[index * rows..][..rows]);
                let packed = Matrix::of(&results[0], index);
                let lower =
                    Matrix::new(rows, steps, |i, j| if i > j { packed.at(i, j) } else { f64::from(i == j).into() });
                assert!(lower.elements.iter().all(|z| z.norm() < 1.5), "the pivots are not the largest");
                let a = Matrix::of(a, index);
                let permuted = Matrix::new(rows, columns, |i, j| a.at(order[i], j));
                lower.times(&upper(&packed, steps)).assert_is(&permuted, element);
            }
        });
    });
}

#[test]
fn lu_of_a_singular_matrix_is_finite() {
    with_and_without_library_steps(|| {
        let a = array(F64, &[3, 5], |i| ([1.0, 2.0, 4.0][i / 5] * (i % 5) as f64).into());
        let expected = [[0.0, 1.0, 2.0, 3.0, 4.0], [0.0, 4.0, 8.0, 12.0, 16.0], [0.0, 0.5, 0.0, 0.0, 0.0]];
        let expected: Vec<C> = expected.as_flattened().iter().map(C::from).collect();
        assert_eq!(numbers(&compute(&[&a], |x| x[0].lu().to_vec())[0]), expected);
    });
}

#[test]
fn reflectors_are_applied_from_either_side() {
    with_and_without_library_steps(|| {
        for (element, order) in [(F32, 1), (F64, 6), (C64, 35)] {
            let a = array(element, &[BATCH, order, order], noise);
            let c = array(element, &[BATCH, order, 3], |i| noise(i + 9999));
            let results = compute(&[&a, &c], |x| {
                let [packed, scales] = x[0].householder_qr();
                let wide = x[1].transpose([0, 2, 1]);
                let mut results = vec![packed.householder_product(scales), wide];
                for (other, left) in [(x[1], true), (wide, false)] {
                    results.extend([false, true].map(|adjoint| packed.apply_reflectors(scales, other, left, adjoint)));
                }
                results
            });
            let [q, wide] = [0, 1].map(|i| Matrix::of(&results[i], 1));
            let tall = Matrix::of(&c, 1);
            let expected = [q.times(&tall), q.adjoint().times(&tall), wide.times(&q), wide.times(&q.adjoint())];
            for (result, expected) in results[2..].iter().zip(&expected) {
                Matrix::of(result, 1).assert_is(expected, element);
            }
        }
    });
}

fn check_svd(a: &Literal, is_full: bool) {
    let element = a.shape().element();
    let results = compute(&[a], |x| [&x[0].svd(is_full)[..], &[x[0].singular_values()]].concat());
    for index in 0..a.shape().dims()[0] {
        let [u, values, vh, alone] = [0, 1, 2, 3].map(|i| Matrix::of(&results[i], index));
        assert!(values.elements.is_sorted_by(|x, y| x.re >= y.re && y.re >= 0.0), "{:?}", values.elements);
        alone.assert_is(&values, element);
        u.assert_orthonormal(element);
        vh.adjoint().assert_orthonormal(element);
        let middle = Matrix::new(u.columns, vh.rows, |i, j| if i == j { values.at(i, 0) } else { C::ZERO });
        u.times(&middle).times(&vh).assert_is(&Matrix::of(a, index), element);
    }
}

#[test]
fn singular_vectors_are_orthonormal_and_multiply_back() {
    with_and_without_library_steps(|| {
        each_shape(|a, element, _, _| check_svd(a, element.is_complex()));
    });
}

#[test]
fn svd_takes_low_ranks_and_extreme_scales() {
    with_and_without_library_steps(|| {
        for scale in [0.0, 1.0, 1e-30, 1e30] {
            check_svd(&array(F32, &[1, 9, 6], |i| (scale * (i / 6 * (i % 2) + i % 3) as f64).into()), true);
        }
    });
}

#[test]
fn svd_does_not_square_the_condition_number() {
    with_and_without_library_steps(|| {
        // Läuchli's matrix has the singular values √(2 + δ²) and δ, but `aᴴ × a` rounds to a singular matrix.
        let a = array(F64, &[3, 2], |i| [1.0, 1.0, 1e-10, 0.0, 0.0, 1e-10][i].into());
        let values = numbers(&compute(&[&a], |x| vec![x[0].singular_values()])[0]);
        assert_near(&values, &[2f64.sqrt().into(), 1e-10.into()], 1e-15, "the singular values");
    });
}

#[test]
fn tridiagonal_solves_pivot() {
    with_and_without_library_steps(|| {
        for (element, order) in [(F32, 2), (F64, 40), (C64, 1), (C128, 7)] {
            let band = |seed: usize| array(element, &[BATCH, order], |i| noise(i + seed));
            let diagonal =
                array(element, &[BATCH, order], |i| if order > 1 && i % order == 0 { C::ZERO } else { noise(i) });
            let [below, above] = [band(100), band(200)];
            let b = array(element, &[BATCH, order, 3], noise);
            let x = compute(&[&b, &below, &diagonal, &above], |x| vec![x[0].tridiagonal_solve(x[1], x[2], x[3])]);
            let bands = [&below, &diagonal, &above].map(|band| Matrix::of(band, 1));
            let a =
                Matrix::new(order, order, |i, j| if i.abs_diff(j) <= 1 { bands[j + 1 - i].at(i, 0) } else { C::ZERO });
            let x = Matrix::of(&x[0], 1);
            // The residual is small beside the solution.
            let residual = a.times(&x);
            let b = Matrix::of(&b, 1);
            Matrix::new(order, 3, |i, j| x.at(i, j) + residual.at(i, j) - b.at(i, j)).assert_is(&x, element);
        }
        let ones = array(F32, &[2], |_| C::ONE);
        let x = compute(&[&array(F32, &[2, 1], noise), &ones], |x| vec![x[0].tridiagonal_solve(x[1], x[1], x[1])]);
        assert!(numbers(&x[0]).iter().all(|z| z.is_nan()), "a singular system has no solution");
    });
}

#[test]
fn pivoted_qr_multiplies_back_to_the_permuted_columns() {
    for element in INEXACT {
        let a = array(element, &[BATCH, 9, 5], |i| noise(i) * (1 + i % 5) as f64);
        let results = compute(&[&a], |x| {
            let [packed, scales, columns] = x[0].pivoted_qr();
            vec![packed.householder_product(scales), packed, columns]
        });
        let r = upper(&Matrix::of(&results[1], 1), 5);
        assert!((0..5).map(|i| r.at(i, i).norm()).rev().is_sorted());
        let order = &integers(&results[2])[5..];
        let a = Matrix::of(&a, 1);
        Matrix::of(&results[0], 1).times(&r).assert_is(&Matrix::new(9, 5, |i, j| a.at(i, order[j])), element);
    }
}

#[test]
fn eig_and_schur_multiply_back() {
    for (element, order) in INEXACT.into_iter().flat_map(|element| [0, 1, 7].map(|order| (element, order))) {
        let a = array(element, &[BATCH, order, order], noise);
        let results = compute(&[&a], |x| [x[0].eig(), x[0].schur()].concat());
        let [values, vectors, t, z] = [0, 1, 2, 3].map(|i| Matrix::of(&results[i], 1));
        let a = Matrix::of(&a, 1);
        assert!((0..order).all(|j| (vectors.adjoint().times(&vectors).at(j, j).re - 1.0).abs() < 1e-5));
        a.times(&vectors).assert_is(&vectors.scaled(&values), element);
        z.assert_orthonormal(element);
        assert!((0..order).all(|i| (0..i.saturating_sub(1)).all(|j| t.at(i, j) == C::ZERO)));
        z.times(&t).times(&z.adjoint()).assert_is(&a, element);
    }
}

/// The `Q` of a reduction to Hessenberg or tridiagonal form.
fn reduction_q(packed: &Matrix, scales: &Matrix) -> Matrix {
    let order = packed.rows;
    let mut q = Matrix::new(order, order, |i, j| f64::from(i == j).into());
    for k in 0..scales.rows {
        let v = |i: usize| if i > k + 1 { packed.at(i, k) } else { f64::from(i == k + 1).into() };
        q = q.times(&Matrix::new(order, order, |i, j| f64::from(i == j) - scales.at(k, 0) * v(i) * v(j).conj()));
    }
    q
}

#[test]
fn hessenberg_and_tridiagonal_forms_multiply_back() {
    for (element, order) in INEXACT.into_iter().flat_map(|element| [0, 1, 6].map(|order| (element, order))) {
        let mirrored = |i: usize| i / (order * order) * order * order + i % order * order + i / order % order;
        let a = array(element, &[BATCH, order, order], |i| noise(i) + noise(mirrored(i)).conj());
        let results = compute(&[&a], |x| [&x[0].hessenberg()[..], &x[0].tridiagonal(true), &x[0].eigh(false)].concat());
        let [h, h_scales, t, diagonal, beside, t_scales, values, vectors] =
            std::array::from_fn(|i| Matrix::of(&results[i], 1));
        let hessenberg = Matrix::new(order, order, |i, j| if i <= j + 1 { h.at(i, j) } else { C::ZERO });
        let tridiagonal = Matrix::new(order, order, |i, j| match i.abs_diff(j) {
            0 => diagonal.at(i, 0),
            1 => beside.at(i.min(j), 0),
            _ => C::ZERO,
        });
        let a = Matrix::of(&a, 1);
        for (q, form) in [(reduction_q(&h, &h_scales), hessenberg), (reduction_q(&t, &t_scales), tridiagonal)] {
            q.times(&form).times(&q.adjoint()).assert_is(&a, element);
        }
        vectors.scaled(&values).times(&vectors.adjoint()).assert_is(&a, element);
    }
}

#[test]
fn a_matrix_that_is_not_finite_spoils_no_other() {
    with_and_without_library_steps(|| {
        for bad in [f64::NAN, f64::INFINITY] {
            let a = array(F32, &[BATCH, 5, 5], |i| if i == 5 { bad.into() } else { noise(i) });
            let results = compute(&[&a], |x| {
                [&x[0].svd(false)[..], &x[0].eigh(true), &x[0].lu()[..1], &x[0].householder_qr()[..1]].concat()
            });
            for result in &results {
                assert!(!Matrix::of(result, 0).elements.iter().all(|z| z.is_finite()));
                assert!(Matrix::of(result, 1).elements.iter().all(|z| z.is_finite()));
            }
        }
    });
}

#[test]
fn what_has_no_expansion_is_refused_by_name() {
    without_library_steps(|| {
        let error = try_compute(&[&array(F32, &[3, 3], noise)], |x| x[0].schur().to_vec()).unwrap_err();
        assert!(error.code() == ErrorCode::Unimplemented && error.message().contains("`schur`"), "{error}");
    });
}

#[test]
fn the_plan_names_the_routine() {
    let text = program(&[array(F64, &[3, 20, 10], noise)], |x| x[0].svd(false).to_vec());
    let plan = plan(&text).unwrap().to_string();
    assert!(plan.contains("svd f64 batch=3 m=20 n=10"), "{plan}");
}

#[test]
fn the_builder_refuses_what_is_no_matrix() {
    for (element, dims, message) in
        [(F32, &[3][..], "expected matrices"), (S32, &[3, 3], "expected matrices"), (F32, &[2, 3], "expected square")]
    {
        let builder = Builder::new("test");
        let error = builder.finish(&builder.parameter(element, dims).eig()).unwrap_err();
        assert!(error.message().contains(message), "{error}");
    }
}

const POTRF: &str = r#"func.func @main(%a: tensor<2x5x5xf32>) -> (tensor<2x5x5xf32>, tensor<2xi32>) {
  %0:2 = stablehlo.custom_call @lapack_spotrf_ffi(%a) {mhlo.backend_config = {uplo = 76 : ui8},
    operand_layouts = [dense<[1, 2, 0]> : tensor<3xindex>],
    result_layouts = [dense<[1, 2, 0]> : tensor<3xindex>, dense<0> : tensor<1xindex>]}
    : (tensor<2x5x5xf32>) -> (tensor<2x5x5xf32>, tensor<2xi32>)
  return %0#0, %0#1 : tensor<2x5x5xf32>, tensor<2xi32>
}"#;

#[test]
fn potrf_keeps_the_other_triangle_and_reports_the_failing_step() {
    with_and_without_library_steps(|| {
        let matrices = |diagonal: f64| {
            array(F32, &[2, 5, 5], |i| match (i / 5 % 5, i % 5) {
                _ if i == 25 + 12 => -C::ONE,
                (row, column) if row == column => diagonal.into(),
                (row, column) => if row < column { 7.0 } else { 0.0 }.into(),
            })
        };
        let results = run(POTRF, &[matrices(4.0)]).unwrap();
        assert_eq!(numbers(&results[0])[..25], numbers(&matrices(2.0))[..25]);
        assert_eq!(integers(&results[1]), [0, 3]);
    });
}

#[test]
fn a_wrong_call_is_refused_with_its_cause() {
    for (old, new, cause) in [
        ("76 : ui8", "75 : ui8", "`uplo`"),
        ("76 : ui8", "76 : ui8, fast = true", "`fast`"),
        ("operand_layouts = [dense<[1, 2, 0]>", "operand_layouts = [dense<[2, 1, 0]>", "`operand_layouts`"),
        ("spotrf", "dpotrf", "elements of f64"),
        ("2x5x5", "2x5x4", "operand 0"),
        ("2xi32", "2xi64", "result 1"),
        ("spotrf", "ssyevd", "`mode`"),
    ] {
        let error = plan(&POTRF.replace(old, new)).map(drop).unwrap_err();
        assert!(error.message().contains(cause) && error.message().contains("lapack_"), "{error}");
    }
}

#[test]
fn a_pivot_out_of_range_exchanges_nothing() {
    with_and_without_library_steps(|| {
        let text = "func.func @main(%pivots: tensor<4xi32>) -> tensor<5xi32> {
          %0 = stablehlo.custom_call @cu_lu_pivots_to_permutation(%pivots) : (tensor<4xi32>) -> tensor<5xi32>
          return %0 : tensor<5xi32>
        }";
        let pivots = from_bits(S32, &[4], |i| [4, 5, i32::MIN as u64, 0][i]);
        assert_eq!(integers(&run(text, &[pivots]).unwrap()[0]), [3, 1, 2, 4, 0]);
    });
}
