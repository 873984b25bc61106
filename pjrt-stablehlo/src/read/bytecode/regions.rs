//! The stream of ops, and the numbering of values.

use std::ops::Range;
use std::sync::Arc;

use pjrt_core::{Error, Result};

use super::attributes::Named;
use super::bytes::Bytes;
use super::tables::{self, OpName, since};
use super::{Decoder, vhlo};
use crate::fault::invalid;
use crate::ir::{Attribute, Location, ValueId};
use crate::read::syntax::{Op, Region};
use crate::read::types::TypeId;

/// The bits that say which parts an op has.
mod has {
    pub const ATTRIBUTES: u8 = 0x01;
    pub const RESULTS: u8 = 0x02;
    pub const OPERANDS: u8 = 0x04;
    pub const SUCCESSORS: u8 = 0x08;
    pub const REGIONS: u8 = 0x10;
    pub const USE_LISTS: u8 = 0x20;
    pub const PROPERTIES: u8 = 0x40;
}

/// What an op may add to the budget for shared attributes: more than the ops with most attributes need.
const ALLOWANCE_PER_OP: usize = 2048;

/// The module's scope and the function's own.
const SCOPES_OF_A_FUNCTION: usize = 2;

/// The values of one region. Their numbers follow all those of the regions around it, unless it is isolated.
pub(super) struct Scope {
    numbers: Range<u64>,
    defined: Vec<ValueId>,
}

/// All of an op but the contents of its regions.
pub(super) struct Header<'a> {
    pub name: OpName<'a>,
    pub location: Option<Location>,
    scoped_name: Option<Arc<str>>,
    pub attributes: Named<'a>,
    pub operands: Vec<ValueId>,
    pub results: Range<u32>,
    pub regions: Regions,
}

#[derive(Clone, Copy)]
pub(super) struct Regions {
    pub count: usize,
    /// Whether they use no values from outside.
    is_isolated: bool,
}

