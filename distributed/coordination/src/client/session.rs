//! A node's membership of a job: calls that outlast connections, heartbeats, and failure.

use std::collections::HashMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ferrule_core::sync::Mutex;
use ferrule_core::{Code, Error, Result};
use ferrule_proto::xla::coordination::{
    HeartbeatRequest, Incarnations, PollForErrorRequest, RegisterTaskRequest, RegisterTaskResponse,
};
use ferrule_proto::{Method, Request, Response};
use tokio::sync::{Semaphore, SemaphorePermit, SetOnce};
use tokio::time::{Instant, sleep, timeout};
use tonic::metadata::{BinaryMetadataValue, MetadataMap};

use super::calls::BarrierUse;
use super::channel::Channel;
use super::expect;
use crate::machine::{MAX_SLOTS, Ticket};
use crate::options::{FOREVER, positive};
use crate::refusal::{Detail, Refusal};
use crate::secret::new_incarnation;
use crate::wire::{self, Terms};
use crate::{ClientOptions, ServiceOptions};

/// How long past a time limit the service's account of it is waited for. jaxlib's is 1 s late.
pub(super) const VERDICT_TIME: Duration = Duration::from_secs(3);
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Job {
    incarnation: u64,
    /// None if the service is jaxlib's.
    pub terms: Option<Terms>,
}

pub(crate) struct Session {
    pub node: i32,
    pub(super) options: ClientOptions,
    pub(super) channel: Channel,
    incarnation: u64,
    pub(super) job: OnceLock<Job>,
    /// The first failure, of any node or of the coordinator.
    pub(super) failure: SetOnce<Error>,
    /// Whether the program has been told of `failure`.
    pub(super) is_told: AtomicBool,
    pub(super) is_leaving: AtomicBool,
    /// Why no call can be made any more.
    pub(super) end: SetOnce<Error>,
    /// Why the latest try of a call did not reach the service, if it did not.
    obstacle: Mutex<Option<Error>>,
    pub(super) barriers: Mutex<HashMap<String, BarrierUse>>,
    free_slots: Mutex<Vec<u32>>,
    slot_permits: Semaphore,
    sequence: AtomicU64,
}

/// The right to one ticket's slot, until the call ends.
struct Lease<'a> {
    session: &'a Session,
    ticket: Ticket,
    _permit: Option<SemaphorePermit<'a>>,
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.session.free_slots.lock().push(self.ticket.slot);
    }
}

impl Session {
    pub(super) fn new(address: &str, node: u32, mut options: ClientOptions) -> Result<Self> {
        options.heartbeat_interval =
            positive("the heartbeat interval", options.heartbeat_interval)?;
        options.heartbeat_timeout = positive("the heartbeat timeout", options.heartbeat_timeout)?;
        Ok(Self {
            node: node
                .try_into()
                .map_err(|_| Error::invalid_argument(format!("there is no node {node}")))?,
            channel: Channel::new(address, &options)?,
            options,
            incarnation: new_incarnation()?,
            job: OnceLock::new(),
            failure: SetOnce::new(),
            is_told: AtomicBool::new(false),
            is_leaving: AtomicBool::new(false),
            end: SetOnce::new(),
            obstacle: Mutex::new(None),
            barriers: Mutex::default(),
            free_slots: Mutex::new((0..MAX_SLOTS).rev().collect()),
            slot_permits: Semaphore::new(MAX_SLOTS as usize),
            sequence: AtomicU64::new(0),
        })
    }

    /// What every request but the first starts with.
    pub fn identity(&self) -> Result<Option<Incarnations>> {
        if let Some(end) = self.end.get() {
            return Err(end.clone());
        }
        let job = self.job.get().ok_or_else(|| {
            Error::failed_precondition("the client is not connected; call connect() first")
        })?;
        let (task_id, task_incarnation) = (self.node, self.incarnation);
        Ok(Some(Incarnations { task_id, task_incarnation, service_incarnation: job.incarnation }))
    }

    pub(super) async fn join(self: &Arc<Self>) -> Result<()> {
        let limit = self.options.init_timeout.min(FOREVER);
        let deadline = Instant::now() + limit;
        let request =
            RegisterTaskRequest { incarnation: self.incarnation, source_task_id: self.node };
        let reply = self.send_by(request.into(), deadline).await;
        let reply = reply
            .ok_or_else(|| self.late(format!("node {} could not join", self.node), limit))??;

        let (metadata, response, _) = reply.into_parts();
        let incarnation = expect::<RegisterTaskResponse>(response)?.service_incarnation;
        let _ = self.job.set(Job { incarnation, terms: Terms::read(&metadata) });
        tokio::spawn(self.clone().keep_alive());
        tokio::spawn(self.clone().await_failure());
        Ok(())
    }

