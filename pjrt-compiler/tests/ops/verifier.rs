//! The verifier, on real plans that are damaged as a faulty pass would damage them.

use pjrt_compiler::plan::{
    Access, Action, Axes, BlockLoop, BufferId, ExprKind, Handover, Kernel, LibraryOp, Place, Plan, Scalar, Step,
};
use pjrt_compiler::{Config, Costs, Target};
use pjrt_core::ElementType::{F32, Pred, S32};
use pjrt_core::{Channel, ClientOptions, CompileOptions, ErrorCode};
use pjrt_stablehlo::builder::{Builder, Tensor};
use pjrt_stablehlo::ir::{FftKind, IndexDimensions, WindowDimension};

fn cpu() -> Config {
    pjrt_cpu::compiler_config(&ClientOptions::new().without_environment().with("verify", true)).unwrap()
}

/// The CPU's plan of a program of one `f32` array. It is valid.
fn plan_of(dims: &[usize], body: impl for<'b> FnOnce(Tensor<'b>) -> Vec<Tensor<'b>>) -> Plan {
    let builder = Builder::new("damaged");
    let module = builder.finish(&body(builder.parameter(F32, dims))).unwrap();
    pjrt_compiler::compile(&module, &CompileOptions::default(), &cpu()).unwrap()
}

#[track_caller]
fn assert_breaks(plan: &Plan, rule: &str, words: &str) {
    let Err(error) = pjrt_compiler::verify(plan, &*cpu().target) else { panic!("the verifier accepts {plan}") };
    assert_eq!(error.code(), ErrorCode::Internal);
    let message = error.message();
    assert!(message.contains(&format!("breaks the rule `{rule}`")) && message.contains(words), "{error}\n{plan}");
}

/// The last of the steps whose title starts with `kind`.
fn last<'s>(steps: &'s mut [Step], kind: &str) -> &'s mut Step {
    steps.iter_mut().rfind(|step| step.action.title().starts_with(kind)).expect("the plan has such a step")
}

fn kernel(step: &mut Step) -> &mut Kernel {
    let Action::Kernel(kernel) = &mut step.action else { panic!("the step is no kernel") };
    kernel
}

fn first_load(step: &mut Step) -> &mut Access {
    let mut kinds = kernel(step).exprs.iter_mut().map(|expr| &mut expr.kind);
    kinds.find_map(|kind| if let ExprKind::Load(access) = kind { Some(access) } else { None }).unwrap()
}

fn stored(step: &mut Step) -> &mut Access {
    &mut kernel(step).stores[0].access
}

fn loop_body(plan: &mut Plan) -> &mut Vec<Step> {
    last(&mut plan.steps, "repeat").action.blocks_mut().remove(0)
}

/// Puts a buffer in the memory of another.
fn overlay(plan: &mut Plan, buffer: BufferId, other: BufferId) {
    plan.buffers[buffer.index()].place = plan.place(other);
}

fn counted<'b>(
    count: i32,
    initial: &[Tensor<'b>],
    body: impl FnOnce(Tensor<'b>, &[Tensor<'b>]) -> Vec<Tensor<'b>>,
) -> Vec<Tensor<'b>> {
    let builder = initial[0].builder();
    let next = |values: &[Tensor<'b>]| [vec![values[0] + 1], body(values[0], &values[1..])].concat();
    builder.while_loop(&[&[builder.scalar(0)], initial].concat(), |values| values[0].lt(count), next).split_off(1)
}

#[test]
fn an_access_past_either_end() {
    let reversal = plan_of(&[100], |x| vec![x.reverse([0])]);
    for (shift, words) in [(1, "step 0 (kernel [100]"), (1, "elements 1 to 100"), (-1, "elements -1 to 98")] {
        let mut plan = reversal.clone();
        first_load(&mut plan.steps[0]).index.offset += shift;
        assert_breaks(&plan, "range", words);
    }
    let mut plan = reversal;
    stored(&mut plan.steps[0]).index.offset = 1;
    assert_breaks(&plan, "range", "(result0)");
}

#[test]
fn a_stride_that_wraps_back_into_range() {
    let mut plan = plan_of(&[5], |x| vec![-x]);
    first_load(&mut plan.steps[0]).index.strides[0] = 1 << 62;
    assert_breaks(&plan, "range", "overflows");
}

/// The sum of a grid's rolls up and to the left.
fn stencil() -> Plan {
    plan_of(&[64, 64], |x| {
        let roll = |d| x.builder().concatenate(&[x.slice_in_dim(d, 1..64), x.slice_in_dim(d, 0..1)], d);
        vec![roll(0) + roll(1)]
    })
}

