//! The sections of a file, and where each entry of its tables lies.

use pjrt_core::{Error, Result};

use super::MAGIC;
use super::bytes::Bytes;
use crate::size::check_memory;

/// The versions of the container format that changed something.
pub(super) mod since {
    pub const DIALECT_VERSIONS: u64 = 1;
    pub const REGION_SECTIONS: u64 = 2;
    pub const USE_LISTS: u64 = 3;
    pub const OP_NAME_COUNT: u64 = 4;
    pub const OPTIONAL_LOCATIONS: u64 = 4;
    pub const PROPERTIES: u64 = 5;
}
const NEWEST_VERSION: u64 = 6;

const STRINGS: usize = 0;
const DIALECTS: usize = 1;
const ENTRIES: usize = 2;
const ENTRY_SIZES: usize = 3;
pub(super) const OPS: usize = 4;
const PROPERTIES: usize = 8;

/// Far more than any dialect or op needs, and little enough to look at for each mention.
const LONGEST_NAME: usize = 256;

/// An attribute or a type that has not been decoded.
#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    pub dialect: &'a str,
    /// Otherwise it is MLIR text.
    pub is_binary: bool,
    pub bytes: Bytes<'a>,
}

#[derive(Clone, Copy)]
pub(super) struct OpName<'a> {
    pub dialect: &'a str,
    pub name: &'a str,
}

#[derive(Default)]
pub(super) struct Tables<'a> {
    pub version: u64,
    pub op_names: Vec<OpName<'a>>,
    pub attributes: Vec<Entry<'a>>,
    pub types: Vec<Entry<'a>>,
    pub properties: Vec<Bytes<'a>>,
    pub ops: Bytes<'a>,
    strings: Vec<&'a [u8]>,
    dialects: Vec<&'a str>,
}

/// What a table may take for each entry as it doubles, with the decoder's caches. Each op may have entries for its location.
const BYTES_PER_ENTRY: usize = 160;

impl<'a> Tables<'a> {
    pub fn new(bytecode: &'a [u8]) -> Result<Self> {
        let mut file = Bytes::new(bytecode);
        file.take(MAGIC.len() as u64)?;
        let (version, _producer) = (file.number()?, file.terminated()?);
        if version > NEWEST_VERSION {
            return Err(Error::unimplemented(format!(
                "MLIR bytecode version {version} is not supported: the newest known is {NEWEST_VERSION}"
            )));
        }
        let mut sections = [None; PROPERTIES + 1];
        while !file.is_empty() {
            let (id, contents) = file.section()?;
            match sections.get_mut(usize::from(id)) {
                Some(slot @ None) => *slot = Some(contents),
                _ => return Err(contents.corrupt(format_args!("section {id} is unknown or repeated"))),
            }
        }
        let section = |id: usize| sections[id].ok_or_else(|| file.corrupt(format_args!("section {id} is missing")));
        let mut tables = Self { version, ops: section(OPS)?, ..Self::default() };
        tables.read_strings(section(STRINGS)?)?;
        tables.read_dialects(section(DIALECTS)?)?;
        tables.read_entries(section(ENTRY_SIZES)?, section(ENTRIES)?)?;
        if version >= since::PROPERTIES {
            tables.properties = section(PROPERTIES)?.list(Bytes::blob)?;
        }
        Ok(tables)
    }

    fn read_strings(&mut self, mut section: Bytes<'a>) -> Result<()> {
        check_memory(section.clone().count()?.saturating_mul(BYTES_PER_ENTRY))?;
        // The lengths come last first, and count a zero at the end.
        for length in section.list(Bytes::number)?.into_iter().rev() {
            let string = section.take(length)?.rest().split_last();
            self.strings.push(string.ok_or_else(|| section.corrupt("a string has no end"))?.1);
        }
        Ok(())
    }

