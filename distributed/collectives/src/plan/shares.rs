//! The two halves of every large operation: reducing a share on each rank, and spreading shares.

use ferrule_core::Result;

use super::round::{Local, Round, Transfer, only_if};
use super::topology::Agents;
use super::{Planner, SHARE_BYTES};
use crate::array::{Operands, Span};
use crate::reduce::{Reducer, Stages};

/// How shares are reduced.
pub(super) enum Route<'a> {
    /// Every rank sends each share to its owner.
    Direct(Reducer),
    /// Each host first combines its own, in scratch memory.
    ByHost(&'a Agents, Stages, Span),
}

impl Planner {
    /// The route for shares of up to `longest` bytes.
    pub(super) fn route(
        &self,
        reducer: Reducer,
        longest: usize,
        operands: &mut Operands,
    ) -> Result<Route<'_>> {
        let (Some(agents), Some(stages)) = (&self.agents, reducer.stages()) else {
            return Ok(Route::Direct(reducer));
        };
        let each = stages.first.result_len(longest.min(SHARE_BYTES));
        Ok(Route::ByHost(agents, stages, operands.scratch(each * agents.wards[&self.rank].len())?))
    }

    /// Puts the reduction of all ranks' `shares[r]` into the `into` of rank `r`.
    pub(super) fn reduce_shares(&self, route: &Route, shares: &[Span], into: Span) -> Vec<Round> {
        let (agents, stages, mut scratch) = match *route {
            Route::ByHost(agents, stages, scratch) => (agents, stages, scratch),
            Route::Direct(reducer) => {
                let fold = Local::Fold { own: shares[self.rank], into, reducer };
                return vec![self.round(|peer| Transfer::folding(peer, shares[peer]), fold)];
            }
        };
        let mut partials = vec![Span::EMPTY; self.size];
        let neighbours: Vec<_> = agents.wards.keys().copied().collect();
        let share = |agent, turn| agents.ward(agent, turn).map_or(Span::EMPTY, |it| shares[it]);
        let within_host = (0..agents.turns()).map(|turn| {
            let own = share(self.rank, turn);
            let into = scratch.take(stages.first.result_len(own.len()));
            if let Some(ward) = agents.ward(self.rank, turn) {
                partials[ward] = into;
            }
            let fold = Local::Fold { own, into, reducer: stages.first };
            self.among(&neighbours, |peer| Transfer::folding(peer, share(peer, turn)), fold)
        });
        let mut rounds: Vec<_> = within_host.collect();
        let across = |peer| Transfer {
            folds: agents.own.contains(&peer),
            ..Transfer::new(peer, partials[peer], Span::EMPTY)
        };
        let fold = Local::Fold { own: partials[self.rank], into, reducer: stages.last };
        rounds.push(self.round(across, fold));
        rounds
    }

    /// Copies the `shares[r]` of each rank `r` to the others, but for a `root` that has them all.
    pub(super) fn spread_shares(&self, shares: &[Span], root: Option<usize>) -> Vec<Round> {
        let transfer = |peer, send, receive| {
            let (send, receive) =
                (only_if(root != Some(peer), send), only_if(root != Some(self.rank), receive));
            Transfer::new(peer, send, receive)
        };
        let own = shares[self.rank];
        let Some(agents) = &self.agents else {
            return vec![self.round(|peer| transfer(peer, own, shares[peer]), Local::NOTHING)];
        };
        let across = |peer| {
            let is_ward = agents.wards[&self.rank].contains(&peer);
            transfer(peer, only_if(agents.own.contains(&peer), own), only_if(is_ward, shares[peer]))
        };
        let neighbours: Vec<_> = agents.wards.keys().copied().collect();
        let share = |agent, turn| agents.ward(agent, turn).map_or(Span::EMPTY, |it| shares[it]);
        let within_host = (0..agents.turns()).map(|turn| {
            let pass_on = |peer| transfer(peer, share(self.rank, turn), share(peer, turn));
            self.among(&neighbours, pass_on, Local::NOTHING)
        });
        [self.round(across, Local::NOTHING)].into_iter().chain(within_host).collect()
    }
}
