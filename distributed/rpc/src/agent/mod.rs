//! One worker's end of a group.
//!
//! All that the protocols know is one [`State`] behind one lock. A thread may take that lock while
//! it has a peer's wire, never the other way round, so what a change has to send or drop is done
//! afterwards, as its [`Aftermath`].

mod driver;
mod joining;
mod leaving;
mod sending;
mod serving;
mod state;
#[cfg(test)]
mod tests;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use ferrule_core::sync::{Condvar, Mutex};
use ferrule_core::{Error, ForkGuard, Result};
use ferrule_transport::{Patience, Porter};

use self::driver::Spinners;
pub use self::joining::Options;
pub use self::leaving::Leak;
use self::state::{Aftermath, State};
use crate::peer::Peer;
use crate::rendezvous::Enrolment;
use crate::{Member, RefId, WorkerId};

/// A worker in a group. Dropping it leaves at once, as [`close`](Self::close) does.
pub struct Agent {
    shared: Arc<Shared>,
    staff: Mutex<Staff>,
}

/// What has a thread or a place in the world, and ends when the agent closes.
#[derive(Default)]
struct Staff {
    enrolment: Option<Enrolment>,
    porter: Option<Porter>,
    driver: Option<JoinHandle<()>>,
}

pub(crate) struct Shared {
    me: Member,
    state: Mutex<State>,
    /// Tells of changes to the roster and the census.
    changed: Condvar,
    /// The state's links, for threads that only read them.
    peers: Mutex<Arc<[Arc<Peer>]>>,
    /// The pool's `has_work`, for a thread that spins.
    has_work: AtomicBool,
    /// The agent's own thread will look again within a tick, unasked.
    is_ticking: AtomicBool,
    spinners: Spinners,
    bytes_sent: AtomicU64,
    bytes_shared: AtomicU64,
    process: ForkGuard,
}

/// Names and their present values.
pub type Metrics = Vec<(&'static str, u64)>;

impl Shared {
    /// Changes the state. The caller must finish the aftermath once it has no wire locked.
    fn begin<T>(&self, change: impl FnOnce(&mut State) -> T) -> (T, Aftermath) {
        let mut state = self.state.lock();
        let value = change(&mut state);
        (value, state.conclude(self))
    }

    /// Changes the state. The caller must have no wire locked.
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let (value, aftermath) = self.begin(change);
        aftermath.finish(self);
        value
    }

    fn peers(&self) -> Arc<[Arc<Peer>]> {
        self.peers.lock().clone()
    }

    pub(crate) fn drop_handle(&self, id: RefId) {
        if !self.process.forked() {
            self.change(|state| state.ledger.drop_handle(id));
        }
    }

    /// Waits until `check` gives a value, and gives nothing if time runs out. It is asked after each
    /// change to the roster or the census, and at least once in each `period`.
    fn wait_for<T>(
        &self,
        patience: Patience<'_>,
        period: Duration,
        mut check: impl FnMut(&mut State) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        loop {
            let mut outcome = Ok(None);
            drop(self.changed.wait_while(self.state.lock(), period, |state| {
                outcome = state.check_open().and_then(|()| check(state));
                matches!(outcome, Ok(None))
            }));
            if !matches!(outcome, Ok(None)) || !patience.lasts()? {
                return outcome;
            }
        }
    }
}

impl Agent {
    /// The agent, unless this is a forked child: its locks may belong to threads that are not here.
    fn shared(&self) -> Result<&Shared> {
        match self.shared.process.forked() {
            false => Ok(&self.shared),
            true => Err(Error::failed_precondition(
                "RPC was started before the process called fork(), and stayed in the parent",
            )),
        }
    }

    fn weak(&self) -> Weak<Shared> {
        Arc::downgrade(&self.shared)
    }

    /// This worker.
    pub fn me(&self) -> &Member {
        &self.shared.me
    }

    /// The latest worker with this name. It may have gone.
    pub fn find_name(&self, name: &str) -> Result<WorkerId> {
        self.shared()?.state.lock().roster.find_name(name)
    }

    /// The latest worker with this rank. It may have gone.
    pub fn find_rank(&self, rank: i64) -> Result<WorkerId> {
        self.shared()?.state.lock().roster.find_rank(rank)
    }

    /// Who a worker is, or was.
    pub fn member(&self, worker: WorkerId) -> Result<Member> {
        let member = self.shared()?.state.lock().roster.member(worker).cloned();
        member.ok_or_else(|| Error::not_found("the worker left the group before this one joined"))
    }

    /// Fails with what a call to the worker would, if it has gone.
    pub fn check_present(&self, worker: WorkerId) -> Result<()> {
        self.shared()?.state.lock().roster.absence(worker).map_or(Ok(()), Err)
    }

    /// The group by rank: all of it if it has a size, and otherwise those that are still there.
    pub fn members(&self) -> Result<Vec<Member>> {
        Ok(self.shared()?.state.lock().roster.members())
    }

    /// A name for a value of this worker's.
    pub fn name_value(&self) -> Result<RefId> {
        Ok(self.shared()?.state.lock().ledger.name(self.me().id))
    }

    /// Whether the owner is known to count this worker's hold on a value.
    pub fn is_confirmed(&self, id: RefId) -> Result<bool> {
        Ok(self.shared()?.state.lock().ledger.is_confirmed(id))
    }

    /// What the agent is doing, and has done. The names that torch has are torch's.
    pub fn metrics(&self) -> Result<Metrics> {
        let shared = self.shared()?;
        let state = shared.state.lock();
        let State { pool, calls, ledger, totals, .. } = &*state;
        let (borrowed, unconfirmed) = ledger.borrowings();
        let sizes = [
            ("agent.num_threads", pool.threads()),
            ("agent.num_idle_threads", pool.vacancies()),
            ("agent.client_active_calls", calls.len()),
            ("agent.server_active_calls", totals.unanswered),
            ("agent.server_queued_calls", pool.queued_requests()),
            ("agent.server_active_async_calls", state.deferred_requests()),
            ("num_owner_rrefs", ledger.holders().len()),
            ("num_forks", ledger.holders().map(|(_, holders)| holders.len()).sum()),
            ("num_user_rrefs", borrowed),
            ("num_pending_users", unconfirmed),
            ("num_pending_futures", state.parked_requests()),
        ];
        let counts = [
            ("agent.calls_sent", calls.started()),
            ("agent.calls_received", totals.received),
            ("agent.calls_timed_out", totals.timed_out),
            ("agent.bytes_sent", shared.bytes_sent.load(Relaxed)),
            ("agent.bytes_sent_in_shared_memory", shared.bytes_shared.load(Relaxed)),
            ("agent.bytes_received", totals.bytes_received),
        ];
        Ok(sizes.into_iter().map(|(name, size)| (name, size as u64)).chain(counts).collect())
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        if self.shared.process.forked() {
            // Its threads are not here to be joined, and its place in the list is the parent's.
            std::mem::forget((std::mem::take(self.staff.get_mut()), self.shared.clone()));
        }
        self.close();
    }
}