#[test]
fn a_roll_that_is_wider_than_its_halo() {
    let mut plan = stencil();
    first_load(plan.steps.last_mut().unwrap()).index.offset += 2 * 66;
    assert_breaks(&plan, "range", "which has 4356");
}

#[test]
fn a_side_of_a_halo_that_is_not_filled() {
    let mut plan = stencil();
    let side = plan.steps.iter().rposition(|step| !step.before.is_empty()).unwrap();
    stored(&mut plan.steps[side]).index.offset -= 66;
    assert_breaks(&plan, "initialisation", "that have not been written");
}

#[test]
fn pieces_of_a_concatenation_that_leave_a_gap() {
    // The first has few enough runs of bytes to be listed, and the second is only counted.
    let mut plan = plan_of(&[10, 3], |x| vec![x.builder().concatenate(&[x, x.slice_in_dim(1, 0..2)], 1)]);
    stored(plan.steps.last_mut().unwrap()).index.offset -= 1;
    assert_breaks(&plan, "initialisation", "result 0");

    let mut plan = plan_of(&[100_000, 1], |x| vec![x.builder().concatenate(&[x, -x], 1)]);
    kernel(&mut plan.steps[0]).stores.pop();
    assert_breaks(&plan, "initialisation", "result 0");
}

#[test]
fn stores_that_collide() {
    let mut plan = plan_of(&[10, 3], |x| vec![x.builder().concatenate(&[x, -x], 1)]);
    for store in &mut kernel(&mut plan.steps[0]).stores {
        store.access.index.offset = store.access.index.offset.min(2);
    }
    assert_breaks(&plan, "aliasing", "two writes");

    let mut plan = plan_of(&[10, 3], |x| vec![x.transpose([1, 0])]);
    stored(&mut plan.steps[0]).index.strides[0] -= 1;
    assert_breaks(&plan, "aliasing", "more than once");
}

#[test]
fn a_write_to_an_argument_or_a_constant() {
    let sum = plan_of(&[3], |x| vec![x + x.builder().constant(&[1f32, 2.0, 3.0], [3])]);
    for (place, name) in [(Place::Argument(0), "argument0"), (Place::Constant(0), "constant0")] {
        let mut plan = sum.clone();
        let buffer = stored(&mut plan.steps[0]).buffer;
        plan.buffers[buffer.index()].place = place;
        assert_breaks(&plan, "read-only", name);
    }
}

#[test]
fn a_transposition_in_place() {
    let mut plan = plan_of(&[32, 32], |x| {
        let square = x.matmul(x);
        vec![square.transpose([1, 0]) * square]
    });
    let step = last(&mut plan.steps, "kernel");
    let [from, to] = [first_load(step).buffer, stored(step).buffer];
    overlay(&mut plan, from, to);
    assert_breaks(&plan, "aliasing", "overlaps");
}

/// Three matmuls, the last of which takes the results of the first two.
fn matmuls() -> (Plan, [BufferId; 2]) {
    let plan = plan_of(&[32, 32], |x| vec![x.matmul(x).matmul(x.dot(x, &[(0, 0)], &[]))]);
    let Action::Matmul(matmul) = &plan.steps[2].action else { panic!("{plan}") };
    let operands = [matmul.lhs.buffer, matmul.rhs.buffer];
    (plan, operands)
}

#[test]
fn a_matmul_that_writes_over_its_operand() {
    let (mut plan, [lhs, _]) = matmuls();
    plan.buffers[lhs.index()].place = Place::Result(0);
    assert_breaks(&plan, "aliasing", "step 2");
}

#[test]
fn live_temporaries_that_overlap_in_the_arena() {
    let (mut plan, [lhs, rhs]) = matmuls();
    plan.buffers[lhs.index()].place = Place::Arena(0);
    plan.buffers[rhs.index()].place = Place::Arena(32 * 32 * 4 - 64);
    assert_breaks(&plan, "liveness", "has taken its memory");
}

#[test]
fn an_arena_that_is_too_small() {
    let (mut plan, _) = matmuls();
    plan.arena_bytes -= 1;
    assert_breaks(&plan, "layout", "no room");
}

#[test]
fn steps_in_the_wrong_order() {
    let (mut plan, _) = matmuls();
    plan.steps.swap(1, 2);
    assert_breaks(&plan, "initialisation", "step 1");
}

