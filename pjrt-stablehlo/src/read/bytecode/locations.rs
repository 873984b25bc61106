//! Source locations, reduced to the innermost place that has a file and a line, and the outermost name.

use std::sync::Arc;

use pjrt_core::Result;

use super::Decoder;
use super::bytes::Bytes;
use super::tables::Code::Builtin;
use crate::ir::Location;

/// A traceback nests as deep as the stack that it describes, but its useful end is near the top.
const SEARCH_DEPTH: usize = 32;
/// A name is copied for each parameter that has it, so a longer one is left out.
const LONGEST_NAME: usize = 512;

impl Decoder<'_, '_> {
    pub(super) fn location(&mut self, bytes: &mut Bytes) -> Result<Option<Location>> {
        self.place(bytes, 0)
    }

    /// The name, if the attribute is a location such as `loc("x")`.
    pub(super) fn location_name(&mut self, index: usize) -> Option<String> {
        let (Builtin(14), mut bytes) = self.tables.attributes[index].open().ok()? else { return None };
        let name = self.string_at(self.tables.attribute_index(&mut bytes).ok()?).ok()?;
        (name.len() <= LONGEST_NAME).then(|| String::from_utf8_lossy(name).into_owned())
    }

    /// JAX puts a name such as `dot_general:`, which only tells the kind of op, around the one that has the scopes.
    pub(super) fn scoped_name(&mut self, mut bytes: Bytes) -> Result<Option<Arc<str>>> {
        let mut index = self.tables.attribute_index(&mut bytes)?;
        for _ in 0..SEARCH_DEPTH {
            let (Builtin(14), mut named) = self.tables.attributes[index].open()? else { break };
            let name = self.location_text(&mut named)?;
            if !name.ends_with(':') {
                return Ok(Some(name));
            }
            index = self.tables.attribute_index(&mut named)?;
        }
        Ok(None)
    }

    fn place(&mut self, bytes: &mut Bytes, depth: usize) -> Result<Option<Location>> {
        let index = self.tables.attribute_index(bytes)?;
        if let Some(place) = &self.places[index] {
            return Ok(place.clone());
        }
        if depth > SEARCH_DEPTH {
            return Ok(None);
        }
        // A location that refers to itself finds this.
        self.places[index] = Some(None);
        let (code, mut bytes) = self.tables.attributes[index].open()?;
        let bytes = &mut bytes;
        let place = match code {
            // A call site: the callee, then the caller.
            Builtin(10) => self.first_place(bytes, 2, depth)?,
            Builtin(11) => Some(self.file_place(bytes, |_| Ok(2))?),
            // Several locations fused.
            Builtin(12 | 13) => bytes.count().and_then(|count| self.first_place(bytes, count, depth))?,
            // A name for another location.
            Builtin(14) => bytes.number().and_then(|_| self.first_place(bytes, 1, depth))?,
            // A range, which starts like a single place but says how many numbers it has.
            Builtin(22) => Some(self.file_place(bytes, Bytes::number)?),
            _ => None,
        };
        let place = place.filter(|place| place.line > 0);
        self.places[index] = Some(place.clone());
        Ok(place)
    }

    fn first_place(&mut self, bytes: &mut Bytes, count: usize, depth: usize) -> Result<Option<Location>> {
        (0..count).find_map(|_| self.place(bytes, depth + 1).transpose()).transpose()
    }

    fn file_place<'b>(
        &mut self,
        bytes: &mut Bytes<'b>,
        number_count: impl FnOnce(&mut Bytes<'b>) -> Result<u64>,
    ) -> Result<Location> {
        let file = Some(self.location_text(bytes)?);
        let count = number_count(bytes)?;
        let mut next = |position| if position < count { bytes.number().map(|number| number as u32) } else { Ok(0) };
        Ok(Location { file, line: next(0)?, column: next(1)?, name: None })
    }

    fn location_text(&mut self, bytes: &mut Bytes) -> Result<Arc<str>> {
        let index = self.tables.attribute_index(bytes)?;
        if let Some(text) = self.location_texts.get(&index) {
            return Ok(text.clone());
        }
        let text = Arc::<str>::from(String::from_utf8_lossy(self.string_at(index)?));
        self.location_texts.insert(index, text.clone());
        Ok(text)
    }
}
