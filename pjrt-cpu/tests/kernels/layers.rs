//! Matmuls and convolutions with what a model does around them: epilogues, weights that stay, and Winograd's method.

use pjrt_core::ElementType::{BF16, F32, F64, S32};
use pjrt_stablehlo::builder::{Builder, Tensor};
use pjrt_stablehlo::ir::{Convolution, Precision, WindowDimension};

use crate::rig::{Data, Rig, built};

/// `[m, k] × [k, n]`, from operands that lie transposed as the bits of `layout` say.
fn product(builder: &Builder, [m, n, k]: [usize; 3], layout: usize) -> Tensor<'_> {
    let lhs = builder.parameter(F32, if layout & 1 == 0 { [m, k] } else { [k, m] });
    let rhs = builder.parameter(F32, if layout & 2 == 0 { [k, n] } else { [n, k] });
    lhs.dot(rhs, &[(1 - (layout & 1), layout >> 1 & 1)], &[])
}

/// Sizes with one range of `k` and with several, with short last boxes, with dotted columns and with transposed sums.
const SIZES: [[usize; 3]; 5] = [[75, 61, 19], [130, 49, 410], [32, 203, 400], [17, 1_100, 9], [701, 18, 30]];

pub fn epilogue_programs() -> Vec<String> {
    let mut programs = Vec::new();
    for (number, size @ [m, n, _]) in SIZES.into_iter().enumerate() {
        for layout in 0..4 {
            programs.push(built(|builder| {
                let sums = product(builder, size, layout);
                match (number + layout) % 4 {
                    0 => (sums * builder.parameter(F32, [m, 1]) + builder.parameter(F32, [n])).maximum(0.0),
                    // The residual is a temporary, which the matmul overwrites.
                    1 => (product(builder, [m, n, 19], 0) - sums).abs(),
                    2 => (sums + builder.parameter(F32, [m, n])).pad(7.0, &[1, 2], &[3, 0], &[0, 0]),
                    _ => sums.gt(builder.parameter(F32, [n])).select(sums, 0.5).convert(BF16),
                }
            }));
        }
    }
    // The kernel's axes are finer than the matmul's, and each matrix of a batch has its own bias.
    programs.push(built(|builder| {
        let sums = builder.parameter(F64, [3, 90, 20]).matmul(builder.parameter(F64, [3, 20, 56]));
        sums.reshape([3, 9, 10, 7, 8]) + builder.parameter(F64, [3, 1, 10, 7, 1])
    }));
    // One convolution writes inside the padded input of the next, in both layouts.
    for (layouts, input, kernels) in [
        (["NCHW", "OIHW"], [2, 5, 27, 25], [[40, 5, 3, 3], [3, 40, 3, 3]]),
        (["NHWC", "HWIO"], [2, 27, 25, 5], [[3, 3, 5, 40], [3, 3, 40, 3]]),
    ] {
        programs.push(built(|builder| {
            let [first, second] = kernels.map(|dims| builder.parameter(F32, dims));
            let hidden = builder.parameter(F32, input).convolution(first, same(layouts, 2), F32).maximum(0.0);
            hidden.convolution(second, same(layouts, 1), F32)
        }));
    }
    programs
}

pub fn epilogues(rig: &Rig) {
    let unfused = rig.without("matmul_epilogue");
    for text in epilogue_programs() {
        rig.assert_step(&text, ", then ");
        assert!(rig.run(&text, Data::Whole) == unfused.run(&text, Data::Whole), "{text}");
    }
}

/// Every op that the micro-kernel runs on its registers, in rows of whole vectors. The arguments are its operands.
fn chain<'b>(sums: Tensor<'b>, variant: usize) -> Tensor<'b> {
    let shape = sums.shape().unwrap();
    let dims = shape.dims();
    let argument = |dims: &[usize]| sums.builder().parameter(F32, dims);
    let vector = || argument(&dims[dims.len() - 1..]);
    match variant {
        0 => ((sums - vector()) * vector() + vector()).clamp(0.0, 6.0),
        1 => (argument(dims) * sums).maximum(0.0),
        _ => (sums * argument(&[]) + argument(dims) + 0.5).maximum(-3.0),
    }
}

