//! What depends on how elements fall into vectors.

use std::fmt::Write;

use crate::rig::{Data, EDGES, Rig, program, region, shape};

/// Rows of every short length are read forwards, backwards and with gaps, and written with and without gaps.
pub fn remainders(rig: &Rig) {
    for element in ["i1", "i8", "bf16", "f32", "i64"] {
        for length in (1..=9).chain([15, 16, 39, 45]) {
            let [wide, row, padded] = [3 * length, length, 2 * length + 1].map(|columns| shape(&[5, columns], element));
            let mut body = String::new();
            for step in 1..=3 {
                let (first, end) = (3 * length - 1 - (length - 1) * step, 3 * length);
                writeln!(
                    body,
                    "%s{step} = stablehlo.slice %a [0:5, {first}:{end}:{step}] : (tensor<{wide}>) -> tensor<{row}>"
                )
                .unwrap();
            }
            write!(
                body,
                "%t = stablehlo.reverse %s1, dims = [1] : tensor<{row}>
                 %u = stablehlo.add %t, %s2 : tensor<{row}>
                 %v = stablehlo.multiply %u, %s3 : tensor<{row}>
                 %w = stablehlo.pad %v, %b, low = [0, 1], high = [0, 1], interior = [0, 1]
                   : (tensor<{row}>, tensor<{element}>) -> tensor<{padded}>
                 %r = stablehlo.concatenate %u, %w, dim = 1 : (tensor<{row}>, tensor<{padded}>) -> tensor<{}>",
                shape(&[5, 3 * length + 1], element)
            )
            .unwrap();
            rig.check(&program(&[&wide, element], &shape(&[5, 3 * length + 1], element), &body), Data::Whole);
        }
    }
}

/// Adjacent lanes of every remainder are computed, reduced both ways, and written between neighbours that must stay.
pub fn adjacent_remainders(rig: &Rig) {
    for element in ["i1", "i8", "ui16", "f32", "f64"] {
        for length in (9..=17).chain([24, 25, 31, 81, 137]) {
            let [row, padded, across, down] =
                [&[3, length][..], &[3, length + 3], &[3], &[length]].map(|dims| shape(dims, element));
            let chosen = format!(
                "%less = stablehlo.compare LT, %a, %b : (tensor<{row}>, tensor<{row}>) -> tensor<3x{length}xi1>
                 %sum = stablehlo.add %a, %b : tensor<{row}>
                 %t = stablehlo.select %less, %sum, %b : tensor<3x{length}xi1>, tensor<{row}>"
            );
            let ends = [
                ("pad %t, %c, low = [0, 1], high = [0, 2], interior = [0, 0]", padded),
                ("reduce(%t init: %c) applies stablehlo.minimum across dimensions = [1]", across),
                ("reduce(%t init: %c) applies stablehlo.maximum across dimensions = [0]", down),
            ];
            for (op, result) in ends {
                let body =
                    format!("{chosen}\n%r = stablehlo.{op} : (tensor<{row}>, tensor<{element}>) -> tensor<{result}>");
                rig.check(&program(&[&row, &row, element], &result, &body), Data::Whole);
            }
        }
    }
}

/// Distances between all pairs, whose small operand is best read across its rows.
pub fn reused_operands(rig: &Rig) {
    for (points, centres, length, element) in
        [(300, 19, 13, "f64"), (70, 45, 5, "f32"), (9, 700, 3, "i32"), (4_001, 3, 40, "f32")]
    {
        let [a, b, all, result] =
            [&[points, length][..], &[centres, length], &[points, centres, length], &[points, centres]]
                .map(|dims| shape(dims, element));
        let body = format!(
            "%p = stablehlo.broadcast_in_dim %a, dims = [0, 2] : (tensor<{a}>) -> tensor<{all}>
             %q = stablehlo.broadcast_in_dim %b, dims = [1, 2] : (tensor<{b}>) -> tensor<{all}>
             %d = stablehlo.subtract %p, %q : tensor<{all}>
             %e = stablehlo.multiply %d, %d : tensor<{all}>
             %r = stablehlo.reduce(%e init: %c) applies stablehlo.add across dimensions = [2]
               : (tensor<{all}>, tensor<{element}>) -> tensor<{result}>"
        );
        rig.check(&program(&[&a, &b, element], &result, &body), Data::Whole);
    }
}

