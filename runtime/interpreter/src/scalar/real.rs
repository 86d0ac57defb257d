//! Ops on real floats. Rounding an `f64` sum, product, quotient or root to a narrower type gives
//! what that type's own arithmetic would.

use ferrule_ir::ElementType;
use ferrule_ir::numeric::FloatFormat;
use ferrule_ir::op::{BinaryOp, UnaryOp};

pub fn unary(op: UnaryOp, x: f64) -> f64 {
    match op {
        UnaryOp::Abs => x.abs(),
        UnaryOp::Cbrt => libm::cbrt(x),
        UnaryOp::Ceil => x.ceil(),
        UnaryOp::Cos => libm::cos(x),
        UnaryOp::Exp => libm::exp(x),
        UnaryOp::Exp2 => libm::exp2(x),
        UnaryOp::Expm1 => libm::expm1(x),
        UnaryOp::Floor => x.floor(),
        UnaryOp::Imag => 0.0,
        UnaryOp::IsFinite => x.is_finite().into(),
        UnaryOp::Log => libm::log(x),
        UnaryOp::Log1p => libm::log1p(x),
        UnaryOp::Log2 => libm::log2(x),
        UnaryOp::Logistic if x < 0.0 => libm::exp(x) / (1.0 + libm::exp(x)),
        UnaryOp::Logistic => 1.0 / (1.0 + libm::exp(-x)),
        UnaryOp::Negate => -x,
        UnaryOp::Real => x,
        UnaryOp::RoundAway => x.round(),
        UnaryOp::RoundEven => x.round_ties_even(),
        UnaryOp::Rsqrt => 1.0 / x.sqrt(),
        UnaryOp::Sign if x == 0.0 => x,
        UnaryOp::Sign => x.signum(),
        UnaryOp::Sin => libm::sin(x),
        UnaryOp::Sqrt => x.sqrt(),
        UnaryOp::Tan => libm::tan(x),
        UnaryOp::Tanh => libm::tanh(x),
        UnaryOp::Clz | UnaryOp::Not | UnaryOp::Popcnt => unreachable!("{op:?} takes integers"),
    }
}

pub fn binary(op: BinaryOp, a: f64, b: f64) -> f64 {
    match op {
        BinaryOp::Add => a + b,
        BinaryOp::Subtract => a - b,
        BinaryOp::Multiply => a * b,
        BinaryOp::Divide => a / b,
        BinaryOp::Remainder => a % b,
        BinaryOp::Power => libm::pow(a, b),
        BinaryOp::Atan2 => libm::atan2(a, b),
        _ => unreachable!("{op:?} does not take floats"),
    }
}

fn format_of(element: ElementType) -> FloatFormat {
    FloatFormat::of(element).expect("verified to be a float")
}

/// The neighbour of the float with these bits, on the side of `toward`.
pub fn next_after(element: ElementType, bits: u64, toward: f64) -> f64 {
    let format = format_of(element);
    let x = format.decode(bits);
    if x.is_nan() || toward.is_nan() {
        f64::NAN
    } else if x == toward {
        toward
    } else if x == 0.0 {
        format.decode(1).copysign(toward)
    } else {
        let magnitude = bits & format.magnitude_mask();
        let outward = (toward > x) == (x > 0.0);
        format.decode(if outward { magnitude + 1 } else { magnitude.wrapping_sub(1) }).copysign(x)
    }
}

/// Rounds the mantissa, ties to even, and then lets a narrower exponent overflow to infinity or
/// underflow to zero: the narrower format has no subnormal numbers.
pub fn reduce_precision(
    element: ElementType,
    x: f64,
    exponent_bits: u32,
    mantissa_bits: u32,
) -> f64 {
    let own = format_of(element);
    let format = if element.bits() >= 16 { own } else { format_of(ElementType::F32) };
    if !x.is_finite() {
        return x;
    }
    let mut bits = format.encode(x.abs());
    if mantissa_bits < format.mantissa_bits {
        let unit = 1 << (format.mantissa_bits - mantissa_bits);
        bits = (bits + unit / 2 - 1 + bits / unit % 2) / unit * unit;
    }
    let mut magnitude = format.decode(bits);
    if exponent_bits < format.exponent_bits {
        let bias = (1 << (exponent_bits - 1)) - 1;
        if magnitude >= libm::ldexp(1.0, bias + 1) {
            magnitude = f64::INFINITY;
        } else if magnitude < libm::ldexp(1.0, 1 - bias) {
            magnitude = 0.0;
        }
    }
    magnitude.copysign(x)
}
