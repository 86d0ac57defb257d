//! The part of a round that is among the devices of one process.

use std::sync::Arc;
use std::time::Instant;

use ferrule_core::Result;
use smallvec::SmallVec;

use super::{Found, Meeting, Round};
use crate::devices::seat::Seat;

impl Meeting<'_> {
    /// Offers the tensors to the other readers in this process, and tells whether there are any.
    pub(super) fn offer(&self, round: Round<'_>, seat: &Seat) -> bool {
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
    pub(super) fn claim<'s>(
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
                    let us = offer.awaited[entry].1;
                    let is_behind =
                        launch.has_ended(us) || launch.turn(us) < own.launch.turn(own.rank);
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
}
