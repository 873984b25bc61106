//! Traces and profiles.

use serde_json::Value;

use super::fake::{Rig, eventually, value_of};
use crate::trace::TraceFile;
use crate::{Capture, ClientOptions, ErrorCode, ExecuteOptions, Profile};

#[test]
fn the_trace_is_whole_while_its_clients_live() {
    let pattern = std::env::temp_dir().join("pjrt-trace-{pid}.json").display().to_string();
    let path = pattern.replace("{pid}", &std::process::id().to_string());
    let spans = |phase: &str, category: &str| -> Vec<String> {
        let events: Vec<Value> = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap_or_default();
        let chosen = events.iter().filter(|event| event["ph"] == phase && event["cat"] == category);
        chosen.map(|event| event["name"].as_str().unwrap().to_owned()).collect()
    };
    let rigs = [(); 2].map(|()| Rig::with_options(ClientOptions::new().with("trace", &pattern)));
    assert_eq!(value_of(&rigs[0].run("next", &[&rigs[0].scalar(1)]).unwrap()), 2);
    assert_eq!(spans("X", "compile").len(), 10);
    assert_eq!(spans("X", "transfer"), ["upload", "download"]);
    assert_eq!((spans("X", "launch"), spans("X", "kernel")), (vec!["next".to_owned()], vec!["sum".to_owned()]));

    rigs[1].machine.use_stream();
    rigs[1].run("increment", &[&rigs[1].scalar(1)]).unwrap();
    rigs[1].machine.finish_all();
    eventually(|| spans("b", "launch") == ["increment"] && spans("e", "launch") == ["increment"]);
    std::fs::remove_file(path).unwrap();
}

#[test]
fn a_trace_that_cannot_be_written_is_rejected() {
    let folder = std::env::temp_dir().display().to_string();
    let error = TraceFile::open(&folder).err().unwrap();
    assert!(error.code() == ErrorCode::InvalidArgument && error.message().contains("PJRT_TRACE"), "{error}");
}

#[test]
fn a_profile_adds_up_only_its_own_launches() {
    let (rig, profile) = (Rig::new(&[]), Profile::new());
    let (input, options) = (rig.scalar(1), ExecuteOptions::default().with_profile(&profile));
    for program in ["next", "slow", "next"] {
        rig.run_with(program, &[&input], &options).unwrap();
        rig.run(program, &[&input]).unwrap();
    }
    let kernels = profile.kernels();
    assert_eq!(
        kernels.iter().map(|seen| (&*seen.kernel.ops, seen.runs)).collect::<Vec<_>>(),
        [("next", 2), ("slow", 1)]
    );
    assert!(kernels[1].time >= super::fake::SLOW);
}

#[test]
fn a_capture_has_the_spans_between_its_start_and_its_stop() {
    let rig = Rig::new(&[]);
    let input = rig.scalar(1);
    let options = ExecuteOptions::default().with_mode(crate::ExecutionMode::Synchronous);
    rig.run_with("slow", &[&input], &options).unwrap();
    let capture = Capture::start().unwrap();
    assert_eq!(Capture::start().unwrap_err().code(), ErrorCode::FailedPrecondition);
    rig.run_with("next", &[&input], &options).unwrap();
    let mut spans = capture.stop().spans;

    // Other tests run beside this one, on threads with other names.
    spans.retain(|span| span.thread.as_ref().map(|thread| &*thread.name) == std::thread::current().name());
    let [kernel, launch] = &spans[..] else { panic!("{spans:?}") };
    assert_eq!([&*kernel.label.name, &*launch.label.name], ["sum", "next"]);
    assert!(launch.time.start <= kernel.time.start && kernel.time.end <= launch.time.end);
    drop(Capture::start().unwrap());
    Capture::start().unwrap();
}
