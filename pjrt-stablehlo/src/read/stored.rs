//! A decoded program that owns its contents, so that it can be lowered again and again.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::types::{TypeId, Types};
use super::{lower, syntax};
use crate::fault::{Fault, Located, invalid};
use crate::ir::{Attributes, Location, Rules, ValueId};

/// The fields are those of [`syntax::Program`].
pub(super) struct Program {
    pub name: Option<String>,
    pub attributes: Attributes,
    /// Those that have a body.
    pub functions: Vec<Function>,
    /// The names of those that have none.
    pub declared: FxHashSet<String>,
    pub meshes: Vec<(String, String)>,
    pub types: Types,
    pub values: Vec<TypeId>,
    pub value_names: FxHashMap<u32, String>,
    pub rules: Rules,
    pub is_sharded: bool,
    pub declares_partitions: bool,
    positions: FxHashMap<String, usize>,
}

pub(super) struct Function {
    pub name: String,
    pub public: bool,
    pub signature: syntax::Signature,
    pub parameter_attributes: Vec<Attributes>,
    pub result_attributes: Vec<Attributes>,
    pub body: Region,
    pub location: Location,
}

pub(super) struct Region {
    pub parameters: Range<u32>,
    pub ops: Vec<Op>,
}

pub(super) struct Op {
    pub dialect: Box<str>,
    pub name: Box<str>,
    pub operands: Vec<ValueId>,
    pub results: Range<u32>,
    pub attributes: Attributes,
    pub regions: Vec<Region>,
    location: Location,
}

impl Program {
    pub fn new(program: syntax::Program) -> Located<Self> {
        let is_sharded = lower::is_sharded(&program);
        let declares_partitions = program.declares_partitions();
        let syntax::Program { name, attributes, meshes, types, values, value_names, rules, .. } = program;
        let mut functions = Vec::new();
        let mut declared = FxHashSet::default();
        let mut positions = FxHashMap::default();
        for function in program.functions {
            let syntax::Function { name, public, signature, parameter_attributes, result_attributes, body, location } =
                function;
            if body.ops.is_empty() {
                declared.insert(name);
                continue;
            }
            if positions.insert(name.clone(), functions.len()).is_some() {
                return Err(Fault::new(invalid!("@{name} is defined twice"), &location));
            }
            let body = Region::new(body);
            functions.push(Function {
                name,
                public,
                signature,
                parameter_attributes,
                result_attributes,
                body,
                location,
            });
        }
        Ok(Self {
            name,
            attributes,
            functions,
            declared,
            meshes,
            types,
            values,
            value_names,
            rules,
            is_sharded,
            declares_partitions,
            positions,
        })
    }

    pub fn function(&self, name: &str) -> Option<&Function> {
        self.positions.get(name).map(|&position| &self.functions[position])
    }

    /// As [`Module::entry`](crate::ir::Module::entry).
    pub fn entry(&self) -> Option<&Function> {
        let mut public = self.functions.iter().filter(|function| function.public);
        self.function("main").or_else(|| public.next().filter(|_| public.next().is_none()))
    }
}

impl Region {
    fn new(region: syntax::Region) -> Self {
        let mut ops = Vec::with_capacity(region.ops.len());
        for syntax::Op { dialect, name, operands, results, attributes, regions, location } in region.ops {
            let regions = regions.into_iter().map(Self::new).collect();
            ops.push(Op {
                dialect: dialect.into(),
                name: name.into(),
                operands,
                results,
                attributes,
                regions,
                location,
            });
        }
        Self { parameters: region.parameters, ops }
    }

    /// A copy for lowering to consume. It shares the bytes of the constants.
    pub fn to_syntax(&self) -> syntax::Region<'_> {
        let mut ops = Vec::with_capacity(self.ops.len());
        for op in &self.ops {
            ops.push(syntax::Op {
                dialect: &op.dialect,
                name: &op.name,
                operands: op.operands.clone(),
                results: op.results.clone(),
                attributes: op.attributes.clone(),
                regions: op.regions.iter().map(Self::to_syntax).collect(),
                location: op.location.clone(),
            });
        }
        syntax::Region { parameters: self.parameters.clone(), ops }
    }
}
