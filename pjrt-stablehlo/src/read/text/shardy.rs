//! Shardy's notation for meshes and shardings. Attributes keep it as text, which is read only if it matters.

use std::collections::BTreeSet;
use std::sync::Arc;

use pjrt_core::{Error, Result};
use rustc_hash::FxHashMap;

use super::Cursor;
use crate::fault::{Located, invalid};
use crate::ir::Attribute;
use crate::sharding::{Annotation, Axis, Mesh, check_apart};

/// The meshes of a module.
pub struct Meshes(FxHashMap<String, Result<Arc<Mesh>>>);

impl Meshes {
    /// Takes each mesh's name and its text, from `<` to `>`.
    pub(crate) fn new(declared: &[(String, String)]) -> Self {
        let parsed = |text| read(text, mesh).map(Arc::new);
        Self(declared.iter().map(|(name, text)| (name.clone(), parsed(text))).collect())
    }

    /// Whether the module has none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether each of them is a single device, so that no sharding over them cuts anything.
    pub(crate) fn are_single_devices(&self) -> bool {
        self.0.values().all(|mesh| mesh.as_ref().is_ok_and(|mesh| mesh.size() == 1))
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// The strides of the axes of all of them, in descending order.
    pub fn strides(&self) -> Vec<usize> {
        let strides: BTreeSet<_> = self.0.values().flatten().flat_map(|mesh| mesh.strides()).collect();
        strides.into_iter().rev().collect()
    }

    fn named(&self, name: &str) -> Result<Arc<Mesh>> {
        self.0.get(name).ok_or_else(|| invalid!("there is no mesh @{name}"))?.clone()
    }

    /// Reads a `#sdy.sharding<…>`.
    pub fn sharding(&self, value: &Attribute) -> Result<Annotation> {
        read(after("#sdy.sharding", value)?, |at| self.annotation(at))
    }

    /// `#sdy.sharding_per_value<[…]>`.
    pub(crate) fn shardings(&self, value: &Attribute) -> Result<Vec<Annotation>> {
        read(after("#sdy.sharding_per_value", value)?, |at| {
            at.expect("<")?;
            list(at, "[", "]", |at| self.annotation(at))
        })
    }

    /// `#sdy<manual_axes{…}>`.
    pub(crate) fn manual_axes(mesh: &Mesh, value: &Attribute) -> Result<Vec<Axis>> {
        read(after("#sdy<manual_axes", value)?, |at| axes(at, mesh))
    }

    /// The groups of a `#stablehlo.replica_group_mesh_axes<…>` with these fields.
    pub(crate) fn replica_groups(&self, named_mesh: &Attribute, named_axes: &[Attribute]) -> Result<Vec<Vec<usize>>> {
        let mesh = match named_mesh {
            Attribute::Symbol(name) => self.named(name)?,
            inline => Arc::new(read(after("#stablehlo.mesh", inline)?, stablehlo_mesh)?),
        };
        let axis = |value: &Attribute| match value {
            Attribute::String(name) => mesh.axis(&String::from_utf8_lossy(name), None),
            _ => read(after("#stablehlo.axis_ref", value)?, |at| stablehlo_axis(at, &mesh)),
        };
        mesh.groups(&named_axes.iter().map(axis).filter_map(Result::transpose).collect::<Result<Vec<_>>>()?)
    }

    /// `<@mesh, [{"x", ?}p1, {}], replicated={"y"}, unreduced={"z"}>`.
    fn annotation(&self, at: &mut Cursor) -> Located<Annotation> {
        at.expect("<")?;
        if at.eat_word("unreduced") {
            return Err(at.fault(unreduced_by_another_op()));
        }
        let mesh = match at.eat_word("mesh") {
            true => Arc::new(mesh(at)?),
            false => self.named(&at.symbol()?).map_err(|error| at.fault(error))?,
        };
        at.expect(",")?;
        let (layout, is_open) = list(at, "[", "]", |at| dimension(at, &mesh))?.into_iter().unzip();
        let mut annotation = Annotation { mesh, layout, is_open, ..Annotation::default() };
        while at.eat(",") {
            let is_replicated = at.eat_word("replicated");
            if is_replicated { at.expect("=") } else { at.expect_key("unreduced") }?;
            if !is_replicated && at.at_word() {
                return Err(at.fault(unreduced_by_another_op()));
            }
            let named = axes(at, &annotation.mesh)?;
            *if is_replicated { &mut annotation.replicated } else { &mut annotation.unreduced } = named;
        }
        let used = [annotation.layout.concat(), annotation.unreduced.clone()].concat();
        check_apart(&used).map_err(|error| at.fault(error))?;
        at.expect(">").map(|()| annotation)
    }
}

fn unreduced_by_another_op() -> Error {
    Error::unimplemented("unreduced axes of anything but a sum are not supported")
}

fn after<'a>(prefix: &str, value: &'a Attribute) -> Result<&'a str> {
    let text = if let Attribute::Opaque(text) = value { text.strip_prefix(prefix) } else { None };
    text.ok_or_else(|| invalid!("expected `{prefix}...`, but found `{value}`"))
}

