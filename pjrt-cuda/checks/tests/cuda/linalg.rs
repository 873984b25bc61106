//! Linear algebra through cuSOLVER and cuBLAS. Most of these also run on a GPU.
//!
//! Factors are unique only up to signs, so each is checked by what defines it, with plain arithmetic on the host.

use cuda_checks::stand_in::StandIn;
use num_complex::Complex64 as C;
use pjrt_core::ElementType::{self, C64, C128, F32, F64, S32};
use pjrt_core::{Client, ClientOptions, ErrorCode, HostData, Result, Shape};
use pjrt_stablehlo::builder::{Builder, Tensor};
use pjrt_stablehlo::ir::Transposition;
use pjrt_stablehlo::number::{float_from_bits, float_to_bits};

use crate::kit::{eventually, open};
use crate::{Body, Outcome, Test, on_stand_in};

const TYPES: [ElementType; 4] = [F32, F64, C64, C128];
const BATCH: usize = 2;
/// Large enough to be a step of the library's.
const ORDER: usize = 12;

type Build<'a> = &'a dyn for<'b> Fn(&[Tensor<'b>]) -> Vec<Tensor<'b>>;

pub fn tests() -> Vec<Test> {
    let mut tests = on_stand_in![
        an_iteration_that_fails_gives_nan,
        a_large_workspace_is_given_back,
        any_call_of_cusolver_may_fail,
        what_cuda_lacks_is_refused_by_name,
    ];
    let anywhere = [
        ("cholesky_and_lu", cholesky_and_lu as fn() -> Outcome),
        ("triangular_solves", triangular_solves),
        ("qr_and_reflectors", qr_and_reflectors),
        ("singular_values", singular_values),
        ("eigenvalues", eigenvalues),
        ("hard_matrices_spoil_no_other", hard_matrices_spoil_no_other),
        ("cholesky_and_lu_report_the_failing_step", cholesky_and_lu_report_the_failing_step),
        ("tiny_and_empty_matrices", tiny_and_empty_matrices),
    ];
    tests.extend(anywhere.map(|(name, test)| (format!("linalg::{name}"), Body::Anywhere(Box::new(test)))));
    tests
}

#[derive(Clone, Debug)]
struct Matrix {
    rows: usize,
    columns: usize,
    elements: Vec<C>,
}

impl Matrix {
    fn new(rows: usize, columns: usize, element: impl Fn(usize, usize) -> C) -> Self {
        Self { rows, columns, elements: (0..rows * columns).map(|i| element(i / columns, i % columns)).collect() }
    }

    /// Numbers that every type holds exactly.
    fn noise(element: ElementType, rows: usize, columns: usize, seed: usize) -> Self {
        let part = |index: usize| {
            (xxhash_rust::xxh3::xxh3_64_with_seed(&index.to_le_bytes(), seed as u64) % 2048) as f64 / 1024.0 - 1.0
        };
        let at = |index| C::new(part(2 * index), if element.is_complex() { part(2 * index + 1) } else { 0.0 });
        Self::new(rows, columns, |i, j| at(i * columns + j))
    }

    fn at(&self, row: usize, column: usize) -> C {
        self.elements[row * self.columns + column]
    }

    fn map(&self, element: impl Fn(usize, usize, C) -> C) -> Self {
        Self::new(self.rows, self.columns, |i, j| element(i, j, self.at(i, j)))
    }

    fn adjoint(&self) -> Self {
        Self::new(self.columns, self.rows, |i, j| self.at(j, i).conj())
    }

    fn times(&self, other: &Self) -> Self {
        Self::new(self.rows, other.columns, |i, j| (0..self.columns).map(|k| self.at(i, k) * other.at(k, j)).sum())
    }

    /// The first `rows` rows, with zeros below the diagonal.
    fn upper(&self, rows: usize) -> Self {
        Self::new(rows, self.columns, |i, j| if i <= j { self.at(i, j) } else { C::ZERO })
    }

    /// The Hermitian matrix that one triangle gives.
    fn hermitian(&self, lower: bool) -> Self {
        self.map(|i, j, z| {
            if i == j {
                z.re.into()
            } else if (i > j) == lower {
                z
            } else {
                self.at(j, i).conj()
            }
        })
    }

