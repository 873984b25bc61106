//! The Python dictionary at the start of a `.npy` file.

use std::io::Read;

use pjrt_core::{Error, Result};

use super::read_up_to;

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";

/// NumPy itself refuses a far shorter one.
const MAX_BYTES: usize = 1 << 20;

pub struct Header {
    /// Such as `<f4`.
    pub(super) descr: String,
    pub(super) fortran_order: bool,
    pub(super) dims: Vec<usize>,
}

impl Header {
    /// Reads up to where the data starts.
    pub fn read(file: &mut impl Read) -> Result<Self> {
        if read_up_to(file, MAGIC.len())? != MAGIC {
            return Err(Error::invalid_argument("this is not a .npy file"));
        }
        let mut field = |length: usize| match read_up_to(file, length)? {
            bytes if bytes.len() == length => Ok(bytes),
            _ => Err(Error::invalid_argument("the file ends inside its header")),
        };
        let length = match field(2)?[0] {
            1 => field(2)?,
            2 | 3 => field(4)?,
            major => return Err(Error::invalid_argument(format!("there is no version {major} of the .npy format"))),
        };
        let length = length.iter().rev().fold(0, |length, &byte| length << 8 | usize::from(byte));
        if length > MAX_BYTES {
            return Err(Error::invalid_argument(format!("a header of {length} bytes is over the limit of 1 MiB")));
        }
        let text = field(length)?;
        let text = String::from_utf8_lossy(&text);
        Self::parse(&text).ok_or_else(|| {
            let shown = text.trim().chars().take(120).collect::<String>().replace(char::is_control, "?");
            Error::invalid_argument(format!("the header does not describe a plain array: {shown}"))
        })
    }

    fn parse(text: &str) -> Option<Self> {
        let compact: String =
            text.chars().filter(|c| !c.is_whitespace()).map(|c| if c == '"' { '\'' } else { c }).collect();
        let entries = compact.strip_prefix('{')?.strip_suffix('}')?;
        let value = |key: &str| entries.split_once(&format!("'{key}':")).map(|(_, rest)| rest);
        let descr = value("descr")?.strip_prefix('\'')?.split_once('\'')?.0.to_owned();
        let fortran_order = match value("fortran_order")?.split(',').next()? {
            "True" => true,
            "False" => false,
            _ => return None,
        };
        // Python 2 wrote long integers with a suffix.
        let sizes = value("shape")?.strip_prefix('(')?.split_once(')')?.0.split_terminator(',');
        let dims = sizes.map(|size| size.trim_end_matches('L').parse().ok()).collect::<Option<_>>()?;
        Some(Self { descr, fortran_order, dims })
    }

    /// In version 1, padded so that the data is aligned to 64 bytes.
    pub(super) fn encode(&self) -> Vec<u8> {
        let sizes: String = self.dims.iter().map(|size| format!("{size}, ")).collect();
        let order = if self.fortran_order { "True" } else { "False" };
        let text =
            format!("{{'descr': '{}', 'fortran_order': {order}, 'shape': ({}), }}", self.descr, sizes.trim_end());
        let length = (10 + text.len() + 1).next_multiple_of(64) - 10;
        [MAGIC, &[1, 0], &(length as u16).to_le_bytes(), format!("{text:0$}\n", length - 1).as_bytes()].concat()
    }
}
