//! What the ops between devices mean: their attributes, and who takes part with whom.
//!
//! A device is named by its *rank*, `replica * partitions + partition`.

use pjrt_core::{ElementType, Error, Result, Shape};

use crate::fault::{ensure, invalid};
use crate::ir::{Attribute, Attributes, Literal};
use crate::read::Fields;
use crate::read::dense;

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
pub enum Kind {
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
#[derive(Clone, Debug)]
pub struct Collective {
    /// Which op it is.
    pub kind: Kind,
    /// Its channel, or 0.
    pub channel: u64,
    mode: Mode,
    /// The rows of `replica_groups` or `source_target_pairs`, unless they are axes of a mesh that is not defined.
    rows: Option<Vec<Vec<usize>>>,
}

impl Collective {
    /// Reads an [`Other`](crate::ir::OpKind::Other) op, if it is one of these, and checks what needs no operand or grid.
    pub fn of(name: &str, attributes: &Attributes) -> Result<Option<Self>> {
        let fields = Fields(attributes);
        let kind = match name.strip_prefix("stablehlo.").unwrap_or_default() {
            "all_gather" => Kind::AllGather { dimension: fields.size("all_gather_dim")? },
            "all_reduce" => Kind::AllReduce,
            "reduce_scatter" => Kind::ReduceScatter { dimension: fields.size("scatter_dimension")? },
            "all_to_all" => Kind::AllToAll {
                split_dimension: fields.size("split_dimension")?,
                concat_dimension: fields.size("concat_dimension")?,
                split_count: fields.size("split_count")?,
            },
            "collective_broadcast" => Kind::Broadcast { has_dynamic_root: fields.flag("has_dynamic_root")? },
            "collective_reduce" => Kind::Reduce { has_dynamic_root: fields.flag("has_dynamic_root")? },
            "collective_permute" => Kind::Permute,
            "send" if !fields.flag("is_host_transfer")? => Kind::Send,
            "recv" if !fields.flag("is_host_transfer")? => Kind::Recv,
            _ => return Ok(None),
        };
        let channel = match attributes.get("channel_handle") {
            Some(_) => {
                fields.record("channel_handle", "channel_handle", &["handle", "type"])?.optional_integer("handle")?
            }
            None => None,
        };
        let channel = channel.and_then(|handle| u64::try_from(handle).ok()).unwrap_or(0);
        let counts_globally = fields.flag("use_global_device_ids")?;
        ensure!(channel > 0 || !counts_globally, "`use_global_device_ids` needs a positive channel");
        let mode = match kind {
            _ if channel == 0 => Mode::CrossReplica,
            Kind::AllToAll { .. } | Kind::Broadcast { .. } | Kind::Permute | Kind::Send | Kind::Recv => {
                Mode::CrossPartition
            }
            _ if counts_globally => Mode::FlattenedIds,
            _ => Mode::CrossReplicaAndPartition,
        };
        let rows = if kind.has_pairs() { Some(pairs(fields)?) } else { groups(fields, kind)? };
        Ok(Some(Self { kind, channel, mode, rows }))
    }

    /// The number of ids in each row, if there are rows.
    pub(crate) fn row_length(&self) -> Option<usize> {
        self.rows.as_ref()?.first().map(Vec::len)
    }

