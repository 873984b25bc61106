//! The trace file: a JSON array in the Trace Event Format, which Perfetto opens.
//!
//! A client may never be dropped, so each write ends the array, and the next one overwrites that end.

use std::fmt::Write as _;
use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use serde_json::{Value, json};

use crate::fork::Process;
use crate::{Error, Event, Result};

const END: &str = "\n]\n";

/// The clients of a process that name one file share it, also one after another.
static TRACES: Mutex<Vec<Arc<Trace>>> = Mutex::new(Vec::new());

/// What a span is called, and its details.
pub(crate) struct Label {
    pub category: &'static str,
    pub name: String,
    pub details: Value,
}

impl Label {
    pub fn transfer(name: &str, bytes: usize) -> Self {
        Self { category: "transfer", name: name.to_owned(), details: json!({ "bytes": bytes }) }
    }
}

struct Output {
    /// `None` after a write has failed.
    file: Option<File>,
    /// Where the end of the array is.
    offset: u64,
    unwritten: String,
}

impl Output {
    fn flush(&mut self) -> io::Result<()> {
        let mut text = std::mem::take(&mut self.unwritten);
        let Some(mut file) = self.file.take() else { return Ok(()) };
        file.seek(SeekFrom::Start(self.offset))?;
        self.offset += text.len() as u64;
        text.push_str(END);
        file.write_all(text.as_bytes())?;
        self.file = Some(file);
        Ok(())
    }
}

pub(crate) struct Trace {
    path: PathBuf,
    process: Process,
    pid: u32,
    epoch: Instant,
    output: Mutex<Output>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn next_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl Trace {
    /// `{pid}` in `path` stands for the id of the process.
    pub fn open(path: &str) -> Result<Arc<Self>> {
        let pid = std::process::id();
        let path = path.replace("{pid}", &pid.to_string());
        let reject =
            |error| Error::invalid_argument(format!("option `trace` (PJRT_TRACE): cannot write {path}: {error}"));
        let path = std::path::absolute(&path).map_err(reject)?;
        let mut traces = lock(&TRACES);
        if let Some(open) = traces.iter().find(|trace| trace.path == path && !trace.process.has_forked()) {
            return Ok(open.clone());
        }
        let first = json!({ "ph": "M", "name": "process_name", "pid": pid, "args": { "name": "PJRT" } });
        let file = Some(File::create(&path).map_err(reject)?);
        let mut output = Output { file, offset: 0, unwritten: format!("[\n{first}") };
        output.flush().map_err(reject)?;
        let (process, epoch) = (Process::current(), Instant::now());
        let trace = Arc::new(Self { path, process, pid, epoch, output: Mutex::new(output) });
        traces.push(trace.clone());
        Ok(trace)
    }

    /// Runs `call` as a span of this thread.
    pub fn span<T>(&self, label: &Label, call: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = call();
        self.add_span(label, start..Instant::now());
        self.flush();
        result
    }

    /// Adds a span of this thread, which is written by the next [`flush`](Self::flush).
    pub fn add_span(&self, label: &Label, time: Range<Instant>) {
        let mut span = self.event("X", label, time.start);
        span["dur"] = micros(time.start, time.end).into();
        self.add(&span);
    }

    /// Adds a span of no thread, from now until a device ends `work`.
    pub fn add_until(self: &Arc<Self>, label: Label, work: &Event) {
        let (trace, start) = (self.clone(), Instant::now());
        work.on_ready(move |_| {
            let id = next_number();
            for (phase, time) in [("b", start), ("e", Instant::now())] {
                let mut edge = trace.event(phase, &label, time);
                edge["id"] = id.into();
                trace.add(&edge);
            }
            trace.flush();
        });
    }

    fn event(&self, phase: &str, label: &Label, time: Instant) -> Value {
        let Label { category, name, details } = label;
        let (pid, thread, time) = (self.pid, self.thread(), micros(self.epoch, time));
        json!({ "ph": phase, "cat": category, "name": name, "pid": pid, "tid": thread, "ts": time, "args": details })
    }

    /// A number for this thread, which is given its name when it is first used.
    fn thread(&self) -> u64 {
        thread_local!(static NUMBER: std::cell::Cell<u64> = const { std::cell::Cell::new(0) });
        if NUMBER.get() == 0 {
            NUMBER.set(next_number());
            let details = json!({ "name": std::thread::current().name().unwrap_or("caller") });
            self.add(
                &json!({ "ph": "M", "name": "thread_name", "pid": self.pid, "tid": NUMBER.get(), "args": details }),
            );
        }
        NUMBER.get()
    }

    fn add(&self, event: &Value) {
        write!(lock(&self.output).unwritten, ",\n{event}").expect("a string takes any text");
    }

    /// A trace that cannot be written stops, and the work goes on.
    pub fn flush(&self) {
        if !self.process.has_forked()
            && let Err(error) = lock(&self.output).flush()
        {
            let _ = writeln!(io::stderr(), "pjrt: the trace {} ends here: {error}", self.path.display());
        }
    }
}

fn micros(from: Instant, to: Instant) -> f64 {
    to.saturating_duration_since(from).as_nanos() as f64 / 1000.
}
