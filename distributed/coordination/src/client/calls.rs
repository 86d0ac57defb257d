//! Keys, barriers and leaving, as a node calls them.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use bytes::Bytes;
use ferrule_core::{Code, Error, Result};
use ferrule_proto::ferrule::coordination::{LeaveRequest, StatusRequest, StatusResponse};
use ferrule_proto::xla::coordination::{
    BarrierRequest, BarrierResponse, DeleteKeyValueRequest, GetAliveTasksRequest,
    GetAliveTasksResponse, GetKeyValueDirRequest, GetKeyValueDirResponse, GetKeyValueRequest,
    GetKeyValueResponse, IncrementKeyValueRequest, IncrementKeyValueResponse,
    InsertKeyValueRequest, KeyValueEntry, ReportErrorToServiceRequest, ShutdownTaskRequest,
    TryGetKeyValueRequest, TryGetKeyValueResponse,
};
use ferrule_proto::{Request, Response};
use tokio::time::{Instant, timeout};

use super::expect;
use super::session::Session;
use crate::options::FOREVER;
use crate::refusal::{Detail, Refusal, quote, shorten};

/// The limit of the last look for a key whose wait is over.
const LAST_LOOK: Duration = Duration::from_secs(1);
/// How long a process that is ending tries to tell the coordinator.
const FAREWELL_TIME: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct BarrierUse {
    next: i64,
    is_waiting: bool,
}

struct Waiting<'a>(&'a Session, &'a str);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if let Some(barrier) = self.0.barriers.lock().get_mut(self.1) {
            barrier.is_waiting = false;
        }
    }
}

fn wire_ids(nodes: &[u32]) -> Result<Vec<i32>> {
    let unknown = |id| Error::invalid_argument(format!("there is no node {id}"));
    nodes.iter().map(|&id| id.try_into().map_err(|_| unknown(id))).collect()
}

impl Session {
    /// A call that waits for no other node.
    pub async fn ask(&self, request: impl Into<Request>) -> Result<Response> {
        let (request, limit) = (request.into(), self.options.rpc_timeout.min(FOREVER));
        let method = request.method().name();
        match timeout(limit, self.send(request)).await {
            Ok(reply) => Ok(reply?),
            Err(_) => Err(self.late(format!("the coordinator did not answer {method}"), limit)),
        }
    }

    pub async fn insert(&self, entry: KeyValueEntry, allow_overwrite: bool) -> Result<()> {
        let incarnations = self.identity()?;
        self.ask(InsertKeyValueRequest { incarnations, kv: Some(entry), allow_overwrite }).await?;
        Ok(())
    }

    /// Waits for a key with no limit, whatever becomes of the other nodes.
    pub async fn await_key(&self, key: &str) -> Result<Bytes> {
        let request = GetKeyValueRequest { incarnations: self.identity()?, key: key.into() };
        let response: GetKeyValueResponse = expect(self.send(request).await?)?;
        Ok(response.kv.unwrap_or_default().value)
    }

    /// The key may be a dead node's to write, so a failure ends the wait. Once the program knows
    /// of the failure it does not: the survivors may be waiting for each other.
    pub(super) async fn get(&self, key: &str, limit: Duration) -> Result<Bytes> {
        let failure = tokio::select! {
            biased;
            value = timeout(limit.min(FOREVER), self.await_key(key)) => match value {
                Ok(value) => return value,
                Err(_) => None,
            },
            failure = self.failure.wait(), if !self.is_told.load(SeqCst) => Some(failure),
        };
        if let Ok(Ok(Some(value))) = timeout(LAST_LOOK, self.try_get(key)).await {
            return Ok(value);
        }
        let key = quote(key);
        let Some(failure) = failure else {
            return Err(self.late(format!("key {key} was not set"), limit));
        };
        self.is_told.store(true, SeqCst);
        Err(Error::new(
            failure.code(),
            format!("while waiting for key {key}: {}", failure.message()),
        ))
    }

    pub(super) async fn try_get(&self, key: &str) -> Result<Option<Bytes>> {
        let request = TryGetKeyValueRequest { incarnations: self.identity()?, key: key.into() };
        match self.ask(request).await {
            Err(error) if error.code() == Code::NotFound => Ok(None),
            reply => {
                Ok(Some(expect::<TryGetKeyValueResponse>(reply?)?.kv.unwrap_or_default().value))
            }
        }
    }

    pub async fn list(&self, directory: &str) -> Result<Vec<(String, Bytes)>> {
        let (incarnations, directory_key) = (self.identity()?, directory.into());
        let response = self.ask(GetKeyValueDirRequest { incarnations, directory_key }).await?;
        let entries = expect::<GetKeyValueDirResponse>(response)?.kv;
        Ok(entries.into_iter().map(|entry| (entry.key, entry.value)).collect())
    }

    pub(super) async fn increment(&self, key: &str, increment: i64) -> Result<i64> {
        let (incarnations, key) = (self.identity()?, key.into());
        let response = self.ask(IncrementKeyValueRequest { incarnations, key, increment }).await?;
        let sum = expect::<IncrementKeyValueResponse>(response)?.kv.unwrap_or_default().value;
        let sum = str::from_utf8(&sum).ok().and_then(|text| text.parse().ok());
        sum.ok_or_else(|| Error::internal("the coordinator's sum is not an integer"))
    }

