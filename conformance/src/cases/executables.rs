//! X1 to X4: compiling, deleting, serialising and fingerprinting.

use std::collections::BTreeSet;

use pjrt_core::{CompileOptions, DeviceAssignment, ErrorCode, LoadedExecutable, Program};

use crate::kit::programs::{KEPT, SUM, module};
use crate::kit::*;
use crate::probe::{Disguise, Hold};
use crate::{Context, Stop, Verdict, ensure};

cases! {
    x1_unknown_format_is_rejected,
    x1_malformed_program_is_rejected: ours,
    x1_malformed_options_are_rejected: ours,
    x1_unsupported_op_is_named_at_compile_time: ours,
    x1_no_truncation_of_a_program_panics: ours,
    x2_pending_launch_outlives_its_executable,
    x2_running_launch_outlives_its_executable,
    x2_deleted_executable_is_rejected: ours,
    x3_loaded_executable_is_the_same,
    x3_executable_loads_in_a_new_process,
    x3_bytes_of_another_release_are_compiled_again: ours,
    x3_truncated_or_altered_bytes_are_rejected: ours,
    x3_bytes_of_another_backend_are_rejected: ours,
    x4_equal_programs_have_equal_fingerprints,
    x4_fingerprint_follows_program_and_options: ours,
    x4_fingerprint_follows_the_compiler_version: ours,
}

fn x1_unknown_format_is_rejected(context: &Context) -> Verdict {
    let client = context.open()?;
    let compiled = client.compile(Program::new(&programs::add(), "cobol"), &CompileOptions::default());
    mentions(&rejected(compiled, "a program in an unknown format")?, "cobol")
}

fn x1_malformed_program_is_rejected(context: &Context) -> Verdict {
    let client = context.open()?;
    let add = programs::add();
    let malformed = [
        ("prose", b"this is not a program".to_vec()),
        ("noise", noise(200)),
        ("a cut-off bytecode header", b"ML\xefR".to_vec()),
        ("half a program", add.as_bytes()[..add.len() / 2].to_vec()),
        ("an undefined value", add.replace("add %a0", "add %a9").into()),
        ("a type error", add.replacen("xi32", "xf32", 1).into()),
        (
            "an alias of a result that is not there",
            module("add", &[programs::INTO_SECOND, KEPT], SUM, &["%sum"]).into(),
        ),
    ];
    for (what, code) in malformed {
        rejected(client.compile_mlir(code), format_args!("compiling {what}"))?;
    }
    client.compile_mlir(add).map(drop).map_err(Stop::from)
}

fn x1_malformed_options_are_rejected(context: &Context) -> Verdict {
    let client = context.open()?;
    let on_first = CompileOptions::for_device(&client.devices()[0]);
    let (mut disagreeing, mut both) = (on_first.clone(), on_first);
    (disagreeing.replicas, both.portable) = (Some(2), true);
    let malformed = [
        ("more replicas than devices", CompileOptions::replicated(client.devices().len() + 1)),
        ("a device that does not exist", CompileOptions::assigned(DeviceAssignment::new(1, 1, [9999])?)),
        ("a replica count that disagrees with the assignment", disagreeing),
        ("an assignment for a portable executable", both),
    ];
    let add = programs::add();
    malformed
        .iter()
        .try_for_each(|(what, options)| rejected(client.compile(Program::mlir(&add), options), what).map(drop))
}

fn x1_unsupported_op_is_named_at_compile_time(context: &Context) -> Verdict {
    let body = "%out = stablehlo.custom_call @nobody_has_this(%a0) : (VECTOR) -> VECTOR";
    let compiled = context.open()?.compile_mlir(module("custom", &[KEPT], body, &["%out"]));
    mentions(&refused(compiled, ErrorCode::Unimplemented, "compiling an unknown custom call")?, "nobody_has_this")
}

fn x1_no_truncation_of_a_program_panics(context: &Context) -> Verdict {
    let (client, program) = (context.open()?, programs::add_in_place());
    (0..program.trim_end().len()).try_for_each(|len| {
        rejected(client.compile_mlir(&program[..len]), format_args!("the first {len} bytes of a program")).map(drop)
    })
}

fn x2_pending_launch_outlives_its_executable(context: &Context) -> Verdict {
    let client = context.open()?;
    for is_dropped in [false, true] {
        let (add, (gate, late)) = (client.compile_mlir(programs::add())?, client.gated()?);
        let output = run1(&*add, &[&client.put(1)?, &late])?;
        if is_dropped {
            drop(add);
        } else {
            add.delete();
        }
        gate.open(2)?;
        holds(&output, &sum_of(1, 2))?;
    }
    Ok(())
}

fn x2_running_launch_outlives_its_executable(context: &Context) -> Verdict {
    let (client, probe) = context.open_probed()?;
    for hold in [Hold::Pending, Hold::OnStream] {
        let (add, input) = (client.compile_mlir(programs::add())?, client.put(1)?);
        let held = probe.hold(hold);
        let output = run1(&*add, &[&input, &input])?;
        held.wait_for(1)?;
        drop(add);
        drop(held);
        holds(&output, &sum_of(1, 1))?;
    }
    Ok(())
}

fn x2_deleted_executable_is_rejected(context: &Context) -> Verdict {
    let client = context.open()?;
    let (add, input) = (client.compile_mlir(programs::add_in_place())?, client.put(1)?);
    ensure!(!add.is_deleted(), "a new executable is deleted");
    add.delete();
    add.delete();
    ensure!(add.is_deleted(), "a deleted executable does not say so");
    mentions(&rejected(add.run(&[&input, &client.put(2)?]), "launching a deleted executable")?, "deleted")?;
    intact(&input, &values(1))
}

