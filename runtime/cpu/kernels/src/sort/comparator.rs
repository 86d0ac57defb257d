//! Recognising comparators that compare keys, one after another.

use ferrule_ir::op::{BinaryOp, Direction, UnaryOp};
use ferrule_ir::{ElementType, Function, Op, OpKind, Region, ValueId};

/// Longer regions are of no known form. This bounds the search and its depth.
const MOST_OPS: usize = 512;

/// One thing that a comparator looks at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key {
    pub operand: usize,
    /// The type of the operand, or of its parts if it is complex.
    pub element: ElementType,
    pub imaginary: bool,
    pub descending: bool,
    /// Floats only: both zeros are equal, and all NaNs are equal and above every number. Otherwise
    /// floats are in IEEE 754's total order.
    pub canonical: bool,
}

/// A parameter, or a part of one, with what has been done to it.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Source {
    parameter: usize,
    imaginary: bool,
    merges_zeros: bool,
    merges_nans: bool,
}

/// The keys of a comparator, the most significant first.
pub fn recognise(function: &Function, region: &Region) -> Option<Vec<Key>> {
    if region.ops.len() > MOST_OPS {
        return None;
    }
    let reader = Reader { function, region };
    let (mut keys, mut value) = (Vec::new(), region.results[0]);
    while let Some((key, rest)) = reader.tie_break(value) {
        keys.push(key);
        value = rest;
    }
    keys.push(reader.less(value)?);
    Some(keys)
}

struct Reader<'a> {
    function: &'a Function,
    region: &'a Region,
}

impl Reader<'_> {
    fn definition(&self, value: ValueId) -> Option<&Op> {
        self.region.ops.iter().find(|op| op.results.contains(&value))
    }

    /// Both ways round of the operands of a commutative op.
    fn either_way(&self, value: ValueId, kind: BinaryOp) -> impl Iterator<Item = [ValueId; 2]> {
        let op = self.definition(value).filter(|op| op.kind == OpKind::Binary(kind));
        op.into_iter().flat_map(|op| [0, 1].map(|side| [op.operands[side], op.operands[1 - side]]))
    }

    /// Reads `less | (equal & rest)` or `select(equal, rest, less)`.
    fn tie_break(&self, value: ValueId) -> Option<(Key, ValueId)> {
        let on_ties = |less, equal, rest| {
            let (key, (direction, tied)) = (self.less(less)?, self.comparison(equal)?);
            let same =
                direction == Direction::Eq && key == Key { descending: key.descending, ..tied };
            same.then_some((key, rest))
        };
        let op = self.definition(value)?;
        if op.kind == OpKind::Select {
            return on_ties(op.operands[2], op.operands[0], op.operands[1]);
        }
        self.either_way(value, BinaryOp::Or).find_map(|[less, tie]| {
            self.either_way(tie, BinaryOp::And).find_map(|[equal, rest]| on_ties(less, equal, rest))
        })
    }

    fn less(&self, value: ValueId) -> Option<Key> {
        match self.comparison(value)? {
            (Direction::Lt, key) => Some(key),
            (Direction::Gt, key) => Some(Key { descending: !key.descending, ..key }),
            _ => None,
        }
    }

    /// Reads a comparison of the same key of both elements.
    fn comparison(&self, value: ValueId) -> Option<(Direction, Key)> {
        let op = self.definition(value)?;
        let OpKind::Compare { direction, total_order } = op.kind else { return None };
        let (left, right) = (self.source(op.operands[0])?, self.source(op.operands[1])?);
        let element = self.function.shape(op.operands[0]).element();
        let alike = right == Source { parameter: left.parameter ^ 1, ..left };
        if !alike || element.is_complex() || left.merges_zeros != left.merges_nans {
            return None;
        }
        let key = Key {
            operand: left.parameter / 2,
            element,
            imaginary: left.imaginary,
            descending: left.parameter % 2 == 1,
            // A plain comparison gives NaN no place in the order, so any place will do.
            canonical: element.is_float() && (left.merges_nans || !total_order),
        };
        Some((direction, key))
    }

    fn source(&self, value: ValueId) -> Option<Source> {
        let parameter = |value, imaginary| {
            let parameter = self.region.parameters.iter().position(|&other| other == value)?;
            Some(Source { parameter, imaginary, merges_zeros: false, merges_nans: false })
        };
        let Some(op) = self.definition(value) else { return parameter(value, false) };
        let complex = || self.function.shape(op.operands[0]).element().is_complex();
        match op.kind {
            OpKind::Unary(UnaryOp::Real) => parameter(op.operands[0], false),
            OpKind::Unary(UnaryOp::Imag) if complex() => parameter(op.operands[0], true),
            OpKind::Select => self.canonicalized(op),
            _ => None,
        }
    }

    /// Reads `select(x == 0, 0, x)` or `select(x != x, NaN, x)`.
    fn canonicalized(&self, select: &Op) -> Option<Source> {
        let (test, kept) = (self.definition(select.operands[0])?, select.operands[2]);
        let OpKind::Compare { direction, total_order: false } = test.kind else { return None };
        let (tested, other) = (test.operands[0], test.operands[1]);
        let replacement =
            self.float(select.operands[1]).filter(|value| value.is_sign_positive())?;
        // The test may look at the value as it was before an earlier replacement.
        let earlier = self.definition(kept).filter(|op| op.kind == OpKind::Select);
        if tested != kept && earlier.is_none_or(|op| op.operands[2] != tested) {
            return None;
        }
        let source = self.source(kept)?;
        match direction {
            Direction::Eq if replacement == 0.0 && self.float(other)? == 0.0 => {
                Some(Source { merges_zeros: true, ..source })
            }
            Direction::Ne if replacement.is_nan() && tested == other => {
                Some(Source { merges_nans: true, ..source })
            }
            _ => None,
        }
    }

    fn float(&self, value: ValueId) -> Option<f64> {
        let OpKind::Constant(literal) = &self.definition(value)?.kind else { return None };
        (literal.is_splat() && literal.shape().element().is_float()).then(|| literal.f64_at(0))
    }
}
