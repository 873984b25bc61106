//! What the runtime itself costs: launches, transfers, and memory over many launches.
//!
//! `cargo bench -p pjrt-cpu --bench runtime [-- PYTHON]`. Given a Python that has JAX, it also times XLA:CPU.

mod timing;

use std::hint::black_box;
use std::sync::Arc;

use pjrt_core::{AlignedVec, Client, ClientOptions, ElementType, ExecuteOptions, ExecutionMode, HostData, Shape};
use timing::{Result, python_argument, seconds_from, time};

const TRANSFER_BYTES: usize = 64 << 20;
const MANY_LAUNCHES: u32 = 10_000_000;

const TINY_ADD: &str = "func.func @main(%x: tensor<8xf32>, %y: tensor<8xf32>) -> tensor<8xf32> {
  %sum = stablehlo.add %x, %y : tensor<8xf32>
  return %sum : tensor<8xf32>
}";

const COUNT: &str = "func.func @main(%n: tensor<i32> {tf.aliasing_output = 0 : i32}) -> (tensor<i32>, tensor<8xi32>) {
  %one = stablehlo.constant dense<1> : tensor<i32>
  %next = stablehlo.add %n, %one : tensor<i32>
  %fresh = stablehlo.broadcast_in_dim %next, dims = [] : (tensor<i32>) -> tensor<8xi32>
  return %next, %fresh : tensor<i32>, tensor<8xi32>
}";

fn main() -> Result {
    let python = python_argument();
    let client = pjrt_cpu::client(&ClientOptions::new())?;
    launches(&*client, python.as_deref())?;
    many_launches(&*client)?;
    transfers(&*client)?;
    zero_copy_uploads(&*client)
}

fn launches(client: &dyn Client, python: Option<&str>) -> Result {
    let (add, x, y) =
        (client.compile_mlir(TINY_ADD)?, client.upload(&[1f32; 8], [8])?, client.upload(&[2f32; 8], [8])?);
    assert_eq!(add.run(&[&x, &y])?[0].to_vec::<f32>().wait()?, [3.; 8]);
    let on_worker = ExecuteOptions::default().with_mode(ExecutionMode::Asynchronous);
    let [awaited, downloaded, handed_over] = time([
        &mut || Ok(add.run(&[&x, &y])?[0].ready_event().wait()?),
        &mut || Ok(add.run(&[&x, &y])?[0].read_into(black_box(&mut [0f32; 8]))?),
        &mut || Ok(add.execute(&[&[&x, &y]], &on_worker)?[0].done.wait()?),
    ])?;
    println!("tiny launch, awaited             {awaited:.2?}");
    println!("  with its result downloaded     {downloaded:.2?}");
    println!("  forced onto a worker thread    {handed_over:.2?}");
    match python.map(|python| seconds_from(python, "xla_launch.py")).transpose()?.map(|times| times[0]) {
        Some(xla) => {
            println!("  XLA:CPU, through JAX           {xla:.2?}: ours is {:.3} of it", awaited.div_duration_f64(xla))
        }
        None => println!("  XLA:CPU, through JAX           skipped: no Python was given"),
    }
    Ok(())
}

/// Each launch donates one buffer and allocates another.
fn many_launches(client: &dyn Client) -> Result {
    let (step, mut counter) = (client.compile_mlir(COUNT)?, client.upload(&[0], [])?);
    for launch in 1..=MANY_LAUNCHES {
        counter = step.run(&[&counter])?.swap_remove(0);
        if launch >= 10_000 && launch == 10u32.pow(launch.ilog10()) {
            assert_eq!(counter.to_vec::<i32>().wait()?, [launch as i32]);
            let stats = client.memory_stats(counter.memory())?;
            let (held, resident) = (stats.bytes_in_use + stats.bytes_pooled, resident_memory());
            println!("after {launch:>8} launches          {held} bytes in use or pooled; resident {resident}");
        }
    }
    Ok(())
}

fn resident_memory() -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    status.lines().find_map(|line| line.strip_prefix("VmRSS:")).map_or("unknown", str::trim).to_owned()
}

fn transfers(client: &dyn Client) -> Result {
    let source: Vec<u8> = (0..TRANSFER_BYTES).map(|at| at as u8).collect();
    let (mut copied, mut downloaded) = (vec![1u8; TRANSFER_BYTES], vec![1u8; TRANSFER_BYTES]);
    let buffer = client.upload(&source, [TRANSFER_BYTES])?;
    let [memcpy, upload, download, to_vec] = time([
        &mut || {
            black_box(&mut copied).copy_from_slice(&source);
            Ok(())
        },
        &mut || Ok(client.upload(&source, [TRANSFER_BYTES])?.ready_event().wait()?),
        &mut || Ok(buffer.read_into(&mut downloaded)?),
        &mut || Ok(buffer.to_bytes().wait().map(drop)?),
    ])?;
    assert!(downloaded == source);
    let rows = [
        ("memcpy of 64 MiB", memcpy),
        ("  upload", upload),
        ("  download", download),
        ("  download to a new Vec", to_vec),
    ];
    for (name, time) in rows {
        let (rate, ratio) = (TRANSFER_BYTES as f64 / time.as_nanos() as f64, memcpy.div_duration_f64(time));
        println!("{name:32} {rate:.1} GB/s: {ratio:.2} of memcpy");
    }
    Ok(())
}

fn zero_copy_uploads(client: &dyn Client) -> Result {
    for kibibytes in [1, 1 << 10, 1 << 20] {
        let source = Arc::new(AlignedVec::<u8>::zeroed(kibibytes << 10));
        let (shape, memory) = (Shape::new(ElementType::U8, [source.len()])?, client.default_memory());
        let upload = || client.buffer_from_host(HostData::zero_copy(source.clone()), &shape, &memory, None);
        assert_eq!(upload()?.external_reference()?.address().as_ptr().cast_const(), source.as_ptr());
        let [time] = time([&mut || Ok(upload()?.ready_event().wait()?)])?;
        println!("zero-copy upload of {kibibytes:>7} KiB  {time:.2?}");
    }
    Ok(())
}
