//! Reading programs.
//!
//! [`text`] and [`bytecode`] only decode: both give a [`syntax::Program`] of generic ops with StableHLO's attribute
//! names. [`lower`] alone knows what those mean, and turns them into the IR.

mod bytecode;
pub(crate) mod dense;
mod lower;
mod outline;
mod syntax;
mod text;
mod types;

pub(crate) use lower::Fields;
pub use outline::outline;
use pjrt_core::Result;
pub(crate) use text::Meshes;

use crate::fault::{Located, ensure};
use crate::ir::Module;
use crate::limits::MAX_PROGRAM_BYTES;
use crate::verify::verify_located;

/// Reads and verifies a program: StableHLO text, or MLIR bytecode with VHLO.
///
/// `source_name` names the file in locations and errors. A malformed or ill-typed program gives INVALID_ARGUMENT, and
/// a valid one with types that the IR cannot hold gives UNIMPLEMENTED.
///
/// ```
/// let text = "func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
///   %y = stablehlo.negate %x : tensor<2xf32>
///   return %y : tensor<2xf32>
/// }";
/// let module = pjrt_stablehlo::read(text.as_bytes(), Some("negate.mlir"))?;
/// assert_eq!(module.functions[0].body.ops[0].location.to_string(), "negate.mlir:2:8");
/// # Ok::<(), pjrt_core::Error>(())
/// ```
pub fn read(bytes: &[u8], source_name: Option<&str>) -> Result<Module> {
    ensure!(bytes.len() <= MAX_PROGRAM_BYTES, "a program of {} bytes is over the limit of 2 GiB", bytes.len());
    let module = decode(bytes, source_name).and_then(lower::lower);
    module.and_then(|module| verify_located(&module).map(|()| module)).map_err(|fault| match bytecode::find(bytes) {
        Some(_) => fault.into_error(),
        None => fault.with_excerpt(without_byte_order_mark(bytes)),
    })
}

fn decode<'a>(bytes: &'a [u8], source_name: Option<&str>) -> Located<syntax::Program<'a>> {
    match bytecode::find(bytes) {
        Some(bytecode) => bytecode::parse(bytecode, source_name),
        None => text::parse(without_byte_order_mark(bytes), source_name),
    }
}

fn without_byte_order_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}
