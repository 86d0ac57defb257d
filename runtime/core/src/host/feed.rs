//! The queues behind `infeed` and `outfeed`.

use std::collections::VecDeque;

use ferrule_ir::Shape;

use super::pool::Block;
use crate::sync::Mutex;
use crate::{Event, Promise, Result};

/// The tensors of one op.
pub(super) type Entry = Vec<(Shape, Block)>;

/// Entries in order, bounded only by memory.
#[derive(Default)]
pub(super) struct Feed(Mutex<State>);

#[derive(Default)]
struct State {
    entries: VecDeque<Entry>,
    /// Completed by the next entry, if anyone has waited since the last.
    arrival: Option<(Promise, Event)>,
}

impl Feed {
    pub(super) fn push(&self, entry: Entry) {
        let mut state = self.0.lock();
        state.entries.push_back(entry);
        let arrival = state.arrival.take();
        drop(state);
        if let Some((promise, _)) = arrival {
            promise.complete(Ok(()));
        }
    }

    /// Takes the next entry. While there is none it calls `wait`, which may return early.
    pub(super) fn pop(&self, wait: impl Fn(&Event) -> Result<()>) -> Result<Entry> {
        loop {
            let mut state = self.0.lock();
            if let Some(entry) = state.entries.pop_front() {
                return Ok(entry);
            }
            let arrival = state.arrival.get_or_insert_with(|| Event::pending(None)).1.clone();
            drop(state);
            wait(&arrival)?;
        }
    }
}
