//! The algorithms: each collective as rounds of spans to send, receive and fold.
//!
//! A small operation takes one round, in which every rank sends straight to those that need its
//! data, or in a wide group climbs a `tree`. A large one gives each rank a share to reduce or to
//! pass on, so that no rank moves more than twice the array. The order of every fold follows from
//! the call and the hosts, so the bits are the same on all ranks and in every run.

mod round;
mod shares;
mod topology;
mod tree;

use ferrule_core::Result;

use self::round::only_if;
pub(crate) use self::round::{Local, Round, Transfer};
use self::shares::Route;
use self::topology::{Agents, Tree};
use crate::array::{Operands, Span};
use crate::reduce::{Reducer, Stages};

/// The most that a rank sends in one round of an operation that could have been shared out.
const DIRECT_BYTES: usize = 64 << 10;

/// A rank's share of one segment. It is still in cache when it is passed on.
const SHARE_BYTES: usize = 1 << 20;

/// A rank's place in its group.
pub(crate) struct Planner {
    pub(crate) rank: usize,
    pub(crate) size: usize,
    tree: Option<Tree>,
    agents: Option<Agents>,
}

impl Planner {
    /// For a group that does not yet know its hosts.
    pub(crate) fn flat(rank: usize, size: usize) -> Self {
        Self { rank, size, tree: None, agents: None }
    }

    /// `hosts[r]` is a number that rank `r` has in common with the ranks on its host.
    pub(crate) fn new(rank: usize, hosts: &[u32]) -> Self {
        let (tree, agents) = topology::arrange(rank, hosts);
        Self { rank, size: hosts.len(), tree, agents }
    }

    fn round(&self, transfer: impl Fn(usize) -> Transfer, local: Local) -> Round {
        let peers = (0..self.size - 1).map(|at| at + usize::from(at >= self.rank));
        Round { transfers: peers.map(transfer).collect(), local }
    }

    fn among(&self, team: &[usize], transfer: impl Fn(usize) -> Transfer, local: Local) -> Round {
        let peers = team.iter().copied().filter(|&peer| peer != self.rank);
        Round { transfers: peers.map(transfer).collect(), local }
    }

    /// Has every pair of ranks exchange headers before the rounds, or with the first of them.
    fn greeting_all(&self, mut rounds: Vec<Round>) -> Vec<Round> {
        if rounds.first().is_none_or(|first| first.transfers.len() + 1 < self.size) {
            let nothing = |peer| Transfer::new(peer, Span::EMPTY, Span::EMPTY);
            rounds.insert(0, self.round(nothing, Local::NOTHING));
        }
        rounds[0].transfers.iter_mut().for_each(|it| *it = it.telling().hearing());
        rounds
    }

    /// Between two ranks, sharing out saves nothing at any size.
    fn is_direct(&self, data: Span) -> bool {
        self.size <= 2 || data.len() <= DIRECT_BYTES / (self.size - 1)
    }

    /// Whether parts of these lengths are worth passing through agents.
    fn is_by_host(&self, parts: &[Span]) -> bool {
        self.agents.is_some() && parts.iter().map(|part| part.len()).sum::<usize>() > DIRECT_BYTES
    }

    /// The tree, if that is the way for this reduction.
    fn tree_for(&self, data: Span, reducer: Reducer) -> Option<(&Tree, Stages)> {
        let tree = self.tree.as_ref()?;
        (data.len() <= DIRECT_BYTES / tree.top.len()).then_some((tree, reducer.stages()?))
    }

    /// Cuts the data into segments, and each into a share of whole elements for every rank.
    fn segments(&self, mut data: Span, element_size: usize) -> impl Iterator<Item = Vec<Span>> {
        std::iter::from_fn(move || {
            let mut segment = data.take(SHARE_BYTES * self.size);
            let share = self.share_of(segment, element_size);
            (share > 0).then(|| (0..self.size).map(|_| segment.take(share)).collect())
        })
    }

    fn share_of(&self, data: Span, element_size: usize) -> usize {
        data.len().div_ceil(self.size).next_multiple_of(element_size).min(SHARE_BYTES)
    }

    pub(crate) fn barrier(&self, operands: &mut Operands) -> Result<Vec<Round>> {
        match self.tree_for(Span::EMPTY, Reducer::union()) {
            Some((tree, stages)) => self.climb(tree, (Span::EMPTY, Span::EMPTY), stages, operands),
            None => Ok(self.greeting_all(Vec::new())),
        }
    }

    /// Sends `inputs[r]` to each rank `r`, and receives `outputs[r]` from it.
    pub(crate) fn exchange(&self, inputs: &[Span], outputs: &[Span]) -> Vec<Round> {
        let local = Local::copy(inputs[self.rank], outputs[self.rank]);
        let transfer = |peer| Transfer::new(peer, inputs[peer], outputs[peer]);
        self.greeting_all(vec![self.round(transfer, local)])
    }

