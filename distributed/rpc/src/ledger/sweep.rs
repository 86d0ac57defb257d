//! Letting go of what the dead held.
//!
//! A worker may forward a reference and die before the receiver has registered, so its holds cannot
//! go at once. Whoever loses a worker asks all the others to sweep. Each answers when it has lost
//! that worker too, so that no more tickets can come, and when those that came are confirmed. The
//! holds and pins of the dead go when no answer is outstanding for any of them: a reference may
//! have passed through several.
//!
//! If only one connection broke, the others still reach the lost worker. They learn that by a probe.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Ledger, Note, RefId};
use crate::WorkerId;

#[derive(Default)]
pub(super) struct Sweeps {
    /// Who has yet to answer about whom.
    awaited: FxHashSet<(WorkerId, WorkerId)>,
    /// Who has asked about whom, and has no answer yet.
    owed: Vec<(WorkerId, WorkerId)>,
    /// How many tickets of each dead worker wait for an owner's confirmation, if any do.
    unconfirmed: FxHashMap<WorkerId, usize>,
}

impl<V: Clone + Default> Ledger<V> {
    /// Nothing more is taken from this worker, or sent to it.
    pub(crate) fn handle_loss(&mut self, lost: WorkerId) {
        let Some(peer) = self.peers.remove(&lost) else { return };
        if peer.unconfirmed > 0 {
            self.sweeps.unconfirmed.insert(lost, peer.unconfirmed);
        }
        self.sweeps.awaited.retain(|(asked, _)| *asked != lost);
        for asked in self.peers.keys().copied().collect::<Vec<_>>() {
            self.sweeps.awaited.insert((asked, lost));
            self.send(asked, Note::Sweep(lost));
        }
        let waiting = self.borrowed.iter().filter(|(id, it)| id.owner == lost && it.is_registering);
        for id in ids(waiting) {
            self.end_registration(id);
        }
        for id in ids(self.owned.iter().filter(|(id, it)| id.creator == lost && !it.is_created)) {
            self.own(id, false);
            self.free_if_unheld(id);
        }
        self.answer_sweeps();
        self.bury_if_swept();
    }

    pub(super) fn count_confirmation(&mut self, lender: WorkerId) {
        if let Some(peer) = self.peers.get_mut(&lender) {
            peer.unconfirmed -= 1;
        } else if let Some(count) = self.sweeps.unconfirmed.remove(&lender).filter(|&it| it > 1) {
            self.sweeps.unconfirmed.insert(lender, count - 1);
        }
    }

    pub(super) fn handle_sweep(&mut self, asker: WorkerId, lost: WorkerId) {
        self.sweeps.owed.push((asker, lost));
        self.send(lost, Note::Probe(asker));
        self.answer_sweeps();
    }

    pub(super) fn handle_alive(&mut self, living: WorkerId, asker: WorkerId) {
        self.sweeps.owed.retain(|&owed| owed != (asker, living));
        self.send(asker, Note::Swept(living));
    }

    pub(super) fn handle_swept(&mut self, asked: WorkerId, lost: WorkerId) {
        if self.sweeps.awaited.remove(&(asked, lost)) {
            self.bury_if_swept();
        }
    }

    pub(super) fn answer_sweeps(&mut self) {
        let Sweeps { owed, unconfirmed, .. } = &mut self.sweeps;
        let is_swept = |lost| !self.peers.contains_key(&lost) && !unconfirmed.contains_key(&lost);
        for (asker, lost) in owed.extract_if(.., |owed| is_swept(owed.1)).collect::<Vec<_>>() {
            self.send(asker, Note::Swept(lost));
        }
    }

    fn bury_if_swept(&mut self) {
        if !self.sweeps.awaited.is_empty() {
            return;
        }
        let lives = |worker| self.peers.contains_key(&worker);
        let owned = self.owned.iter_mut();
        let unheld: Vec<_> =
            owned.filter_map(|(id, it)| it.holds.keep(lives).then_some(*id)).collect();
        let borrowed = self.borrowed.iter_mut();
        let unpinned: Vec<_> =
            borrowed.filter_map(|(id, it)| it.pins.keep(lives).then_some(*id)).collect();
        unheld.into_iter().for_each(|id| self.free_if_unheld(id));
        unpinned.into_iter().for_each(|id| self.release_if_unused(id));
    }
}

fn ids<'a, T>(entries: impl Iterator<Item = (&'a RefId, T)>) -> Vec<RefId> {
    entries.map(|(id, _)| *id).collect()
}
