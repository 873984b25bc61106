//! Each method of sort, scan and scatter.

use crate::rig::{Data, Rig, program, region, shape};

pub fn sorts(rig: &Rig) {
    let by_key = "%l = stablehlo.compare GT, %p, %q : (S, S) -> tensor<i1>";
    let by_difference = "%d = stablehlo.subtract %p, %q : S\n %z = stablehlo.subtract %p, %p : S
                         %l = stablehlo.compare LT, %d, %z : (S, S) -> tensor<i1>";
    for (dims, element, comparison) in
        [([4, 50], "f32", by_key), ([3, 700], "f64", by_key), ([2, 300], "i8", by_key), ([3, 77], "f32", by_difference)]
    {
        let (keys, positions) = (shape(&dims, element), shape(&dims, "i32"));
        let compare = format!("^bb0(%p: S, %q: S, %x: tensor<i32>, %y: tensor<i32>): {comparison}")
            .replace('S', &format!("tensor<{element}>"));
        let body = format!(
            "%i = stablehlo.iota dim = 1 : tensor<{positions}>
             %k, %r = \"stablehlo.sort\"(%a, %i) <{{dimension = 1 : i64, is_stable = true}}> ({{
               {compare}
               stablehlo.return %l : tensor<i1>
             }}) : (tensor<{keys}>, tensor<{positions}>) -> (tensor<{keys}>, tensor<{positions}>)"
        );
        rig.check(&program(&[&keys], &positions, &body), Data::Whole);
    }
    let top = "%v, %r = chlo.top_k(%a, k = 9) : tensor<3x500xf32> -> (tensor<3x9xf32>, tensor<3x9xi32>)";
    rig.check(&program(&["3x500xf32"], "3x9xi32", top), Data::Whole);
}

pub fn scans(rig: &Rig) {
    for (dims, element, op) in [
        ([3, 40, 1], "f32", "add"),
        ([2, 12, 70], "f64", "maximum"),
        ([2, 9, 3], "i32", "add"),
        ([2, 66, 9], "f32", "add"),
        ([1, 131, 2], "f64", "add"),
    ] {
        let (array, length) = (shape(&dims, element), dims[1]);
        for padding in [[length - 1, 0], [0, length - 1]] {
            let body = format!(
                "%z = stablehlo.constant dense<0{}> : tensor<{element}>
                 %r = \"stablehlo.reduce_window\"(%a, %z) <{{window_dimensions = array<i64: 1, {length}, 1>,
                   padding = dense<[[0, 0], {padding:?}, [0, 0]]> : tensor<3x2xi64>}}> {}
                   : (tensor<{array}>, tensor<{element}>) -> tensor<{array}>",
                if element == "i32" { "" } else { ".0" },
                region(op, element)
            );
            rig.check(&program(&[&array], &array, &body), Data::Whole);
        }
    }
}

/// Adds, or otherwise combines, `count` windows into rows of which some do not exist.
pub fn row_scatter(count: usize, [height, width]: [usize; 2], combine: &str) -> String {
    let (indices, updates) = (format!("{count}x1xi32"), format!("{count}x{height}x{width}xf32"));
    let body = format!(
        "%r = \"stablehlo.scatter\"(%a, %b, %c) <{{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1, 2],
           inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}}> {combine}
           : (tensor<7x3x40xf32>, tensor<{indices}>, tensor<{updates}>) -> tensor<7x3x40xf32>"
    );
    program(&["7x3x40xf32", &indices, &updates], "7x3x40xf32", &body)
}

pub fn scatters(rig: &Rig) {
    let assign = "({ ^bb0(%p: tensor<f32>, %q: tensor<f32>): stablehlo.return %q : tensor<f32> })";
    for combine in [&region("add", "f32"), &region("subtract", "f32"), assign] {
        for window in [[1, 1], [3, 1], [2, 9], [1, 40]] {
            rig.check(&row_scatter(300, window, combine), Data::Whole);
        }
    }
}

/// Sorted indices give a thread whole batches. Here the first and last are out of range, and some batches are mixed.
pub fn segment_sums(rig: &Rig) {
    for index in ["i32", "i64"] {
        let body = format!(
            "%i = stablehlo.iota dim = 0 : tensor<40000x1x{index}>
             %two = stablehlo.constant dense<2> : tensor<40000x1x{index}>
             %five = stablehlo.constant dense<5> : tensor<40000x1x{index}>
             %early = stablehlo.constant dense<3000> : tensor<40000x1x{index}>
             %half = stablehlo.divide %i, %two : tensor<40000x1x{index}>
             %far = stablehlo.multiply %half, %five : tensor<40000x1x{index}>
             %at = stablehlo.subtract %far, %early : tensor<40000x1x{index}>
             %r = \"stablehlo.scatter\"(%a, %at, %b) <{{scatter_dimension_numbers = #stablehlo.scatter<
               inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}}> {}
               : (tensor<90000xf32>, tensor<40000x1x{index}>, tensor<40000xf32>) -> tensor<90000xf32>",
            region("subtract", "f32")
        );
        rig.check(&program(&["90000xf32", "40000xf32"], "90000xf32", &body), Data::Whole);
    }
}
