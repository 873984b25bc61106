//! A thread that does jobs in order.

use std::cell::Cell;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

use pjrt_core::{Error, Result};

type Job = Box<dyn FnOnce() + Send>;

thread_local! {
    static IS_WORKER: Cell<bool> = const { Cell::new(false) };
}

pub(crate) struct Worker(Option<(Sender<Job>, JoinHandle<()>)>);

impl Worker {
    pub fn start(name: &str) -> Result<Self> {
        let (sender, jobs) = mpsc::channel::<Job>();
        let started = thread::Builder::new().name(format!("cuda-{name}")).spawn(move || {
            IS_WORKER.set(true);
            jobs.into_iter().for_each(|job| job());
        });
        let thread = started.map_err(|error| Error::resource_exhausted(format!("cannot start a thread: {error}")))?;
        Ok(Self(Some((sender, thread))))
    }

    pub fn post(&self, job: impl FnOnce() + Send + 'static) {
        if let Some((sender, _)) = &self.0 {
            let _ = sender.send(Box::new(job));
        }
    }

    /// Blocks until the jobs posted so far are done.
    pub fn flush(&self) {
        let (done, is_done) = mpsc::channel::<()>();
        self.post(move || drop(done));
        let _ = is_done.recv();
    }
}

impl Drop for Worker {
    /// Waits for the thread, since the driver must not be called once the process has begun to exit. A job may drop
    /// the last handle of a client, though, and workers that waited for each other would hang.
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.0.take() {
            drop(sender);
            if !IS_WORKER.try_with(Cell::get).unwrap_or(false) {
                let _ = thread.join();
            }
        }
    }
}
