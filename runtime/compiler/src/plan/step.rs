//! The units of work in a plan.

use ferrule_ir::op::DotAxes;
use ferrule_ir::{Op, Shape, Values};
use smallvec::SmallVec;

use super::{Address, BufferId, Nest, Shift};

/// One piece of work. Steps run in order.
#[derive(Debug)]
pub enum Step<'f> {
    /// A fused loop.
    Nest(Nest),
    /// A product.
    Dot(Box<Dot<'f>>),
    /// Nests and products that can run a block of rows at a time.
    Rows(Rows<'f>),
    /// Fills a whole buffer from memory that does not overlap it.
    Copy {
        /// The first byte to read.
        from: Address,
        /// What to fill.
        to: BufferId,
    },
    /// An op that the back end has a kernel for.
    Op(Opaque<'f>),
    /// A loop or a branch, and what the steps within it touch outside.
    Control(Control<'f>, Footprint),
}

/// Steps that run some number of times.
#[derive(Debug)]
pub enum Control<'f> {
    /// Runs `condition`, and then, if the byte at `predicate` is not 0, `body` and all again.
    While {
        /// Computes the predicate.
        condition: Vec<Step<'f>>,
        /// Where `condition` leaves its answer.
        predicate: Address,
        /// Updates the loop's buffers.
        body: Vec<Step<'f>>,
        /// How often the body runs, if it plainly counts to a constant.
        trips: Option<u64>,
    },
    /// Runs the branch that the `i32` at `index` names, or else the last.
    Case {
        /// Where the choice is.
        index: Address,
        /// The alternatives.
        branches: Vec<Vec<Step<'f>>>,
    },
}

/// The start of a tensor.
#[derive(Clone, Debug)]
pub struct Pointer {
    /// Where it is before the shifts.
    pub address: Address,
    /// Bytes to add at run time.
    pub shifts: Vec<Shift>,
}

impl From<Address> for Pointer {
    fn from(address: Address) -> Self {
        Self { address, shifts: Vec::new() }
    }
}

/// A tensor with any strides.
#[derive(Clone, Debug)]
pub struct Strided {
    /// Where its first element is.
    pub pointer: Pointer,
    /// Its type.
    pub shape: Shape,
    /// In elements.
    pub strides: Vec<isize>,
}

/// A `dot_general`, with the views around it folded into strides.
#[derive(Debug)]
pub struct Dot<'f> {
    /// Its attributes.
    pub axes: &'f DotAxes,
    /// The left operand.
    pub lhs: Strided,
    /// The right operand.
    pub rhs: Strided,
    /// The result: a whole buffer, with its axes in some order.
    pub result: Strided,
}

/// Steps whose work divides into the same number of equal rows, such that each row reads nothing
/// that another writes. Row `r` of a nest is the `r`th run of its iterations, that of a product is
/// the `r`th run of its batch, and that of a buffer passed between them is the `r`th run of its
/// bytes.
#[derive(Debug)]
pub struct Rows<'f> {
    /// The number of rows.
    pub count: usize,
    /// Nests, products, and groups of nests whose rows are finer.
    pub steps: Vec<Step<'f>>,
    /// The buffers that nothing else reads, of which only the rows in hand need to exist.
    /// One may be [`Within`](super::Home::Within) another.
    pub locals: Vec<BufferId>,
}

/// An op with its operands in memory, dense.
#[derive(Debug)]
pub struct Opaque<'f> {
    /// The op.
    pub op: &'f Op,
    /// The gather that makes a scatter's updates. Its operands then stand in their place.
    pub gather: Option<&'f Op>,
    /// How often a `while` runs its body, if it plainly counts to a constant.
    pub trips: Option<u64>,
    /// The outer values that its regions use.
    pub captures: Values,
    /// Its operands and then its captures; a `while` has only the captures.
    pub inputs: Vec<Pointer>,
    /// Its results. Those of a `scatter` or a `while` start as copies of their operands.
    pub outputs: Vec<BufferId>,
}

/// A short list of buffers.
pub type Buffers = SmallVec<[BufferId; 4]>;

/// The buffers that some work touches. Each list is sorted and has no repeats.
#[derive(Clone, Debug, Default)]
pub struct Footprint {
    /// What it needs from earlier work.
    pub reads: Buffers,
    /// What it fills or changes.
    pub writes: Buffers,
}

impl Footprint {
    pub(super) fn new(
        reads: impl IntoIterator<Item = BufferId>,
        writes: impl IntoIterator<Item = BufferId>,
    ) -> Self {
        let (mut reads, mut writes) = (Buffers::from_iter(reads), Buffers::from_iter(writes));
        for buffers in [&mut reads, &mut writes] {
            buffers.sort_unstable();
            buffers.dedup();
        }
        reads.retain(|buffer| writes.binary_search(buffer).is_err());
        Self { reads, writes }
    }

    /// What a sequence of steps touches.
    pub(super) fn of(steps: &[Step<'_>]) -> Self {
        let each: Vec<_> = steps.iter().map(Step::footprint).collect();
        Self::new(
            each.iter().flat_map(|footprint| footprint.reads.iter().copied()),
            each.iter().flat_map(|footprint| footprint.writes.iter().copied()),
        )
    }
}

impl Pointer {
    fn buffers(&self) -> impl Iterator<Item = BufferId> {
        self.shifts.iter().map(|shift| shift.index.buffer).chain([self.address.buffer])
    }
}

impl Step<'_> {
    /// The size of the largest tensor that a nest, a product or a group of them passes over.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Nest(nest) => nest.space.count().saturating_mul(nest.sinks[0].access.width),
            Self::Dot(dot) => dot.result.shape.byte_size(),
            Self::Rows(rows) => rows.steps.iter().map(Step::bytes).max().unwrap_or(0),
            _ => 0,
        }
    }

    pub(super) fn footprint(&self) -> Footprint {
        match self {
            Self::Nest(nest) => Footprint::new(
                nest.loads().map(|load| load.buffer).chain(nest.index_buffers()),
                nest.sinks.iter().map(|sink| sink.access.buffer),
            ),
            Self::Dot(dot) => Footprint::new(
                dot.lhs.pointer.buffers().chain(dot.rhs.pointer.buffers()),
                [dot.result.pointer.address.buffer],
            ),
            Self::Rows(rows) => {
                let mut footprint = Footprint::of(&rows.steps);
                footprint.writes.retain(|buffer| !rows.locals.contains(buffer));
                footprint
            }
            Self::Copy { from, to } => Footprint::new([from.buffer], [*to]),
            Self::Op(opaque) => Footprint::new(
                opaque.inputs.iter().flat_map(Pointer::buffers),
                opaque.outputs.iter().copied(),
            ),
            Self::Control(_, footprint) => footprint.clone(),
        }
    }
}
