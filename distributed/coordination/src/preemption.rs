//! Agreeing on one step at which all nodes stop, once any of them gets SIGTERM.
//!
//! The keys, the barrier and the rule are JAX's, so that one job can mix both kinds of client:
//! each node reports the last step that it passed, and all stop one step after the furthest.

use std::sync::Arc;
use std::time::Duration;

use ferrule_core::sync::{Condvar, Mutex};
use ferrule_core::{Code, Error, Result};
use ferrule_proto::xla::coordination::{CancelBarrierRequest, KeyValueEntry};
use jiff::{SignedDuration, Timestamp};
use tokio::task::AbortHandle;

use crate::Client;
use crate::client::Session;
use crate::options::FOREVER;
use crate::os::{Origin, SigtermWatch};

pub(crate) const NOTICE_KEY: &str = "RECEIVED_PREEMPTION_NOTICE";
const STEPS_DIRECTORY: &str = "PREEMPTION_CURRENT_COUNTER/";
const BARRIER: &str = "PREEMPTION_SYNC_BARRIER";
const BARRIER_TIMEOUT: Duration = Duration::from_secs(180);
/// A notice that names a later time takes effect this long before it.
const LEAD: SignedDuration = SignedDuration::from_mins(15);
const SIGNAL_POLL: Duration = Duration::from_millis(25);

/// The entry that starts the protocol.
pub(crate) fn notice() -> KeyValueEntry {
    KeyValueEntry { key: NOTICE_KEY.into(), value: Timestamp::now().to_string().into() }
}

enum Phase {
    Quiet,
    /// The nodes are comparing steps, and this one must not pass another.
    Agreeing,
    StopAt(i64),
    /// Not yet told to the program.
    Failed(Error),
    Over,
}

struct State {
    phase: Phase,
    last_step: Option<i64>,
    /// None once the manager has shut down.
    sigterm: Option<SigtermWatch>,
}

struct Shared {
    state: Mutex<State>,
    settled: Condvar,
}

/// Finds the step at which a preempted job stops. While it lives, SIGTERM starts that search and
/// does not end the process; a handler that the program has installed still runs.
pub struct PreemptionSync {
    shared: Arc<Shared>,
    task: AbortHandle,
    origin: Origin,
}

impl PreemptionSync {
    /// Starts to watch for SIGTERM, and for a notice from another node.
    pub fn new(client: &Client) -> Result<Self> {
        let origin = client.driver.origin;
        origin.check("coordination client")?;
        client.session.identity()?;
        let state =
            State { phase: Phase::Quiet, last_step: None, sigterm: Some(SigtermWatch::new()) };
        let shared = Arc::new(Shared { state: Mutex::new(state), settled: Condvar::default() });
        let watch = Watch(shared.clone()).run(client.session.clone());
        Ok(Self { shared, task: client.driver.runtime().spawn(watch).abort_handle(), origin })
    }

    /// Call once in each step, with the same numbers on every node. True at the one step at which
    /// all stop. If the nodes could not agree, one call fails with the cause.
    pub fn reached_sync_point(&self, step: i64) -> Result<bool> {
        self.wait_timeout(step, FOREVER).unwrap_or(Ok(false))
    }

    /// Like [`reached_sync_point`](Self::reached_sync_point), but `None` if the nodes are still
    /// agreeing after `slice`.
    pub fn wait_timeout(&self, step: i64, slice: Duration) -> Option<Result<bool>> {
        if let Err(error) = self.origin.check("preemption sync manager") {
            return Some(Err(error));
        }
        let state = self.shared.state.lock();
        if let Some(sigterm) = &state.sigterm {
            sigterm.stay_in_front();
        }
        let is_agreeing = |state: &mut State| matches!(state.phase, Phase::Agreeing);
        let mut state = self.shared.settled.wait_while(state, slice, is_agreeing);
        let reached = match &state.phase {
            Phase::Agreeing => return None,
            Phase::Quiet | Phase::Over => Ok(false),
            // A job resumed from a checkpoint may get its notice before it has passed any step.
            Phase::StopAt(stop) => Ok(step == *stop || state.last_step.is_none() && step > *stop),
            Phase::Failed(error) => Err(error.clone()),
        };
        if reached.is_err() {
            state.phase = Phase::Over;
        }
        state.last_step = Some(step);
        Some(reached)
    }

