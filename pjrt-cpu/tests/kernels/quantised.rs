//! Matmuls of narrow integers, and of weights that are dequantised in the ways that libraries write it.

use pjrt_core::ElementType::{self, BF16, F16, F32, S4, S8, S16, S32, S64, U4, U8, U16, U32};
use pjrt_stablehlo::builder::{Builder, Tensor};
use pjrt_stablehlo::ir::{BinaryOp, Convolution, DotGeneral, WindowDimension};

use crate::rig::{Data, Rig, built};

/// Every value of each type occurs, the most negative too, and 32-bit sums of 16-bit integers wrap.
pub fn integer_matmuls(rig: &Rig) {
    let types = [(S8, S32), (U8, S32), (U8, U32), (S16, S32), (S16, S64), (S8, S64), (S8, S8), (S4, S32)];
    let sizes = [[13, 37, 50], [9, 21, 33], [70, 61, 18], [7, 18, 803]];
    for (number, (operands, result)) in types.into_iter().enumerate() {
        for layout in 0..4 {
            let [m, n, k] = sizes[(number + layout) % sizes.len()];
            let text = built(|builder| {
                let lhs = builder.parameter(operands, if layout & 1 == 0 { [m, k] } else { [k, m] });
                let rhs = builder.parameter(operands, if layout & 2 == 0 { [k, n] } else { [n, k] });
                lhs.dot_general(rhs, DotGeneral::new(&[(1 - (layout & 1), layout >> 1)], &[]), result)
            });
            rig.assert_step(&text, "matmul");
            rig.check(&text, if layout % 3 == 0 { Data::Edges } else { Data::AnyIntegers });
        }
    }

    let with_zero_points = built(|builder| {
        let lhs = builder.parameter(U8, [70, 30]).convert(S32) - builder.parameter(U8, [70, 1]).convert(S32);
        lhs.matmul(builder.parameter(S8, [30, 64]).convert(S32)).convert(F32) * builder.parameter(F32, [64])
    });
    let most_negative = built(|builder| {
        let matrix = builder.parameter(S8, [20, 20]).minimum(-128);
        matrix.dot_general(matrix, DotGeneral::new(&[(1, 0)], &[]), S32)
    });
    let convolution = |layouts: [&str; 2], input: [usize; 4], kernel: [usize; 4]| {
        built(|builder| {
            let window = [WindowDimension::new(3, 1).padded(1, 1); 2];
            let numbers = Convolution::new(layouts[0], layouts[1], layouts[0], &window).unwrap();
            builder.parameter(S8, input).convolution(builder.parameter(S8, kernel), numbers, S32)
        })
    };
    let channels_last = convolution(["NHWC", "HWIO"], [2, 6, 7, 3], [3, 3, 3, 20]);
    let channels_first = convolution(["NCHW", "OIHW"], [1, 6, 7, 9], [11, 6, 3, 3]);
    for text in [with_zero_points, most_negative, channels_last, channels_first] {
        rig.assert_step(&text, if rig.isa().has_avx2() { "matmul i32" } else { "matmul f32" });
        rig.check(&text, Data::AnyIntegers);
    }
}

/// Weights of `[k, n]` in groups of 32 along `k`.
type Spelling = for<'b> fn(&'b Builder, [usize; 2]) -> Tensor<'b>;

fn scaled<'b>(codes: Tensor<'b>, element: ElementType, [k, n]: [usize; 2]) -> Tensor<'b> {
    let scales = codes.builder().parameter(element, [k / 32, 1, n]);
    (codes.reshape([k / 32, 32, n]).convert(element) * scales).reshape([k, n])
}

/// The first so many of the spellings are evenly spaced codes, which have a step of their own.
const STEPS: usize = 17;

