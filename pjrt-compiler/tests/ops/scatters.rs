//! A scatter's window that is partly out of range is dropped whole, by the compiler and by the evaluator.

use pjrt_core::ElementType::{self, F32, S8, S16, S32, S64, U8, U16, U32, U64};
use pjrt_stablehlo::ir::Literal;

use crate::support::{Call, array, from_bits, numbers};

const ROWS: usize = 200;
const COLUMNS: usize = 5;
const HEIGHT: usize = 3;
const WIDTH: usize = 2;
const ADD: &str = "%sum = stablehlo.add %old, %new : tensor<f32>";
/// Control flow in the region makes the scatter a loop.
const ADD_IN_A_BRANCH: &str = "%is_less = stablehlo.compare LT, %old, %new : (tensor<f32>, tensor<f32>) -> tensor<i1>
     %sum = \"stablehlo.if\"(%is_less) ({ %a = stablehlo.add %old, %new : tensor<f32>
                                          stablehlo.return %a : tensor<f32> },
                                        { %b = stablehlo.add %new, %old : tensor<f32>
                                          stablehlo.return %b : tensor<f32> }) : (tensor<i1>) -> tensor<f32>";

/// Corners of windows on both sides of each edge, and at the ends of the index type.
fn corners(element: ElementType) -> Vec<[i128; 2]> {
    let is_signed = matches!(element, S8 | S16 | S32 | S64);
    let least = if is_signed { -1 << (element.bits() - 1) } else { 0 };
    let most = least + (1 << element.bits()) - 1;
    let mut corners = vec![[0, 0], [1, 3], [1, 4], [9, 5], [197, 1], [198, 1], [199, 0], [200, 0], [-1, 0], [4, -1]];
    for far in [least, least + 1, most - 1, most, 1 << 32, (1 << 32) - 1] {
        corners.extend([[far, 0], [2, far]]);
    }
    corners.retain(|corner| corner.iter().all(|index| (least..=most).contains(index)));
    corners
}

/// Adds windows of ones to zeros. With `is_batched`, each window has a matrix of its own.
fn assert_drops_whole_windows(element: ElementType, corners: &[[i128; 2]], body: &str, is_batched: bool) {
    let matrices = if is_batched { corners.len() } else { 1 };
    let mut expected = vec![0.0; matrices * ROWS * COLUMNS];
    for (window, &[row, column]) in corners.iter().enumerate() {
        if (0..=(ROWS - HEIGHT) as i128).contains(&row) && (0..=(COLUMNS - WIDTH) as i128).contains(&column) {
            let first = (window % matrices * ROWS + row as usize) * COLUMNS + column as usize;
            for at in 0..HEIGHT * WIDTH {
                expected[first + at / WIDTH * COLUMNS + at % WIDTH] += 1.0;
            }
        }
    }
    let first_dimension = match is_batched {
        true => "input_batching_dims = [0], scatter_indices_batching_dims = [0]",
        false => "inserted_window_dims = [0]",
    };
    let rest = &format!(
        "({{ ^bb0(%old: tensor<f32>, %new: tensor<f32>): {body}\n stablehlo.return %sum : tensor<f32> }})
         {{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1, 2], {first_dimension},
           scatter_dims_to_operand_dims = [1, 2], index_vector_dim = 1>}}"
    );
    let arguments = &[
        array(F32, &[matrices, ROWS, COLUMNS], |_| 0.0.into()),
        from_bits(element, &[corners.len(), 2], |i| corners[i / 2][i % 2] as u64),
        array(F32, &[corners.len(), HEIGHT, WIDTH], |_| 1.0.into()),
    ];
    let call = Call { op: "stablehlo.scatter", rest, arguments, results: &[arguments[0].shape().clone()] };
    let (compiled, evaluated) = call.beside_reference().remove(0);
    let reals = |literal: &Literal| numbers(literal).iter().map(|number| number.re).collect::<Vec<_>>();
    assert!(reals(&compiled) == expected, "compiled, with {element} indices {corners:?}");
    assert!(reals(&evaluated) == expected, "evaluated, with {element} indices {corners:?}");
}

#[test]
fn of_many_windows() {
    for element in [S8, S16, S32, S64, U8, U16, U32, U64] {
        for body in [ADD, ADD_IN_A_BRANCH] {
            for is_batched in [false, true] {
                assert_drops_whole_windows(element, &corners(element), body, is_batched);
            }
        }
    }
}

#[test]
fn of_one_window() {
    for element in [S8, S32, S64, U32, U64] {
        for corner in corners(element) {
            assert_drops_whole_windows(element, &[corner], ADD, false);
        }
    }
}
