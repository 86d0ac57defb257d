//! The innermost two loops of a nest: what an engine turns into code.

use std::ops::Range;

use ferrule_compiler::Monoid;
use ferrule_compiler::scalar::{Lane, Scalar, ScalarId};
use ferrule_ir::IdMap;

/// A scalar body, to be run over rows of columns with the columns in vector lanes.
///
/// It is called with the address of each operand's first scalar, and with how many rows and
/// columns to cover. Rows run in order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Sweep {
    /// The body. [`Scalar::Input`] numbers the operands.
    pub steps: IdMap<ScalarId, (Scalar, Lane)>,
    pub operands: Vec<Operand>,
    pub outputs: Vec<Output>,
    /// Operands that the body does not use, but that had better be in cache afterwards.
    pub prefetches: Range<usize>,
    /// The extent of the loop over the columns.
    pub columns: usize,
    pub cuts: Cuts,
}

/// Where calls may start and end within a loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cuts {
    Nowhere,
    BetweenVectors,
    Anywhere,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Operand {
    /// The bytes of each scalar, or `None` if the "address" is itself the value.
    pub width: Option<usize>,
    pub lane: Lane,
    pub row_stride: isize,
    pub column_stride: isize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Output {
    pub operand: usize,
    pub value: ScalarId,
    /// How the value is combined with what is there, if it does not replace it.
    pub monoid: Option<Monoid>,
    /// Whether each scalar goes just after the previous output's.
    pub follows_previous: bool,
}
