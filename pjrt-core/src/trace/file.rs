//! The trace file: a JSON array in the Trace Event Format, which Perfetto opens.
//!
//! A client may never be dropped, so each write ends the array, and the next one overwrites that end.

use std::collections::HashSet;
use std::fmt::Write as _;
use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use serde_json::{Map, Value, json};

use super::span::next_number;
use super::{Label, Span, TracedThread};
use crate::fork::Process;
use crate::{Attribute, Error, Result};

const END: &str = "\n]\n";

/// The clients of a process that name one file share it, also one after another.
static TRACES: Mutex<Vec<Arc<TraceFile>>> = Mutex::new(Vec::new());

struct Output {
    /// `None` after a write has failed.
    file: Option<File>,
    /// Where the end of the array is.
    offset: u64,
    unwritten: String,
    named_threads: HashSet<u64>,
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

pub(crate) struct TraceFile {
    path: PathBuf,
    process: Process,
    pid: u32,
    epoch: Instant,
    output: Mutex<Output>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl TraceFile {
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
        let mut output = Output { file, offset: 0, unwritten: format!("[\n{first}"), named_threads: HashSet::new() };
        output.flush().map_err(reject)?;
        let (process, epoch) = (Process::current(), Instant::now());
        let trace = Arc::new(Self { path, process, pid, epoch, output: Mutex::new(output) });
        traces.push(trace.clone());
        Ok(trace)
    }

    /// Adds a span, which is written by the next [`flush`](Self::flush).
    pub fn add(&self, span: &Span) {
        let Span { label, thread, time } = span;
        match thread {
            Some(thread) => {
                let mut whole = self.event("X", label, thread, time.start);
                whole["dur"] = micros(time.start, time.end).into();
                self.write(&whole);
            }
            None => {
                let id = next_number();
                for (phase, time) in [("b", time.start), ("e", time.end)] {
                    let mut edge = self.event(phase, label, &TracedThread::current(), time);
                    edge["id"] = id.into();
                    self.write(&edge);
                }
            }
        }
    }

    fn event(&self, phase: &str, label: &Label, thread: &TracedThread, time: Instant) -> Value {
        let pid = self.pid;
        let tid = thread.number;
        if lock(&self.output).named_threads.insert(tid) {
            let details = json!({ "name": thread.name });
            self.write(&json!({ "ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": details }));
        }
        let mut details = Map::new();
        for (key, value) in &label.details {
            let value = if let Attribute::Int(number) = value { json!(number) } else { json!(value.to_string()) };
            details.insert((*key).to_owned(), value);
        }
        let Label { category, name, .. } = label;
        let time = micros(self.epoch, time);
        json!({ "ph": phase, "cat": category, "name": name, "pid": pid, "tid": tid, "ts": time, "args": details })
    }

    fn write(&self, event: &Value) {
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
