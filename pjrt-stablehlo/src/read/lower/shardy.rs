//! Shardy's ops, and whether a program's shardings are kept.

use pjrt_core::Result;

use super::fields::missing;
use super::{Draft, Lowering};
use crate::ir::{Attribute, Attributes, OpKind, Rules};
use crate::read::{Meshes, syntax};
use crate::sharding::{ManualComputation, ShardingConstraint};

/// Whether the program's shardings can matter. The number of partitions may come from the compile options alone, so
/// that is so wherever a mesh has several devices.
pub(in crate::read) fn is_sharded(program: &syntax::Program) -> bool {
    let has_inline_mesh = |function: &syntax::Function| {
        function.parameter_attributes.iter().chain(&function.result_attributes).any(spell_out_a_mesh)
            || region_spells_out_a_mesh(&function.body)
    };
    if program.rules == Rules::FirstRelease {
        return program.declares_partitions();
    }
    program.declares_partitions()
        || !Meshes::new(&program.meshes).are_single_devices()
        || program.functions.iter().any(has_inline_mesh)
}

fn region_spells_out_a_mesh(region: &syntax::Region) -> bool {
    region.ops.iter().any(|op| {
        op.dialect == "sdy" && spell_out_a_mesh(&op.attributes) || op.regions.iter().any(region_spells_out_a_mesh)
    })
}

/// Whether a sharding has `mesh<["x"=…]>` in place of the name of a mesh.
fn spell_out_a_mesh(attributes: &Attributes) -> bool {
    attributes.0.iter().any(|(_, value)| match value {
        Attribute::Opaque(text) => text.split_whitespace().collect::<String>().contains("<mesh<[\""),
        _ => false,
    })
}

impl Lowering<'_> {
    pub(super) fn shardy(&self, op: &Draft) -> Result<Option<OpKind>> {
        let mut written = Attributes::default();
        let mut attribute = |name| {
            let value = op.attributes.get(name).ok_or_else(|| missing(name))?;
            written.push(name, value.clone());
            Ok::<_, pjrt_core::Error>(value)
        };
        match op.name {
            "sharding_constraint" | "reshard" => {
                let sharding = self.meshes.sharding(attribute("sharding")?)?;
                Ok(Some(OpKind::ShardingConstraint(Box::new(ShardingConstraint { sharding, written }))))
            }
            "manual_computation" => {
                let in_shardings = self.meshes.shardings(attribute("in_shardings")?)?;
                let axes = attribute("manual_axes")?;
                let out_shardings = self.meshes.shardings(attribute("out_shardings")?)?;
                // A token's sharding may name an empty mesh in place of the real one.
                let meshes = in_shardings.iter().chain(&out_shardings).map(|sharding| &sharding.mesh);
                let manual_axes = match meshes.max_by_key(|mesh| mesh.size()) {
                    Some(mesh) => Meshes::manual_axes(mesh, axes)?,
                    None => Vec::new(),
                };
                let manual = ManualComputation { in_shardings, out_shardings, manual_axes, written };
                Ok(Some(OpKind::ManualComputation(Box::new(manual))))
            }
            _ => Ok(None),
        }
    }
}
