//! The times of the kernels inside a launch, which only its backend knows.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use serde_json::json;

use super::{Label, Trace};
use crate::Cost;

/// A long loop would otherwise write gigabytes. A profile counts every run.
const MOST_TRACED_KERNELS_PER_LAUNCH: usize = 10_000;

/// What a backend says about one of a program's kernels.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct KernelDescription {
    /// What it does, such as `matmul f32 m=128 n=768 k=768`.
    pub name: String,
    /// The ops of the program that it stands for.
    pub ops: String,
    /// The work in one run of it.
    pub cost: Cost,
    /// What runs it, such as `vector_jit`, if the backend has several engines.
    pub engine: Option<String>,
}

impl KernelDescription {
    /// A description.
    pub fn new(name: impl Into<String>, ops: impl Into<String>, cost: Cost) -> Self {
        Self { name: name.into(), ops: ops.into(), cost, engine: None }
    }

    /// Names the engine that runs it.
    #[must_use]
    pub fn with_engine(self, engine: impl Into<String>) -> Self {
        Self { engine: Some(engine.into()), ..self }
    }
}

/// All the runs of one kernel in a [`Profile`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KernelProfile {
    /// Which kernel.
    pub kernel: Arc<KernelDescription>,
    /// How often it ran.
    pub runs: u64,
    /// The time of all those runs.
    pub time: Duration,
}

#[derive(Debug, Default)]
struct Totals {
    kernels: Vec<KernelProfile>,
    /// By the address of each description.
    positions: HashMap<usize, usize>,
}

/// Adds up the kernels' times of the launches that are [given it](crate::ExecuteOptions::profile). Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Profile(Arc<Mutex<Totals>>);

impl Profile {
    /// An empty profile.
    pub fn new() -> Self {
        Self::default()
    }

    /// The kernels so far, in the order of their first runs. None, if the backend does not time its kernels.
    pub fn kernels(&self) -> Vec<KernelProfile> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).kernels.clone()
    }

    fn add(&self, kernel: &Arc<KernelDescription>, time: Duration) {
        let Totals { kernels, positions } = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let position = *positions.entry(Arc::as_ptr(kernel).addr()).or_insert_with(|| {
            kernels.push(KernelProfile { kernel: kernel.clone(), runs: 0, time: Duration::ZERO });
            kernels.len() - 1
        });
        kernels[position].runs += 1;
        kernels[position].time += time;
    }
}

/// The descriptions of one program's kernels, each asked for once.
#[derive(Default)]
pub(crate) struct KernelNames(Mutex<HashMap<usize, Arc<KernelDescription>>>);

impl KernelNames {
    fn get(&self, key: usize, describe: impl FnOnce() -> KernelDescription) -> Arc<KernelDescription> {
        let known = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let found = known().get(&key).cloned();
        found.unwrap_or_else(|| {
            let described = Arc::new(describe());
            known().entry(key).or_insert(described).clone()
        })
    }
}

struct Recording {
    names: Arc<KernelNames>,
    profile: Option<Profile>,
    trace: Option<Arc<Trace>>,
    recorded: AtomicUsize,
}

impl Drop for Recording {
    fn drop(&mut self) {
        self.trace.iter().for_each(|trace| trace.flush());
    }
}

/// Takes the times of one launch's kernels, for a trace, a profile or both.
#[derive(Clone)]
pub struct KernelRecorder(Arc<Recording>);

impl KernelRecorder {
    /// `None` if nobody wants the times.
    pub(crate) fn new(names: &Arc<KernelNames>, profile: Option<&Profile>, trace: Option<&Arc<Trace>>) -> Option<Self> {
        (profile.is_some() || trace.is_some()).then(|| {
            let (names, profile, trace) = (names.clone(), profile.cloned(), trace.cloned());
            Self(Arc::new(Recording { names, profile, trace, recorded: AtomicUsize::new(0) }))
        })
    }

    /// Records one run of a kernel, before the launch ends. `key` tells it from the program's other kernels.
    pub fn record(&self, key: usize, time: Range<Instant>, describe: impl FnOnce() -> KernelDescription) {
        let Recording { names, profile, trace, recorded } = &*self.0;
        let kernel = names.get(key, describe);
        profile.iter().for_each(|profile| profile.add(&kernel, time.end.saturating_duration_since(time.start)));
        if let Some(trace) = trace
            && recorded.fetch_add(1, Ordering::Relaxed) < MOST_TRACED_KERNELS_PER_LAUNCH
        {
            let KernelDescription { name, ops, cost, engine } = &*kernel;
            let details = json!({ "ops": ops, "engine": engine, "flops": cost.flops, "bytes": cost.bytes_accessed });
            trace.add_span(&Label { category: "kernel", name: name.clone(), details }, time);
        }
    }
}

impl fmt::Debug for KernelRecorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("KernelRecorder")
    }
}
