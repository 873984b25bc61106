//! Finding the libraries, and saying what is missing.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use cuda_checks::stand_in::StandIn;
use pjrt_core::ClientOptions;

use crate::kit::{Folder, adding, open};
use crate::{Body, CHILD, Outcome, Test, child, finish, on_stand_in};

const PART: &str = "loading::compile_or_say_why_not";

pub fn tests() -> Vec<Test> {
    let mut tests = on_stand_in![
        a_missing_library_is_named_with_its_remedy,
        an_unusable_driver_is_reported,
        the_real_nvrtc_is_found_in_its_wheel,
        a_gpu_that_nvrtc_does_not_know_is_refused,
        a_bad_option_is_rejected_by_name,
    ];
    tests.push((PART.to_owned(), Body::Part(compile_or_say_why_not)));
    tests
}

fn compile_or_say_why_not() -> Outcome {
    match open(ClientOptions::new()).and_then(|client| client.compile_mlir(adding(1))) {
        Ok(_) => println!("compiled, {} times by the stand-in", StandIn::find().unwrap().count("nvrtcCompileProgram")),
        Err(error) => println!("{:?}: {error}", error.code()),
    }
    Ok(())
}

#[track_caller]
fn assert_says(command: &mut Command, phrases: &[&str]) {
    let printed = finish(command).unwrap();
    assert!(phrases.iter().all(|phrase| printed.contains(phrase)), "expected {phrases:?} in: {printed}");
}

/// A process with an empty environment that finds the stand-in under these names, and `broken` without its symbols.
fn with_only(folder: &Path, names: &[&str], broken: Option<&str>) -> Command {
    let paths = env::var_os("LD_LIBRARY_PATH").unwrap();
    let stand_in = env::split_paths(&paths).map(|path| path.join("libcuda.so")).find(|path| path.exists()).unwrap();
    let libraries = folder.join(format!("{}-{}", names.join("-"), broken.unwrap_or_default()));
    fs::create_dir_all(&libraries).unwrap();
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let unrelated = maps.split_whitespace().find(|word| word.contains("/libc.so")).map(PathBuf::from).unwrap();
    let links = names.iter().map(|name| (&stand_in, *name)).chain(broken.map(|name| (&unrelated, name)));
    links.for_each(|(file, name)| drop(symlink(file, libraries.join(format!("lib{name}.so")))));
    let mut command = child(PART);
    command.env_clear().env(CHILD, PART).env("PJRT_CUDA_CACHE", "0").env("LD_LIBRARY_PATH", libraries);
    command
}

/// The name is taken by an unrelated library, so that one which this machine has installed is not found instead.
fn a_missing_library_is_named_with_its_remedy(_: StandIn) -> Outcome {
    let Folder(folder) = &Folder::new();
    assert_says(&mut with_only(folder, &[], Some("cuda")), &["Unavailable", "libcuda.so.1", "install NVIDIA's driver"]);
    assert_says(&mut with_only(folder, &["cuda"], Some("nvrtc")), &["Unavailable", "NVRTC", "nvidia-cuda-nvrtc==13"]);
    assert_says(&mut with_only(folder, &["cuda", "nvrtc"], Some("cublas")), &["Unavailable", "cuBLAS", "pip install"]);
    let mut on_older_driver = with_only(folder, &["cuda"], Some("nvrtc"));
    assert_says(on_older_driver.env("STAND_IN_DRIVER_VERSION", "12040"), &["nvidia-cuda-nvrtc-cu12"]);
    Ok(())
}

fn an_unusable_driver_is_reported(_: StandIn) -> Outcome {
    assert_says(child(PART).env("STAND_IN_FAIL", "cuInit:100"), &["Unavailable", "CUDA_ERROR_NO_DEVICE"]);
    assert_says(child(PART).env("STAND_IN_DRIVER_VERSION", "11080"), &["Unavailable", "only CUDA 11.8"]);
    assert_says(child(PART).env("STAND_IN_DRIVER_VERSION", "12040"), &["Unavailable", "NVRTC 13 was found"]);
    Ok(())
}

/// Here the backend itself calls NVIDIA's NVRTC.
fn the_real_nvrtc_is_found_in_its_wheel(_: StandIn) -> Outcome {
    let (Folder(folder), libraries) = (&Folder::new(), PathBuf::from(env::var_os("STAND_IN_NVRTC").unwrap()));
    let packages = libraries.ancestors().nth(3).unwrap();
    fs::create_dir_all(folder.join("lib/python3.12"))?;
    symlink(packages, folder.join("lib/python3.12/site-packages"))?;
    for (variable, value) in [
        ("PJRT_CUDA_LIBRARY_PATH", &*libraries),
        ("PYTHONPATH", packages),
        ("VIRTUAL_ENV", folder),
        ("PATH", &folder.join("bin")),
    ] {
        assert_says(with_only(folder, &["cuda", "cublas"], None).env(variable, value), &["compiled, 0 times"]);
    }
    Ok(())
}

fn a_gpu_that_nvrtc_does_not_know_is_refused(_: StandIn) -> Outcome {
    assert_says(child(PART).env("STAND_IN_ARCHITECTURE", "70"), &["Unimplemented", "sm_70", "knows this GPU"]);
    Ok(())
}

fn a_bad_option_is_rejected_by_name(_: StandIn) -> Outcome {
    let absent = Folder::new().0.join("absent");
    assert_says(child(PART).env("PJRT_CUDA_LIBRARY_PATH", absent), &["InvalidArgument", "PJRT_CUDA_LIBRARY_PATH"]);
    for variable in ["PJRT_CUDA_GRAPHS", "PJRT_CUDA_CACHE", "PJRT_CUDA_CACHE_LIMIT"] {
        assert_says(child(PART).env(variable, "perhaps"), &["InvalidArgument", variable]);
    }
    Ok(())
}
