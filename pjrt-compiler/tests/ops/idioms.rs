//! Patterns that have a quicker lowering than their op's general one: each must be taken, and be right.

use pjrt_compiler::plan::Action;
use pjrt_core::ElementType::{self, *};
use pjrt_stablehlo::ir::{Check, Literal};

use crate::support::{Call, array, from_bits, mix, numbers, run, shape};

fn actions(text: &str) -> Vec<Action> {
    let plan = crate::support::plan(text).unwrap();
    plan.steps.into_iter().map(|step| step.action).collect()
}

fn assert_only_kernels(call: &Call) {
    assert!(actions(&call.text()).iter().all(|action| matches!(action, Action::Kernel(_) | Action::Copy { .. })));
}

/// Few distinct values, so that there are ties, and with `specials` a few NaNs and infinities.
fn tied(element: ElementType, dims: &[usize], seed: usize, specials: bool) -> Literal {
    let draw = |i: usize| mix(i + seed * 10_000) >> 40;
    if !element.is_float() {
        return from_bits(element, dims, |i| (draw(i) % 5).wrapping_sub(2));
    }
    let special =
        |i: usize| [f64::NAN, f64::INFINITY, f64::NEG_INFINITY].get(draw(i) as usize % 64).filter(|_| specials);
    array(element, dims, |i| special(i).map_or((draw(i) % 5) as f64 - 2.0, |&value| value).into())
}

fn compare(result: &str, direction: &str, x: &str, y: &str, element: ElementType) -> String {
    format!(
        "%{result} = stablehlo.compare {direction}, %{x}, %{y} : (tensor<{element}>, tensor<{element}>) -> tensor<i1>\n"
    )
}

#[test]
fn arg_max_is_two_plain_reductions() {
    for (element, direction) in
        [F32, BF16, S8, U64, Pred].into_iter().flat_map(|element| [(element, "GT"), (element, "LT")])
    {
        let comparisons = [
            compare("better", direction, "x", "y", element),
            compare("nan", "NE", "x", "x", element),
            compare("tie", "EQ", "x", "y", element),
            compare("first", "LT", "i", "j", S32),
        ];
        for (dimension, dims) in [(0, [30, 9]), (1, [9, 30]), (1, [9, 0])] {
            let rest = &format!(
                "({{ ^bb0(%x: tensor<{element}>, %i: tensor<i32>, %y: tensor<{element}>, %j: tensor<i32>):\n{}
                    %wins = stablehlo.or %better, %nan : tensor<i1>
                    %earlier = stablehlo.and %tie, %first : tensor<i1>
                    %keeps = stablehlo.or %wins, %earlier : tensor<i1>
                    %value = stablehlo.select %wins, %x, %y : tensor<i1>, tensor<{element}>
                    %index = stablehlo.select %keeps, %i, %j : tensor<i1>, tensor<i32>
                    stablehlo.return %value, %index : tensor<{element}>, tensor<i32>
                }}) {{dimensions = array<i64: {dimension}>}}",
                comparisons.concat()
            );
            let indices = from_bits(S32, &dims, |i| [i / dims[1], i % dims[1]][dimension] as u64);
            let arguments =
                &[tied(element, &dims, 0, true), indices, tied(element, &[], 1, false), from_bits(S32, &[], |_| 3)];
            let call =
                Call { op: "stablehlo.reduce", rest, arguments, results: &[shape(element, &[9]), shape(S32, &[9])] };
            call.assert(Check::Equal);
            assert_only_kernels(&call);
        }
    }
}

#[test]
fn only_a_short_sum_of_narrow_floats_rounds_each_step() {
    let rest = "({ ^bb0(%x: tensor<bf16>, %y: tensor<bf16>):
                   %sum = stablehlo.add %x, %y : tensor<bf16>
                   stablehlo.return %sum : tensor<bf16> }) {dimensions = array<i64: 0>}";
    for (length, sum) in [(16, 256.0), (1024, 1280.0)] {
        let arguments = &[array(BF16, &[length], |_| 1.0.into()), array(BF16, &[], |_| 256.0.into())];
        let results = Call { op: "stablehlo.reduce", rest, arguments, results: &[shape(BF16, &[])] }.run().unwrap();
        assert_eq!(numbers(&results[0]), [sum.into()]);
    }
}

