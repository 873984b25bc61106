//! What a handler can reach while it runs, and the states that it leaves.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, OnceLock};

use super::memory::{Allocated, Freed};
use super::{UserData, registry, sys};
use crate::backend::{Launch, SiteId};
use crate::runtime::Runtime;
use crate::sync::Mutex;
use crate::{DeviceAssignment, Error, ErrorCode, Result, Stream, guard};

/// An object that a handler has handed over.
struct Owned {
    type_id: i64,
    object: *mut c_void,
    deleter: sys::Deleter,
}

// SAFETY: whoever registered the handler and the type has promised that they work on any thread.
unsafe impl Send for Owned {}
// SAFETY: as above.
unsafe impl Sync for Owned {}

/// The state of one stage, which a handler sets at most once.
#[derive(Default)]
pub struct State(OnceLock<Owned>);

impl State {
    /// # Safety
    /// `object` is of the registered type, and this state may free it if the call succeeds.
    pub unsafe fn set(&self, type_id: i64, object: *mut c_void) -> Result<()> {
        let owned = Owned { type_id, object, deleter: registry::deleter_of(type_id)? };
        self.0.set(owned).map_err(|_| Error::failed_precondition("the state is set already"))
    }

    pub fn get(&self, type_id: i64) -> Result<*mut c_void> {
        match self.0.get() {
            Some(owned) if owned.type_id == type_id => Ok(owned.object),
            Some(owned) => {
                Err(Error::invalid_argument(format!("the state is of type {}, not {type_id}", owned.type_id)))
            }
            None => Err(Error::new(ErrorCode::NotFound, "the state is not set")),
        }
    }
}

impl Drop for State {
    fn drop(&mut self) {
        if let Some(Owned { object, deleter, .. }) = self.0.take() {
            // SAFETY: `set` has the promise, and no handler runs any more.
            guard::user_code(|| unsafe { deleter(object) });
        }
    }
}

/// The states of one call in one launch. The later may refer to the earlier, so it goes first.
#[derive(Default)]
pub struct StagesOfLaunch {
    initialized: State,
    prepared: State,
}

/// What the handlers of a launch on one device share. It is dropped when the device has finished.
pub struct LaunchState {
    pub run_id: i64,
    pub user_data: UserData,
    pub replicas: usize,
    pub partitions: usize,
    stages: Mutex<BTreeMap<SiteId, Arc<StagesOfLaunch>>>,
    pub(super) freed: Freed,
}

impl LaunchState {
    /// The id of a new launch, for all of its devices.
    pub fn next_run_id() -> i64 {
        static NEXT: AtomicI64 = AtomicI64::new(1);
        NEXT.fetch_add(1, Ordering::Relaxed)
    }

    pub fn new(run_id: i64, user_data: &UserData, assignment: Option<&DeviceAssignment>) -> Self {
        Self {
            run_id,
            user_data: user_data.clone(),
            replicas: assignment.map_or(1, DeviceAssignment::replicas),
            partitions: assignment.map_or(1, DeviceAssignment::partitions),
            stages: Mutex::default(),
            freed: Freed::default(),
        }
    }

    /// Also tells whether they are new.
    pub(super) fn stages_of(&self, site: SiteId) -> (Arc<StagesOfLaunch>, bool) {
        let mut stages = self.stages.lock();
        let is_new = !stages.contains_key(&site);
        (stages.entry(site).or_default().clone(), is_new)
    }
}

/// What an `XLA_FFI_InvokeContext` points to. A handler's tasks may use it on other threads.
pub struct Context<'a> {
    pub runtime: &'a Runtime,
    pub instantiated: &'a State,
    pub allocated: &'a Allocated,
    /// `None` while the program is being compiled.
    pub running: Option<Running<'a>>,
}

#[derive(Clone, Copy)]
pub struct Running<'a> {
    pub launch: &'a Launch,
    pub shared: &'a LaunchState,
    pub stream: Option<Stream>,
    /// Present if the handler has such stages.
    pub stages: Option<&'a StagesOfLaunch>,
}

impl<'a> Context<'a> {
    /// `what` names the thing that needs a launch.
    pub fn running(&self, what: &str) -> Result<Running<'a>> {
        self.running.ok_or_else(|| Error::failed_precondition(format!("the instantiate stage has no {what}")))
    }

    pub fn state(&self, stage: i32) -> Result<&'a State> {
        match (stage, self.running.and_then(|running| running.stages)) {
            (sys::STAGE_INSTANTIATE, _) => Ok(self.instantiated),
            (sys::STAGE_PREPARE, Some(stages)) => Ok(&stages.prepared),
            (sys::STAGE_INITIALIZE, Some(stages)) => Ok(&stages.initialized),
            _ => Err(Error::invalid_argument(format!("stage {stage} has no state here"))),
        }
    }
}
