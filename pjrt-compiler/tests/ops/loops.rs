//! Which loops are counted when they are compiled.

use pjrt_compiler::plan::Action;
use pjrt_core::ElementType::S32;

use crate::support::{from_bits, run};

#[test]
fn a_loop_is_counted_unless_its_counter_wraps() {
    let (least, most) = (i128::from(i64::MIN), i128::from(i64::MAX));
    for (element, [start, limit, step], test, update, trips, is_counted) in [
        ("i32", [0, 10, 3], "LT, %i, %limit", "add %i, %step", 4, true),
        ("i32", [0, 9, 3], "LE, %i, %limit", "add %step, %i", 4, true),
        ("i32", [0, 9, 3], "GT, %limit, %i", "add %i, %step", 3, true),
        ("i32", [10, 0, -1], "GT, %i, %limit", "add %i, %step", 10, true),
        ("i32", [10, -2, 4], "GE, %i, %limit", "subtract %i, %step", 4, true),
        ("i32", [0, 10, 2], "NE, %i, %limit", "add %i, %step", 5, true),
        ("i32", [10, 1, 3], "NE, %limit, %i", "subtract %i, %step", 3, true),
        ("i32", [0, 5, 1], "GT, %i, %limit", "add %i, %step", 0, true),
        ("i32", [0, 5, 7], "LT, %i, %limit", "subtract %step, %i", 1, false),
        ("ui32", [5, 0, 0xffff_ffff], "GT, %i, %limit", "add %i, %step", 5, true),
        ("i8", [-128, 126, 1], "LE, %i, %limit", "add %i, %step", 255, true),
        ("ui8", [200, 0, 1], "NE, %i, %limit", "subtract %i, %step", 200, true),
        ("i64", [most, least + 1, most], "GT, %i, %limit", "subtract %i, %step", 2, true),
        ("i8", [0, 120, 50], "LE, %i, %limit", "add %i, %step", 23, false),
        ("i8", [0, 1, 3], "NE, %i, %limit", "add %i, %step", 171, false),
        ("ui8", [5, 3, 1], "NE, %i, %limit", "add %i, %step", 254, false),
        ("ui8", [5, 1, 2], "GE, %i, %limit", "subtract %i, %step", u32::MAX, false),
        ("ui8", [5, 10, 1], "LT, %i, %limit", "subtract %i, %step", 6, false),
        ("i32", [0, 1, 0], "NE, %i, %limit", "add %i, %step", u32::MAX, false),
        ("i64", [0, most, 1], "LE, %i, %limit", "add %i, %step", u32::MAX, false),
    ] {
        let of = format!("tensor<{element}>");
        let text = format!(
            "func.func @main(%zero: tensor<i32>) -> tensor<i32> {{
               %start = stablehlo.constant dense<{start}> : {of}
               %limit = stablehlo.constant dense<{limit}> : {of}
               %step = stablehlo.constant dense<{step}> : {of}
               %one = stablehlo.constant dense<1> : tensor<i32>
               %0:2 = stablehlo.while(%i = %start, %trips = %zero) : {of}, tensor<i32> cond {{
                 %more = stablehlo.compare {test} : ({of}, {of}) -> tensor<i1>
                 stablehlo.return %more : tensor<i1>
               }} do {{
                 %next = stablehlo.{update} : {of}
                 %counted = stablehlo.add %trips, %one : tensor<i32>
                 stablehlo.return %next, %counted : {of}, tensor<i32>
               }}
               return %0#1 : tensor<i32>
             }}"
        );
        let plan = crate::support::plan(&text).unwrap();
        assert_eq!(plan.steps.iter().all(|step| !matches!(step.action, Action::While { .. })), is_counted, "{text}");
        // The others never end.
        if trips < u32::MAX {
            let result = run(&text, &[from_bits(S32, &[], |_| 0)]).unwrap();
            assert_eq!(result[0].element_bytes(0), trips.to_le_bytes(), "{text}");
        }
    }
}
