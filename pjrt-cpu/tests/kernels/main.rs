//! Every kind of kernel against the reference evaluator, on each instruction set in turn.

mod channels;
mod elementwise;
mod fourier;
mod lanes;
mod layers;
mod library;
mod loops;
mod products;
mod quantised;
mod rig;
mod rows;
mod strides;
mod threads;
mod tiles;

use libtest_mimic::{Arguments, Trial};
use pjrt_core::ClientOptions;
use pjrt_simd::Isa;
use rig::Rig;

type Test = (&'static str, fn(&Rig));

const TESTS: &[Test] = &[
    ("unary", elementwise::unary),
    ("binary", elementwise::binary),
    ("conversions", elementwise::conversions),
    ("many_live_values", elementwise::many_live_values),
    ("movement", tiles::movement),
    ("reductions", tiles::reductions),
    ("in_place", tiles::in_place),
    ("every_remainder_of_lanes", lanes::remainders),
    ("every_remainder_of_adjacent_lanes", lanes::adjacent_remainders),
    ("reused_operands", lanes::reused_operands),
    ("rare_accesses", lanes::rare_accesses),
    ("long_sums", lanes::long_sums),
    ("short_rows", rows::short_rows),
    ("short_rows_at_the_edges", rows::short_rows_at_the_edges),
    ("several_totals_of_short_rows", rows::several_totals),
    ("several_passes_over_short_rows", rows::several_passes),
    ("rotations", lanes::rotations),
    ("division_by_constants", lanes::division_by_constants),
    ("long_division", lanes::long_division),
    ("conversions_of_products", lanes::conversions_of_products),
    ("strided_loads", strides::loads),
    ("short_runs", strides::short_runs),
    ("interleaved_stores", strides::stores),
    ("constant_powers", lanes::constant_powers),
    ("tiny_matrices_in_a_loop", loops::tiny_matrices),
    ("elementary_functions", lanes::elementary_functions),
    ("huge_angles", lanes::huge_angles),
    ("interleaved_parts", lanes::interleaved_parts),
    ("matrices", products::matrices),
    ("narrow_matrices", products::narrow_matrices),
    ("short_matrices", products::short_matrices),
    ("accumulation", products::accumulation),
    ("convolutions", products::convolutions),
    ("epilogues", layers::epilogues),
    ("chained_epilogues", layers::chained_epilogues),
    ("gradient_of_a_bias", layers::gradient_of_a_bias),
    ("kept_weights", layers::kept_weights),
    ("winograd", layers::winograd),
    ("winograd_without_finite_numbers", layers::winograd_without_finite_numbers),
    ("winograd_error", layers::winograd_error),
    ("channels_last", channels::same_results),
    ("integer_matmuls", quantised::integer_matmuls),
    ("dequantised_matmuls", quantised::dequantised_matmuls),
    ("quantised_steps", quantised::quantised_steps),
    ("quantised_steps_with_outliers", quantised::quantised_steps_with_outliers),
    ("quantised_offsets_cancel_exactly", quantised::offsets_cancel_exactly),
    ("batches_of_quantised_steps", quantised::batches_of_quantised_steps),
    ("dequantised_weights_are_rounded", quantised::weights_are_rounded),
    ("weights_stay_packed_in_a_loop", quantised::weights_stay_packed_in_a_loop),
    ("fourier_steps", fourier::steps),
    ("sorts", library::sorts),
    ("scans", library::scans),
    ("scatters", library::scatters),
    ("segment_sums", library::segment_sums),
    ("fourier_transforms", fourier::transforms),
    ("same_bits_for_any_threads", threads::same_bits),
    ("same_bits_of_layers_for_many_threads", threads::same_bits_of_layers),
];

const COPIES: &[Test] = &[
    ("movement", tiles::movement),
    ("in_place", tiles::in_place),
    ("short_runs", strides::short_runs),
    ("interleaved_stores", strides::stores),
];

/// A name, the option that is off, and the tests. With one engine off, those whose steps go to another are enough.
const MODES: [(&str, Option<&str>, &[Test]); 5] = [
    ("generated", None, TESTS),
    ("precompiled", Some("cpu_jit"), TESTS),
    ("without_tiles", Some("cpu_tiles"), COPIES),
    ("without_scalar_jit", Some("cpu_scalar_jit"), &[("in_place", tiles::in_place)]),
    ("without_vector_jit", Some("cpu_vector_jit"), &[("in_place", tiles::in_place)]),
];

fn main() {
    let mut trials = Vec::new();
    for isa in Isa::NAMES {
        let absent = isa.parse::<Isa>().err();
        if let Some(reason) = &absent {
            eprintln!("skipping {isa}: {reason}");
        }
        for (mode, switch, tests) in MODES {
            for &(name, test) in tests {
                let mut options = ClientOptions::new().with("cpu_isa", isa).with("cpu_threads", 3);
                if let Some(switch) = switch {
                    options = options.with(switch, false);
                }
                let run = move || {
                    test(&Rig::new(options));
                    Ok(())
                };
                trials.push(Trial::test(format!("{isa}::{mode}::{name}"), run).with_ignored_flag(absent.is_some()));
            }
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
