//! Reads the custom calls of LAPACK, of cuSOLVER and of the TPU as the same routines.

use pjrt_core::{Error, Result, Shape};
use pjrt_stablehlo::ir::CustomCall;

use super::problem;
use super::settings::{Settings, check_layouts, is_lower_in_text};
use crate::linalg_target::{Family, LinalgTarget, Name};
use crate::lower::tensor::Tensor;
use crate::plan::{Routine, SvdVectors, TriangularSystem};

pub fn custom_call<'g>(
    target: LinalgTarget,
    call: &CustomCall,
    operands: &[Tensor<'g>],
    shapes: &[&Shape],
    results: &[&Shape],
) -> Result<Vec<Tensor<'g>>> {
    let Some(first) = shapes.first() else { return Err(Error::invalid_argument("expected an operand")) };
    if let Family::Lapack(Some(element)) = target.family
        && first.element() != element
    {
        return Err(Error::invalid_argument(format!("expected elements of {element}, not {first}")));
    }
    let mut settings = Settings::of(call);
    // cuSOLVER's `gesvd` takes a wide matrix as the transpose of a tall one.
    let is_transposed = target.family == Family::Cuda && target.name == Name::Gesvd && settings.flag("transposed")?;
    let routine = routine(target, call, &mut settings, shapes, results)?;
    settings.finish()?;
    if target.family != Family::Tpu {
        let is_row_major = is_transposed || target.name == Name::PivotsToPermutation;
        let column_major_rank = (!is_row_major).then(|| target.batch_rank(first.rank()) + 2);
        check_layouts(call, "operand_layouts", shapes, column_major_rank)?;
        check_layouts(call, "result_layouts", results, column_major_rank)?;
    }

    let computed = problem::solve(routine, &routine_operands(routine, operands))?;
    let mut given = call_results(target, routine, operands[0], &computed);
    if is_transposed {
        given.swap(2, 3);
    }
    if given.len() != results.len() {
        return Err(Error::invalid_argument(format!("expected {} results, not {}", given.len(), results.len())));
    }
    let mut checked = Vec::new();
    for (i, (result, &declared)) in given.into_iter().zip(results).enumerate() {
        let result = result.unwrap_or_else(|| Tensor::zero(operands[0].re.graph, declared));
        let shape = Shape::new(result.element, &result.dims()[..])?;
        if shape != *declared {
            return Err(Error::invalid_argument(format!("expected result {i} to be {shape}, not {declared}")));
        }
        checked.push(result);
    }
    Ok(checked)
}

fn routine(
    LinalgTarget { family, name }: LinalgTarget,
    call: &CustomCall,
    settings: &mut Settings,
    shapes: &[&Shape],
    results: &[&Shape],
) -> Result<Routine> {
    let length = |shape: Option<&&Shape>| shape.and_then(|shape| shape.dims().last().copied()).unwrap_or(0);
    let is_lower = |settings: &mut Settings| match family {
        Family::Lapack(_) => Ok(settings.letter("uplo", "LU")? == 'L'),
        Family::Cuda => settings.flag("lower"),
        Family::Tpu => is_lower_in_text(call),
    };
    if family == Family::Cuda && matches!(name, Name::Geev | Name::Geqp3) {
        // It chooses between two libraries that compute the same.
        settings.take("magma");
    }
    Ok(match name {
        Name::Potrf => Routine::Cholesky { lower: is_lower(settings)? },
        Name::Trsm => {
            let transposition = settings.letter("trans_x", "NTC")?;
            Routine::TriangularSolve(TriangularSystem {
                left: settings.letter("side", "LR")? == 'L',
                lower: is_lower(settings)?,
                unit_diagonal: settings.letter("diag", "NU")? == 'U',
                transposes: transposition != 'N',
                conjugates: transposition == 'C',
            })
        }
        Name::Getrf => Routine::Lu,
        Name::PivotsToPermutation => Routine::Permutation { size: length(results.first()) },
        Name::Geqrf => Routine::Qr,
        Name::Geqp3 => Routine::PivotedQr,
        Name::Orgqr => Routine::FormQ { reflectors: length(shapes.get(1)) },
        Name::Ormqr => Routine::ApplyQ {
            reflectors: length(shapes.get(1)),
            left: settings.flag("left")?,
            adjoint: settings.flag("transpose")?,
        },
        Name::Gtsv => Routine::TridiagonalSolve { perturbs: false },
        Name::GtsvPerturbed => Routine::TridiagonalSolve { perturbs: true },
        Name::Syevd => {
            // Neither choice changes a result that is specified.
            if family == Family::Cuda {
                settings.count("algorithm")?;
            } else if family != Family::Tpu {
                settings.letter("mode", "VN")?;
            }
            Routine::Eigh { lower: is_lower(settings)? }
        }
        Name::Gesvd | Name::Gesvdj if family == Family::Cuda => {
            let size = if settings.flag("full_matrices")? { SvdVectors::Full } else { SvdVectors::Thin };
            Routine::Svd(if settings.flag("compute_uv")? { size } else { SvdVectors::None })
        }
        Name::Gesvd | Name::Gesvdj => Routine::Svd(match settings.letter("mode", "ASN")? {
            'A' => SvdVectors::Full,
            'S' => SvdVectors::Thin,
            _ => SvdVectors::None,
        }),
        Name::Geev | Name::GeevPacked if family == Family::Cuda => {
            Routine::Eig { left: settings.flag("left")?, right: settings.flag("right")? }
        }
        Name::Geev | Name::GeevPacked => Routine::Eig {
            left: settings.letter("compute_left", "VN")? == 'V',
            right: settings.letter("compute_right", "VN")? == 'V',
        },
        Name::Gees => {
            if settings.letter("sort", "NS")? == 'S' {
                return Err(Error::unimplemented("sorting the eigenvalues (`sort`) is not supported"));
            }
            Routine::Schur { vectors: settings.letter("mode", "VN")? == 'V' }
        }
        Name::Gehrd => Routine::Hessenberg { low: settings.count("low")?, high: settings.count("high")? },
        Name::Sytrd => Routine::Tridiagonal { lower: is_lower(settings)? },
    })
}