    /// Within LAPACK's own bound of 30 n ε.
    #[track_caller]
    fn assert_is(&self, expected: &Self, element: ElementType) {
        let epsilon = if element.real() == F32 { f32::EPSILON.into() } else { f64::EPSILON };
        let size = expected.elements.iter().map(|z| z.norm()).fold(0.0, f64::max);
        let bound = 30.0 * self.rows.max(self.columns) as f64 * epsilon * size;
        assert_eq!([self.rows, self.columns], [expected.rows, expected.columns]);
        for (actual, expected) in self.elements.iter().zip(&expected.elements) {
            assert!((actual - expected).norm() <= bound, "wrong result in {element}: {actual}, not {expected}");
        }
    }

    #[track_caller]
    fn assert_orthonormal(&self, element: ElementType) {
        let identity = Self::new(self.columns, self.columns, |i, j| f64::from(i == j).into());
        self.adjoint().times(self).assert_is(&identity, element);
    }
}

fn noise(element: ElementType, rows: usize, columns: usize) -> Vec<Matrix> {
    (0..BATCH).map(|seed| Matrix::noise(element, rows, columns, seed + rows * columns)).collect()
}

fn program(element: ElementType, dims: &[[usize; 3]], build: Build) -> String {
    let builder = Builder::new("linalg");
    let parameters: Vec<_> = dims.iter().map(|&dims| builder.parameter(element, dims)).collect();
    builder.finish(&build(&parameters)).unwrap().to_string()
}

/// An LU factorisation and an `eig`.
pub fn with_and_without_an_expansion() -> [String; 2] {
    let dims = &[[1, ORDER, ORDER]];
    [program(F32, dims, &|x| x[0].lu().to_vec()), program(F32, dims, &|x| x[0].eig().to_vec())]
}

/// Runs a program on batches, and gives all results of each problem. A vector is one column.
fn run(client: &dyn Client, text: &str, batches: &[&[Matrix]]) -> Result<Vec<Vec<Matrix>>> {
    let executable = client.compile_mlir(text)?;
    let mut arguments = Vec::new();
    for (shape, batch) in executable.parameter_shapes()?.iter().zip(batches) {
        let real = shape.element().real();
        let numbers = batch.iter().flat_map(|matrix| &matrix.elements);
        let parts = numbers.flat_map(|z| [z.re, z.im].into_iter().take(1 + usize::from(shape.element().is_complex())));
        let bytes: Vec<u8> = parts
            .flat_map(|part| float_to_bits(real, part).to_le_bytes().into_iter().take(real.host_bytes()))
            .collect();
        arguments.push(client.buffer_from_host(HostData::borrowed(&bytes), shape, &client.default_memory(), None)?);
    }
    let mut problems = vec![Vec::new(); batches[0].len()];
    for result in executable.run(&arguments.iter().map(|buffer| &**buffer).collect::<Vec<_>>())? {
        let numbers = numbers(result.shape(), &result.to_bytes().wait()?);
        let [rows, columns] = [1, 2].map(|axis| result.shape().dims().get(axis).copied().unwrap_or(1));
        for (index, results) in problems.iter_mut().enumerate() {
            results.push(Matrix::new(rows, columns, |i, j| numbers[(index * rows + i) * columns + j]));
        }
    }
    Ok(problems)
}

fn numbers(shape: &Shape, bytes: &[u8]) -> Vec<C> {
    let real = shape.element().real();
    let part = |bytes: &[u8]| {
        let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        if real == S32 { bits as i32 as f64 } else { float_from_bits(real, bits) }
    };
    let number = |bytes: &[u8]| C::new(part(&bytes[..real.host_bytes()]), part(&bytes[real.host_bytes()..]));
    bytes.chunks(shape.element().host_bytes()).map(number).collect()
}

