//! Finds pairs of accesses, one of them a write, that nothing puts in order.
//!
//! One piece of work comes before another if its stream's order and events say so, or if the host
//! had seen it end before submitting the other.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use crate::world::Handle;

/// For each stream, how much of its work is known to come first.
#[derive(Clone, Debug, Default)]
pub struct Clock(BTreeMap<Handle, u64>);

impl Clock {
    pub fn at(&self, stream: Handle) -> u64 {
        self.0.get(&stream).copied().unwrap_or(0)
    }

    /// Counts one more piece of a stream's work.
    pub fn tick(&mut self, stream: Handle) {
        *self.0.entry(stream).or_default() += 1;
    }

    pub fn join(&mut self, other: &Self) {
        for (&stream, &count) in &other.0 {
            self.0.insert(stream, count.max(self.at(stream)));
        }
    }
}

/// The reading or writing of some addresses.
#[derive(Clone, Debug)]
pub struct Touch {
    pub range: Range<u64>,
    pub writes: bool,
}

/// A piece of work's place in the order of things.
#[derive(Clone)]
pub struct Stamp {
    pub what: &'static str,
    pub stream: Handle,
    pub clock: Clock,
    /// The host's time when it was submitted.
    pub submitted: u64,
}

struct Record {
    what: &'static str,
    position: u64,
    touches: Vec<Touch>,
    /// The host's time when it learned that the work had ended.
    seen: Option<u64>,
}

/// The work that has run and that later work might yet race with, by stream, the oldest first.
#[derive(Default)]
pub struct History(BTreeMap<Handle, VecDeque<Record>>);

impl History {
    /// Adds work that has just run, or describes its race.
    pub fn add(&mut self, stamp: &Stamp, touches: Vec<Touch>) -> Result<(), String> {
        if touches.is_empty() {
            return Ok(());
        }
        for (&stream, records) in &self.0 {
            let is_unordered = |record: &&Record| {
                record.position > stamp.clock.at(stream)
                    && record.seen.is_none_or(|seen| seen > stamp.submitted)
            };
            for record in records.iter().rev().take_while(is_unordered) {
                let mut pairs =
                    record.touches.iter().flat_map(|old| touches.iter().map(move |new| (old, new)));
                if let Some((old, new)) = pairs.find(|(old, new)| conflict(old, new)) {
                    let verb = |touch: &Touch| if touch.writes { "writes" } else { "reads" };
                    return Err(format!(
                        "missing wait: {} {} {:#x?}, and {} on another stream {} {:#x?}, with no \
                         event between them",
                        stamp.what,
                        verb(new),
                        new.range,
                        record.what,
                        verb(old),
                        old.range
                    ));
                }
            }
        }
        let position = stamp.clock.at(stamp.stream);
        let record = Record { what: stamp.what, position, touches, seen: None };
        self.0.entry(stamp.stream).or_default().push_back(record);
        Ok(())
    }

    /// Notes that at `now` the host knows that all work up to `clock` has ended, and forgets what
    /// it knew to have ended before `oldest`, when the oldest waiting work was submitted.
    pub fn observe(&mut self, clock: &Clock, now: u64, oldest: u64) {
        self.0.retain(|&stream, records| {
            let unseen = records.iter_mut().rev().take_while(|record| record.seen.is_none());
            for record in unseen.filter(|record| record.position <= clock.at(stream)) {
                record.seen = Some(now);
            }
            while records.pop_front_if(|old| old.seen.is_some_and(|seen| seen < oldest)).is_some() {
            }
            !records.is_empty()
        });
    }
}

fn conflict(a: &Touch, b: &Touch) -> bool {
    (a.writes || b.writes) && a.range.start < b.range.end && b.range.start < a.range.end
}
