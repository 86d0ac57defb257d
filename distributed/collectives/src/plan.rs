//! The algorithms: each collective as rounds of spans to send, receive and fold.
//!
//! Small operations take one round, in which every rank sends straight to those that need its data.
//! Large ones give each rank a share to reduce or to pass on, so that no rank moves more than twice
//! the array. Either way one rank folds all contributions to an element in rank order, so the bits
//! depend on neither the length nor the transport.

use ferrule_core::Result;

use crate::array::{Operands, Span};

/// The most that a rank sends in all, in an operation that could have been shared out.
const DIRECT_BYTES: usize = 64 << 10;

/// A rank's share of one segment. It is still in cache when it is passed on.
const SHARE_BYTES: usize = 1 << 20;

/// What a rank does to its own data in a round.
#[derive(Clone, Copy)]
pub(crate) enum Local {
    Copy {
        from: Span,
        into: Span,
    },
    /// Reduces `own` with as many bytes from every other rank. If `own` is being sent as well,
    /// the fold `trails_sends`, so as not to overwrite what is yet to go.
    Fold {
        own: Span,
        into: Span,
        trails_sends: bool,
    },
}

impl Local {
    const NOTHING: Self = Self::Copy { from: Span::EMPTY, into: Span::EMPTY };
}

/// Transfers that go on at the same time.
pub(crate) struct Round {
    /// For each rank, what to send to it and where to put what it sends. One's own is ignored.
    pub(crate) transfers: Vec<(Span, Span)>,
    pub(crate) local: Local,
}

/// A rank's place in its group.
#[derive(Clone, Copy)]
pub(crate) struct Planner {
    pub(crate) rank: usize,
    pub(crate) size: usize,
}

fn only_if(condition: bool, span: Span) -> Span {
    if condition { span } else { Span::EMPTY }
}

impl Planner {
    fn round(self, transfer: impl Fn(usize) -> (Span, Span), local: Local) -> Round {
        Round { transfers: (0..self.size).map(transfer).collect(), local }
    }

    /// Between two ranks, sharing out saves nothing at any size.
    fn is_direct(self, data: Span) -> bool {
        self.size <= 2 || data.len() <= DIRECT_BYTES / (self.size - 1)
    }

    /// Cuts the data into segments, and each into a share of whole elements for every rank.
    fn segments(self, mut data: Span, element_size: usize) -> impl Iterator<Item = Vec<Span>> {
        std::iter::from_fn(move || {
            let mut segment = data.take(SHARE_BYTES * self.size);
            let share = segment.len().div_ceil(self.size).next_multiple_of(element_size);
            (share > 0).then(|| (0..self.size).map(|_| segment.take(share)).collect())
        })
    }

    pub(crate) fn barrier(self) -> Round {
        self.round(|_| (Span::EMPTY, Span::EMPTY), Local::NOTHING)
    }

    /// Sends `inputs[r]` to each rank `r`, and receives `outputs[r]` from it.
    pub(crate) fn exchange(self, inputs: &[Span], outputs: &[Span]) -> Round {
        let (from, into) = (inputs[self.rank], outputs[self.rank]);
        let local = if from == into { Local::NOTHING } else { Local::Copy { from, into } };
        self.round(|peer| (inputs[peer], outputs[peer]), local)
    }

    pub(crate) fn reduce_scatter(self, inputs: &[Span], into: Span) -> Round {
        let fold = Local::Fold { own: inputs[self.rank], into, trails_sends: false };
        self.round(|peer| (inputs[peer], Span::EMPTY), fold)
    }

    pub(crate) fn allreduce(self, data: Span, element_size: usize) -> Vec<Round> {
        if self.is_direct(data) {
            let fold = Local::Fold { own: data, into: data, trails_sends: true };
            return vec![self.round(|_| (data, Span::EMPTY), fold)];
        }
        let rounds = self.segments(data, element_size).flat_map(|shares| {
            let own = shares[self.rank];
            let gather = self.round(|peer| (own, shares[peer]), Local::NOTHING);
            [self.reduce_scatter(&shares, own), gather]
        });
        rounds.collect()
    }

    pub(crate) fn reduce(
        self,
        data: Span,
        element_size: usize,
        root: usize,
        operands: &mut Operands,
    ) -> Result<Vec<Round>> {
        let is_root = self.rank == root;
        if self.is_direct(data) {
            let fold = Local::Fold { own: data, into: data, trails_sends: false };
            let transfer = |peer| (only_if(peer == root, data), Span::EMPTY);
            return Ok(vec![self.round(transfer, if is_root { fold } else { Local::NOTHING })]);
        }
        let scratch = operands.scratch(if is_root { 0 } else { SHARE_BYTES.min(data.len()) })?;
        let rounds = self.segments(data, element_size).flat_map(|shares| {
            let own = shares[self.rank];
            let into = if is_root { own } else { { scratch }.take(own.len()) };
            let transfer = |peer| (only_if(peer == root, into), only_if(is_root, shares[peer]));
            [self.reduce_scatter(&shares, into), self.round(transfer, Local::NOTHING)]
        });
        Ok(rounds.collect())
    }

    pub(crate) fn broadcast(self, data: Span, root: usize) -> Vec<Round> {
        let is_root = self.rank == root;
        if self.is_direct(data) {
            let transfer = |peer| (only_if(is_root, data), only_if(peer == root, data));
            return vec![self.round(transfer, Local::NOTHING)];
        }
        let rounds = self.segments(data, 1).flat_map(|shares| {
            let own = shares[self.rank];
            let scatter = |peer| (only_if(is_root, shares[peer]), only_if(peer == root, own));
            let gather = |peer| (only_if(peer != root, own), only_if(!is_root, shares[peer]));
            [self.round(scatter, Local::NOTHING), self.round(gather, Local::NOTHING)]
        });
        rounds.collect()
    }
}