/// The lanes of a long sum lie far apart in its operand and in its result.
pub fn rare_accesses(rig: &Rig) {
    for element in ["i1", "i8", "i16", "f32", "f64"] {
        let [a, b, all, result] = [&[77, 3][..], &[40, 3], &[77, 3, 40], &[77, 3]].map(|dims| shape(dims, element));
        let body = format!(
            "%p = stablehlo.broadcast_in_dim %a, dims = [0, 1] : (tensor<{a}>) -> tensor<{all}>
             %q = stablehlo.broadcast_in_dim %b, dims = [2, 1] : (tensor<{b}>) -> tensor<{all}>
             %d = stablehlo.multiply %p, %q : tensor<{all}>
             %r = stablehlo.reduce(%d init: %c) applies stablehlo.add across dimensions = [2]
               : (tensor<{all}>, tensor<{element}>) -> tensor<{result}>"
        );
        rig.check(&program(&[&a, &b, element], &result, &body), Data::Whole);
    }
}

/// One running total of a million tenths would be out by one part in a hundred.
pub fn long_sums(rig: &Rig) {
    let count = 1_000_003;
    for (dims, along, result) in [([9, count], 1, "9xf32"), ([count, 9], 0, "9xf32")] {
        let whole = shape(&dims, "f32");
        let body = format!(
            "%tenth = stablehlo.constant dense<0.1> : tensor<9xf32>
             %zero = stablehlo.constant dense<0.0> : tensor<f32>
             %least = stablehlo.minimum %a, %tenth : tensor<9xf32>
             %same = stablehlo.maximum %least, %tenth : tensor<9xf32>
             %all = stablehlo.broadcast_in_dim %same, dims = [{}] : (tensor<9xf32>) -> tensor<{whole}>
             %r = \"stablehlo.reduce\"(%all, %zero) <{{dimensions = array<i64: {along}>}}> {}
               : (tensor<{whole}>, tensor<f32>) -> tensor<{result}>",
            1 - along,
            region("add", "f32")
        );
        let sums = rig.run(&program(&["9xf32"], result, &body), Data::Whole);
        for at in 0..9 {
            let sum = f32::from_le_bytes(sums[0].element_bytes(at).try_into().unwrap());
            assert!((f64::from(sum) / (0.1 * count as f64) - 1.0).abs() < 1e-4, "{sum} along {along}");
        }
    }
}

pub fn division_by_constants(rig: &Rig) {
    let signed = [3, 7, -1, -5, 0, 641, 49, i32::MAX, i32::MIN].map(|divisor| ("i32", i64::from(divisor)));
    let unsigned = [1, 3, 49, 0, 641, 0x8000_0001, u32::MAX].map(|divisor| ("ui32", i64::from(divisor)));
    for (element, divisor) in signed.into_iter().chain(unsigned) {
        let array = format!("{}x{element}", EDGES * EDGES);
        // Multiples of the divisor and their neighbours, up to the largest.
        let body = format!(
            "%k = stablehlo.constant dense<{divisor}> : tensor<{array}>
             %q = stablehlo.divide %a, %k : tensor<{array}>
             %m = stablehlo.multiply %q, %k : tensor<{array}>
             %n = stablehlo.add %m, %b : tensor<{array}>
             %s = stablehlo.remainder %n, %k : tensor<{array}>
             %r = stablehlo.xor %s, %q : tensor<{array}>"
        );
        rig.check(&program(&[&array, &array], &array, &body), Data::Edges);
    }
}

