//! The times of the kernels inside a launch, which only its backend knows.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::{Label, Tracer};
use crate::Cost;

/// A long loop would otherwise write gigabytes. A profile counts every run.
const MOST_TRACED_KERNELS_PER_LAUNCH: usize = 10_000;

/// A trace file repeats a kernel's names and sources for each run, and a compiled loop may have thousands.
const MOST_LISTED: usize = 32;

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
    /// The framework's names of its ops, such as `jit(step)/encoder/dot_general`, each once.
    pub names: Vec<String>,
    /// Where its ops were written, such as `model.py:12`, each once.
    pub sources: Vec<String>,
}

impl KernelDescription {
    /// A description.
    pub fn new(name: impl Into<String>, ops: impl Into<String>, cost: Cost) -> Self {
        Self { name: name.into(), ops: ops.into(), cost, engine: None, names: Vec::new(), sources: Vec::new() }
    }

    /// Names the engine that runs it.
    #[must_use]
    pub fn with_engine(self, engine: impl Into<String>) -> Self {
        Self { engine: Some(engine.into()), ..self }
    }

    fn label(&self) -> Label {
        Label::new("kernel", &self.name)
            .with_text("scope", self.scope())
            .with_text("names", &listed(&self.names))
            .with_text("sources", &listed(&self.sources))
            .with_text("ops", &self.ops)
            .with_text("engine", self.engine.as_deref().unwrap_or_default())
            .with_count("flops", self.cost.flops)
            .with_count("bytes", self.cost.bytes_accessed)
    }

    /// The name of its last op, which makes its result.
    fn scope(&self) -> &str {
        self.names.last().map_or("", String::as_str)
    }
}

fn listed(items: &[String]) -> String {
    let shown = items[..items.len().min(MOST_LISTED)].join(", ");
    if items.len() > MOST_LISTED { format!("{shown} and {} more", items.len() - MOST_LISTED) } else { shown }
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

#[derive(Clone)]
struct Described {
    kernel: Arc<KernelDescription>,
    label: Arc<Label>,
}

/// The descriptions of one program's kernels, each asked for once.
#[derive(Default)]
pub(crate) struct KernelNames(Mutex<HashMap<usize, Described>>);

impl KernelNames {
    fn get(&self, key: usize, describe: impl FnOnce() -> KernelDescription) -> Described {
        let known = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let found = known().get(&key).cloned();
        found.unwrap_or_else(|| {
            let kernel = describe();
            let described = Described { label: Arc::new(kernel.label()), kernel: Arc::new(kernel) };
            known().entry(key).or_insert(described).clone()
        })
    }
}

struct Recording {
    names: Arc<KernelNames>,
    profile: Option<Profile>,
    tracer: Option<Tracer>,
    recorded: AtomicUsize,
}

impl Drop for Recording {
    fn drop(&mut self) {
        if let Some(tracer) = &self.tracer {
            tracer.flush();
        }
    }
}

/// Takes the times of one launch's kernels, for a trace, a profile or both.
#[derive(Clone)]
pub struct KernelRecorder(Arc<Recording>);

impl KernelRecorder {
    /// `None` if nobody wants the times.
    pub(crate) fn new(names: &Arc<KernelNames>, profile: Option<&Profile>, tracer: Option<Tracer>) -> Option<Self> {
        if profile.is_none() && tracer.is_none() {
            return None;
        }
        let recorded = AtomicUsize::new(0);
        Some(Self(Arc::new(Recording { names: names.clone(), profile: profile.cloned(), tracer, recorded })))
    }

    /// Records one run of a kernel, before the launch ends. `key` tells it from the program's other kernels.
    pub fn record(&self, key: usize, time: Range<Instant>, describe: impl FnOnce() -> KernelDescription) {
        let Recording { names, profile, tracer, recorded } = &*self.0;
        let Described { kernel, label } = names.get(key, describe);
        if let Some(profile) = profile {
            profile.add(&kernel, time.end.saturating_duration_since(time.start));
        }
        if let Some(tracer) = tracer
            && recorded.fetch_add(1, Ordering::Relaxed) < MOST_TRACED_KERNELS_PER_LAUNCH
        {
            tracer.add_span(&label, time);
        }
    }
}

impl fmt::Debug for KernelRecorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("KernelRecorder")
    }
}
