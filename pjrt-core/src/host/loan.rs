//! Getting a value back once the runtime has let go of it.

use std::ops::{Deref, DerefMut};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use crate::sync::Mutex;
use crate::{Event, Promise, Result};

/// Splits `owner` into a stand-in to give to the runtime, and a future of the owner itself.
///
/// The owner comes back when the stand-in is dropped, whether the call that took it succeeded or not.
pub fn lend<O>(owner: O) -> (Lent<O>, Returned<O>) {
    let (promise, event) = Event::pending();
    let slot = Arc::new(Mutex::new(None));
    (Lent { loan: Some((owner, promise)), slot: slot.clone() }, Returned { event, slot })
}

/// An owner that goes back to its [`Returned`] when dropped. It dereferences to whatever the owner does.
pub struct Lent<O> {
    loan: Option<(O, Promise)>,
    slot: Arc<Mutex<Option<O>>>,
}

impl<O: Deref> Deref for Lent<O> {
    type Target = O::Target;

    fn deref(&self) -> &O::Target {
        &self.loan.as_ref().expect("present until dropped").0
    }
}

impl<O: DerefMut> DerefMut for Lent<O> {
    fn deref_mut(&mut self) -> &mut O::Target {
        &mut self.loan.as_mut().expect("present until dropped").0
    }
}

impl<O> Drop for Lent<O> {
    fn drop(&mut self) {
        if let Some((owner, promise)) = self.loan.take() {
            *self.slot.lock() = Some(owner);
            promise.resolve(Ok(()));
        }
    }
}

/// A future of an owner that was given to [`lend`]. It fails only in a forked child.
pub struct Returned<O> {
    event: Event,
    slot: Arc<Mutex<Option<O>>>,
}

impl<O> Returned<O> {
    /// Whether the runtime has let go.
    pub fn is_ready(&self) -> bool {
        self.event.is_ready()
    }

    /// Blocks until the runtime has let go.
    pub fn wait(self) -> Result<O> {
        self.event.wait().map(|()| self.take())
    }

    fn take(&self) -> O {
        self.slot.lock().take().expect("a future is not polled after it is ready")
    }
}

impl<O> Future for Returned<O> {
    type Output = Result<O>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<O>> {
        Poll::Ready(ready!(Pin::new(&mut self.event).poll(context)).map(|()| self.take()))
    }
}