    pub(super) async fn delete(&self, key: &str) -> Result<()> {
        let (incarnations, key) = (self.identity()?, key.into());
        self.ask(DeleteKeyValueRequest { incarnations, key, is_directory: true }).await.map(drop)
    }

    pub async fn barrier(&self, name: &str, limit: Duration, nodes: &[u32]) -> Result<()> {
        let (incarnations, task_ids) = (self.identity()?, wire_ids(nodes)?);
        let counter = {
            let mut barriers = self.barriers.lock();
            let barrier = barriers.entry(name.into()).or_default();
            if std::mem::replace(&mut barrier.is_waiting, true) {
                let text = format!("this node already waits at barrier {}", quote(name));
                return Err(Error::failed_precondition(text));
            }
            barrier.next
        };
        let _waiting = Waiting(self, name);
        let request = BarrierRequest {
            incarnations,
            barrier_id: name.into(),
            task_ids,
            source_task_id: self.node,
            counter,
            ..Default::default()
        };
        let reply = self.send_by(request.into(), Instant::now() + limit.min(FOREVER)).await;
        let (used, result) = match reply {
            None => return Err(self.late(format!("barrier {} got no answer", quote(name)), limit)),
            Some(Ok(reply)) => (expect::<BarrierResponse>(reply.into_inner())?.counter, Ok(())),
            Some(Err(Refusal { error, detail: Detail::Barrier(_, used) })) => (used, Err(error)),
            Some(Err(refusal)) => return Err(refusal.error),
        };
        if let Some(barrier) = self.barriers.lock().get_mut(name) {
            barrier.next = used.saturating_add(1);
        }
        if result.as_ref().is_err_and(|error| self.tells_of_failure(error)) {
            self.is_told.store(true, SeqCst);
        }
        result
    }

    /// A barrier's error can overtake the news of the death that caused it.
    fn tells_of_failure(&self, error: &Error) -> bool {
        self.failure.initialized() || matches!(error.code(), Code::Unavailable | Code::Aborted)
    }

    pub(super) async fn num_nodes(&self) -> Result<usize> {
        self.identity()?;
        match self.send(StatusRequest {}).await {
            Err(Refusal { error, .. }) if error.code() == Code::Unimplemented => {
                let text = "this coordinator does not say how many nodes there are; give num_nodes";
                Err(Error::failed_precondition(text))
            }
            response => Ok(expect::<StatusResponse>(response?)?.nodes.len()),
        }
    }

    pub(super) async fn live_nodes(&self, nodes: &[u32]) -> Result<Vec<(u32, u64)>> {
        let (incarnations, task_ids) = (self.identity()?, wire_ids(nodes)?);
        let request =
            GetAliveTasksRequest { incarnations, requesting_task_id: self.node, task_ids };
        let response: GetAliveTasksResponse = expect(self.send(request).await?)?;
        let ids = response.alive_task_ids.into_iter().map(|id| id as u32);
        let mut alive: Vec<_> = ids.zip(response.incarnations).collect();
        alive.sort_unstable();
        if self.failure.initialized() && alive.len() < nodes.len() {
            self.is_told.store(true, SeqCst);
        }
        Ok(alive)
    }

    /// Leaves, and waits for the other nodes to. Only that wait running out is an error: a job
    /// that has failed or lost its coordinator has been left all the same.
    pub(super) async fn shut_down(&self) -> Result<()> {
        let Ok(incarnations) = self.identity() else { return Ok(()) };
        let limit = self.options.shutdown_timeout.min(FOREVER);
        let request = ShutdownTaskRequest { incarnations, source_task_id: self.node };
        match self.send_by(request.into(), Instant::now() + limit).await {
            None => Err(self.late("the job did not shut down".into(), limit)),
            Some(Err(Refusal { error, .. })) if error.code() == Code::DeadlineExceeded => {
                Err(error)
            }
            Some(Err(Refusal { error, .. })) => {
                tracing::warn!("node {} left a job that had failed: {error}", self.node);
                Ok(())
            }
            Some(Ok(_)) => Ok(()),
        }
    }

    /// Leaves at once. jaxlib's service has no way to, and would abort the others if we went.
    pub(super) async fn leave(&self) -> Result<()> {
        if self.job.get().is_some_and(|job| job.terms.is_none()) {
            return self.shut_down().await;
        }
        let Ok(incarnations) = self.identity() else { return Ok(()) };
        self.say_farewell(LeaveRequest { incarnations }.into()).await
    }

    pub(super) async fn report(&self, message: &str) -> Result<()> {
        let Ok(incarnations) = self.identity() else { return Ok(()) };
        let request = ReportErrorToServiceRequest {
            incarnations,
            source_task_id: self.node,
            error_code: Code::Aborted as i32,
            error_message: shorten(message, 2000).into(),
        };
        self.say_farewell(request.into()).await
    }

    async fn say_farewell(&self, request: Request) -> Result<()> {
        match timeout(FAREWELL_TIME, self.send(request)).await {
            Ok(reply) => Ok(reply.map(drop)?),
            Err(_) => Err(self.late("the coordinator did not answer".into(), FAREWELL_TIME)),
        }
    }
}
