//! Who holds each remote value: one worker's part of the reference protocol.
//!
//! An owner keeps a value while it counts a hold on it. A reference travels as a [`Ticket`]:
//!
//! | A ticket | What keeps the value meanwhile |
//! |---|---|
//! | from the owner | The owner counts the receiver's hold as it sends |
//! | from a borrower | The sender pins its own hold. The receiver registers with the owner, and once that is confirmed, unpins it |
//! | that creates the value | Nothing is freed before this ticket has come, and it counts as the sender's registration |
//!
//! A borrower returns all its holds at once, when it has no handle and no pin left. Holds are only
//! ever returned after they were counted, so order does not matter, and sequence numbers weed out
//! repeats. What the dead held is let go as [`sweep`] describes.

#[cfg(test)]
mod simulation;
mod sweep;
mod tally;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use self::sweep::Sweeps;
use self::tally::{Seen, Tally};
use crate::WorkerId;

/// The name of a value that a worker owns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RefId {
    /// The worker that has the value.
    pub owner: WorkerId,
    /// The worker that made the name: the owner, or the one that asked it for the value.
    pub creator: WorkerId,
    /// Tells apart the names of one creator.
    pub serial: u64,
}

/// A reference on its way to another worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ticket {
    pub(crate) id: RefId,
    pub(crate) sequence: u64,
    /// It comes with the request that makes the value.
    pub(crate) creates: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Note {
    /// To the owner: count a hold for me.
    Register(RefId),
    /// From the owner: I have.
    Confirm(RefId),
    /// To the owner: take back this many holds.
    Release(RefId, u64),
    /// To the sender of a ticket: I no longer depend on your hold.
    Unpin(RefId),
    /// I have lost this worker. Answer when you depend on no hold of its.
    Sweep(WorkerId),
    Swept(WorkerId),
    /// This worker has lost you. Are you there?
    Probe(WorkerId),
    Alive(WorkerId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Letter {
    pub(crate) sequence: u64,
    pub(crate) note: Note,
}

#[derive(Debug)]
pub(crate) enum Output<V> {
    Send(WorkerId, Letter),
    /// The owner has answered, or never will.
    Confirmed(RefId),
    /// No other worker holds the value any more.
    Freed(V),
    /// The request that was to make the value will never come.
    Orphaned(RefId, V),
}

/// What a ticket gives its receiver.
pub(crate) enum Accepted<V> {
    Owned(V),
    /// A handle, which must go back to [`Ledger::drop_handle`].
    Borrowed,
}

#[derive(Default)]
struct Correspondent {
    sent: u64,
    seen: Seen,
    /// Its tickets that wait for an owner's confirmation.
    unconfirmed: usize,
}

struct Owned<V> {
    value: V,
    holds: Tally,
    is_created: bool,
}

#[derive(Default)]
struct Borrowed {
    handles: usize,
    /// How many holds the owner is known to count for this worker.
    holds: u64,
    /// The tickets that their receivers have not yet unpinned.
    pins: Tally,
    is_registering: bool,
    /// Whom to unpin once the owner confirms.
    lenders: SmallVec<[WorkerId; 1]>,
}

pub(crate) struct Ledger<V> {
    me: WorkerId,
    /// The other workers that live.
    peers: FxHashMap<WorkerId, Correspondent>,
    owned: FxHashMap<RefId, Owned<V>>,
    borrowed: FxHashMap<RefId, Borrowed>,
    serial: u64,
    sweeps: Sweeps,
    outputs: Vec<Output<V>>,
}

impl<V: Clone + Default> Ledger<V> {
    pub(crate) fn new(me: WorkerId) -> Self {
        let (peers, owned, borrowed, serial, sweeps, outputs) = Default::default();
        Self { me, peers, owned, borrowed, serial, sweeps, outputs }
    }

    pub(crate) fn meet(&mut self, worker: WorkerId) {
        self.peers.entry(worker).or_default();
    }

    pub(crate) fn take_outputs(&mut self) -> Vec<Output<V>> {
        std::mem::take(&mut self.outputs)
    }

    /// A new name. A value of this worker's own is not in the ledger until it is lent.
    pub(crate) fn name(&mut self, owner: WorkerId) -> RefId {
        self.serial += 1;
        RefId { owner, creator: self.me, serial: self.serial - 1 }
    }

    /// Takes a handle on a new name, and gives the ticket for its owner, if that lives.
    pub(crate) fn create(&mut self, id: RefId) -> Option<Ticket> {
        let sequence = self.next_sequence(id.owner);
        let entry = Borrowed { handles: 1, is_registering: sequence.is_some(), ..<_>::default() };
        self.borrowed.insert(id, entry);
        Some(Ticket { id, sequence: sequence?, creates: true })
    }

    /// The ticket for one of this worker's values, if the receiver lives.
    pub(crate) fn lend(&mut self, id: RefId, value: &V, to: WorkerId) -> Option<Ticket> {
        let sequence = self.next_sequence(to)?;
        let fresh = || Owned { value: value.clone(), holds: Tally::default(), is_created: true };
        self.owned.entry(id).or_insert_with(fresh).holds.add(to);
        Some(Ticket { id, sequence, creates: false })
    }

    /// The ticket for a value on which this worker has a handle, if the receiver lives.
    pub(crate) fn forward(&mut self, id: RefId, to: WorkerId) -> Option<Ticket> {
        let sequence = self.next_sequence(to)?;
        self.borrowed.get_mut(&id)?.pins.add(to);
        Some(Ticket { id, sequence, creates: false })
    }

    /// Gives nothing for a ticket that has come before, or whose sender is taken for dead.
    pub(crate) fn accept(&mut self, from: WorkerId, ticket: Ticket) -> Option<Accepted<V>> {
        let id = ticket.id;
        if !self.is_news(from, ticket.sequence) {
            return None;
        }
        if id.owner == self.me {
            let value = self.own(id, ticket.creates).value.clone();
            match ticket.creates {
                true => self.register(from, id),
                false => self.send(from, Note::Unpin(id)),
            }
            self.free_if_unheld(id);
            return Some(Accepted::Owned(value));
        }
        let entry = self.borrowed.entry(id).or_default();
        entry.handles += 1;
        if from == id.owner {
            entry.holds += 1;
        } else if entry.holds > 0 || !self.peers.contains_key(&id.owner) {
            self.send(from, Note::Unpin(id));
        } else {
            entry.lenders.push(from);
            self.peers.entry(from).and_modify(|lender| lender.unconfirmed += 1);
            if !std::mem::replace(&mut entry.is_registering, true) {
                self.send(id.owner, Note::Register(id));
            }
        }
        Some(Accepted::Borrowed)
    }

    pub(crate) fn copy_handle(&mut self, id: RefId) {
        self.borrowed.entry(id).or_default().handles += 1;
    }

    pub(crate) fn drop_handle(&mut self, id: RefId) {
        self.borrowed.entry(id).and_modify(|entry| entry.handles -= 1);
        self.release_if_unused(id);
    }

    pub(crate) fn handle_letter(&mut self, from: WorkerId, letter: Letter) {
        if !self.is_news(from, letter.sequence) {
            return;
        }
        match letter.note {
            Note::Register(id) => self.register(from, id),
            Note::Confirm(id) => {
                self.borrowed.entry(id).and_modify(|entry| entry.holds += 1);
                self.end_registration(id);
                self.answer_sweeps();
            }
            Note::Release(id, count) => {
                self.owned.entry(id).and_modify(|entry| entry.holds.remove(from, count));
                self.free_if_unheld(id);
            }
            Note::Unpin(id) => {
                self.borrowed.entry(id).and_modify(|entry| entry.pins.remove(from, 1));
                self.release_if_unused(id);
            }
            Note::Sweep(lost) => self.handle_sweep(from, lost),
            Note::Swept(lost) => self.handle_swept(from, lost),
            Note::Probe(asker) => self.send(from, Note::Alive(asker)),
            Note::Alive(asker) => self.handle_alive(from, asker),
        }
    }

    pub(crate) fn is_confirmed(&self, id: RefId) -> bool {
        self.borrowed.get(&id).is_some_and(|entry| entry.holds > 0)
    }

    /// Whether an [`Output::Confirmed`] is still to come.
    pub(crate) fn is_registering(&self, id: RefId) -> bool {
        self.borrowed.get(&id).is_some_and(|entry| entry.is_registering)
    }

    /// The values that other workers hold, and who they are.
    pub(crate) fn holders(&self) -> impl ExactSizeIterator<Item = (&V, Vec<WorkerId>)> {
        self.owned.values().map(|entry| (&entry.value, entry.holds.workers().collect()))
    }

    /// How many values are borrowed, and how many of those wait for their owners.
    pub(crate) fn borrowings(&self) -> (usize, usize) {
        (self.borrowed.len(), self.borrowed.values().filter(|entry| entry.is_registering).count())
    }

    fn next_sequence(&mut self, to: WorkerId) -> Option<u64> {
        let peer = self.peers.get_mut(&to)?;
        peer.sent += 1;
        Some(peer.sent - 1)
    }

    fn is_news(&mut self, from: WorkerId, sequence: u64) -> bool {
        self.peers.get_mut(&from).is_some_and(|peer| peer.seen.insert(sequence))
    }

    fn send(&mut self, to: WorkerId, note: Note) {
        if let Some(sequence) = self.next_sequence(to) {
            self.outputs.push(Output::Send(to, Letter { sequence, note }));
        }
    }

    /// Whoever names a value has a hold behind it. So if there is no entry, it is yet to be made.
    fn own(&mut self, id: RefId, creates: bool) -> &mut Owned<V> {
        let fresh = || Owned { value: V::default(), holds: Tally::default(), is_created: false };
        let entry = self.owned.entry(id).or_insert_with(fresh);
        entry.is_created |= creates;
        if !entry.is_created && !self.peers.contains_key(&id.creator) {
            entry.is_created = true;
            self.outputs.push(Output::Orphaned(id, entry.value.clone()));
        }
        entry
    }

    fn register(&mut self, holder: WorkerId, id: RefId) {
        self.own(id, false).holds.add(holder);
        self.send(holder, Note::Confirm(id));
    }

    fn end_registration(&mut self, id: RefId) {
        let Some(entry) = self.borrowed.get_mut(&id) else { return };
        entry.is_registering = false;
        for lender in std::mem::take(&mut entry.lenders) {
            self.count_confirmation(lender);
            self.send(lender, Note::Unpin(id));
        }
        self.outputs.push(Output::Confirmed(id));
        self.release_if_unused(id);
    }

    fn free_if_unheld(&mut self, id: RefId) {
        if self.owned.get(&id).is_some_and(|entry| entry.is_created && entry.holds.is_empty())
            && let Some(entry) = self.owned.remove(&id)
        {
            self.outputs.push(Output::Freed(entry.value));
        }
    }

    fn release_if_unused(&mut self, id: RefId) {
        let is_unused = |it: &Borrowed| it.handles == 0 && it.pins.is_empty() && !it.is_registering;
        if self.borrowed.get(&id).is_some_and(is_unused)
            && let Some(entry) = self.borrowed.remove(&id)
        {
            self.send(id.owner, Note::Release(id, entry.holds));
        }
    }
}
