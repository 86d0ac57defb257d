//! Running collectives, one after another.
//!
//! A link carries headers and bare data, whose lengths both ends know. Nothing is written to an
//! output until every rank's call has been found to agree.

use std::collections::VecDeque;
use std::time::Instant;

use ferrule_core::Error;
use ferrule_transport::Link;
use smallvec::SmallVec;

use crate::call::{Call, Header, balance};
use crate::engine::{Fault, Peer};
use crate::plan::{Local, Round, Transfer};
use crate::work::Ticket;

/// The most that is copied or folded between two turns at the links.
const STEP_BYTES: usize = 128 << 10;

/// A collective that is ready to run. Its spans are of the operands in its ticket.
pub(crate) struct Collective {
    pub(crate) call: Call,
    /// The elements that go to each rank and come from it, or nothing if the call implies them.
    pub(crate) flows: Vec<(u64, u64)>,
    pub(crate) rounds: VecDeque<Round>,
}

/// The links to all ranks but this one.
struct Peers {
    rank: usize,
    others: Vec<Peer<()>>,
}

pub(crate) struct Collectives {
    peers: Peers,
    queue: VecDeque<(Collective, Ticket)>,
    started: Option<Instant>,
    own_balance: u64,
    /// The sum over the ranks that have been heard.
    balance: u64,
}

impl Collectives {
    pub(crate) fn new(rank: usize, links: Vec<(usize, Link)>) -> Self {
        let (peers, queue) = (Peers { rank, others: Peer::all(links) }, VecDeque::new());
        Self { peers, queue, started: None, own_balance: 0, balance: 0 }
    }

    pub(crate) fn push(&mut self, collective: Collective, ticket: Ticket) {
        self.queue.push_back((collective, ticket));
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.queue.is_empty()
    }

    pub(crate) fn links(&mut self) -> impl Iterator<Item = &mut Link> {
        self.peers.others.iter_mut().map(|peer| &mut peer.link)
    }

    /// When the running collective started, and what it is.
    pub(crate) fn oldest(&self) -> Option<(Instant, Call)> {
        Some((self.started?, self.queue.front()?.0.call))
    }

    fn peers_where(&self, test: impl Fn(&Round, &Transfer) -> bool) -> Vec<usize> {
        let running = self.started.and(self.queue.front()).and_then(|it| it.0.rounds.front());
        let Some(round) = running else { return Vec::new() };
        round.transfers.iter().filter(|it| test(round, it)).map(|it| it.peer).collect()
    }

    /// The ranks whose headers are due.
    pub(crate) fn absent(&self) -> Vec<usize> {
        self.peers_where(|_, transfer| transfer.is_unheard)
    }

    /// Whether all have been heard, and some pair disagrees on a length. No rank can then finish.
    pub(crate) fn is_unbalanced(&self) -> bool {
        self.started.is_some() && self.balance != 0 && self.absent().is_empty()
    }

    /// The ranks that the running collective waits for.
    pub(crate) fn awaited(&self) -> Vec<usize> {
        let absent = self.absent();
        if !absent.is_empty() {
            return absent;
        }
        self.peers_where(|round, transfer| {
            let unread = self.peers.others[self.peers.place(transfer)].link.unread().len();
            !transfer.is_through() || (transfer.folds && !round.local.is_done() && unread < 16)
        })
    }

    pub(crate) fn fail(&mut self, error: &Error) {
        self.queue.drain(..).for_each(|(_, ticket)| ticket.finish(Err(error.clone())));
    }

