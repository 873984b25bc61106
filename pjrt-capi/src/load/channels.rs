//! A launch's channels as a plugin's send and receive callbacks.

use std::ffi::c_void;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use pjrt_core::backend::HostLink;
use pjrt_core::{Channel, Device, ElementType, Error, Event, HostArray, HostChannels, Result, Shape};

use super::client::Connection;
use super::copied;
use super::event::as_callback;
use crate::Plugin;
use crate::chunk::{self, OwnedChunk};
use crate::convert::{self, Addresses, natural};
use crate::sys::{self, Span};

/// What one callback's `user_arg` points to.
struct Port {
    plugin: Plugin,
    link: Arc<HostLink>,
    device: usize,
    channel: Channel,
    /// Of a send that has come in several chunks so far.
    partial: Mutex<Vec<u8>>,
}

/// The callbacks of one launch. They must stay until it is done on every device.
pub struct Callbacks {
    link: Arc<HostLink>,
    _ports: Vec<Arc<Port>>,
    sends: Lists<sys::SendCallbackInfo>,
    recvs: Lists<sys::RecvCallbackInfo>,
}

/// One list per device, all of one length.
struct Lists<T> {
    _entries: Addresses<Vec<Vec<T>>>,
    starts: Addresses<Vec<*const T>>,
    len: usize,
}

impl<T> Lists<T> {
    /// Fills up the shorter lists with ids that no program can use.
    fn new(mut lists: Vec<Vec<(i64, *mut c_void)>>, entry: impl Fn(i64, *mut c_void) -> T) -> Self {
        let len = lists.iter().map(Vec::len).max().unwrap_or(0);
        for list in &mut lists {
            list.extend((i64::MIN..).map(|id| (id, std::ptr::null_mut())).take(len - list.len()));
        }
        let entries: Vec<Vec<T>> =
            lists.into_iter().map(|list| list.into_iter().map(|(id, port)| entry(id, port)).collect()).collect();
        Self { starts: Addresses(entries.iter().map(Vec::as_ptr).collect()), _entries: Addresses(entries), len }
    }
}

impl Callbacks {
    /// `None` if there are no channels.
    pub fn new(plugin: Plugin, channels: &[HostChannels], devices: usize) -> Result<Option<Arc<Self>>> {
        if channels.is_empty() {
            return Ok(None);
        }
        let (link, mut ports) = (Arc::new(HostLink::new(channels, devices)?), Vec::new());
        let mut open = |device, channel| {
            let id = chunk::channel_id(channel)?;
            let port = Arc::new(Port { plugin, link: link.clone(), device, channel, partial: Mutex::default() });
            let user_arg = Arc::as_ptr(&port).cast_mut().cast();
            ports.push(port);
            Some((id, user_arg))
        };
        let (mut sends, mut recvs) = (Vec::new(), Vec::new());
        for device in 0..devices {
            sends.push(link.send_channels(device).filter_map(|channel| open(device, channel)).collect());
            recvs.push(link.recv_channels(device).filter_map(|channel| open(device, channel)).collect());
        }
        let (send_callback, recv_callback) = (Some(send as sys::SendCallback), Some(recv as sys::RecvCallback));
        Ok(Some(Arc::new(Self {
            sends: Lists::new(sends, |channel_id, user_arg| sys::SendCallbackInfo {
                channel_id,
                user_arg,
                send_callback,
            }),
            recvs: Lists::new(recvs, |channel_id, user_arg| sys::RecvCallbackInfo {
                channel_id,
                user_arg,
                recv_callback,
            }),
            _ports: ports,
            link,
        })))
    }

    pub fn link(&self) -> Weak<HostLink> {
        Arc::downgrade(&self.link)
    }

    pub fn add_to(&self, options: &mut sys::ExecuteOptions) {
        (options.send_callbacks, options.num_send_ops) = (self.sends.starts.as_ptr(), self.sends.len);
        (options.recv_callbacks, options.num_recv_ops) = (self.recvs.starts.as_ptr(), self.recvs.len);
        options.use_major_to_minor_data_layout_for_callbacks = 1;
    }

    /// Takes over a device's completion event, and stays until it resolves.
    pub fn until(self: Arc<Self>, connection: &Arc<Connection>, event: *mut sys::Event) -> Event {
        let (promise, done) = Event::pending();
        connection.when_ready(event, move |outcome| {
            if let Err(cause) = &outcome {
                self.link.stop(cause);
            }
            drop(self);
            promise.resolve(outcome);
        });
        done
    }
}

/// The launches with channels that can be poisoned by id. The plugin cannot wake a callback that is waiting.
#[derive(Default)]
pub struct Named(Mutex<Vec<NamedLaunch>>);

