//! Straight-line vector code, before registers are assigned.

use ferrule_ir::{IdMap, define_id};
use rustc_hash::FxHashMap;

use super::encode::Vex;
use crate::tiles::Routine;

define_id! {
    /// The result of an instruction.
    pub Vector
}

/// Memory that a block reads or writes.
#[derive(Clone, Copy)]
pub enum Site {
    /// This many bytes on from an operand's scalar in the current column.
    Operand { operand: usize, offset: isize },
    /// This many bytes into the stack frame.
    Frame(usize),
}

/// One instruction, or a few that need no more than the spare registers.
#[derive(Clone, Copy)]
pub enum Instruction {
    /// An entry of the pool. It costs nothing until it is used.
    Constant(usize),
    /// A load that widens or broadcasts as `op` does.
    Load {
        op: Vex,
        site: Site,
    },
    /// `count` scalars, `stride` bytes apart, each spread by `broadcast` over its lane.
    Gather {
        broadcast: Vex,
        site: Site,
        stride: isize,
        count: usize,
    },
    Prefetch(Site),
    /// The site's address in the low 64 bits.
    Address(Site),
    /// The low `bytes` of a value, which are 4, 8, 16 or 32.
    Store {
        site: Site,
        value: Vector,
        bytes: usize,
    },
    /// The low `width` bytes of each of `count` lanes, `stride` bytes apart.
    Scatter {
        site: Site,
        value: Vector,
        width: usize,
        stride: isize,
        count: usize,
    },
    Unary {
        op: Vex,
        a: Vector,
        immediate: Option<u8>,
    },
    Binary {
        op: Vex,
        a: Vector,
        b: Vector,
        immediate: Option<u8>,
    },
    /// A shift by a constant; `extension` chooses which.
    Shift {
        op: Vex,
        extension: u8,
        a: Vector,
        count: u8,
    },
    /// `vcvtps2ph`, whose operands are the other way round.
    ToHalf(Vector),
    Blend {
        mask: Vector,
        then: Vector,
        otherwise: Vector,
    },
    /// `variant` is added to the opcode: 2 negates `c`, and 4 the product.
    Fma {
        double: bool,
        variant: u8,
        a: Vector,
        b: Vector,
        c: Vector,
    },
    /// A routine on `count` lanes in the frame. No vector register survives it.
    Call {
        routine: Routine,
        count: usize,
    },
}

impl Instruction {
    pub fn operands(&self) -> impl Iterator<Item = Vector> + use<> {
        let operands = match *self {
            Self::Constant(_)
            | Self::Load { .. }
            | Self::Gather { .. }
            | Self::Address(_)
            | Self::Prefetch(_)
            | Self::Call { .. } => [None; 3],
            Self::Store { value: a, .. }
            | Self::Scatter { value: a, .. }
            | Self::Unary { a, .. }
            | Self::Shift { a, .. }
            | Self::ToHalf(a) => [Some(a), None, None],
            Self::Binary { a, b, .. } => [Some(a), Some(b), None],
            Self::Blend { mask: a, then: b, otherwise: c } | Self::Fma { a, b, c, .. } => {
                [Some(a), Some(b), Some(c)]
            }
        };
        operands.into_iter().flatten()
    }

    /// Whether it matters even if its result is unused.
    pub fn has_effect(&self) -> bool {
        matches!(
            self,
            Self::Store { .. } | Self::Scatter { .. } | Self::Call { .. } | Self::Prefetch(_)
        )
    }
}

/// Instructions in order.
pub type Block = IdMap<Vector, Instruction>;

/// The constants of one function.
#[derive(Default)]
pub struct Pool {
    pub entries: Vec<[u8; 32]>,
    known: FxHashMap<[u8; 32], usize>,
}

impl Pool {
    pub fn position(&mut self, bytes: [u8; 32]) -> usize {
        *self.known.entry(bytes).or_insert_with(|| {
            self.entries.push(bytes);
            self.entries.len() - 1
        })
    }
}
