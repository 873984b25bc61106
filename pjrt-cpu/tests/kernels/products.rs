//! Sizes on both sides of each block, panel and method of a product.

use crate::rig::{Data, Rig, program, shape};

/// `[batch, m, n, k]`.
const SIZES: [[usize; 4]; 23] = [
    [1, 1, 67, 45],
    [1, 70, 1, 33],
    [3, 2, 50, 40],
    [1, 1, 300, 250],
    [1, 8, 130, 17],
    [2, 7, 9, 11],
    [1, 13, 64, 5],
    [1, 50, 3, 21],
    [1, 53, 49, 9],
    [1, 17, 19, 401],
    [1, 5, 6, 4_200],
    [1, 14, 1_100, 3],
    [5, 25, 24, 8],
    [3, 9, 12, 30],
    [1, 16, 530, 120],
    [1, 400, 27, 150],
    [1, 60, 300, 530],
    [2, 141, 7, 67],
    [1, 13, 18, 150],
    [1, 1_030, 14, 13],
    [2, 10, 75, 520],
    [1, 70, 33, 400],
    [1, 24, 190, 200],
];

/// `layout` says, by its bits, which operands are transposed and whether the result is.
pub fn matrix_product([batch, m, n, k]: [usize; 4], element: &str, layout: usize) -> String {
    let ordered =
        |bit: usize, a, b| shape(&if layout >> bit & 1 == 0 { [batch, a, b] } else { [batch, b, a] }, element);
    let (lhs, rhs, plain) = (ordered(0, m, k), ordered(1, k, n), shape(&[batch, m, n], element));
    let (order, result) = if layout & 4 == 0 { ([0, 1, 2], [batch, m, n]) } else { ([2, 1, 0], [n, m, batch]) };
    let result = shape(&result, element);
    let body = format!(
        "%p = stablehlo.dot_general %a, %b, batching_dims = [0] x [0], contracting_dims = [{}] x [{}]
           : (tensor<{lhs}>, tensor<{rhs}>) -> tensor<{plain}>
         %r = stablehlo.transpose %p, dims = {order:?} : (tensor<{plain}>) -> tensor<{result}>",
        2 - (layout & 1),
        1 + (layout >> 1 & 1)
    );
    program(&[&lhs, &rhs], &result, &body)
}

/// Some processors take these in pairs, if the sum is long and even.
pub fn narrow_matrices(rig: &Rig) {
    for size in [[1, 61, 70, 130], [2, 3, 333, 540], [1, 90, 83, 71], [1, 9, 20, 4_200]] {
        for layout in 0..4 {
            // The reference would round each partial sum to the type of the result.
            let wide = matrix_product(size, "f32", layout);
            let [lhs, rhs] = [(layout & 1, size[1], size[3]), (layout >> 1, size[3], size[2])]
                .map(|(is_turned, a, b)| if is_turned == 0 { [size[0], a, b] } else { [size[0], b, a] });
            let narrow = |text: String, dims: [usize; 3]| text.replace(&shape(&dims, "f32"), &shape(&dims, "bf16"));
            rig.check(&narrow(narrow(wide, lhs), rhs), Data::Whole);
        }
    }
}

/// A large operand of a short type, on either side and in either layout, by each method.
pub fn short_matrices(rig: &Rig) {
    let sizes = [[1, 2, 500, 270], [2, 7, 333, 200], [1, 300, 3, 451], [1, 13, 530, 250], [1, 2, 70, 3_900]];
    for (index, size @ [batch, m, n, k]) in sizes.into_iter().enumerate() {
        for (number, short) in ["bf16", "f16", "i8", "ui8"].into_iter().enumerate() {
            let layout = [0, 3, 6, 1][(index + number) % 4];
            let (name, turned, dims) = if m > n { ("%a", layout & 1, [m, k]) } else { ("%b", layout & 2, [k, n]) };
            let dims = if turned == 0 { [batch, dims[0], dims[1]] } else { [batch, dims[1], dims[0]] };
            let [from, to] = [short, "f32"].map(|element| format!("tensor<{}>", shape(&dims, element)));
            let text = matrix_product(size, "f32", layout)
                .replace(&format!("{name}: {to}"), &format!("%short: {from}"))
                .replace("%p =", &format!("{name} = stablehlo.convert %short : ({from}) -> {to}\n %p ="));
            rig.assert_step(&text, "×");
            rig.check(&text, Data::Whole);
        }
    }
}

