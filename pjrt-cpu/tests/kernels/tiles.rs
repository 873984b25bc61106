//! Shapes that are cut into tiles in different ways.

use crate::rig::{Data, Rig, program, shape};

const SHAPES: [[usize; 3]; 7] =
    [[1, 1, 20_011], [3, 701, 2], [67, 5, 37], [2, 130, 70], [2_501, 3, 3], [9, 1, 2_050], [40, 33, 8]];

pub fn movement(rig: &Rig) {
    for (dims, element) in SHAPES.into_iter().zip(["f32", "f64", "f32", "i32", "i8", "bf16", "f32"]) {
        let from = shape(&dims, element);
        for order in [[0, 2, 1], [2, 1, 0], [1, 2, 0], [1, 0, 2]] {
            let turned = order.map(|d| dims[d]);
            let (to, row) = (shape(&turned, element), shape(&[turned[1]], element));
            let body = format!(
                "%t = stablehlo.transpose %a, dims = {order:?} : (tensor<{from}>) -> tensor<{to}>
                 %v = stablehlo.reverse %b, dims = [{}] : tensor<{to}>
                 %w = stablehlo.broadcast_in_dim %c, dims = [1] : (tensor<{row}>) -> tensor<{to}>
                 %i = stablehlo.iota dim = {} : tensor<{to}>
                 %s = stablehlo.multiply %t, %w : tensor<{to}>
                 %u = stablehlo.add %s, %v : tensor<{to}>
                 %r = stablehlo.subtract %u, %i : tensor<{to}>",
                order[0], order[1]
            );
            rig.check(&program(&[&from, &to, &row], &to, &body), Data::Whole);
        }
    }
    for (width, indexed) in [(1, 1), (5, 1), (40, 1), (3, 2)] {
        let (map, result) = (["[0]", "[0, 1]"][indexed - 1], format!("900x{width}xf32"));
        let body = format!(
            "%r = \"stablehlo.gather\"(%a, %b) <{{slice_sizes = array<i64: 1, {width}>, dimension_numbers = #stablehlo.gather<
               offset_dims = [1], collapsed_slice_dims = [0], start_index_map = {map}, index_vector_dim = 1>}}>
               : (tensor<7x40xf32>, tensor<900x{indexed}xi32>) -> tensor<{result}>"
        );
        rig.check(&program(&["7x40xf32", &format!("900x{indexed}xi32")], &result, &body), Data::Whole);
    }
}

/// Reduces, uses the result along what was reduced, and reduces that again.
pub fn reductions(rig: &Rig) {
    for (index, dims) in SHAPES.into_iter().enumerate() {
        for (turn, reduced) in [&[2][..], &[1], &[0], &[1, 2], &[0, 2], &[0, 1, 2]].into_iter().enumerate() {
            let (element, zero) = [("f32", "0.0"), ("i32", "0"), ("f64", "0.0"), ("i64", "0")][(index + turn) % 4];
            let kept: Vec<usize> = (0..3).filter(|d| !reduced.contains(d)).collect();
            let (whole, part) =
                (shape(&dims, element), shape(&kept.iter().map(|&d| dims[d]).collect::<Vec<_>>(), element));
            let across =
                format!("across dimensions = {reduced:?} : (tensor<{whole}>, tensor<{element}>) -> tensor<{part}>");
            let spread = format!("dims = {kept:?} : (tensor<{part}>) -> tensor<{whole}>");
            let body = format!(
                "%z = stablehlo.constant dense<{zero}> : tensor<{element}>
                 %m = stablehlo.reduce(%a init: %z) applies stablehlo.{} {across}
                 %n = stablehlo.broadcast_in_dim %m, {spread}
                 %d = stablehlo.subtract %a, %n : tensor<{whole}>
                 %s = stablehlo.reduce(%d init: %z) applies stablehlo.add {across}
                 %t = stablehlo.broadcast_in_dim %s, {spread}
                 %r = stablehlo.add %d, %t : tensor<{whole}>",
                ["maximum", "minimum"][turn % 2]
            );
            rig.check(&program(&[&whole], &whole, &body), Data::Whole);
        }
    }
}

/// A loop whose carries are each other's inputs, and are overwritten in place.
pub fn in_place(rig: &Rig) {
    for dims in [[2, 2], [5, 5], [70, 70]] {
        let array = format!("tensor<{}>", shape(&dims, "i32"));
        let text = format!(
            "func.func @main(%a: {array} {{tf.aliasing_output = 1 : i32}}, %b: {array}, %c: {array}) -> ({array}, {array}, {array}) {{
               %zero = stablehlo.constant dense<0> : tensor<i32>
               %one = stablehlo.constant dense<1> : tensor<i32>
               %end = stablehlo.constant dense<17> : tensor<i32>
               %w:4 = stablehlo.while(%i = %zero, %x = %a, %y = %b, %z = %c) : tensor<i32>, {array}, {array}, {array}
               cond {{
                 %more = stablehlo.compare NE, %i, %end : (tensor<i32>, tensor<i32>) -> tensor<i1>
                 stablehlo.return %more : tensor<i1>
               }} do {{
                 %t = stablehlo.transpose %z, dims = [1, 0] : ({array}) -> {array}
                 %s = stablehlo.add %x, %y : {array}
                 %p = stablehlo.popcnt %s : {array}
                 %u = stablehlo.subtract %p, %t : {array}
                 %next = stablehlo.add %i, %one : tensor<i32>
                 stablehlo.return %next, %s, %x, %u : tensor<i32>, {array}, {array}, {array}
               }}
               return %w#1, %w#2, %w#3 : {array}, {array}, {array}
             }}"
        );
        rig.check(&text, Data::Whole);
    }
}
