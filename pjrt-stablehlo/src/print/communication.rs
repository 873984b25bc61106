//! The attributes of collectives, and of transfers with the host.

use pjrt_core::Channel;

use crate::ir::{Attribute, Attributes, Collective, CollectiveKind, Groups, HostTransfer, channel_type};

pub(super) fn collective(collective: &Collective) -> Attributes {
    let Collective { kind, channel, use_global_device_ids, ref groups } = *collective;
    let mut attributes = Attributes::default();
    let mut size = |name, size: usize| attributes.push(name, Attribute::Integer(size as i64));
    match kind {
        CollectiveKind::AllGather { dimension } => size("all_gather_dim", dimension),
        CollectiveKind::ReduceScatter { dimension } => size("scatter_dimension", dimension),
        CollectiveKind::AllToAll { split_dimension, concat_dimension, split_count } => {
            size("split_dimension", split_dimension);
            size("concat_dimension", concat_dimension);
            size("split_count", split_count);
        }
        CollectiveKind::Broadcast { has_dynamic_root: true } | CollectiveKind::Reduce { has_dynamic_root: true } => {
            attributes.push("has_dynamic_root", Attribute::Unit);
        }
        _ => {}
    }
    if matches!(kind, CollectiveKind::Send | CollectiveKind::Recv) {
        attributes.push("channel_handle", channel_handle(channel, channel_type::DEVICE_TO_DEVICE));
    } else if channel > 0 {
        attributes.push("channel_handle", channel_handle(channel, channel_type::NONE));
    }
    match groups {
        Groups::Ids(pairs) if kind.has_pairs() => attributes.push("source_target_pairs", id_table(pairs, 2)),
        Groups::Ids(rows) => {
            let longest = rows.iter().map(Vec::len).max().unwrap_or(0);
            attributes.push("replica_groups", id_table(rows, longest));
        }
        Groups::UndefinedMesh(written) => attributes.push("replica_groups", written.clone()),
    }
    if use_global_device_ids {
        attributes.push("use_global_device_ids", Attribute::Unit);
    }
    attributes
}

pub(super) fn host_transfer(transfer: &HostTransfer) -> Attributes {
    let mut attributes = transfer.attributes.clone();
    if let Channel::Id(id) = transfer.channel {
        let direction = if transfer.is_send { channel_type::DEVICE_TO_HOST } else { channel_type::HOST_TO_DEVICE };
        attributes.push("channel_handle", channel_handle(id, direction));
        attributes.push("is_host_transfer", Attribute::Bool(true));
    }
    attributes
}

fn channel_handle(handle: u64, channel_type: i64) -> Attribute {
    let mut fields = Attributes::default();
    fields.push("handle", Attribute::Integer(handle as i64));
    fields.push("type", Attribute::Integer(channel_type));
    Attribute::record("channel_handle", fields)
}

/// Short rows are filled up with -1.
fn id_table(rows: &[Vec<usize>], columns: usize) -> Attribute {
    let filled = |row: &Vec<usize>| (0..columns).map(|i| row.get(i).map_or(-1, |&id| id as i64)).collect::<Vec<_>>();
    let ids =
        if rows.is_empty() { String::new() } else { format!("{:?}", rows.iter().map(filled).collect::<Vec<_>>()) };
    Attribute::Opaque(format!("dense<{ids}> : tensor<{}x{columns}xi64>", rows.len()))
}
