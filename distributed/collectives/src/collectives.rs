//! Running collectives, one after another.
//!
//! A link carries a header from each collective and then bare data, whose lengths both ends know.
//! Nothing is written to an output until every rank's header has been found to agree.

use std::collections::VecDeque;
use std::time::Instant;

use ferrule_core::Error;
use ferrule_transport::Link;
use smallvec::SmallVec;

use crate::array::Span;
use crate::call::{Call, Header, balance};
use crate::engine::{Fault, Peer};
use crate::plan::{Local, Round};
use crate::reduce::Reducer;
use crate::work::Ticket;

/// The most that is copied or folded between two turns at the links.
const STEP_BYTES: usize = 128 << 10;

/// A collective that is ready to run. Its spans are of the operands in its ticket.
pub(crate) struct Collective {
    pub(crate) call: Call,
    /// The elements that go to each rank and come from it, or nothing if the call implies them.
    pub(crate) flows: Vec<(u64, u64)>,
    pub(crate) rounds: VecDeque<Round>,
    pub(crate) reducer: Option<Reducer>,
}

/// How far the first collective in the queue has come with one peer.
#[derive(Default)]
struct Greeting {
    sent: usize,
    is_heard: bool,
}

pub(crate) struct Collectives {
    rank: usize,
    peers: Vec<Peer<Greeting>>,
    queue: VecDeque<(Collective, Ticket)>,
    started: Option<Instant>,
    own_balance: u64,
    /// The sum over the ranks that have been heard.
    balance: u64,
}

impl Collectives {
    pub(crate) fn new(rank: usize, links: Vec<(usize, Link)>) -> Self {
        let (peers, queue) = (Peer::all(links), VecDeque::new());
        Self { rank, peers, queue, started: None, own_balance: 0, balance: 0 }
    }

    pub(crate) fn push(&mut self, collective: Collective, ticket: Ticket) {
        self.queue.push_back((collective, ticket));
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.queue.is_empty()
    }

    pub(crate) fn links(&mut self) -> impl Iterator<Item = &mut Link> {
        self.peers.iter_mut().map(|peer| &mut peer.link)
    }

    /// When the running collective started, and what it is.
    pub(crate) fn oldest(&self) -> Option<(Instant, Call)> {
        Some((self.started?, self.queue.front()?.0.call))
    }

    /// The ranks that have not started the running collective.
    pub(crate) fn absent(&self) -> Vec<usize> {
        let is_absent = |peer: &&Peer<Greeting>| self.started.is_some() && !peer.state.is_heard;
        self.peers.iter().filter(is_absent).map(|peer| peer.rank).collect()
    }

    /// The ranks that the running collective waits for.
    pub(crate) fn awaited(&self) -> Vec<usize> {
        let absent = self.absent();
        let running = self.queue.front().and_then(|(collective, _)| collective.rounds.front());
        let Some(round) = running.filter(|_| absent.is_empty()) else { return absent };
        let is_folding = matches!(round.local, Local::Fold { into, .. } if !into.is_empty());
        let is_awaited = |peer: &&Peer<Greeting>| {
            let (send, receive) = round.transfers[peer.rank];
            !send.is_empty() || !receive.is_empty() || (is_folding && peer.link.unread().len() < 16)
        };
        self.peers.iter().filter(is_awaited).map(|peer| peer.rank).collect()
    }

    pub(crate) fn fail(&mut self, error: &Error) {
        self.queue.drain(..).for_each(|(_, ticket)| ticket.finish(Err(error.clone())));
    }

