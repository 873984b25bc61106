//! The outer structure of a file: the module, its functions and its meshes.

use pjrt_core::Result;

use super::Decoder;
use super::bytes::Bytes;
use super::regions::Header;
use crate::fault::{ensure, invalid};
use crate::read::syntax::{Function, take_text};

impl<'a> Decoder<'a, '_> {
    pub(super) fn file(&mut self) -> Result<()> {
        let bytes = &mut self.tables.ops.clone();
        if bytes.flagged()? != (1, false) {
            return Err(bytes.corrupt("expected one op at the top"));
        }
        let Header { name, attributes, regions, .. } = self.header(bytes)?;
        ensure!(
            (name.dialect, name.name, regions.count) == ("builtin", "module", 1),
            "expected a module, but found {}.{}",
            name.dialect,
            name.name
        );
        self.program.attributes = self.attributes(attributes)?;
        self.program.name = take_text(&mut self.program.attributes, "sym_name")?;
        self.regions(bytes, regions, |decoder, bytes, _| decoder.symbol_definition(bytes))?;
        if bytes.is_empty() { Ok(()) } else { Err(bytes.corrupt("expected nothing after the module")) }
    }

    fn symbol_definition(&mut self, bytes: &mut Bytes<'a>) -> Result<()> {
        self.program.count_op()?;
        let header = self.header(bytes)?;
        ensure!(header.operands.is_empty() && header.results.is_empty(), "a module's ops cannot have values");
        match (header.name.dialect, header.name.name, header.regions.count) {
            ("vhlo", "func_v1", 1) => self.function(bytes, header),
            ("sdy", "mesh", 0) => {
                let attributes = self.attributes(header.attributes)?;
                self.program.add_mesh(attributes)
            }
            (dialect, name, _) => Err(invalid!("expected a function, but found {dialect}.{name}")),
        }
    }

    fn function(&mut self, bytes: &mut Bytes<'a>, mut header: Header<'a>) -> Result<()> {
        let position = header.attributes.iter().position(|&(name, _)| name == "function_type");
        let position = position.ok_or_else(|| invalid!("a function needs a `function_type`"))?;
        let signature = self.signature_at(header.attributes.remove(position).1)?;
        let attributes = self.attributes(header.attributes)?;
        let mut function = Function::generic(attributes, signature, Default::default(), self.whole_file.clone())?;
        // JAX leaves its own library out of locations, so a function from there is best known by who calls it.
        if let Some(location) = header.location.or_else(|| self.callers.get(&function.name).cloned()) {
            function.location = location;
        }
        function.body = self.bodies(bytes, header.regions, &function.location)?.remove(0);
        self.program.functions.push(function);
        Ok(())
    }
}
