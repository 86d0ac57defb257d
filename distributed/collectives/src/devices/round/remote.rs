//! The part of a round that is with other processes.

use std::time::{Duration, Instant};

use ferrule_core::{Error, Result};
use smallvec::SmallVec;

use super::{Found, Meeting, Round};
use crate::devices::header::Header;
use crate::devices::network::{self, Network};
use crate::devices::seat::POLL;
use crate::{Array, Work};

impl Meeting<'_> {
    /// Sends to the readers and receives from the sources that are in other processes.
    ///
    /// # Safety
    /// As for [`run`](Self::run). If this fails, the network must be stopped before the memory goes.
    pub(super) unsafe fn trade(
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
}