/// The accuracy tests are of the precompiled routines, so all other ways must give their bits. The later arguments are
/// positive, since a negative one can send its whole turn to the routine.
pub fn elementary_functions(rig: &Rig) {
    let precompiled = Rig::new(rig.options.clone().with("cpu_jit", false));
    let unary = "exponential exponential_minus_one tanh log log_plus_one logistic sine cosine tan cbrt".split(' ');
    let unary =
        unary.map(|name| format!("stablehlo.{name}")).chain(["chlo.erf", "chlo.erfc", "chlo.lgamma"].map(String::from));
    let binary = ["stablehlo.power", "stablehlo.atan2"].map(|name| (name.to_owned(), 2));
    let functions: Vec<(String, usize)> = unary.map(|name| (name, 1)).chain(binary).collect();
    for (element, length) in [("f32", 2_003), ("f64", 2_003), ("f32", 5), ("f64", 1)] {
        for (function, arity) in &functions {
            let array = format!("{length}x{element}");
            let operands = ["%x", "%b"][..*arity].join(", ");
            let types = vec![format!("tensor<{array}>"); *arity].join(", ");
            let body = format!(
                "%product = stablehlo.multiply %a, %b : tensor<{array}>
                 %size = stablehlo.abs %product : tensor<{array}>
                 %at = stablehlo.iota dim = 0 : tensor<{array}>
                 %half = stablehlo.constant dense<1000.0> : tensor<{array}>
                 %is_late = stablehlo.compare GT, %at, %half : (tensor<{array}>, tensor<{array}>) -> tensor<{length}xi1>
                 %x = stablehlo.select %is_late, %size, %product : tensor<{length}xi1>, tensor<{array}>
                 %y = \"{function}\"({operands}) : ({types}) -> tensor<{array}>
                 %k = stablehlo.constant dense<12345.0> : tensor<{array}>
                 %is = stablehlo.compare EQ, %y, %y : (tensor<{array}>, tensor<{array}>) -> tensor<{length}xi1>
                 %r = stablehlo.select %is, %y, %k : tensor<{length}xi1>, tensor<{array}>"
            );
            let text = program(&[&array, &array], &array, &body);
            for data in [Data::Edges, Data::Fractions] {
                assert!(rig.run(&text, data) == precompiled.run(&text, data), "{text}");
            }
        }
    }
}

/// A huge angle calls a routine in the middle of a turn, while totals, addresses and other values are in registers.
pub fn huge_angles(rig: &Rig) {
    let precompiled = Rig::new(rig.options.clone().with("cpu_jit", false));
    for element in ["f32", "f64"] {
        for (along, length) in [(0, 45), (1, 7)] {
            let [array, result] = [shape(&[7, 45], element), shape(&[length], element)];
            let body = format!(
                "%huge = stablehlo.constant dense<1.0e12> : tensor<{array}>
                 %limit = stablehlo.constant dense<11.5> : tensor<{array}>
                 %is = stablehlo.compare GT, %b, %limit : (tensor<{array}>, tensor<{array}>) -> tensor<7x45xi1>
                 %far = stablehlo.multiply %a, %huge : tensor<{array}>
                 %x = stablehlo.select %is, %far, %a : tensor<7x45xi1>, tensor<{array}>
                 %s = stablehlo.sine %x : tensor<{array}>
                 %t = stablehlo.cosine %x : tensor<{array}>
                 %u = stablehlo.multiply %s, %b : tensor<{array}>
                 %v = stablehlo.add %u, %t : tensor<{array}>
                 %r = stablehlo.reduce(%v init: %c) applies stablehlo.maximum across dimensions = [{along}]
                   : (tensor<{array}>, tensor<{element}>) -> tensor<{result}>"
            );
            let text = program(&[&array, &array, element], &result, &body);
            assert!(rig.run(&text, Data::Fractions) == precompiled.run(&text, Data::Fractions), "{text}");
        }
    }
}

