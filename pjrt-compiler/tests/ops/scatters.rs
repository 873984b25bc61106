//! A scatter combines its windows in order, and drops the whole of one that is partly out of range.

use num_complex::Complex64;
use pjrt_core::ElementType::{self, BF16, C64, F16, F32, S8, S16, S32, S64, U8, U16, U32, U64};
use pjrt_stablehlo::builder::{Builder, Tensor};
use pjrt_stablehlo::evaluate;
use pjrt_stablehlo::ir::{IndexDimensions, Literal};

use crate::support::{Call, array, from_bits, mix, numbers, run};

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

/// The types and functions that the CPU has no routine for, on rows that are long enough for a kernel.
#[test]
fn long_rows_are_combined_in_order() {
    const TARGET_ROWS: usize = 7;
    const WINDOWS: usize = 600;
    let functions: [for<'b> fn(Tensor<'b>, Tensor<'b>) -> Tensor<'b>; 3] =
        [|old, new| old + new, |old, new| new - old, |old, _| old];
    for (element, columns) in [(BF16, 9), (F16, 100), (S8, 67), (U16, 1000), (C64, 70), (F32, 64)] {
        let whole_numbers = |dims: &[usize]| {
            let number = |i: usize| (mix(i) >> 40) as i64 % 9 - 4;
            match element {
                S8 | U16 => from_bits(element, dims, |i| number(i) as u64),
                _ => array(element, dims, |i| Complex64::new(number(i) as f64, number(i + 1) as f64)),
            }
        };
        // The last row is out of range.
        let rows = from_bits(S32, &[WINDOWS, 1], |i| (mix(i) >> 40) % (TARGET_ROWS as u64 + 1));
        let arguments = [whole_numbers(&[TARGET_ROWS, columns]), rows, whole_numbers(&[WINDOWS, columns])];
        for (number, function) in functions.into_iter().enumerate() {
            let builder = Builder::new("main");
            let [target, rows, updates] = arguments
                .each_ref()
                .map(|argument| builder.parameter(argument.shape().element(), argument.shape().dims()));
            let mut dimensions = IndexDimensions::default();
            dimensions.window_dims = vec![1];
            dimensions.collapsed_dims = vec![0];
            dimensions.index_map = vec![0];
            dimensions.index_vector_dim = 1;
            let result =
                builder.scatter(&[target], rows, &[updates], dimensions, |old, new| vec![function(old[0], new[0])]);
            let module = builder.finish(&result).unwrap();
            let expected = evaluate(&module, "main", &arguments).unwrap();
            assert!(run(&module.to_string(), &arguments).unwrap() == expected, "function {number} of {element}");
        }
    }
}
