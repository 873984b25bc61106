//! Many threads that use, donate and delete the same few buffers.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::fake::{Rig, eventually};
use crate::{AlignedVec, Buffer, ElementType, ExecuteOptions, ExecutionMode, HostData, Result, Shape};

const THREADS: u64 = 12;
const STEPS: usize = 4000;

/// A buffer, and the value that any use of it must see.
type Known = (Arc<dyn Buffer>, i32);

struct Table {
    rig: Rig,
    cells: [Mutex<Known>; 4],
    sources_lent: Arc<AtomicUsize>,
    values_checked: Arc<AtomicUsize>,
}

struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % bound
    }
}

impl Table {
    fn upload(&self, value: i32, random: &mut Random) -> Result<Box<dyn Buffer>> {
        let (values, owned) = ([value], AlignedVec::from_slice(&[value]));
        let data = match random.below(4) {
            0 => HostData::borrowed(&values),
            1 => HostData::until_transferred(owned),
            2 => HostData::zero_copy(owned),
            _ => HostData::mutable_zero_copy(owned),
        };
        let lent = self.sources_lent.clone();
        lent.fetch_add(1, Relaxed);
        let data = data.on_done(move || _ = lent.fetch_sub(1, Relaxed));
        let client = &self.rig.client;
        client.buffer_from_host(data, &Shape::scalar(ElementType::S32), &client.default_memory(), None)
    }

    fn check(&self, seen: i32, expected: i32) {
        assert_eq!(seen, expected);
        self.values_checked.fetch_add(1, Relaxed);
    }

    /// Gives the buffer that the step has made, if any, with its value.
    fn step(&self, random: &mut Random) -> Result<Option<(Box<dyn Buffer>, i32)>> {
        let mut pick = || self.cells[random.below(self.cells.len())].lock().unwrap().clone();
        let ((x, x_value), (y, y_value)) = (pick(), pick());
        let mode = [ExecutionMode::Synchronous, ExecutionMode::Asynchronous][random.below(2)];
        let options = ExecuteOptions::default().with_mode(mode);
        match random.below(12) {
            0 => return Ok(Some((self.rig.run_with("next", &[&x], &options)?, x_value + 1))),
            1 => return Ok(Some((self.rig.run_with("increment", &[&x], &options)?, x_value + 1))),
            2 if x_value < 1000 && y_value < 1000 => {
                return Ok(Some((self.rig.run_with("accumulate", &[&x, &y], &options)?, x_value + y_value + 1)));
            }
            3 => {
                return Ok(Some((
                    self.rig.run_with("spacious", &[&x], &options.with_non_donatable([0]))?,
                    x_value + 1,
                )));
            }
            4 => return Ok(Some((x.copy_to_memory(x.memory())?, x_value))),
            5 => {
                return Ok(Some((
                    x.donate_with_control_dependency(y.copy_to_memory(y.memory())?.ready_event())?,
                    x_value,
                )));
            }
            6 => x.delete(),
            7 => {
                let (ready, reference) = (x.ready_event(), x.external_reference()?);
                ready.wait()?;
                std::thread::yield_now();
                // SAFETY: the reference keeps the scalar, which is ready.
                self.check(unsafe { reference.address().as_ptr().cast::<i32>().read() }, x_value);
            }
            8 => drop((*x).to_vec::<i32>()),
            9 | 10 => self.check((*x).to_vec::<i32>().wait()?[0], x_value),
            _ => {}
        }
        if x.is_deleted() {
            let value = random.below(100) as i32;
            return Ok(Some((self.upload(value, random)?, value)));
        }
        Ok(None)
    }

    fn play(&self, mut random: Random) {
        for _ in 0..STEPS {
            match self.step(&mut random) {
                Ok(Some((buffer, value))) => {
                    let cell = &self.cells[random.below(self.cells.len())];
                    let _replaced = std::mem::replace(&mut *cell.lock().unwrap(), (buffer.into(), value));
                }
                Ok(None) => {}
                Err(error) => {
                    let message = error.message();
                    assert!(message.contains("deleted or donated") || message.contains("same buffer"), "{error}");
                }
            }
        }
    }
}

#[test]
fn every_use_sees_the_right_value_or_a_deleted_buffer() {
    for settings in [[("pool_limit", 0), ("inline_micros", 0)], [("worker_threads", 1), ("inline_micros", 200)]] {
        let rig = Rig::new(&settings);
        let cells = [0, 1, 2, 3].map(|value| Mutex::new((rig.scalar(value).into(), value)));
        let table = Table { rig, cells, sources_lent: Arc::default(), values_checked: Arc::default() };
        std::thread::scope(|scope| {
            for seed in 0..THREADS {
                let table = &table;
                scope.spawn(move || table.play(Random(seed)));
            }
        });
        let Table { rig, cells, sources_lent, values_checked } = table;
        let machine = rig.machine.clone();
        drop((rig, cells));
        eventually(|| machine.live_allocations() == 0 && sources_lent.load(Relaxed) == 0);
        machine.assert_no_fault();
        assert!(values_checked.load(Relaxed) > STEPS);
    }
}