const SPELLINGS: [Spelling; 21] = [
    |builder, size| scaled(builder.parameter(S4, size), F32, size),
    |builder, size| scaled(builder.parameter(S8, size), BF16, size),
    // Transposed, with zero points.
    |builder, [k, n]| {
        let codes = builder.parameter(U4, [n, k / 32, 32]).convert(F32);
        let [zeros, scales] = [U4, F32].map(|element| builder.parameter(element, [n, k / 32, 1]).convert(F32));
        ((codes - zeros) * scales).reshape([n, k]).transpose([1, 0])
    },
    // Transposed, with a scale and an offset for each result.
    |builder, [k, n]| {
        let [scales, offsets] = [0, 1].map(|_| builder.parameter(F32, [n, 1]));
        (builder.parameter(S8, [n, k]).convert(F32) * scales + offsets).transpose([1, 0])
    },
    // The halves of bytes, as neighbours in a row.
    |builder, size @ [k, n]| {
        let bytes = builder.parameter(U8, [k, n / 2, 1]);
        let halves = [bytes.binary(BinaryOp::And, 15), bytes.binary(BinaryOp::ShiftRightLogical, 4)];
        scaled(builder.concatenate(&halves, 2).convert(S8) - 8, F32, size)
    },
    // The same along the sum.
    |builder, size @ [k, n]| {
        let bytes = builder.parameter(U8, [n, k / 2, 1]);
        let halves = [bytes.binary(BinaryOp::And, 15), bytes.binary(BinaryOp::ShiftRightLogical, 4)];
        scaled(builder.concatenate(&halves, 2).reshape([n, k]).transpose([1, 0]), F32, size)
    },
    // Eight rows in each word.
    |builder, size @ [k, n]| {
        let shifts = builder.iota(S32, [8, 1], 0) * 4;
        let fields = builder.parameter(S32, [k / 8, 1, n]).binary(BinaryOp::ShiftRightArithmetic, shifts);
        scaled(fields.binary(BinaryOp::And, 15), F32, size)
    },
    // One layer of several.
    |builder, size @ [k, n]| {
        let start = [builder.parameter(S32, []).binary(BinaryOp::And, 1) + 1, builder.scalar(0), builder.scalar(0)];
        scaled(builder.parameter(S4, [3, k, n]).dynamic_slice(&start, [1, k, n]), F32, size)
    },
    // Eight columns in each word, the even ones first, with zero points that are packed in the same way.
    |builder, [k, n]| {
        let unpacked = |rows: usize| {
            let shifts = builder.iota(S32, [4, 1], 0) * 4 + builder.iota(S32, [2], 0) * 16;
            let words = builder.parameter(S32, [k / 32, rows, n / 8, 1, 1]);
            words.binary(BinaryOp::ShiftRightArithmetic, shifts).binary(BinaryOp::And, 15).reshape([k / 32, rows, n])
        };
        scaled(unpacked(32) - unpacked(1), F32, [k, n])
    },
    // Two rows in each byte, the high half first, with the sign taken by a comparison.
    |builder, size @ [k, n]| {
        let bytes = builder.parameter(U8, [k / 2, 1, n]);
        let halves = [bytes.binary(BinaryOp::ShiftRightLogical, 4), bytes.binary(BinaryOp::And, 15)];
        let fields = builder.concatenate(&halves, 1).convert(S32);
        scaled(fields.lt(8).select(fields, fields - 16), F32, size)
    },
    // Transposed, with terms 16 apart in each byte, and a constant zero point in `f16`.
    |builder, [k, n]| {
        let bytes = builder.parameter(U8, [n, k / 32, 16]);
        let halves = [bytes.binary(BinaryOp::And, 15), bytes.binary(BinaryOp::ShiftRightLogical, 4)];
        let codes = builder.concatenate(&halves, 2).convert(F16) - 8;
        (codes * builder.parameter(F16, [n, k / 32, 1])).reshape([n, k]).transpose([1, 0])
    },
    // Zero points that are not whole.
    |builder, size @ [k, n]| {
        let codes = builder.parameter(U4, [k / 32, 32, n]).convert(F32);
        scaled(codes - builder.parameter(F32, [k / 32, 1, n]) * 0.25, F32, size)
    },
    // An offset that is subtracted.
    |builder, size @ [k, n]| {
        let weights = scaled(builder.parameter(U8, size), F32, size).reshape([k / 32, 32, n]);
        (weights - builder.parameter(F32, [k / 32, 1, n])).reshape(size)
    },
    // Some columns of a wider matrix, whose words are not aligned.
    |builder, size @ [k, n]| {
        let start = [builder.scalar(0), builder.parameter(S32, []).binary(BinaryOp::And, 2) + 1];
        scaled(builder.parameter(S8, [k, n + 4]).dynamic_slice(&start, size), F32, size)
    },
    // Scales that are the largest magnitudes.
    |builder, size @ [_, n]| builder.parameter(S8, size).convert(F32) * (builder.parameter(F32, [n]) * 127) / 127,
    // No scales.
    |builder, size| builder.parameter(S4, size).convert(F32),
    // A zero point for each result, and one scale for all.
    |builder, size @ [_, n]| {
        let codes = builder.parameter(U8, size).convert(S32) - builder.parameter(U8, [n]).convert(S32);
        codes.convert(F32) * builder.parameter(F32, [])
    },
    // Codes in a table.
    |builder, size| scaled(builder.parameter(F32, [16]).take(builder.parameter(U4, size).convert(S32), 0), F32, size),
    // Codes that wrap when their zero point is subtracted.
    |builder, size @ [_, n]| scaled(builder.parameter(U8, size) - builder.parameter(U8, [n]), F32, size),
    // Codes that are not evenly spaced.
    |builder, size| scaled(builder.parameter(U4, size).convert(S32).binary(BinaryOp::Xor, 5), F32, size),
    // Fields that overlap.
    |builder, size @ [k, n]| {
        let bytes = builder.parameter(U8, [k, n / 2, 1]);
        let halves = [bytes.binary(BinaryOp::And, 31), bytes.binary(BinaryOp::ShiftRightLogical, 4)];
        scaled(builder.concatenate(&halves, 2), F32, size)
    },
];

