//! Writing steps as formulas.

use std::cell::RefCell;
use std::ops;

use ferrule_ir::ElementType;

use super::{Binary, Body, Cast, Lane, Predicate, Scalar, ScalarId, Unary};

/// A body that is being extended through [`Term`]s.
#[derive(Clone, Copy)]
pub struct Terms<'a>(&'a RefCell<Body>);

/// A value of a body. Its operators add steps, through [`Body::fold`].
///
/// A number on the right of an operator takes the term's type. `>>` fills with zeros.
#[derive(Clone, Copy)]
pub struct Term<'a> {
    body: &'a RefCell<Body>,
    id: ScalarId,
}

impl Body {
    /// Lets `write` add steps as formulas.
    pub fn with_terms<T>(&mut self, write: impl FnOnce(Terms<'_>) -> T) -> T {
        let body = RefCell::new(std::mem::take(self));
        let result = write(Terms(&body));
        *self = body.into_inner();
        result
    }
}

impl<'a> Terms<'a> {
    /// A value that the body already has.
    pub fn get(self, id: ScalarId) -> Term<'a> {
        Term { body: self.0, id }
    }
}

/// A term, or a number that becomes a constant.
pub trait Operand<'a>: Copy {
    /// This operand, with the type of `model` if it has none.
    fn like(self, model: Term<'a>) -> Term<'a>;
}

impl<'a> Operand<'a> for Term<'a> {
    fn like(self, _: Term<'a>) -> Term<'a> {
        self
    }
}

impl<'a> Operand<'a> for f64 {
    fn like(self, model: Term<'a>) -> Term<'a> {
        debug_assert!(model.lane().is_float());
        model.constant(model.lane(), model.lane().nearest(self))
    }
}

impl<'a> Operand<'a> for i64 {
    fn like(self, model: Term<'a>) -> Term<'a> {
        debug_assert!(!model.lane().is_float());
        model.constant(model.lane(), self as u64)
    }
}

impl<'a> Term<'a> {
    /// The value's name in the body.
    pub fn id(self) -> ScalarId {
        self.id
    }

    /// The value's type.
    pub fn lane(self) -> Lane {
        self.body.borrow().lane(self.id)
    }

    /// The value's bits, if it is a constant.
    pub fn known(self) -> Option<u64> {
        self.body.borrow().known_bits(self.id)
    }

    /// The value's stored form as an `element`, if that is on record.
    pub(super) fn stored(self, element: ElementType) -> Option<Self> {
        self.body.borrow().stored.get(&(self.id, element)).map(|&id| Self { id, ..self })
    }

    /// Puts the value's stored form on record.
    pub(super) fn stored_as(self, element: ElementType, raw: Self) -> Self {
        self.body.borrow_mut().stored.insert((self.id, element), raw.id);
        self
    }

    /// Another step of the same body.
    pub fn fold(self, step: Scalar, lane: Lane) -> Self {
        Self { id: self.body.borrow_mut().fold(step, lane), ..self }
    }

    /// A constant of the same body, from the low bits of `bits`.
    pub fn constant(self, lane: Lane, bits: u64) -> Self {
        self.fold(Scalar::Constant(bits & lane.mask()), lane)
    }

    /// A number with this term's type.
    pub fn splat(self, number: impl Operand<'a>) -> Self {
        number.like(self)
    }

    /// `op(self)`.
    pub fn unary(self, op: Unary) -> Self {
        self.fold(Scalar::Unary(op, self.id), self.lane())
    }

    /// `op(self, other)`.
    pub fn binary(self, op: Binary, other: impl Operand<'a>) -> Self {
        self.fold(Scalar::Binary(op, self.id, other.like(self).id), self.lane())
    }

    /// Whether `predicate(self, other)` holds.
    pub fn compare(self, predicate: Predicate, other: impl Operand<'a>) -> Self {
        self.fold(Scalar::Compare(predicate, self.id, other.like(self).id), Lane::Bool)
    }

    /// `yes` where this is true, otherwise `no`.
    pub fn select(self, yes: Self, no: impl Operand<'a>) -> Self {
        self.fold(Scalar::Select(self.id, yes.id, no.like(yes).id), yes.lane())
    }

    /// This value, or `other` where `condition` is true.
    pub fn unless(self, condition: Self, other: impl Operand<'a>) -> Self {
        condition.select(other.like(self), self)
    }

    /// `self * factor + addend`, rounded once.
    pub fn fma(self, factor: impl Operand<'a>, addend: impl Operand<'a>) -> Self {
        self.fold(Scalar::Fma(self.id, factor.like(self).id, addend.like(self).id), self.lane())
    }

    /// This value in another type.
    pub fn cast(self, op: Cast, lane: Lane) -> Self {
        self.fold(Scalar::Cast(op, self.id), lane)
    }

    /// A float's bits, as an integer.
    pub fn bits(self) -> Self {
        self.cast(Cast::Bits, self.lane().as_integer())
    }

    /// The float that has this integer's bits.
    pub fn as_float(self) -> Self {
        self.cast(Cast::Bits, self.lane().as_float())
    }

    /// `self == other`.
    pub fn eq(self, other: impl Operand<'a>) -> Self {
        self.compare(Predicate::Eq, other)
    }

    /// `self != other`.
    pub fn ne(self, other: impl Operand<'a>) -> Self {
        self.compare(Predicate::Ne, other)
    }

    /// `self < other`, with integers read as signed.
    pub fn lt(self, other: impl Operand<'a>) -> Self {
        self.compare(Predicate::Lt, other)
    }

    /// `self > other`, with integers read as signed.
    pub fn gt(self, other: impl Operand<'a>) -> Self {
        other.like(self).lt(self)
    }

    /// Whether this float is a NaN.
    pub fn is_nan(self) -> Self {
        self.ne(self)
    }

    /// Whether this float is infinite.
    pub fn is_infinite(self) -> Self {
        self.abs().eq(f64::INFINITY)
    }

    /// Whether this float is neither infinite nor a NaN.
    pub fn is_finite(self) -> Self {
        self.abs().lt(f64::INFINITY)
    }

    /// The magnitude. That of the least integer is itself.
    pub fn abs(self) -> Self {
        if self.lane().is_float() {
            self.unary(Unary::Abs)
        } else {
            self.binary(Binary::Max, -self)
        }
    }

    /// This float's magnitude with the sign of `other`.
    pub fn copysign(self, other: Self) -> Self {
        (self.abs().bits() | (other.bits() & self.splat(-0.0).bits())).as_float()
    }

    /// A right shift that fills with the sign.
    pub fn shift_in_sign(self, count: impl Operand<'a>) -> Self {
        self.binary(Binary::ShiftRightArithmetic, count)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident,)*) => {$(
        impl<'a, T: Operand<'a>> ops::$trait<T> for Term<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(Binary::$op, other)
            }
        }
    )*};
}

operators! {
    Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, BitAnd bitand And, BitOr bitor Or,
    BitXor bitxor Xor, Shl shl ShiftLeft, Shr shr ShiftRightLogical,
}

impl ops::Neg for Term<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        if self.lane().is_float() { self.unary(Unary::Negate) } else { self.splat(0) - self }
    }
}

impl ops::Not for Term<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.unary(Unary::Not)
    }
}
