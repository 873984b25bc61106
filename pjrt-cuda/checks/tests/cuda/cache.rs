//! Cubins on disk.

use std::fs;
use std::path::PathBuf;

use cuda_checks::stand_in::StandIn;
use pjrt_core::ClientOptions;

use crate::kit::{Folder, LENGTH, adding, apply, assert_holds, open, ramp};
use crate::{Outcome, Test, on_stand_in};

pub fn tests() -> Vec<Test> {
    on_stand_in![
        an_entry_serves_only_its_source_and_architecture,
        a_damaged_entry_is_rebuilt,
        writers_may_race,
        the_cache_can_be_off_or_unwritable,
        only_old_entries_over_the_limit_are_removed,
    ]
}

fn cached_in(folder: &Folder) -> ClientOptions {
    ClientOptions::new().with("cuda_cache", true).with("cuda_cache_dir", folder.0.display())
}

fn check(options: &ClientOptions, step: usize) {
    let client = open(options.clone()).unwrap();
    let (program, argument) = (client.compile_mlir(adding(step)).unwrap(), client.upload(&ramp(0), [LENGTH]).unwrap());
    assert_holds(&*apply(&*program, &*argument).unwrap(), &ramp(step));
}

/// How often NVRTC runs for one program on a new client.
fn compiles(stand_in: StandIn, options: &ClientOptions, step: usize) -> u64 {
    stand_in.growth(["nvrtcCompileProgram"], || check(options, step))[0]
}

fn files(folder: &Folder) -> Vec<PathBuf> {
    folder.0.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn an_entry_serves_only_its_source_and_architecture(stand_in: StandIn) -> Outcome {
    let folder = Folder::new();
    assert_eq!([1, 1, 2, 2, 1].map(|step| compiles(stand_in, &cached_in(&folder), step)), [1, 0, 1, 0, 0]);
    // SAFETY: every client is gone, and no other thread reads the environment.
    unsafe { std::env::set_var("STAND_IN_ARCHITECTURE", "80") };
    assert_eq!([1, 1].map(|step| compiles(stand_in, &cached_in(&folder), step)), [1, 0]);
    Ok(())
}

fn a_damaged_entry_is_rebuilt(stand_in: StandIn) -> Outcome {
    let folder = Folder::new();
    let options = cached_in(&folder);
    check(&options, 2);
    let of_another_program = fs::read(&files(&folder)[0])?;
    fs::remove_file(&files(&folder)[0])?;
    check(&options, 1);
    let path = files(&folder).remove(0);
    let (whole, mut flipped) = (fs::read(&path)?, fs::read(&path)?);
    flipped[whole.len() - 20] ^= 1;
    for damaged in [&[][..], &whole[..7], &whole[..whole.len() - 1], &flipped, &of_another_program] {
        fs::write(&path, damaged)?;
        assert_eq!([1, 1].map(|step| compiles(stand_in, &options, step)), [1, 0]);
    }
    Ok(())
}

fn writers_may_race(stand_in: StandIn) -> Outcome {
    let folder = Folder::new();
    std::thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(|| check(&cached_in(&folder), 1)))));
    assert_eq!((files(&folder).len(), compiles(stand_in, &cached_in(&folder), 1)), (1, 0));
    Ok(())
}

fn the_cache_can_be_off_or_unwritable(stand_in: StandIn) -> Outcome {
    let folder = Folder::new();
    assert_eq!([1, 1].map(|step| compiles(stand_in, &cached_in(&folder).with("cuda_cache", false), step)), [1, 1]);
    assert!(files(&folder).is_empty());
    let file = folder.0.join("file");
    fs::write(&file, "")?;
    let options = cached_in(&folder).with("cuda_cache_dir", file.join("below").display());
    assert_eq!([1, 1].map(|step| compiles(stand_in, &options, step)), [1, 1]);
    Ok(())
}

fn only_old_entries_over_the_limit_are_removed(stand_in: StandIn) -> Outcome {
    let folder = Folder::new();
    check(&cached_in(&folder), 1);
    let old = fs::File::open(&files(&folder)[0])?;
    old.set_modified(std::time::SystemTime::UNIX_EPOCH)?;
    let options = cached_in(&folder).with("cuda_cache_limit", old.metadata()?.len() * 3 / 2);
    fs::write(folder.0.join("notes.txt"), vec![0; 1 << 20])?;
    assert_eq!([2, 2, 1].map(|step| compiles(stand_in, &options, step)), [1, 0, 1]);
    assert!(folder.0.join("notes.txt").exists());
    Ok(())
}
