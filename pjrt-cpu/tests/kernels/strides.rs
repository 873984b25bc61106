//! Lanes that are a few elements apart, which generated code moves by shuffles.

use crate::rig::{Data, Rig, program, shape};

/// The last lane is the last element of the array, forwards and backwards.
pub fn loads(rig: &Rig) {
    for element in ["i1", "i8", "ui16", "f32"] {
        for stride in 1..=6 {
            for length in [8, 43] {
                let end = (length - 1) * stride + 1;
                let [whole, row] = [end, length].map(|count| shape(&[count], element));
                let body = format!(
                    "%s = stablehlo.slice %a [0:{end}:{stride}] : (tensor<{whole}>) -> tensor<{row}>
                     %t = stablehlo.slice %b [0:{end}:{stride}] : (tensor<{whole}>) -> tensor<{row}>
                     %u = stablehlo.reverse %t, dims = [0] : tensor<{row}>
                     %r = stablehlo.add %s, %u : tensor<{row}>"
                );
                rig.check(&program(&[&whole, &whole], &row, &body), Data::AnyIntegers);
            }
        }
    }
}

/// Planes become the channels of pixels, and pixels are mirrored and repeated.
pub fn stores(rig: &Rig) {
    for element in ["i1", "i8", "ui16", "f32", "i64"] {
        for channels in 2..=7 {
            let [planes, pixels] = [[channels, 2_059], [2_059, channels]].map(|dims| shape(&dims, element));
            let body = format!(
                "%t = stablehlo.transpose %a, dims = [1, 0] : (tensor<{planes}>) -> tensor<{pixels}>
                 %m = stablehlo.reverse %b, dims = [0] : tensor<{pixels}>
                 %r = stablehlo.add %t, %m : tensor<{pixels}>"
            );
            rig.check(&program(&[&planes, &pixels], &pixels, &body), Data::AnyIntegers);
        }
        let [pixels, repeated] = [&[701, 3][..], &[701, 2, 3]].map(|dims| shape(dims, element));
        let body =
            format!("%r = stablehlo.broadcast_in_dim %a, dims = [0, 2] : (tensor<{pixels}>) -> tensor<{repeated}>");
        rig.check(&program(&[&pixels], &repeated, &body), Data::AnyIntegers);
    }
}

/// Runs of a few elements are transposed, from the start of an array and from within a run.
pub fn short_runs(rig: &Rig) {
    for (element, run) in [("i8", 2), ("i8", 3), ("i8", 8), ("bf16", 4), ("f32", 2), ("i1", 4)] {
        for first in [0, 1] {
            let [whole, part, result] =
                [[37, 61, 2 * run], [37, 61, run], [61, 37, run]].map(|dims| shape(&dims, element));
            let body = format!(
                "%s = stablehlo.slice %a [0:37, 0:61, {first}:{}] : (tensor<{whole}>) -> tensor<{part}>
                 %r = stablehlo.transpose %s, dims = [1, 0, 2] : (tensor<{part}>) -> tensor<{result}>",
                first + run
            );
            rig.check(&program(&[&whole], &result, &body), Data::AnyIntegers);
        }
    }
}