/// The parts of complex numbers are loaded and stored together, in rows of every remainder and beside gaps.
pub fn interleaved_parts(rig: &Rig) {
    for element in ["complex<f32>", "complex<f64>"] {
        for length in [3, 4, 7, 8, 13, 32, 45] {
            let [wide, row] = [length + 3, length].map(|columns| shape(&[5, columns], element));
            let body = format!(
                "%s = stablehlo.slice %a [0:5, 3:{}] : (tensor<{wide}>) -> tensor<{row}>
                 %p = stablehlo.multiply %s, %b : tensor<{row}>
                 %r = stablehlo.add %p, %s : tensor<{row}>",
                length + 3
            );
            rig.check_near(&program(&[&wide, &row], &row, &body), 2.0);
        }
    }
}

/// The ops of a hash: rotations by whole bytes and by other counts, shifts that are no rotation, and sums with a key.
pub fn rotations(rig: &Rig) {
    for element in ["ui32", "i32", "ui64"] {
        for (left, right) in [(8, 24), (16, 16), (24, 8), (13, 19), (8, 16), (32, 0)] {
            let row = format!("tensor<45x{element}>");
            let body = format!(
                "%left = stablehlo.constant dense<{left}> : {row}
                 %right = stablehlo.constant dense<{right}> : {row}
                 %high = stablehlo.shift_left %a, %left : {row}
                 %low = stablehlo.shift_right_logical %a, %right : {row}
                 %turned = stablehlo.or %high, %low : {row}
                 %key = stablehlo.broadcast_in_dim %b, dims = [] : (tensor<{element}>) -> {row}
                 %keyed = stablehlo.add %turned, %key : {row}
                 %r = stablehlo.add %keyed, %left : {row}"
            );
            let array = shape(&[45], element);
            rig.check(&program(&[&array, element], &array, &body), Data::AnyIntegers);
        }
    }
}

/// A constant exponent turns a power into other ops.
pub fn constant_powers(rig: &Rig) {
    for element in ["f32", "f64"] {
        for exponent in ["-2.0", "-1.5", "-1.0", "-0.5", "0.5", "1.0", "1.5", "2.0", "3.0", "4.0"] {
            for (length, data) in [(EDGES, Data::Edges), (5_000, Data::Fractions)] {
                let array = shape(&[length], element);
                let body = format!(
                    "%e = stablehlo.constant dense<{exponent}> : tensor<{array}>
                     %r = stablehlo.power %a, %e : tensor<{array}>"
                );
                rig.check_ulps(&program(&[&array], &array, &body), data, 3);
            }
        }
    }
}

/// Dividends of 48 bits and of either sign go through floats. Those of 60 bits cannot.
pub fn long_division(rig: &Rig) {
    let array = "tensor<203xi64>";
    for (up, down) in [(0, 20), (0, 44), (5, 3), (12, 30)] {
        let body = format!(
            "%up = stablehlo.constant dense<{up}> : {array}
             %down = stablehlo.constant dense<{down}> : {array}
             %d = stablehlo.subtract %a, %b : {array}
             %e = stablehlo.subtract %c, %b : {array}
             %x = stablehlo.shift_left %d, %up : {array}
             %y = stablehlo.shift_right_arithmetic %e, %down : {array}
             %q = stablehlo.divide %x, %y : {array}
             %s = stablehlo.remainder %x, %y : {array}
             %r = stablehlo.xor %q, %s : {array}"
        );
        rig.check(&program(&["203xi64"; 3], "203xi64", &body), Data::AnyIntegers);
    }
}

/// Products reach many magnitudes, on both sides of the limits of each type.
pub fn conversions_of_products(rig: &Rig) {
    let to_integers = ["f32", "f64"].into_iter().flat_map(|from| ["i32", "ui32", "i64"].map(|to| (from, to)));
    for (from, to) in to_integers.chain([("i64", "f64"), ("ui64", "f64"), ("ui32", "f64")]) {
        let [array, result] = [from, to].map(|element| shape(&[EDGES * EDGES], element));
        let body = format!(
            "%p = stablehlo.multiply %a, %b : tensor<{array}>
             %r = stablehlo.convert %p : (tensor<{array}>) -> tensor<{result}>"
        );
        rig.check(&program(&[&array, &array], &result, &body), Data::Edges);
    }
}
