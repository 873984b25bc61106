//! Matching weights with an export's leaves, by name alone.

use std::collections::{BTreeSet, HashMap};

use pjrt_core::{Result, Shape};

use crate::{Leaf, Weights, suggest};

/// Where each of an export's parameters comes from.
pub(super) struct Binding {
    /// For each leaf, the shape of its weight if it needs one.
    pub weight_shapes: Vec<Option<Shape>>,
    /// The positions of the leaves that each call supplies.
    pub inputs: Vec<usize>,
}

/// Checks every name and shape. No array is read yet.
pub(super) fn bind(leaves: &[Leaf], weights: &Weights) -> Result<Binding> {
    let mut by_name: HashMap<&str, Vec<&Leaf>> = HashMap::new();
    for leaf in leaves {
        by_name.entry(leaf.weight_name()).or_default().push(leaf);
    }
    let mut bound_arguments = BTreeSet::new();
    let mut unmatched = Vec::new();
    for name in weights.names() {
        match by_name.get(name).map(Vec::as_slice) {
            None | Some([]) => unmatched.push(name),
            Some([leaf]) => _ = bound_arguments.insert(leaf.argument),
            Some([first, second, ..]) => {
                return Err(weights.error(format!(
                    "the weight `{name}` fits both `{}` and `{}`: export the function with leaves whose names differ",
                    first.name, second.name
                )));
            }
        }
    }
    let is_bound = |leaf: &&Leaf| bound_arguments.contains(&leaf.argument);

    // An unused leaf of a custom node has left no name in the export, so any name in that node may be its own.
    let nameless = leaves.iter().filter(is_bound).filter(|leaf| !leaf.is_used);
    let open_prefixes: BTreeSet<&str> = nameless.filter_map(|leaf| leaf.named_prefix.as_deref()).collect();
    let mut surplus = unmatched.clone();
    surplus.retain(|name| !open_prefixes.iter().any(|prefix| name.starts_with(prefix)));

    let needed = leaves.iter().filter(is_bound).filter(|leaf| leaf.is_used);
    let missing: Vec<&str> = needed.map(Leaf::weight_name).filter(|name| !weights.contains(name)).collect();
    if let Some(name) = missing.first() {
        let mut message = format!("the weight `{name}` is missing{}", others(missing.len()));
        if unmatched.is_empty() {
            message += &suggest::hint(name, "that exists", weights.names());
        } else {
            message += &suggest::hint(name, "that exists and fits no parameter", unmatched);
        }
        return Err(weights.error(message));
    }
    if let Some(name) = surplus.first() {
        let hint = suggest::hint(name, "in the export", leaves.iter().map(Leaf::weight_name));
        return Err(weights.error(format!("the weight `{name}` fits no parameter{}{hint}", others(surplus.len()))));
    }

    let mut binding = Binding { weight_shapes: vec![None; leaves.len()], inputs: Vec::new() };
    for (position, leaf) in leaves.iter().enumerate() {
        if !is_bound(&leaf) {
            binding.inputs.push(position);
        } else if leaf.is_used {
            let shape = weights.shape(leaf.weight_name(), leaf.element)?;
            leaf.check(&shape).map_err(|error| weights.about(leaf.weight_name(), error))?;
            binding.weight_shapes[position] = Some(shape);
        }
    }
    Ok(binding)
}

/// Tells of the rest, after a message about the first of `count` weights.
fn others(count: usize) -> String {
    if count > 1 { format!(" (like {} more)", count - 1) } else { String::new() }
}
