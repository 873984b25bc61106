//! The results of a call, by position or by name.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use pjrt_core::{ArgumentList, Buffer, Error, Event, Result};

use crate::suggest;

/// The buffers that a [`Model`](super::Model) gave. It dereferences to a slice in the order of the export's results.
pub struct Results {
    pub(super) names: Arc<[String]>,
    pub(super) buffers: Vec<Box<dyn Buffer>>,
    pub(super) done: Event,
}

impl Results {
    /// The result with this [name](crate::Leaf::name), such as `logits` or `cache.0.keys`.
    pub fn get(&self, name: &str) -> Result<&dyn Buffer> {
        let mut found = self.named().filter(|(own, _)| *own == name);
        match (found.next(), found.next()) {
            (Some((_, buffer)), None) => Ok(buffer),
            (Some(_), Some(_)) => Err(Error::invalid_argument(format!("two results have the name `{name}`"))),
            (None, _) => {
                let hint = suggest::hint(name, "that exists", self.names.iter().map(String::as_str));
                Err(Error::invalid_argument(format!("there is no result `{name}`{hint}")))
            }
        }
    }

    /// Each result with its name.
    pub fn named(&self) -> impl Iterator<Item = (&str, &dyn Buffer)> {
        self.names.iter().map(String::as_str).zip(self.buffers.iter().map(|buffer| &**buffer))
    }

    /// Resolves when the launch has ended, as [`Outputs::done`](pjrt_core::Outputs::done) does.
    pub fn done(&self) -> Event {
        self.done.clone()
    }

    /// The buffers, in order.
    pub fn into_vec(self) -> Vec<Box<dyn Buffer>> {
        self.buffers
    }
}

impl ArgumentList for Results {
    fn buffers(&self) -> impl Iterator<Item = &dyn Buffer> {
        self.buffers.buffers()
    }
}

impl Deref for Results {
    type Target = [Box<dyn Buffer>];

    fn deref(&self) -> &Self::Target {
        &self.buffers
    }
}

impl fmt::Debug for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.named()).finish()
    }
}