/// On the stand-in it also checks that the libraries ran this many routines for each problem.
#[track_caller]
fn compute(element: ElementType, batches: &[&[Matrix]], routines: u64, build: Build) -> Vec<Vec<Matrix>> {
    let dims: Vec<_> = batches.iter().map(|batch| [batch.len(), batch[0].rows, batch[0].columns]).collect();
    let count = || StandIn::find().map(|stand_in| stand_in.count("routines run"));
    let before = count();
    let results = run(&*open(ClientOptions::new()).unwrap(), &program(element, &dims, build), batches).unwrap();
    assert_eq!(count(), before.map(|before| before + routines * batches[0].len() as u64), "routines run");
    results
}

fn check_lu(a: &Matrix, [packed, pivots, permutation]: [&Matrix; 3], element: ElementType) {
    let steps = a.rows.min(a.columns);
    let mut order: Vec<usize> = (0..a.rows).collect();
    for step in 0..steps {
        order.swap(step, pivots.at(step, 0).re as usize);
    }
    assert!(permutation.elements.iter().map(|row| row.re as usize).eq(order.iter().copied()), "wrong permutation");
    let lower = Matrix::new(a.rows, steps, |i, j| if i > j { packed.at(i, j) } else { f64::from(i == j).into() });
    lower.times(&packed.upper(steps)).assert_is(&a.map(|i, j, _| a.at(order[i], j)), element);
}

fn cholesky_and_lu() -> Outcome {
    for element in TYPES {
        let dominant = |a: &Matrix| a.map(|i, j, z| if i == j { 30.0.into() } else { z });
        let square: Vec<_> = noise(element, ORDER, ORDER).iter().map(dominant).collect();
        let [tall, wide] = [noise(element, 20, 9), noise(element, 9, 13)];
        let problems = compute(element, &[&square, &tall, &wide], 4, &|x| {
            [&[x[0].cholesky(true), x[0].cholesky(false)][..], &x[1].lu(), &x[2].lu()].concat()
        });
        for (index, results) in problems.iter().enumerate() {
            results[0].times(&results[0].adjoint()).assert_is(&square[index].hermitian(true), element);
            results[1].adjoint().times(&results[1]).assert_is(&square[index].hermitian(false), element);
            check_lu(&tall[index], [&results[2], &results[3], &results[4]], element);
            check_lu(&wide[index], [&results[5], &results[6], &results[7]], element);
        }
    }
    Ok(())
}

fn triangular_solves() -> Outcome {
    let mut forms = Vec::new();
    for flags in 0..8 {
        for transpose in [Transposition::None, Transposition::Transpose, Transposition::Adjoint] {
            forms.push(([1, 2, 4].map(|bit| flags & bit != 0), transpose));
        }
    }
    for element in TYPES {
        let dominant = |a: &Matrix| a.map(|i, j, z| if i == j { z + 3.0 } else { z / 4.0 });
        let a: Vec<_> = noise(element, ORDER, ORDER).iter().map(dominant).collect();
        let [tall, wide] = [noise(element, ORDER, 3), noise(element, 5, ORDER)];
        let problems = compute(element, &[&a, &tall, &wide], forms.len() as u64, &|x| {
            let solve = |&([left, lower, unit], transpose): &([bool; 3], Transposition)| {
                x[0].triangular_solve(x[if left { 1 } else { 2 }], left, lower, unit, transpose)
            };
            forms.iter().map(solve).collect()
        });
        for (x, &([left, lower, unit], transpose)) in problems[1].iter().zip(&forms) {
            let triangle = a[1].map(|i, j, z| match i == j {
                true if unit => C::ONE,
                false if (i > j) != lower => C::ZERO,
                _ => z,
            });
            let applied = match transpose {
                Transposition::Transpose => triangle.adjoint().map(|_, _, z| z.conj()),
                Transposition::Adjoint => triangle.adjoint(),
                _ => triangle,
            };
            match left {
                true => applied.times(x).assert_is(&tall[1], element),
                false => x.times(&applied).assert_is(&wide[1], element),
            }
        }
    }
    Ok(())
}