    /// Stops watching, and gives SIGTERM its earlier meaning back.
    pub fn shutdown(&self) {
        if self.origin.is_here() {
            self.task.abort();
            let mut state = self.shared.state.lock();
            (state.phase, state.sigterm) = (Phase::Over, None);
            self.shared.settled.notify_all();
        }
    }
}

impl Drop for PreemptionSync {
    fn drop(&mut self) {
        self.shutdown();
    }
}

/// The background part. However it ends, it leaves no caller waiting.
struct Watch(Arc<Shared>);

impl Drop for Watch {
    fn drop(&mut self) {
        if matches!(self.0.state.lock().phase, Phase::Agreeing) {
            self.settle(Err(Error::cancelled("the client was shut down")));
        }
    }
}

impl Watch {
    async fn run(self, session: Arc<Session>) {
        let agreeing = async {
            match session.await_key(NOTICE_KEY).await {
                Ok(notice) => self.agree(&session, &notice).await,
                // The program hears of a lost job from its client.
                Err(_) if !self.is_under_way() => Ok(None),
                Err(error) => Err(error),
            }
        };
        let outcome = tokio::select! {
            biased;
            end = session.ended() => if self.is_under_way() { Err(end) } else { Ok(None) },
            Err(error) = self.announce_sigterm(&session) => Err(error),
            outcome = agreeing => outcome,
        };
        self.settle(outcome);
    }

    fn is_under_way(&self) -> bool {
        let state = self.0.state.lock();
        matches!(state.phase, Phase::Agreeing)
            || state.sigterm.as_ref().is_some_and(SigtermWatch::has_fired)
    }

    async fn announce_sigterm(&self, session: &Session) -> Result<()> {
        while !self.0.state.lock().sigterm.as_ref().is_some_and(SigtermWatch::has_fired) {
            tokio::time::sleep(SIGNAL_POLL).await;
        }
        match session.insert(notice(), false).await {
            Err(error) if error.code() != Code::AlreadyExists => Err(error),
            _ => Ok(()),
        }
    }

    /// The step to stop at, or none if this job has been through the protocol before.
    async fn agree(&self, session: &Session, notice: &[u8]) -> Result<Option<i64>> {
        let text = String::from_utf8_lossy(notice);
        let Ok(time) = text.trim().parse::<Timestamp>() else {
            let (incarnations, barrier_id) = (session.identity()?, BARRIER.into());
            let source_task_id = session.node;
            let cancel =
                CancelBarrierRequest { incarnations, barrier_id, counter: 0, source_task_id };
            // It fails if another node was first.
            let _ = session.ask(cancel).await;
            return Err(Error::invalid_argument(format!("the notice {text:?} is not a time")));
        };
        if let Ok(delay) = Duration::try_from(time.duration_since(Timestamp::now()) - LEAD) {
            tokio::time::sleep(delay.min(FOREVER)).await;
        }

        let step = {
            let mut state = self.0.state.lock();
            if state.sigterm.is_some() {
                state.phase = Phase::Agreeing;
            }
            state.last_step.unwrap_or(0)
        };
        let key = format!("{STEPS_DIRECTORY}{}", session.node);
        match session.insert(KeyValueEntry { key, value: step.to_string().into() }, false).await {
            Err(error) if error.code() == Code::AlreadyExists => {
                tracing::warn!("this job was preempted before, and cannot sync a second time");
                return Ok(None);
            }
            inserted => inserted?,
        }
        session.barrier(BARRIER, BARRIER_TIMEOUT, &[]).await?;

        let mut furthest = step;
        for (key, value) in session.list(STEPS_DIRECTORY).await? {
            let step = str::from_utf8(&value).ok().and_then(|text| text.parse().ok());
            let unreadable =
                || Error::invalid_argument(format!("key {key:?} does not hold a step"));
            furthest = furthest.max(step.ok_or_else(unreadable)?);
        }
        Ok(Some(furthest.saturating_add(1)))
    }

    fn settle(&self, outcome: Result<Option<i64>>) {
        let mut state = self.0.state.lock();
        state.phase = match outcome {
            _ if state.sigterm.is_none() => Phase::Over,
            Ok(Some(step)) => Phase::StopAt(step),
            Ok(None) => Phase::Over,
            Err(error) => {
                let text = format!("the nodes found no step to stop at: {}", error.message());
                Phase::Failed(Error::new(error.code(), text))
            }
        };
        if !matches!(state.phase, Phase::StopAt(_)) {
            state.sigterm = None;
        }
        self.0.settled.notify_all();
    }
}
