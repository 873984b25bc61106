//! JAX's trees of arguments and results, flattened to the path of each leaf.

use pjrt_core::Result;

use super::flatbuffer::{Budget, Table, corrupt};

/// The fields of `PyTreeDef`.
const KIND: usize = 0;
const CHILDREN: usize = 1;
const CHILDREN_NAMES: usize = 2;
const CUSTOM_AUXDATA: usize = 4;

/// The values of `PyTreeDefKind`.
const LEAF: u8 = 0;
const NONE: u8 = 1;
const TUPLE: u8 = 2;
const LIST: u8 = 3;
const DICT: u8 = 4;
const CUSTOM: u8 = 5;

const MAX_DEPTH: usize = 200;

/// The way from a node to one of its children.
#[derive(Clone)]
pub(super) struct Step {
    /// The dictionary key, the field's name or the position.
    pub key: String,
    /// Tells this child from every other node of the tree.
    pub node: usize,
    pub source: KeySource,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum KeySource {
    /// A tuple, list or dictionary.
    Tree,
    /// A custom node whose own data lists one string for each child, as that of a named tuple does.
    CustomData,
    /// A custom node of which only the position is known.
    CustomPosition,
}

/// The steps to each leaf, in order.
pub(super) fn paths(root: Table, budget: &mut Budget) -> Result<Vec<Vec<Step>>> {
    let mut walk = Walk { budget, path: Vec::new(), leaves: Vec::new(), nodes: 0 };
    walk.node(root)?;
    Ok(walk.leaves)
}

struct Walk<'a> {
    budget: &'a mut Budget,
    path: Vec<Step>,
    leaves: Vec<Vec<Step>>,
    nodes: usize,
}

impl Walk<'_> {
    fn node(&mut self, node: Table) -> Result<()> {
        if self.path.len() > MAX_DEPTH {
            return Err(corrupt(format_args!("a tree is over the limit of {MAX_DEPTH} levels")));
        }
        let [kind] = node.scalar(KIND)?;
        let children = node.list(CHILDREN)?;
        let mut field_names = None;
        match kind {
            LEAF => {
                self.path.iter().try_for_each(|step| self.budget.spend(step.key.len()))?;
                self.leaves.push(self.path.clone());
                return Ok(());
            }
            NONE => return Ok(()),
            TUPLE | LIST | DICT => {}
            CUSTOM => {
                let data = node.bytes(CUSTOM_AUXDATA)?;
                self.budget.spend(data.len())?;
                field_names =
                    serde_json::from_slice::<Vec<String>>(data).ok().filter(|names| names.len() == children.len);
            }
            _ => return Err(corrupt(format_args!("a tree has a node of the unknown kind {kind}"))),
        }
        for position in 0..children.len {
            let (key, source) = match (kind, &field_names) {
                (DICT, _) => (node.list(CHILDREN_NAMES)?.text(position)?.to_owned(), KeySource::Tree),
                (CUSTOM, Some(names)) => (names[position].clone(), KeySource::CustomData),
                (CUSTOM, None) => (position.to_string(), KeySource::CustomPosition),
                _ => (position.to_string(), KeySource::Tree),
            };
            self.budget.spend(key.len())?;
            self.nodes += 1;
            self.path.push(Step { key, node: self.nodes, source });
            self.node(children.table(position)?)?;
            self.path.pop();
        }
        Ok(())
    }
}
