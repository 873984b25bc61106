//! Which memory the pool keeps, and what it is reused for.

use super::fake::{ARENA_BYTES, Rig, address_of, value_of};
use crate::{Buffer, ElementType, ErrorCode, ExecuteOptions, ExecutionMode, Result, Shape};

const MIB: usize = 1 << 20;

fn bytes(rig: &Rig, count: usize) -> Result<Box<dyn Buffer>> {
    rig.client.zeros(&Shape::new(ElementType::U8, [count])?, &rig.client.default_memory())
}

#[test]
fn a_freed_block_serves_a_slightly_smaller_request_only() {
    let rig = Rig::new(&[]);
    let first = address_of(&bytes(&rig, MIB).unwrap());
    assert_ne!(address_of(&bytes(&rig, MIB / 2).unwrap()), first);
    assert_ne!(address_of(&bytes(&rig, MIB + 1).unwrap()), first);
    let smaller = bytes(&rig, MIB - 4096).unwrap();
    assert_eq!(address_of(&smaller), first);
    assert_eq!((rig.stats().bytes_in_use, rig.stats().bytes_pooled), (MIB - 4096, 4096 + MIB / 2 + MIB + 64));
}

#[test]
fn the_oldest_blocks_leave_a_full_pool() {
    let rig = Rig::new(&[("pool_limit", 1000)]);
    for size in [256, 320, 384, 448, 2048] {
        drop(bytes(&rig, size));
    }
    assert_eq!((rig.stats().bytes_pooled, rig.machine.live_allocations()), (384 + 448, 2));
    rig.client.release_pooled_memory();
    assert_eq!((rig.stats().bytes_pooled, rig.machine.live_allocations()), (0, 0));
    rig.machine.assert_no_fault();
}

#[test]
fn pooled_memory_makes_way_under_a_limit() {
    let rig = Rig::new(&[("memory_limit", 1024)]);
    drop(bytes(&rig, 640));
    let large = bytes(&rig, 1024).unwrap();
    let error = bytes(&rig, 1).unwrap_err();
    assert_eq!(error.code(), ErrorCode::ResourceExhausted);
    assert!(error.message().contains("1 bytes") && error.message().contains("limit is 1024"), "{error}");
    drop(large);
    bytes(&rig, 1).unwrap();
}

#[test]
fn an_allocation_waits_for_running_work_to_free_memory() {
    let rig = Rig::new(&[("memory_limit", 3 * 64)]);
    let options = ExecuteOptions::default().with_mode(ExecutionMode::Asynchronous);
    let last = (0..20).fold(rig.scalar(0), |value, _| rig.run_with("slow", &[&value], &options).unwrap());
    assert_eq!(value_of(&last), 20);
}

#[test]
fn queued_launches_take_turns_at_an_arena() {
    let rig = Rig::new(&[]);
    let (first, open) = rig.gate();
    let last = (0..20).fold(first, |value, _| rig.run("spacious", &[&value]).unwrap());
    open(0);
    assert_eq!(value_of(&last), 20);
    assert_eq!(rig.stats().peak_bytes_in_use, ARENA_BYTES + 64);
}
