//! Ops that work on each element alone.

use ferrule_ir::op::{BinaryOp, Direction, SpecialOp, UnaryOp};
use ferrule_ir::{Literal, OpKind, ValueId};

use crate::builder::emitter::{Emitter, Outcome, ensure};
use crate::builder::{XlaBuilder, XlaComputation, XlaOp};
use crate::{ElementType, Result, Shape};

macro_rules! unary {
    ($($function:ident $name:literal $kind:ident($variant:expr),)*) => {
        $(
            #[doc = concat!("XLA's `", $name, "` of each element.")]
            #[track_caller]
            pub fn $function(operand: &XlaOp) -> Result<XlaOp> {
                let kind = OpKind::$kind($variant);
                operand.builder.emit(kind.name(), |e| e.op(kind, &[e.array(operand)?]))
            }
        )*

        /// The op of one operand that XLA calls `name`.
        #[doc(hidden)]
        pub fn unary_named(name: &str) -> Option<fn(&XlaOp) -> Result<XlaOp>> {
            match name { $($name => Some($function),)* _ => None }
        }
    };
}

unary! {
    abs "Abs" Unary(UnaryOp::Abs),
    acos "Acos" Special(SpecialOp::Acos),
    acosh "Acosh" Special(SpecialOp::Acosh),
    asin "Asin" Special(SpecialOp::Asin),
    asinh "Asinh" Special(SpecialOp::Asinh),
    atan "Atan" Special(SpecialOp::Atan),
    atanh "Atanh" Special(SpecialOp::Atanh),
    bessel_i1e "BesselI1e" Special(SpecialOp::BesselI1e),
    cbrt "Cbrt" Unary(UnaryOp::Cbrt),
    ceil "Ceil" Unary(UnaryOp::Ceil),
    clz "Clz" Unary(UnaryOp::Clz),
    conj "Conj" Special(SpecialOp::Conj),
    cos "Cos" Unary(UnaryOp::Cos),
    cosh "Cosh" Special(SpecialOp::Cosh),
    digamma "Digamma" Special(SpecialOp::Digamma),
    erf "Erf" Special(SpecialOp::Erf),
    erf_inv "ErfInv" Special(SpecialOp::ErfInv),
    erfc "Erfc" Special(SpecialOp::Erfc),
    exp "Exp" Unary(UnaryOp::Exp),
    exp2 "Exp2" Unary(UnaryOp::Exp2),
    expm1 "Expm1" Unary(UnaryOp::Expm1),
    floor "Floor" Unary(UnaryOp::Floor),
    imag "Imag" Unary(UnaryOp::Imag),
    is_finite "IsFinite" Unary(UnaryOp::IsFinite),
    is_inf "IsInf" Special(SpecialOp::IsInf),
    is_neg_inf "IsNegInf" Special(SpecialOp::IsNegInf),
    is_pos_inf "IsPosInf" Special(SpecialOp::IsPosInf),
    lgamma "Lgamma" Special(SpecialOp::Lgamma),
    log "Log" Unary(UnaryOp::Log),
    log1p "Log1p" Unary(UnaryOp::Log1p),
    log2 "Log2" Unary(UnaryOp::Log2),
    logistic "Logistic" Unary(UnaryOp::Logistic),
    neg "Neg" Unary(UnaryOp::Negate),
    not "Not" Unary(UnaryOp::Not),
    population_count "PopulationCount" Unary(UnaryOp::Popcnt),
    real "Real" Unary(UnaryOp::Real),
    round "Round" Unary(UnaryOp::RoundAway),
    round_nearest_even "RoundNearestEven" Unary(UnaryOp::RoundEven),
    rsqrt "Rsqrt" Unary(UnaryOp::Rsqrt),
    sign "Sign" Unary(UnaryOp::Sign),
    sin "Sin" Unary(UnaryOp::Sin),
    sinh "Sinh" Special(SpecialOp::Sinh),
    sqrt "Sqrt" Unary(UnaryOp::Sqrt),
    square "Square" Special(SpecialOp::Square),
    tan "Tan" Unary(UnaryOp::Tan),
    tanh "Tanh" Unary(UnaryOp::Tanh),
}

