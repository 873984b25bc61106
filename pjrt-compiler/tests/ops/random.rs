//! `rng`, the one op whose results do not follow from its operands.

use std::collections::HashSet;

#[cfg(unix)]
use pjrt_compiler::plan::fresh_seed;
use pjrt_core::{ClientOptions, CompileOptions, Program};

const THREE_DRAWS: &str = "!s = tensor<ui64>
!all = tensor<3xui64>
func.func @main() -> !all {
  %zero = stablehlo.constant dense<0> : !s
  %one = stablehlo.constant dense<1> : !s
  %three = stablehlo.constant dense<3> : !s
  %most = stablehlo.constant dense<18446744073709551615> : !s
  %shape = stablehlo.constant dense<1> : tensor<1xi64>
  %blank = stablehlo.constant dense<0> : !all
  %r:2 = stablehlo.while(%i = %zero, %all = %blank) : !s, !all cond {
    %goes_on = stablehlo.compare LT, %i, %three : (!s, !s) -> tensor<i1>
    stablehlo.return %goes_on : tensor<i1>
  } do {
    %draw = stablehlo.rng %zero, %most, %shape, distribution = UNIFORM : (!s, !s, tensor<1xi64>) -> tensor<1xui64>
    %more = stablehlo.dynamic_update_slice %all, %draw, %i : (!all, tensor<1xui64>, !s) -> !all
    %next = stablehlo.add %i, %one : !s
    stablehlo.return %next, %more : !s, !all
  }
  return %r#1 : !all
}";

#[test]
fn each_trip_and_each_launch_draws_anew() {
    let client = pjrt_cpu::client(&ClientOptions::default()).unwrap();
    let executable = client.compile(Program::mlir(THREE_DRAWS), &CompileOptions::default()).unwrap();
    let launch = |_| executable.run(&[]).unwrap()[0].to_vec::<u64>().wait().unwrap();
    assert_eq!((0..2).flat_map(launch).collect::<HashSet<_>>().len(), 6);
}

#[cfg(unix)]
fn seed_of_a_forked_child() -> [u8; 16] {
    use std::io::{Read, Write};

    let (mut reader, mut writer) = std::io::pipe().unwrap();
    // SAFETY: the child only makes system calls, and so takes no lock that another thread may have held.
    let child = unsafe { libc::fork() };
    assert!(child >= 0);
    if child == 0 {
        let is_sent = fresh_seed().is_ok_and(|seed| writer.write_all(&seed).is_ok());
        // SAFETY: it ends the child without running the parent's handlers.
        unsafe { libc::_exit(i32::from(!is_sent)) };
    }
    drop(writer);
    let mut seed = [0; 16];
    reader.read_exact(&mut seed).unwrap();
    // SAFETY: the child is ours, and its status is not wanted.
    unsafe { libc::waitpid(child, std::ptr::null_mut(), 0) };
    seed
}

#[cfg(unix)]
#[test]
fn forked_children_draw_their_own_seeds() {
    let seeds = [fresh_seed().unwrap(), seed_of_a_forked_child(), seed_of_a_forked_child(), fresh_seed().unwrap()];
    assert_eq!(HashSet::from(seeds).len(), 4);
}
