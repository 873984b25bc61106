//! One GPU of a client. It gets a context, streams and threads only when it is first used.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use pjrt_core::backend::Launch;
use pjrt_core::{DevicePtr, ErrorCode, Result};

use crate::blas::Blas;
use crate::driver::{Allocation, Bound, Context, Description, Space, Stream};
use crate::lane::Lane;
use crate::lazy::Lazy;
use crate::lock;
use crate::solver::Solver;
use crate::worker::Worker;

pub(crate) struct Gpu {
    pub description: Description,
    active: Lazy<Active>,
}

impl Gpu {
    pub fn new(description: Description) -> Self {
        Self { description, active: Lazy::new() }
    }

    pub fn active(&self) -> Result<&Active> {
        self.active.get_or_make(|| Active::new(&self.description))
    }
}

pub(crate) struct Active {
    /// Launches, and copies within the device.
    pub compute: Lane,
    pub upload: Lane,
    /// Copies to the host and to other devices.
    pub download: Lane,
    /// Waits for other libraries' streams, so that those delay no report of our own work.
    pub foreign: Worker,
    /// Frees and unloads, for which the driver may wait until the whole device is idle.
    janitor: Worker,
    /// Also locked to launch a graph, whose matmuls share the workspace and so must not fall inside another matmul.
    pub blas: Mutex<Option<Blas>>,
    pub solver: Mutex<Option<Solver>>,
    /// Calls of cuBLAS are captured on a stream of their own, so that launches and waits go on meanwhile.
    pub capture_stream: Mutex<Option<Stream>>,
    allocations: Mutex<HashMap<DevicePtr, Allocation>>,
    /// The devices that copies have gone to.
    peers: Mutex<HashSet<usize>>,
    pub context: Arc<Context>,
}

impl Active {
    fn new(description: &Description) -> Result<Self> {
        let context = Context::retain(description)?;
        let bound = context.bind()?;
        Ok(Self {
            compute: Lane::new(&bound, "compute")?,
            upload: Lane::new(&bound, "upload")?,
            download: Lane::new(&bound, "download")?,
            foreign: Worker::start("foreign")?,
            janitor: Worker::start("janitor")?,
            blas: Mutex::default(),
            solver: Mutex::default(),
            capture_stream: Mutex::default(),
            allocations: Mutex::default(),
            peers: Mutex::default(),
            context: context.clone(),
        })
    }

    /// Runs `make`, and if memory is short, runs it again when all that is to be freed has been. Core empties
    /// its pool by itself when it asks for memory, but has to be told when a `launch` does.
    pub fn with_room<T>(&self, launch: Option<&Launch>, mut make: impl FnMut() -> Result<T>) -> Result<T> {
        make().or_else(|error| {
            if error.code() != ErrorCode::ResourceExhausted {
                return Err(error);
            }
            launch.into_iter().for_each(Launch::release_pooled_memory);
            self.janitor.flush();
            make()
        })
    }

    pub fn allocate(&self, space: Space, bytes: usize) -> Result<DevicePtr> {
        let bound = self.context.bind()?;
        let allocation = self.with_room(None, || Allocation::new(&bound, space, bytes))?;
        let address = allocation.address();
        lock(&self.allocations).insert(address, allocation);
        Ok(address)
    }

    pub fn free(&self, address: DevicePtr) {
        let allocation = lock(&self.allocations).remove(&address);
        self.discard(allocation);
    }

    /// Drops `objects` without waiting for the device.
    pub fn discard(&self, objects: impl Send + 'static) {
        self.janitor.post(move || drop(objects));
    }

    pub fn connect(&self, bound: &Bound, peer_id: usize, peer: &Self) {
        if lock(&self.peers).insert(peer_id) {
            bound.connect(&peer.context);
        }
    }
}