/// Tiles of each height, a last panel of one vector, several ranges of `k`, and an `lhs` that is copied.
const CHAINED_SIZES: [[usize; 3]; 4] = [[301, 16, 19], [53, 80, 7], [97, 48, 401], [19, 272, 33]];

pub fn chained_programs() -> Vec<String> {
    let mut programs = Vec::new();
    for (number, size @ [m, n, _]) in CHAINED_SIZES.into_iter().enumerate() {
        for variant in 0..3 {
            programs.push(built(|builder| chain(product(builder, size, (number + variant) % 4), variant)));
        }
        // The residual is a temporary, which the matmul overwrites.
        programs.push(built(|builder| (product(builder, [m, n, 19], 0) + product(builder, size, 0)).maximum(0.0)));
        // The result and the residual are parts of larger arrays.
        programs.push(built(|builder| {
            let residual = builder.parameter(F32, [2 * m, n + 5]).slice(&[1, 3], &[2 * m, n + 3], &[2, 1]);
            (product(builder, size, 0) + residual.reverse([0])).pad(7.0, &[1, 2], &[3, 0], &[0, 0])
        }));
    }
    // Each matrix of a batch, and each group of a convolution, has its own bias.
    programs.push(built(|builder| {
        let sums = builder.parameter(F32, [3, 90, 20]).matmul(builder.parameter(F32, [3, 20, 64]));
        sums * builder.parameter(F32, [3, 1, 1]) + builder.parameter(F32, [3, 1, 64])
    }));
    programs.push(built(|builder| {
        let mut convolution = same(["NHWC", "HWIO"], 2);
        convolution.feature_group_count = 3;
        let input = builder.parameter(F32, [2, 27, 25, 15]);
        chain(input.convolution(builder.parameter(F32, [3, 3, 5, 48]), convolution, F32), 0)
    }));
    programs
}

pub fn chained_epilogues(rig: &Rig) {
    let unfused = rig.without("matmul_epilogue");
    for text in chained_programs() {
        rig.assert_step(&text, ", then ");
        assert!(rig.run(&text, Data::Whole) == unfused.run(&text, Data::Whole), "{text}");
    }
    // NaNs, infinities and zeros of both signs go through as the ops say.
    for variant in 0..3 {
        let text =
            built(|builder| chain(whole_numbers(builder, &[70, 5]).matmul(whole_numbers(builder, &[5, 64])), variant));
        rig.assert_step(&text, ", then ");
        assert!(!rig.generates_code(&text), "{text}");
        rig.check(&text, Data::Edges);
    }
}

/// The sums down the columns of a large array are taken a few rows at a time.
pub fn gradient_of_a_bias(rig: &Rig) {
    let text = built(|builder| builder.parameter(F32, [2_048, 260]).sum([0]));
    rig.assert_step(&text, "kernel [64, 260] reducing [32]");
    assert!(rig.run(&text, Data::Whole) == rig.without("split_reduction").run(&text, Data::Whole));
    // Columns of a few neighbours are read in order as they are.
    rig.assert_step(&built(|builder| builder.parameter(F32, [512, 512, 3]).sum([1])), "kernel [512, 3] reducing [512]");
}

/// A 3 by 3 convolution whose input is padded by one.
fn same([image, kernel]: [&str; 2], stride: usize) -> Convolution {
    Convolution::new(image, kernel, image, &[WindowDimension::new(3, stride).padded(1, 1); 2]).unwrap()
}

fn whole_numbers<'b>(builder: &'b Builder, dims: &[usize]) -> Tensor<'b> {
    let numbers: Vec<f32> = (0..dims.iter().product()).map(|at: usize| (at * at % 11) as f32 - 5.0).collect();
    builder.constant(&numbers, dims)
}

