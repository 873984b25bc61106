//! The ops that the compiler composes of others, run on the CPU backend.

mod attributes;
mod barriers;
mod cliffs;
mod custom_calls;
mod factorisations;
mod functions;
mod fusion;
mod idioms;
mod inlining;
mod linalg;
mod loops;
mod matrix;
mod random;
mod regions;
mod scatters;
mod support;
mod transforms;
mod verifier;
mod windows;