macro_rules! binary {
    ($($function:ident $name:literal $kind:expr,)*) => {
        $(
            #[doc = concat!("XLA's `", $name, "` of each pair. Scalars and axes of size 1 stretch.")]
            #[track_caller]
            pub fn $function(lhs: &XlaOp, rhs: &XlaOp) -> Result<XlaOp> {
                pairwise($kind, lhs, rhs)
            }
        )*

        /// The op of two operands that XLA calls `name`.
        #[doc(hidden)]
        pub fn binary_named(name: &str) -> Option<fn(&XlaOp, &XlaOp) -> Result<XlaOp>> {
            match name { $($name => Some($function),)* _ => None }
        }
    };
}

binary! {
    add "Add" OpKind::Binary(BinaryOp::Add),
    and "And" OpKind::Binary(BinaryOp::And),
    atan2 "Atan2" OpKind::Binary(BinaryOp::Atan2),
    complex "Complex" OpKind::Binary(BinaryOp::Complex),
    div "Div" OpKind::Binary(BinaryOp::Divide),
    max "Max" OpKind::Binary(BinaryOp::Max),
    min "Min" OpKind::Binary(BinaryOp::Min),
    mul "Mul" OpKind::Binary(BinaryOp::Multiply),
    mul_hi "MulHi" OpKind::Special(SpecialOp::MulHi),
    next_after "NextAfter" OpKind::Special(SpecialOp::NextAfter),
    or "Or" OpKind::Binary(BinaryOp::Or),
    polygamma "Polygamma" OpKind::Special(SpecialOp::Polygamma),
    pow "Pow" OpKind::Binary(BinaryOp::Power),
    rem "Rem" OpKind::Binary(BinaryOp::Remainder),
    shift_left "ShiftLeft" OpKind::Binary(BinaryOp::ShiftLeft),
    shift_right_arithmetic "ShiftRightArithmetic" OpKind::Binary(BinaryOp::ShiftRightArithmetic),
    shift_right_logical "ShiftRightLogical" OpKind::Binary(BinaryOp::ShiftRightLogical),
    sub "Sub" OpKind::Binary(BinaryOp::Subtract),
    xor "Xor" OpKind::Binary(BinaryOp::Xor),
    zeta "Zeta" OpKind::Special(SpecialOp::Zeta),
    eq "Eq" comparison(Direction::Eq, false),
    ne "Ne" comparison(Direction::Ne, false),
    lt "Lt" comparison(Direction::Lt, false),
    le "Le" comparison(Direction::Le, false),
    gt "Gt" comparison(Direction::Gt, false),
    ge "Ge" comparison(Direction::Ge, false),
    eq_total_order "EqTotalOrder" comparison(Direction::Eq, true),
    ne_total_order "NeTotalOrder" comparison(Direction::Ne, true),
    lt_total_order "LtTotalOrder" comparison(Direction::Lt, true),
    le_total_order "LeTotalOrder" comparison(Direction::Le, true),
    gt_total_order "GtTotalOrder" comparison(Direction::Gt, true),
    ge_total_order "GeTotalOrder" comparison(Direction::Ge, true),
}

fn comparison(direction: Direction, total_order: bool) -> OpKind {
    OpKind::Compare { direction, total_order }
}

#[track_caller]
fn pairwise(kind: OpKind, lhs: &XlaOp, rhs: &XlaOp) -> Result<XlaOp> {
    lhs.builder.emit(kind.name(), |e| {
        let operands = stretched(e, &[lhs, rhs])?;
        e.op(kind, &operands)
    })
}

