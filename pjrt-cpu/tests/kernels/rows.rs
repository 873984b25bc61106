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
