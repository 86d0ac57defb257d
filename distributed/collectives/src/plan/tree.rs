//! Small operations in a number of messages that grows with the logarithm of the group's size.

use ferrule_core::Result;

use super::Planner;
use super::round::{Local, Round, Transfer};
use super::topology::Tree;
use crate::array::{Operands, Span};
use crate::reduce::Stages;

impl Planner {
    /// Reduces every rank's `own` into every rank's `result`.
    ///
    /// Headers go with the data. A rank speaks for its team only after hearing it agree, so by the
    /// time that a result is written, all ranks are known to.
    pub(super) fn climb(
        &self,
        tree: &Tree,
        (mut own, result): (Span, Span),
        stages: Stages,
        operands: &mut Operands,
    ) -> Result<Vec<Round>> {
        let led = tree.teams.iter().take_while(|team| team[0] == self.rank).count();
        let (led, followed) = tree.teams.split_at(led);
        let partial_len = if led.is_empty() { 0 } else { stages.first.result_len(own.len()) };
        let (partial, mut rounds) = (operands.scratch(partial_len)?, Vec::new());
        for (level, team) in led.iter().enumerate() {
            let reducer = if level == 0 { stages.first } else { stages.middle };
            let gather = |peer| Transfer::folding(peer, Span::EMPTY).hearing();
            rounds.push(self.among(team, gather, Local::Fold { own, into: partial, reducer }));
            own = partial;
        }
        if let Some(leader) = followed.first().map(|team| &team[..1]) {
            let up = |peer| Transfer::new(peer, own, Span::EMPTY).telling();
            let down = |peer| Transfer::new(peer, Span::EMPTY, result).hearing();
            rounds.push(self.among(leader, up, Local::NOTHING));
            rounds.push(self.among(leader, down, Local::NOTHING));
        } else {
            let across = |peer| Transfer::folding(peer, own).telling().hearing();
            let fold = Local::Fold { own, into: result, reducer: stages.last };
            rounds.push(self.among(&tree.top, across, fold));
        }
        let down = |peer| Transfer::new(peer, result, Span::EMPTY).telling();
        rounds.extend(led.iter().rev().map(|team| self.among(team, down, Local::NOTHING)));
        Ok(rounds)
    }
}