pub fn dequantised_program(spelling: usize, rows: usize, size: [usize; 2]) -> String {
    built(|builder| {
        let weights = SPELLINGS[spelling](builder, size);
        let input = builder.parameter(weights.shape().unwrap().element(), [rows, size[0]]);
        input.dot_general(weights, DotGeneral::new(&[(1, 0)], &[]), F32)
    })
}

/// All sums are small whole numbers, so their order does not show.
pub fn dequantised_matmuls(rig: &Rig) {
    let plain = rig.without("dequantised_matmul");
    let rig = &rig.without("library_step");
    let mut programs = Vec::new();
    for spelling in (0..8).chain([STEPS]) {
        programs.push(dequantised_program(spelling, 1, [352, 376]));
        programs.push(dequantised_program(spelling, 3, [256, 512]));
    }
    programs.extend([0, 2].map(|spelling| dequantised_program(spelling, 9, [1_024, 2_064])));
    programs.push(built(|builder| {
        let weights = builder.parameter(S8, [512, 256]);
        weights.dot_general(builder.parameter(S8, [512]), DotGeneral::new(&[(0, 0)], &[]), S32)
    }));
    for text in programs {
        rig.assert_step(&text, "repeat");
        assert!(rig.run(&text, Data::AnyIntegers) == plain.run(&text, Data::AnyIntegers), "{text}");
    }
}

/// The last tile of each row is short, and the sum has several parts. Seven rows are taken as four, two and one.
pub fn quantised_steps(rig: &Rig) {
    let plain = rig.without("dequantised_matmul");
    let mut cases = Vec::new();
    for spelling in 0..SPELLINGS.len() {
        cases.push((spelling, if spelling < STEPS { 9 } else { 1 }, [544, 248]));
        cases.push((spelling, if spelling < STEPS { 7 } else { 3 }, [288, 520]));
    }
    cases.extend([2, 5, 10].map(|spelling| (spelling, 1, [512, 345])));
    cases.push((3, 1, [4_160, 72]));
    cases.push((0, 1, [64, 11_000]));
    for (spelling, rows, size) in cases {
        let text = dequantised_program(spelling, rows, size);
        rig.assert_step(&text, if spelling < STEPS { "quantised matmul" } else { "repeat" });
        assert!(rig.run(&text, Data::AnyIntegers) == plain.run(&text, Data::AnyIntegers), "{text}");
    }
}

/// A batch that is major or minor to the sum, and heads that are major to it, as `[rows, 6, k]` by `[6, k, n]`.
pub fn batches_of_quantised_steps(rig: &Rig) {
    let plain = rig.without("dequantised_matmul");
    let [k, n] = [96, 264];
    let one_row = built(|builder| {
        let weights = builder.parameter(S8, [n, 6, 128]).convert(F32) * builder.parameter(F32, [n, 6, 1]);
        builder.parameter(F32, [6, 128]).dot_general(weights, DotGeneral::new(&[(1, 2)], &[(0, 1)]), F32)
    });
    let mut programs = vec![one_row];
    for (order, has_heads) in [([0, 1, 2], false), ([1, 0, 2], false), ([2, 0, 1], false), ([0, 1, 2], true)] {
        programs.push(built(|builder| {
            let [heads, terms] = [0, 1].map(|d| order.iter().position(|&own| own == d).unwrap());
            let codes = builder.parameter(U4, order.map(|d| [6, k, n][d])).convert(F32);
            let [zeros, scales] = [0, 1].map(|_| builder.parameter(F32, order.map(|d| [6, 1, n][d])));
            let weights = (codes - zeros * 0.5) * scales;
            if has_heads {
                return builder.parameter(F32, [3, k]).dot_general(weights, DotGeneral::new(&[(1, terms)], &[]), F32);
            }
            builder.parameter(F32, [3, 6, k]).dot_general(weights, DotGeneral::new(&[(2, terms)], &[(1, heads)]), F32)
        }));
    }
    for text in programs {
        rig.assert_step(&text, "quantised matmul batch=6");
        assert!(rig.run(&text, Data::AnyIntegers) == plain.run(&text, Data::AnyIntegers), "{text}");
    }
}