type NamedLaunch = (u64, Vec<Device>, Weak<HostLink>);

impl Named {
    pub fn add(&self, launch_id: u64, devices: Vec<Device>, callbacks: &Callbacks) {
        let mut named = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        named.retain(|(.., link)| link.strong_count() > 0);
        named.push((launch_id, devices, callbacks.link()));
    }

    pub fn stop(&self, launch_id: u64, device: &Device, cause: &Error) {
        let mut named = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let found: Vec<_> =
            named.extract_if(.., |(id, devices, _)| *id == launch_id && devices.contains(device)).collect();
        drop(named);
        found.iter().filter_map(|(.., link)| link.upgrade()).for_each(|link| link.stop(cause));
    }
}

fn shape_of(spec: sys::ShapeSpec) -> Result<Shape> {
    convert::shape(spec.element_type, &copied(spec.dims)?)
}

impl Port {
    fn send(&self, raw: *mut sys::Chunk, total: usize, is_last: bool) -> Result<()> {
        // SAFETY: the plugin gives its send callback the chunk.
        let chunk = unsafe { OwnedChunk::take(raw) }?;
        // Only our extension tells an array's shape. From any other plugin it is a row of bytes.
        let shape = if self.plugin.is_ours() {
            shape_of(call!(self.plugin, Rust_Chunk_Shape { chunk: raw })?.shape)?
        } else {
            Shape::new(ElementType::U8, [total])?
        };
        let mut partial = self.partial.lock().unwrap_or_else(PoisonError::into_inner);
        let array = if is_last && partial.is_empty() {
            HostArray::from_bytes(shape, chunk)
        } else {
            partial.extend_from_slice(chunk.as_ref());
            if !is_last {
                return Ok(());
            }
            HostArray::from_bytes(shape, std::mem::take(&mut *partial))
        };
        drop(partial);
        self.link.send(self.device, self.channel, array?)
    }

    fn recv(&self, stream: *mut sys::CopyToDeviceStream) -> Result<()> {
        let plugin = self.plugin;
        let total = natural(call!(plugin, CopyToDeviceStream_TotalBytes { stream })?.total_bytes, "total_bytes")?;
        let array = if plugin.is_ours() {
            let shape = shape_of(call!(plugin, Rust_CopyToDeviceStream_Shape { stream })?.shape)?;
            self.link.recv(self.device, self.channel, &shape)?
        } else {
            self.link.recv_bytes(self.device, self.channel, total)?
        };
        if total == 0 {
            return Ok(());
        }
        let mut chunk = chunk::give(array)?;
        let added = call!(plugin, CopyToDeviceStream_AddChunk { stream, chunk: &raw mut chunk })?;
        // If the copy fails, so does the launch.
        call!(plugin, Event_Destroy { event: added.transfer_complete }).map(drop)
    }
}

/// Runs our side of a callback.
///
/// # Safety
/// `port` is null, or from [`Callbacks`] that are alive.
unsafe fn serve(port: *mut c_void, body: impl FnOnce(&Port) -> Result<()>) -> Result<()> {
    let mut outcome = None;
    // SAFETY: the caller's promise.
    if let Some(port) = unsafe { port.cast::<Port>().as_ref() } {
        as_callback(|| outcome = Some(body(port)));
    }
    outcome.unwrap_or_else(|| {
        Err(Error::internal("a callback panicked, or was called for a channel that it does not serve"))
    })
}

unsafe extern "C" fn send(
    chunk: *mut sys::Chunk,
    make_error: *mut sys::CallbackError,
    total: usize,
    is_last: sys::Bool,
    port: *mut c_void,
) -> *mut sys::Error {
    // SAFETY: the plugin calls this during the launch, with the arguments that the header describes.
    unsafe {
        match serve(port, |port| port.send(chunk, total, is_last != 0)) {
            Ok(()) => std::ptr::null_mut(),
            Err(error) => (*make_error)(error.code() as i32, error.message().as_ptr(), error.message().len()),
        }
    }
}

unsafe extern "C" fn recv(stream: *mut sys::CopyToDeviceStream, port: *mut c_void) {
    let fill = |port: &Port| {
        let plugin = port.plugin;
        if let Err(error) = port.recv(stream) {
            // Another plugin learns only that the stream was left unfinished.
            let (error_code, error_message) = (error.code() as i32, Span::of(error.message()));
            let _ = call!(plugin, Rust_CopyToDeviceStream_Fail { stream, error_code, error_message });
        }
        call!(plugin, CopyToDeviceStream_Destroy { stream }).map(drop)
    };
    // SAFETY: the plugin calls this during the launch, with our own argument.
    let _ = unsafe { serve(port, fill) };
}