    fn read_dialects(&mut self, mut section: Bytes<'a>) -> Result<()> {
        for _ in 0..section.count()? {
            let (dialect, has_version) = self.flagged_name(&mut section, since::DIALECT_VERSIONS)?;
            if has_version {
                section.section()?;
            }
            self.dialects.push(dialect);
        }
        if self.version >= since::OP_NAME_COUNT {
            section.number()?;
        }
        while !section.is_empty() {
            let dialect = self.dialect(&mut section)?;
            for _ in 0..section.count()? {
                let (name, _was_registered) = self.flagged_name(&mut section, since::PROPERTIES)?;
                self.op_names.push(OpName { dialect, name });
            }
        }
        if self.op_names.iter().any(|op| matches!(op.dialect, "stablehlo" | "func")) {
            return Err(Error::unimplemented(
                "bytecode without VHLO is not supported, since its encoding is not stable: \
                 give a portable artifact, as `jax.export` makes, or text",
            ));
        }
        Ok(())
    }

    fn read_entries(&mut self, mut sizes: Bytes<'a>, mut contents: Bytes<'a>) -> Result<()> {
        let (attribute_count, type_count) = (sizes.count()?, sizes.count()?);
        check_memory(sizes.rest().len().saturating_mul(BYTES_PER_ENTRY))?;
        while !sizes.is_empty() {
            let dialect = self.dialect(&mut sizes)?;
            for _ in 0..sizes.count()? {
                let (size, is_binary) = sizes.flagged()?;
                let table =
                    if self.attributes.len() < attribute_count { &mut self.attributes } else { &mut self.types };
                table.push(Entry { dialect, is_binary, bytes: contents.take(size)? });
            }
        }
        if (self.attributes.len(), self.types.len()) != (attribute_count, type_count) {
            return Err(sizes.corrupt("the attributes and types are not as many as declared"));
        }
        Ok(())
    }

    /// A name, which has a flag from version `flag_since` on.
    fn flagged_name(&self, bytes: &mut Bytes, flag_since: u64) -> Result<(&'a str, bool)> {
        let (index, flag) = if self.version >= flag_since { bytes.flagged()? } else { (bytes.number()?, false) };
        let name = self.strings[bytes.check_index(index, self.strings.len(), "string")?];
        let name = Some(name).filter(|name| name.len() <= LONGEST_NAME).and_then(|name| str::from_utf8(name).ok());
        Ok((name.ok_or_else(|| bytes.corrupt("a name is too long or not UTF-8"))?, flag))
    }

    fn dialect(&self, bytes: &mut Bytes) -> Result<&'a str> {
        Ok(self.dialects[bytes.index(self.dialects.len(), "dialect")?])
    }

    pub fn string(&self, bytes: &mut Bytes) -> Result<&'a [u8]> {
        Ok(self.strings[bytes.index(self.strings.len(), "string")?])
    }

    pub fn attribute_index(&self, bytes: &mut Bytes) -> Result<usize> {
        bytes.index(self.attributes.len(), "attribute")
    }

    pub fn optional_attribute_index(&self, bytes: &mut Bytes) -> Result<Option<usize>> {
        let (index, is_present) = bytes.flagged()?;
        is_present.then(|| bytes.check_index(index, self.attributes.len(), "attribute")).transpose()
    }
}

/// The number that says what kind of thing an [`Entry`] is, which each dialect counts for itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Code {
    Builtin(u64),
    Vhlo(u64),
    /// Text, or the encoding of another dialect.
    Foreign,
}

impl<'a> Entry<'a> {
    /// The code, and what follows it.
    pub fn open(&self) -> Result<(Code, Bytes<'a>)> {
        let mut bytes = self.bytes;
        let code = match self.dialect {
            "vhlo" if self.is_binary => Code::Vhlo(bytes.number()?),
            "builtin" if self.is_binary => Code::Builtin(bytes.number()?),
            _ => Code::Foreign,
        };
        Ok((code, bytes))
    }

    /// The entry as it was written, or else just its dialect after `sigil`.
    pub fn text(&self, sigil: char) -> Result<String> {
        if self.is_binary {
            return Ok(format!("{sigil}{}.unknown", self.dialect));
        }
        Ok(String::from_utf8_lossy(self.bytes.clone().terminated()?).into_owned())
    }
}
