//! The handlers and types of the process.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::sys;
use crate::{Error, ErrorCode, Platform, Result};

/// XLA counts its ids from 1, and a type may have to keep one id in both registries.
const FIRST_TYPE_ID: i64 = 1 << 32;
const DLPACK_CUDA: i32 = 2;

/// The functions of a handler, one for each stage.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Handler {
    /// Runs once for each call in a program, when that is compiled. Its state lives as long as the executable.
    pub instantiate: Option<sys::Handler>,
    /// Runs in each launch, before the call's first `execute`. Its state lives as long as the launch.
    pub prepare: Option<sys::Handler>,
    /// The same, after `prepare`.
    pub initialize: Option<sys::Handler>,
    /// Computes the results.
    pub execute: sys::Handler,
}

impl Handler {
    /// A handler without state.
    pub fn new(execute: sys::Handler) -> Self {
        Self { instantiate: None, prepare: None, initialize: None, execute }
    }

    fn addresses(&self) -> [Option<usize>; 4] {
        [self.instantiate, self.prepare, self.initialize, Some(self.execute)].map(|stage| stage.map(|f| f as usize))
    }
}

struct Type {
    name: String,
    deleter: Option<sys::Deleter>,
}

struct Registry {
    /// By canonical platform and name.
    handlers: BTreeMap<(String, String), Handler>,
    types: BTreeMap<i64, Type>,
}

fn registry() -> MutexGuard<'static, Registry> {
    static REGISTRY: Mutex<Registry> = Mutex::new(Registry { handlers: BTreeMap::new(), types: BTreeMap::new() });
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

fn check_name(name: &str) -> Result<()> {
    if name.is_empty() { Err(Error::invalid_argument("an FFI handler or type needs a name")) } else { Ok(()) }
}

fn canonical(platform: &str) -> String {
    let platform = platform.to_lowercase();
    match platform.as_str() {
        "host" => "cpu".to_owned(),
        "gpu" => "cuda".to_owned(),
        _ => platform,
    }
}

/// Lets the programs that are compiled afterwards call `name`. Registering the same handler again changes nothing.
///
/// `platform` is `cpu` or `Host` for every client whose devices are the host's processor, `cuda` or `gpu` for those with
/// CUDA's memory, or else a client's own platform name. Case does not matter.
///
/// # Safety
/// The functions follow XLA's header, stay loaded, and may run on several threads at once. Whatever program calls
/// them, they stay within their buffers, write no operand that is not aliased, and write every result that is read.
pub unsafe fn register_handler(platform: &str, name: &str, handler: Handler) -> Result<()> {
    check_name(name)?;
    let known = *registry().handlers.entry((canonical(platform), name.to_owned())).or_insert(handler);
    if known.addresses() != handler.addresses() {
        let message = format!("another FFI handler is registered as `{name}` for `{platform}` already");
        return Err(Error::new(ErrorCode::AlreadyExists, message));
    }
    Ok(())
}

pub(crate) fn find_handler(platform: &Platform, name: &str) -> Option<Handler> {
    let device = platform.devices().first()?;
    let family = match device.default_memory().description().dlpack_device {
        _ if device.description().is_cpu => Some("cpu"),
        Some((DLPACK_CUDA, _)) => Some("cuda"),
        _ => None,
    };
    let find = |platform: &str| registry().handlers.get(&(canonical(platform), name.to_owned())).copied();
    find(platform.name()).or_else(|| find(family?))
}

/// Registers a type of state or of user data, and gives its id: `type_id`, or if that is 0 the name's own.
///
/// # Safety
/// `deleter` frees a state of this type, on any thread, and stays loaded.
pub unsafe fn register_type(name: &str, type_id: i64, deleter: Option<sys::Deleter>) -> Result<i64> {
    check_name(name)?;
    let taken = |message| Err(Error::new(ErrorCode::AlreadyExists, message));
    let types = &mut registry().types;
    if let Some((&known, _)) = types.iter().find(|(_, known)| known.name == name) {
        if type_id != 0 && type_id != known {
            return taken(format!("the FFI type `{name}` has the id {known} already, not {type_id}"));
        }
        return Ok(known);
    }
    if let Some(other) = types.get(&type_id) {
        return taken(format!("the FFI type `{name}` cannot have the id {type_id}, which is that of `{}`", other.name));
    }
    let mut id = type_id;
    if id == 0 {
        id = FIRST_TYPE_ID;
        while types.contains_key(&id) {
            id += 1;
        }
    }
    types.insert(id, Type { name: name.to_owned(), deleter });
    Ok(id)
}

pub(super) fn deleter_of(type_id: i64) -> Result<sys::Deleter> {
    match registry().types.get(&type_id) {
        Some(Type { deleter: Some(deleter), .. }) => Ok(*deleter),
        Some(Type { name, .. }) => Err(Error::failed_precondition(format!("the state's type `{name}` has no deleter"))),
        None => Err(Error::failed_precondition(format!("the state's type, of id {type_id}, is not registered"))),
    }
}
