//! One device's part in one launch with collectives.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferrule_core::collective::{Exchange, Pattern, Team};
use ferrule_core::{Cancel, Error, Result};
use ferrule_ir::Shape;
use xxhash_rust::xxh3::xxh3_128;

use super::communicator::{Communicator, UniqueId, unique_id};
use super::{Call, Collectives, Crew, Group, Meeting, Record};
use crate::api::NcclApi;
use crate::context::Stream;

/// A wait polls without pause at first, and then sleeps for a sixteenth of its age, up to this.
const SPIN: Duration = Duration::from_micros(500);
const LONGEST_SLEEP: Duration = Duration::from_millis(2);
/// How often a wait asks the store for news of the other processes.
const NEWS: Duration = Duration::from_millis(200);

pub(crate) struct Member {
    pub(super) collectives: Arc<Collectives>,
    pub(super) api: Arc<NcclApi>,
    pub(super) team: Arc<Team>,
    pub(super) crew: Arc<Crew>,
    /// The launch's number among its team's.
    pub(super) number: u64,
    pub(super) rank: usize,
    /// Its id in the job.
    pub(super) device: usize,
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}({} x {})", self.pattern.name(), self.count, self.element)
    }
}

impl Member {
    fn name(&self, device: usize) -> String {
        self.collectives.name(&self.team, device)
    }

    /// The store, if the team has devices in other processes.
    fn meeting(&self) -> Option<&Meeting> {
        self.collectives
            .meeting
            .as_ref()
            .filter(|_| self.crew.local.len() < self.team.devices.len())
    }

    /// Looks over the launch's record, unless it has failed. A mistake that `audit` finds fails it
    /// for every member, in the same words.
    fn audit(&self, audit: impl FnOnce(&mut Record) -> Option<String>) -> Result<()> {
        let mut ledger = self.crew.ledger.lock();
        let record =
            ledger.open.get_mut(&self.number).expect("it is open until this member leaves");
        if record.failure.is_none() {
            record.failure = audit(record).map(Error::invalid_argument);
        }
        record.failure.clone().map_or(Ok(()), Err)
    }

    /// Fails if the launch cannot end well any more.
    fn check(&self) -> Result<()> {
        if let Some(failure) = self.meeting().and(self.collectives.broken.get()) {
            return Err(failure.clone());
        }
        self.audit(|record| {
            let (first, team) =
                record.first.get_or_insert_with(|| (self.device, self.team.clone()));
            if *team != self.team {
                return Some(format!(
                    "devices {first} and {} are in different executables; all must launch the same \
                     executables in the same order",
                    self.device
                ));
            }
            record.trails.iter().find_map(|(group, trail)| {
                let made = |peer| trail.progress.get(peer).copied().unwrap_or(0);
                let mut absent = record.left.iter().filter(|peer| group.contains(peer));
                let (call, &peer) = absent.find_map(|it| Some((trail.calls.get(made(it))?, it)))?;
                let (waiter, peer) = (self.name(call.device), self.name(peer));
                Some(format!("{waiter} is in {call}, but {peer} has ended its launch without it"))
            })
        })
    }

    /// Polls `attempt` until it has a value, or the wait is hopeless.
    fn poll<T>(
        &self,
        cancel: &Cancel,
        mut attempt: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        let (start, mut next_news) = (Instant::now(), NEWS);
        loop {
            if let Some(value) = attempt()? {
                return Ok(value);
            }
            cancel.check()?;
            self.check()?;
            let (waited, timeout) = (start.elapsed(), self.collectives.timeout);
            if waited > timeout {
                return Err(Error::deadline_exceeded(format!(
                    "{} has waited {timeout:?} in a launch with collectives; all its devices must \
                     launch the same executables in the same order",
                    self.name(self.device)
                )));
            }
            if let Some(meeting) = self.meeting().filter(|_| waited > next_news) {
                meeting.check()?;
                next_news = waited + NEWS;
            }
            match waited < SPIN {
                true => std::thread::yield_now(),
                false => std::thread::sleep(LONGEST_SLEEP.min(waited / 16)),
            }
        }
    }

    /// Runs the launch once the one before has ended on all of this process's devices, which
    /// settles whether the communicators can be kept. If it fails, none of its collectives is left
    /// waiting on the stream.
    pub fn attend(&self, cancel: &Cancel, launch: impl FnOnce() -> Result<()>) -> Result<()> {
        let own = &self.crew.communicators[&self.device];
        let generation = self.poll(cancel, || {
            let ledger = self.crew.ledger.lock();
            Ok((ledger.open.keys().next() == Some(&self.number)).then_some(ledger.generation))
        })?;
        if std::mem::replace(&mut own.lock().generation, generation) != generation {
            own.lock().by_group.clear();
        }
        let outcome = self.check().and_then(|()| ferrule_core::catch_panic(launch));
        // Peers hear first, since aborting may wait until they abort too.
        self.leave(&outcome);
        if outcome.is_err() {
            own.lock().by_group.clear();
        }
        outcome
    }

