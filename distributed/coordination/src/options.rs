//! Settings of the service and the client.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ferrule_core::{Error, Result};

use crate::{MutualTls, Secret};

/// Stands for any longer wait, so that adding one to an instant cannot overflow.
pub(crate) const FOREVER: Duration = Duration::from_secs(365 * 86_400);

/// Settings of a coordinator. [`Duration::MAX`] means no limit.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ServiceOptions {
    /// A node that is silent for this long is dead. 100 s.
    pub heartbeat_timeout: Duration,
    /// A Ferrule client whose connection closed is dead unless it is back within this. 0.7 s.
    pub reconnect_grace: Duration,
    /// How long the first node waits for the last to join. One hour.
    pub register_timeout: Duration,
    /// How long a node that shuts down waits for the others. As long as its client asks.
    pub shutdown_timeout: Duration,
    /// Whether a new process may take the place of a node. If so, a death fails nobody else.
    pub recoverable: bool,
    /// Where to keep the state that a restarted coordinator goes on from.
    pub state_dir: Option<PathBuf>,
    /// The `HOST:PORT` of the status page, the metrics and the health endpoint.
    pub http: Option<String>,
    /// The job's secret. If none is given, that in `FERRULE_TOKEN` is used.
    pub token: Option<Secret>,
    /// The certificates for mutual TLS, on both ports.
    pub tls: Option<MutualTls>,
    /// If both sides name their job, a client with another name may not join.
    pub job_name: Option<String>,
    /// The largest value. 128 MiB; at most 2 GiB.
    pub max_value_bytes: usize,
    /// The largest sum of keys and values. 4 GiB.
    pub max_store_bytes: usize,
    /// The most calls that may wait at once. 200,000.
    pub max_waiters: usize,
}

impl Default for ServiceOptions {
    fn default() -> Self {
        Self {
            heartbeat_timeout: Duration::from_secs(100),
            reconnect_grace: Duration::from_millis(700),
            register_timeout: Duration::from_secs(3600),
            shutdown_timeout: Duration::MAX,
            recoverable: false,
            state_dir: None,
            http: None,
            token: None,
            tls: None,
            job_name: None,
            max_value_bytes: 128 << 20,
            max_store_bytes: 4 << 30,
            max_waiters: 200_000,
        }
    }
}

/// Told, once and on a thread of its own, that a node or the coordinator has failed. The flag
/// says whether the coordinator reported it.
#[derive(Clone)]
pub struct FailureCallback(pub(crate) Arc<dyn Fn(Error, bool) + Send + Sync>);

impl FailureCallback {
    /// Wraps a function.
    pub fn new(callback: impl Fn(Error, bool) + Send + Sync + 'static) -> Self {
        Self(Arc::new(callback))
    }
}

impl fmt::Debug for FailureCallback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("FailureCallback")
    }
}

/// Settings of a client. [`Duration::MAX`] means no limit.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClientOptions {
    /// The limit of a call that waits for no other node. 120 s.
    pub rpc_timeout: Duration,
    /// How long to wait for the coordinator and the other nodes when joining. 300 s.
    pub init_timeout: Duration,
    /// How long to wait for the other nodes when shutting down. 300 s.
    pub shutdown_timeout: Duration,
    /// The time between heartbeats, unless a timeout calls for less. 10 s.
    pub heartbeat_interval: Duration,
    /// A coordinator that cannot be reached for this long is lost. 100 s.
    pub heartbeat_timeout: Duration,
    /// Whether dropping the client leaves the job. If not, the node counts as dead. True.
    pub shutdown_on_drop: bool,
    /// Whether to gzip requests of 1 KiB or more. False.
    pub compression: bool,
    /// Told of the first failure.
    pub on_failure: Option<FailureCallback>,
    /// The job's secret. If none is given, that in `FERRULE_TOKEN` is used.
    pub token: Option<Secret>,
    /// The certificates for mutual TLS.
    pub tls: Option<MutualTls>,
    /// See [`ServiceOptions::job_name`].
    pub job_name: Option<String>,
    /// The node whose process runs the coordinator, to name when that is lost.
    pub(crate) host_node: Option<u32>,
}

impl Default for ClientOptions {
    fn default() -> Self {
        Self {
            rpc_timeout: Duration::from_secs(120),
            init_timeout: Duration::from_secs(300),
            shutdown_timeout: Duration::from_secs(300),
            heartbeat_interval: Duration::from_secs(10),
            heartbeat_timeout: Duration::from_secs(100),
            shutdown_on_drop: true,
            compression: false,
            on_failure: None,
            token: None,
            tls: None,
            job_name: None,
            host_node: None,
        }
    }
}

pub(crate) fn positive(name: &str, time: Duration) -> Result<Duration> {
    if time < Duration::from_millis(1) {
        return Err(Error::invalid_argument(format!("{name} must be 1 ms or more, not {time:?}")));
    }
    Ok(time.min(FOREVER))
}

/// Splits `HOST:PORT`, where an IPv6 host is in brackets.
pub(crate) fn split_address(address: &str) -> Result<(&str, u16)> {
    let parts = address.trim().rsplit_once(':').and_then(|(host, port)| {
        let host = match host.strip_prefix('[') {
            Some(bracketed) => bracketed.strip_suffix(']')?,
            None if host.contains([':', '/', ' ']) => return None,
            None => host,
        };
        Some((host, port.parse().ok()?)).filter(|_| !host.is_empty())
    });
    parts.ok_or_else(|| {
        Error::invalid_argument(format!(
            "{address:?} is not an address: write HOST:PORT, such as 127.0.0.1:8476 or [::1]:8476"
        ))
    })
}
