//! Branch-free code over machine scalars. No op traps, whatever its operands.

use ferrule_ir::{ElementType, IdMap, define_id};
use rustc_hash::FxHashMap;

define_id! {
    /// A value of one [`Body`].
    pub ScalarId
}

/// The type of a scalar. Integers have no sign: the ops that care come in two forms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum Lane {
    /// Never in memory, and so never an input.
    Bool,
    I32,
    I64,
    F32,
    F64,
}

/// One step of a [`Body`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scalar {
    /// A value that the body's user supplies, by number.
    Input(u32),
    /// These bits, zero-extended. True is 1.
    Constant(u64),
    /// The result has the operand's type.
    Unary(Unary, ScalarId),
    /// Both operands and the result have one type.
    Binary(Binary, ScalarId, ScalarId),
    /// Both operands have one type, which is not `Bool`.
    Compare(Predicate, ScalarId, ScalarId),
    /// The second operand where the first is true, otherwise the third.
    Select(ScalarId, ScalarId, ScalarId),
    /// `a * b + c`, rounded once.
    Fma(ScalarId, ScalarId, ScalarId),
    /// `a * b + c`, rounded once or twice, whichever the machine does faster.
    MulAdd(ScalarId, ScalarId, ScalarId),
    /// The operand in the result's type.
    Cast(Cast, ScalarId),
}

/// An op on one scalar.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "these are C's functions")]
pub enum Unary {
    /// Integers and `Bool`.
    Not,
    /// Integers.
    Clz,
    /// Integers.
    Popcnt,
    // The rest take floats.
    Abs,
    Negate,
    Sqrt,
    Floor,
    Ceil,
    Trunc,
    RoundEven,
    Cbrt,
    Cos,
    Erf,
    Exp,
    Expm1,
    Log,
    Log1p,
    Logistic,
    Sin,
    Tan,
    Tanh,
}

/// An op on two scalars.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    /// Floats, or integers with wrapping.
    Add,
    /// Floats, or integers with wrapping.
    Sub,
    /// Floats, or integers with wrapping.
    Mul,
    /// Floats, or signed integers: `x / 0` is -1 and `MIN / -1` is `MIN`.
    Div,
    /// `x / 0` is all ones.
    DivUnsigned,
    /// C's `fmod`, or signed integers: `x % 0` is `x` and `MIN % -1` is 0.
    Rem,
    /// `x % 0` is `x`.
    RemUnsigned,
    /// Signed integers, or IEEE's `minimum`: NaN wins, and -0 is below +0.
    Min,
    /// Signed integers, or IEEE's `maximum`.
    Max,
    /// Unsigned integers.
    MinUnsigned,
    /// Unsigned integers.
    MaxUnsigned,
    /// Floats: `if a < b { a } else { b }`, which is one instruction where `Min` is several.
    Lesser,
    /// Floats: `if a > b { a } else { b }`.
    Greater,
    /// Integers and `Bool`.
    And,
    /// Integers and `Bool`.
    Or,
    /// Integers and `Bool`.
    Xor,
    /// The count is unsigned; at the width or past it, every bit is shifted out.
    ShiftLeft,
    /// Fills with zeros. The count is as for `ShiftLeft`.
    ShiftRightLogical,
    /// Fills with the sign. The count is as for `ShiftLeft`.
    ShiftRightArithmetic,
    /// C's `pow`.
    Pow,
    /// C's `atan2`.
    Atan2,
}

/// A relation between two floats or two integers. With a NaN, only `Ne` holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum Predicate {
    Eq,
    Ne,
    Lt,
    Le,
    LtUnsigned,
    LeUnsigned,
}

/// A change of type. None takes or gives `Bool`: that is a `Select` or a `Compare`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cast {
    /// The same bits, between an integer and the float of its width.
    Bits,
    /// The same number, with integers read as signed. Narrowing an integer wraps, a float result
    /// is the nearest, and float to integer truncates and saturates, with 0 for NaN.
    Signed,
    /// As `Signed`, with integers read as unsigned.
    Unsigned,
    /// From an `I32` whose low half is an IEEE half, to `F32`.
    FromHalf,
    /// From `F32` to the nearest IEEE half, zero-extended to `I32`.
    ToHalf,
}

impl Scalar {
    /// The same step with each operand replaced.
    pub fn map(self, mut replace: impl FnMut(ScalarId) -> ScalarId) -> Self {
        match self {
            Self::Input(_) | Self::Constant(_) => self,
            Self::Unary(op, a) => Self::Unary(op, replace(a)),
            Self::Cast(op, a) => Self::Cast(op, replace(a)),
            Self::Binary(op, a, b) => Self::Binary(op, replace(a), replace(b)),
            Self::Compare(op, a, b) => Self::Compare(op, replace(a), replace(b)),
            Self::Select(a, b, c) => Self::Select(replace(a), replace(b), replace(c)),
            Self::Fma(a, b, c) => Self::Fma(replace(a), replace(b), replace(c)),
            Self::MulAdd(a, b, c) => Self::MulAdd(replace(a), replace(b), replace(c)),
        }
    }

    /// The values that this step reads, in order.
    pub fn operands(self) -> impl Iterator<Item = ScalarId> {
        let (mut operands, mut count) = ([None; 3], 0);
        self.map(|operand| {
            operands[count] = Some(operand);
            count += 1;
            operand
        });
        operands.into_iter().flatten()
    }
}

/// Steps in dependency order, no two of them alike.
#[derive(Clone, Debug, Default)]
pub struct Body {
    steps: IdMap<ScalarId, (Scalar, Lane)>,
    known: FxHashMap<(Scalar, Lane), ScalarId>,
    /// The stored forms of values, where there is a shorter way to them than encoding.
    pub(super) stored: FxHashMap<(ScalarId, ElementType), ScalarId>,
}

impl Body {
    /// Adds a step whose result has type `lane`, or finds its twin.
    pub fn push(&mut self, step: Scalar, lane: Lane) -> ScalarId {
        *self.known.entry((step, lane)).or_insert_with(|| self.steps.push((step, lane)))
    }

    /// The step that defines a value.
    pub fn step(&self, id: ScalarId) -> Scalar {
        self.steps[id].0
    }

    /// The type of a value.
    pub fn lane(&self, id: ScalarId) -> Lane {
        self.steps[id].1
    }

    /// Every step with its type.
    pub fn steps(&self) -> &IdMap<ScalarId, (Scalar, Lane)> {
        &self.steps
    }
}
