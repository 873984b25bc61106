//! Matching weights with an export's leaves, by name alone.

use std::cmp::Reverse;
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
    let surplus = claim_for_nameless(leaves, weights, &unmatched, &mut bound_arguments);
    let is_bound = |leaf: &&Leaf| bound_arguments.contains(&leaf.argument);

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

/// Gives the `unmatched` names that are surplus.
///
/// JAX writes no name for an unused leaf that is a whole positional argument or a field of a registered class. Each such
/// leaf accounts for one weight of its shape, which is never read.
fn claim_for_nameless<'a>(
    leaves: &[Leaf],
    weights: &Weights,
    unmatched: &[&'a str],
    bound_arguments: &mut BTreeSet<usize>,
) -> Vec<&'a str> {
    let used_arguments: BTreeSet<usize> = leaves.iter().filter(|leaf| leaf.is_used).map(|leaf| leaf.argument).collect();
    let mut nameless: Vec<&Leaf> = leaves.iter().filter(|leaf| !leaf.is_used && leaf.named_prefix.is_some()).collect();
    nameless.retain(|leaf| !weights.contains(leaf.weight_name()));
    // A leaf with a longer prefix has fewer names to choose from.
    nameless.sort_by_key(|leaf| Reverse(leaf.named_prefix.as_ref().map(String::len)));

    let mut surplus = unmatched.to_vec();
    // The shape of a member of a .npz file has to be read from it.
    let mut shapes = HashMap::new();
    // Once an argument is known to come from the weights, its unused leaves may have any type, as named ones may.
    for needs_same_type in [true, false] {
        nameless.retain(|leaf| {
            let is_wholly_unused = !used_arguments.contains(&leaf.argument);
            let may_claim = bound_arguments.contains(&leaf.argument) || (needs_same_type && is_wholly_unused);
            let Some(expected) = leaf.fixed_shape().filter(|_| may_claim) else { return true };
            let fits = |&name: &&'a str| {
                if !could_be_named(leaf, name) {
                    return false;
                }
                let shape = shapes.entry((name, leaf.element)).or_insert_with(|| weights.shape(name, leaf.element));
                let Ok(shape) = shape else { return false };
                if needs_same_type { *shape == expected } else { shape.dims() == expected.dims() }
            };
            let Some(position) = surplus.iter().position(fits) else { return true };
            surplus.remove(position);
            bound_arguments.insert(leaf.argument);
            false
        });
    }
    surplus
}

/// The name of a whole argument has no dots.
fn could_be_named(leaf: &Leaf, name: &str) -> bool {
    let has_prefix = leaf.named_prefix.as_ref().is_some_and(|prefix| name.starts_with(prefix));
    has_prefix && !(leaf.path.is_empty() && name.contains('.'))
}

/// Tells of the rest, after a message about the first of `count` weights.
fn others(count: usize) -> String {
    if count > 1 { format!(" (like {} more)", count - 1) } else { String::new() }
}
