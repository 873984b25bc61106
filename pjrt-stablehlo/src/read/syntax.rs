//! A program as it was written, whatever its format: generic ops whose meaning has not been looked at.

use std::ops::Range;

use pjrt_core::Result;
use rustc_hash::FxHashMap;

use super::types::{TypeId, Types};
use crate::fault::{ensure, invalid};
use crate::ir::{Attribute, Attributes, Location, Rules, ValueId};
use crate::size::{ARRAYS_PER_OP, SizeCheck};

/// What the lists of ops and values may take as they double, and then the list of the IR's ops.
const BYTES_PER_OP: usize = 384;

pub(super) struct Program<'a> {
    pub name: Option<String>,
    pub attributes: Attributes,
    pub functions: Vec<Function<'a>>,
    /// As in [`Module`](crate::ir::Module).
    pub meshes: Vec<(String, String)>,
    pub types: Types,
    /// The type of each value. Here a [`ValueId`] counts across all functions.
    pub values: Vec<TypeId>,
    /// The names that the locations in bytecode give to the parameters of functions.
    pub value_names: FxHashMap<u32, String>,
    pub rules: Rules,
    op_count: usize,
    size: SizeCheck,
}

impl Program<'_> {
    pub fn new(rules: Rules) -> Self {
        Self {
            name: None,
            attributes: Attributes::default(),
            functions: Vec::new(),
            meshes: Vec::new(),
            types: Types::default(),
            values: Vec::new(),
            value_names: FxHashMap::default(),
            rules,
            op_count: 0,
            size: SizeCheck::of_ops(rules, BYTES_PER_OP),
        }
    }

    pub fn add_values(&mut self, types: &[TypeId]) -> Range<u32> {
        // Each value takes at least a byte of a program, whose size is limited.
        let first = self.values.len() as u32;
        self.values.extend_from_slice(types);
        first..self.values.len() as u32
    }

    pub fn declares_partitions(&self) -> bool {
        matches!(self.attributes.get("mhlo.num_partitions"), Some(Attribute::Integer(2..)))
    }

    /// Adds a mesh from the attributes of its generic form.
    pub fn add_mesh(&mut self, mut attributes: Attributes) -> Result<()> {
        let name = take_text(&mut attributes, "sym_name")?.ok_or_else(|| invalid!("a mesh needs a `sym_name`"))?;
        let text = match attributes.get("mesh") {
            Some(Attribute::Opaque(text)) => text.strip_prefix("#sdy.mesh").filter(|text| text.starts_with('<')),
            _ => None,
        };
        self.meshes.push((name, text.ok_or_else(|| invalid!("`mesh` must be a #sdy.mesh<...>"))?.to_owned()));
        Ok(())
    }

    /// Stops an oversized program before all of it is in memory.
    pub fn count_op(&mut self) -> Result<()> {
        self.op_count += 1;
        self.size.check(self.op_count.max(self.values.len() / ARRAYS_PER_OP))
    }
}

#[derive(Clone, Default)]
pub(super) struct Signature {
    pub parameters: Vec<TypeId>,
    pub results: Vec<TypeId>,
}

pub(super) struct Function<'a> {
    pub name: String,
    pub public: bool,
    pub signature: Signature,
    pub parameter_attributes: Vec<Attributes>,
    pub result_attributes: Vec<Attributes>,
    /// Without ops for a declaration.
    pub body: Region<'a>,
    pub location: Location,
}

impl<'a> Function<'a> {
    /// A function from the attributes of its generic form.
    pub fn generic(
        mut attributes: Attributes,
        signature: Signature,
        body: Region<'a>,
        location: Location,
    ) -> Result<Self> {
        let name = take_text(&mut attributes, "sym_name")?.ok_or_else(|| invalid!("a function needs a `sym_name`"))?;
        let visibility = take_text(&mut attributes, "sym_visibility")?;
        Ok(Self {
            name,
            public: matches!(visibility.as_deref(), None | Some("" | "public")),
            parameter_attributes: take_dictionaries(&mut attributes, "arg_attrs", signature.parameters.len())?,
            result_attributes: take_dictionaries(&mut attributes, "res_attrs", signature.results.len())?,
            signature,
            body,
            location,
        })
    }
}

/// Removes an attribute that, if present, must be a UTF-8 string.
pub(super) fn take_text(attributes: &mut Attributes, name: &str) -> Result<Option<String>> {
    match attributes.take(name) {
        None => Ok(None),
        Some(Attribute::String(bytes)) => {
            String::from_utf8(bytes).map(Some).map_err(|_| invalid!("`{name}` is not UTF-8"))
        }
        Some(_) => Err(invalid!("`{name}` must be a string")),
    }
}

fn take_dictionaries(attributes: &mut Attributes, name: &str, count: usize) -> Result<Vec<Attributes>> {
    let items = match attributes.take(name) {
        None => Vec::new(),
        Some(Attribute::Array(items)) => items,
        Some(_) => return Err(invalid!("`{name}` must be an array")),
    };
    if items.is_empty() {
        return Ok(vec![Attributes::default(); count]);
    }
    ensure!(items.len() == count, "`{name}` must have {count} entries, but has {}", items.len());
    let dictionary = |item| match item {
        Attribute::Dictionary(entries) => Ok(entries),
        _ => Err(invalid!("`{name}` must hold dictionaries")),
    };
    items.into_iter().map(dictionary).collect()
}

pub(super) fn check_distinct(attributes: &Attributes) -> Result<()> {
    if attributes.0.len() > 1 {
        let mut names: Vec<&str> = attributes.0.iter().map(|(name, _)| name.as_str()).collect();
        names.sort_unstable();
        if let Some(pair) = names.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(invalid!("`{}` is given twice", pair[0]));
        }
    }
    Ok(())
}

/// A single block, with its terminator as the last op.
#[derive(Default)]
pub(super) struct Region<'a> {
    pub parameters: Range<u32>,
    pub ops: Vec<Op<'a>>,
}

pub(super) struct Op<'a> {
    pub dialect: &'a str,
    pub name: &'a str,
    pub operands: Vec<ValueId>,
    pub results: Range<u32>,
    pub attributes: Attributes,
    pub regions: Vec<Region<'a>>,
    pub location: Location,
}

impl<'a> Op<'a> {
    pub fn new(dialect: &'a str, name: &'a str, location: Location) -> Self {
        let attributes = Attributes::default();
        Self { dialect, name, operands: Vec::new(), results: 0..0, attributes, regions: Vec::new(), location }
    }

    pub fn full_name(&self) -> String {
        format!("{}.{}", self.dialect, self.name)
    }

    pub fn is_return(&self) -> bool {
        self.name == "return" && matches!(self.dialect, "func" | "stablehlo" | "sdy")
    }
}

/// Bounds the work that references to shared attributes may cause, which could otherwise be exponential.
pub(super) struct Budget(usize);

impl Budget {
    pub fn new(bytes: usize) -> Self {
        Self(bytes)
    }

    pub fn grant(&mut self, bytes: usize) {
        self.0 = self.0.saturating_add(bytes);
    }

    pub fn spend(&mut self, bytes: usize) -> Result<()> {
        let left = self.0.checked_sub(bytes);
        self.0 = left.ok_or_else(|| invalid!("the program's shared attributes expand to far more than its size"))?;
        Ok(())
    }
}