#[test]
fn a_lexicographic_sort_needs_no_comparator() {
    for keys in [&[S32, F32][..], &[F64, U8, Pred], &[S8, S64, F16, U32]] {
        let parameter = |(i, key)| format!("%a{i}: tensor<{key}>, %b{i}: tensor<{key}>, ");
        let mut rest = format!(
            "({{ ^bb0({}%p: tensor<i32>, %q: tensor<i32>):\n",
            keys.iter().enumerate().map(parameter).collect::<String>()
        );
        for (i, &key) in keys.iter().enumerate().rev() {
            let (a, b, direction) = (format!("a{i}"), format!("b{i}"), ["LT", "GT"][i % 2]);
            if i + 1 == keys.len() {
                rest += &compare(&format!("before{i}"), direction, &a, &b, key);
                continue;
            }
            rest += &(compare(&format!("less{i}"), direction, &a, &b, key)
                + &compare(&format!("tie{i}"), "EQ", &a, &b, key));
            rest += &format!("%later{i} = stablehlo.and %tie{i}, %before{} : tensor<i1>\n", i + 1);
            rest += &format!("%before{i} = stablehlo.or %less{i}, %later{i} : tensor<i1>\n");
        }
        rest += "stablehlo.return %before0 : tensor<i1> }) {dimension = 0 : i64, is_stable = true}";
        let mut arguments: Vec<_> = keys.iter().enumerate().map(|(i, &key)| tied(key, &[200, 3], i, false)).collect();
        arguments.push(from_bits(S32, &[200, 3], |i| i as u64));
        let results: Vec<_> = arguments.iter().map(|argument| argument.shape().clone()).collect();
        let call = Call { op: "stablehlo.sort", rest: &rest, arguments: &arguments, results: &results };
        call.assert(Check::Equal);
        assert!(
            !actions(&call.text())
                .iter()
                .any(|action| matches!(action, Action::Argsort(order) if order.comparator.is_some()))
        );
    }
}

#[test]
fn a_pooling_gradient_without_overlap_needs_no_scatter() {
    for (size, stride, [low, high]) in [(2, 2, [0, 0]), (3, 3, [0, 0]), (2, 3, [1, 2]), (1, 2, [0, 0]), (2, 2, [3, -1])]
    {
        let rest = &format!(
            "({{ ^bb0(%x: tensor<f32>, %y: tensor<f32>):\n{}stablehlo.return %keeps : tensor<i1> }},
              {{ ^bb0(%x: tensor<f32>, %y: tensor<f32>):
                 %sum = stablehlo.add %x, %y : tensor<f32>
                 stablehlo.return %sum : tensor<f32> }})
             {{window_dimensions = array<i64: {size}, 2, 1>, window_strides = array<i64: {stride}, 2, 1>,
               padding = dense<[[{low}, {high}], [0, 0], [0, 0]]> : tensor<3x2xi64>}}",
            compare("keeps", "GE", "x", "y", F32)
        );
        let count = ((8 + low + high - size) / stride + 1) as usize;
        let arguments =
            &[tied(F32, &[8, 6, 3], 0, true), tied(F32, &[count, 3, 3], 1, false), array(F32, &[], |_| 0.5.into())];
        let call = Call { op: "stablehlo.select_and_scatter", rest, arguments, results: &[shape(F32, &[8, 6, 3])] };
        call.assert(Check::Equal);
        assert_only_kernels(&call);
    }
}

#[test]
fn a_convolution_skips_the_holes_of_a_dilated_input() {
    for seed in 0..120 {
        let draw = |which: usize, low: i64, high: i64| low + (mix(seed * 16 + which) >> 40) as i64 % (high - low + 1);
        let [size, holes, stride, gap] = [0, 1, 2, 3].map(|which| draw(which, 1, 4));
        let (low, high, reversed) = (draw(4, -2, 5), draw(5, -2, 5), seed % 2 == 0);
        let room = 4 * holes + low + high - (size - 1) * gap;
        let count = if room < 0 { 0 } else { room / stride + 1 };
        let rest = &format!(
            "{{dimension_numbers = #stablehlo.conv<[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]>,
               window_strides = array<i64: {stride}, 1>, padding = dense<[[{low}, {high}], [2, 1]]> : tensor<2x2xi64>,
               lhs_dilation = array<i64: {holes}, 2>, rhs_dilation = array<i64: {gap}, 1>,
               window_reversal = array<i1: {reversed}, false>, feature_group_count = 1 : i64, batch_group_count = 1 : i64}}"
        );
        let arguments = &[tied(F32, &[2, 5, 3, 6], seed, false), tied(F32, &[size as usize, 3, 6, 7], seed + 1, false)];
        Call { op: "stablehlo.convolution", rest, arguments, results: &[shape(F32, &[2, count as usize, 6, 7])] }
            .assert(Check::Equal);
    }
}

#[test]
fn a_composite_uses_its_decomposition_unless_it_has_a_chlo_signature() {
    let program = |name: &str| {
        format!(
            "func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {{
               %y = stablehlo.composite \"{name}\" %x {{decomposition = @identity}} : (tensor<4xf32>) -> tensor<4xf32>
               return %y : tensor<4xf32>
             }}
             func.func private @identity(%x: tensor<4xf32>) -> tensor<4xf32> {{ return %x : tensor<4xf32> }}"
        )
    };
    for (name, expected) in [("chlo.square", 9.0), ("chlo.top_k", 3.0), ("my.square", 3.0)] {
        let results = run(&program(name), &[array(F32, &[4], |_| 3.0.into())]).unwrap();
        assert_eq!(numbers(&results[0]), [expected.into(); 4], "{name}");
    }
}
