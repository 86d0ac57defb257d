//! The ledger's two small collections.

use std::collections::BTreeSet;

use smallvec::SmallVec;

use crate::WorkerId;

/// A count for each of a few workers.
#[derive(Default)]
pub(super) struct Tally(SmallVec<[(WorkerId, u64); 1]>);

impl Tally {
    pub(super) fn add(&mut self, worker: WorkerId) {
        match self.0.iter_mut().find(|each| each.0 == worker) {
            Some((_, count)) => *count += 1,
            None => self.0.push((worker, 1)),
        }
    }

    pub(super) fn remove(&mut self, worker: WorkerId, removed: u64) {
        self.0.retain(|(each, count)| {
            if *each == worker {
                *count = count.saturating_sub(removed);
            }
            *count > 0
        });
    }

    /// Keeps only the workers that `lives` approves, and tells whether any went.
    pub(super) fn keep(&mut self, lives: impl Fn(WorkerId) -> bool) -> bool {
        let before = self.0.len();
        self.0.retain(|each| lives(each.0));
        self.0.len() < before
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn workers(&self) -> impl Iterator<Item = WorkerId> {
        self.0.iter().map(|each| each.0)
    }
}

/// A set of sequence numbers, which takes no memory while they come in order.
#[derive(Default)]
pub(super) struct Seen {
    all_below: u64,
    above: BTreeSet<u64>,
}

impl Seen {
    /// Tells whether the number is new.
    pub(super) fn insert(&mut self, number: u64) -> bool {
        if number != self.all_below {
            return number > self.all_below && self.above.insert(number);
        }
        self.all_below += 1;
        while self.above.remove(&self.all_below) {
            self.all_below += 1;
        }
        true
    }
}
