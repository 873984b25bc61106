//! The library ops that the CPU has routines for, one in each file. The compiler expands the others.

pub mod attention;
pub mod block_loop;
mod counting_sort;
pub mod fft;
pub mod independent_rows;
mod linalg;
mod quantised;
mod sparse;

use pjrt_compiler::plan::{LibraryCall, LibraryOp};
use pjrt_core::Result;
use pjrt_simd::Isa;

use crate::compiler::Compiler;
use crate::leaf::Leaf;

pub fn takes(op: &LibraryOp, isa: Isa) -> bool {
    match op {
        LibraryOp::BlockLoop(_) => true,
        LibraryOp::CountingSort(_) => true,
        LibraryOp::Fft(op) => fft::takes(op),
        LibraryOp::Linalg(op) => linalg::takes(op),
        LibraryOp::QuantisedMatmul(op) => quantised::takes(op, isa),
        LibraryOp::SparseMatmul(_) => true,
    }
}

/// Compiles a call of an op that the CPU [takes].
pub fn compile(call: &LibraryCall, compiler: &mut Compiler) -> Result<Box<dyn Leaf>> {
    match &call.op {
        LibraryOp::BlockLoop(op) => block_loop::compile(op, call, compiler),
        LibraryOp::CountingSort(op) => Ok(counting_sort::compile(op, call, compiler)),
        LibraryOp::Fft(op) => Ok(fft::compile(op, call, compiler)),
        LibraryOp::Linalg(op) => Ok(linalg::compile(op, call, compiler)),
        LibraryOp::QuantisedMatmul(op) => quantised::compile(op, call, compiler),
        LibraryOp::SparseMatmul(op) => Ok(sparse::compile(op, call, compiler)),
    }
}