    pub(crate) fn allgather(&self, input: Span, outputs: &[Span]) -> Vec<Round> {
        if !self.is_by_host(outputs) {
            return self.exchange(&vec![input; self.size], outputs);
        }
        let nothing = |peer| Transfer::new(peer, Span::EMPTY, Span::EMPTY);
        let mut rounds = vec![self.round(nothing, Local::copy(input, outputs[self.rank]))];
        rounds.extend(self.spread_shares(outputs, None));
        self.greeting_all(rounds)
    }

    pub(crate) fn reduce_scatter(
        &self,
        inputs: &[Span],
        mut into: Span,
        reducer: Reducer,
        operands: &mut Operands,
    ) -> Result<Vec<Round>> {
        if !self.is_by_host(inputs) {
            return Ok(self.greeting_all(self.reduce_shares(
                &Route::Direct(reducer),
                inputs,
                into,
            )));
        }
        let longest = inputs.iter().map(|input| input.len()).max().unwrap_or(0);
        let (route, mut rest) = (self.route(reducer, longest, operands)?, inputs.to_vec());
        let rounds = (0..longest.div_ceil(SHARE_BYTES)).flat_map(|_| {
            let shares: Vec<_> = rest.iter_mut().map(|input| input.take(SHARE_BYTES)).collect();
            self.reduce_shares(&route, &shares, into.take(SHARE_BYTES))
        });
        Ok(self.greeting_all(rounds.collect()))
    }

    pub(crate) fn allreduce(
        &self,
        data: Span,
        reducer: Reducer,
        operands: &mut Operands,
    ) -> Result<Vec<Round>> {
        if let Some((tree, stages)) = self.tree_for(data, reducer) {
            return self.climb(tree, (data, data), stages, operands);
        } else if self.is_direct(data) {
            let fold = Local::Fold { own: data, into: data, reducer };
            let round = self.round(|peer| Transfer::folding(peer, data), fold);
            return Ok(self.greeting_all(vec![round]));
        }
        let route = self.route(reducer, self.share_of(data, reducer.element_size()), operands)?;
        let rounds = self.segments(data, reducer.element_size()).flat_map(|shares| {
            let reduce = self.reduce_shares(&route, &shares, shares[self.rank]);
            reduce.into_iter().chain(self.spread_shares(&shares, None))
        });
        Ok(self.greeting_all(rounds.collect()))
    }

    pub(crate) fn reduce(
        &self,
        data: Span,
        reducer: Reducer,
        root: usize,
        operands: &mut Operands,
    ) -> Result<Vec<Round>> {
        let is_root = self.rank == root;
        if let Some((tree, stages)) = self.tree_for(data, reducer) {
            let result = if is_root { data } else { operands.scratch(data.len())? };
            return self.climb(tree, (data, result), stages, operands);
        } else if self.is_direct(data) {
            let fold = Local::Fold { own: data, into: only_if(is_root, data), reducer };
            let round =
                self.round(|peer| Transfer::folding(peer, only_if(peer == root, data)), fold);
            return Ok(self.greeting_all(vec![round]));
        }
        let longest = self.share_of(data, reducer.element_size());
        let route = self.route(reducer, longest, operands)?;
        let scratch = operands.scratch(if is_root { 0 } else { longest })?;
        let rounds = self.segments(data, reducer.element_size()).flat_map(|shares| {
            let own = shares[self.rank];
            let into = if is_root { own } else { { scratch }.take(own.len()) };
            let gather = |peer| {
                Transfer::new(peer, only_if(peer == root, into), only_if(is_root, shares[peer]))
            };
            let reduce = self.reduce_shares(&route, &shares, into);
            reduce.into_iter().chain([self.round(gather, Local::NOTHING)])
        });
        Ok(self.greeting_all(rounds.collect()))
    }

    pub(crate) fn broadcast(
        &self,
        data: Span,
        root: usize,
        operands: &mut Operands,
    ) -> Result<Vec<Round>> {
        let is_root = self.rank == root;
        let from_root = |peer, send, receive| {
            Transfer::new(peer, only_if(is_root, send), only_if(peer == root, receive))
        };
        if let Some((tree, stages)) = self.tree_for(data, Reducer::union()) {
            // The others give zeros, and the root has no use for the result.
            let spare = operands.scratch(data.len())?;
            let ends = if is_root { (data, spare) } else { (spare, data) };
            return self.climb(tree, ends, stages, operands);
        } else if self.is_direct(data) {
            let round = self.round(|peer| from_root(peer, data, data), Local::NOTHING);
            return Ok(self.greeting_all(vec![round]));
        }
        let rounds = self.segments(data, 1).flat_map(|shares| {
            let scatter = |peer| from_root(peer, shares[peer], shares[self.rank]);
            let scatter = self.round(scatter, Local::NOTHING);
            [scatter].into_iter().chain(self.spread_shares(&shares, Some(root)))
        });
        Ok(self.greeting_all(rounds.collect()))
    }
}