/// Runs `body` nine times on one carried array.
fn repeat<'b>(builder: &'b Builder, start: Tensor<'b>, body: impl FnOnce(Tensor<'b>) -> Tensor<'b>) -> Tensor<'b> {
    builder.while_loop(&[builder.scalar(0), start], |v| v[0].lt(9), |v| vec![v[0] + 1, body(v[1])])[1]
}

fn step<'b>(x: Tensor<'b>, weights: Tensor<'b>) -> Tensor<'b> {
    x.matmul(weights).clamp(-2.0, 2.0)
}

/// The same as a kernel, which packs nothing.
fn step_by_kernel<'b>(x: Tensor<'b>, weights: Tensor<'b>) -> Tensor<'b> {
    (x.expand_dims(2) * weights).sum([1]).clamp(-2.0, 2.0)
}

/// Weights that are packed once, beside others that change and must not be.
pub fn kept_weights(rig: &Rig) {
    let programs = |step: for<'b> fn(Tensor<'b>, Tensor<'b>) -> Tensor<'b>| {
        let constant = built(|builder| {
            let weights = whole_numbers(builder, &[140, 140]);
            step(step(step(builder.parameter(F32, [60, 140]), weights), weights.transpose([1, 0])), weights)
        });
        // The inner loop leaves its weights alone, and the outer one changes them.
        let nested = built(|builder| {
            let x = builder.parameter(F32, [140, 140]);
            repeat(builder, builder.parameter(F32, [140, 140]), |weights| repeat(builder, x, |x| step(x, weights)))
        });
        let carried = built(|builder| {
            let x = builder.parameter(F32, [140, 140]);
            repeat(builder, builder.parameter(F32, [140, 140]), |weights| step(x, weights))
        });
        [constant, nested, carried]
    };
    for (text, plain) in programs(step).iter().zip(programs(step_by_kernel)) {
        assert!(rig.run(text, Data::Whole) == rig.run(&plain, Data::Whole), "{text}");
    }

    let convolutions = built(|builder| {
        let kernel = whole_numbers(builder, &[3, 3, 24, 24]);
        let reversed = builder.parameter(F32, [3, 3, 24, 24]).reverse([0, 1]);
        repeat(builder, builder.parameter(F32, [1, 15, 14, 24]), |x| {
            let kernels = [kernel, kernel.reverse([0]), reversed, reversed.reverse([0, 1])];
            kernels.iter().fold(x, |x, &kernel| x.convolution(kernel, same(["NHWC", "HWIO"], 1), F32).clamp(-2.0, 2.0))
        })
    });
    // With fewer tiles than results, the threads share the inputs and read the kept weights by blocks.
    let few_tiles = built(|builder| {
        let kernel = whole_numbers(builder, &[3, 3, 80, 130]);
        builder.parameter(F32, [3, 8, 7, 80]).convolution(kernel, same(["NHWC", "HWIO"], 1), F32)
    });
    for text in [convolutions, few_tiles] {
        rig.assert_step(&text, "Winograd");
        assert!(rig.run(&text, Data::Whole) == rig.without("winograd").run(&text, Data::Whole));
    }
}

