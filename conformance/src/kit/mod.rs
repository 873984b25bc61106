//! What the cases are written with.

mod check;
mod fixture;
mod host;
pub mod programs;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use check::*;
pub use fixture::{Fixture, Gate, launch, run1};
pub use host::{Calls, Foreign, Reading, SEMANTICS, Source, ZERO_COPY, integers};
use pjrt_core::{ElementType, Error, ErrorCode, Shape};

/// The length of the array of `i32` that most cases use.
pub const LEN: usize = 64;
/// Its size.
pub const BYTES: usize = LEN * size_of::<i32>();

/// A panic has failed the case already, so a poisoned lock is of no interest.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn shape_of(element: ElementType, dims: &[usize]) -> Shape {
    Shape::new(element, dims).expect("the cases' own shapes are valid")
}

pub fn vector() -> Shape {
    shape_of(ElementType::S32, &[LEN])
}

/// Values that differ from each other in every byte's position, and from those of any other seed.
pub fn values(seed: i32) -> Vec<i32> {
    (1..=LEN as i32).map(|index| index.wrapping_mul(0x0103_0507).wrapping_add(seed.wrapping_mul(1009))).collect()
}

pub fn sum(left: &[i32], right: &[i32]) -> Vec<i32> {
    left.iter().zip(right).map(|(left, right)| left.wrapping_add(*right)).collect()
}

/// What adding the values of two seeds gives.
pub fn sum_of(left: i32, right: i32) -> Vec<i32> {
    sum(&values(left), &values(right))
}

pub fn bytes_of(values: &[i32]) -> &[u8] {
    bytemuck::cast_slice(values)
}

/// An error that no runtime would make up.
pub fn poison(name: &str) -> Error {
    Error::new(ErrorCode::DataLoss, format!("the {name} test poison"))
}

/// Runs `work` on `count` threads that start together, and gives what each returns.
pub fn race<T: Send>(count: usize, work: impl Fn(usize) -> crate::Verdict<T> + Sync) -> crate::Verdict<Vec<T>> {
    let start = std::sync::Barrier::new(count);
    std::thread::scope(|scope| {
        let (start, work) = (&start, &work);
        let spawn = |index| {
            scope.spawn(move || {
                start.wait();
                work(index)
            })
        };
        let threads: Vec<_> = (0..count).map(spawn).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}
