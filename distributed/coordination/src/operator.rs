//! Looking at a job, and preempting it, from outside.

use std::fmt;
use std::time::Duration;

use ferrule_core::{Code, Error, Result};
use ferrule_proto::Request;
use ferrule_proto::ferrule::coordination::{NodeState, StatusRequest, StatusResponse};
use ferrule_proto::xla::coordination::{Incarnations, InsertKeyValueRequest};
use serde_json::json;
use tonic::metadata::MetadataMap;

use crate::ClientOptions;
use crate::client::{Channel, expect};
use crate::machine::ranges;
use crate::preemption::notice;
use crate::refusal::{Detail, Refusal, quote};
use crate::service::no_resources;

/// Larger jobs list their nodes in groups.
const LISTED_ONE_BY_ONE: usize = 64;

pub(crate) const STATES: [NodeState; 5] = [
    NodeState::NeverStarted,
    NodeState::Joining,
    NodeState::Running,
    NodeState::Left,
    NodeState::Dead,
];

pub(crate) fn state_name(state: NodeState) -> &'static str {
    match state {
        NodeState::NeverStarted => "never_started",
        NodeState::Joining => "joining",
        NodeState::Running => "running",
        NodeState::Left => "left",
        NodeState::Dead => "dead",
    }
}

/// Asks a coordinator who is alive and who waits for whom.
pub fn status(address: &str, options: &ClientOptions) -> Result<Status> {
    visit(address, options, async |channel| match ask(channel, StatusRequest {}.into()).await {
        Err(refusal) if refusal.error.code() == Code::Unimplemented => {
            Err(Error::unimplemented(format!("{address} is not a Ferrule coordinator")))
        }
        reply => Ok(Status(expect(reply?)?)),
    })
}

/// Gives a job its preemption notice. Returns false if it already had one.
pub fn preempt(address: &str, options: &ClientOptions) -> Result<bool> {
    visit(address, options, async |channel| {
        let insert = |service_incarnation| {
            let from = Incarnations { task_id: -1, task_incarnation: 0, service_incarnation };
            let (incarnations, kv) = (Some(from), Some(notice()));
            ask(channel, InsertKeyValueRequest { incarnations, kv, allow_overwrite: false }.into())
        };
        // A service gives its incarnation to a caller that has the wrong one.
        let reply = match insert(0).await {
            Err(Refusal { detail: Detail::OtherJob(incarnation), .. }) => insert(incarnation).await,
            reply => reply,
        };
        match reply {
            Err(refusal) if refusal.error.code() == Code::AlreadyExists => Ok(false),
            reply => Ok(reply.map(|_| true)?),
        }
    })
}

async fn ask(channel: &Channel, request: Request) -> Result<ferrule_proto::Response, Refusal> {
    let link = channel.link().await.map_err(|failure| failure.error)?;
    Ok(channel.call(&link, request, MetadataMap::new()).await?.into_inner())
}

fn visit<T>(
    address: &str,
    options: &ClientOptions,
    work: impl AsyncFnOnce(&Channel) -> Result<T>,
) -> Result<T> {
    let channel = Channel::new(address, options)?.into_outsider();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(no_resources)?;
    let limit = options.rpc_timeout;
    let result = runtime.block_on(async { tokio::time::timeout(limit, work(&channel)).await });
    runtime.shutdown_background();
    result
        .map_err(|_| Error::deadline_exceeded(format!("{address} did not answer in {limit:?}")))?
}

/// A job at one moment. It displays as a report for a terminal.
pub struct Status(pub(crate) StatusResponse);

impl Status {
    /// The form that `ferrule status --json` and `/status.json` promise.
    pub fn to_json(&self) -> String {
        let (job, seconds) = (&self.0, |millis: u64| millis as f64 / 1e3);
        let nodes = job.nodes.iter().enumerate().map(|(id, node)| {
            json!({
                "id": id,
                "state": state_name(node.state()),
                "heartbeat_age_seconds": node.heartbeat_age_ms.map(seconds),
                "detail": node.detail,
            })
        });
        let barriers = job.barriers.iter().map(|barrier| {
            json!({
                "name": barrier.name,
                "age_seconds": seconds(barrier.age_ms),
                "arrived": barrier.arrived,
                "missing": barrier.missing,
            })
        });
        let keys = job.awaited_keys.iter().map(|k| json!({ "key": k.key, "waiters": k.waiters }));
        json!({
            "num_nodes": job.nodes.len(),
            "started": job.started,
            "recoverable": job.recoverable,
            "preempted": job.preempted,
            "heartbeat_timeout_seconds": seconds(job.heartbeat_timeout_ms),
            "keys": job.keys,
            "store_bytes": job.store_bytes,
            "waiting_calls": job.waiting_calls,
            "nodes": Vec::from_iter(nodes),
            "barriers": Vec::from_iter(barriers),
            "awaited_keys": Vec::from_iter(keys),
        })
        .to_string()
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let job = &self.0;
        let counts = STATES.iter().filter_map(|&state| {
            let count = job.nodes.iter().filter(|node| node.state() == state).count();
            (count > 0).then(|| format!("{count} {}", state_name(state).replace('_', " ")))
        });
        let noun = if job.nodes.len() == 1 { "node" } else { "nodes" };
        writeln!(f, "{} {noun}: {}", job.nodes.len(), counts.collect::<Vec<_>>().join(", "))?;
        writeln!(f, "{} keys, {} bytes", job.keys, job.store_bytes)?;
        if job.preempted {
            writeln!(f, "the job has a preemption notice")?;
        }

        writeln!(f, "\n{:<12}{:<16}DOING", "NODE", "HEARTBEAT")?;
        let mut first = 0;
        let is_large = job.nodes.len() > LISTED_ONE_BY_ONE;
        for group in job.nodes.chunk_by(|a, b| is_large && a.detail == b.detail) {
            let ids = ranges(&Vec::from_iter(first..first + group.len() as u32));
            let age = group.iter().filter_map(|node| node.heartbeat_age_ms).max();
            let age = age.map_or("none".into(), |age| format!("{:.1} s ago", age as f64 / 1e3));
            // A node's last words are its own text, and must not steer the terminal.
            let detail = group[0].detail.replace(char::is_control, " ");
            writeln!(f, "{ids:<12}{age:<16}{detail}")?;
            first += group.len() as u32;
        }
        if !(job.barriers.is_empty() && job.awaited_keys.is_empty()) {
            writeln!(f)?;
        }
        for barrier in &job.barriers {
            writeln!(
                f,
                "barrier {}: open for {:.1?}, {} arrived, missing node{} {}",
                quote(&barrier.name),
                Duration::from_millis(barrier.age_ms),
                barrier.arrived,
                if barrier.missing.len() == 1 { "" } else { "s" },
                ranges(&barrier.missing)
            )?;
        }
        for key in &job.awaited_keys {
            writeln!(f, "key {}: {} waiting", quote(&key.key), key.waiters)?;
        }
        Ok(())
    }
}
