//! Which launches belong together, and how each tells the others that it has ended.

use std::collections::{HashMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use ferrule_core::collective::{Exchange, Member, Operands, Team};
use ferrule_core::sync::Mutex;
use ferrule_core::{Error, Result};

use super::header::Header;
use super::round::Meeting;
use super::{Job, Seat};

/// What the devices of this process share in one launch.
pub(super) struct Launch {
    team: u64,
    number: u64,
    spans_processes: bool,
    /// By rank.
    shares: Box<[Share]>,
    has_failure: AtomicBool,
}

struct Share {
    /// Rises with the order in which a device runs its launches.
    turn: AtomicU64,
    /// What those who wait for the device are told: a failure, or that it is simply done.
    end: OnceLock<Option<Error>>,
}

/// The turn of a device that has not been given a launch yet.
const UNJOINED: u64 = u64::MAX;

#[derive(Default)]
pub(super) struct Launches(Mutex<State>);

#[derive(Default)]
struct State {
    teams: HashMap<Vec<usize>, History>,
    turns: u64,
}

#[derive(Default)]
struct History {
    count: u64,
    /// The launches that some devices have been given one by one, and others not yet.
    open: VecDeque<Arc<Launch>>,
}

impl Launches {
    /// The next launch of these ranks.
    pub(super) fn join(&self, job: &Job, team: &Team, ranks: &[usize]) -> Arc<Launch> {
        let local = (0..team.devices.len()).filter(|&rank| job.seat(team.devices[rank]).is_some());
        let mut state = self.0.lock();
        let State { teams, turns } = &mut *state;
        if !teams.contains_key(&team.devices) {
            teams.insert(team.devices.clone(), History::default());
        }
        let history = teams.get_mut(&team.devices).expect("added just above");
        let local_count = local.clone().count();
        if ranks.len() == local_count {
            // Whoever skipped an earlier launch will not come back to it.
            for launch in history.open.drain(..) {
                for rank in local.clone().filter(|&rank| !launch.has_joined(rank)) {
                    let why = format!("{} was never launched", name(job, team, rank));
                    launch.end(job, team, rank, Some(Error::aborted(why)));
                }
            }
        }
        let found = history.open.iter().find(|launch| !launch.has_joined(ranks[0])).cloned();
        let launch = found.unwrap_or_else(|| {
            let launch = Arc::new(Launch::new(team, history.count, local_count));
            history.count += 1;
            history.open.push_back(launch.clone());
            launch
        });
        *turns += 1;
        ranks.iter().for_each(|&rank| launch.shares[rank].turn.store(*turns, SeqCst));
        history.open.retain(|launch| !local.clone().all(|rank| launch.has_joined(rank)));
        launch
    }
}

impl Launch {
    fn new(team: &Team, number: u64, local_count: usize) -> Self {
        let share = |_| Share { turn: AtomicU64::new(UNJOINED), end: OnceLock::new() };
        // Processes of one job run one build, so they hash alike.
        let mut digest = DefaultHasher::new();
        team.devices.hash(&mut digest);
        Self {
            team: digest.finish(),
            number,
            spans_processes: local_count < team.devices.len(),
            shares: team.devices.iter().map(share).collect(),
            has_failure: AtomicBool::new(false),
        }
    }

    fn has_joined(&self, rank: usize) -> bool {
        self.turn(rank) != UNJOINED
    }

    pub(super) fn turn(&self, rank: usize) -> u64 {
        self.shares[rank].turn.load(SeqCst)
    }

    /// Whether a rank is done with this launch, or has skipped it.
    pub(super) fn has_ended(&self, rank: usize) -> bool {
        self.shares[rank].end.get().is_some()
    }

    pub(super) fn has_failure(&self) -> bool {
        self.has_failure.load(SeqCst)
    }

    /// Only the first word from a rank counts.
    fn end(&self, job: &Job, team: &Team, rank: usize, failure: Option<Error>) {
        let (Ok(()), Some(failure)) = (self.shares[rank].end.set(failure.clone()), failure) else {
            return;
        };
        if self.spans_processes
            && let Some(network) = job.network.get()
        {
            network.fail(failure);
        }
        if !self.has_failure.swap(true, SeqCst) {
            team.devices.iter().filter_map(|&id| job.seat(id)).for_each(Seat::wake);
        }
    }
}

/// What messages call a rank, such as "replica 2 (device 2, on node 1)".
fn name(job: &Job, team: &Team, rank: usize) -> String {
    let (role, id) = (team.grid.name(rank), team.devices[rank]);
    match job.topology.device_counts.len() {
        1 => format!("{role} (device {id})"),
        _ => format!("{role} (device {id}, on node {})", job.topology.process_of(id)),
    }
}

/// One device in one launch.
pub(super) struct Participant {
    pub(super) job: Arc<Job>,
    pub(super) team: Arc<Team>,
    pub(super) launch: Arc<Launch>,
    pub(super) rank: usize,
}

impl Participant {
    pub(super) fn name(&self, rank: usize) -> String {
        name(&self.job, &self.team, rank)
    }

    /// A rank's seat, if it is in this process.
    pub(super) fn seat(&self, rank: usize) -> Option<&Seat> {
        self.job.seat(self.team.devices[rank])
    }

    /// Fails if a rank of this process will run no more collectives in this launch.
    pub(super) fn check_present(&self, rank: usize, header: Header) -> Result<()> {
        match self.launch.shares[rank].end.get() {
            None => Ok(()),
            Some(Some(failure)) => Err(failure.clone()),
            Some(None) => Err(Error::invalid_argument(format!(
                "{} is in {header}, but {} has ended its launch without it",
                self.name(self.rank),
                self.name(rank)
            ))),
        }
    }

    /// Tells the others of a failure in a collective, whose text says whose fault it is.
    pub(super) fn pass_on(&self, failure: Error) {
        self.launch.end(&self.job, &self.team, self.rank, Some(failure));
    }
}

impl Member for Participant {
    unsafe fn exchange(&self, exchange: &Exchange, operands: &Operands<'_>) -> Result<()> {
        let Launch { team, number, .. } = *self.launch;
        let header = Header::new(team, number, self.team.program, exchange);
        // SAFETY: the caller's promise.
        unsafe { Meeting { own: self, exchange, operands, header }.run() }
    }

    fn leave(&self, outcome: &Result<()>) {
        let blame = |cause| Error::aborted(format!("{} failed: {cause}", self.name(self.rank)));
        self.launch.end(&self.job, &self.team, self.rank, outcome.as_ref().err().map(blame));
    }
}
