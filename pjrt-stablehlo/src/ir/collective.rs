//! The ops between devices, and who takes part with whom.
//!
//! A device is named by its *rank*, `replica * partitions + partition`.

use pjrt_core::{Error, Result};

use super::Attribute;
use crate::fault::{ensure, invalid};

/// The most devices that a launch may have.
pub const MAX_DEVICES: usize = 1 << 16;

/// The devices of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Grid {
    pub replicas: usize,
    pub partitions: usize,
}

impl Grid {
    /// The number of devices.
    pub fn size(self) -> usize {
        self.replicas.saturating_mul(self.partitions)
    }

    /// Refuses a grid that is too large to list.
    pub fn check(self) -> Result<()> {
        let Self { replicas, partitions } = self;
        ensure!(
            (1..=MAX_DEVICES).contains(&self.size()),
            "{replicas} replicas of {partitions} partitions are not between 1 and {MAX_DEVICES} devices"
        );
        Ok(())
    }
}

/// Which op it is, with the attributes that only it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum CollectiveKind {
    AllGather { dimension: usize },
    AllReduce,
    ReduceScatter { dimension: usize },
    AllToAll { split_dimension: usize, concat_dimension: usize, split_count: usize },
    Broadcast { has_dynamic_root: bool },
    Reduce { has_dynamic_root: bool },
    Permute,
    Send,
    Recv,
}

/// What the ids of an op count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mode {
    CrossReplica,
    CrossPartition,
    CrossReplicaAndPartition,
    FlattenedIds,
}

/// An op between devices.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Collective {
    /// Which op it is.
    pub kind: CollectiveKind,
    /// Its channel, or 0.
    pub channel: u64,
    /// Whether its ids are ranks.
    pub use_global_device_ids: bool,
    /// Its `replica_groups` or `source_target_pairs`.
    pub groups: Groups,
}

/// Who takes part in a collective.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Groups {
    /// The ids of each group, or each pair of a source and its target. No groups stand for one group of all.
    Ids(Vec<Vec<usize>>),
    /// Axes of a mesh that is declared but not defined, as they were written. Only one device can run that.
    UndefinedMesh(Attribute),
}

impl Collective {
    /// An op whose ids count replicas on channel 0, and otherwise what the specification says for its kind.
    pub fn new(kind: CollectiveKind, channel: u64, ids: Vec<Vec<usize>>) -> Self {
        Self { kind, channel, use_global_device_ids: false, groups: Groups::Ids(ids) }
    }

    fn mode(&self) -> Mode {
        use CollectiveKind::{AllToAll, Broadcast, Permute, Recv, Send};
        match self.kind {
            _ if self.channel == 0 => Mode::CrossReplica,
            AllToAll { .. } | Broadcast { .. } | Permute | Send | Recv => Mode::CrossPartition,
            _ if self.use_global_device_ids => Mode::FlattenedIds,
            _ => Mode::CrossReplicaAndPartition,
        }
    }

    /// The process groups as ranks. For an op with `source_target_pairs`, each is a source and its target.
    pub fn process_groups(&self, grid: Grid) -> Result<Vec<Vec<usize>>> {
        grid.check()?;
        let Grid { replicas, partitions } = grid;
        let (count, counted) = match self.mode() {
            Mode::CrossReplica | Mode::CrossReplicaAndPartition => (replicas, "replicas"),
            Mode::CrossPartition => (partitions, "partitions"),
            Mode::FlattenedIds => (grid.size(), "devices"),
        };
        let everybody = [(0..count).collect()];
        let rows = match &self.groups {
            Groups::Ids(rows) if self.kind.has_pairs() || !rows.is_empty() => &rows[..],
            Groups::UndefinedMesh(_) if count > 1 => {
                return Err(Error::unimplemented("the mesh of its replica groups has no definition"));
            }
            _ => &everybody,
        };
        if let Some(id) = rows.iter().flatten().find(|&&id| id >= count) {
            return Err(invalid!("it names the id {id}, but the launch has {count} {counted}"));
        }
        let named = rows.iter().flatten().count();
        ensure!(
            named == count
                || self.kind.has_pairs()
                || matches!(self.kind, CollectiveKind::Broadcast { .. } | CollectiveKind::Reduce { .. }),
            "`replica_groups` name {named} of the launch's {count} {counted}"
        );
        let mut groups = Vec::new();
        for row in rows {
            let in_partition = |partition| row.iter().map(move |replica| replica * partitions + partition);
            let in_replica = |replica| row.iter().map(|partition| replica * partitions + partition).collect();
            match self.mode() {
                Mode::CrossReplica => groups.extend((0..partitions).map(|partition| in_partition(partition).collect())),
                Mode::CrossPartition => groups.extend((0..replicas).map(in_replica)),
                Mode::CrossReplicaAndPartition => groups.push((0..partitions).flat_map(in_partition).collect()),
                Mode::FlattenedIds => groups.push(row.clone()),
            }
        }
        Ok(groups)
    }
}

impl CollectiveKind {
    /// The op's name with its dialect.
    pub fn name(self) -> &'static str {
        match self {
            Self::AllGather { .. } => "stablehlo.all_gather",
            Self::AllReduce => "stablehlo.all_reduce",
            Self::ReduceScatter { .. } => "stablehlo.reduce_scatter",
            Self::AllToAll { .. } => "stablehlo.all_to_all",
            Self::Broadcast { .. } => "stablehlo.collective_broadcast",
            Self::Reduce { .. } => "stablehlo.collective_reduce",
            Self::Permute => "stablehlo.collective_permute",
            Self::Send => "stablehlo.send",
            Self::Recv => "stablehlo.recv",
        }
    }

    /// Whether it has `source_target_pairs`, and not `replica_groups`.
    pub(crate) fn has_pairs(self) -> bool {
        matches!(self, Self::Permute | Self::Send | Self::Recv)
    }

    /// Only groups whose result is shaped like their operand can differ in size.
    pub(crate) fn allows_ragged_groups(self) -> bool {
        matches!(self, Self::AllReduce | Self::Reduce { .. })
    }
}
