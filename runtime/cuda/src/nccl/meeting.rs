//! What the processes of a job tell each other through their store.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ferrule_core::collective::Topology;
use ferrule_core::{Error, KeyValueStore, Result};

const POLL: Duration = Duration::from_millis(10);

/// This process's place in a job.
pub struct Job<'a> {
    /// Used for as long as the client lives, from the devices' own threads.
    pub store: Arc<dyn KeyValueStore>,
    /// This process's number.
    pub node_id: usize,
    /// How many there are.
    pub num_nodes: usize,
    /// Polled while waiting for the others. Its error ends the wait.
    pub interruption: &'a dyn Fn() -> Result<()>,
}

/// The keys of one client in each process.
pub(super) struct Meeting {
    store: Arc<dyn KeyValueStore>,
    prefix: String,
}

impl Meeting {
    /// Waits until every process has said how many devices it has.
    pub fn convene(job: Job<'_>, devices: usize, timeout: Duration) -> Result<(Self, Topology)> {
        let Job { store, node_id, num_nodes, interruption } = job;
        if node_id >= num_nodes {
            let why =
                format!("there is no node {node_id} in a job of {num_nodes}; nodes count from 0");
            return Err(Error::invalid_argument(why));
        }
        // Each process's first client meets the others' first, and so on.
        let (mut meeting, mut round) = (Self { store, prefix: String::new() }, 0);
        let key = |node| format!("devices/{node}");
        loop {
            meeting.prefix = format!("ferrule/gpu/{round}/");
            if meeting.try_get(&key(node_id))?.is_none() {
                break meeting.set(&key(node_id), devices.to_string().as_bytes())?;
            }
            round += 1;
        }
        let start = Instant::now();
        let count_of = |node| loop {
            if let Some(value) = meeting.try_get(&key(node))? {
                let count = str::from_utf8(&value).ok().and_then(|text| text.parse().ok());
                let damaged =
                    || Error::data_loss(format!("node {node}'s count of GPUs is damaged"));
                return count.ok_or_else(damaged);
            } else if start.elapsed() > timeout {
                let why = format!("node {node} has not made its GPU client after {timeout:?}");
                return Err(Error::deadline_exceeded(why));
            }
            interruption()?;
            std::thread::sleep(POLL);
        };
        let device_counts = (0..num_nodes).map(count_of).collect::<Result<_>>()?;
        Ok((meeting, Topology { process_index: node_id, device_counts }))
    }

    pub fn set(&self, key: &str, value: &[u8]) -> Result<()> {
        self.store.set(&format!("{}{key}", self.prefix), value)
    }

    pub fn try_get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        self.store.try_get(&format!("{}{key}", self.prefix))
    }

    /// Tells every process that a launch which spans them has failed. The first word stands.
    pub fn report(&self, failure: &Error) {
        drop(self.set("failure", failure.message().as_bytes()));
    }

    /// Fails if any process has [reported](Self::report), or if the store knows of a lost one.
    pub fn check(&self) -> Result<()> {
        let reported = self.try_get("failure")?;
        reported.map_or(Ok(()), |why| Err(Error::aborted(String::from_utf8_lossy(&why))))
    }
}
