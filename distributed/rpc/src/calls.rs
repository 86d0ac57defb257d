//! The calls that wait for a reply, and their deadlines.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferrule_core::sync::Mutex;
use ferrule_core::{Event, Promise, Result};
use rustc_hash::FxHashMap;

use crate::{Message, Object, WorkerId};

/// A request that has been sent.
pub struct Call {
    event: Event,
    reply: Mutex<Option<Message>>,
    /// While this is here, the call's end becomes a task.
    pub(crate) listener: Mutex<Option<Object>>,
}

impl Call {
    /// Succeeds when the reply has come. Fails if time runs out or the worker is lost.
    pub fn event(&self) -> &Event {
        &self.event
    }

    /// The reply, for the first that asks after the event has succeeded.
    pub fn take_reply(&self) -> Option<Message> {
        self.reply.lock().take()
    }

    /// Takes away what was to be told of the call's end. Only one thread gets it.
    pub fn take_listener(&self) -> Option<Object> {
        self.listener.lock().take()
    }
}

pub(crate) struct Pending {
    call: Arc<Call>,
    promise: Promise,
    pub(crate) to: WorkerId,
    pub(crate) timeout: Duration,
    deadline: Option<Instant>,
}

impl Pending {
    pub(crate) fn end(self, outcome: Result<Message>) -> Arc<Call> {
        self.promise.complete(outcome.map(|reply| *self.call.reply.lock() = Some(reply)));
        self.call
    }
}

#[derive(Default)]
pub(crate) struct Calls {
    pending: FxHashMap<u64, Pending>,
    deadlines: BTreeSet<(Instant, u64)>,
    started: u64,
}

impl Calls {
    pub(crate) fn start(
        &mut self,
        to: WorkerId,
        timeout: Duration,
        now: Instant,
    ) -> (u64, Arc<Call>) {
        let (number, deadline) = (self.started, now.checked_add(timeout));
        self.started += 1;
        let (promise, event) = Event::pending(None);
        let call = Arc::new(Call { event, reply: Mutex::default(), listener: Mutex::default() });
        self.deadlines.extend(deadline.map(|deadline| (deadline, number)));
        self.pending.insert(number, Pending { call: call.clone(), promise, to, timeout, deadline });
        (number, call)
    }

    /// The call with this number, if it went to this worker and has not ended.
    pub(crate) fn take(&mut self, number: u64, to: WorkerId) -> Option<Pending> {
        let deadline = self.pending.get(&number).filter(|call| call.to == to)?.deadline;
        deadline.inspect(|&deadline| _ = self.deadlines.remove(&(deadline, number)));
        self.pending.remove(&number)
    }

    pub(crate) fn take_expired(&mut self, now: Instant) -> Option<Pending> {
        let &(_, number) = self.deadlines.first().filter(|first| first.0 <= now)?;
        self.deadlines.pop_first();
        self.pending.remove(&number)
    }

    /// The calls to the workers that `is_lost` names, in the order of their start.
    pub(crate) fn take_all(&mut self, is_lost: impl Fn(WorkerId) -> bool) -> Vec<Pending> {
        let lost = self.pending.iter().filter(|(_, call)| is_lost(call.to));
        let mut lost: Vec<_> = lost.map(|(&number, call)| (number, call.to)).collect();
        lost.sort_unstable();
        lost.into_iter().filter_map(|(number, to)| self.take(number, to)).collect()
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.first().map(|first| first.0)
    }

    pub(crate) fn has_any_to(&self, worker: WorkerId) -> bool {
        self.pending.values().any(|call| call.to == worker)
    }

    pub(crate) fn len(&self) -> usize {
        self.pending.len()
    }

    pub(crate) fn started(&self) -> u64 {
        self.started
    }
}