    /// Does a bounded amount of what can be done now, and tells whether there was any.
    pub(crate) fn step(&mut self) -> Result<bool, Fault> {
        let Some((collective, ticket)) = self.queue.front_mut() else { return Ok(false) };
        let (Collective { call, flows, rounds }, rank) = (collective, self.peers.rank);
        let round = rounds.front_mut().expect("a collective in the queue has a round left");
        if self.started.is_none() {
            self.started = Some(Instant::now());
            self.own_balance = balance(rank, flows);
            self.balance = self.own_balance;
            ticket.operands.load();
        }
        let header = |peer: usize| {
            let (gives, takes) = flows.get(peer).copied().unwrap_or_default();
            Header { call: *call, gives, takes, balance: self.own_balance }
        };

        // Starting after one's own rank keeps all from turning to the same peer at once.
        let lower = round.transfers.partition_point(|transfer| transfer.peer < rank);
        let (lower, higher) = round.transfers.split_at_mut(lower);
        let mut moved = false;
        for transfer in higher.iter_mut().chain(lower) {
            moved |= self.peers.of(transfer).send(&header(transfer.peer).encode(), transfer)?;
        }
        for transfer in round.transfers.iter_mut().filter(|transfer| transfer.is_unheard) {
            let peer = self.peers.of(transfer);
            let lost = peer.lost();
            if let Some(bytes) = peer.link.peek(Header::BYTES).map_err(lost)? {
                let theirs = Header::decode(bytes);
                header(peer.rank).check(rank, &theirs, peer.rank)?;
                peer.link.consume(Header::BYTES);
                self.balance = self.balance.wrapping_add(theirs.balance);
                (transfer.is_unheard, moved) = (false, true);
            }
        }
        // Two other ranks that disagree will fail the group, and say why.
        if self.balance != 0 || round.transfers.iter().any(|transfer| transfer.is_unheard) {
            return Ok(moved);
        }

        for transfer in &mut round.transfers {
            moved |= self.peers.of(transfer).receive(transfer)?;
        }
        moved |= self.peers.work_locally(round)?;
        if !round.local.is_done() || !round.transfers.iter().all(Transfer::is_through) {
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

impl Peer<()> {
    fn send(&mut self, header: &[u8; Header::BYTES], to: &mut Transfer) -> Result<bool, Fault> {
        let header = &header[Header::BYTES - to.untold..];
        if header.is_empty() && to.send.is_empty() {
            return Ok(false);
        }
        // SAFETY: the ticket holds the operands, and only this thread writes them.
        let count = self.link.send(header, unsafe { to.send.bytes() }).map_err(self.lost())?;
        to.untold -= count.min(header.len());
        to.send.take(count.saturating_sub(header.len()));
        Ok(count > 0)
    }

    fn receive(&mut self, from: &mut Transfer) -> Result<bool, Fault> {
        if from.receive.is_empty() {
            return Ok(false);
        }
        // SAFETY: the ticket holds the operands, and plans receive only into outputs and scratch.
        let count = self.link.receive(unsafe { from.receive.bytes_mut() }).map_err(self.lost())?;
        Ok(!from.receive.take(count).is_empty())
    }
}

impl Peers {
    fn place(&self, transfer: &Transfer) -> usize {
        transfer.peer - usize::from(transfer.peer > self.rank)
    }

    fn of(&mut self, transfer: &Transfer) -> &mut Peer<()> {
        let place = self.place(transfer);
        &mut self.others[place]
    }

    fn work_locally(&mut self, round: &mut Round) -> Result<bool, Fault> {
        let (own, into, reducer) = match &mut round.local {
            local if local.is_done() => return Ok(false),
            Local::Copy { from, into } => {
                // SAFETY: the ticket holds the operands, and the group checked the lengths.
                unsafe { into.take(STEP_BYTES).copy_from(from.take(STEP_BYTES)) };
                return Ok(true);
            }
            Local::Fold { own, into, reducer } => (own, into, *reducer),
        };
        let folded = || round.transfers.iter().filter(|transfer| transfer.folds);
        let mut len = own.len().min(2 * STEP_BYTES);
        let mut sources = SmallVec::<[*const u8; 16]>::new();
        for transfer in folded() {
            let peer = self.of(transfer);
            let lost = peer.lost();
            let arrived = peer.link.peek(reducer.element_size()).map_err(lost)?.unwrap_or_default();
            // A fold in place must not overwrite what is yet to be sent.
            let unsent = if transfer.send.overlaps(*into) { transfer.send.len() } else { 0 };
            len = len.min(arrived.len()).min(own.len() - unsent);
            sources.push(arrived.as_ptr());
        }
        len -= len % reducer.element_size();
        if len == 0 {
            return Ok(false);
        }
        let place = folded().take_while(|transfer| transfer.peer < self.rank).count();
        sources.insert(place, own.take(len).start());
        // SAFETY: every source has `len` bytes, which stay until they are consumed. The group has
        // seen to it that an output is in the place of its input, or apart from it.
        unsafe { reducer.fold(into.take(reducer.result_len(len)).start(), &sources, len) };
        folded().for_each(|transfer| self.of(transfer).link.consume(len));
        Ok(true)
    }
}