    /// Says that the launch has ended here, even if it never ran, so that nobody waits for it.
    pub fn leave(&self, outcome: &Result<()>) {
        let blame = |cause| Error::aborted(format!("{} failed: {cause}", self.name(self.device)));
        let failure = outcome.as_ref().err().map(blame);
        if let (Some(failure), Some(meeting)) = (&failure, self.meeting())
            && self.collectives.broken.set(failure.clone()).is_ok()
        {
            meeting.report(failure);
        }
        self.crew.ledger.lock().leave(self.crew.local.len(), self.number, self.device, failure);
    }

    /// Waits until the stream is idle.
    pub fn wait(&self, stream: &Stream, cancel: &Cancel) -> Result<()> {
        let marker = stream.mark()?;
        self.poll(cancel, || {
            let own = self.crew.communicators[&self.device].lock();
            own.by_group.values().try_for_each(|communicator| communicator.is_idle().map(drop))?;
            Ok(marker.is_reached()?.then_some(()))
        })
    }

    /// Compares this member's next collective in a group with what the others made of theirs.
    fn agree(&self, group: &Group, exchange: &Exchange) -> Result<()> {
        let own = Call {
            device: self.device,
            digest: exchange.digest(),
            pattern: exchange.pattern,
            element: exchange.operands[0].element(),
            count: exchange.operands.iter().map(Shape::element_count).sum(),
        };
        self.audit(|record| {
            let trail = record.trails.entry(group.clone()).or_default();
            let made = trail.progress.entry(self.device).or_default();
            let Some(&other) = trail.calls.get(std::mem::replace(made, *made + 1)) else {
                trail.calls.push(own);
                return None;
            };
            (other.digest != own.digest).then(|| {
                format!(
                    "{} is in {own}, but {} is in {other}; the members of a group must run the same \
                     collectives in the same order",
                    self.name(own.device),
                    self.name(other.device)
                )
            })
        })
    }

    /// The id of a group's communicator, which its first member makes.
    fn unique_id(&self, group: &Group, cancel: &Cancel) -> Result<UniqueId> {
        let key = || {
            let members = format!("{:?} {group:?}", self.crew.devices);
            format!("nccl/{:032x}", xxh3_128(members.as_bytes()))
        };
        if group[0] == self.device {
            let id = unique_id(&self.api)?;
            self.crew.ledger.lock().ids.insert(group.clone(), id);
            return self.meeting().map_or(Ok(()), |meeting| meeting.set(&key(), &id)).map(|()| id);
        }
        self.poll(cancel, || {
            match self.meeting().filter(|_| !self.crew.local.contains(&group[0])) {
                None => Ok(self.crew.ledger.lock().ids.get(group).copied()),
                Some(meeting) => {
                    meeting.try_get(&key())?.map(UniqueId::try_from).transpose().map_err(|_| {
                        Error::data_loss("the id of an NCCL communicator is damaged in the store")
                    })
                }
            }
        })
    }

    fn communicator(
        &self,
        group: &Group,
        stream: &Stream,
        cancel: &Cancel,
    ) -> Result<Arc<Communicator>> {
        let own = &self.crew.communicators[&self.device];
        if let Some(known) = own.lock().by_group.get(group) {
            return Ok(known.clone());
        }
        let position = group.iter().take_while(|&&member| member != self.device).count();
        let id = self.unique_id(group, cancel)?;
        let made = Communicator::new(&self.api, &stream.context, id, (position, group.len()))?;
        let made = Arc::new(made);
        own.lock().by_group.insert(group.clone(), made.clone());
        self.poll(cancel, || Ok(made.is_idle()?.then_some(())))?;
        Ok(made)
    }

    /// Puts a collective on the stream.
    ///
    /// # Safety
    /// The addresses must be those of the exchange's tensors until the stream is past it.
    pub unsafe fn exchange(
        &self,
        exchange: &Exchange,
        inputs: &[u64],
        outputs: &[u64],
        stream: &Stream,
        cancel: &Cancel,
    ) -> Result<()> {
        let (group, gets_nothing) = match exchange.pattern {
            Pattern::Permute => {
                (Some(self.team.devices.clone()), exchange.source_of(self.rank).is_none())
            }
            _ => {
                let ranks = exchange.group_of(self.rank).map(|(ranks, _)| ranks);
                let devices =
                    |ranks: &[usize]| ranks.iter().map(|&it| self.team.devices[it]).collect();
                (ranks.map(devices), ranks.is_none())
            }
        };
        for (at, &output) in outputs.iter().enumerate().filter(|_| gets_nothing) {
            let bytes = exchange.result_bytes(at);
            // SAFETY: the caller's promise.
            unsafe { stream.driver().cuMemsetD8Async(output, 0, bytes, stream.raw()) }.check()?;
        }
        let Some(group) = group else { return Ok(()) };
        self.agree(&group, exchange)?;
        let communicator = self.communicator(&group, stream, cancel)?;
        // SAFETY: the caller's promise.
        unsafe {
            communicator.start(exchange, (self.rank, group.len()), (inputs, outputs), stream)?
        };
        // Later work must not reach the stream before it.
        self.poll(cancel, || Ok(communicator.is_idle()?.then_some(())))
    }
}
