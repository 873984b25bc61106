//! Exactly rounded ops at their edges, in all three forms: on vectors, on remainders, and inside a compiled loop.

use std::fmt::Write;

use crate::rig::{Data, EDGES, Rig, program};

const FLOATS: [&str; 4] = ["f16", "bf16", "f32", "f64"];
const INTEGERS: [&str; 8] = ["i8", "ui8", "i16", "ui16", "i32", "ui32", "i64", "ui64"];

/// An op on `%x`, `%y` and `%z` without its types, and the element type of its result.
type Use<'a> = (String, &'a str);

/// Applies each op to whole arrays, and to one element at a time in a loop.
fn check(rig: &Rig, element: &str, uses: &[Use]) {
    let length = EDGES * EDGES;
    let whole = |element: &str| format!("tensor<{length}x{element}>");
    let one = |element: &str| format!("tensor<1x{element}>");
    let apply = |name: &str, (op, result): &Use, of: &dyn Fn(&str) -> String| {
        let operands: Vec<_> = op.matches('%').map(|_| of(element)).collect();
        format!("%{name} = {op} : ({}) -> {}\n", operands.join(", "), of(result))
    };
    let list = |item: &dyn Fn(usize, &Use) -> String| {
        uses.iter().enumerate().map(|(i, used)| item(i, used)).collect::<Vec<_>>().join(", ")
    };
    let (types, array) = (list(&|_, used| whole(used.1)), whole(element));
    let (mut vector, mut scalar) = (String::new(), String::new());
    for name in ["x", "y", "z"] {
        writeln!(
            scalar,
            "%{name}1 = stablehlo.dynamic_slice %{name}, %i, sizes = [1] : ({array}, tensor<i32>) -> {}",
            one(element)
        )
        .unwrap();
    }
    for (i, used) in uses.iter().enumerate() {
        let zero = if used.1 == "i1" {
            "false"
        } else if FLOATS.contains(&used.1) {
            "0.0"
        } else {
            "0"
        };
        vector += &apply(&format!("v{i}"), used, &whole);
        writeln!(vector, "%e{i} = stablehlo.constant dense<{zero}> : {}", whole(used.1)).unwrap();
        let on_one = (used.0.replace("%x", "%x1").replace("%y", "%y1").replace("%z", "%z1"), used.1);
        scalar += &apply(&format!("s{i}"), &on_one, &one);
        writeln!(
            scalar,
            "%n{i} = stablehlo.dynamic_update_slice %c{i}, %s{i}, %i : ({0}, {1}, tensor<i32>) -> {0}",
            whole(used.1),
            one(used.1)
        )
        .unwrap();
    }
    let text = format!(
        "func.func @main(%x: {array}, %y: {array}, %z: {array}) -> ({types}, {types}) {{
           {vector}
           %zero = stablehlo.constant dense<0> : tensor<i32>
           %one = stablehlo.constant dense<1> : tensor<i32>
           %end = stablehlo.constant dense<{length}> : tensor<i32>
           %w:{} = stablehlo.while(%i = %zero, {}) : tensor<i32>, {types}
           cond {{
             %more = stablehlo.compare LT, %i, %end : (tensor<i32>, tensor<i32>) -> tensor<i1>
             stablehlo.return %more : tensor<i1>
           }} do {{
             {scalar}
             %next = stablehlo.add %i, %one : tensor<i32>
             stablehlo.return %next, {} : tensor<i32>, {types}
           }}
           return {}, {} : {types}, {types}
         }}",
        uses.len() + 1,
        list(&|i, _| format!("%c{i} = %e{i}")),
        list(&|i, _| format!("%n{i}")),
        list(&|i, _| format!("%v{i}")),
        list(&|i, _| format!("%w#{}", i + 1)),
    );
    rig.check(&text, Data::Edges);
}

fn uses<'a>(ops: &str, operands: &str, element: &'a str) -> Vec<Use<'a>> {
    ops.split_whitespace().map(|op| (format!("\"stablehlo.{op}\"({operands})"), element)).collect()
}

pub fn unary(rig: &Rig) {
    for element in FLOATS {
        check(
            rig,
            element,
            &uses("abs negate sign floor ceil round_nearest_even round_nearest_afz sqrt", "%x", element),
        );
    }
    for element in INTEGERS {
        let signed = if element.starts_with('i') { "abs sign" } else { "" };
        check(rig, element, &uses(&format!("negate not popcnt count_leading_zeros {signed}"), "%x", element));
    }
}

pub fn binary(rig: &Rig) {
    for element in FLOATS.into_iter().chain(INTEGERS) {
        let mut all = uses("add subtract multiply divide remainder maximum minimum", "%x, %y", element);
        all.extend(uses("clamp", "%x, %y, %z", element));
        all.extend(
            ["EQ", "NE", "LT", "LE", "GT", "GE"]
                .map(|direction| (format!("stablehlo.compare {direction}, %x, %y"), "i1")),
        );
        if INTEGERS.contains(&element) {
            all.extend(uses("and or xor shift_left shift_right_logical shift_right_arithmetic", "%x, %y", element));
        } else if element == "f32" || element == "f64" {
            all.extend(uses("fma", "%x, %y, %z", element));
        }
        check(rig, element, &all);
    }
    check(rig, "i1", &[uses("and or xor", "%x, %y", "i1"), uses("select", "%x, %y, %z", "i1")].concat());
}

pub fn conversions(rig: &Rig) {
    let all = || FLOATS.into_iter().chain(INTEGERS).chain(["i1"]);
    for from in all() {
        check(rig, from, &all().map(|to| ("stablehlo.convert %x".to_owned(), to)).collect::<Vec<_>>());
    }
}

/// More values and arrays than there are registers, with bounds that are constants.
pub fn many_live_values(rig: &Rig) {
    for element in ["f32", "f64"] {
        let (shape, count) = (format!("45x{element}"), 24);
        let (array, mut body) = (format!("tensor<{shape}>"), String::new());
        for (i, name) in ('a'..'q').cycle().take(count).enumerate() {
            let (op, bound) = (["maximum", "minimum"][i % 2], ["0.0", "-0.0", "2.0"][i % 3]);
            writeln!(
                body,
                "%k{i} = stablehlo.constant dense<{bound}> : {array}\n%u{i} = stablehlo.{op} %{name}, %k{i} : {array}"
            )
            .unwrap();
        }
        writeln!(body, "%t0 = stablehlo.negate %a : {array}").unwrap();
        for step in 0..2 * count {
            writeln!(body, "%t{} = stablehlo.subtract %u{}, %t{step} : {array}", step + 1, step % count).unwrap();
        }
        write!(body, "%r = stablehlo.negate %t{} : {array}", 2 * count).unwrap();
        rig.check(&program(&[shape.as_str(); 16], &shape, &body), Data::Whole);
        check(rig, element, &uses("maximum minimum", "%x, %x", element));
    }
}
