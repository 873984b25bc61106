//! Subjects that are reached through the C API.

use std::sync::Arc;

use pjrt_capi::{Plugin, through_c_api};
use pjrt_core::ClientOptions;

use crate::Subject;
use crate::subject::Source;

impl Subject {
    /// A loaded plugin, whose clients are made with `options` and with those that a case sets.
    ///
    /// Group A calls its own table. For any other subject that group calls an export of the subject's client.
    pub fn plugin(name: impl Into<String>, plugin: Plugin, options: ClientOptions) -> Self {
        let base = options.clone();
        let mut subject = Self::client(name, move |of_case| {
            plugin.client(&of_case.iter().fold(base.clone(), |options, (key, value)| options.with(key, value)))
        });
        subject.plugin = Some((plugin, options));
        subject
    }

    /// Makes every call cross the C API, within the process. A backend keeps its probe, and so every case.
    #[must_use]
    pub fn through_c_api(mut self) -> Self {
        match self.source.clone() {
            Source::Backend(_) => {
                let runtime = self.runtime.clone();
                self.with_runtime(move |backend, options| through_c_api(runtime(backend, options)?))
            }
            Source::Client(factory) => {
                self.source = Source::Client(Arc::new(move |options| through_c_api(factory(options)?)));
                self
            }
        }
    }
}
