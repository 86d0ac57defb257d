//! One device's part in one collective.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferrule_core::collective::{Exchange, Member, Operands, Pattern, Reduction};
use ferrule_core::{Error, Result, catch_panic};
use smallvec::SmallVec;

use super::header::Header;
use super::launch::Participant;
use super::network::{self, Network};
use super::seat::{POLL, Seat};
use crate::reduce::Reducer;
use crate::{Array, ReduceOp, Work};

/// Up to this much in all, every member combines everything itself, which saves a round.
const SMALL_BYTES: usize = 32 << 10;

/// Which bytes of a tensor. A share is a member's run of about equal length.
#[derive(Clone, Copy)]
enum Bytes {
    All,
    ReadersShare,
    SourcesShare,
}

/// Each device takes some bytes of every operand from each of its sources.
#[derive(Clone, Copy)]
struct Round<'a> {
    /// Ranks. In a round with shares both are the group, where this device is at `position`.
    sources: &'a [usize],
    readers: &'a [usize],
    position: usize,
    /// Whether what is offered is the results so far, in place of the operands.
    offers_results: bool,
    from: Bytes,
    /// Where they go in the result.
    to: Bytes,
    /// How the sources' bytes are combined, if they are not just copied.
    reduction: Option<Reduction>,
}

/// For each source in turn, where the bytes of each operand are. Null if they are in place.
type Found = SmallVec<[*const u8; 16]>;

pub(super) struct Meeting<'a> {
    pub(super) own: &'a Participant,
    pub(super) exchange: &'a Exchange,
    pub(super) operands: &'a Operands<'a>,
    pub(super) header: Header,
}

