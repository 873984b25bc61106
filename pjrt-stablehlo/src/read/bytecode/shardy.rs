//! The attributes of the `sdy` dialect, turned into their text.

use pjrt_core::{Error, Result};

use super::Decoder;
use super::bytes::Bytes;
use crate::ir::Attribute;
use crate::print::{Quoted, Symbol};

const MANUAL_AXES: u64 = 0;
const MESH_AXIS: u64 = 1;
const MESH: u64 = 2;
const SUB_AXIS: u64 = 3;
const AXIS: u64 = 4;
const DIMENSION: u64 = 5;
const SHARDING: u64 = 6;
const SHARDINGS: u64 = 7;
const UNREDUCED_SHARDING: u64 = 15;
const UNREDUCED_SHARDINGS: u64 = 16;
const UNREDUCED_SHARDING_WITH_OP: u64 = 17;

impl Decoder<'_, '_> {
    /// `None` if it is of no use: an attribute of another dialect, or one that only guides Shardy's own passes.
    pub(super) fn shardy_attribute(&mut self, index: usize) -> Result<Option<Attribute>> {
        let Some((code, _)) = self.open_shardy(index)? else { return Ok(None) };
        let (before, after) = match code {
            MESH => ("#sdy.mesh", ""),
            MANUAL_AXES => ("#sdy<manual_axes", ">"),
            SHARDING | UNREDUCED_SHARDING | UNREDUCED_SHARDING_WITH_OP => ("#sdy.sharding", ""),
            SHARDINGS | UNREDUCED_SHARDINGS => ("#sdy.sharding_per_value<", ">"),
            _ => return Ok(None),
        };
        Ok(Some(Attribute::Opaque(format!("{before}{}{after}", self.shardy_text(index)?))))
    }

    fn open_shardy(&self, index: usize) -> Result<Option<(u64, Bytes<'_>)>> {
        let entry = self.tables.attributes[index];
        let mut bytes = entry.bytes;
        (entry.dialect == "sdy" && entry.is_binary).then(|| Ok((bytes.number()?, bytes))).transpose()
    }

    /// How the attribute is written as a part of another.
    fn shardy_text(&mut self, index: usize) -> Result<String> {
        let entry = self.tables.attributes[index];
        let bytes = &mut entry.bytes.clone();
        if entry.dialect != "sdy" || !entry.is_binary {
            return Err(bytes.corrupt("expected a part of a sharding"));
        }
        let text = self.nested(|decoder| decoder.shardy_fields(bytes))?;
        self.budget.spend(size_of::<String>() + text.len()).map(|()| text)
    }

    fn shardy_fields(&mut self, bytes: &mut Bytes) -> Result<String> {
        Ok(match bytes.number()? {
            MANUAL_AXES => {
                let names = bytes.list(|bytes| Ok(Quoted(self.name(bytes)?.as_bytes()).to_string()))?;
                format!("{{{}}}", names.join(", "))
            }
            MESH_AXIS => format!("{}={}", Quoted(self.tables.string(bytes)?), bytes.signed()?),
            MESH => match (self.shardy_list(bytes)?, bytes.list(Bytes::signed)?) {
                (axes, ids) if ids.is_empty() => format!("<[{axes}]>"),
                (axes, ids) => format!("<[{axes}], device_ids={ids:?}>"),
            },
            SUB_AXIS => format!(":({}){}", bytes.signed()?, bytes.signed()?),
            AXIS => {
                let (name, part) = (Quoted(self.tables.string(bytes)?), self.tables.optional_attribute_index(bytes)?);
                format!("{name}{}", part.map(|part| self.shardy_text(part)).transpose()?.unwrap_or_default())
            }
            DIMENSION => match (self.shardy_list(bytes)?, bytes.byte()?) {
                (axes, 0) if axes.is_empty() => "{?}".to_owned(),
                (axes, 0) => format!("{{{axes}, ?}}"),
                (axes, _) => format!("{{{axes}}}"),
            },
            code @ (SHARDING | UNREDUCED_SHARDING) => {
                let mesh = self.tables.attribute_index(bytes)?;
                let mesh = match self.open_shardy(mesh)? {
                    Some(_) => format!("mesh{}", self.shardy_text(mesh)?),
                    None => match self.nested(|decoder| decoder.attribute_at(mesh))? {
                        Attribute::Symbol(name) => Symbol(&name).to_string(),
                        _ => return Err(bytes.corrupt("expected a mesh")),
                    },
                };
                let mut text = format!("<{mesh}, [{}]", self.shardy_list(bytes)?);
                for kind in ["replicated", "unreduced"].iter().take(if code == SHARDING { 1 } else { 2 }) {
                    let axes = self.shardy_list(bytes)?;
                    text.extend((!axes.is_empty()).then(|| format!(", {kind}={{{axes}}}")));
                }
                text + ">"
            }
            SHARDINGS | UNREDUCED_SHARDINGS => format!("[{}]", self.shardy_list(bytes)?),
            // The rest is not decoded: whoever needs this sharding refuses it.
            UNREDUCED_SHARDING_WITH_OP => "<unreduced>".to_owned(),
            code => return Err(Error::unimplemented(format!("Shardy's attribute {code} is not supported here"))),
        })
    }

    fn shardy_list(&mut self, bytes: &mut Bytes) -> Result<String> {
        Ok(bytes.list(|bytes| self.shardy_text(self.tables.attribute_index(bytes)?))?.join(", "))
    }
}
