//! What a rank says that it is doing, so that a disagreement is an error and never garbage.

use std::fmt;

use ferrule_core::{Error, Result};
use ferrule_ir::ElementType;

use crate::ReduceOp;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Barrier,
    Broadcast,
    Allreduce,
    Reduce,
    Allgather,
    Gather,
    Scatter,
    ReduceScatter,
    Alltoall,
    Split,
}

const KIND_NAMES: [&str; 10] = [
    "barrier",
    "broadcast",
    "allreduce",
    "reduce",
    "allgather",
    "gather",
    "scatter",
    "reduce_scatter",
    "alltoall",
    "split",
];

/// The word for a field that a call does not have.
const NONE: u64 = u64::MAX;

/// Spreads a number's bits, for fingerprints.
fn mix(seed: u64, number: u64) -> u64 {
    let product = (seed ^ number).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (product ^ product >> 29).wrapping_mul(0xd6e8_feb8_6659_fd93).rotate_left(31)
}

/// Words as they travel.
pub(crate) fn to_bytes<const WORDS: usize, const BYTES: usize>(words: [u64; WORDS]) -> [u8; BYTES] {
    let mut bytes = [0; BYTES];
    bytes.copy_from_slice(words.map(u64::to_le_bytes).as_flattened());
    bytes
}

pub(crate) fn to_words<const WORDS: usize>(bytes: &[u8]) -> [u64; WORDS] {
    std::array::from_fn(|at| u64::from_le_bytes(bytes.as_chunks().0[at]))
}

/// The name of the element type with this number.
pub(crate) fn element_name(number: u64) -> &'static str {
    ElementType::ALL.get(number as usize).map_or("?", |element| element.name())
}

/// The part of a collective that must be the same on all ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Call {
    /// The kind, the element type and the reduction, a byte each.
    what: u64,
    root: u64,
    count: u64,
    /// A fingerprint of the lengths of coalesced arrays.
    layout: u64,
}

impl Call {
    pub(crate) fn new(kind: Kind, element: Option<ElementType>, op: Option<ReduceOp>) -> Self {
        let (element, op) = (element.map_or(255, |it| it as u8), op.map_or(255, |it| it as u8));
        let what = u32::from_le_bytes([kind as u8, element, op, 0]).into();
        Self { what, root: NONE, count: NONE, layout: NONE }
    }

    pub(crate) fn with_root(self, root: usize) -> Self {
        Self { root: root as u64, ..self }
    }

    pub(crate) fn with_count(self, count: usize) -> Self {
        Self { count: count as u64, ..self }
    }

    pub(crate) fn with_layout(self, counts: impl Iterator<Item = usize>) -> Self {
        Self { layout: counts.map(|count| count as u64).fold(0, mix), ..self }
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [kind, element, op, ..] = self.what.to_le_bytes().map(usize::from);
        let mut details = Vec::new();
        details.extend(ElementType::ALL.get(element).map(|element| match self.count {
            NONE => element.to_string(),
            count => format!("{count} x {element}"),
        }));
        details.extend(ReduceOp::ALL.get(op).map(ReduceOp::to_string));
        details.extend((self.root != NONE).then(|| format!("root {}", self.root)));
        let suffix = if self.layout == NONE { "" } else { "_coalesced" };
        write!(f, "{}{suffix}({})", KIND_NAMES.get(kind).unwrap_or(&"?"), details.join(", "))
    }
}

/// What a rank sends to another at the start of every collective.
#[derive(Clone, Copy)]
pub(crate) struct Header {
    pub(crate) call: Call,
    /// Where lengths may differ by pair: the elements sent to the other rank, and expected from it.
    pub(crate) gives: u64,
    pub(crate) takes: u64,
    /// The sender's [`balance`].
    pub(crate) balance: u64,
}

/// A rank's share of a sum that is 0 if every pair agrees on its lengths. From it the ranks that
/// have no part in a disagreement learn of it.
pub(crate) fn balance(rank: usize, flows: &[(u64, u64)]) -> u64 {
    let mark = |from: usize, to: usize, count| mix(mix(mix(0, from as u64), to as u64), count);
    flows.iter().enumerate().fold(0, |sum: u64, (peer, &(gives, takes))| {
        sum.wrapping_add(mark(rank, peer, gives)).wrapping_sub(mark(peer, rank, takes))
    })
}

impl Header {
    pub(crate) const BYTES: usize = 64;

    pub(crate) fn encode(self) -> [u8; Self::BYTES] {
        let Call { what, root, count, layout } = self.call;
        to_bytes([what, root, count, layout, self.gives, self.takes, self.balance, 0])
    }

    pub(crate) fn decode(bytes: &[u8]) -> Self {
        let [what, root, count, layout, gives, takes, balance] = to_words(bytes);
        Self { call: Call { what, root, count, layout }, gives, takes, balance }
    }

    /// Compares what `rank` told `peer` with what `peer` told it.
    pub(crate) fn check(&self, rank: usize, theirs: &Self, peer: usize) -> Result<()> {
        if peer < rank {
            return theirs.check(peer, self, rank);
        }
        let (call, other) = (self.call, theirs.call);
        let lengths = |from: usize, gives: u64, to: usize, takes: u64| {
            format!(
                "rank {from} called {call} with {gives} elements for rank {to}, but rank {to} \
                 called {call} with room for {takes} from rank {from}"
            )
        };
        let detail = if call != other {
            let is_layout = (Call { layout: other.layout, ..call }) == other;
            let remark = if is_layout { " on arrays of other lengths" } else { "" };
            format!("rank {rank} called {call}, but rank {peer} called {other}{remark}")
        } else if self.gives != theirs.takes {
            lengths(rank, self.gives, peer, theirs.takes)
        } else if theirs.gives != self.takes {
            lengths(peer, theirs.gives, rank, self.takes)
        } else {
            return Ok(());
        };
        Err(Error::invalid_argument(format!("the ranks disagree: {detail}")))
    }
}
