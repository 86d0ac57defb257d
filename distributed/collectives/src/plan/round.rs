//! What one rank does in one step of a collective.

use crate::array::Span;
use crate::call::Header;
use crate::reduce::Reducer;

/// What passes between this rank and one other in a round. It shrinks as the round goes on.
#[derive(Clone, Copy)]
pub(crate) struct Transfer {
    pub(crate) peer: usize,
    /// How much of this rank's header is to go before the data.
    pub(crate) untold: usize,
    /// Whether the peer's header comes before its data.
    pub(crate) is_unheard: bool,
    pub(crate) send: Span,
    pub(crate) receive: Span,
    /// Whether what the peer sends goes into the round's fold.
    pub(crate) folds: bool,
}

impl Transfer {
    pub(super) fn new(peer: usize, send: Span, receive: Span) -> Self {
        Self { peer, untold: 0, is_unheard: false, send, receive, folds: false }
    }

    pub(super) fn folding(peer: usize, send: Span) -> Self {
        Self { folds: true, ..Self::new(peer, send, Span::EMPTY) }
    }

    pub(super) fn telling(self) -> Self {
        Self { untold: Header::BYTES, ..self }
    }

    pub(super) fn hearing(self) -> Self {
        Self { is_unheard: true, ..self }
    }

    pub(crate) fn is_through(&self) -> bool {
        self.untold == 0 && !self.is_unheard && self.send.is_empty() && self.receive.is_empty()
    }
}

/// What a rank does to its own data in a round.
#[derive(Clone, Copy)]
pub(crate) enum Local {
    Copy {
        from: Span,
        into: Span,
    },
    /// Reduces `own` with as many bytes from each peer that folds, in rank order.
    Fold {
        own: Span,
        into: Span,
        reducer: Reducer,
    },
}

impl Local {
    pub(super) const NOTHING: Self = Self::Copy { from: Span::EMPTY, into: Span::EMPTY };

    pub(super) fn copy(from: Span, into: Span) -> Self {
        if from == into { Self::NOTHING } else { Self::Copy { from, into } }
    }

    pub(crate) fn is_done(&self) -> bool {
        let (Self::Copy { into, .. } | Self::Fold { into, .. }) = self;
        into.is_empty()
    }
}

/// Transfers that go on at the same time, in the order of their peers' ranks.
pub(crate) struct Round {
    pub(crate) transfers: Vec<Transfer>,
    pub(crate) local: Local,
}

pub(super) fn only_if(condition: bool, span: Span) -> Span {
    if condition { span } else { Span::EMPTY }
}