fn qr_and_reflectors() -> Outcome {
    for element in TYPES {
        let [a, tall, wide] = [[14, 9], [14, 3], [9, 14]].map(|[rows, columns]| noise(element, rows, columns));
        let problems = compute(element, &[&a, &tall, &wide], 7, &|x| {
            let [packed, scales] = x[0].householder_qr();
            let mut results = vec![packed, packed.householder_product(scales), x[2].householder_qr()[0]];
            for (other, left) in [(x[1], true), (x[2], false)] {
                results.extend([false, true].map(|adjoint| packed.apply_reflectors(scales, other, left, adjoint)));
            }
            results
        });
        for (index, results) in problems.iter().enumerate() {
            let q = &results[1];
            q.assert_orthonormal(element);
            q.times(&results[0].upper(9)).assert_is(&a[index], element);
            let r = results[2].upper(9);
            r.adjoint().times(&r).assert_is(&wide[index].adjoint().times(&wide[index]), element);

            // `q` is the first nine columns of the product of the reflectors.
            let top = |x: &Matrix| Matrix::new(9, x.columns, |i, j| x.at(i, j));
            q.adjoint().times(&results[3]).assert_is(&top(&tall[index]), element);
            top(&results[4]).assert_is(&q.adjoint().times(&tall[index]), element);
            top(&results[5].adjoint()).assert_is(&wide[index].times(q).adjoint(), element);
            results[6].times(q).adjoint().assert_is(&top(&wide[index].adjoint()), element);
        }
    }
    Ok(())
}

fn check_svd(a: &Matrix, results: &[Matrix], element: ElementType) {
    let [u, values, vh] = &results[..3] else { unreachable!() };
    assert!(values.elements.is_sorted_by(|x, y| x.re >= y.re && y.re >= 0.0), "{values:?}");
    u.assert_orthonormal(element);
    vh.adjoint().assert_orthonormal(element);
    let middle = Matrix::new(u.columns, vh.rows, |i, j| if i == j { values.at(i, 0) } else { C::ZERO });
    u.times(&middle).times(vh).assert_is(a, element);
}

fn singular_values() -> Outcome {
    for (element, [rows, columns]) in [(F32, [14, 9]), (F64, [9, 14]), (C64, [10, 13]), (C128, [13, 10])] {
        let a = noise(element, rows, columns);
        let build: Build = &|x| [&x[0].svd(false)[..], &x[0].svd(true), &[x[0].singular_values()]].concat();
        for (a, results) in a.iter().zip(compute(element, &[&a], 3, build)) {
            check_svd(a, &results, element);
            check_svd(a, &results[3..], element);
            results[6].assert_is(&results[1], element);
        }
    }
    Ok(())
}

/// `results` starts with the values and the vectors.
fn check_eigenvectors(a: &Matrix, results: &[Matrix], element: ElementType) {
    let [values, vectors] = &results[..2] else { unreachable!() };
    a.times(vectors).assert_is(&vectors.map(|_, j, z| z * values.at(j, 0)), element);
    let gram = vectors.adjoint().times(vectors);
    Matrix::new(a.rows, 1, |i, _| gram.at(i, i)).assert_is(&Matrix::new(a.rows, 1, |_, _| C::ONE), element);
}

/// `results` starts with those of `tridiagonal(true)`.
fn check_tridiagonal(a: &Matrix, results: &[Matrix], element: ElementType) {
    let [packed, diagonal, beside, scales] = &results[..4] else { unreachable!() };
    let mut q = a.map(|i, j, _| f64::from(i == j).into());
    for k in 0..scales.rows {
        let v = |i: usize| if i > k + 1 { packed.at(i, k) } else { f64::from(i == k + 1).into() };
        q = q.times(&a.map(|i, j, _| f64::from(i == j) - scales.at(k, 0) * v(i) * v(j).conj()));
    }
    let form = a.map(|i, j, _| match i.abs_diff(j) {
        0 => diagonal.at(i, 0),
        1 => beside.at(i.min(j), 0),
        _ => C::ZERO,
    });
    q.times(&form).times(&q.adjoint()).assert_is(&a.hermitian(true), element);
    packed.map(|i, j, z| if i < j || i > j + 1 { form.at(i, j) } else { z }).assert_is(&form, element);
    assert!(
        packed.map(|i, j, z| if i < j { z } else { a.at(i, j) }).elements == a.elements,
        "the other triangle changed"
    );
}

