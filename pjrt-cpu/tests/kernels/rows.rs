//! Reductions of short rows, which generated code takes a block at a time.

use crate::rig::{Data, Rig, program, shape};

/// Reduces `combine(a[i, k], b[k])` along `k`, from the initial value `c`.
pub fn row_reduction([rows, columns]: [usize; 2], element: &str, combine: &str, reduce: &str) -> String {
    let [matrix, vector, result] = [&[rows, columns][..], &[columns], &[rows]].map(|dims| shape(dims, element));
    let body = format!(
        "%x = stablehlo.broadcast_in_dim %b, dims = [1] : (tensor<{vector}>) -> tensor<{matrix}>
         %p = stablehlo.{combine} %a, %x : tensor<{matrix}>
         %r = stablehlo.reduce(%p init: %c) applies stablehlo.{reduce} across dimensions = [1]
           : (tensor<{matrix}>, tensor<{element}>) -> tensor<{result}>"
    );
    program(&[&matrix, &vector, element], &result, &body)
}

/// Every remainder of the rows in a block, and of the columns in a vector.
pub fn short_rows(rig: &Rig) {
    for (element, reduce) in [("f32", "add"), ("f64", "add"), ("i32", "minimum"), ("i64", "add"), ("i1", "or")] {
        for size in 2..=17 {
            let combine = if element == "i1" { "and" } else { "multiply" };
            rig.check(&row_reduction([size, 2 * size + 1], element, combine, reduce), Data::Whole);
            rig.check(&row_reduction([19, size + 3], element, combine, reduce), Data::Whole);
        }
    }
}

/// A NaN or an infinity stays in its own row, also where the end of a row is read twice.
pub fn short_rows_at_the_edges(rig: &Rig) {
    for element in ["f32", "f64"] {
        for reduce in ["maximum", "minimum"] {
            for columns in [6, 9, 14] {
                let [matrix, result] = [&[27, columns][..], &[27]].map(|dims| shape(dims, element));
                let body = format!(
                    "%r = stablehlo.reduce(%a init: %b) applies stablehlo.{reduce} across dimensions = [1]
                       : (tensor<{matrix}>, tensor<{element}>) -> tensor<{result}>"
                );
                rig.check(&program(&[&matrix, element], &result, &body), Data::Edges);
            }
        }
    }
}

/// Three totals share the registers, and a batch gives the kernel a second outer axis.
pub fn several_totals(rig: &Rig) {
    for element in ["f32", "f64"] {
        let [array, result] = [&[3, 11, 21][..], &[3, 11]].map(|dims| shape(dims, element));
        let mut body = format!(
            "%x = stablehlo.broadcast_in_dim %b, dims = [0, 2] : (tensor<3x21x{element}>) -> tensor<{array}>
             %p = stablehlo.multiply %a, %x : tensor<{array}>
             %q = stablehlo.subtract %a, %x : tensor<{array}>\n"
        );
        for (total, value, op) in [("s", "p", "add"), ("t", "q", "maximum"), ("u", "a", "add")] {
            body += &format!(
                "%{total} = stablehlo.reduce(%{value} init: %c) applies stablehlo.{op} across dimensions = [2]
                   : (tensor<{array}>, tensor<{element}>) -> tensor<{result}>\n"
            );
        }
        body += &format!(
            "%v = stablehlo.multiply %s, %t : tensor<{result}>
             %r = stablehlo.subtract %v, %u : tensor<{result}>"
        );
        rig.check(&program(&[&array, &format!("3x21x{element}"), element], &result, &body), Data::Whole);
    }
}

/// A later pass uses the totals of earlier ones, keeps a product for the next, and overwrites the argument.
pub fn several_passes(rig: &Rig) {
    for element in ["f32", "i32", "ui8", "i16", "i64"] {
        for length in [16, 21, 47, 64] {
            let [array, totals] = [&[21, length][..], &[21]].map(|dims| format!("tensor<{}>", shape(dims, element)));
            let scalar = format!("tensor<{element}>");
            let text = format!(
                "func.func @main(%a: {array} {{tf.aliasing_output = 0 : i32}}, %b: {scalar}, %c: {totals}) -> {array} {{
                   %m = stablehlo.reduce(%a init: %b) applies stablehlo.maximum across dimensions = [1]
                     : ({array}, {scalar}) -> {totals}
                   %n = stablehlo.add %m, %c : {totals}
                   %ns = stablehlo.broadcast_in_dim %n, dims = [0] : ({totals}) -> {array}
                   %d = stablehlo.subtract %a, %ns : {array}
                   %e = stablehlo.multiply %d, %d : {array}
                   %f = stablehlo.add %e, %d : {array}
                   %g = stablehlo.multiply %f, %d : {array}
                   %s = stablehlo.reduce(%g init: %b) applies stablehlo.add across dimensions = [1]
                     : ({array}, {scalar}) -> {totals}
                   %ss = stablehlo.broadcast_in_dim %s, dims = [0] : ({totals}) -> {array}
                   %h = stablehlo.subtract %g, %ss : {array}
                   %r = stablehlo.add %h, %a : {array}
                   return %r : {array}
                 }}"
            );
            rig.check(&text, Data::Whole);
        }
    }
}
