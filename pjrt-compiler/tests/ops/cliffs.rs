//! Programs whose memory or work would grow out of all proportion without a rewrite. The largest are only compiled.

use pjrt_compiler::plan::{Action, Plan, Step};
use pjrt_core::ElementType::{self, BF16, F16, F32, S8, S32, U16};
use pjrt_stablehlo::builder::{Builder, Tensor};
use pjrt_stablehlo::ir::{Direction, FftKind, WindowDimension};
use pjrt_stablehlo::number::{float_from_bits, float_to_bits};

use crate::support::{from_bits, mix, plan, run};

const MIB: usize = 1 << 20;

fn text(element: ElementType, dims: &[usize], body: impl for<'b> Fn(Tensor<'b>) -> Tensor<'b>) -> String {
    let builder = Builder::new("main");
    builder.finish(&[body(builder.parameter(element, dims))]).unwrap().to_string()
}

fn temporary_mib(element: ElementType, dims: &[usize], body: impl for<'b> Fn(Tensor<'b>) -> Tensor<'b>) -> usize {
    plan(&text(element, dims, body)).unwrap().arena_bytes.div_ceil(MIB)
}

/// Sums along the first dimension.
fn running_sum(x: Tensor<'_>) -> Tensor<'_> {
    let shape = x.shape().unwrap();
    let mut window = vec![WindowDimension::new(1, 1); shape.dims().len()];
    window[0] = WindowDimension::new(shape.dims()[0], 1).padded(shape.dims()[0] as i64 - 1, 0);
    let zero = x.builder().full(shape.element(), [], 0.0);
    x.builder().reduce_window(&[x], &[zero], &window, |a, b| vec![a[0] + b[0]])[0]
}

fn sorted(x: Tensor<'_>) -> Tensor<'_> {
    let last = x.shape().unwrap().dims().len() - 1;
    x.builder().sort(&[x], last, |a, b| a[0].compare_total_order(Direction::Lt, b[0]))[0]
}

#[test]
fn all_pairs_are_not_stored() {
    const DIMS: [usize; 2] = [30_011, 64];
    let summaries: [for<'b> fn(Tensor<'b>) -> Tensor<'b>; 8] = [
        |pairs| {
            (pairs.exp() + pairs.max([1]).expand_dims(1).pad(0, &[0, 3], &[0, DIMS[0] as i64 - 4], &[0, 0])).min([1])
        },
        |pairs| pairs.min([1]),
        |pairs| pairs.min([0]) + pairs.min([1]),
        |pairs| pairs.argmax(0),
        |pairs| pairs.exp().sum([0, 1]),
        |pairs| pairs.softmax(1).max([0]),
        |pairs| pairs.softmax(1).softmax(0).max([1]),
        |pairs| sorted(pairs).slice_in_dim(1, 0..5),
    ];
    for (number, summary) in summaries.into_iter().enumerate() {
        let by_matmul = temporary_mib(F32, &DIMS, |p| summary(p.dot(p.tanh(), &[(1, 1)], &[])));
        let by_broadcasts = temporary_mib(F32, &DIMS, |p| {
            let [one, other] = [0, 1].map(|side| p.broadcast_in_dim([DIMS[0], DIMS[0], DIMS[1]], [side, 2]));
            summary((one - other * 2).abs().sum([2]))
        });
        assert!(by_matmul.max(by_broadcasts) < 100, "summary {number} takes {by_matmul} and {by_broadcasts} MiB");
    }
}

#[test]
fn wide_windows_are_not_stored() {
    let mib = temporary_mib(F32, &[16, 64, 64, 256], |x| {
        let window = [1, 13, 13, 1].map(|size| WindowDimension::new(size, 1).padded(size as i64 / 2, size as i64 / 2));
        x.select_and_scatter(x, x.builder().scalar(0f32), &window, |a, b| a.ge(b), |a, b| a + b)
    });
    assert!(mib < 8 * 64, "{mib} MiB for an input of 64");
    let mib = temporary_mib(F32, &[1024, 1024], |x| {
        let window = [WindowDimension::new(31, 1).padded(15, 15); 2];
        x.builder().reduce_window(&[x], &[x.builder().scalar(0f32)], &window, |a, b| vec![a[0].abs() + b[0].abs()])[0]
    });
    assert!(mib < 4 * 4, "{mib} MiB for an input of 4");
}

#[test]
fn narrow_scans_and_sorts_are_not_widened() {
    for element in [S8, U16, BF16] {
        let input = 64 * element.bits() / 8;
        for dims in [&[64 * MIB][..], &[8192, 8192], &[64, MIB], &[MIB, 64]] {
            let scan = temporary_mib(element, dims, running_sum);
            let sort = temporary_mib(element, dims, sorted);
            assert!(scan.max(sort) <= input + 1, "{element}{dims:?} of {input} MiB takes {scan} and {sort}");
        }
    }
}

#[test]
fn a_narrow_running_sum_carries_on_across_chunks() {
    for (element, length, columns) in
        [(S8, 40_000, 1), (S8, 300, 300), (F16, 40_000, 1), (BF16, 9000, 3), (F16, 200, 300)]
    {
        let encode =
            |number: i64| if element.is_float() { float_to_bits(element, number as f64) } else { number as u64 };
        let number = |i: usize| (mix(i) >> 40) as i64 % 5 - 2;
        let mut sums: Vec<i64> = (0..length * columns).map(number).collect();
        for i in columns..sums.len() {
            sums[i] += sums[i - columns];
        }
        let dims = [length, columns];
        let result = run(&text(element, &dims, running_sum), &[from_bits(element, &dims, |i| encode(number(i)))]);
        assert!(result.unwrap()[0] == from_bits(element, &dims, |i| encode(sums[i])), "{element}{dims:?}");
    }
}

#[test]
fn a_long_sort_of_16_bit_floats() {
    let mut numbers: Vec<f64> = (0..20_000).map(|i| float_from_bits(BF16, mix(i) >> 48)).collect();
    numbers.retain(|number| !number.is_nan());
    numbers.extend([0.0, -0.0, f64::INFINITY, f64::NEG_INFINITY]);
    let literal = |numbers: &[f64]| from_bits(BF16, &[numbers.len()], |i| float_to_bits(BF16, numbers[i]));
    let program = text(BF16, &[numbers.len()], sorted);
    assert!(plan(&program).unwrap().to_string().contains("counting sort"));
    let result = run(&program, &[literal(&numbers)]).unwrap();
    numbers.sort_by(f64::total_cmp);
    assert!(result[0] == literal(&numbers));
}

/// Adds up `array[i]` for each `i` below `limit`.
fn lookups<'b>(limit: Tensor<'b>, array: impl Fn() -> Tensor<'b>) -> Tensor<'b> {
    let zero = limit.builder().scalar(0);
    let next =
        |carried: &[Tensor<'b>]| vec![carried[0] + 1, carried[1] + array().dynamic_slice(&carried[..1], [1]).sum([0])];
    limit.builder().while_loop(&[zero, zero], |carried| carried[0].lt(limit), next)[1]
}

/// The bytes that an iteration of the plan's last step moves.
fn bytes_per_iteration(plan: &Plan) -> f64 {
    let Some(Step { action: Action::While { body, .. }, .. }) = plan.steps.last() else { panic!("no loop in {plan}") };
    let bytes = |step: &Step| match plan.work(&step.action) {
        // A plan's estimate counts all of a scatter's target.
        work if matches!(step.action, Action::Scatter(_)) => work.operations * 8.0,
        // The other branch is for a total that starts with a -0.
        _ if matches!(&step.action, Action::Case { branches, .. } if branches[0].is_empty()) => 0.0,
        work => work.bytes,
    };
    body.iter().map(bytes).sum()
}

#[test]
fn invariant_work_of_any_kind_and_size_leaves_its_loop() {
    let kinds: [for<'b> fn(Tensor<'b>) -> Tensor<'b>; 8] = [
        running_sum,
        sorted,
        |x| x.pad(0, &[1], &[1], &[1]),
        |x| running_sum(x.builder().concatenate(&[x, -x], 0)),
        |x| x.dynamic_update_slice(x.slice_in_dim(0, 0..9), &[x.max([0])]),
        |x| {
            x.reshape([1000, x.shape().unwrap().element_count() / 1000])
                .transpose([1, 0])
                .reshape(x.shape().unwrap().dims())
        },
        |x| x.builder().if_else(x.sum([0]).gt(0), || vec![-x], || vec![x * x])[0],
        |x| x.builder().while_loop(&[x], |x| x[0].max([0]).gt(9), |x| vec![x[0] / 2])[0],
    ];
    for length in [200_000, 20_000_000] {
        for (number, kind) in kinds.into_iter().enumerate() {
            let plan = plan(&text(S32, &[length], |x| lookups(x.max([0]), || kind(x)))).unwrap();
            assert!(bytes_per_iteration(&plan) < 1000.0, "kind {number}:\n{plan}");
        }
    }
}

#[test]
fn an_endless_inner_loop_is_not_started_for_a_loop_that_does_not_run() {
    let program = text(S32, &[4], |x| {
        let halving = || x.builder().while_loop(&[x], |x| x[0].max([0]).ne(1), |x| vec![x[0] / 2])[0];
        lookups(x.max([0]), halving)
    });
    for (elements, expected) in [([0, 0, 0, 0], 0), ([4, 1, 4, 2], 2)] {
        let result = run(&program, &[from_bits(S32, &[4], |i| elements[i])]).unwrap();
        assert_eq!(result[0].to_vec::<i32>().unwrap(), [expected]);
    }
}

#[test]
fn a_total_of_several_lookups_touches_only_their_rows() {
    for (element, count) in [(F32, 2), (BF16, 3), (F32, 9)] {
        let program = text(element, &[20_000, 50], |table| {
            let builder = table.builder();
            let zero = builder.scalar(0);
            let limit = table.max([0, 1]).convert(S32);
            let next = |carried: &[_]| {
                let &[counter, total]: &[Tensor] = carried else { unreachable!("two values are carried") };
                let term = |i: i32| {
                    let starts = [counter * i, zero];
                    builder
                        .full(element, [20_000, 50], 0.0)
                        .dynamic_update_slice(total.dynamic_slice(&starts, [1, 50]), &starts)
                };
                vec![counter + 1, total + (2..=count).fold(term(1), |sum, i| sum + term(i)) * 0.5]
            };
            builder.while_loop(&[zero, table], |carried| carried[0].lt(limit), next)[1]
        });
        let plan = plan(&program).unwrap();
        assert!(bytes_per_iteration(&plan) < 200_000.0, "{count} of {element}:\n{plan}");
    }
}

fn roll(x: Tensor<'_>, dimension: usize, shift: usize) -> Tensor<'_> {
    let length = x.shape().unwrap().dims()[dimension];
    x.builder().concatenate(&[x.slice_in_dim(dimension, shift..length), x.slice_in_dim(dimension, 0..shift)], dimension)
}

#[test]
fn rolls_and_slices_of_concatenations_are_read_from_their_pieces() {
    let reads: [for<'b> fn(Tensor<'b>) -> Tensor<'b>; 4] = [
        |x| x + roll(x, 0, 7) + roll(x, 1, 1) + roll(roll(x, 1, 7), 0, 1),
        |x| x * x.pad(1, &[2, 2], &[2, 2], &[0, 0]).slice(&[0, 3], &[65_536, 67], &[1, 1]),
        |x| {
            let whole = x.builder().concatenate(&(0..8).map(|piece| x + piece).collect::<Vec<_>>(), 0);
            whole.dynamic_slice(&[x.max([0, 1]), x.builder().scalar(0)], [32_768, 64])
        },
        |x| {
            let whole = x.builder().concatenate(&(0..8).map(|piece| x + piece).collect::<Vec<_>>(), 1);
            whole.dynamic_slice(&[x.builder().scalar(0), x.max([0, 1])], [65_536, 32])
        },
    ];
    for (number, read) in reads.into_iter().enumerate() {
        let mib = temporary_mib(S32, &[65_536, 64], read);
        assert!(mib <= if number < 3 { 1 } else { 9 }, "read {number} takes {mib} MiB for an input of 16");
    }
}

#[test]
fn sums_of_rolled_narrow_integers_wrap() {
    const DIMS: [usize; 2] = [150, 301];
    for element in [S8, U16] {
        let number = |row: usize, column: usize| mix(row % DIMS[0] * DIMS[1] + column % DIMS[1]) >> 32;
        let expected = from_bits(element, &DIMS, |i| {
            let [row, column] = [i / DIMS[1], i % DIMS[1]];
            (number(row, column) * 3 + number(row + 7, column)).wrapping_sub(number(row, column + 1))
        });
        let program = text(element, &DIMS, |x| x * 3 + roll(x, 0, 7) - roll(x, 1, 1));
        assert!(run(&program, &[from_bits(element, &DIMS, |i| mix(i) >> 32)]).unwrap()[0] == expected, "{element}");
    }
}

#[test]
fn transpositions_with_steps_that_are_powers_of_two() {
    const DIMS: [usize; 4] = [130, 4, 32, 4];
    for element in [S8, U16, S32, ElementType::S64] {
        let expected = from_bits(element, &[4, 4, 32, 130], |i| {
            mix(((i % 130 * 4 + i / (130 * 32) % 4) * 32 + i / 130 % 32) * 4 + i / (130 * 32 * 4))
        });
        let program = text(element, &DIMS, |x| x.transpose([3, 1, 2, 0]));
        assert!(run(&program, &[from_bits(element, &DIMS, mix)]).unwrap()[0] == expected, "{element}");
    }
}

#[test]
fn a_temporary_that_dwarfs_the_arguments_is_tiled_though_it_is_not_huge() {
    let pairs = temporary_mib(F32, &[2000, 8], |p| p.dot(p.tanh(), &[(1, 1)], &[]).softmax(1).dot(p, &[(1, 0)], &[]));
    assert!(pairs <= 1, "{pairs} MiB for pairs of 15");
    let top = temporary_mib(S8, &[65_536, 64], |x| x.top_k(8).0);
    assert!(top <= 4, "{top} MiB for an input of 4");
}

#[test]
fn each_of_thousands_of_layers_is_tiled() {
    let mib = temporary_mib(F32, &[2048, 16], |first| {
        (0..2000).fold(first, |p, _| p.dot(first, &[(1, 1)], &[]).abs().dot(first, &[(1, 0)], &[]))
    });
    assert!(mib <= 2, "{mib} MiB for pairs of 16");
}

#[test]
fn temporaries_take_the_memory_of_each_other_and_of_the_result() {
    const DIMS: [usize; 2] = [512, 256];
    let program = text(S32, &DIMS, |x| running_sum(running_sum(running_sum(x) * 3) - x) + 1);
    assert!(plan(&program).unwrap().arena_bytes < MIB * 3 / 4, "{}", plan(&program).unwrap());
    let sums = |mut numbers: Vec<u64>| {
        for i in DIMS[1]..numbers.len() {
            numbers[i] = numbers[i].wrapping_add(numbers[i - DIMS[1]]);
        }
        numbers.into_iter()
    };
    let once = sums((0..DIMS[0] * DIMS[1]).map(mix).collect());
    let twice = sums(once.map(|sum| sum.wrapping_mul(3)).collect());
    let thrice: Vec<u64> = sums(twice.enumerate().map(|(i, sum)| sum.wrapping_sub(mix(i))).collect()).collect();
    let result = run(&program, &[from_bits(S32, &DIMS, mix)]).unwrap();
    assert!(result[0] == from_bits(S32, &DIMS, |i| thrice[i].wrapping_add(1)));
}

#[test]
fn the_costly_values_that_two_kernels_share_are_not_all_stored() {
    fn mirrored(x: Tensor<'_>) -> Tensor<'_> {
        let costly: Vec<_> = (3..9).map(|divisor| x / divisor % (divisor + 8) / 3).collect();
        let sum = costly.iter().fold(x, |sum, &value| sum + value);
        costly.iter().fold(sum.reverse([0]) + sum, |product, &value| product * 3 + value)
    }
    const LENGTH: usize = 1 << 18;
    let mib = temporary_mib(S32, &[LENGTH], mirrored);
    assert!(mib <= 2, "{mib} MiB for an input of 1");
    let mib = temporary_mib(S32, &[LENGTH], |x| mirrored(running_sum(x)).max([0]));
    assert!(mib <= 3, "{mib} MiB for a running sum of 1");

    let number = |i: usize| mix(i) as i32;
    let costly = |i: usize| (3..9).map(move |divisor| number(i) / divisor % (divisor + 8) / 3);
    let sum = |i: usize| costly(i).fold(number(i), i32::wrapping_add);
    let expected = from_bits(S32, &[LENGTH], |i| {
        let sums = sum(LENGTH - 1 - i).wrapping_add(sum(i));
        costly(i).fold(sums, |product, value| product.wrapping_mul(3).wrapping_add(value)) as u64
    });
    assert!(run(&text(S32, &[LENGTH], mirrored), &[from_bits(S32, &[LENGTH], mix)]).unwrap()[0] == expected);
}

#[test]
fn a_repeated_vector_that_outweighs_the_data_is_not_stored() {
    const PERIOD: usize = 1031;
    const LENGTH: usize = 600_000;
    fn repeated(x: Tensor<'_>) -> Tensor<'_> {
        let copies = LENGTH.div_ceil(PERIOD);
        let all = x.broadcast_in_dim([copies, PERIOD], [1]).reshape([copies * PERIOD]);
        all.slice_in_dim(0, 0..LENGTH).convert(S8)
    }
    assert_eq!(temporary_mib(S32, &[PERIOD], repeated), 0);
    let number = |i: usize| (i % PERIOD % 127) as u64;
    let result = run(&text(S32, &[PERIOD], repeated), &[from_bits(S32, &[PERIOD], number)]).unwrap();
    assert!(result[0] == from_bits(S8, &[LENGTH], number));
}

#[test]
fn one_loop_of_tiles_goes_through_the_parts_of_a_complex_array() {
    let program = text(F32, &[768, 64], |x| {
        let padded = x.pad(0, &[0, 0], &[0, 448], &[0, 0]).convert(ElementType::C64);
        let spectrum = padded.fft(FftKind::Fft, [512]);
        (spectrum * spectrum).fft(FftKind::Fft, [512]).slice_in_dim(1, 0..64).real()
    });
    let plan = plan(&program).unwrap();
    assert!(plan.arena_bytes < 2 * MIB, "spectra of 3 MiB take:\n{plan}");
}

#[test]
fn short_axes_are_moved_out_of_a_large_array() {
    const DIMS: [usize; 4] = [3000, 3, 6, 4];
    let number = |i: usize| mix(i) >> 40;
    let expected = from_bits(S32, &[4, 3, 3000, 6], |i| {
        let row = i / 6 % 3000;
        number(((row * 3 + i / 18_000 % 3) * 6 + i % 6) * 4 + i / 54_000) * 3 + row as u64
    });
    let program = text(S32, &DIMS, |x| x.transpose([3, 1, 0, 2]) * 3 + x.builder().iota(S32, [4, 3, 3000, 6], 2));
    assert!(run(&program, &[from_bits(S32, &DIMS, number)]).unwrap()[0] == expected);
}

#[test]
fn transpositions_of_every_element_size() {
    const LENGTH: usize = 3001;
    for element in [S8, U16, S32, ElementType::S64] {
        for count in [2, 3, 4, 5, 43] {
            let program = text(element, &[count, LENGTH], |x| x.transpose([1, 0]));
            let apart = from_bits(element, &[count, LENGTH], mix);
            let zipped = from_bits(element, &[LENGTH, count], |i| mix(i % count * LENGTH + i / count));
            assert!(run(&program, std::slice::from_ref(&apart)).unwrap()[0] == zipped, "{count} rows of {element}");
            let program = text(element, &[LENGTH, count], |x| x.transpose([1, 0]));
            assert!(run(&program, &[zipped]).unwrap()[0] == apart, "{count} columns of {element}");
        }
    }
}

#[test]
fn what_only_unused_results_need_is_dropped_at_every_depth() {
    let program = text(S32, &[1 << 20], |x| {
        let builder = x.builder();
        let first = x.slice_in_dim(0, 0..1).sum([0]);
        let outer = builder.while_loop(
            &[first, running_sum(x)],
            |carried| carried[0].lt(100),
            |carried| {
                let inner = builder.while_loop(carried, |own| own[0].lt(50), |own| vec![own[0] + 7, sorted(own[1])]);
                builder.if_else(inner[0].gt(70), || vec![inner[0] + 9, -inner[1]], || vec![inner[0] + 1, x])
            },
        );
        outer[0]
    });
    let plan = plan(&program).unwrap();
    assert!(plan.arena_bytes < 1024, "{plan}");
    // From 3 by sevens to 52, by ones to 71, and by nines to 107.
    let result = run(&program, &[from_bits(S32, &[1 << 20], |_| 3)]).unwrap();
    assert_eq!(result[0].to_vec::<i32>().unwrap(), [107]);
}

#[test]
fn a_double_is_rounded_once_to_16_bits() {
    for element in [BF16, F16] {
        let mut numbers = vec![f64::MAX, f64::MIN_POSITIVE, f64::INFINITY, 0.0];
        for bits in 0..float_to_bits(element, f64::INFINITY) {
            let [low, high] = [bits, bits + 1].map(|bits| float_from_bits(element, bits));
            let step = if high.is_finite() { high - low } else { low - float_from_bits(element, bits - 1) };
            let tie = low + step / 2.0;
            numbers.extend([low, tie.next_down(), tie, tie.next_up()]);
        }
        numbers.extend(numbers.clone().iter().map(|number| -number));
        let dims = [numbers.len()];
        let program = text(ElementType::F64, &dims, |x| x.convert(element));
        let result = run(&program, &[from_bits(ElementType::F64, &dims, |i| numbers[i].to_bits())]).unwrap();
        assert!(result[0] == from_bits(element, &dims, |i| float_to_bits(element, numbers[i])), "{element}");
        let result = run(&program, &[from_bits(ElementType::F64, &dims, |_| f64::NAN.to_bits())]).unwrap();
        assert!(crate::support::numbers(&result[0])[0].re.is_nan());
    }
}
