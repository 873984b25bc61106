//! Loops over tiny arrays, which become one scalar function.

use crate::rig::{Data, Rig, program, shape};

/// Rows of floats go as vectors, with and without a rest. The same arrays are also read by elements and across their
/// rows, and one is written at a position from the counter.
pub fn tiny_matrices(rig: &Rig) {
    for (element, side) in [("f32", 3), ("f32", 4), ("f32", 5), ("f64", 2), ("f64", 3), ("f64", 4)] {
        let array = shape(&[side, side], element);
        let [matrix, row] = [array.clone(), shape(&[1, side], element)].map(|shape| format!("tensor<{shape}>"));
        let scalar = format!("tensor<{element}>");
        // A remainder keeps the numbers small and whole, so that their sums are exact.
        let body = format!(
            "%zero = stablehlo.constant dense<0> : tensor<i32>
             %one = stablehlo.constant dense<1> : tensor<i32>
             %end = stablehlo.constant dense<21> : tensor<i32>
             %modulus = stablehlo.constant dense<53.0> : {scalar}
             %w:3 = stablehlo.while(%i = %zero, %x = %a, %y = %b) : tensor<i32>, {matrix}, {matrix}
             cond {{
               %more = stablehlo.compare LT, %i, %end : (tensor<i32>, tensor<i32>) -> tensor<i1>
               stablehlo.return %more : tensor<i1>
             }} do {{
               %p = stablehlo.dot_general %x, %c, contracting_dims = [1] x [0] : ({matrix}, {matrix}) -> {matrix}
               %t = stablehlo.transpose %p, dims = [1, 0] : ({matrix}) -> {matrix}
               %d = stablehlo.subtract %t, %y : {matrix}
               %q = stablehlo.dot_general %c, %d, contracting_dims = [1] x [1] : ({matrix}, {matrix}) -> {matrix}
               %moduli = stablehlo.broadcast_in_dim %modulus, dims = [] : ({scalar}) -> {matrix}
               %u = stablehlo.remainder %q, %moduli : {matrix}
               %s = stablehlo.dynamic_slice %u, %one, %zero, sizes = [1, {side}] : ({matrix}, tensor<i32>, tensor<i32>) -> {row}
               %odd_trip = stablehlo.and %i, %one : tensor<i32>
               %v = stablehlo.dynamic_update_slice %y, %s, %odd_trip, %zero : ({matrix}, {row}, tensor<i32>, tensor<i32>) -> {matrix}
               %next = stablehlo.add %i, %one : tensor<i32>
               stablehlo.return %next, %u, %v : tensor<i32>, {matrix}, {matrix}
             }}
             %r = stablehlo.add %w#1, %w#2 : {matrix}"
        );
        rig.check(&program(&[&array, &array, &array], &array, &body), Data::Whole);
    }
}
