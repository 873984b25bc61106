//! Regions that are not scalar functions, in each op that has a region of scalars.

use pjrt_core::ElementType::S32;
use pjrt_differential::selfcheck;
use pjrt_stablehlo::ir::{Check, Literal};
use pjrt_stablehlo::{evaluate, read};

use crate::support::{from_bits, mix, run};

/// Each makes `%c` of the scalars `%a` and `%b`. `%k` and `%table` are parameters of the program.
const BODIES: [&str; 4] = [
    "%scaled = stablehlo.multiply %a, %k : !s
     %c = stablehlo.subtract %scaled, %b : !s",
    "%entry = stablehlo.dynamic_slice %table, %a, sizes = [1] : (tensor<4xi32>, !s) -> tensor<1xi32>
     %found = stablehlo.reshape %entry : (tensor<1xi32>) -> !s
     %c = stablehlo.subtract %found, %b : !s",
    r#"%c = "stablehlo.case"(%b) ({ stablehlo.return %a : !s }, {
       %difference = stablehlo.subtract %b, %a : !s
       stablehlo.return %difference : !s
     }) : (!s) -> !s"#,
    "%c = call @divisor(%a, %b) : (!s, !s) -> !s",
];

const DIVISOR: &str = "func.func private @divisor(%a: !s, %b: !s) -> !s {
  %zero = stablehlo.constant dense<0> : !s
  %r:2 = stablehlo.while(%x = %a, %y = %b) : !s, !s cond {
    %goes_on = stablehlo.compare NE, %y, %zero : (!s, !s) -> tensor<i1>
    stablehlo.return %goes_on : tensor<i1>
  } do {
    %rest = stablehlo.remainder %x, %y : !s
    stablehlo.return %y, %rest : !s, !s
  }
  return %r#0 : !s
}";

/// Runs an op on `%x` with each body in place of `COMBINE`, and in place of `PRECEDES` an order by the key that the
/// body makes of an element and `%k`.
fn assert_agrees(dims: [usize; 2], result: &str, op: &str) {
    let small = |dims: &[usize], seed: usize| from_bits(S32, dims, |i| (mix(i + seed) % 9).wrapping_sub(2));
    let arguments: [Literal; 3] = [small(&dims, 0), from_bits(S32, &[], |_| 6), small(&[4], 500)];
    for body in BODIES {
        let combine = format!("{{ ^bb0(%a: !s, %b: !s):\n{body}\nstablehlo.return %c : !s }}");
        let precedes = "{ ^bb0(%a: !s, %b: !s):
            %first = func.call @key(%a, %k, %k, %table) : (!s, !s, !s, tensor<4xi32>) -> !s
            %second = func.call @key(%b, %k, %k, %table) : (!s, !s, !s, tensor<4xi32>) -> !s
            %less = stablehlo.compare LT, %first, %second : (!s, !s) -> tensor<i1>
            stablehlo.return %less : tensor<i1> }";
        let text = format!(
            "!s = tensor<i32>
            !x = tensor<{}x{}xi32>
            !r = {result}
            func.func @main(%x: !x, %k: !s, %table: tensor<4xi32>) -> !r {{\n{}\nreturn %r : !r }}
            func.func private @key(%a: !s, %b: !s, %k: !s, %table: tensor<4xi32>) -> !s {{\n{body}\nreturn %c : !s }}
            {DIVISOR}",
            dims[0],
            dims[1],
            op.replace("COMBINE", &combine).replace("PRECEDES", precedes)
        );
        let expected = evaluate(&read(text.as_bytes(), None).unwrap(), "main", &arguments).unwrap();
        let actual = run(&text, &arguments).unwrap();
        selfcheck::compare(Check::Equal, &actual[0], &expected[0]).unwrap_or_else(|error| panic!("{error}\n{text}"));
    }
}

#[test]
fn maps() {
    let op = r#"%y = stablehlo.reverse %x, dims = [1] : !x
        %r = "stablehlo.map"(%x, %y) (COMBINE) {dimensions = array<i64: 0, 1>} : (!x, !x) -> !r"#;
    assert_agrees([3, 5], "!x", op);
    assert_agrees([0, 5], "!x", op);
}

#[test]
fn reductions() {
    let reduce = r#"%r = "stablehlo.reduce"(%x, %k) (COMBINE) {dimensions = array<i64: 0>} : (!x, !s) -> !r"#;
    assert_agrees([7, 3], "tensor<3xi32>", reduce);
    assert_agrees([0, 3], "tensor<3xi32>", reduce);
    let prefixes = r#"%r = "stablehlo.reduce_window"(%x, %k) (COMBINE)
        {window_dimensions = array<i64: 1, 9>, padding = dense<[[0, 0], [8, 0]]> : tensor<2x2xi64>} : (!x, !s) -> !r"#;
    assert_agrees([2, 9], "!x", prefixes);
}

#[test]
fn scatters() {
    let op = r#"%updates = stablehlo.iota dim = 2 : tensor<4x2x3xi32>
        %r = "stablehlo.scatter"(%x, %table, %updates) (COMBINE) {scatter_dimension_numbers =
          #stablehlo.scatter<update_window_dims = [1, 2], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}
          : (!x, tensor<4xi32>, tensor<4x2x3xi32>) -> !r"#;
    assert_agrees([5, 4], "!x", op);
    let op = r#"%source = stablehlo.iota dim = 1 : tensor<2x4xi32>
        %r = "stablehlo.select_and_scatter"(%x, %source, %k) (PRECEDES, COMBINE)
          {window_dimensions = array<i64: 2, 3>, padding = dense<[[0, 0], [1, 0]]> : tensor<2x2xi64>}
          : (!x, tensor<2x4xi32>, !s) -> !r"#;
    assert_agrees([3, 5], "!x", op);
}

#[test]
fn sorts() {
    let op = r#"%r = "stablehlo.sort"(%x) (PRECEDES) {dimension = 0, is_stable = true} : (!x) -> !r"#;
    for length in [1, 2, 8, 21] {
        assert_agrees([length, 3], "!x", op);
    }
}

#[test]
fn a_deep_nest_is_lowered_once() {
    let mut body = "%c40 = stablehlo.subtract %a39, %b39 : !s".to_owned();
    for level in (0..40).rev() {
        let [a, b] =
            ["a", "b"].map(|name| if level == 0 { format!("%{name}") } else { format!("%{name}{}", level - 1) });
        body = format!(
            r#"%c{level} = "stablehlo.map"({a}, {b}) ({{ ^bb0(%a{level}: !s, %b{level}: !s):
              {body}
              stablehlo.return %c{} : !s
            }}) {{dimensions = array<i64>}} : (!s, !s) -> !s"#,
            level + 1
        );
    }
    let text = format!("!s = tensor<i32>\nfunc.func @main(%a: !s, %b: !s) -> !s {{\n{body}\nreturn %c0 : !s }}");
    let results = run(&text, &[7, 2].map(|value| from_bits(S32, &[], |_| value))).unwrap();
    assert_eq!(results, [from_bits(S32, &[], |_| 5)]);
}