#[test]
fn a_temporary_that_overwrites_what_the_next_iteration_reads() {
    let mut plan = plan_of(&[32, 32], |x| {
        let square = x.matmul(x);
        counted(3, &[x], |_, carried| vec![carried[0].matmul(square).matmul(x).matmul(x)])
    });
    let body = loop_body(&mut plan);
    let (Action::Matmul(first), Action::Matmul(second)) = (&body[0].action, &body[1].action) else { panic!() };
    let [square, temporary] = [first.rhs.buffer, second.out.buffer];
    overlay(&mut plan, temporary, square);
    assert_breaks(&plan, "liveness", "in its next iteration");
}

#[test]
fn a_swap_without_its_temporary() {
    let mut plan = plan_of(&[8], |x| counted(3, &[x, -x], |_, carried| vec![carried[1], carried[0]]));
    let body = loop_body(&mut plan);
    let Action::Copy { from: first, .. } = body.remove(0).action else { panic!() };
    let Action::Copy { from, .. } = &mut body[1].action else { panic!() };
    *from = first;
    assert_breaks(&plan, "liveness", "step 1 in block 0 of step");
}

#[test]
fn an_update_in_place_of_an_array_that_is_still_needed() {
    let mut plan = plan_of(&[32, 32], |x| {
        let square = x.matmul(x);
        let corner = [x.builder().scalar(1); 2];
        vec![square.dynamic_update_slice(x.slice_in_dim(0, 0..2), &corner).matmul(x).matmul(square)]
    });
    let copy = plan.steps.iter().position(|step| matches!(step.action, Action::Copy { .. })).unwrap();
    let Action::Copy { from, to, .. } = plan.steps.remove(copy).action else { unreachable!() };
    plan.steps[copy].before.push(Handover { from, to });
    overlay(&mut plan, to, from);
    assert_breaks(&plan, "liveness", "has taken its memory");
}

/// Adds the first three rows of an array to those that its first column names.
fn scatter() -> Plan {
    plan_of(&[10, 4], |x| {
        let mut numbers = IndexDimensions::default();
        numbers.window_dims = vec![1];
        numbers.collapsed_dims = vec![0];
        numbers.index_map = vec![0];
        numbers.index_vector_dim = 1;
        let rows = x.slice_in_dim(0, 0..3);
        x.builder().scatter(&[x], rows.slice_in_dim(1, 0..1).convert(S32), &[rows], numbers, |a, b| vec![a[0] + b[0]])
    })
}

#[test]
fn a_scatter_into_memory_that_was_not_copied() {
    let mut plan = scatter();
    plan.steps.retain(|step| !matches!(step.action, Action::Copy { .. }));
    assert_breaks(&plan, "initialisation", "(scatter");
}

#[test]
fn a_loop_that_ends_before_its_stack_is_full() {
    let mut plan = plan_of(&[1, 512], |x| {
        let builder = x.builder();
        let fill = |row, carried: &[_]| vec![Tensor::dynamic_update_slice(carried[0], x, &[row, builder.scalar(0)])];
        counted(4, &[builder.full(F32, [4, 512], 0.0)], fill)
    });
    let Action::Repeat { count, .. } = &mut last(&mut plan.steps, "repeat").action else { unreachable!() };
    *count -= 1;
    assert_breaks(&plan, "initialisation", "only part of");
}

#[test]
fn a_branch_that_leaves_out_its_result() {
    let mut plan = plan_of(&[8], |x| x.builder().if_else(x.sum([0]).convert(Pred), || vec![-x], || vec![x * x]));
    last(&mut plan.steps, "case").action.blocks_mut()[0].clear();
    assert_breaks(&plan, "initialisation", "has not been written");
}

#[test]
fn a_result_that_is_not_written() {
    let mut plan = plan_of(&[8], |x| vec![x]);
    plan.steps.clear();
    assert_breaks(&plan, "initialisation", "result 0");
}

#[test]
fn operands_of_the_wrong_type() {
    let mut plan = plan_of(&[8], |x| vec![x * x]);
    kernel(&mut plan.steps[0]).exprs[0].scalar = Scalar::I32;
    assert_breaks(&plan, "types", "Mul");

    let (mut plan, _) = matmuls();
    let Action::Matmul(matmul) = &mut plan.steps[0].action else { unreachable!() };
    matmul.rhs.scalar = Scalar::I32;
    assert_breaks(&plan, "types", "cannot multiply f32 by i32");
}

