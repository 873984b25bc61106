//! What the imitations of cuSOLVER and of cuBLAS's solves share: arrays on the device, and jobs that run `pjrt-linalg`.

use std::marker::PhantomData;

use pjrt_linalg::{Lapack, Precision, Serial};
use pjrt_simd::Isa;

use crate::control;
use crate::driver::{Job, Operand};

pub fn lapack<T: Precision>() -> Lapack<'static, T> {
    Lapack::new(Isa::available()[0], &Serial)
}

/// A column-major matrix with no gaps, or a vector.
#[derive(Clone, Copy)]
pub struct Array<T> {
    address: u64,
    pub rows: usize,
    pub columns: usize,
    element: PhantomData<T>,
}

impl<T> Array<T> {
    /// `None` if NVIDIA's libraries would refuse these sizes.
    pub fn matrix<P, N: Into<i64>>(address: *const P, rows: N, columns: N, leading: N) -> Option<Self> {
        let [rows, columns, leading] = [rows, columns, leading].map(Into::into);
        if rows < 0 || columns < 0 || leading < rows.max(1) {
            return None;
        }
        require!(rows > 0 && columns > 0, "what NVIDIA's routines do with an empty matrix is unknown");
        require!(leading == rows, "only matrices with no gaps are modelled");
        require!(rows * columns < i32::MAX.into(), "a matrix has more elements than an `int` counts");
        Some(Self { columns: columns as usize, ..Self::vector(address, rows as usize) })
    }

    pub fn vector<P>(address: *const P, length: usize) -> Self {
        require!(!address.is_null() && address.addr().is_multiple_of(size_of::<T>()), "an array is null or misaligned");
        Self { address: address as u64, rows: length, columns: 1, element: PhantomData }
    }

    pub fn read(&self) -> Operand {
        Operand::read(self.address, self.rows * self.columns * size_of::<T>())
    }

    pub fn written(&self) -> Operand {
        Operand { is_written: true, ..self.read() }
    }
}

/// The host's memory behind a job's operands.
pub struct Arrays<'a>(std::iter::Zip<std::slice::Iter<'a, usize>, std::slice::Iter<'a, Operand>>);

impl<'a> Arrays<'a> {
    /// The next operand. `T` is the type of its elements.
    pub fn next<T>(&mut self) -> &'a mut [T] {
        let (&start, operand) = self.0.next().expect("the job has another operand");
        // SAFETY: the range was checked and is kept mapped, the operands are apart, and each is handed out once.
        unsafe { std::slice::from_raw_parts_mut(start as *mut T, operand.bytes.unwrap_or(0) / size_of::<T>()) }
    }
}

/// The operands that `routine` does not take are its workspace, and are left full of garbage.
pub fn job(
    operands: Vec<Operand>,
    routine: impl Fn(&mut Arrays) -> pjrt_linalg::Result + Send + Sync + 'static,
) -> Job {
    let end = |operand: &Operand| operand.address + operand.bytes.unwrap_or(0) as u64;
    for (index, one) in operands.iter().enumerate() {
        for other in &operands[..index] {
            let is_apart = end(one).min(end(other)) <= one.address.max(other.address);
            require!(is_apart || !(one.is_written || other.is_written), "the arrays of a routine overlap");
        }
    }
    Job::new("a routine of linear algebra", operands.clone(), move |pointers| {
        control::count("routines run");
        let mut arrays = Arrays(pointers.iter().zip(&operands));
        routine(&mut arrays).unwrap_or_else(|error| violation!("{error}"));
        while arrays.0.len() > 0 {
            arrays.next::<u8>().fill(0xff);
        }
        Ok(())
    })
}
