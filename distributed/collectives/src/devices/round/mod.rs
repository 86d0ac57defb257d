//! One device's part in one collective.

mod local;
mod remote;

use std::ops::Range;
use std::time::Instant;

use ferrule_core::collective::{Exchange, Member, Operands, Pattern, Reduction};
use ferrule_core::{Error, Result, catch_panic};
use smallvec::SmallVec;

use super::header::Header;
use super::launch::Participant;
use super::seat::Seat;
use crate::ReduceOp;
use crate::reduce::Reducer;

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
