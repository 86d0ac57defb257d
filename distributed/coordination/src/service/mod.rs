//! The coordinator on a thread of its own: sockets and a clock around the state machine.

mod grpc;
mod http;
mod hub;
mod listener;
mod metrics;
mod writer;

use std::net::SocketAddr;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use ferrule_core::sync::{Condvar, Mutex};
use ferrule_core::{Error, Result};
use tokio::task::JoinSet;

use self::hub::Hub;
use self::listener::{Listener, Port};
use crate::journal::Directory;
use crate::machine::{Config, Coordinator};
use crate::options::{FOREVER, positive};
use crate::os::{Origin, make_room_for_descriptors};
use crate::secret::new_incarnation;
use crate::tls::Credentials;
use crate::wire::Terms;
use crate::{Purpose, Secret, ServiceOptions};

const MAX_NODES: u32 = 1 << 20;
const MAX_VALUE_BYTES: usize = 2 << 30;
/// How long a service that stops gives its last replies to leave.
const FLUSH_TIME: Duration = Duration::from_secs(1);

/// What every connection needs.
struct Shared {
    hub: Arc<Hub>,
    options: ServiceOptions,
    terms: Terms,
    grpc_key: Option<String>,
    http_key: Option<String>,
    credentials: Option<Credentials>,
    /// How the service ended, once its ports and files are closed.
    end: Mutex<Option<Result<()>>>,
    ended: Condvar,
}

/// A running coordinator. Dropping it stops it.
pub struct Service {
    shared: Arc<Shared>,
    address: SocketAddr,
    http_address: Option<SocketAddr>,
    origin: Origin,
}

impl Service {
    /// Listens on `address`, which is `HOST:PORT`, for a job of `num_nodes` processes.
    pub fn start(address: &str, num_nodes: u32, mut options: ServiceOptions) -> Result<Self> {
        let config = configure(num_nodes, &mut options)?;
        let secret = Secret::or_env(options.token.as_ref())?;
        let credentials = options.tls.as_ref().map(Credentials::load).transpose()?;

        let grpc = listener::bind(address)?;
        make_room_for_descriptors(&grpc.socket, num_nodes);
        let http = options.http.as_deref().map(listener::bind).transpose()?;
        let (address, http_address) = (grpc.address, http.as_ref().map(|http| http.address));
        for open in [Some(address), http_address].into_iter().flatten() {
            if !open.ip().to_canonical().is_loopback() && secret.is_none() && credentials.is_none()
            {
                tracing::warn!("{open} is open to other hosts with neither a token nor TLS");
            }
        }

        let terms = Terms {
            heartbeat_timeout: config.heartbeat_timeout,
            reconnect_grace: config.reconnect_grace,
            durable: config.durable,
        };
        let mut machine = Coordinator::new(config, new_incarnation()?);
        let journal = match &options.state_dir {
            Some(path) => {
                let directory = Directory::lock(path)?;
                directory.read(&mut |record| machine.replay(record))?;
                Some(directory.into_journal(machine.snapshot())?)
            }
            None => None,
        };
        let shared = Arc::new(Shared {
            hub: Hub::new(machine, journal)?,
            options,
            terms,
            grpc_key: secret.as_ref().map(|secret| secret.key(Purpose::Coordinator)),
            http_key: secret.as_ref().map(|secret| secret.key(Purpose::Http)),
            credentials,
            end: Mutex::new(None),
            ended: Condvar::default(),
        });

        let ending = Ending(shared.clone());
        let thread = thread::Builder::new().name("ferrule-service".into());
        thread.spawn(move || run(&ending.0, grpc, http)).map_err(no_resources)?;
        Ok(Self { shared, address, http_address, origin: Origin::here() })
    }

    /// Where it listens, with the real port if 0 was asked for.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Where the status page is, if there is one.
    pub fn http_address(&self) -> Option<SocketAddr> {
        self.http_address
    }

    /// Whether a node that has joined has neither left nor died, and so still needs the service.
    pub fn is_needed(&self) -> bool {
        self.origin.is_here() && self.shared.hub.is_needed()
    }

    /// The nodes that have left or died, in the order in which they did.
    pub fn departures(&self) -> Vec<u32> {
        self.shared.hub.departures()
    }

    /// Asks the service to stop. Calls that wait are ended; the nodes stay in the stored state.
    pub fn stop(&self) {
        if self.origin.is_here() {
            self.shared.hub.stop(Ok(()));
        }
    }

    /// Waits until the service has stopped. By itself it does so only if it cannot store its state.
    pub fn wait_timeout(&self, timeout: Duration) -> Option<Result<()>> {
        if let Err(error) = self.origin.check("coordination service") {
            return Some(Err(error));
        }
        self.shared.ended.wait_while(self.shared.end.lock(), timeout, |end| end.is_none()).clone()
    }

    /// Stops the service, and returns once its ports and its state directory are free.
    pub fn shutdown(&self) -> Result<()> {
        self.stop();
        self.wait_timeout(FOREVER).unwrap_or(Ok(()))
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        // Whoever wanted the result has asked for it.
        let _ = self.shutdown();
    }
}

fn configure(num_nodes: u32, options: &mut ServiceOptions) -> Result<Config> {
    if !(1..=MAX_NODES).contains(&num_nodes) {
        let text = format!("a job has 1 to {MAX_NODES} nodes, not {num_nodes}");
        return Err(Error::invalid_argument(text));
    }
    if options.max_value_bytes > MAX_VALUE_BYTES {
        let text = format!("the limit on a value can be {MAX_VALUE_BYTES} bytes at most");
        return Err(Error::invalid_argument(text));
    }
    options.heartbeat_timeout = positive("the heartbeat timeout", options.heartbeat_timeout)?;
    Ok(Config {
        num_nodes,
        recoverable: options.recoverable,
        durable: options.state_dir.is_some(),
        heartbeat_timeout: options.heartbeat_timeout,
        reconnect_grace: options.reconnect_grace.min(FOREVER),
        register_timeout: options.register_timeout,
        shutdown_timeout: options.shutdown_timeout,
        max_value_bytes: options.max_value_bytes,
        max_store_bytes: options.max_store_bytes,
        max_waiters: options.max_waiters,
    })
}

pub(crate) fn no_resources(error: std::io::Error) -> Error {
    Error::resource_exhausted(format!("cannot start a thread or open a descriptor: {error}"))
}

/// Publishes the end of the service's thread, even if that panics or never starts.
struct Ending(Arc<Shared>);

impl Drop for Ending {
    fn drop(&mut self) {
        *self.0.end.lock() = Some(self.0.hub.finish());
        self.0.ended.notify_all();
    }
}

fn run(shared: &Arc<Shared>, grpc: Listener, http: Option<Listener>) {
    let runtime = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => runtime,
        Err(error) => return shared.hub.stop(Err(no_resources(error))),
    };
    runtime.block_on(async {
        let mut ports = JoinSet::new();
        ports.spawn(grpc.serve(shared.clone(), Port::Grpc));
        if let Some(http) = http {
            ports.spawn(http.serve(shared.clone(), Port::Http));
        }
        tokio::select! {
            () = shared.hub.keep_time() => {}
            () = shared.hub.stopping() => {}
        }
        shared.hub.hang_up();
        let _ = tokio::time::timeout(FLUSH_TIME, ports.join_all()).await;
    });
}
