//! XLA's protocol buffers, as far as the C API passes them. This file has `DeviceAssignmentProto` and `OpSharding`.

mod debug_options;
mod options;
mod shape;
mod xla_options;
mod xspace;

pub use options::{Compiler, Request, encode_options};
use pjrt_core::{DeviceAssignment, Error, Result, Sharding};
use prost::Message;
pub use shape::parameter_orders;
pub use xspace::encode_xspace;

use crate::convert::natural;

#[derive(Message)]
struct Assignment {
    #[prost(int32, tag = "1")]
    replica_count: i32,
    #[prost(int32, tag = "2")]
    computation_count: i32,
    /// One per partition.
    #[prost(message, repeated, tag = "3")]
    computation_devices: Vec<Replicas>,
}

#[derive(Message)]
struct Replicas {
    #[prost(int64, repeated, tag = "1")]
    replica_device_ids: Vec<i64>,
}

#[derive(Message)]
struct OpSharding {
    #[prost(int32, tag = "1")]
    kind: i32,
    #[prost(int64, repeated, tag = "3")]
    tile_assignment_dimensions: Vec<i64>,
    #[prost(int64, repeated, tag = "4")]
    tile_assignment_devices: Vec<i64>,
    #[prost(bool, tag = "6")]
    replicate_on_last_tile_dim: bool,
    /// The kinds of the dimensions after those of the array.
    #[prost(int32, repeated, tag = "8")]
    last_tile_dims: Vec<i32>,
}

/// The kinds of an `OpSharding`.
const REPLICATED: i32 = 0;
const TILED: i32 = 3;
const UNREDUCED: i32 = 6;

impl Assignment {
    fn new(assignment: &DeviceAssignment) -> Self {
        let (ids, partitions) = (assignment.device_ids(), assignment.partitions());
        let replicas = |partition| Replicas {
            replica_device_ids: ids[partition..].iter().step_by(partitions).map(|&id| id as i64).collect(),
        };
        Self {
            replica_count: assignment.replicas() as i32,
            computation_count: partitions as i32,
            computation_devices: (0..partitions).map(replicas).collect(),
        }
    }

    fn check(&self) -> Result<DeviceAssignment> {
        let replicas = natural(self.replica_count, "replica_count")?;
        let partitions = natural(self.computation_count, "computation_count")?;
        let lists = &self.computation_devices;
        if lists.is_empty()
            || lists.len() != partitions
            || lists.iter().any(|list| list.replica_device_ids.len() != replicas)
        {
            return Err(Error::invalid_argument(format!(
                "the device assignment does not list one device for each of {replicas} replicas of {partitions} partitions"
            )));
        }
        let ids = (0..replicas).flat_map(|replica| lists.iter().map(move |list| list.replica_device_ids[replica]));
        DeviceAssignment::new(
            replicas,
            partitions,
            ids.map(|id| natural(id, "a device id")).collect::<Result<Vec<_>>>()?,
        )
    }
}

fn decode<M: Message + Default>(bytes: &[u8], what: &str) -> Result<M> {
    M::decode(bytes).map_err(|error| Error::invalid_argument(format!("malformed {what}: {error}")))
}

pub fn encode_assignment(assignment: &DeviceAssignment) -> Vec<u8> {
    Assignment::new(assignment).encode_to_vec()
}

pub fn decode_assignment(bytes: &[u8]) -> Result<DeviceAssignment> {
    decode::<Assignment>(bytes, "device assignment")?.check()
}

/// `None` is an array that every partition has whole.
pub fn encode_sharding(sharding: Option<&Sharding>) -> Vec<u8> {
    let Some(sharding) = sharding else { return OpSharding::default().encode_to_vec() };
    let (tiles, terms) = (sharding.tiles().iter().product::<usize>(), sharding.terms());
    let copies = sharding.partitions().len() / tiles / terms;
    let further = [(UNREDUCED, terms), (REPLICATED, copies)].into_iter().filter(|&(_, count)| count > 1);
    let dimensions = sharding.tiles().iter().copied().chain(further.clone().map(|(_, count)| count));
    let message = match (tiles, terms, copies) {
        (1, 1, _) => OpSharding::default(),
        (1, _, 1) => OpSharding { kind: UNREDUCED, ..OpSharding::default() },
        _ => OpSharding {
            kind: TILED,
            tile_assignment_dimensions: dimensions.map(|along| along as i64).collect(),
            tile_assignment_devices: sharding.partitions().iter().map(|&partition| partition as i64).collect(),
            replicate_on_last_tile_dim: terms == 1 && copies > 1,
            last_tile_dims: further.filter(|_| terms > 1).map(|(kind, _)| kind).collect(),
        },
    };
    message.encode_to_vec()
}

/// Reads what [`encode_sharding`] writes.
pub fn decode_sharding(bytes: &[u8], rank: usize, partitions: usize) -> Option<Sharding> {
    let given = OpSharding::decode(bytes).ok()?;
    let sizes =
        |numbers: &[i64]| numbers.iter().map(|&number| usize::try_from(number).ok()).collect::<Option<Vec<_>>>();
    let (tiles, holders, terms) = match given.kind {
        REPLICATED => (vec![1; rank], (0..partitions).collect(), 1),
        UNREDUCED => (vec![1; rank], (0..partitions).collect(), partitions),
        TILED => {
            let dimensions = sizes(&given.tile_assignment_dimensions)?;
            let terms = if given.last_tile_dims.first() == Some(&UNREDUCED) { *dimensions.get(rank)? } else { 1 };
            (dimensions.get(..rank)?.to_vec(), sizes(&given.tile_assignment_devices)?, terms)
        }
        _ => return None,
    };
    Sharding::new(tiles, holders).and_then(|sharding| sharding.with_terms(terms)).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_assignment_is_written_by_partition() {
        let assignment = DeviceAssignment::new(2, 3, [5, 4, 3, 2, 1, 0]).unwrap();
        let bytes = [8, 2, 16, 3, 26, 4, 10, 2, 5, 2, 26, 4, 10, 2, 4, 1, 26, 4, 10, 2, 3, 0];
        assert_eq!(encode_assignment(&assignment), bytes);
        assert_eq!(decode_assignment(&bytes), Ok(assignment));
        assert!(decode_assignment(&bytes[..16]).is_err());
    }

    #[test]
    fn shardings_survive_a_round_trip() {
        let (plain, mixed) = ([0, 1, 2, 3], [3, 1, 2, 0]);
        for (tiles, partitions, terms) in [
            ([1, 1], plain, 1),
            ([2, 2], mixed, 1),
            ([1, 2], mixed, 1),
            ([1, 1], plain, 4),
            ([1, 1], mixed, 2),
            ([2, 1], mixed, 2),
        ] {
            let sharding = Sharding::new(tiles, partitions).unwrap().with_terms(terms).unwrap();
            assert_eq!(decode_sharding(&encode_sharding(Some(&sharding)), 2, 4), Some(sharding));
        }
    }
}
