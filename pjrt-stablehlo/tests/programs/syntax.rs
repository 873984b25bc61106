//! Spellings that must give the same program, and constants that must be exact.

use pjrt_stablehlo::ir::OpKind;
use pjrt_stablehlo::read;

use crate::{printed, with_ops};

crate::trials!(
    the_pretty_and_generic_forms_agree,
    line_ends_marks_comments_and_locations_change_nothing,
    constants_have_the_right_bits,
    long_constants_and_odd_names_survive_printing,
);

pub const PRETTY: &str = include_str!("pretty.mlir");
pub const GENERIC: &str = include_str!("generic.mlir");

fn the_pretty_and_generic_forms_agree() {
    assert_eq!(printed(PRETTY).unwrap(), printed(GENERIC).unwrap());
}

fn line_ends_marks_comments_and_locations_change_nothing() {
    let located = |line: &str| match line.contains(" = stablehlo.") && line.ends_with('>') && !line.contains("while") {
        true => format!("{line} loc(callsite(\"a)\"(#here) at fused<\"x\">[\"é.py\":1:2 to :9, unknown]))\n"),
        false => format!("{line}\n"),
    };
    for variant in [
        PRETTY.replace('\n', "\r\n"),
        format!("\u{feff}{PRETTY}"),
        PRETTY.replace('\n', " // a comment with \" and > and é\n\n"),
        PRETTY.trim_end().to_owned(),
        PRETTY.lines().map(located).collect::<String>() + "#here = loc(\"a.py\":3:4)",
    ] {
        assert_eq!(printed(variant).unwrap(), printed(PRETTY).unwrap());
    }
}

fn constants_have_the_right_bits() {
    let cases: [(&str, &[u8]); 15] = [
        ("dense<[true, false, true]> : tensor<3xi1>", &[1, 0, 1]),
        ("dense<\"0x05\"> : tensor<3xi1>", &[1, 0, 1]),
        ("dense<\"0xFF\"> : tensor<20xi1>", &[1]),
        ("dense<[-8, 7, -1]> : tensor<3xi4>", &[8, 7, 15]),
        ("dense<18446744073709551615> : tensor<ui64>", &[255; 8]),
        ("dense<-9223372036854775808> : tensor<i64>", &i64::MIN.to_le_bytes()),
        ("dense<-0.0> : tensor<2xf32>", &[0, 0, 0, 0x80]),
        ("dense<0x7FC00123> : tensor<f32>", &[0x23, 1, 0xc0, 0x7f]),
        ("dense<1.0e-45> : tensor<f32>", &[1, 0, 0, 0]),
        // Just over a tie, by less than an f64 can tell.
        ("dense<1.00048828125000000000000001> : tensor<f16>", &[1, 0x3c]),
        ("dense<1.00048828125> : tensor<f16>", &[0, 0x3c]),
        ("dense<[448.0, -0.5]> : tensor<2xf8E4M3FN>", &[0x7e, 0xb0]),
        ("dense<(1.0, -2.0)> : tensor<complex<f32>>", &[0, 0, 0x80, 0x3f, 0, 0, 0, 0xc0]),
        ("dense<[[], []]> : tensor<2x0xf32>", &[]),
        ("dense_resource<weights> : tensor<2xi16>", &[1, 0, 2, 0]),
    ];
    let resources = "{-# dialect_resources: { builtin: { weights: \"0x0400000001000200\" } } #-}";
    for (constant, expected) in cases {
        let program = with_ops("", &format!("%c = stablehlo.constant {constant}")) + resources;
        let module = read(program.as_bytes(), None).unwrap();
        let OpKind::Constant(literal) = &module.functions[0].body.ops[0].kind else { panic!("{module}") };
        assert_eq!(literal.stored_bytes()[..], *expected, "{constant}");
        printed(program).unwrap();
    }
}

fn long_constants_and_odd_names_survive_printing() {
    let elements = (0..3000).map(|i| format!("{i}.25")).collect::<Vec<_>>().join(", ");
    let ops = format!(
        r#"%c = stablehlo.constant dense<[{elements}]> : tensor<3000xf32>
        stablehlo.custom_call @"a \"b\"\n"() {{"odd key" = "\FF\\", n = 0x7FF0000000000000 : f64, t = f32 // why
        }} : () -> ()"#
    );
    let text = printed(with_ops("", &ops)).unwrap();
    assert!(text.contains("dense<\"0x0000803E0000A03F"), "{text}");
    assert!(text.contains(r#""a \22b\22\0A", n = 0x7FF0000000000000 : f64, "odd key" = "\FF\5C", t = f32}"#), "{text}");
}
