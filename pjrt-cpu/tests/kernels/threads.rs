//! Programs large enough to be shared out, whose sums would show any change of order.

use crate::channels::networks;
use crate::fourier::transform;
use crate::layers::{chained_programs, epilogue_programs, winograd_programs};
use crate::library::row_scatter;
use crate::products::matrix_product;
use crate::quantised::dequantised_program;
use crate::rig::{Data, Rig, program, region};
use crate::rows::row_reduction;

pub fn same_bits(rig: &Rig) {
    let sum = |dimensions: &str, result: &str| {
        let body = format!(
            "%z = stablehlo.constant dense<0.0> : tensor<f32>
             %t = stablehlo.sine %a : tensor<450x700xf32>
             %r = stablehlo.reduce(%t init: %z) applies stablehlo.add across dimensions = {dimensions}
               : (tensor<450x700xf32>, tensor<f32>) -> tensor<{result}>"
        );
        program(&["450x700xf32"], result, &body)
    };
    let running_sum = |element: &str| {
        let array = format!("300x1100x{element}");
        let body = format!(
            "%z = stablehlo.constant dense<0.0> : tensor<{element}>
             %r = \"stablehlo.reduce_window\"(%a, %z) <{{window_dimensions = array<i64: 300, 1>,
               padding = dense<[[299, 0], [0, 0]]> : tensor<2x2xi64>}}> {}
               : (tensor<{array}>, tensor<{element}>) -> tensor<{array}>",
            region("add", element)
        );
        program(&[&array], &array, &body)
    };
    let mut programs = vec![
        running_sum("f32"),
        running_sum("f64"),
        sum("[0]", "700xf32"),
        sum("[1]", "450xf32"),
        sum("[0, 1]", "f32"),
        row_reduction([4_003, 45], "f32", "multiply", "add"),
        row_scatter(2_000, [3, 40], &region("add", "f32")),
        transform("RFFT", &[150, 360], 2, "f32"),
    ];
    for size in [[1, 150, 170, 420], [1, 1, 1_003, 300], [1, 9, 20, 9_000], [7, 30, 40, 50]] {
        programs.extend([0, 2, 3].map(|layout| matrix_product(size, "f32", layout)));
    }
    let others = [1, 2, 7].map(|threads| Rig::new(rig.options.clone().with("cpu_threads", threads)));
    for text in programs {
        let expected = rig.run(&text, Data::Fractions);
        others
            .iter()
            .for_each(|other| assert!(other.run(&text, Data::Fractions) == expected, "{:?}\n{text}", other.options));
    }
}

pub fn same_bits_of_layers(rig: &Rig) {
    let mut programs =
        [epilogue_programs(), chained_programs(), winograd_programs(), networks()[..2].to_vec()].concat();
    for size in [[1, 420, 196, 500], [1, 40, 900, 420], [3, 200, 49, 130], [1, 1_700, 72, 90]] {
        programs.extend([0, 2].map(|layout| matrix_product(size, "f32", layout)));
    }
    programs.extend([0, 2, 17].map(|spelling| dequantised_program(spelling, 1, [512, 1_024])));
    programs.push(dequantised_program(0, 5, [512, 1_032]));
    let [one, others @ ..] = [1, 16, 64].map(|threads| Rig::new(rig.options.clone().with("cpu_threads", threads)));
    for text in programs {
        let expected = one.run(&text, Data::Fractions);
        for other in &others {
            assert!(other.run(&text, Data::Fractions) == expected, "{:?}\n{text}", other.options);
        }
    }
}
