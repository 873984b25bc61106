//! cuSOLVER's dense routines. It keeps NVIDIA's documented promises, and none of LAPACK's others.

mod direct;
mod handle;
mod iterative;
