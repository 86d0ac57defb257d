//! Collectives, by NCCL.
//!
//! NCCL waits for ever for a member that has failed, and does not notice members that disagree.
//! So the devices of a process keep a ledger of each launch, and watch it while they wait. After a
//! failure, their next launch makes new communicators. Between processes a failure is final, since
//! they can no longer agree on what comes next.

mod communicator;
mod meeting;
mod member;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ferrule_core::collective::{Pattern, Team, Topology};
use ferrule_core::sync::Mutex;
use ferrule_core::{Error, Result};
use ferrule_ir::ElementType;

use communicator::{Communicator, UniqueId};
pub use meeting::Job;
use meeting::Meeting;
pub(crate) use member::Member;

use crate::api::NcclApi;

/// The devices of a communicator, in its order.
type Group = Vec<usize>;

/// What a client's launches with collectives share.
pub(crate) struct Collectives {
    pub topology: Topology,
    /// Held from joining a launch until each of its devices has it.
    pub order: Mutex<()>,
    meeting: Option<Meeting>,
    timeout: Duration,
    /// The first failure of a launch that spans processes.
    broken: OnceLock<Error>,
    crews: Mutex<HashMap<Vec<usize>, Arc<Crew>>>,
}

/// The launches and communicators of one set of devices, whatever their ranks.
struct Crew {
    devices: Vec<usize>,
    /// Those in this process.
    local: Vec<usize>,
    ledger: Mutex<Ledger>,
    /// For each local device. Only its issuer uses them.
    communicators: HashMap<usize, Mutex<Communicators>>,
}

#[derive(Default)]
struct Communicators {
    generation: u64,
    by_group: HashMap<Group, Arc<Communicator>>,
}

#[derive(Default)]
struct Ledger {
    /// How many launches each local device has joined.
    joined: HashMap<usize, u64>,
    /// By number, those that some local device has not left.
    open: BTreeMap<u64, Record>,
    /// How many of the closed ones failed.
    generation: u64,
    /// Of this generation's communicators whose first member is in this process.
    ids: HashMap<Group, UniqueId>,
}

/// One launch.
#[derive(Default)]
struct Record {
    /// The first device to start it, with what it runs.
    first: Option<(usize, Arc<Team>)>,
    left: Vec<usize>,
    failure: Option<Error>,
    /// For each group, its collectives as the first member to get to each made it.
    trails: HashMap<Group, Trail>,
}

#[derive(Default)]
struct Trail {
    calls: Vec<Call>,
    /// How many of them each device has made.
    progress: HashMap<usize, usize>,
}

/// A collective, as one device made it.
#[derive(Clone, Copy)]
struct Call {
    device: usize,
    digest: u64,
    pattern: Pattern,
    element: ElementType,
    count: usize,
}

impl Ledger {
    /// Only the first word from a device counts, and only the first failure.
    fn leave(&mut self, local: usize, number: u64, device: usize, failure: Option<Error>) {
        if let Some(record) = self.open.get_mut(&number).filter(|it| !it.left.contains(&device)) {
            record.left.push(device);
            record.failure = record.failure.take().or(failure);
        }
        while let Some(oldest) = self.open.first_entry().filter(|it| it.get().left.len() == local) {
            if oldest.remove().failure.is_some() {
                self.generation += 1;
                self.ids.clear();
            }
        }
    }
}

impl Collectives {
    pub fn new(devices: usize, job: Option<Job<'_>>, timeout: Duration) -> Result<Arc<Self>> {
        let met = job.map(|job| Meeting::convene(job, devices, timeout)).transpose()?;
        let (meeting, topology) = met.unzip();
        let topology = topology.unwrap_or_else(|| Topology::alone(devices));
        let (order, broken, crews) = Default::default();
        Ok(Arc::new(Self { topology, order, meeting, timeout, broken, crews }))
    }

    /// What messages call a device, such as "replica 2 (device 2, on node 1)".
    fn name(&self, team: &Team, id: usize) -> String {
        let role = team.grid.name(team.devices.iter().take_while(|&&other| other != id).count());
        match self.topology.device_counts.len() {
            1 => format!("{role} (device {id})"),
            _ => format!("{role} (device {id}, on node {})", self.topology.process_of(id)),
        }
    }

    /// Enters these local ranks into their team's next launch. It never waits.
    pub fn join(
        self: &Arc<Self>,
        api: &Arc<NcclApi>,
        team: &Arc<Team>,
        ranks: &[usize],
    ) -> Vec<Arc<Member>> {
        let mut devices = team.devices.clone();
        devices.sort_unstable();
        let new_crew = |devices: &Vec<usize>| {
            let local = Vec::from_iter(self.topology.local_ids().filter(|id| devices.contains(id)));
            let communicators = local.iter().map(|&id| (id, Mutex::default())).collect();
            Arc::new(Crew {
                devices: devices.clone(),
                local,
                ledger: Mutex::default(),
                communicators,
            })
        };
        let crew = self.crews.lock().entry(devices).or_insert_with_key(new_crew).clone();
        let mut ledger = crew.ledger.lock();
        if ranks.len() == crew.local.len() {
            // Whoever skipped an earlier launch will not come back to it.
            let next = ledger.joined.values().copied().max().unwrap_or(0);
            for &id in &crew.local {
                for skipped in ledger.joined.insert(id, next).unwrap_or(0)..next {
                    let why = format!("{} was never launched", self.name(team, id));
                    ledger.leave(crew.local.len(), skipped, id, Some(Error::aborted(why)));
                }
            }
        }
        let member = |&rank: &usize| {
            let device = team.devices[rank];
            let joined = ledger.joined.entry(device).or_default();
            let number = std::mem::replace(joined, *joined + 1);
            ledger.open.entry(number).or_default();
            let (collectives, api, team, crew) =
                (self.clone(), api.clone(), team.clone(), crew.clone());
            Arc::new(Member { collectives, api, team, crew, number, rank, device })
        };
        ranks.iter().map(member).collect()
    }
}