fn eigenvalues() -> Outcome {
    for element in TYPES {
        let a = noise(element, ORDER, ORDER);
        let build: Build =
            &|x| [&x[0].eigh(true)[..], &x[0].eigh(false), &x[0].eig(), &x[0].tridiagonal(true)].concat();
        for (a, results) in a.iter().zip(compute(element, &[&a], 4, build)) {
            for (lower, results) in [(true, &results[..2]), (false, &results[2..4])] {
                assert!(results[0].elements.is_sorted_by_key(|value| value.re));
                results[1].assert_orthonormal(element);
                check_eigenvectors(&a.hermitian(lower), results, element);
            }
            assert!(results[4].elements.iter().any(|value| value.im != 0.0), "no eigenvector needs unpacking");
            check_eigenvectors(a, &results[4..], element);
            check_tridiagonal(a, &results[6..], element);
        }
    }
    Ok(())
}

fn hard_matrices_spoil_no_other() -> Outcome {
    for (element, extreme) in [(F32, 2f64.powi(100)), (C128, 2f64.powi(900))] {
        let plain = Matrix::noise(element, ORDER, ORDER, 0);
        let spoilt = |bad: f64| plain.map(|i, j, z| if (i, j) == (5, 2) { bad.into() } else { z });
        let scales = [extreme, 1.0 / extreme, 0.0];
        let mut a = vec![spoilt(f64::NAN), spoilt(f64::INFINITY)];
        a.extend(scales.map(|scale| plain.map(|_, _, z| z * scale)));
        let problems = compute(element, &[&a], 6, &|x| {
            let [packed, scales] = x[0].householder_qr();
            let qr = [packed, packed.householder_product(scales)];
            [&x[0].svd(false)[..], &x[0].eigh(true), &x[0].eig(), &qr, &x[0].tridiagonal(true)].concat()
        });
        for results in &problems[..2] {
            assert!(results[..7].iter().flat_map(|result| &result.elements).all(|z| z.re.is_nan()), "not all NaN");
            assert!(!results[7].elements.iter().all(|z| z.is_finite()));
        }
        for (a, results) in a.iter().zip(&problems).skip(2) {
            check_svd(a, results, element);
            check_eigenvectors(&a.hermitian(true), &results[3..], element);
            check_eigenvectors(a, &results[5..], element);
            results[8].times(&results[7].upper(ORDER)).assert_is(a, element);
            check_tridiagonal(a, &results[9..], element);
        }
    }
    Ok(())
}

fn cholesky_and_lu_report_the_failing_step() -> Outcome {
    let matrices = format!("tensor<4x{ORDER}x{ORDER}xf32>");
    let [matrix_layout, vector_layout, number_layout] =
        ["dense<[1, 2, 0]> : tensor<3xindex>", "dense<[1, 0]> : tensor<2xindex>", "dense<0> : tensor<1xindex>"];
    let text = format!(
        "func.func @main(%a: {matrices}) -> (tensor<4xi32>, tensor<4xi32>) {{
           %0:2 = stablehlo.custom_call @cusolver_potrf_ffi(%a) {{mhlo.backend_config = {{lower = true}},
             operand_layouts = [{matrix_layout}], result_layouts = [{matrix_layout}, {number_layout}]}}
             : ({matrices}) -> ({matrices}, tensor<4xi32>)
           %1:3 = stablehlo.custom_call @cusolver_getrf_ffi(%a) {{
             operand_layouts = [{matrix_layout}], result_layouts = [{matrix_layout}, {vector_layout}, {number_layout}]}}
             : ({matrices}) -> ({matrices}, tensor<4x{ORDER}xi32>, tensor<4xi32>)
           return %0#1, %1#2 : tensor<4xi32>, tensor<4xi32>
         }}"
    );
    let identity_but = |step: usize, value: f64| {
        Matrix::new(ORDER, ORDER, |i, j| if i == j && i + 1 == step { value } else { f64::from(i == j) }.into())
    };
    let a = [identity_but(1, 4.0), identity_but(3, -1.0), identity_but(7, 0.0), identity_but(ORDER, f64::NAN)];
    let problems = run(&*open(ClientOptions::new())?, &text, &[&a])?;
    let steps = |routine: usize| problems.iter().map(move |results| results[routine].at(0, 0).re as usize);
    assert!(steps(0).eq([0, 3, 7, ORDER]) && steps(1).take(3).eq([0, 0, 7]), "{problems:?}");
    Ok(())
}

