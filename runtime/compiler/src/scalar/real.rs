//! Elementwise ops on predicates, integers and real floats.

use ferrule_ir::op::{BinaryOp, Direction, UnaryOp};
use ferrule_ir::{ElementClass, ElementType};

use super::storage::{low_bits, narrow, narrow_arithmetic, narrow_exact, sign_extend};
use super::{Binary, Lane, Predicate, Term, Unary};

/// `op(x)`.
pub fn unary(op: UnaryOp, element: ElementType, x: Term<'_>) -> Term<'_> {
    match element.class() {
        ElementClass::Float => float_unary(op, element, x),
        _ => narrow(element, integer_unary(op, element, x)),
    }
}

fn integer_unary(op: UnaryOp, element: ElementType, x: Term<'_>) -> Term<'_> {
    let signed = element.class() == ElementClass::Signed;
    match op {
        UnaryOp::Not => !x,
        UnaryOp::Negate => -x,
        UnaryOp::Abs if signed => x.abs(),
        UnaryOp::Abs => x,
        UnaryOp::Sign if signed => x.binary(Binary::Min, 1).binary(Binary::Max, -1),
        UnaryOp::Sign => x.binary(Binary::MinUnsigned, 1),
        UnaryOp::Popcnt => low_bits(element, x).unary(Unary::Popcnt),
        UnaryOp::Clz => {
            low_bits(element, x).unary(Unary::Clz) - i64::from(x.lane().bits() - element.bits())
        }
        _ => unreachable!("the verifier refuses {op:?} of {element}"),
    }
}

fn float_unary(op: UnaryOp, element: ElementType, x: Term<'_>) -> Term<'_> {
    let function = match op {
        UnaryOp::Real => return x,
        UnaryOp::Imag => return narrow(element, x.splat(0.0)),
        UnaryOp::IsFinite => return x.is_finite(),
        UnaryOp::Abs => return narrow_exact(element, x.abs()),
        UnaryOp::Negate => return narrow_exact(element, -x),
        UnaryOp::Sign => {
            return narrow_exact(element, x.unless(x.abs().gt(0.0), x.splat(1.0).copysign(x)));
        }
        UnaryOp::Rsqrt => return narrow_arithmetic(element, x.splat(1.0) / x.unary(Unary::Sqrt)),
        UnaryOp::RoundAway => {
            // With a whole half, the number just below a half would round up.
            let nearly_half = (x.splat(0.5).bits() - 1).as_float();
            return narrow(element, (x + nearly_half.copysign(x)).unary(Unary::Trunc));
        }
        UnaryOp::Exp2 => return narrow(element, x.splat(2.0).binary(Binary::Pow, x)),
        UnaryOp::Log2 => {
            // A power of two, whose bits are all in the exponent, gives a whole number.
            let log = x.unary(Unary::Log) * std::f64::consts::LOG2_E;
            let whole = (x.bits() & x.splat(f64::INFINITY).bits()).eq(x.bits());
            return narrow(element, log.unless(whole, log.unary(Unary::RoundEven)));
        }
        UnaryOp::Cbrt => Unary::Cbrt,
        UnaryOp::Ceil => Unary::Ceil,
        UnaryOp::Cos => Unary::Cos,
        UnaryOp::Exp => Unary::Exp,
        UnaryOp::Expm1 => Unary::Expm1,
        UnaryOp::Floor => Unary::Floor,
        UnaryOp::Log => Unary::Log,
        UnaryOp::Log1p => Unary::Log1p,
        UnaryOp::Logistic => Unary::Logistic,
        UnaryOp::RoundEven => Unary::RoundEven,
        UnaryOp::Sin => Unary::Sin,
        UnaryOp::Sqrt => Unary::Sqrt,
        UnaryOp::Tan => Unary::Tan,
        UnaryOp::Tanh => Unary::Tanh,
        UnaryOp::Clz | UnaryOp::Not | UnaryOp::Popcnt => {
            unreachable!("the verifier refuses {op:?} of {element}")
        }
    };
    narrow(element, x.unary(function))
}

/// `op(a, b)`, for any op but `complex`.
pub fn binary<'a>(op: BinaryOp, element: ElementType, a: Term<'a>, b: Term<'a>) -> Term<'a> {
    match (element.class(), op) {
        (_, BinaryOp::And) | (ElementClass::Pred, BinaryOp::Multiply | BinaryOp::Min) => a & b,
        (_, BinaryOp::Or) | (ElementClass::Pred, BinaryOp::Add | BinaryOp::Max) => a | b,
        (_, BinaryOp::Xor) => a ^ b,
        (ElementClass::Float, _) => float_binary(op, element, a, b),
        _ => integer_binary(op, element, a, b),
    }
}

fn float_binary<'a>(op: BinaryOp, element: ElementType, a: Term<'a>, b: Term<'a>) -> Term<'a> {
    match op {
        BinaryOp::Add => narrow_arithmetic(element, a + b),
        BinaryOp::Subtract => narrow_arithmetic(element, a - b),
        BinaryOp::Multiply => narrow_arithmetic(element, a * b),
        BinaryOp::Divide => narrow_arithmetic(element, a / b),
        BinaryOp::Min => narrow_exact(element, a.binary(Binary::Min, b)),
        BinaryOp::Max => narrow_exact(element, a.binary(Binary::Max, b)),
        BinaryOp::Remainder => narrow(element, a.binary(Binary::Rem, b)),
        BinaryOp::Power => narrow(element, a.binary(Binary::Pow, b)),
        BinaryOp::Atan2 => narrow(element, a.binary(Binary::Atan2, b)),
        _ => unreachable!("the verifier refuses {op:?} of {element}"),
    }
}

fn integer_binary<'a>(op: BinaryOp, element: ElementType, a: Term<'a>, b: Term<'a>) -> Term<'a> {
    let by_sign = |signed, unsigned| {
        a.binary(if element.class() == ElementClass::Signed { signed } else { unsigned }, b)
    };
    let wide = match op {
        BinaryOp::Min => return by_sign(Binary::Min, Binary::MinUnsigned),
        BinaryOp::Max => return by_sign(Binary::Max, Binary::MaxUnsigned),
        BinaryOp::Remainder => return by_sign(Binary::Rem, Binary::RemUnsigned),
        BinaryOp::Add => a + b,
        BinaryOp::Subtract => a - b,
        BinaryOp::Multiply => a * b,
        BinaryOp::Divide => by_sign(Binary::Div, Binary::DivUnsigned),
        BinaryOp::Power => integer_power(element, a, b),
        BinaryOp::ShiftLeft => a << b,
        BinaryOp::ShiftRightLogical => low_bits(element, a) >> b,
        BinaryOp::ShiftRightArithmetic => sign_extend(element, a).shift_in_sign(b),
        _ => unreachable!("the verifier refuses {op:?} of {element}"),
    };
    narrow(element, wide)
}

/// By repeated squaring. A negative power is 0, unless the base is 1 or -1.
fn integer_power<'a>(element: ElementType, base: Term<'a>, exponent: Term<'a>) -> Term<'a> {
    let (mut power, mut square) = (base.splat(1), base);
    for bit in 0..element.bits() {
        power = power.unless((exponent & (1 << bit)).ne(0), power * square);
        square = square * square;
    }
    match element.class() {
        ElementClass::Signed => power.unless(exponent.lt(0) & base.abs().ne(1), 0),
        _ => power,
    }
}

/// Whether `a` and `b` stand in the relation `direction`.
pub fn compare<'a>(
    direction: Direction,
    total_order: bool,
    element: ElementType,
    a: Term<'a>,
    b: Term<'a>,
) -> Term<'a> {
    let key = |x: Term<'a>| match element.class() {
        ElementClass::Pred => x.select(x.constant(Lane::I32, 1), 0),
        ElementClass::Float if total_order => {
            x.bits() ^ (x.bits().shift_in_sign(i64::from(x.lane().bits()) - 1) >> 1)
        }
        _ => x,
    };
    let (less, less_or_equal) = match element {
        ElementType::U32 | ElementType::U64 => (Predicate::LtUnsigned, Predicate::LeUnsigned),
        _ => (Predicate::Lt, Predicate::Le),
    };
    let (a, b) = (key(a), key(b));
    match direction {
        Direction::Eq => a.eq(b),
        Direction::Ne => a.ne(b),
        Direction::Lt => a.compare(less, b),
        Direction::Le => a.compare(less_or_equal, b),
        Direction::Gt => b.compare(less, a),
        Direction::Ge => b.compare(less_or_equal, a),
    }
}

/// `yes` where `condition` holds, otherwise `no`. A choice between values that came from memory
/// is stored without being decoded.
pub fn select<'a>(
    element: ElementType,
    condition: Term<'a>,
    yes: Term<'a>,
    no: Term<'a>,
) -> Term<'a> {
    let value = condition.select(yes, no);
    match (yes.stored(element), no.stored(element)) {
        (Some(yes), Some(no)) => value.stored_as(element, condition.select(yes, no)),
        _ => value,
    }
}