/// Adding to a total in place gives the bits of a product and then an addition.
pub fn accumulation(rig: &Rig) {
    let unfused = Rig::new(rig.options.clone().with("fusion", false));
    let sizes = [[1, 20, 77, 16], [2, 150, 7, 130], [1, 1_100, 30, 5], [1, 5, 12, 180], [1, 70, 300, 180]];
    for (size @ [batch, m, n, _], layout) in sizes.into_iter().flat_map(|size| [0, 1, 2].map(|layout| (size, layout))) {
        let element = if layout == 1 { "f64" } else { "f32" };
        let [lhs, rhs, total] =
            [[batch, m, 19], [batch, 19, n], [batch, m, n]].map(|dims| format!("tensor<{}>", shape(&dims, element)));
        let first = format!(
            "%total = stablehlo.dot_general %c, %d, batching_dims = [0] x [0], contracting_dims = [2] x [1]
               : ({lhs}, {rhs}) -> {total}"
        );
        let text = matrix_product(size, element, layout)
            .replacen(") ->", &format!(", %c: {lhs}, %d: {rhs}) ->"), 1)
            .replace("%p =", &format!("{first}\n %term ="))
            .replace("%r =", &format!("%p = stablehlo.add %term, %total : {total}\n %r ="));
        rig.assert_step(&text, "then add");
        assert!(rig.run(&text, Data::Fractions) == unfused.run(&text, Data::Fractions), "{text}");
    }
}

pub fn matrices(rig: &Rig) {
    for (index, size) in SIZES.into_iter().enumerate() {
        for layout in 0..8 {
            rig.check(
                &matrix_product(size, if (index + layout).is_multiple_of(3) { "f64" } else { "f32" }, layout),
                Data::Whole,
            );
        }
    }
}

pub fn convolutions(rig: &Rig) {
    let (last, first) = ("[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]", "[b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1]");
    let cases = [
        (last, "pad = [[1, 1], [1, 1]]", 1, ["2x9x8x3", "3x3x3x20", "2x9x8x20"]),
        (first, "pad = [[1, 1], [1, 1]]", 1, ["2x5x7x19", "9x5x3x3", "2x9x7x19"]),
        (first, "stride = [2, 2], reverse = [true, false]", 2, ["1x6x11x21", "14x3x3x3", "1x14x5x10"]),
        (last, "pad = [[2, 1], [-1, 2]], lhs_dilate = [2, 2]", 1, ["1x5x6x7", "3x2x7x16", "1x10x11x16"]),
        (last, "pad = [[1, 1], [1, 1]]", 1, ["2x9x11x13", "3x3x13x3", "2x9x11x3"]),
        (last, "stride = [2, 1], rhs_dilate = [1, 2]", 2, ["1x13x14x64", "2x2x32x10", "1x6x12x10"]),
        (last, "pad = [[1, 1], [1, 1]]", 5, ["2x9x12x15", "3x3x3x20", "2x9x12x20"]),
        (last, "rhs_dilate = [2, 1]", 24, ["2x9x8x24", "3x3x1x24", "2x5x6x24"]),
        ("[f, 0, 1, b]x[i, 0, 1, o]->[0, 1, b, f]", "pad = [[1, 1], [1, 1]]", 1, ["2x6x6x5", "2x6x6x50", "3x3x5x50"]),
    ];
    for (layout, window, groups, dims) in cases {
        let [input, kernel, result] = dims.map(|dims| format!("{dims}xf32"));
        let body = format!(
            "%r = stablehlo.convolution(%a, %b) dim_numbers = {layout}, window = {{{window}}}
               {{feature_group_count = {groups} : i64, batch_group_count = 1 : i64}}
               : (tensor<{input}>, tensor<{kernel}>) -> tensor<{result}>"
        );
        rig.check(&program(&[&input, &kernel], &result, &body), Data::Whole);
    }
}
