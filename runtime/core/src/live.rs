//! The objects of a client that still exist.

use std::sync::{Arc, Weak};

use crate::sync::Mutex;

/// A set whose members add themselves when made and remove themselves when dropped.
pub(crate) struct LiveSet<T>(Mutex<Slots<T>>);

struct Slots<T> {
    /// Each member, with the number of those that came before it.
    members: Vec<(u64, Weak<T>)>,
    free: Vec<usize>,
    added: u64,
}

impl<T> LiveSet<T> {
    pub(crate) fn new() -> Self {
        Self(Mutex::new(Slots { members: Vec::new(), free: Vec::new(), added: 0 }))
    }

    /// Adds a member, and returns the slot that it must later give to [`remove`](Self::remove).
    pub(crate) fn add(&self, member: &Weak<T>) -> usize {
        let mut slots = self.0.lock();
        slots.added += 1;
        let entry = (slots.added, member.clone());
        match slots.free.pop() {
            Some(slot) => {
                slots.members[slot] = entry;
                slot
            }
            None => {
                slots.members.push(entry);
                slots.members.len() - 1
            }
        }
    }

    pub(crate) fn remove(&self, slot: usize) {
        let mut slots = self.0.lock();
        slots.members[slot].1 = Weak::new();
        slots.free.push(slot);
    }

    /// The members, the newest first.
    pub(crate) fn members(&self) -> impl Iterator<Item = Arc<T>> + use<T> {
        let mut members = self.0.lock().members.clone();
        members.sort_unstable_by_key(|&(age, _)| std::cmp::Reverse(age));
        members.into_iter().filter_map(|(_, member)| member.upgrade())
    }
}
