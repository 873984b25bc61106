//! A caller's memory or callbacks, lent to a client until a call fails or its event resolves.
//!
//! The caller frees them at that point. A client written by hand could hold on to them for longer, with no `unsafe`
//! block, so the caller is told of the end only when the client has let go.

use std::sync::{Arc, OnceLock, Weak};

use pjrt_core::{Error, Event, Promise, Result};

/// Keeps a loan from ending.
pub struct Claim {
    promise: Option<Promise>,
    outcome: OnceLock<Result<()>>,
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some(promise) = self.promise.take() {
            promise.resolve(self.outcome.take().unwrap_or(Ok(())));
        }
    }
}

/// Dropping it, as a call that fails does, waits for every claim. So declare it before whatever holds one.
pub struct Loan {
    /// Until the call has succeeded.
    own_claim: Option<Arc<Claim>>,
    ended: Event,
}

impl Loan {
    pub fn new() -> Self {
        let (promise, ended) = Event::pending();
        Self { own_claim: Some(Arc::new(Claim { promise: Some(promise), outcome: OnceLock::new() })), ended }
    }

    pub fn claim(&self) -> Arc<Claim> {
        self.own_claim.clone().expect("only `until` takes it, with the loan")
    }

    /// The right to make claims for as long as the loan lasts.
    pub fn permit(&self) -> Permit {
        Permit(Arc::downgrade(&self.claim()))
    }

    /// An event with the outcome of `done`, which also waits for every claim.
    pub fn until(mut self, done: &Event) -> Event {
        let claim = self.own_claim.take().expect("only this method takes it");
        let finish = move |outcome| drop(claim.outcome.set(outcome));
        match done.outcome() {
            Some(outcome) => finish(outcome),
            None => done.on_ready(finish),
        }
        self.ended.clone()
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if let Some(claim) = self.own_claim.take() {
            drop(claim);
            let _ = self.ended.wait();
        }
    }
}

#[derive(Clone)]
pub struct Permit(Weak<Claim>);

impl Permit {
    /// Fails once the loan has ended. `work` names what it was for.
    pub fn claim(&self, work: &str) -> Result<Arc<Claim>> {
        self.0.upgrade().ok_or_else(|| Error::failed_precondition(format!("the {work} has already ended")))
    }
}
