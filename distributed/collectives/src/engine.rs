//! All of one rank's links and unfinished operations. The first failure ends them all.

use std::time::{Duration, Instant};

use ferrule_core::Error;
use ferrule_transport::mesh::name_ranks;
use ferrule_transport::{Bell, Closed, Link, wait};

use crate::collectives::{Collective, Collectives};
use crate::health::Health;
use crate::messages::{Message, Messages};
use crate::work::Ticket;

/// A link to another rank, and what its user remembers about it.
pub(crate) struct Peer<State> {
    pub(crate) rank: usize,
    pub(crate) link: Link,
    pub(crate) state: State,
}

impl<State: Default> Peer<State> {
    pub(crate) fn all(links: Vec<(usize, Link)>) -> Vec<Self> {
        links.into_iter().map(|(rank, link)| Self { rank, link, state: State::default() }).collect()
    }

    pub(crate) fn lost(&self) -> impl Fn(Closed) -> Fault + Copy + use<State> {
        let rank = self.rank;
        move |Closed| Fault::Lost(rank)
    }
}

/// Why a group ends.
pub(crate) enum Fault {
    /// A link to a rank that is needed has closed.
    Lost(usize),
    Error(Error),
    /// This rank leaves in good order.
    Closed,
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

pub(crate) enum Job {
    Collective(Collective, Ticket),
    Send(usize, Message),
    /// A send to this rank that fails unless its receive is waiting.
    Fill(Message),
    Receive(Message),
}

impl Job {
    pub(crate) fn refuse(self, error: &Error) {
        let (Self::Collective(_, ticket)
        | Self::Send(_, Message { ticket, .. })
        | Self::Fill(Message { ticket, .. })
        | Self::Receive(Message { ticket, .. })) = self;
        ticket.finish(Err(error.clone()));
    }
}

pub(crate) struct Engine {
    rank: usize,
    collectives: Collectives,
    messages: Messages,
    health: Health,
    timeout: Duration,
    next_patrol: Instant,
}

impl Engine {
    /// The capacities of each pair's links: for collectives, messages and news.
    pub(crate) fn lanes(size: usize) -> [usize; 3] {
        let capacity = ((4 << 20) / size).min(512 << 10);
        [capacity, capacity / 2, 0]
    }

    pub(crate) fn new(rank: usize, peers: Vec<Vec<Link>>, timeout: Duration) -> Self {
        let mut lanes: [Vec<_>; 3] = Default::default();
        for (peer, links) in peers.into_iter().enumerate() {
            lanes.iter_mut().zip(links).for_each(|(lane, link)| lane.push((peer, link)));
        }
        let [collectives, messages, news] = lanes;
        Self {
            rank,
            collectives: Collectives::new(rank, collectives),
            messages: Messages::new(rank, messages),
            health: Health::new(news),
            timeout,
            next_patrol: Instant::now(),
        }
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.collectives.is_idle() && self.messages.is_idle()
    }

    pub(crate) fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = timeout;
    }

    pub(crate) fn start(&mut self, job: Job) -> Result<(), Fault> {
        match job {
            Job::Collective(collective, ticket) => self.collectives.push(collective, ticket),
            Job::Fill(message) if self.messages.own_receive(&message).is_none() => {
                message.ticket.finish(Err(Error::not_found("nothing is waiting to receive this")));
            }
            Job::Fill(message) => self.messages.send(self.rank, message)?,
            Job::Send(destination, message) => {
                self.messages.send(destination, message)?;
                // A short send ends in one step, and would never hear that the group has failed.
                self.patrol(Instant::now())?;
            }
            Job::Receive(message) => self.messages.receive(message)?,
        }
        Ok(())
    }

    /// Does a bounded amount of what can be done now, and tells whether there was any.
    pub(crate) fn step(&mut self) -> Result<bool, Fault> {
        Ok(self.collectives.step()? | self.messages.step(&mut self.health)?)
    }

    /// Sleeps until a step may do more. The last must have done nothing.
    pub(crate) fn sleep(&mut self, bell: &Bell, longest: Duration) {
        let mut links: Vec<_> = self.collectives.links().chain(self.messages.links()).collect();
        let until_patrol = self.next_patrol.saturating_duration_since(Instant::now());
        wait(&mut links, Some(bell), longest.min(until_patrol));
    }

    /// Now and then, exchanges news and looks at the clock. If it did, it gives the ranks that hold
    /// this one up.
    pub(crate) fn patrol(&mut self, now: Instant) -> Result<Option<Vec<usize>>, Fault> {
        if now < self.next_patrol {
            return Ok(None);
        }
        let interval = (self.timeout / 10).min(Duration::from_millis(100));
        self.next_patrol = now + interval;
        let collective = self.collectives.oldest();
        let collective =
            collective.map(|(start, call)| (start, call.to_string(), self.collectives.awaited()));
        let oldest = collective.iter().cloned().chain(self.messages.oldest()).min();
        let Some((started, what, awaited)) = oldest else { return Ok(None) };
        if let Some(error) = self.health.listen() {
            return Err(error.into());
        }
        // No rank can have finished a collective that another is this late in starting.
        let is_late = collective.is_some_and(|(start, ..)| now > start + Duration::from_secs(1))
            && !self.collectives.absent().is_empty();
        if let Some(rank) = self.health.vanished()
            && (is_late || self.collectives.is_unbalanced())
        {
            return Err(Fault::Lost(rank));
        }
        let age = now.saturating_duration_since(started);
        // A rank that was heard in the later half of this wait is not what has caused it.
        let culprits = self.health.culprits(&awaited, age / 2);
        if age >= self.timeout {
            let (rank, limit, culprits) = (self.rank, self.timeout, name_ranks(&culprits));
            let text = format!("{what} on rank {rank} waited {limit:?} for {culprits}");
            return Err(Error::deadline_exceeded(text).into());
        }
        self.next_patrol = now + interval.min(self.timeout - age);
        if age >= interval {
            self.health.report_waiting(&awaited);
        }
        Ok(Some(culprits))
    }

    /// Tells the other ranks, closes the links, fails all that is unfinished, and gives the error.
    pub(crate) fn stop(mut self, fault: Fault) -> Error {
        let failure = match fault {
            Fault::Lost(rank) => Some(self.health.explain_loss(rank)),
            Fault::Error(error) => Some(error),
            Fault::Closed => None,
        };
        self.health.report_end(failure.as_ref());
        let error = failure.unwrap_or_else(|| Error::cancelled("the group has been closed"));
        self.collectives.fail(&error);
        self.messages.fail(&error);
        error
    }
}