/// Odd and even edges, bands within an image and of several, more tiles than channels and fewer, and groups.
pub fn winograd_programs() -> Vec<String> {
    let cases = [
        (["NHWC", "HWIO"], [1, 23, 30, 20], [3, 3, 20, 75], 1),
        (["NCHW", "OIHW"], [1, 200, 9, 11], [90, 200, 3, 3], 1),
        (["NCHW", "OIHW"], [5, 33, 6, 8], [40, 33, 3, 3], 1),
        (["NHWC", "HWOI"], [3, 8, 7, 40], [3, 3, 130, 40], 1),
        (["NCHW", "IOWH"], [1, 32, 4, 301], [32, 24, 3, 3], 1),
        // Chunks of channels, the last one shorter: for one group of tiles, for several bands, and with shared weights.
        (["NHWC", "HWIO"], [1, 13, 12, 70], [3, 3, 70, 56], 1),
        (["NHWC", "OHWI"], [2, 12, 12, 137], [88, 3, 3, 137], 1),
        (["NHWC", "HWIO"], [1, 18, 18, 130], [3, 3, 130, 24], 1),
        (["NHWC", "HWIO"], [1, 16, 17, 64], [3, 3, 32, 48], 2),
    ];
    let program = |(layouts, input, kernel, groups)| {
        built(|builder| {
            let mut convolution = same(layouts, 1);
            convolution.feature_group_count = groups;
            convolution.window[0].reversed = layouts[1] == "HWOI";
            let [input, kernel] = [input, kernel].map(|dims: [usize; 4]| builder.parameter(F32, dims));
            input.convolution(kernel, convolution, F32).maximum(-50.0)
        })
    };
    cases.map(program).into()
}

/// Sums and halves of small whole numbers are exact.
pub fn winograd(rig: &Rig) {
    let plain = rig.without("winograd");
    for text in winograd_programs() {
        rig.assert_step(&text, "Winograd");
        assert!(rig.run(&text, Data::Whole) == plain.run(&text, Data::Whole), "{text}");
    }
}

/// An infinity stays one, and neither it nor a NaN reaches another output. Large finite inputs do not overflow.
pub fn winograd_without_finite_numbers(rig: &Rig) {
    fn spoilt<'b>(array: Tensor<'b>, places: &[(i32, f32)]) -> Tensor<'b> {
        let shape = array.shape().unwrap();
        let position = array.builder().iota(S32, [shape.element_count()], 0).reshape(shape.dims());
        places.iter().fold(array, |array, &(at, value)| position.ne(at).select(array, array.builder().scalar(value)))
    }
    let text = built(|builder| {
        let inputs = [(0, f32::INFINITY), (1_000, f32::NAN), (2_501, f32::NEG_INFINITY)];
        let input = spoilt(builder.parameter(F32, [1, 17, 16, 16]), &inputs);
        let kernel = spoilt(builder.parameter(F32, [3, 3, 16, 20]), &[(1_303, f32::INFINITY)]);
        input.convolution(kernel, same(["NHWC", "HWIO"], 1), F32)
    });
    rig.assert_step(&text, "Winograd");
    rig.check(&text, Data::Whole);

    let near_overflow = built(|builder| {
        let input = builder.parameter(F32, [1, 17, 16, 16]) * 2f64.powi(124);
        input.convolution(builder.parameter(F32, [3, 3, 16, 20]) * 2f64.powi(-100), same(["NHWC", "HWIO"], 1), F32)
    });
    rig.check(&near_overflow, Data::Whole);
}

/// The bound that `docs/rewrites.md` gives. Terms of one sign come closest to it.
pub fn winograd_error(rig: &Rig) {
    for channels in [16, 192, 2_048] {
        let text = built(|builder| {
            let input = builder.parameter(F32, [1, 14, 14, channels]).sin().abs();
            let kernel = builder.parameter(F32, [3, 3, channels, 32]).sin().abs();
            let default = same(["NHWC", "HWIO"], 1);
            let mut highest = default.clone();
            highest.precision = [Precision::Highest; 2];
            let exact = input.convert(F64).convolution(kernel.convert(F64), default.clone(), F64);
            let error = |how| (input.convolution(kernel, how, F32).convert(F64) - exact).abs().max([0, 1, 2, 3]);
            error(default) / error(highest)
        });
        rig.assert_step(&text, "Winograd");
        let factor = rig.run(&text, Data::Fractions)[0].to_vec::<f64>().unwrap()[0];
        assert!(factor > 0.0 && factor < 3.0, "with {channels} channels the error is {factor} times the plain form's");
    }
}
