//! What an executable was made from: its fingerprint, and the bytes that it is serialised as.
//!
//! Every format begins with the magic and its version, and ends with the checksum. Numbers are little-endian.
//!
//! | Bytes | Format 1 |
//! |---|---|
//! | 8 | `PJRTRUST` |
//! | 4 | the format's version |
//! | 8 | the length of the header |
//! | | the header, as JSON |
//! | | the program |
//! | 16 | XXH3-128 of all that comes before |

use std::borrow::Cow;
use std::sync::Arc;

use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use crate::{CompileOptions, Error, Platform, Program, ProgramModule, Result};

const MAGIC: &[u8; 8] = b"PJRTRUST";
const FORMAT_VERSION: u32 = 1;

#[derive(serde::Serialize, serde::Deserialize)]
struct Header {
    platform: String,
    platform_version: String,
    program_format: String,
    source_name: Option<String>,
    options: CompileOptions,
    /// Release 0.1.0 did not write this.
    #[serde(default)]
    has_checked_attributes: bool,
}

pub struct Source<'a> {
    header: Header,
    code: Cow<'a, [u8]>,
    /// A program that came in memory has no `code` until that is asked for.
    module: Option<Arc<dyn ProgramModule>>,
}

impl<'a> Source<'a> {
    pub fn new(platform: &Platform, program: Program<'_>, options: &CompileOptions) -> Self {
        let header = Header {
            platform: platform.name().to_owned(),
            platform_version: platform.version().to_owned(),
            program_format: program.format.to_owned(),
            source_name: program.source_name.map(str::to_owned),
            options: options.clone(),
            has_checked_attributes: !program.is_from_first_release,
        };
        Self { header, code: Cow::Owned(program.code.to_vec()), module: None }
    }

    pub fn of_module(platform: &Platform, module: Arc<dyn ProgramModule>, options: &CompileOptions) -> Self {
        let empty = Self::new(platform, Program::new(&[], module.format()), options);
        Self { module: Some(module), ..empty }
    }

    fn code(&self) -> Cow<'_, [u8]> {
        self.module.as_ref().map_or(Cow::Borrowed(&self.code), |module| Cow::Owned(module.to_code()))
    }

    pub fn program(&self) -> Program<'_> {
        Program {
            code: &self.code,
            format: &self.header.program_format,
            source_name: self.header.source_name.as_deref(),
            is_from_first_release: !self.header.has_checked_attributes,
        }
    }

    pub fn options(&self) -> &CompileOptions {
        &self.header.options
    }

    /// Leaves out the source's name, which only diagnostics use.
    pub fn fingerprint(&self) -> String {
        let Header { platform, platform_version, program_format, options, .. } = &self.header;
        let mut hasher = Xxh3::new();
        hasher.update(&json(&(platform, platform_version, program_format, options)));
        hasher.update(&self.code());
        format!("{:032x}", hasher.digest128())
    }

    pub fn write(&self) -> Vec<u8> {
        let header = json(&self.header);
        let (version, header_len) = (FORMAT_VERSION.to_le_bytes(), (header.len() as u64).to_le_bytes());
        let mut bytes = [MAGIC.as_slice(), &version, &header_len, &header, &self.code(), &[0; 16]].concat();
        let (body, checksum) = bytes.split_last_chunk_mut().expect("room was left for the checksum");
        *checksum = xxh3_128(body).to_le_bytes();
        bytes
    }

    pub fn read(bytes: &'a [u8], platform: &Platform) -> Result<Self> {
        let reject = |why: &str| Error::invalid_argument(format!("cannot load the serialised executable: {why}"));
        let damaged = || reject("it is truncated or corrupt");
        if !bytes.starts_with(&MAGIC[..bytes.len().min(MAGIC.len())]) {
            return Err(reject("it was not written by this runtime"));
        }
        let (body, checksum) = bytes.split_last_chunk().ok_or_else(damaged)?;
        let (version, rest) = body.get(MAGIC.len()..).and_then(<[u8]>::split_first_chunk).ok_or_else(damaged)?;
        let version = u32::from_le_bytes(*version);
        if version > FORMAT_VERSION {
            return Err(reject(&format!("its format version is {version}, newer than our {FORMAT_VERSION}")));
        }
        if version == 0 || xxh3_128(body) != u128::from_le_bytes(*checksum) {
            return Err(damaged());
        }
        let (header_len, rest) = rest.split_first_chunk().ok_or_else(damaged)?;
        let header_len = usize::try_from(u64::from_le_bytes(*header_len)).map_err(|_| damaged())?;
        let (header, code) = rest.split_at_checked(header_len).ok_or_else(damaged)?;
        let header: Header = serde_json::from_slice(header).map_err(|error| reject(&error.to_string()))?;
        if header.platform != platform.name() {
            return Err(reject(&format!("it is for the backend `{}`, not `{}`", header.platform, platform.name())));
        }
        Ok(Self { header, code: Cow::Borrowed(code), module: None })
    }
}

fn json(value: &impl serde::Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("strings, numbers and maps by string always serialise")
}