fn read<T>(text: &str, parse: impl FnOnce(&mut Cursor) -> Located<T>) -> Result<T> {
    parse(&mut Cursor::new(text)).map_err(|fault| fault.error.context(format_args!("in `{text:.200}`")))
}

fn list<T>(
    at: &mut Cursor,
    open: &str,
    close: &str,
    mut item: impl FnMut(&mut Cursor) -> Located<T>,
) -> Located<Vec<T>> {
    at.expect(open)?;
    let mut items = Vec::new();
    while !at.eat(close) {
        if !items.is_empty() {
            at.expect(",")?;
        }
        items.push(item(at)?);
    }
    Ok(items)
}

fn name(at: &mut Cursor) -> Located<String> {
    at.string().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

/// `<["x"=2, "y"=4], device_ids=[…]>`.
fn mesh(at: &mut Cursor) -> Located<Mesh> {
    at.expect("<")?;
    let axes = list(at, "[", "]", |at| Ok((name(at)?, at.expect("=").and_then(|()| at.size())?)))?;
    let has_ids = at.eat(",") && at.expect_key("device_ids").map(|()| true)?;
    let ids = if has_ids { list(at, "[", "]", |at| at.size())? } else { Vec::new() };
    at.expect(">")?;
    Mesh::new(axes, ids).map_err(|error| at.fault(error))
}

/// `(1)2`.
fn part(at: &mut Cursor) -> Located<(usize, usize)> {
    at.expect("(")?;
    let slower = at.size()?;
    at.expect(")")?;
    Ok((slower, at.size()?))
}

/// `"x"` or `"x":(1)2`.
fn axis(at: &mut Cursor, mesh: &Mesh) -> Located<Option<Axis>> {
    let name = name(at)?;
    let part = if at.eat(":") { Some(part(at)?) } else { None };
    mesh.axis(&name, part).map_err(|error| at.fault(error))
}

fn axes(at: &mut Cursor, mesh: &Mesh) -> Located<Vec<Axis>> {
    Ok(list(at, "{", "}", |at| axis(at, mesh))?.into_iter().flatten().collect())
}

/// The axes, and whether more may follow. A priority only orders propagation, and is dropped.
fn dimension(at: &mut Cursor, mesh: &Mesh) -> Located<(Vec<Axis>, bool)> {
    let mut is_open = false;
    let axes = list(at, "{", "}", |at| {
        is_open = at.eat("?");
        if is_open { Ok(None) } else { axis(at, mesh) }
    })?;
    if at.eat("p") {
        at.size()?;
    }
    Ok((axes.into_iter().flatten().collect(), is_open))
}

/// `<axes = [<name = "x", size = 2>], device_ids = dense<[…]> : …>`, where an axis may have its dialect before it.
fn stablehlo_mesh(at: &mut Cursor) -> Located<Mesh> {
    at.expect("<")?;
    at.expect_key("axes")?;
    let axes = list(at, "[", "]", |at| {
        at.eat("#stablehlo.mesh_axis");
        at.expect("<").and_then(|()| at.expect_key("name"))?;
        let name = name(at)?;
        at.expect(",").and_then(|()| at.expect_key("size"))?;
        let size = at.size()?;
        at.expect(">").map(|()| (name, size))
    })?;
    let mut ids = Vec::new();
    if at.eat(",") {
        at.expect_key("device_ids").and_then(|()| at.expect("dense<"))?;
        ids = if at.peek() == b'[' { list(at, "[", "]", |at| at.size())? } else { vec![at.size()?] };
    }
    Mesh::new(axes, ids).map_err(|error| at.fault(error))
}

/// `<name = "x", sub_axis_info = (1)2>`.
fn stablehlo_axis(at: &mut Cursor, mesh: &Mesh) -> Located<Option<Axis>> {
    at.expect("<").and_then(|()| at.expect_key("name"))?;
    let name = name(at)?;
    let part = if at.eat(",") { Some(at.expect_key("sub_axis_info").and_then(|()| part(at))?) } else { None };
    mesh.axis(&name, part).map_err(|error| at.fault(error))
}
