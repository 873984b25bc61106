//! Which devices an executable runs on.

use crate::backend::ProgramInfo;
use crate::{CompileOptions, Device, DeviceAssignment, Error, Platform, Result};

/// Reconciles the options with what the program declares. `None` is a portable executable.
pub fn assign(platform: &Platform, options: &CompileOptions, info: &ProgramInfo) -> Result<Option<DeviceAssignment>> {
    let given = options.device_assignment.as_ref();
    let replicas = agree("replicas", info.replicas, options.replicas, given.map(DeviceAssignment::replicas))?;
    let partitions = agree("partitions", info.partitions, options.partitions, given.map(DeviceAssignment::partitions))?;
    match given {
        _ if options.portable && (given.is_some() || (replicas, partitions) != (1, 1)) => Err(Error::invalid_argument(
            "a portable executable has one replica, one partition and no device assignment",
        )),
        None if options.portable => Ok(None),
        Some(given) => Ok(Some(given.clone())),
        None => platform.default_assignment(replicas, partitions).map(Some),
    }
}

fn agree(what: &str, declared: usize, asked: Option<usize>, assigned: Option<usize>) -> Result<usize> {
    let count = asked.or(assigned).unwrap_or(declared);
    let conflict = match assigned {
        _ if count == 0 => "there must be at least one".to_owned(),
        Some(assigned) if assigned != count => format!("the device assignment has {assigned}"),
        _ if declared > 1 && declared != count => format!("the program declares {declared}"),
        _ => return Ok(count),
    };
    Err(Error::invalid_argument(format!("the options ask for {count} {what}, but {conflict}")))
}

pub fn devices(platform: &Platform, assignment: Option<&DeviceAssignment>) -> Result<Vec<Device>> {
    let ids = assignment.map(DeviceAssignment::device_ids).unwrap_or_default();
    ids.iter().map(|&id| platform.device(id).cloned()).collect()
}

/// An executable's place on one device.
pub struct Seat {
    pub device: usize,
    pub replica: usize,
    pub partition: usize,
    pub arena_memory: usize,
    pub result_memories: Vec<usize>,
}

impl Seat {
    pub fn new(device: &Device, replica: usize, partition: usize, info: &ProgramInfo) -> Result<Self> {
        let arena_memory = device.default_memory().id();
        let result_memory = |result| match info.result_memory_kinds.get(result) {
            Some(Some(kind)) => device.memory(kind).map(|memory| memory.id()),
            _ => Ok(arena_memory),
        };
        let result_memories = (0..info.results.len()).map(result_memory).collect::<Result<_>>()?;
        Ok(Self { device: device.id(), replica, partition, arena_memory, result_memories })
    }
}
