//! A node's end of the protocol. It works with Ferrule's service and with jaxlib's.

mod calls;
mod channel;
mod driver;
mod link;
mod session;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use bytes::Bytes;
use ferrule_core::{Error, KeyValueStore, Result};
use ferrule_proto::xla::coordination::KeyValueEntry;
use ferrule_proto::{Method, Response};

pub(crate) use self::channel::Channel;
use self::driver::Driver;
pub use self::driver::Pending;
pub(crate) use self::session::Session;
use crate::ClientOptions;

pub(crate) fn expect<T: TryFrom<Response, Error = Method>>(response: Response) -> Result<T> {
    let unexpected =
        |method: Method| Error::internal(format!("a stray reply of {}", method.name()));
    response.try_into().map_err(unexpected)
}

/// One node of a job. Any number of threads may call it at once.
pub struct Client {
    pub(crate) session: Arc<Session>,
    pub(crate) driver: Arc<Driver>,
    is_joining: AtomicBool,
}

/// Ends a call to join that failed or was abandoned, so that it can be made again.
struct Joining<'a>(&'a Client);

impl Drop for Joining<'_> {
    fn drop(&mut self) {
        if self.0.session.job.get().is_none() {
            self.0.session.channel.hang_up();
            self.0.is_joining.store(false, SeqCst);
        }
    }
}

/// Closes the client however its last call ends.
struct Closing<'a>(&'a Client);

impl Drop for Closing<'_> {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Client {
    /// A client that has not joined yet. `address` is `HOST:PORT`.
    pub fn new(address: &str, node_id: u32, options: ClientOptions) -> Result<Self> {
        let session = Arc::new(Session::new(address, node_id, options)?);
        Ok(Self { session, driver: Driver::new()?, is_joining: AtomicBool::new(false) })
    }

    fn call<'a, T: Send>(
        &'a self,
        call: impl Future<Output = Result<T>> + Send + 'a,
    ) -> Pending<'a, T> {
        Pending::new(&self.driver, call)
    }

    /// This node's id.
    pub fn node_id(&self) -> u32 {
        self.session.node as u32
    }

    /// The coordinator's address.
    pub fn address(&self) -> &str {
        &self.session.channel.address
    }

    /// The secret in its options.
    pub fn token(&self) -> Option<&crate::Secret> {
        self.session.options.token.as_ref()
    }

    /// How many nodes the job has. JAX's own service does not tell.
    pub fn num_nodes(&self) -> Pending<'_, usize> {
        self.call(self.session.num_nodes())
    }

    /// The first failure of a node or of the coordinator that this node has heard of.
    pub fn failure(&self) -> Option<Error> {
        self.session.failure.get().cloned()
    }

    /// Joins the job, and waits until every node has.
    pub fn connect(&self) -> Pending<'_, ()> {
        self.call(async {
            if self.session.end.initialized() || self.is_joining.swap(true, SeqCst) {
                return Err(Error::failed_precondition("a client can connect only once"));
            }
            let _joining = Joining(self);
            self.driver.start()?;
            self.session.join().await
        })
    }

    /// Stores a value. Unless `overwrite` is set, a key that exists is `ALREADY_EXISTS`.
    pub fn set(&self, key: &str, value: impl Into<Bytes>, overwrite: bool) -> Pending<'_, ()> {
        let entry = KeyValueEntry { key: key.into(), value: value.into() };
        self.call(self.session.insert(entry, overwrite))
    }

    /// Waits for a key.
    pub fn get<'a>(&'a self, key: &'a str, timeout: Duration) -> Pending<'a, Bytes> {
        self.call(self.session.get(key, timeout))
    }

    /// The key's value if it has one now.
    pub fn try_get<'a>(&'a self, key: &'a str) -> Pending<'a, Option<Bytes>> {
        self.call(self.session.try_get(key))
    }

    /// All keys below `directory/` with their values, in order.
    pub fn list<'a>(&'a self, directory: &'a str) -> Pending<'a, Vec<(String, Bytes)>> {
        self.call(self.session.list(directory))
    }

    /// Adds to a value in decimal text, which starts from 0, and returns the sum.
    pub fn increment<'a>(&'a self, key: &'a str, by: i64) -> Pending<'a, i64> {
        self.call(self.session.increment(key, by))
    }

    /// Removes a key and all keys below it.
    pub fn delete<'a>(&'a self, key: &'a str) -> Pending<'a, ()> {
        self.call(self.session.delete(key))
    }

    /// Waits until all of `nodes` are at this barrier. No nodes means every node.
    pub fn barrier<'a>(
        &'a self,
        name: &'a str,
        timeout: Duration,
        nodes: &'a [u32],
    ) -> Pending<'a, ()> {
        self.call(self.session.barrier(name, timeout, nodes))
    }

    /// Waits until those of `nodes` that live have all asked, and gives each the same list of
    /// their ids and incarnations.
    pub fn live_nodes<'a>(&'a self, nodes: &'a [u32]) -> Pending<'a, Vec<(u32, u64)>> {
        self.call(self.session.live_nodes(nodes))
    }

    /// Leaves the job, and waits until the other nodes have left or died.
    pub fn shutdown(&self) -> Pending<'_, ()> {
        self.last_call(self.session.shut_down())
    }

    /// Leaves the job without waiting for the other nodes, where the service allows that.
    pub fn leave(&self) -> Pending<'_, ()> {
        self.last_call(self.session.leave())
    }

    /// Leaves the job as a failed node. The others get `reason` in their errors.
    pub fn abort<'a>(&'a self, reason: &'a str) -> Pending<'a, ()> {
        self.last_call(self.session.report(reason))
    }

    fn last_call<'a>(
        &'a self,
        call: impl Future<Output = Result<()>> + Send + 'a,
    ) -> Pending<'a, ()> {
        self.call(async {
            if self.session.is_leaving.swap(true, SeqCst) {
                return Ok(());
            }
            let closing = Closing(self);
            let result = call.await;
            drop(closing);
            // Lets the connection close before the call returns.
            tokio::task::yield_now().await;
            result
        })
    }

    /// Hangs up. If the node has not left, the coordinator takes it for dead.
    pub fn close(&self) {
        if self.driver.origin.is_here() {
            self.session.is_leaving.store(true, SeqCst);
            self.session.close(Error::failed_precondition("the client has been shut down"));
            self.driver.stop();
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        if !self.driver.origin.is_here() {
            // Its locks may be held by threads that a forked child does not have.
            return std::mem::forget(self.session.clone());
        }
        if self.session.options.shutdown_on_drop {
            let last =
                if std::thread::panicking() { self.abort("it panicked") } else { self.leave() };
            if let Err(error) = last.wait() {
                tracing::info!("node {} could not say that it leaves: {error}", self.session.node);
            }
        }
        self.close();
    }
}

impl KeyValueStore for Client {
    fn set(&self, key: &str, value: &[u8]) -> Result<()> {
        self.set(key, value.to_vec(), false).wait()
    }

    fn get(&self, key: &str, timeout: Duration) -> Result<Vec<u8>> {
        self.get(key, timeout).wait().map(Vec::from)
    }

    fn try_get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.try_get(key).wait()?.map(Vec::from))
    }
}