    /// The error of a call that got no answer in `limit`.
    pub(super) fn late(&self, what: String, limit: Duration) -> Error {
        let obstacle = self.obstacle.lock().clone();
        let cause = obstacle.as_ref().or(self.failure.get());
        let cause = cause.map_or(String::new(), |cause| format!(": {}", cause.message()));
        Error::deadline_exceeded(format!("{what} within {limit:?}{cause}"))
    }

    /// Sends a request that the service holds until `deadline`. None if it never answers.
    pub(super) async fn send_by(
        &self,
        request: Request,
        deadline: Instant,
    ) -> Option<Result<tonic::Response<Response>, Refusal>> {
        let overdue = async {
            tokio::time::sleep_until(deadline).await;
            if self.obstacle.lock().is_none() {
                sleep(VERDICT_TIME).await;
            }
        };
        tokio::select! {
            biased;
            reply = self.exchange(request, Some(deadline)) => Some(reply),
            () = overdue => None,
        }
    }

    pub async fn send(&self, request: impl Into<Request>) -> Result<Response, Refusal> {
        Ok(self.exchange(request.into(), None).await?.into_inner())
    }

    async fn exchange(
        &self,
        request: Request,
        deadline: Option<Instant>,
    ) -> Result<tonic::Response<Response>, Refusal> {
        tokio::select! {
            biased;
            // Boxed, so that each caller's future stays small and is compiled once.
            reply = Box::pin(self.repeat(request, deadline)) => reply,
            end = self.end.wait() => Err(end.clone().into()),
        }
    }