#[test]
fn an_expression_that_is_hoisted_out_of_its_axis() {
    let mut plan = plan_of(&[8], |x| vec![x * x]);
    kernel(&mut plan.steps[0]).exprs[1].axes = Axes::default();
    assert_breaks(&plan, "form", "varies along an axis");
}

#[test]
fn an_epilogue_that_reads_its_result_in_another_order() {
    let mut plan = plan_of(&[32, 32], |x| vec![x.matmul(x) + x.dot(x, &[(0, 0)], &[])]);
    let Action::Matmul(matmul) = &mut last(&mut plan.steps, "matmul").action else { unreachable!() };
    matmul.epilogue.as_mut().unwrap().inputs[0].strides.reverse();
    assert_breaks(&plan, "aliasing", "overlaps");
}

#[test]
fn steps_that_another_backend_has_not_agreed_to() {
    struct Plain;
    impl Target for Plain {
        fn costs(&self) -> Costs {
            cpu().target.costs()
        }
    }
    for (plan, words) in [
        (plan_of(&[32, 64], |x| vec![x.fft(FftKind::Rfft, [64])]), "lacks this op"),
        (plan_of(&[32, 32], |x| vec![x.matmul(x) + x.dot(x, &[(0, 0)], &[])]), "cannot run its epilogue"),
        (plan_of(&[32, 32], |x| vec![x.reverse([1]).matmul(x)]), "not plain matrices"),
    ] {
        let error = pjrt_compiler::verify(&plan, &Plain).unwrap_err();
        assert!(error.message().contains("the rule `target`") && error.message().contains(words), "{error}");
    }
}

/// Each buffer of each kind of step is made a byte too short in turn.
#[test]
fn a_buffer_that_is_too_short_for_any_kind_of_step() {
    let running_sum = plan_of(&[16], |x| {
        let window = [WindowDimension::new(16, 1).padded(15, 0)];
        x.builder().reduce_window(&[x], &[x.builder().scalar(0f32)], &window, |a, b| vec![a[0] + b[0]])
    });
    let transfers = plan_of(&[16], |x| {
        let token = x.builder().send(Channel::Id(1), &[x], x.builder().after_all(&[]));
        x.builder().recv(Channel::Id(2), &[x.shape().unwrap()], token).0
    });
    for (kind, plan) in [
        ("matmul", matmuls().0),
        ("scan", running_sum),
        ("scatter", scatter()),
        ("copy", scatter()),
        ("argsort", plan_of(&[4, 16], |x| vec![x.sorted(1)])),
        ("real fft", plan_of(&[32, 64], |x| vec![x.fft(FftKind::Rfft, [64])])),
        ("send", transfers.clone()),
        ("recv", transfers),
    ] {
        let mut alone = plan.clone();
        let step = last(&mut alone.steps, kind).clone();
        alone.steps = vec![step.clone()];
        step.action.for_each_buffer(|buffer| {
            let mut damaged = alone.clone();
            damaged.buffers[buffer.index()].bytes -= 1;
            let is_result = buffer.index() < plan.results.len();
            assert_breaks(&damaged, if is_result { "layout" } else { "range" }, &format!("buffer {}", buffer.0));
        });
    }
}

#[test]
fn blocks_outside_their_arrays() {
    let text = include_str!("../rewrites/fused_attention.mlir").split("// -----").next().unwrap();
    let module = pjrt_stablehlo::read(text.as_bytes(), None).unwrap();
    let assert_damage_breaks = |rule: &str, words: &str, damage: fn(&mut BlockLoop)| {
        let mut plan = pjrt_compiler::compile(&module, &CompileOptions::default(), &cpu()).unwrap();
        let Action::Library(call) = &mut last(&mut plan.steps, "blocks").action else { unreachable!() };
        let LibraryOp::BlockLoop(blocks) = &mut call.op else { unreachable!() };
        damage(std::sync::Arc::get_mut(blocks).unwrap());
        assert_breaks(&plan, rule, words);
    };
    assert_damage_breaks("range", "a block uses", |blocks| blocks.inputs[0].offset += 1);
    assert_damage_breaks("range", "a block uses", |blocks| blocks.last = None);
    assert_damage_breaks("range", "a block uses", |blocks| blocks.inputs[1].column_stride += 1);
    assert_damage_breaks("aliasing", "side by side", |blocks| blocks.outputs[0].window.strides[1] -= 1);
    assert_damage_breaks("initialisation", "do not fill", |blocks| blocks.grid[0] -= 1);
}
