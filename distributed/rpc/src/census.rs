//! Finding the moment when no worker has anything to do, and nothing is in flight.
//!
//! A census goes in rounds. In each, every worker waits until it is idle, tells all the others
//! whether it has been quiet since its last report, and waits for theirs. No report of a round is
//! sent before all those of the round before, so if all are quiet there was a moment between the
//! two when all were idle. The first round only waits for all to arrive.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::WorkerId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Report {
    pub(crate) census: u64,
    pub(crate) round: u64,
    pub(crate) is_quiet: bool,
}

#[derive(Default)]
pub(crate) struct Census {
    number: u64,
    /// How many reports this worker has made in this census.
    rounds: u64,
    was_quiet: bool,
    has_stirred: bool,
    heard: FxHashMap<WorkerId, BTreeMap<(u64, u64), bool>>,
}

impl Census {
    /// Notes that work has come or gone.
    pub(crate) fn stir(&mut self) {
        self.has_stirred = true;
    }

    pub(crate) fn handle_report(&mut self, from: WorkerId, report: Report) {
        self.heard.entry(from).or_default().insert((report.census, report.round), report.is_quiet);
    }

    pub(crate) fn has_begun(&self) -> bool {
        self.rounds > 0
    }

    /// Begins a round. In all but the first, this worker must be idle.
    pub(crate) fn report(&mut self) -> Report {
        self.was_quiet = !std::mem::take(&mut self.has_stirred) && self.rounds >= 2;
        self.rounds += 1;
        Report { census: self.number, round: self.rounds, is_quiet: self.was_quiet }
    }

    /// Whether a worker was quiet in this round, if it has said. One that has moved on was.
    pub(crate) fn answer(&self, worker: WorkerId) -> Option<bool> {
        let now = (self.number, self.rounds);
        let (&when, &is_quiet) = self.heard.get(&worker)?.range(now..).next()?;
        Some(is_quiet || when > now)
    }

    /// Whether all have said that they were quiet in this round.
    pub(crate) fn is_unanimous(&self, mut living: impl Iterator<Item = WorkerId>) -> bool {
        self.was_quiet && living.all(|worker| self.answer(worker) == Some(true))
    }

    /// Ends this census. The report lets go of any worker that is a round behind because it alone
    /// heard from one that then died.
    pub(crate) fn finish(&mut self) -> Report {
        let census = self.number;
        (self.number, self.rounds) = (census + 1, 0);
        self.heard.values_mut().for_each(|reports| reports.retain(|when, _| when.0 > census));
        Report { census, round: u64::MAX, is_quiet: true }
    }
}