    /// Does a bounded amount of what can be done now, and tells whether there was any.
    pub(crate) fn step(&mut self) -> Result<bool, Fault> {
        let Some((collective, ticket)) = self.queue.front_mut() else { return Ok(false) };
        let Collective { call, flows, rounds, reducer } = collective;
        let round = rounds.front_mut().expect("a collective in the queue has a round left");
        if self.started.is_none() {
            self.started = Some(Instant::now());
            self.own_balance = balance(self.rank, flows);
            self.balance = self.own_balance;
            self.peers.iter_mut().for_each(|peer| peer.state = Greeting::default());
            ticket.operands.load();
        }
        let header = |peer: usize| {
            let (gives, takes) = flows.get(peer).copied().unwrap_or_default();
            Header { call: *call, gives, takes, balance: self.own_balance }
        };

        // Starting after one's own rank keeps all from turning to the same peer at once.
        let (lower, higher) = self.peers.split_at_mut(self.rank);
        let mut moved = false;
        for peer in higher.iter_mut().chain(lower) {
            moved |= peer.send(&header(peer.rank).encode(), &mut round.transfers[peer.rank].0)?;
        }
        for peer in self.peers.iter_mut().filter(|peer| !peer.state.is_heard) {
            let lost = peer.lost();
            if let Some(bytes) = peer.link.peek(Header::BYTES).map_err(lost)? {
                let theirs = Header::decode(bytes);
                header(peer.rank).check(self.rank, &theirs, peer.rank)?;
                peer.link.consume(Header::BYTES);
                self.balance = self.balance.wrapping_add(theirs.balance);
                (peer.state.is_heard, moved) = (true, true);
            }
        }
        // Two other ranks that disagree will fail the group, and say why.
        if self.balance != 0 || self.peers.iter().any(|peer| !peer.state.is_heard) {
            return Ok(moved);
        }

        for peer in &mut self.peers {
            moved |= peer.receive(&mut round.transfers[peer.rank].1)?;
        }
        moved |= work_locally(self.rank, &mut self.peers, round, reducer.as_ref())?;

        let (Local::Copy { into, .. } | Local::Fold { into, .. }) = round.local;
        let is_through = |peer: &Peer<Greeting>| {
            let (send, receive) = round.transfers[peer.rank];
            peer.state.sent == Header::BYTES && send.is_empty() && receive.is_empty()
        };
        if !into.is_empty() || !self.peers.iter().all(is_through) {
            return Ok(moved);
        }
        rounds.pop_front();
        if let Some((_, ticket)) = self.queue.pop_front_if(|(it, _)| it.rounds.is_empty()) {
            self.started = None;
            ticket.finish(Ok(()));
        }
        Ok(true)
    }
}

impl Peer<Greeting> {
    fn send(&mut self, header: &[u8], data: &mut Span) -> Result<bool, Fault> {
        let header = &header[self.state.sent..];
        if header.is_empty() && data.is_empty() {
            return Ok(false);
        }
        // SAFETY: the ticket holds the operands, and only this thread writes them.
        let count = self.link.send(header, unsafe { data.bytes() }).map_err(self.lost())?;
        self.state.sent += count.min(header.len());
        data.take(count.saturating_sub(header.len()));
        Ok(count > 0)
    }

    fn receive(&mut self, into: &mut Span) -> Result<bool, Fault> {
        if into.is_empty() {
            return Ok(false);
        }
        // SAFETY: the ticket holds the operands, and plans receive only into outputs.
        let count = self.link.receive(unsafe { into.bytes_mut() }).map_err(self.lost())?;
        Ok(!into.take(count).is_empty())
    }
}

fn work_locally(
    rank: usize,
    peers: &mut [Peer<Greeting>],
    round: &mut Round,
    reducer: Option<&Reducer>,
) -> Result<bool, Fault> {
    let (own, into, trails_sends) = match &mut round.local {
        Local::Copy { into, .. } | Local::Fold { into, .. } if into.is_empty() => return Ok(false),
        Local::Copy { from, into } => {
            // SAFETY: the ticket holds the operands, and the group checked the lengths.
            unsafe { into.take(STEP_BYTES).copy_from(from.take(STEP_BYTES)) };
            return Ok(true);
        }
        Local::Fold { own, into, trails_sends } => (own, into, *trails_sends),
    };
    let reducer = reducer.expect("a collective that folds has a reducer");
    let mut len = into.len().min(2 * STEP_BYTES);
    let mut sources = SmallVec::<[*const u8; 16]>::new();
    for peer in peers.iter_mut() {
        let lost = peer.lost();
        let arrived = peer.link.peek(reducer.element_size()).map_err(lost)?.unwrap_or_default();
        let unsent = if trails_sends { round.transfers[peer.rank].0.len() } else { 0 };
        len = len.min(arrived.len()).min(own.len() - unsent);
        sources.push(arrived.as_ptr());
    }
    len -= len % reducer.element_size();
    if len == 0 {
        return Ok(false);
    }
    sources.insert(rank, own.take(len).start());
    // SAFETY: every source has `len` bytes, which stay until they are consumed. The group has seen
    // to it that an output is in the place of its input, or apart from it.
    unsafe { reducer.fold(into.take(len).start(), &sources, len) };
    peers.iter_mut().for_each(|peer| peer.link.consume(len));
    Ok(true)
}