/// The operands with common sizes, where scalars and axes of size 1 take those of the others.
fn stretched(e: &mut Emitter<'_>, operands: &[&XlaOp]) -> Outcome<Vec<ValueId>> {
    let shapes = operands.iter().map(|op| op.array_shape()).collect::<Outcome<Vec<_>>>()?;
    let widest = shapes.iter().max_by_key(|shape| shape.rank()).expect("there are operands");
    let mut dims = widest.dims().to_vec();
    for shape in shapes.iter().filter(|shape| shape.rank() > 0) {
        ensure!(
            shape.rank() == dims.len(),
            "ranks differ: {widest} and {shape}; say which axes match with broadcast_dimensions"
        );
        for (common, &size) in dims.iter_mut().zip(shape.dims()) {
            ensure!(
                size == *common || size == 1 || *common == 1,
                "sizes differ: {}",
                shapes.iter().map(ToString::to_string).collect::<Vec<_>>().join(" and ")
            );
            *common = if *common == 1 { size } else { *common };
        }
    }
    let spread = |(op, shape): (&&XlaOp, &&Shape)| {
        e.spread(e.array(op)?, &dims, &Vec::from_iter(0..shape.rank()))
    };
    operands.iter().zip(&shapes).map(spread).collect()
}

/// One over each element.
#[track_caller]
pub fn reciprocal(operand: &XlaOp) -> Result<XlaOp> {
    operand.builder.emit("reciprocal", |e| {
        let ones = e.constant(Literal::from_f64(operand.array_shape()?.clone(), 1.0))?;
        e.op(OpKind::Binary(BinaryOp::Divide), &[ones, e.array(operand)?])
    })
}

/// `a * b + c`, rounded once.
#[track_caller]
pub fn fma(a: &XlaOp, b: &XlaOp, c: &XlaOp) -> Result<XlaOp> {
    ternary(OpKind::Fma, [a, b, c])
}

/// Each element of `on_true` or of `on_false`.
#[track_caller]
pub fn select(pred: &XlaOp, on_true: &XlaOp, on_false: &XlaOp) -> Result<XlaOp> {
    ternary(OpKind::Select, [pred, on_true, on_false])
}

/// Each element, moved into a range.
#[track_caller]
pub fn clamp(min: &XlaOp, operand: &XlaOp, max: &XlaOp) -> Result<XlaOp> {
    ternary(OpKind::Clamp, [min, operand, max])
}

#[track_caller]
fn ternary(kind: OpKind, operands: [&XlaOp; 3]) -> Result<XlaOp> {
    operands[1].builder.emit(kind.name(), |e| {
        let operands = stretched(e, &operands)?;
        e.op(kind, &operands)
    })
}

/// The same values in another element type.
#[track_caller]
pub fn convert_element_type(operand: &XlaOp, new_element_type: ElementType) -> Result<XlaOp> {
    operand.builder.emit("convert", |e| {
        let result = operand.array_shape()?.with_element(new_element_type);
        e.op_as(OpKind::Convert, &[e.array(operand)?], result)
    })
}

/// The same bits in another element type. A narrower one adds a last axis, and a wider takes one.
#[track_caller]
pub fn bitcast_convert_type(operand: &XlaOp, new_element_type: ElementType) -> Result<XlaOp> {
    operand.builder.emit("bitcast_convert", |e| {
        let shape = operand.array_shape()?;
        let (from, to, mut dims) =
            (shape.element().bits(), new_element_type.bits(), shape.dims().to_vec());
        if from > to {
            dims.push((from / to) as usize);
        } else if from < to {
            dims.pop();
        }
        e.op_as(OpKind::BitcastConvert, &[e.array(operand)?], Shape::new(new_element_type, &dims))
    })
}

/// Each element, rounded as if to a float with these widths.
#[track_caller]
pub fn reduce_precision(operand: &XlaOp, exponent_bits: u32, mantissa_bits: u32) -> Result<XlaOp> {
    let kind = OpKind::ReducePrecision { exponent_bits, mantissa_bits };
    operand.builder.emit(kind.name(), |e| e.op(kind, &[e.array(operand)?]))
}

/// A computation of scalars, applied at each position of the operands.
#[track_caller]
pub fn map(builder: &XlaBuilder, operands: &[&XlaOp], body: &XlaComputation) -> Result<XlaOp> {
    builder.emit("map", |e| {
        let (operands, body) = (e.arrays(operands)?, e.region_of(body)?);
        e.add(OpKind::Map, &operands, vec![body], &[])
    })
}