/// Operands that do not fit are passed on, for the routine to refuse.
fn routine_operands<'g>(routine: Routine, operands: &[Tensor<'g>]) -> Vec<Tensor<'g>> {
    match (routine, operands) {
        // Older exports pass BLAS's factor `alpha`.
        (Routine::TriangularSolve(_), &[a, b, alpha])
            if alpha.re.rank() == 0 && alpha.element == a.element && b.element == a.element =>
        {
            vec![a, b * alpha]
        }
        (Routine::ApplyQ { reflectors, .. }, &[a, scales, c]) if a.dims().last() > Some(&reflectors) => {
            vec![a.map(|part| part.slice(part.rank() - 1, 0, reflectors)), scales, c]
        }
        _ => operands.to_vec(),
    }
}

/// Arranges a routine's results as the call has them. `None` is zeros, of whatever type the call declares.
fn call_results<'g>(
    LinalgTarget { family, name }: LinalgTarget,
    routine: Routine,
    a: Tensor<'g>,
    computed: &[Tensor<'g>],
) -> Vec<Option<Tensor<'g>>> {
    let all = |tensors: &[Tensor<'g>]| tensors.iter().copied().map(Some).collect::<Vec<_>>();
    // A real routine gives the two parts of its eigenvalues apart.
    let eigenvalues = |values: Tensor<'g>| match a.im {
        Some(_) => all(&[values]),
        None => all(&[Tensor::of(values.re, None), Tensor::of(values.imag(), None)]),
    };
    match (routine, computed) {
        (Routine::Cholesky { lower }, &[factor, info]) => {
            let is_untouched = a.is_outside_triangle(lower);
            all(&[a.zip(factor, |old, new| is_untouched.select(old, new)), info])
        }
        (Routine::Lu, &[factors, pivots, permutation, _]) if family == Family::Tpu => {
            all(&[factors, pivots.map(|pivots| pivots - 1), permutation])
        }
        (Routine::Lu, &[factors, pivots, _, info]) => all(&[factors, pivots, info]),
        (Routine::TridiagonalSolve { perturbs }, &[.., x, _]) if perturbs || family == Family::Cuda => all(&[x]),
        (Routine::Eigh { .. }, &[vectors, values, _]) if family == Family::Tpu => all(&[vectors, values]),
        (Routine::Svd(SvdVectors::None), &[_, values, _, _, info]) => {
            vec![Some(a), Some(values), None, None, Some(info)]
        }
        (Routine::Svd(_), &[_, values, u, vh, info]) if name == Name::Gesvdj => {
            let v = Tensor::of(vh.wide(), vh.im).conj().map(|part| part.move_to_end(&[part.rank() - 2]));
            all(&[a, values, u, v.convert(a.element), info])
        }
        (Routine::Eig { left, right }, &[_, values, left_vectors, right_vectors, info]) if name == Name::GeevPacked => {
            let packed = |vectors| if a.im.is_some() { vectors } else { pack_pairs(values, vectors) };
            vec![
                Some(a),
                Some(values),
                left.then(|| packed(left_vectors)),
                right.then(|| packed(right_vectors)),
                Some(info),
            ]
        }
        (Routine::Eig { left, right }, &[_, values, left_vectors, right_vectors, info]) => {
            [eigenvalues(values), vec![left.then_some(left_vectors), right.then_some(right_vectors), Some(info)]]
                .concat()
        }
        // The number of sorted eigenvalues is zero.
        (Routine::Schur { vectors }, &[t, z, values, info]) => {
            [vec![Some(t), vectors.then_some(z)], eigenvalues(values), vec![None, Some(info)]].concat()
        }
        // These cannot fail, so their `info` is zero.
        (Routine::Hessenberg { .. } | Routine::Tridiagonal { .. }, _) => [all(computed), vec![None]].concat(),
        _ => all(computed),
    }
}

/// The two columns of a conjugate pair get the real and the imaginary part of the first one's vector.
fn pack_pairs<'g>(values: Tensor<'g>, vectors: Tensor<'g>) -> Tensor<'g> {
    let is_second = values.imag().lt(0).with_unit(values.re.rank() - 1);
    Tensor::of(is_second.select(-vectors.imag(), vectors.re), None)
}
