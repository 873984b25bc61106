//! Collectives, and transfers with the host.

use pjrt_core::{Channel, Result};

use super::fields::{Fields, missing};
use super::open_attributes::without_shardings;
use super::{Draft, Lowering};
use crate::fault::{ensure, invalid};
use crate::ir::{Attribute, Collective, CollectiveKind, Groups, HostTransfer, Literal, MAX_DEVICES, OpKind};
use crate::read::dense;

impl Lowering<'_> {
    pub(super) fn communication(&self, op: &Draft) -> Result<Option<OpKind>> {
        let fields = Fields(&op.attributes);
        let kind = match op.name {
            "infeed" | "outfeed" => return Ok(Some(host_transfer(op, Channel::Feed))),
            "send" | "recv" if fields.flag("is_host_transfer")? => {
                let id = channel_handle(fields)?.and_then(|handle| u64::try_from(handle).ok());
                let id = id.ok_or_else(|| invalid!("expected a `channel_handle` that is not negative"))?;
                return Ok(Some(host_transfer(op, Channel::Id(id))));
            }
            "send" => CollectiveKind::Send,
            "recv" => CollectiveKind::Recv,
            "all_gather" => CollectiveKind::AllGather { dimension: fields.size("all_gather_dim")? },
            "all_reduce" => CollectiveKind::AllReduce,
            "reduce_scatter" => CollectiveKind::ReduceScatter { dimension: fields.size("scatter_dimension")? },
            "all_to_all" => CollectiveKind::AllToAll {
                split_dimension: fields.size("split_dimension")?,
                concat_dimension: fields.size("concat_dimension")?,
                split_count: fields.size("split_count")?,
            },
            "collective_broadcast" => CollectiveKind::Broadcast { has_dynamic_root: fields.flag("has_dynamic_root")? },
            "collective_reduce" => CollectiveKind::Reduce { has_dynamic_root: fields.flag("has_dynamic_root")? },
            "collective_permute" => CollectiveKind::Permute,
            _ => return Ok(None),
        };
        self.collective(kind, fields).map(Some)
    }

    pub(super) fn collective(&self, kind: CollectiveKind, fields: Fields) -> Result<OpKind> {
        // The specification treats a negative channel as none.
        let channel = channel_handle(fields)?.and_then(|handle| u64::try_from(handle).ok()).unwrap_or(0);
        let use_global_device_ids = fields.flag("use_global_device_ids")?;
        let groups = if kind.has_pairs() { pairs(fields)? } else { self.replica_groups(kind, fields)? };
        Ok(OpKind::Collective(Box::new(Collective { kind, channel, use_global_device_ids, groups })))
    }

    fn replica_groups(&self, kind: CollectiveKind, fields: Fields) -> Result<Groups> {
        const NAME: &str = "replica_groups";
        if let Some(written @ Attribute::Record { .. }) = fields.0.get(NAME) {
            let record = fields.record(NAME, "replica_group_mesh_axes", &["mesh", "axes"])?;
            if let Some(mesh) = written.replica_mesh().filter(|mesh| !self.meshes.has(mesh)) {
                ensure!(self.declared.contains(mesh), "the replica groups name @{mesh}, but there is no such mesh");
                return Ok(Groups::UndefinedMesh(written.clone()));
            }
            let mesh = record.0.get("mesh").ok_or_else(|| missing("mesh"))?;
            return self.meshes.replica_groups(mesh, record.items("axes")?).map(Groups::Ids);
        }
        let mut rows = table(NAME, &fields.literal(NAME)?)?;
        if kind.allows_ragged_groups() {
            for row in &mut rows {
                row.retain(|&id| id != -1);
            }
            rows.retain(|row| !row.is_empty());
        }
        ids(NAME, &rows)
    }
}

fn host_transfer(op: &Draft, channel: Channel) -> OpKind {
    let mut attributes = without_shardings(op.attributes.clone());
    attributes.0.retain(|(name, _)| name.contains('.'));
    let is_send = matches!(op.name, "send" | "outfeed");
    OpKind::HostTransfer(Box::new(HostTransfer { is_send, channel, attributes }))
}

fn channel_handle(fields: Fields) -> Result<Option<i64>> {
    if fields.0.get("channel_handle").is_none() {
        return Ok(None);
    }
    fields.record("channel_handle", "channel_handle", &["handle", "type"])?.optional_integer("handle")
}

fn pairs(fields: Fields) -> Result<Groups> {
    const NAME: &str = "source_target_pairs";
    match fields.optional_literal(NAME)? {
        Some(literal) => ids(NAME, &table(NAME, literal)?),
        None => Ok(Groups::Ids(Vec::new())),
    }
}

/// The rows of a table of ids, as they are written.
fn table(name: &str, literal: &Literal) -> Result<Vec<Vec<i64>>> {
    let shape = literal.shape();
    // This is how bytecode says that there is no table.
    if shape.element_count() == 0 && name == "source_target_pairs" {
        return Ok(Vec::new());
    }
    let ids = dense::integers(literal, 2 * MAX_DEVICES).filter(|_| shape.rank() == 2 && shape.element().is_integer());
    let ids = ids.ok_or_else(|| invalid!("`{name}` must be a matrix of ids of at most {MAX_DEVICES} devices"))?;
    Ok(ids.chunks(shape.dims()[1].max(1)).map(<[i64]>::to_vec).collect())
}

fn ids(name: &str, rows: &[Vec<i64>]) -> Result<Groups> {
    let id = |&id: &i64| usize::try_from(id).map_err(|_| invalid!("`{name}` has the negative id {id}"));
    rows.iter().map(|row| row.iter().map(id).collect()).collect::<Result<_>>().map(Groups::Ids)
}
