//! Feeds the state machine, and carries its output to the journal and to the callers.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferrule_core::sync::Mutex;
use ferrule_core::{Error, Result};
use ferrule_proto::{Method, Request};
use tokio::sync::{Notify, oneshot, watch};

use super::metrics::Counters;
use super::writer::Writer;
use crate::journal::Journal;
use crate::machine::{Call, CallId, ConnectionId, Coordinator, Reply, Time};
use crate::refusal::{Detail, Refusal};

/// The clock is read at least this often, so that a stall is seen.
const TICK: Duration = Duration::from_millis(250);
/// A tick this late means that the service itself was not running.
const STALL: Duration = Duration::from_millis(250);

pub(super) struct Hub {
    state: Mutex<State>,
    started: Instant,
    earlier_timer: Notify,
    /// Set once: why the service stops.
    stop: watch::Sender<Option<Result<()>>>,
    pub counters: Counters,
}

struct State {
    machine: Coordinator,
    callers: HashMap<CallId, oneshot::Sender<Reply>>,
    last_call: CallId,
    next_tick: Time,
    writer: Option<Writer>,
}

impl Hub {
    pub fn new(machine: Coordinator, journal: Option<Journal>) -> Result<Arc<Self>> {
        let stop = watch::Sender::new(None);
        let stopper = stop.clone();
        let on_error = move |error| set_once(&stopper, Err(error));
        let writer =
            journal.map(|journal| Writer::start(journal, &machine, on_error)).transpose()?;
        let state =
            State { machine, callers: HashMap::new(), last_call: 0, next_tick: TICK, writer };
        Ok(Arc::new(Self {
            state: Mutex::new(state),
            started: Instant::now(),
            earlier_timer: Notify::new(),
            stop,
            counters: Counters::default(),
        }))
    }

    /// Dropping the future cancels the call.
    pub async fn call(&self, mut call: Call, request: Request) -> Reply {
        let method = request.method();
        let (sender, receiver) = oneshot::channel();
        self.input(|state, now| {
            state.last_call += 1;
            call.id = state.last_call;
            state.callers.insert(call.id, sender);
            state.machine.handle_call(now, call, request);
        });
        let cancel = CancelOnDrop(self, call.id);
        let reply = receiver.await;
        std::mem::forget(cancel);
        reply.unwrap_or_else(|_| {
            // Any other end of a poll would abort a JAX process.
            let make =
                if method == Method::PollForError { Error::cancelled } else { Error::unavailable };
            Err(Refusal { error: make("the coordinator is stopping"), detail: Detail::None })
        })
    }

    pub fn disconnect(&self, connection: ConnectionId) {
        self.input(|state, now| state.machine.handle_disconnect(now, connection));
    }

    /// A service that is stopping takes no input: the connections it closes are not deaths.
    fn input(&self, feed: impl FnOnce(&mut State, Time)) {
        let state = &mut *self.state.lock();
        if self.stop.borrow().is_some() {
            return;
        }
        feed(state, self.started.elapsed());

        let output = state.machine.take_output();
        let replies = output.replies.into_iter();
        let replies =
            replies.filter_map(|(call, reply)| Some((state.callers.remove(&call)?, reply)));
        match &mut state.writer {
            Some(writer) => writer.submit(output.records, replies.collect(), &state.machine),
            None => replies.for_each(|(caller, reply)| drop(caller.send(reply))),
        }
        if let Some(due) = state.machine.next_timeout().filter(|due| *due < state.next_tick) {
            state.next_tick = due;
            self.earlier_timer.notify_one();
        }
    }

    /// Runs the machine's timers, for ever.
    pub async fn keep_time(&self) {
        loop {
            let due = self.state.lock().next_tick;
            tokio::select! {
                () = self.earlier_timer.notified() => continue,
                () = tokio::time::sleep_until((self.started + due).into()) => {}
            }
            self.input(|state, now| {
                if now > due + STALL {
                    state.machine.handle_stall(now, now - due + TICK);
                }
                state.machine.handle_timeout(now);
                state.next_tick = now + TICK;
            });
        }
    }

    pub fn is_needed(&self) -> bool {
        let has_nodes = self.state.lock().machine.has_running_nodes();
        has_nodes && self.stop.borrow().is_none()
    }

    pub fn departures(&self) -> Vec<u32> {
        self.state.lock().machine.departures()
    }

    pub fn stop(&self, why: Result<()>) {
        set_once(&self.stop, why);
    }

    pub async fn stopping(&self) {
        let _ = self.stop.subscribe().wait_for(Option::is_some).await;
    }

    /// Ends the calls that still wait. Those already answered get their replies.
    pub fn hang_up(&self) {
        self.state.lock().callers.clear();
    }

    /// Closes the journal, and says how the service ended.
    pub fn finish(&self) -> Result<()> {
        let writer = self.state.lock().writer.take();
        let stored = writer.map_or(Ok(()), Writer::finish);
        self.stop(Err(Error::internal("the coordinator's thread ended unexpectedly")));
        stored.and(self.stop.borrow().clone().unwrap_or(Ok(())))
    }
}

fn set_once(stop: &watch::Sender<Option<Result<()>>>, why: Result<()>) {
    stop.send_modify(|stop| *stop = stop.take().or(Some(why)));
}

struct CancelOnDrop<'a>(&'a Hub, CallId);

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        self.0.input(|state, _| {
            state.callers.remove(&self.1);
            state.machine.handle_cancel(self.1);
        });
    }
}
