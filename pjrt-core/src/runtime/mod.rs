//! The contract, implemented once above [`Backend`].
#![allow(dead_code)]

pub(crate) mod workers {
    pub(crate) fn blocking<T>(call: impl FnOnce() -> T) -> T {
        call()
    }
}

use std::sync::Arc;

use crate::backend::Backend;
use crate::{Client, ClientOptions, Error, Result};

pub(crate) fn create_client(_: Arc<dyn Backend>, _: &ClientOptions) -> Result<Arc<dyn Client>> {
    Err(Error::unimplemented("the runtime is not written yet"))
}
