//! The two ends of an operation under way.

use std::fmt::Display;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ferrule_core::trace::{self, Relation, Span};
use ferrule_core::{Error, Event, Promise, Result};
use ferrule_transport::mesh::name_ranks;

use crate::array::Operands;
use crate::driver::Driver;

/// An operation, which completes whether or not it is waited for. By then it has let go of its
/// arrays, even if it failed.
#[derive(Clone)]
pub struct Work {
    event: Event,
    driver: Arc<Driver>,
    source: Option<Arc<OnceLock<usize>>>,
}

/// The engine's end of a [`Work`]. The operands come first, so as to be dropped first.
pub(crate) struct Ticket {
    pub(crate) operands: Operands,
    span: Span,
    promise: Promise,
    source: Option<Arc<OnceLock<usize>>>,
}

impl Work {
    pub(crate) fn new(
        driver: &Arc<Driver>,
        operands: Operands,
        is_receive: bool,
        name: impl Display,
    ) -> (Self, Ticket) {
        let span = trace::span("collective", name).related(Relation::Detached);
        let (promise, event) = Event::pending(Some(driver.clone()));
        let source = is_receive.then(Arc::default);
        let work = Self { event, driver: driver.clone(), source: source.clone() };
        (work, Ticket { operands, span, promise, source })
    }

    /// The operation's end.
    pub fn event(&self) -> &Event {
        &self.event
    }

    /// Blocks until the operation has ended, and gives its outcome.
    pub fn wait(&self) -> Result<()> {
        self.event.wait()
    }

    /// The sender of the message that a receive has matched.
    pub fn source_rank(&self) -> Option<usize> {
        self.source.as_ref()?.get().copied()
    }

    /// The error for a caller that has `waited` for as long as it will.
    pub fn overdue(&self, waited: Duration) -> Error {
        let culprits = match &self.driver.culprits()[..] {
            [] => String::new(),
            ranks => format!(", waiting for {}", name_ranks(ranks)),
        };
        Error::deadline_exceeded(format!("after {waited:?} the work still goes on{culprits}"))
    }
}

impl Ticket {
    pub(crate) fn set_source(&self, rank: usize) {
        if let Some(source) = &self.source {
            source.get_or_init(|| rank);
        }
    }

    pub(crate) fn finish(self, outcome: Result<()>) {
        self.operands.release(outcome.is_ok());
        drop(self.span);
        self.promise.complete(outcome);
    }
}
