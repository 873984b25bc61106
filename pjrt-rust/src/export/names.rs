//! Naming the leaves of a signature.
//!
//! An export's trees have no names for positional arguments, and often none for the children of custom nodes. The module
//! has both, but only for the leaves that it takes. So each source fills the other's gaps.

use std::collections::HashMap;

use pjrt_stablehlo::Port;
use pjrt_stablehlo::ir::Attribute;

use super::jax::Array;
use super::key_path;
use super::tree::{KeySource, Step};
use crate::{Dim, Leaf};

/// The root of the tree of arguments is the pair of the positional and the keyword arguments.
const STEPS_TO_ARGUMENT: usize = 2;
const KEYWORD_ARGUMENTS: &str = "1";

/// What the module says of the nodes of one tree.
#[derive(Default)]
struct Written {
    /// The key that leads to a node.
    keys: HashMap<usize, String>,
    /// The name of a node that is an argument.
    arguments: HashMap<usize, String>,
}

impl Written {
    /// Learns from a leaf's name, whose last keys are the `steps` inside its `argument`.
    fn learn(&mut self, name: &str, argument: Option<&Step>, steps: &[Step]) {
        let Some(keys) = key_path::parse(name).filter(|keys| keys.len() > steps.len()) else { return };
        let (outer, inner) = keys.split_at(keys.len() - steps.len());
        if steps.iter().zip(inner).any(|(step, key)| step.source == KeySource::Tree && step.key != *key) {
            return;
        }
        self.keys.extend(steps.iter().map(|step| step.node).zip(inner.iter().cloned()));
        if let Some(argument) = argument.filter(|_| !outer[0].is_empty()) {
            self.arguments.insert(argument.node, outer.join("."));
        }
    }

    fn leaf(&self, array: &Array, steps: &[Step]) -> Leaf {
        let mut keys = Vec::with_capacity(steps.len());
        let mut named_prefix = None;
        for step in steps {
            let written = self.keys.get(&step.node);
            if written.is_none() && step.source == KeySource::CustomPosition && named_prefix.is_none() {
                named_prefix = Some(keys.iter().map(|key| format!("{key}.")).collect());
            }
            keys.push(written.unwrap_or(&step.key).as_str());
        }
        let path = keys.join(".");
        let dims = Some(array.dims.clone());
        Leaf { name: path.clone(), path, argument: 0, element: array.element, dims, is_used: true, named_prefix }
    }
}

/// `names` has the module's name for each array. Each path has at least the steps to its argument.
pub(super) fn parameters(arrays: &[Array], names: &[Option<&str>]) -> Option<Vec<Leaf>> {
    let mut written = Written::default();
    for (array, name) in arrays.iter().zip(names) {
        let (outer, steps) = array.path.split_at_checked(STEPS_TO_ARGUMENT)?;
        written.learn(name.unwrap_or_default(), outer.last(), steps);
    }
    let mut leaves: Vec<Leaf> = Vec::with_capacity(arrays.len());
    let mut last_node = None;
    for array in arrays {
        let [kind, argument, steps @ ..] = &array.path[..] else { return None };
        let argument_name = match written.arguments.get(&argument.node) {
            _ if kind.key == KEYWORD_ARGUMENTS => argument.key.clone(),
            Some(name) => name.clone(),
            None => format!("arg{}", argument.key),
        };
        let is_next = last_node.replace(argument.node) != Some(argument.node);
        let position = leaves.last().map_or(0, |last| last.argument + usize::from(is_next));
        let mut leaf = written.leaf(array, steps);
        if steps.is_empty() && kind.key != KEYWORD_ARGUMENTS && !written.arguments.contains_key(&argument.node) {
            leaf.named_prefix = Some(String::new());
        }
        leaves.push(Leaf { name: join(&argument_name, &leaf.path), argument: position, ..leaf });
    }
    Some(leaves)
}

pub(super) fn results(arrays: &[Array], ports: &[Port]) -> Vec<Leaf> {
    let mut written = Written::default();
    for (array, port) in arrays.iter().zip(ports) {
        written.learn(result_info(port).unwrap_or_default(), None, &array.path);
    }
    arrays.iter().map(|array| as_result(written.leaf(array, &array.path))).collect()
}

/// The parameters of a module that came without its trees.
pub(super) fn plain_parameters(ports: &[Port], names: &[Option<&str>]) -> Vec<Leaf> {
    let mut leaves: Vec<Leaf> = Vec::with_capacity(ports.len());
    let mut last_argument = None;
    for (position, (port, name)) in ports.iter().zip(names).enumerate() {
        let keys = name.and_then(key_path::parse).filter(|keys| !keys[0].is_empty());
        let keys = keys.unwrap_or_else(|| vec![format!("arg{position}")]);
        let is_next = last_argument.replace(keys[0].clone()).as_ref() != Some(&keys[0]);
        let argument = leaves.last().map_or(0, |last| last.argument + usize::from(is_next));
        leaves.push(Leaf { name: keys.join("."), argument, ..plain_leaf(port, keys[1..].join(".")) });
    }
    leaves
}

pub(super) fn plain_results(ports: &[Port]) -> Vec<Leaf> {
    let leaf = |(position, port): (usize, &Port)| {
        let written = result_info(port).and_then(key_path::parse).map(|keys| keys[1..].join("."));
        let by_position = || if ports.len() == 1 { String::new() } else { position.to_string() };
        as_result(plain_leaf(port, written.unwrap_or_else(by_position)))
    };
    ports.iter().enumerate().map(leaf).collect()
}

fn plain_leaf(port: &Port, path: String) -> Leaf {
    let dim = |size: &Option<usize>| size.map_or_else(|| Dim::Symbolic("?".to_owned()), Dim::Fixed);
    let dims = port.pattern.dims().map(|dims| dims.iter().map(dim).collect());
    let element = port.pattern.element();
    Leaf { name: path.clone(), path, argument: 0, element, dims, is_used: true, named_prefix: None }
}

fn as_result(leaf: Leaf) -> Leaf {
    if leaf.path.is_empty() { Leaf { name: "result".to_owned(), ..leaf } } else { leaf }
}

fn result_info(port: &Port) -> Option<&str> {
    let Some(Attribute::String(name)) = port.attributes.get("jax.result_info") else { return None };
    str::from_utf8(name).ok()
}

fn join(argument: &str, path: &str) -> String {
    if path.is_empty() { argument.to_owned() } else { format!("{argument}.{path}") }
}
