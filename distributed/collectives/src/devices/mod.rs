//! The collectives within compiled programs, among devices in host memory.
//!
//! A collective is one or two `round`s. In each, a device reads what it needs straight from the
//! memory of the devices in its process, which offer it at their `seat`s, and gets the rest as
//! messages over the `network`. Elements are always combined in the order of the group, so the
//! bits do not depend on which process has which device.

mod header;
mod launch;
mod network;
mod round;
mod seat;
mod transfer;

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ferrule_core::backend::{DeviceBuffer, Memory};
use ferrule_core::collective::{Communicator, Member, Team, Topology};
use ferrule_core::{Error, Event, Result};
use ferrule_ir::Shape;
use ferrule_transport::Patience;

use self::launch::{Launches, Participant};
use self::network::Network;
use self::seat::Seat;
use self::transfer::Transfers;
use crate::ProcessGroup;

/// The [`Communicator`] of back ends that run in host memory.
///
/// A failed launch fails those that wait for it. If it spans processes, it also ends this
/// communicator's traffic between processes, since they can no longer agree on what comes next.
pub struct HostCommunicator {
    job: Arc<Job>,
    launches: Launches,
    transfers: Transfers,
}

/// What every launch of a communicator uses.
struct Job {
    topology: Topology,
    /// One for each device of this process, the first of which has the id `first_id`.
    seats: Box<[Seat]>,
    first_id: usize,
    /// A process on its own makes one only to send buffers to itself.
    network: OnceLock<Arc<Network>>,
    timeout: Duration,
}

impl HostCommunicator {
    /// Joins the devices of one process. `timeout` bounds each wait in a collective.
    pub fn alone(device_count: usize, timeout: Duration) -> Self {
        Self::new(Topology::alone(device_count), OnceLock::new(), random(), timeout)
    }

    /// Joins the devices of every process of a group, which all must call this.
    pub fn among(
        group: ProcessGroup,
        device_count: usize,
        timeout: Duration,
        interruption: &dyn Fn() -> Result<()>,
    ) -> Result<Self> {
        let own = [device_count as u64, random()].map(u64::to_le_bytes).concat();
        let patience = Patience::new(Duration::MAX, interruption);
        let all = group.gather_bytes(own, |work| group.finish(work, patience))?;
        let words = Vec::from_iter(all.as_chunks().0.iter().copied().map(u64::from_le_bytes));
        let device_counts = words.iter().step_by(2).map(|&count| count as usize).collect();
        let topology = Topology { process_index: group.rank(), device_counts };
        Ok(Self::new(topology, Arc::new(Network::among(group)).into(), words[1], timeout))
    }

    fn new(
        topology: Topology,
        network: OnceLock<Arc<Network>>,
        id: u64,
        timeout: Duration,
    ) -> Self {
        let ids = topology.local_ids();
        let is_crowded = ids.len() > ferrule_transport::processors();
        let (first_id, seats) = (ids.start, ids.map(|_| Seat::new(is_crowded)).collect());
        let job = Arc::new(Job { topology, seats, first_id, network, timeout });
        Self { job, launches: Launches::default(), transfers: Transfers::new(id) }
    }
}

fn random() -> u64 {
    RandomState::new().hash_one(std::process::id())
}

impl Job {
    /// The seat of a device, if it is in this process.
    fn seat(&self, id: usize) -> Option<&Seat> {
        self.seats.get(id.wrapping_sub(self.first_id))
    }

    fn network(&self) -> Result<&Arc<Network>> {
        if let Some(network) = self.network.get() {
            return Ok(network);
        }
        let network = Arc::new(Network::alone()?);
        Ok(self.network.get_or_init(|| network))
    }
}

impl Communicator for HostCommunicator {
    fn topology(&self) -> &Topology {
        &self.job.topology
    }

    fn join(&self, team: &Arc<Team>, ranks: &[usize]) -> Result<Vec<Arc<dyn Member>>> {
        let is_local = |&rank: &usize| self.job.seat(team.devices[rank]).is_some();
        if !ranks.iter().all(is_local) {
            return Err(Error::internal("a launch was given another process's device"));
        }
        let launch = self.launches.join(&self.job, team, ranks);
        let member = |&rank: &usize| -> Arc<dyn Member> {
            let (job, team, launch) = (self.job.clone(), team.clone(), launch.clone());
            Arc::new(Participant { job, team, launch, rank })
        };
        Ok(ranks.iter().map(member).collect())
    }

    unsafe fn receive(&self, shape: &Shape, memory: Arc<dyn Memory>) -> Result<(Vec<u8>, Event)> {
        // SAFETY: the caller's promise.
        unsafe { self.transfers.receive(&self.job, shape, memory) }
    }

    unsafe fn send(&self, descriptor: &[u8], shape: &Shape, buffer: DeviceBuffer) -> Result<Event> {
        // SAFETY: the caller's promise.
        unsafe { self.transfers.send(&self.job, descriptor, shape, buffer) }
    }
}