/// Checks that this is [`programs::add_in_place`], with its name, results and aliasing.
fn behaves_as_compiled(client: &Fixture, loaded: &dyn LoadedExecutable) -> Verdict {
    equal(loaded.name(), "add_in_place", "the loaded executable's name")?;
    equal(loaded.result_shapes(), &[vector()], "its results")?;
    let (donated, kept) = (client.put(1)?, client.put(2)?);
    holds(&run1(loaded, &[&donated, &kept])?, &sum_of(1, 2))?;
    deleted(&donated, "the aliased argument of a loaded executable")?;
    intact(&kept, &values(2))
}

fn serialised(client: &Fixture) -> Verdict<(String, Vec<u8>)> {
    let compiled = client.compile_mlir(programs::add_in_place())?;
    Ok((compiled.fingerprint()?, compiled.serialize()?))
}

fn x3_loaded_executable_is_the_same(context: &Context) -> Verdict {
    let (fingerprint, mut bytes) = serialised(&context.open()?)?;
    let client = context.open()?;
    for _ in 0..2 {
        let loaded = client.deserialize_executable(&bytes, None)?;
        bytes.fill(0);
        behaves_as_compiled(&client, &*loaded)?;
        equal(&loaded.fingerprint()?, &fingerprint, "the loaded executable's fingerprint")?;
        bytes = loaded.serialize()?;
    }
    Ok(())
}

fn x3_executable_loads_in_a_new_process(context: &Context) -> Verdict {
    let client = context.open()?;
    let Some(handed_over) = context.handed_over() else {
        return context.continue_in_new_process(&serde_json::to_vec(&serialised(&client)?).map_err(Stop::failed)?);
    };
    let (fingerprint, bytes): (String, Vec<u8>) = serde_json::from_slice(handed_over).map_err(Stop::failed)?;
    let loaded = client.deserialize_executable(&bytes, None)?;
    behaves_as_compiled(&client, &*loaded)?;
    equal(loaded.fingerprint()?, fingerprint, "the loaded executable's fingerprint")
}

/// A backend's version stands for both its release and its instruction set.
fn x3_bytes_of_another_release_are_compiled_again(context: &Context) -> Verdict {
    let (_, bytes) = serialised(&context.open_disguised(Disguise::AnotherVersion)?)?;
    let client = context.open()?;
    let loaded = client.deserialize_executable(&bytes, None)?;
    behaves_as_compiled(&client, &*loaded)?;
    equal(loaded.fingerprint()?, serialised(&client)?.0, "the fingerprint after compiling again")
}

/// The format's version is among the altered bytes, so this covers a newer format.
fn x3_truncated_or_altered_bytes_are_rejected(context: &Context) -> Verdict {
    let client = context.open()?;
    let (_, bytes) = serialised(&client)?;
    let sampled = |at: &usize| *at < 64 || at + 64 > bytes.len() || at.is_multiple_of(bytes.len() / 256 + 1);
    for at in (0..bytes.len()).filter(sampled) {
        rejected(client.deserialize_executable(&bytes[..at], None), format_args!("loading the first {at} bytes"))?;
        let mut altered = bytes.clone();
        altered[at] = altered[at].wrapping_add(1);
        rejected(client.deserialize_executable(&altered, None), format_args!("loading with byte {at} altered"))?;
    }
    rejected(client.deserialize_executable(&[&bytes[..], &[0]].concat(), None), "loading with a byte added").map(drop)
}

fn x3_bytes_of_another_backend_are_rejected(context: &Context) -> Verdict {
    let other = context.open_disguised(Disguise::AnotherBackend)?;
    let loaded = context.open()?.deserialize_executable(&serialised(&other)?.1, None);
    mentions(&rejected(loaded, "loading another backend's executable")?, other.platform().name())
}

fn fingerprint(client: &Fixture, program: &str, options: &CompileOptions) -> Verdict<String> {
    Ok(client.compile(Program::mlir(program), options)?.fingerprint()?)
}

fn x4_equal_programs_have_equal_fingerprints(context: &Context) -> Verdict {
    let of_add = |client: &Fixture| fingerprint(client, &programs::add(), &CompileOptions::default());
    let client = context.open()?;
    let first = of_add(&client)?;
    ensure!(!first.is_empty(), "the fingerprint is empty");
    equal(&of_add(&client)?, &first, "the fingerprint of a second compilation")?;
    equal(&of_add(&context.open()?)?, &first, "the fingerprint on another client")
}

fn x4_fingerprint_follows_program_and_options(context: &Context) -> Verdict {
    let (client, add, plain) = (context.open()?, programs::add(), CompileOptions::default());
    let constant = |value| module("add", &[], &format!("%c = stablehlo.constant dense<{value}> : VECTOR"), &["%c"]);
    let mut variants = vec![
        (add.clone(), plain.clone()),
        (add.replace("stablehlo.add", "stablehlo.multiply"), plain.clone()),
        (module("add", &[programs::INTO_FIRST, KEPT], SUM, &["%sum"]), plain.clone()),
        (constant(1), plain.clone()),
        (constant(2), plain),
        (add.clone(), CompileOptions::portable()),
    ];
    variants.extend(client.devices().get(1).map(|_| (add, CompileOptions::replicated(2))));
    let prints = variants.iter().map(|(program, options)| fingerprint(&client, program, options));
    equal(prints.collect::<Verdict<BTreeSet<_>>>()?.len(), variants.len(), "the number of distinct fingerprints")
}

fn x4_fingerprint_follows_the_compiler_version(context: &Context) -> Verdict {
    let (other, _) = serialised(&context.open_disguised(Disguise::AnotherVersion)?)?;
    ensure!(serialised(&context.open()?)?.0 != other, "two versions of the compiler give the fingerprint {other}");
    Ok(())
}