/// One term of each sum is far larger than the others, or is not finite. Where its weight is zero, the others must not be
/// lost, and an infinity must not become a NaN through its zero point.
pub fn quantised_steps_with_outliers(rig: &Rig) {
    const SIZE: [usize; 2] = [256, 512];
    let plain = rig.without("dequantised_matmul");
    for (spelling, rows) in [(0, 2), (2, 2), (4, 2), (11, 2), (12, 2), (5, 1)] {
        for outlier in [2f64.powi(70), 2f64.powi(110), f64::INFINITY, f64::NAN] {
            let text = built(|builder| {
                let weights = SPELLINGS[spelling](builder, SIZE);
                let input = builder.parameter(F32, [rows, SIZE[0]]);
                let is_outlier = builder.iota(S32, [rows * SIZE[0]], 0).reshape([rows, SIZE[0]]).eq(37);
                let sums = is_outlier.select(input + outlier, input).matmul(weights);
                sums.eq(sums).select(sums, builder.iota(F32, [rows, SIZE[1]], 1))
            });
            rig.assert_step(&text, "quantised matmul");
            assert!(rig.run(&text, Data::AnyIntegers) == plain.run(&text, Data::AnyIntegers), "{text}");
        }
    }
}

/// Each weight is rounded to the scales' type. The input picks one row, so the results are the weights themselves.
pub fn weights_are_rounded(rig: &Rig) {
    const SIZE: [usize; 2] = [64, 2_048];
    let plain = rig.without("dequantised_matmul");
    let without_step = rig.without("library_step");
    for element in [BF16, F16] {
        for codes in [S4, U4, S8] {
            let text = built(|builder| {
                let mut whole = builder.parameter(codes, SIZE).convert(element);
                if codes == U4 {
                    whole = whole - builder.parameter(U4, [SIZE[1]]).convert(element);
                }
                // Every pattern of the significand, with exponents from the subnormal ones on.
                let bits = builder.parameter(U16, [SIZE[1]]).binary(BinaryOp::And, 0xcfff);
                let input = builder.iota(S32, [1, SIZE[0]], 1).eq(37).convert(element);
                input.dot_general(whole * bits.bitcast(element), DotGeneral::new(&[(1, 0)], &[]), F32)
            });
            let expected = plain.run(&text, Data::AnyIntegers);
            for (rig, step) in [(rig, "quantised matmul"), (&without_step, "repeat")] {
                rig.assert_step(&text, step);
                assert!(rig.run(&text, Data::AnyIntegers) == expected, "{text}");
            }
        }
    }
}

/// A loop around the matmul must not unpack the weights once and then read them as floats.
pub fn weights_stay_packed_in_a_loop(rig: &Rig) {
    const SIDE: usize = 1_024;
    for spelling in [0, 2] {
        let text = built(|builder| {
            let weights = SPELLINGS[spelling](builder, [SIDE, SIDE]);
            let start = [builder.scalar(0), builder.parameter(F32, [1, SIDE])];
            builder.while_loop(&start, |v| v[0].lt(20), |v| vec![v[0] + 1, v[1].matmul(weights).tanh()])[1]
        });
        rig.assert_step(&text, "quantised matmul");
        for bytes in [rig.arena_bytes(&text), rig.without("library_step").arena_bytes(&text)] {
            assert!(bytes < SIDE * SIDE, "{bytes} bytes of temporaries\n{text}");
        }
    }
}

/// Codes are near 3,000, which the offset takes away. The error must be that of the small weights that are left.
pub fn offsets_cancel_exactly(rig: &Rig) {
    let text = built(|builder| {
        let codes = builder.parameter(S8, [256, 512]).convert(S32) + 3_000;
        let scales = builder.iota(F32, [4, 1, 512], 0) + 1.0;
        let weights = codes.convert(F32).reshape([4, 64, 512]) * scales + scales * -3_000.0;
        (builder.parameter(F32, [2, 256]) / 3.0).matmul(weights.reshape([256, 512]))
    });
    rig.assert_step(&text, "quantised matmul");
    rig.check_near(&text, 8.0);
}