/// `eig` and `tridiagonal` are steps at any size, unless there is nothing to compute.
fn tiny_and_empty_matrices() -> Outcome {
    for (order, routines) in [(0, 0), (1, 2), (2, 2)] {
        let a = noise(F64, order, order);
        let build: Build = &|x| [&x[0].eig()[..], &x[0].tridiagonal(true), &x[0].svd(true)].concat();
        for (a, results) in a.iter().zip(compute(F64, &[&a], routines, build)) {
            check_eigenvectors(a, &results, F64);
            check_tridiagonal(a, &results[2..], F64);
            check_svd(a, &results[6..], F64);
        }
    }
    Ok(())
}

fn an_iteration_that_fails_gives_nan(_: StandIn) -> Outcome {
    // SAFETY: no other thread reads the environment yet.
    unsafe { std::env::set_var("STAND_IN_UNCONVERGED", "3") };
    let build: Build = &|x| [&x[0].svd(false)[..], &x[0].eigh(true), &x[0].eig()].concat();
    let results = compute(F32, &[&noise(F32, ORDER, ORDER)], 3, build).concat();
    assert!(results.iter().flat_map(|result| &result.elements).all(|z| z.re.is_nan()));
    Ok(())
}

/// The stand-in asks for 64 bytes for each element.
fn a_large_workspace_is_given_back(stand_in: StandIn) -> Outcome {
    const ROWS: usize = 60_000;
    let client = open(ClientOptions::new())?;
    let executable = client.compile_mlir(program(F32, &[[1, ROWS, 9]], &|x| vec![x[0].singular_values()]))?;
    let argument = client.zeros(&executable.parameter_shapes()?[0], &client.default_memory())?;
    executable.run(&[&*argument])?[0].ready_event().wait()?;
    assert_eq!(["routines run", "cuMemFree_v2"].map(|counter| stand_in.count(counter)), [1, 1]);
    Ok(())
}

/// The failure is an error that names the call, the same client works afterwards, and nothing leaks.
fn any_call_of_cusolver_may_fail(stand_in: StandIn) -> Outcome {
    let a = noise(F32, ORDER, ORDER);
    let text = program(F32, &[[BATCH, ORDER, ORDER]], &|x| x[0].eigh(true).to_vec());
    for call in ["Create", "CreateParams", "SetStream", "Xsyevd_bufferSize", "Xsyevd"] {
        let client = open(ClientOptions::new())?;
        let function = format!("cusolverDn{call}");
        stand_in.fail(&function, u64::from(call == "Xsyevd"));
        let error = run(&*client, &text, &[&a]).unwrap_err();
        assert!(error.message().contains(&format!("{function} gave CUSOLVER_STATUS_INTERNAL_ERROR")), "{error}");
        check_eigenvectors(&a[1].hermitian(true), &run(&*client, &text, &[&a])?[1], F32);
        drop(client);
        eventually("all is given back", || stand_in.count("live objects") == 0);
    }
    Ok(())
}

fn what_cuda_lacks_is_refused_by_name(_: StandIn) -> Outcome {
    let client = open(ClientOptions::new())?;
    let text = |build: Build| program(F32, &[[1, ORDER, ORDER]], build);
    let with_left = text(&|x| x[0].eig().to_vec()).replace("compute_left = 78", "compute_left = 86");
    for (text, name) in [
        (text(&|x| x[0].schur().to_vec()), "`schur`"),
        (text(&|x| x[0].hessenberg().to_vec()), "`hessenberg`"),
        (text(&|x| x[0].pivoted_qr().to_vec()), "`pivoted_qr`"),
        (with_left, "`eig` with left eigenvectors"),
    ] {
        let error = client.compile_mlir(text).map(drop).unwrap_err();
        assert!(error.code() == ErrorCode::Unimplemented && error.message().contains(name), "{error}");
    }
    Ok(())
}
