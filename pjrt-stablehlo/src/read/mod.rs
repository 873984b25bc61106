//! Reading programs.

use pjrt_core::{Error, Result};

use crate::ir::Module;

/// Reads and verifies a program. `source_name` names the file in error messages.
pub fn read(_bytes: &[u8], _source_name: Option<&str>) -> Result<Module> {
    Err(Error::unimplemented("reading programs is not built yet"))
}
