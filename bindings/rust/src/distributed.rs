//! Coordinating the processes of a job: keys, barriers, liveness and preemption; and collective
//! operations among them, in a [`ProcessGroup`].
//!
//! The coordinator's protocol is JAX's, so either end can be jaxlib's. Every call to it blocks.
//!
//! ```
//! use std::time::Duration;
//!
//! use ferrule::distributed::{Client, Service};
//!
//! let service = Service::start("127.0.0.1:0", 1, Default::default())?;
//! let client = Client::connect(&service.address().to_string(), 0, Default::default())?;
//! client.set("greeting", b"hello")?;
//! client.barrier("ready", Duration::from_secs(60))?;
//! assert_eq!(client.get("greeting", Duration::from_secs(60))?, b"hello");
//! client.shutdown()?;
//! # Ok::<(), ferrule::Error>(())
//! ```

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

pub use ferrule_collectives::ReduceOp;
use ferrule_coordination as inner;
pub use ferrule_coordination::{
    ClientOptions, FailureCallback, MutualTls, Purpose, Secret, ServiceOptions,
};

pub use crate::group::{GroupOptions, ProcessGroup, Work};
use crate::{Error, KeyValueStore, Result};

/// A running coordinator. Dropping it stops it.
pub struct Service(inner::Service);

impl Service {
    /// Listens on `address`, which is `HOST:PORT`, for a job of `num_nodes` processes.
    pub fn start(address: &str, num_nodes: u32, options: ServiceOptions) -> Result<Self> {
        inner::Service::start(address, num_nodes, options).map(Self)
    }

    /// Where it listens, with the real port if 0 was asked for.
    pub fn address(&self) -> SocketAddr {
        self.0.address()
    }

    /// Where the status page is, if there is one.
    pub fn http_address(&self) -> Option<SocketAddr> {
        self.0.http_address()
    }

    /// Stops, and returns once the ports and the state directory are free.
    pub fn shutdown(&self) -> Result<()> {
        self.0.shutdown()
    }
}

/// One node of a job. Any number of threads may call it at once. Dropping it leaves the job, as
/// a failed node if the thread is panicking.
pub struct Client(inner::Client);

impl Client {
    /// Joins the job of the coordinator at `address`, and waits until every node has.
    pub fn connect(address: &str, node_id: u32, options: ClientOptions) -> Result<Self> {
        let client = inner::Client::new(address, node_id, options)?;
        client.connect().wait()?;
        Ok(Self(client))
    }

    /// This node's id.
    pub fn node_id(&self) -> u32 {
        self.0.node_id()
    }

    /// The first failure of a node or of the coordinator that this node has heard of.
    pub fn failure(&self) -> Option<Error> {
        self.0.failure()
    }

    /// Stores a value under a new key, or fails with `ALREADY_EXISTS`.
    pub fn set(&self, key: &str, value: &[u8]) -> Result<()> {
        self.0.set(key, value.to_vec(), false).wait()
    }

    /// Stores a value, in place of any that the key has.
    pub fn overwrite(&self, key: &str, value: &[u8]) -> Result<()> {
        self.0.set(key, value.to_vec(), true).wait()
    }

    /// Waits for a key.
    pub fn get(&self, key: &str, timeout: Duration) -> Result<Vec<u8>> {
        KeyValueStore::get(&self.0, key, timeout)
    }

    /// The key's value if it has one now.
    pub fn try_get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        KeyValueStore::try_get(&self.0, key)
    }

    /// All keys below `directory/` with their values, in order.
    pub fn list(&self, directory: &str) -> Result<Vec<(String, Vec<u8>)>> {
        let entries = self.0.list(directory).wait()?;
        Ok(entries.into_iter().map(|(key, value)| (key, value.into())).collect())
    }

    /// Adds to a value in decimal text, which starts from 0, and returns the sum.
    pub fn increment(&self, key: &str, by: i64) -> Result<i64> {
        self.0.increment(key, by).wait()
    }

    /// Removes a key and all keys below it.
    pub fn delete(&self, key: &str) -> Result<()> {
        self.0.delete(key).wait()
    }

    /// Waits until every node is at this barrier. A name can be used again.
    pub fn barrier(&self, name: &str, timeout: Duration) -> Result<()> {
        self.0.barrier(name, timeout, &[]).wait()
    }

    /// Waits until all of `nodes`, which include this one, are at this barrier.
    pub fn barrier_among(&self, name: &str, nodes: &[u32], timeout: Duration) -> Result<()> {
        if nodes.is_empty() {
            return Err(Error::invalid_argument("a barrier needs at least one node"));
        }
        self.0.barrier(name, timeout, nodes).wait()
    }

    /// Waits until those of `nodes` that live have all asked, and gives each the same map from
    /// their ids to their incarnations. A node that is replaced gets a new incarnation.
    pub fn live_nodes(&self, nodes: &[u32]) -> Result<BTreeMap<u32, u64>> {
        Ok(self.0.live_nodes(nodes).wait()?.into_iter().collect())
    }

    /// Leaves the job, and waits until the other nodes have left or died.
    pub fn shutdown(&self) -> Result<()> {
        self.0.shutdown().wait()
    }

    /// Leaves the job as a failed node. The others get `reason` in their errors.
    pub fn abort(&self, reason: &str) -> Result<()> {
        self.0.abort(reason).wait()
    }
}

impl KeyValueStore for Client {
    fn set(&self, key: &str, value: &[u8]) -> Result<()> {
        self.set(key, value)
    }

    fn get(&self, key: &str, timeout: Duration) -> Result<Vec<u8>> {
        self.get(key, timeout)
    }

    fn try_get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        self.try_get(key)
    }
}

/// Finds the one step at which all nodes stop, once any of them gets SIGTERM. While it lives,
/// SIGTERM does not end the process; a handler that the program has installed still runs.
pub struct PreemptionSync(inner::PreemptionSync);

impl PreemptionSync {
    /// Starts to watch for SIGTERM, and for a notice from another node.
    pub fn new(client: &Client) -> Result<Self> {
        inner::PreemptionSync::new(&client.0).map(Self)
    }

    /// Call once in each step, with the same numbers on every node. True at the one step at which
    /// all stop. If the nodes could not agree, one call fails with the cause.
    pub fn reached_sync_point(&self, step: i64) -> Result<bool> {
        self.0.reached_sync_point(step)
    }
}
