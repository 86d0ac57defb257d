//! Waiting for the end of all work, and closing.

use std::time::{Duration, Instant};

use ferrule_core::{Error, Result};
use ferrule_transport::Patience;

use super::state::State;
use super::{Agent, Shared};
use crate::frame::Frame;
use crate::ledger::Ledger;
use crate::roster::Entry;
use crate::{Member, Value};

/// Going idle is too common to be announced, so it is looked for.
const IDLE_PERIOD: Duration = Duration::from_millis(2);
/// How long closing waits for room for the last frames.
const LINGER: Duration = Duration::from_secs(1);

/// A value that other workers still held when all work had ended.
pub struct Leak {
    /// The value.
    pub value: Value,
    /// The workers.
    pub holders: Vec<Member>,
}

impl State {
    fn leaks(&self) -> Vec<Leak> {
        let leaks = self.ledger.holders().map(|(value, holders)| {
            let members = holders.into_iter().filter_map(|holder| self.roster.member(holder));
            Leak { value: value.clone(), holders: members.cloned().collect() }
        });
        leaks.collect()
    }
}

impl Shared {
    /// Waits until this worker is idle, and then makes a change before anything else can.
    fn when_idle<T>(
        &self,
        patience: Patience<'_>,
        mut change: impl FnMut(&mut State) -> T,
    ) -> Result<T> {
        let check = |state: &mut State| Ok(state.is_idle().then(|| change(state)));
        let value = self.wait_for(patience, IDLE_PERIOD, check)?;
        self.change(|_| ());
        value.ok_or_else(|| {
            let (limit, state) = (patience.limit(), self.state.lock());
            let (made, running) = (state.calls.len(), state.pool.running_requests());
            Error::deadline_exceeded(format!(
                "after {limit:?}, {} still waits for {made} calls and is running {running}",
                self.me
            ))
        })
    }

    /// Waits until no linked worker `is_late`.
    fn await_peers(
        &self,
        patience: Patience<'_>,
        is_late: impl Fn(&State, &Entry) -> bool,
    ) -> Result<()> {
        let late = |state: &State| -> Vec<_> {
            let late = state.roster.linked().filter(|entry| is_late(state, entry));
            late.map(|entry| entry.member.to_string()).collect()
        };
        let check = |state: &mut State| Ok(late(state).is_empty().then_some(()));
        self.wait_for(patience, Patience::SLICE, check)?.ok_or_else(|| {
            let (limit, late) = (patience.limit(), late(&self.state.lock()).join(", "));
            Error::deadline_exceeded(format!("after {limit:?}, still waiting for {late}"))
        })
    }

    fn take_census(&self, patience: Patience<'_>) -> Result<Vec<Leak>> {
        let report = |state: &mut State| {
            let report = state.census.report();
            state.broadcast(&Frame::Report(report));
            // Once the last report is out, peers may close and so let go of what they hold.
            if report.is_quiet { state.leaks() } else { Vec::new() }
        };
        let mut leaks = self.change(report);
        loop {
            self.await_peers(patience, |state, it| state.census.answer(it.member.id).is_none())?;
            let state = self.state.lock();
            if state.census.is_unanimous(state.roster.linked().map(|entry| entry.member.id)) {
                return Ok(leaks);
            }
            drop(state);
            leaks = self.when_idle(patience, report)?;
        }
    }
}

impl Agent {
    /// Waits until every call that this worker has made so far, or makes meanwhile, has ended.
    pub fn await_calls(&self, patience: Patience<'_>) -> Result<()> {
        let check = |state: &mut State| Ok((state.calls.len() == 0).then_some(()));
        let outcome = self.shared()?.wait_for(patience, IDLE_PERIOD, check)?;
        outcome.ok_or_else(|| Error::deadline_exceeded("calls are still waiting for replies"))
    }

    /// Serves until all living workers have called this, and none has anything left to do.
    pub fn await_group(&self, patience: Patience<'_>) -> Result<Vec<Leak>> {
        let shared = self.shared()?;
        if shared.state.lock().census.has_begun() {
            return Err(Error::failed_precondition("another thread is waiting for the group"));
        }
        let outcome = shared.take_census(patience);
        shared.change(|state| {
            let report = state.census.finish();
            state.broadcast(&Frame::Report(report));
        });
        outcome
    }

    /// Gets ready to close without failing a call. In a group with a size all leave together.
    pub fn wind_down(&self, patience: Patience<'_>) -> Result<Vec<Leak>> {
        if self.me().group_size.is_some() {
            return self.await_group(patience);
        }
        // This worker's own calls may call back, so others are turned away only after those.
        self.await_calls(patience)?;
        let shared = self.shared()?;
        shared.change(|state| {
            state.roster.is_open = false;
            state.broadcast(&Frame::Leaving);
        });
        shared.await_peers(patience, |_, entry| !entry.has_said_farewell)?;
        shared.when_idle(patience, |state| state.leaks())
    }

    /// Leaves at once. Calls in flight fail, and values that others hold are dropped.
    pub fn close(&self) {
        self.close_with("");
    }

    pub(super) fn close_with(&self, cause: &str) {
        let Ok(shared) = self.shared() else { return };
        let mut staff = self.staff.lock();
        (staff.enrolment, staff.porter) = (None, None);
        let peers = shared.peers();
        let (sleepers, remains) = shared.change(|state| {
            state.ring();
            state.bell = None;
            state.links.clear();
            (state.have_links_changed, state.has_news) = (true, true);
            for pending in state.calls.take_all(|_| true) {
                let cause = Error::cancelled("RPC was shut down before the reply came");
                state.end_call(pending, Err(cause));
            }
            let (requests, sleepers) = state.pool.close();
            let ledger = std::mem::replace(&mut state.ledger, Ledger::new(shared.me.id));
            (sleepers, (requests, ledger, std::mem::take(&mut state.parked)))
        });
        sleepers.iter().for_each(std::thread::Thread::unpark);
        _ = staff.driver.take().map(std::thread::JoinHandle::join);
        drop((staff, remains));

        peers.iter().for_each(|peer| _ = peer.send(&Frame::Bye(cause.into()), &[]));
        let start = Instant::now();
        while start.elapsed() < LINGER && peers.iter().any(|peer| peer.wire.lock().has_backlog()) {
            let moved = peers.iter().filter(|peer| peer.wire.lock().flush()).count();
            if moved == 0 {
                std::thread::sleep(IDLE_PERIOD);
            }
        }
    }
}