    /// The process groups as ranks. For an op with `source_target_pairs`, each is a source and its target.
    pub fn process_groups(&self, grid: Grid) -> Result<Vec<Vec<usize>>> {
        grid.check()?;
        let Grid { replicas, partitions } = grid;
        let (count, counted) = match self.mode {
            Mode::CrossReplica | Mode::CrossReplicaAndPartition => (replicas, "replicas"),
            Mode::CrossPartition => (partitions, "partitions"),
            Mode::FlattenedIds => (grid.size(), "devices"),
        };
        let everybody = [(0..count).collect()];
        let rows = match &self.rows {
            Some(rows) if self.kind.has_pairs() || !rows.is_empty() => &rows[..],
            None if count > 1 => return Err(Error::unimplemented("the mesh of its replica groups has no definition")),
            _ => &everybody,
        };
        if let Some(id) = rows.iter().flatten().find(|&&id| id >= count) {
            return Err(invalid!("it names the id {id}, but the launch has {count} {counted}"));
        }
        let named = rows.iter().flatten().count();
        ensure!(
            named == count
                || self.kind.has_pairs()
                || matches!(self.kind, Kind::Broadcast { .. } | Kind::Reduce { .. }),
            "`replica_groups` name {named} of the launch's {count} {counted}"
        );
        let mut groups = Vec::new();
        for row in rows {
            let in_partition = |partition| row.iter().map(move |replica| replica * partitions + partition);
            let in_replica = |replica| row.iter().map(|partition| replica * partitions + partition).collect();
            match self.mode {
                Mode::CrossReplica => groups.extend((0..partitions).map(|partition| in_partition(partition).collect())),
                Mode::CrossPartition => groups.extend((0..replicas).map(in_replica)),
                Mode::CrossReplicaAndPartition => groups.push((0..partitions).flat_map(in_partition).collect()),
                Mode::FlattenedIds => groups.push(row.clone()),
            }
        }
        Ok(groups)
    }
}

impl Kind {
    fn has_pairs(self) -> bool {
        matches!(self, Self::Permute | Self::Send | Self::Recv)
    }
}

/// The attribute that lists these rows of ids, which have one length.
pub(crate) fn id_table(rows: &[Vec<usize>]) -> Result<Attribute> {
    let shape = Shape::new(ElementType::S64, [rows.len(), rows.first().map_or(0, Vec::len)])?;
    let bytes = rows.iter().flatten().flat_map(|&id| (id as i64).to_le_bytes()).collect();
    dense::from_elements(&shape, bytes).map(Attribute::Dense)
}

/// The rows of a table of ids, as they are written.
fn table(name: &str, literal: &Literal) -> Result<Vec<Vec<i64>>> {
    let shape = literal.shape();
    let ids = dense::integers(literal, 2 * MAX_DEVICES).filter(|_| shape.rank() == 2 && shape.element().is_integer());
    let ids = ids.ok_or_else(|| invalid!("`{name}` must be a matrix of ids of at most {MAX_DEVICES} devices"))?;
    Ok(ids.chunks(shape.dims()[1].max(1)).map(<[i64]>::to_vec).collect())
}

fn ids(name: &str, row: &[i64]) -> Result<Vec<usize>> {
    row.iter().map(|&id| usize::try_from(id).map_err(|_| invalid!("`{name}` has the negative id {id}"))).collect()
}

fn check_distinct(what: &str, ids: impl Iterator<Item = usize>) -> Result<()> {
    let mut ids: Vec<usize> = ids.collect();
    ids.sort_unstable();
    ids.windows(2).find(|pair| pair[0] == pair[1]).map_or(Ok(()), |pair| Err(invalid!("{what} {} twice", pair[0])))
}

fn groups(fields: Fields, kind: Kind) -> Result<Option<Vec<Vec<usize>>>> {
    const NAME: &str = "replica_groups";
    if matches!(fields.0.get(NAME), Some(Attribute::Record { name, .. }) if name == "replica_group_mesh_axes") {
        return Ok(None);
    }
    let mut rows = table(NAME, &fields.literal(NAME)?)?;
    // Only groups whose result is like their operand can differ in size. The short ones are filled up with -1.
    if matches!(kind, Kind::AllReduce | Kind::Reduce { .. }) {
        rows.iter_mut().for_each(|row| row.retain(|&id| id != -1));
        rows.retain(|row| !row.is_empty());
    }
    let rows = rows.iter().map(|row| ids(NAME, row)).collect::<Result<Vec<_>>>()?;
    check_distinct("`replica_groups` name the id", rows.iter().flatten().copied()).map(|()| Some(rows))
}

fn pairs(fields: Fields) -> Result<Vec<Vec<usize>>> {
    const NAME: &str = "source_target_pairs";
    let rows = fields.optional_literal(NAME)?.map(|literal| table(NAME, literal)).transpose()?.unwrap_or_default();
    ensure!(rows.iter().all(|row| row.len() == 2), "`{NAME}` must have two columns");
    let rows = rows.iter().map(|row| ids(NAME, row)).collect::<Result<Vec<_>>>()?;
    check_distinct("`source_target_pairs` name the source", rows.iter().map(|row| row[0]))?;
    check_distinct("`source_target_pairs` name the target", rows.iter().map(|row| row[1])).map(|()| rows)
}
