//! Element-wise functions against the reference evaluator.

use num_complex::Complex64 as C;
use pjrt_core::ElementType::{self, *};
use pjrt_stablehlo::ir::{Check, Literal};

use crate::support::{Call, array, epsilon, from_bits, mix, noise, numbers, shape};

const COUNT: usize = 4000;
const SPECIAL: [f64; 10] = [0.0, -0.0, 1.0, -1.0, 0.5, -2.0, 89.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];

/// Special values, then small, ordinary and large ones.
fn reals(element: ElementType) -> Literal {
    let scale = |i: usize| [1.0, 1.0, 4.0, 90.0, 711.0, (noise(i).im * 80.0).exp()][i % 6];
    array(element, &[COUNT], |i| SPECIAL.get(i).map_or(noise(i) * scale(i), C::from))
}

/// Runs each op, and reports all that are further from the reference than `bound` by `distance`.
fn assert_within(ops: &[&str], arguments: &[Literal], bound: f64, distance: impl Fn(C, C) -> f64) {
    let (whole, mut faults) = (arguments[0].shape(), Vec::new());
    for &op in ops {
        let element = if op == "stablehlo.abs" { whole.element().real() } else { whole.element() };
        let results = [shape(element, whole.dims())];
        let (actual, expected) = Call { op, rest: "", arguments, results: &results }.beside_reference().remove(0);
        let (actual, expected) = (numbers(&actual), numbers(&expected));
        let same = |x: f64, y: f64| x == y || (x.is_nan() && y.is_nan());
        let error = |i: usize| match (actual[i], expected[i]) {
            (x, y) if same(x.re, y.re) && same(x.im, y.im) => 0.0,
            (x, y) => distance(x, y).abs() / epsilon(element),
        };
        let worst = (0..actual.len()).max_by(|&i, &j| error(i).total_cmp(&error(j))).unwrap();
        let inputs: Vec<_> = arguments.iter().map(|argument| numbers(argument)[worst]).collect();
        let report = format!(
            "{op}({inputs:?}) of {element} is {:e}, not {:e}: off by {:.2}",
            actual[worst],
            expected[worst],
            error(worst)
        );
        println!("{report}");
        faults.extend((error(worst) > bound || error(worst).is_nan()).then_some(report));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// In epsilons, this counts units in the last place of the worse part.
fn last_places(element: ElementType) -> impl Fn(C, C) -> f64 {
    let least = if element.real() == F64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() };
    let part = move |x: f64, y: f64| match x == y || (x.is_nan() && y.is_nan()) {
        true => 0.0,
        false => (x - y).abs() / y.abs().max(least).log2().floor().exp2(),
    };
    move |x, y| std::cmp::max_by(part(x.re, y.re).abs(), part(x.im, y.im).abs(), f64::total_cmp)
}

#[test]
fn real_functions_are_within_3_ulps() {
    let ops = [
        "chlo.acos",
        "chlo.acosh",
        "chlo.asin",
        "chlo.asinh",
        "chlo.atan",
        "chlo.atanh",
        "chlo.cosh",
        "chlo.sinh",
        "chlo.erf_inv",
        "stablehlo.logistic",
    ];
    for element in [BF16, F32, F64] {
        assert_within(&ops, &[reals(element)], 3.0, last_places(element));
    }
}

#[test]
fn special_functions_are_accurate() {
    let mixed = |x: C, y: C| (x - y).norm() / y.norm().max(1.0);
    for (element, bound) in [(F32, 1.0), (F64, 32.0)] {
        assert_within(&["chlo.bessel_i1e"], &[reals(element)], bound, last_places(element));
        assert_within(&["chlo.digamma"], &[reals(element)], bound, mixed);
        let order = array(element, &[COUNT], |i| [0.0, 1.0, 2.0, 2.5, 4.0, 7.0, -1.0][i % 7].into());
        let place =
            array(element, &[COUNT], |i| if i < 70 { (i as f64 / 7.0).floor().into() } else { noise(i) * 9.0 } - 3.0);
        assert_within(&["chlo.zeta", "chlo.polygamma"], &[order, place], bound, mixed);
    }
}

/// Points at all distances from zero and from the axes, then all pairs of special values.
fn plane(element: ElementType, specials: usize) -> Literal {
    let scale = |i: usize| [1.0, 3.0, 1e-3, (noise(i + COUNT).im * 30.0).exp()][i % 4];
    array(element, &[COUNT + specials * specials], |i| match i.checked_sub(COUNT) {
        None => C::new(noise(i).re * scale(i), noise(i).im * scale(i / 4)),
        Some(i) => C::new(SPECIAL[i / specials], SPECIAL[i % specials]),
    })
}

#[test]
fn complex_functions_are_accurate_in_each_part() {
    let ops = [
        "stablehlo.abs",
        "stablehlo.sign",
        "stablehlo.sqrt",
        "stablehlo.exponential",
        "stablehlo.log",
        "stablehlo.log_plus_one",
        "stablehlo.sine",
        "stablehlo.cosine",
        "stablehlo.tan",
        "stablehlo.tanh",
        "chlo.sinh",
        "chlo.cosh",
        "chlo.square",
        "chlo.acos",
        "chlo.acosh",
        "chlo.asin",
        "chlo.asinh",
        "chlo.atan",
        "chlo.atanh",
    ];
    // The evaluator has no more precision than `C128`, so its own error adds to ours.
    for (element, bound) in [(C64, 3.0), (C128, 8.0)] {
        assert_within(&ops, &[plane(element, SPECIAL.len())], bound, last_places(element));
    }
}

/// As Annex G of the C standard has it.
#[test]
fn tanh_of_an_infinite_angle_is_nan_unless_the_real_part_is_infinite() {
    let reals = [1.0, 100.0, -1e30, f64::INFINITY];
    let arguments = &[array(C64, &[4], |i| C::new(reals[i], f64::INFINITY))];
    let results = Call { op: "stablehlo.tanh", rest: "", arguments, results: &[shape(C64, &[4])] }.run().unwrap();
    let values = numbers(&results[0]);
    assert!(values[..3].iter().all(|z| z.re.is_nan() && z.im.is_nan()), "{values:?}");
    assert_eq!(values[3], C::ONE);
}

#[test]
fn complex_arithmetic_is_accurate_as_a_whole() {
    let relative = |x: C, y: C| (x - y).norm() / y.norm();
    for element in [C64, C128] {
        let [x, y] = [0, COUNT].map(|seed| array(element, &[COUNT], |i| noise(i + seed) * 2.0));
        let unary = [
            "stablehlo.cbrt",
            "stablehlo.rsqrt",
            "stablehlo.logistic",
            "stablehlo.exponential_minus_one",
            "stablehlo.exp2",
            "stablehlo.log2",
        ];
        assert_within(&unary, std::slice::from_ref(&x), 4.0, relative);
        assert_within(&["stablehlo.multiply", "stablehlo.divide", "stablehlo.power"], &[x, y], 16.0, relative);

        let digit = |i: usize, place: u32| SPECIAL[i / 10usize.pow(place) % 10];
        let pairs = [0, 2].map(|place| array(element, &[10_000], |i| C::new(digit(i, place), digit(i, place + 1))));
        assert_within(&["stablehlo.maximum", "stablehlo.minimum", "stablehlo.divide"], &pairs, 2.0, relative);
    }
}

fn assert_exact(op: &str, rest: &str, element: ElementType, operands: usize) {
    let arguments: Vec<_> =
        (0..operands).map(|k| from_bits(element, &[COUNT], |i| mix(i + k * COUNT) >> (i % 2 * (i % 64)))).collect();
    Call { op, rest, arguments: &arguments, results: &[shape(element, &[COUNT])] }.assert(Check::Equal);
}

#[test]
fn ops_on_bits_are_exact() {
    for element in [S4, U8, S16, S32, U32, S64, U64] {
        assert_exact("chlo.mulhi", "", element, 2);
    }
    for element in [F8E4M3FN, F8E5M2, F8E4M3FNUZ, BF16, F16, F32, F64] {
        assert_exact("chlo.next_after", "", element, 2);
        for (exponent, mantissa) in [(1, 0), (2, 1), (5, 10), (8, 7), (8, 23), (40, 99)] {
            let format = format!("{{exponent_bits = {exponent} : i32, mantissa_bits = {mantissa} : i32}}");
            assert_exact("stablehlo.reduce_precision", &format, element, 1);
        }
    }
}

#[test]
fn a_float_without_zero_underflows_to_its_least_value() {
    let tiny = array(F8E8M0FNU, &[1], |_| 2f64.powi(-100).into());
    let (arguments, results) = (&[tiny.clone(), tiny], &[shape(F8E8M0FNU, &[1])]);
    let product = Call { op: "stablehlo.multiply", rest: "", arguments, results }.run().unwrap();
    assert_eq!(numbers(&product[0])[0].re, 2f64.powi(-127));
}

#[test]
fn the_remainder_of_floats_is_exact() {
    const COUNT: usize = 20_000;
    const EDGES: [f64; 10] = [0.0, -0.0, 1.0, -3.0, 1e-44, 1e-322, 3e38, 1.7e308, f64::INFINITY, f64::NAN];
    for element in [F32, F64] {
        let is_edge = |i: usize| i < EDGES.len() * EDGES.len();
        let divisor = |i: usize| if is_edge(i) { EDGES[i / EDGES.len()] } else { noise(i).re };
        // Beside a multiple of the divisor, the rounded quotient may be the next integer.
        let near_multiple = |i: usize| {
            let times = (noise(i).im * 2f64.powi(i as i32 % 59)).round();
            divisor(i) * times * (1.0 + epsilon(element) * ((i % 3) as f64 - 1.0))
        };
        let dividend = |i: usize| if is_edge(i) { EDGES[i % EDGES.len()] } else { near_multiple(i) };
        let arguments =
            [array(element, &[COUNT], |i| dividend(i).into()), array(element, &[COUNT], |i| divisor(i).into())];
        let call =
            Call { op: "stablehlo.remainder", rest: "", arguments: &arguments, results: &[shape(element, &[COUNT])] };
        let remainders = numbers(&call.run().unwrap()[0]);
        for ((a, b), seen) in numbers(&arguments[0]).iter().zip(numbers(&arguments[1])).zip(remainders) {
            let expected = a.re % b.re;
            let is_same = seen.re.to_bits() == expected.to_bits() || (seen.re.is_nan() && expected.is_nan());
            assert!(is_same, "{element}: {} % {} gave {}, not {expected}", a.re, b.re, seen.re);
        }
    }
}