impl<'a> Decoder<'a, '_> {
    pub(super) fn header(&mut self, bytes: &mut Bytes<'a>) -> Result<Header<'a>> {
        let name = self.tables.op_names[bytes.index(self.tables.op_names.len(), "op name")?];
        let parts = bytes.byte()?;
        let scoped_name = self.scoped_name(*bytes)?;
        let location = self.location(bytes)?;
        self.op_location = location.as_ref().unwrap_or(&self.whole_file).clone();
        if parts & (has::SUCCESSORS | 0x80) != 0 {
            return Err(bytes.corrupt("an op cannot branch to another block"));
        }
        let mut attributes = Vec::new();
        if parts & has::ATTRIBUTES != 0 {
            attributes = self.dictionary(self.tables.attribute_index(bytes)?)?;
        }
        if parts & has::PROPERTIES != 0 {
            let properties = self.tables.properties[bytes.index(self.tables.properties.len(), "set of properties")?];
            self.properties(name, properties, &mut attributes)?;
        }
        if !attributes.is_empty() {
            self.budget.grant(ALLOWANCE_PER_OP);
        }
        let types = if parts & has::RESULTS != 0 { bytes.list(|bytes| self.value_type(bytes))? } else { Vec::new() };
        let operands = if parts & has::OPERANDS != 0 { bytes.list(|bytes| self.operand(bytes))? } else { Vec::new() };
        if parts & has::USE_LISTS != 0 {
            skip_use_lists(bytes, types.len())?;
        }
        let (count, is_isolated) = if parts & has::REGIONS != 0 { bytes.flagged()? } else { (0, false) };
        let regions = Regions { count: bytes.check_count(count)?, is_isolated };
        let results = self.define(&types, bytes)?;
        Ok(Header { name, location, scoped_name, attributes, operands, results, regions })
    }

    /// Properties are the op's own attributes, stored without names and in the order of their names.
    fn properties(&self, op: OpName, mut bytes: Bytes, attributes: &mut Named) -> Result<()> {
        let names = match (op.dialect, op.name) {
            ("vhlo", name) => vhlo::property_names(name)?,
            ("sdy", "mesh") => "mesh sym_name",
            ("sdy", "constant") => "value",
            ("sdy", "sharding_constraint" | "reshard") => "sharding",
            ("sdy", "manual_computation") => "in_shardings manual_axes out_shardings",
            ("chlo", "top_k") => "k",
            ("chlo", name) if name.starts_with("broadcast_") && name != "broadcast_compare" => {
                let dimensions = self.tables.optional_attribute_index(&mut bytes)?;
                attributes.extend(dimensions.map(|index| ("broadcast_dimensions", index)));
                return Ok(());
            }
            ("builtin", "module") => {
                attributes.extend(self.tables.optional_attribute_index(&mut bytes)?.map(|index| ("sym_name", index)));
                return Ok(());
            }
            // These only guide Shardy's own passes, or the op is refused for want of them.
            _ => return Ok(()),
        };
        for name in names.split_ascii_whitespace() {
            attributes.push((name, self.tables.attribute_index(&mut bytes)?));
        }
        if op.dialect == "vhlo" && !bytes.is_empty() {
            return Err(Error::unimplemented(format!("vhlo.{} has unknown attributes: it may be too new", op.name)));
        }
        Ok(())
    }

    fn operand(&self, bytes: &mut Bytes) -> Result<ValueId> {
        let number = bytes.number()?;
        let scope = self.scopes.iter().rfind(|scope| scope.numbers.start <= number);
        let value = scope.and_then(|scope| scope.defined.get(usize::try_from(number - scope.numbers.start).ok()?));
        value.copied().ok_or_else(|| bytes.corrupt(format_args!("value {number} is used before its definition")))
    }

    fn define(&mut self, types: &[TypeId], at: &Bytes) -> Result<Range<u32>> {
        let values = self.program.add_values(types);
        match self.scopes.last_mut() {
            Some(Scope { numbers, defined }) if (defined.len() + types.len()) as u64 <= numbers.end - numbers.start => {
                defined.extend(values.clone().map(ValueId));
            }
            _ if types.is_empty() => {}
            _ => return Err(at.corrupt("a region has more values than it declares")),
        }
        Ok(values)
    }

    /// Decodes the regions of an op. `op` decodes each op in them, and adds it to the list if it is to stay.
    pub(super) fn regions(
        &mut self,
        bytes: &mut Bytes<'a>,
        regions: Regions,
        mut op: impl FnMut(&mut Self, &mut Bytes<'a>, &mut Vec<Op<'a>>) -> Result<()>,
    ) -> Result<Vec<Region<'a>>> {
        let mut section;
        let mut bytes = bytes;
        if regions.is_isolated && self.tables.version >= since::REGION_SECTIONS {
            section = ops_section(bytes)?;
            bytes = &mut section;
        }
        let mut decoded = Vec::new();
        for _ in 0..regions.count {
            let (parameters, op_count) = self.open_region(bytes, regions.is_isolated)?;
            let mut ops = Vec::new();
            self.nested(|decoder| (0..op_count).try_for_each(|_| op(decoder, bytes, &mut ops)))?;
            self.scopes.pop();
            decoded.push(Region { parameters, ops });
        }
        Ok(decoded)
    }

    /// Starts a scope, and gives the region's parameters and the number of its ops.
    #[inline(never)]
    fn open_region(&mut self, bytes: &mut Bytes, is_isolated: bool) -> Result<(Range<u32>, usize)> {
        self.budget.spend(size_of::<Region>())?;
        let first = self.scopes.last().filter(|_| !is_isolated).map_or(0, |outer| outer.numbers.end);
        let (value_count, (op_count, has_parameters)) = match bytes.number()? {
            0 => (0, (0, false)),
            1 => (bytes.count()?, bytes.flagged()?),
            _ => return Err(invalid!("a region must be a single block")),
        };
        self.scopes.push(Scope { numbers: first..first + value_count as u64, defined: Vec::new() });
        let mut values = self.program.values.len() as u32..;
        let mut parameter = |bytes: &mut Bytes| self.parameter(bytes, values.next().unwrap_or_default());
        let types = if has_parameters { bytes.list(|bytes| parameter(bytes))? } else { Vec::new() };
        if has_parameters && self.tables.version >= since::USE_LISTS && bytes.byte()? != 0 {
            skip_use_lists(bytes, types.len())?;
        }
        let op_count = bytes.check_count(op_count)?;
        Ok((self.define(&types, bytes)?, op_count))
    }

    /// `value` is the number that the parameter is about to get.
    fn parameter(&mut self, bytes: &mut Bytes, value: u32) -> Result<TypeId> {
        let (index, has_location) =
            if self.tables.version >= since::OPTIONAL_LOCATIONS { bytes.flagged()? } else { (bytes.number()?, true) };
        if has_location {
            let location = self.tables.attribute_index(bytes)?;
            if self.scopes.len() == SCOPES_OF_A_FUNCTION
                && let Some(name) = self.location_name(location)
            {
                self.program.value_names.insert(value, name);
            }
        }
        let decoded = self.type_at(bytes.check_index(index, self.types.len(), "type")?)?;
        self.as_value_type(decoded)
    }

    /// The regions of a function or of an op in one. Ops that do not say where they come from are placed at `owner`.
    pub(super) fn bodies(
        &mut self,
        bytes: &mut Bytes<'a>,
        regions: Regions,
        owner: &Location,
    ) -> Result<Vec<Region<'a>>> {
        self.regions(bytes, regions, |decoder, bytes, ops| {
            let regions = decoder.push_op(bytes, owner, ops)?;
            if let Some(op) = ops.last_mut().filter(|_| regions.count > 0) {
                op.regions = decoder.bodies(bytes, regions, &op.location)?;
            }
            Ok(())
        })
    }

    /// Appends an op without its regions. Not inlined, to keep its locals out of the frames of the recursion.
    #[inline(never)]
    fn push_op(&mut self, bytes: &mut Bytes<'a>, owner: &Location, ops: &mut Vec<Op<'a>>) -> Result<Regions> {
        self.program.count_op()?;
        let Header { name, location, scoped_name, attributes, operands, results, regions } = self.header(bytes)?;
        let mut op = Op::new(name.dialect, name.name, location.unwrap_or_else(|| owner.clone()));
        op.location.name = scoped_name;
        (op.operands, op.results) = (operands, results);
        self.op_location = op.location.clone();
        op.attributes = self.attributes(attributes)?;
        if op.dialect == "vhlo" {
            vhlo::to_stablehlo(&mut op)?;
        }
        if let Some(Attribute::Symbol(callee)) = op.attributes.get("callee").or(op.attributes.get("decomposition"))
            && !self.callers.contains_key(callee)
        {
            self.callers.insert(callee.clone(), op.location.clone());
        }
        ops.push(op);
        Ok(regions)
    }
}

fn ops_section<'a>(bytes: &mut Bytes<'a>) -> Result<Bytes<'a>> {
    let (id, section) = bytes.section()?;
    if usize::from(id) == tables::OPS { Ok(section) } else { Err(section.corrupt("expected a section of ops")) }
}

/// Use lists give the order in which MLIR keeps the uses of each of `value_count` values, which has no meaning.
fn skip_use_lists(bytes: &mut Bytes, value_count: usize) -> Result<()> {
    for _ in 0..if value_count > 1 { bytes.count()? } else { 1 } {
        if value_count > 1 {
            bytes.number()?;
        }
        let (length, _) = bytes.flagged()?;
        (0..length).try_for_each(|_| bytes.number().map(drop))?;
    }
    Ok(())
}
