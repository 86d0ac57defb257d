//! The queues behind `infeed` and `outfeed`.

use std::collections::VecDeque;

use ferrule_ir::Shape;

use crate::sync::{Mutex, MutexGuard};
use crate::{Error, Event, Promise, Result};

/// The bytes that a feed holds before its writer waits.
const CAPACITY: usize = 256 << 20;
/// What an entry counts for beyond its elements, so that empty ones are bounded too.
const ENTRY_BYTES: usize = 256;

/// Entries in order. Each is the tensors of one op.
pub struct Feed<T>(Mutex<State<T>>);

struct State<T> {
    entries: VecDeque<Vec<(Shape, T)>>,
    bytes: usize,
    /// Completed by the next push or pop, if anyone has waited since the last.
    change: Option<(Promise, Event)>,
}

impl<T> Default for Feed<T> {
    fn default() -> Self {
        Self(Mutex::new(State { entries: VecDeque::new(), bytes: 0, change: None }))
    }
}

fn weight<T>(entry: &[(Shape, T)]) -> usize {
    entry.iter().map(|(shape, _)| shape.byte_size()).fold(ENTRY_BYTES, usize::saturating_add)
}

impl<T> Feed<T> {
    /// Adds an entry. While there is no room it calls `wait`, which may return early.
    pub fn push(&self, entry: Vec<(Shape, T)>, wait: impl Fn(&Event) -> Result<()>) -> Result<()> {
        let bytes = weight(&entry);
        let mut state = self.when(wait, |state| {
            state.entries.is_empty() || state.bytes.saturating_add(bytes) <= CAPACITY
        })?;
        state.bytes += bytes;
        state.entries.push_back(entry);
        announce(state);
        Ok(())
    }

    /// Takes the next entry. While there is none it calls `wait`, which may return early.
    pub fn pop(&self, wait: impl Fn(&Event) -> Result<()>) -> Result<Vec<(Shape, T)>> {
        let mut state = self.when(wait, |state| !state.entries.is_empty())?;
        let entry = state.entries.pop_front().expect("it waited for one");
        state.bytes -= weight(&entry);
        announce(state);
        Ok(entry)
    }

    fn when(
        &self,
        wait: impl Fn(&Event) -> Result<()>,
        holds: impl Fn(&State<T>) -> bool,
    ) -> Result<MutexGuard<'_, State<T>>> {
        loop {
            let mut state = self.0.lock();
            if holds(&state) {
                return Ok(state);
            }
            let change = state.change.get_or_insert_with(|| Event::pending(None)).1.clone();
            drop(state);
            wait(&change)?;
        }
    }
}

fn announce<T>(mut state: MutexGuard<'_, State<T>>) {
    let change = state.change.take();
    drop(state);
    if let Some((promise, _)) = change {
        promise.complete(Ok(()));
    }
}

/// Checks that an entry has the types that an `infeed` op gives.
pub fn check_infeed<'a>(
    wanted: impl Iterator<Item = &'a Shape>,
    given: impl Iterator<Item = &'a Shape>,
) -> Result<()> {
    let (wanted, given): (Vec<_>, Vec<_>) = (wanted.collect(), given.collect());
    if wanted == given {
        return Ok(());
    }
    let [wanted, given] = [wanted, given]
        .map(|shapes| shapes.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "));
    Err(Error::invalid_argument(format!(
        "infeed: the program expects ({wanted}), but the queue's next entry is ({given})"
    )))
}