    /// Sends a request again and again, until the service answers or is lost.
    async fn repeat(
        &self,
        mut request: Request,
        deadline: Option<Instant>,
    ) -> Result<tonic::Response<Response>, Refusal> {
        use Method::{DeleteKeyValue, GetAliveTasks, IncrementKeyValue, InsertKeyValue};
        let method = request.method();
        let is_once =
            matches!(method, InsertKeyValue | IncrementKeyValue | DeleteKeyValue | GetAliveTasks);
        let lease = if is_once { Some(self.lease().await) } else { None };
        let (mut pause, mut refused_since) = (FIRST_PAUSE, None);
        loop {
            if let Some(end) = self.end.get() {
                return Err(end.clone().into());
            }
            let obstacle = match self.channel.link().await {
                Ok(link) => {
                    refused_since = None;
                    *self.obstacle.lock() = None;
                    let metadata = self.annotate(&mut request, lease.as_ref(), deadline);
                    match self.channel.call(&link, request.clone(), metadata).await {
                        Err(Refusal { error, detail: Detail::None })
                            if error.code() == Code::Unavailable =>
                        {
                            link.close();
                            if is_once && self.terms().is_none() {
                                let text =
                                    format!("{}; the call may have taken effect", error.message());
                                return Err(Error::unavailable(text).into());
                            }
                            error
                        }
                        Err(Refusal { error, detail: Detail::OtherJob(_) }) => {
                            return Err(self.lose(Error::aborted(error.message())).into());
                        }
                        reply => return reply,
                    }
                }
                Err(failure) if failure.error.code() != Code::Unavailable => {
                    return Err(failure.error.into());
                }
                Err(failure) => {
                    refused_since =
                        failure.is_refused.then(|| refused_since.unwrap_or_else(Instant::now));
                    if refused_since.is_some_and(|since| self.is_gone_after(since.elapsed())) {
                        return Err(self.lose_coordinator("is gone".into()).into());
                    }
                    failure.error
                }
            };
            *self.obstacle.lock() = Some(obstacle);
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    fn terms(&self) -> Option<Terms> {
        self.job.get()?.terms
    }

    /// A coordinator that keeps no state and has stopped listening will not come back.
    fn is_gone_after(&self, refusing: Duration) -> bool {
        self.job.get().is_some_and(|job| match job.terms {
            Some(terms) => !terms.durable && refusing >= terms.reconnect_grace,
            None => refusing >= ServiceOptions::default().reconnect_grace,
        })
    }

    async fn lease(&self) -> Lease<'_> {
        let permit = self.slot_permits.acquire().await.ok();
        let slot = self.free_slots.lock().pop().expect("there is a slot for each permit");
        let ticket = Ticket { slot, sequence: self.sequence.fetch_add(1, SeqCst) };
        Lease { session: self, ticket, _permit: permit }
    }

    /// The metadata of one try, which also gets the time that is left.
    fn annotate(
        &self,
        request: &mut Request,
        lease: Option<&Lease<'_>>,
        deadline: Option<Instant>,
    ) -> MetadataMap {
        let mut metadata = MetadataMap::new();
        if let Some(lease) = lease {
            lease.ticket.write(&mut metadata);
        }
        if let (Request::RegisterTask(_), Some(name)) = (&request, &self.options.job_name) {
            metadata.insert_bin(wire::JOB_NAME, BinaryMetadataValue::from_bytes(name.as_bytes()));
        }
        if let Some(deadline) = deadline {
            let left = wire::millis(deadline.saturating_duration_since(Instant::now()));
            match request {
                Request::Barrier(barrier) => barrier.barrier_timeout_in_ms = left as i64,
                _ => drop(metadata.insert(wire::PATIENCE, left.into())),
            }
        }
        metadata
    }

    /// Sends heartbeats, and one at once when a connection closes, which shows that we live.
    async fn keep_alive(self: Arc<Self>) {
        let Ok(incarnations) = self.identity() else { return };
        let request = HeartbeatRequest {
            incarnations,
            incarnation: self.incarnation,
            source_task_id: self.node,
        };
        let own = self.options.heartbeat_timeout;
        let shortest = self.terms().map_or(own, |terms| terms.heartbeat_timeout.min(own));
        let interval = self.options.heartbeat_interval.min(shortest / 4);
        // Counted in tries, so that time in which this process was stopped does not count.
        let mut silence = Duration::ZERO;
        loop {
            if let Some(link) = self.channel.open_link() {
                let _ = timeout(interval, link.closed()).await;
            }
            match timeout(shortest / 2, self.send(request)).await {
                Ok(Ok(_)) => silence = Duration::ZERO,
                Ok(Err(refusal)) => return self.fail(refusal.error, true),
                Err(_) => {
                    silence += shortest / 2;
                    if silence >= own {
                        self.lose_coordinator(format!("has not answered for {own:?}"));
                        return;
                    }
                    self.channel.hang_up();
                }
            }
        }
    }

    async fn await_failure(self: Arc<Self>) {
        while let Ok(incarnations) = self.identity() {
            match self.send(PollForErrorRequest { incarnations, source_task_id: self.node }).await {
                // The service is stopping, and may be started again.
                Err(Refusal { error, detail: Detail::None }) if error.code() == Code::Cancelled => {
                }
                Err(refusal) => return self.fail(refusal.error, true),
                Ok(_) => {}
            }
            sleep(LONGEST_PAUSE).await;
        }
    }

    fn fail(&self, error: Error, is_reported: bool) {
        if self.is_leaving.load(SeqCst) || self.failure.set(error.clone()).is_err() {
            return;
        }
        let Some(callback) = self.options.on_failure.clone() else {
            return tracing::warn!("node {}: {}", self.node, error.message().escape_debug());
        };
        self.is_told.store(true, SeqCst);
        let thread = std::thread::Builder::new().name("ferrule-failure".into());
        if let Err(error) = thread.spawn(move || callback.0(error, is_reported)) {
            tracing::error!("cannot start a thread for the failure callback: {error}");
        }
    }

    fn lose_coordinator(&self, how: String) -> Error {
        let host =
            self.options.host_node.map_or(String::new(), |node| format!(", in node {node},"));
        let before =
            self.failure.get().map_or(String::new(), |e| format!("; before, {}", e.message()));
        let address = &self.channel.address;
        self.lose(Error::unavailable(format!("the coordinator at {address}{host} {how}{before}")))
    }

    fn lose(&self, error: Error) -> Error {
        self.fail(error.clone(), false);
        self.close(error.clone());
        error
    }

    pub async fn ended(&self) -> Error {
        self.end.wait().await.clone()
    }

    pub(super) fn close(&self, why: Error) {
        let _ = self.end.set(why);
        self.channel.hang_up();
    }
}