impl Meeting<'_> {
    /// # Safety
    /// The operands must be as [`Operands`] says.
    pub(super) unsafe fn run(&self) -> Result<()> {
        use Bytes::{All, ReadersShare, SourcesShare};
        let (exchange, rank) = (self.exchange, self.own.rank);
        let (group, position) = exchange.group_of(rank).unwrap_or_default();
        let copy = Round {
            sources: group,
            readers: group,
            position,
            offers_results: false,
            from: All,
            to: All,
            reduction: None,
        };
        let combine = |reduction, from, to| Round { reduction: Some(reduction), from, to, ..copy };
        let bytes = || (0..exchange.operands.len()).map(|at| exchange.result_bytes(at));
        // SAFETY: each round stays within the tensors of its pattern.
        let run = |round| unsafe { self.round(round) };
        match exchange.pattern {
            Pattern::AllReduce(op) if bytes().sum::<usize>() * group.len() <= SMALL_BYTES => {
                run(combine(op, All, All))
            }
            Pattern::AllReduce(op) => {
                run(combine(op, ReadersShare, ReadersShare))?;
                run(Round { offers_results: true, from: SourcesShare, to: SourcesShare, ..copy })
            }
            Pattern::ReduceScatter(op) => run(combine(op, ReadersShare, All)),
            Pattern::AllGather => run(Round { to: SourcesShare, ..copy }),
            Pattern::AllToAll => run(Round { from: ReadersShare, to: SourcesShare, ..copy }),
            Pattern::Broadcast => {
                let readers = if position == 0 { group } else { &[] };
                run(Round { sources: &group[..group.len().min(1)], readers, ..copy })
            }
            Pattern::Permute => {
                let (source, target) = (exchange.source_of(rank), exchange.target_of(rank));
                // SAFETY: as above.
                unsafe {
                    self.round(Round {
                        sources: source.as_slice(),
                        readers: target.as_slice(),
                        ..copy
                    })
                }
            }
        }
    }

    /// Runs a round. However that ends, no other device or thread has this one's memory afterwards.
    ///
    /// # Safety
    /// As for [`run`](Self::run), and so for the methods below.
    unsafe fn round(&self, round: Round<'_>) -> Result<()> {
        let (own, start) = (self.own, Instant::now());
        let seat = own.seat(own.rank).expect("only local devices join");
        let mut claims = SmallVec::<[&Seat; 8]>::new();
        let is_offered = self.offer(round, seat);
        // SAFETY: the caller's promise, and claims are kept until the reading is over.
        let mut outcome = catch_panic(|| unsafe {
            let (mut scratch, mut found) = (seat.scratch.lock(), Found::new());
            found.resize(round.sources.len() * self.exchange.operands.len(), std::ptr::null());
            // Messages come first: they move best while a thread waits for them.
            if round.sources.iter().chain(round.readers).any(|&rank| own.seat(rank).is_none()) {
                self.trade(round, own.job.network()?, &mut scratch, &mut found, start)?;
            }
            self.claim(round, &mut claims, &mut found, start)?;
            self.fill(round, &found)
        });
        for source in claims {
            source.change(|offer| {
                offer.reading -= 1;
                offer.reading == 0 && offer.awaited.is_empty()
            });
        }
        if is_offered && outcome.is_ok() {
            outcome = seat.wait(|offer| {
                let mut awaited = offer.awaited.iter().map(|&(_, rank)| rank);
                awaited.clone().try_for_each(|rank| own.check_present(rank, self.header))?;
                awaited.next().map_or(Ok(()), |rank| self.check_patience(rank, start))?;
                Ok(offer.awaited.is_empty() && offer.reading == 0)
            });
        }
        if let Err(failure) = &outcome {
            // Either way this stops the network, which lets go of every message.
            match self.operands.cancel.check() {
                Ok(()) => own.pass_on(failure.clone()),
                cancelled => own.leave(&cancelled),
            }
            seat.wait(|offer| {
                offer.awaited.clear();
                Ok(offer.reading == 0)
            })?;
        }
        outcome
    }

    fn offered(&self, round: Round<'_>, operand: usize) -> *const u8 {
        match round.offers_results {
            true => self.operands.outputs[operand].cast_const(),
            false => self.operands.inputs[operand],
        }
    }

    /// What goes from the source at one position to the reader at another, of `len` bytes.
    fn range(
        &self,
        round: Round<'_>,
        which: Bytes,
        between: [usize; 2],
        at: usize,
        len: usize,
    ) -> Range<usize> {
        let position = match which {
            Bytes::All => return 0..len,
            Bytes::SourcesShare => between[0],
            Bytes::ReadersShare => between[1],
        };
        let (size, members) = (self.exchange.operands[at].element().size(), round.sources.len());
        let (each, extra) = (len / size / members, len / size % members);
        let edge = |position: usize| (position * each + position.min(extra)) * size;
        edge(position)..edge(position + 1)
    }

    fn taken(&self, round: Round<'_>, between: [usize; 2], operand: usize) -> Range<usize> {
        self.range(round, round.from, between, operand, self.exchange.operands[operand].byte_size())
    }

    /// The place in this device's result for the bytes from the source at a position.
    fn landing(&self, round: Round<'_>, source: usize, operand: usize) -> (*mut u8, usize) {
        let (between, len) = ([source, round.position], self.exchange.result_bytes(operand));
        let range = self.range(round, round.to, between, operand, len);
        (self.operands.outputs[operand].wrapping_add(range.start), range.len())
    }

    /// Offers the tensors to the other readers in this process, and tells whether there are any.
    fn offer(&self, round: Round<'_>, seat: &Seat) -> bool {
        let own = self.own;
        let readers = round.readers.iter().filter(|&&it| it != own.rank && own.seat(it).is_some());
        let is_wanted = readers.clone().next().is_some();
        if is_wanted {
            seat.change(|offer| {
                if !offer.launch.as_ref().is_some_and(|it| Arc::ptr_eq(it, &own.launch)) {
                    offer.launch = Some(own.launch.clone());
                }
                (offer.header, offer.turn) = (self.header, own.launch.turn(own.rank));
                offer.awaited.extend(readers.map(|&rank| (own.team.devices[rank], rank)));
                let operands = 0..self.exchange.operands.len();
                offer.addresses.clear();
                offer
                    .addresses
                    .extend(operands.map(|at| self.offered(round, at).expose_provenance()));
                true
            });
        }
        is_wanted
    }

    /// Waits for the offer of each source in this process, and holds it.
    fn claim<'s>(
        &'s self,
        round: Round<'_>,
        claims: &mut SmallVec<[&'s Seat; 8]>,
        found: &mut Found,
        start: Instant,
    ) -> Result<()> {
        let (own, count) = (self.own, self.exchange.operands.len());
        let own_id = own.team.devices[own.rank];
        for (source, (&rank, found)) in
            round.sources.iter().zip(found.chunks_mut(count)).enumerate()
        {
            let mut note = |address: &dyn Fn(usize) -> *const u8| {
                for (at, slot) in found.iter_mut().enumerate() {
                    *slot = address(at)
                        .wrapping_add(self.taken(round, [source, round.position], at).start);
                }
            };
            let Some(seat) = own.seat(rank) else { continue };
            if rank == own.rank {
                if !round.offers_results {
                    note(&|at| self.offered(round, at));
                }
                continue;
            }
            seat.wait(|offer| {
                own.check_present(rank, self.header)?;
                let entry = offer.awaited.iter().position(|&(id, _)| id == own_id);
                if let Some((entry, launch)) = entry.zip(offer.launch.as_ref()) {
                    let is_same = Arc::ptr_eq(launch, &own.launch);
                    if is_same && offer.header == self.header {
                        offer.awaited.swap_remove(entry);
                        offer.reading += 1;
                        note(&|at| std::ptr::with_exposed_provenance(offer.addresses[at]));
                        return Ok(true);
                    }
                    // An offer in a launch that is over for us will be withdrawn, and a source that
                    // has gone on to a later one says why. Otherwise each waits for the other.
                    let is_behind = launch.turn(offer.awaited[entry].1) < own.launch.turn(own.rank);
                    let is_ahead = own.launch.turn(rank) < offer.turn;
                    if is_same || !(is_behind || is_ahead) {
                        return Err(self.disagreement(rank, offer.header));
                    }
                }
                // A source that has failed cannot leave while we hold its offer.
                if own.launch.has_failure() {
                    let mut held = round.sources[..source].iter();
                    held.try_for_each(|&rank| own.check_present(rank, self.header))?;
                }
                self.check_patience(rank, start).map(|()| false)
            })?;
            claims.push(seat);
        }
        Ok(())
    }

    /// Sends to the readers and receives from the sources that are in other processes.
    unsafe fn trade(
        &self,
        round: Round<'_>,
        network: &Network,
        scratch: &mut Vec<u8>,
        found: &mut Found,
        start: Instant,
    ) -> Result<()> {
        let (own, count) = (self.own, self.exchange.operands.len());
        let id = |rank: usize| own.team.devices[rank];
        let node = |rank: usize| own.job.topology.process_of(id(rank));
        let remote = |ranks: &[usize]| {
            let ranks = ranks.iter().copied().enumerate();
            SmallVec::<[_; 8]>::from_iter(ranks.filter(|&(_, rank)| own.seat(rank).is_none()))
        };
        let tag = |from: usize, to: usize| (id(from) << 32 | id(to)) as i64;
        let mut pending = Vec::new();
        for (reader, rank) in remote(round.readers) {
            let send = |array| network.send(array, node(rank), tag(own.rank, rank));
            pending.push((rank, send(Array::lend(self.header.encode().into()).0)?));
            for at in 0..count {
                let range = self.taken(round, [round.position, reader], at);
                let data = self.offered(round, at).wrapping_add(range.start).cast_mut();
                // SAFETY: these bytes stay as they are until the message is done or is let go of.
                pending
                    .push((rank, send(unsafe { network::bytes(data, range.len(), false, ()) })?));
            }
        }

        let sources = remote(round.sources);
        let mut room = std::ptr::null_mut();
        if round.reduction.is_some() {
            let each: usize = (0..count).map(|at| self.landing(round, 0, at).1).sum();
            let len = each * sources.len();
            scratch.try_reserve_exact(len).map_err(|_| {
                let name = own.name(own.rank);
                Error::resource_exhausted(format!(
                    "{name} cannot allocate {len} bytes for {}",
                    self.header
                ))
            })?;
            room = scratch.as_mut_ptr();
        }
        for (source, rank) in sources {
            let receive = |array| network.receive(array, Some(node(rank)), tag(rank, own.rank));
            let (array, words) = Array::lend(vec![0_u64; Header::WORDS]);
            self.finish(rank, &receive(array)?, start)?;
            let header =
                Header::decode(*words.take_back()?.as_array().expect("it keeps its length"));
            if header != self.header {
                return Err(self.disagreement(rank, header));
            }
            for at in 0..count {
                let (mut target, len) = self.landing(round, source, at);
                if round.reduction.is_some() {
                    (target, found[source * count + at]) = (room, room.cast_const());
                    room = room.wrapping_add(len);
                }
                // SAFETY: nothing else uses these bytes until the message is done or is let go of.
                pending.push((rank, receive(unsafe { network::bytes(target, len, true, ()) })?));
            }
        }
        pending.iter().try_for_each(|(rank, work)| self.finish(*rank, work, start))
    }

    /// Waits for a message to or from a rank.
    fn finish(&self, rank: usize, work: &Work, start: Instant) -> Result<()> {
        let mut outcome = work.event().outcome();
        while outcome.is_none() {
            self.check_patience(rank, start)?;
            // One waiter moves everyone's messages. Short naps let another take over when it goes.
            let nap = (start.elapsed() / 4).clamp(Duration::from_micros(50), POLL);
            outcome = work.event().wait_timeout(nap);
        }
        outcome
            .unwrap_or(Ok(()))
            .map_err(|error| network::explain(error, &self.own.job.topology, Some(&self.own.team)))
    }

    /// Writes the results.
    unsafe fn fill(&self, round: Round<'_>, found: &Found) -> Result<()> {
        let count = self.exchange.operands.len();
        for (at, shape) in self.exchange.operands.iter().enumerate() {
            let sources = found.iter().copied().skip(at).step_by(count);
            // SAFETY: equal headers mean that the sources' tensors are like ours, and each is held
            // or is our own. Where others read our results, they read a share that we do not write.
            unsafe {
                match round.reduction {
                    _ if round.sources.is_empty() => {
                        self.operands.outputs[at].write_bytes(0, self.exchange.result_bytes(at));
                    }
                    Some(reduction) => {
                        let reducer = Reducer::new(shape.element(), op(reduction), sources.len())?;
                        let (target, len) = self.landing(round, 0, at);
                        reducer.fold(target, &Found::from_iter(sources), len);
                    }
                    None => {
                        for (source, data) in sources.enumerate().filter(|it| !it.1.is_null()) {
                            let (target, len) = self.landing(round, source, at);
                            target.copy_from_nonoverlapping(data, len);
                        }
                    }
                }
            }
        }
        Ok(())
    }

    fn check_patience(&self, awaited: usize, start: Instant) -> Result<()> {
        self.operands.cancel.check()?;
        let (own, limit) = (self.own, self.own.job.timeout);
        if start.elapsed() < limit {
            return Ok(());
        }
        Err(Error::deadline_exceeded(format!(
            "{} waited {limit:?} in {} for {}, which is late or was never launched",
            own.name(own.rank),
            self.header,
            own.name(awaited)
        )))
    }

    fn disagreement(&self, rank: usize, theirs: Header) -> Error {
        Error::invalid_argument(format!(
            "{} is in {}, but {} is in {theirs}{}",
            self.own.name(self.own.rank),
            self.header,
            self.own.name(rank),
            self.header.contrast(theirs)
        ))
    }
}

fn op(reduction: Reduction) -> ReduceOp {
    match reduction {
        Reduction::Sum => ReduceOp::Sum,
        Reduction::Product => ReduceOp::Product,
        Reduction::Min => ReduceOp::Min,
        Reduction::Max => ReduceOp::Max,
    }
}
