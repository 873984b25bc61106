//! Checks the assembler against an independent decoder, on any processor.

mod scalar;
mod text;
mod vector;
